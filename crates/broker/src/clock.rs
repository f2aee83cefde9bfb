//! The time, in the units that the state machines take.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use tidelog_coordinator::Now;
use tokio::time::Instant;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn wall_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

pub fn steady_ms() -> u64 {
    ORIGIN.elapsed().as_millis() as u64
}

pub fn now() -> Now {
    Now { steady_ms: steady_ms(), wall_ms: wall_ms() }
}

/// When [`steady_ms`] will give this.
pub fn instant_of(steady_ms: u64) -> Instant {
    *ORIGIN + Duration::from_millis(steady_ms)
}

/// The end of a timeout that a client gave. A negative one is over at once.
pub fn deadline_after(timeout_ms: i32) -> Instant {
    Instant::now() + Duration::from_millis(timeout_ms.try_into().unwrap_or(0))
}
