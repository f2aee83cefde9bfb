use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{GroupId, OffsetFetchRequest, OffsetFetchResponse, TopicName};
use tidelog_coordinator::{Bounds, Committed, Offsets, Part, Shard, Starting};
use tidelog_wire::{ErrorCode, Offset};
use tokio::time::sleep;

use super::fields::{code, drop_repeats, text};
use crate::catalog::Catalog;
use crate::groups::{self, audit};
use crate::node::Node;

const ATTEMPTS: usize = 10;
const WAIT_FOR_LEADER: Duration = Duration::from_millis(200);

type Pins = BTreeMap<Part, Offset>;
/// `None` asks for every commit.
type Wanted = Option<Vec<(TopicName, Vec<i32>)>>;

#[derive(Clone, Copy)]
struct Asker<'a> {
    client_id: &'a str,
    /// Members of the consumer protocol say who they are.
    member: Option<&'a str>,
    epoch: i32,
    /// It would rather ask again than be given a commit that an open transaction may change.
    wants_stable: bool,
}

pub async fn handle(
    node: &Node,
    client_id: &str,
    mut request: OffsetFetchRequest,
    version: i16,
) -> OffsetFetchResponse {
    let wants_stable = request.require_stable;
    if version >= 8 {
        drop_repeats(&mut request.groups, |group| group.group_id.clone());
        let mut reply = OffsetFetchResponse::default();
        for group in request.groups {
            let wanted = group
                .topics
                .map(|topics| topics.into_iter().map(|it| (it.name, it.partition_indexes)).collect());
            let asker = Asker {
                client_id,
                member: group.member_id.as_deref(),
                epoch: group.member_epoch,
                wants_stable,
            };
            reply.groups.push(fetch(node, asker, group.group_id, &wanted).await);
        }
        return reply;
    }
    let wanted =
        request.topics.map(|topics| topics.into_iter().map(|it| (it.name, it.partition_indexes)).collect());
    let mut group =
        fetch(node, Asker { client_id, member: None, epoch: -1, wants_stable }, request.group_id, &wanted)
            .await;
    // Version 1 has no place for an error but in the partitions.
    let (own_code, partitions_code) =
        if version >= 2 { (group.error_code, 0) } else { (0, group.error_code) };
    if partitions_code != 0 {
        group.topics = list(&node.catalog.read(), None, &Pins::new(), &wanted);
    }
    let older_partition = |newer: OffsetFetchResponsePartitions| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(newer.partition_index)
            .with_committed_offset(newer.committed_offset)
            .with_committed_leader_epoch(newer.committed_leader_epoch)
            .with_metadata(newer.metadata)
            .with_error_code(if partitions_code == 0 { newer.error_code } else { partitions_code })
    };
    let older_topic = |newer: OffsetFetchResponseTopics| {
        let partitions = newer.partitions.into_iter().map(older_partition).collect();
        OffsetFetchResponseTopic::default().with_name(newer.name).with_partitions(partitions)
    };
    OffsetFetchResponse::default()
        .with_error_code(own_code)
        .with_topics(group.topics.into_iter().map(older_topic).collect())
}

/// A member that has no commit needs to be told of a pin, or to have the log's end noted for it.
async fn look_up(
    node: &Node,
    Asker { client_id, member, epoch, wants_stable }: Asker<'_>,
    group: &str,
    wanted: &Wanted,
) -> Result<Vec<OffsetFetchResponseTopics>, ErrorCode> {
    let mut bounds = None;
    for attempt in 0..ATTEMPTS {
        let step = groups::ask(node, group, |turn| {
            turn.shard.admit_reader(group, member, epoch)?;
            let is_withheld = |shard: &Shard, topic: &str, index| {
                wants_stable && shard.offsets(group).is_some_and(|offsets| offsets.is_unstable(topic, index))
            };
            let parts = wanted.iter().flatten().flat_map(|(name, indexes)| {
                let topic: Arc<str> = name.as_str().into();
                indexes.iter().map(move |index| (topic.clone(), *index))
            });
            let parts: Vec<_> =
                parts.filter(|(topic, index)| !is_withheld(turn.shard, topic, *index)).collect();
            let (who, known) = ((group, client_id), (bounds.as_ref(), &node.catalog as _));
            let pins = match turn.shard.start(turn.now, who, parts.into_iter(), known, turn.effects) {
                Starting::Pinned(pins) => pins,
                Starting::NeedsBounds(parts) => return Ok(Err(parts)),
            };
            let mut topics = list(&node.catalog.read(), turn.shard.offsets(group), &pins, wanted);
            for OffsetFetchResponseTopics { name, partitions, .. } in &mut topics {
                for answer in
                    partitions.iter_mut().filter(|it| is_withheld(turn.shard, name, it.partition_index))
                {
                    *answer = partition(answer.partition_index, None)
                        .with_error_code(ErrorCode::UnstableOffsetCommit.code());
                }
            }
            Ok::<_, ErrorCode>(Ok(topics))
        });
        match step.await?? {
            Ok(topics) => return Ok(topics),
            Err(parts) => {
                if attempt > 0 {
                    sleep(WAIT_FOR_LEADER).await;
                }
                let found = audit::bounds(&audit::survey(node, parts).await);
                bounds.get_or_insert_with(Bounds::new).extend(found);
            }
        }
    }
    Err(ErrorCode::CoordinatorLoadInProgress)
}

async fn fetch(node: &Node, asker: Asker<'_>, group: GroupId, wanted: &Wanted) -> OffsetFetchResponseGroup {
    let topics = look_up(node, asker, &group, wanted).await;
    OffsetFetchResponseGroup::default()
        .with_group_id(group)
        .with_error_code(code(&topics))
        .with_topics(topics.unwrap_or_default())
}

fn list(
    catalog: &Catalog,
    offsets: Option<&Offsets>,
    pins: &Pins,
    wanted: &Wanted,
) -> Vec<OffsetFetchResponseTopics> {
    // A deleted topic's commits linger for a moment.
    let is_live = |topic: &str, committed: &Committed| {
        catalog.topic_named(topic).is_ok_and(|it| committed.is_for(it.id))
    };
    let topic = |name: TopicName, partitions| {
        OffsetFetchResponseTopics::default().with_name(name).with_partitions(partitions)
    };
    let Some(wanted) = wanted else {
        let all = offsets.into_iter().flat_map(Offsets::by_topic).map(|(name, commits)| {
            let live = commits.iter().filter(|(_, committed)| is_live(name, committed));
            topic(text(&**name), live.map(|(index, committed)| partition(*index, Some(committed))).collect())
        });
        return all.filter(|topic| !topic.partitions.is_empty()).collect();
    };
    let mut seen = HashSet::new();
    let named = wanted.iter().map(|(name, indexes)| {
        let commit_of = |index| offsets?.get(name, index).filter(|committed| is_live(name, committed));
        let first_mentions = indexes.iter().filter(|index| seen.insert((name, **index)));
        let answer = |index: &i32| match pins
            .first_key_value()
            .and_then(|_| pins.get(&(name.as_str().into(), *index)))
        {
            Some(pin) => partition(*index, None).with_committed_offset(pin.0),
            None => partition(*index, commit_of(*index)),
        };
        topic(name.clone(), first_mentions.map(answer).collect())
    });
    named.collect()
}

fn partition(index: i32, committed: Option<&Committed>) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_committed_offset(committed.map_or(-1, |committed| committed.offset.0))
        .with_committed_leader_epoch(committed.map_or(-1, |committed| committed.leader_epoch.0))
        .with_metadata(Some(text(committed.map_or("", |committed| &committed.metadata))))
}
