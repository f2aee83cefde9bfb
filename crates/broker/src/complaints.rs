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
        let now_ms = clock::steady_ms();
        let postpone = |next_ms| (now_ms >= next_ms).then_some(now_ms + INTERVAL_MS);
        self.next_ms.fetch_update(Ordering::Relaxed, Ordering::Relaxed, postpone).is_ok()
    }
}
