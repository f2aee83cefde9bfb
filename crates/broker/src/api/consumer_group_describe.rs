use kafka_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};
use tidelog_coordinator::{AssignedTopic, ConsumerDescription, ConsumerMember};
use tidelog_wire::Refusal;

use super::fields::{GROUP_OPERATIONS, drop_repeats, named_group, operations, text};
use crate::groups;
use crate::node::Node;

pub async fn handle(node: &Node, mut request: ConsumerGroupDescribeRequest) -> ConsumerGroupDescribeResponse {
    drop_repeats(&mut request.group_ids, Clone::clone);
    let allowed = operations(request.include_authorized_operations, GROUP_OPERATIONS);
    let mut reply = ConsumerGroupDescribeResponse::default();
    for id in request.group_ids {
        let described = describe(node, &id).await;
        let answer = DescribedGroup::default().with_group_id(id);
        reply.groups.push(match described {
            Err(refusal) => {
                answer.with_error_code(refusal.code.code()).with_error_message(Some(text(refusal.message)))
            }
            Ok(group) => answer
                .with_group_state(text(group.state.name()))
                .with_group_epoch(group.epoch)
                .with_assignment_epoch(group.assignment_epoch)
                .with_assignor_name(text(group.assignor.name()))
                .with_members(group.members.into_iter().map(member).collect())
                .with_authorized_operations(allowed),
        });
    }
    reply
}

async fn describe(node: &Node, group: &str) -> Result<ConsumerDescription, Refusal> {
    groups::ask(node, named_group(group)?, |turn| turn.shard.describe_consumers(group)).await?
}

fn member(member: ConsumerMember) -> Member {
    Member::default()
        .with_member_id(text(&*member.id))
        .with_instance_id(member.instance_id.map(text))
        .with_rack_id(member.rack.map(text))
        .with_member_epoch(member.epoch)
        .with_client_id(text(member.client_id))
        .with_client_host(text(member.client_host))
        .with_subscribed_topic_names(member.topics.iter().map(|name| text(&**name)).collect())
        .with_subscribed_topic_regex(Some(text(member.pattern.as_deref().unwrap_or_default())))
        .with_assignment(assignment(member.assigned))
        .with_target_assignment(assignment(member.target))
        .with_member_type((!member.is_classic).into())
}

fn assignment(topics: Vec<AssignedTopic>) -> Assignment {
    let topic = |AssignedTopic { id, name, partitions }| {
        TopicPartitions::default()
            .with_topic_id(id.0)
            .with_topic_name(text(&*name))
            .with_partitions(partitions)
    };
    Assignment::default().with_topic_partitions(topics.into_iter().map(topic).collect())
}
