//! Observes this node's groups: first their commits, and then their logs, so that no lag comes out negative.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use tidelog_cluster::{Image, Topic};
use tidelog_coordinator::Shard;
use tidelog_lag::human::counted;
use tidelog_lag::{Blocker, Commit, Event, EventKind, Ledger, Member, Observation, ObservedPartition, Time};
use tidelog_watch::Survey;
use tidelog_wire::extension::history::{self, EventKind as Kind};
use tidelog_wire::extension::skips::{Cause, Skip};
use tidelog_wire::{ErrorCode, ProducerId, consumer};
use tokio::task::yield_now;

use super::logs;
use crate::clock;
use crate::groups::{self, Turn};
use crate::node::Node;
use crate::transactions::naming;

/// The topics that exist, by name.
pub(super) type Topics = HashMap<Arc<str>, Arc<Topic>>;

pub(super) async fn survey(node: &Node) -> Survey {
    let topics = topics_of(&node.catalog.read().image);
    let (mut survey, blocking_since_ms) = (Survey::default(), clock::wall_ms() - logs::patience_ms(node));
    for index in 0..groups::shard_count(node) {
        let copy = |turn: &mut Turn<'_>| copy_groups(turn.shard, &topics, blocking_since_ms);
        let copied = groups::on_shard(node, index, copy).await.map(|step| step.answer);
        survey.shares.push(copied.is_ok());
        match copied {
            Ok(groups) if groups.is_empty() => {}
            Ok(groups) => {
                let assign =
                    |(group, assignments): (_, Vec<_>)| with_assignments(group, &assignments, &topics);
                survey.groups.extend(groups.into_iter().map(assign));
                yield_now().await;
            }
            Err(ErrorCode::NotCoordinator) => {}
            Err(_) => survey.gaps.push(format!("partition {index} of __consumer_offsets cannot be loaded")),
        }
    }
    if !node.audits {
        survey.groups.iter_mut().for_each(|group| group.ledger = None);
    }
    note_holds(node, &mut survey.groups);
    logs::fill_in(node, &topics, &mut survey.groups).await;
    name_blockers(node, &mut survey.groups).await;
    survey
}

async fn name_blockers(node: &Node, groups: &mut [Observation]) {
    let rows = groups.iter_mut().flat_map(|group| &mut group.partitions);
    let blockers: Vec<_> = rows.filter_map(|row| row.blocker.as_mut()).collect();
    let names = naming::of(node, blockers.iter().map(|it| ProducerId(it.producer)).collect()).await;
    blockers.into_iter().for_each(|it| it.transaction = names.get(&ProducerId(it.producer)).cloned());
}

/// A replay holds what is to be read again.
fn note_holds(node: &Node, groups: &mut [Observation]) {
    let (catalog, for_replays) =
        (node.catalog.read(), node.config.layers().number("group.replay.hold.bytes"));
    for group in groups {
        let own: u64 = catalog.group_layers(&group.group).number("retention.hold.bytes");
        let is_replaying = group.partitions.iter().any(|partition| partition.replaying);
        group.hold_bytes = Some(if is_replaying { own.max(for_replays) } else { own });
    }
}

fn topics_of(image: &Image) -> Topics {
    image.topics().map(|topic| (topic.name.clone(), topic.clone())).collect()
}

