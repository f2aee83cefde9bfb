//! Where a group stood over time, and the events that moved it.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidelog_wire::Offset;
use tidelog_wire::extension::history::{Checkpoint, Event, Position};

use crate::Part;

const MAX_EVENTS: usize = 100;
/// The two newest events are kept whatever their size.
const MAX_MOVES: usize = 20_000;
const CHECKPOINT_BUDGET_BYTES: usize = 32 << 10;
const FEWEST_CHECKPOINTS: usize = 32;
const MOST_CHECKPOINTS: usize = 512;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub event: Event,
    /// Commits from outside the group, which may yet turn out to be a consumer's progress.
    pub unjudged: bool,
    /// Where the moved partitions that had no commit were to go on. An undo brings that back.
    pub starts: BTreeMap<Part, Offset>,
}

#[derive(Debug, Default)]
pub struct History {
    pub events: BTreeMap<u64, Entry>,
    last_event: u64,
    /// Packed positions, by when the group got there.
    pub checkpoints: BTreeMap<i64, Bytes>,
    /// When the group got to where it is now.
    pub changed_ms: Option<i64>,
    /// On the steady clock.
    pub next_checkpoint_ms: u64,
}

/// Each topic with its partitions' offsets.
pub type Positions<'a> = Vec<(&'a str, Vec<(i32, Offset)>)>;

pub fn pack(positions: &Positions<'_>) -> Bytes {
    postcard::to_stdvec(positions).expect("plain data serialises").into()
}

pub fn unpack(at_ms: i64, packed: &[u8]) -> Checkpoint {
    let mut positions = Vec::new();
    for (topic, offsets) in postcard::from_bytes::<Positions<'_>>(packed).unwrap_or_default() {
        let position = |(partition, offset)| Position { topic: topic.to_owned(), partition, offset };
        positions.extend(offsets.into_iter().map(position));
    }
    Checkpoint { at_ms, positions }
}

impl History {
    pub fn apply_event(&mut self, id: u64, entry: &Option<Entry>) {
        self.last_event = self.last_event.max(id);
        super::put(&mut self.events, &id, entry);
    }

    pub fn next_event(&self) -> u64 {
        self.last_event.saturating_add(1)
    }

    /// The time of the present positions, if no checkpoint holds them.
    pub fn unsaved_ms(&self) -> Option<i64> {
        self.changed_ms.filter(|changed_ms| Some(*changed_ms) > self.newest_checkpoint_ms())
    }

    pub fn newest_checkpoint_ms(&self) -> Option<i64> {
        self.checkpoints.last_key_value().map(|(at_ms, _)| *at_ms)
    }

    pub fn surplus_events(&self) -> Vec<u64> {
        let mut moves = 0;
        let newest_first = self.events.iter().rev().filter(|(_, entry)| !entry.unjudged).enumerate();
        let surplus = newest_first.skip_while(|(newer, (_, entry))| {
            moves += entry.event.moves.len();
            *newer < 2 || *newer < MAX_EVENTS && moves <= MAX_MOVES
        });
        surplus.map(|(_, (id, _))| *id).collect()
    }

    /// Those whose loss puts an answer back the least, for how long ago it was. A batch at a time is cheaper.
    pub fn surplus_checkpoints(&self, now_ms: i64, size_bytes: usize) -> Vec<i64> {
        let most = (CHECKPOINT_BUDGET_BYTES / size_bytes.max(1)).clamp(FEWEST_CHECKPOINTS, MOST_CHECKPOINTS);
        if self.checkpoints.len() <= most {
            return Vec::new();
        }
        let times: Vec<_> = self.checkpoints.keys().copied().collect();
        let harm = |place: &usize| {
            let (before, after) = (times[place - 1], times[place + 1]);
            after.abs_diff(before) as f64 / (now_ms.saturating_sub(after).max(0) as f64 + 1000.0)
        };
        let mut places: Vec<_> = (1..times.len() - 1).collect();
        places.sort_by(|a, b| harm(a).total_cmp(&harm(b)));
        let (mut goes, mut surplus) = (vec![false; times.len()], Vec::new());
        for place in places {
            if surplus.len() < times.len() - most + most / 16 && !goes[place - 1] && !goes[place + 1] {
                goes[place] = true;
                surplus.push(times[place]);
            }
        }
        surplus
    }

    /// The last checkpoint until then, put further back by the resets that followed it.
    pub fn as_of(&self, as_of_ms: i64) -> Option<Checkpoint> {
        let (at_ms, packed) = self.checkpoints.range(..=as_of_ms).next_back()?;
        let mut checkpoint = unpack(*at_ms, packed);
        let events = self.events.values().map(|entry| &entry.event);
        let since = events.filter(|it| it.kind.can_be_undone() && it.at_ms > *at_ms && it.at_ms <= as_of_ms);
        for step in since.flat_map(|event| &event.moves) {
            let key = (&step.topic, step.partition);
            let place = checkpoint.positions.binary_search_by(|it| (&it.topic, it.partition).cmp(&key));
            if let (Ok(place), Some(to)) = (place, step.to) {
                let offset = &mut checkpoint.positions[place].offset;
                *offset = to.min(*offset);
            }
        }
        Some(checkpoint)
    }
}
