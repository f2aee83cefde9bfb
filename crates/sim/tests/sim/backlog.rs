//! Backlogs and their ages, from indexes, against a scan of every record.

use std::path::Path;

use parking_lot::Mutex;
use proptest::prelude::*;
use tidelog_sim::SimDisk;
use tidelog_storage::{
    Backlog, CompactionPolicy, Copied, Log, ReadLimits, RetentionPolicy, RollPolicy, Store,
};
use tidelog_wire::batch::{Batch, BatchBuilder, NewRecord, Sequenced};
use tidelog_wire::compression::Codec;
use tidelog_wire::{LeaderEpoch, Offset, PartitionId, TopicId};
use uuid::Uuid;

const ID: PartitionId = PartitionId { topic: TopicId(Uuid::nil()), partition: 0 };
/// Room for a few index entries.
const ROLL: RollPolicy = RollPolicy { bytes: 120_000, ms: i64::MAX };
const BY_TIME: RetentionPolicy = RetentionPolicy { ms: Some(20_000), bytes: None };
const BY_SIZE: RetentionPolicy = RetentionPolicy { ms: None, bytes: Some(150_000) };

#[derive(Clone, Debug)]
enum Step {
    Append {
        keys: Vec<u8>,
        value_bytes: usize,
        codec: Codec,
        skew_ms: i64,
        commits: bool,
    },
    Wait(i64),
    Checkpoint,
    Compact,
    /// Deletes this many hundredths of the committed records.
    Trim(i64),
    Retain(RetentionPolicy),
    Restart,
    FailOver,
}

fn step() -> impl Strategy<Value = Step> {
    let append = (
        prop::collection::vec(0..12_u8, 1..6),
        prop_oneof![0..20_usize, 2000..9000_usize],
        prop_oneof![4 => Just(Codec::None), 1 => Just(Codec::Lz4)],
        -30_000..30_000_i64,
        prop::bool::weighted(0.8),
    );
    prop_oneof![
        40 => append.prop_map(|(keys, value_bytes, codec, skew_ms, commits)| {
            Step::Append { keys, value_bytes, codec, skew_ms, commits }
        }),
        15 => (0..2500_i64).prop_map(Step::Wait),
        3 => Just(Step::Checkpoint),
        3 => Just(Step::Compact),
        1 => (0..=100_i64).prop_map(Step::Trim),
        1 => prop_oneof![Just(BY_TIME), Just(BY_SIZE)].prop_map(Step::Retain),
        1 => Just(Step::Restart),
        1 => Just(Step::FailOver),
    ]
}

struct Node {
    disk: SimDisk,
    store: Store,
    log: Mutex<Log>,
}

fn retain(log: &mut tidelog_storage::Log, policy: RetentionPolicy, now_ms: i64) {
    log.retention_start(policy, now_ms, &[]).into_iter().for_each(|start| _ = log.advance_start(start));
}

impl Node {
    fn start(disk: SimDisk) -> Self {
        let (store, mut recovered) = Store::open(disk.mount(), Path::new("/"), |_| true, 0).unwrap();
        let log = recovered.remove(&ID).map_or_else(|| store.new_log("events", ID), Result::unwrap);
        Self { disk, store, log: log.into() }
    }
}

struct World {
    node: Node,
    now_ms: i64,
    /// By offset, when each record was really appended.
    arrived_ms: Vec<i64>,
}

impl World {
    fn after(steps: &[Step], mut check: impl FnMut(&Self)) -> Self {
        let mut world =
            Self { node: Node::start(SimDisk::new(0)), now_ms: 1_000_000, arrived_ms: Vec::new() };
        for (place, step) in steps.iter().enumerate() {
            world.take(step);
            if place % 8 == 0 || !matches!(step, Step::Append { .. } | Step::Wait(_)) {
                check(&world);
            }
        }
        world
    }

    fn take(&mut self, step: &Step) {
        let Node { disk, store, log } = &self.node;
        match *step {
            Step::Append { ref keys, value_bytes, codec, skew_ms, commits } => {
                let (mut builder, value) = (BatchBuilder::default(), vec![7; value_bytes]);
                for key in keys.chunks(1) {
                    let timestamp = self.now_ms + skew_ms;
                    builder.push(NewRecord { timestamp, key: Some(key), value: Some(&value), headers: &[] });
                }
                let batch = [builder.finish(codec, Sequenced::NONE)];
                while log.lock().append(&batch, LeaderEpoch(0), ROLL, self.now_ms).unwrap().is_empty() {
                    store.add_segment(log).unwrap();
                }
                self.arrived_ms.extend(keys.iter().map(|_| self.now_ms));
                log.lock().commit(Offset(if commits { i64::MAX } else { 0 }));
            }
            Step::Wait(ms) => self.now_ms += ms,
            Step::Checkpoint => store.checkpoint(&[log]).unwrap(),
            Step::Compact => {
                let policy = CompactionPolicy {
                    min_dirty_ratio: 0.0,
                    min_lag_ms: 0,
                    max_lag_ms: i64::MAX,
                    tombstone_retention_ms: 0,
                    segment_bytes: ROLL.bytes,
                    key_map_bytes: 10_000,
                };
                store.compact(log, policy, Offset(0), self.now_ms, || false).unwrap();
            }
            Step::Trim(share) => {
                let mut log = log.lock();
                let start = log.start() + (log.committed() - log.start()) * share / 100;
                log.advance_start(start);
            }
            Step::Retain(policy) => retain(&mut log.lock(), policy, self.now_ms),
            Step::Restart => {
                store.checkpoint(&[log]).unwrap();
                disk.kill();
                self.node = Node::start(disk.clone());
            }
            Step::FailOver if log.lock().floor() == Offset(0) => self.node = self.follower(),
            Step::FailOver => {}
        }
    }