/// It runs under the shard's lock, so it only copies: each group with its commits, and its members' assignments.
fn copy_groups(shard: &Shard, topics: &Topics, blocking_since_ms: i64) -> Vec<(Observation, Vec<Bytes>)> {
    let of_consumers = shard.list().filter(|(_, kind, _)| ["", consumer::PROTOCOL_TYPE].contains(kind));
    let groups = of_consumers.filter_map(|(name, kind, state)| {
        let (description, mut partitions) = (shard.describe(name)?, Vec::new());
        let (paused, is_replayed) = (shard.paused(name), shard.has_replay(name));
        for (topic, commits) in shard.offsets(name)?.by_topic() {
            let Some(topic) = topics.get(topic) else { continue };
            partitions.reserve(commits.len());
            // Some clients commit a negative offset to say that they have none.
            let valid = commits.iter().filter(|(_, commit)| commit.offset.0 >= 0 && commit.is_for(topic.id));
            partitions.extend(valid.map(|(&partition, commit)| ObservedPartition {
                commit: Some(Commit { offset: commit.offset.0, at_ms: Some(commit.at_ms) }),
                paused: paused.is_some_and(|paused| paused.covers(&topic.name, partition)),
                replaying: is_replayed && shard.is_replaying(name, &(topic.name.clone(), partition)),
                ..ObservedPartition::new(&topic.name, partition)
            }));
        }
        // A member that starts is not told its position until these transactions have ended.
        let staged = shard.offsets(name)?.staged().filter(|(.., at_ms)| *at_ms <= blocking_since_ms);
        let staged: HashMap<_, _> = staged.map(|(part, by, at_ms)| (part, (by, at_ms))).collect();
        for row in partitions.iter_mut().take_while(|_| !staged.is_empty()) {
            row.blocker = staged.get(&(row.topic.clone(), row.partition)).map(|&(producer, since_ms)| {
                Box::new(Blocker { producer: producer.0, transaction: None, since_ms })
            });
        }
        let members = description.members.into_iter().map(|member| {
            let (id, host) = (member.id.into(), member.client_host);
            (
                Member { id, instance_id: member.instance_id, client_id: member.client_id, host },
                member.assignment,
            )
        });
        let (members, assignments) = members.unzip();
        let ledger = Ledger {
            last_skip: shard.last_skip(name, None).map(told),
            last_loss: shard.last_skip(name, Some(Cause::Retention)).map(told),
        };
        let reset = shard.events(name).filter(|it| matches!(it.kind, Kind::Replay | Kind::Reset)).last();
        let group = Observation {
            group: name.into(),
            state: state.name().to_owned(),
            generation: description.generation.into(),
            was_joined: !kind.is_empty(),
            members,
            partitions,
            ledger: Some(ledger),
            last_reset: reset.map(describe_reset),
            moved: reset.and_then(moved_lately),
            steered: shard.is_steered(name),
            hold_bytes: None,
        };
        Some((group, assignments))
    });
    groups.collect()
}

fn told(Skip { topic, partition, first, last, cause, certain, grown_ms, .. }: Skip) -> tidelog_lag::Skip {
    let verb = if certain { "skipped" } else { "may have skipped" };
    let description = format!("{verb} offsets {first} to {last} of {topic}:{partition} ({})", cause.name());
    tidelog_lag::Skip { at: Time(grown_ms), topic: Some(topic), description }
}

/// An older reset has been seen already, so its partitions are not listed again and again.
fn moved_lately(reset: &history::Event) -> Option<BTreeSet<(Arc<str>, i32)>> {
    const LATELY_MS: i64 = 600_000;
    let moves = reset.moves.iter().map(|step| (step.topic.as_str().into(), step.partition));
    (clock::wall_ms() - reset.at_ms < LATELY_MS).then(|| moves.collect())
}

fn describe_reset(event: &history::Event) -> Event {
    let what = if event.kind == Kind::Replay { "replay" } else { "reset" };
    let detail = format!("{what} of {} {}", counted(event.moves.len() as u64, "partition"), event.detail);
    Event { at: Time(event.at_ms), kind: EventKind::Reset, detail: detail.trim_end().to_owned() }
}

/// Assignments are the clients' own bytes. What is garbled in them, or names no partition, is passed over.
fn with_assignments(mut group: Observation, assignments: &[Bytes], topics: &Topics) -> Observation {
    let mut assigned_to = Vec::new();
    for (member, assignment) in (0..).zip(assignments) {
        let assigned = consumer::assigned(assignment).unwrap_or_default().into_iter();
        assigned_to.extend(assigned.filter_map(|(topic, partition)| {
            let topic = topics.get(topic).filter(|topic| topic.partition(partition).is_some())?;
            Some((&topic.name, partition, member))
        }));
    }
    group.assign(assigned_to);
    group
}
