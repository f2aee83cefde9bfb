//! Which brokers stand side by side, under which loads, and the figures of each.

use std::time::Duration;

use super::client::Program;
use super::figures::*;
use super::table::NOT_WAITING;

/// Brokers, and the loads that they take in turns.
pub struct Section {
    pub title: &'static str,
    pub kafka: Settings,
    /// Each with its column's heading.
    pub tidelogs: &'static [(&'static str, Settings)],
    pub nodes: usize,
    /// Only the Java client of `Traffic` can be told to use it.
    pub tls: bool,
    pub added_to_each_sync: Option<Duration>,
    /// Its turns are this many times the usual length.
    pub stretch: u32,
    pub loads: &'static [Load],
}

pub type Settings = &'static [(&'static str, &'static str)];

pub struct Load {
    pub name: &'static str,
    pub program: Program,
    /// The first tells when Kafka has warmed up.
    pub figures: &'static [Figure],
    /// The broker's files leave the page cache before each turn.
    pub is_cold: bool,
}

const fn python(name: &'static str, arguments: &'static str, figures: &'static [Figure]) -> Load {
    Load { name, program: Program::Python("clients.py", arguments), figures, is_cold: false }
}

const fn traffic(name: &'static str, arguments: &'static str, figures: &'static [Figure]) -> Load {
    Load { name, program: Program::Java("Traffic", arguments), figures, is_cold: false }
}

const fn transactions(name: &'static str, producers: &'static str) -> Load {
    let program = Program::Java("SmallTransactions", producers);
    Load { name, program, figures: &[CPU_EACH, WAIT_US], is_cold: false }
}

const fn outstanding(name: &'static str, arguments: &'static str) -> Load {
    let program = Program::Java("ManyPartitions", arguments);
    Load { name, program, figures: &[THROUGHPUT, WAIT_MS, SYNCS], is_cold: false }
}

const SMALL_BATCHES: Load = python("Produce in 16 KiB batches", "batches 16384", &[CPU_PER_GB, THROUGHPUT]);
const PIPELINED_RECORDS: Load =
    python("One-record requests, pipelined", "single-records pipelined", &[CPU_EACH]);
const RECEIPTS: Load = python("Send to receipt", "receipts", &[WAIT_US, P99_US]);
pub const COMMITS: Load = python("Synchronous commits", "commits", &[CPU_EACH, WAIT_US]);
pub const FETCHES: Load = python("Fetch", "fetches 16384", &[CPU_PER_GB]);
const TRANSACTIONS: &[Load] = &[transactions("8 producers", "8"), transactions("1 producer", "1")];
const NEW_GROUP: Load = python("200 members form a group", "joins 0", &[SETTLING]);
const ONE_OUTSTANDING: Load = outstanding("1 record outstanding per partition", "1000 1");
const MANY_OUTSTANDING: Load = outstanding("15 records outstanding per partition", "1000 15");

const AT_A_RATE: &[Figure] = &[CPU_EACH, WAIT_MS, P99_MS];
const SATURATED: &[Figure] = &[THROUGHPUT, CPU_PER_GB];

/// Long enough that a busy Tidelog has no turn without a checkpoint.
const WITH_CHECKPOINTS: u32 = 4;

const KAFKA_SYNCING: Settings = &[("log.flush.interval.messages", "1")];
const NOT_SYNCING: Settings = &[("log.durability", "replicated")];

/// Neither syncs. Kafka ignores the setting that it does not know.
const BUSY_UPKEEP: Settings =
    &[NOT_SYNCING[0], ("log.retention.check.interval.ms", "500"), ("log.cleaner.backoff.ms", "500")];
/// Nor does either put an assignment off.
const PROMPT_GROUPS: Settings = &[NOT_SYNCING[0], ("group.consumer.assignment.interval.ms", "0")];
const EAGER_GROUPS: Settings = &[
    PROMPT_GROUPS[0],
    PROMPT_GROUPS[1],
    ("group.consumer.heartbeat.interval.ms", "200"),
    ("group.consumer.min.heartbeat.interval.ms", "200"),
];

pub const NEITHER_SYNCS: Section = Section {
    title: "Neither syncs before it replies",
    kafka: &[],
    tidelogs: &[("Tidelog", NOT_SYNCING)],
    nodes: 1,
    tls: false,
    added_to_each_sync: None,
    stretch: 1,
    loads: &[
        SMALL_BATCHES,
        python("Produce in 1 MB batches", "batches 1000000", &[CPU_PER_GB, THROUGHPUT]),
        python("Produce JSON in lz4", "events", &[CPU_PER_MILLION]),
        PIPELINED_RECORDS,
        python("One-record requests, each awaited", "single-records awaited", &[CPU_EACH, WAIT_US]),
        COMMITS,
        FETCHES,
        RECEIPTS,
    ],
};

const BOTH_SYNC: Section = Section {
    title: "Both sync before they reply",
    kafka: KAFKA_SYNCING,
    tidelogs: &[("Tidelog", &[])],
    loads: &[SMALL_BATCHES, PIPELINED_RECORDS, COMMITS, RECEIPTS],
    ..NEITHER_SYNCS
};

