//! Moving a group. The offsets, the history and the end of the drain go into one batch, so it happens once
//! or not at all.

use std::collections::BTreeMap;

use tidelog_wire::extension::history::{Actor, Event, EventKind};
use tidelog_wire::extension::skips::Cause;
use tidelog_wire::extension::steering::{Stage, StartReplay, Underway};
use tidelog_wire::{ErrorCode, LeaderEpoch, Offset, Refusal};
use uuid::Uuid;

use super::chronicle::{move_of, part_of};
use super::{Bounds, Case};
use crate::dossier::helm::{Aim, End, Guard, Replay};
use crate::dossier::history::Entry;
use crate::dossier::watch::Mark;
use crate::{Committed, Findings, GroupState, Hollows, Part, Surroundings};

/// Keeps the batch of a replay within what a commit may write.
const MAX_BYTES: usize = 16 << 20;
const BYTES_PER_TARGET: usize = 160;

/// A replay whose targets have been checked against the logs.
#[derive(Debug)]
pub struct ReplayRequest {
    replay: Replay,
    pub(crate) create: bool,
    force: bool,
}

impl ReplayRequest {
    pub fn new(
        call: &StartReplay,
        by: Actor,
        bounds: &Bounds,
        around: &dyn Surroundings,
    ) -> Result<Self, Refusal> {
        let invalid = |cause: &str| Refusal::new(ErrorCode::InvalidRequest, cause);
        let size = call.targets.iter().map(|it| call.group.len() + 4 * it.topic.len() + BYTES_PER_TARGET);
        if call.targets.is_empty() || call.token.is_nil() {
            return Err(invalid("A replay needs a token and at least one partition."));
        } else if size.sum::<usize>() > MAX_BYTES {
            return Err(invalid("These are too many partitions for one replay. Move some topics at a time."));
        }
        let mut aims = BTreeMap::new();
        for target in &call.targets {
            let part: Part = (target.topic.as_str().into(), target.partition);
            let name = format!("{}-{}", part.0, part.1);
            let topic = around.topic(&part.0).filter(|topic| (0..topic.partitions).contains(&part.1));
            let topic = topic.ok_or_else(|| invalid(&format!("There is no partition {name}.")))?;
            let leaderless = || Refusal::new(ErrorCode::LeaderNotAvailable, format!("{name} has no leader."));
            let log = bounds.get(&part).ok_or_else(leaderless)?.clone();
            if let Some(to) = target.to.filter(|to| *to > log.end) {
                let cause = format!("{name} ends at offset {}, before {to}.", log.end);
                return Err(Refusal::new(ErrorCode::OffsetOutOfRange, cause));
            }
            let to = target.to.map(|to| to.max(log.start));
            if aims
                .insert(
                    part,
                    Aim { to, until: target.until, topic, log, hollows: Hollows::default(), overtaken: None },
                )
                .is_some()
            {
                return Err(invalid(&format!("{name} is named twice.")));
            }
        }
        let how = call.how[..call.how.floor_char_boundary(1024)].to_owned();
        let about = Underway { token: call.token, how, by, started_ms: 0 };
        let replay = Replay { about, steps_over: call.steps_over, aims };
        Ok(Self { replay, create: call.create, force: call.force })
    }

    pub fn note_hollows(&mut self, findings: &Findings) {
        for (part, aim) in &mut self.replay.aims {
            aim.hollows = findings.get(part).map(|finding| finding.hollows.clone()).unwrap_or_default();
        }
    }
}

pub(super) fn assigns_by_hand(who: &Actor) -> Refusal {
    let cause = format!(
        "Client '{}' on {} assigns its partitions by hand, so it takes no notice of the group. Stop it first.",
        who.client_id,
        who.host.trim_start_matches('/')
    );
    Refusal::new(ErrorCode::NonEmptyGroup, cause)
}

