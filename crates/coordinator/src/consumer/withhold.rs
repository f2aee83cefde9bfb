//! What a replay or a pause needs of a consumer group. The targets stay whole, and members are led to theirs less
//! what is withheld.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidelog_wire::PartitionId;
use tidelog_wire::extension::steering;

use super::ConsumerGroup;
use super::member::Member;
use crate::dossier::helm::Helm;
use crate::evidence::Client;
use crate::membership::{Need, Owner, Step};
use crate::{Now, Part};

impl ConsumerGroup {
    pub(super) fn is_withheld(&self, helm: &Helm, it: &PartitionId) -> bool {
        helm.withholds_any()
            && self.topics.name(it.topic).is_some_and(|name| helm.withholds(name, it.partition))
    }

    /// A new epoch makes every member look at its target again, and tells later commits from earlier ones.
    pub fn rebalance(&mut self, step: &mut Step<'_>) {
        self.assigned_revision = step.helm.revision;
        self.raise_epoch(step);
        self.assign(step);
    }

    /// Saying that it lacks a partition is not enough, since a client may be about to take one up that it was given
    /// earlier. It must have used the epoch that came with the news.
    fn is_awaited(&self, member: &Member) -> bool {
        !member.is_away()
            && (member.heeded_revision != Some(self.assigned_revision) || member.claims_withheld)
    }

    pub fn need(&self, helm: &Helm) -> Need {
        if !self.members.is_empty() && self.assigned_revision != helm.revision {
            Need::Rebalance
        } else if self.members.values().any(|member| self.is_awaited(member)) {
            Need::Patience
        } else {
            Need::Nothing
        }
    }

    pub fn awaited(&self, now: Now) -> Vec<steering::Member> {
        let described = |(id, member): (&Arc<str>, &Member)| steering::Member {
            id: id.to_string(),
            instance_id: member.profile.instance_id.clone(),
            client_id: member.profile.client_id.clone(),
            host: member.profile.client_host.clone(),
            dropped_in_ms: Some(
                member.overdue_ms().unwrap_or(member.deadline_ms(self.pace())).saturating_sub(now.steady_ms),
            ),
        };
        self.members.iter().filter(|(_, member)| self.is_awaited(member)).map(described).collect()
    }

    pub fn owners(&self, client_id: Option<&str>) -> BTreeMap<Part, Owner> {
        let mut owners = BTreeMap::new();
        let is_meant = |member: &Member| client_id.is_none_or(|id| id == member.profile.client_id);
        for (id, member) in self.members.iter().filter(|(_, it)| is_meant(it) && !it.is_away()) {
            let client = member.profile.client();
            owners.extend(member.standing.assigned.iter().chain(&member.standing.revoking).filter_map(
                |(it, since)| {
                    let owner = Owner { member: id.clone(), client, generation: *since };
                    Some(((self.topics.name(it.topic)?.clone(), it.partition), owner))
                },
            ));
        }
        owners
    }

    pub fn clients(&self) -> impl Iterator<Item = Client> {
        self.members.values().map(|member| member.profile.client())
    }

    pub fn client_of(&self, member: &str) -> Option<Client> {
        self.members.get(member).map(|member| member.profile.client())
    }

    pub fn heard_ms(&self, member: &str) -> Option<u64> {
        self.members.get(member).map(|member| member.heard_ms)
    }
}
