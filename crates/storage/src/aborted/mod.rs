//! The aborted transactions whose markers lie in a segment, in a file beside it.
//!
//! The file can be rebuilt from the log's batches. Unlike the index, it is never read around: a missing entry
//! would give readers aborted records.

mod mend;

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidelog_wire::batch::BatchHeader;
use tidelog_wire::{Offset, ProducerId};

use crate::index::{get_checked, put_checked};
use crate::scan::{HOPPING, Window};
use crate::segment::Segment;
use crate::{Damage, Log, Result};

pub(crate) const ENTRY_BYTES: usize = 52;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Aborted {
    pub producer: ProducerId,
    pub first: Offset,
    pub marker: Offset,
    /// As many as it had when it ended. Compaction and retention do not change this.
    /// An entry with none only keeps the place of one that was damaged after its records had gone.
    pub records: u64,
    /// The sum of those of the segment's earlier entries.
    pub records_before: u64,
    /// No later entry of the log begins before this.
    pub later_from: Offset,
}

impl Aborted {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let Self { producer, first, marker, records, records_before, later_from } = *self;
        put_checked(
            [producer.0, first.0, marker.0, records as i64, records_before as i64, later_from.0],
            out,
        );
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let [producer, first, marker, records, records_before, later_from] = get_checked(bytes)?;
        Some(Self {
            producer: ProducerId(producer),
            first: Offset(first),
            marker: Offset(marker),
            records: records as u64,
            records_before: records_before as u64,
            later_from: Offset(later_from),
        })
    }
}

/// Some aborted transactions, to tell their batches from others.
#[derive(Debug, Default)]
pub(crate) struct AbortedSet(Vec<Aborted>);

impl AbortedSet {
    pub fn holds(&self, header: &BatchHeader) -> bool {
        let (id, at) = (header.producer.id, header.base_offset);
        let next = self.0.get(self.0.partition_point(|it| (it.producer, it.marker) <= (id, at)));
        header.is_transactional() && next.is_some_and(|it| it.producer == id && it.first <= at)
    }

    pub fn all(&self) -> &[Aborted] {
        &self.0
    }
}

/// What a segment's summary says of its entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AbortedSummary {
    pub entries: usize,
    records: u64,
    /// No entry begins before the first, or ends after the second.
    span: Option<(Offset, Offset)>,
}

impl Segment {
    pub fn note_abort(&mut self, aborted: Aborted) {
        let summary = &mut self.summary.aborted;
        Arc::make_mut(&mut self.unsaved_aborted).push(Aborted { records_before: summary.records, ..aborted });
        summary.entries += 1;
        summary.records += aborted.records;
        summary.span =
            Some((summary.span.map_or(aborted.first, |span| span.0.min(aborted.first)), aborted.marker));
    }

    pub fn saved_aborted_entries(&self) -> usize {
        self.summary.aborted.entries - self.unsaved_aborted.len()
    }

    fn aborted_damage(&self, place: usize) -> Damage {
        Damage {
            path: self.files.aborted.path().to_owned(),
            position: (place * ENTRY_BYTES) as u64,
            offset: Some(self.summary.id.base),
            cause: "an entry does not match its checksum; a running broker rebuilds it from the log",
        }
    }

    pub fn all_aborted(&self) -> Result<Vec<Aborted>> {
        let mut entries = Entries::of(self);
        (0..).map_while(|place| entries.get(place).transpose()).collect()
    }

    /// The summary and the unsaved entries of what remains if the segment is cut at `end`.
    pub fn aborted_before(&self, end: Offset) -> Result<(AbortedSummary, Arc<Vec<Aborted>>)> {
        let (mut entries, summary) = (Entries::of(self), self.summary.aborted);
        let count = entries.first_ending_from(end)?;
        let records = entries.get(count)?.map_or(summary.records, |gone| gone.records_before);
        let unsaved = self.unsaved_aborted[..count.saturating_sub(self.saved_aborted_entries())].to_vec();
        Ok((
            AbortedSummary { entries: count, records, span: summary.span.filter(|_| count > 0) },
            unsaved.into(),
        ))
    }
}

/// Reads one segment's entries, which are in the order of their markers.
struct Entries<'a> {
    segment: &'a Segment,
    window: Window<'a>,
}

