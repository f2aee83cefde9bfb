//! Charts, as SVG that takes any width: lines are stretched, and text is placed by percentages.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::RangeInclusive;

use maud::{Markup, html};
use tidelog_lag::{Point, Time, human};

use super::activity::{Entry, Kind};
use super::parts::{self, Tone};
use super::text;
use super::visit::{Fault, Outcome, Visit};

const MINUTE_MS: i64 = 60_000;
const DAY_MS: i64 = 1440 * MINUTE_MS;
const RANGES: [(&str, i64); 5] = [
    ("15m", 15 * MINUTE_MS),
    ("1h", 60 * MINUTE_MS),
    ("6h", 360 * MINUTE_MS),
    ("1d", DAY_MS),
    ("7d", 7 * DAY_MS),
];
/// Round numbers of seconds.
const STEPS: [u64; 17] =
    [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200];
const MOST_TIMES: u64 = 6;
const MOST_LEVELS: u64 = 4;

/// The span of time that is drawn.
#[derive(Clone, Copy)]
struct Span {
    from_ms: i64,
    to_ms: i64,
}

#[derive(Clone, Copy)]
enum Measure {
    Lag,
    Age,
}

impl Measure {
    fn of(self, point: &Point) -> Option<u64> {
        match self {
            Self::Lag => Some(point.lag),
            Self::Age => point.age_seconds.map(u64::from),
        }
    }

    fn spell(self, value: u64) -> String {
        match self {
            Self::Lag => human::number(value),
            Self::Age => human::duration(value as f64),
        }
    }

    /// Short enough for the margin.
    fn label(self, value: u64) -> String {
        match (self, value.checked_ilog(1000).unwrap_or(0)) {
            (Self::Lag, power @ 1..) => {
                let unit = ["k", "M", "G", "T", "P", "E"][power as usize - 1];
                format!("{}{unit}", human::rate(value as f32 / 1000_f32.powi(power as i32)))
            }
            _ => self.spell(value),
        }
    }

    /// The distance between the lines of the grid.
    fn step(self, highest: u64) -> u64 {
        let least = highest.div_ceil(MOST_LEVELS);
        match self {
            Self::Lag => round_number(least),
            Self::Age => round_seconds(least),
        }
    }
}

/// The first of 1, 2, 5, 10, 20 and so on that is at least `least`.
fn round_number(least: u64) -> u64 {
    let power = 10_u64.pow(least.max(1).ilog10());
    [1, 2, 5, 10]
        .into_iter()
        .map(|times| power.saturating_mul(times))
        .find(|step| *step >= least)
        .unwrap_or(least)
}

fn round_seconds(least: u64) -> u64 {
    STEPS
        .into_iter()
        .find(|step| *step >= least)
        .unwrap_or_else(|| round_number(least.div_ceil(86_400)) * 86_400)
}

impl Span {
    /// Without a range in the query, a young group's history fills the chart.
    fn asked(visit: &Visit, points: &[Point]) -> Outcome<Self> {
        let to_ms = visit.time("end")?.map_or(visit.now_ms, |end| end.as_millisecond());
        let length_ms = match visit.get("range") {
            None => points.first().map_or(0, |first| to_ms - first.at.0).clamp(MINUTE_MS, RANGES[0].1),
            Some(asked) => {
                let wrong =
                    || Fault::bad(format!("'{asked}' is not a range")).help("give 15m, 1h, 6h, 1d or 7d");
                RANGES.iter().find(|(name, _)| *name == asked).ok_or_else(wrong)?.1
            }
        };
        Ok(Self { from_ms: to_ms - length_ms, to_ms })
    }

    fn range(self) -> RangeInclusive<i64> {
        self.from_ms..=self.to_ms
    }

    fn percent(self, at_ms: i64) -> f64 {
        (at_ms - self.from_ms) as f64 * 100.0 / (self.to_ms - self.from_ms) as f64
    }

    fn x(self, at_ms: i64) -> String {
        format!("{:.2}%", self.percent(at_ms))
    }

    /// The values within it, and one on each edge that a line crosses.
    fn cut(self, values: &[(i64, u64)]) -> Vec<(i64, u64)> {
        let on_edge = |edge_ms: i64| {
            let pair = values.windows(2).find(|pair| pair[0].0 < edge_ms && edge_ms < pair[1].0)?;
            let share = (edge_ms - pair[0].0) as f64 / (pair[1].0 - pair[0].0) as f64;
            Some((edge_ms, (pair[0].1 as f64 + (pair[1].1 as f64 - pair[0].1 as f64) * share).round() as u64))
        };
        let within = values.iter().copied().filter(|(at_ms, _)| self.range().contains(at_ms));
        on_edge(self.from_ms).into_iter().chain(within).chain(on_edge(self.to_ms)).collect()
    }

