//! Plans where a group's offsets are to go. Planning only reads; the caller decides whether to write.

pub mod offsets_file;
pub mod scope;

use anyhow::Result;
use jiff::Timestamp;
use tidelog_client::{Client, Commit, PerPartition, TopicPartition};
use tidelog_wire::Offset;

use crate::failure::failure;

#[derive(Clone, Debug)]
pub enum Target {
    Earliest,
    Latest,
    /// Where the group stands, or the end where it has no commit.
    Current,
    Offset(Offset),
    Shift(i64),
    Time(Timestamp),
    /// Holds an offset for each partition that is planned.
    Each(PerPartition<Offset>),
}

/// What happens to one partition.
#[derive(Clone, Copy, Debug)]
pub struct Move {
    pub from: Option<Offset>,
    pub to: Offset,
    pub caveat: Option<Caveat>,
}

/// Why a move does not lead to exactly what was asked for.
#[derive(Clone, Copy, Debug)]
pub enum Caveat {
    BeforeStart(Offset),
    PastEnd(Offset),
    NoRecordThatLate,
}

pub type Plan = PerPartition<Move>;

impl Move {
    /// The caveat as a sentence about `partition`.
    pub fn warning(&self, partition: &TopicPartition) -> Option<String> {
        let to = self.to;
        Some(match self.caveat? {
            Caveat::BeforeStart(asked) => {
                format!("{partition} starts after offset {asked}; using its start, {to}")
            }
            Caveat::PastEnd(asked) => format!("{partition} ends before offset {asked}; using its end, {to}"),
            Caveat::NoRecordThatLate => format!("{partition} has no record that late; using its end, {to}"),
        })
    }
}

pub async fn plan(
    client: &Client,
    partitions: &[TopicPartition],
    commits: &PerPartition<Commit>,
    target: &Target,
) -> Result<Plan> {
    // The ends are read first: a record that arrives between the two lookups must not be skipped.
    let logs = client.bounds(partitions).await?;
    let mut by_time = PerPartition::new();
    if let Target::Time(time) = target {
        by_time = client.offsets_at(partitions, time.as_millisecond()).await?;
    }

    let mut plan = Plan::new();
    for (partition, log) in logs {
        let from = commits.get(&partition).map(|commit| commit.offset);
        let clamped = |asked: Offset| match log.clamp(asked) {
            to if to > asked => (to, Some(Caveat::BeforeStart(asked))),
            to if to < asked => (to, Some(Caveat::PastEnd(asked))),
            to => (to, None),
        };
        let (to, caveat) = match target {
            Target::Earliest => (log.start, None),
            Target::Latest => (log.end, None),
            Target::Current => (from.unwrap_or(log.end), None),
            Target::Offset(offset) => clamped(*offset),
            Target::Each(offsets) => clamped(offsets[&partition]),
            Target::Shift(records) => clamped(from.ok_or_else(|| nothing_to_shift(&partition))? + *records),
            Target::Time(_) => match by_time[&partition] {
                Some(offset) => (offset, None),
                None => (log.end, Some(Caveat::NoRecordThatLate)),
            },
        };
        plan.insert(partition, Move { from, to, caveat });
    }
    Ok(plan)
}

fn nothing_to_shift(partition: &TopicPartition) -> anyhow::Error {
    failure(
        format!("there is no commit on {partition} to shift from"),
        "leave that partition out with --topic TOPIC:P,P, or choose another target",
    )
}
