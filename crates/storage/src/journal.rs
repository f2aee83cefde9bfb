//! The node-wide journal, which lets one sync cover the small writes of any number of partitions.
//!
//! It also carries each log's synced-up-to mark and newest arrival times. A checkpoint moves all of that
//! into the logs' own files, after which the journal's older files are deleted.
//!
//! A frame is: magic, checksum of the rest, its own position, how much of the file was synced when it was
//! written, the sizes of its entry and its data, the entry, the data. Zeros may follow the last frame.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidelog_wire::batch::crc32c;
use tidelog_wire::{Malformed, Offset, Reader};

use crate::arrivals::Arrival;
use crate::chain::Chain;
use crate::scan::{STREAMING, Window};
use crate::{Damage, Disk, File, Result, Syncable};

const MAGIC: &[u8; 4] = b"TLJ1";
const CHECKSUMMED_FROM: usize = 8;
const HEADER_BYTES: usize = 32;
const WRITE_AT_BYTES: usize = 256 << 10;
/// Syncing a file that has grown also writes its inode, which makes a small sync half as dear again. So small
/// writes go over zeros that were written ahead. For larger ones, writing twice would cost more.
const MAX_ZEROS_AHEAD: usize = 64 << 10;
const SMALL_WRITE_BYTES: usize = 4 << 10;
/// Only a start reads the journal, so it leaves the page cache to the logs, in steps of this size.
const UNCACHE_BYTES: u64 = 2 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Entry<'a> {
    /// The name of the log's directory.
    pub log: &'a str,
    pub era: u64,
    pub arrivals: Vec<Arrival>,
    /// With this frame, the log is durable below here.
    pub synced: Offset,
    /// The chain of the segment that reaches `synced`, at that point.
    pub chain: Option<Chain>,
    /// The segment and position that the frame's data belongs at, if it has any.
    pub place: Option<(Offset, u64)>,
}

#[derive(Debug)]
pub(crate) struct Journal {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    number: u64,
    /// Made on first use, so that an idle node writes nothing.
    file: Option<Arc<dyn File>>,
    size: u64,
    synced_size: u64,
    /// With the zeros after the frames.
    file_size: u64,
    buffer: Vec<u8>,
}

impl Journal {
    /// Writes will go to a new file after those in `dir`.
    pub fn open(disk: Arc<dyn Disk>, dir: PathBuf) -> Result<Self> {
        let number = numbers(&*disk, &dir)?.last().map_or(0, |last| last + 1);
        Ok(Self { disk, dir, number, file: None, size: 0, synced_size: 0, file_size: 0, buffer: Vec::new() })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Queues a frame, copying its data from a range of a segment.
    pub fn add(&mut self, entry: &Entry<'_>, data: Option<(&Arc<dyn File>, Range<u64>)>) -> Result<()> {
        let start = self.buffer.len();
        self.buffer.resize(start + HEADER_BYTES, 0);
        postcard::to_io(entry, &mut self.buffer).expect("plain data serialises");
        let data_start = self.buffer.len();
        if let Some((file, range)) = data {
            file.read_into(range, &mut self.buffer).inspect_err(|_| self.buffer.truncate(start))?;
        }

        let sizes = [data_start - start - HEADER_BYTES, self.buffer.len() - data_start];
        let frame = &mut self.buffer[start..];
        frame[..4].copy_from_slice(MAGIC);
        frame[8..16].copy_from_slice(&(self.size + start as u64).to_be_bytes());
        frame[16..24].copy_from_slice(&self.synced_size.to_be_bytes());
        frame[24..32].copy_from_slice(sizes.map(|size| (size as u32).to_be_bytes()).as_flattened());
        let crc = crc32c(&frame[CHECKSUMMED_FROM..]);
        frame[4..8].copy_from_slice(&crc.to_be_bytes());
        if self.buffer.len() >= WRITE_AT_BYTES { self.write() } else { Ok(()) }
    }

    /// Writes the queued frames. If that fails they are dropped, and the next ones take their place.
    pub fn write(&mut self) -> Result<()> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        let end = self.size + self.buffer.len() as u64;
        if end > self.file_size && self.buffer.len() <= SMALL_WRITE_BYTES {
            // In step with the file, so that a journal that is hardly used stays small.
            self.buffer.resize(self.buffer.len() + MAX_ZEROS_AHEAD.min(self.size as usize), 0);
        }
        let written = self.file().and_then(|file| file.write(self.size, &self.buffer));
        if written.is_ok() {
            self.file_size = self.file_size.max(self.size + self.buffer.len() as u64);
            self.size = end;
        }
        self.buffer.clear();
        written
    }

    fn file(&mut self) -> Result<Arc<dyn File>> {
        if let Some(file) = &self.file {
            return Ok(file.clone());
        }
        let file = self.disk.create(&path(&self.dir, self.number))?;
        file.pin();
        self.disk.sync(&[Syncable::Dir(self.dir.clone())])?;
        Ok(self.file.insert(file).clone())
    }

