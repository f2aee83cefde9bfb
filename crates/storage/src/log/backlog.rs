//! How much a reader at some offset has yet to be given, and since when.
//!
//! Counts come from the totals in summaries and indexes, so the cost does not grow with the backlog. They leave
//! out transaction markers. Aborted records are taken off afterwards, by the totals of the aborted index.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidelog_wire::Offset;
use tidelog_wire::batch::BatchHeader;

use super::{Log, RetentionPolicy, RollPolicy};
use crate::names::SegmentId;
use crate::scan::HOPPING;
use crate::segment::{Segment, records_in};
use crate::{AbortedIndex, Result};

const MAX_PLACES: usize = 4096;
const PLACE_LIFE_MS: i64 = 30_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backlog {
    /// Without those that were deleted, compacted away or aborted, and without markers.
    pub records: u64,
    /// Of the whole batches that fetches would bring.
    pub bytes: u64,
    /// When the first of the records reached the leader, less than a second early.
    pub oldest_arrival_ms: Option<i64>,
    /// When retention by time may delete that record, unless its segment gets later ones.
    pub expires_ms: Option<i64>,
    /// How many more bytes the log takes before retention by size may delete that record.
    pub room_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    records: u64,
    bytes: u64,
}

/// Where an offset lies in its segment.
#[derive(Clone, Copy, Debug)]
struct Place {
    /// The records below the offset, and the bytes below its batch.
    before: Tally,
    /// Whether the segment has a record from there on, and when the first arrived.
    arrival_ms: Option<Option<i64>>,
}

/// The places that took the device to find, with when each was last wanted. A reader that stands still is
/// asked about again and again.
#[derive(Debug, Default)]
pub(crate) struct Places(HashMap<(u64, SegmentId, Offset), (Place, i64)>);

/// A snapshot of a log's committed records. It reads files, so use it without the log's lock.
#[derive(Debug)]
pub struct Gauge {
    start: Offset,
    end: Offset,
    era: u64,
    segments: Vec<Segment>,
    aborted: AbortedIndex,
    /// Compaction has left no aborted record below this.
    purged_below: Offset,
    recent: VecDeque<(Offset, u64)>,
    retention: RetentionPolicy,
    /// What the last segment still takes.
    unfilled_bytes: u64,
    places: Arc<Mutex<Places>>,
    now_ms: i64,
}

impl Log {
    pub fn gauge(&self, retention: RetentionPolicy, roll: RollPolicy, now_ms: i64) -> Gauge {
        Gauge {
            start: self.facts.start,
            end: self.facts.committed,
            era: self.facts.era,
            segments: self.segments.clone(),
            aborted: self.aborted_from(self.facts.start),
            purged_below: self
                .segment_from(self.compacted() + -1)
                .filter(|it| it.summary.id.base < self.compacted())
                .map_or(Offset(0), |it| it.summary.end),
            recent: self.recent.clone(),
            retention,
            unfilled_bytes: self.active().map_or(0, |active| roll.bytes.saturating_sub(active.summary.size)),
            places: self.places.get_or_init(Arc::default).clone(),
            now_ms,
        }
    }
}

impl Gauge {
    /// The backlog of a reader at each of the offsets, which may lie outside the log.
    pub fn backlogs(&self, offsets: &[Offset]) -> Result<Vec<Backlog>> {
        let mut places = self.places.lock();
        places.0.retain(|_, (_, wanted_ms)| (0..PLACE_LIFE_MS).contains(&(self.now_ms - *wanted_ms)));

        // For each segment, and then for the end: what lies before it, and the latest time in that.
        let mut totals = vec![(Tally::default(), i64::MIN)];
        for Segment { summary, .. } in &self.segments {
            let (Tally { records, bytes }, newest_ms) = totals[totals.len() - 1];
            let tally = Tally { records: records + summary.records, bytes: bytes + summary.size };
            totals.push((tally, newest_ms.max(summary.newest_ms())));
        }
        let mut locate = |offset| -> Result<(usize, Place)> {
            let index = self.segments.partition_point(|segment| segment.summary.end <= offset);
            let Place { before, arrival_ms } = self.place(index, offset, &mut places)?;
            let (earlier, _) = totals[index];
            let before =
                Tally { records: earlier.records + before.records, bytes: earlier.bytes + before.bytes };
            Ok((index, Place { before, arrival_ms }))
        };

        let all = locate(self.end)?.1.before;
        let aborted_later = self.aborted_records_from(self.end)?;
        let backlog = |offset: &Offset| {
            let from = self.start.max(*offset).min(self.end);
            let (mut index, mut place) = locate(from)?;
            let aborted = self.aborted_records_from(from)?.saturating_sub(aborted_later);
            let records = all.records.saturating_sub(place.before.records + aborted);
            if records == 0 {
                return Ok(Backlog::default());
            }
            let bytes = all.bytes.saturating_sub(place.before.bytes);
            if aborted > 0 {
                (index, place) = locate(self.first_unaborted(from)?)?;
            }
            while place.arrival_ms.is_none() && index + 1 < self.segments.len() {
                (index, place) = locate(self.segments[index].summary.end)?;
            }
            let (through, newest_ms) = totals[totals.len().min(index + 2) - 1];
            let behind = totals[totals.len() - 1].0.bytes - through.bytes;
            let unfilled = if index + 1 == self.segments.len() { self.unfilled_bytes } else { 0 };
            let room =
                |limit: u64| if limit > behind { (limit - behind).saturating_add(unfilled) } else { 0 };
            Ok(Backlog {
                records,
                bytes,
                oldest_arrival_ms: place.arrival_ms.flatten(),
                expires_ms: self.retention.ms.map(|ms| newest_ms.saturating_add(ms)),
                room_bytes: self.retention.bytes.map(room),
            })
        };
        offsets.iter().map(backlog).collect()
    }

