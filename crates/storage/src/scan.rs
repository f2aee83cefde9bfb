//! Walks the batches of a segment file, trusting nothing in it.

use std::ops::Range;

use tidelog_wire::batch::{Batch, BatchHeader, HEADER_BYTES};
use tidelog_wire::{LeaderEpoch, Offset};

use crate::{Damage, Error, File, Result};

/// How far to read ahead when most batches are skipped, and when all are read.
pub(crate) const HOPPING: usize = 4 << 10;
pub(crate) const STREAMING: usize = 256 << 10;

/// Buffered reads of a file's first `size` bytes.
pub(crate) struct Window<'a> {
    pub file: &'a dyn File,
    pub size: u64,
    read_ahead: usize,
    buffer: Vec<u8>,
    held: Range<u64>,
}

impl<'a> Window<'a> {
    pub fn new(file: &'a dyn File, size: u64, read_ahead: usize) -> Self {
        Self { file, size, read_ahead, buffer: Vec::new(), held: 0..0 }
    }

    /// `None` if the bytes would pass the end.
    pub fn get(&mut self, position: u64, length: usize) -> Result<Option<&[u8]>> {
        let end = position + length as u64;
        if end > self.size {
            return Ok(None);
        }
        if position < self.held.start || end > self.held.end {
            let wanted = length.max(self.read_ahead).min((self.size - position) as usize);
            self.buffer.resize(wanted.max(self.buffer.len()), 0);
            self.held = 0..0;
            self.file.read_at(position, &mut self.buffer[..wanted])?;
            self.held = position..position + wanted as u64;
        }
        Ok(Some(&self.buffer[(position - self.held.start) as usize..][..length]))
    }
}

pub(crate) struct Scanner<'a> {
    window: Window<'a>,
    pub position: u64,
    offset: Offset,
    epoch: LeaderEpoch,
    /// Only compaction leaves gaps.
    allow_gaps: bool,
}

impl<'a> Scanner<'a> {
    /// Starts at the batch at `position`, which holds `offset`.
    pub fn new(window: Window<'a>, position: u64, offset: Offset, allow_gaps: bool) -> Self {
        Self { window, position, offset, epoch: LeaderEpoch(0), allow_gaps }
    }

    /// The next header. The checksum omits offset, length and epoch, so their continuity is checked here.
    pub fn peek(&mut self) -> Result<Option<BatchHeader>> {
        if self.position >= self.window.size {
            return Ok(None);
        }
        let bytes = self.window.get(self.position, HEADER_BYTES)?.and_then(|bytes| bytes.first_chunk());
        let cause = match bytes.map(BatchHeader::parse) {
            None => "the file ends inside a batch",
            Some(Err(malformed)) => malformed.0,
            Some(Ok(header)) if self.position + header.size as u64 > self.window.size => {
                "the file ends inside a batch"
            }
            Some(Ok(header)) if !self.follows(&header) => "a batch does not follow from the one before it",
            Some(Ok(header)) => return Ok(Some(header)),
        };
        Err(self.damage(cause))
    }

    fn follows(&self, header: &BatchHeader) -> bool {
        let placed = header.base_offset == self.offset || self.allow_gaps && header.base_offset > self.offset;
        placed && header.last_offset_delta >= 0 && header.leader_epoch >= self.epoch
    }

    /// Steps over the batch that `peek` gave.
    pub fn skip(&mut self, header: &BatchHeader) {
        self.position += header.size as u64;
        (self.offset, self.epoch) = (header.end_offset(), header.leader_epoch);
    }

    /// Steps over batches while they pass the test, which is also given the position after each.
    pub fn skip_while(&mut self, passes: impl Fn(&BatchHeader, u64) -> bool) -> Result<Option<BatchHeader>> {
        while let Some(header) = self.peek()? {
            if !passes(&header, self.position + header.size as u64) {
                return Ok(Some(header));
            }
            self.skip(&header);
        }
        Ok(None)
    }

    /// The next batch, checked against its checksum.
    pub fn next(&mut self) -> Result<Option<Batch<'_>>> {
        let Some(header) = self.peek()? else { return Ok(None) };
        let position = self.position;
        if !self.batch_at(position, header.size)?.is_some_and(|batch| batch.checksum_holds()) {
            return Err(self.damage("a batch does not match its checksum"));
        }
        self.skip(&header);
        self.batch_at(position, header.size)
    }

    fn batch_at(&mut self, position: u64, size: usize) -> Result<Option<Batch<'_>>> {
        Ok(self.window.get(position, size)?.and_then(|bytes| Batch::first(bytes).ok()?))
    }

    pub fn damage(&self, cause: &'static str) -> Error {
        let path = self.window.file.path().to_owned();
        Damage { path, position: self.position, offset: Some(self.offset), cause }.into()
    }
}
