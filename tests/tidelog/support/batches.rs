//! Record batches to send, and what comes back in a form that tests can compare.

use bytes::Bytes;
use tidelog_wire::ProducerId;
use tidelog_wire::batch::{
    Batch, BatchBuilder, BatchHeader, HEADER_BYTES, NewRecord, OwnedBatch, Sequenced, crc32c,
};
use tidelog_wire::compression::Codec;

pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

pub fn build<'a>(
    codec: Codec,
    producer: Sequenced,
    records: impl IntoIterator<Item = NewRecord<'a>>,
) -> OwnedBatch {
    let mut builder = BatchBuilder::default();
    records.into_iter().for_each(|record| builder.push(record));
    builder.finish(codec, producer)
}

pub fn record(value: &str) -> NewRecord<'_> {
    NewRecord { timestamp: now_ms(), value: Some(value.as_bytes()), ..NewRecord::default() }
}

pub fn plain(values: &[&str]) -> OwnedBatch {
    sequenced(Sequenced::NONE, values)
}

pub fn producer(id: i64, epoch: i16, first_sequence: i32) -> Sequenced {
    Sequenced { id: ProducerId(id), epoch, first_sequence }
}

pub fn sequenced(producer: Sequenced, values: &[&str]) -> OwnedBatch {
    build(Codec::None, producer, values.iter().map(|value| record(value)))
}

pub fn timed(codec: Codec, timestamps: &[i64]) -> OwnedBatch {
    build(codec, Sequenced::NONE, timestamps.iter().map(|&timestamp| NewRecord { timestamp, ..record("v") }))
}

/// A value of `None` is a tombstone.
pub fn keyed(codec: Codec, producer: Sequenced, pairs: &[(&str, Option<&str>)]) -> OwnedBatch {
    let records = pairs.iter().map(|(key, value)| NewRecord {
        key: Some(key.as_bytes()),
        value: value.map(str::as_bytes),
        ..record("")
    });
    build(codec, producer, records)
}

/// Any body under any header, with a size and a checksum that hold.
pub fn forged(header: BatchHeader, body: impl Into<Bytes>) -> OwnedBatch {
    const CHECKSUMMED_FROM: usize = 21;
    let mut batch = OwnedBatch { header, body: body.into() };
    batch.header.size = HEADER_BYTES + batch.body.len();
    batch.header.crc = crc32c(&batch.to_vec()[CHECKSUMMED_FROM..]);
    batch
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<String>,
    pub value: Option<String>,
}

pub fn headers_in(bytes: &[u8]) -> Vec<BatchHeader> {
    Batch::all(bytes).map(|batch| batch.unwrap().header).collect()
}

/// Fails on a batch that a consumer could not read.
pub fn records_in(bytes: &[u8]) -> Vec<Stored> {
    let text = |field: Option<&[u8]>| field.map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    let mut stored = Vec::new();
    for batch in Batch::all(bytes).map(Result::unwrap) {
        assert!(batch.checksum_holds(), "a damaged batch was served: {:?}", batch.header);
        stored.extend(batch.records(&mut Vec::new()).unwrap().map(Result::unwrap).map(|record| Stored {
            offset: record.offset.0,
            timestamp: record.timestamp,
            key: text(record.key),
            value: text(record.value),
        }));
    }
    stored
}

pub fn values_in(bytes: &[u8]) -> Vec<String> {
    records_in(bytes).into_iter().filter_map(|record| record.value).collect()
}

pub fn offsets_in(bytes: &[u8]) -> Vec<i64> {
    records_in(bytes).iter().map(|record| record.offset).collect()
}
