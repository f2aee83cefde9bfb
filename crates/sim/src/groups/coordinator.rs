//! Drives the shard as a broker does: answers wait for their records, and audits take their time.

use std::collections::{BTreeMap, VecDeque};

use tidelog_coordinator::{
    Audit, Bounds, ConsumerLimits, Effects, Findings, Heard, Inquiry, JoinAnswer, Limits, Now, Record, Shard,
    Ticket,
};
use tidelog_wire::extension::history::Event;
use tidelog_wire::extension::steering::Status;
use tidelog_wire::{ErrorCode, Offset, Refusal};

use super::{World, part};
use crate::run::note;

const LIMITS: Limits = Limits {
    min_session_timeout_ms: 1,
    max_session_timeout_ms: i32::MAX,
    initial_rebalance_delay_ms: 0,
    max_members: 100,
    offsets_retention_ms: i64::MAX,
    audits: true,
    history_retention_ms: i64::MAX,
    replay_hold_bytes: 0,
    consumer: ConsumerLimits::DEFAULT,
};

#[derive(Debug)]
pub enum Answer {
    Joined(JoinAnswer),
    Synced(Result<Vec<usize>, ErrorCode>),
    Heard(Result<(), ErrorCode>),
    Beaten(Result<Heard, ErrorCode>),
    Committed(Result<(), ErrorCode>),
    Offsets(BTreeMap<usize, Option<Offset>>),
    Status(Box<Result<Status, Refusal>>),
    /// The coordinator knows that a partition is about to start here.
    Warned(usize, Offset),
}

#[derive(Default)]
pub struct Coordinator {
    pub shard: Option<Shard>,
    down_until_ms: u64,
    /// The batches of each step.
    pub log: Vec<Vec<u8>>,
    committed: usize,
    /// Each with the length that the committed log must have.
    answers: VecDeque<(usize, Ticket, Answer)>,
    audit: Option<(Audit, Option<Findings>)>,
    /// The replays and resets in the log, each with its place there.
    pub moves: Vec<(usize, Event)>,
}

impl Coordinator {
    pub fn is_idle(&self) -> bool {
        self.committed == self.log.len() && self.audit.is_none()
    }
}

impl World {
    pub(super) fn now(&self) -> Now {
        Now { steady_ms: self.now_ms, wall_ms: 1_700_000_000_000 + self.now_ms as i64 }
    }

    /// Does nothing while there is no coordinator.
    pub(super) fn coordinate(
        &mut self,
        step: impl FnOnce(&mut Shard, Now, &mut Effects) -> Option<(Ticket, Answer)>,
    ) {
        let (now, mut effects) = (self.now(), Effects::default());
        let Some(shard) = &mut self.coordinator.shard else { return };
        let own = step(shard, now, &mut effects);
        if !effects.records.is_empty() {
            let batches = Record::batches(&effects.records, now.wall_ms);
            self.coordinator.log.push(batches.iter().flat_map(|batch| batch.to_vec()).collect());
            self.check_step(&effects);
        }
        let assigned = |synced: tidelog_coordinator::Synced| {
            let partitions = tidelog_wire::consumer::assigned(&synced.assignment).unwrap_or_default();
            partitions.into_iter().map(|(_, index)| index as usize).collect()
        };
        let joins = effects.joins.into_iter().map(|(ticket, it)| (ticket, Answer::Joined(it)));
        let syncs = effects.syncs.into_iter().map(|(ticket, it)| (ticket, Answer::Synced(it.map(assigned))));
        let length = self.coordinator.log.len();
        self.coordinator
            .answers
            .extend(joins.chain(syncs).chain(own).map(|(ticket, it)| (length, ticket, it)));
    }

