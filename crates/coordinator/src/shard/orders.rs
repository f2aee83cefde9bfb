//! What operators ask of a group.

use std::collections::BTreeMap;

use tidelog_wire::extension::history::{Actor, Checkpoint, Event, History};
use tidelog_wire::extension::steering::{Paused, Stage, Status};
use tidelog_wire::{ErrorCode, Refusal};
use uuid::Uuid;

use super::Shard;
use crate::case::Case;
use crate::{Effects, Hold, Now, Part, ReplayRequest, Surroundings, Trim};

#[derive(Debug)]
pub enum Order<'a> {
    Replay(Box<ReplayRequest>),
    Cancel(Actor),
    Evict(&'a str, Actor),
    /// No topics means all.
    Pause(&'a [String], Actor),
    Resume(&'a [String], Actor),
}

pub fn unknown_group(group: &str) -> Refusal {
    Refusal::new(ErrorCode::GroupIdNotFound, format!("There is no group '{group}'."))
}

impl Shard {
    pub fn order(
        &mut self,
        now: Now,
        group: &str,
        order: Order<'_>,
        effects: &mut Effects,
    ) -> Result<(), Refusal> {
        if matches!(&order, Order::Replay(request) if request.create) {
            self.check_room(group, 0, false)?;
            self.group_or_new(&group.into());
        }
        self.groups.get(group).ok_or_else(|| unknown_group(group))?;
        let outcome = self.case(now, group, effects, |case| {
            match order {
                Order::Replay(request) => case.start_replay(*request)?,
                Order::Cancel(by) => case.cancel_replay(by)?,
                Order::Evict(member, by) => case.evict(member, by)?,
                Order::Pause(topics, by) => case.pause(topics, by)?,
                Order::Resume(topics, by) => case.resume(topics, by),
            }
            case.steer();
            Ok(())
        });
        self.schedule(group);
        outcome
    }

    /// Looks at a group, or at what is left of a deleted one.
    fn view<T>(&mut self, now: Now, group: &str, look: impl FnOnce(&Case<'_>) -> T) -> Result<T, Refusal> {
        if !self.groups.contains_key(group) && self.dossiers.get(group).is_none_or(|it| it.is_blank()) {
            return Err(unknown_group(group));
        }
        Ok(self.case(now, group, &mut Effects::default(), |case| look(case)))
    }

    /// With a token, the outcome of that replay.
    pub fn status(&mut self, now: Now, group: &str, token: Option<Uuid>) -> Result<Status, Refusal> {
        self.groups.get(group).ok_or_else(|| unknown_group(group))?;
        self.view(now, group, |case| case.status(token))
    }

    pub fn history(&mut self, now: Now, group: &str) -> Result<History, Refusal> {
        self.view(now, group, |case| case.history())
    }

    /// The oldest first.
    pub fn events<'a>(&'a self, group: &str) -> impl Iterator<Item = &'a Event> + use<'a> {
        self.dossiers
            .get(group)
            .into_iter()
            .flat_map(|it| it.history.events.values())
            .map(|entry| &entry.event)
    }

    pub fn positions(&mut self, now: Now, group: &str, as_of_ms: i64) -> Result<Checkpoint, Refusal> {
        self.view(now, group, |case| case.positions_as_of(as_of_ms))?
    }

    pub fn paused(&self, group: &str) -> Option<&Paused> {
        self.dossiers.get(group).map(|dossier| &dossier.helm.steering.paused)
    }

    /// Whether the rebalances of the group are the broker's own doing.
    pub fn is_steered(&self, group: &str) -> bool {
        self.dossiers.get(group).is_some_and(|dossier| dossier.helm.steering.stage != Stage::Settled)
    }

    /// Whether [`Self::is_replaying`] can hold for any of its partitions.
    pub fn has_replay(&self, group: &str) -> bool {
        let steering = self.dossiers.get(group).map(|dossier| &dossier.helm.steering);
        steering.is_some_and(|steering| steering.replay.is_some() || !steering.rereads.is_empty())
    }

    /// Whether a replay is moving the partition, or its commit has yet to get back to where it was.
    pub fn is_replaying(&self, group: &str, part: &Part) -> bool {
        let (Some(group), Some(dossier)) = (self.groups.get(group), self.dossiers.get(group)) else {
            return false;
        };
        let steering = &dossier.helm.steering;
        steering.replay.as_ref().is_some_and(|replay| replay.aims.contains_key(part))
            || steering.rereads.get(part).is_some_and(|end| group.offsets.position(part) < Some(*end))
    }

    pub fn holds(&mut self, now: Now, around: &dyn Surroundings) -> Vec<(Part, Hold)> {
        let mut holds = Vec::new();
        for id in self.dossiers.keys().cloned().collect::<Vec<_>>() {
            self.case(now, &id, &mut Effects::default(), |case| case.add_holds(around, &mut holds));
        }
        holds
    }

    /// The deletions may go ahead once this step is committed.
    pub fn foresee(
        &mut self,
        now: Now,
        trims: &BTreeMap<Part, Trim>,
        around: &dyn Surroundings,
        effects: &mut Effects,
    ) {
        for id in self.groups.keys().cloned().collect::<Vec<_>>() {
            self.case(now, &id, effects, |case| case.foresee(trims, around));
        }
    }
}
