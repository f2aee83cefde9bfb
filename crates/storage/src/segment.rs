//! One segment: a file of batches, with its index and arrival times beside it.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};
use tidelog_wire::Offset;
use tidelog_wire::batch::{Batch, BatchHeader, Record};

use crate::aborted::{Aborted, AbortedSummary};
use crate::arrivals::{self, Arrival};
use crate::chain::{self, Chain};
use crate::index::{self, IndexEntry};
use crate::names::{self, SegmentId};
use crate::scan::{HOPPING, Scanner, Window};
use crate::{Damage, Disk, File, Result};

/// All that a start needs to know of a segment without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub id: SegmentId,
    pub end: Offset,
    pub size: u64,
    pub records: u64,
    /// From here to `end` there are only markers and aborted records. It may lie before the segment.
    pub records_end: Offset,
    pub aborted: AbortedSummary,
    pub chain: Chain,
    pub first_timestamp: i64,
    pub max_timestamp: i64,
    pub first_arrival_ms: i64,
    pub last_arrival: Arrival,
    pub arrival_entries: usize,
    pub index_entries: usize,
    pub last_indexed_position: u64,
}

impl Summary {
    pub fn empty(id: SegmentId) -> Self {
        Self {
            id,
            end: id.base,
            size: 0,
            records: 0,
            records_end: id.base,
            aborted: AbortedSummary::default(),
            chain: Chain::default(),
            first_timestamp: i64::MIN,
            max_timestamp: i64::MIN,
            first_arrival_ms: 0,
            last_arrival: Arrival { offset: id.base, time_ms: 0 },
            arrival_entries: 0,
            index_entries: 0,
            last_indexed_position: 0,
        }
    }

    /// The time that retention goes by. As in Kafka, records without timestamps count from their arrival.
    pub fn newest_ms(&self) -> i64 {
        if self.max_timestamp >= 0 { self.max_timestamp } else { self.last_arrival.time_ms }
    }

    pub fn oldest_ms(&self) -> i64 {
        if self.first_timestamp >= 0 { self.first_timestamp } else { self.first_arrival_ms }
    }
}

/// What a batch adds to the totals from which backlogs are worked out.
pub(crate) fn records_in(header: &BatchHeader) -> u64 {
    if header.is_control() { 0 } else { header.record_count.unsigned_abs().into() }
}

#[derive(Debug)]
pub(crate) struct SegmentFiles {
    pub data: Arc<dyn File>,
    pub index: Arc<dyn File>,
    pub arrivals: Arc<dyn File>,
    pub aborted: Arc<dyn File>,
    /// This process wrote the data from here on, and has not seen it leave the page cache since.
    trusted_from: AtomicU64,
}

/// A clone is cheap and is a snapshot, which can be read without the log's lock.
#[derive(Clone, Debug)]
pub(crate) struct Segment {
    pub summary: Summary,
    pub files: Arc<SegmentFiles>,
    /// The newest entries, which reach their files at the next checkpoint.
    pub unsaved_index: Arc<Vec<IndexEntry>>,
    pub unsaved_arrivals: Arc<Vec<Arrival>>,
    pub unsaved_aborted: Arc<Vec<Aborted>>,
    /// How many arrival entries are in their file or in the journal.
    pub journaled_arrivals: usize,
    /// How many bytes are durable, here or in the journal.
    pub synced_size: u64,
    /// How many bytes the last checkpoint covers.
    pub saved_size: u64,
    /// Whether the data file's name is durable.
    pub linked: bool,
}

impl Segment {
    /// A segment of which `summary` is already saved.
    pub fn open(disk: &dyn Disk, dir: &Path, summary: Summary) -> Self {
        Self::around(disk, dir, summary, disk.open(&summary.id.path(dir, names::DATA)))
    }

    pub fn create(disk: &dyn Disk, dir: &Path, id: SegmentId) -> Result<Self> {
        Ok(Self::around(disk, dir, Summary::empty(id), disk.create(&id.path(dir, names::DATA))?))
    }

    fn around(disk: &dyn Disk, dir: &Path, summary: Summary, data: Arc<dyn File>) -> Self {
        let beside = |extension| disk.open(&summary.id.path(dir, extension));
        Self {
            summary,
            files: Arc::new(SegmentFiles {
                data,
                index: beside(names::INDEX),
                arrivals: beside(names::ARRIVALS),
                aborted: beside(names::ABORTED),
                trusted_from: summary.size.into(),
            }),
            unsaved_index: Arc::default(),
            unsaved_arrivals: Arc::default(),
            unsaved_aborted: Arc::default(),
            journaled_arrivals: summary.arrival_entries,
            synced_size: summary.size,
            saved_size: summary.size,
            linked: summary.size > 0,
        }
    }

