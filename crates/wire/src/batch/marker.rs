//! The control batch that ends a transaction in a partition.

use serde::{Deserialize, Serialize};

use super::header::{CONTROL, TRANSACTIONAL};
use super::{Batch, BatchBuilder, BatchHeader, HEADER_BYTES, NewRecord, OwnedBatch, Records, Sequenced};
use crate::compression::Codec;
use crate::{LeaderEpoch, ProducerEpoch, Reader};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Abort = 0,
    Commit = 1,
}

impl Outcome {
    pub fn of(is_committed: bool) -> Self {
        if is_committed { Self::Commit } else { Self::Abort }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    pub producer: ProducerEpoch,
    pub outcome: Outcome,
    pub coordinator_epoch: LeaderEpoch,
}

impl Marker {
    pub fn to_batch(&self, timestamp: i64) -> OwnedBatch {
        // Both begin with their version, which is 0.
        let (key, mut value) = ([0, 0, 0, self.outcome as u8], [0; 6]);
        value[2..].copy_from_slice(&self.coordinator_epoch.0.to_be_bytes());
        let mut builder = BatchBuilder::default();
        builder.push(NewRecord { timestamp, key: Some(&key), value: Some(&value), headers: &[] });
        builder.finish_with(TRANSACTIONAL | CONTROL, Codec::None, Sequenced::on_behalf_of(self.producer))
    }

    /// `None` for any other batch.
    pub fn read(header: &BatchHeader, body: &[u8]) -> Option<Self> {
        if !header.is_control() {
            return None;
        }
        let record = Records::new(*header, body).next()?.ok()?;
        let outcome = match record.key? {
            [_, _, 0, 0] => Outcome::Abort,
            [_, _, 0, 1] => Outcome::Commit,
            _ => return None,
        };
        let coordinator_epoch = LeaderEpoch(Reader::new(record.value?.get(2..)?).i32().ok()?);
        Some(Self { producer: header.producer.sender(), outcome, coordinator_epoch })
    }
}

impl Batch<'_> {
    pub fn marker(&self) -> Option<Marker> {
        Marker::read(&self.header, &self.bytes[HEADER_BYTES..])
    }
}
