//! A driver for one shard: it keeps the clock, the log and the answers.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{BufMut, Bytes};
use tidelog_coordinator::*;
use tidelog_wire::{ErrorCode, LeaderEpoch, Offset, TopicId};
use uuid::Uuid;

pub const GROUP: &str = "billing";
pub const TOPIC: &str = "orders";
pub const SESSION_MS: u64 = 10_000;
pub const REBALANCE_MS: u64 = 4_000;
pub const RETENTION_MS: u64 = 60_000;
pub const LIMITS: Limits = Limits {
    min_session_timeout_ms: 1_000,
    max_session_timeout_ms: 1_000_000,
    initial_rebalance_delay_ms: 0,
    max_members: 100,
    offsets_retention_ms: RETENTION_MS as i64,
    audits: true,
    history_retention_ms: 10 * RETENTION_MS as i64,
    replay_hold_bytes: 1 << 20,
    consumer: ConsumerLimits::DEFAULT,
};

pub const TOPIC_ID: TopicId = TopicId(Uuid::from_u128(7));

/// Every topic but this one exists, with one partition.
pub struct Without(pub &'static str);

impl Surroundings for Without {
    fn topic(&self, name: &str) -> Option<KnownTopic> {
        (name != self.0).then_some(KnownTopic { id: TOPIC_ID, partitions: 1 })
    }

    fn topic_names(&self) -> Vec<std::sync::Arc<str>> {
        vec![TOPIC.into()]
    }

    fn topics_version(&self) -> u64 {
        0
    }

    fn policy(&self, _: &str) -> Policy {
        Policy { start: StartPosition::Client, reads_added: true, hold_bytes: 0 }
    }
}

/// What a client knows of itself.
#[derive(Clone, Debug)]
pub struct Member {
    pub request: JoinRequest,
    pub generation: i32,
}

pub fn protocol(name: &str, topic: &str) -> Protocol {
    let mut subscription = vec![0, 0, 0, 0, 0, 1];
    subscription.put_u16(topic.len() as u16);
    subscription.put_slice(topic.as_bytes());
    Protocol { name: name.into(), metadata: subscription.into() }
}

impl Member {
    pub fn dynamic() -> Self {
        let request = JoinRequest {
            member_id: String::new(),
            instance_id: None,
            client_id: "client".into(),
            client_host: "/host".into(),
            session_timeout_ms: SESSION_MS as i32,
            rebalance_timeout_ms: REBALANCE_MS as i32,
            protocol_type: "consumer".into(),
            protocols: vec![protocol("range", TOPIC)],
            can_retry_with_id: false,
            can_skip_assignment: true,
            nonce: Uuid::nil(),
        };
        Self { request, generation: -1 }
    }

    pub fn fixed(instance_id: &str) -> Self {
        let mut member = Self::dynamic();
        member.request.instance_id = Some(instance_id.into());
        member
    }

    pub fn id(&self) -> &str {
        &self.request.member_id
    }

    pub fn identity(&self) -> Identity<'_> {
        Identity { member_id: self.id(), instance_id: self.request.instance_id.as_deref() }
    }
}

pub struct World {
    limits: Limits,
    pub shard: Shard,
    pub now: Now,
    /// Each step's records.
    pub log: Vec<Vec<Record>>,
    last_ticket: u64,
    pub unanswered: BTreeSet<Ticket>,
    joins: BTreeMap<Ticket, JoinAnswer>,
    syncs: BTreeMap<Ticket, Result<Synced, ErrorCode>>,
}

impl World {
    pub fn new(limits: Limits) -> Self {
        let (log, unanswered, joins, syncs) = Default::default();
        let now = Now { steady_ms: 500, wall_ms: 1_700_000_000_000 };
        Self { limits, shard: Shard::new(limits), now, log, last_ticket: 0, unanswered, joins, syncs }
    }

    /// The first member leads. Each is assigned its own id.
    pub fn stable<const N: usize>(mut members: [Member; N]) -> (Self, [Member; N]) {
        let mut world = Self::new(LIMITS);
        for newest in 0..N {
            let tickets: Vec<_> =
                (0..=newest).rev().map(|place| (place, world.join(&members[place]))).collect();
            for (place, ticket) in tickets {
                world.joined(ticket, &mut members[place]).unwrap().unwrap();
            }
        }
        members.iter().for_each(|member| _ = world.sync(member));
        assert_eq!(world.state(), Some(GroupState::Stable));
        (world, members)
    }

    pub fn step<T>(&mut self, action: impl FnOnce(&mut Shard, Now, &mut Effects) -> T) -> T {
        let mut effects = Effects::default();
        let result = action(&mut self.shard, self.now, &mut effects);
        let Effects { records, joins, syncs, .. } = effects;
        for ticket in joins.iter().map(|(ticket, _)| ticket).chain(syncs.iter().map(|(ticket, _)| ticket)) {
            assert!(self.unanswered.remove(ticket), "{ticket:?} was answered twice");
        }
        self.joins.extend(joins);
        self.syncs.extend(syncs);
        self.log.extend((!records.is_empty()).then_some(records));
        result
    }

