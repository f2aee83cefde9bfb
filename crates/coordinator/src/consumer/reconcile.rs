//! Making the targets, and bringing each member to its own.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tidelog_wire::PartitionId;

use super::assignor::{Candidate, Problem};
use super::member::{Holdings, Member, Progress, Standing};
use super::{Assignor, Change, ConsumerGroup, ConsumerLimits};
use crate::membership::Step;

/// After an assignment the next waits a millisecond for every so many members and partitions. So a crowd that joins
/// a large group shares a few.
const WORK_PER_MS: usize = 100;

impl ConsumerGroup {
    /// The one that most members ask for.
    pub(super) fn assignor(&self, limits: &ConsumerLimits) -> Assignor {
        let votes = |assignor: &Assignor| {
            self.members.values().filter(|it| it.profile.assignor == Some(*assignor)).count()
        };
        limits.assignors.into_iter().flatten().rev().max_by_key(votes).unwrap_or(Assignor::Uniform)
    }

    /// Makes the targets, unless they are those of the group's epoch.
    pub(super) fn assign(&mut self, step: &mut Step<'_>) {
        if self.assignment_epoch == self.epoch.number {
            return;
        }
        let (mut problem, mut places) = (Problem::default(), HashMap::new());
        for Member { profile, target, .. } in self.members.values() {
            let subscription = *places.entry(Arc::as_ptr(&profile.subscription)).or_insert_with(|| {
                let topics = self.topics.of(&profile.subscription).filter_map(|name| self.topics.get(name));
                problem.subscriptions.push(topics.map(|topic| (topic.id, topic.partitions)).collect());
                problem.subscriptions.len() - 1
            });
            problem.members.push(Candidate {
                subscription,
                instance_id: profile.instance_id.as_deref(),
                had: target,
            });
        }
        let targets = self.assignor(&step.limits.consumer).assign(&problem);
        let changed =
            self.members.iter().zip(targets).filter(|((_, member), target)| member.target != *target);
        for change in changed.map(|((id, _), it)| Change::Target(id.clone(), Some(it))).collect::<Vec<_>>() {
            self.write(step, change);
        }
        self.write(step, Change::AssignmentEpoch(Some(self.epoch.number)));
        let rest_ms = (self.members.len() + self.topics.partition_count()) / WORK_PER_MS;
        self.next_assignment_ms = step.now.steady_ms + self.pace().assignment_ms.max(rest_ms as u64);
    }

    /// Takes the member as far as it can go, and says whether its partitions changed. `owned` is what it says it
    /// has, and `known_epoch` what a member of the consumer protocol takes its epoch to be.
    pub(super) fn reconcile(
        &mut self,
        step: &mut Step<'_>,
        id: &Arc<str>,
        owned: Option<&BTreeSet<PartitionId>>,
        known_epoch: Option<i32>,
    ) -> bool {
        let next = self.next_standing(step, &self.members[id], owned, known_epoch);
        let has_news = next
            .as_ref()
            .is_some_and(|next| !next.assigned.keys().eq(self.members[id].standing.assigned.keys()));
        if let Some(next) = next.filter(|next| *next != self.members[id].standing) {
            self.write(step, Change::Standing(id.clone(), Some(next)));
        }
        let claims_withheld = owned.map(|owned| owned.iter().any(|it| self.is_withheld(step.helm, it)));
        let (epoch, revision) = (self.assignment_epoch, self.assigned_revision);
        let member = self.member_mut(id);
        member.claims_withheld = claims_withheld.unwrap_or(member.claims_withheld);
        if member.standing.epoch == epoch && member.standing.revoking.is_empty() {
            member.sent_revision = Some(revision);
        }
        has_news
    }

    fn next_standing(
        &self,
        step: &Step<'_>,
        Member { standing, target, .. }: &Member,
        owned: Option<&BTreeSet<PartitionId>>,
        known_epoch: Option<i32>,
    ) -> Option<Standing> {
        let (epoch, starts_afresh) = (self.assignment_epoch, known_epoch == Some(0));
        let may_have = |some: &Holdings| some.keys().any(|it| owned.is_none_or(|owned| owned.contains(it)));
        if standing.is_settled_at(epoch) && !starts_afresh || may_have(&standing.revoking) {
            return None;
        }
        let wanted: Vec<_> = target.iter().filter(|it| !self.is_withheld(step.helm, it)).collect();
        let (mut assigned, revoking): (Holdings, Holdings) =
            standing.assigned.iter().partition(|(partition, _)| wanted.binary_search(partition).is_ok());
        if may_have(&revoking) {
            return Some(Standing { progress: Progress::Unrevoked, assigned, revoking, ..*standing });
        }
        if starts_afresh {
            assigned.values_mut().for_each(|since| *since = epoch);
        }
        let mut progress = Progress::Stable;
        for partition in wanted {
            if standing.since(partition).is_some() || !self.holders.contains_key(partition) {
                assigned.entry(*partition).or_insert(epoch);
            } else {
                progress = Progress::Unreleased;
            }
        }
        let previous_epoch = if epoch == standing.epoch {
            standing.previous_epoch
        } else {
            known_epoch.unwrap_or(standing.epoch)
        };
        Some(Standing { epoch, previous_epoch, progress, assigned, revoking: Holdings::new() })
    }
}
