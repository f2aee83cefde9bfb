//! The ranges that a group has passed without reading them.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tidelog_wire::extension::skips::Cause;
use tidelog_wire::{Offset, TopicId};

use super::Note;
use crate::Part;
use crate::evidence::gaps;

const MAX_ENTRIES_PER_PARTITION: usize = 32;

/// Neighbouring ranges merge if this is the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Circumstances {
    pub topic_id: Option<TopicId>,
    pub cause: Cause,
    pub certain: bool,
    /// The records were gone when the range was entered.
    pub deleted: bool,
    pub hold_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub range: Range<Offset>,
    pub how: Circumstances,
    pub at_ms: i64,
    pub grown_ms: i64,
    /// What lies before this has been read since.
    pub unread_from: Offset,
    /// The group has been put back to before the range's end.
    pub returned: bool,
}

impl Entry {
    pub fn unread(&self) -> Range<Offset> {
        self.unread_from..self.range.end
    }
}

/// Its methods decide on notes, and leave it as it is.
#[derive(Debug, Default)]
pub struct Ledger {
    entries: BTreeMap<Part, BTreeMap<u64, Entry>>,
    last_id: u64,
}

impl Ledger {
    pub fn apply(&mut self, part: &Part, id: u64, entry: &Option<Entry>) {
        self.last_id = self.last_id.max(id);
        let entries = self.entries.entry(part.clone()).or_default();
        super::put(entries, &id, entry);
        if entries.is_empty() {
            self.entries.remove(part);
        }
    }

    pub fn all(&self) -> impl Iterator<Item = (&Part, u64, &Entry)> {
        self.entries.iter().flat_map(|(part, entries)| entries.iter().map(move |(id, it)| (part, *id, it)))
    }

    fn of(&self, part: &Part) -> impl Iterator<Item = (u64, &Entry)> {
        self.entries.get(part).into_iter().flatten().map(|(id, entry)| (*id, entry))
    }

    pub fn awaits_recovery(&self, part: &Part) -> bool {
        self.of(part).any(|(_, entry)| entry.returned)
    }

    /// The pieces of `range` that are not entered yet.
    pub fn news(&self, part: &Part, topic_id: Option<TopicId>, range: Range<Offset>) -> Vec<Range<Offset>> {
        let same_topic = self.of(part).filter(|(_, entry)| entry.how.topic_id == topic_id);
        gaps(range, same_topic.map(|(_, entry)| entry.unread()))
    }

    pub fn enter(&self, now_ms: i64, part: &Part, range: Range<Offset>, how: Circumstances) -> Vec<Note> {
        let note = |id, entry| Note::Skip(part.clone(), id, entry);
        let unread_from = range.start;
        let mut new = Entry { range, how, at_ms: now_ms, grown_ms: now_ms, unread_from, returned: false };
        let mut ids = Vec::new();
        for (id, other) in self.of(part).filter(|(_, it)| it.how == how && it.unread() == it.range) {
            if other.range.end == new.range.start || new.range.end == other.range.start {
                new = hull(&new, other);
                ids.push(id);
            }
        }
        let Some((kept, absorbed)) = ids.split_first() else {
            return self.make_room(part).into_iter().chain([note(self.last_id + 1, Some(new))]).collect();
        };
        absorbed.iter().map(|id| note(*id, None)).chain([note(*kept, Some(new))]).collect()
    }

    /// An entry that is recovered goes first. Otherwise the two oldest become one that is not certain.
    fn make_room(&self, part: &Part) -> Vec<Note> {
        let entries: Vec<_> = self.of(part).collect();
        if entries.len() < MAX_ENTRIES_PER_PARTITION {
            return Vec::new();
        }
        let [(oldest_id, oldest), (next_id, next)] = [entries[0], entries[1]];
        let recovered = entries.iter().find(|(_, entry)| entry.unread().is_empty()).map(|(id, _)| *id);
        if let Some(id) = recovered.or((oldest.how.topic_id != next.how.topic_id).then_some(oldest_id)) {
            return vec![Note::Skip(part.clone(), id, None)];
        }
        let how = Circumstances { certain: false, deleted: false, ..oldest.how };
        let both = Entry { how, ..hull(oldest, next) };
        vec![Note::Skip(part.clone(), next_id, None), Note::Skip(part.clone(), oldest_id, Some(both))]
    }

    /// The group now stands at `to`, and did not get there by reading.
    pub fn turn(&self, part: &Part, to: Offset) -> Vec<Note> {
        let changed = |(id, entry): (u64, &Entry)| {
            let returned = to < entry.range.end && !entry.unread().is_empty() && !entry.how.deleted;
            let turned = Entry { returned, ..entry.clone() };
            (turned != *entry).then(|| Note::Skip(part.clone(), id, Some(turned)))
        };
        self.of(part).filter_map(changed).collect()
    }

    /// The group has read all of this. What was deleted before it got there becomes an entry of its own.
    pub fn recover(&self, part: &Part, read: &Range<Offset>, log_start: Offset) -> Vec<Note> {
        let (mut notes, mut last_id) = (Vec::new(), self.last_id);
        for (id, before) in self.of(part).filter(|(_, entry)| entry.returned) {
            let mut entry = Entry { returned: read.end < before.range.end, ..before.clone() };
            if entry.unread_from < read.start && read.start <= log_start && entry.range.contains(&read.start)
            {
                let (range, how) =
                    (entry.unread_from..read.start, Circumstances { deleted: true, ..entry.how });
                last_id += 1;
                notes.push(Note::Skip(
                    part.clone(),
                    last_id,
                    Some(Entry { range, how, returned: false, ..entry.clone() }),
                ));
                (entry.range.start, entry.unread_from) = (read.start, read.start);
            }
            if read.contains(&entry.unread_from) {
                entry.unread_from = read.end.min(entry.range.end);
            }
            notes.extend((entry != *before).then(|| Note::Skip(part.clone(), id, Some(entry))));
        }
        notes
    }

    /// The entries that reach past `from` may be wrong after all.
    pub fn doubt(&self, part: &Part, from: Offset, since_ms: i64) -> Vec<Note> {
        let meant =
            self.of(part).filter(|(_, it)| it.range.end > from && it.grown_ms >= since_ms && !it.how.deleted);
        let doubted = |(id, entry): (u64, &Entry)| {
            let how = Circumstances { certain: false, ..entry.how };
            Note::Skip(part.clone(), id, Some(Entry { how, ..entry.clone() }))
        };
        meant.map(doubted).collect()
    }
}

fn hull(a: &Entry, b: &Entry) -> Entry {
    Entry {
        range: a.range.start.min(b.range.start)..a.range.end.max(b.range.end),
        how: a.how,
        at_ms: a.at_ms.min(b.at_ms),
        grown_ms: a.grown_ms.max(b.grown_ms),
        unread_from: a.unread_from.min(b.unread_from),
        returned: false,
    }
}
