//! Members that speak the classic protocol, while a group moves from one protocol to the other.
//!
//! Each rebalances alone and at once. Its join is a heartbeat that says what it has, its generation is its epoch,
//! its sync tells it what to have, and nobody leads.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use tidelog_wire::{ErrorCode, Malformed, consumer};

use super::member::{Guest, Member, Profile, Progress, Subscription};
use super::{Admission, ConsumerGroup};
use crate::membership::Step;
use crate::{Identity, JoinAnswer, JoinRequest, Joined, Now, Protocol, SyncRequest, Synced, records};

const MAX_METADATA_BYTES: usize = 4 << 20;
const MAX_PROTOCOLS: usize = 64;

impl Profile {
    pub(super) fn of_guest(classic: records::Profile, protocols: Vec<Protocol>) -> Result<Self, Malformed> {
        let metadata = &protocols.first().ok_or(Malformed("a member has no protocol"))?.metadata;
        if protocols.len() > MAX_PROTOCOLS
            || protocols.iter().map(|it| it.metadata.len()).sum::<usize>() > MAX_METADATA_BYTES
        {
            return Err(Malformed("a member's subscription is too large"));
        }
        let names = consumer::subscribed_topics(metadata)?.into_iter().map(Arc::from).collect();
        consumer::claimed(metadata)?;
        Ok(Self {
            instance_id: classic.instance_id,
            rack: consumer::rack(metadata)?.map(str::to_owned),
            client_id: classic.client_id,
            client_host: classic.client_host,
            subscription: Arc::new(Subscription { names, pattern: None }),
            rebalance_timeout_ms: classic.rebalance_timeout_ms,
            assignor: None,
            guest: Some(Guest { session_timeout_ms: classic.session_timeout_ms, protocols }),
        })
    }
}

impl Guest {
    pub(super) fn claimed(&self) -> Vec<(&str, i32)> {
        consumer::claimed(&self.protocols[0].metadata).unwrap_or_default()
    }
}

impl ConsumerGroup {
    pub fn join(
        &mut self,
        step: &mut Step<'_>,
        request: JoinRequest,
        admission: Admission<'_>,
    ) -> JoinAnswer {
        let given_id = request.member_id.clone();
        let refuse = |code| (code, given_id.clone());
        let limits = &step.limits.consumer;
        if self.members.is_empty() {
            return Err(refuse(ErrorCode::UnknownMemberId));
        } else if !(limits.upgrades || limits.downgrades) || !self.supports(&request) {
            return Err(refuse(ErrorCode::InconsistentGroupProtocol));
        }
        let id: Arc<str> =
            if given_id.is_empty() { request.new_id().into() } else { given_id.as_str().into() };
        let former = match request.instance_id.as_deref() {
            Some(instance) if given_id.is_empty() => self.ids_by_instance.get(instance).cloned(),
            instance_id @ Some(_) => {
                Some(self.identify(Identity { member_id: &id, instance_id }).map_err(refuse)?)
            }
            None if given_id.is_empty() && request.can_retry_with_id => {
                return Err((ErrorCode::MemberIdRequired, id.to_string()));
            }
            None => self.members.contains_key(&id).then(|| id.clone()),
        };

        let (classic, protocols) = request.into_parts();
        let profile =
            Profile::of_guest(classic, protocols).or(Err(refuse(ErrorCode::InconsistentGroupProtocol)))?;
        let guest = profile.guest.clone().expect("it was made as one");
        // A member that was dropped must not go on from where it stood: the group may have moved since.
        if former.is_none() && !given_id.is_empty() && !guest.claimed().is_empty() {
            return Err(refuse(ErrorCode::UnknownMemberId));
        }
        self.enrol(step, &id, former.as_ref(), profile, admission).map_err(|refusal| refuse(refusal.code))?;

        let owned = guest.claimed().into_iter().filter_map(|claim| self.topics.partition(claim)).collect();
        // One that claims nothing has given everything up, and looks for its offsets again.
        self.reconcile(step, &id, Some(&owned), BTreeSet::is_empty(&owned).then_some(0));
        let member = self.member_mut(&id);
        member.heard_ms = step.now.steady_ms;
        (member.owes_sync, member.awaited_since_ms) = (true, Some(step.now.steady_ms));
        Ok(Joined {
            member_id: id.to_string(),
            generation: member.standing.epoch,
            protocol_type: consumer::PROTOCOL_TYPE.into(),
            protocol: guest.protocols[0].name.clone(),
            leader: String::new(),
            skip_assignment: false,
            members: Vec::new(),
        })
    }

