//! A week of each group's lag and age, thinned as it grows old.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidelog_wire::batch::crc32c;
use tidelog_wire::extension::Call;

use crate::{GroupReport, Measures, Time, Window};

const FORMAT: u8 = 1;
/// Up to each age, one point in so many seconds is kept: about 600 in all. The newest are all kept.
const TIERS: [(u32, u32); 4] = [(15 * 60, 1), (3 * 3600, 60), (86_400, 600), (7 * 86_400, 3600)];
/// With more groups than fit in this, those that were seen longest ago are forgotten.
const MAX_BYTES: usize = 64 << 20;
const MAX_EVENTS: usize = 100;
/// A group with one topic, or with more than this, has only its total kept.
const MAX_TOPICS: usize = 16;
const MAX_DETAIL_CHARS: usize = 300;
const RECENT_VALUES: i64 = 10;

/// Asks for a group's history.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HistoryOf {
    pub group: String,
}

impl Call for HistoryOf {
    const NAME: &str = "lag-history";
    type Reply = History;
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct History {
    /// Oldest first. Of a run of equal points only the ends are given.
    pub points: Vec<Point>,
    /// Empty for a group with one topic.
    pub topics: Vec<TopicHistory>,
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TopicHistory {
    pub topic: Arc<str>,
    pub points: Vec<Point>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Point {
    pub at: Time,
    pub lag: u64,
    pub age_seconds: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    pub at: Time,
    pub kind: EventKind,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    Rebalance,
    Reset,
    Skip,
    /// A fault began, changed or ended.
    Status,
}

impl History {
    /// Adds what another node saw while it was the group's coordinator.
    pub fn merge(&mut self, other: Self) {
        let join = |points: &mut Vec<Point>, more| {
            points.extend::<Vec<_>>(more);
            points.sort_by_key(|point| point.at);
        };
        join(&mut self.points, other.points);
        for topic in other.topics {
            match self.topics.binary_search_by(|own| own.topic.cmp(&topic.topic)) {
                Ok(place) => join(&mut self.topics[place].points, topic.points),
                Err(place) => self.topics.insert(place, topic),
            }
        }
        self.events.extend(other.events);
        self.events.sort_by_key(|event| event.at);
    }
}

/// A [`Point`] in half the room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Sample {
    at_s: u32,
    /// One more than the age, or 0 if that is unknown.
    age: u32,
    lag: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Series(Vec<Sample>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Record {
    total: Series,
    topics: BTreeMap<Arc<str>, Series>,
    events: VecDeque<Event>,
}

/// The history of every group that has been sampled in the last week.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Archive {
    groups: BTreeMap<Arc<str>, Record>,
    /// Rises with each change but the lengthening of a run.
    revision: u64,
}

fn seconds(ms: i64) -> u32 {
    (ms / 1000).clamp(0, u32::MAX.into()) as u32
}

impl Series {
    /// Says whether it did more than lengthen a run. In a run the lag stands, and so does the oldest record.
    fn push(&mut self, at_s: u32, measures: Measures) -> bool {
        let Some(lag) = measures.lag else { return false };
        let age = measures.age_seconds.map_or(0, |age| (age as u32).saturating_add(1));
        let sample = Sample { at_s, age, lag };
        // The clock may have been set back.
        self.0.truncate(self.0.partition_point(|kept| kept.at_s < at_s));
        let continues = |from: &Sample| {
            from.lag == lag
                && (from.age == age || from.age.saturating_add(at_s - from.at_s).abs_diff(age) <= 1)
        };
        match &mut self.0[..] {
            [.., first, last] if continues(first) && continues(last) => {
                *last = sample;
                false
            }
            _ => {
                self.0.push(sample);
                true
            }
        }
    }

    /// Of the points that share a span the highest stays, so that no peak is lost. So do the ends of a long
    /// run, or a short burst would show as a slope across all of it.
    fn thin(&mut self, now_s: u32) {
        let span = |sample: &Sample| {
            let (_, step) = TIERS.iter().find(|(age, _)| now_s.saturating_sub(sample.at_s) < *age)?;
            Some((*step, sample.at_s / step))
        };
        // A run that reaches into the week keeps a start.
        let old = self.0.partition_point(|sample| span(sample).is_none());
        let is_run = old > 0 && self.0.get(old).is_some_and(|next| next.lag == self.0[old - 1].lag);
        self.0.drain(..old - usize::from(is_run));
        let mut kept: Vec<Sample> = Vec::with_capacity(self.0.len());
        let mut spans = self.0.chunk_by(|one, next| span(one) == span(next)).peekable();
        let mut before: Option<&Sample> = None;
        while let Some(shared) = spans.next() {
            let (first, last) = (&shared[0], &shared[shared.len() - 1]);
            let far_s = 2 * span(first).map_or(0, |(step, _)| step);
            let ends_run = before.replace(last).is_some_and(|before| first.at_s - before.at_s > far_s);
            let starts_run = spans.peek().is_some_and(|next| next[0].at_s - last.at_s > far_s);
            let highest = shared.iter().rev().max_by_key(|sample| sample.lag);
            kept.extend(
                [ends_run.then_some(first), highest, starts_run.then_some(last)].into_iter().flatten(),
            );
        }
        kept.dedup_by_key(|sample| sample.at_s);
        self.0 = kept;
        self.0.shrink_to(self.0.len() + 16);
    }

    fn points(&self) -> Vec<Point> {
        let point = |it: &Sample| Point {
            at: Time(i64::from(it.at_s) * 1000),
            lag: it.lag,
            age_seconds: it.age.checked_sub(1),
        };
        self.0.iter().map(point).collect()
    }
}

impl Record {
    fn last_seen_s(&self) -> Option<u32> {
        self.total.0.last().map(|last| last.at_s).max(self.events.back().map(|last| seconds(last.at.0)))
    }

    fn size_bytes(&self, name: &str) -> usize {
        let series = self.topics.values().chain([&self.total]).map(|series| 64 + size_of_val(&series.0[..]));
        let events = self.events.iter().map(|event| size_of::<Event>() + event.detail.len());
        size_of::<Self>() + name.len() + series.chain(events).sum::<usize>()
    }
}

impl Archive {
    /// A sum that leaves partitions out would show as a dip, so it is not kept.
    pub(crate) fn record(&mut self, now_ms: i64, report: &GroupReport) {
        if report.lag.is_none() || !report.complete {
            return;
        }
        let (record, at_s) = (self.groups.entry(report.group.clone()).or_default(), seconds(now_ms));
        let mut changed = record.total.push(at_s, report.measures());
        for topic in report.topics.iter().filter(|_| (2..=MAX_TOPICS).contains(&report.topics.len())) {
            changed |= record.topics.entry(topic.topic.clone()).or_default().push(at_s, topic.measures());
        }
        self.revision += u64::from(changed);
    }

    pub(crate) fn note(&mut self, group: &Arc<str>, now_ms: i64, kind: EventKind, detail: String) {
        let events = &mut self.groups.entry(group.clone()).or_default().events;
        if events.len() >= MAX_EVENTS {
            // A storm of rebalances must not push out the rarer events.
            events.remove(events.iter().position(|event| event.kind == EventKind::Rebalance).unwrap_or(0));
        }
        events.push_back(Event {
            at: Time(now_ms),
            kind,
            detail: detail.chars().take(MAX_DETAIL_CHARS).collect(),
        });
        self.revision += 1;
    }

    /// The lag at the end of each of the last windows.
    pub(crate) fn recent_lag(&self, report: &GroupReport, now_ms: i64, window: Window) -> Vec<Option<u64>> {
        let samples = self.groups.get(&report.group).map_or(&[][..], |record| &record.total.0);
        let at = |at_ms: i64| {
            let (before, after) = samples.split_at(samples.partition_point(|it| it.at_s <= seconds(at_ms)));
            let is_near = |last: &&Sample| last.at_s >= seconds(at_ms - window.ms);
            let is_in_run = |last: &&Sample| after.first().is_some_and(|next| next.lag == last.lag);
            before.last().filter(|last| is_near(last) || is_in_run(last)).map(|last| last.lag)
        };
        (1..RECENT_VALUES).rev().map(|back| at(now_ms - back * window.ms)).chain([report.lag]).collect()
    }

    pub(crate) fn thin(&mut self, now_ms: i64) {
        let (now_s, week_ms) = (seconds(now_ms), i64::from(TIERS[TIERS.len() - 1].0) * 1000);
        self.groups.retain(|_, record| {
            record.topics.values_mut().chain([&mut record.total]).for_each(|series| series.thin(now_s));
            record.topics.retain(|_, series| !series.0.is_empty());
            record.events.retain(|event| now_ms.saturating_sub(event.at.0) < week_ms);
            record.last_seen_s().is_some()
        });
        let mut sizes: Vec<_> = self
            .groups
            .iter()
            .map(|(name, it)| (it.last_seen_s(), it.size_bytes(name), name.clone()))
            .collect();
        let mut total: usize = sizes.iter().map(|(_, size, _)| size).sum();
        if total > MAX_BYTES {
            sizes.sort_by(|one, other| other.cmp(one));
        }
        while total > MAX_BYTES
            && let Some((_, size, name)) = sizes.pop()
        {
            self.groups.remove(&name);
            total -= size;
        }
    }

    pub fn history(&self, group: &str) -> History {
        let Some(record) = self.groups.get(group) else { return History::default() };
        let topic = |(topic, series): (&Arc<str>, &Series)| TopicHistory {
            topic: topic.clone(),
            points: series.points(),
        };
        History {
            points: record.total.points(),
            topics: record.topics.iter().map(topic).collect(),
            events: record.events.iter().cloned().collect(),
        }
    }

    /// While this stays the same, saving again adds next to nothing.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = postcard::to_extend(&self.groups, vec![FORMAT]).expect("plain data serialises");
        bytes.extend(crc32c(&bytes).to_be_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, &'static str> {
        match bytes.split_last_chunk().filter(|(body, sum)| crc32c(body).to_be_bytes() == **sum) {
            Some(([FORMAT, body @ ..], _)) => {
                Ok(Self { groups: postcard::from_bytes(body).or(Err("it is damaged"))?, revision: 0 })
            }
            Some(_) => Err("it is in a format that this Tidelog does not know"),
            None => Err("it is damaged"),
        }
    }
}
