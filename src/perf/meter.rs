//! Counts records and their waits, for the whole run and since the last look.

use std::time::Duration;

use hdrhistogram::Histogram;
use parking_lot::Mutex;

const SIGNIFICANT_DIGITS: u8 = 3;
const LONGEST_WAIT_US: u64 = 86_400_000_000;

#[derive(Default)]
pub struct Meter(Mutex<Readings>);

#[derive(Default)]
struct Readings {
    whole: Reading,
    lap: Reading,
    lap_began: Duration,
}

#[derive(Clone)]
pub struct Reading {
    waits_us: Histogram<u64>,
    length: Duration,
}

impl Default for Reading {
    fn default() -> Self {
        let waits_us = Histogram::new_with_max(LONGEST_WAIT_US, SIGNIFICANT_DIGITS);
        Self { waits_us: waits_us.expect("the bounds are valid"), length: Duration::ZERO }
    }
}

impl Meter {
    /// `now` counts from the start of the run.
    pub fn add(&self, now: Duration, waits: impl IntoIterator<Item = Duration>) {
        let Readings { whole, lap, .. } = &mut *self.0.lock();
        for wait in waits {
            whole.waits_us.saturating_record(wait.as_micros() as u64);
            lap.waits_us.saturating_record(wait.as_micros() as u64);
            whole.length = whole.length.max(now);
        }
    }

    pub fn last_until(&self, now: Duration) {
        let whole = &mut self.0.lock().whole;
        whole.length = whole.length.max(now);
    }

    pub fn records(&self) -> u64 {
        self.0.lock().whole.records()
    }

    /// From the start to the last record, or to the end of the writing if that is later.
    pub fn whole(&self) -> Reading {
        self.0.lock().whole.clone()
    }

    pub fn lap(&self, now: Duration) -> Reading {
        let Readings { lap, lap_began, .. } = &mut *self.0.lock();
        Reading { length: now - std::mem::replace(lap_began, now), ..std::mem::take(lap) }
    }
}

impl Reading {
    pub fn records(&self) -> u64 {
        self.waits_us.len()
    }

    pub fn seconds(&self) -> f64 {
        self.length.as_secs_f64()
    }

    pub fn records_per_second(&self) -> f64 {
        if self.length.is_zero() { 0.0 } else { self.records() as f64 / self.seconds() }
    }

    pub fn wait_ms(&self, percentile: f64) -> Option<f64> {
        (self.records() > 0).then(|| self.waits_us.value_at_percentile(percentile) as f64 / 1e3)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lap_holds_only_what_came_since_the_last() {
        let (meter, seconds) = (Meter::default(), Duration::from_secs);
        meter.add(seconds(1), (1..=100).map(|count| Duration::from_micros(10 * count)));
        assert_eq!(meter.lap(seconds(2)).records_per_second(), 50.0);
        meter.add(seconds(4), [Duration::from_micros(2000); 100]);
        meter.add(seconds(9), []);

        let (lap, whole) = (meter.lap(seconds(6)), meter.whole());
        assert_eq!((lap.records_per_second(), lap.wait_ms(50.0)), (25.0, Some(2.0)));
        assert_eq!((whole.records_per_second(), whole.wait_ms(25.0)), (50.0, Some(0.5)));
        assert_eq!(meter.lap(seconds(7)).wait_ms(50.0), None);
    }
}
