use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;
use tidelog_cluster::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use tidelog_coordinator::shard_of;
use tidelog_wire::{ErrorCode, Refusal};

use super::fields::{broker, code_and_message, text};
use super::{Caller, create_topics};

/// By the type of the key.
const TOPICS: [&str; 2] = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC];

pub async fn handle(
    caller: &Caller<'_>,
    request: FindCoordinatorRequest,
    version: i16,
) -> FindCoordinatorResponse {
    let topic = TOPICS.get(request.key_type as usize).copied();
    if let Some(topic) = topic {
        create_topics::ensure_internal(caller.node, topic).await;
    }
    let find = |key| find(caller, key, topic);
    if version >= 4 {
        return FindCoordinatorResponse::default()
            .with_coordinators(request.coordinator_keys.into_iter().map(find).collect());
    }
    let found = find(request.key);
    FindCoordinatorResponse::default()
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}

fn find(caller: &Caller<'_>, key: StrBytes, topic: Option<&str>) -> Coordinator {
    let catalog = caller.node.catalog.read();
    let leader = |topic| {
        let partitions = &catalog.image.topic_named(topic)?.partitions;
        let leader = partitions[shard_of(&key, partitions.len())].leader?;
        Some((leader, catalog.image.brokers()[&leader].endpoint(caller.listener)?))
    };
    let found = match topic {
        Some(topic) => leader(topic).ok_or(ErrorCode::CoordinatorNotAvailable.into()),
        None => {
            Err(Refusal::new(ErrorCode::InvalidRequest, "Tidelog coordinates only groups and transactions."))
        }
    };
    let (code, message) = code_and_message(&found);
    let found = found.ok();
    Coordinator::default()
        .with_key(key)
        .with_error_code(code)
        .with_error_message(message)
        .with_node_id(broker(found.map(|(id, _)| id)))
        .with_host(text(found.map_or("", |(_, endpoint)| &endpoint.host)))
        .with_port(found.map_or(-1, |(_, endpoint)| endpoint.port.into()))
}
