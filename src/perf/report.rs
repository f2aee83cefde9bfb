//! What a run prints: a line each second, and a table or JSON at the end.

use std::fmt;

use serde::Serialize;

use super::load::Load;
use super::meter::Reading;
use crate::output::{Table, cell};

#[derive(Serialize)]
pub struct Summary {
    topic: String,
    /// From when a record was due to its acknowledgement.
    written: Flow,
    /// From then to its receipt, by all consumers together.
    received: Option<Flow>,
}

#[derive(Serialize)]
struct Flow {
    records: u64,
    seconds: f64,
    records_per_second: f64,
    megabytes_per_second: f64,
    p50_ms: Option<f64>,
    p99_ms: Option<f64>,
    p999_ms: Option<f64>,
    max_ms: Option<f64>,
}

impl Flow {
    fn of(reading: &Reading, load: &Load) -> Flow {
        let [p50_ms, p99_ms, p999_ms, max_ms] = [50.0, 99.0, 99.9, 100.0].map(|it| reading.wait_ms(it));
        Flow {
            records: reading.records(),
            seconds: reading.seconds(),
            records_per_second: reading.records_per_second(),
            megabytes_per_second: reading.records_per_second() * load.args.record_bytes as f64 / 1e6,
            p50_ms,
            p99_ms,
            p999_ms,
            max_ms,
        }
    }
}

fn milliseconds(wait: Option<f64>) -> String {
    cell(wait.map(|wait| format!("{wait:.2}")))
}

pub fn progress(load: &Load) -> String {
    let now = load.began.elapsed();
    let part = |verb: &str, reading: Reading| {
        let Flow { records_per_second, megabytes_per_second, p50_ms, p99_ms, .. } = Flow::of(&reading, load);
        let [p50, p99] = [p50_ms, p99_ms].map(milliseconds);
        format!(
            "{verb} {records_per_second:.0}/s, {megabytes_per_second:.1} MB/s, p50 {p50} ms, p99 {p99} ms"
        )
    };
    let mut line = format!("{:>4.0} s  {}", now.as_secs_f64(), part("wrote", load.written.lap(now)));
    if load.args.consumers > 0 {
        line += &format!("; {}", part("received", load.received.lap(now)));
    }
    line
}

impl Summary {
    pub fn of(load: &Load) -> Summary {
        Summary {
            topic: load.topic.name.clone(),
            written: Flow::of(&load.written.whole(), load),
            received: (load.args.consumers > 0).then(|| Flow::of(&load.received.whole(), load)),
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flows = || std::iter::once(&self.written).chain(&self.received);
        Table::default()
            .column("FLOW", 9, ["written", "received"].iter().take(flows().count()))
            .column("RECORDS", 10, flows().map(|it| it.records))
            .column("RECORDS/S", 10, flows().map(|it| format!("{:.0}", it.records_per_second)))
            .column("MB/S", 8, flows().map(|it| format!("{:.1}", it.megabytes_per_second)))
            .column("P50-MS", 8, flows().map(|it| milliseconds(it.p50_ms)))
            .column("P99-MS", 8, flows().map(|it| milliseconds(it.p99_ms)))
            .column("P99.9-MS", 8, flows().map(|it| milliseconds(it.p999_ms)))
            .column("MAX-MS", 8, flows().map(|it| milliseconds(it.max_ms)))
            .fmt(formatter)
    }
}
