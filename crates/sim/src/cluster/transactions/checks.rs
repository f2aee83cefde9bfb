//! What must hold of transactions, unless a fault was entitled to lose committed records.

use std::collections::BTreeSet;

use tidelog_storage::{Log, ReadLimits, Result};
use tidelog_wire::batch::{Batch, Outcome};
use tidelog_wire::{LeaderEpoch, Offset};

use super::{OFFSETS, STATE};
use crate::cluster::World;
use crate::cluster::members::GROUP;
use crate::cluster::outcomes::Outcomes;
use crate::records::{self, Stored};

impl World {
    fn are_transactions_binding(&self) -> bool {
        !self.transactions.clients.is_empty()
            && self.topics.iter().all(|it| it.ledger.binding_from == LeaderEpoch(0))
    }

    /// Each marker must agree with the transaction's others, and with what its producer asked for.
    pub(in crate::cluster) fn check_ended_transactions(&mut self, topic: usize) {
        let ended = std::mem::take(&mut self.topics[topic].ledger.outcomes.ended);
        if ended.is_empty() || !self.are_transactions_binding() {
            return;
        }
        for (outcome, Stored { records, .. }) in ended {
            let value = records[0].1.value.as_ref().expect("it carries the number");
            let number = i64::from_be_bytes(value[2..10].try_into().expect("so it does")) as u32;
            let account = self.transactions.accounts.get_mut(&number).expect("it was planned");
            assert_eq!(*account.outcome.get_or_insert(outcome), outcome, "#{number} is torn");
            assert!(
                outcome == Outcome::Abort || account.was_asked_to_commit,
                "nobody asked to commit #{number}"
            );
            account.committed_writes += usize::from(outcome == Outcome::Commit && topic < OFFSETS);
        }
    }

    /// Reads from anywhere in any replica.
    pub(super) fn keep_reading(&mut self) {
        self.repeat(25, Self::keep_reading);
        let (node, topic) = (self.rng.usize(..self.nodes.len()), self.rng.usize(..OFFSETS));
        let (back, max_bytes) = (self.rng.i64(0..40), self.rng.usize(..800));
        if let Some(hosted) = self.hosted_on(node, topic).filter(|_| self.are_transactions_binding()) {
            let (log, outcomes) = (hosted.replica.log(), &self.topics[topic].ledger.outcomes);
            let from = log.start().max(log.committed() + -back);
            let gauge = hosted.replica.gauge(self.wall_ms(node));
            let checked = check_read(log, outcomes, from, max_bytes).and_then(|()| {
                let counted = gauge.backlogs(&[from])?[0].records;
                let (expected, is_level) = (unread(log, outcomes, from)?, log.end() == log.committed());
                assert!(
                    counted == expected || !is_level,
                    "n{node} counts {counted} records from {from}, not {expected}"
                );
                Ok(())
            });
            assert!(
                checked.is_ok() || self.nodes[node].disk.has_halted(),
                "n{node} cannot read its log: {checked:?}"
            );
        }
    }

    pub(in crate::cluster) fn transactions_obstacle(&self) -> Option<&'static str> {
        if !self.transactions.clients.iter().all(|client| client.has_stopped) {
            return Some("a producer cannot commit a transaction");
        }
        let hangs = self.topics.iter().any(|topic| topic.ledger.outcomes.has_open());
        (hangs && self.are_transactions_binding()).then_some("a transaction hangs")
    }

    pub(in crate::cluster) fn check_transactions_at_rest(&self) {
        if !self.are_transactions_binding() {
            return;
        }
        let mut last_committed = vec![None; self.transactions.clients.len()];
        for (number, account) in &self.transactions.accounts {
            if account.was_acknowledged || account.outcome == Some(Outcome::Commit) {
                assert_eq!(
                    account.committed_writes, account.writes,
                    "#{number} was committed, but not all of it once"
                );
                last_committed[account.client] = Some(Offset((*number).into()));
            }
        }
        for (topic, node) in
            (0..STATE).flat_map(|topic| self.state(topic).replicas.iter().map(move |id| (topic, id.0)))
        {
            let hosted = self.hosted_on(node as usize, topic).expect("it is in sync");
            assert_eq!(
                hosted.replica.log().stable(),
                hosted.replica.log().end(),
                "n{node} holds readers back"
            );
            if topic == OFFSETS {
                let shard = self.load(hosted.place).expect("it is hosted");
                let commit =
                    |client| Some(shard.offsets(GROUP)?.get(self.topics[0].name, client as i32)?.offset);
                assert_eq!(
                    Vec::from_iter((0..last_committed.len()).map(commit)),
                    last_committed,
                    "n{node} has lost a commit"
                );
            }
        }
    }
}

/// One fetch, filtered as clients do it.
fn check_read(log: &Log, outcomes: &Outcomes, from: Offset, max_bytes: usize) -> Result<()> {
    let Some(slice) =
        log.read(from, ReadLimits { below: log.stable(), max_bytes, at_least_one: true }).resolve()?
    else {
        return Ok(());
    };
    let (mut starts, mut bytes) =
        (log.aborted_from(from).before(slice.end)?.into_iter().peekable(), Vec::new());
    slice.file.read_into(slice.range, &mut bytes)?;
    let mut aborting = BTreeSet::new();
    for Batch { header, .. } in Batch::all(&bytes).map(|batch| batch.expect("a read gives batches")) {
        aborting.extend(
            std::iter::from_fn(|| starts.next_if(|(_, first)| *first < header.end_offset())).map(|it| it.0),
        );
        if header.is_control() {
            aborting.remove(&header.producer.id);
        } else if header.record_count > 0 {
            let is_shown = !(header.is_transactional() && aborting.contains(&header.producer.id));
            assert_eq!(
                Some(is_shown),
                outcomes.is_visible(&header),
                "a reader from {from} errs at {}",
                header.base_offset
            );
        }
    }
    Ok(())
}

fn unread(log: &Log, outcomes: &Outcomes, from: Offset) -> Result<u64> {
    let mut count = 0;
    records::read(log, from, log.committed(), 1 << 20, |batch| {
        if !batch.header.is_control() && !outcomes.is_aborted_before(&batch.header, log.end()) {
            count += Stored::of(&batch).records.iter().filter(|(at, _)| *at >= from).count() as u64;
        }
    })?;
    Ok(count)
}
