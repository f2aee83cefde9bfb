//! What each kind of receiver is sent.

use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Incident, Receiver};
use crate::Time;

const ALERTMANAGER_PATH: &str = "/api/v2/alerts";
/// Alertmanager resolves an alert by itself when it has not been sent again for this long.
const ALERTMANAGER_LEASE_MS: i64 = 10 * 60_000;
const MAX_SLACK_CHARS: usize = 1000;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Firing,
    Resolved,
}

/// The body that a webhook receives.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Notice {
    /// The same on every retry, and in the notice that it has resolved.
    pub id: String,
    pub alert: String,
    pub state: State,
    pub group: Arc<str>,
    pub reason: String,
    pub since: Time,
    pub until: Option<Time>,
    /// The group's page in the console.
    pub link: String,
}

/// A group's page in the console at `base`.
pub fn link(base: &str, group: &str) -> String {
    format!("{}/{}", base.trim_end_matches('/'), group_path(group))
}

/// A browser takes these out of a path however they are encoded, so they get a tilde in front.
pub fn needs_tilde(name: &str) -> bool {
    matches!(name.trim_start_matches('~'), "" | "." | "..")
}

pub fn group_path(name: &str) -> String {
    format!("groups/{}{}", if needs_tilde(name) { "~" } else { "" }, utf8_percent_encode(name, RESERVED))
}

impl Incident {
    pub fn firing(&self, console: &str) -> Notice {
        Notice {
            id: self.id.clone(),
            alert: self.alert.clone(),
            state: State::Firing,
            group: self.group.clone(),
            reason: self.reason.clone(),
            since: self.since,
            until: None,
            link: link(console, &self.group),
        }
    }

    pub fn resolved(&self, console: &str) -> Option<Notice> {
        let (until, reason) = self.end.clone()?;
        Some(Notice { state: State::Resolved, reason, until: Some(until), ..self.firing(console) })
    }
}

impl Receiver {
    /// Where notices are posted.
    pub fn endpoint(&self) -> String {
        let (path, query) = self.url().split_at(self.url().find('?').unwrap_or(self.url().len()));
        match self {
            Self::Alertmanager(_) => {
                format!(
                    "{}{ALERTMANAGER_PATH}{query}",
                    path.trim_end_matches('/').trim_end_matches(ALERTMANAGER_PATH)
                )
            }
            _ => self.url().to_owned(),
        }
    }

    /// Whether it forgets a firing alert unless it is told again.
    pub fn needs_refreshing(&self) -> bool {
        matches!(self, Self::Alertmanager(_))
    }

    pub fn body(&self, notice: &Notice, now_ms: i64) -> Value {
        match self {
            Self::Webhook(_) => json!(notice),
            Self::Slack(_) => slack(notice),
            Self::Alertmanager(_) => json!([{
                "labels": {"alertname": notice.alert, "group": notice.group},
                "annotations": {"summary": notice.reason, "id": notice.id},
                "startsAt": notice.since,
                "endsAt": notice.until.unwrap_or(Time(now_ms + ALERTMANAGER_LEASE_MS)).max(notice.since),
                "generatorURL": notice.link,
            }]),
        }
    }
}

/// Users' text goes only where Slack applies no markup, and cannot mention anybody or hide a link.
fn slack(notice: &Notice) -> Value {
    let inert = |text: &str| {
        let text: String =
            text.chars().take(MAX_SLACK_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect();
        text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
    };
    let state = if notice.state == State::Firing { "is firing" } else { "has resolved" };
    let (alert, group, reason) = (inert(&notice.alert), inert(&notice.group), inert(&notice.reason));
    json!({
        "text": format!("{alert} {state} for group {group}: {reason}\n{} (id {})", notice.link, notice.id),
        "mrkdwn": false,
        "link_names": false,
        "unfurl_links": false,
    })
}
