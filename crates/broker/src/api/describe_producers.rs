use std::collections::HashSet;

use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};
use tidelog_cluster::check_topic_name;
use tidelog_storage::{Log, Producer};
use tidelog_wire::Refusal;

use super::fields::code_and_message;
use crate::node::Node;

pub fn handle(node: &Node, request: DescribeProducersRequest) -> DescribeProducersResponse {
    let mut seen = HashSet::new();
    let topics = request.topics.iter().map(|topic| {
        let first_mentions =
            topic.partition_indexes.iter().filter(|index| seen.insert((&topic.name, **index)));
        let partitions = first_mentions.map(|&index| {
            let producers = producers_of(node, &topic.name, index);
            let (code, message) = code_and_message(&producers);
            let answer = PartitionResponse::default().with_partition_index(index);
            answer
                .with_error_code(code)
                .with_error_message(message)
                .with_active_producers(producers.unwrap_or_default())
        });
        TopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    DescribeProducersResponse::default().with_topics(topics.collect())
}

fn producers_of(node: &Node, topic: &str, index: i32) -> Result<Vec<ProducerState>, Refusal> {
    check_topic_name(topic)?;
    let describe = |log: &Log, producer: &Producer| {
        ProducerState::default()
            .with_producer_id(producer.id.0.into())
            .with_producer_epoch(producer.epoch.into())
            .with_last_sequence(producer.last_sequence().unwrap_or(-1))
            .with_last_timestamp(producer.last_timestamp)
            .with_coordinator_epoch(producer.last_marker.map_or(-1, |(_, epoch)| epoch.0))
            .with_current_txn_start_offset(log.open_transaction(producer.id).map_or(-1, |open| open.first.0))
    };
    let partition = node.catalog.read().partition_named(topic, index)?;
    Ok(partition.look(|replica| {
        Ok(replica.log().producers().iter().map(|it| describe(replica.log(), it)).collect())
    })?)
}
