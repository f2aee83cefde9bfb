//! Keeps a fault that is met many times a second from flooding the log.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::clock;

const INTERVAL_MS: u64 = 10_000;

#[derive(Debug, Default)]
pub struct Complaints {
    next_ms: AtomicU64,
}

impl Complaints {
    pub const fn new() -> Self {
        Self { next_ms: AtomicU64::new(0) }
    }

    /// If it says yes, it says no for a while.
    pub fn is_due(&self) -> bool {
        self.is_due_among(1)
    }

    /// Says yes so many times before it does that.
    pub fn is_due_among(&self, count: u64) -> bool {
        let (now_ms, step_ms) = (clock::steady_ms(), INTERVAL_MS / count);
        let postpone = |next_ms: u64| {
            (next_ms <= now_ms + INTERVAL_MS - step_ms).then_some(next_ms.max(now_ms) + step_ms)
        };
        self.next_ms.fetch_update(Ordering::Relaxed, Ordering::Relaxed, postpone).is_ok()
    }
}
