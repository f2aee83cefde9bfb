//! JoinGroup: who is let in, and whether that takes a rebalance.

use bytes::Bytes;
use tidelog_wire::ErrorCode;
use uuid::Uuid;

use super::{ClassicGroup, GroupState, Identity, Member, Protocol, Step};
use crate::Ticket;
use crate::records::Profile;

/// Keeps member ids within the protocol's longest string.
const MAX_ID_PREFIX_BYTES: usize = 32_000;
/// What a member, and each of its protocols, takes in memory apart from its text.
const MEMBER_BYTES: usize = 2048;
const PROTOCOL_BYTES: usize = 64;

fn bytes_of(protocols: &[Protocol]) -> usize {
    protocols.iter().map(|protocol| PROTOCOL_BYTES + protocol.name.len() + protocol.metadata.len()).sum()
}

#[derive(Clone, Debug)]
pub struct JoinRequest {
    /// Empty from a newcomer.
    pub member_id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    pub protocol_type: String,
    pub protocols: Vec<Protocol>,
    /// The client understands MEMBER_ID_REQUIRED.
    pub can_retry_with_id: bool,
    /// The client can be told that it leads but must not assign.
    pub can_skip_assignment: bool,
    /// Makes a newcomer's id unique.
    pub nonce: Uuid,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Joined {
    pub member_id: String,
    pub generation: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    pub skip_assignment: bool,
    /// For the leader only.
    pub members: Vec<JoinedMember>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoinedMember {
    pub id: String,
    pub instance_id: Option<String>,
    pub metadata: Bytes,
}

impl JoinRequest {
    pub(crate) fn size_bytes(&self) -> usize {
        MEMBER_BYTES + 2 * self.client_id.len() + bytes_of(&self.protocols)
    }

    pub(crate) fn new_id(&self) -> String {
        let prefix = self.instance_id.as_ref().unwrap_or(&self.client_id);
        format!("{}-{}", &prefix[..prefix.floor_char_boundary(MAX_ID_PREFIX_BYTES)], self.nonce)
    }

    pub(crate) fn into_parts(self) -> (Profile, Vec<Protocol>) {
        let Self { instance_id, client_id, client_host, session_timeout_ms, rebalance_timeout_ms, .. } = self;
        let profile =
            Profile { instance_id, client_id, client_host, rebalance_timeout_ms, session_timeout_ms };
        (profile, self.protocols)
    }

    fn into_member(self, step: &Step<'_>) -> Member {
        let (profile, protocols) = self.into_parts();
        Member::new(step.now, profile, protocols)
    }
}

impl ClassicGroup {
    /// About what it takes in memory, and more than its record takes.
    pub fn size_bytes(&self) -> usize {
        let member = |(id, it): (&String, &Member)| {
            // An instance id is also the start of the member's id.
            MEMBER_BYTES
                + 2 * id.len()
                + it.profile.client_id.len()
                + bytes_of(&it.protocols)
                + it.assignment.len()
        };
        let pending = self.pending.keys().map(|id| MEMBER_BYTES + id.len());
        self.id.len() + self.members.iter().map(member).chain(pending).sum::<usize>()
    }

    pub fn join(&mut self, step: &mut Step<'_>, ticket: Ticket, request: JoinRequest) {
        let member_id = request.member_id.clone();
        let outcome = if !self.has_room_for(step, &request) {
            let members_before = self.members.len();
            self.remove(step, &member_id, ErrorCode::GroupMaxSizeReached);
            self.after_departures(step, members_before);
            Err((ErrorCode::GroupMaxSizeReached, String::new()))
        } else if !self.supports(&request) {
            Err((ErrorCode::InconsistentGroupProtocol, member_id))
        } else if member_id.is_empty() {
            self.join_without_id(step, ticket, request)
        } else if request.instance_id.is_none() && self.pending.remove(&member_id).is_some() {
            self.add(step, ticket, member_id, request);
            Ok(())
        } else {
            self.rejoin(step, ticket, request).map_err(|error| (error, member_id))
        };
        step.effects.joins.extend(outcome.err().map(|refusal| (ticket, Err(refusal))));
    }

    /// During a rebalance only those who have rejoined count, so that a lowered limit takes hold.
    fn has_room_for(&self, step: &Step<'_>, request: &JoinRequest) -> bool {
        let returning = request.instance_id.as_deref().and_then(|instance| self.members.holder_of(instance));
        let known = self.members.get(returning.unwrap_or(&request.member_id));
        if self.state == GroupState::PreparingRebalance {
            let joined = self.members.iter().filter(|(_, member)| member.joining.is_some()).count();
            known.is_some_and(|member| member.joining.is_some()) || joined < step.limits.max_members
        } else {
            known.is_some() || self.members.len() < step.limits.max_members
        }
    }

    fn supports(&self, request: &JoinRequest) -> bool {
        let type_fits = match self.state {
            GroupState::Empty => !request.protocol_type.is_empty(),
            _ => request.protocol_type == self.protocol_type,
        };
        type_fits && !self.members.shared(&request.protocols).is_empty()
    }

    fn join_without_id(
        &mut self,
        step: &mut Step<'_>,
        ticket: Ticket,
        request: JoinRequest,
    ) -> Result<(), (ErrorCode, String)> {
        let id = request.new_id();
        match request.instance_id.as_deref().map(|instance| self.members.holder_of(instance)) {
            Some(Some(old_id)) => self.replace_static(step, ticket, old_id.to_owned(), id, request),
            None if request.can_retry_with_id => {
                self.pending.insert(id.clone(), step.now.steady_ms + request.session_timeout_ms as u64);
                return Err((ErrorCode::MemberIdRequired, id));
            }
            _ => self.add(step, ticket, id, request),
        }
        Ok(())
    }

    fn add(&mut self, step: &mut Step<'_>, ticket: Ticket, id: String, request: JoinRequest) {
        self.protocol_type.clone_from(&request.protocol_type);
        self.leader.get_or_insert_with(|| id.clone());
        self.members.insert(id, Member { joining: Some(ticket), ..request.into_member(step) });
        self.extend_gathering(step);
        self.rebalance(step);
    }

    fn rejoin(&mut self, step: &mut Step<'_>, ticket: Ticket, request: JoinRequest) -> Result<(), ErrorCode> {
        let id = &request.member_id;
        let leads = self.is_leader(id);
        let member =
            self.members.identify(Identity { member_id: id, instance_id: request.instance_id.as_deref() })?;
        member.heard(step.now);
        // A member that asks again with nothing new has only missed its answer. A stable group's leader
        // rejoins to say that the topics have changed.
        let missed_answer = member.protocols == request.protocols
            && (self.state == GroupState::CompletingRebalance || self.state == GroupState::Stable && !leads);
        if missed_answer {
            step.effects.joins.push((ticket, Ok(self.joined(id))));
            return Ok(());
        }
        let superseded = member.joining.replace(ticket);
        step.effects
            .joins
            .extend(superseded.map(|old| (old, Err((ErrorCode::RebalanceInProgress, id.clone())))));
        member.protocols = request.protocols;
        member.profile.session_timeout_ms = request.session_timeout_ms;
        member.profile.rebalance_timeout_ms = request.rebalance_timeout_ms;
        self.rebalance(step);
        Ok(())
    }

    /// A restarted static member takes its old self's place under a new id, which fences the old one.
    fn replace_static(
        &mut self,
        step: &mut Step<'_>,
        ticket: Ticket,
        old_id: String,
        id: String,
        request: JoinRequest,
    ) {
        let (led, can_skip_assignment) = (self.is_leader(&old_id), request.can_skip_assignment);
        let old = self.remove(step, &old_id, ErrorCode::FencedInstanceId).expect("it holds the instance id");
        if led {
            self.leader = Some(id.clone());
        }
        let member = Member { assignment: old.assignment, ..request.into_member(step) };
        self.members.insert(id.clone(), member);

        if self.state != GroupState::Stable || self.members.elect_protocol() != self.protocol {
            let identity = Identity { member_id: &id, instance_id: None };
            self.members.identify(identity).expect("just inserted").joining = Some(ticket);
            return self.rebalance(step);
        }
        self.store(step, |_, member| member.assignment.clone());
        let joined = match self.joined(&id) {
            joined if !led => joined,
            joined if can_skip_assignment => Joined { skip_assignment: true, ..joined },
            // An older client would assign if it saw itself as the leader, and nobody would be told.
            joined => Joined { leader: old_id, members: Vec::new(), ..joined },
        };
        step.effects.joins.push((ticket, Ok(joined)));
    }

    /// The current generation, as a member is told of it.
    pub(super) fn joined(&self, member_id: &str) -> Joined {
        let listed = |(id, member): (&String, &Member)| JoinedMember {
            id: id.clone(),
            instance_id: member.profile.instance_id.clone(),
            metadata: member.metadata(self.protocol.as_deref()),
        };
        Joined {
            member_id: member_id.to_owned(),
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone().unwrap_or_default(),
            leader: self.leader.clone().unwrap_or_default(),
            skip_assignment: false,
            members: if self.is_leader(member_id) {
                self.members.iter().map(listed).collect()
            } else {
                Vec::new()
            },
        }
    }
}
