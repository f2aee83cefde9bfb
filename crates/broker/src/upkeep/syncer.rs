//! Group commit: each round syncs whatever was written during the one before.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tidelog_cluster::Durability;
use tidelog_replica::Replica;
use tidelog_wire::PartitionId;

use super::Chore;
use crate::Config;
use crate::host::Host;
use crate::partition::Partition;

/// A start after a crash replays the journal, so a checkpoint empties it at a size between these. A checkpoint
/// writes several files for each changed log, so with many of them it waits longer.
const MIN_JOURNAL_LIMIT: u64 = 128 << 20;
const MAX_JOURNAL_LIMIT: u64 = 512 << 20;
const JOURNAL_BYTES_PER_LOG: u64 = 512 << 10;
/// Nobody waits for a log that only has arrival times to note, so it waits for others.
const LAZY_DELAY: Duration = Duration::from_millis(200);
const RETRY_DELAY: Duration = Duration::from_millis(500);

#[derive(Debug, Default)]
struct Round {
    durable: Vec<Arc<Partition>>,
    lazy: Vec<Arc<Partition>>,
    closed: bool,
}

/// It holds a partition at most once.
#[derive(Debug, Default)]
pub struct SyncQueue {
    next: Mutex<Round>,
    filled: Condvar,
}

impl SyncQueue {
    pub fn push(&self, partition: Arc<Partition>, durability: Durability) {
        let mut next = self.next.lock();
        let list = if durability == Durability::Disk { &mut next.durable } else { &mut next.lazy };
        list.push(partition);
        let is_first = list.len() == 1;
        drop(next);
        if is_first {
            self.filled.notify_one();
        }
    }

    pub(super) fn close(&self) {
        self.next.lock().closed = true;
        self.filled.notify_one();
    }

    fn take(&self) -> Option<Round> {
        let mut next = self.next.lock();
        let nothing_urgent = |next: &mut Round| !next.closed && next.durable.is_empty();
        self.filled.wait_while(&mut next, |next| nothing_urgent(next) && next.lazy.is_empty());
        self.filled.wait_while_for(&mut next, nothing_urgent, LAZY_DELAY);
        (!next.closed).then(|| std::mem::take(&mut *next))
    }
}

/// How full the journal's current file is.
#[derive(Default)]
struct Filling {
    bytes: u64,
    logs: HashSet<PartitionId>,
    is_full: bool,
}

impl Filling {
    /// Says whether this round has filled it.
    fn note(&mut self, bytes: u64, logs: impl Iterator<Item = PartitionId>) -> bool {
        if bytes < self.bytes {
            *self = Self::default();
        }
        self.bytes = bytes;
        self.logs.extend(logs);
        let limit =
            (self.logs.len() as u64 * JOURNAL_BYTES_PER_LOG).clamp(MIN_JOURNAL_LIMIT, MAX_JOURNAL_LIMIT);
        bytes >= limit && !std::mem::replace(&mut self.is_full, true)
    }
}

pub(super) fn run(config: &Config, host: &Host) {
    let threshold = config.layers().number("log.journal.threshold.bytes");
    let mut filling = Filling::default();
    while let Some(Round { durable, lazy, .. }) = host.syncs.take() {
        match host.store.sync(&durable, &lazy, threshold) {
            Ok(journal_bytes) => {
                if filling.note(journal_bytes, durable.iter().map(|partition| partition.id)) {
                    host.request(Chore::Checkpoint);
                }
            }
            Err(error) => {
                host.report(error);
                std::thread::sleep(RETRY_DELAY);
            }
        }
        for partition in durable.iter().chain(&lazy) {
            let _ = partition.change(Replica::finish_sync);
        }
    }
}

#[cfg(test)]
mod tests {
    use tidelog_wire::TopicId;

    use super::*;

    #[test]
    fn a_journal_of_more_logs_may_grow_larger_and_asks_for_one_checkpoint() {
        let mut filling = Filling::default();
        let mut note = |mib: u64, logs| {
            let id = |partition| PartitionId { topic: TopicId(uuid::Uuid::nil()), partition };
            filling.note(mib << 20, (0..logs).map(id))
        };
        assert_eq!([127, 128, 129].map(|mib| note(mib, 16)), [false, true, false]);
        assert_eq!([1, 299, 300].map(|mib| note(mib, 600)), [false, false, true]);
        assert_eq!([1, 511, 512].map(|mib| note(mib, 100_000)), [false, false, true]);
    }
}
