//! Copying batches from one replica's log to another's, unchanged and with their arrival times.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidelog_wire::batch::{Batch, BatchHeader, HEADER_BYTES, NO_TIMESTAMP, OwnedBatch, Sequenced};
use tidelog_wire::compression::Codec;
use tidelog_wire::{LeaderEpoch, Offset};

use super::{Log, Read, ReadLimits, RollPolicy};
use crate::Result;
use crate::arrivals::Arrival;
use crate::segment::Segment;

/// No checksum covers a batch's offset, and filling the gap before a wild one would go on until the disk is full.
const MAX_GAP: i64 = 1 << 43;

/// What a copy needs besides the batches themselves.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Annotations {
    arrivals: Vec<Arrival>,
    /// Where epochs start, if there may be gaps. Compaction can take an epoch's first batches, or all of them.
    epochs: Vec<(LeaderEpoch, Offset)>,
}

/// Batches that have been found but not read.
#[derive(Debug)]
pub struct Excerpt {
    from: Offset,
    read: Read,
    /// The segment stands in for times that only its file holds.
    arrivals: Result<Vec<Arrival>, Box<Segment>>,
    epochs: Vec<(LeaderEpoch, Offset)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Copied {
    All,
    /// Call [`Store::add_segment`](crate::Store::add_segment) and offer the same batches again.
    NeedsSegment,
    /// A batch is malformed or fails its checksum. Those before it were taken.
    Unsound,
}

impl Excerpt {
    /// Whether loading it may need the device.
    pub fn is_cold(&self) -> bool {
        matches!(self.read, Read::Cold(_)) || self.arrivals.is_err()
    }

    /// Gives the batches, what goes with them and the offset after them. Call it without the log's lock.
    pub fn load(self) -> Result<(Bytes, Annotations, Offset)> {
        let Some(slice) = self.read.resolve()? else {
            return Ok((Bytes::new(), Annotations::default(), self.from));
        };
        let mut bytes = Vec::new();
        slice.file.read_into(slice.range, &mut bytes)?;
        let mut arrivals = self.arrivals.or_else(|segment| segment.arrivals())?;
        arrivals.truncate(arrivals.partition_point(|arrival| arrival.offset < slice.end));
        arrivals.drain(..arrivals.partition_point(|arrival| arrival.offset <= self.from).saturating_sub(1));
        // The first time also stands for any gap before its batch.
        arrivals.iter_mut().take(1).for_each(|first| first.offset = self.from);
        Ok((bytes.into(), Annotations { arrivals, epochs: self.epochs }, slice.end))
    }
}

impl Log {
    /// At least one batch from `from` on, committed or not, if there is any.
    pub fn excerpt(&self, from: Offset, max_bytes: usize) -> Excerpt {
        let arrivals = self.segment_from(from).map_or(Ok(Vec::new()), |segment| {
            segment.recent_arrivals(from).ok_or_else(|| Box::new(segment.clone()))
        });
        let read = self.read(from, ReadLimits { below: self.end(), max_bytes, at_least_one: true });
        let with_gaps = self.segment_from(from).filter(|segment| segment.summary.id.is_compacted());
        let epochs = with_gaps.map_or(&[][..], |segment| self.facts.epochs.over(from..segment.summary.end));
        Excerpt { from, read, arrivals, epochs: epochs.to_vec() }
    }

    /// Appends those batches of a leader's excerpt that this log, a prefix of the leader's, does not have.
    pub fn copy(
        &mut self,
        bytes: &[u8],
        Annotations { arrivals, epochs }: &Annotations,
        roll: RollPolicy,
        now_ms: i64,
    ) -> Result<Copied> {
        let active = self.active().map(|active| active.summary);
        let (mut end, mut epoch) = (self.end(), self.last_epoch().max(LeaderEpoch(0)));
        let mut size = active.map_or(0, |active| active.size);
        let (mut accepted, mut outcome) = (Vec::new(), Copied::All);

        'batches: for batch in Batch::all(bytes) {
            let is_sound = |Batch { header, .. }: &Batch<'_>| {
                header.last_offset_delta >= 0 && header.base_offset.0.saturating_sub(end.0) <= MAX_GAP
            };
            let Some(batch) = batch.ok().filter(|batch| is_sound(batch) && batch.checksum_holds()) else {
                outcome = Copied::Unsound;
                break;
            };
            while end < batch.header.end_offset() {
                let (header, body) = match batch.header.base_offset {
                    base if base == end => (batch.header, &batch.bytes()[HEADER_BYTES..]),
                    base if base > end => {
                        // Replicas find where they diverge by where epochs start, so those must be the leader's.
                        let (begun, later) =
                            epochs.split_at(epochs.partition_point(|(_, start)| *start <= end));
                        let to = later.first().map_or(base, |(_, start)| base.min(*start));
                        (filler(end, to, begun.last().map_or(epoch, |(begun, _)| epoch.max(*begun))), &[][..])
                    }
                    // This replica has the first of the batches that the leader's own filler stands for.
                    _ => (
                        filler(end, batch.header.end_offset(), epoch.max(batch.header.leader_epoch)),
                        &[][..],
                    ),
                };
                if header.base_offset > batch.header.base_offset && batch.header.record_count > 0 {
                    outcome = Copied::Unsound;
                    break 'batches;
                }
                let arrived_ms = Arrival::covering(arrivals, end).map_or(now_ms, |arrival| arrival.time_ms);
                if active.is_none_or(|active| roll.is_due(&active, size, &header, arrived_ms)) {
                    outcome = Copied::NeedsSegment;
                    break 'batches;
                }
                (end, size) = (header.end_offset(), size + header.size as u64);
                epoch = epoch.max(header.leader_epoch);
                accepted.push((BatchHeader { leader_epoch: epoch, ..header }, body));
            }
        }
        if !accepted.is_empty() {
            self.write(&accepted, arrivals, now_ms)?;
        }
        self.sealed |= outcome == Copied::NeedsSegment;
        Ok(outcome)
    }
}

/// An empty batch for offsets that compaction has emptied. With it, recovery can still take any gap in an
/// uncompacted segment for damage.
pub(crate) fn filler(from: Offset, to: Offset, epoch: LeaderEpoch) -> BatchHeader {
    let header = BatchHeader {
        base_offset: from,
        size: HEADER_BYTES,
        leader_epoch: epoch,
        crc: 0,
        codec: Codec::None,
        flags: 0,
        last_offset_delta: i32::try_from(to - from).unwrap_or(i32::MAX) - 1,
        base_timestamp: NO_TIMESTAMP,
        max_timestamp: NO_TIMESTAMP,
        producer: Sequenced::NONE,
        record_count: 0,
    };
    OwnedBatch::seal(header, &[], None).header
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::Facts;

    #[test]
    fn a_batch_at_a_wild_offset_is_not_copied() {
        let mut log = Log::new(std::path::Path::new("").into(), Facts::default(), Vec::new());
        let mut copy = |base| {
            let batch =
                BatchHeader { base_offset: Offset(base), ..filler(Offset(0), Offset(1), LeaderEpoch(0)) };
            log.copy(&batch.to_bytes(), &Annotations::default(), RollPolicy { bytes: 1 << 20, ms: 1000 }, 0)
                .unwrap()
        };
        assert_eq!(
            [1 << 33, 1 << 48, i64::MAX].map(&mut copy),
            [Copied::NeedsSegment, Copied::Unsound, Copied::Unsound]
        );
    }
}
