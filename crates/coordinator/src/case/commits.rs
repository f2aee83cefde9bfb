//! Storing and deleting commits.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidelog_wire::extension::history::{Actor, Event, EventKind};
use tidelog_wire::extension::skips::Cause;
use tidelog_wire::{ErrorCode, Offset};

use super::Case;
use super::chronicle::move_of;
use crate::dossier::Note;
use crate::dossier::helm::Steering;
use crate::dossier::watch::{Mark, Setback};
use crate::evidence::Client;
use crate::{CommitRequest, Committed, GroupState, Part, Surroundings};

/// Every commit record repeats the group's name, so a small request could make a huge batch.
const MAX_COMMIT_BYTES: usize = 16 << 20;
const COMMIT_OVERHEAD_BYTES: usize = 64;

impl CommitRequest<'_> {
    pub(crate) fn check_size(&self) -> Result<(), ErrorCode> {
        let size = |(topic, _, committed): &(Arc<str>, i32, Committed)| {
            self.group.len() + topic.len() + committed.metadata.len() + COMMIT_OVERHEAD_BYTES
        };
        let fits = self.offsets.iter().map(size).sum::<usize>() <= MAX_COMMIT_BYTES;
        if fits { Ok(()) } else { Err(ErrorCode::InvalidCommitOffsetSize) }
    }
}

