use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::fields::{code, identity, named_group};
use crate::groups;
use crate::node::Node;

/// A heartbeat's answer promises nothing durable, so it does not wait for the shard's writes.
pub async fn handle(node: &Node, request: HeartbeatRequest) -> HeartbeatResponse {
    let member = identity(&request.member_id, &request.group_instance_id);
    let beat = async {
        let group = named_group(&request.group_id)?;
        groups::on_group(node, group, |turn| {
            turn.shard.heartbeat(turn.now, group, member, request.generation_id)
        })
        .await?
        .answer
    };
    HeartbeatResponse::default().with_error_code(code(&beat.await))
}
