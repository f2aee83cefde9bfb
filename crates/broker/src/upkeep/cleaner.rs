//! Compacts the logs that are due, one at a time.

use std::cell::Cell;
use std::sync::mpsc::{Receiver, RecvTimeoutError, TryRecvError};
use std::time::Duration;

use crate::clock;
use crate::node::Node;

/// A backoff of zero must not keep a core busy.
const MIN_REST: Duration = Duration::from_millis(10);
/// A pass needs room for its output before it frees any.
const LOOK_AT_DISK_MS: u64 = 10;

/// Runs until the sender of `running` is dropped.
pub(super) fn run(node: &Node, running: &Receiver<()>) {
    let host = &node.host;
    let backoff = node.config.duration("log.cleaner.backoff.ms").max(MIN_REST);
    let stop = || running.try_recv() == Err(TryRecvError::Disconnected);
    let mut rest = backoff;
    while running.recv_timeout(rest) == Err(RecvTimeoutError::Timeout) {
        rest = backoff;
        let partitions = node.catalog.hosted();
        for partition in partitions.iter().take_while(|_| !stop()) {
            let wanted =
                partition.look(|replica| Ok((replica.policy().compaction, replica.compacted_everywhere())));
            let Ok((Some(policy), everywhere)) = wanted else { continue };
            let _alone = host.rewriting.lock();
            // A pass that has begun to give up must go on doing so, or it would install half its output.
            let (gave_up, looked_ms) = (Cell::new(host.space.is_critical()), Cell::new(clock::steady_ms()));
            let give_up = || {
                if clock::steady_ms() >= looked_ms.get() + LOOK_AT_DISK_MS {
                    looked_ms.set(clock::steady_ms());
                    host.space.look();
                }
                gave_up.set(gave_up.get() || host.space.is_critical() || stop());
                gave_up.get()
            };
            if gave_up.get() {
                break;
            }
            match host.store.compact(partition, policy, everywhere, clock::wall_ms(), give_up) {
                Ok(true) => rest = MIN_REST,
                Ok(false) => {}
                Err(error) => _ = partition.complain(error),
            }
        }
    }
}
