use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};
use tidelog_cluster::Image;
use tidelog_wire::{BrokerId, ErrorCode, kafka_uuid};

use super::Caller;
use super::fields::{CLUSTER_OPERATIONS, broker, operations, text};
use crate::node::Node;

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

/// The broker that clients are told is the controller. Any would do, since each passes commands on.
pub(super) fn admin_broker(node: &Node, image: &Image) -> Option<BrokerId> {
    node.control
        .controller()
        .into_iter()
        .chain([node.id])
        .chain(image.brokers().keys().copied())
        .find(|id| image.is_active(*id))
}

pub fn handle(
    caller: &Caller<'_>,
    request: &DescribeClusterRequest,
    version: i16,
) -> DescribeClusterResponse {
    let reply = DescribeClusterResponse::default();
    if request.endpoint_type != BROKERS {
        let known = request.endpoint_type == CONTROLLERS && version > 0;
        let code = if known { ErrorCode::MismatchedEndpointType } else { ErrorCode::UnsupportedEndpointType };
        return reply
            .with_error_code(code.code())
            .with_error_message(Some(text("This endpoint is a broker's.")));
    }
    let catalog = caller.node.catalog.read();
    let listed = catalog
        .image
        .brokers()
        .iter()
        .filter(|(_, found)| found.is_active() || request.include_fenced_brokers);
    let brokers = listed.filter_map(|(id, found)| {
        let endpoint = found.endpoint(caller.listener)?;
        let described = DescribeClusterBroker::default()
            .with_broker_id(broker(Some(*id)))
            .with_is_fenced(!found.is_active());
        Some(
            described
                .with_host(text(&endpoint.host))
                .with_port(endpoint.port.into())
                .with_rack(found.rack.as_ref().map(text)),
        )
    });
    reply
        .with_cluster_id(text(catalog.image.cluster_id().map(kafka_uuid).unwrap_or_default()))
        .with_controller_id(broker(admin_broker(caller.node, &catalog.image)))
        .with_brokers(brokers.collect())
        .with_cluster_authorized_operations(operations(
            request.include_cluster_authorized_operations,
            CLUSTER_OPERATIONS,
        ))
}
