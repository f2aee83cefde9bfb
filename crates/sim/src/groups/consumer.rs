//! Consumers, with the habits of the real clients that make a replay hard.

use std::collections::BTreeMap;

use tidelog_coordinator::{
    CommitRequest, Committed, Connection, Heard, Identity, JoinRequest, Origin, Protocol, Starting,
    SyncRequest, Ticket,
};
use tidelog_wire::{ErrorCode, LeaderEpoch, Offset, consumer};
use uuid::Uuid;

use super::coordinator::Answer;
use super::modern::Modern;
use super::{GROUP, TOPIC, World, assignor, part};
use crate::run::note;

pub const HOST: &str = "/app";
pub const SESSION_MS: u64 = 5000;
pub const REBALANCE_MS: u64 = 6000;
pub const REPLY_TIMEOUT_MS: u64 = 700;

#[derive(Default)]
pub struct Consumer {
    pub id: String,
    pub client_id: String,
    connection: Connection,
    pub generation: i32,
    phase: Phase,
    /// With the position, once it is known.
    pub owned: BTreeMap<usize, Option<Offset>>,
    /// Positions that it lost in a rebalance and commits all the same, until it next takes records.
    pub in_hand: BTreeMap<usize, Offset>,
    /// The partitions that the leader knew of when it last assigned.
    assigned_for: Option<usize>,
    waiting: Option<(Ticket, u64)>,
    asleep_until_ms: u64,
    pub next_heartbeat_ms: u64,
    /// It commits in one of so many steps.
    commit_every: u8,
    pub modern: Option<Modern>,
}

#[derive(Default)]
enum Phase {
    #[default]
    Joining,
    Syncing(BTreeMap<String, Vec<u8>>),
    Stable,
}

impl Consumer {
    pub fn stop_waiting(&mut self) {
        self.waiting = None;
    }

    pub fn identity(&self) -> Identity<'_> {
        Identity { member_id: &self.id, instance_id: None }
    }

    fn origin(&self) -> Origin<'_> {
        Origin { client_id: &self.client_id, host: HOST, connection: &self.connection }
    }

    pub fn take_up(&mut self, assigned: &[usize]) {
        self.let_go(|index| assigned.contains(&index));
        assigned.iter().for_each(|index| _ = self.owned.entry(*index).or_default());
    }

    fn let_go(&mut self, keeps: impl Fn(usize) -> bool) {
        let lost = self.owned.extract_if(.., |index, _| !keeps(*index));
        self.in_hand.extend(lost.filter_map(|(index, position)| Some((index, position?))));
    }
}

impl World {
    pub(super) fn restart_consumer(&mut self, index: usize) {
        self.consumers[index] = Consumer {
            client_id: format!("app-{}", self.rng.u8(..2)),
            asleep_until_ms: self.now_ms + self.rng.u64(..4000),
            commit_every: [2, 10, 100][self.rng.usize(..3)],
            ..Consumer::default()
        };
        if self.modern_share > 0 && self.happens(self.modern_share) {
            self.consumers[index].id = format!("modern-{}", self.serial());
            self.consumers[index].modern = Some(Modern::default());
        }
    }

    pub(super) fn run_consumer(&mut self, index: usize) {
        if self.happens(self.weather.crashes) {
            return self.harm(index);
        }
        let now_ms = self.now_ms;
        let consumer = &mut self.consumers[index];
        consumer.waiting.take_if(|(_, until_ms)| *until_ms <= now_ms);
        if consumer.asleep_until_ms > now_ms || consumer.waiting.is_some() {
            return;
        }
        // The coordinator's steps need the world, so the consumer steps out of it meanwhile.
        let mut consumer = std::mem::take(consumer);
        if let Some(mut modern) = consumer.modern.take() {
            self.show(index, &consumer);
            self.run_modern(&mut consumer, &mut modern);
            return self.consumers[index] = Consumer { modern: Some(modern), ..consumer };
        }
        match consumer.phase {
            Phase::Joining => self.join(index, &mut consumer),
            Phase::Syncing(_) => self.sync(&mut consumer),
            Phase::Stable => self.poll(&mut consumer),
        }
        self.consumers[index] = consumer;
    }

    /// A join or a heartbeat may write a replay, whose check must see the sender too.
    fn show(&mut self, index: usize, consumer: &Consumer) {
        self.consumers[index] =
            Consumer { id: consumer.id.clone(), owned: consumer.owned.clone(), ..Consumer::default() };
    }

    fn harm(&mut self, index: usize) {
        let (id, fate) = (self.consumers[index].id.clone(), self.rng.u8(..3));
        note!(self, "consumer {id} {}", ["hangs", "crashes", "leaves"][usize::from(fate)]);
        if fate == 0 {
            return self.consumers[index].asleep_until_ms = self.now_ms + self.rng.u64(..12_000);
        }
        self.restart_consumer(index);
        if fate == 2 {
            self.coordinate(|shard, now, effects| {
                shard.leave(now, GROUP, &[Identity { member_id: &id, instance_id: None }], effects);
                None
            });
        }
    }

