//! What became of each transactional batch that a partition has committed, going by its markers alone.

use std::collections::BTreeMap;

use tidelog_wire::batch::{Batch, BatchHeader, Outcome};
use tidelog_wire::{Offset, ProducerId};

use crate::records::Stored;

#[derive(Default)]
pub struct Outcomes {
    open: BTreeMap<ProducerId, Vec<Stored>>,
    /// By base offset, with where the marker lies.
    known: BTreeMap<Offset, (Outcome, Offset)>,
    /// The batches of the transactions that have ended since somebody last took them.
    pub ended: Vec<(Outcome, Stored)>,
}

impl Outcomes {
    /// Takes the next committed batch. Gives the offsets and keys of the records that readers may now see.
    pub fn take(&mut self, batch: &Batch<'_>, stored: &Stored) -> Vec<(Offset, Vec<u8>)> {
        let keys = |it: &Stored| {
            Vec::from_iter(it.records.iter().filter_map(|(at, it)| Some((*at, it.key.clone()?))))
        };
        let Some(marker) = batch.marker() else {
            if !batch.header.is_transactional() {
                return keys(stored);
            }
            self.open.entry(batch.header.producer.id).or_default().push(stored.clone());
            return Vec::new();
        };
        let mut visible = Vec::new();
        for ended in self.open.remove(&marker.producer.id).unwrap_or_default() {
            self.known.insert(ended.header.base_offset, (marker.outcome, batch.header.base_offset));
            visible.extend(keys(&ended).into_iter().filter(|_| marker.outcome == Outcome::Commit));
            self.ended.push((marker.outcome, ended));
        }
        visible
    }

    /// `None` while its transaction is open.
    pub fn is_visible(&self, header: &BatchHeader) -> Option<bool> {
        if header.is_control() || !header.is_transactional() {
            return Some(!header.is_control());
        }
        self.known.get(&header.base_offset).map(|(outcome, _)| *outcome == Outcome::Commit)
    }

    /// Whether compaction may drop it for what it is.
    pub fn may_hide(&self, header: &BatchHeader) -> bool {
        self.is_visible(header) == Some(false)
    }

    pub fn is_aborted_before(&self, header: &BatchHeader, end: Offset) -> bool {
        self.known
            .get(&header.base_offset)
            .is_some_and(|(outcome, marker)| *outcome == Outcome::Abort && *marker < end)
    }

    pub fn has_open(&self) -> bool {
        !self.open.is_empty()
    }
}
