//! Compacts the logs that are due, one at a time.

use std::sync::mpsc::{Receiver, RecvTimeoutError, TryRecvError};
use std::time::Duration;

use crate::clock;
use crate::host::Host;
use crate::node::Node;

/// A backoff of zero must not keep a core busy.
const MIN_REST: Duration = Duration::from_millis(10);

/// Runs until the sender of `running` is dropped.
pub(super) fn run(node: &Node, host: &Host, running: &Receiver<()>) {
    let backoff = node.config.duration("log.cleaner.backoff.ms").max(MIN_REST);
    let stop = || running.try_recv() == Err(TryRecvError::Disconnected);
    let mut rest = backoff;
    while running.recv_timeout(rest) == Err(RecvTimeoutError::Timeout) {
        rest = backoff;
        let partitions: Vec<_> = node.catalog.read().hosted().cloned().collect();
        for partition in partitions.iter().take_while(|_| !stop()) {
            let wanted =
                partition.look(|replica| Ok((replica.policy().compaction, replica.compacted_everywhere())));
            let Ok((Some(policy), everywhere)) = wanted else { continue };
            match host.store.compact(partition, policy, everywhere, clock::wall_ms(), stop) {
                Ok(true) => rest = MIN_REST,
                Ok(false) => {}
                Err(error) => _ = partition.complain(error),
            }
        }
    }
}