    pub(super) fn ticket(&mut self, consumer: &mut Consumer, timeout_ms: u64) -> Ticket {
        let timeout_ms = if self.coordinator.shard.is_some() { timeout_ms } else { 0 };
        consumer.waiting.insert((Ticket(self.serial()), self.now_ms + timeout_ms)).0
    }

    fn join(&mut self, index: usize, consumer: &mut Consumer) {
        consumer.let_go(|_| self.is_cooperative);
        if !consumer.in_hand.is_empty() && self.rng.bool() {
            return self.commit_in_hand(consumer);
        }
        self.show(index, consumer);
        let metadata = assignor::subscription(&Vec::from_iter(consumer.owned.keys().copied()));
        let ticket = self.ticket(consumer, REBALANCE_MS + REPLY_TIMEOUT_MS);
        let request = JoinRequest {
            member_id: consumer.id.clone(),
            instance_id: None,
            client_id: consumer.client_id.clone(),
            client_host: HOST.to_owned(),
            session_timeout_ms: SESSION_MS as i32,
            rebalance_timeout_ms: REBALANCE_MS as i32,
            protocol_type: consumer::PROTOCOL_TYPE.to_owned(),
            protocols: vec![Protocol { name: "sticky".to_owned(), metadata }],
            can_retry_with_id: true,
            can_skip_assignment: true,
            nonce: Uuid::from_u64_pair(ticket.0 << 32, 0),
        };
        let metadata = self.metadata;
        self.coordinate(|shard, now, effects| {
            shard.join(now, ticket, (GROUP, request), &metadata, effects);
            None
        });
    }

    fn sync(&mut self, consumer: &mut Consumer) {
        let Phase::Syncing(assignments) = std::mem::take(&mut consumer.phase) else { return };
        let ticket = self.ticket(consumer, 3 * REPLY_TIMEOUT_MS);
        let request = SyncRequest {
            identity: consumer.identity(),
            generation: consumer.generation,
            assignments: assignments.iter().map(|(id, bytes)| (id.as_str(), &bytes[..])).collect(),
            ..SyncRequest::default()
        };
        self.coordinate(|shard, now, effects| {
            shard.sync(now, ticket, GROUP, request, effects);
            None
        });
    }

    pub(super) fn poll(&mut self, consumer: &mut Consumer) {
        let unplaced: Vec<_> =
            consumer.owned.iter().filter(|(_, at)| at.is_none()).map(|(index, _)| *index).collect();
        if consumer.assigned_for.is_some_and(|count| count != self.partitions.len()) {
            consumer.phase = Phase::Joining;
        } else if consumer.next_heartbeat_ms <= self.now_ms {
            consumer.next_heartbeat_ms = self.now_ms + 500;
            let ticket = self.ticket(consumer, REPLY_TIMEOUT_MS);
            self.coordinate(|shard, now, _| {
                Some((
                    ticket,
                    Answer::Heard(shard.heartbeat(now, GROUP, consumer.identity(), consumer.generation)),
                ))
            });
        } else if !unplaced.is_empty() {
            self.ask_offsets(consumer, &unplaced);
        } else if !consumer.in_hand.is_empty() && self.rng.bool() {
            self.commit_in_hand(consumer);
        } else if self.rng.u8(..consumer.commit_every) == 0 {
            let positions = consumer.owned.iter().filter_map(|(index, at)| Some((*index, (*at)?))).collect();
            self.commit(consumer, positions);
        } else if let Some(index) = self.rng.choice(consumer.owned.keys().copied()) {
            consumer.in_hand.clear();
            self.fetch(consumer, index);
        }
    }

    fn ask_offsets(&mut self, consumer: &mut Consumer, wanted: &[usize]) {
        let (ticket, bounds, metadata) =
            (self.ticket(consumer, REPLY_TIMEOUT_MS), self.bounds(), self.metadata);
        self.coordinate(|shard, now, effects| {
            let (asker, parts) = ((GROUP, &*consumer.client_id), wanted.iter().copied().map(part));
            let Starting::Pinned(pins) = shard.start(now, asker, parts, (Some(&bounds), &metadata), effects)
            else {
                return None;
            };
            let offset = |index: usize| {
                let committed = shard.offsets(GROUP).and_then(|offsets| offsets.get(TOPIC, index as i32));
                (index, committed.map(|it| it.offset).or(pins.get(&part(index)).copied()))
            };
            Some((ticket, Answer::Offsets(wanted.iter().copied().map(offset).collect())))
        });
    }

    pub(super) fn commit_in_hand(&mut self, consumer: &mut Consumer) {
        let positions = std::mem::take(&mut consumer.in_hand);
        self.commit(consumer, positions);
    }

