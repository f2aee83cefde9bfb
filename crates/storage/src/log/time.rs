//! Finding records by time.

use tidelog_wire::{LeaderEpoch, Offset};

use super::Log;
use crate::Result;
use crate::scan::HOPPING;
use crate::segment::Segment;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub offset: Offset,
    pub timestamp: i64,
    pub epoch: LeaderEpoch,
}

/// A snapshot of a log's readable records. Its methods read files, so call them without the log's lock.
#[derive(Debug)]
pub struct TimeSearch {
    segments: Vec<Segment>,
    start: Offset,
    below: Offset,
}

impl Log {
    pub fn time_search(&self, below: Offset) -> TimeSearch {
        TimeSearch { segments: self.segments.clone(), start: self.facts.start, below }
    }
}

impl TimeSearch {
    /// The first record, in offset order, at or after the time. Timestamps may lie in any order.
    pub fn first_at_or_after(&self, timestamp: i64) -> Result<Option<Found>> {
        let mut found = None;
        self.visit(timestamp, |record| {
            found = Some(record);
            None
        })?;
        Ok(found)
    }

    /// The first record with the largest timestamp.
    pub fn latest(&self) -> Result<Option<Found>> {
        let largest = self.segments.iter().map(|segment| segment.summary.max_timestamp).max();
        if let Some(found) = self.first_at_or_after(largest.unwrap_or(i64::MAX))? {
            return Ok(Some(found));
        }
        // That record is deleted or not yet readable, so the summaries cannot tell.
        let mut found = None;
        self.visit(i64::MIN, |record| {
            found = Some(record);
            record.timestamp.checked_add(1)
        })?;
        Ok(found)
    }

    /// When the record at `offset` reached the leader, to within a second.
    pub fn arrival_ms(&self, offset: Offset) -> Result<Option<i64>> {
        let Some(segment) = self.segments.iter().find(|segment| segment.summary.end > offset) else {
            return Ok(None);
        };
        Ok(segment.arrival(offset)?.map(|arrival| arrival.time_ms))
    }

    /// Shows `on_match` each record that is at or after `wanted`. It answers with the next time to look for.
    fn visit(&self, mut wanted: i64, mut on_match: impl FnMut(Found) -> Option<i64>) -> Result<()> {
        let mut scratch = Vec::new();
        for segment in &self.segments {
            if segment.summary.max_timestamp < wanted {
                continue;
            }
            let mut scanner = segment
                .scan(HOPPING, |entry| entry.max_timestamp_before < wanted || entry.offset <= self.start);
            loop {
                scanner.skip_while(|header, _| {
                    header.max_timestamp < wanted || header.end_offset() <= self.start
                })?;
                let Some(batch) = scanner.next()? else { break };
                for record in segment.records(&batch, &mut scratch)? {
                    let record = record?;
                    if record.offset >= self.below {
                        return Ok(());
                    }
                    if record.timestamp >= wanted && record.offset >= self.start {
                        let (offset, timestamp) = (record.offset, record.timestamp);
                        let Some(next) =
                            on_match(Found { offset, timestamp, epoch: batch.header.leader_epoch })
                        else {
                            return Ok(());
                        };
                        wanted = next;
                    }
                }
            }
        }
        Ok(())
    }
}
