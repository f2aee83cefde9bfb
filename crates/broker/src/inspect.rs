//! A stopped node's data: checking it, reading it, and cutting damage out.
//!
//! Only [`Stopped::cut`] changes a file. The rest runs a whole recovery, and keeps its writes in memory.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use tidelog_cluster::Image;
use tidelog_storage::{Damage, Disk, Flaw, Log, OsDisk, Overlay, Recovered, Store};
use tidelog_wire::batch::Batch;
use tidelog_wire::{Offset, PartitionId};

use crate::catalog::SharedCatalog;
use crate::data_dir::DataDir;
use crate::groups::losses;
use crate::{Error, clock};

const OPEN_FILES: usize = 64;
/// A log can have a short segment and a damaged tail, which are found one after the other.
const GIVE_UPS: usize = 2;

/// It holds the directory's lock, so no broker can start meanwhile.
#[derive(Debug)]
pub struct Stopped {
    dir: DataDir,
    metadata: Result<Image, String>,
    /// As they would be with their damaged tails given up.
    logs: Recovered,
    at_start: BTreeMap<PartitionId, Vec<Finding>>,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub what: String,
    /// What a cut would give up. `None` if no cut helps.
    pub lost: Option<Vec<Range<Offset>>>,
}

#[derive(Debug)]
pub struct Checked {
    pub topic: String,
    pub id: PartitionId,
    /// `None` if the log cannot be opened.
    pub offsets: Option<Range<Offset>>,
    pub size_bytes: u64,
    /// `None` if the metadata does not say.
    pub replicas: Option<usize>,
    pub findings: Vec<Finding>,
}

/// What a log holds, in order.
pub enum Piece<'a> {
    Batch(Batch<'a>),
    Damaged(Range<Offset>),
}

fn open(disk: &Arc<dyn Disk>, dir: &Path) -> tidelog_storage::Result<(Store, Recovered)> {
    Store::open(disk.clone(), dir, |_| true, clock::wall_ms())
}

/// Opens the logs, giving up what keeps the `wanted` ones from opening.
fn open_by_force(
    disk: &Arc<dyn Disk>,
    dir: &Path,
    wanted: impl Fn(PartitionId) -> bool,
    findings: &mut BTreeMap<PartitionId, Vec<Finding>>,
) -> tidelog_storage::Result<(Store, Recovered)> {
    let mut opened = open(disk, dir)?;
    for _ in 0..GIVE_UPS {
        let mut has_changed = false;
        for (id, unusable) in opened.1.iter().filter_map(|(id, log)| Some((*id, log.as_ref().err()?))) {
            if wanted(id)
                && let Ok(lost) = unusable.give_up(&**disk)
            {
                let finding = |lost: Range<Offset>| Finding {
                    what: unusable.damage().to_string(),
                    lost: Some(Vec::from_iter((!lost.is_empty()).then_some(lost))),
                };
                findings.entry(id).or_default().extend(lost.map(finding));
                has_changed = true;
            }
        }
        if !has_changed {
            break;
        }
        drop(opened);
        opened = open(disk, dir)?;
    }
    Ok(opened)
}

fn read_metadata(dir: &DataDir) -> Result<Image, String> {
    let copy = tempfile::tempdir().and_then(|scratch| {
        let path = scratch.path().join("metadata");
        let [store, tally] = tidelog_quorum::files(&dir.metadata()).map(std::fs::read);
        let [store_copy, tally_copy] = tidelog_quorum::files(&path);
        std::fs::write(tally_copy, tally.unwrap_or_default())?;
        std::fs::write(store_copy, store?).map(|()| (scratch, path))
    });
    let fault =
        |error: &dyn std::fmt::Display| format!("{} cannot be read: {error}", dir.metadata().display());
    let (_scratch, path) = copy.map_err(|error| fault(&error))?;
    let catalog = SharedCatalog::new(dir.node, Default::default());
    tidelog_quorum::read(&path, catalog.clone()).map_err(|error| fault(&error))?;
    let image = catalog.read().image.clone();
    if image.cluster_id().is_none() && dir.check_blank().is_err() {
        Err(fault(&"it is blank"))
    } else {
        Ok(image)
    }
}

fn flaws_of(log: &Log) -> tidelog_storage::Result<Vec<Flaw>> {
    let (mut from, mut flaws) = (log.start(), Vec::new());
    while let Some(mut scrub) = log.scrub(from) {
        while scrub.step(i64::MAX, &mut flaws)? > 0 {}
        from = scrub.end();
    }
    Ok(flaws)
}

fn damaged_indexes(log: &Log) -> tidelog_storage::Result<Vec<Damage>> {
    let scrubs = std::iter::successors(log.scrub(log.start()), |scrub| log.scrub(scrub.end()));
    scrubs.filter_map(|scrub| scrub.check_aborted().transpose()).collect()
}

/// Joins neighbours, and leaves out what lies before `start`.
fn tidy(ranges: impl IntoIterator<Item = Range<Offset>>, start: Offset) -> Vec<Range<Offset>> {
    let mut tidy = Vec::<Range<Offset>>::new();
    for range in ranges.into_iter().map(|it| it.start.max(start)..it.end).filter(|it| !it.is_empty()) {
        match tidy.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => tidy.push(range),
        }
    }
    tidy
}

