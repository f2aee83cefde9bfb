//! Recovery of a crashed node's logs, after harm to any of their files: segments, indexes, arrival times, aborted
//! transactions, `state`, `damaged` and the journal. Whatever is then served must be what was written.

use std::io::IoSlice;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidelog_sim::SimDisk;
use tidelog_storage::{Disk, Log, ReadLimits, Recovered, Result, RetentionPolicy, RollPolicy, Store};
use tidelog_wire::batch::{Batch, Marker, Outcome, OwnedBatch, Sequenced};
use tidelog_wire::compression::Codec;
use tidelog_wire::{LeaderEpoch, Offset, PartitionId, ProducerId, TopicId, TransactionStamp};
use uuid::Uuid;

use crate::harm::Harm;
use crate::{NOW_MS, batch_of, encode};

pub(crate) const ID: PartitionId = PartitionId { topic: TopicId(Uuid::from_u128(7)), partition: 0 };
const ROLL: RollPolicy = RollPolicy { bytes: 36 << 10, ms: i64::MAX };
/// Where the checkpoint and the last sync of [`crash`] end.
const SAVED: Offset = Offset(15);
const SYNCED: Offset = Offset(21);
const EPOCH_BYTES: std::ops::Range<usize> = 12..16;

/// A file is named by its place among those that there are.
#[derive(Serialize, Deserialize)]
enum Step {
    Harm(u8, Harm),
    Remove(u8),
    /// A start and another crash, which can leave files of its own.
    Start,
}

struct Crashed {
    files: Vec<(PathBuf, Vec<u8>)>,
    batches: Vec<Vec<u8>>,
    /// The producer, the first offset and the marker of each aborted transaction.
    aborted: Vec<(ProducerId, Offset, Offset)>,
}

static CRASHED: LazyLock<Crashed> = LazyLock::new(|| crash().expect("the disk is sound"));

pub(crate) fn open(disk: &Arc<dyn Disk>) -> Result<(Store, Recovered)> {
    Store::open(disk.clone(), Path::new("/"), |_| true, NOW_MS)
}

fn read(disk: &dyn Disk, path: &Path) -> Result<Vec<u8>> {
    let (file, mut bytes) = (disk.open(path), Vec::new());
    file.read_into(0..file.size()?, &mut bytes).map(|()| bytes)
}

fn write(disk: &dyn Disk, path: &Path, bytes: &[u8]) -> Result<()> {
    let file = disk.create(path)?;
    file.write_at(0, &mut [IoSlice::new(bytes)])?;
    file.truncate(bytes.len() as u64)
}

/// Two segments up to a checkpoint, then batches in the journal, batches that were synced in place, and a tail.
fn crash() -> Result<Crashed> {
    let device = SimDisk::new(0);
    let (disk, (mut batches, mut aborted)) = (device.mount(), <(Vec<_>, Vec<_>)>::default());
    let store = open(&disk)?.0;
    let log = Mutex::new(store.new_log("orders", ID));
    for round in 0..8_i32 {
        let epoch = LeaderEpoch(round / 3);
        let mut append = |batch: OwnedBatch| loop {
            let now_ms = NOW_MS + i64::from(round) * 2000;
            let placed = log.lock().append(std::slice::from_ref(&batch), epoch, ROLL, now_ms)?.pop();
            let Some(placed) = placed else {
                store.add_segment(&log)?;
                continue;
            };
            let mut stored = batch;
            (stored.header.base_offset, stored.header.leader_epoch) =
                (placed.expect("it is valid").base, epoch);
            batches.push(stored.to_vec());
            return Result::<_>::Ok(stored.header.base_offset);
        };
        let next = Sequenced { id: ProducerId(round.into()), epoch: 0, first_sequence: 0 };
        let ticket = log.lock().ticket(next).expect("the producer is new");
        log.lock().admit(ticket, TransactionStamp { coordinator_epoch: LeaderEpoch(0), serial: 0 });
        let first = append(batch_of(b"in a transaction").finish_transactional(next))?;
        // The larger ones earn the segment an index entry.
        let size = if round < 3 { 5600 } else { 700 };
        append(batch_of(&vec![b'v'; size]).finish(Codec::None, Sequenced::NONE))?;
        let outcome = Outcome::of(round % 4 == 2);
        let marker =
            append(Marker { producer: next.sender(), outcome, coordinator_epoch: epoch }.to_batch(NOW_MS))?;
        aborted.extend((outcome == Outcome::Abort).then_some((next.id, first, marker)));
        log.lock().commit(marker + 1);
        match round {
            4 => store.checkpoint_all(|| vec![&log])?,
            5 => _ = store.sync(&[&log], &[], u64::MAX)?,
            6 => _ = store.sync(&[&log], &[], 0)?,
            _ => {}
        }
    }
    let files = device.files().into_iter().map(|(path, _)| read(&*disk, &path).map(|bytes| (path, bytes)));
    Ok(Crashed { files: files.collect::<Result<_>>()?, batches, aborted })
}

