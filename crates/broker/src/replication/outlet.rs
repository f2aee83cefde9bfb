//! The partitions that have something to say to each linked broker.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tidelog_wire::BrokerId;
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
}

#[derive(Debug, Default)]
struct Queue {
    now: VecDeque<Arc<Partition>>,
    /// They are let in together, at the earliest time that any of them asked for.
    later: HashMap<tidelog_wire::PartitionId, Arc<Partition>>,
    later_at: Option<Instant>,
    /// Something has come since the link last asked for the next.
    has_news: bool,
    link: Option<Waker>,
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
        outlet.change(|queue| {
            queue.now.push_back(partition);
            true
        });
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
    /// `change` says whether the link must look again.
    fn change(&self, change: impl FnOnce(&mut Queue) -> bool) {
        let mut queue = self.queue.lock();
        queue.has_news |= change(&mut queue);
        let link = if queue.has_news { queue.link.take() } else { None };
        drop(queue);
        link.into_iter().for_each(Waker::wake);
    }

    pub fn postpone(&self, partition: Arc<Partition>, until: Instant) {
        self.change(|queue| {
            queue.later.insert(partition.id, partition);
            let is_sooner = queue.later_at.is_none_or(|at| until < at);
            if is_sooner {
                queue.later_at = Some(until);
            }
            is_sooner
        });
    }

    /// Ready once [`Self::next`] would give another answer than it last did, time aside.
    pub fn poll_news(&self, context: &Context<'_>) -> Poll<()> {
        let mut queue = self.queue.lock();
        if queue.has_news {
            return Poll::Ready(());
        }
        queue.link = Some(context.waker().clone());
        Poll::Pending
    }

    /// Until the next [`Self::poll_news`].
    pub fn stop_waking(&self) {
        self.queue.lock().link = None;
    }

    /// The next partition whose turn it is, or else when there will be one.
    pub fn next(&self) -> Result<Arc<Partition>, Option<Instant>> {
        let queue = &mut *self.queue.lock();
        queue.has_news = false;
        if queue.later_at.take_if(|at| *at <= Instant::now()).is_some() {
            queue.now.extend(queue.later.drain().map(|(_, partition)| partition));
        }
        queue.now.pop_front().ok_or(queue.later_at)
    }
}