    /// Ticks only when the shard asked to be woken, so a deadline that it forgot to report is missed.
    pub fn pass(&mut self, duration_ms: u64) {
        let end_ms = self.now.steady_ms + duration_ms;
        while let Some(due_ms) = self.shard.next_deadline_ms().filter(|due_ms| *due_ms <= end_ms) {
            self.move_to(due_ms.max(self.now.steady_ms));
            self.step(Shard::tick);
        }
        self.move_to(end_ms);
    }

    fn move_to(&mut self, steady_ms: u64) {
        self.now = Now { steady_ms, wall_ms: self.now.wall_ms + (steady_ms - self.now.steady_ms) as i64 };
    }

    /// Through the records' stored form.
    pub fn load(&self, log: &[Vec<Record>]) -> Shard {
        let mut shard = Shard::new(self.limits);
        for batch in log.iter().flat_map(|records| Record::batches(records, self.now.wall_ms)) {
            shard.load(self.now, &batch.to_vec()).unwrap();
        }
        shard.finish_loading(self.now);
        shard
    }

    /// As in a new process, the steady clock starts again and parked requests are lost.
    pub fn restart(&mut self) {
        self.now.steady_ms = 0;
        self.shard = self.load(&self.log);
        self.unanswered.clear();
    }

    fn ticket(&mut self) -> Ticket {
        self.last_ticket += 1;
        self.unanswered.insert(Ticket(self.last_ticket));
        Ticket(self.last_ticket)
    }

    pub fn join(&mut self, member: &Member) -> Ticket {
        let ticket = self.ticket();
        let request = JoinRequest { nonce: Uuid::from_u128(ticket.0.into()), ..member.request.clone() };
        self.step(|shard, now, effects| shard.join(now, ticket, (GROUP, request), &Without(""), effects));
        ticket
    }

    /// `None` while the join is held. The member learns from the answer as a client would.
    pub fn joined(&mut self, ticket: Ticket, member: &mut Member) -> Option<Result<Joined, ErrorCode>> {
        Some(match self.joins.remove(&ticket)? {
            Ok(joined) => {
                (member.request.member_id, member.generation) = (joined.member_id.clone(), joined.generation);
                Ok(joined)
            }
            Err((code, id)) => {
                member.request.member_id = id;
                Err(code)
            }
        })
    }

    #[track_caller]
    pub fn join_at_once(&mut self, member: &mut Member) -> Result<Joined, ErrorCode> {
        let ticket = self.join(member);
        self.joined(ticket, member).expect("the join is held")
    }

    pub fn sync(&mut self, member: &Member) -> Ticket {
        let (ticket, ids) = (self.ticket(), self.member_ids());
        let request = SyncRequest {
            identity: member.identity(),
            generation: member.generation,
            assignments: ids.iter().map(|id| (id.as_str(), id.as_bytes())).collect(),
            ..SyncRequest::default()
        };
        self.step(|shard, now, effects| shard.sync(now, ticket, GROUP, request, effects));
        ticket
    }

    pub fn sync_with(&mut self, member: &Member, assignment: &[u8]) -> Ticket {
        let (ticket, identity, generation) = (self.ticket(), member.identity(), member.generation);
        let assignments = [(member.id(), assignment)].into();
        let request = SyncRequest { identity, generation, assignments, ..SyncRequest::default() };
        self.step(|shard, now, effects| shard.sync(now, ticket, GROUP, request, effects));
        ticket
    }

    /// `None` while the sync is held.
    pub fn synced(&mut self, ticket: Ticket) -> Option<Result<Bytes, ErrorCode>> {
        self.syncs.remove(&ticket).map(|answer| answer.map(|synced| synced.assignment))
    }

    pub fn heartbeat(&mut self, member: &Member) -> Result<(), ErrorCode> {
        self.shard.heartbeat(self.now, GROUP, member.identity(), member.generation)
    }

    pub fn leave(&mut self, identity: Identity<'_>) -> Result<(), ErrorCode> {
        self.step(|shard, now, effects| shard.leave(now, GROUP, &[identity], effects)).remove(0)
    }

    pub fn commit(&mut self, member: &Member, topic: &str, offset: i64) -> Result<(), ErrorCode> {
        let committed = Committed {
            offset: Offset(offset),
            leader_epoch: LeaderEpoch(3),
            metadata: "note".into(),
            at_ms: self.now.wall_ms,
            expires_ms: None,
            topic_id: None,
        };
        let (identity, generation) = (member.identity(), member.generation);
        let (offsets, connection) = (vec![(topic.into(), 0, committed)], Connection::default());
        let origin = Origin { client_id: "client", host: "/host", connection: &connection };
        let request = CommitRequest { group: GROUP, identity, origin, generation, offsets };
        self.step(|shard, now, effects| shard.commit(now, request, &Without(""), effects))
    }

    pub fn expire(&mut self) {
        self.step(|shard, now, effects| shard.expire(now, &Without(""), effects));
    }

    pub fn state(&self) -> Option<GroupState> {
        self.shard.describe(GROUP).map(|group| group.state)
    }

    pub fn member_ids(&self) -> Vec<String> {
        self.shard
            .describe(GROUP)
            .into_iter()
            .flat_map(|group| group.members)
            .map(|member| member.id)
            .collect()
    }
}
