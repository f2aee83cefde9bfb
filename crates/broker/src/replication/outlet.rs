//! The partitions that have something to say to each linked broker.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tidelog_wire::BrokerId;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::partition::Partition;

/// A new high watermark waits this long for records to travel with.
const MARKS_DELAY: Duration = Duration::from_millis(10);

#[derive(Debug, Default)]
pub struct Outlets {
    linked: RwLock<HashMap<BrokerId, Arc<Outlet>>>,
    /// The time and bytes of the last throttled shipment, on whichever link. The pause that it earns is
    /// worked out anew each time, so that a raised rate takes effect at once.
    pub(super) last_throttled: Mutex<Option<(Instant, usize)>>,
}

#[derive(Debug, Default)]
pub(super) struct Outlet {
    queue: Mutex<Queue>,
    pub filled: Notify,
}

#[derive(Debug, Default)]
struct Queue {
    now: VecDeque<Arc<Partition>>,
    /// They are let in together, at the earliest time that any of them asked for.
    later: HashMap<tidelog_wire::PartitionId, Arc<Partition>>,
    later_at: Option<Instant>,
}

impl Outlets {
    pub fn reaches(&self, peer: BrokerId) -> bool {
        self.linked.read().contains_key(&peer)
    }

    /// Without a link this does nothing: every replica asks again when one is up.
    pub fn push(&self, peer: BrokerId, partition: Arc<Partition>, urgent: bool) {
        let linked = self.linked.read();
        let Some(outlet) = linked.get(&peer) else { return };
        if !urgent {
            return outlet.postpone(partition, Instant::now() + MARKS_DELAY);
        }
        outlet.queue.lock().now.push_back(partition);
        outlet.filled.notify_one();
    }

    pub(super) fn open(&self, peer: BrokerId) -> Arc<Outlet> {
        let outlet = Arc::new(Outlet::default());
        self.linked.write().insert(peer, outlet.clone());
        outlet
    }

    pub(super) fn close(&self, peer: BrokerId) {
        self.linked.write().remove(&peer);
    }
}

impl Outlet {
    pub fn postpone(&self, partition: Arc<Partition>, until: Instant) {
        let mut queue = self.queue.lock();
        queue.later.insert(partition.id, partition);
        if queue.later_at.is_none_or(|at| until < at) {
            queue.later_at = Some(until);
            self.filled.notify_one();
        }
    }

    /// The next partition whose turn it is, or else when there will be one.
    pub fn next(&self) -> Result<Arc<Partition>, Option<Instant>> {
        let queue = &mut *self.queue.lock();
        if queue.later_at.take_if(|at| *at <= Instant::now()).is_some() {
            queue.now.extend(queue.later.drain().map(|(_, partition)| partition));
        }
        queue.now.pop_front().ok_or(queue.later_at)
    }
}
