use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};
use tidelog_coordinator::{GroupType, MemberDescription};
use tidelog_wire::ErrorCode;

use super::fields::{GROUP_OPERATIONS, drop_repeats, operations, text};
use crate::groups;
use crate::node::Node;

pub async fn handle(node: &Node, mut request: DescribeGroupsRequest, version: i16) -> DescribeGroupsResponse {
    drop_repeats(&mut request.groups, Clone::clone);
    let allowed = operations(request.include_authorized_operations, GROUP_OPERATIONS);
    let mut reply = DescribeGroupsResponse::default();
    for id in request.groups {
        let described = groups::ask(node, &id, |turn| turn.shard.describe(&id)).await;
        let answer = DescribedGroup::default().with_group_id(id);
        reply.groups.push(
            match described.map(|group| group.filter(|it| it.group_type == GroupType::Classic)) {
                Err(code) => answer.with_error_code(code.code()),
                Ok(None) if version >= 6 => answer
                    .with_group_state(text("Dead"))
                    .with_error_code(ErrorCode::GroupIdNotFound.code())
                    .with_error_message(Some(text("There is no such classic group."))),
                Ok(None) => answer.with_group_state(text("Dead")).with_authorized_operations(allowed),
                Ok(Some(group)) => answer
                    .with_group_state(text(group.state.name()))
                    .with_protocol_type(text(group.protocol_type))
                    .with_protocol_data(text(group.protocol))
                    .with_members(group.members.into_iter().map(member).collect())
                    .with_authorized_operations(allowed),
            },
        );
    }
    reply
}

fn member(member: MemberDescription) -> DescribedGroupMember {
    DescribedGroupMember::default()
        .with_member_id(text(member.id))
        .with_group_instance_id(member.instance_id.map(text))
        .with_client_id(text(member.client_id))
        .with_client_host(text(member.client_host))
        .with_member_metadata(member.metadata)
        .with_member_assignment(member.assignment)
}
