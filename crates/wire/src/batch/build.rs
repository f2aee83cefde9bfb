//! Makes new batches.

use super::header::TRANSACTIONAL;
use super::{BatchHeader, HEADER_BYTES, Header, OwnedBatch, Sequenced};
use crate::compression::Codec;
use crate::reader::put_varint;
use crate::{LeaderEpoch, Offset};

#[derive(Clone, Copy, Debug, Default)]
pub struct NewRecord<'a> {
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [Header<'a>],
}

#[derive(Debug, Default)]
pub struct BatchBuilder {
    records: Vec<u8>,
    fields: Vec<u8>,
    count: i32,
    base_timestamp: i64,
    max_timestamp: i64,
}

impl BatchBuilder {
    pub fn push(&mut self, record: NewRecord<'_>) {
        if self.count == 0 {
            (self.base_timestamp, self.max_timestamp) = (record.timestamp, record.timestamp);
        }
        self.max_timestamp = self.max_timestamp.max(record.timestamp);

        let fields = &mut self.fields;
        fields.clear();
        fields.push(0);
        put_varint(fields, record.timestamp.wrapping_sub(self.base_timestamp));
        put_varint(fields, self.count.into());
        put_field(fields, record.key);
        put_field(fields, record.value);
        put_varint(fields, record.headers.len() as i64);
        for (name, value) in record.headers {
            put_field(fields, Some(name));
            put_field(fields, *value);
        }
        put_field(&mut self.records, Some(fields));
        self.count += 1;
    }

    pub fn record_count(&self) -> i32 {
        self.count
    }

    /// The size of the batch if it is left uncompressed.
    pub fn size(&self) -> usize {
        HEADER_BYTES + self.records.len()
    }

    pub fn finish(self, codec: Codec, producer: Sequenced) -> OwnedBatch {
        self.finish_with(0, codec, producer)
    }

    /// The batch is part of the producer's transaction.
    pub fn finish_transactional(self, producer: Sequenced) -> OwnedBatch {
        self.finish_with(TRANSACTIONAL, Codec::None, producer)
    }

    pub(super) fn finish_with(self, flags: i16, codec: Codec, producer: Sequenced) -> OwnedBatch {
        let header = BatchHeader {
            base_offset: Offset(0),
            size: self.size(),
            leader_epoch: LeaderEpoch::NONE,
            crc: 0,
            codec,
            flags,
            last_offset_delta: self.count - 1,
            base_timestamp: self.base_timestamp,
            max_timestamp: self.max_timestamp,
            producer,
            record_count: self.count,
        };
        OwnedBatch::seal(header, &self.records, None)
    }
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_varint(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(field.unwrap_or_default());
}