    /// A copy that is made an hour later, so that its own clock cannot pass for the leader's.
    fn follower(&self) -> Node {
        let (leader, follower) = (self.node.log.lock(), Node::start(SimDisk::new(1)));
        while follower.log.lock().end() < leader.end() {
            let (bytes, annotations, _) = leader.excerpt(follower.log.lock().end(), 50_000).load().unwrap();
            let copied = follower.log.lock().copy(&bytes, &annotations, ROLL, self.now_ms + 3_600_000);
            if copied.unwrap() == Copied::NeedsSegment {
                follower.store.add_segment(&follower.log).unwrap();
            }
        }
        follower.log.lock().commit(leader.committed());
        follower.log.lock().advance_start(leader.start());
        follower
    }

    /// Each committed batch's end and size, with the offsets of its records.
    fn scan(&self) -> Vec<(Offset, u64, Vec<Offset>)> {
        let log = self.node.log.lock();
        let limits = ReadLimits { below: log.committed(), max_bytes: 1 << 20, at_least_one: true };
        let (mut batches, mut from) = (Vec::new(), log.start());
        while let Some(slice) = log.read(from, limits).resolve().unwrap() {
            let (mut bytes, mut scratch) = (Vec::new(), Vec::new());
            slice.file.read_into(slice.range, &mut bytes).unwrap();
            for batch in Batch::all(&bytes).map(Result::unwrap) {
                let offsets = batch.records(&mut scratch).unwrap().map(|record| record.unwrap().offset);
                batches.push((batch.header.end_offset(), batch.header.size as u64, offsets.collect()));
            }
            from = slice.end;
        }
        batches
    }

    fn backlogs(&self, retention: RetentionPolicy, offsets: &[Offset]) -> Vec<Backlog> {
        let gauge = self.node.log.lock().gauge(retention, ROLL, self.now_ms);
        gauge.backlogs(offsets).unwrap()
    }

    fn first_record_from(&self, offset: Offset) -> Option<Offset> {
        let from = offset.max(self.node.log.lock().start());
        self.scan().into_iter().flat_map(|(.., offsets)| offsets).find(|record| *record >= from)
    }

    fn check_every_offset(&self) {
        let (batches, start) = (self.scan(), self.node.log.lock().start());
        let offsets: Vec<_> = (-2..self.arrived_ms.len() as i64 + 2).map(Offset).collect();
        for (offset, backlog) in offsets.iter().zip(self.backlogs(BY_TIME, &offsets)) {
            let from = start.max(*offset);
            let unread: Vec<_> = batches.iter().flat_map(|it| &it.2).filter(|it| **it >= from).collect();
            let Some(oldest) = unread.first() else {
                assert_eq!(backlog, Backlog::default(), "from {offset}");
                continue;
            };
            let bytes = batches.iter().filter(|(end, ..)| *end > from).map(|(_, size, _)| size).sum();
            assert_eq!((backlog.records, backlog.bytes), (unread.len() as u64, bytes), "from {offset}");
            let early_ms = self.arrived_ms[oldest.0 as usize] - backlog.oldest_arrival_ms.unwrap();
            assert!((0..1000).contains(&early_ms), "from {offset}, the arrival is {early_ms} ms early");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn records_bytes_and_age_are_those_that_a_scan_finds(steps in prop::collection::vec(step(), 0..120)) {
        World::after(&steps, World::check_every_offset).check_every_offset();
    }

    #[test]
    fn retention_by_time_takes_the_oldest_record_just_when_foretold(
        steps in prop::collection::vec(step(), 1..80),
        at: prop::sample::Index,
    ) {
        let world = World::after(&steps, |_| {});
        world.node.log.lock().commit(Offset(i64::MAX));
        let offset = Offset(at.index(world.arrived_ms.len() + 1) as i64);
        let expires_ms = world.backlogs(BY_TIME, &[offset])[0].expires_ms;
        let oldest = world.first_record_from(offset);
        prop_assert_eq!(expires_ms.is_some(), oldest.is_some());
        if let Some((expires_ms, oldest)) = expires_ms.zip(oldest) {
            let mut log = world.node.log.lock();
            retain(&mut log, BY_TIME, expires_ms);
            prop_assert!(log.start() <= oldest);
            retain(&mut log, BY_TIME, expires_ms + 1);
            prop_assert!(log.start() > oldest);
        }
    }

    #[test]
    fn retention_by_size_takes_it_after_about_the_bytes_foretold(
        steps in prop::collection::vec(step(), 1..80),
        at: prop::sample::Index,
    ) {
        const BATCH_BYTES: u64 = 4100;
        let mut world = World::after(&steps, |_| {});
        world.node.log.lock().commit(Offset(i64::MAX));
        let offset = Offset(at.index(world.arrived_ms.len() + 1) as i64);
        let Some(oldest) = world.first_record_from(offset) else { return Ok(()) };
        let room = world.backlogs(BY_SIZE, &[offset])[0].room_bytes.unwrap();
        let size = |world: &World| world.node.log.lock().size_bytes();
        let mut appended = 0;
        world.take(&Step::Retain(BY_SIZE));
        while world.node.log.lock().start() <= oldest {
            let before = size(&world);
            let (keys, codec) = (vec![0], Codec::None);
            world.take(&Step::Append { keys, value_bytes: 4000, codec, skew_ms: 0, commits: true });
            appended += size(&world) - before;
            world.take(&Step::Retain(BY_SIZE));
        }
        prop_assert!(appended.abs_diff(room) <= BATCH_BYTES, "{appended} bytes, not {room}");
    }
}
