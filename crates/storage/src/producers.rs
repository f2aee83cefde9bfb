//! What a log remembers of idempotent producers, to tell a retry from a new batch.

use serde::{Deserialize, Serialize};
use tidelog_wire::batch::{BatchHeader, Marker, Sequenced};
use tidelog_wire::{ErrorCode, LeaderEpoch, Offset, ProducerId, Refusal};

use crate::Appended;

/// As many as a producer may have in flight.
const REMEMBERED_BATCHES: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producer {
    pub id: ProducerId,
    pub epoch: i16,
    /// By the broker's clock, so that a producer of old timestamps is not forgotten while it writes.
    last_seen_ms: i64,
    /// Of its last batch or marker.
    pub last_timestamp: i64,
    /// With the epoch of the coordinator that wrote it.
    pub last_marker: Option<(Offset, LeaderEpoch)>,
    /// Those of this epoch, oldest first, each with its first sequence.
    batches: Vec<(i32, Appended)>,
}

impl Producer {
    pub(crate) fn new(id: ProducerId) -> Self {
        Self { id, epoch: -1, last_seen_ms: 0, last_timestamp: -1, last_marker: None, batches: Vec::new() }
    }

    pub fn last_batch(&self) -> Option<Appended> {
        self.batches.last().map(|(_, batch)| *batch)
    }

    pub fn last_sequence(&self) -> Option<i32> {
        self.batches
            .last()
            .map(|(first, batch)| Sequenced::advance(*first, (batch.end - batch.base - 1) as i32))
    }

    pub(crate) fn check_epoch(&self, epoch: i16) -> Result<(), Refusal> {
        if epoch >= self.epoch {
            return Ok(());
        }
        let message =
            format!("Producer {} sent epoch {epoch}, but has already used {}.", self.id, self.epoch);
        Err(Refusal::new(ErrorCode::InvalidProducerEpoch, message))
    }

    /// Whether a batch from this place in the stream is fenced or a retry.
    pub(crate) fn is_past(&self, Sequenced { epoch, first_sequence, .. }: Sequenced) -> bool {
        epoch < self.epoch
            || epoch == self.epoch && self.batches.iter().any(|(first, _)| *first == first_sequence)
    }

    /// Gives the original if the batch is a retry. An unknown producer may start at any sequence.
    pub(crate) fn check(&self, header: &BatchHeader) -> Result<Option<Appended>, Refusal> {
        let Sequenced { id, epoch, first_sequence } = header.producer;
        self.check_epoch(epoch)?;
        if self.epoch < 0 || first_sequence < 0 {
            return Ok(None);
        }
        let last_sequence = self.last_sequence().filter(|_| epoch == self.epoch);
        let expected = last_sequence.map_or(0, |last| Sequenced::advance(last, 1));
        let repeats = |(first, batch): &&(i32, Appended)| {
            epoch == self.epoch
                && *first == first_sequence
                && batch.end - batch.base == header.end_offset() - header.base_offset
        };
        match self.batches.iter().find(repeats) {
            Some((_, original)) => Ok(Some(*original)),
            None if first_sequence == expected => Ok(None),
            None => Err(Refusal::new(
                ErrorCode::OutOfOrderSequenceNumber,
                format!("Producer {id} sent sequence {first_sequence} where {expected} was due."),
            )),
        }
    }

    pub(crate) fn record(&mut self, header: &BatchHeader, now_ms: i64) {
        let Sequenced { epoch, first_sequence, .. } = header.producer;
        if epoch != self.epoch {
            self.batches.clear();
        }
        (self.epoch, self.last_seen_ms, self.last_timestamp) = (epoch, now_ms, header.max_timestamp);
        if first_sequence >= 0 {
            if self.batches.len() == REMEMBERED_BATCHES {
                self.batches.remove(0);
            }
            self.batches.push((first_sequence, Appended::from(header)));
        }
    }
}

/// Sorted by id. Retention does not touch these: a retry is recognised even after its original is deleted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Producers(Vec<Producer>);

impl Producers {
    pub fn all(&self) -> &[Producer] {
        &self.0
    }

    pub fn get(&self, id: ProducerId) -> Option<&Producer> {
        self.place(id).ok().map(|place| &self.0[place])
    }

    pub fn record(&mut self, header: &BatchHeader, marker: Option<Marker>, now_ms: i64) {
        if header.is_idempotent() {
            let id = header.producer.id;
            let place = self.place(id).unwrap_or_else(|place| {
                self.0.insert(place, Producer::new(id));
                place
            });
            let producer = &mut self.0[place];
            producer.record(header, now_ms);
            producer.last_marker =
                marker.map(|it| (header.base_offset, it.coordinator_epoch)).or(producer.last_marker);
        }
    }

    /// The producers as they stood when the log ended at `end`, as far as their last batches tell.
    pub fn before(&self, end: Offset) -> Self {
        let rewind = |producer: &Producer| {
            let mut batches = producer.batches.clone();
            batches.retain(|(_, batch)| batch.end <= end);
            if let (None, Some(&(first_sequence, first))) = (batches.first(), producer.batches.first()) {
                // An empty batch keeps the sequence that is due, or retries could be taken out of order.
                batches.push((first_sequence, Appended { base: end, end, ..first }));
            }
            Producer { batches, ..*producer }
        };
        Self(self.0.iter().map(rewind).collect())
    }

    /// Says whether any were forgotten.
    pub fn forget_unseen_since(&mut self, time_ms: i64, is_needed: impl Fn(ProducerId) -> bool) -> bool {
        let before = self.0.len();
        self.0.retain(|producer| producer.last_seen_ms > time_ms || is_needed(producer.id));
        self.0.len() < before
    }

    /// Where each producer's last batch starts, sorted.
    pub fn last_batches(&self) -> Vec<Offset> {
        let mut bases: Vec<_> =
            self.0.iter().filter_map(Producer::last_batch).map(|batch| batch.base).collect();
        bases.sort_unstable();
        bases
    }

    fn place(&self, id: ProducerId) -> Result<usize, usize> {
        self.0.binary_search_by_key(&id, |producer| producer.id)
    }
}
