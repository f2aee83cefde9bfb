use bytes::Bytes;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use tidelog_coordinator::{JoinRequest, JoinedMember, Protocol};
use tidelog_wire::ErrorCode;
use uuid::Uuid;

use super::Caller;
use super::fields::{named_group, text};
use crate::groups;

pub async fn handle(
    caller: &Caller<'_>,
    client_id: String,
    request: JoinGroupRequest,
    version: i16,
) -> JoinGroupResponse {
    let protocols = request.protocols.iter().map(|protocol| Protocol {
        name: protocol.name.to_string(),
        metadata: Bytes::copy_from_slice(&protocol.metadata),
    });
    let join = JoinRequest {
        member_id: request.member_id.to_string(),
        instance_id: request.group_instance_id.as_deref().map(str::to_owned),
        client_id,
        client_host: caller.host.clone(),
        session_timeout_ms: request.session_timeout_ms,
        rebalance_timeout_ms: if version == 0 {
            request.session_timeout_ms
        } else {
            request.rebalance_timeout_ms
        },
        protocol_type: request.protocol_type.to_string(),
        protocols: protocols.collect(),
        can_retry_with_id: version >= 4,
        can_skip_assignment: version >= 9,
        nonce: Uuid::new_v4(),
    };
    let (node, member_id) = (caller.node, join.member_id.clone());
    let joining = async {
        let group = named_group(&request.group_id)?;
        let parked = groups::on_group(node, group, |turn| {
            turn.join(&groups::Within(&node.catalog, caller.rights()), group, join)
        })
        .await?
        .answer;
        parked.await.or(Err(ErrorCode::NotCoordinator))?.confirmed(node).await
    };
    let member = |member: JoinedMember| {
        JoinGroupResponseMember::default()
            .with_member_id(text(member.id))
            .with_group_instance_id(member.instance_id.map(text))
            .with_metadata(member.metadata)
    };
    match joining.await.unwrap_or_else(|code| Err((code, member_id))) {
        Ok(joined) => JoinGroupResponse::default()
            .with_generation_id(joined.generation)
            .with_protocol_type(Some(text(joined.protocol_type)))
            .with_protocol_name((version < 7 || !joined.protocol.is_empty()).then(|| text(joined.protocol)))
            .with_leader(text(joined.leader))
            .with_skip_assignment(joined.skip_assignment)
            .with_member_id(text(joined.member_id))
            .with_members(joined.members.into_iter().map(member).collect()),
        Err((code, member_id)) => JoinGroupResponse::default()
            .with_error_code(code.code())
            .with_protocol_name((version < 7).then(|| text("")))
            .with_member_id(text(member_id)),
    }
}
