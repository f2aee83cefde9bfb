//! Brokers with nothing to do.

use std::thread;

use anyhow::Result;
use xtask::broker::Kind;
use xtask::cluster::Cluster;

use super::table::{self, Row};
use super::usage::{self, Stopwatch};
use super::{Bench, builder};

pub const AT_REST: &str = "Start time, idle memory and idle CPU";

impl Bench {
    pub(super) fn at_rest(&self) -> Result<String> {
        let mut brokers = Vec::new();
        for kind in [Kind::Kafka, self.against] {
            // The first start formats the directory, and brings the program into the page cache.
            let mut broker = builder(kind, &[]).start()?;
            broker.terminate()?;
            brokers.push(broker);
        }
        let [mut start, mut memory, mut private] =
            ["Start to first reply, ms", "Idle memory, MiB", "Of that, not backed by files, MiB"]
                .map(Row::cost);
        for _ in 0..self.effort.fixed_rounds {
            for (column, broker) in brokers.iter_mut().enumerate() {
                start.add(column, broker.restart()?.as_secs_f64() * 1e3);
                thread::sleep(self.effort.idle);
                memory.add(column, usage::resident_mib(broker.pid())?);
                private.add(column, usage::private_mib(broker.pid())?);
                broker.terminate()?;
            }
        }
        let rows = [
            start,
            memory,
            private,
            self.idle_cpu(1, "a single node")?,
            self.idle_cpu(3, "one of three nodes")?,
        ];
        Ok(table::markdown(AT_REST, &[self.subject()], &rows))
    }

    fn idle_cpu(&self, nodes: usize, which: &str) -> Result<Row> {
        let mut row = Row::cost(&format!("Idle CPU of {which}, ms a minute"));
        let mut sides = Vec::new();
        for kind in [Kind::Kafka, self.against] {
            let cluster = Cluster::start(builder(kind, &[]), nodes)?;
            let watches = cluster.nodes.iter().map(|node| Stopwatch::start(node.pid()));
            sides.push((watches.collect::<Result<Vec<_>>>()?, cluster));
        }
        let lap = 4 * self.effort.idle;
        for round in 0..=self.effort.fixed_rounds {
            thread::sleep(lap);
            for (column, (watches, _)) in sides.iter_mut().enumerate() {
                let spent = watches.iter_mut().map(|it| Ok(it.lap()?.as_secs_f64())).sum::<Result<f64>>()?;
                // The first lap still had the start in it.
                if round > 0 {
                    row.add(column, spent / nodes as f64 / lap.as_secs_f64() * 60e3);
                }
            }
        }
        Ok(row)
    }
}