    /// The classic members must share a protocol, or the group could not become classic again.
    fn supports(&self, request: &JoinRequest) -> bool {
        let guests = || self.members.values().filter_map(|member| member.profile.guest.as_ref());
        let is_shared =
            |own: &Protocol| guests().all(|it| it.protocols.iter().any(|other| other.name == own.name));
        request.protocol_type == consumer::PROTOCOL_TYPE
            && request.protocols.iter().take(MAX_PROTOCOLS).any(is_shared)
    }

    fn current_guest(
        &self,
        identity: Identity<'_>,
        generation: i32,
    ) -> Result<(Arc<str>, &Member, &Guest), ErrorCode> {
        let id = self.identify(identity)?;
        let member = &self.members[&id];
        let guest = member.profile.guest.as_ref().ok_or(ErrorCode::UnknownMemberId)?;
        if generation == member.standing.epoch {
            Ok((id, member, guest))
        } else {
            Err(ErrorCode::IllegalGeneration)
        }
    }

    pub fn sync(&mut self, now: Now, request: &SyncRequest<'_>) -> Result<Synced, ErrorCode> {
        let (id, member, guest) = self.current_guest(request.identity, request.generation)?;
        let protocol = guest.protocols[0].name.clone();
        if request.protocol_type.is_some_and(|claimed| claimed != consumer::PROTOCOL_TYPE)
            || request.protocol.is_some_and(|claimed| claimed != protocol)
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        } else if member.standing.epoch != self.epoch.number
            && member.standing.progress != Progress::Unrevoked
        {
            return Err(ErrorCode::RebalanceInProgress);
        }
        let assignment = self.classic_assignment(member);
        let member = self.member_mut(&id);
        (member.heard_ms, member.owes_sync, member.awaited_since_ms) = (now.steady_ms, false, None);
        Ok(Synced { protocol_type: consumer::PROTOCOL_TYPE.into(), protocol, assignment })
    }

    pub fn heartbeat(&mut self, now: Now, identity: Identity<'_>, generation: i32) -> Result<(), ErrorCode> {
        let (id, Member { standing, target, .. }, _) = self.current_guest(identity, generation)?;
        let is_in_reach =
            |partition| standing.since(partition).is_some() || !self.holders.contains_key(partition);
        let must_rejoin = standing.epoch != self.epoch.number
            || standing.progress == Progress::Unrevoked
            || standing.progress == Progress::Unreleased && target.iter().all(is_in_reach);
        let member = self.member_mut(&id);
        member.heard_ms = now.steady_ms;
        if !member.owes_sync {
            member.heeded_revision = member.sent_revision;
        }
        if must_rejoin {
            member.awaited_since_ms.get_or_insert(now.steady_ms);
            return Err(ErrorCode::RebalanceInProgress);
        }
        Ok(())
    }

    /// Its partitions as a classic leader would have written them, in the version of its subscription.
    pub(super) fn classic_assignment(&self, member: &Member) -> Bytes {
        let subscription = member.profile.guest.as_ref().map(|guest| &guest.protocols[0].metadata[..]);
        let named = member
            .standing
            .assigned
            .keys()
            .filter_map(|it| Some((&**self.topics.name(it.topic)?, it.partition)));
        consumer::assignment_for(subscription.unwrap_or_default(), &named.collect::<Vec<_>>()).into()
    }
}
