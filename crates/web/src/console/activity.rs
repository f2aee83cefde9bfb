//! What has happened to a group, from the watcher, the coordinator and the ledger together.

use std::cmp::Reverse;

use maud::{Markup, html};
use tidelog_lag::{self as lag, Point};
use tidelog_wire::extension::history::{Event, EventKind, GetHistory};
use tidelog_wire::extension::skips::Skip;

use super::parts::{self, counted};
use super::visit::{Fault, Outcome, Visit};
use super::{link, text};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Reset,
    Rebalance,
    Skip,
    Other,
}

impl Kind {
    /// Its class on a chart, if it is marked there.
    pub fn mark(self) -> Option<&'static str> {
        match self {
            Self::Reset => Some("reset"),
            Self::Rebalance => Some("rebalance"),
            Self::Skip => Some("skip-mark"),
            Self::Other => None,
        }
    }
}

pub struct Entry {
    pub at_ms: i64,
    pub kind: Kind,
    pub title: &'static str,
    pub detail: String,
    /// Its id in the group's history, if it can be undone.
    pub undo: Option<u64>,
}

pub struct Activity {
    pub points: Vec<Point>,
    /// Newest first.
    pub entries: Vec<Entry>,
    pub skips: Vec<Skip>,
    /// Why the coordinator's part is missing.
    pub fault: Option<Fault>,
}

impl Activity {
    pub async fn of(visit: &Visit) -> Outcome<Self> {
        let (watched, kept) = tokio::join!(visit.site.source.history(visit.group().to_owned()), kept(visit));
        let lag::History { points, events, .. } = watched?;
        let (kept, fault) = kept.map_or_else(|fault| (None, Some(fault)), |kept| (kept, None));
        let mut entries = Vec::from_iter(events.into_iter().map(Entry::watched));
        let mut skips = Vec::new();
        if let Some((events, ledger)) = kept {
            // The coordinator knows these exactly, and who made them.
            entries.retain(|entry| !matches!(entry.kind, Kind::Reset | Kind::Skip));
            entries.extend(events.iter().map(Entry::kept).chain(ledger.iter().map(Entry::skipped)));
            skips = ledger;
        }
        entries.reverse();
        entries.sort_by_key(|entry| Reverse(entry.at_ms));
        Ok(Self { points, entries, skips, fault })
    }

    pub fn card(&self, visit: &Visit) -> Markup {
        let rows =
            parts::paged(visit, "activity", &["Time", "Event", "Detail", "-Undo"], &self.entries, |entry| {
                html! {
                    td { (parts::time(entry.at_ms)) }
                    td.tight { span.mark.(entry.kind.mark().unwrap_or("other")) { (entry.title) } }
                    td.wide { (text::phrase(&entry.detail)) }
                    td.number { (entry.undo_button(visit)) }
                }
            });
        parts::card("Activity", html! {}, rows)
    }
}

/// A monitor has no coordinator of ours to ask.
async fn kept(visit: &Visit) -> Outcome<Option<(Vec<Event>, Vec<Skip>)>> {
    if visit.is_monitor() {
        return Ok(None);
    }
    let (client, group) = (visit.client().await?, visit.group());
    let history = client.ask_about(group, &GetHistory { group: group.to_owned() }).await?;
    Ok(Some((history.events, visit.site.source.skips(Some(group.to_owned())).await?)))
}

impl Entry {
    fn watched(event: lag::Event) -> Self {
        let (kind, title) = match event.kind {
            lag::EventKind::Rebalance => (Kind::Rebalance, "Rebalance"),
            lag::EventKind::Reset => (Kind::Reset, "Reset"),
            lag::EventKind::Skip => (Kind::Skip, "Skip"),
            lag::EventKind::Status => (Kind::Other, "Status"),
        };
        Self { at_ms: event.at.0, kind, title, detail: event.detail, undo: None }
    }

    pub fn kept(event: &Event) -> Self {
        let title = match event.kind {
            EventKind::Replay if event.detail.starts_with("--undo") => "Undone",
            EventKind::Replay => "Replayed",
            EventKind::Reset => "Reset",
            EventKind::OffsetsDeleted => "Offsets deleted",
            EventKind::GroupDeleted => "Group deleted",
            EventKind::Expired => "Commits expired",
            EventKind::Cancelled => "Replay cancelled",
            EventKind::Paused => "Paused",
            EventKind::Resumed => "Resumed",
            EventKind::Evicted => "Member evicted",
            EventKind::SetAside => "Commits set aside",
        };
        let moves = (!event.moves.is_empty()).then(|| counted(event.moves.len(), "partition"));
        let by = event.by.as_ref().map(|by| format!("by {by}"));
        let how = Some(event.detail.clone()).filter(|it| !it.is_empty());
        let undo = (event.kind.can_be_undone() && moves.is_some()).then_some(event.id);
        let kind = if undo.is_some() { Kind::Reset } else { Kind::Other };
        let detail = Vec::from_iter([how, moves, by].into_iter().flatten()).join(" · ");
        Self { at_ms: event.at_ms, kind, title, detail, undo }
    }

    fn skipped(skip: &Skip) -> Self {
        let detail = format!("offsets {} to {} of {}:{}", skip.first, skip.last, skip.topic, skip.partition);
        Self { at_ms: skip.at_ms, kind: Kind::Skip, title: "Skip", detail, undo: None }
    }

    /// It leads to a preview.
    pub fn undo_button(&self, visit: &Visit) -> Markup {
        let Some(id) = self.undo else { return html! {} };
        let preview = link::about(visit.group(), "replay", &[("to", "undo"), ("id", &id.to_string())]);
        html! { a.button.small href=(preview) { "Undo" } }
    }
}
