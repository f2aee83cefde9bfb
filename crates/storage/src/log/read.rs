//! Finding the bytes for a fetch. They are found, not read: the caller sends them from the file.

use std::ops::Range;
use std::sync::Arc;

use tidelog_wire::Offset;
use tidelog_wire::batch::BatchHeader;

use super::Log;
use crate::scan::{HOPPING, STREAMING};
use crate::segment::Segment;
use crate::{File, Result};

#[derive(Clone, Copy, Debug)]
pub struct ReadLimits {
    /// No batch that reaches past this is read. A high watermark can lie inside one that fills a gap, since the
    /// replica that set it may still have the batches that were there.
    pub below: Offset,
    pub max_bytes: usize,
    /// Give the first batch even if it is larger than `max_bytes`.
    pub at_least_one: bool,
}

/// Whole batches of one segment, possibly none.
#[derive(Clone, Debug)]
pub struct Slice {
    pub file: Arc<dyn File>,
    pub range: Range<u64>,
    /// Where the next read would start.
    pub end: Offset,
}

impl Slice {
    pub fn size(&self) -> usize {
        (self.range.end - self.range.start) as usize
    }
}

#[derive(Debug)]
pub enum Read {
    Nothing,
    /// Just written, so still in memory.
    Ready(Slice),
    /// May need the device: resolve it without the log's lock, where blocking does no harm.
    Cold(Box<Seek>),
}

impl Read {
    pub fn resolve(self) -> Result<Option<Slice>> {
        match self {
            Self::Nothing => Ok(None),
            Self::Ready(slice) => Ok(Some(slice)),
            Self::Cold(seek) => seek.resolve(),
        }
    }
}

#[derive(Debug)]
pub struct Seek {
    segment: Segment,
    from: Offset,
    limits: ReadLimits,
}

impl Log {
    /// The batches from the one that holds `from`, or else the next after it.
    pub fn read(&self, from: Offset, limits: ReadLimits) -> Read {
        let Some(segment) = self.segment_from(from).filter(|_| from < limits.below) else {
            return Read::Nothing;
        };
        let first = self.recent.partition_point(|(offset, _)| *offset <= from);
        let Some(&(_, start)) = first.checked_sub(1).map(|first| &self.recent[first]) else {
            return Read::Cold(Box::new(Seek { segment: segment.clone(), from, limits }));
        };

        let ends = self.recent.range(first..).copied().chain([(segment.summary.end, segment.summary.size)]);
        let (mut reached, mut end) = (from, start);
        for (offset, position) in ends {
            if offset > limits.below && end == start {
                return Read::Nothing;
            }
            let fits = position - start <= limits.max_bytes as u64 || limits.at_least_one && end == start;
            if offset > limits.below || !fits {
                break;
            }
            (reached, end) = (offset, position);
        }
        Read::Ready(Slice { file: segment.files.data.clone(), range: start..end, end: reached })
    }
}

impl Seek {
    /// Finds the batches and brings them into the page cache.
    ///
    /// Bytes that come from the device, or from before this process, are checked first, so that damage is
    /// never served. The batches before a damaged one still are, or for a damaged header those before
    /// the index entry in front of it.
    fn resolve(self) -> Result<Option<Slice>> {
        let Self { segment, from, limits } = &self;
        let mut scanner = segment.scan(HOPPING, |entry| entry.offset <= *from);
        let first = scanner.skip_while(|header, _| header.end_offset() <= *from)?;
        let first = first.ok_or_else(|| scanner.damage("the segment ends before its last offset"))?;
        let start = scanner.position;
        let allowed = if limits.at_least_one { limits.max_bytes.max(first.size) } else { limits.max_bytes };
        let last_position = (start + allowed as u64).min(segment.summary.size);
        let wanted =
            |header: &BatchHeader, end: u64| header.end_offset() <= limits.below && end <= last_position;

        let file = segment.files.data.clone();
        let (end, next) = if segment.is_trusted(start..last_position) {
            let mut scanner = segment
                .scan(HOPPING, |entry| entry.offset <= limits.below && entry.position <= last_position);
            let next = scanner.skip_while(wanted)?.map(|header| header.base_offset);
            (scanner.position.max(start), next.unwrap_or(segment.summary.end))
        } else {
            let sound = segment.sound_headers(*from, last_position)?;
            self.check(start, first.base_offset, allowed, |header, end| end <= sound && wanted(header, end))?
        };
        Ok((first.end_offset() <= limits.below).then_some(Slice { file, range: start..end, end: next }))
    }

    /// Gives the position and the offset after the sound batches that are wanted.
    fn check(
        &self,
        start: u64,
        mut offset: Offset,
        allowed: usize,
        wanted: impl Fn(&BatchHeader, u64) -> bool,
    ) -> Result<(u64, Offset)> {
        let mut scanner = self.segment.scan_at(allowed.min(STREAMING), start, offset);
        loop {
            let position = scanner.position;
            let step = match scanner.peek() {
                Ok(Some(header)) if wanted(&header, position + header.size as u64) => {
                    scanner.next().map(|_| header.end_offset())
                }
                Ok(_) => return Ok((position, offset)),
                Err(error) => Err(error),
            };
            match step {
                Ok(end) => offset = end,
                Err(error) if position == start => return Err(error),
                Err(_) => return Ok((position, offset)),
            }
        }
    }
}
