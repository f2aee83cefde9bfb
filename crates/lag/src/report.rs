//! What is said of groups: the JSON of `tidelog lag` and of the HTTP API.

use std::cmp::Reverse;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidelog_wire::extension::Call;

use crate::{Member, Skip, Time};

/// Bounds a page, which must fit in one reply.
const PAGE_ROWS: usize = 50_000;

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    Uncommitted,
    CatchingUp,
    Replaying,
    Paused,
    FallingBehind,
    Blocked,
    Stopped,
    Stalled,
    LosingData,
}

impl Status {
    pub const ALL: [Self; 10] = [
        Self::Ok,
        Self::Uncommitted,
        Self::CatchingUp,
        Self::Replaying,
        Self::Paused,
        Self::FallingBehind,
        Self::Blocked,
        Self::Stopped,
        Self::Stalled,
        Self::LosingData,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Uncommitted => "uncommitted",
            Self::CatchingUp => "catching_up",
            Self::Replaying => "replaying",
            Self::Paused => "paused",
            Self::FallingBehind => "falling_behind",
            Self::Blocked => "blocked",
            Self::Stopped => "stopped",
            Self::Stalled => "stalled",
            Self::LosingData => "losing_data",
        }
    }

    /// Whether somebody should look.
    pub fn is_fault(self) -> bool {
        self >= Self::FallingBehind
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Trend {
    Increasing,
    Stable,
    Decreasing,
}

impl Trend {
    pub fn name(self) -> &'static str {
        match self {
            Self::Increasing => "increasing",
            Self::Stable => "stable",
            Self::Decreasing => "decreasing",
        }
    }
}

