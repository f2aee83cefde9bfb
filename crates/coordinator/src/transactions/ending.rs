//! Deciding a transaction, and noting that its markers are written.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidelog_wire::batch::{Marker, Outcome};
use tidelog_wire::{ErrorCode, ProducerEpoch, TransactionStamp};

use super::{LAST_USABLE_EPOCH, Phase, Transaction, TransactionEffects, TransactionShard, Unanswered};
use crate::Part;

/// The markers that a decided transaction needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    pub id: Arc<str>,
    pub marker: Marker,
    pub stamp: TransactionStamp,
    pub partitions: Vec<Part>,
}

impl TransactionShard {
    /// The older protocol. The epoch stays, so a delayed request cannot be told from one for the next transaction.
    pub fn end(
        &mut self,
        now_ms: i64,
        (id, producer): (&str, ProducerEpoch),
        outcome: Outcome,
        effects: &mut TransactionEffects,
    ) -> Result<ProducerEpoch, Unanswered> {
        let known = self.get(id).filter(|it| it.producer.id == producer.id);
        let known = known.ok_or(ErrorCode::InvalidProducerIdMapping)?;
        match known.phase {
            _ if known.producer != producer => return Err(ErrorCode::ProducerFenced.into()),
            Phase::Ongoing => {
                self.decide(now_ms, id, Transaction { bumps_epoch: false, ..known.clone() }, outcome, effects)
            }
            Phase::Prepared(decided) | Phase::Complete(decided) if decided == outcome => {}
            _ => return Err(ErrorCode::InvalidTxnState.into()),
        }
        Ok(producer)
    }

    /// KIP-890's second version: each transaction has an epoch of its own. Gives that of the next.
    pub fn end_and_bump(
        &mut self,
        now_ms: i64,
        (id, producer): (&str, ProducerEpoch),
        outcome: Outcome,
        effects: &mut TransactionEffects,
    ) -> Result<ProducerEpoch, Unanswered> {
        let mut known = self.get(id).ok_or(ErrorCode::InvalidProducerIdMapping)?.clone();
        let is_retry = known.previous == Some(producer);
        match known.phase {
            // It has timed out. Kafka Streams recovers from this code, and dies of the next.
            Phase::Prepared(Outcome::Abort) | Phase::Complete(Outcome::Abort)
                if is_retry && outcome == Outcome::Commit =>
            {
                Err(ErrorCode::ProducerFenced.into())
            }
            Phase::Prepared(decided) | Phase::Complete(decided) if is_retry && decided != outcome => {
                Err(ErrorCode::InvalidTxnState.into())
            }
            Phase::Prepared(_) | Phase::Complete(_)
                if is_retry && known.successor().epoch <= LAST_USABLE_EPOCH =>
            {
                Ok(known.successor())
            }
            // A timeout has taken the last epoch.
            Phase::Complete(_) if is_retry => {
                let producer = ProducerEpoch { id: self.take_spare_id()?, epoch: 0 };
                self.store(now_ms, id, Transaction { producer, ..known }, effects);
                Ok(producer)
            }
            Phase::Prepared(_) if is_retry || known.successor() == producer => Err(Unanswered::Ending),
            _ if known.producer.id != producer.id => Err(ErrorCode::InvalidProducerIdMapping.into()),
            _ if known.producer != producer || producer.epoch > LAST_USABLE_EPOCH => {
                Err(ErrorCode::ProducerFenced.into())
            }
            // A producer may abort without knowing whether its first write got here, but not commit.
            Phase::Empty | Phase::Complete(_) if outcome == Outcome::Commit => {
                Err(ErrorCode::InvalidTxnState.into())
            }
            phase => {
                known.next_id =
                    (producer.epoch == LAST_USABLE_EPOCH).then(|| self.take_spare_id()).transpose()?;
                known.started_ms = if phase == Phase::Ongoing { known.started_ms } else { now_ms };
                let bumped = Transaction { bumps_epoch: true, ..known.bumped() };
                let next = bumped.successor();
                self.decide(now_ms, id, bumped, outcome, effects);
                Ok(next)
            }
        }
    }

    /// Aborts an open transaction under a new epoch, so that its producer can neither go on nor commit.
    pub(super) fn fence(&mut self, now_ms: i64, id: &str, effects: &mut TransactionEffects) {
        self.decide(now_ms, id, self.entries[id].stored.clone().bumped(), Outcome::Abort, effects);
    }

    fn decide(
        &mut self,
        now_ms: i64,
        id: &str,
        decided: Transaction,
        outcome: Outcome,
        effects: &mut TransactionEffects,
    ) {
        self.store(now_ms, id, Transaction { phase: Phase::Prepared(outcome), ..decided }, effects);
        effects.endings.extend(self.ending(id));
    }

    pub(super) fn ending(&self, id: &str) -> Option<Ending> {
        let (id, entry) = self.entries.get_key_value(id)?;
        let Transaction { phase: Phase::Prepared(outcome), producer, partitions, .. } = &entry.stored else {
            return None;
        };
        let stamp = self.stamp(entry);
        let marker =
            Marker { producer: *producer, outcome: *outcome, coordinator_epoch: stamp.coordinator_epoch };
        Some(Ending { id: id.clone(), marker, stamp, partitions: partitions.iter().cloned().collect() })
    }

    /// Ask this after looking up the leaders' epochs and before sending markers under them. A leader of such
    /// an epoch has then admitted any later transaction itself, and so can tell that a marker is late.
    pub fn is_due(&self, ending: &Ending) -> bool {
        self.entries.get(&ending.id).is_some_and(|entry| {
            let Transaction { phase, producer, .. } = entry.stored;
            (phase, producer, self.stamp(entry))
                == (Phase::Prepared(ending.marker.outcome), ending.marker.producer, ending.stamp)
        })
    }

    /// Every marker is committed.
    pub fn complete(&mut self, now_ms: i64, ending: &Ending, effects: &mut TransactionEffects) {
        if self.is_due(ending) {
            let known = &self.entries[&ending.id].stored;
            let (producer, phase) = (known.successor(), Phase::Complete(ending.marker.outcome));
            let done = Transaction { producer, phase, next_id: None, partitions: BTreeSet::new(), ..*known };
            self.store(now_ms, &ending.id, done, effects);
        }
    }
}

impl Transaction {
    /// Who may write once the markers are written.
    pub(super) fn successor(&self) -> ProducerEpoch {
        self.next_id.map_or(self.producer, |id| ProducerEpoch { id, epoch: 0 })
    }

    fn bumped(self) -> Self {
        let producer = ProducerEpoch { epoch: self.producer.epoch.saturating_add(1), ..self.producer };
        Self { producer, previous: Some(self.producer), ..self }
    }
}
