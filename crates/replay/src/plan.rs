//! Turns a target into an offset for each partition.

use jiff::Timestamp;
use tidelog_client::{Bounds, Client, Commit, PerPartition, TopicPartition};
use tidelog_wire::Offset;

use crate::error::{Error, Result, refused};
use crate::names::counted;

#[derive(Clone, Debug)]
pub enum Target {
    Earliest,
    Latest,
    /// Where the group stands, or the end where it has no commit.
    Current,
    Offset(Offset),
    Shift(i64),
    Time(Timestamp),
    /// A partition that has no offset here goes to its start.
    Each(PerPartition<Offset>),
}

/// What happens to one partition.
#[derive(Clone, Copy, Debug)]
pub struct Move {
    pub from: Option<Offset>,
    /// `None` deletes the commit. Only an undo plans that.
    pub to: Option<Offset>,
    pub log: Bounds,
    /// The timestamp of the first record that the group will get, where it is known.
    pub time_ms: Option<i64>,
    /// Where the partition is to be paused.
    pub until: Option<Offset>,
    pub caveat: Option<Caveat>,
}

/// Why a move does not lead to exactly what was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caveat {
    BeforeStart(Offset),
    PastEnd(Offset),
    NoRecordThatLate,
    /// The oldest record that is left is later than the time.
    TimeBeforeStart,
    NotStarted,
}

impl Caveat {
    /// A word or two for a table.
    pub fn label(self) -> &'static str {
        match self {
            Caveat::BeforeStart(_) => "clamped to the start",
            Caveat::PastEnd(_) => "clamped to the end",
            Caveat::NoRecordThatLate => "no record that late",
            Caveat::TimeBeforeStart => "earlier records deleted",
            Caveat::NotStarted => "not started then",
        }
    }
}

pub type Plan = PerPartition<Move>;

impl Move {
    /// How many offsets the group has passed and will read again.
    pub fn reread(&self) -> Option<i64> {
        self.forward().map(|offsets| (-offsets).max(0))
    }

    /// How many offsets that still exist the group will pass without reading them.
    pub fn skipped(&self) -> Option<i64> {
        self.forward().map(|offsets| offsets.max(0))
    }

    /// A first commit neither repeats nor skips. After a deleted one, the client decides.
    fn forward(&self) -> Option<i64> {
        let to = self.to?;
        // The log may have grown since it was measured, so its end is no bound for a commit.
        Some(self.from.map_or(0, |from| to - from.max(self.log.start.min(to))))
    }

    /// The caveat as a sentence about `partition`.
    pub fn warning(&self, partition: &TopicPartition) -> Option<String> {
        let to = self.to?;
        Some(match self.caveat? {
            Caveat::BeforeStart(asked) if to > asked.max(Offset(0)) => format!(
                "{partition} starts after offset {asked}; using its start, {to}: the {} before it {} deleted",
                counted(to - asked.max(Offset(0)), "record"),
                if to - asked.max(Offset(0)) == 1 { "is" } else { "are" },
            ),
            Caveat::BeforeStart(asked) => {
                format!("{partition} starts after offset {asked}; using its start, {to}")
            }
            Caveat::PastEnd(asked) => format!("{partition} ends before offset {asked}; using its end, {to}"),
            Caveat::NoRecordThatLate if self.log.start == to && to > Offset(0) => {
                format!(
                    "{partition} has no record that late, as all its records are deleted; using its end, {to}"
                )
            }
            Caveat::NoRecordThatLate => format!("{partition} has no record that late; using its end, {to}"),
            Caveat::TimeBeforeStart => format!(
                "{partition} starts after that time; using its start, {to}: the records before it are deleted, \
                 and some may have been that late"
            ),
            Caveat::NotStarted => {
                format!("the group had not started {partition} then; using its start, {to}")
            }
        })
    }
}

/// Only reads. The caller decides whether to write.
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
        by_time = client.records_at(partitions, time.as_millisecond()).await?;
    }

    let mut plan = Plan::new();
    for (partition, log) in logs {
        let from = commits.get(&partition).map(|commit| commit.offset);
        let found = by_time.get(&partition).copied().flatten();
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
            Target::Each(offsets) => offsets
                .get(&partition)
                .map_or((log.start, Some(Caveat::NotStarted)), |&offset| clamped(offset)),
            Target::Shift(records) => clamped(from.ok_or_else(|| nothing_to_shift(&partition))? + *records),
            Target::Time(time) => match found {
                Some((offset, at))
                    if offset == log.start && offset > Offset(0) && at > time.as_millisecond() =>
                {
                    (offset, Some(Caveat::TimeBeforeStart))
                }
                Some((offset, _)) => (offset, None),
                None => (log.end, Some(Caveat::NoRecordThatLate)),
            },
        };
        let time_ms = found.map(|(_, at)| at);
        plan.insert(partition, Move { from, to: Some(to), log, time_ms, until: None, caveat });
    }
    Ok(plan)
}

fn nothing_to_shift(partition: &TopicPartition) -> Error {
    refused(
        format!("there is no commit on {partition} to shift from"),
        "leave that partition out with --topic TOPIC:P,P, or choose another target",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deleted_records_are_not_counted_as_skipped() {
        let counts = |from: Option<i64>, to: Option<i64>| {
            let log = Bounds { start: Offset(20), end: Offset(100) };
            let (from, to) = (from.map(Offset), to.map(Offset));
            let step = Move { from, to, log, time_ms: None, until: None, caveat: None };
            (step.reread(), step.skipped())
        };
        assert_eq!(counts(Some(90), Some(30)), (Some(60), Some(0)));
        assert_eq!(counts(Some(30), Some(90)), (Some(0), Some(60)));
        assert_eq!(counts(Some(5), Some(25)), (Some(0), Some(5)));
        assert_eq!(counts(None, Some(25)), (Some(0), Some(0)));
        assert_eq!(counts(Some(25), None), (None, None));
    }
}
