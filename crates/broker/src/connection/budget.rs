//! The memory that all connections together may hold for requests that are still arriving.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::{Semaphore, SemaphorePermit};

/// The budget is counted in units of this, so that any request's share fits a semaphore's count.
const UNIT_BYTES: usize = 1024;

#[derive(Debug)]
pub struct Budget {
    units: Semaphore,
    /// Lets one connection at a time finish its request whatever the others hold, or they could all wait
    /// for each other with half a request each.
    overdraft: Semaphore,
    waiting: AtomicUsize,
}

/// One connection's share.
#[derive(Debug)]
pub struct Share<'a> {
    budget: &'a Budget,
    units: Option<SemaphorePermit<'a>>,
    overdraft: Option<SemaphorePermit<'a>>,
}

struct Waiting<'a>(&'a AtomicUsize);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        let units = Semaphore::new((bytes / UNIT_BYTES).min(Semaphore::MAX_PERMITS));
        Self { units, overdraft: Semaphore::new(1), waiting: AtomicUsize::new(0) }
    }

    pub fn share(&self) -> Share<'_> {
        Share { budget: self, units: None, overdraft: None }
    }
}

impl<'a> Share<'a> {
    fn lacking(&self, bytes: usize) -> u32 {
        let held = self.units.as_ref().map_or(0, SemaphorePermit::num_permits);
        bytes.div_ceil(UNIT_BYTES).saturating_sub(held) as u32
    }

    fn add(&mut self, more: SemaphorePermit<'a>) {
        match &mut self.units {
            Some(held) => held.merge(more),
            None => self.units = Some(more),
        }
    }

    pub fn try_grow_to(&mut self, bytes: usize) -> bool {
        self.budget.units.try_acquire_many(self.lacking(bytes)).map(|more| self.add(more)).is_ok()
    }

    pub async fn grow_to(&mut self, bytes: usize) {
        if self.overdraft.is_some() || self.try_grow_to(bytes) {
            return;
        }
        let budget = self.budget;
        budget.waiting.fetch_add(1, Relaxed);
        let _waiting = Waiting(&budget.waiting);
        tokio::select! {
            Ok(more) = budget.units.acquire_many(self.lacking(bytes)) => self.add(more),
            Ok(overdraft) = budget.overdraft.acquire() => self.overdraft = Some(overdraft),
        }
    }

    pub fn is_overdrawn(&self) -> bool {
        self.overdraft.is_some()
    }

    /// Whether some connection is waiting for memory.
    pub fn is_wanted(&self) -> bool {
        self.budget.waiting.load(Relaxed) > 0
    }

    pub fn release(&mut self) {
        (self.units, self.overdraft) = (None, None);
    }
}