    fn times(self) -> impl Iterator<Item = (i64, String)> {
        let step_ms = round_seconds((self.to_ms - self.from_ms) as u64 / 1000 / MOST_TIMES) as i64 * 1000;
        let pattern = match step_ms {
            ..MINUTE_MS => "%T",
            MINUTE_MS..DAY_MS => "%H:%M",
            _ => "%b %-d",
        };
        let steps = self.from_ms.div_euclid(step_ms) + 1..=self.to_ms.div_euclid(step_ms);
        steps.map(move |step| (step * step_ms, text::clock(step * step_ms, pattern)))
    }
}

/// A line through places that are percentages from the left and from the bottom, with the area below it.
fn line(places: &[(f64, f64)]) -> Markup {
    let (Some((first, _)), Some((last, _))) = (places.first(), places.last()) else { return html! {} };
    let mut path = String::new();
    for (x, y) in places {
        let _ = write!(path, "{x:.2},{:.2} ", 100.0 - y);
    }
    html! {
        svg viewBox="0 0 100 100" preserveAspectRatio="none" {
            path.area d={ "M" (path) (format!("{last:.2},100 {first:.2},100")) } {}
            path.line d={ "M" (path) "h0" } {}
        }
    }
}

pub fn sparkline(values: &[Option<u64>], tone: Tone) -> Markup {
    // A young group's few values take the whole width.
    let values = &values[values.iter().take_while(|value| value.is_none()).count()..];
    // A few records in flight are no mountain range.
    let top = values.iter().flatten().copied().fold(100, u64::max) as f64;
    let width = values.len().saturating_sub(1).max(1) as f64;
    let place = |(place, value): (usize, &Option<u64>)| {
        Some((place as f64 * 100.0 / width, (*value)? as f64 * 100.0 / top))
    };
    let places = Vec::from_iter(values.iter().enumerate().filter_map(place));
    html! { svg.sparkline.(tone.class()) aria-hidden="true" { (line(&places)) } }
}

pub struct Charts<'a> {
    pub points: &'a [Point],
    pub entries: &'a [Entry],
    /// The link that a picked time is appended to, if one can be picked.
    pub pick: Option<String>,
    pub picked_ms: Option<i64>,
}

