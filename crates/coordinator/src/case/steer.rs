//! Takes partitions from running members and gives them back, by ordinary rebalances. Pausing is only that.
//!
//! Members are never fenced, which would kill most commit loops. Each is sent an assignment without the
//! partitions, since cooperative clients keep their position in any partition that they keep.

use tidelog_wire::extension::history::{Actor, EventKind};
use tidelog_wire::extension::steering::{Paused, Stage, Status, Stop};
use tidelog_wire::{ErrorCode, Offset, Refusal};
use uuid::Uuid;

use super::Case;
use crate::dossier::Note;
use crate::dossier::helm::Steering;
use crate::membership::{Membership, Need};
use crate::{GroupState, Identity, Part};

/// Commits of the generations before may still be on their way when the last one is complete.
const LENIENT_FOR_MS: u64 = 30_000;

impl Case<'_> {
    pub(super) fn change_steering(&mut self, change: impl FnOnce(&mut Steering)) {
        let mut steering = self.dossier.helm.steering.clone();
        change(&mut steering);
        if steering != self.dossier.helm.steering {
            self.note(Note::Steering((steering != Steering::default()).then(|| Box::new(steering))));
        }
    }

    /// Changes what is withheld, and sets about telling the members.
    pub(super) fn redirect(&mut self, stage: Stage, change: impl FnOnce(&mut Steering)) {
        let is_empty = self.group.membership.state() == GroupState::Empty;
        self.change_steering(|steering| {
            change(steering);
            steering.stage = if is_empty && steering.replay.is_none() { Stage::Settled } else { stage };
        });
        let helm = &mut self.dossier.helm;
        (helm.revision, helm.rounds) = (helm.revision + 1, 0);
        self.wake_guards();
    }

    /// Goes on as far as the members allow.
    pub(crate) fn steer(&mut self) {
        while self.dossier.helm.steering.stage != Stage::Settled {
            let (helm, membership) = (&self.dossier.helm, &self.group.membership);
            let is_draining = helm.steering.stage == Stage::Draining;
            let may_look = is_draining && membership.state() != GroupState::PreparingRebalance;
            if let Some(obstacle) = may_look.then(|| membership.obstacle()).flatten() {
                self.give_up(None, &obstacle, Stage::HandingBack);
                continue;
            }
            match membership.need(helm) {
                Need::Patience => return,
                Need::Nothing if is_draining => self.finish_draining(),
                Need::Nothing => {
                    self.dossier.helm.lenient_until_ms = self.now.steady_ms + LENIENT_FOR_MS;
                    self.change_steering(|steering| steering.stage = Stage::Settled);
                }
                Need::Rebalance => {
                    self.dossier.helm.rounds += 1;
                    self.on_members_alone(Membership::rebalance);
                }
            }
        }
    }

    fn finish_draining(&mut self) {
        match self.dossier.helm.steering.replay.clone() {
            Some(replay) => self.write(replay),
            None => self.change_steering(|steering| steering.stage = Stage::HandingBack),
        }
    }

    pub(super) fn check_steerable(&self) -> Result<(), Refusal> {
        match self.group.membership.obstacle() {
            Some(obstacle) => Err(Refusal::new(ErrorCode::NonEmptyGroup, obstacle)),
            None => Ok(()),
        }
    }

    pub fn pause(&mut self, topics: &[String], by: Actor) -> Result<(), Refusal> {
        self.check_steerable()?;
        if let Some(outsider) = self.running_outsider() {
            return Err(super::replay::assigns_by_hand(outsider));
        }
        let mut paused = self.dossier.helm.steering.paused.clone();
        paused.all |= topics.is_empty();
        paused.except.retain(|topic| !topics.is_empty() && !topics.contains(topic));
        if paused.all {
            paused.topics.clear()
        } else {
            paused.topics.extend(topics.iter().cloned())
        }
        if paused != self.dossier.helm.steering.paused {
            self.log(self.event(EventKind::Paused, Some(by), &topics.join(", ")));
            self.redirect(Stage::Draining, |steering| steering.paused = paused);
        }
        Ok(())
    }

    pub fn resume(&mut self, topics: &[String], by: Actor) {
        let steering = &self.dossier.helm.steering;
        let is_meant = |topic: &str| topics.is_empty() || topics.iter().any(|named| named == topic);
        let mut paused = if topics.is_empty() { Paused::default() } else { steering.paused.clone() };
        paused.except.extend(topics.iter().filter(|_| paused.all).cloned());
        paused.topics.retain(|topic| !is_meant(topic));
        paused.partitions.retain(|(topic, _)| !is_meant(topic));
        let mut stops = steering.stops.clone();
        // A stop that lies ahead of a paused group is meant for after the pause.
        let is_ahead = |topic: &str, index| {
            paused != steering.paused && !steering.paused.partitions.contains(&(topic.to_owned(), index))
        };
        stops.retain(|(topic, index), _| !is_meant(topic) || is_ahead(topic, *index));
        if paused == steering.paused {
            return self.change_steering(|steering| steering.stops = stops);
        }
        let still_drains =
            steering.stage == Stage::Draining && (steering.replay.is_some() || !paused.is_nothing());
        self.log(self.event(EventKind::Resumed, Some(by), &topics.join(", ")));
        let stage = if still_drains { Stage::Draining } else { Stage::HandingBack };
        self.redirect(stage, |steering| (steering.paused, steering.stops) = (paused, stops));
    }

    /// Whether storing this would bring the partition to where a replay was to end.
    pub(super) fn reaches_stop(&self, part: &Part, offset: Offset) -> bool {
        self.dossier
            .helm
            .steering
            .stops
            .get(part)
            .is_some_and(|end| offset >= end.reach && self.committed(part) < Some(end.reach))
    }

    /// Pauses the partitions that have got there. While a rebalance is under way, several are gathered first.
    pub(super) fn stop_where_asked(&mut self, is_round: bool) {
        if !self.dossier.helm.has_new_stops {
            return;
        }
        if !is_round && self.dossier.helm.steering.stage != Stage::Settled {
            return self.keep_guards_soon();
        }
        self.dossier.helm.has_new_stops = false;
        let steering = &self.dossier.helm.steering;
        let reached = steering.stops.iter().filter(|(part, end)| self.committed(part) >= Some(end.reach));
        let reached = reached.map(|((topic, partition), _)| (topic.to_string(), *partition));
        let reached: Vec<_> = reached.filter(|key| !steering.paused.partitions.contains(key)).collect();
        if !reached.is_empty() {
            self.redirect(Stage::Draining, |steering| steering.paused.partitions.extend(reached));
            self.steer();
        }
    }

    pub fn evict(&mut self, member: &str, by: Actor) -> Result<(), Refusal> {
        let by_id = Identity { member_id: member, instance_id: None };
        let by_instance = Identity { member_id: "", instance_id: Some(member) };
        let mut remove = |identity| self.on_members(|group, step| group.leave(step, &[identity])).remove(0);
        if remove(by_id).or_else(|_| remove(by_instance)).is_err() {
            return Err(Refusal::new(
                ErrorCode::UnknownMemberId,
                format!("The group has no member '{member}'."),
            ));
        }
        self.log(self.event(EventKind::Evicted, Some(by), member));
        Ok(())
    }

    pub fn status(&self, token: Option<Uuid>) -> Status {
        let (steering, membership) = (&self.dossier.helm.steering, &self.group.membership);
        let stops = steering.stops.iter().map(|(part, end)| {
            let (topic, partition) = (part.0.to_string(), part.1);
            let reached = steering.paused.partitions.contains(&(topic.clone(), partition));
            Stop { topic, partition, until: end.until, committed: self.committed(part), reached }
        });
        Status {
            stage: steering.stage,
            members: membership.size(),
            waiting_for: if steering.stage == Stage::Settled {
                Vec::new()
            } else {
                membership.awaited(self.now)
            },
            replay: steering.replay.as_ref().map(|replay| replay.about.clone()),
            outcome: token.and_then(|token| self.outcome_of(token)).cloned(),
            paused: steering.paused.clone(),
            stops: stops.collect(),
            subscribed: membership.subscribed_topics().unwrap_or_default(),
            obstacle: membership.obstacle(),
        }
    }
}
