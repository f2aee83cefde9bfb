use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};
use tidelog_coordinator::Origin;

use super::fields::{code, drop_repeats};
use crate::groups;
use crate::node::Node;

pub async fn handle(
    node: &Node,
    origin: Origin<'_>,
    mut request: DeleteGroupsRequest,
) -> DeleteGroupsResponse {
    drop_repeats(&mut request.groups_names, Clone::clone);
    let mut reply = DeleteGroupsResponse::default();
    for id in request.groups_names {
        let deleting = groups::ask(node, &id, |turn| {
            turn.check_writable()?;
            turn.shard.delete_group(turn.now, &id, origin.actor(""), turn.effects)
        });
        let error_code = code(&deleting.await.flatten());
        reply.results.push(DeletableGroupResult::default().with_group_id(id).with_error_code(error_code));
    }
    reply
}