impl<'a> Entries<'a> {
    fn of(segment: &'a Segment) -> Self {
        let size = (segment.saved_aborted_entries() * ENTRY_BYTES) as u64;
        Self { segment, window: Window::new(&*segment.files.aborted, size, HOPPING) }
    }

    fn get(&mut self, place: usize) -> Result<Option<Aborted>> {
        if let Some(unsaved) = place.checked_sub(self.segment.saved_aborted_entries()) {
            return Ok(self.segment.unsaved_aborted.get(unsaved).copied());
        }
        let position = (place * ENTRY_BYTES) as u64;
        let entry = self.window.get(position, ENTRY_BYTES)?.and_then(Aborted::decode);
        entry.map(Some).ok_or_else(|| self.segment.aborted_damage(place).into())
    }

    fn first_ending_from(&mut self, offset: Offset) -> Result<usize> {
        let mut low =
            if is_in_memory(self.segment, offset) { self.segment.saved_aborted_entries() } else { 0 };
        let mut high = self.segment.summary.aborted.entries;
        while low < high {
            let middle = low.midpoint(high);
            if self.get(middle)?.is_some_and(|entry| entry.marker < offset) {
                low = middle + 1
            } else {
                high = middle
            }
        }
        Ok(low)
    }
}

fn is_in_memory(segment: &Segment, from: Offset) -> bool {
    segment.saved_aborted_entries() == 0
        || segment.unsaved_aborted.first().is_some_and(|it| it.marker <= from)
}

/// A snapshot of the transactions that were aborted from some offset on. It may read files, so use it without
/// the log's lock. Take it together with the batches that it is for, since compaction removes both.
#[derive(Debug, Default)]
pub struct AbortedIndex {
    from: Offset,
    segments: Vec<Segment>,
}

impl Log {
    pub fn aborted_from(&self, from: Offset) -> AbortedIndex {
        let later = &self.segments[self.segments.partition_point(|segment| segment.summary.end <= from)..];
        let reaches = |it: &&Segment| it.summary.aborted.span.is_some_and(|(_, last)| last >= from);
        AbortedIndex { from, segments: later.iter().filter(reaches).cloned().collect() }
    }
}

impl AbortedIndex {
    /// Whether using it may need the device.
    pub fn is_cold(&self) -> bool {
        !self.segments.iter().all(|segment| is_in_memory(segment, self.from))
    }

    /// The producer and the first offset of each that has records or its marker before `end`, ascending.
    pub fn before(&self, end: Offset) -> Result<Vec<(ProducerId, Offset)>> {
        let found = self.overlapping(self.from..end)?;
        let mut starts: Vec<_> = found.0.iter().map(|it| (it.producer, it.first)).collect();
        starts.sort_unstable_by_key(|(_, first)| *first);
        Ok(starts)
    }

    pub(crate) fn has_any_from(&self, offset: Offset) -> bool {
        self.segments.last().and_then(|it| it.summary.aborted.span).is_some_and(|(_, last)| last >= offset)
    }

    /// Those that begin before the range's end, and end at or after its start.
    pub(crate) fn overlapping(&self, range: Range<Offset>) -> Result<AbortedSet> {
        let mut found = Vec::new();
        let overlaps = |(first, last)| first < range.end && last >= range.start;
        for segment in self.segments.iter().filter(|it| it.summary.aborted.span.is_some_and(overlaps)) {
            let mut entries = Entries::of(segment);
            let mut place = entries.first_ending_from(range.start)?;
            while let Some(entry) = entries.get(place)? {
                found.extend((entry.first < range.end && entry.records > 0).then_some(entry));
                if entry.later_from >= range.end {
                    break;
                }
                place += 1;
            }
        }
        found.sort_unstable_by_key(|it| (it.producer, it.marker));
        Ok(AbortedSet(found))
    }

    /// The sum of [`Aborted::records`] over those that end at or after the offset.
    pub(crate) fn records_ending_from(&self, offset: Offset) -> Result<u64> {
        let of_segment = |segment: &Segment| {
            let (all, mut entries) = (segment.summary.aborted.records, Entries::of(segment));
            if segment.summary.id.base >= offset {
                return Ok(all);
            }
            let place = entries.first_ending_from(offset)?;
            Ok(entries.get(place)?.map_or(0, |first| all.saturating_sub(first.records_before)))
        };
        self.segments.iter().filter(|segment| segment.summary.end > offset).map(of_segment).sum()
    }
}
