//! The classic group protocol: members join, one of them assigns, all are told.
//!
//! ```text
//! Empty -> PreparingRebalance -> CompletingRebalance -> Stable
//!   ^            |   ^                    |               |
//!   +------------+   +--------------------+---------------+
//! ```

mod describe;
mod join;
mod members;
mod migrate;
mod rebalance;
mod sync;
mod withhold;

use std::collections::BTreeMap;
use std::sync::Arc;

use tidelog_wire::ErrorCode;

pub use describe::{GroupDescription, MemberDescription};
pub use join::{JoinRequest, Joined, JoinedMember};
pub use members::{Identity, Protocol};
use members::{Member, Members};
pub use sync::{SyncRequest, Synced};

use crate::membership::Step;
use crate::records::{StoredGroup, StoredMember};
use crate::{GroupState, Now, Record};

#[derive(Debug)]
pub(crate) struct ClassicGroup {
    id: Arc<str>,
    state: GroupState,
    generation: i32,
    /// Empty for a group that has only ever stored offsets.
    protocol_type: String,
    protocol: Option<String>,
    leader: Option<String>,
    /// When the stored generation began.
    since_ms: Option<i64>,
    members: Members,
    /// Ids that were handed out but have not joined yet, with when they expire. They hold a join open.
    pending: BTreeMap<String, u64>,
    /// When the group stops waiting for members to join, or after that to sync.
    phase_deadline_ms: Option<u64>,
    /// While the first members gather: how long newcomers may go on extending the wait.
    gathering_until_ms: Option<u64>,
    /// The revision of what is withheld under which the assignments were made.
    assigned_revision: u64,
}

impl ClassicGroup {
    pub fn new(id: Arc<str>) -> Self {
        Self {
            id,
            state: GroupState::Empty,
            generation: 0,
            protocol_type: String::new(),
            protocol: None,
            leader: None,
            since_ms: None,
            members: Members::default(),
            pending: BTreeMap::new(),
            phase_deadline_ms: None,
            gathering_until_ms: None,
            assigned_revision: 0,
        }
    }

    /// Becomes the stored generation. Members that are here already keep what only memory knows.
    pub fn apply(&mut self, now: Now, stored: &StoredGroup) {
        self.state = if stored.members.is_empty() { GroupState::Empty } else { GroupState::Stable };
        self.generation = stored.generation;
        self.protocol_type.clone_from(&stored.protocol_type);
        self.protocol.clone_from(&stored.protocol);
        self.leader.clone_from(&stored.leader);
        self.since_ms = Some(stored.since_ms);

        let mut before = std::mem::take(&mut self.members);
        for StoredMember { id, profile, subscription, assignment } in &stored.members {
            let chosen = Protocol {
                name: stored.protocol.clone().unwrap_or_default(),
                metadata: subscription.clone(),
            };
            let live =
                before.remove(id).filter(|live| live.profile == *profile && live.protocols.contains(&chosen));
            let member = live.unwrap_or_else(|| Member::new(now, profile.clone(), vec![chosen]));
            self.members.insert(id.clone(), Member { assignment: assignment.clone(), ..member });
        }
        // It has just left the consumer protocol. Some partitions may have no owner, and nobody watches the topics.
        if self.state == GroupState::Stable && self.leader.is_none() {
            self.state = GroupState::PreparingRebalance;
            self.phase_deadline_ms = Some(now.steady_ms + self.members.rebalance_timeout_ms());
        }
    }

    /// Records the group as it stands, with these assignments.
    fn store(&mut self, step: &mut Step<'_>, assignment_of: impl Fn(&str, &Member) -> bytes::Bytes) {
        let member = |(id, member): (&String, &Member)| StoredMember {
            id: id.clone(),
            profile: member.profile.clone(),
            subscription: member.metadata(self.protocol.as_deref()),
            assignment: assignment_of(id, member),
        };
        let stored = StoredGroup {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            since_ms: step.now.wall_ms,
            members: self.members.iter().map(member).collect(),
        };
        self.apply(step.now, &stored);
        step.effects.records.push(Record::Group { group: self.id.clone(), value: Some(stored) });
    }

    fn is_leader(&self, member_id: &str) -> bool {
        self.leader.as_deref() == Some(member_id)
    }

    fn current_member(&mut self, identity: Identity<'_>, generation: i32) -> Result<&mut Member, ErrorCode> {
        let member = self.members.identify(identity)?;
        if generation == self.generation { Ok(member) } else { Err(ErrorCode::IllegalGeneration) }
    }

    pub fn heartbeat(&mut self, now: Now, identity: Identity<'_>, generation: i32) -> Result<(), ErrorCode> {
        let member = self.current_member(identity, generation)?;
        member.heard(now);
        member.heeded_revision = member.sent_revision;
        if self.state == GroupState::PreparingRebalance {
            Err(ErrorCode::RebalanceInProgress)
        } else {
            Ok(())
        }
    }

    /// Members may commit while a rebalance is being prepared: that is when they hand partitions back.
    pub fn admit_commit(
        &mut self,
        now: Now,
        identity: Identity<'_>,
        generation: i32,
        is_lenient: bool,
    ) -> Result<(), ErrorCode> {
        if is_lenient {
            return self.members.identify(identity).map(|member| member.heard(now));
        }
        let awaits_assignment = self.state == GroupState::CompletingRebalance;
        let member = self.current_member(identity, generation)?;
        if awaits_assignment {
            return Err(ErrorCode::RebalanceInProgress);
        }
        member.heard(now);
        Ok(())
    }

    pub fn leave(&mut self, step: &mut Step<'_>, leaving: &[Identity<'_>]) -> Vec<Result<(), ErrorCode>> {
        let members_before = self.members.len();
        let mut leave = |identity: &Identity<'_>| {
            if self.pending.remove(identity.member_id).is_some() {
                return Ok(());
            }
            // An administrator removes a static member by its instance id alone.
            let by_instance = identity.instance_id.filter(|_| identity.member_id.is_empty());
            let id = by_instance
                .and_then(|instance| self.members.holder_of(instance))
                .unwrap_or(identity.member_id);
            let id = id.to_owned();
            self.members.identify(Identity { member_id: &id, ..*identity })?;
            self.remove(step, &id, ErrorCode::UnknownMemberId);
            Ok(())
        };
        let results = leaving.iter().map(&mut leave).collect();
        self.after_departures(step, members_before);
        results
    }

    /// Takes a member out, answering whatever it waits for with `error`.
    fn remove(&mut self, step: &mut Step<'_>, id: &str, error: ErrorCode) -> Option<Member> {
        let mut member = self.members.remove(id)?;
        let echoed_id = if error == ErrorCode::FencedInstanceId { id } else { "" };
        step.effects
            .joins
            .extend(member.joining.take().map(|ticket| (ticket, Err((error, echoed_id.to_owned())))));
        step.effects.syncs.extend(member.syncing.take().map(|ticket| (ticket, Err(error))));
        if self.is_leader(id) {
            self.leader = self.members.iter().next().map(|(id, _)| id.clone());
        }
        Some(member)
    }
}
