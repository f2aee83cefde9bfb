use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use super::fields::{code, identity, named_group};
use crate::groups;
use crate::node::Node;

pub async fn handle(node: &Node, request: LeaveGroupRequest, version: i16) -> LeaveGroupResponse {
    let members = if version >= 3 {
        request.members
    } else {
        vec![MemberIdentity::default().with_member_id(request.member_id)]
    };
    let leaving: Vec<_> =
        members.iter().map(|member| identity(&member.member_id, &member.group_instance_id)).collect();
    let left = async {
        let group = named_group(&request.group_id)?;
        groups::ask(node, group, |turn| turn.shard.leave(turn.now, group, &leaving, turn.effects)).await
    };
    let reply = LeaveGroupResponse::default();
    match left.await {
        Err(error) => reply.with_error_code(error.code()),
        Ok(outcomes) if version < 3 => reply.with_error_code(code(&outcomes[0])),
        Ok(outcomes) => {
            let answers = members.into_iter().zip(outcomes).map(|(member, outcome)| {
                let answer = MemberResponse::default().with_error_code(code(&outcome));
                answer.with_member_id(member.member_id).with_group_instance_id(member.group_instance_id)
            });
            reply.with_members(answers.collect())
        }
    }
}