    pub(super) fn run_coordinator(&mut self) {
        if self.happens(self.weather.failovers) {
            self.fail_over();
        }
        if self.coordinator.shard.is_none() && self.coordinator.down_until_ms <= self.now_ms {
            note!(self, "a coordinator loads {} steps", self.coordinator.log.len());
            self.coordinator.shard = Some(self.load());
            self.announce_topics();
        }
        if self
            .coordinator
            .shard
            .as_ref()
            .and_then(Shard::next_deadline_ms)
            .is_some_and(|at_ms| at_ms <= self.now_ms)
        {
            self.coordinate(|shard, now, effects| {
                shard.tick(now, effects);
                None
            });
        }
        self.run_audit();
        if self.happens(6000) && self.coordinator.shard.is_some() {
            self.coordinator.committed = self.coordinator.log.len();
        }
        let committed = self.coordinator.committed;
        while let Some((_, ticket, answer)) =
            self.coordinator.answers.pop_front_if(|(length, ..)| *length <= committed)
        {
            if !self.happens(self.weather.lost_replies) {
                self.answer_consumer(ticket, &answer);
                self.answer_operator(ticket, answer);
            }
        }
    }

    pub(super) fn announce_topics(&mut self) {
        let metadata = self.metadata;
        self.coordinate(|shard, now, effects| {
            shard.follow_topics(now, &metadata, effects);
            None
        });
    }

    pub(super) fn load(&self) -> Shard {
        let mut shard = Shard::new(LIMITS);
        self.coordinator
            .log
            .iter()
            .for_each(|batches| shard.load(self.now(), batches).expect("it wrote this"));
        shard.finish_loading(self.now());
        shard
    }

    fn fail_over(&mut self) {
        let coordinator = &mut self.coordinator;
        let kept = self.rng.usize(coordinator.committed..=coordinator.log.len());
        note!(self, "the coordinator fails, and {} steps are lost", coordinator.log.len() - kept);
        coordinator.log.truncate(kept);
        coordinator.moves.retain(|(length, _)| *length <= kept);
        (coordinator.shard, coordinator.audit) = (None, None);
        coordinator.answers.clear();
        coordinator.down_until_ms = self.now_ms + self.rng.u64(..2000);
        for (_, length) in self.partitions.iter_mut().flat_map(|partition| &mut partition.delivered) {
            *length = kept.min(*length);
        }
        self.consumers.iter_mut().for_each(|consumer| consumer.stop_waiting());
    }

    /// Asking, testifying and concluding each come in a step of their own.
    fn run_audit(&mut self) {
        let (now, is_quick) = (self.now(), self.happens(7000));
        match self.coordinator.audit.take() {
            None => {
                let shard = self.coordinator.shard.as_mut();
                let due =
                    shard.filter(|shard| shard.next_audit_ms().is_some_and(|at_ms| at_ms <= now.steady_ms));
                self.coordinator.audit = due.map(|shard| (shard.inquire(now), None));
            }
            Some(waiting) if !is_quick => self.coordinator.audit = Some(waiting),
            Some((audit, None)) => {
                let findings = self.testify(&audit.inquiries);
                self.coordinator.audit = Some((audit, Some(findings)));
            }
            Some((audit, Some(findings))) => self.coordinate(|shard, now, effects| {
                shard.conclude(now, &audit, &findings, effects);
                None
            }),
        }
    }

    fn testify(&self, inquiries: &BTreeMap<tidelog_coordinator::Part, Inquiry>) -> Findings {
        let heard = inquiries.iter().filter(|((_, index), _)| self.has_leader(*index as usize));
        let findings = heard.map(|(part, inquiry)| {
            let partition = &self.partitions[part.1 as usize];
            (part.clone(), partition.deliveries.testify(self.now_ms, inquiry, partition.log.clone()))
        });
        findings.collect()
    }

    pub(super) fn bounds(&self) -> Bounds {
        let led = (0..self.partitions.len()).filter(|index| self.has_leader(*index));
        led.map(|index| (part(index), self.partitions[index].log.clone())).collect()
    }
}
