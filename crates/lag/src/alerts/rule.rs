//! What an alert is about, when it fires and who is told.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::human::{ahead, duration, duration_ms};
use crate::{GroupReport, Status, Window};

const MAX_NAME_BYTES: usize = 100;
const MAX_TEXT_BYTES: usize = 2000;
const MAX_SECONDS: u64 = 10 * 365 * 86_400;
const BUILT_IN_PREFIX: &str = "tidelog.";
/// A skip counts as new for this many windows, which is longer than a failover takes.
const SKIP_WINDOWS: i64 = 2;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub name: String,
    /// Which groups it is about. `*` stands for any text and `?` for one character. Without it, all.
    #[serde(default)]
    pub group: Option<String>,
    pub condition: Condition,
    /// How long the condition must hold first.
    #[serde(default)]
    pub for_seconds: u64,
    /// Without one, the alert shows only in the log and in listings.
    #[serde(default)]
    pub receiver: Option<Receiver>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// The group's lag is above this.
    Lag(u64),
    /// Its oldest unread record has waited longer than this.
    AgeSeconds(u64),
    Status(Status),
    /// Retention may delete something this soon that the group is not on course to read.
    LossWithinSeconds(u64),
    /// It has newly skipped records.
    Skips,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Receiver {
    Webhook(String),
    Slack(String),
    Alertmanager(String),
}

/// The warnings that every cluster has.
pub fn built_in_rules() -> [Rule; 3] {
    [("lag", Condition::Lag(1000)), ("loss", Condition::LossWithinSeconds(3600)), ("skips", Condition::Skips)]
        .map(|(name, condition)| Rule {
            name: format!("{BUILT_IN_PREFIX}{name}"),
            group: None,
            condition,
            for_seconds: 0,
            receiver: None,
        })
}

impl Rule {
    pub fn check(&self) -> Result<(), String> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        let is_named =
            self.name.starts_with(|c: char| c.is_ascii_alphanumeric()) && self.name.chars().all(is_plain);
        let seconds = match self.condition {
            Condition::AgeSeconds(seconds) | Condition::LossWithinSeconds(seconds) => seconds,
            _ => 0,
        };
        let fault = if !is_named || self.name.len() > MAX_NAME_BYTES {
            "an alert's name is up to 100 letters, digits, '.', '_' and '-', and starts with a letter or digit"
        } else if self.name.starts_with(BUILT_IN_PREFIX) {
            "names that start with 'tidelog.' are for the built-in warnings"
        } else if self.group.as_ref().is_some_and(|glob| glob.is_empty() || glob.len() > MAX_TEXT_BYTES) {
            "the pattern for groups is empty, or longer than 2000 bytes"
        } else if seconds.max(self.for_seconds) > MAX_SECONDS {
            "a duration is longer than ten years"
        } else if self.condition == Condition::Skips && self.for_seconds > 0 {
            "a skip happens at one moment, so an alert on skips cannot wait for it to last"
        } else if self.receiver.as_ref().is_some_and(|receiver| receiver.origin().is_none()) {
            "the receiver is not a URL such as https://example.com/hook"
        } else {
            return Ok(());
        };
        Err(fault.to_owned())
    }

    pub(super) fn matcher(&self) -> impl Fn(&str) -> bool {
        let glob = self.group.as_deref().map(WildMatch::new);
        move |group| glob.as_ref().is_none_or(|glob| glob.matches(group))
    }

    /// The same without the parts of its URL that may be secret.
    pub fn redacted(&self) -> Self {
        Self { receiver: self.receiver.as_ref().map(Receiver::redacted), ..self.clone() }
    }
}