    fn commit(&mut self, consumer: &mut Consumer, positions: BTreeMap<usize, Offset>) {
        if positions.is_empty() || consumer.id.is_empty() {
            return;
        }
        note!(self, "consumer {} commits {positions:?} in generation {}", consumer.id, consumer.generation);
        let (ticket, metadata) = (self.ticket(consumer, REPLY_TIMEOUT_MS), self.metadata);
        let offsets = positions.into_iter().map(|(index, offset)| self.commit_of(index, offset)).collect();
        let (identity, origin, generation) = (consumer.identity(), consumer.origin(), consumer.generation);
        self.coordinate(|shard, now, effects| {
            let request = CommitRequest { group: GROUP, identity, origin, generation, offsets };
            Some((ticket, Answer::Committed(shard.commit(now, request, &metadata, effects))))
        });
    }

    pub(super) fn commit_of(&self, index: usize, offset: Offset) -> (std::sync::Arc<str>, i32, Committed) {
        let (leader_epoch, metadata, at_ms) = (LeaderEpoch::NONE, String::new(), self.now().wall_ms);
        (
            TOPIC.into(),
            index as i32,
            Committed { offset, leader_epoch, metadata, at_ms, expires_ms: None, topic_id: None },
        )
    }

    fn reset_position(&mut self, index: usize) -> Offset {
        self.may_skip.extend(self.resets_to_latest.then_some(index));
        let log = &self.partitions[index].log;
        if self.resets_to_latest { log.end } else { log.start }
    }

    fn fetch(&mut self, consumer: &mut Consumer, index: usize) {
        let Some(from) = consumer.owned[&index].filter(|_| self.has_leader(index)) else { return };
        let (client, most) = (consumer.origin().client(), self.rng.i64(1..12));
        let partition = &mut self.partitions[index];
        if !(partition.log.start..=partition.log.end).contains(&from) {
            partition.deliveries.note_out_of_range(self.now_ms, client, &consumer.connection, from);
            let to = self.reset_position(index);
            note!(self, "consumer {} finds {index}:{from} out of range, and goes to {to}", consumer.id);
            consumer.owned.insert(index, Some(to));
            return;
        }
        let served = from..partition.log.end.min(from + most);
        partition.deliveries.note_served(self.now_ms, client, &consumer.connection, served.clone());
        partition.first_start.get_or_insert(from);
        consumer.owned.insert(index, Some(served.end));
        if !served.is_empty() {
            note!(self, "consumer {} reads {index}:{}..{}", consumer.id, served.start, served.end);
            partition.delivered.push((served, self.coordinator.log.len()));
        }
    }

    pub(super) fn answer_consumer(&mut self, ticket: Ticket, answer: &Answer) {
        let is_waiting = |consumer: &Consumer| consumer.waiting.is_some_and(|(awaited, _)| awaited == ticket);
        let Some(index) = self.consumers.iter().position(is_waiting) else { return };
        let mut consumer = std::mem::take(&mut self.consumers[index]);
        if !matches!(
            answer,
            Answer::Heard(Ok(()))
                | Answer::Committed(Ok(()))
                | Answer::Beaten(Ok(Heard { assignment: None, .. }))
        ) {
            note!(self, "consumer {} is answered: {answer:?}", consumer.id);
        }
        consumer.waiting = None;
        match answer {
            Answer::Beaten(heard) => self.answer_modern(&mut consumer, heard),
            // Its next heartbeat tells it what is wrong.
            Answer::Committed(Err(_)) if consumer.modern.is_some() => {}
            Answer::Joined(Ok(joined)) => {
                (consumer.id, consumer.generation) = (joined.member_id.clone(), joined.generation);
                let (partitions, turn) = (self.partitions.len(), self.rng.usize(..3));
                consumer.assigned_for = (!joined.members.is_empty()).then_some(partitions);
                consumer.phase = Phase::Syncing(assignor::assign(&joined.members, partitions, turn));
            }
            Answer::Joined(Err((ErrorCode::MemberIdRequired, id))) => consumer.id.clone_from(id),
            Answer::Synced(Ok(assigned)) => {
                let must_rejoin = consumer.owned.keys().any(|index| !assigned.contains(index));
                consumer.take_up(assigned);
                consumer.phase = if must_rejoin { Phase::Joining } else { Phase::Stable };
            }
            Answer::Offsets(offsets) => {
                for (index, offset) in offsets {
                    let offset =
                        offset.or_else(|| self.has_leader(*index).then(|| self.reset_position(*index)));
                    consumer.owned.insert(*index, offset);
                }
            }
            Answer::Joined(Err((code, _)))
            | Answer::Synced(Err(code))
            | Answer::Heard(Err(code))
            | Answer::Committed(Err(code)) => {
                if *code != ErrorCode::RebalanceInProgress {
                    (consumer.owned, consumer.in_hand) = Default::default();
                }
                if *code == ErrorCode::UnknownMemberId {
                    consumer.id.clear();
                }
                consumer.phase = Phase::Joining;
            }
            _ => {}
        }
        self.consumers[index] = consumer;
    }
}
