//! A place in a log as the command line names it: `start`, `end`, an offset or a time.

use anyhow::Result;
use jiff::Timestamp;
use tidelog_client::{Bounds, Client, PerPartition};
use tidelog_wire::Offset;

use crate::failure::misuse;
use crate::output::quoted;
use crate::time;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Position {
    Start,
    End,
    Offset(Offset),
    Time(Timestamp),
}

impl Position {
    /// A bare number is an offset; `@` before it makes it an epoch time.
    pub fn parse(text: &str) -> Result<Position> {
        let word = text.trim().to_ascii_lowercase();
        match (word.as_str(), word.parse::<i64>()) {
            ("start" | "beginning" | "earliest", _) => Ok(Position::Start),
            ("end" | "latest", _) => Ok(Position::End),
            (_, Ok(offset @ 0..)) => Ok(Position::Offset(Offset(offset))),
            (_, Ok(_)) => Err(misuse(
                format!("{} is a negative offset", quoted(text)),
                "give start, end, an offset from 0 up, or a time",
            )),
            (_, Err(_)) => time::understand(text).map(Position::Time),
        }
    }

    /// Reads a number as a time after all if it has the digits of one and no log is that long.
    pub fn or_epoch_time(self, logs: &PerPartition<Bounds>) -> Result<Position> {
        let Position::Offset(offset) = self else { return Ok(self) };
        let digits = offset.to_string();
        if matches!(digits.len(), 10 | 13) && logs.values().all(|log| log.end.0 < offset.0 / 2) {
            return time::understand(&digits).map(Position::Time);
        }
        Ok(self)
    }

    /// The offset in each log. A time after the last record means the end; an offset is left as it is.
    pub async fn locate(self, client: &Client, logs: &PerPartition<Bounds>) -> Result<PerPartition<Offset>> {
        let mut found = PerPartition::new();
        if let Position::Time(time) = self {
            found = client.offsets_at(&Vec::from_iter(logs.keys().cloned()), time.as_millisecond()).await?;
        }
        let located = logs.iter().map(|(partition, log)| {
            let offset = match self {
                Position::Start => log.start,
                Position::End => log.end,
                Position::Offset(offset) => offset,
                Position::Time(_) => found[partition].unwrap_or(log.end),
            };
            (partition.clone(), offset)
        });
        Ok(located.collect())
    }
}