    /// This segment as it enters a log in place of others. Those keep the records durable until the checkpoint
    /// that commits the swap, so it needs no sync before that.
    pub fn as_replacement(&self) -> Self {
        Self {
            synced_size: self.summary.size,
            journaled_arrivals: self.summary.arrival_entries,
            ..self.clone()
        }
    }

    /// Removes the files. Readers that still hold the data file can finish.
    pub fn remove(&self, disk: &dyn Disk) -> Result<()> {
        self.files.data.pin();
        if self.saved_aborted_entries() > 0 {
            self.files.aborted.pin();
        }
        [&self.files.index, &self.files.arrivals, &self.files.aborted, &self.files.data]
            .iter()
            .try_for_each(|file| disk.remove(file.path()))
    }

    /// Accounts for a batch that now ends the file.
    pub fn note_batch(&mut self, header: &BatchHeader) {
        let summary = &mut self.summary;
        if summary.size == 0 {
            summary.first_timestamp = header.max_timestamp;
        } else if summary.size - summary.last_indexed_position >= index::INTERVAL_BYTES {
            Arc::make_mut(&mut self.unsaved_index).push(IndexEntry {
                offset: header.base_offset,
                position: summary.size,
                max_timestamp_before: summary.max_timestamp,
                records_before: summary.records,
                chain_before: summary.chain,
            });
            summary.index_entries += 1;
            summary.last_indexed_position = summary.size;
        }
        summary.end = header.end_offset();
        summary.chain = summary.chain.with(header);
        summary.size += header.size as u64;
        summary.records += records_in(header);
        if records_in(header) > 0 {
            summary.records_end = summary.end;
        }
        summary.max_timestamp = summary.max_timestamp.max(header.max_timestamp);
    }

    /// Keeps the time unless the last entry covers it.
    pub fn note_arrival(&mut self, arrival: Arrival) {
        let apart_ms = arrival.time_ms.abs_diff(self.summary.last_arrival.time_ms);
        if self.summary.arrival_entries == 0 || apart_ms >= arrivals::INTERVAL_MS {
            self.inherit_arrival(arrival);
        }
    }

    /// Keeps another segment's entry. It already stands for a whole second, so only its like can cover it.
    pub fn inherit_arrival(&mut self, arrival: Arrival) {
        let summary = &mut self.summary;
        if summary.arrival_entries == 0 {
            summary.first_arrival_ms = arrival.time_ms;
        } else if arrival.time_ms == summary.last_arrival.time_ms {
            return;
        }
        summary.last_arrival = arrival;
        summary.arrival_entries += 1;
        Arc::make_mut(&mut self.unsaved_arrivals).push(arrival);
    }

    pub fn saved_index_entries(&self) -> usize {
        self.summary.index_entries - self.unsaved_index.len()
    }

    pub fn saved_arrival_entries(&self) -> usize {
        self.summary.arrival_entries - self.unsaved_arrivals.len()
    }

    pub fn unjournaled_arrivals(&self) -> &[Arrival] {
        &self.unsaved_arrivals[self.journaled_arrivals - self.saved_arrival_entries()..]
    }

    /// Every arrival time that can still be read.
    pub fn arrivals(&self) -> Result<Vec<Arrival>> {
        let mut bytes = match self.files.arrivals.read_all() {
            Err(error) if error.is_not_found() => Vec::new(),
            other => other?,
        };
        bytes.truncate(self.saved_arrival_entries() * arrivals::ENTRY_BYTES);
        Ok(Arrival::decode_all(&bytes).chain(self.unsaved_arrivals.iter().copied()).collect())
    }

    /// The arrival time that covers an offset.
    pub fn arrival(&self, offset: Offset) -> Result<Option<Arrival>> {
        let saved = || Arrival::search(&*self.files.arrivals, self.saved_arrival_entries(), offset);
        match self.recent_arrival(offset).or_else(saved) {
            None => Ok(Arrival::covering(&self.arrivals()?, offset)),
            found => Ok(found),
        }
    }

    /// The same, if memory holds it.
    pub fn recent_arrival(&self, offset: Offset) -> Option<Arrival> {
        let last = self.summary.last_arrival;
        let covers = self.summary.arrival_entries > 0 && last.offset <= offset;
        if covers { Some(last) } else { Arrival::covering(&self.unsaved_arrivals, offset) }
    }

    /// The arrival times from an offset on, if memory holds them.
    pub fn recent_arrivals(&self, from: Offset) -> Option<Vec<Arrival>> {
        if self.summary.last_arrival.offset <= from {
            return Some(vec![self.summary.last_arrival]);
        }
        let covering =
            self.unsaved_arrivals.partition_point(|arrival| arrival.offset <= from).checked_sub(1)?;
        Some(self.unsaved_arrivals[covering..].to_vec())
    }