const SLOW_DISK: Section = Section {
    title: "Slow disk: 1,000 active partitions, 5 ms added to each sync",
    tidelogs: &[("Tidelog", &[]), (NOT_WAITING, NOT_SYNCING)],
    added_to_each_sync: Some(Duration::from_millis(5)),
    stretch: WITH_CHECKPOINTS,
    loads: &[ONE_OUTSTANDING, MANY_OUTSTANDING],
    ..BOTH_SYNC
};

pub const SECTIONS: &[Section] = &[
    NEITHER_SYNCS,
    BOTH_SYNC,
    Section { title: "Small transactions, unsynced", loads: TRANSACTIONS, ..NEITHER_SYNCS },
    Section { title: "Small transactions, synced", loads: TRANSACTIONS, ..BOTH_SYNC },
    Section { title: "Three copies, unsynced", nodes: 3, loads: &[SMALL_BATCHES, RECEIPTS], ..NEITHER_SYNCS },
    Section {
        title: "Defaults on three nodes: Kafka syncs no copy, and Tidelog every one",
        tidelogs: &[("Tidelog", &[])],
        nodes: 3,
        stretch: WITH_CHECKPOINTS,
        loads: &[
            traffic("16 partitions", "producers=4", SATURATED),
            traffic("1,000 partitions", "producers=4 partitions=1000", SATURATED),
        ],
        ..NEITHER_SYNCS
    },
    Section {
        title: "Hard cases",
        loads: &[
            traffic(
                "100 keyed producers, 1,000 partitions, 1 MB/s",
                "producers=100 partitions=1000 keys=1000000 rate=1000",
                AT_A_RATE,
            ),
            // For each record a Java producer looks at all its partitions, so on two cores the clients fall behind.
            traffic(
                "100 keyed producers, 1,000 partitions, 10 MB/s",
                "producers=100 partitions=1000 keys=1000000 rate=10000",
                AT_A_RATE,
            ),
            traffic("2,000 producers, 2 MB/s", "producers=2000 keys=1000000 rate=2000", AT_A_RATE),
            traffic("Ten groups, 5 MB/s", "groups=10 rate=5000", AT_A_RATE),
            Load {
                is_cold: true,
                ..traffic(
                    "Following 2 MB/s beside a cold reader",
                    "groups=1 rate=2000 cold=400 client.linger.ms=0",
                    &[P99_MS, P99_GROWTH, COLD_THROUGHPUT],
                )
            },
            traffic("Saturated, with a group", "groups=1 topic.segment.bytes=33554432", SATURATED),
            traffic("At 10 MB/s", "groups=1 rate=10000", &[CPU_EACH, P999_MS]),
            traffic("At 50 MB/s", "groups=1 rate=50000", &[CPU_EACH, P999_MS]),
        ],
        ..NEITHER_SYNCS
    },
    Section {
        title: "Hard cases, with upkeep every 500 ms",
        kafka: BUSY_UPKEEP,
        tidelogs: &[("Tidelog", BUSY_UPKEEP)],
        loads: &[
            traffic(
                "Under retention, 20 MB/s",
                "groups=1 rate=20000 topic.segment.bytes=1048576 topic.retention.bytes=4194304",
                AT_A_RATE,
            ),
            traffic(
                "Under compaction, 20 MB/s",
                "groups=1 rate=20000 keys=20000 topic.segment.bytes=1048576 topic.cleanup.policy=compact",
                AT_A_RATE,
            ),
        ],
        ..NEITHER_SYNCS
    },
    Section {
        title: "TLS",
        tls: true,
        loads: &[
            traffic("Saturated, with a group", "groups=1 topic.segment.bytes=33554432", SATURATED),
            traffic("At 10 MB/s", "groups=1 rate=10000", AT_A_RATE),
        ],
        ..NEITHER_SYNCS
    },
    Section {
        title: "KIP-848 groups, heartbeats every 5 s",
        kafka: PROMPT_GROUPS,
        tidelogs: &[("Tidelog", PROMPT_GROUPS)],
        loads: &[NEW_GROUP, python("200 members join 10 that are at rest", "joins 10", &[SETTLING])],
        ..NEITHER_SYNCS
    },
    Section {
        title: "KIP-848 groups, heartbeats every 200 ms",
        kafka: EAGER_GROUPS,
        tidelogs: &[("Tidelog", EAGER_GROUPS)],
        loads: &[NEW_GROUP],
        ..NEITHER_SYNCS
    },
    Section {
        title: "Slow disk: 1,000 active partitions, 1 ms added to each sync",
        added_to_each_sync: Some(Duration::from_millis(1)),
        ..SLOW_DISK
    },
    Section {
        tidelogs: &[
            SLOW_DISK.tidelogs[0],
            SLOW_DISK.tidelogs[1],
            ("Tidelog, a sync per file", &[("log.journal.threshold.bytes", "0")]),
        ],
        ..SLOW_DISK
    },
];
