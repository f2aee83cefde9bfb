//! Giving a producer its epoch, and adding partitions to its transaction.

use std::collections::BTreeSet;

use tidelog_wire::{ErrorCode, ProducerEpoch, TransactionStamp};

use super::{Entry, LAST_USABLE_EPOCH, Phase, Transaction, TransactionEffects, TransactionShard, Unanswered};
use crate::Part;

impl TransactionShard {
    /// Fences the id's earlier producers. One that gives its `current` epoch asks only for the next.
    pub fn init(
        &mut self,
        now_ms: i64,
        (id, timeout_ms): (&str, i32),
        current: Option<ProducerEpoch>,
        effects: &mut TransactionEffects,
    ) -> Result<ProducerEpoch, Unanswered> {
        if !(1..=self.limits.max_timeout_ms).contains(&timeout_ms) {
            return Err(ErrorCode::InvalidTransactionTimeout.into());
        }
        let known = self.get(id).map(|known| (known.producer, known.previous, known.phase));
        let is_retry = current.is_some() && known.is_some_and(|(_, previous, _)| previous == current);
        let (producer, previous) = match known {
            None => {
                self.make_room_for_id(now_ms, id, effects)?;
                (ProducerEpoch { id: self.take_spare_id()?, epoch: 0 }, None)
            }
            Some((held, ..)) if !is_retry && current.is_some_and(|current| current != held) => {
                return Err(ErrorCode::ProducerFenced.into());
            }
            Some((.., Phase::Prepared(_))) => return Err(Unanswered::Ending),
            // This copy of the request was delayed, and its sender has long had the answer.
            Some((held, _, Phase::Ongoing)) if is_retry => return Ok(held),
            Some((.., Phase::Ongoing)) => {
                self.fence(now_ms, id, effects);
                return Err(Unanswered::Ending);
            }
            Some((held, ..)) if is_retry && held.epoch <= LAST_USABLE_EPOCH => (held, current),
            Some((held, ..)) if held.epoch < LAST_USABLE_EPOCH => {
                (ProducerEpoch { epoch: held.epoch + 1, ..held }, current)
            }
            Some(_) => (ProducerEpoch { id: self.take_spare_id()?, epoch: 0 }, current),
        };
        let fresh = Transaction {
            producer,
            previous,
            next_id: None,
            timeout_ms,
            phase: Phase::Empty,
            partitions: BTreeSet::new(),
            updated_ms: now_ms,
            started_ms: -1,
            bumps_epoch: false,
        };
        self.store(now_ms, id, fresh, effects);
        Ok(producer)
    }

    /// Begins a transaction unless one is open.
    pub fn add(
        &mut self,
        now_ms: i64,
        (id, producer): (&str, ProducerEpoch),
        parts: &[Part],
        effects: &mut TransactionEffects,
    ) -> Result<TransactionStamp, Unanswered> {
        let stored = &self.writable(id, producer)?.stored;
        let is_open = stored.phase == Phase::Ongoing;
        if !is_open || !parts.iter().all(|part| stored.partitions.contains(part)) {
            let started_ms = if is_open { stored.started_ms } else { now_ms };
            let mut grown = Transaction { phase: Phase::Ongoing, started_ms, ..stored.clone() };
            grown.partitions.extend(parts.iter().cloned());
            self.check_growth(stored, &grown, effects)?;
            self.store(now_ms, id, grown, effects);
        }
        let entry = self.entries.get_mut(id).expect("it is writable");
        if !is_open {
            self.latest.serial += 1;
            entry.serial = self.latest.serial;
        }
        Ok(TransactionStamp { serial: entry.serial, ..self.latest })
    }

    /// Gives the open transaction's stamp for each of the partitions that it has.
    pub fn verify(
        &self,
        (id, producer): (&str, ProducerEpoch),
        parts: &[Part],
    ) -> Result<Vec<Option<TransactionStamp>>, Unanswered> {
        let entry = self.writable(id, producer)?;
        Ok(parts
            .iter()
            .map(|part| entry.stored.partitions.contains(part).then(|| self.stamp(entry)))
            .collect())
    }

    fn writable(&self, id: &str, producer: ProducerEpoch) -> Result<&Entry, Unanswered> {
        let entry = self.entries.get(id).ok_or(ErrorCode::InvalidProducerIdMapping)?;
        let held = entry.stored.successor();
        if held.id != producer.id && entry.stored.producer.id != producer.id {
            Err(ErrorCode::InvalidProducerIdMapping.into())
        } else if held != producer || held.epoch > LAST_USABLE_EPOCH {
            Err(ErrorCode::ProducerFenced.into())
        } else if let Phase::Prepared(_) = entry.stored.phase {
            Err(Unanswered::Ending)
        } else {
            Ok(entry)
        }
    }
}