    /// The last index entry that passes `before_target`, and how many there are up to and with it.
    pub fn index_entry(&self, before_target: impl Fn(&IndexEntry) -> bool) -> Option<(usize, IndexEntry)> {
        match self.unsaved_index.partition_point(&before_target) {
            0 => IndexEntry::search(&*self.files.index, self.saved_index_entries(), before_target),
            count => Some((self.saved_index_entries() + count, self.unsaved_index[count - 1])),
        }
    }

    /// Scans from the last index entry that passes `before_target`, or else from the start.
    pub fn scan(&self, read_ahead: usize, before_target: impl Fn(&IndexEntry) -> bool) -> Scanner<'_> {
        let (position, offset) = match self.index_entry(before_target) {
            Some((_, entry)) => (entry.position, entry.offset),
            None => (0, self.summary.id.base),
        };
        self.scan_at(read_ahead, position, offset)
    }

    /// Whether these bytes need no checking. Ask before reading any: a read brings them and their neighbours
    /// back from the device, after which they would look as if they had never left.
    pub fn is_trusted(&self, range: Range<u64>) -> bool {
        let trusted_from = &self.files.trusted_from;
        if trusted_from.load(Ordering::SeqCst) < self.summary.size
            && !self.files.data.is_cached(range.clone())
        {
            self.distrust();
        }
        range.start >= trusted_from.load(Ordering::SeqCst)
    }

    /// Has all that it holds so far checked when it is read.
    pub fn distrust(&self) {
        self.files.trusted_from.fetch_max(self.summary.size, Ordering::SeqCst);
    }

    pub fn scan_at(&self, read_ahead: usize, position: u64, offset: Offset) -> Scanner<'_> {
        self.is_trusted(position..self.summary.size.min(position + index::INTERVAL_BYTES));
        let window = Window::new(&*self.files.data, self.summary.size, read_ahead);
        Scanner::new(window, position, offset, self.summary.id.is_compacted())
    }

    /// How far the headers are known to be sound, from the index entry before `from` to `position` if all are.
    /// It is an error if that is not past `from`.
    pub fn sound_headers(&self, from: Offset, position: u64) -> Result<u64> {
        let entry = self.index_entry(|entry| entry.offset <= from).map(|(_, entry)| entry);
        let (mut sound, mut offset, mut chain) = entry
            .map_or((0, self.summary.id.base, Chain::default()), |it| {
                (it.position, it.offset, it.chain_before)
            });
        let mut scanner = self.scan_at(HOPPING, sound, offset);
        while sound < position || offset <= from {
            let header = match scanner.peek() {
                Ok(Some(header)) => header,
                Err(error) if offset <= from => return Err(error),
                _ => break,
            };
            scanner.skip(&header);
            chain = chain.with(&header);
            let reached = scanner.position;
            let recorded = if reached == self.summary.size {
                Some((self.summary.end, self.summary.chain))
            } else if reached - sound >= index::INTERVAL_BYTES {
                let entry = self.index_entry(|entry| entry.position <= reached);
                entry.filter(|(_, it)| it.position == reached).map(|(_, it)| (it.offset, it.chain_before))
            } else {
                None
            };
            match recorded {
                Some((next, recorded)) if recorded == chain => (sound, offset) = (reached, next),
                Some(_) if offset <= from => {
                    return Err(self.scan_at(0, sound, offset).damage(chain::BROKEN));
                }
                Some(_) => break,
                None => {}
            }
        }
        Ok(sound)
    }

    /// Checks every header, so that what is copied from here does not get a fresh checksum for old damage.
    pub fn check_headers(&self) -> Result<()> {
        let mut scanner = self.scan_at(HOPPING, 0, self.summary.id.base);
        let mut chain = Chain::default();
        while let Some(header) = scanner.peek()? {
            scanner.skip(&header);
            chain = chain.with(&header);
        }
        let broken = || self.scan_at(0, 0, self.summary.id.base).damage(chain::BROKEN);
        if chain == self.summary.chain { Ok(()) } else { Err(broken()) }
    }

    /// The records of one of this segment's batches.
    pub fn records<'a>(
        &self,
        batch: &Batch<'a>,
        scratch: &'a mut Vec<u8>,
    ) -> Result<impl Iterator<Item = Result<Record<'a>>>> {
        let offset = Some(batch.header.base_offset);
        let damage = move || {
            let path = self.files.data.path().to_owned();
            Damage { path, position: 0, offset, cause: "the records of a batch cannot be read" }.into()
        };
        match batch.records(scratch) {
            Ok(records) => Ok(records.map(move |record| record.map_err(|_| damage()))),
            Err(_) => Err(damage()),
        }
    }
}
