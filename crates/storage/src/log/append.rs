//! Appending batches.

use std::io::IoSlice;

use serde::{Deserialize, Serialize};
use tidelog_wire::batch::{BatchHeader, Marker, OwnedBatch};
use tidelog_wire::{ErrorCode, LeaderEpoch, Offset, Refusal};

use super::Log;
use crate::arrivals::Arrival;
use crate::segment::{Segment, Summary};
use crate::{Producer, Result};

/// Readers further behind than this many batches go through the index.
const RECENT_BATCHES: usize = 256;

/// When a new segment starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RollPolicy {
    pub bytes: u64,
    pub ms: i64,
}

impl RollPolicy {
    /// Age goes by the records' timestamps, as in Kafka, so that retention can part old records from new.
    /// It also goes by the broker's clock, so that a producer with a stopped one cannot hold a segment open.
    pub(super) fn is_due(&self, segment: &Summary, size: u64, next: &BatchHeader, now_ms: i64) -> bool {
        let aged = |from_ms: i64, to_ms: i64| from_ms >= 0 && to_ms.saturating_sub(from_ms) > self.ms;
        size > 0 && size + next.size as u64 > self.bytes
            || segment.size > 0
                && (aged(segment.first_timestamp, next.max_timestamp)
                    || aged(segment.first_arrival_ms, now_ms))
    }
}

/// Where a batch lies in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Appended {
    pub base: Offset,
    pub end: Offset,
    pub max_timestamp: i64,
}

impl From<&BatchHeader> for Appended {
    fn from(header: &BatchHeader) -> Self {
        Self { base: header.base_offset, end: header.end_offset(), max_timestamp: header.max_timestamp }
    }
}

impl Log {
    /// Appends as many of `batches` as the active segment takes, in one write, and gives each one's outcome.
    /// A retry gets its original's place. For the rest, call [`Store::add_segment`](crate::Store::add_segment)
    /// and try again. On an error nothing was appended.
    pub fn append(
        &mut self,
        batches: &[OwnedBatch],
        epoch: LeaderEpoch,
        roll: RollPolicy,
        now_ms: i64,
    ) -> Result<Vec<Result<Appended, Refusal>>> {
        let mut outcomes = Vec::with_capacity(batches.len());
        let mut accepted: Vec<(BatchHeader, &[u8])> = Vec::with_capacity(batches.len());
        let active = self.active().map(|active| active.summary);
        let (mut end, mut size) = (self.facts.end, active.map_or(0, |active| active.size));

        for batch in batches {
            let header = BatchHeader { base_offset: end, leader_epoch: epoch, ..batch.header };
            if let Some(outcome) = self.screen((&header, &batch.body), &accepted, roll).transpose() {
                outcomes.push(outcome);
            } else if active.is_none_or(|active| roll.is_due(&active, size, &header, now_ms)) {
                break;
            } else {
                (end, size) = (header.end_offset(), size + header.size as u64);
                outcomes.push(Ok(Appended::from(&header)));
                accepted.push((header, &batch.body));
            }
        }
        if !accepted.is_empty() {
            self.write(&accepted, &[], now_ms)?;
        }
        self.sealed |= outcomes.len() < batches.len();
        Ok(outcomes)
    }

    /// Refuses a batch, finds that it is a retry, or lets it pass. `ahead` is about to be written.
    fn screen(
        &self,
        (header, body): (&BatchHeader, &[u8]),
        ahead: &[(BatchHeader, &[u8])],
        roll: RollPolicy,
    ) -> Result<Option<Appended>, Refusal> {
        if header.size as u64 > roll.bytes {
            let message = format!("The batch is {} bytes, and segment.bytes is {}.", header.size, roll.bytes);
            return Err(Refusal::new(ErrorCode::RecordListTooLarge, message));
        }
        if !header.is_idempotent() {
            return Ok(None);
        }
        if let Some(marker) = Marker::read(header, body) {
            return self.screen_marker(&marker, None).map(|()| None);
        }
        let id = header.producer.id;
        let stored = self.facts.producers.get(id);
        let mut own_ahead = ahead.iter().filter(|(other, _)| other.producer.id == id).peekable();
        let is_next = own_ahead.peek().is_none();
        let original = if is_next {
            stored.map_or(Ok(None), |producer| producer.check(header))?
        } else {
            let mut producer = stored.cloned().unwrap_or_else(|| Producer::new(id));
            own_ahead.for_each(|(other, _)| producer.record(other, 0));
            producer.check(header)?
        };
        if original.is_none() {
            self.screen_membership(header, is_next && stored.is_none())?;
        }
        Ok(original)
    }

    /// Batches that `arrivals` do not cover have arrived just now.
    pub(super) fn write(
        &mut self,
        batches: &[(BatchHeader, &[u8])],
        arrivals: &[Arrival],
        now_ms: i64,
    ) -> Result<()> {
        let headers: Vec<_> = batches.iter().map(|(header, _)| header.to_bytes()).collect();
        let pairs = headers.iter().zip(batches);
        let mut parts: Vec<_> =
            pairs.flat_map(|(header, (_, body))| [IoSlice::new(header), IoSlice::new(body)]).collect();

        let active = self.segments.last_mut().expect("batches are accepted only into an active segment");
        let mut position = active.summary.size;
        if let Err(error) = active.files.data.write_at(position, &mut parts) {
            // Should this fail too, the next write goes over the remains, or recovery cuts them.
            let _ = active.files.data.truncate(position);
            return Err(error);
        }
        for (BatchHeader { base_offset: offset, .. }, _) in batches {
            match Arrival::covering(arrivals, *offset) {
                Some(known) => active.inherit_arrival(Arrival { offset: *offset, ..known }),
                None => active.note_arrival(Arrival { offset: *offset, time_ms: now_ms }),
            }
        }
        for (header, body) in batches {
            if self.recent.len() == RECENT_BATCHES {
                self.recent.pop_front();
            }
            self.recent.push_back((header.base_offset, position));
            position += header.size as u64;
            self.apply(header, Marker::read(header, body), now_ms);
        }
        Ok(())
    }

    /// Accounts for a batch that now ends the last segment, whether just written or found by recovery.
    pub(crate) fn apply(&mut self, header: &BatchHeader, marker: Option<Marker>, now_ms: i64) {
        let segment = self.segments.last_mut().expect("a batch lies in a segment");
        segment.note_batch(header);
        if let Some(aborted) = self.facts.transactions.record(header, marker, now_ms) {
            segment.note_abort(aborted);
        }
        if let Some(marker) = marker {
            segment.summary.records_end = self.facts.transactions.records_end();
            self.admissions.end(marker.producer.id);
        }
        self.facts.epochs.begin(header.leader_epoch, header.base_offset);
        self.facts.producers.record(header, marker, now_ms);
        self.facts.end = header.end_offset();
        self.revision += 1;
    }

    /// Where the next segment starts, if one is needed.
    pub(crate) fn wanted_segment(&self) -> Option<Offset> {
        self.active().is_none().then_some(self.facts.end)
    }

    pub(crate) fn start_segment(&mut self, segment: Segment) {
        self.segments.push(segment);
        self.sealed = false;
        self.recent.clear();
    }
}
