//! Dropping a log's oldest records. The files go at the next checkpoint.

use tidelog_wire::Offset;

use super::Log;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RetentionPolicy {
    pub ms: Option<i64>,
    pub bytes: Option<u64>,
}

impl Log {
    /// Where the log would start without its oldest segments that are too old or too many, and wholly
    /// committed. `None` if there are none.
    ///
    /// As in Kafka, the size limit is a floor: a segment goes only if that much remains without it. Each hold,
    /// an offset and a size, spares the newest of these segments while what they have from there on fits.
    pub fn retention_start(
        &self,
        policy: RetentionPolicy,
        now_ms: i64,
        holds: &[(Offset, u64)],
    ) -> Option<Offset> {
        let mut remaining = self.size_bytes();
        let expired = self.segments.iter().map(|segment| &segment.summary).take_while(|segment| {
            remaining -= segment.size;
            let too_old = policy.ms.is_some_and(|ms| now_ms.saturating_sub(segment.newest_ms()) > ms);
            let too_many = policy.bytes.is_some_and(|bytes| remaining >= bytes);
            segment.size > 0 && segment.end <= self.facts.committed && (too_old || too_many)
        });
        let expired: Vec<_> = expired.collect();
        let spared_by = |&(from, mut room): &(Offset, u64)| {
            let fitting = expired.iter().rev().take_while(|segment| {
                let unread =
                    (segment.end - from.max(segment.id.base)) as f64 / (segment.end - segment.id.base) as f64;
                let left = room.checked_sub((unread * segment.size as f64).ceil() as u64);
                room = left.unwrap_or_default();
                from < segment.end && left.is_some()
            });
            fitting.count()
        };
        let unread = holds.iter().filter(|(from, _)| *from < self.records_end());
        let going = &expired[..expired.len() - unread.map(spared_by).max().unwrap_or(0)];
        going.last().map(|last| last.end).filter(|start| *start > self.facts.start)
    }

    /// What starting at `start` would free.
    pub fn bytes_before(&self, start: Offset) -> u64 {
        self.segments.iter().map(|it| &it.summary).take_while(|it| it.end <= start).map(|it| it.size).sum()
    }

    /// Makes the records before `start` unreadable. Says whether there were any.
    pub fn advance_start(&mut self, start: Offset) -> bool {
        assert!(start <= self.facts.end, "a log cannot start after its end");
        if start <= self.facts.start {
            return false;
        }
        let last_cut = self.segment_from(start + -1).map(|segment| segment.summary.records_end);
        self.facts.deleted_records_end = last_cut.map_or(start, |records_end| records_end.min(start));
        self.facts.start = start;
        self.commit(start);
        let gone =
            self.segments.partition_point(|segment| segment.summary.end <= start && segment.summary.size > 0);
        self.obsolete.extend(self.segments.drain(..gone));
        // A follower that ends just where the files begin is matched by the epoch before them.
        self.facts.epochs.forget_before(self.floor() + -1);
        if self.segments.is_empty() {
            self.recent.clear();
        }
        self.revision += 1;
        true
    }

    pub fn forget_producers_unseen_since(&mut self, time_ms: i64) {
        let transactions = &self.facts.transactions;
        if self.facts.producers.forget_unseen_since(time_ms, |id| transactions.of(id).is_some()) {
            self.revision += 1;
        }
    }
}