impl Case<'_> {
    pub fn commit(&mut self, request: CommitRequest<'_>, around: &dyn Surroundings) -> Result<(), ErrorCode> {
        let (membership, helm) = (&mut self.group.membership, &self.dossier.helm);
        let is_outsider = request.generation < 0 && membership.state() == GroupState::Empty;
        if !is_outsider {
            let is_lenient = helm.is_lenient(self.now.steady_ms);
            membership.admit_commit(self.now, &request, is_lenient)?;
        }
        request.check_size()?;

        let (client, mut offsets) = (request.origin.client(), request.offsets);
        let member = (!is_outsider).then_some((request.identity.member_id, request.generation));
        if !helm.steering.guards.is_empty() {
            offsets.retain(|(topic, index, it)| self.screen(&(topic.clone(), *index), it, client, member));
        }
        self.meet_topics(&offsets, around);
        if is_outsider {
            self.accept_from_outside(offsets, request.origin);
        } else {
            self.accept(offsets.into_iter().map(|(topic, index, it)| ((topic, index), it)), Some(client));
        }
        self.stop_where_asked(false);
        Ok(())
    }

    pub(super) fn meet_topics(&mut self, offsets: &[(Arc<str>, i32, Committed)], around: &dyn Surroundings) {
        for same_topic in offsets.chunk_by(|a, b| a.0 == b.0) {
            let (name, _, committed) = &same_topic[0];
            if !self.dossier.topics.get(name).is_some_and(|known| committed.is_for(known.id))
                && let Some(topic) = around.topic(name)
            {
                self.meet_topic(name, topic);
            }
        }
    }

    /// Stores a consumer's progress, and has it judged later.
    pub(super) fn accept(
        &mut self,
        commits: impl Iterator<Item = (Part, Committed)>,
        reader: Option<Client>,
    ) {
        let mut has_moved = false;
        for (part, committed) in commits {
            self.note_progress(&part, committed.offset, reader, &mut has_moved);
            self.store(part, Some(committed));
        }
    }

    /// Call it before the commit changes. `has_moved` is shared by those that change together.
    pub(super) fn note_progress(
        &mut self,
        part: &Part,
        to: Offset,
        reader: Option<Client>,
        has_moved: &mut bool,
    ) {
        let before = self.committed(part);
        if before != Some(to) && self.limits.audits {
            if !std::mem::replace(has_moved, true) {
                self.before_moving(false);
            }
            self.follow(part, before, to, reader);
        }
        self.dossier.helm.has_new_stops |= self.reaches_stop(part, to);
    }

    fn follow(&mut self, part: &Part, before: Option<Offset>, to: Offset, reader: Option<Client>) {
        if to.0 < 0 {
            let mark = self.dossier.marks.get(part).cloned();
            let from = self.watch(part).verified.or(before);
            let new = from.map(|from| Mark::new(self.now.wall_ms, Some(from), Cause::NoCommit));
            return self.set_mark(part, mark.or(new.map(|new| Mark { was_read: true, ..new })));
        }
        let mark = self.dossier.marks.get(part);
        let is_suspect = mark.is_some_and(Mark::is_suspect);
        let is_first = mark.and_then(|mark| mark.start.as_ref()).is_some_and(|start| start.is_first);
        let (is_marked, is_guess) = (mark.is_some(), mark.is_some_and(Mark::is_guess));
        let later_ms = self.later_ms();
        let found = self.group.offsets.get(&part.0, part.1).zip(self.group.occupied_ms);
        let resumed =
            found.filter(|(commit, at_ms)| commit.at_ms < *at_ms).map(|(it, at_ms)| (it.offset, at_ms));
        let watch = self.watch(part);
        watch.resumed = resumed.or(watch.resumed);
        reader.into_iter().for_each(|reader| watch.add_reader(reader));
        watch.look_by(later_ms);
        // A commit that is still below what retention has taken moves nothing.
        let is_back = Some(to) < watch.verified && !is_suspect;
        let has_chosen = is_first && !is_suspect && (is_guess || !watch.is_unchecked);
        let setback = watch.verified.zip(before).filter(|(_, before)| to < *before);
        let setback = setback.map(|(verified, commit)| Setback { verified, commit });
        let is_taken_as_given = is_back || watch.verified.is_none() || has_chosen;
        if is_taken_as_given {
            watch.verified = Some(to);
            watch.went_back |= is_back;
        }
        let is_unchecked = watch.is_unchecked;
        self.dossier.audit_by(later_ms);
        if is_taken_as_given || Some(to) < before {
            self.dossier.watches.outdate(part);
        }
        if is_back {
            self.note_all(self.dossier.ledger.turn(part, to));
        }
        if has_chosen && !is_unchecked {
            self.set_debut(part, None);
        }
        if !is_suspect && (is_marked || is_unchecked || setback.is_some()) {
            self.mark_commit(part, setback);
        }
        if is_suspect || self.dossier.ledger.awaits_recovery(part) {
            self.look_soon(part);
        }
    }

    /// A commit ends the mark, unless a failover would lose something that is needed to judge it or the next.
    fn mark_commit(&mut self, part: &Part, setback: Option<Setback>) {
        let old = self.dossier.marks.get(part).cloned();
        let made_ms = old.as_ref().map_or(self.now.wall_ms, |old| old.made_ms);
        let setback = old.iter().filter_map(|old| old.setback).chain(setback).reduce(Setback::merge);
        let watch = self.watch(part);
        old.iter().flat_map(|old| &old.readers).for_each(|reader| watch.add_reader(*reader));
        let new = Mark::new(made_ms, watch.verified, Cause::Retention);
        let is_needed = watch.is_unchecked || setback.is_some();
        let mark = is_needed.then(|| Mark { setback, readers: watch.readers.clone(), ..new });
        self.set_mark(part, mark);
    }

    /// Deletes commits. The history keeps them, and after expiry a mark does.
    pub fn delete_offsets(&mut self, parts: Vec<Part>, kind: EventKind, by: Option<Actor>) {
        if parts.is_empty() && kind == EventKind::OffsetsDeleted {
            return;
        }
        self.before_moving(true);
        let mut moves = Vec::new();
        for part in parts {
            let from = self.committed(&part);
            if kind == EventKind::Expired {
                let mark = Mark::new(self.now.wall_ms, self.watch(&part).verified, Cause::ExpiredCommit);
                self.set_mark(&part, mark.from.is_some().then_some(mark));
            } else {
                self.forget_partition(&part);
            }
            moves.extend(from.map(|_| move_of(&part, from, None)));
            let offsets = &self.group.offsets;
            if offsets.get(&part.0, part.1).is_some() || offsets.is_unstable(&part.0, part.1) {
                self.store(part, None);
            }
        }
        self.forget_unread_topics();
        self.log(Event { moves, ..self.event(kind, by, "") });
    }

    /// A topic of which nothing is left is new to the group, with however many partitions it then has.
    pub(super) fn forget_unread_topics(&mut self) {
        let mut unread: BTreeSet<_> = self.dossier.topics.keys().collect();
        let read = self.group.offsets.by_topic().map(|(name, _)| name);
        read.chain(self.dossier.marks.keys().map(|(name, _)| name)).for_each(|name| _ = unread.remove(name));
        self.note_all(unread.into_iter().map(|name| Note::Topic(name.clone(), None)).collect());
    }

    /// Leaves only the history and the ledger, so that a new group of this name starts as its clients choose.
    pub fn delete_group(&mut self, by: Actor) {
        let mut parts: Vec<_> = self.group.offsets.all().map(|(part, _)| part).collect();
        let uncommitted: BTreeSet<_> =
            self.dossier.marks.keys().chain(self.group.offsets.unstable()).collect();
        parts.extend(uncommitted.into_iter().filter(|part| self.committed(part).is_none()).cloned());
        if !parts.is_empty() {
            self.delete_offsets(parts, EventKind::GroupDeleted, Some(by));
        }
        self.forget_unread_topics();
        self.stop_steering();
    }

    pub fn stop_steering(&mut self) {
        self.change_steering(|steering| *steering = Steering::default());
        self.dossier.helm.probations.clear();
        self.dossier.helm.informed.clear();
    }

    /// Forgets the topics that no longer exist. The ledger and the history keep them.
    pub fn forget_topics(&mut self, around: &dyn Surroundings) {
        let mut aims = self.dossier.helm.steering.replay.iter().flat_map(|replay| &replay.aims);
        if aims.any(|(part, aim)| around.topic(&part.0).is_none_or(|topic| topic.id != aim.topic.id)) {
            self.abandon_replay(None, "One of its topics was deleted.");
            self.steer();
        }
        let commits = self.group.offsets.by_topic().flat_map(|(name, commits)| {
            let topic = around.topic(name);
            let gone = commits.iter().filter(move |(_, it)| !topic.is_some_and(|topic| it.is_for(topic.id)));
            gone.map(|(partition, _)| (name.clone(), *partition))
        });
        let gone: Vec<_> = commits.collect();
        if !gone.is_empty() {
            self.before_moving(true);
        }
        for part in gone {
            self.forget_partition(&part);
            self.store(part, None);
        }
        for (name, known) in self.dossier.topics.clone() {
            if around.topic(&name).is_some_and(|topic| topic.id == known.id) {
                continue;
            }
            let marked = self.dossier.marks.keys().filter(|part| part.0 == name).cloned();
            marked.collect::<Vec<_>>().iter().for_each(|part| self.forget_partition(part));
            self.change_steering(|steering| {
                steering.stops.retain(|part, _| part.0 != name);
                steering.rereads.retain(|part, _| part.0 != name);
                steering.paused.partitions.retain(|(topic, _)| **topic != *name);
            });
            self.note(Note::Topic(name, None));
        }
    }

    pub(super) fn forget_partition(&mut self, part: &Part) {
        self.set_mark(part, None);
        self.set_debut(part, None);
        self.dossier.watches.by_part.remove(part);
        self.dossier.watches.handed_out.remove(part);
    }
}
