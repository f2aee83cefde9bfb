//! Replays, pauses, resets by other tools, and retention.

use std::collections::BTreeMap;

use tidelog_coordinator::{CommitRequest, Connection, Identity, Order, Origin, ReplayRequest, Ticket, Trim};
use tidelog_wire::Offset;
use tidelog_wire::extension::history::{Actor, Event};
use tidelog_wire::extension::steering::{StartReplay, Target};
use uuid::Uuid;

use super::coordinator::Answer;
use super::{GROUP, TOPIC, World, part};
use crate::run::note;

/// Consumers' tickets count up from 1.
const OPERATOR: Ticket = Ticket(0);
const PAUSE: Ticket = Ticket(u64::MAX);

#[derive(Default)]
pub struct Operator {
    /// It is sent again and again, as a command does that gets no answer, and for a while after it has one.
    sending: Option<StartReplay>,
    /// Every replay that was ever sent.
    pub sent: BTreeMap<Uuid, StartReplay>,
    /// A pause was confirmed, and no resume has been sent since.
    pub has_paused: bool,
    pausing: bool,
    /// The replays that the coordinator took on, each with how it said that it ended.
    pub accepted: BTreeMap<Uuid, Option<Event>>,
}

impl World {
    pub(super) fn run_operator(&mut self) {
        if self.happens(self.weather.deletions) {
            self.warn_of_deletion();
        }
        if self.happens(1000) {
            self.send_replay();
        }
        if self.weather.orders == 0 && self.happens(500) {
            self.order(Order::Resume(&[], Actor::default()), None);
        }
        if !self.happens(self.weather.orders) {
            return;
        }
        match self.rng.u8(..12) {
            0..5 => self.operator.sending = Some(self.plan_replay()),
            5 => self.order(Order::Cancel(Actor::default()), None),
            6 => self.order(Order::Pause(&[], Actor::default()), None),
            7..10 => self.order(Order::Resume(&[], Actor::default()), None),
            _ => self.reset_as_a_tool(),
        }
    }

    fn any_offset(&mut self, index: usize) -> Offset {
        let log = &self.partitions[index].log;
        Offset(self.rng.i64(log.start.0..=log.end.0))
    }

    fn plan_replay(&mut self) -> StartReplay {
        let (mut targets, first) = (Vec::new(), self.rng.usize(..self.partitions.len()));
        for index in first..self.rng.usize(first..self.partitions.len()) + 1 {
            let to = self.any_offset(index);
            let until = self.happens(1500).then(|| to + self.rng.i64(0..20));
            targets.push(Target { topic: TOPIC.to_owned(), partition: index as i32, to: Some(to), until });
        }
        StartReplay {
            group: GROUP.to_owned(),
            token: Uuid::from_u128(self.serial().into()),
            targets,
            ..StartReplay::default()
        }
    }

    fn send_replay(&mut self) {
        let Some(call) = self.operator.sending.clone() else { return };
        self.operator.sent.insert(call.token, call.clone());
        if self.happens(1000) {
            self.operator.sending = None;
        }
        if let Ok(request) = ReplayRequest::new(&call, Actor::default(), &self.bounds(), &self.metadata) {
            self.order(Order::Replay(Box::new(request)), Some(call.token));
        }
    }

    fn order(&mut self, order: Order<'_>, token: Option<Uuid>) {
        match order {
            Order::Pause(..) => self.operator.pausing = true,
            Order::Resume(..) => (self.operator.pausing, self.operator.has_paused) = (false, false),
            _ => {}
        }
        let ticket = if matches!(order, Order::Pause(..)) { PAUSE } else { OPERATOR };
        if self.weather.orders > 0 {
            note!(self, "the operator orders {order:?}");
        }
        self.coordinate(|shard, now, effects| {
            let status =
                shard.order(now, GROUP, order, effects).and_then(|()| shard.status(now, GROUP, token));
            Some((ticket, Answer::Status(Box::new(status))))
        });
    }

    /// It is refused unless the group is empty.
    fn reset_as_a_tool(&mut self) {
        let index = self.rng.usize(..self.partitions.len());
        let (to, metadata, connection) = (self.any_offset(index), self.metadata, Connection::default());
        let origin = Origin { client_id: "admin", host: "/laptop", connection: &connection };
        let (identity, offsets) = (Identity::default(), vec![self.commit_of(index, to)]);
        note!(self, "a tool commits {index}:{to}");
        self.coordinate(|shard, now, effects| {
            let request = CommitRequest { group: GROUP, identity, origin, generation: -1, offsets };
            shard.commit(now, request, &metadata, effects).ok().and(None)
        });
    }

    /// With no coordinator to warn, the deletion goes ahead.
    fn warn_of_deletion(&mut self) {
        let index = self.rng.usize(..self.partitions.len());
        let (start, metadata) = (self.any_offset(index), self.metadata);
        if self.coordinator.shard.is_none() {
            return self.answer_operator(OPERATOR, Answer::Warned(index, start));
        }
        self.coordinate(|shard, now, effects| {
            shard.foresee(
                now,
                &[(part(index), Trim { start, is_retention: true })].into(),
                &metadata,
                effects,
            );
            Some((OPERATOR, Answer::Warned(index, start)))
        });
    }

    pub(super) fn answer_operator(&mut self, ticket: Ticket, answer: Answer) {
        match answer {
            Answer::Warned(index, start) => {
                note!(self, "retention deletes {index} below {start}");
                let log = &mut self.partitions[index].log;
                log.start = log.start.max(start);
                self.may_skip.insert(index);
            }
            Answer::Status(status) if ticket == PAUSE => {
                self.operator.has_paused |=
                    status.is_ok() && self.operator.pausing && self.coordinator.is_idle();
            }
            Answer::Status(status) if ticket == OPERATOR => {
                let Ok(status) = *status else { return };
                if let Some(underway) = status.replay {
                    self.operator.accepted.entry(underway.token).or_default();
                }
                if let Some(outcome) = status.outcome {
                    let known = self
                        .operator
                        .accepted
                        .entry(outcome.token.expect("it was asked by that"))
                        .or_default();
                    assert_eq!(*known.get_or_insert(outcome.clone()), outcome, "a replay has ended twice");
                }
            }
            _ => {}
        }
    }
}
