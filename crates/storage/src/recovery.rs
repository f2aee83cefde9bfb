//! Opening a node's logs after a stop, a crash or a power cut.
//!
//! Each log starts from its `state` file. The journal's data is written back over it, and then only the
//! batches past the state are read. Damage past the synced-up-to mark is a torn tail and is cut. Damage
//! before it is corruption: that log is left as it is and is not served.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry as Slot;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tidelog_wire::{Offset, PartitionId};

use crate::arrivals::Arrival;
use crate::chain::{self, Chain};
use crate::journal::{self, Entry};
use crate::names::{self, SegmentId};
use crate::scan::{HOPPING, STREAMING, Scanner, Window};
use crate::segment::{Segment, Summary};
use crate::state::State;
use crate::transactions::Transactions;
use crate::{Damage, Disk, Error, File, Log, Result, Store, Syncable, aborted, index};

const NOTE_ENTRY_BYTES: usize = 20;

/// Every log that has files.
pub type Recovered = BTreeMap<PartitionId, Result<Log, Unusable>>;

/// A log that has lost something that was durable.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unusable {
    #[error(
        "{damage}; the records up to offset {synced} had been synced\n  help: restore that file from a backup, \
         or give those records up with `tidelog inspect cut`; then start the broker again"
    )]
    Tail { damage: Damage, synced: Offset, dir: PathBuf },
    #[error(
        "{damage}\n  help: restore that file from a backup, try `tidelog inspect cut`, or move {} away to start \
         this partition empty; then start the broker again",
        dir.display()
    )]
    Saved { damage: Damage, dir: PathBuf },
}

/// A log that is being put together.
struct Opening {
    dir: Arc<Path>,
    state: Result<State, Damage>,
    synced: Offset,
    /// What each sync since the checkpoint covered, by where it ended.
    chains: BTreeMap<Offset, Chain>,
    arrivals: Vec<Arrival>,
    /// The segment that the journal last wrote to.
    replaying: Option<(Offset, Arc<dyn File>)>,
}

impl Store {
    /// Opens the logs under `root`. Those that are no longer `wanted` are deleted.
    ///
    /// Everything in the result is durable. Damage to the journal is an error, as it may touch any log.
    pub fn open(
        disk: Arc<dyn Disk>,
        root: &Path,
        wanted: impl Fn(PartitionId) -> bool,
        now_ms: i64,
    ) -> Result<(Self, Recovered)> {
        let store = Self::new(disk, root)?;
        let disk = &*store.disk;
        let mut openings = BTreeMap::new();
        for name in disk.list(&store.logs_dir)? {
            match names::parse_dir(&name) {
                Some(id) if wanted(id) => {
                    drop(openings.insert(id, Opening::new(disk, store.logs_dir.join(name))?))
                }
                Some(_) => disk.remove_dir(&store.logs_dir.join(name))?,
                None => {}
            }
        }
        // A killed process leaves renames and removals in the cache, where a power cut could still undo them.
        let dirs = openings.values().map(|opening| opening.dir.to_path_buf());
        let dirs = dirs.chain([store.logs_dir.clone(), store.journal_dir.clone()]);
        disk.sync(&dirs.map(Syncable::Dir).collect::<Vec<_>>())?;

        journal::replay(disk, &store.journal_dir, |entry, data| {
            let Some(id) = names::parse_dir(entry.log).filter(|id| wanted(*id)) else { return Ok(()) };
            let opening = match openings.entry(id) {
                Slot::Occupied(slot) => slot.into_mut(),
                Slot::Vacant(slot) => {
                    let dir = store.logs_dir.join(entry.log);
                    disk.create_dir(&dir)?;
                    slot.insert(Opening::new(disk, dir)?)
                }
            };
            opening.replay(disk, entry, data)
        })?;

        let (mut ids, mut logs, mut recovered) = (Vec::new(), Vec::new(), Recovered::new());
        let mut tails = Vec::new();
        for (id, opening) in openings {
            match opening.finish(disk, now_ms, &mut tails)? {
                Ok(log) => {
                    ids.push(id);
                    logs.push(Mutex::new(log));
                }
                Err(unusable) => drop(recovered.insert(id, Err(unusable))),
            }
        }
        // What was cut, now or by a killed process, must not come back behind new records after a power cut.
        disk.sync(&tails)?;
        store.checkpoint_all(|| logs.iter().collect())?;
        let logs = logs.into_iter().map(|log| Ok(log.into_inner()));
        recovered.extend(ids.into_iter().zip(logs));
        Ok((store, recovered))
    }
}

/// Parts damage, which is one log's problem, from other errors, which stop the start.
fn sort<T>(result: Result<T>) -> Result<Result<T, Damage>> {
    match result {
        Err(Error::Damaged(damage)) => Ok(Err(damage)),
        other => other.map(Ok),
    }
}

fn missing(path: PathBuf, position: u64, offset: Option<Offset>) -> Damage {
    Damage { path, position, offset, cause: "it is missing or cut short" }
}

