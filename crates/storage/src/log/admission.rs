//! A transaction begins in a log only when its coordinator has said that it will also end it.
//!
//! Otherwise a write that arrived after its marker would open a transaction that nobody closes. The caller
//! takes a [`Ticket`], asks the coordinator, and hands the ticket back with the answer. A marker in between
//! makes it void. None of this is stored: a new leader asks again.

use std::collections::BTreeMap;

use tidelog_wire::batch::{BatchHeader, Marker, Sequenced};
use tidelog_wire::{ErrorCode, LeaderEpoch, Offset, ProducerEpoch, ProducerId, Refusal, TransactionStamp};

use super::Log;
use crate::OpenTransaction;

const MAX_AWAITED: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    producer: ProducerEpoch,
    leader_epoch: LeaderEpoch,
    last_marker: Option<(Offset, LeaderEpoch)>,
}

#[derive(Debug, Default)]
pub(super) struct Admissions {
    leader_epoch: LeaderEpoch,
    /// Until each one's marker.
    granted: BTreeMap<ProducerId, (i16, TransactionStamp)>,
    /// The lowest sequence that a producer new to this log has tried. If that batch is turned away for now,
    /// the one behind it must not take its place.
    awaited: BTreeMap<ProducerId, Sequenced>,
}

impl Admissions {
    pub fn under(leader_epoch: LeaderEpoch) -> Self {
        Self { leader_epoch, ..Self::default() }
    }

    pub fn end(&mut self, producer: ProducerId) {
        self.granted.remove(&producer);
        self.awaited.remove(&producer);
    }
}

impl Log {
    pub fn open_transactions(&self) -> &[OpenTransaction] {
        &self.facts.transactions.open
    }

    pub fn open_transaction(&self, producer: ProducerId) -> Option<&OpenTransaction> {
        self.facts.transactions.of(producer)
    }

    /// Whether a transactional write of this producer needs no word from its coordinator.
    pub fn has_admitted(&self, producer: ProducerEpoch) -> bool {
        let is_current =
            self.facts.producers.get(producer.id).is_none_or(|known| known.epoch <= producer.epoch);
        let is_open =
            || self.facts.transactions.of(producer.id).is_some_and(|open| open.producer == producer);
        let granted = self.admissions.granted.get(&producer.id);
        is_current && (granted.is_some_and(|(epoch, _)| *epoch == producer.epoch) || is_open())
    }

    /// `None` if the log can answer a transactional batch from this place in a producer's stream by itself.
    pub fn ticket(&mut self, next: Sequenced) -> Option<Ticket> {
        let known = self.facts.producers.get(next.id);
        if self.has_admitted(next.sender()) || known.is_some_and(|known| known.is_past(next)) {
            return None;
        }
        let awaited = &mut self.admissions.awaited;
        if known.is_none() && next.first_sequence >= 0 {
            if awaited.len() >= MAX_AWAITED {
                awaited.pop_first();
            }
            let lowest = awaited.entry(next.id).or_insert(next);
            if lowest.epoch != next.epoch || lowest.first_sequence > next.first_sequence {
                *lowest = next;
            }
        }
        let last_marker = known.and_then(|known| known.last_marker);
        Some(Ticket { producer: next.sender(), leader_epoch: self.admissions.leader_epoch, last_marker })
    }

    /// Says whether the coordinator's word still holds. If not, take another ticket.
    pub fn admit(&mut self, ticket: Ticket, stamp: TransactionStamp) -> bool {
        let ProducerEpoch { id, epoch } = ticket.producer;
        let last_marker = self.facts.producers.get(id).and_then(|known| known.last_marker);
        let holds = ticket.leader_epoch == self.admissions.leader_epoch
            && ticket.last_marker == last_marker
            && last_marker.is_none_or(|(_, coordinator_epoch)| coordinator_epoch <= stamp.coordinator_epoch);
        if holds {
            let granted = self.admissions.granted.entry(id).or_insert((epoch, stamp));
            *granted = (epoch, stamp).max(*granted);
        }
        holds
    }

    /// Refuses a marker that is fenced, or so late that it would end the producer's next transaction.
    pub fn screen_marker(&self, marker: &Marker, stamp: Option<TransactionStamp>) -> Result<(), Refusal> {
        let granted = self.admissions.granted.get(&marker.producer.id);
        if granted.zip(stamp).is_some_and(|((_, open), own)| *open > own) {
            return Err(ErrorCode::TransactionCoordinatorFenced.into());
        }
        let Some(known) = self.facts.producers.get(marker.producer.id) else { return Ok(()) };
        known.check_epoch(marker.producer.epoch)?;
        match known.last_marker {
            Some((_, newer)) if newer > marker.coordinator_epoch => {
                Err(ErrorCode::TransactionCoordinatorFenced.into())
            }
            _ => Ok(()),
        }
    }

    /// For a batch that is neither a retry nor out of order.
    pub(super) fn screen_membership(&self, header: &BatchHeader, is_first: bool) -> Result<(), Refusal> {
        let Sequenced { id, epoch, first_sequence } = header.producer;
        let awaited = self.admissions.awaited.get(&id).filter(|it| is_first && it.epoch == epoch);
        if !header.is_transactional() && self.facts.transactions.of(id).is_some() {
            let message = format!("Producer {id} has an open transaction, and this batch is not part of it.");
            Err(Refusal::new(ErrorCode::InvalidTxnState, message))
        } else if header.is_transactional() && !self.has_admitted(header.producer.sender()) {
            Err(Refusal::new(ErrorCode::InvalidTxnState, "The partition is not part of an open transaction."))
        } else if let Some(lowest) = awaited.filter(|lowest| lowest.first_sequence < first_sequence) {
            let due = lowest.first_sequence;
            let message = format!("Producer {id} sent sequence {first_sequence} where {due} was due.");
            Err(Refusal::new(ErrorCode::OutOfOrderSequenceNumber, message))
        } else {
            Ok(())
        }
    }
}
