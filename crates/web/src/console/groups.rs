//! The first page: every group, worst first.

use std::sync::Arc;

use maud::{Markup, html};
use tidelog_lag::{GroupReport, Report, Selection, Status, human};

use super::layout::Page;
use super::parts::{self, Tone, counted, tile};
use super::visit::{Outcome, Visit};
use super::{chart, text};
use crate::Scope;

pub async fn report(visit: &Visit) -> Outcome<Report> {
    Ok(visit.site.report(Selection { brief: true, ..Selection::default() }, Scope::Cluster).await?)
}

pub async fn show(visit: Visit) -> Outcome<Page> {
    let (report, alerts) = tokio::join!(report(&visit), visit.site.source.alerts(Scope::Cluster));
    let (report, firing) = (report?, alerts.ok().map(|alerts| alerts.firing.len()));
    let shown = Vec::from_iter(report.groups.iter().filter(|it| parts::passes(&visit, &it.group)));
    let body = html! {
        div { (parts::gaps(&report)) }
        @if report.groups.is_empty() && report.gaps.is_empty() {
            section.card { (first_steps(&visit)) }
        } @else {
            (tiles(&report, firing))
            (parts::card("Worst first", parts::filter(&visit, "Filter groups"), table(&visit, &report, &shown)))
        }
    };
    Ok(Page::live("Groups", html! { "Who is behind, how far, and why." }, body))
}

fn tiles(report: &Report, firing: Option<usize>) -> Markup {
    let groups = &report.groups;
    let faults = groups.iter().filter(|it| it.status.is_some_and(Status::is_fault)).count();
    let lag = groups.iter().filter_map(|it| it.lag).reduce(u64::saturating_add);
    let behind = groups.iter().filter(|it| it.lag > Some(0)).count();
    let ages = groups.iter().filter_map(|it| Some((it.age_seconds.filter(|age| *age > 0.0)?, &it.group)));
    let oldest = ages.max_by(|one, other| one.0.total_cmp(&other.0));
    let whose = html! {
        @if let Some((_, group)) = oldest { "in " (parts::group(group)) } @else { "nothing is waiting" }
    };
    html! {
        dl.tiles {
            (tile("Need attention", Tone::Bad.when(faults > 0), faults,
                format!("of {}", counted(groups.len(), "group"))))
            (tile("Total lag", Tone::Plain, parts::count(lag), format!("across {}", counted(behind, "group"))))
            (tile("Oldest unread record", Tone::Plain, parts::age(report, oldest.map(|(age, _)| age)), whose))
            (tile("Alerts firing", Tone::Warn.when(firing > Some(0)), parts::count(firing),
                html! { a href="alerts" { "See the alerts" } }))
        }
    }
}

fn table(visit: &Visit, report: &Report, groups: &[&Arc<GroupReport>]) -> Markup {
    let headings = ["Group", "Status", ">Lag", "Trend", ">Age", ">Read / arriving", ">Members"];
    let rate = |rate: Option<f32>| parts::known(rate.map(human::rate));
    parts::paged(visit, "page", &headings, groups, |group| {
        html! {
            td.wide {
                (parts::group(&group.group))
                @if let Some(skip) = &group.last_skip {
                    " " span.tag.warn title=(text::phrase(&skip.description)) {
                        "skipped records " (parts::ago(visit, skip.at.0))
                    }
                }
                p.note { (text::phrase(&group.reason)) }
            }
            td { (parts::status(group.status)) }
            td.number.strong { (parts::count(group.lag)) }
            td {
                (chart::sparkline(&group.recent_lag, Tone::of(group.status)))
                span.unseen { (parts::known(group.trend.map(|trend| trend.name()))) }
            }
            td.number { (parts::age(report, group.age_seconds)) }
            td.number {
                (rate(group.read_rate)) span.faint { " / " } (rate(group.arrival_rate))
                span.faint { " a second" }
            }
            td.number { (group.members) }
        }
    })
}

fn first_steps(visit: &Visit) -> Markup {
    let produce = parts::command_line(visit, &["produce"], &["greetings"], &[]);
    let flags = ["--group", "readers", "--from", "start"];
    let advice = html! {
        p { "A group shows here as soon as one of its consumers joins or commits." }
        @if !visit.is_monitor() {
            ol.steps {
                li { "Write a record." (parts::command(&format!("echo hello | {produce}"))) }
                li {
                    "Read it as a group, with any Kafka client or with this command."
                    (parts::command(&parts::command_line(visit, &["consume"], &["greetings"], &flags)))
                }
                li {
                    "Or look around a throwaway broker that has a slow, a stuck and a skipping group."
                    (parts::command("tidelog demo --listen 127.0.0.1:0 --http 127.0.0.1:0"))
                }
            }
        }
    };
    parts::empty("No consumer groups yet", advice)
}
