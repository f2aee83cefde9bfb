//! Who is in a group, by either protocol, and the moves from one protocol to the other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use tidelog_wire::extension::steering;
use tidelog_wire::{ErrorCode, Refusal, consumer};

use crate::classic::ClassicGroup;
use crate::consumer::{Admission, ConsumerGroup};
use crate::dossier::helm::Helm;
use crate::evidence::Client;
use crate::records::Profile;
use crate::{
    CommitRequest, Effects, GroupDescription, Heard, HeartbeatRequest, Identity, JoinRequest, Limits, Now,
    Part, Protocol, Record, SyncRequest, Ticket,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupType {
    Classic,
    /// KIP-848.
    Consumer,
}

impl GroupType {
    /// As the protocol spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Consumer => "consumer",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupState {
    Empty,
    PreparingRebalance,
    CompletingRebalance,
    /// A consumer group has changed since its partitions were last shared out.
    Assigning,
    /// Some members of a consumer group have yet to give up or take partitions.
    Reconciling,
    Stable,
}

impl GroupState {
    /// As the protocol spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::PreparingRebalance => "PreparingRebalance",
            Self::CompletingRebalance => "CompletingRebalance",
            Self::Assigning => "Assigning",
            Self::Reconciling => "Reconciling",
            Self::Stable => "Stable",
        }
    }
}

/// What every rule needs besides the group.
pub(crate) struct Step<'a> {
    pub now: Now,
    pub limits: &'a Limits,
    pub helm: &'a Helm,
    pub effects: &'a mut Effects,
}

#[derive(Clone, Debug)]
pub(crate) struct Owner {
    pub member: Arc<str>,
    pub client: Client,
    /// Differs each time that the member may have started the partition afresh.
    pub generation: i32,
}

/// What it takes for the members to have all but the partitions that are withheld.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Rebalance,
    Patience,
    Nothing,
}

/// A classic member, while its group changes protocol.
pub(crate) struct Migrant {
    pub id: String,
    pub profile: Profile,
    pub protocols: Vec<Protocol>,
    pub assignment: Bytes,
}

#[derive(Debug)]
pub(crate) enum Membership {
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
}

macro_rules! either {
    ($membership:expr, $group:ident => $call:expr) => {
        match $membership {
            Membership::Classic($group) => $call,
            Membership::Consumer($group) => $call,
        }
    };
}

impl Membership {
    /// A group that has only ever stored offsets counts as classic.
    pub fn new(id: Arc<str>) -> Self {
        Self::Classic(ClassicGroup::new(id))
    }

    pub fn id(&self) -> &Arc<str> {
        either!(self, group => group.id())
    }

    pub fn group_type(&self) -> GroupType {
        match self {
            Self::Classic(_) => GroupType::Classic,
            Self::Consumer(_) => GroupType::Consumer,
        }
    }

    pub fn as_consumer(&self) -> Option<&ConsumerGroup> {
        if let Self::Consumer(group) = self { Some(group) } else { None }
    }

    pub fn state(&self) -> GroupState {
        either!(self, group => group.state())
    }

    /// A consumer group's epoch. A change of protocol keeps the count.
    pub fn generation(&self) -> i32 {
        either!(self, group => group.generation())
    }

    /// About what it takes in memory.
    pub fn size_bytes(&self) -> usize {
        either!(self, group => group.size_bytes())
    }

    pub fn size(&self) -> usize {
        either!(self, group => group.size())
    }

    pub fn protocol_type(&self) -> &str {
        match self {
            Self::Classic(group) => group.protocol_type(),
            Self::Consumer(_) => consumer::PROTOCOL_TYPE,
        }
    }

    pub fn is_of_consumers(&self) -> bool {
        self.protocol_type() == consumer::PROTOCOL_TYPE
    }

    /// When the last member left, if the group is empty and ever had one.
    pub fn emptied_ms(&self) -> Option<i64> {
        either!(self, group => group.emptied_ms())
    }

    /// Nobody is in the group or on the way in.
    pub fn is_abandoned(&self) -> bool {
        match self {
            Self::Classic(group) => group.is_abandoned(),
            Self::Consumer(group) => group.size() == 0,
        }
    }

