use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node as QuorumNode, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::{DescribeQuorumRequest, DescribeQuorumResponse};
use tidelog_quorum::Member;
use tidelog_wire::ErrorCode;
use uuid::Uuid;

use super::fields::text;
use crate::clock;
use crate::control::{Business, Outcome};
use crate::listeners::Address;
use crate::node::Node;

/// What Kafka's tools call the metadata log.
const METADATA_TOPIC: &str = "__cluster_metadata";

pub async fn handle(node: &Node, request: DescribeQuorumRequest, version: i16) -> DescribeQuorumResponse {
    let reply = DescribeQuorumResponse::default();
    let named = request
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|it| (topic.topic_name.as_str(), it.partition_index)));
    if !named.eq([(METADATA_TOPIC, 0)]) {
        let unknown = |index| {
            PartitionData::default()
                .with_partition_index(index)
                .with_error_code(ErrorCode::UnknownTopicOrPartition.code())
        };
        let topics = request.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|it| unknown(it.partition_index)).collect();
            TopicData::default().with_topic_name(topic.topic_name).with_partitions(partitions)
        });
        return reply.with_topics(topics.collect());
    }
    let status = match node.control.ask(Business::DescribeQuorum).await {
        Ok(Outcome::Quorum(status)) => status,
        Ok(_) => return reply.with_error_code(ErrorCode::UnknownServerError.code()),
        Err(refusal) => {
            return reply
                .with_error_code(refusal.code.code())
                .with_error_message(Some(text(refusal.message)));
        }
    };
    let state = |member: &Member| {
        let is_heard = node.catalog.read().image.is_active(tidelog_wire::BrokerId(member.id.node));
        let time_if = |holds: bool| if holds { clock::wall_ms() } else { -1 };
        ReplicaState::default()
            .with_replica_id(member.id.node.into())
            .with_replica_directory_id(if version >= 2 { member.id.directory } else { Uuid::nil() })
            .with_log_end_offset(member.holds as i64)
            .with_last_fetch_timestamp(time_if(is_heard))
            .with_last_caught_up_timestamp(time_if(is_heard && member.holds >= status.applied))
    };
    let listed = |member: &Member| {
        let listener = Address::parse(&member.address).ok().map(|address| {
            Listener::default()
                .with_name(text("CONTROLLER"))
                .with_host(text(address.host))
                .with_port(address.port)
        });
        QuorumNode::default()
            .with_node_id(member.id.node.into())
            .with_listeners(listener.into_iter().collect())
    };
    let partition = PartitionData::default()
        .with_leader_id(status.id.node.into())
        .with_leader_epoch(status.term as i32)
        .with_high_watermark(status.applied as i64)
        .with_current_voters(status.voters().map(state).collect())
        .with_observers(status.members.iter().filter(|member| !member.votes).map(state).collect());
    reply
        .with_topics(vec![
            TopicData::default().with_topic_name(text(METADATA_TOPIC)).with_partitions(vec![partition]),
        ])
        .with_nodes(status.voters().filter(|_| version >= 2).map(listed).collect())
}
