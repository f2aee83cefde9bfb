//! Group commit: each round syncs whatever was written during the one before.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tidelog_cluster::Durability;
use tidelog_replica::Replica;

use super::Chore;
use crate::Config;
use crate::host::Host;
use crate::partition::Partition;

/// A start after a crash replays the journal, so a checkpoint empties it at this size.
const MAX_JOURNAL_BYTES: u64 = 128 << 20;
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

pub(super) fn run(config: &Config, host: &Host) {
    let threshold = config.layers().number("log.journal.threshold.bytes");
    let mut was_full = false;
    while let Some(Round { durable, lazy, .. }) = host.syncs.take() {
        match host.store.sync(&durable, &lazy, threshold) {
            Ok(journal_bytes) => {
                let is_full = journal_bytes >= MAX_JOURNAL_BYTES;
                if !std::mem::replace(&mut was_full, is_full) && is_full {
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
