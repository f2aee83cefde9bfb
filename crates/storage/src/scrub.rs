//! Reading a segment through, to find damage before a consumer does.
//!
//! A span is what lies between two index entries. They record its offsets and the checksum of its headers,
//! so each span can be judged, and replaced, without trusting its neighbours.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::ops::Range;

use rustix::io::Errno;
use tidelog_wire::Offset;
use tidelog_wire::batch::Batch;

use crate::chain::{self, Chain};
use crate::index::{self, IndexEntry};
use crate::scan::HOPPING;
use crate::segment::Segment;
use crate::{Damage, Error, File, Log, Result};

/// Well above the kernel's read-ahead, which would make the next step look as if it had been cached.
const STEP_BYTES: u64 = 4 << 20;

/// The start of a batch, or the end of a segment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Landmark {
    pub position: u64,
    pub offset: Offset,
    pub chain: Chain,
}

impl From<IndexEntry> for Landmark {
    fn from(entry: IndexEntry) -> Self {
        Self { position: entry.position, offset: entry.offset, chain: entry.chain_before }
    }
}

/// A span that is not as it was written.
#[derive(Clone, Debug)]
pub struct Flaw {
    pub damage: Damage,
    pub(crate) segment: Segment,
    pub(crate) era: u64,
    pub(crate) span: Range<Landmark>,
}

/// One segment as it stood. Use it without the log's lock.
#[derive(Debug)]
pub struct Scrub {
    pub(crate) segment: Segment,
    pub(crate) era: u64,
    log_start: Offset,
    /// From the start of the next span on. They are read at first use.
    landmarks: Option<VecDeque<Landmark>>,
}

impl Log {
    /// For the first segment that holds `from` or a later offset.
    pub fn scrub(&self, from: Offset) -> Option<Scrub> {
        let segment = self.segment_from(from).filter(|segment| segment.summary.size > 0)?.clone();
        Some(Scrub { segment, era: self.facts.era, log_start: self.start(), landmarks: None })
    }

    /// Whether the flaw matters still. A cut also changes a file under whoever is reading it.
    pub fn has(&self, flaw: &Flaw) -> bool {
        let id = self.segment_from(flaw.span.start.offset).map(|segment| segment.summary.id);
        flaw.era == self.facts.era
            && id == Some(flaw.segment.summary.id)
            && flaw.span.end.offset > self.start()
    }
}

impl Scrub {
    /// Where the next segment starts.
    pub fn end(&self) -> Offset {
        self.segment.summary.end
    }

    /// The batches of the next span, if they are sound.
    pub fn next_span(&mut self) -> Result<Option<Result<Vec<u8>, Box<Flaw>>>> {
        let landmarks = self.landmarks()?;
        let Some((from, &to)) = landmarks.pop_front().zip(landmarks.front()) else { return Ok(None) };
        let (segment, span) = (&self.segment, from..to);
        let (at, cause) = match read(segment, &span)? {
            None => (from, "it cannot be read, or is cut short"),
            Some(bytes) => match judge(&bytes, &span) {
                Ok(()) => return Ok(Some(Ok(bytes))),
                Err(fault) => fault,
            },
        };
        let path = segment.files.data.path().to_owned();
        let damage = Damage { path, position: at.position, offset: Some(at.offset), cause };
        Ok(Some(Err(Box::new(Flaw { damage, segment: segment.clone(), era: self.era, span }))))
    }

    /// Checks the next few megabytes and gives their size, which is zero at the end. It leaves the page cache
    /// as it found it, except that records which arrived before `old_ms` are read from the device in any case.
    pub fn step(&mut self, old_ms: i64, flaws: &mut Vec<Flaw>) -> Result<u64> {
        let (data, summary) = (self.segment.files.data.clone(), self.segment.summary);
        let position = |scrub: &mut Self| scrub.landmarks().map(|it| it.front().map(|next| next.position));
        let Some(start) = position(self)?.filter(|start| *start < summary.size) else { return Ok(0) };
        let range = start..summary.size.min(start + STEP_BYTES);
        if summary.last_arrival.time_ms < old_ms {
            data.uncache(range.clone());
        }
        let was_cached = data.is_cached(range.clone());
        if !was_cached {
            self.segment.distrust();
        }
        let mut reached = start;
        while reached < range.end {
            flaws.extend(self.next_span()?.and_then(Result::err).map(|flaw| *flaw));
            reached = position(self)?.unwrap_or(summary.size);
        }
        if !was_cached {
            data.uncache(start..reached);
        }
        Ok(reached - start)
    }

    fn landmarks(&mut self) -> Result<&mut VecDeque<Landmark>> {
        if self.landmarks.is_none() {
            let mut all = landmarks_of(&self.segment)?;
            let deleted = all.partition_point(|landmark| landmark.offset <= self.log_start);
            all.drain(..deleted.saturating_sub(1));
            self.landmarks = Some(all.into());
        }
        Ok(self.landmarks.get_or_insert_default())
    }
}