    /// `None` if the members' metadata does not tell.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<String>> {
        match self {
            Self::Classic(group) => group.subscribed_topics(),
            Self::Consumer(group) => Some(group.subscribed_topics().map(|name| name.to_string()).collect()),
        }
    }

    pub fn describe(&self) -> GroupDescription {
        either!(self, group => group.describe())
    }

    /// Why partitions cannot be taken from the members.
    pub fn obstacle(&self) -> Option<String> {
        if let Self::Classic(group) = self { group.obstacle() } else { None }
    }

    pub fn need(&self, helm: &Helm) -> Need {
        either!(self, group => group.need(helm))
    }

    /// Who has each partition, among the members with this client id or all.
    pub fn owners(&self, client_id: Option<&str>) -> BTreeMap<Part, Owner> {
        either!(self, group => group.owners(client_id))
    }

    pub fn clients(&self) -> Vec<Client> {
        let mut clients: Vec<_> = either!(self, group => group.clients().collect());
        clients.sort_unstable_by_key(|client| (client.id, client.host));
        clients.dedup();
        clients
    }

    pub fn client_of(&self, member: &str) -> Option<Client> {
        either!(self, group => group.client_of(member))
    }

    /// `None` if it is no member.
    pub fn heard_ms(&self, member: &str) -> Option<u64> {
        either!(self, group => group.heard_ms(member))
    }

    /// The members without which a replay or a pause cannot go on.
    pub fn awaited(&self, now: Now) -> Vec<steering::Member> {
        either!(self, group => group.awaited(now))
    }

    pub fn next_deadline_ms(&self) -> Option<u64> {
        either!(self, group => group.next_deadline_ms())
    }

    /// The tombstones of a group without members.
    pub fn erasure(&self) -> Vec<Record> {
        match self {
            Self::Classic(group) => vec![Record::Group { group: group.id().clone(), value: None }],
            Self::Consumer(group) => group.erasure(),
        }
    }

    /// Whether a member may commit. While the broker itself causes rebalances it is lenient about generations and
    /// epochs, since several clients die of a refusal.
    pub fn admit_commit(
        &mut self,
        now: Now,
        request: &CommitRequest<'_>,
        is_lenient: bool,
    ) -> Result<(), ErrorCode> {
        match self {
            Self::Classic(group) => group.admit_commit(now, request.identity, request.generation, is_lenient),
            Self::Consumer(group) => group.admit_commit(request, is_lenient),
        }
    }

    pub fn rebalance(&mut self, step: &mut Step<'_>) {
        either!(self, group => group.rebalance(step))
    }

    pub fn tick(&mut self, step: &mut Step<'_>) {
        either!(self, group => group.tick(step));
        self.downgrade_if_ready(step);
    }

    pub fn join(
        &mut self,
        step: &mut Step<'_>,
        ticket: Ticket,
        request: JoinRequest,
        admission: Admission<'_>,
    ) {
        if self.size() == 0 && request.member_id.is_empty() {
            self.downgrade(step);
        }
        match self {
            Self::Classic(group) => group.join(step, ticket, request),
            Self::Consumer(group) => {
                let answer = group.join(step, request, admission);
                step.effects.joins.push((ticket, answer));
            }
        }
    }

    pub fn sync(&mut self, step: &mut Step<'_>, ticket: Ticket, request: SyncRequest<'_>) {
        match self {
            Self::Classic(group) => group.sync(step, ticket, request),
            Self::Consumer(group) => step.effects.syncs.push((ticket, group.sync(step.now, &request))),
        }
        self.downgrade_if_ready(step);
    }

    pub fn heartbeat(&mut self, now: Now, identity: Identity<'_>, generation: i32) -> Result<(), ErrorCode> {
        either!(self, group => group.heartbeat(now, identity, generation))
    }

    pub fn leave(&mut self, step: &mut Step<'_>, leaving: &[Identity<'_>]) -> Vec<Result<(), ErrorCode>> {
        let outcomes = either!(self, group => group.leave(step, leaving));
        self.downgrade_if_ready(step);
        outcomes
    }

    pub fn consumer_heartbeat(
        &mut self,
        step: &mut Step<'_>,
        request: &HeartbeatRequest<'_>,
        admission: Admission<'_>,
    ) -> Result<Heard, Refusal> {
        if let Self::Classic(group) = self
            && request.joins()
        {
            let upgraded = ConsumerGroup::succeed(step, group, admission)?;
            group.turn_away(step);
            *self = Self::Consumer(upgraded);
        }
        let Self::Consumer(group) = self else {
            return Err(Refusal::new(ErrorCode::GroupIdNotFound, "The group uses the classic protocol."));
        };
        let answer = group.consumer_heartbeat(step, request, admission);
        self.downgrade_if_ready(step);
        answer
    }

    fn downgrade_if_ready(&mut self, step: &mut Step<'_>) {
        if self.as_consumer().is_some_and(|group| group.is_ready_to_downgrade(step.limits)) {
            self.downgrade(step);
        }
    }

    fn downgrade(&mut self, step: &mut Step<'_>) {
        if let Self::Consumer(group) = self {
            let (generation, migrants) = group.migrants();
            step.effects.records.extend(group.erasure());
            *self = Self::Classic(ClassicGroup::succeed(step, group.id().clone(), generation, migrants));
        }
    }
}
