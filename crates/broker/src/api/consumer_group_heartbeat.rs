use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use tidelog_coordinator::{Heard, HeartbeatRequest};
use tidelog_wire::{ErrorCode, PartitionId, Refusal, TopicId, kafka_uuid};
use uuid::Uuid;

use super::Caller;
use super::fields::{identity, text};
use crate::groups;

pub async fn handle(
    caller: &Caller<'_>,
    client_id: &str,
    mut request: ConsumerGroupHeartbeatRequest,
    version: i16,
) -> ConsumerGroupHeartbeatResponse {
    // Later versions choose their own.
    if version == 0 && request.member_epoch == 0 && request.member_id.is_empty() {
        request.member_id = text(kafka_uuid(Uuid::new_v4()));
    }
    let reply = ConsumerGroupHeartbeatResponse::default();
    match beat(caller, client_id, &request).await {
        Ok(Heard { epoch, interval_ms, assignment }) => reply
            .with_member_id(Some(request.member_id))
            .with_member_epoch(epoch)
            .with_heartbeat_interval_ms(interval_ms as i32)
            .with_assignment(assignment.as_deref().map(by_topic)),
        Err(refusal) => {
            reply.with_error_code(refusal.code.code()).with_error_message(Some(text(refusal.message)))
        }
    }
}

async fn beat(
    caller: &Caller<'_>,
    client_id: &str,
    request: &ConsumerGroupHeartbeatRequest,
) -> Result<Heard, Refusal> {
    let (node, group) = (caller.node, &**request.group_id);
    if !node.config.serves_consumer_protocol {
        let cause = "group.coordinator.rebalance.protocols does not list the consumer protocol.";
        return Err(Refusal::new(ErrorCode::UnsupportedVersion, cause));
    } else if group.trim().is_empty() {
        return Err(Refusal::new(ErrorCode::InvalidRequest, "The group id is empty."));
    }
    let owned = request.topic_partitions.as_ref().map(|topics| {
        let each = topics.iter().flat_map(|it| {
            it.partitions.iter().map(|index| PartitionId { topic: TopicId(it.topic_id), partition: *index })
        });
        each.collect()
    });
    let heartbeat = HeartbeatRequest {
        identity: identity(&request.member_id, &request.instance_id),
        epoch: request.member_epoch,
        client_id,
        client_host: &caller.host,
        rack: request.rack_id.as_deref(),
        rebalance_timeout_ms: Some(request.rebalance_timeout_ms).filter(|timeout_ms| *timeout_ms != -1),
        topics: request
            .subscribed_topic_names
            .as_ref()
            .map(|names| names.iter().map(|it| it.as_str()).collect()),
        pattern: request.subscribed_topic_regex.as_deref(),
        assignor: request.server_assignor.as_deref(),
        owned,
    };
    groups::ask(node, group, |turn| {
        turn.shard.consumer_heartbeat(
            turn.now,
            (group, &heartbeat),
            &groups::Within(&node.catalog, caller.rights()),
            turn.effects,
        )
    })
    .await?
}

fn by_topic(partitions: &[PartitionId]) -> Assignment {
    let topics = partitions.chunk_by(|a, b| a.topic == b.topic).map(|same| {
        let indexes = same.iter().map(|it| it.partition).collect();
        TopicPartitions::default().with_topic_id(same[0].topic.0).with_partitions(indexes)
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
