//! A group's page.

use std::cmp::Reverse;
use std::collections::HashMap;

use axum::http::StatusCode;
use maud::{Markup, html};
use tidelog_client::TopicPartition;
use tidelog_lag::{GroupReport, PartitionReport, Report, Status, human};
use tidelog_wire::Offset;

use super::activity::Activity;
use super::chart::Charts;
use super::layout::Page;
use super::parts::{self, Tone, tile};
use super::steering::Helm;
use super::visit::{Fault, Outcome, Visit};
use super::{link, records, replay, skips, text};

pub async fn show(visit: Visit) -> Outcome<Page> {
    let (report, activity, helm) =
        tokio::join!(visit.site.report_on(visit.group(), false), Activity::of(&visit), Helm::of(&visit));
    let activity = activity?;
    let charts = Charts {
        points: &activity.points,
        entries: &activity.entries,
        pick: replay::pick(&visit),
        picked_ms: None,
    };
    let charts = charts.lag_and_age(&visit)?;
    let report = match report.map_err(Fault::from) {
        Ok(report) => report,
        Err(fault) if fault.status == StatusCode::NOT_FOUND && !activity.entries.is_empty() => {
            let summary = html! { "This group no longer exists. Its history is kept." };
            return Ok(Page::live(visit.group(), summary, html! { (charts) (activity.card(&visit)) }));
        }
        Err(fault) => return Err(fault),
    };
    let group = &report.groups[0];
    let stuck = stuck_record(&visit, group).await;
    let body = html! {
        div {
            (parts::gaps(&report))
            @if let Some(fault) = &activity.fault { (fault.banner()) }
            (helm.banners(&visit, &activity))
            (coming_loss(group))
        }
        (tiles(&report, group))
        div { (stuck) }
        (charts)
        (partitions(&visit, &report, group))
        (members(&visit, group))
        div {
            @if !activity.skips.is_empty() {
                (parts::card("Skips", html! {}, skips::table(&visit, &activity.skips)))
            }
        }
        (activity.card(&visit))
    };
    // A reason may start with a topic's name, so it gets no capital.
    let page = Page::live(visit.group(), html! { (text::phrase(&group.reason)) }, body);
    Ok(Page { badge: parts::status(group.status), actions: helm.buttons(&visit), ..page })
}

fn tiles(report: &Report, group: &GroupReport) -> Markup {
    let backlog = html! {
        @if let Some(records) = group.backlog {
            (parts::counted(records, "record")) " · " (parts::size(group.backlog_bytes))
        } @else { "offsets" }
    };
    let per_second = |rate: Option<f32>| parts::known(rate.map(|rate| human::rate(rate) + "/s"));
    let catch_up = match group.catch_up_seconds {
        None if group.status.is_some_and(Status::is_fault) => html! { "Never" },
        seconds => parts::duration(seconds.map(f64::from)),
    };
    let trend = group.trend.map_or("no trend yet".to_owned(), |trend| format!("lag is {}", trend.name()));
    let (lost, is_estimate) = (group.lost.unwrap_or(0), report.is_estimate("loss_in_seconds"));
    let loss = match lost {
        0 if is_estimate => "estimated, if it stops".to_owned(),
        0 => "if it reads no further".to_owned(),
        _ => format!("{} already lost", parts::counted(lost, "offset")),
    };
    html! {
        dl.tiles {
            (tile("Lag", Tone::Plain, parts::count(group.lag), backlog))
            (tile("Age", Tone::Plain, parts::age(report, group.age_seconds), "oldest unread record"))
            (tile("Reading", Tone::Plain, per_second(group.read_rate),
                html! { (per_second(group.arrival_rate)) " arrive" }))
            (tile("Catches up in", Tone::Plain, catch_up, trend))
            (tile("Loses records in", Tone::Bad.when(lost > 0), parts::duration(group.loss_in_seconds), loss))
        }
    }
}

