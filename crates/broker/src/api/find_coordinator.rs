use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;
use tidelog_cluster::OFFSETS_TOPIC;
use tidelog_coordinator::shard_of;
use tidelog_wire::{ErrorCode, Refusal};

use super::fields::{broker, code_and_message, text};
use super::{Caller, create_topics};

const GROUP: i8 = 0;

pub async fn handle(
    caller: &Caller<'_>,
    request: FindCoordinatorRequest,
    version: i16,
) -> FindCoordinatorResponse {
    let node = caller.node;
    if request.key_type == GROUP && node.catalog.read().topic_named(OFFSETS_TOPIC).is_err() {
        // If it fails, the client is told that there is no coordinator, and asks again.
        let _ = node.control.run(create_topics::with_defaults(OFFSETS_TOPIC)).await;
    }
    let find = |key| find(caller, key, request.key_type);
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

fn find(caller: &Caller<'_>, key: StrBytes, key_type: i8) -> Coordinator {
    let catalog = caller.node.catalog.read();
    let leader = || {
        let partitions = &catalog.image.topic_named(OFFSETS_TOPIC)?.partitions;
        let leader = partitions[shard_of(&key, partitions.len())].leader?;
        Some((leader, catalog.image.brokers()[&leader].endpoint(caller.listener)?))
    };
    let found = match key_type {
        GROUP => leader().ok_or(ErrorCode::CoordinatorNotAvailable.into()),
        _ => Err(Refusal::new(ErrorCode::InvalidRequest, "Tidelog coordinates consumer groups only.")),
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