    /// Syncs the frames so far, side by side with `others`.
    pub fn sync_with(&mut self, mut others: Vec<Syncable>) -> Result<()> {
        self.write()?;
        others.extend(self.file.clone().map(Syncable::File));
        self.disk.sync(&others)?;
        let [from, to] = [self.synced_size, self.size].map(|size| size - size % UNCACHE_BYTES);
        self.file.iter().filter(|_| from < to).for_each(|file| file.uncache(from..to));
        self.synced_size = self.size;
        Ok(())
    }

    /// Moves on to a new file, and gives the number of the first file that is still needed after a
    /// checkpoint of every log.
    pub fn rotate(&mut self) -> u64 {
        if self.file.take().is_some() {
            (self.number, self.size, self.synced_size, self.file_size) = (self.number + 1, 0, 0, 0);
            self.buffer = Vec::new();
        }
        self.number
    }
}

fn path(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("{number:020}.journal"))
}

fn numbers(disk: &dyn Disk, dir: &Path) -> Result<Vec<u64>> {
    Ok(disk.list(dir)?.iter().filter_map(|name| name.strip_suffix(".journal")?.parse().ok()).collect())
}

pub(crate) fn remove_before(disk: &dyn Disk, dir: &Path, needed: u64) -> Result<()> {
    let mut old = numbers(disk, dir)?;
    old.retain(|number| *number < needed);
    if old.is_empty() {
        return Ok(());
    }
    old.into_iter().try_for_each(|number| disk.remove(&path(dir, number)))?;
    disk.sync(&[Syncable::Dir(dir.to_owned())])
}

/// Shows every frame of every file to `visit`, in order, up to each file's torn tail.
pub(crate) fn replay(
    disk: &dyn Disk,
    dir: &Path,
    mut visit: impl FnMut(Entry<'_>, &[u8]) -> Result<()>,
) -> Result<()> {
    for number in numbers(disk, dir)? {
        let file = disk.open(&path(dir, number));
        let mut window = Window::new(&*file, file.size()?, STREAMING);
        let mut position = 0;
        while let Some(frame) = Frame::read(&mut window, position)? {
            position += frame.size as u64;
            visit(frame.entry, frame.data)?;
        }
        // A later frame that knows these bytes as synced proves that this is no torn tail.
        for later in position + 1..window.size {
            if Frame::read(&mut window, later)?.is_some_and(|frame| frame.synced_size > position) {
                let cause = "a frame that had been synced does not match its checksum";
                return Err(Damage { path: file.path().to_owned(), position, offset: None, cause }.into());
            }
        }
    }
    Ok(())
}

struct Frame<'a> {
    size: usize,
    synced_size: u64,
    entry: Entry<'a>,
    data: &'a [u8],
}

impl<'a> Frame<'a> {
    fn read(window: &'a mut Window<'_>, position: u64) -> Result<Option<Self>> {
        let header = window.get(position, HEADER_BYTES)?.and_then(|header| header.strip_prefix(MAGIC));
        let fields = |mut reader: Reader<'_>| {
            let (crc, own_position, synced_size) = (reader.i32()?, reader.i64()?, reader.i64()?);
            let sizes = [reader.i32()?, reader.i32()?].map(|size| size as u32 as usize);
            Ok::<_, Malformed>((crc as u32, own_position as u64, synced_size as u64, sizes))
        };
        let Some(Ok((crc, own_position, synced_size, [entry_size, data_size]))) =
            header.map(Reader::new).map(fields)
        else {
            return Ok(None);
        };
        if own_position != position {
            return Ok(None);
        }
        let size = HEADER_BYTES + entry_size + data_size;
        let bytes = window.get(position, size)?.filter(|bytes| crc32c(&bytes[CHECKSUMMED_FROM..]) == crc);
        Ok(bytes.and_then(|bytes| {
            let (entry, data) = bytes[HEADER_BYTES..].split_at(entry_size);
            Some(Self { size, synced_size, entry: postcard::from_bytes(entry).ok()?, data })
        }))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::OsDisk;

    #[test]
    fn small_writes_seldom_grow_the_file_and_the_zeros_after_them_are_no_damage() {
        let (dir, disk) = (tempfile::tempdir().unwrap(), Arc::new(OsDisk::new(4)));
        let mut journal = Journal::open(disk.clone(), dir.path().to_owned()).unwrap();
        let mut sizes = BTreeSet::new();
        for synced in (0..500).map(Offset) {
            let entry =
                Entry { log: "orders-0", era: 0, arrivals: Vec::new(), synced, chain: None, place: None };
            journal.add(&entry, None).unwrap();
            journal.sync_with(Vec::new()).unwrap();
            sizes.insert(disk.open(&path(dir.path(), 0)).size().unwrap());
        }
        assert!(sizes.len() < 20 && sizes.last() > Some(&journal.size()), "{sizes:?}");

        let mut replayed = Vec::new();
        let note = |entry: Entry<'_>, _: &[u8]| {
            replayed.push(entry.synced.0);
            Ok(())
        };
        replay(&*disk, dir.path(), note).unwrap();
        assert_eq!(replayed, Vec::from_iter(0..500));
    }
}