/// Only what is nearer than a day is worth a banner.
fn coming_loss(group: &GroupReport) -> Markup {
    html! {
        @if let (Some(seconds @ ..86_400.0), Some(advice)) = (group.at_risk_in_seconds, &group.advice) {
            .banner.warn { div {
                strong { "Retention may delete unread records in " (human::duration(seconds)) "." }
                p { (text::sentence(advice)) }
            } }
        }
    }
}

/// Also for a group without members, since a record that crashes its consumer leaves one behind.
async fn stuck_record(visit: &Visit, group: &GroupReport) -> Markup {
    let title = match group.status {
        Some(Status::Stalled) => "The record it is stuck on",
        Some(Status::Stopped) => "The record it stopped at",
        _ => return html! {},
    };
    let is_focus = |it: &&PartitionReport| group.focus == Some((it.topic.clone(), it.partition));
    let Some(PartitionReport { topic, partition, committed: Some(committed), .. }) =
        group.partitions.iter().find(is_focus)
    else {
        return html! {};
    };
    match records::first(visit, &TopicPartition::new(topic, *partition), Offset(*committed)).await {
        Ok(None) => html! {},
        Err(fault) => fault.banner(),
        Ok(Some(record)) => {
            let tools = html! {
                a.button.small href=(link::records(topic, *partition, record.offset)) { "Browse from here" }
                @if !visit.is_monitor() {
                    a.button.small href=(replay::step_over(&group.group, &record)) { "Skip this record" }
                }
            };
            let body = html! {
                (records::details(&record, records::EXCERPT_CHARS))
                footer.legend {
                    "This is the first record after the commit. "
                    "A consumer that commits in batches may be a little further."
                }
            };
            parts::card(title, tools, body)
        }
    }
}

fn partitions(visit: &Visit, report: &Report, group: &GroupReport) -> Markup {
    let mut partitions = Vec::from_iter(&group.partitions);
    partitions.sort_by_key(|it| Reverse(it.status.filter(|status| status.is_fault())));
    let headings =
        ["Partition", "Status", ">Committed", ">End", ">Lag", ">Backlog", ">Lost", ">Age", "Member"];
    let rows = parts::paged(visit, "partitions", &headings, &partitions, |it| {
        html! {
            td { (parts::partition(&it.topic, it.partition, it.committed)) }
            td { (parts::status(it.status)) }
            td.number { (parts::count(it.committed)) }
            td.number { (parts::count(it.end)) }
            td.number.strong { (parts::count(it.lag)) }
            td.number { (parts::count(it.backlog)) }
            td.number { (parts::count(it.lost)) }
            td.number { (parts::age(report, it.age_seconds)) }
            td.tight {
                @match group.member_of(it) {
                    Some(member) => span title=(text::name(&member.id)) { (text::name(&member.client_id)) },
                    None => span.faint { "none" },
                }
            }
        }
    });
    parts::card("Partitions", html! {}, rows)
}

fn members(visit: &Visit, group: &GroupReport) -> Markup {
    let mut shares = HashMap::<&str, (usize, u64)>::new();
    for (member, lag) in group.partitions.iter().filter_map(|it| Some((it.member.as_deref()?, it.lag))) {
        let share = shares.entry(member).or_default();
        *share = (share.0 + 1, share.1.saturating_add(lag.unwrap_or(0)));
    }
    let headings = ["Client", "Member id", "Host", ">Partitions", ">Lag"];
    let rows = parts::paged(visit, "members", &headings, &group.consumers, |member| {
        let (partitions, lag) = shares.get(&*member.id).copied().unwrap_or_default();
        html! {
            td.tight {
                (text::name(&member.client_id))
                @if let Some(instance) = &member.instance_id { p.note { "instance " (text::name(instance)) } }
            }
            td.data { (text::name(&member.id)) }
            td { (text::name(member.host.trim_start_matches('/'))) }
            td.number { (partitions) }
            td.number { (human::number(lag)) }
        }
    });
    parts::card("Members", html! { span.tag { (text::name(&group.state)) } }, rows)
}
