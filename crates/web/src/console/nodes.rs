//! The page of nodes.

use std::collections::HashMap;

use maud::{Markup, html};
use tidelog_lag::{Load, human};

use super::layout::Page;
use super::parts::{self, Tone, counted, tile};
use super::text;
use super::visit::{Outcome, Visit};
use crate::Scope;

pub async fn show(visit: Visit) -> Outcome<Page> {
    let cluster = visit.site.source.cluster(Scope::Cluster).await?;
    let partitions = || cluster.topics.iter().flat_map(|topic| &topic.partitions);
    let mut held = HashMap::<i32, (u64, u64)>::new();
    for partition in partitions() {
        for node in &partition.replicas {
            let (leaders, replicas) = held.entry(*node).or_default();
            *leaders += u64::from(partition.leader == Some(*node));
            *replicas += 1;
        }
    }
    let (all, up) = (cluster.nodes.len(), cluster.nodes.iter().filter(|node| node.active).count());
    let leaderless = partitions().filter(|it| it.leader.is_none()).count();
    let short = partitions().filter(|it| it.is_under_replicated()).count();

    let headings = ["Node", "State", ">Leads", ">Replicas", ">Connections", ">Logs", "Disk"];
    let rows = parts::paged(&visit, "page", &headings, &cluster.nodes, |node| {
        let ((leaders, replicas), load) =
            (held.get(&node.id).copied().unwrap_or_default(), node.load.as_ref());
        html! {
            td.wide {
                span.name { "Node " (node.id) }
                @if node.controller { " " span.tag { "controller" } }
                @if visit.site.source.node_id() == Some(node.id) { " " span.tag { "this one" } }
                p.note { (text::name(&node.address)) }
            }
            td { @if node.active { (Tone::Good.badge("up")) } @else { (Tone::Bad.badge("down")) } }
            td.number { (human::number(leaders)) }
            td.number { (human::number(replicas)) }
            td.number { (parts::count(load.map(|it| it.connections))) }
            td.number { (parts::size(load.map(|it| it.log_bytes))) }
            td.tight { (parts::known(load.and_then(disk))) }
        }
    });
    let body = html! {
        dl.tiles {
            (tile("Nodes up", Tone::Bad.when(up < all), up, format!("of {all}")))
            (tile("Partitions", Tone::Plain, parts::count(Some(partitions().count())),
                format!("in {}", counted(cluster.topics.len(), "topic"))))
            (tile("Under-replicated", Tone::Warn.when(short > 0), short, "have a replica out of sync"))
            (tile("Without a leader", Tone::Bad.when(leaderless > 0), leaderless, "cannot be read or written"))
        }
        (parts::card("All nodes", html! {}, rows))
    };
    Ok(Page::live("Nodes", html! { "The brokers of this cluster, and what they hold." }, body))
}

fn disk(load: &Load) -> Option<Markup> {
    let (total, free) = (load.disk_bytes?, load.disk_free_bytes?);
    Some(html! {
        progress max=(total) value=(total.saturating_sub(free)) aria-label="Disk in use" {}
        p.note { (human::bytes(free)) " free of " (human::bytes(total)) }
    })
}
