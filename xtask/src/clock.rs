//! The wall clock, in the form that records carry.

pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
