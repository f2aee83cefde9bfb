//! The transactions of one `__transaction_state` partition.
//!
//! As with groups, the driver appends a step's records and withholds its answer until they are committed. So a
//! partition list is durable before a write is admitted, and a decision before any of its markers.

mod ending;
mod record;
mod room;
mod starting;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use ending::Ending;
pub use record::{Phase, Transaction, TransactionRecord};
use tidelog_wire::batch::Batch;
use tidelog_wire::{ErrorCode, LeaderEpoch, Malformed, Offset, ProducerId, TransactionStamp};

use crate::room::Share;

/// A producer is given no epoch above this, which leaves one to fence it with.
const LAST_USABLE_EPOCH: i16 = i16::MAX - 1;

#[derive(Clone, Copy, Debug)]
pub struct TransactionLimits {
    pub max_timeout_ms: i32,
    pub id_expiration_ms: i64,
}

/// Why a step gave no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unanswered {
    Refused(ErrorCode),
    /// Try again when the markers of the id's transaction are written.
    Ending,
    /// Call [`TransactionShard::supply`] and try again.
    NeedsProducerId,
}

impl From<ErrorCode> for Unanswered {
    fn from(code: ErrorCode) -> Self {
        Self::Refused(code)
    }
}

#[derive(Debug, Default)]
pub struct TransactionEffects {
    pub records: Vec<TransactionRecord>,
    /// Once the records are committed, write these markers and call [`TransactionShard::complete`].
    pub endings: Vec<Ending>,
    /// The limit that turned the request away.
    pub refusal: Option<String>,
}

#[derive(Debug)]
struct Entry {
    stored: Transaction,
    /// Of the stamp of its latest transaction.
    serial: i64,
}

#[derive(Debug)]
pub struct TransactionShard {
    limits: TransactionLimits,
    entries: BTreeMap<Arc<str>, Entry>,
    /// When each transaction times out or each idle id expires, on the wall clock.
    deadlines: BTreeSet<(i64, Arc<str>)>,
    /// The serial never passes the log's end, so that of a shard which is loaded again does not fall.
    latest: TransactionStamp,
    spare_id: Option<ProducerId>,
    memory: Share,
}

impl TransactionShard {
    /// `epoch` is the leader's, and `end` is where its log ends.
    pub fn new(limits: TransactionLimits, epoch: LeaderEpoch, end: Offset) -> Self {
        let latest = TransactionStamp { coordinator_epoch: epoch, serial: end.0 };
        let (entries, deadlines, memory) = Default::default();
        Self { limits, entries, deadlines, latest, spare_id: None, memory }
    }

    /// Applies the next batches of the shard's log.
    pub fn load(&mut self, batches: &[u8]) -> Result<(), Malformed> {
        let mut scratch = Vec::new();
        for batch in Batch::all(batches) {
            for record in batch?.records(&mut scratch).or(Err(Malformed("a batch does not decompress")))? {
                let record = record?;
                self.apply(TransactionRecord::decode(record.key.unwrap_or_default(), record.value)?);
            }
        }
        Ok(())
    }

    /// Takes up the transactions that were decided, once the whole log is loaded.
    pub fn finish_loading(&self, effects: &mut TransactionEffects) {
        effects.endings.extend(self.entries.keys().filter_map(|id| self.ending(id)));
    }

    pub fn supply(&mut self, unused: ProducerId) {
        self.spare_id = Some(unused);
    }

    pub fn get(&self, id: &str) -> Option<&Transaction> {
        self.entries.get(id).map(|entry| &entry.stored)
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = (&Arc<str>, &Transaction)> {
        self.entries.iter().map(|(id, entry)| (id, &entry.stored))
    }

    /// When [`Self::tick`] is next due, on the wall clock.
    pub fn next_deadline_ms(&self) -> Option<i64> {
        self.deadlines.first().map(|(at_ms, _)| *at_ms)
    }

    /// Aborts the transactions that have timed out, and forgets the ids that have expired.
    pub fn tick(&mut self, now_ms: i64, effects: &mut TransactionEffects) {
        while let Some((_, id)) = self.deadlines.first().filter(|(at_ms, _)| *at_ms <= now_ms).cloned() {
            if self.entries[&id].stored.phase == Phase::Ongoing {
                self.fence(now_ms, &id, effects);
            } else {
                self.record(TransactionRecord { id, value: None }, effects);
            }
        }
    }

    fn stamp(&self, entry: &Entry) -> TransactionStamp {
        TransactionStamp { serial: entry.serial, ..self.latest }
    }

    fn take_spare_id(&mut self) -> Result<ProducerId, Unanswered> {
        self.spare_id.take().ok_or(Unanswered::NeedsProducerId)
    }

    fn store(&mut self, now_ms: i64, id: &str, value: Transaction, effects: &mut TransactionEffects) {
        let id = self.entries.get_key_value(id).map_or_else(|| id.into(), |(id, _)| id.clone());
        self.record(
            TransactionRecord { id, value: Some(Transaction { updated_ms: now_ms, ..value }) },
            effects,
        );
    }

    fn record(&mut self, record: TransactionRecord, effects: &mut TransactionEffects) {
        effects.records.push(record.clone());
        self.apply(record);
    }

    fn apply(&mut self, TransactionRecord { id, value }: TransactionRecord) {
        let deadline = |it: &Transaction| match it.phase {
            Phase::Ongoing => Some(it.started_ms.saturating_add(it.timeout_ms.into())),
            Phase::Prepared(_) => None,
            Phase::Empty | Phase::Complete(_) => {
                Some(it.updated_ms.saturating_add(self.limits.id_expiration_ms))
            }
        };
        let before = self.entries.get(&id);
        let freed = room::weight(&id, before.map(|it| &it.stored));
        self.memory.set(self.memory.held + room::weight(&id, value.as_ref()) - freed);
        let serial = before.map_or(self.latest.serial, |before| before.serial);
        if let Some(at_ms) = before.and_then(|before| deadline(&before.stored)) {
            self.deadlines.remove(&(at_ms, id.clone()));
        }
        self.deadlines.extend(value.as_ref().and_then(deadline).map(|at_ms| (at_ms, id.clone())));
        match value {
            Some(stored) => drop(self.entries.insert(id, Entry { stored, serial })),
            None => drop(self.entries.remove(&id)),
        }
    }
}
