use std::collections::BTreeSet;

use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use kafka_protocol::messages::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};
use tidelog_access::{On, Operation};
use tidelog_cluster::{Image, PartitionState, check_topic_name};
use tidelog_wire::ErrorCode;

use super::fields::{TOPIC_OPERATIONS, broker, brokers, text};
use super::{Caller, Demand};

pub fn handle(
    caller: &Caller<'_>,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let (node, rights) = (caller.node, caller.rights());
    let catalog = node.catalog.read();
    let mut names: BTreeSet<&str> = request.topics.iter().map(|topic| topic.name.as_str()).collect();
    let (from_topic, from_index) =
        request.cursor.as_ref().map_or(("", 0), |at| (at.topic_name.as_str(), at.partition_index));
    let named = |name: &str| DescribeTopicPartitionsResponseTopic::default().with_name(Some(text(name)));
    let mut reply = DescribeTopicPartitionsResponse::default();
    if from_index < 0 || request.cursor.is_some() && !names.is_empty() && !names.contains(from_topic) {
        let in_order_asked = request.topics.iter().map(|topic| topic.name.as_str());
        let refused = in_order_asked
            .filter(|name| names.remove(name))
            .map(|name| named(name).with_error_code(ErrorCode::InvalidRequest.code()));
        return reply.with_topics(refused.collect());
    }
    if names.is_empty() {
        names.extend(
            catalog.image.topics().map(|topic| &*topic.name).filter(|name| rights.sees(On::Topic(name))),
        );
    }
    let denied =
        names.extract_if(from_topic.., |name| rights.demand(Operation::Describe, On::Topic(name)).is_err());
    let denied = Vec::from_iter(
        denied.map(|name| named(name).with_error_code(ErrorCode::TopicAuthorizationFailed.code())),
    );

    let limit: usize = node.config.layers().number("max.request.partition.size.limit");
    let mut room = usize::try_from(request.response_partition_limit).unwrap_or(0).clamp(1, limit);
    for name in names.into_iter().filter(|name| *name >= from_topic) {
        let cursor = |index: usize| {
            Some(Cursor::default().with_topic_name(text(name)).with_partition_index(index as i32))
        };
        if room == 0 {
            reply.next_cursor = cursor(0);
            break;
        }
        let answer =
            named(name).with_topic_authorized_operations(rights.among(TOPIC_OPERATIONS, On::Topic(name)));
        let found =
            check_topic_name(name).map_err(|refusal| refusal.code).and_then(|()| catalog.topic_named(name));
        let topic = match found {
            Ok(topic) => topic,
            Err(code) => {
                reply.topics.push(answer.with_error_code(code.code()));
                continue;
            }
        };
        let first = if name == from_topic { from_index as usize } else { 0 };
        let page = topic.each_partition().skip(first).take(room);
        let page: Vec<_> = page.map(|(id, state)| describe(&catalog.image, id.partition, state)).collect();
        let next = first + page.len();
        room -= page.len();
        reply.topics.push(
            answer.with_topic_id(topic.id.0).with_is_internal(topic.is_internal()).with_partitions(page),
        );
        if next < topic.partitions.len() {
            reply.next_cursor = cursor(next);
            break;
        }
    }
    reply.topics.extend(denied);
    reply
}

fn describe(image: &Image, index: i32, state: &PartitionState) -> DescribeTopicPartitionsResponsePartition {
    DescribeTopicPartitionsResponsePartition::default()
        .with_partition_index(index)
        .with_leader_id(broker(state.leader))
        .with_leader_epoch(state.epoch.0)
        .with_replica_nodes(brokers(&state.replicas))
        .with_isr_nodes(brokers(&state.isr))
        .with_eligible_leader_replicas(Some(brokers(&state.eligible)))
        .with_last_known_elr(Some(brokers(&state.last_known)))
        .with_offline_replicas(brokers(state.replicas.iter().filter(|id| !image.is_active(**id))))
}
