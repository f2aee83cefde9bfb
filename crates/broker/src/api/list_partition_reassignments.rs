use std::collections::HashSet;

use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};

use super::fields::{brokers, text};
use crate::node::Node;

pub fn handle(node: &Node, request: ListPartitionReassignmentsRequest) -> ListPartitionReassignmentsResponse {
    let wanted: Option<HashSet<_>> = request.topics.as_ref().map(|topics| {
        topics
            .iter()
            .flat_map(|topic| topic.partition_indexes.iter().map(|index| (topic.name.as_str(), *index)))
            .collect()
    });
    let catalog = node.catalog.read();
    let topics = catalog.image.topics().filter_map(|topic| {
        let moving = topic.each_partition().filter(|(id, state)| {
            state.moving.is_some()
                && wanted.as_ref().is_none_or(|wanted| wanted.contains(&(&*topic.name, id.partition)))
        });
        let described = moving.map(|(id, state)| {
            OngoingPartitionReassignment::default()
                .with_partition_index(id.partition)
                .with_replicas(brokers(&state.replicas))
                .with_adding_replicas(brokers(state.adding()))
                .with_removing_replicas(brokers(state.removing()))
        });
        let partitions = Some(described.collect::<Vec<_>>()).filter(|partitions| !partitions.is_empty())?;
        Some(OngoingTopicReassignment::default().with_name(text(&*topic.name)).with_partitions(partitions))
    });
    ListPartitionReassignmentsResponse::default().with_error_message(None).with_topics(topics.collect())
}
