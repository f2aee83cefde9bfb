use std::collections::BTreeSet;

use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};
use tidelog_coordinator::Origin;
use tidelog_wire::ErrorCode;

use super::fields::named_group;
use crate::groups;
use crate::node::Node;

pub async fn handle(node: &Node, origin: Origin<'_>, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let exists = |(topic, index): &(&str, i32)| {
        node.catalog.read().topic_named(topic).is_ok_and(|topic| topic.partition(*index).is_some())
    };
    let named = request
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|it| (topic.name.as_str(), it.partition_index)));
    let known: BTreeSet<_> = named.filter(exists).collect();
    let deleting = async {
        let group = named_group(&request.group_id)?;
        let step = groups::ask(node, group, |turn| {
            turn.check_writable()?;
            turn.shard.delete_offsets(turn.now, (group, origin.actor("")), &known, turn.effects)
        });
        step.await?
    };
    let in_use = match deleting.await {
        Ok(in_use) => in_use,
        Err(code) => return OffsetDeleteResponse::default().with_error_code(code.code()),
    };
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            let code = match known.contains(&(topic.name.as_str(), partition.partition_index)) {
                false => ErrorCode::UnknownTopicOrPartition.code(),
                true if in_use.contains(topic.name.as_str()) => ErrorCode::GroupSubscribedToTopic.code(),
                true => 0,
            };
            OffsetDeleteResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code)
        });
        OffsetDeleteResponseTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    OffsetDeleteResponse::default().with_topics(topics.collect())
}
