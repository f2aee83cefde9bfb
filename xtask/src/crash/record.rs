//! Records that say who wrote them, and whose every byte follows from that.

use std::fmt;
use std::ops::Range;

use anyhow::Result;
use bytes::{Buf, Bytes};
use fastrand::Rng;
use kafka_protocol::records::{Compression, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType};

/// Which writer's record this is, and its place among that writer's records in the partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub writer: u8,
    pub sequence: i32,
}

impl fmt::Display for Stamp {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "record {} of writer {}", self.sequence, self.writer)
    }
}

impl Stamp {
    /// Mostly small, and now and then many pages long, so that a write can be torn.
    fn value(self) -> Vec<u8> {
        let mut rng = Rng::with_seed(u64::from(self.writer) << 32 | self.sequence as u64);
        let mut filling = vec![0; if rng.u8(..) == 0 { rng.usize(..30_000) } else { rng.usize(..100) }];
        rng.fill(&mut filling);
        [&[self.writer][..], &self.sequence.to_be_bytes(), &filling].concat()
    }

    /// The stamp of a value that is exactly what its writer sent.
    pub fn of_intact(value: &[u8]) -> Option<Stamp> {
        let mut rest = value;
        let stamp = Stamp { writer: rest.try_get_u8().ok()?, sequence: rest.try_get_i32().ok()? };
        (stamp.value() == value).then_some(stamp)
    }
}

/// One batch. With no producer id it is not idempotent.
pub fn batch(writer: u8, sequences: Range<i32>, producer_id: Option<i64>, timestamp: i64) -> Result<Bytes> {
    encode(sequences, producer_id, timestamp, |sequence| Stamp { writer, sequence }.value())
}

/// A batch of one record that only takes room. A producer comes with its sequence.
pub fn bulky(bytes: usize, producer: Option<(i64, i32)>, timestamp: i64) -> Result<Bytes> {
    let (id, sequence) = (producer.map(|it| it.0), producer.map_or(0, |it| it.1));
    encode(sequence..sequence + 1, id, timestamp, |_| vec![b'x'; bytes])
}

fn encode(
    sequences: Range<i32>,
    producer_id: Option<i64>,
    timestamp: i64,
    value: impl Fn(i32) -> Vec<u8>,
) -> Result<Bytes> {
    let base_sequence = producer_id.map_or(-1, |_| sequences.start);
    let record = |(place, sequence): (i32, i32)| Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: producer_id.unwrap_or(-1),
        producer_epoch: producer_id.map_or(-1, |_| 0),
        timestamp_type: TimestampType::Creation,
        offset: place.into(),
        sequence: base_sequence + place,
        timestamp,
        key: None,
        value: Some(value(sequence).into()),
        headers: Default::default(),
    };
    let records: Vec<Record> = (0..).zip(sequences.clone()).map(record).collect();
    let mut bytes = bytes::BytesMut::new();
    let options = RecordEncodeOptions { version: 2, compression: Compression::None };
    RecordBatchEncoder::encode(&mut bytes, &records, &options)?;
    Ok(bytes.freeze())
}