impl Case<'_> {
    pub(super) fn outcome_of(&self, token: Uuid) -> Option<&Event> {
        self.dossier
            .history
            .events
            .values()
            .map(|entry| &entry.event)
            .rfind(|event| event.token == Some(token))
    }

    pub(crate) fn start_replay(&mut self, request: ReplayRequest) -> Result<(), Refusal> {
        let ReplayRequest { mut replay, force, .. } = request;
        let (steering, token) = (&self.dossier.helm.steering, replay.about.token);
        match steering.replay.as_ref().map(|other| &other.about) {
            _ if self.outcome_of(token).is_some() => return Ok(()),
            Some(same) if same.token == token => return Ok(()),
            Some(Underway { by, .. }) => {
                let cause = format!(
                    "Another replay is under way, by '{}' on {}.",
                    by.user,
                    by.host.trim_start_matches('/')
                );
                return Err(Refusal::new(ErrorCode::RebalanceInProgress, cause));
            }
            None => self.check_steerable()?,
        }
        if let Some(outsider) = self.running_outsider().filter(|_| !force) {
            return Err(assigns_by_hand(outsider));
        }
        replay.about.started_ms = self.now.wall_ms;
        let (former, stage) = (self.group.membership.clients(), steering.stage);
        let is_paused = |(topic, partition): &Part| steering.paused.covers(topic, *partition);
        let is_free = stage != Stage::Draining && replay.aims.keys().all(is_paused);
        if self.group.membership.state() == GroupState::Empty {
            self.write(replay);
        } else if is_free {
            self.change_steering(|steering| steering.former = former);
            self.write(replay);
        } else {
            self.redirect(Stage::Draining, |steering| {
                (steering.replay, steering.former) = (Some(replay), former)
            });
        }
        Ok(())
    }

    /// No member has the partitions.
    pub(super) fn write(&mut self, replay: Replay) {
        let (membership, steering) = (&self.group.membership, &self.dossier.helm.steering);
        let was_running = steering.replay.is_some() || membership.state() != GroupState::Empty;
        let is_forming = membership.state() == GroupState::CompletingRebalance && steering.replay.is_some();
        let generation = membership.generation().saturating_add(i32::from(!is_forming));
        let mut steering = steering.clone();
        let was_withheld = steering.replay.take().is_some();
        self.before_moving(true);
        self.close_set_aside();

        let (mut moves, mut is_freed, rewound_from) = (Vec::new(), false, self.rewound_from());
        let (mut starts, starts_before) = (BTreeMap::new(), self.starts_before_moves());
        for (part, mut aim) in replay.aims {
            self.meet_topic(&part.0, aim.topic);
            // The log may have grown during the drain, and a member may have read that.
            let late =
                self.group.offsets.get(&part.0, part.1).filter(|it| it.at_ms >= replay.about.started_ms);
            aim.log.end = late.filter(|_| was_withheld).map_or(aim.log.end, |it| it.offset.max(aim.log.end));
            let start = self.dossier.marks.get(&part).and_then(Mark::earliest);
            let (stored, held) = (self.committed(&part), self.release_guard(&part));
            let from = held.or(stored);
            let to = if replay.steps_over { aim.to.max(stored) } else { aim.to };
            let old = from.or(self.watch(&part).verified);
            if replay.steps_over && old.is_none() {
                self.watch(&part).verified = aim.to.map(|to| to + -1);
            }
            // Undoing a rewind passes only what the group has had.
            let is_undo = to.is_some() && rewound_from.get(&part) == to.as_ref() && !replay.steps_over;
            if is_undo {
                self.watch(&part).verified = to;
            }
            let announced = self.dossier.marks.get(&part).and_then(|mark| mark.overtaken);
            self.watch(&part).hollows = aim.hollows.clone();
            self.account_for_move(&part, stored, to, self.now.wall_ms, &aim.log, true);
            starts.extend(start.filter(|_| from.is_none()).map(|start| (part.clone(), start)));
            if let Some(start) = starts_before.get(&part).copied().flatten().filter(|_| to.is_none()) {
                let mark =
                    Mark { was_read: true, ..Mark::new(self.now.wall_ms, Some(start), Cause::NoCommit) };
                self.set_mark(&part, Some(mark));
            }
            if let Some(overtaken) = aim.overtaken.max(announced).filter(|it| to.is_some_and(|to| to < it.to))
            {
                self.overtake(&part, overtaken);
            }
            let committed = |offset: Offset| Committed {
                offset,
                leader_epoch: LeaderEpoch::NONE,
                metadata: String::new(),
                at_ms: self.now.wall_ms,
                expires_ms: None,
                topic_id: Some(aim.topic.id),
            };
            self.store(part.clone(), to.map(committed));
            moves.push(move_of(&part, from, to));

            let reread_to = aim.hollows.reach(from.unwrap_or(aim.log.end));
            let reread_to = reread_to.max(steering.rereads.remove(&part).unwrap_or_default());
            steering.rereads.extend(to.filter(|to| *to < reread_to).map(|_| (part.clone(), reread_to)));
            steering.stops.remove(&part);
            let end = aim.until.map(|until| End { until, reach: aim.hollows.reach(until) });
            steering.stops.extend(end.map(|end| (part.clone(), end)));
            let key = (part.0.to_string(), part.1);
            match end {
                Some(end) if Some(end.reach) <= to => _ = steering.paused.partitions.insert(key),
                Some(_) => is_freed |= steering.paused.partitions.remove(&key),
                None => {}
            }
            let earlier = steering.guards.remove(&part).and_then(|guard| guard.span());
            // With no commit to go by, a member may have got anywhere.
            let earlier =
                (from.is_none() && !replay.steps_over).then_some((Offset(0), aim.log.end)).or(earlier);
            if was_running {
                self.begin_probation(&part);
                // Where a group without a commit began is a guess, which may lie past the bad record.
                let old = old.filter(|_| from.is_some() || !replay.steps_over);
                steering.guards.insert(part, Guard { old, earlier, to, generation });
            }
        }
        let Underway { token, how, by, .. } = replay.about;
        let event = Event { token: Some(token), moves, ..self.event(EventKind::Replay, Some(by), &how) };
        self.log_entry(Entry { event, unjudged: false, starts });
        self.forget_unread_topics();
        match was_withheld || is_freed {
            true => self.redirect(Stage::HandingBack, |stored| *stored = steering),
            false => self.change_steering(|stored| *stored = steering),
        }
    }

    /// Where each partition was to go on when a move last gave it its first commit, if it had been started by then.
    fn starts_before_moves(&self) -> BTreeMap<Part, Option<Offset>> {
        let mut starts = BTreeMap::new();
        for Entry { event, starts: known, .. } in self.dossier.history.events.values() {
            let firsts = event.moves.iter().filter(|step| step.from.is_none()).map(part_of);
            starts.extend(firsts.map(|part| (part.clone(), known.get(&part).copied())));
        }
        starts
    }

    /// Where each partition was before its last move, if that took it back.
    fn rewound_from(&self) -> BTreeMap<Part, Offset> {
        let events = self.dossier.history.events.values().map(|entry| &entry.event);
        let moves = events.filter(|event| event.kind.can_be_undone()).flat_map(|event| &event.moves);
        let last: BTreeMap<_, _> = moves.map(|step| ((&step.topic, step.partition), step)).collect();
        let rewinds = last.into_values().filter(|step| step.to.is_some() && step.to < step.from);
        rewinds.filter_map(|step| Some((part_of(step), step.from?))).collect()
    }

    pub fn cancel_replay(&mut self, by: Actor) -> Result<(), Refusal> {
        if self.dossier.helm.steering.replay.is_none() {
            let cause = "No replay is waiting to be written. One that has been can be undone.";
            return Err(Refusal::new(ErrorCode::InvalidRequest, cause));
        }
        self.abandon_replay(Some(by), "");
        Ok(())
    }

    pub(super) fn abandon_replay(&mut self, by: Option<Actor>, why: &str) {
        let is_paused = !self.dossier.helm.steering.paused.is_nothing();
        self.give_up(by, why, if is_paused { Stage::Draining } else { Stage::HandingBack });
    }

    pub(super) fn give_up(&mut self, by: Option<Actor>, why: &str, next: Stage) {
        if let Some(Replay { about, .. }) = &self.dossier.helm.steering.replay {
            let detail = if why.is_empty() { &about.how } else { why };
            self.log(Event { token: Some(about.token), ..self.event(EventKind::Cancelled, by, detail) });
        }
        self.redirect(next, |steering| steering.replay = None);
    }
}