impl Stopped {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let dir = DataDir::open_stopped(path)?;
        let (disk, mut at_start) = (Arc::new(Overlay::default()) as Arc<dyn Disk>, BTreeMap::new());
        let (_, logs) = open_by_force(&disk, path, |_| true, &mut at_start)?;
        Ok(Self { metadata: read_metadata(&dir), dir, logs, at_start })
    }

    pub fn metadata_fault(&self) -> Option<&str> {
        self.metadata.as_ref().err().map(String::as_str)
    }

    /// Each log that has files, with its topic's name. Those of deleted topics are left out.
    pub fn logs(&self) -> Vec<(String, PartitionId)> {
        let name = |id: &PartitionId, dir: &Path| match &self.metadata {
            Ok(image) if !image.never_had(*id) => image.topic(id.topic).map(|topic| topic.name.to_string()),
            _ => Some(dir.file_name()?.to_str()?.rsplit_once('.')?.0.rsplit_once('-')?.0.to_owned()),
        };
        let named = self.logs.iter().filter_map(|(id, log)| {
            Some((name(id, log.as_ref().map_or_else(|unusable| unusable.dir(), Log::dir))?, *id))
        });
        let mut named: Vec<_> = named.collect();
        named.sort();
        named
    }

    /// Reads all of one of [`Self::logs`].
    pub fn check(&self, topic: String, id: PartitionId) -> Result<Checked, Error> {
        let (log, mut findings) = (&self.logs[&id], Vec::<Finding>::new());
        match log {
            Err(unusable) => findings.push(Finding { what: unusable.to_string(), lost: None }),
            Ok(log) => {
                // One finding for each file.
                for flaws in flaws_of(log)?.chunk_by(|a, b| a.damage.path == b.damage.path) {
                    let lost = flaws.iter().map(|flaw| flaw.salvage().map(|(_, lost)| lost));
                    let lost = tidy(lost.collect::<Result<Vec<_>, _>>()?.concat(), log.start());
                    findings.push(Finding { what: flaws[0].damage.to_string(), lost: Some(lost) });
                }
                let finding = |damage: Damage| Finding { what: damage.to_string(), lost: None };
                findings.extend(damaged_indexes(log)?.into_iter().map(finding));
            }
        }
        findings.extend(self.at_start.get(&id).into_iter().flatten().cloned());
        let state = self.metadata.as_ref().ok().and_then(|image| image.partition(id));
        Ok(Checked {
            topic,
            id,
            offsets: log.as_ref().ok().map(|log| log.start()..log.end()),
            size_bytes: log.as_ref().map_or(0, Log::size_bytes),
            replicas: state.map(|state| state.replicas.len()),
            findings,
        })
    }

    /// Shows `visit` what one of [`Self::logs`] holds from an offset on, until it says no more.
    pub fn walk(
        &self,
        id: PartitionId,
        from: Offset,
        mut visit: impl FnMut(Piece<'_>) -> bool,
    ) -> Result<(), Error> {
        let log = self.logs[&id].as_ref().map_err(|unusable| {
            Error::new(
                unusable.damage(),
                "restore that file from a backup, or read the segment files by other means",
            )
        })?;
        let from = from.max(log.start());
        let mut next = from;
        while let Some(mut scrub) = log.scrub(next) {
            while let Some(span) = scrub.next_span()? {
                let (bytes, lost) =
                    span.map_or_else(|flaw| flaw.salvage(), |sound| Ok((sound, Vec::new())))?;
                let batches =
                    Batch::all(&bytes).flatten().map(|it| (it.header.end_offset(), Piece::Batch(it)));
                let mut pieces: Vec<_> =
                    batches.chain(lost.into_iter().map(|it| (it.end, Piece::Damaged(it)))).collect();
                pieces.sort_by_key(|(end, _)| *end);
                if !pieces.into_iter().filter(|(end, _)| *end > from).all(|(_, piece)| visit(piece)) {
                    return Ok(());
                }
            }
            next = scrub.end();
        }
        let tail = self.at_start.get(&id).into_iter().flatten().flat_map(|finding| finding.lost.clone());
        tail.flatten().all(|lost| visit(Piece::Damaged(lost)));
        Ok(())
    }

    /// Gives up what the check of a log has found. Its other records keep their offsets.
    pub fn cut(self, checked: &Checked) -> Result<(), Error> {
        let (id, path) = (checked.id, &self.dir.path);
        let lost = checked.findings.iter().flat_map(|finding| finding.lost.iter().flatten());
        losses::note(path, &Vec::from_iter(lost.map(|range| (id, range.clone())))).map_err(|error| {
            Error::new(
                format!("cannot write to {}: {error}", path.display()),
                "check its space and permissions",
            )
        })?;

        let disk: Arc<dyn Disk> = Arc::new(OsDisk::new(OPEN_FILES));
        let (store, mut logs) = open_by_force(&disk, path, |other| other == id, &mut BTreeMap::new())?;
        let unfinished = |cause: &dyn std::fmt::Display| {
            Error::new(
                format!("the cut is not finished: {cause}"),
                "check the disk's space and health, and cut again",
            )
        };
        let log = logs.remove(&id).ok_or_else(|| unfinished(&"the log is gone"))?;
        let mut log = log.map_err(|unusable| unfinished(unusable.damage()))?;
        // As its next start would: a sole replica has nobody to wait for.
        log.commit(log.end());
        let (flaws, log) = (flaws_of(&log)?, Mutex::new(log));
        for flaw in flaws.chunk_by(|a, b| a.damage.path == b.damage.path).map(|flaws| &flaws[0]) {
            if !store.rewrite(&log, flaw, |flaw| flaw.salvage().map(|(sound, _)| Some(sound)))? {
                return Err(unfinished(&flaw.damage));
            }
        }
        Ok(())
    }
}
