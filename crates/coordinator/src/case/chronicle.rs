//! Writing and reading a group's history.

use std::collections::BTreeMap;

use tidelog_wire::extension::history::{Actor, Checkpoint, Event, EventKind, History, Move};
use tidelog_wire::{ErrorCode, Offset, Refusal};

use super::Case;
use crate::Part;
use crate::dossier::Note;
use crate::dossier::history::{Entry, Positions, pack, unpack};

const CHECKPOINT_INTERVAL_MS: u64 = 1000;
/// A group of many partitions is saved more seldom, so that the cost does not grow with it.
const INTERVAL_PER_BYTE_MS: u64 = 1;
const MAX_DETAIL_BYTES: usize = 1024;

pub(super) fn move_of((topic, partition): &Part, from: Option<Offset>, to: Option<Offset>) -> Move {
    Move { topic: topic.to_string(), partition: *partition, from, to }
}

pub(super) fn part_of(step: &Move) -> Part {
    (step.topic.as_str().into(), step.partition)
}

impl Case<'_> {
    /// Call it before positions change. It saves those that are about to go, so it needs no timer or write
    /// of its own, and where the group rested is always known exactly.
    pub(super) fn before_moving(&mut self, is_reset: bool) {
        let history = &self.dossier.history;
        if let Some(at_ms) = history.unsaved_ms()
            && (is_reset || self.now.steady_ms >= history.next_checkpoint_ms)
        {
            let packed = pack(&self.positions());
            let size_bytes = packed.len();
            self.dossier.history.next_checkpoint_ms =
                self.now.steady_ms + CHECKPOINT_INTERVAL_MS.max(size_bytes as u64 * INTERVAL_PER_BYTE_MS);
            self.note(Note::Checkpoint(at_ms, Some(packed)));
            for at_ms in self.dossier.history.surplus_checkpoints(self.now.wall_ms, size_bytes) {
                self.note(Note::Checkpoint(at_ms, None));
            }
        }
        let history = &mut self.dossier.history;
        let after_newest = history.newest_checkpoint_ms().map(|at_ms| at_ms.saturating_add(1));
        history.changed_ms = Some(self.now.wall_ms).max(after_newest);
    }

    fn positions(&self) -> Positions<'_> {
        let mut by_topic = BTreeMap::new();
        for (topic, commits) in self.group.offsets.by_topic() {
            let offsets = commits.iter().map(|(partition, committed)| (*partition, committed.offset));
            by_topic.insert(&**topic, Vec::from_iter(offsets.filter(|(_, offset)| offset.0 >= 0)));
        }
        for (part, mark) in self
            .dossier
            .marks
            .iter()
            .filter(|(part, mark)| self.committed(part).is_none() && !mark.is_guess())
        {
            by_topic.entry(&part.0).or_default().extend(mark.earliest().map(|from| (part.1, from)));
        }
        by_topic.values_mut().for_each(|offsets| offsets.sort_unstable());
        by_topic.into_iter().collect()
    }

    /// After a load, the present positions are as old as the last thing that may have changed them.
    pub(crate) fn date_positions(&mut self) {
        let commits = self.group.offsets.all().map(|(_, committed)| committed.at_ms);
        let marks = self.dossier.marks.values().map(|mark| mark.made_ms);
        let history = &mut self.dossier.history;
        let resets =
            history.events.values().filter(|it| it.event.kind.can_be_undone()).map(|it| it.event.at_ms);
        // Positions are saved only on their way out, so the present ones never are.
        let after_newest = history.newest_checkpoint_ms().map(|at_ms| at_ms.saturating_add(1));
        history.changed_ms = commits.chain(marks).chain(resets).chain(after_newest).max();
    }

    pub(super) fn event(&self, kind: EventKind, by: Option<Actor>, detail: &str) -> Event {
        let detail = detail[..detail.floor_char_boundary(MAX_DETAIL_BYTES)].to_owned();
        let (id, at_ms) = (self.dossier.history.next_event(), self.now.wall_ms);
        Event { id, at_ms, kind, by, detail, token: None, moves: Vec::new() }
    }

    pub(super) fn log(&mut self, event: Event) {
        let starts = self.dossier.history.events.get(&event.id).map(|known| known.starts.clone());
        self.log_entry(Entry { event, unjudged: false, starts: starts.unwrap_or_default() });
    }

    pub(super) fn log_entry(&mut self, entry: Entry) {
        self.note(Note::Event(entry.event.id, Some(entry)));
        for id in self.dossier.history.surplus_events() {
            self.note(Note::Event(id, None));
        }
    }

    fn present(&self) -> Option<Checkpoint> {
        Some(unpack(self.dossier.history.unsaved_ms()?, &pack(&self.positions())))
    }

    pub fn history(&self) -> History {
        let history = &self.dossier.history;
        let saved = history.checkpoints.iter().map(|(at_ms, packed)| unpack(*at_ms, packed));
        History {
            events: history.events.values().map(|entry| entry.event.clone()).collect(),
            checkpoints: saved.chain(self.present()).collect(),
        }
    }

    pub fn positions_as_of(&self, as_of_ms: i64) -> Result<Checkpoint, Refusal> {
        let present = self.present().filter(|present| present.at_ms <= as_of_ms);
        present.or_else(|| self.dossier.history.as_of(as_of_ms)).ok_or_else(|| {
            Refusal::new(ErrorCode::OffsetOutOfRange, "The group's history does not reach back that far.")
        })
    }

    /// Deletes what is older than the history's retention. Says whether anything is younger.
    pub(crate) fn age(&mut self) -> bool {
        let oldest_ms = self.now.wall_ms.saturating_sub(self.limits.history_retention_ms);
        let (history, ledger) = (&self.dossier.history, &self.dossier.ledger);
        // The last of the old checkpoints tells where the group stood when the history begins.
        let checkpoints = history.checkpoints.range(..oldest_ms).rev().skip(1);
        let events = history.events.iter().filter(|(_, it)| it.event.at_ms < oldest_ms && !it.unjudged);
        let skips = ledger.all().filter(|(.., entry)| entry.grown_ms < oldest_ms);
        let old = (checkpoints.map(|(at_ms, _)| Note::Checkpoint(*at_ms, None)))
            .chain(events.map(|(id, _)| Note::Event(*id, None)))
            .chain(skips.map(|(part, id, _)| Note::Skip(part.clone(), id, None)));
        self.note_all(old.collect());
        let history = &self.dossier.history;
        !history.events.is_empty() || history.changed_ms >= Some(oldest_ms)
    }
}
