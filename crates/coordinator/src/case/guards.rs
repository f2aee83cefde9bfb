//! Keeps the commits that members still had in hand from undoing a replay.
//!
//! Such commits are answered with success, since most clients die of a refusal. Until a member has read the
//! new offset, all are set aside. After that, one that could be the old position is held for a while: a
//! crash just after it would otherwise lose the replay.

use std::collections::BTreeMap;

use tidelog_wire::Offset;
use tidelog_wire::extension::history::{Event, EventKind};
use tidelog_wire::extension::steering::Stage;

use super::Case;
use super::chronicle::move_of;
use crate::dossier::helm::{Held, Holding, Probation, SetAside};
use crate::evidence::{Client, Finding};
use crate::membership::Owner;
use crate::{Committed, Part};

const HOLD_MS: u64 = 30_000;
/// A guard on a partition that nobody is given lasts this long, unless that is for a pause.
const UNASSIGNED_MS: u64 = 300_000;
const ROUND_MS: u64 = 500;

impl Case<'_> {
    pub(super) fn keep_guards_soon(&mut self) {
        self.dossier.helm.due_ms.get_or_insert(self.now.steady_ms + ROUND_MS);
    }

    pub(super) fn begin_probation(&mut self, part: &Part) {
        let unread = Probation::Unread { since_ms: self.now.steady_ms, assigned_ms: None };
        self.dossier.helm.probations.insert(part.clone(), unread);
        self.dossier.helm.moved_ms = self.now.steady_ms;
        self.keep_guards_soon();
    }

    /// After a load, a member that has its partitions may have read their offsets from the old coordinator.
    pub(crate) fn resume_steering(&mut self) {
        let helm = &mut self.dossier.helm;
        helm.revision = u64::from(helm.steering.stage != Stage::Settled);
        helm.has_new_stops = !helm.steering.stops.is_empty();
        helm.due_ms = (helm.revision > 0 || helm.has_new_stops).then_some(self.now.steady_ms);
        if helm.steering.guards.is_empty() {
            return;
        }
        helm.lenient_until_ms = self.now.steady_ms + HOLD_MS;
        let owners = self.group.membership.owners(None);
        for part in helm.steering.guards.keys().cloned().collect::<Vec<_>>() {
            self.begin_probation(&part);
            owners.get(&part).into_iter().for_each(|owner| self.note_offset_read(&part, owner));
        }
    }

    /// Says whether a commit is to be stored now. `member` is its sender's id and generation.
    pub(super) fn screen(
        &mut self,
        part: &Part,
        new: &Committed,
        client: Client,
        member: Option<(&str, i32)>,
    ) -> bool {
        let helm = &mut self.dossier.helm;
        let (Some(guard), Some(probation)) = (helm.steering.guards.get(part), helm.probations.get_mut(part))
        else {
            return true;
        };
        let offset = Some(new.offset);
        let is_stale = match (member, &mut *probation) {
            // A member that was dropped may commit as if it had never been one.
            (None, Probation::Unread { .. }) => {
                self.now.steady_ms < helm.moved_ms + HOLD_MS && helm.steering.former.contains(&client)
            }
            (None, _) => false,
            (Some((_, generation)), _) if generation < guard.generation => true,
            (Some(_), Probation::Unread { .. }) => true,
            (Some((member, _)), _) if !helm.informed.get(part).is_some_and(|ids| ids.contains(member)) => {
                true
            }
            (Some(_), Probation::Over { .. }) => return true,
            (Some(_), Probation::Holding(_)) if offset == guard.to => return true,
            (Some(_), Probation::Holding(_)) if offset < guard.to => guard.may_lead_forward(),
            (Some((member, _)), Probation::Holding(holding)) => {
                // After moves forward only, a commit past the target is progress whenever it was made.
                let was_rewound = |(lowest, highest)| Some(highest) >= guard.to && new.offset >= lowest;
                let is_past_old = guard.old.is_none() || guard.span().is_some_and(was_rewound);
                let could_be_old = is_past_old && holding.log_end.is_none_or(|end| new.offset <= end);
                if could_be_old && holding.rereading_since_ms.is_none() {
                    let (committed, member, at_ms) = (new.clone(), member.to_owned(), self.now.steady_ms);
                    holding.held = Some(Held { committed, member, at_ms, has_left: false });
                    self.show_set_aside(part, new.offset);
                    return false;
                }
                false
            }
        };
        if is_stale {
            self.show_set_aside(part, new.offset);
        } else {
            *probation = Probation::Over { since_ms: self.now.steady_ms };
        }
        !is_stale
    }

    pub(super) fn show_set_aside(&mut self, part: &Part, offset: Offset) {
        let (standing, aside) = (self.committed(part), &mut self.dossier.helm.set_aside);
        if standing != Some(offset) {
            let step = move_of(part, standing, Some(offset));
            aside.is_unsaved |= aside.moves.insert(part.clone(), step.clone()) != Some(step);
        }
        self.keep_guards_soon();
    }

    fn save_set_aside(&mut self) {
        let aside = &mut self.dossier.helm.set_aside;
        if std::mem::take(&mut aside.is_unsaved) {
            let id = *aside.event.get_or_insert(self.dossier.history.next_event());
            let moves = aside.moves.values().cloned().collect();
            self.log(Event { id, moves, ..self.event(EventKind::SetAside, None, "") });
        }
    }

    /// What is set aside from now on is another event.
    pub(super) fn close_set_aside(&mut self) {
        self.save_set_aside();
        self.dossier.helm.set_aside = SetAside::default();
    }

    /// Ends a guard, and gives the commit that it held.
    pub(super) fn release_guard(&mut self, part: &Part) -> Option<Offset> {
        self.dossier.helm.informed.remove(part);
        match self.dossier.helm.probations.remove(part)? {
            Probation::Holding(holding) => holding.held.map(|held| held.committed.offset),
            _ => None,
        }
    }

    pub(super) fn note_offset_read(&mut self, part: &Part, owner: &Owner) {
        let (now_ms, reader) = (self.now.steady_ms, Some(owner.client));
        let Some(probation) = self.dossier.helm.probations.get_mut(part) else { return };
        self.dossier.helm.informed.entry(part.clone()).or_default().insert(owner.member.clone());
        match probation {
            Probation::Unread { .. } => {
                *probation =
                    Probation::Holding(Box::new(Holding { since_ms: now_ms, reader, ..Holding::default() }));
                self.dossier.audit_by(now_ms);
                self.keep_guards_soon();
            }
            // The partition is starting again. If its last reader finished, that need not be repeated.
            Probation::Holding(holding) => {
                let Some(held) = &holding.held else { return };
                let is_alive = self.group.membership.heard_ms(&held.member).is_some();
                if holding.is_borne_out() && (held.has_left || is_alive) {
                    self.apply_held(vec![part.clone()]);
                } else if *held.member != *owner.member {
                    **holding =
                        Holding { since_ms: now_ms, reader, log_end: holding.log_end, ..Holding::default() };
                }
            }
            Probation::Over { .. } => {}
        }
    }

    pub(super) fn note_rereading(&mut self, part: &Part, since_ms: u64, finding: &Finding) {
        let helm = &mut self.dossier.helm;
        let to = helm.steering.guards.get(part).and_then(|guard| guard.to);
        if let Some(Probation::Holding(holding)) = helm.probations.get_mut(part)
            && holding.since_ms == since_ms
        {
            holding.log_end.get_or_insert(finding.log.end);
            let ago_ms = self.now.steady_ms - since_ms;
            let begun = finding.runs_of(holding.reader.as_slice()).filter(|run| run.began_ago_ms <= ago_ms);
            for run in begun.filter(|run| Some(run.served.start) == to) {
                let advanced_ms = run.advanced_ago_ms.map(|ago_ms| self.now.steady_ms.saturating_sub(ago_ms));
                holding.rereading_since_ms = holding.rereading_since_ms.or(advanced_ms);
                holding.served_to = holding.served_to.max(Some(run.served.end));
            }
            let is_later = |held: &Held| holding.rereading_since_ms.is_some_and(|at_ms| held.at_ms > at_ms);
            if holding.is_borne_out() && holding.held.as_ref().is_some_and(is_later) {
                self.apply_held(vec![part.clone()]);
            }
        }
    }

    pub(crate) fn note_goodbye(&mut self, member: &str) {
        for probation in self.dossier.helm.probations.values_mut() {
            if let Probation::Holding(holding) = probation {
                holding.held.iter_mut().for_each(|held| held.has_left |= held.member == member);
            }
        }
    }

    fn apply_held(&mut self, parts: Vec<Part>) {
        for part in parts {
            let over = Probation::Over { since_ms: self.now.steady_ms };
            if let Some(Probation::Holding(holding)) = self.dossier.helm.probations.insert(part.clone(), over)
            {
                self.accept(holding.held.map(|held| (part, held.committed)).into_iter(), holding.reader);
            }
        }
        self.stop_where_asked(true);
    }

    /// Ends the guards whose time is up.
    pub(crate) fn keep_guards(&mut self) {
        let (now_ms, membership, helm) = (self.now.steady_ms, &self.group.membership, &mut self.dossier.helm);
        if helm.due_ms.take_if(|due_ms| *due_ms <= now_ms).is_none() {
            return;
        }
        let is_unread = |probation: &Probation| matches!(probation, Probation::Unread { .. });
        let owners =
            if helm.probations.values().any(is_unread) { membership.owners(None) } else { BTreeMap::new() };
        let (mut ripe, mut ended, mut is_waiting) = (Vec::new(), Vec::new(), false);
        for (part, probation) in &mut helm.probations {
            match probation {
                Probation::Unread { since_ms, .. } if helm.steering.paused.covers(&part.0, part.1) => {
                    *since_ms = u64::MAX;
                    continue;
                }
                // A client that chooses its own position never asks for the offset.
                Probation::Unread { since_ms, assigned_ms } => {
                    *since_ms = now_ms.min(*since_ms);
                    *assigned_ms = assigned_ms.or(owners.contains_key(part).then_some(now_ms));
                    let is_up =
                        now_ms >= assigned_ms.map_or(*since_ms + UNASSIGNED_MS, |at_ms| at_ms + HOLD_MS);
                    ended.extend((is_up && helm.steering.stage == Stage::Settled).then(|| part.clone()));
                }
                Probation::Holding(holding) => {
                    let end_ms = holding.since_ms + HOLD_MS;
                    let heard_ms = holding.held.as_ref().map(|held| membership.heard_ms(&held.member));
                    let served_to = holding.served_to;
                    holding.held.take_if(|held| {
                        let is_stale =
                            now_ms >= end_ms && served_to.is_some_and(|end| end < held.committed.offset);
                        is_stale || !held.has_left && heard_ms == Some(None)
                    });
                    let is_ripe = holding.held.as_ref().map_or(now_ms >= end_ms, |held| {
                        let stops = helm
                            .steering
                            .stops
                            .get(part)
                            .is_some_and(|end| held.committed.offset >= end.reach);
                        holding.is_borne_out() && (held.has_left || stops)
                            || now_ms >= end_ms && (held.has_left || heard_ms.flatten() >= Some(end_ms))
                    });
                    ripe.extend(is_ripe.then(|| part.clone()));
                }
                Probation::Over { since_ms } => {
                    ended.extend((now_ms >= *since_ms + HOLD_MS).then(|| part.clone()))
                }
            }
            is_waiting = true;
        }
        ended.iter().for_each(|part| _ = self.release_guard(part));
        self.apply_held(ripe);
        self.save_set_aside();
        if !ended.is_empty() {
            self.change_steering(|steering| {
                ended.iter().for_each(|part| _ = steering.guards.remove(part));
                steering.former.retain(|_| !steering.guards.is_empty() || steering.replay.is_some());
            });
        }
        if is_waiting {
            self.keep_guards_soon();
        }
    }

    /// What is withheld has changed, so a guard that waited for that may go on.
    pub(super) fn wake_guards(&mut self) {
        if !self.dossier.helm.probations.is_empty() {
            self.keep_guards_soon();
        }
    }
}
