//! Estimates when an offset was written, where only a few offsets' times are known.

const MAX_POINTS: usize = 64;

/// Offsets of one partition with the times at which the log reached them. Both only grow.
#[derive(Clone, Debug, Default)]
pub struct Timeline(Vec<(i64, i64)>);

impl Timeline {
    /// Adds a later point. One that goes back in time, as a producer's clock may, is left out.
    pub fn note(&mut self, offset: i64, at_ms: i64) {
        self.0.truncate(self.0.partition_point(|(known, _)| *known <= offset));
        match &mut self.0[..] {
            [.., (_, last_ms)] if *last_ms >= at_ms => return,
            // Of a quiet spell, the start and the end tell all.
            [.., (before, _), last] if *before == offset => *last = (offset, at_ms),
            _ => self.0.push((offset, at_ms)),
        }
        if self.0.len() > MAX_POINTS {
            // The point goes whose neighbours are closest for their age, so the error stays a share of the age.
            let spread = |place: &usize| {
                let (from_ms, to_ms) = (self.0[place - 1].1, self.0[place + 1].1);
                (to_ms - from_ms) as f64 / (at_ms - from_ms) as f64
            };
            let densest = (1..MAX_POINTS).min_by(|one, other| spread(one).total_cmp(&spread(other)));
            self.0.remove(densest.expect("there are inner points"));
        }
    }

    /// `None` for an offset before or after all that are known.
    pub fn time_of(&self, offset: i64) -> Option<i64> {
        let (before, after) = self.0.split_at(self.0.partition_point(|(known, _)| *known <= offset));
        let (&(from, from_ms), &(to, to_ms)) = (before.last()?, after.first()?);
        Some(from_ms + ((to_ms - from_ms) as f64 * (offset - from) as f64 / (to - from) as f64) as i64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_record_after_a_quiet_spell_is_as_young_as_its_end() {
        let mut timeline = Timeline::default();
        [(0, 0), (100, 10), (100, 20), (100, 900), (110, 1000)]
            .iter()
            .for_each(|it| timeline.note(it.0, it.1));
        let times = [-1, 50, 100, 105, 110].map(|offset| timeline.time_of(offset));
        assert_eq!(times, [None, Some(5), Some(900), Some(950), None]);
    }

    #[test]
    fn a_week_of_uneven_traffic_fits_with_an_error_that_is_a_share_of_the_age() {
        let (mut timeline, mut ends) = (Timeline::default(), vec![0]);
        for minute in 0..10_000 {
            timeline.note(ends[minute], minute as i64);
            ends.push(ends[minute] + if minute / 300 % 2 == 0 { 1 } else { 1000 });
        }
        assert!(timeline.0.len() <= MAX_POINTS);
        for (minute, end) in ends.iter().enumerate().take(9999) {
            let error = timeline.time_of(*end).unwrap().abs_diff(minute as i64) as usize;
            assert!(error <= (10_000 - minute) / 4, "{error} off at {minute}");
        }
    }
}
