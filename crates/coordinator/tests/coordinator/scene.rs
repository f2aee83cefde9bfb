//! A shard beside a topic's logs and the evidence of what was fetched from them.

use std::ops::Range;

use bytes::BufMut;
use tidelog_coordinator::*;
use tidelog_wire::batch::{Marker, Outcome};
use tidelog_wire::extension::history::{Actor, EventKind};
use tidelog_wire::extension::skips::Cause;
use tidelog_wire::extension::steering::{StartReplay, Target};
use tidelog_wire::{LeaderEpoch, Offset, ProducerEpoch, ProducerId, Refusal, consumer};
use uuid::Uuid;

use crate::world::*;

#[derive(Clone, Copy)]
pub struct Metadata {
    pub partitions: i32,
    pub policy: Policy,
}

impl Surroundings for Metadata {
    fn topic(&self, _: &str) -> Option<KnownTopic> {
        Some(KnownTopic { id: TOPIC_ID, partitions: self.partitions })
    }

    fn topic_names(&self) -> Vec<std::sync::Arc<str>> {
        vec![TOPIC.into()]
    }

    fn topics_version(&self) -> u64 {
        self.partitions as u64
    }

    fn policy(&self, _: &str) -> Policy {
        self.policy
    }
}

/// A process with one connection.
pub struct App {
    pub member: Member,
    connection: Connection,
}

impl App {
    pub fn named(client_id: &str) -> Self {
        let mut member = Member::dynamic();
        member.request.client_id = client_id.into();
        member.request.session_timeout_ms = LIMITS.max_session_timeout_ms;
        Self { member, connection: Connection::default() }
    }

    fn origin(&self) -> Origin<'_> {
        Origin { client_id: &self.member.request.client_id, host: "/host", connection: &self.connection }
    }
}

/// Only the topic's last partition is ever assigned.
pub struct Scene {
    pub world: World,
    pub metadata: Metadata,
    pub log: Range<i64>,
    pub deliveries: Deliveries,
    /// Otherwise a member that starts cannot be told the bounds.
    pub has_leader: bool,
}

impl Scene {
    pub fn new(log: Range<i64>) -> Self {
        let metadata = Metadata { partitions: 1, policy: Without("").policy(GROUP) };
        Self { world: World::new(LIMITS), metadata, log, deliveries: Deliveries::default(), has_leader: true }
    }

    pub fn part(&self) -> Part {
        (TOPIC.into(), self.metadata.partitions - 1)
    }

    /// The leader's clock does not start again with the coordinator's.
    fn leader_ms(&self) -> u64 {
        self.world.now.wall_ms as u64
    }

    fn bounds(&self) -> Bounds {
        [(self.part(), Offset(self.log.start)..Offset(self.log.end))].into()
    }

    /// Joins as the only member, and says whether it was given the partition.
    pub fn rebalance(&mut self, app: &mut App) -> bool {
        // A member hears of a rebalance by its heartbeat. One that is new is refused.
        _ = self.world.heartbeat(&app.member);
        self.world.join_at_once(&mut app.member).unwrap();
        let mut assignment = protocol("", TOPIC).metadata.to_vec();
        [1, self.part().1, -1].into_iter().for_each(|number| assignment.put_i32(number));
        let ticket = self.world.sync_with(&app.member, &assignment);
        !consumer::assigned(&self.world.synced(ticket).unwrap().unwrap()).unwrap().is_empty()
    }

    /// What OffsetFetch tells this client.
    pub fn offset_for(&mut self, app: &App) -> Option<i64> {
        let (part, metadata) = (self.part(), self.metadata);
        let bounds = if self.has_leader { self.bounds() } else { Bounds::new() };
        let starting = self.world.step(|shard, now, effects| {
            let wanted = [part.clone()].into_iter();
            shard.start(now, (GROUP, app.origin().client_id), wanted, (Some(&bounds), &metadata), effects)
        });
        let Starting::Pinned(pins) = starting else { panic!("it was given the bounds") };
        self.committed().or(pins.get(&part).map(|pin| pin.0))
    }

    /// A new member, and where it was told to start.
    pub fn start(&mut self) -> (App, Option<i64>) {
        let mut app = App::named("app");
        assert!(self.rebalance(&mut app));
        let offset = self.offset_for(&app);
        (app, offset)
    }

    pub fn stop(&mut self, app: App) {
        self.world.leave(app.member.identity()).unwrap();
        self.pass(100);
    }

    pub fn fetch(&mut self, app: &App, served: Range<i64>) {
        let (now_ms, served) = (self.leader_ms(), Offset(served.start)..Offset(served.end));
        self.deliveries.note_served(now_ms, app.origin().client(), &app.connection, served);
    }

    /// A fetch at `from` is out of range, and the client goes on from elsewhere.
    pub fn reset(&mut self, app: &App, from: i64, served: Range<i64>) {
        let now_ms = self.leader_ms();
        self.deliveries.note_out_of_range(now_ms, app.origin().client(), &app.connection, Offset(from));
        self.fetch(app, served);
    }