fn size_or_zero(file: &dyn File) -> Result<u64> {
    file.size().or_else(|error| if error.is_not_found() { Ok(0) } else { Err(error) })
}

impl Opening {
    fn new(disk: &dyn Disk, dir: PathBuf) -> Result<Self> {
        let state = match State::read(&*disk.open(&dir.join(names::STATE))) {
            Err(error) if error.is_not_found() => Ok(State::default()),
            other => sort(other)?,
        };
        let (synced, chains, arrivals, replaying) = Default::default();
        Ok(Self { dir: dir.into(), state, synced, chains, arrivals, replaying })
    }

    fn replay(&mut self, disk: &dyn Disk, entry: Entry<'_>, data: &[u8]) -> Result<()> {
        let (saved_end, era) = self.state.as_ref().map_or((Offset(0), 0), |it| (it.facts.end, it.facts.era));
        if entry.era < era {
            return Ok(());
        }
        self.synced = self.synced.max(entry.synced);
        self.chains.extend(entry.chain.filter(|_| entry.synced > saved_end).map(|it| (entry.synced, it)));
        self.arrivals.extend(entry.arrivals.into_iter().filter(|arrival| arrival.offset >= saved_end));
        let Some((base, position)) = entry.place.filter(|_| entry.synced > saved_end) else { return Ok(()) };
        let file = match self.replaying.take() {
            Some((open, file)) if open == base => file,
            _ => disk.create(&SegmentId::first_generation(base).path(&self.dir, names::DATA))?,
        };
        file.write(position, data)?;
        self.replaying = Some((base, file));
        Ok(())
    }

    fn finish(
        mut self,
        disk: &dyn Disk,
        now_ms: i64,
        tails: &mut Vec<Syncable>,
    ) -> Result<Result<Log, Unusable>> {
        let names = disk.list(&self.dir)?;
        let note = disk.open(&self.dir.join(names::DAMAGED));
        let was_damaged = names.iter().any(|name| name == names::DAMAGED);
        if was_damaged {
            let noted = note.read_all()?;
            for [end, chain] in noted.chunks_exact(NOTE_ENTRY_BYTES).filter_map(index::get_checked) {
                self.synced = self.synced.max(Offset(end));
                self.chains.insert(Offset(end), Chain(chain as u64));
            }
        }
        self.arrivals.sort_by_key(|arrival| arrival.offset);

        let state = std::mem::replace(&mut self.state, Ok(State::default()));
        let saved = sort(state.map_err(Error::from).and_then(|state| self.open_saved(disk, state, &names)))?;
        let (synced, dir) = (self.synced, self.dir.to_path_buf());
        let outcome = match saved {
            Ok(log) => sort(self.extend(disk, log, &names, now_ms, tails))?
                .map_err(|damage| Unusable::Tail { damage, synced, dir }),
            Err(damage) => Err(Unusable::Saved { damage, dir }),
        };
        if outcome.is_err() {
            // The journal is about to go, so its marks and its data must stay here.
            let mut marks = Vec::new();
            self.chains
                .iter()
                .for_each(|(end, chain)| index::put_checked([end.0, chain.0 as i64], &mut marks));
            disk.create(note.path())?.write(0, &marks)?;
            let files =
                disk.list(&self.dir)?.into_iter().map(|name| Syncable::File(disk.open(&self.dir.join(name))));
            let dirs = self.dir.ancestors().take(2).map(|dir| Syncable::Dir(dir.to_owned()));
            disk.sync(&files.chain(dirs).collect::<Vec<_>>())?;
        } else if was_damaged {
            disk.remove(note.path())?;
        }
        Ok(outcome)
    }

    /// The log as of its last checkpoint.
    fn open_saved(&self, disk: &dyn Disk, state: State, names: &[String]) -> Result<Log> {
        if !names.iter().any(|name| name == names::STATE) {
            // Only a log that still has its very first segment, and has finished no checkpoint, can do without.
            let files: Vec<_> = names.iter().filter_map(|name| SegmentId::parse(name)).collect();
            let has_first = files.iter().any(|(id, _)| *id == SegmentId::first_generation(Offset(0)));
            let was_saved = files.iter().any(|(_, extension)| *extension != names::DATA)
                && !names.iter().any(|name| name == names::NEW_STATE);
            if !files.is_empty() && !has_first || was_saved {
                return Err(missing(self.dir.join(names::STATE), 0, None).into());
            }
        }
        let mut log = Log::new(self.dir.clone(), state.facts, Vec::with_capacity(state.segments.len()));
        for summary in state.segments {
            let mut segment = Segment::open(disk, &self.dir, summary);
            let size = size_or_zero(&*segment.files.data)?;
            if size < summary.size {
                return Err(missing(segment.files.data.path().to_owned(), size, Some(summary.id.base)).into());
            }
            let index_size = (summary.index_entries * index::ENTRY_BYTES) as u64;
            if index_size > 0 && size_or_zero(&*segment.files.index)? < index_size {
                rebuild_index(&mut segment)?;
                log.revision += 1;
            }
            let aborted_size = (summary.aborted.entries * aborted::ENTRY_BYTES) as u64;
            let lacks_aborted = aborted_size > 0 && size_or_zero(&*segment.files.aborted)? < aborted_size;
            log.segments.push(segment);
            if lacks_aborted {
                rebuild_aborted(&mut log)?;
            }
        }
        Ok(log)
    }

