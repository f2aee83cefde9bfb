//! What is worked out from a broker's turn.

use std::time::Duration;

use anyhow::Result;

use super::client::Tally;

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
    /// Lower, and the middle round counts: the best would hide the very stalls that a percentile is for.
    LowerAsARule,
}

pub const CPU_PER_GB: Figure = Figure {
    name: "broker CPU, s/GB",
    better: Better::Lower,
    of: |turn| Ok(turn.cpu.as_secs_f64() / (turn.tally.get("bytes")? / 1e9)),
};
pub const CPU_EACH: Figure = Figure {
    name: "broker CPU, µs each",
    better: Better::Lower,
    of: |turn| Ok(turn.cpu.as_secs_f64() * 1e6 / turn.tally.get("operations")?),
};
pub const THROUGHPUT: Figure = Figure {
    name: "MB/s",
    better: Better::Higher,
    of: |turn| Ok(turn.tally.get("bytes")? / 1e6 / turn.elapsed.as_secs_f64()),
};
pub const WAIT_US: Figure = Figure {
    name: "median wait, µs",
    better: Better::Lower,
    of: |turn| Ok(turn.tally.get("median_seconds")? * 1e6),
};
pub const WAIT_MS: Figure = Figure {
    name: "median wait, ms",
    better: Better::Lower,
    of: |turn| Ok(turn.tally.get("median_seconds")? * 1e3),
};
pub const SYNCS: Figure = Figure {
    name: "syncs per 1,000 records",
    better: Better::Lower,
    of: |turn| Ok(turn.syncs as f64 * 1e3 / turn.tally.get("operations")?),
};

pub const SETTLING: Figure = Figure {
    name: "until settled, ms",
    better: Better::Lower,
    of: |turn| Ok(turn.tally.get("settle_seconds")? * 1e3),
};

pub const CPU_PER_MILLION: Figure = Figure { name: "broker CPU, s per million", ..CPU_EACH };
pub const P99_US: Figure = Figure {
    name: "p99, µs",
    better: Better::LowerAsARule,
    of: |turn| Ok(turn.tally.get("p99_seconds")? * 1e6),
};
pub const P99_MS: Figure = Figure {
    name: "p99, ms",
    better: Better::LowerAsARule,
    of: |turn| Ok(turn.tally.get("p99_seconds")? * 1e3),
};
pub const P999_MS: Figure = Figure {
    name: "p99.9, ms",
    better: Better::LowerAsARule,
    of: |turn| Ok(turn.tally.get("p999_seconds")? * 1e3),
};
pub const P99_GROWTH: Figure = Figure {
    name: "p99 with it over p99 without",
    better: Better::LowerAsARule,
    of: |turn| Ok(turn.tally.get("p99_seconds")? / turn.tally.get("alone_p99_seconds")?),
};
pub const COLD_THROUGHPUT: Figure = Figure {
    name: "its MB/s, of 100",
    better: Better::Higher,
    of: |turn| Ok(turn.tally.get("cold_bytes_per_second")? / 1e6),
};