    fn request<'a>(&self, app: &'a App, offset: i64) -> CommitRequest<'a> {
        let (leader_epoch, at_ms) = (LeaderEpoch::NONE, self.world.now.wall_ms);
        let committed = Committed {
            offset: Offset(offset),
            leader_epoch,
            metadata: String::new(),
            at_ms,
            expires_ms: None,
            topic_id: None,
        };
        let (identity, generation, offsets) =
            (app.member.identity(), app.member.generation, vec![(TOPIC.into(), self.part().1, committed)]);
        CommitRequest { group: GROUP, identity, origin: app.origin(), generation, offsets }
    }

    pub fn commit(&mut self, app: &App, offset: i64) {
        let (request, metadata) = (self.request(app, offset), self.metadata);
        self.world.step(|shard, now, effects| shard.commit(now, request, &metadata, effects)).unwrap();
    }

    /// Commits in a transaction, which commits too.
    pub fn transact(&mut self, app: &App, offset: i64) {
        let (request, metadata) = (self.request(app, offset), self.metadata);
        let producer = ProducerEpoch { id: ProducerId(1), epoch: 0 };
        let marker = Marker { producer, outcome: Outcome::Commit, coordinator_epoch: LeaderEpoch(0) };
        self.world
            .step(|shard, now, effects| shard.stage(now, producer, request, &metadata, effects))
            .unwrap();
        self.world.step(|shard, now, effects| shard.end_transaction(now, marker, effects));
    }

    /// A member starts, reads up to here from the log's start, and commits that.
    pub fn read_to(&mut self, offset: i64) -> App {
        let (app, _) = self.start();
        self.fetch(&app, self.log.start..offset);
        self.commit(&app, offset);
        self.pass(100);
        app
    }

    pub fn committed(&self) -> Option<i64> {
        Some(self.world.shard.offsets(GROUP)?.get(TOPIC, self.part().1)?.offset.0)
    }

    pub fn order(&mut self, order: Order<'_>) -> Result<(), Refusal> {
        self.world.step(|shard, now, effects| shard.order(now, GROUP, order, effects))
    }

    pub fn replay(&mut self, to: i64) -> Result<(), Refusal> {
        self.replay_until(to, None)
    }

    pub fn replay_until(&mut self, to: i64, until: Option<i64>) -> Result<(), Refusal> {
        self.aim(Some(to), until, false)
    }

    /// With no target, the commit is deleted.
    pub fn aim(&mut self, to: Option<i64>, until: Option<i64>, steps_over: bool) -> Result<(), Refusal> {
        let token = Uuid::from_u64_pair(self.world.log.len() as u64 + 1, to.unwrap_or(-1) as u64);
        let (to, until) = (to.map(Offset), until.map(Offset));
        let targets = vec![Target { topic: TOPIC.into(), partition: self.part().1, to, until }];
        let call = StartReplay { group: GROUP.into(), token, targets, steps_over, ..StartReplay::default() };
        let request = ReplayRequest::new(&call, Actor::default(), &self.bounds(), &self.metadata)?;
        self.order(Order::Replay(Box::new(request)))
    }

    /// Retention warns the coordinator, and then deletes what lies before `start`.
    pub fn trim(&mut self, start: i64) {
        let (trim, metadata) = (Trim { start: Offset(start), is_retention: true }, self.metadata);
        let trims = [(self.part(), trim)].into();
        self.world.step(|shard, now, effects| shard.foresee(now, &trims, &metadata, effects));
        self.log.start = start;
    }

    /// The partition gets a new leader, which knows nothing of what the last one served.
    pub fn elect(&mut self) {
        self.world.pass(1);
        self.deliveries = Deliveries::default();
        self.deliveries.take_over(self.leader_ms(), Offset(self.log.end));
    }

    pub fn expire(&mut self) {
        let metadata = self.metadata;
        self.world.step(|shard, now, effects| shard.expire(now, &metadata, effects));
    }

    /// Runs the audits that fall due meanwhile.
    pub fn pass(&mut self, duration_ms: u64) {
        for _ in 0..duration_ms.div_ceil(50) {
            self.world.pass(50);
            let (now, part) = (self.world.now, self.part());
            if self.world.shard.next_audit_ms().is_some_and(|due_ms| due_ms <= now.steady_ms) {
                let (audit, log) = (self.world.shard.inquire(now), self.bounds()[&part].clone());
                let finding =
                    audit.inquiries.get(&part).map(|it| self.deliveries.testify(self.leader_ms(), it, log));
                let findings = finding.map(|finding| (part, finding)).into_iter().collect();
                self.world.step(|shard, now, effects| shard.conclude(now, &audit, &findings, effects));
            }
        }
    }

    /// Once all that is open has been judged: each entry's range, cause and certainty.
    pub fn ledger(&mut self) -> Vec<(Range<i64>, Cause, bool)> {
        self.pass(11_000);
        let skips = self.world.shard.skips(Some(GROUP)).unwrap().into_iter().map(|entry| entry.within(None));
        skips.filter(|it| !it.recovered).map(|it| (it.first.0..it.last.0 + 1, it.cause, it.certain)).collect()
    }

    /// Where the history says that the group stood.
    pub fn as_of(&mut self, at_ms: i64) -> Option<i64> {
        Some(self.world.shard.positions(self.world.now, GROUP, at_ms).unwrap().positions.first()?.offset.0)
    }

    pub fn events(&self) -> Vec<EventKind> {
        self.world.shard.events(GROUP).map(|event| event.kind).collect()
    }
}
