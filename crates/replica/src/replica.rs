//! A replica's role, and what it may do in it.

use std::cmp::Ordering;
use std::sync::Arc;

use tidelog_cluster::{BrokerEpoch, Command, Durability, Image, IsrChange, Leader, LogEnd, Progress};
use tidelog_storage::{Appended, Cut, Gauge, Log};
use tidelog_wire::batch::OwnedBatch;
use tidelog_wire::{BrokerId, ErrorCode, LeaderEpoch, Offset, PartitionId, Refusal};

use crate::following::{Following, Step};
use crate::leading::Leading;
use crate::message::Body;
use crate::{Message, Outgoing, Policy};

/// `Sync`, `Send` and `Tick` are not asked for again until the driver has answered them.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Whoever waits on this replica should look again.
    Changed,
    /// Include the log in a round of [`Store::sync`](tidelog_storage::Store::sync), and then call
    /// [`Replica::finish_sync`].
    Sync(Durability),
    /// Call [`Replica::outgoing`] when the link to this broker has room.
    Send { to: BrokerId, urgent: bool },
    /// Call [`Replica::tick`] shortly.
    Tick,
    /// Send this to the controller. It may be lost.
    Ask(Box<Command>),
    /// Run [`Store::cut`](tidelog_storage::Store::cut), then [`Replica::finish_cut`] and [`Replica::assign`].
    Cut(Box<Cut>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Received {
    Done,
    /// Call [`Store::add_segment`](tidelog_storage::Store::add_segment) and deliver the message again.
    NeedsSegment,
}

#[derive(Debug)]
enum Role {
    /// There is no leader. With `true`, the controller needs this log's end to choose one.
    Waiting(bool),
    Leading(Leading),
    Following(Following),
    /// Nothing may touch the log, and no other role may start.
    Cutting,
}

#[derive(Debug)]
pub struct Replica {
    id: PartitionId,
    broker: (BrokerId, BrokerEpoch),
    log: Log,
    policy: Arc<Policy>,
    durability: Durability,
    epoch: LeaderEpoch,
    role: Role,
    sync_requested: bool,
    tick_requested: bool,
    effects: Vec<Effect>,
}

impl Replica {
    /// It has no role until [`Self::assign`] gives it one.
    pub fn new(id: PartitionId, broker: (BrokerId, BrokerEpoch), log: Log, policy: Arc<Policy>) -> Self {
        Self {
            id,
            broker,
            log,
            policy,
            durability: Durability::Disk,
            epoch: LeaderEpoch::NONE,
            role: Role::Waiting(false),
            sync_requested: false,
            tick_requested: false,
            effects: Vec::new(),
        }
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    pub fn into_log(self) -> Log {
        self.log
    }

    /// For the store's slow work.
    pub fn log_mut(&mut self) -> &mut Log {
        &mut self.log
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    pub fn epoch(&self) -> LeaderEpoch {
        self.epoch
    }

    pub fn leader(&self) -> Option<&Leader> {
        if let Role::Leading(leading) = &self.role { Some(&leading.rules) } else { None }
    }

    pub fn is_following(&self) -> bool {
        matches!(self.role, Role::Following(_))
    }

    /// Takes the role that the metadata gives it. Call it whenever the partition or one of its brokers changes.
    pub fn assign(&mut self, now_ms: u64, image: &Image, policy: Arc<Policy>) {
        self.policy = policy;
        let Some(state) = image.partition(self.id).filter(|_| !matches!(self.role, Role::Cutting)) else {
            return;
        };
        let (me, own_epoch) = self.broker;
        // Once another run has registered under this id, the metadata is about that one.
        let is_current = image.brokers().get(&me).is_some_and(|broker| broker.epoch == own_epoch);
        self.durability = state.durability;
        match state.leader.filter(|_| is_current) {
            None => {
                self.role =
                    Role::Waiting(is_current && state.awaits_log_ends() && state.last_known.contains(&me))
            }
            Some(_) if state.epoch == self.epoch => {}
            Some(leader) if leader == me => {
                self.role = Role::Leading(Leading::new(state.epoch, &mut self.log))
            }
            Some(leader) => self.role = Role::Following(Following::new(leader)),
        }
        if state.unclean && self.epoch != state.epoch && self.leader().is_some() {
            let topic = image.topic(self.id.topic).map_or("", |topic| &topic.name);
            let (partition, end) = (self.id.partition, self.log.end());
            tracing::error!(
                "{topic}-{partition}: elected uncleanly, which gives up any records from offset {end} on"
            );
        }
        self.epoch = state.epoch;
        if let Role::Leading(leading) = &mut self.role {
            leading.observe(state, image);
        }
        self.admit_followers(now_ms);
        self.effects.push(Effect::Changed);
    }

    /// Compares the epoch that a client knows, if it gave one, with this replica's.
    pub fn check_epoch(&self, claimed: LeaderEpoch) -> Result<(), ErrorCode> {
        match claimed.cmp(&self.epoch) {
            Ordering::Less if claimed != LeaderEpoch::NONE => Err(ErrorCode::FencedLeaderEpoch),
            Ordering::Greater => Err(ErrorCode::UnknownLeaderEpoch),
            _ => Ok(()),
        }
    }

    pub fn check_leader(&self, claimed: LeaderEpoch) -> Result<&Leader, ErrorCode> {
        self.check_epoch(claimed)?;
        self.leader().ok_or(ErrorCode::NotLeaderOrFollower)
    }

    /// Whether a write may begin. One that is to wait for its commit needs enough replicas in sync.
    pub fn check_writable(&self, awaits_commit: bool) -> Result<(), ErrorCode> {
        let enough = self.check_leader(LeaderEpoch::NONE)?.has_enough_in_sync();
        if enough || !awaits_commit { Ok(()) } else { Err(ErrorCode::NotEnoughReplicas) }
    }

    /// The end that clients may be told. It never falls, whichever replica leads.
    pub fn readable_end(&self) -> Result<Offset, ErrorCode> {
        let known = self.check_leader(LeaderEpoch::NONE)?.knows_the_end(self.log.committed());
        if known { Ok(self.log.committed()) } else { Err(ErrorCode::OffsetNotAvailable) }
    }

    /// For measuring how far readers are behind.
    pub fn gauge(&self, now_ms: i64) -> Gauge {
        self.log.gauge(self.policy.retention.unwrap_or_default(), self.policy.roll(self.id), now_ms)
    }

    /// As [`Log::append`]. The caller has just passed [`Self::check_writable`].
    pub fn append(
        &mut self,
        batches: &[OwnedBatch],
        now_ms: i64,
    ) -> tidelog_storage::Result<Vec<Result<Appended, Refusal>>> {
        assert!(self.leader().is_some(), "only a leader takes new records");
        let mut roll = self.policy.roll(self.id);
        if self.policy.is_internal {
            roll.bytes = batches.iter().map(|batch| batch.header.size as u64).fold(roll.bytes, u64::max);
        }
        self.log.append(batches, self.epoch, roll, now_ms)
    }

    /// What became of the records below `end` that were appended in `epoch`. `None` while that is open.
    pub fn fate(&self, epoch: LeaderEpoch, end: Offset) -> Option<Result<(), ErrorCode>> {
        // In any other epoch, those offsets may hold other records.
        match self.leader().filter(|_| self.epoch == epoch) {
            None => Some(Err(ErrorCode::NotLeaderOrFollower)),
            Some(_) if self.log.committed() >= end => Some(Ok(())),
            Some(leader) if leader.has_enough_in_sync() => None,
            Some(_) => Some(Err(ErrorCode::NotEnoughReplicasAfterAppend)),
        }
    }

    /// Deletes a leader's committed records below `start`.
    pub fn trim(&mut self, start: Offset) {
        if self.leader().is_some() && self.log.advance_start(start.min(self.log.committed())) {
            self.effects.push(Effect::Changed);
        }
    }

    /// Only a leader decides what is old. Its followers take on its start.
    pub fn retention_start(&self, now_ms: i64, holds: &[(Offset, u64)]) -> Option<Offset> {
        self.log.retention_start(self.policy.retention.filter(|_| self.leader().is_some())?, now_ms, holds)
    }

    pub fn compacted_everywhere(&self) -> Offset {
        match &self.role {
            Role::Leading(leading) => leading.marks(&self.log).compacted_everywhere,
            Role::Following(following) => following.marks.compacted_everywhere,
            Role::Waiting(_) | Role::Cutting => Offset(0),
        }
    }

    pub fn receive(
        &mut self,
        (steady_ms, wall_ms): (u64, i64),
        from: BrokerId,
        message: &Message,
    ) -> tidelog_storage::Result<Received> {
        if message.epoch != self.epoch {
            return Ok(Received::Done);
        }
        match (&mut self.role, &message.body) {
            (Role::Leading(leading), &Body::Position { tip, progress, resume }) => {
                let trimmed_before = leading.rules.followers_start_at(self.log.start());
                leading.on_position(&self.log, from, tip, progress, resume);
                let trimmed = leading.rules.followers_start_at(self.log.start());
                self.effects.extend((trimmed && !trimmed_before).then_some(Effect::Changed));
                self.admit_followers(steady_ms);
            }
            (Role::Following(following), _) if following.leader == from => {
                match following.receive(&mut self.log, message, self.policy.roll(self.id), wall_ms)? {
                    Step::Done => {}
                    Step::NeedsSegment => return Ok(Received::NeedsSegment),
                    Step::Cut(cut) => {
                        self.role = Role::Cutting;
                        self.effects.push(Effect::Cut(Box::new(cut)));
                    }
                }
            }
            _ => {}
        }
        Ok(Received::Done)
    }

    pub fn finish_cut(&mut self) {
        (self.role, self.epoch) = (Role::Waiting(false), LeaderEpoch::NONE);
    }

    pub fn finish_sync(&mut self) {
        self.sync_requested = false;
    }

    /// The link to this broker is new or gone: messages may have been lost, and so have requests for turns.
    pub fn reset_link(&mut self, peer: BrokerId) {
        match &mut self.role {
            Role::Leading(leading) => leading.reset_link(peer),
            Role::Following(following) if following.leader == peer => *following = Following::new(peer),
            _ => {}
        }
    }

    pub fn outgoing(&mut self, to: BrokerId, max_bytes: usize) -> Option<Outgoing> {
        let progress = self.progress();
        match &mut self.role {
            Role::Leading(leading) => leading.outgoing(&self.log, to, max_bytes),
            Role::Following(following) if following.leader == to => {
                Some(Outgoing::Ready(Message::new(self.epoch, following.outgoing(&self.log, progress)?)))
            }
            _ => None,
        }
    }

    /// Gives a loaded shipment back if it is still to be sent. Once the epoch is over, the log may have been
    /// cut and rewritten under the read.
    pub fn ship(&mut self, to: BrokerId, (message, end): (Message, Offset)) -> Option<Message> {
        let Role::Leading(leading) = &mut self.role else { return None };
        (message.epoch == self.epoch && leading.ship(to, &message, end)).then_some(message)
    }

    /// `patience_ms` is how long each follower may keep a record waiting.
    pub fn tick(&mut self, now_ms: u64, patience_ms: impl Fn(BrokerId) -> u64) {
        self.tick_requested = false;
        match &mut self.role {
            Role::Leading(leading) => {
                let change = leading.rules.tick(now_ms, self.log.end(), patience_ms);
                self.propose(change);
            }
            Role::Waiting(true) => {
                let ((me, broker_epoch), log) = (self.broker, &self.log);
                let end =
                    LogEnd { broker_epoch, as_of: self.epoch, last_epoch: log.last_epoch(), end: log.end() };
                self.effects.push(Effect::Ask(Box::new(Command::ReportLogEnd(self.id, me, end))));
            }
            _ => {}
        }
    }

    /// Draws the consequences of whatever has happened to the log or the role.
    pub fn take_effects(&mut self) -> Vec<Effect> {
        let progress = self.progress();
        let mut needs_tick = matches!(self.role, Role::Waiting(true));
        match &mut self.role {
            Role::Leading(leading) => {
                if leading.rules.committed(progress.held).is_some_and(|below| self.log.commit(below)) {
                    self.effects.push(Effect::Changed);
                }
                leading.request_turns(&self.log, &mut self.effects);
                needs_tick = !leading.rules.is_at_rest(self.log.end());
            }
            Role::Following(following) => {
                let moved = following.apply_marks(&mut self.log, progress.held);
                self.effects.extend(moved.then_some(Effect::Changed));
                following.request_turn(Progress { start: self.log.start(), ..progress }, &mut self.effects);
            }
            Role::Waiting(_) | Role::Cutting => {}
        }
        let needs_sync = progress.held < self.log.end() || self.log.has_new_arrivals();
        if needs_sync && !std::mem::replace(&mut self.sync_requested, true) {
            self.effects.push(Effect::Sync(self.durability));
        }
        if needs_tick && !std::mem::replace(&mut self.tick_requested, true) {
            self.effects.push(Effect::Tick);
        }
        std::mem::take(&mut self.effects)
    }

    fn progress(&self) -> Progress {
        let held = match self.durability {
            Durability::Disk => self.log.synced(),
            Durability::Replicated => self.log.end(),
        };
        Progress {
            broker_epoch: self.broker.1,
            held,
            start: self.log.start(),
            compacted: self.log.compacted(),
        }
    }

    fn admit_followers(&mut self, now_ms: u64) {
        if let Role::Leading(leading) = &mut self.role {
            let change = leading.rules.admit(now_ms, self.log.committed());
            self.propose(change);
        }
    }

    fn propose(&mut self, change: Option<IsrChange>) {
        self.effects.extend(change.map(|change| Effect::Ask(Box::new(Command::ChangeIsr(self.id, change)))));
    }
}
