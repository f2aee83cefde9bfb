//! The requests and records that only consumer groups have.

use std::sync::Arc;

use tidelog_wire::{ErrorCode, Refusal};

use super::Shard;
use super::orders::unknown_group;
use crate::consumer::{Admission, Change, ConsumerGroup};
use crate::membership::Membership;
use crate::{ConsumerDescription, Effects, GroupType, Heard, HeartbeatRequest, Now, Surroundings};

impl Shard {
    pub(super) fn apply_to_consumers(&mut self, now: Now, id: &Arc<str>, change: &Change) {
        if matches!(change, Change::Epoch(None)) {
            return self.end_membership(id, GroupType::Consumer);
        }
        if !change.is_tombstone() && self.group_type(id) != Some(GroupType::Consumer) {
            self.group_or_new(id).membership = Membership::Consumer(ConsumerGroup::new(id.clone()));
        }
        if let Some(Membership::Consumer(group)) = self.groups.get_mut(id).map(|it| &mut it.membership) {
            group.apply(now, change);
        }
    }

    pub(super) fn admission<'a>(&self, around: &'a dyn Surroundings) -> Admission<'a> {
        Admission {
            around,
            is_full: self.consumer_bytes >= self.limits.consumer.max_bytes || self.tenancy.is_full(),
        }
    }

    fn consumer_group(&self, group: &str) -> Option<&ConsumerGroup> {
        self.groups.get(group)?.membership.as_consumer()
    }

    /// ConsumerGroupHeartbeat.
    pub fn consumer_heartbeat(
        &mut self,
        now: Now,
        (group, request): (&str, &HeartbeatRequest<'_>),
        around: &dyn Surroundings,
        effects: &mut Effects,
    ) -> Result<Heard, Refusal> {
        request.check(&self.limits.consumer)?;
        let admission = self.admission(around);
        if request.joins() && self.consumer_group(group).is_none() {
            self.check_room(group, 0, true)?;
            admission.check_room()?;
            request.check_pattern()?;
            self.group_or_new(&group.into());
        }
        self.groups.get(group).ok_or_else(|| unknown_group(group))?;
        if request.leaves() {
            self.note_goodbyes(now, group, &[request.identity], effects);
        }
        let (records, pace) = (effects.records.len(), self.consumer_group(group).map(ConsumerGroup::pace));
        let answer = self.case(now, group, effects, |case| {
            case.on_members(|members, step| members.consumer_heartbeat(step, request, admission))
        });
        // Most heartbeats only put a deadline off.
        if effects.records.len() > records || self.consumer_group(group).map(ConsumerGroup::pace) != pace {
            self.schedule(group);
        }
        answer
    }

    /// A classic heartbeat writes nothing, so a replay that waited for it goes on at the next tick.
    pub(super) fn after_guest_heartbeat(&mut self, now: Now, id: &str, must_rejoin: bool) {
        if self.is_steered(id) {
            self.dossiers.get_mut(id).into_iter().for_each(|it| it.helm.due_ms = Some(now.steady_ms));
        } else if !must_rejoin {
            return;
        }
        self.schedule(id);
    }

    /// Call it after a load, and when topics have changed. Heartbeats do the same, but not those of classic members.
    pub fn follow_topics(&mut self, now: Now, around: &dyn Surroundings, effects: &mut Effects) {
        let groups = self.groups.values().filter_map(|group| group.membership.as_consumer());
        let ids: Vec<_> = groups.filter(|group| group.wants_news()).map(|group| group.id().clone()).collect();
        for id in ids {
            self.step(now, &id, effects, |members, step| {
                if let Membership::Consumer(group) = members {
                    group.take_news(step, around);
                }
            });
        }
    }

    /// ConsumerGroupDescribe.
    pub fn describe_consumers(&self, group: &str) -> Result<ConsumerDescription, Refusal> {
        let membership = &self.groups.get(group).ok_or_else(|| unknown_group(group))?.membership;
        let classic = || Refusal::new(ErrorCode::GroupIdNotFound, "The group uses the classic protocol.");
        Ok(membership.as_consumer().ok_or_else(classic)?.describe_fully(&self.limits.consumer))
    }

    /// Whether the member speaks the consumer protocol, which older versions of OffsetCommit have no errors for.
    pub fn has_epochs(&self, group: &str, member: &str) -> bool {
        self.consumer_group(group).is_some_and(|group| group.has_epochs(member))
    }

    /// For an OffsetFetch that says which member it is from.
    pub fn admit_reader(&self, group: &str, member: Option<&str>, epoch: i32) -> Result<(), ErrorCode> {
        let group = self.consumer_group(group).filter(|_| member.is_some() || epoch >= 0);
        group.map_or(Ok(()), |group| group.admit_reader(member.unwrap_or_default(), epoch))
    }
}