pub fn seeds() -> Vec<Vec<u8>> {
    let harm = |file| {
        [Step::Harm(file, Harm::Flip(30, vec![1])), Step::Harm(file, Harm::Truncate(30)), Step::Remove(file)]
    };
    let steps = (0..CRASHED.files.len() as u8).flat_map(harm);
    steps.map(|step| encode(&vec![step, Step::Start])).chain([encode(&Vec::<Step>::new())]).collect()
}

pub fn run(input: &[u8]) -> bool {
    let Ok(steps) = postcard::from_bytes::<Vec<Step>>(input) else { return false };
    let device = SimDisk::new(0);
    let disk = device.mount();
    let vouched = harm(&device, &disk, &steps[..steps.len().min(8)]).expect("the disk is sound");
    let Ok((store, mut logs)) = open(&disk) else { return false };
    match logs.remove(&ID) {
        Some(Ok(log)) => check(&store, &Mutex::new(log), vouched).is_ok(),
        Some(Err(unusable)) => {
            _ = unusable.give_up(&*disk).and_then(|_| open(&disk));
            false
        }
        None => false,
    }
}

/// Gives the offset below which some file still holds a checksum of the batches' epochs. Their own omits those.
fn harm(device: &SimDisk, disk: &Arc<dyn Disk>, steps: &[Step]) -> Result<Offset> {
    for (path, bytes) in &CRASHED.files {
        let dirs = Vec::from_iter(path.ancestors().skip(1));
        dirs.iter().rev().skip(1).try_for_each(|dir| disk.create_dir(dir))?;
        write(&**disk, path, bytes)?;
    }
    let mut vouched = SYNCED;
    for step in steps {
        let files = device.files();
        let path = |place: &u8| files.get(usize::from(*place) % files.len().max(1)).map(|(path, _)| path);
        if let Step::Harm(place, _) | Step::Remove(place) = step
            && let Some(path) = path(place)
        {
            if path.starts_with("/journal") {
                vouched = vouched.min(SAVED);
            } else if path.ends_with("state") && matches!(step, Step::Remove(_)) {
                vouched = Offset(0);
            }
        }
        match step {
            Step::Harm(place, harm) if let Some(path) = path(place) => {
                let mut bytes = read(&**disk, path)?;
                harm.apply(&mut bytes);
                write(&**disk, path, &bytes)?;
            }
            Step::Remove(place) if let Some(path) = path(place) => disk.remove(path)?,
            _ => drop(open(disk)),
        }
    }
    Ok(vouched)
}

/// Fails if any of the log cannot be served, and panics if what is served is wrong.
fn check(store: &Store, log: &Mutex<Log>, vouched: Offset) -> Result<()> {
    let start = log.lock().start();
    let end = log.lock().end();
    log.lock().commit(end);
    let serve_all = || {
        let written = CRASHED.batches.iter().flat_map(|bytes| Batch::all(bytes).flatten());
        let outcomes = written.filter(|it| (start..end).contains(&it.header.base_offset));
        outcomes.map(|batch| serve(&log.lock(), batch, vouched)).fold(Ok(()), Result::and)
    };
    let served = serve_all();
    let search = log.lock().time_search(end);
    _ = (search.first_at_or_after(NOW_MS), search.latest(), search.arrival_ms(start + 1));
    _ = log.lock().gauge(RetentionPolicy::default(), ROLL, NOW_MS).backlogs(&[start, start + 6, end]);

    let (mut from, mut flaws) = (start, Vec::new());
    while let Some(mut scrub) = { log.lock().scrub(from) } {
        while scrub.step(i64::MIN, &mut flaws)? > 0 {}
        if scrub.check_aborted()?.is_some() {
            store.mend_aborted(log, &scrub)?;
        }
        from = scrub.end();
    }
    for flaw in &flaws {
        flaw.salvage()?;
        store.patch(log, flaw, &CRASHED.batches.concat())?;
    }
    served.or_else(|_| serve_all())
}

fn serve(log: &Log, written: Batch<'_>, vouched: Offset) -> Result<()> {
    let (from, end) = (written.header.base_offset, written.header.end_offset());
    let read = log.read(from, ReadLimits { below: log.end(), max_bytes: 1, at_least_one: true });
    let (slice, mut bytes) = (read.resolve()?.expect("the log has this offset"), Vec::new());
    slice.file.read_into(slice.range, &mut bytes)?;
    if from >= vouched {
        bytes[EPOCH_BYTES].copy_from_slice(&written.bytes()[EPOCH_BYTES]);
    }
    assert!(bytes == written.bytes(), "what is served at offset {from} was not written");

    let told = log.aborted_from(from).before(end)?;
    let is_told =
        told.iter().any(|(producer, first)| *producer == written.header.producer.id && *first <= from);
    let is_aborted = CRASHED.aborted.iter().any(|(_, first, marker)| *first == from && *marker < log.end());
    assert!(written.header.is_control() || is_told == is_aborted, "readers misjudge offset {from}");
    Ok(())
}