impl Charts<'_> {
    pub fn lag_and_age(&self, visit: &Visit) -> Outcome<Markup> {
        let span = Span::asked(visit, self.points)?;
        let both = html! {
            (self.draw(span, Measure::Lag, "Lag, in offsets"))
            (self.draw(span, Measure::Age, "Age of the oldest unread record"))
        };
        Ok(self.frame(visit, span, "Lag and age", both))
    }

    pub fn lag(&self, visit: &Visit) -> Outcome<Markup> {
        let span = Span::asked(visit, self.points)?;
        Ok(self.frame(visit, span, "Pick a time", self.draw(span, Measure::Lag, "Lag, in offsets")))
    }

    fn frame(&self, visit: &Visit, span: Span, title: &str, charts: Markup) -> Markup {
        let pinned = visit.with(&[("end", &Time(span.to_ms / 1000 * 1000).to_string())]);
        let tools = html! {
            @match visit.get("end") {
                Some(_) => a.button.small href=(visit.with(&[("end", "")])) { "Back to now" },
                None => a.button.small href=(pinned) title="A link that keeps showing this span of time" {
                    "Pin this time"
                },
            }
            nav.segments aria-label="Range" {
                @for (label, range) in [("Auto", "")].into_iter().chain(RANGES.map(|(name, _)| (name, name))) {
                    a href=(visit.with(&[("range", range)]))
                        aria-current=[(visit.get("range").unwrap_or_default() == range).then_some("true")] {
                            (label)
                        }
                }
            }
        };
        let body = html! {
            .charts { (charts) }
            footer.legend {
                span.mark.reset { "Reset" } span.mark.rebalance { "Rebalance" } span.mark.skip-mark { "Skip" }
                @if self.pick.is_some() {
                    span.hint {
                        "Click a time to preview a replay from there, or use "
                        kbd { "←" } kbd { "→" } " and " kbd { "Enter" }
                    }
                }
            }
        };
        parts::card(title, tools, body)
    }

    /// Of those that would lie on top of each other, only the newest is drawn.
    fn marks(&self, span: Span) -> Markup {
        let mut marks = BTreeMap::new();
        for entry in self.entries.iter().filter(|entry| span.range().contains(&entry.at_ms)) {
            if let Some(class) = entry.kind.mark() {
                marks.entry((class, span.percent(entry.at_ms) as u8)).or_insert(entry);
            }
        }
        html! {
            @for ((class, _), entry) in marks {
                @let x = span.x(entry.at_ms);
                g.mark.(class) {
                    title {
                        (text::clock(entry.at_ms, "%T")) " " (entry.title) ": " (text::phrase(&entry.detail))
                    }
                    @match entry.kind {
                        Kind::Rebalance => circle cx=(x) cy="100%" r="3.5" {},
                        Kind::Skip => {
                            line x1=(x) x2=(x) y1="14" y2="100%" {}
                            rect x=(x) y="9" width="8" height="8" transform="translate(-4)" {}
                        }
                        _ => {
                            line x1=(x) x2=(x) y1="0" y2="100%" {}
                            circle cx=(x) cy="0" r="4.5" {}
                        }
                    }
                }
            }
        }
    }

    fn draw(&self, span: Span, measure: Measure, title: &str) -> Markup {
        let values = Vec::from_iter(self.points.iter().filter_map(|it| Some((it.at.0, measure.of(it)?))));
        let values = span.cut(&values);
        let highest = values.iter().map(|(_, value)| *value).fold(MOST_LEVELS, u64::max);
        let step = measure.step(highest);
        let levels = highest.div_ceil(step);
        let height = |value: u64| value as f64 * 100.0 / (step as f64 * levels as f64);
        let places =
            Vec::from_iter(values.iter().map(|&(at_ms, value)| (span.percent(at_ms), height(value))));
        let readings = Vec::from_iter(values.iter().map(|&(at_ms, value)| (at_ms, measure.spell(value))));
        let picked = self.picked_ms.filter(|at_ms| span.range().contains(at_ms)).map(|at_ms| span.x(at_ms));
        html! {
            figure.chart.age[matches!(measure, Measure::Age)] {
                figcaption { (title) output aria-live="polite" {} }
                svg.plot tabindex="0" role="application" aria-label=(title)
                    data-from=(span.from_ms) data-to=(span.to_ms)
                    data-readings=(serde_json::json!(readings)) data-pick=[&self.pick] {
                    @for value in (0..=levels).map(|level| level.saturating_mul(step)) {
                        @let y = format!("{:.2}%", 100.0 - height(value));
                        line.grid x1="0" x2="100%" y1=(y) y2=(y) {}
                        text.level x="-8" y=(y) { (measure.label(value)) }
                    }
                    @for (at_ms, label) in span.times() {
                        text.moment x=(span.x(at_ms)) y="100%" dy="18" { (label) }
                    }
                    (line(&places))
                    @if places.is_empty() {
                        text.moment x="50%" y="42%" { "Nothing was measured in this span" }
                    }
                    (self.marks(span))
                    @if let Some(x) = picked {
                        line.picked x1=(x) x2=(x) y1="0" y2="100%" {}
                    }
                    line.cursor y1="0" y2="100%" visibility="hidden" {}
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_crosses_an_edge_ends_on_it() {
        let span = Span { from_ms: 10, to_ms: 30 };
        assert_eq!(span.cut(&[(0, 100), (20, 0), (40, 40)]), [(10, 50), (20, 0), (30, 20)]);
        assert_eq!(span.cut(&[(0, 7), (99, 7)]), [(10, 7), (30, 7)]);
        assert_eq!(span.cut(&[(0, 7), (5, 7)]), []);
    }

    #[test]
    fn axes_have_few_and_round_steps() {
        assert_eq!([4, 9, 1234, 70_000].map(|top| Measure::Lag.step(top)), [1, 5, 500, 20_000]);
        assert_eq!([4, 100, 4000, 600_000].map(|top| Measure::Age.step(top)), [1, 30, 1800, 172_800]);
        assert!(u64::MAX.div_ceil(Measure::Lag.step(u64::MAX)) <= MOST_LEVELS);
        assert_eq!([500, 1500, 20_000_000].map(|value| Measure::Lag.label(value)), ["500", "1.5k", "20M"]);
        let hour = Span { from_ms: 1, to_ms: 60 * MINUTE_MS };
        assert_eq!(
            Vec::from_iter(hour.times().map(|(_, label)| label)).join(" "),
            "00:10 00:20 00:30 00:40 00:50 01:00"
        );
    }
}
