//! Pausing and resuming a group, and what its page says while it is being steered.

use std::sync::Arc;
use std::time::Duration;

use maud::{Markup, html};
use tidelog_lag::human;
use tidelog_replay::steer;
use tidelog_wire::extension::steering::{CancelReplay, Paused, Stage, Status};
use tokio::sync::Notify;

use super::activity::Activity;
use super::visit::{Outcome, Visit};
use super::{link, parts, text};

/// Stands in a group's history for whoever used the console.
pub const USER: &str = "console";
/// How long a change is waited for. After that the group's page shows how far it has got.
const BRIEF_WAIT: Duration = Duration::from_secs(2);
/// How long the page offers to undo the last reset at its top.
const RECENT_MS: i64 = 10 * 60_000;
const MOST_NAMES: usize = 10;

/// Learns from a change's first status that the coordinator has taken it on.
#[derive(Default)]
pub struct Handover(Arc<Notify>);

impl Handover {
    pub fn watcher(&self) -> impl FnMut(&Status) + use<> {
        let taken = self.0.clone();
        move |_| taken.notify_one()
    }

    /// Gives the link to the group's page. The coordinator finishes a change that is not waited for.
    pub async fn wait<T>(
        self,
        visit: &Visit,
        change: impl Future<Output = tidelog_replay::Result<T>>,
    ) -> Outcome<String> {
        let long_enough = async {
            self.0.notified().await;
            tokio::time::sleep(BRIEF_WAIT).await;
        };
        tokio::select! {
            outcome = change => drop(outcome?),
            () = long_enough => {}
        }
        Ok(link::group(visit.group()))
    }
}

pub async fn pause(visit: Visit) -> Outcome<String> {
    let handover = Handover::default();
    let change = steer::pause(visit.client().await?, visit.group(), &[], USER, handover.watcher());
    handover.wait(&visit, change).await
}

pub async fn resume(visit: Visit) -> Outcome<String> {
    let handover = Handover::default();
    let change = steer::resume(visit.client().await?, visit.group(), &[], USER, handover.watcher());
    handover.wait(&visit, change).await
}

pub async fn cancel(visit: Visit) -> Outcome<String> {
    let call = CancelReplay { group: visit.group().to_owned(), user: USER.to_owned() };
    visit.client().await?.ask_about(visit.group(), &call).await?;
    Ok(link::group(visit.group()))
}

/// How a group is being steered, if its coordinator is ours and has answered.
pub struct Helm(Option<Status>);

impl Helm {
    pub async fn of(visit: &Visit) -> Self {
        if visit.is_monitor() {
            return Self(None);
        }
        let Ok(client) = visit.client().await else { return Self(None) };
        Self(steer::status(client, visit.group()).await.ok())
    }

    pub fn buttons(&self, visit: &Visit) -> Markup {
        let to = |action| link::about(visit.group(), action, &[]);
        html! {
            @if let Some(Status { paused, .. }) = &self.0 {
                @if !paused.all || !paused.except.is_empty() {
                    (parts::action(visit, "", "Pause", &to("pause")))
                }
                @if !paused.is_nothing() { (parts::action(visit, "", "Resume", &to("resume"))) }
                a.button.primary href=(to("replay")) { "Replay…" }
            }
        }
    }

    pub fn banners(&self, visit: &Visit, activity: &Activity) -> Markup {
        let Some(status) = &self.0 else { return html! {} };
        let last_reset = activity.entries.iter().find(|entry| entry.undo.is_some());
        html! {
            @if let Some(replay) = &status.replay {
                .banner.info role="status" {
                    div {
                        strong { "A replay is under way: " code { (text::phrase(&replay.how)) } }
                        (waiting(status))
                    }
                    (parts::action(visit, "small", "Cancel the replay",
                        &link::about(visit.group(), "cancel", &[])))
                }
            } @else if let Some(reset) = last_reset.filter(|it| visit.now_ms - it.at_ms < RECENT_MS) {
                .banner.good role="status" {
                    div {
                        strong { (reset.title) " " (parts::ago(visit, reset.at_ms)) "." }
                        p { (text::phrase(&reset.detail)) }
                    }
                    (reset.undo_button(visit))
                }
            }
            @if !status.paused.is_nothing() {
                @let is_pending = status.stage == Stage::Draining && status.replay.is_none();
                .banner.info role="status" { div {
                    strong { @if is_pending { "Pausing " } @else { "Paused: " } (extent(&status.paused)) "." }
                    @if is_pending {
                        (waiting(status))
                    } @else {
                        p {
                            "Its members stay in the group, and get none of those records until it is resumed."
                        }
                    }
                } }
            }
        }
    }
}

fn waiting(status: &Status) -> Markup {
    html! {
        @for member in status.waiting_for.iter().take(MOST_NAMES) {
            p {
                "Waiting for " code { (text::name(&member.id)) } " on "
                (text::name(member.host.trim_start_matches('/')))
                @if let Some(ms) = member.dropped_in_ms {
                    ", for at most " (human::duration(ms as f64 / 1000.0))
                }
                "."
            }
        }
    }
}

fn extent(paused: &Paused) -> String {
    let partitions = paused.partitions.iter().map(|(topic, index)| format!("{topic}:{index}"));
    let list = |names: Vec<String>| text::phrase(&names.join(", "));
    match paused.all {
        true if paused.except.is_empty() => "all topics".to_owned(),
        true => format!("all topics but {}", list(paused.except.iter().cloned().collect())),
        false => list(paused.topics.iter().cloned().chain(partitions).collect()),
    }
}
