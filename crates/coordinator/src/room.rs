//! The limits that all shards of a node share.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Debug)]
pub struct Room {
    pub(crate) groups: Arc<Pool>,
    pub(crate) member_bytes: Arc<Pool>,
    pub(crate) transaction_bytes: Arc<Pool>,
}

impl Room {
    pub fn new(groups: usize, member_bytes: usize, transaction_bytes: usize) -> Self {
        let [groups, member_bytes, transaction_bytes] =
            [groups, member_bytes, transaction_bytes].map(|limit| Arc::new(Pool { limit, used: 0.into() }));
        Self { groups, member_bytes, transaction_bytes }
    }
}

#[derive(Debug)]
pub(crate) struct Pool {
    limit: usize,
    used: AtomicUsize,
}

/// One shard's part of a pool, which it gives back when it is dropped. Without a pool there is no limit.
#[derive(Debug, Default)]
pub(crate) struct Share {
    pool: Option<Arc<Pool>>,
    pub held: usize,
}

impl Share {
    /// What it holds is let in, whatever the limit.
    pub fn join(&mut self, pool: &Arc<Pool>) {
        pool.used.fetch_add(self.held, Relaxed);
        *self = Self { pool: Some(pool.clone()), held: self.held };
    }

    pub fn set(&mut self, held: usize) {
        let before = std::mem::replace(&mut self.held, held);
        if let Some(pool) = self.pool.as_ref().filter(|_| before != held) {
            pool.used.fetch_add(held.wrapping_sub(before), Relaxed);
        }
    }

    /// Gives the limit if `more` does not fit. Those who are in already may go on until twice the limit,
    /// so that a flood of newcomers stops nothing that is running.
    pub fn lacks(&self, more: usize, is_newcomer: bool) -> Option<usize> {
        let Pool { limit, used } = self.pool.as_deref()?;
        let allowed = limit.saturating_mul(if is_newcomer { 1 } else { 2 });
        (used.load(Relaxed).saturating_add(more) > allowed).then_some(*limit)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
    }
}
