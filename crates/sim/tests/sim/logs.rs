//! One log on a simulated disk.

use std::collections::BTreeSet;
use std::path::Path;

use parking_lot::Mutex;
use tidelog_sim::SimDisk;
use tidelog_storage::{CompactionPolicy, Copied, Cut, Error, Log, ReadLimits, RollPolicy, Store, Unusable};
use tidelog_wire::batch::{BatchBuilder, NewRecord, Sequenced};
use tidelog_wire::compression::Codec;
use tidelog_wire::{LeaderEpoch, Offset, PartitionId, TopicId};
use uuid::Uuid;

const ID: PartitionId = PartitionId { topic: TopicId(Uuid::nil()), partition: 0 };
/// Two of these tests' batches fill a segment.
const ROLL: RollPolicy = RollPolicy { bytes: 150, ms: i64::MAX };

struct Process {
    store: Store,
    log: Mutex<Log>,
}

fn try_start(disk: &SimDisk) -> Result<Process, Unusable> {
    let (store, mut recovered) = Store::open(disk.mount(), Path::new("/"), |_| true, 0).unwrap();
    let log = recovered.remove(&ID).unwrap_or_else(|| Ok(store.new_log("events", ID)))?;
    Ok(Process { store, log: log.into() })
}

fn start(disk: &SimDisk) -> Process {
    try_start(disk).unwrap()
}

impl Process {
    fn append(&self, key: &str, now_ms: i64) {
        self.append_in(0, key, now_ms);
    }

    fn append_in(&self, epoch: i32, key: &str, now_ms: i64) {
        let mut builder = BatchBuilder::default();
        builder.push(NewRecord { key: Some(key.as_bytes()), value: Some(b""), ..NewRecord::default() });
        let batch = [builder.finish(Codec::None, Sequenced::NONE)];
        while self.log.lock().append(&batch, LeaderEpoch(epoch), ROLL, now_ms).unwrap().is_empty() {
            self.store.add_segment(&self.log).unwrap();
        }
    }

    fn sync(&self) {
        self.store.sync(&[&self.log], &[], 0).unwrap();
    }

    fn compact(&self) {
        let policy = CompactionPolicy {
            min_dirty_ratio: 0.0,
            min_lag_ms: 0,
            max_lag_ms: i64::MAX,
            tombstone_retention_ms: 0,
            segment_bytes: 1000,
            key_map_bytes: 1000,
        };
        self.log.lock().commit(Offset(i64::MAX));
        assert!(self.store.compact(&self.log, policy, Offset(0), 0, || false).unwrap());
    }

    fn end(&self) -> Offset {
        self.log.lock().end()
    }

    fn read_fails(&self) -> bool {
        let limits = ReadLimits { below: self.end(), max_bytes: 1, at_least_one: true };
        matches!(self.log.lock().read(Offset(0), limits).resolve(), Err(Error::Damaged(_)))
    }
}

fn flip_in_first_segment(disk: &SimDisk, bit: usize) {
    let is_segment = |path: &Path| path.extension().is_some_and(|extension| extension == "log");
    let (path, _) = disk.files().into_iter().find(|(path, _)| is_segment(path)).unwrap();
    disk.flip(&path, bit);
}

#[test]
fn a_power_cut_keeps_what_was_synced_and_may_take_the_rest() {
    let ends = (0..40).map(|seed| {
        let disk = SimDisk::new(seed);
        let process = start(&disk);
        process.append("a", 0);
        process.sync();
        process.append("b", 0);
        disk.cut_power();
        start(&disk).end().0
    });
    assert_eq!(ends.collect::<BTreeSet<_>>(), [1, 2].into());
}

#[test]
fn what_a_start_finds_after_a_kill_stays_so_after_a_power_cut() {
    for calls in 0..20 {
        for seed in 0..5 {
            let disk = SimDisk::new(seed);
            let process = start(&disk);
            ["a", "b"].into_iter().for_each(|key| process.append(key, 0));
            process.store.checkpoint(&[&process.log]).unwrap();
            disk.halt_after(calls);
            let _ = process.store.cut(&process.log, Cut::From(Offset(1)));

            disk.kill();
            let found = start(&disk).end();
            disk.cut_power();
            assert_eq!(start(&disk).end(), found, "killed after {calls} calls");
        }
    }
}

#[test]
fn an_offset_that_has_moved_within_a_gap_is_not_served() {
    let disk = SimDisk::new(0);
    let process = start(&disk);
    ["a", "b", "b", "b", "c"].into_iter().for_each(|key| process.append(key, 0));
    process.compact();
    disk.kill();
    flip_in_first_segment(&disk, 7 * 8);
    assert!(start(&disk).read_fails());
}

#[test]
fn an_epoch_that_has_changed_in_a_synced_tail_is_damage() {
    let disk = SimDisk::new(0);
    let process = start(&disk);
    process.append("a", 0);
    process.sync();
    disk.kill();
    flip_in_first_segment(&disk, 15 * 8);
    assert!(matches!(try_start(&disk), Err(Unusable::Tail { synced: Offset(1), .. })));
}

#[test]
fn merging_segments_keeps_arrival_times_to_the_second() {
    let process = start(&SimDisk::new(0));
    for (key, now_ms) in [("a", 0), ("b", 0), ("c", 900), ("d", 1800), ("e", 1800)] {
        process.append(key, now_ms);
    }
    process.compact();
    let search = process.log.lock().time_search(Offset(5));
    assert_eq!(search.arrival_ms(Offset(3)).unwrap(), Some(900));
}

#[test]
fn a_copy_of_a_compacted_log_has_its_epochs_start_where_they_did() {
    let [leader, follower] = [0, 1].map(|seed| start(&SimDisk::new(seed)));
    for (epoch, key) in [(0, "a"), (0, "b"), (1, "b"), (2, "b"), (2, "b"), (2, "b"), (2, "c")] {
        leader.append_in(epoch, key, 0);
    }
    leader.compact();
    while follower.end() < leader.end() {
        let (bytes, annotations, _) = leader.log.lock().excerpt(follower.end(), 1).load().unwrap();
        if follower.log.lock().copy(&bytes, &annotations, ROLL, 0).unwrap() == Copied::NeedsSegment {
            follower.store.add_segment(&follower.log).unwrap();
        }
    }
    let epochs: Vec<_> = (0..7).map(|offset| follower.log.lock().epoch_at(Offset(offset)).0).collect();
    assert_eq!(epochs, [0, 0, 1, 2, 2, 2, 2]);
}

#[test]
fn a_reader_waits_while_the_high_watermark_lies_inside_a_filled_gap() {
    let disk = SimDisk::new(1);
    let (leader, follower) = (start(&SimDisk::new(0)), start(&disk));
    ["a", "a", "a", "a", "b"].iter().for_each(|key| leader.append(key, 0));
    leader.compact();
    let (bytes, annotations, _) = leader.log.lock().excerpt(Offset(0), 1).load().unwrap();
    follower.store.add_segment(&follower.log).unwrap();
    follower.log.lock().copy(&bytes, &annotations, ROLL, 0).unwrap();
    follower.sync();
    let reached = |process: &Process| {
        [2, 3].map(|below| {
            let limits = ReadLimits { below: Offset(below), max_bytes: 1000, at_least_one: true };
            process.log.lock().read(Offset(0), limits).resolve().unwrap().map(|slice| slice.end)
        })
    };
    assert_eq!(reached(&follower), [None, Some(Offset(3))]);
    follower.store.checkpoint(&[&follower.log]).unwrap();
    disk.kill();
    assert_eq!(reached(&start(&disk)), [None, Some(Offset(3))], "through the index");
}
