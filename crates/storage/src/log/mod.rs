//! One partition's log, as it stands in memory.

mod admission;
mod append;
mod backlog;
mod copy;
mod read;
mod retention;
mod time;

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tidelog_wire::{LeaderEpoch, Offset, ProducerId};

use admission::Admissions;
pub use admission::Ticket;
pub use append::{Appended, RollPolicy};
use backlog::Places;
pub use backlog::{Backlog, Gauge};
pub(crate) use copy::filler;
pub use copy::{Annotations, Copied, Excerpt};
pub use read::{Read, ReadLimits, Seek, Slice};
pub use retention::RetentionPolicy;
pub use time::{Found, TimeSearch};

use crate::Producer;
use crate::segment::Segment;
use crate::state::Facts;

/// A log that was never written to has no files.
#[derive(Debug)]
pub struct Log {
    pub(crate) dir: Arc<Path>,
    pub(crate) facts: Facts,
    /// Each starts where the one before ends. Only the last may be empty.
    pub(crate) segments: Vec<Segment>,
    /// Dropped from the log, but named by the saved state until the next checkpoint.
    pub(crate) obsolete: Vec<Segment>,
    /// The last segment takes no more batches.
    pub(crate) sealed: bool,
    /// The offsets and positions of the last segment's newest batches, which serve readers at the end.
    pub(crate) recent: VecDeque<(Offset, u64)>,
    pub(crate) synced: Offset,
    /// Counts changes, so that a checkpoint can tell whether it is still current.
    pub(crate) revision: u64,
    pub(crate) saved_revision: u64,
    admissions: Admissions,
    places: OnceLock<Arc<Mutex<Places>>>,
}

impl Log {
    pub(crate) fn new(dir: Arc<Path>, facts: Facts, segments: Vec<Segment>) -> Self {
        Self {
            dir,
            synced: facts.end,
            facts,
            segments,
            obsolete: Vec::new(),
            sealed: false,
            recent: VecDeque::new(),
            revision: 0,
            saved_revision: 0,
            admissions: Admissions::default(),
            places: OnceLock::new(),
        }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn start(&self) -> Offset {
        self.facts.start
    }

    /// The offset that the next record will get.
    pub fn end(&self) -> Offset {
        self.facts.end
    }

    /// Everything below this survives a power cut.
    pub fn synced(&self) -> Offset {
        self.synced
    }

    /// The high watermark. The log only keeps it: the caller decides it.
    pub fn committed(&self) -> Offset {
        self.facts.committed
    }

    /// The last stable offset: below it, every transaction has ended and its marker is committed.
    pub fn stable(&self) -> Offset {
        let Facts { start, committed, transactions, .. } = &self.facts;
        transactions.first_unstable().map_or(*committed, |first| first.max(*start).min(*committed))
    }

    /// From here to the end there are only transaction markers and aborted records.
    pub fn records_end(&self) -> Offset {
        self.facts.transactions.records_end()
    }

    /// The same for what has been deleted: from here to the start, no reader has lost anything.
    pub fn deleted_records_end(&self) -> Offset {
        self.facts.deleted_records_end
    }

    /// Raises the high watermark, up to the log's end. Says whether it moved.
    pub fn commit(&mut self, below: Offset) -> bool {
        let below = below.min(self.facts.end);
        let moves = below > self.facts.committed;
        if moves {
            self.facts.committed = below;
            self.facts.transactions.settle(below);
            self.revision += 1;
        }
        moves
    }

    /// Everything below this has been compacted at least once.
    pub fn compacted(&self) -> Offset {
        self.facts.cleaned.below
    }

    /// Where the files begin. Deleting records within a segment leaves this before [`Self::start`].
    pub fn floor(&self) -> Offset {
        self.segments.first().map_or(self.facts.end, |first| first.summary.id.base)
    }

    /// Whether a checkpoint has nothing to do.
    pub(crate) fn is_saved(&self) -> bool {
        self.revision == self.saved_revision
    }

    pub fn size_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.summary.size).sum()
    }

    pub fn producers(&self) -> &[Producer] {
        self.facts.producers.all()
    }

    pub fn producer(&self, id: ProducerId) -> Option<&Producer> {
        self.facts.producers.get(id)
    }

    pub fn begin_epoch(&mut self, epoch: LeaderEpoch) {
        self.facts.epochs.begin(epoch, self.facts.end);
        self.admissions = Admissions::under(epoch);
    }

    pub fn epoch_at(&self, offset: Offset) -> LeaderEpoch {
        self.facts.epochs.at(offset)
    }

    /// The epoch of the last batch, even if that has been deleted.
    pub fn last_epoch(&self) -> LeaderEpoch {
        self.epoch_at(self.facts.end + -1)
    }

    /// The largest epoch of this log up to `epoch`, and where it ends.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.facts.epochs.end_of(epoch, self.facts.end)
    }

    /// Whether there are arrival times that the journal has not been given.
    pub fn has_new_arrivals(&self) -> bool {
        self.segments.last().is_some_and(|last| !last.unjournaled_arrivals().is_empty())
    }

    /// The first segment that holds `offset` or a later one.
    pub(crate) fn segment_from(&self, offset: Offset) -> Option<&Segment> {
        self.segments.get(self.segments.partition_point(|segment| segment.summary.end <= offset))
    }

    /// The segment that takes appends, if there is one.
    pub(crate) fn active(&self) -> Option<&Segment> {
        self.segments.last().filter(|last| !self.sealed && !last.summary.id.is_compacted())
    }

    /// The segments, obsolete ones too, that hold bytes which are not yet durable. Oldest first.
    pub(crate) fn unsynced(&mut self) -> impl Iterator<Item = &mut Segment> {
        let first = self.segments.partition_point(|segment| segment.summary.end <= self.synced);
        let candidates = self.obsolete.iter_mut().chain(&mut self.segments[first..]);
        candidates.filter(|segment| segment.synced_size < segment.summary.size)
    }
}
