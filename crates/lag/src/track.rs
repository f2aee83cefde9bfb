//! How one partition's commit and end have moved.
//!
//! Lag rises between commits and drops at each, so only its troughs tell whether a reader keeps up.

use crate::{Trend, Window};

const TROUGHS: usize = 6;
/// No reader is given more windows than this to commit, however seldom it has.
const MAX_PATIENCE_WINDOWS: i64 = 10;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Mark {
    pub at_ms: i64,
    pub committed: i64,
    pub end: i64,
    /// Whether there is nothing to read.
    pub drained: bool,
}

impl Mark {
    fn lag(&self) -> i64 {
        self.end - self.committed
    }

    /// The offsets a second that arrived and were read since an earlier mark.
    fn rates_since(&self, earlier: &Self) -> Option<Rates> {
        let seconds = (self.at_ms - earlier.at_ms) as f32 / 1000.0;
        let (arrived, read) = (self.end - earlier.end, self.committed - earlier.committed);
        (seconds > 0.0).then(|| Rates { arrival: arrived as f32 / seconds, read: read as f32 / seconds })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rates {
    pub arrival: f32,
    pub read: f32,
}

#[derive(Debug)]
pub(crate) struct Track {
    pub last: Mark,
    /// The last sample at which the commit had moved or there was nothing to read.
    progress: Mark,
    /// Whether the commit has been seen to move.
    pub has_moved: bool,
    /// The longest recent wait that a commit ended.
    gap_ms: i64,
    /// The wait that the last commit ended.
    last_gap_ms: i64,
    /// Rates are measured from the older.
    anchors: [Mark; 2],
    behind: Option<Box<Behind>>,
}

/// A spell in which no commit has reached the end that the sample before it saw.
#[derive(Debug)]
struct Behind {
    since_ms: i64,
    lowest_lag: i64,
    /// The highest since the first of the troughs.
    peak: Mark,
    /// The lowest of each quarter of a window, oldest first.
    troughs: Vec<Mark>,
    quarter_began_ms: i64,
    falling_behind: bool,
}

impl Track {
    pub fn new(mark: Mark) -> Self {
        Self {
            last: mark,
            progress: mark,
            has_moved: false,
            gap_ms: 0,
            last_gap_ms: 0,
            anchors: [mark; 2],
            behind: None,
        }
    }

    /// Forgets the rates, which mean nothing across a jump.
    pub fn restart(&mut self, mark: Mark) {
        *self = Self { gap_ms: self.gap_ms, ..Self::new(mark) };
    }

    /// Whether the commit or the end has gone back since the last sample.
    pub fn is_broken_by(&self, mark: &Mark) -> bool {
        mark.committed < self.last.committed || mark.end < self.last.end || mark.at_ms < self.last.at_ms
    }

    pub fn sample(&mut self, mark: Mark, window: Window) {
        let moved = mark.committed > self.last.committed;
        if moved {
            // One long wait among short ones was a stall or a pause, and is no habit.
            let gap_ms = mark.at_ms - self.progress.at_ms;
            if !self.has_moved || gap_ms <= self.patience_ms(window).max(2 * self.last_gap_ms) {
                self.gap_ms = gap_ms.max(self.gap_ms * 3 / 4);
            }
            (self.has_moved, self.last_gap_ms) = (true, gap_ms);
        }
        if mark.drained || moved && mark.committed >= self.last.end {
            self.behind = None;
        } else if moved {
            let since_ms = self.last.at_ms;
            self.behind.get_or_insert_with(|| Behind::new(since_ms, mark).into()).note(mark, window);
        }
        let progressed = moved || mark.drained;
        if progressed {
            self.progress = mark;
        }
        let due_ms = if progressed { window.ms / 2 } else { self.patience_ms(window) };
        if mark.at_ms - self.anchors[1].at_ms >= due_ms {
            self.anchors = [self.anchors[1], mark];
        }
        self.last = mark;
    }

    /// Since when records have waited while the commit stood still, as far as samples tell.
    pub fn still_since_ms(&self, now: &Mark) -> i64 {
        if now.drained || now.committed != self.last.committed { now.at_ms } else { self.progress.at_ms }
    }

    /// How long the commit may stand still.
    pub fn patience_ms(&self, window: Window) -> i64 {
        (self.gap_ms * 3 / 2).clamp(window.patience_ms(), MAX_PATIENCE_WINDOWS * window.ms)
    }

    /// It is behind, and has not committed often enough since to tell whether it is losing ground.
    pub fn lacks_troughs(&self) -> bool {
        self.behind.as_ref().is_some_and(|behind| behind.troughs.len() < 3)
    }

    pub fn is_falling_behind(&self) -> bool {
        self.behind.as_ref().is_some_and(|behind| behind.falling_behind)
    }

    /// For a reader that is at work. Its rate is measured from commit to commit.
    pub fn course(&self, window: Window) -> Option<(Trend, Rates)> {
        if let Some(course) = self.behind.as_ref().and_then(|behind| behind.course(&self.progress, window)) {
            return Some(course);
        }
        let overall = self.last.rates_since(&self.anchors[0])?;
        let read = self.progress.rates_since(&self.anchors[0]).map_or(0.0, |rates| rates.read);
        Some((Trend::Stable, Rates { read, ..overall }))
    }

    /// For a reader that is not.
    pub fn course_at_rest(&self) -> Option<(Trend, Rates)> {
        let rates = Rates { read: 0.0, ..self.last.rates_since(&self.anchors[0])? };
        Some((if rates.arrival > 0.0 { Trend::Increasing } else { Trend::Stable }, rates))
    }
}

/// How far lag may differ between two troughs only because of when they were sampled.
fn noise(rates: Rates, window: Window) -> i64 {
    (rates.arrival * window.sample_ms() as f32 / 1000.0).min(1e18) as i64 + 1
}

impl Behind {
    fn new(since_ms: i64, peak: Mark) -> Self {
        let troughs = Vec::with_capacity(TROUGHS);
        Self { since_ms, lowest_lag: i64::MAX, peak, troughs, quarter_began_ms: 0, falling_behind: false }
    }

    fn note(&mut self, mark: Mark, window: Window) {
        let quarter_ms = window.ms / 4 - window.sample_ms() / 2;
        match self.troughs.last_mut() {
            Some(trough) if mark.at_ms - self.quarter_began_ms < quarter_ms => {
                if mark.lag() < trough.lag() {
                    *trough = mark;
                }
            }
            _ => {
                self.troughs.drain(..(self.troughs.len() + 1).saturating_sub(TROUGHS));
                self.troughs.push(mark);
                self.quarter_began_ms = mark.at_ms;
            }
        }
        self.lowest_lag = self.lowest_lag.min(mark.lag());
        let earlier = Some(self.peak)
            .filter(|peak| self.troughs.len() < TROUGHS || peak.at_ms >= self.troughs[0].at_ms);
        self.peak = earlier
            .into_iter()
            .chain(self.troughs.iter().copied())
            .chain([mark])
            .max_by_key(Mark::lag)
            .unwrap_or(mark);
        self.falling_behind = self.judge(mark.at_ms, window);
    }

    fn judge(&self, now_ms: i64, window: Window) -> bool {
        let [first, .., before_last, last] = &self.troughs[..] else { return false };
        let Some(rates) = last.rates_since(first) else { return false };
        let (older, newer) = self.troughs.split_at(self.troughs.len() / 2);
        let lowest = |half: &[Mark]| half.iter().map(Mark::lag).min().unwrap_or(0);
        let rises = lowest(newer) > lowest(older);
        if self.falling_behind {
            let recovers = self.troughs.windows(2).rev().take(2).all(|pair| pair[1].lag() < pair[0].lag());
            return rises && !recovers;
        }
        let noise = noise(rates, window);
        // One burst lifts one step. A reader that is too slow loses ground before and after any one of them.
        let is_steep = last.lag() - first.lag() > noise
            && before_last.lag() > first.lag()
            && self.troughs.iter().rev().skip(1).all(|earlier| earlier.lag() < last.lag());
        let is_relentless = self.troughs.len() == TROUGHS
            && self.troughs.is_sorted_by(|one, next| one.lag() < next.lag())
            && last.lag() - self.lowest_lag > 2 * noise;
        now_ms - self.since_ms >= window.ms * 3 / 4 && rises && (is_steep || is_relentless)
    }

    fn course(&self, latest: &Mark, window: Window) -> Option<(Trend, Rates)> {
        let (first, peak) = (self.troughs.first()?, &self.peak);
        if !self.falling_behind
            && let Some(rates) = latest.rates_since(peak)
            && peak.lag() - latest.lag() > noise(rates, window)
        {
            return Some((Trend::Decreasing, rates));
        }
        let rates = latest.rates_since(first)?;
        let grows = self.falling_behind || latest.lag() - first.lag() > noise(rates, window);
        Some((if grows { Trend::Increasing } else { Trend::Stable }, rates))
    }
}
