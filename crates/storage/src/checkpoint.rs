//! Checkpoints: making logs durable in their own files, so that a start reads neither them nor the journal.

use std::path::Path;
use std::sync::Arc;

use crate::segment::Segment;
use crate::state::State;
use crate::{Disk, Log, Result, SharedLog, Store, Syncable, aborted, arrivals, index, journal, names};

/// A log as it stood at one moment.
struct Snapshot {
    dir: Arc<Path>,
    revision: u64,
    may_be_first: bool,
    state: State,
    changed: Vec<Segment>,
    obsolete: Vec<Segment>,
}

impl Store {
    /// Makes these logs durable as they stand, and deletes the segments that they have dropped.
    pub fn checkpoint<L: SharedLog>(&self, logs: &[L]) -> Result<()> {
        let _saving = self.saving.lock();
        self.save(logs)
    }

    /// The caller holds `saving`.
    pub(crate) fn save<L: SharedLog>(&self, logs: &[L]) -> Result<()> {
        let snapshot = |log| Some((log, L::with(log, Snapshot::of)??));
        let changed: Vec<_> = logs.iter().filter_map(snapshot).collect();
        if changed.is_empty() {
            return Ok(());
        }
        let disk = &*self.disk;
        let dirs: Vec<_> =
            changed.iter().map(|(_, snapshot)| Syncable::Dir(snapshot.dir.to_path_buf())).collect();

        // From here on a log has a `state` or a new one, which is how recovery tells that one was lost.
        let firsts = changed.iter().map(|(_, snapshot)| snapshot).filter(|snapshot| snapshot.may_be_first);
        let begun = firsts.map(|it| {
            disk.create(&it.dir.join(names::NEW_STATE)).map(|_| Syncable::Dir(it.dir.to_path_buf()))
        });
        let begun = begun.collect::<Result<Vec<_>>>()?;
        if !begun.is_empty() {
            disk.sync(&begun)?;
        }

        let mut targets = [&dirs[..], &[Syncable::Dir(self.logs_dir.clone())]].concat();
        changed.iter().try_for_each(|(_, snapshot)| snapshot.write(disk, &mut targets))?;
        disk.sync(&targets)?;
        drop(targets);
        for (_, Snapshot { dir, .. }) in &changed {
            disk.rename(&dir.join(names::NEW_STATE), &dir.join(names::STATE))?;
        }
        disk.sync(&dirs)?;

        for (log, mut snapshot) in changed {
            log.with(|log| snapshot.settle(log));
            snapshot.obsolete.drain(..).try_for_each(|segment| segment.remove(disk))?;
        }
        Ok(())
    }

    /// Checkpoints all of the node's logs and deletes the journal that covered them.
    pub fn checkpoint_all<L: SharedLog>(&self, all_logs: impl FnOnce() -> Vec<L>) -> Result<()> {
        let needed = self.journal.lock().rotate();
        // Listed only now, so that no log with an entry in the older files can be missing.
        self.checkpoint(&all_logs())?;
        journal::remove_before(&*self.disk, &self.journal_dir, needed)
    }
}

impl Snapshot {
    fn of(log: &mut Log) -> Option<Self> {
        // What the last checkpoint saved may have left the page cache, so reads must no longer take it on trust.
        let saved_size = log.segments.last().map_or(0, |last| last.saved_size);
        log.recent.retain(|(_, position)| *position >= saved_size);
        if log.is_saved() {
            log.recent = Default::default();
            return None;
        }
        let written = log.segments.iter().filter(|segment| segment.summary.size > 0);
        let is_changed = |segment: &&Segment| {
            segment.saved_size < segment.summary.size
                || !segment.unsaved_index.is_empty()
                || !segment.unsaved_aborted.is_empty()
        };
        Some(Self {
            dir: log.dir.clone(),
            revision: log.revision,
            may_be_first: log.segments.iter().all(|segment| segment.saved_size == 0),
            changed: written.clone().filter(is_changed).cloned().collect(),
            state: State {
                facts: log.facts.clone(),
                segments: written.map(|segment| segment.summary).collect(),
            },
            obsolete: log.obsolete.clone(),
        })
    }

    /// Writes all but the commit, and lists what must be synced before it.
    fn write(&self, disk: &dyn Disk, to_sync: &mut Vec<Syncable>) -> Result<()> {
        for segment in &self.changed {
            to_sync.push(Syncable::File(segment.files.data.clone()));
            let (mut index, mut arrivals, mut aborted) = (Vec::new(), Vec::new(), Vec::new());
            segment.unsaved_index.iter().for_each(|entry| entry.encode(&mut index));
            segment.unsaved_arrivals.iter().for_each(|entry| entry.encode(&mut arrivals));
            segment.unsaved_aborted.iter().for_each(|entry| entry.encode(&mut aborted));
            for (file, position, bytes) in [
                (&segment.files.index, segment.saved_index_entries() * index::ENTRY_BYTES, index),
                (&segment.files.arrivals, segment.saved_arrival_entries() * arrivals::ENTRY_BYTES, arrivals),
                (&segment.files.aborted, segment.saved_aborted_entries() * aborted::ENTRY_BYTES, aborted),
            ] {
                if !bytes.is_empty() {
                    let file = disk.create(file.path())?;
                    file.write(position as u64, &bytes)?;
                    to_sync.push(Syncable::File(file));
                }
            }
        }
        let (file, bytes) = (disk.create(&self.dir.join(names::NEW_STATE))?, self.state.encode());
        file.write(0, &bytes)?;
        file.truncate(bytes.len() as u64)?;
        to_sync.push(Syncable::File(file));
        Ok(())
    }

    fn settle(&self, log: &mut Log) {
        log.obsolete.drain(..self.obsolete.len());
        for then in &self.changed {
            let mut all = log.segments.iter_mut().rev().chain(&mut log.obsolete);
            let Some(live) = all.find(|live| live.summary.id == then.summary.id) else { continue };
            live.unsaved_index = Arc::new(live.unsaved_index[then.unsaved_index.len()..].to_vec());
            live.unsaved_arrivals = Arc::new(live.unsaved_arrivals[then.unsaved_arrivals.len()..].to_vec());
            live.unsaved_aborted = Arc::new(live.unsaved_aborted[then.unsaved_aborted.len()..].to_vec());
            live.journaled_arrivals = live.journaled_arrivals.max(then.summary.arrival_entries);
            live.synced_size = live.synced_size.max(then.summary.size);
            (live.saved_size, live.linked) = (then.summary.size, true);
        }
        log.synced = log.synced.max(self.state.facts.end);
        log.saved_revision = self.revision;
    }
}
