//! How commits, groups and dossiers end.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidelog_wire::ErrorCode;
use tidelog_wire::extension::history::{Actor, EventKind};

use super::Shard;
use crate::case::Case;
use crate::{Effects, GroupState, Now, Part, Surroundings};

impl Shard {
    pub fn delete_group(
        &mut self,
        now: Now,
        group: &str,
        by: Actor,
        effects: &mut Effects,
    ) -> Result<(), ErrorCode> {
        let membership = &self.groups.get(group).ok_or(ErrorCode::GroupIdNotFound)?.membership;
        if membership.state() != GroupState::Empty {
            return Err(ErrorCode::NonEmptyGroup);
        }
        let id = membership.id().clone();
        self.case(now, &id, effects, |case| case.delete_group(by));
        self.remove(now, id, effects);
        Ok(())
    }

    fn remove(&mut self, now: Now, group: Arc<str>, effects: &mut Effects) {
        for tombstone in self.groups[&group].membership.erasure() {
            self.apply(now, &tombstone);
            effects.records.push(tombstone);
        }
    }

    /// Gives the topics whose offsets stay because the group is subscribed to them.
    pub fn delete_offsets<'a>(
        &mut self,
        now: Now,
        (group, by): (&str, Actor),
        partitions: &BTreeSet<(&'a str, i32)>,
        effects: &mut Effects,
    ) -> Result<BTreeSet<&'a str>, ErrorCode> {
        let membership = &self.groups.get(group).ok_or(ErrorCode::GroupIdNotFound)?.membership;
        if membership.state() != GroupState::Empty && !membership.is_of_consumers() {
            return Err(ErrorCode::NonEmptyGroup);
        }
        let subscribed = membership.subscribed_topics();
        let mut in_use: BTreeSet<_> = partitions.iter().map(|(topic, _)| *topic).collect();
        in_use.retain(|topic| subscribed.as_ref().is_none_or(|subscribed| subscribed.contains(*topic)));
        self.case(now, group, effects, |case| {
            let free = partitions.iter().filter(|(topic, _)| !in_use.contains(topic));
            let mut parts: Vec<Part> = free.map(|(topic, index)| ((*topic).into(), *index)).collect();
            parts.retain(|it| {
                case.group.offsets.get(&it.0, it.1).is_some()
                    || case.group.offsets.is_unstable(&it.0, it.1)
                    || case.dossier.marks.contains_key(it)
            });
            case.delete_offsets(parts, EventKind::OffsetsDeleted, Some(by));
        });
        Ok(in_use)
    }

    /// Deletes the commits of topics that no longer exist.
    pub fn forget_topics(&mut self, now: Now, around: &dyn Surroundings, effects: &mut Effects) {
        for id in self.all_ids() {
            self.case(now, &id, effects, |case| case.forget_topics(around));
            self.schedule(&id);
        }
    }

    /// Deletes expired commits, then the groups that have neither commits nor members, then old history.
    pub fn expire(&mut self, now: Now, around: &dyn Surroundings, effects: &mut Effects) {
        for id in self.all_ids() {
            let exists = self.groups.contains_key(&id);
            if exists && self.case(now, &id, effects, |case| expire_commits(case, around)) {
                self.remove(now, id.clone(), effects);
            }
            let is_forgotten = self.case(now, &id, effects, |case| {
                case.drop_finished_rereads();
                case.forget_old_starts();
                let is_forgotten = !case.age() && !exists;
                if is_forgotten {
                    case.note_all(case.dossier.erasure())
                } else {
                    case.sweep(false)
                }
                is_forgotten
            });
            if is_forgotten && let Some(dossier) = self.dossiers.remove(&id) {
                self.audits.shift(&id, dossier.audit_at_ms, None);
            }
        }
    }
}

/// A commit's time runs only while no member is subscribed to its topic: from when it was made or the
/// group emptied, whichever is later. Both are stored, so a restart does not move them.
///
/// Says whether nothing is left of the group.
fn expire_commits(case: &mut Case<'_>, around: &dyn Surroundings) -> bool {
    let membership = &case.group.membership;
    let is_kept = case.dossier.helm.withholds_any() || around.policy(case.id()).hold_bytes > 0;
    let is_settled = case.group.offsets.unstable().next().is_none()
        && matches!(membership.state(), GroupState::Empty | GroupState::Stable);
    let Some(subscribed) = membership.subscribed_topics().filter(|_| is_settled) else { return false };
    let expired = case.group.offsets.all().filter(|((topic, _), committed)| {
        let unused_since_ms = membership.emptied_ms().unwrap_or(i64::MIN).max(committed.at_ms);
        let usual_ms = unused_since_ms.saturating_add(case.limits.offsets_retention_ms);
        case.now.wall_ms >= committed.expires_ms.unwrap_or(usual_ms)
            && !subscribed.contains(&**topic)
            && !is_kept
    });
    let expired: Vec<_> = expired.map(|(part, _)| part).collect();
    let is_spent = case.group.offsets.all().count() == expired.len();
    let goes = is_spent && membership.is_abandoned() && !case.dossier.helm.withholds_any();
    // The event keeps the dossier, and with it the marks, for as long as any history.
    if !expired.is_empty() || goes && !case.dossier.marks.is_empty() {
        case.delete_offsets(expired, EventKind::Expired, None);
    }
    if goes {
        case.stop_steering();
    }
    goes
}