    /// Only the transactions that reach across the offset are counted batch by batch.
    fn aborted_records_from(&self, offset: Offset) -> Result<u64> {
        let from = offset.max(self.purged_below);
        if !self.aborted.has_any_from(from) {
            return Ok(0);
        }
        let across = self.aborted.overlapping(from..from)?;
        let mut records = self.aborted.records_ending_from(from)?;
        records = records.saturating_sub(across.all().iter().map(|it| it.records).sum());
        self.find_batch(from..across.all().iter().map(|it| it.marker).fold(from, Offset::max), |header| {
            let passed = (from - header.base_offset).max(0) as u64;
            records += if across.holds(header) { records_in(header).saturating_sub(passed) } else { 0 };
            Ok(false)
        })?;
        Ok(records)
    }

    fn first_unaborted(&self, from: Offset) -> Result<Offset> {
        /// The aborted index is read for this many offsets at a time.
        const STRIDE: i64 = 4096;
        let (mut aborted, mut known_to) = Default::default();
        let found = self.find_batch(from..self.end, |header| {
            if header.base_offset >= known_to {
                known_to = header.base_offset + STRIDE;
                aborted = self.aborted.overlapping(header.base_offset..known_to)?;
            }
            Ok(records_in(header) > 0 && !aborted.holds(header))
        })?;
        Ok(found.map_or(self.end, |base| base.max(from)))
    }

    /// The base offset of the first batch that reaches into the range and passes the test.
    fn find_batch(
        &self,
        range: std::ops::Range<Offset>,
        mut passes: impl FnMut(&BatchHeader) -> Result<bool>,
    ) -> Result<Option<Offset>> {
        let later = self.segments.iter().skip_while(|segment| segment.summary.end <= range.start);
        for segment in later.take_while(|segment| segment.summary.id.base.max(range.start) < range.end) {
            let mut scanner = segment.scan(HOPPING, |entry| entry.offset <= range.start);
            while let Some(header) = scanner.peek()?.filter(|header| header.base_offset < range.end) {
                if header.end_offset() > range.start && passes(&header)? {
                    return Ok(Some(header.base_offset));
                }
                scanner.skip(&header);
            }
        }
        Ok(None)
    }

    fn place(&self, index: usize, offset: Offset, places: &mut Places) -> Result<Place> {
        let Some(segment) = self.segments.get(index) else {
            return Ok(Place { before: Tally::default(), arrival_ms: None });
        };
        let is_last = index + 1 == self.segments.len();
        if let Some(place) = is_last.then(|| self.recent_place(segment, offset)).flatten() {
            return Ok(place);
        }
        let key = (self.era, segment.summary.id, offset);
        if let Some((place, wanted_ms)) = places.0.get_mut(&key) {
            *wanted_ms = self.now_ms;
            return Ok(*place);
        }
        let place = find(segment, offset)?;
        // The last segment may yet get the record that it lacks.
        if places.0.len() < MAX_PLACES && (place.arrival_ms.is_some() || !is_last) {
            places.0.insert(key, (place, self.now_ms));
        }
        Ok(place)
    }

    /// Memory knows the place of an offset near the end, in a segment that has a record at every offset.
    fn recent_place(&self, segment: &Segment, offset: Offset) -> Option<Place> {
        let summary = &segment.summary;
        let batch = self.recent.partition_point(|(base, _)| *base <= offset).checked_sub(1)?;
        let before = Tally { records: (offset - summary.id.base) as u64, bytes: self.recent[batch].1 };
        let arrival = segment.recent_arrival(offset)?;
        (summary.records as i64 == summary.end - summary.id.base)
            .then_some(Place { before, arrival_ms: Some(Some(arrival.time_ms)) })
    }
}

/// Walks on from the index entry before the offset. Only a batch that compaction has thinned is opened.
fn find(segment: &Segment, offset: Offset) -> Result<Place> {
    let entry = segment.index_entry(|entry| entry.offset <= offset).map(|(_, entry)| entry);
    let (bytes, base, records) =
        entry.map_or((0, segment.summary.id.base, 0), |it| (it.position, it.offset, it.records_before));
    let (mut scanner, mut before) = (segment.scan_at(HOPPING, bytes, base), Tally { records, bytes });
    let mut first = None;
    while first.is_none()
        && let Some(header) = scanner.peek()?
    {
        let (base, end, count) = (header.base_offset, header.end_offset(), records_in(&header));
        if end <= offset {
            scanner.skip(&header);
            before = Tally { records: before.records + count, bytes: scanner.position };
        } else if count == 0 {
            scanner.skip(&header);
        } else if base >= offset || count as i64 == end - base {
            before.records += (offset - base).max(0) as u64;
            first = Some(base.max(offset));
        } else if let Some(batch) = scanner.next()? {
            for record in segment.records(&batch, &mut Vec::new())? {
                if record?.offset >= offset {
                    first = Some(offset);
                    break;
                }
                before.records += 1;
            }
        }
    }
    let arrival = first.map(|first| segment.arrival(first)).transpose()?;
    Ok(Place { before, arrival_ms: arrival.map(|known| known.map(|arrival| arrival.time_ms)) })
}