/// Declares [`Measures`], and reports that have its fields among their own.
macro_rules! measured {
    ($measures:tt $($(#[$doc:meta])* $name:ident $own:tt)*) => {
        measured!(@struct Measures $measures {} Copy);
        $(measured!(@struct $(#[$doc])* $name $own $measures); measured!(@impl $name $measures);)*
    };
    (@struct $(#[$doc:meta])* $name:ident { $($first:tt)* } { $($second:tt)* } $($derived:ident)?) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, $($derived)?)]
        pub struct $name { $($first)* $($second)* }
    };
    (@impl $name:ident { $($(#[$doc:meta])* pub $field:ident: $type:ty,)* }) => {
        impl $name {
            pub fn measures(&self) -> Measures {
                Measures { $($field: self.$field,)* }
            }
        }

        impl From<Measures> for $name {
            fn from(measures: Measures) -> Self {
                Self { $($field: measures.$field,)* ..Self::default() }
            }
        }
    };
}

measured! {
    {
        pub status: Option<Status>,
        pub trend: Option<Trend>,
        /// The end minus the commit, as Kafka's tool prints it, but never negative.
        pub lag: Option<u64>,
        /// The records that the group can still be given.
        pub backlog: Option<u64>,
        /// The stored size of the batches that hold them.
        pub backlog_bytes: Option<u64>,
        /// The offsets after the commit that have been deleted.
        pub lost: Option<u64>,
        /// How long the oldest record of the backlog has waited.
        pub age_seconds: Option<f64>,
        /// Offsets a second.
        pub arrival_rate: Option<f32>,
        /// Offsets a second.
        pub read_rate: Option<f32>,
        /// Null unless the backlog is gone or shrinking.
        pub catch_up_seconds: Option<f32>,
        /// Until retention may delete a record of the backlog, if the group reads no further.
        pub loss_in_seconds: Option<f64>,
    }

    PartitionReport {
        pub topic: Arc<str>,
        pub partition: i32,
        /// The id of the member that reads it.
        pub member: Option<Arc<str>>,
        pub start: Option<i64>,
        pub committed: Option<i64>,
        pub committed_at: Option<Time>,
        pub end: Option<i64>,
    }

    /// A group's partitions of one topic, together.
    TopicReport {
        pub topic: Arc<str>,
        /// The sum of the commits, which grows at the rate of reading.
        pub committed_sum: Option<i64>,
    }

    GroupReport {
        pub group: Arc<str>,
        pub state: String,
        pub members: usize,
        /// The largest lag of a partition.
        pub max_lag: Option<u64>,
        /// One sentence on the status.
        pub reason: String,
        /// The topic and partition that the reason is about, if it is about one.
        pub focus: Option<(Arc<str>, i32)>,
        /// The same as `loss_in_seconds`, but only over the partitions that are not being read in time.
        pub at_risk_in_seconds: Option<f64>,
        /// How to avert that loss.
        pub advice: Option<String>,
        pub last_skip: Option<Skip>,
        /// Whether the group has been watched for long enough that any fault would show.
        pub settled: bool,
        /// Whether the leader of every partition answered. If not, the sums leave some out.
        pub complete: bool,
        /// The lag over the last ten windows, oldest first.
        pub recent_lag: Vec<Option<u64>>,
        pub consumers: Vec<Member>,
        pub topics: Vec<TopicReport>,
        pub partitions: Vec<PartitionReport>,
    }
}

impl GroupReport {
    /// The partitions of each of [`Self::topics`].
    pub fn by_topic(&self) -> impl Iterator<Item = (&TopicReport, &[PartitionReport])> {
        self.topics.iter().zip(self.partitions.chunk_by(|one, next| one.topic == next.topic))
    }

    pub fn member_of(&self, partition: &PartitionReport) -> Option<&Member> {
        let id = partition.member.as_ref()?;
        self.consumers.binary_search_by(|member| member.id.cmp(id)).ok().map(|place| &self.consumers[place])
    }

    fn without_details(&self) -> Self {
        Self {
            group: self.group.clone(),
            state: self.state.clone(),
            members: self.members,
            max_lag: self.max_lag,
            reason: self.reason.clone(),
            focus: self.focus.clone(),
            at_risk_in_seconds: self.at_risk_in_seconds,
            advice: self.advice.clone(),
            last_skip: self.last_skip.clone(),
            settled: self.settled,
            complete: self.complete,
            recent_lag: self.recent_lag.clone(),
            topics: self.topics.clone(),
            ..self.measures().into()
        }
    }
}

/// Asks for a page of the report.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Selection {
    /// Without one, all.
    pub group: Option<String>,
    /// Leaves `consumers` and `partitions` empty.
    pub brief: bool,
    /// The `next` of the page before.
    pub after: Option<String>,
}

impl Call for Selection {
    const NAME: &str = "lag";
    type Reply = Report;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    /// When the oldest of the figures was taken.
    pub at: Time,
    /// The measures that are only estimates.
    pub estimated: Vec<String>,
    /// Why groups may be missing.
    pub gaps: Vec<String>,
    /// Set while there are more pages.
    pub next: Option<String>,
    pub groups: Vec<Arc<GroupReport>>,
}

impl Report {
    /// Whether the measure with this field name is only an estimate.
    pub fn is_estimate(&self, measure: &str) -> bool {
        self.estimated.iter().any(|name| name == measure)
    }

    /// A page of a report whose groups are in the order of their names.
    pub fn page(&self, selection: &Selection) -> Self {
        let wanted = self.groups.iter().filter(|report| {
            selection.group.as_ref().is_none_or(|name| **name == *report.group)
                && selection.after.as_ref().is_none_or(|after| **after < *report.group)
        });
        let (estimated, gaps) = (self.estimated.clone(), self.gaps.clone());
        let (mut page, mut rows) = (Self { at: self.at, estimated, gaps, ..Self::default() }, 0);
        for report in wanted {
            if rows >= PAGE_ROWS {
                page.next = page.groups.last().map(|last| last.group.to_string());
                return page;
            }
            let report = if selection.brief { report.without_details().into() } else { report.clone() };
            rows += 1 + report.group.len() / 64 + report.topics.len() + report.partitions.len();
            page.groups.push(report);
        }
        page.next.clone_from(&self.next);
        page
    }

    /// Joins the same page from another node. It then reaches only as far as both do.
    pub fn merge(&mut self, other: Self) {
        self.at = self.at.min(other.at);
        self.gaps.extend(other.gaps);
        self.next = self.next.take().into_iter().chain(other.next).min();
        self.groups.extend(other.groups);
        self.groups.retain(|report| self.next.as_ref().is_none_or(|last| *report.group <= **last));
        self.groups.sort_by(|one, other| one.group.cmp(&other.group));
        // A group that is moving between coordinators may be reported by both.
        self.groups.dedup_by(|one, other| one.group == other.group);
    }

    /// Every page of a selection as one report, worst group first.
    pub async fn gather<E, F: Future<Output = Result<Self, E>>>(
        mut selection: Selection,
        ask: impl Fn(Selection) -> F,
    ) -> Result<Self, E> {
        let mut report = ask(selection.clone()).await?;
        while let Some(after) = report.next.take().filter(|next| Some(next) > selection.after.as_ref()) {
            selection.after = Some(after);
            let page = ask(selection.clone()).await?;
            report.next = page.next;
            report.gaps.extend(page.gaps);
            report.groups.extend(page.groups);
        }
        report.gaps.sort();
        report.gaps.dedup();
        report.groups.sort_by_key(|it| Reverse((it.status.unwrap_or(Status::Ok), it.lag)));
        Ok(report)
    }
}

impl Measures {
    /// Sums, or the worst. Parts with no lag are left out of them.
    pub(crate) fn total(parts: impl Iterator<Item = Self>) -> Self {
        fn join<T>(total: &mut Option<T>, part: Option<T>, how: fn(T, T) -> T) {
            *total = total.take().into_iter().chain(part).reduce(how);
        }
        let (mut total, mut growth, mut never_catches_up) = (Self::default(), None, false);
        let mut is_uncounted = false;
        for part in parts {
            // A consumer commits nothing for a partition that has had nothing to read.
            let weight = |status| (status != Status::Uncommitted, status);
            total.status = total.status.into_iter().chain(part.status).max_by_key(|status| weight(*status));
            join(&mut total.lag, part.lag, u64::saturating_add);
            is_uncounted |= part.lag.is_some() && part.backlog.is_none();
            join(&mut total.backlog, part.backlog, u64::saturating_add);
            join(&mut total.backlog_bytes, part.backlog_bytes, u64::saturating_add);
            join(&mut total.lost, part.lost, u64::saturating_add);
            join(&mut total.age_seconds, part.age_seconds, f64::max);
            join(&mut total.arrival_rate, part.arrival_rate, |one, other| one + other);
            join(&mut total.read_rate, part.read_rate, |one, other| one + other);
            join(&mut total.catch_up_seconds, part.catch_up_seconds, f32::max);
            join(&mut total.loss_in_seconds, part.loss_in_seconds, f64::min);
            let net = (part.arrival_rate.unwrap_or(0.0) - part.read_rate.unwrap_or(0.0)).abs().max(0.001);
            let grows = part.trend.map(|trend| match trend {
                Trend::Increasing => net,
                Trend::Stable => 0.0,
                Trend::Decreasing => -net,
            });
            join(&mut growth, grows, |one, other| one + other);
            never_catches_up |= part.catch_up_seconds.is_none() && part.status > Some(Status::CatchingUp);
        }
        total.trend = growth.map(|growth: f32| match growth {
            0.0 => Trend::Stable,
            ..0.0 => Trend::Decreasing,
            _ => Trend::Increasing,
        });
        if is_uncounted {
            (total.backlog, total.backlog_bytes) = (None, None);
        }
        let is_gone = total.backlog.or(total.lag) == Some(0);
        let shrinks = total.trend == Some(Trend::Decreasing) && !never_catches_up;
        total.catch_up_seconds = total.catch_up_seconds.filter(|_| is_gone || shrinks);
        total.arrival_rate = total.arrival_rate.map(rounded);
        total.read_rate = total.read_rate.map(rounded);
        total
    }
}

/// To a thousandth, so that JSON shows no digits that mean nothing.
pub(crate) fn rounded(number: f32) -> f32 {
    (f64::from(number) * 1000.0).round() as f32 / 1000.0
}
