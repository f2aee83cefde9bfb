//! Builds record batches. Every field is open, because most of the interesting batches are wrong.

use bytes::BufMut;
use fastrand::Rng;

use super::codec::Codec;

/// Where scenarios' timestamps start: fixed, so that a seed gives the same bytes on any day.
pub const ORIGIN_MS: i64 = 1_700_000_000_000;

/// The base offset and the length, which the length does not count.
pub const PREFIX_BYTES: usize = 12;

pub const LOG_APPEND_TIME: i16 = 1 << 3;
pub const TRANSACTIONAL: i16 = 1 << 4;
pub const CONTROL: i16 = 1 << 5;
pub const DELETE_HORIZON: i16 = 1 << 6;

#[derive(Clone, Default)]
pub struct Record {
    pub attributes: u8,
    pub timestamp_delta: i64,
    pub offset_delta: i32,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

#[derive(Clone)]
pub struct Batch {
    pub base_offset: i64,
    pub leader_epoch: i32,
    pub magic: u8,
    pub codec: Codec,
    /// The attributes beside the codec.
    pub flags: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub count: i32,
    pub records: Vec<Record>,
}

impl Batch {
    /// A valid batch with one small keyed record per timestamp.
    pub fn at(timestamps: &[i64]) -> Batch {
        let record = |(offset_delta, timestamp): (i32, &i64)| Record {
            timestamp_delta: timestamp.wrapping_sub(timestamps[0]),
            offset_delta,
            key: Some(format!("key {offset_delta}").into()),
            value: Some(format!("value {offset_delta}").into()),
            ..Record::default()
        };
        Batch {
            base_offset: 0,
            leader_epoch: -1,
            magic: 2,
            codec: Codec::Plain,
            flags: 0,
            last_offset_delta: timestamps.len() as i32 - 1,
            base_timestamp: timestamps[0],
            max_timestamp: timestamps.iter().copied().fold(i64::MIN, i64::max),
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            count: timestamps.len() as i32,
            records: (0..).zip(timestamps).map(record).collect(),
        }
    }

    pub fn of(count: usize) -> Batch {
        Batch::at(&(ORIGIN_MS..).take(count).collect::<Vec<_>>())
    }

    /// One record that does not compress.
    pub fn with_value_bytes(length: usize) -> Batch {
        let mut value = vec![0; length];
        Rng::with_seed(length as u64).fill(&mut value);
        let mut batch = Batch::of(1);
        batch.records[0].value = Some(value);
        batch
    }

    /// Valid, with timestamps in any order, null and empty keys and values, and repeated headers.
    pub fn random(rng: &mut Rng) -> Batch {
        let timestamps: Vec<_> = (0..rng.usize(1..8)).map(|_| ORIGIN_MS + rng.i64(0..1000)).collect();
        let mut batch = Batch::at(&timestamps);
        let bytes = |rng: &mut Rng| match rng.u8(0..8) {
            0 => None,
            1 => Some(Vec::new()),
            _ => Some((0..rng.usize(1..200)).map(|_| rng.u8(b'a'..b'e')).collect()),
        };
        for record in &mut batch.records {
            record.key = bytes(rng);
            record.value = bytes(rng);
            record.headers = (0..rng.u8(0..4)).map(|_| (vec![rng.u8(b'a'..b'c')], bytes(rng))).collect();
        }
        batch
    }

    pub fn compressed(self, codec: Codec) -> Batch {
        Batch { codec, ..self }
    }

    pub fn sent_by(self, producer_id: i64, producer_epoch: i16, base_sequence: i32) -> Batch {
        Batch { producer_id, producer_epoch, base_sequence, ..self }
    }

    pub fn encode(&self) -> Vec<u8> {
        self.around_plain(&self.plain_records())
    }

    pub fn plain_records(&self) -> Vec<u8> {
        self.records.iter().flat_map(|record| with_length(&record.body())).collect()
    }

    pub fn around_plain(&self, records: &[u8]) -> Vec<u8> {
        self.around(&self.codec.compress(records))
    }

    /// This header before any payload, with the right length and checksum.
    pub fn around(&self, payload: &[u8]) -> Vec<u8> {
        let mut checked = Vec::new();
        checked.put_i16(self.flags | self.codec.bits());
        checked.put_i32(self.last_offset_delta);
        checked.put_i64(self.base_timestamp);
        checked.put_i64(self.max_timestamp);
        checked.put_i64(self.producer_id);
        checked.put_i16(self.producer_epoch);
        checked.put_i32(self.base_sequence);
        checked.put_i32(self.count);
        checked.put_slice(payload);

        let mut batch = Vec::new();
        batch.put_i64(self.base_offset);
        batch.put_i32(checked.len() as i32 + 9);
        batch.put_i32(self.leader_epoch);
        batch.put_u8(self.magic);
        batch.put_u32(crc_fast::crc32_iscsi(&checked));
        batch.put_slice(&checked);
        batch
    }
}

impl Record {
    /// Everything after the record's length.
    pub fn body(&self) -> Vec<u8> {
        let nullable = |bytes: &Option<Vec<u8>>| bytes.as_deref().map_or_else(|| varint(-1), with_length);
        let mut body = vec![self.attributes];
        body.extend(varint(self.timestamp_delta));
        body.extend(varint(self.offset_delta.into()));
        body.extend(nullable(&self.key));
        body.extend(nullable(&self.value));
        body.extend(varint(self.headers.len() as i64));
        for (key, value) in &self.headers {
            body.extend(with_length(key));
            body.extend(nullable(value));
        }
        body
    }
}

/// One message in the format before batches, magic 0 or 1.
pub fn legacy_message(magic: u8) -> Vec<u8> {
    let mut checked = vec![magic, 0];
    if magic == 1 {
        checked.put_i64(ORIGIN_MS);
    }
    checked.put_i32(-1);
    checked.put_i32(60);
    checked.put_bytes(b'v', 60);

    let mut message = Vec::new();
    message.put_i64(0);
    message.put_i32(checked.len() as i32 + 4);
    message.put_u32(crc_fast::crc32_iso_hdlc(&checked));
    message.put_slice(&checked);
    message
}

pub fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&varint(bytes.len() as i64), bytes].concat()
}

pub fn varint(number: i64) -> Vec<u8> {
    let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
    let mut bytes = Vec::new();
    while zigzag >= 0x80 {
        bytes.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    bytes.push(zigzag as u8);
    bytes
}
