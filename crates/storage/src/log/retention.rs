//! Dropping a log's oldest records. The files go at the next checkpoint.

use tidelog_wire::Offset;

use super::Log;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RetentionPolicy {
    pub ms: Option<i64>,
    pub bytes: Option<u64>,
}

impl Log {
    /// Drops the oldest segments that are too old or too many, and wholly committed. Says whether there were any.
    ///
    /// As in Kafka, the size limit is a floor: a segment goes only if that much remains without it.
    pub fn enforce_retention(&mut self, policy: RetentionPolicy, now_ms: i64) -> bool {
        let mut remaining = self.size_bytes();
        let expired = self.segments.iter().map(|segment| &segment.summary).take_while(|segment| {
            remaining -= segment.size;
            let too_old = policy.ms.is_some_and(|ms| now_ms.saturating_sub(segment.newest_ms()) > ms);
            let too_many = policy.bytes.is_some_and(|bytes| remaining >= bytes);
            segment.size > 0 && segment.end <= self.facts.committed && (too_old || too_many)
        });
        expired.last().map(|last| last.end).is_some_and(|end| self.advance_start(end))
    }

    /// Makes the records before `start` unreadable. Says whether there were any.
    pub fn advance_start(&mut self, start: Offset) -> bool {
        assert!(start <= self.facts.end, "a log cannot start after its end");
        if start <= self.facts.start {
            return false;
        }
        self.facts.start = start;
        self.facts.committed = self.facts.committed.max(start);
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
        if self.facts.producers.forget_unseen_since(time_ms) {
            self.revision += 1;
        }
    }
}
