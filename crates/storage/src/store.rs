//! A node's logs taken together, and the syncing that makes their appends durable.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tidelog_wire::{Offset, PartitionId};

use crate::journal::{Entry, Journal};
use crate::names::{self, SegmentId};
use crate::segment::Segment;
use crate::state::Facts;
use crate::{Disk, Log, Result, Syncable};

/// A log behind its lock.
pub trait SharedLog {
    /// Runs `action` under the lock, unless the log has been closed.
    fn with<T>(&self, action: impl FnOnce(&mut Log) -> T) -> Option<T>;
}

impl SharedLog for Mutex<Log> {
    fn with<T>(&self, action: impl FnOnce(&mut Log) -> T) -> Option<T> {
        Some(action(&mut self.lock()))
    }
}

impl<L: SharedLog> SharedLog for &L {
    fn with<T>(&self, action: impl FnOnce(&mut Log) -> T) -> Option<T> {
        (**self).with(action)
    }
}

impl<L: SharedLog> SharedLog for Arc<L> {
    fn with<T>(&self, action: impl FnOnce(&mut Log) -> T) -> Option<T> {
        (**self).with(action)
    }
}

/// Its methods block on the device, and may be called from several threads at once.
#[derive(Debug)]
pub struct Store {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) logs_dir: PathBuf,
    pub(crate) journal_dir: PathBuf,
    pub(crate) journal: Mutex<Journal>,
    /// Held while state files are written or logs removed, so that these happen in one order.
    pub(crate) saving: Mutex<()>,
    /// Read while a segment is made, so that a cut or a removal can wait that out.
    pub(crate) layout: RwLock<()>,
}

/// What one log has written since its last sync.
struct Unsynced {
    dir: Arc<Path>,
    era: u64,
    synced: Offset,
    segments: Vec<Segment>,
}

/// How a log's new bytes become durable in one round.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    Journal,
    OwnFiles,
    /// They wait for a checkpoint. Only their arrival times are noted.
    Later,
}

impl Store {
    pub(crate) fn new(disk: Arc<dyn Disk>, root: &Path) -> Result<Self> {
        let (logs_dir, journal_dir) = (root.join("logs"), root.join("journal"));
        disk.create_dir(&logs_dir)?;
        disk.create_dir(&journal_dir)?;
        disk.sync(&[Syncable::Dir(root.to_owned())])?;
        let journal = Mutex::new(Journal::open(disk.clone(), journal_dir.clone())?);
        Ok(Self { disk, logs_dir, journal_dir, journal, saving: Mutex::new(()), layout: RwLock::new(()) })
    }

    /// An empty log. Nothing is written until its first append.
    pub fn new_log(&self, topic_name: &str, id: PartitionId) -> Log {
        Log::new(self.logs_dir.join(names::of_dir(topic_name, id)).into(), Facts::default(), Vec::new())
    }

