//! The pieces that pages are made of.

use maud::{Markup, Render, html};
pub use tidelog_lag::human::counted;
use tidelog_lag::{Report, Status, Time, human};
use tidelog_wire::shell;

use super::visit::Visit;
use super::{link, text};

const PAGE_ROWS: usize = 50;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Good,
    Info,
    Warn,
    Bad,
}

impl Tone {
    pub fn of(status: Option<Status>) -> Self {
        match status {
            None | Some(Status::Uncommitted) => Self::Plain,
            Some(Status::Ok) => Self::Good,
            Some(Status::CatchingUp | Status::Replaying | Status::Paused) => Self::Info,
            Some(Status::FallingBehind | Status::Blocked) => Self::Warn,
            Some(Status::Stopped | Status::Stalled | Status::LosingData) => Self::Bad,
        }
    }

    pub fn when(self, holds: bool) -> Self {
        if holds { self } else { Self::Plain }
    }

    pub fn class(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Good => "good",
            Self::Info => "info",
            Self::Warn => "warn",
            Self::Bad => "bad",
        }
    }

    pub fn badge(self, label: &str) -> Markup {
        html! { span.badge.(self.class()) { (label) } }
    }
}

pub fn status(status: Option<Status>) -> Markup {
    let label = match status {
        None => "unknown".to_owned(),
        Some(Status::Ok) => "OK".to_owned(),
        Some(other) => other.name().replace('_', " "),
    };
    Tone::of(status).badge(&label)
}

pub fn known(value: Option<impl Render>) -> Markup {
    html! { @if let Some(value) = value { (value) } @else { span.faint title="unknown" { "–" } } }
}

pub fn count<T: TryInto<u64>>(count: Option<T>) -> Markup {
    known(count.and_then(|it| it.try_into().ok()).map(human::number))
}

pub fn size(bytes: Option<u64>) -> Markup {
    known(bytes.map(human::bytes))
}

pub fn duration(seconds: Option<f64>) -> Markup {
    known(seconds.map(human::duration))
}

/// A group's or a partition's age, marked if the report only estimates it.
pub fn age(report: &Report, seconds: Option<f64>) -> Markup {
    let is_estimate = seconds > Some(0.0) && report.is_estimate("age_seconds");
    html! { @if is_estimate { abbr title="estimated" { "~" } } (duration(seconds)) }
}

pub fn time(at_ms: i64) -> Markup {
    let shown = Some(text::clock(at_ms, "%F %T")).filter(|shown| !shown.is_empty());
    known(shown.map(|shown| html! { time datetime=(Time(at_ms)) { (shown) } }))
}

pub fn ago(visit: &Visit, at_ms: i64) -> Markup {
    let shown = match visit.now_ms.saturating_sub(at_ms) {
        ..1000 => "just now".to_owned(),
        ms => human::duration_ms(ms) + " ago",
    };
    html! { time datetime=(Time(at_ms)) { (shown) } }
}

pub fn group(name: &str) -> Markup {
    html! { a.name href=(link::group(name)) { (text::name(name)) } }
}

/// It leads to the records from `offset` on, or to the newest.
pub fn partition(topic: &str, index: i32, offset: Option<i64>) -> Markup {
    let offset = offset.map(|it| it.to_string()).unwrap_or_default();
    html! {
        a.name href=(link::records(topic, index, offset)) { (text::name(topic)) span.faint { ":" } (index) }
    }
}

pub fn tile(label: &str, tone: Tone, value: impl Render, note: impl Render) -> Markup {
    html! { .tile { dt { (label) } dd.figure.(tone.class()) { (value) } dd.note { (note) } } }
}

pub fn card(title: &str, tools: Markup, body: Markup) -> Markup {
    html! { section.card aria-label=(title) { header { h2 { (title) } .actions { (tools) } } (body) } }
}

/// A heading that starts with `>` is for figures, and one with `-` is not shown.
pub fn table(headings: &[&str], rows: Markup) -> Markup {
    html! {
        .scroll { table {
            thead { tr { @for heading in headings {
                th.number[heading.starts_with('>')] scope="col" {
                    span.unseen[heading.starts_with('-')] { (heading.trim_start_matches(['>', '-'])) }
                }
            } } }
            tbody { (rows) }
        } }
    }
}

pub fn empty(title: &str, advice: Markup) -> Markup {
    html! { .empty { h3 { (title) } (advice) } }
}

/// A line for a shell, with a button that copies it.
pub fn command(line: &str) -> Markup {
    html! { .command { code { (line) } button.small type="button" data-copy { "Copy" } } }
}

/// A `tidelog` command that is aimed at this cluster.
pub fn command_line(visit: &Visit, subcommand: &[&str], operands: &[&str], flags: &[&str]) -> String {
    let addresses = Vec::from_iter(visit.site.kafka.bootstrap.iter().map(ToString::to_string)).join(",");
    shell::command(subcommand, operands, &[flags, &["-b", &addresses]].concat())
}

/// A button that changes something. Where that is not allowed it is off, and says why.
pub fn action(visit: &Visit, class: &str, label: &str, link: &str) -> Markup {
    let objection = visit.may_change().err().map(|fault| fault.cause);
    html! {
        form method="post" action=(link) {
            button class=(class) disabled[objection.is_some()] title=[objection] { (label) }
        }
    }
}

/// Why a report may leave groups out.
pub fn gaps(report: &Report) -> Markup {
    html! {
        @if !report.gaps.is_empty() {
            .banner.warn { div {
                strong { "Some figures may be missing." }
                @for gap in report.gaps.iter().take(PAGE_ROWS) { p { (text::sentence(gap)) } }
            } }
        }
    }
}

pub fn filter(visit: &Visit, label: &str) -> Markup {
    html! {
        form.filter role="search" action={ "./" (visit.path) } {
            input type="search" name="q" value=[visit.get("q")] placeholder=(label) aria-label=(label)
                aria-keyshortcuts="/" autocomplete="off";
            kbd aria-hidden="true" { "/" }
        }
    }
}

/// Whether a name passes the [`filter`].
pub fn passes(visit: &Visit, name: &str) -> bool {
    visit.get("q").is_none_or(|wanted| name.to_lowercase().contains(&wanted.trim().to_lowercase()))
}

/// A [`table`] of one page of `items`. The query has the page's number under `key`.
pub fn paged<T>(
    visit: &Visit,
    key: &str,
    headings: &[&str],
    items: &[T],
    row: impl Fn(&T) -> Markup,
) -> Markup {
    let pages = items.len().div_ceil(PAGE_ROWS).max(1);
    let page = visit.number(key).ok().flatten().unwrap_or(1).clamp(1, pages);
    let (first, end) = ((page - 1) * PAGE_ROWS, items.len().min(page * PAGE_ROWS));
    let to = |page: usize| visit.with(&[(key, &page.to_string())]);
    html! {
        @if items.is_empty() {
            p.none { @if visit.get("q").is_some() { "Nothing matches the filter." } @else { "None." } }
        } @else {
            (table(headings, html! { @for item in &items[first..end] { tr { (row(item)) } } }))
        }
        @if pages > 1 {
            footer.pager {
                span { (count(Some(first + 1))) " to " (count(Some(end))) " of " (count(Some(items.len()))) }
                @if page > 1 { a.button.small href=(to(page - 1)) rel="prev" { "Previous" } }
                @if page < pages { a.button.small href=(to(page + 1)) rel="next" { "Next" } }
            }
        }
    }
}
