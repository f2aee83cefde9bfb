use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};
use tidelog_wire::ErrorCode;

use super::describe_configs::{BROKER, GROUP, TOPIC};
use super::fields::text;
use crate::node::Node;

/// Loggers and client metrics. Neither has settings here.
const OTHER_TYPES: [i8; 2] = [8, 16];

pub fn handle(node: &Node, request: ListConfigResourcesRequest, version: i16) -> ListConfigResourcesResponse {
    let (mut reply, types) = (ListConfigResourcesResponse::default(), request.resource_types);
    if types.iter().any(|kind| ![TOPIC, BROKER, GROUP].contains(kind) && !OTHER_TYPES.contains(kind)) {
        return reply.with_error_code(ErrorCode::UnsupportedVersion.code());
    }
    // Version 0 lists client metrics only.
    let is_wanted = |kind| version > 0 && (types.is_empty() || types.contains(&kind));
    let listed = |kind, name: String| {
        ConfigResource::default().with_resource_type(kind).with_resource_name(text(name))
    };
    let image = &node.catalog.read().image;
    if is_wanted(BROKER) {
        let active = image.brokers().keys().filter(|id| image.is_active(**id));
        reply.config_resources.extend(active.map(|id| listed(BROKER, id.to_string())));
    }
    if is_wanted(GROUP) {
        reply.config_resources.extend(image.group_settings().keys().map(|name| listed(GROUP, name.clone())));
    }
    if is_wanted(TOPIC) {
        reply.config_resources.extend(image.topics().map(|topic| listed(TOPIC, topic.name.to_string())));
    }
    reply
}