    /// Deletes the files of logs that are closed or unusable. Each comes with its topic's name.
    ///
    /// If a partition may get a new log here, first call [`Self::checkpoint_all`], so that the journal
    /// holds nothing of the old one.
    pub fn remove<'a>(&self, logs: impl IntoIterator<Item = (&'a str, PartitionId)>) -> Result<()> {
        let _saving = self.saving.lock();
        drop(self.layout.write());
        for (topic_name, id) in logs {
            self.disk.remove_dir(&self.logs_dir.join(names::of_dir(topic_name, id)))?;
        }
        self.disk.sync(&[Syncable::Dir(self.logs_dir.clone())])
    }

    /// Gives the log a new active segment if it needs one.
    pub fn add_segment(&self, log: &impl SharedLog) -> Result<()> {
        let _shared = self.layout.read();
        let wanted = log.with(|log| log.wanted_segment().map(|base| (log.dir.clone(), base)));
        let Some((dir, base)) = wanted.flatten() else { return Ok(()) };
        if base == Offset(0) {
            self.disk.create_dir(&dir)?;
        } else {
            // No power cut may keep this segment's name and lose an earlier one's.
            self.disk.sync(&[Syncable::Dir(dir.to_path_buf())])?;
        }
        let segment = Segment::create(&*self.disk, &dir, SegmentId::first_generation(base))?;
        log.with(|log| {
            if log.wanted_segment() == Some(base) {
                log.start_segment(segment);
            }
        });
        Ok(())
    }

    /// One round of group commit. Afterwards everything that the `durable` logs held at the call survives a
    /// power cut, and the arrival times of the `lazy` ones survive a crash of the process.
    ///
    /// A log with fewer than `journal_threshold` new bytes has them copied to the journal, where one sync
    /// serves all. For more, writing twice would cost more than a sync of the log's own.
    ///
    /// Gives the size of the journal's current file.
    pub fn sync<L: SharedLog>(&self, durable: &[L], lazy: &[L], journal_threshold: u64) -> Result<u64> {
        let mut journal = self.journal.lock();
        let mut round = Vec::with_capacity(durable.len() + lazy.len());
        for (log, wants_sync) in
            durable.iter().map(|log| (log, true)).chain(lazy.iter().map(|log| (log, false)))
        {
            let Some(unsynced) = log.with(Unsynced::of).flatten() else { continue };
            let bytes: u64 =
                unsynced.segments.iter().map(|segment| segment.summary.size - segment.synced_size).sum();
            let route = match wants_sync {
                false => Route::Later,
                true if bytes < journal_threshold => Route::Journal,
                true => Route::OwnFiles,
            };
            round.push((log, unsynced, route));
        }
        let routed = |wanted| {
            round.iter().filter(move |(.., route)| *route == wanted).map(|(_, unsynced, _)| unsynced)
        };

        let own_files = self.own_files(routed(Route::OwnFiles));
        routed(Route::Journal).try_for_each(|unsynced| unsynced.journal(&mut journal, Route::Journal))?;
        if routed(Route::Journal).next().is_some() {
            journal.sync_with(own_files)?;
        } else if !own_files.is_empty() {
            self.disk.sync(&own_files)?;
        }
        for (log, unsynced, route) in &round {
            log.with(|log| unsynced.settle(log, *route));
        }

        // These marks need no sync of their own: one that is lost only makes recovery more lenient.
        for route in [Route::OwnFiles, Route::Later] {
            routed(route).try_for_each(|unsynced| unsynced.journal(&mut journal, route))?;
        }
        journal.write()?;
        Ok(journal.size())
    }

    fn own_files<'a>(&self, logs: impl Iterator<Item = &'a Unsynced>) -> Vec<Syncable> {
        let mut targets = Vec::new();
        let mut any_new = false;
        for log in logs {
            targets.extend(log.segments.iter().map(|segment| Syncable::File(segment.files.data.clone())));
            if log.segments.iter().any(|segment| !segment.linked) {
                targets.push(Syncable::Dir(log.dir.to_path_buf()));
                any_new = true;
            }
        }
        targets.extend(any_new.then(|| Syncable::Dir(self.logs_dir.clone())));
        targets
    }
}

impl Unsynced {
    fn of(log: &mut Log) -> Option<Self> {
        // Without the index: sharing it would make the next append copy it.
        let snapshot = |segment: &mut Segment| Segment { unsaved_index: Arc::default(), ..segment.clone() };
        let segments: Vec<_> = log.unsynced().map(snapshot).collect();
        (!segments.is_empty()).then(|| Self {
            dir: log.dir.clone(),
            era: log.facts.era,
            synced: log.synced,
            segments,
        })
    }

    fn journal(&self, journal: &mut Journal, route: Route) -> Result<()> {
        let log = self.dir.file_name().and_then(|name| name.to_str()).expect("the store named the directory");
        for segment in &self.segments {
            let (summary, arrivals) = (&segment.summary, segment.unjournaled_arrivals().to_vec());
            let (synced, chain) = (summary.end, Some(summary.chain));
            let mut entry = Entry { log, era: self.era, arrivals, synced, chain, place: None };
            match route {
                Route::Journal => {
                    entry.place = Some((summary.id.base, segment.synced_size));
                    journal.add(&entry, Some((&segment.files.data, segment.synced_size..summary.size)))?;
                }
                Route::OwnFiles => journal.add(&entry, None)?,
                Route::Later if entry.arrivals.is_empty() => {}
                Route::Later => journal.add(&Entry { synced: self.synced, chain: None, ..entry }, None)?,
            }
        }
        Ok(())
    }

    fn settle(&self, log: &mut Log, route: Route) {
        for live in log.unsynced() {
            let Some(then) = self.segments.iter().find(|then| then.summary.id == live.summary.id) else {
                continue;
            };
            live.journaled_arrivals = live.journaled_arrivals.max(then.summary.arrival_entries);
            live.linked |= route == Route::OwnFiles;
            if route != Route::Later {
                live.synced_size = live.synced_size.max(then.summary.size);
            }
        }
        if route != Route::Later {
            log.synced =
                self.segments.iter().map(|segment| segment.summary.end).fold(log.synced, Offset::max);
        }
    }
}
