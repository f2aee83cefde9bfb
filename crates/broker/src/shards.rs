//! What the coordinators of groups and of transactions have in common. Each keeps a shard for every partition
//! of its internal topic that this node leads, and an answer of that shard holds once its records are committed.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tidelog_wire::ErrorCode;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::Instant;

use crate::clock;
use crate::node::Node;
use crate::partition::Written;

/// A shard that failed must be loaded again, which is too much work to do for every retry.
pub const REST_AFTER_FAILURE_MS: u64 = 1000;

/// One for each partition of an internal topic.
#[derive(Debug, Default)]
pub struct Slots<S>(OnceLock<Vec<S>>);

impl<S: Default> Slots<S> {
    /// Empty until the topic exists. Its partitions never change in number.
    pub fn of(&self, node: &Node, topic: &str) -> &[S] {
        if let Some(slots) = self.0.get() {
            return slots;
        }
        let Ok(count) = node.catalog.read().topic_named(topic).map(|it| it.partitions.len()) else {
            return &[];
        };
        self.0.get_or_init(|| std::iter::repeat_with(S::default).take(count).collect())
    }
}

/// Where a shard is kept while it is loaded.
#[derive(Debug)]
pub struct Berth<H> {
    hosted: Mutex<Option<H>>,
    resting_until_ms: AtomicU64,
}

impl<H> Default for Berth<H> {
    fn default() -> Self {
        Self { hosted: Mutex::new(None), resting_until_ms: AtomicU64::new(0) }
    }
}

impl<H> Berth<H> {
    /// Nothing may await while holding this, so that a cancelled request cannot leave a shard ahead of its log.
    pub async fn lock(&self) -> Result<MutexGuard<'_, Option<H>>, ErrorCode> {
        let place = self.hosted.lock().await;
        if place.is_none() && clock::steady_ms() < self.resting_until_ms.load(Relaxed) {
            return Err(ErrorCode::CoordinatorNotAvailable);
        }
        Ok(place)
    }

    /// The shard could not be loaded, or its records could not be appended. Gives what to tell the client.
    pub fn note_failure(&self, code: ErrorCode) -> ErrorCode {
        let told = coordinator_error(code);
        if told != ErrorCode::NotCoordinator {
            self.resting_until_ms.store(clock::steady_ms() + REST_AFTER_FAILURE_MS, Relaxed);
        }
        told
    }
}

/// What a shard answered. It holds only once `written` is committed.
#[derive(Debug)]
pub struct Provisional<T> {
    pub answer: T,
    pub written: Written,
}

impl<T> Provisional<T> {
    pub async fn confirmed(self, node: &Node) -> Result<T, ErrorCode> {
        let deadline = Instant::now() + node.config.commit_timeout;
        self.written.committed(deadline).await.map_err(coordinator_error)?;
        Ok(self.answer)
    }
}

/// What a coordinator's client is told of trouble with the partition behind it.
pub fn coordinator_error(code: ErrorCode) -> ErrorCode {
    match code {
        ErrorCode::NotLeaderOrFollower | ErrorCode::UnknownTopicOrPartition => ErrorCode::NotCoordinator,
        _ => ErrorCode::CoordinatorNotAvailable,
    }
}

/// Refuses early what could not be committed, so that it is not stored in vain.
pub fn check_writable(written: &Written) -> Result<(), ErrorCode> {
    written.partition.look(|replica| replica.check_writable(true)).map_err(coordinator_error)
}
