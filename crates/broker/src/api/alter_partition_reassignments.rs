use kafka_protocol::messages::alter_partition_reassignments_request::ReassignablePartition;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse};
use tidelog_cluster::Command;
use tidelog_wire::{ErrorCode, PartitionId, Refusal};

use super::fields::{broker_ids, code_and_message};
use crate::node::Node;

pub async fn handle(
    node: &Node,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let may_resize = request.allow_replication_factor_change;
    let command = |name: &str, wanted: &ReassignablePartition| {
        let catalog = node.catalog.read();
        let topic = catalog.topic_named(name)?;
        let copies =
            topic.partition(wanted.partition_index).ok_or(ErrorCode::UnknownTopicOrPartition)?.target().len();
        if let Some(asked) =
            wanted.replicas.as_ref().map(Vec::len).filter(|asked| *asked != copies && !may_resize)
        {
            let message = format!("This would change the replication factor from {copies} to {asked}.");
            return Err(Refusal::new(ErrorCode::InvalidReplicationFactor, message));
        }
        let id = PartitionId { topic: topic.id, partition: wanted.partition_index };
        Ok(Command::Reassign(id, wanted.replicas.as_deref().map(broker_ids)))
    };
    let commands = request
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|it| command(&topic.name, it)))
        .collect();
    let mut verdicts = node.control.run_accepted(commands).await.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut verdicts).map(|(wanted, verdict)| {
            let (code, message) = code_and_message(&verdict);
            let answer =
                ReassignablePartitionResponse::default().with_partition_index(wanted.partition_index);
            answer.with_error_code(code).with_error_message(message)
        });
        ReassignableTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(may_resize)
        .with_error_message(None)
        .with_responses(topics.collect())
}
