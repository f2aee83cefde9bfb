//! Brokers with many partitions, and how Tidelog's costs grow with ten times as much of anything.

use std::fmt::Write;
use std::fs::File;
use std::thread;
use std::time::Instant;

use anyhow::Result;
use rustix::fs::syncfs;
use xtask::broker::{Broker, Kind};

use super::client::{Client, Program};
use super::table::{self, Row, rounded};
use super::usage::{self, Stopwatch};
use super::{Bench, builder};

pub const MANY_PARTITIONS: &str = "10,000 partitions";
pub const GROWTH: &str = "Growth";

const SIZES: Program = Program::Python("sizes.py", "");
const OPEN_FILES: u64 = 1024;
/// What the client makes, and how many at first.
const DIMENSIONS: [(&str, u64); 4] =
    [("megabytes", 1000), ("partitions", 10_000), ("groups", 1000), ("connections", 1000)];

fn seconds_for(client: &mut Client, what: &str, count: u64) -> Result<f64> {
    client.ask(&format!("{what} {count}"))?.get("seconds")
}

fn client_of(broker: &Broker) -> Result<Client> {
    Client::start(SIZES, &broker.address().to_string(), "many")
}

impl Bench {
    pub(super) fn many_partitions(&self) -> Result<String> {
        let mut rows = ["Create, and write to each, s", "Memory, MiB", "From kill -9 to a write to each, s"]
            .map(Row::cost);
        for _ in 0..self.effort.fixed_rounds {
            for (column, kind) in [Kind::Kafka, self.against].into_iter().enumerate() {
                let mut broker = builder(kind, &[("log.durability", "replicated")]).start()?;
                // Neither is to pay for writing out what the other left behind.
                syncfs(File::open(broker.data_dir())?)?;
                let mut client = client_of(&broker)?;
                let created = seconds_for(&mut client, "partitions", 10_000)?;
                let memory = usage::resident_mib(broker.pid())?;
                broker.kill()?;
                let start = Instant::now();
                broker.restart()?;
                seconds_for(&mut client, "write", 10_000)?;
                let samples = [created, memory, start.elapsed().as_secs_f64()];
                eprintln!("{MANY_PARTITIONS}, {kind}: {samples:.1?}");
                rows.iter_mut().zip(samples).for_each(|(row, sample)| row.add(column, sample));
                client.finish()?;
            }
        }
        Ok(table::markdown(MANY_PARTITIONS, &[self.subject()], &rows))
    }

    pub(super) fn growth(&self) -> Result<String> {
        let mut text = format!(
            "### {GROWTH}\n\n| Of | Time to make, s | Broker CPU, s | Memory, MiB | Idle CPU, ms a minute | \
             Start after kill -9, ms | After a stop, ms |\n|---|--:|--:|--:|--:|--:|--:|\n"
        );
        for (what, least) in DIMENSIONS {
            for count in [least, 10 * least] {
                let figures = self.grow(what, count)?.map(rounded).join(" | ");
                eprintln!("{count} {what}: {figures}");
                _ = writeln!(text, "| {count} {what} | {figures} |");
            }
        }
        Ok(text)
    }

    fn grow(&self, what: &str, count: u64) -> Result<[f64; 6]> {
        let mut builder = builder(Kind::Tidelog, &[("log.segment.bytes", "16777216")]);
        if what != "connections" {
            builder = builder.open_files(OPEN_FILES);
        }
        let mut broker = builder.start()?;
        let mut client = client_of(&broker)?;
        let made = seconds_for(&mut client, what, count)?;
        let cpu = usage::cpu_when_quiet(&[broker.pid()])?.as_secs_f64();
        let memory = usage::resident_mib(broker.pid())?;
        client.finish()?;
        broker.kill()?;
        let after_kill = broker.restart()?;

        // Only now is no checkpoint owed, which would count as idle time.
        let mut client = client_of(&broker)?;
        if what == "connections" {
            seconds_for(&mut client, what, count)?;
        }
        thread::sleep(self.effort.idle);
        let (mut watch, lap) = (Stopwatch::start(broker.pid())?, 5 * self.effort.idle);
        thread::sleep(lap);
        let idle_ms = watch.lap()?.as_secs_f64() / lap.as_secs_f64() * 60e3;
        client.finish()?;
        broker.terminate()?;
        let after_stop = broker.restart()?;
        Ok([made, cpu, memory, idle_ms, after_kill.as_secs_f64() * 1e3, after_stop.as_secs_f64() * 1e3])
    }
}
