//! Follows some partitions from where they start to where they stop, and prints what it reads.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use tidelog_client::{Bounds, Client, Commit, Fetched, PerPartition, TopicPartition};
use tidelog_wire::{ErrorCode, Offset};

use super::format::Format;
use crate::output::{notice, write_stdout};
use crate::position::Position;

const FETCH_WAIT: Duration = Duration::from_millis(500);
const NEW_PARTITIONS_INTERVAL: Duration = Duration::from_secs(5);
const NEVER: Offset = Offset(i64::MAX);

/// Which records the user asked for.
pub struct Range {
    pub from: Option<Position>,
    pub until: Option<Position>,
    pub max_records: u64,
}

pub struct Reader {
    client: Client,
    range: Range,
    format: Format,
    /// For each assigned partition, the offset after the last record that reached stdout.
    positions: PerPartition<Offset>,
    /// Settled once for each partition, so that a rebalance does not move the goal.
    stops: PerPartition<Offset>,
    records_left: u64,
    /// Whether the last fetch brought nothing.
    idle: bool,
    partitions_checked: Instant,
}

impl Reader {
    pub fn new(client: Client, range: Range, format: Format) -> Reader {
        Reader {
            client,
            records_left: range.max_records,
            range,
            format,
            positions: PerPartition::new(),
            stops: PerPartition::new(),
            idle: true,
            partitions_checked: Instant::now(),
        }
    }

    pub fn positions(&self) -> &PerPartition<Offset> {
        &self.positions
    }

    pub fn is_done(&self) -> bool {
        self.records_left == 0 || (self.range.until.is_some() && self.unfinished().is_empty())
    }

    /// Reads these partitions from now on, each from its commit if it has one.
    pub async fn assign(
        &mut self,
        partitions: &[TopicPartition],
        commits: &PerPartition<Commit>,
    ) -> Result<()> {
        let logs = self.client.bounds(partitions).await?;
        let mut positions = self.range.from.unwrap_or(Position::Start).locate(&self.client, &logs).await?;
        if partitions.iter().any(|partition| commits.contains_key(partition)) && self.range.from.is_some() {
            notice("note: --from applies only where the group has no commit; `tidelog replay` moves it");
        }
        for (partition, position) in &mut positions {
            let wanted = commits.get(partition).map_or(*position, |commit| commit.offset);
            *position = within(partition, logs[partition], wanted);
        }
        self.positions = positions;
        self.settle_stops().await
    }

    pub fn unassign(&mut self) {
        self.positions.clear();
    }

    pub async fn watch_for_new_partitions(&mut self, topic: &str) -> Result<()> {
        if self.range.until.is_some() || self.partitions_checked.elapsed() < NEW_PARTITIONS_INTERVAL {
            return Ok(());
        }
        self.partitions_checked = Instant::now();
        for partition in self.client.topic(topic).await?.select(&[])? {
            self.positions.entry(partition).or_default();
        }
        Ok(())
    }

    /// Fetches once and prints what came. If the future is dropped, no position has passed unprinted records.
    pub async fn print_more(&mut self) -> Result<()> {
        self.settle_stops().await?;
        let unfinished = self.unfinished();
        if unfinished.is_empty() {
            if !self.is_done() {
                tokio::time::sleep(FETCH_WAIT).await;
            }
            return Ok(());
        }
        // A leader with nothing to give must not hold up the others while they have more.
        let wait = if self.idle { FETCH_WAIT } else { Duration::ZERO };
        self.idle = true;
        for (partition, outcome) in self.client.fetch(unfinished, wait).await {
            match outcome {
                Err(error) if error.code() == Some(ErrorCode::OffsetOutOfRange) => {
                    let log = self.client.bounds(std::slice::from_ref(&partition)).await?[&partition];
                    let position = within(&partition, log, self.positions[&partition]);
                    self.positions.insert(partition, position);
                }
                outcome => {
                    let fetched = outcome.with_context(|| format!("cannot read {partition}"))?;
                    self.print(partition, &fetched).await?;
                }
            }
        }
        Ok(())
    }

    async fn print(&mut self, partition: TopicPartition, fetched: &Fetched) -> Result<()> {
        let mut stop = self.stop(&partition);
        let deadline = match self.range.until {
            Some(Position::Time(time)) => Some(time.as_millisecond()),
            _ => None,
        };
        let mut lines = Vec::new();
        let next = fetched.read(|record| {
            if deadline.is_some_and(|deadline| record.timestamp >= deadline) {
                stop = stop.min(record.offset);
            }
            if record.offset >= stop || self.records_left == 0 {
                return ControlFlow::Break(());
            }
            self.records_left -= 1;
            self.format.write(&partition, record, &mut lines);
            ControlFlow::Continue(())
        });
        // On a thread, so that a slow reader of stdout holds up neither heartbeats nor signals.
        if !lines.is_empty() && !tokio::task::spawn_blocking(move || write_stdout(&lines)).await?? {
            self.records_left = 0;
            return Ok(());
        }
        let next = next?;
        if stop != NEVER {
            self.stops.insert(partition.clone(), stop);
        }
        self.idle &= self.positions.insert(partition, next) == Some(next);
        Ok(())
    }

    fn stop(&self, partition: &TopicPartition) -> Offset {
        self.stops.get(partition).copied().unwrap_or(NEVER)
    }

    fn unfinished(&self) -> PerPartition<Offset> {
        let unfinished =
            self.positions.iter().filter(|&(partition, &position)| position < self.stop(partition));
        unfinished.map(|(partition, &position)| (partition.clone(), position)).collect()
    }

    /// A time that is still to come has no offset yet.
    async fn settle_stops(&mut self) -> Result<()> {
        let has_come = |until: &Position| !matches!(until, Position::Time(time) if *time > Timestamp::now());
        let Some(until) = self.range.until.filter(has_come) else { return Ok(()) };
        let open: Vec<_> =
            self.positions.keys().filter(|key| !self.stops.contains_key(key)).cloned().collect();
        let logs = self.client.bounds(&open).await?;
        for (partition, stop) in until.locate(&self.client, &logs).await? {
            let end = logs[&partition].end;
            if matches!(until, Position::Offset(_)) && stop > end {
                notice(format_args!(
                    "note: {partition} ends at offset {end}; waiting for it to reach {stop}"
                ));
            }
            self.stops.insert(partition, stop);
        }
        Ok(())
    }
}

/// Never moves a position without saying so.
fn within(partition: &TopicPartition, log: Bounds, wanted: Offset) -> Offset {
    let position = log.clamp(wanted);
    if position != wanted {
        let edge = if position > wanted { "start" } else { "end" };
        notice(format_args!("note: {partition} has no offset {wanted}; reading from its {edge}, {position}"));
    }
    position
}
