//! The list of topics, and a topic's page.

use std::collections::HashMap;

use axum::http::StatusCode;
use maud::{Markup, html};
use tidelog_lag::{Report, Topic, TopicPartition};

use super::layout::Page;
use super::parts::{self, Tone, counted};
use super::visit::{Fault, Outcome, Visit};
use super::{groups, link, records, text};
use crate::Scope;

async fn survey(visit: &Visit) -> Outcome<(Vec<Topic>, Report)> {
    let (cluster, report) = tokio::join!(visit.site.source.cluster(Scope::Cluster), groups::report(visit));
    Ok((cluster?.topics, report?))
}

fn health(partitions: &[TopicPartition]) -> Markup {
    if partitions.iter().any(|it| it.leader.is_none()) {
        Tone::Bad.badge("no leader")
    } else if partitions.iter().any(|it| it.is_under_replicated()) {
        Tone::Warn.badge("under-replicated")
    } else {
        Tone::Good.badge("in sync")
    }
}

/// Unknown if any part is.
fn sum(topic: &Topic, part: impl Fn(&TopicPartition) -> Option<u64>) -> Option<u64> {
    topic.partitions.iter().try_fold(0, |sum: u64, it| Some(sum.saturating_add(part(it)?)))
}

pub async fn list(visit: Visit) -> Outcome<Page> {
    let (mut topics, report) = survey(&visit).await?;
    let mut readers = HashMap::<&str, usize>::new();
    for read in report.groups.iter().flat_map(|group| &group.topics) {
        *readers.entry(&read.topic).or_default() += 1;
    }
    let has_none = topics.iter().all(|topic| topic.internal);
    topics.retain(|topic| parts::passes(&visit, &topic.topic));
    topics.sort_by_key(|topic| topic.internal);
    let headings = ["Topic", "State", ">Partitions", ">Replicas", ">Offsets kept", ">Size", ">Groups"];
    let rows = parts::paged(&visit, "page", &headings, &topics, |topic| {
        html! {
            td.wide {
                a.name href=(link::topic(&topic.topic)) { (text::name(&topic.topic)) }
                @if topic.internal { " " span.tag { "internal" } }
            }
            td { (health(&topic.partitions)) }
            td.number { (parts::count(Some(topic.partitions.len()))) }
            td.number { (parts::count(topic.partitions.iter().map(|it| it.replicas.len()).min())) }
            td.number { (parts::count(sum(topic, |it| Some(it.end?.abs_diff(it.start?))))) }
            td.number { (parts::size(sum(topic, |it| it.size_bytes))) }
            td.number { (readers.get(&*topic.topic).unwrap_or(&0)) }
        }
    });
    let create = parts::command_line(&visit, &["topics", "create"], &["orders"], &["--partitions", "3"]);
    let body = match has_none {
        true => {
            html! {
                section.card {
                    (parts::empty("No topics yet",
                        html! { p { "Make the first one." } (parts::command(&create)) }))
                }
            }
        }
        false => parts::card("All topics", parts::filter(&visit, "Filter topics"), rows),
    };
    Ok(Page::live("Topics", html! { "Open one to browse its records." }, body))
}

pub async fn show(visit: Visit) -> Outcome<Page> {
    let (name, (topics, report)) = (visit.get("topic").unwrap_or_default(), survey(&visit).await?);
    let Some(topic) = topics.iter().find(|topic| *topic.topic == *name) else {
        return Err(Fault::new(StatusCode::NOT_FOUND, format!("there is no topic named '{name}'")));
    };
    let body = html! {
        (records::browser(&visit, name, topic.partitions.len()).await)
        (readers(&visit, name, &report))
        (partitions(&visit, topic))
    };
    let summary = html! {
        (counted(topic.partitions.len(), "partition"))
        @if let bytes @ Some(_) = sum(topic, |it| it.size_bytes) { " · " (parts::size(bytes)) }
    };
    Ok(Page { badge: health(&topic.partitions), summary, ..Page::new(name, body) })
}

fn readers(visit: &Visit, topic: &str, report: &Report) -> Markup {
    let readers =
        report.groups.iter().filter_map(|it| Some((it, it.topics.iter().find(|it| *it.topic == *topic)?)));
    let headings = ["Group", "Status", ">Lag", ">Age"];
    let rows = parts::paged(visit, "groups", &headings, &Vec::from_iter(readers), |(group, read)| {
        html! {
            td.wide { (parts::group(&group.group)) }
            td { (parts::status(read.status)) }
            td.number.strong { (parts::count(read.lag)) }
            td.number { (parts::age(report, read.age_seconds)) }
        }
    });
    parts::card("Groups that read it", html! {}, rows)
}

fn partitions(visit: &Visit, topic: &Topic) -> Markup {
    let headings = ["Partition", "State", ">Leader", "Replicas", "In sync", ">Start", ">End", ">Size"];
    let nodes = |ids: &[i32]| Vec::from_iter(ids.iter().map(i32::to_string)).join(", ");
    let rows = parts::paged(visit, "partitions", &headings, &topic.partitions, |it| {
        html! {
            td { (parts::partition(&topic.topic, it.partition, None)) }
            td { (health(std::slice::from_ref(it))) }
            td.number { (parts::known(it.leader)) }
            td { (nodes(&it.replicas)) }
            td { (nodes(&it.in_sync)) }
            td.number { (parts::count(it.start)) }
            td.number { (parts::count(it.end)) }
            td.number { (parts::size(it.size_bytes)) }
        }
    });
    parts::card("Partitions", html! {}, rows)
}
