//! What a log knows of the transactions in it, all of which follows from its batches.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use tidelog_wire::batch::{BatchHeader, Marker, Outcome};
use tidelog_wire::{Offset, ProducerEpoch, ProducerId};

use crate::Result;
use crate::aborted::Aborted;
use crate::scan::STREAMING;
use crate::segment::{Segment, records_in};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenTransaction {
    pub producer: ProducerEpoch,
    pub first: Offset,
    pub since_ms: i64,
    /// The end of its last batch.
    end: Offset,
    records: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Transactions {
    /// In the order of their first offsets.
    pub open: Vec<OpenTransaction>,
    /// The first offset and the marker of each that has ended above the high watermark. It still holds
    /// readers back, since another leader may not have the marker.
    unsettled: VecDeque<(Offset, Offset)>,
    last_marker: Option<Offset>,
    /// The end of the last record that is outside a transaction, or in a committed one.
    visible_end: Offset,
}

impl Transactions {
    /// Of a log that knows nothing of what lay before `start`.
    pub fn from(start: Offset) -> Self {
        Self { visible_end: start, ..Self::default() }
    }

    pub fn of(&self, producer: ProducerId) -> Option<&OpenTransaction> {
        self.open.iter().find(|open| open.producer.id == producer)
    }

    /// The first offset of a transaction whose outcome readers may not yet rely on.
    pub fn first_unstable(&self) -> Option<Offset> {
        self.unsettled.iter().map(|(first, _)| *first).chain(self.open.first().map(|it| it.first)).min()
    }

    /// From here on there are only markers and aborted records.
    pub fn records_end(&self) -> Offset {
        self.open.iter().map(|open| open.end).fold(self.visible_end, Offset::max)
    }

    /// Accounts for the log's next batch. Gives the transaction that it aborts.
    pub fn record(&mut self, header: &BatchHeader, marker: Option<Marker>, now_ms: i64) -> Option<Aborted> {
        let (records, end, producer) = (records_in(header), header.end_offset(), header.producer.sender());
        if let Some(marker) = marker {
            return self.close(marker, header.base_offset);
        } else if records == 0 {
            // What compaction has emptied must open nothing, for its marker may be gone.
        } else if !header.is_transactional() {
            self.visible_end = end;
        } else if let Some(open) = self.open.iter_mut().find(|open| open.producer.id == producer.id) {
            *open = OpenTransaction { producer, end, records: open.records + records, ..*open };
        } else {
            self.open.push(OpenTransaction {
                producer,
                first: header.base_offset,
                since_ms: now_ms,
                end,
                records,
            });
        }
        None
    }

    fn close(&mut self, marker: Marker, at: Offset) -> Option<Aborted> {
        let place = self.open.iter().position(|open| open.producer.id == marker.producer.id)?;
        let OpenTransaction { producer, first, end, records, .. } = self.open.remove(place);
        self.unsettled.push_back((first, at));
        self.last_marker = Some(at);
        if marker.outcome == Outcome::Commit {
            self.visible_end = self.visible_end.max(end);
            return None;
        }
        let later_from = self.open.first().map_or(at + 1, |open| open.first);
        Some(Aborted { producer: producer.id, first, marker: at, records, records_before: 0, later_from })
    }

    pub fn settle(&mut self, committed: Offset) {
        while self.unsettled.pop_front_if(|(_, marker)| *marker < committed).is_some() {}
    }

    /// As they stood when the log ended at `end`. It reads the batches of those that were open then.
    pub fn before(&self, end: Offset, committed: Offset, segments: &[Segment]) -> Result<Self> {
        let reopened = self.unsettled.iter().filter(|(_, marker)| *marker >= end).map(|(first, _)| *first);
        let from = match end < committed && self.last_marker >= Some(end) {
            true => Offset(0),
            false => reopened.chain(self.open.first().map(|open| open.first)).fold(end, Offset::min),
        };
        let mut open = Self::replay(segments, from..end, |_| {})?.open;
        for open in &mut open {
            let segment = segments.iter().find(|segment| segment.summary.end > open.first);
            let arrival = segment.map(|segment| segment.arrival(open.first)).transpose()?.flatten();
            open.since_ms = arrival.map_or(0, |arrival| arrival.time_ms);
        }
        Ok(Self {
            open,
            unsettled: self.unsettled.iter().copied().filter(|(_, marker)| *marker < end).collect(),
            last_marker: self.last_marker,
            visible_end: self.visible_end.min(end),
        })
    }

    /// Works them out from the batches in a range. Each is checked whole, since a damaged producer id or flag
    /// would make an aborted transaction pass for none.
    pub fn replay(
        segments: &[Segment],
        range: std::ops::Range<Offset>,
        mut on_abort: impl FnMut(Aborted),
    ) -> Result<Self> {
        let mut found = Self::default();
        let is_inside = |it: &&Segment| it.summary.end > range.start && it.summary.id.base < range.end;
        for segment in segments.iter().filter(|_| !range.is_empty()).filter(is_inside) {
            let mut scanner = segment.scan(STREAMING, |entry| entry.offset <= range.start);
            scanner.skip_while(|header, _| header.end_offset() <= range.start)?;
            // The end is judged only of a batch that is sound, or damage could pass for it.
            while scanner
                .peek()?
                .is_some_and(|it| it.base_offset < range.end || segment.summary.end <= range.end)
                && let Some(batch) = scanner.next()?.filter(|it| it.header.end_offset() <= range.end)
            {
                found.record(&batch.header, batch.marker(), 0).into_iter().for_each(&mut on_abort);
                found.unsettled.clear();
            }
        }
        Ok(found)
    }
}