    /// Adds the batches written since the checkpoint. Nothing is cut or removed unless all that was synced is there.
    fn extend(
        &self,
        disk: &dyn Disk,
        mut log: Log,
        names: &[String],
        now_ms: i64,
        tails: &mut Vec<Syncable>,
    ) -> Result<Log> {
        let files: Vec<_> = names.iter().filter_map(|name| Some((SegmentId::parse(name)?, name))).collect();
        let has_segment_at = |base| {
            let wanted = (SegmentId::first_generation(base), names::DATA);
            files.iter().any(|(file, _)| *file == wanted)
        };
        let first_extended = log.segments.len().saturating_sub(1);
        let mut damage = None;
        loop {
            if log.active().is_some() {
                damage = sort(self.extend_active(&mut log, has_segment_at, now_ms))?.err();
            }
            if !has_segment_at(log.end()) || log.active().is_some_and(|active| active.summary.size == 0) {
                break;
            }
            let summary = Summary::empty(SegmentId::first_generation(log.end()));
            log.start_segment(Segment::open(disk, &self.dir, summary));
        }
        if log.end() < self.synced {
            let next = Summary::empty(SegmentId::first_generation(log.end()));
            let last = log.active().map_or(next, |active| active.summary);
            let path = last.id.path(&self.dir, names::DATA);
            return Err(damage.unwrap_or_else(|| missing(path, last.size, Some(log.end()))).into());
        }

        for segment in &log.segments[first_extended..] {
            let (data, size) = (&segment.files.data, segment.summary.size);
            if data.size()? > size {
                tracing::warn!("cutting {} at byte {size}: the rest was never synced", data.path().display());
                data.truncate(size)?;
            }
            tails.push(Syncable::File(data.clone()));
        }
        for ((id, _), name) in &files {
            if log.segments.binary_search_by_key(id, |segment| segment.summary.id).is_err() {
                disk.remove(&self.dir.join(name))?;
                tails.push(Syncable::Dir(self.dir.to_path_buf()));
            }
        }
        Ok(log)
    }

    fn extend_active(
        &self,
        log: &mut Log,
        has_segment_at: impl Fn(Offset) -> bool,
        now_ms: i64,
    ) -> Result<()> {
        let Some(Segment { files, summary, .. }) = log.active().cloned() else { return Ok(()) };
        let window = Window::new(&*files.data, files.data.size()?, STREAMING);
        let mut scanner = Scanner::new(window, summary.size, summary.end, false);
        let (mut position, mut chain) = (summary.size, summary.chain);
        let mut vouched = (position, summary.end);
        while (position == 0 || !has_segment_at(log.end()))
            && let Some(batch) = scanner.next()?
        {
            let header = batch.header;
            chain = chain.with(&header);
            match self.chains.get(&header.end_offset()) {
                Some(synced) if *synced != chain => {
                    let (path, (position, offset)) = (files.data.path().to_owned(), vouched);
                    return Err(Damage { path, position, offset: Some(offset), cause: chain::BROKEN }.into());
                }
                Some(_) => vouched = (position + header.size as u64, header.end_offset()),
                None => {}
            }
            if header.end_offset() > self.synced {
                // After a failed sync these pages count as clean although the device never got them.
                files.data.write(position, batch.bytes())?;
            }
            position += header.size as u64;
            log.apply(&header, batch.marker(), now_ms);

            let active = log.segments.last_mut().expect("the batch went into it");
            let known = Arrival::covering(&self.arrivals, header.base_offset).map(|arrival| arrival.time_ms);
            if let Some(time_ms) = known.or((active.summary.arrival_entries == 0).then_some(now_ms)) {
                active.inherit_arrival(Arrival { offset: header.base_offset, time_ms });
            }
        }
        Ok(())
    }
}

fn rebuild_index(segment: &mut Segment) -> Result<()> {
    let mut rebuilt = Segment { summary: Summary::empty(segment.summary.id), ..segment.clone() };
    let mut scanner = segment.scan_at(HOPPING, 0, segment.summary.id.base);
    while let Some(header) = scanner.peek()? {
        rebuilt.note_batch(&header);
        scanner.skip(&header);
    }
    segment.summary.index_entries = rebuilt.summary.index_entries;
    segment.unsaved_index = rebuilt.unsaved_index;
    Ok(())
}

/// Of the log's last segment.
fn rebuild_aborted(log: &mut Log) -> Result<()> {
    let segments = log.segments.clone();
    let last = log.segments.last_mut().expect("it was just added");
    let Summary { id, end, .. } = last.summary;
    last.summary.aborted = Default::default();
    log.revision += 1;
    let note = |aborted: aborted::Aborted| {
        if aborted.marker >= id.base {
            last.note_abort(aborted);
        }
    };
    Transactions::replay(&segments, Offset(0)..end, note).map(drop)
}
