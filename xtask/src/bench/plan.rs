//! What is measured: which brokers stand side by side, under which loads, and the figures of each.

use std::time::Duration;

use anyhow::Result;

use super::client::{Program, Tally};

/// Brokers that promise the same, and the loads that they take in turns.
pub struct Section {
    pub title: &'static str,
    pub kafka: Settings,
    /// Each with its column's heading.
    pub tidelogs: &'static [(&'static str, Settings)],
    pub added_to_each_sync: Option<Duration>,
    pub loads: &'static [Load],
}

pub type Settings = &'static [(&'static str, &'static str)];

pub struct Load {
    pub name: &'static str,
    pub program: Program,
    pub figures: &'static [Figure],
}

/// One broker's turn under a load.
pub struct Turn {
    pub tally: Tally,
    pub elapsed: Duration,
    pub cpu: Duration,
    /// Counted only where syncs are slowed.
    pub syncs: u64,
}

pub struct Figure {
    pub name: &'static str,
    pub better: Better,
    pub of: fn(&Turn) -> Result<f64>,
}

#[derive(Clone, Copy)]
pub enum Better {
    Lower,
    Higher,
}

const CPU_PER_GB: Figure = Figure {
    name: "broker CPU, s/GB",
    better: Better::Lower,
    of: |turn| Ok(turn.cpu.as_secs_f64() / (turn.tally.get("bytes")? / 1e9)),
};
const CPU_EACH: Figure = Figure {
    name: "broker CPU, µs each",
    better: Better::Lower,
    of: |turn| Ok(turn.cpu.as_secs_f64() * 1e6 / turn.tally.get("operations")?),
};
const THROUGHPUT: Figure = Figure {
    name: "MB/s",
    better: Better::Higher,
    of: |turn| Ok(turn.tally.get("bytes")? / 1e6 / turn.elapsed.as_secs_f64()),
};
const WAIT_US: Figure = Figure {
    name: "median wait, µs",
    better: Better::Lower,
    of: |turn| Ok(turn.tally.get("median_seconds")? * 1e6),
};
const WAIT_MS: Figure = Figure {
    name: "median wait, ms",
    better: Better::Lower,
    of: |turn| Ok(turn.tally.get("median_seconds")? * 1e3),
};
const SYNCS: Figure = Figure {
    name: "syncs per 1,000 records",
    better: Better::Lower,
    of: |turn| Ok(turn.syncs as f64 * 1e3 / turn.tally.get("operations")?),
};

const SETTLING: Figure = Figure {
    name: "until settled, ms",
    better: Better::Lower,
    of: |turn| Ok(turn.tally.get("settle_seconds")? * 1e3),
};

const NEW_GROUP: Load = Load {
    name: "200 members form a group",
    program: Program::Python(&["joins", "0"]),
    figures: &[SETTLING],
};
const SMALL_BATCHES: Load = Load {
    name: "Produce in 16 KiB batches",
    program: Program::Python(&["batches", "16384"]),
    figures: &[CPU_PER_GB, THROUGHPUT],
};
const LARGE_BATCHES: Load = Load {
    name: "Produce in 1 MB batches",
    program: Program::Python(&["batches", "1000000"]),
    figures: &[CPU_PER_GB, THROUGHPUT],
};
const PIPELINED_RECORDS: Load = Load {
    name: "One-record requests, pipelined",
    program: Program::Python(&["single-records", "pipelined"]),
    figures: &[CPU_EACH],
};
const AWAITED_RECORDS: Load = Load {
    name: "One-record requests, each awaited",
    program: Program::Python(&["single-records", "awaited"]),
    figures: &[CPU_EACH, WAIT_US],
};
pub const COMMITS: Load = Load {
    name: "Synchronous commits",
    program: Program::Python(&["commits"]),
    figures: &[CPU_EACH, WAIT_US],
};
pub const FETCHES: Load =
    Load { name: "Fetch", program: Program::Python(&["fetches", "16384"]), figures: &[CPU_PER_GB] };
const TRANSACTIONS: Load = Load {
    name: "Small transactions, 1 producer",
    program: Program::SmallTransactions(&["1"]),
    figures: &[CPU_EACH, WAIT_US],
};
const CONCURRENT_TRANSACTIONS: Load = Load {
    name: "Small transactions, 8 producers",
    program: Program::SmallTransactions(&["8"]),
    ..TRANSACTIONS
};

const KAFKA_SYNCING: Settings = &[("log.flush.interval.messages", "1")];

/// Neither syncs, and neither puts an assignment off. Kafka ignores the setting that it does not know.
const PROMPT_GROUPS: Settings =
    &[("group.consumer.assignment.interval.ms", "0"), ("log.durability", "replicated")];
const EAGER_GROUPS: Settings = &[
    PROMPT_GROUPS[0],
    PROMPT_GROUPS[1],
    ("group.consumer.heartbeat.interval.ms", "200"),
    ("group.consumer.min.heartbeat.interval.ms", "200"),
];

pub const SECTIONS: &[Section] = &[
    Section {
        title: "Neither syncs before it replies",
        kafka: &[],
        tidelogs: &[("Tidelog", &[("log.durability", "replicated")])],
        added_to_each_sync: None,
        loads: &[
            SMALL_BATCHES,
            LARGE_BATCHES,
            PIPELINED_RECORDS,
            AWAITED_RECORDS,
            COMMITS,
            FETCHES,
            TRANSACTIONS,
            CONCURRENT_TRANSACTIONS,
        ],
    },
    Section {
        title: "Both sync before they reply",
        kafka: KAFKA_SYNCING,
        tidelogs: &[("Tidelog", &[])],
        added_to_each_sync: None,
        loads: &[SMALL_BATCHES, PIPELINED_RECORDS, COMMITS, TRANSACTIONS, CONCURRENT_TRANSACTIONS],
    },
    Section {
        title: "KIP-848 groups, heartbeats every 5 s",
        kafka: PROMPT_GROUPS,
        tidelogs: &[("Tidelog", PROMPT_GROUPS)],
        added_to_each_sync: None,
        loads: &[
            NEW_GROUP,
            Load {
                name: "200 members join 10 that are at rest",
                program: Program::Python(&["joins", "10"]),
                figures: &[SETTLING],
            },
        ],
    },
    Section {
        title: "KIP-848 groups, heartbeats every 200 ms",
        kafka: EAGER_GROUPS,
        tidelogs: &[("Tidelog", EAGER_GROUPS)],
        added_to_each_sync: None,
        loads: &[NEW_GROUP],
    },
    Section {
        title: "Slow disk: 1,000 active partitions, 5 ms added to each sync",
        kafka: KAFKA_SYNCING,
        tidelogs: &[("Tidelog", &[]), ("Tidelog, a sync per file", &[("log.journal.threshold.bytes", "0")])],
        added_to_each_sync: Some(Duration::from_millis(5)),
        loads: &[
            Load {
                name: "1 record outstanding per partition",
                program: Program::ManyPartitions(&["1000", "1"]),
                figures: &[THROUGHPUT, WAIT_MS, SYNCS],
            },
            Load {
                name: "15 records outstanding per partition",
                program: Program::ManyPartitions(&["1000", "15"]),
                figures: &[THROUGHPUT, WAIT_MS, SYNCS],
            },
        ],
    },
];
