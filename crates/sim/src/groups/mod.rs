//! One group under replays, pauses, retention and failovers, with consumers that crash, hang and commit late.
//!
//! The coordinator and the evidence of deliveries are the real ones. A log is only its bounds, and the
//! coordinator's own loses whatever is not yet committed when it fails over: the other simulations cover those.

mod assignor;
mod checks;
mod consumer;
mod coordinator;
mod modern;
mod operator;

use std::collections::BTreeSet;
use std::ops::Range;

use fastrand::Rng;
use tidelog_coordinator::{Deliveries, KnownTopic, Pace, Part, Policy, StartPosition, Surroundings};
use tidelog_wire::{Offset, TopicId};
use uuid::Uuid;

use crate::run::{Trace, note};
use consumer::Consumer;
use coordinator::Coordinator;
use operator::Operator;

const GROUP: &str = "billing";
const TOPIC: &str = "orders";
const TOPIC_ID: TopicId = TopicId(Uuid::from_u128(1));
const STEP_MS: u64 = 50;
const FAULTS_LAST_MS: u64 = 90_000;
const PATIENCE_MS: u64 = 200_000;

#[derive(Default)]
struct Partition {
    log: Range<Offset>,
    deliveries: Deliveries,
    leaderless_until_ms: u64,
    /// Where the group first fetched.
    first_start: Option<Offset>,
    /// What its members were given, each with the length of the coordinator's log at the time.
    delivered: Vec<(Range<Offset>, usize)>,
}

#[derive(Clone, Copy)]
struct Metadata {
    partitions: i32,
    policy: Policy,
}

impl Surroundings for Metadata {
    fn topic(&self, _: &str) -> Option<KnownTopic> {
        Some(KnownTopic { id: TOPIC_ID, partitions: self.partitions })
    }

    fn topic_names(&self) -> Vec<std::sync::Arc<str>> {
        vec![TOPIC.into()]
    }

    fn topics_version(&self) -> u64 {
        self.partitions as u64
    }

    fn policy(&self, _: &str) -> Policy {
        self.policy
    }

    fn pace(&self, _: &str) -> Pace {
        Pace { session_ms: consumer::SESSION_MS, heartbeat_ms: 500, assignment_ms: 200 }
    }
}

/// How often each kind of trouble comes, in ten thousand steps.
#[derive(Clone, Copy, Debug, Default)]
struct Weather {
    failovers: u16,
    elections: u16,
    crashes: u16,
    orders: u16,
    deletions: u16,
    lost_replies: u16,
}

struct World {
    rng: Rng,
    trace: Trace,
    now_ms: u64,
    weather: Weather,
    metadata: Metadata,
    partitions: Vec<Partition>,
    coordinator: Coordinator,
    consumers: Vec<Consumer>,
    operator: Operator,
    is_cooperative: bool,
    /// How many of ten thousand consumers start with the consumer protocol.
    modern_share: u16,
    resets_to_latest: bool,
    /// Something has happened that may rightly put a range into the ledger.
    may_skip: BTreeSet<usize>,
    last_serial: u64,
}

fn part(index: usize) -> Part {
    (TOPIC.into(), index as i32)
}

/// With `has_modern`, all consumers or some speak the consumer protocol, so that the group changes to and fro.
pub(crate) fn run(seed: u64, trace: Trace, has_modern: bool) {
    let modern_share = if has_modern { [10_000, 5000, 3000][seed as usize % 3] } else { 0 };
    let mut world = World::new(Rng::with_seed(seed), trace, modern_share);
    while world.now_ms < FAULTS_LAST_MS {
        world.produce();
        world.step();
    }
    note!(world, "the faults stop");
    world.weather = Weather::default();
    while let Some(obstacle) = world.obstacle() {
        assert!(world.now_ms < FAULTS_LAST_MS + PATIENCE_MS, "no progress: {obstacle}");
        world.step();
    }
    world.check_replays();
    world.check_ledger();
}

impl World {
    fn new(mut rng: Rng, trace: Trace, modern_share: u16) -> Self {
        let mut rate = |usual: u16| if rng.u8(..3) == 0 { 0 } else { rng.u16(..2 * usual) };
        let weather = Weather {
            failovers: rate(25),
            elections: rate(12),
            crashes: rate(15),
            orders: rate(60),
            deletions: rate(20),
            lost_replies: rate(200),
        };
        let starts = [StartPosition::Client, StartPosition::Client, StartPosition::FirstAssignment];
        let policy = Policy { start: starts[rng.usize(..3)], reads_added: rng.bool(), hold_bytes: 0 };
        let partition = |_| Partition { log: Offset(0)..Offset(rng.i64(0..20)), ..Partition::default() };
        let mut partitions: Vec<_> = (0..3).map(partition).collect();
        partitions.truncate(rng.usize(1..=3));
        let mut world = Self {
            metadata: Metadata { partitions: partitions.len() as i32, policy },
            consumers: (0..rng.usize(1..=3)).map(|_| Consumer::default()).collect(),
            is_cooperative: rng.bool(),
            resets_to_latest: rng.bool(),
            coordinator: Coordinator::default(),
            operator: Operator::default(),
            may_skip: BTreeSet::new(),
            now_ms: 0,
            last_serial: 0,
            modern_share,
            partitions,
            weather,
            rng,
            trace,
        };
        note!(
            world,
            "{weather:?}, {policy:?}, cooperative {}, latest {}",
            world.is_cooperative,
            world.resets_to_latest
        );
        (0..world.consumers.len()).for_each(|index| world.restart_consumer(index));
        world
    }

    fn happens(&mut self, rate: u16) -> bool {
        self.rng.u16(..10_000) < rate
    }

    fn serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    fn produce(&mut self) {
        let index = self.rng.usize(..self.partitions.len());
        if self.happens(2500) {
            self.partitions[index].log.end.0 += self.rng.i64(1..4);
        }
        if self.happens(self.weather.orders / 20) && self.partitions.len() < 5 {
            note!(self, "a partition is added");
            self.partitions.push(Partition::default());
            self.metadata.partitions += 1;
            self.announce_topics();
        }
    }

    fn step(&mut self) {
        self.now_ms += STEP_MS;
        if self.happens(self.weather.elections) {
            let (index, pause_ms) = (self.rng.usize(..self.partitions.len()), self.rng.u64(..1500));
            note!(self, "partition {index} loses its leader, and with it the evidence");
            let partition = &mut self.partitions[index];
            (partition.deliveries, partition.leaderless_until_ms) =
                (Deliveries::default(), self.now_ms + pause_ms);
            partition.deliveries.take_over(self.now_ms, partition.log.end);
        }
        self.run_coordinator();
        (0..self.consumers.len()).for_each(|index| self.run_consumer(index));
        self.run_operator();
    }

    fn has_leader(&self, index: usize) -> bool {
        self.partitions[index].leaderless_until_ms <= self.now_ms
    }
}
