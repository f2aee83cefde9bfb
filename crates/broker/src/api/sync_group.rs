use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use tidelog_coordinator::SyncRequest;
use tidelog_wire::ErrorCode;

use super::fields::{identity, named_group, text};
use crate::groups;
use crate::node::Node;

pub async fn handle(node: &Node, request: SyncGroupRequest, version: i16) -> SyncGroupResponse {
    if version >= 5 && (request.protocol_type.is_none() || request.protocol_name.is_none()) {
        return SyncGroupResponse::default().with_error_code(ErrorCode::InconsistentGroupProtocol.code());
    }
    let sync = SyncRequest {
        identity: identity(&request.member_id, &request.group_instance_id),
        generation: request.generation_id,
        protocol_type: request.protocol_type.as_deref(),
        protocol: request.protocol_name.as_deref(),
        assignments: request
            .assignments
            .iter()
            .map(|given| (&*given.member_id, &*given.assignment))
            .collect(),
    };
    let syncing = async {
        let group = named_group(&request.group_id)?;
        let parked = groups::on_group(node, group, |turn| turn.sync(group, sync)).await?.answer;
        parked.await.or(Err(ErrorCode::NotCoordinator))?.confirmed(node).await?
    };
    match syncing.await {
        Ok(synced) => SyncGroupResponse::default()
            .with_protocol_type(Some(text(synced.protocol_type)))
            .with_protocol_name(Some(text(synced.protocol)))
            .with_assignment(synced.assignment),
        Err(code) => SyncGroupResponse::default().with_error_code(code.code()),
    }
}
