//! Drives the coordinator: one shard for each partition of `__consumer_offsets` that this node leads.

pub mod audit;
pub mod holds;
mod hosted;
pub mod losses;
mod surroundings;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use tidelog_cluster::OFFSETS_TOPIC;
use tidelog_coordinator::shard_of;
use tidelog_wire::{ErrorCode, Refusal};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::sleep_until;

use hosted::Hosted;
pub use hosted::{SkipCounts, Turn};
pub use surroundings::Within;

use crate::clock;
use crate::node::Node;
use crate::queries::{self, Query};
use crate::shards::{Berth, Provisional, Slots};

#[derive(Debug, Default)]
pub struct Groups(Slots<Slot>);

#[derive(Debug, Default)]
struct Slot {
    berth: Berth<Hosted>,
    /// Tells the slot's timer that a deadline has come closer.
    sooner: Notify,
    audit_sooner: Notify,
}

fn slots(node: &Node) -> &[Slot] {
    node.groups.0.of(node, OFFSETS_TOPIC)
}

pub fn shard_count(node: &Node) -> usize {
    slots(node).len()
}

/// Runs one step on a shard, which is loaded first if need be, and appends the step's records.
pub async fn on_shard<T>(
    node: &Node,
    index: usize,
    step: impl FnOnce(&mut Turn<'_>) -> T,
) -> Result<Provisional<T>, ErrorCode> {
    let slot = slots(node).get(index).ok_or(ErrorCode::NotCoordinator)?;
    let mut place = slot.berth.lock().await?;
    let failed = |code| slot.berth.note_failure(code);
    let mut hosted = match place.take().filter(Hosted::is_current) {
        Some(hosted) => hosted,
        None => Hosted::load(node, index as i32).map_err(failed)?,
    };
    let provisional = hosted.run(step).map_err(failed)?;
    if hosted.is_due_sooner() {
        slot.sooner.notify_one();
    }
    if hosted.is_audit_due_sooner() {
        slot.audit_sooner.notify_one();
    }
    *place = Some(hosted);
    Ok(provisional)
}

pub async fn on_group<T>(
    node: &Node,
    group: &str,
    step: impl FnOnce(&mut Turn<'_>) -> T,
) -> Result<Provisional<T>, ErrorCode> {
    on_shard(node, shard_for(node, group)?, step).await
}

pub fn shard_for(node: &Node, group: &str) -> Result<usize, ErrorCode> {
    Some(shard_count(node))
        .filter(|count| *count > 0)
        .map(|count| shard_of(group, count))
        .ok_or(ErrorCode::NotCoordinator)
}

/// Asks each node that has shards about those that it has. Shards that nobody has give an error.
pub async fn ask_coordinators<Q: Query>(
    node: &Node,
    query: impl Fn(Vec<usize>) -> Q,
) -> Vec<Result<Q::Answer, Refusal>> {
    ask_shards(node, 0..shard_count(node), query).await
}

pub async fn ask_shards<Q: Query>(
    node: &Node,
    shards: impl IntoIterator<Item = usize>,
    query: impl Fn(Vec<usize>) -> Q,
) -> Vec<Result<Q::Answer, Refusal>> {
    let mut shares = BTreeMap::<_, Vec<_>>::new();
    if let Ok(topic) = node.catalog.read().topic_named(OFFSETS_TOPIC) {
        shards
            .into_iter()
            .for_each(|index| shares.entry(topic.partitions[index].leader).or_default().push(index));
    }
    let questions: Vec<_> = shares.into_iter().map(|(leader, shards)| (leader, query(shards))).collect();
    join_all(questions.into_iter().map(|(leader, question)| async move {
        queries::ask(node, leader.ok_or(ErrorCode::CoordinatorNotAvailable)?, question).await
    }))
    .await
}

/// Runs a step and waits until its answer holds.
pub async fn ask<T>(node: &Node, group: &str, step: impl FnOnce(&mut Turn<'_>) -> T) -> Result<T, ErrorCode> {
    on_group(node, group, step).await?.confirmed(node).await
}

/// Loads and drops shards as leadership changes, and runs their timers.
pub async fn keep_time(node: Arc<Node>) {
    node.catalog.until(|catalog| catalog.topic_named(OFFSETS_TOPIC).is_ok()).await;
    let mut timers = JoinSet::new();
    for index in 0..shard_count(&node) {
        timers.spawn(keep_shard_time(node.clone(), index));
        timers.spawn(audit::keep_auditing(node.clone(), index));
    }
    timers.join_all().await;
}

async fn keep_shard_time(node: Arc<Node>, index: usize) {
    let mut changes = node.catalog.changes();
    loop {
        let due_ms = on_shard(&node, index, |turn| turn.keep_house(&node)).await.ok().map(|step| step.answer);
        tokio::select! {
            () = sleep_until(clock::instant_of(due_ms.unwrap_or_default())), if due_ms.is_some() => {}
            () = slots(&node)[index].sooner.notified() => {}
            _ = changes.changed() => {}
        }
    }
}
