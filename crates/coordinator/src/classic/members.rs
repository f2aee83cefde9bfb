//! A group's members, and what they can agree on.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use tidelog_wire::ErrorCode;

use crate::records::Profile;
use crate::{Now, Ticket};

/// Who a request claims to come from.
#[derive(Clone, Copy, Debug, Default)]
pub struct Identity<'a> {
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
}

/// A way of assigning that a member supports, with its input: for a consumer, the subscription.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protocol {
    pub name: String,
    pub metadata: Bytes,
}

#[derive(Debug)]
pub(super) struct Member {
    pub profile: Profile,
    /// Best first.
    pub protocols: Vec<Protocol>,
    pub assignment: Bytes,
    pub joining: Option<Ticket>,
    pub syncing: Option<Ticket>,
    /// It was told of this generation and has not asked for its assignment yet.
    pub owes_sync: bool,
    pub last_heard_ms: u64,
    /// The revision of the last assignment that it was sent.
    pub sent_revision: Option<u64>,
    /// The last of those that it is known to have taken in, or of which its next join will tell.
    pub heeded_revision: Option<u64>,
}

impl Member {
    pub fn new(now: Now, profile: Profile, protocols: Vec<Protocol>) -> Self {
        Self {
            profile,
            protocols,
            assignment: Bytes::new(),
            joining: None,
            syncing: None,
            owes_sync: false,
            last_heard_ms: now.steady_ms,
            sent_revision: None,
            heeded_revision: None,
        }
    }

    pub fn heard(&mut self, now: Now) {
        self.last_heard_ms = now.steady_ms;
    }

    /// A member that waits for our answer cannot send heartbeats, so its session does not run.
    pub fn session_end_ms(&self) -> Option<u64> {
        let waiting = self.joining.is_some() || self.syncing.is_some();
        (!waiting).then(|| self.last_heard_ms + self.profile.session_timeout_ms.max(0) as u64)
    }

    pub fn metadata(&self, protocol: Option<&str>) -> Bytes {
        let chosen = self.protocols.iter().find(|own| Some(&*own.name) == protocol);
        chosen.map(|chosen| chosen.metadata.clone()).unwrap_or_default()
    }
}

#[derive(Debug, Default)]
pub(super) struct Members {
    by_id: BTreeMap<String, Member>,
    ids_by_instance: BTreeMap<String, String>,
}

impl Members {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Member)> {
        self.by_id.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&String, &mut Member)> {
        self.by_id.iter_mut()
    }

    pub fn get(&self, id: &str) -> Option<&Member> {
        self.by_id.get(id)
    }

    pub fn ids_where(&self, test: impl Fn(&Member) -> bool) -> Vec<String> {
        self.iter().filter(|(_, member)| test(member)).map(|(id, _)| id.clone()).collect()
    }

    pub fn insert(&mut self, id: String, member: Member) {
        if let Some(instance) = &member.profile.instance_id {
            self.ids_by_instance.insert(instance.clone(), id.clone());
        }
        self.by_id.insert(id, member);
    }

    pub fn remove(&mut self, id: &str) -> Option<Member> {
        let member = self.by_id.remove(id)?;
        if let Some(instance) = &member.profile.instance_id {
            self.ids_by_instance.remove(instance);
        }
        Some(member)
    }

    pub fn holder_of(&self, instance_id: &str) -> Option<&str> {
        self.ids_by_instance.get(instance_id).map(String::as_str)
    }

    pub fn identify(&mut self, identity: Identity<'_>) -> Result<&mut Member, ErrorCode> {
        if let Some(instance) = identity.instance_id
            && self.holder_of(instance).ok_or(ErrorCode::UnknownMemberId)? != identity.member_id
        {
            return Err(ErrorCode::FencedInstanceId);
        }
        self.by_id.get_mut(identity.member_id).ok_or(ErrorCode::UnknownMemberId)
    }

    /// The longest that any member may take to rejoin.
    pub fn rebalance_timeout_ms(&self) -> u64 {
        self.by_id.values().map(|member| member.profile.rebalance_timeout_ms.max(0) as u64).max().unwrap_or(0)
    }

    /// Those of `protocols` that every member supports.
    pub fn shared<'a>(&self, protocols: &'a [Protocol]) -> BTreeSet<&'a str> {
        let mut shared: BTreeSet<_> = protocols.iter().map(|protocol| &*protocol.name).collect();
        for member in self.by_id.values() {
            shared = member.protocols.iter().filter_map(|own| shared.get(&*own.name).copied()).collect();
        }
        shared
    }

    /// Each member votes for its favourite among the shared protocols.
    pub fn elect_protocol(&self) -> Option<String> {
        let shared = self.shared(&self.by_id.values().next()?.protocols);
        let mut votes = BTreeMap::<&str, usize>::new();
        for member in self.by_id.values() {
            let favourite = member.protocols.iter().find(|own| shared.contains(&*own.name))?;
            *votes.entry(&favourite.name).or_default() += 1;
        }
        votes.into_iter().rev().max_by_key(|(_, votes)| *votes).map(|(name, _)| name.to_owned())
    }
}
