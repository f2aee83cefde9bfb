//! How long an operator waits for the preview of a reset by time, from Kafka's tool and from `tidelog replay`.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use xtask::broker::{Broker, Kind};
use xtask::kafka::Kafka;
use xtask::process;
use xtask::workspace::{self, Profile};

use super::figures::Better;
use super::table::{self, Row};
use super::{Bench, builder};

pub const PREVIEW: &str = "Preview of a replay by time, 1,000 partitions";

const PARTITIONS: usize = 1000;
/// Each run of the producer is an hour younger, and brings about 100 records of 100 bytes to each partition.
const HOURS: i64 = 4;
const RECORDS_EACH_HOUR: usize = 100 * PARTITIONS;

impl Bench {
    pub(super) fn preview(&self) -> Result<String> {
        let tidelog = workspace::tidelog_binary(Profile::Release)?;
        let (kafka, ours) = (builder(Kind::Kafka, &[]).start()?, builder(self.against, &[]).start()?);
        let now = Timestamp::now();
        fill(&tidelog, &kafka, now)?;
        fill(&tidelog, &ours, now)?;

        let time = (now - SignedDuration::from_mins(150)).strftime("%FT%T.000");
        let line = format!("--reset-offsets --group reader --all-topics --to-datetime {time} --dry-run");
        let mut stock = Kafka::install()?.tool("org.apache.kafka.tools.consumer.group.ConsumerGroupCommand");
        stock.args(["--bootstrap-server", &kafka.address().to_string()]).args(line.split(' '));
        let replay = |broker| command(&tidelog, broker, &format!("replay reader --to-datetime {time}"));
        // Each with the columns that hold a row's partition and its new offset.
        let mut contenders = [(stock, [2, 3]), (replay(&ours), [1, 3]), (replay(&kafka), [1, 3])];

        let mut row = Row::new("From start to exit, ms".to_owned(), Better::Lower, contenders.len());
        for round in 0..self.effort.warm_up_turns + self.effort.fixed_rounds {
            let mut plans = Vec::new();
            for (column, (command, cells)) in contenders.iter_mut().enumerate() {
                let start = Instant::now();
                let printed = process::output(command)?;
                let elapsed = start.elapsed();
                eprintln!(
                    "preview, round {}, {}: {elapsed:.0?}",
                    round + 1,
                    ["Kafka's tool", "Tidelog", "mixed"][column]
                );
                if round >= self.effort.warm_up_turns {
                    row.add(column, elapsed.as_secs_f64() * 1e3);
                }
                plans.push(plan(&printed, *cells));
            }
            let agree = plans.iter().all(|plan| plan.len() == PARTITIONS && *plan == plans[0]);
            ensure!(agree, "the previews do not give the same {PARTITIONS} offsets");
        }
        Ok(table::markdown(PREVIEW, &[&self.against.to_string(), "Tidelog's command on Kafka"], &[row]))
    }
}

fn command(tidelog: &Path, broker: &Broker, line: &str) -> Command {
    let mut command = Command::new(tidelog);
    command.args(["-b", &broker.address().to_string()]).args(line.split(' '));
    command
}

/// Keys spread the records alike on both brokers. The group ends up at the end.
fn fill(tidelog: &Path, broker: &Broker, now: Timestamp) -> Result<()> {
    let input = tempfile::NamedTempFile::new()?;
    std::fs::write(
        &input,
        String::from_iter((0..RECORDS_EACH_HOUR).map(|key| format!("{key}:{key:0100}\n"))),
    )?;
    process::output(&mut command(
        tidelog,
        broker,
        &format!("topics create events --partitions {PARTITIONS}"),
    ))?;
    // Kafka may take longer to open so many logs than a command keeps trying.
    process::wait_for("every partition to be served", Duration::from_secs(600), || {
        Ok(process::output(&mut command(tidelog, broker, "consume events --until end")).ok())
    })?;
    for hours in (1..=HOURS).rev() {
        let line = format!(
            "produce events --key-separator : --timestamp {}",
            now - SignedDuration::from_hours(hours)
        );
        let produced = command(tidelog, broker, &line).stdin(input.reopen()?).output()?;
        ensure!(produced.status.success(), "{line}: {}", String::from_utf8_lossy(&produced.stderr));
    }
    let line = "groups --reset-offsets --group reader --topic events --to-latest --execute";
    process::output(&mut command(tidelog, broker, line)).map(drop)
}

fn plan(printed: &str, [partition, offset]: [usize; 2]) -> Vec<(u32, u64)> {
    let rows = printed.lines().filter(|line| line.contains("events")).filter_map(|line| {
        let cells = Vec::from_iter(line.split_whitespace());
        Some((cells.get(partition)?.parse().ok()?, cells.get(offset)?.parse().ok()?))
    });
    let mut rows = Vec::from_iter(rows);
    rows.sort_unstable();
    rows
}
