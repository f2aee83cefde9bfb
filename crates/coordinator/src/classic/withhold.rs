//! What a replay or a pause needs of a classic group: assignments with partitions taken out, and who has them.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use tidelog_wire::consumer;
use tidelog_wire::extension::steering::{self, Stage};

use super::{ClassicGroup, GroupState, Member};
use crate::dossier::helm::Helm;
use crate::evidence::Client;
use crate::membership::{Need, Owner};
use crate::{Now, Part};

/// The assignor of Kafka Streams. Its members take their partitions from data of its own.
const STREAMS_PROTOCOL: &str = "stream";
/// After so many, a member that goes on claiming a partition is taken to claim it from habit.
const ROUNDS_FOR_CLAIMS: u32 = 10;
/// And one that goes on joining without a heartbeat is taken to have had one of its assignments.
const ROUNDS_FOR_HEARTBEATS: u32 = 20;

impl Member {
    fn client(&self) -> Client {
        Client::new(&self.profile.client_id, &self.profile.client_host)
    }

    pub fn claims_withheld(&self, helm: &Helm, protocol: Option<&str>) -> bool {
        helm.withholds_any()
            && consumer::claimed(&self.metadata(protocol))
                .is_ok_and(|claims| claims.into_iter().any(|(topic, index)| helm.withholds(topic, index)))
    }
}

impl ClassicGroup {
    pub fn obstacle(&self) -> Option<String> {
        let (_, first) = self.members.iter().next()?;
        if !self.is_of_consumers() {
            let kind = &self.protocol_type[..self.protocol_type.floor_char_boundary(100)];
            return Some(format!(
                "Its members are no consumers: their protocol is '{kind}'. Stop them first."
            ));
        }
        if self.protocol.as_deref().or(first.protocols.first().map(|it| &*it.name)) == Some(STREAMS_PROTOCOL)
        {
            return Some(
                "It is a Kafka Streams application, which assigns in its own way. Stop it first.".into(),
            );
        }
        let is_opaque =
            |assignment: &Bytes| !assignment.is_empty() && consumer::assigned(assignment).is_err();
        let (id, _) = self.members.iter().find(|(_, member)| is_opaque(&member.assignment))?;
        Some(format!("The assignment of member '{id}' cannot be read. Stop the members first."))
    }

    /// What the leader assigned, less what is withheld.
    pub(super) fn edit(&self, helm: &Helm, assignment: &[u8]) -> Bytes {
        let may_edit = self.is_of_consumers() && self.protocol.as_deref() != Some(STREAMS_PROTOCOL);
        let edit =
            || consumer::assignment_without(assignment, |topic, index| helm.withholds(topic, index)).ok();
        let edited = (may_edit && helm.withholds_any()).then(edit).flatten();
        edited.unwrap_or_else(|| assignment.to_vec()).into()
    }

    pub fn need(&self, helm: &Helm) -> Need {
        let is_draining = helm.steering.stage == Stage::Draining;
        let is_assigned = self.assigned_revision == helm.revision;
        match self.state {
            GroupState::Empty => Need::Nothing,
            GroupState::CompletingRebalance if is_draining && self.has_let_go(helm) => Need::Nothing,
            GroupState::Stable if is_assigned && self.members.iter().any(|(_, it)| it.owes_sync) => {
                Need::Patience
            }
            GroupState::Stable if is_assigned && !is_draining => Need::Nothing,
            GroupState::Stable => Need::Rebalance,
            _ => Need::Patience,
        }
    }

    /// Every member was sent an edited assignment, and has joined since. One that never got the reply still
    /// claims what it had, or, if it makes no claims, has sent no heartbeat since. kafka-python 3 drops a reply
    /// that comes between two polls, and keeps its positions.
    fn has_let_go(&self, helm: &Helm) -> bool {
        self.members.iter().all(|(_, member)| {
            member.sent_revision == Some(helm.revision)
                && (member.heeded_revision == member.sent_revision || helm.rounds >= ROUNDS_FOR_HEARTBEATS)
                && (!member.claims_withheld(helm, self.protocol.as_deref())
                    || helm.rounds >= ROUNDS_FOR_CLAIMS)
        })
    }

    pub fn owners(&self, client_id: Option<&str>) -> BTreeMap<Part, Owner> {
        let mut owners = BTreeMap::new();
        let is_meant = |member: &Member| client_id.is_none_or(|id| id == member.profile.client_id);
        for (id, member) in self.members.iter().filter(|(_, it)| self.is_of_consumers() && is_meant(it)) {
            let owner =
                Owner { member: id.as_str().into(), client: member.client(), generation: self.generation };
            let assigned = consumer::assigned(&member.assignment).unwrap_or_default();
            for same_topic in assigned.chunk_by(|a, b| a.0 == b.0) {
                let topic: Arc<str> = same_topic[0].0.into();
                owners.extend(same_topic.iter().map(|(_, index)| ((topic.clone(), *index), owner.clone())));
            }
        }
        owners
    }

    pub fn clients(&self) -> impl Iterator<Item = Client> {
        self.members.iter().map(|(_, member)| member.client())
    }

    pub fn client_of(&self, member: &str) -> Option<Client> {
        self.members.get(member).map(|member| member.client())
    }

    pub fn heard_ms(&self, member: &str) -> Option<u64> {
        self.members.get(member).map(|member| member.last_heard_ms)
    }

    /// The members without which the rebalance cannot go on.
    pub fn awaited(&self, now: Now) -> Vec<steering::Member> {
        let is_awaited = |(_, member): &(&String, &Member)| match self.state {
            GroupState::PreparingRebalance => member.joining.is_none(),
            _ => member.owes_sync,
        };
        let described = |(id, member): (&String, &Member)| steering::Member {
            id: id.clone(),
            instance_id: member.profile.instance_id.clone(),
            client_id: member.profile.client_id.clone(),
            host: member.profile.client_host.clone(),
            dropped_in_ms: self.phase_deadline_ms.map(|at_ms| at_ms.saturating_sub(now.steady_ms)),
        };
        self.members.iter().filter(is_awaited).map(described).collect()
    }
}