impl Flaw {
    pub fn offsets(&self) -> Range<Offset> {
        self.span.start.offset..self.span.end.offset
    }

    /// The span's batches that can be vouched for, and the offsets of the rest.
    pub fn salvage(&self) -> Result<(Vec<u8>, Vec<Range<Offset>>)> {
        let bytes = read(&self.segment, &self.span)?.unwrap_or_default();
        let Some(batches) = walk(&bytes, &self.span) else { return Ok((Vec::new(), vec![self.offsets()])) };
        let (sound, damaged): (Vec<_>, Vec<_>) = batches.into_iter().partition(Batch::checksum_holds);
        let lost = damaged.iter().map(|batch| batch.header.base_offset..batch.header.end_offset());
        Ok((sound.iter().flat_map(Batch::bytes).copied().collect(), lost.collect()))
    }
}

/// Whether the device, or the file system, has lost the bytes.
fn is_unreadable(error: &Error) -> bool {
    let Error::Io { cause, .. } = error else { return false };
    cause.kind() == ErrorKind::UnexpectedEof
        || matches!(Errno::from_io_error(cause), Some(Errno::IO | Errno::BADMSG))
}

/// All of a side file, or nothing if it is missing or unreadable.
pub(crate) fn read_unless_lost(file: &(dyn File + 'static)) -> Result<Vec<u8>> {
    match file.read_all() {
        Err(error) if error.is_not_found() || is_unreadable(&error) => Ok(Vec::new()),
        other => other,
    }
}

fn read(segment: &Segment, span: &Range<Landmark>) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    match segment.files.data.read_into(span.start.position..span.end.position, &mut bytes) {
        Err(error) if is_unreadable(&error) => Ok(None),
        other => other.map(|()| Some(bytes)),
    }
}

/// The batches, if their headers are those that the span had.
fn walk<'a>(bytes: &'a [u8], span: &Range<Landmark>) -> Option<Vec<Batch<'a>>> {
    let batches: Vec<_> = Batch::all(bytes).collect::<Result<_, _>>().ok()?;
    let size: u64 = batches.iter().map(|batch| batch.header.size as u64).sum();
    let chain = batches.iter().fold(span.start.chain, |chain, batch| chain.with(&batch.header));
    (size == span.end.position - span.start.position && chain == span.end.chain).then_some(batches)
}

/// Whether these are the very bytes that the span had. If not, says where and why.
pub(crate) fn judge(bytes: &[u8], span: &Range<Landmark>) -> Result<(), (Landmark, &'static str)> {
    let mut at = span.start;
    for batch in walk(bytes, span).ok_or((at, chain::BROKEN))? {
        at.offset = batch.header.base_offset;
        if !batch.checksum_holds() {
            return Err((at, "a batch does not match its checksum"));
        }
        at.position += batch.header.size as u64;
    }
    Ok(())
}

fn landmarks_of(segment: &Segment) -> Result<Vec<Landmark>> {
    let summary = &segment.summary;
    let saved = read_unless_lost(&*segment.files.index)?;
    let saved = saved.chunks_exact(index::ENTRY_BYTES).take(segment.saved_index_entries());
    let entries = saved.filter_map(IndexEntry::decode).chain(segment.unsaved_index.iter().copied());
    let inner =
        entries.map(Landmark::from).filter(|it| it.position < summary.size && it.offset < summary.end);

    let mut all = vec![Landmark { position: 0, offset: summary.id.base, chain: Chain::default() }];
    for next in inner.chain([Landmark { position: summary.size, offset: summary.end, chain: summary.chain }])
    {
        let last = all[all.len() - 1];
        if next.position > last.position && next.offset > last.offset {
            // Where the index is damaged, a span could be too large to hold in memory.
            let is_long = next.position - last.position > STEP_BYTES;
            all.extend(is_long.then(|| between(segment, last, next)).flatten().unwrap_or_default());
            all.push(next);
        }
    }
    Ok(all)
}

/// The index entries that belong between two others, if the headers there are sound.
fn between(segment: &Segment, from: Landmark, to: Landmark) -> Option<Vec<Landmark>> {
    let mut scanner = segment.scan_at(HOPPING, from.position, from.offset);
    let (mut found, mut chain) = (Vec::<Landmark>::new(), from.chain);
    while scanner.position < to.position {
        let header = scanner.peek().ok()??;
        if scanner.position - found.last().unwrap_or(&from).position >= index::INTERVAL_BYTES {
            found.push(Landmark { position: scanner.position, offset: header.base_offset, chain });
        }
        scanner.skip(&header);
        chain = chain.with(&header);
    }
    (scanner.position == to.position && chain == to.chain).then_some(found)
}