impl Condition {
    /// `None` if the report does not tell.
    pub(super) fn holds(self, now_ms: i64, report: &GroupReport, window: Window) -> Option<bool> {
        let (holds, is_sure) = match self {
            Self::Lag(limit) => (report.lag > Some(limit), true),
            Self::AgeSeconds(limit) => (
                report.age_seconds > Some(limit as f64),
                report.age_seconds.is_some() || report.lag.is_none(),
            ),
            Self::Status(status) => {
                let is_drained = report.lag == Some(0) && status.is_fault() && status != Status::Stalled;
                // A crash loop goes back and forth between two faults, and neither is over meanwhile.
                let has_another = status.is_fault() && report.status.is_some_and(Status::is_fault);
                (report.status == Some(status), (report.settled || is_drained) && !has_another)
            }
            Self::LossWithinSeconds(limit) => (
                report.at_risk_in_seconds.is_some_and(|seconds| seconds <= limit as f64),
                report.settled || report.lag == Some(0),
            ),
            Self::Skips => {
                let skipped_ms = report.last_skip.as_ref().map(|skip| skip.at.0);
                (skipped_ms > Some(now_ms - SKIP_WINDOWS * window.ms), true)
            }
        };
        (holds || is_sure && report.complete).then_some(holds)
    }

    /// For a report of which it holds.
    pub(super) fn reason(self, now_ms: i64, report: &GroupReport) -> String {
        match self {
            Self::Lag(limit) => format!("lag {} is above {limit}", report.lag.unwrap_or(0)),
            Self::AgeSeconds(limit) => {
                let [age, limit] = [report.age_seconds.unwrap_or(0.0), limit as f64].map(duration);
                format!("the oldest unread record has waited {age}, which is above {limit}")
            }
            Self::Status(status) => format!("{}: {}", status.name(), report.reason),
            Self::LossWithinSeconds(_) => {
                let when = ahead(report.at_risk_in_seconds.unwrap_or(0.0));
                format!(
                    "retention may delete unread records {when}; {}",
                    report.advice.as_deref().unwrap_or("")
                )
            }
            Self::Skips => report.last_skip.as_ref().map_or_else(String::new, |skip| {
                format!("{}, {} ago", skip.description, duration_ms(now_ms - skip.at.0))
            }),
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Lag(limit) => write!(formatter, "lag above {limit}"),
            Self::AgeSeconds(limit) => write!(formatter, "age above {}", duration(limit as f64)),
            Self::Status(status) => write!(formatter, "status {}", status.name()),
            Self::LossWithinSeconds(limit) => write!(formatter, "loss within {}", duration(limit as f64)),
            Self::Skips => write!(formatter, "new skips"),
        }
    }
}

impl Receiver {
    pub fn url(&self) -> &str {
        let (Self::Webhook(url) | Self::Slack(url) | Self::Alertmanager(url)) = self;
        url
    }

    /// The scheme, host and port, if the URL is one that can be posted to.
    fn origin(&self) -> Option<String> {
        let url = self.url();
        let (scheme, rest) =
            url.split_once("://").filter(|(scheme, _)| ["http", "https"].contains(scheme))?;
        let place = rest.split(['/', '?', '#']).next()?.rsplit('@').next()?;
        let (host, port) = place.rsplit_once(':').filter(|_| !place.ends_with(']')).unwrap_or((place, "80"));
        let is_plain = url.len() <= MAX_TEXT_BYTES
            && url.bytes().all(|it| it.is_ascii_graphic() && !b"<>`".contains(&it));
        (is_plain && !host.is_empty() && port.parse::<u16>().is_ok()).then(|| format!("{scheme}://{place}"))
    }

    fn redacted(&self) -> Self {
        let origin = self.origin().unwrap_or_default();
        let shown = if self.url().trim_end_matches('/') == origin { origin } else { origin + "/..." };
        match self {
            Self::Webhook(_) => Self::Webhook(shown),
            Self::Slack(_) => Self::Slack(shown),
            Self::Alertmanager(_) => Self::Alertmanager(shown),
        }
    }
}

/// Shows nothing secret.
impl fmt::Display for Receiver {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self {
            Self::Webhook(_) => "webhook",
            Self::Slack(_) => "slack",
            Self::Alertmanager(_) => "alertmanager",
        };
        write!(formatter, "{kind} {}", self.redacted().url())
    }
}
