//! The rights that requests about groups need.

use kafka_protocol::messages::*;
use tidelog_access::Operation::*;
use tidelog_access::{On, Rights};
use tidelog_wire::ErrorCode;

use super::{Demand, Ruling, take_denied};
use crate::api::fields::{GROUP_OPERATIONS, text};

const TRANSACTION_KEY: i8 = 1;

pub(super) fn join_group(
    rights: Rights,
    request: &mut JoinGroupRequest,
    version: i16,
) -> Ruling<JoinGroupResponse> {
    Ruling::whole(rights.demand(Read, On::Group(&request.group_id)), |code| {
        JoinGroupResponse::default().with_error_code(code).with_protocol_name((version < 7).then(|| text("")))
    })
}

pub(super) fn sync_group(
    rights: Rights,
    request: &mut SyncGroupRequest,
    _: i16,
) -> Ruling<SyncGroupResponse> {
    Ruling::whole(rights.demand(Read, On::Group(&request.group_id)), |code| {
        SyncGroupResponse::default().with_error_code(code)
    })
}

pub(super) fn heartbeat(rights: Rights, request: &mut HeartbeatRequest, _: i16) -> Ruling<HeartbeatResponse> {
    Ruling::whole(rights.demand(Read, On::Group(&request.group_id)), |code| {
        HeartbeatResponse::default().with_error_code(code)
    })
}

pub(super) fn leave_group(
    rights: Rights,
    request: &mut LeaveGroupRequest,
    _: i16,
) -> Ruling<LeaveGroupResponse> {
    Ruling::whole(rights.demand(Read, On::Group(&request.group_id)), |code| {
        LeaveGroupResponse::default().with_error_code(code)
    })
}

fn coordinated(kind: i8, key: &str) -> On<'_> {
    if kind == TRANSACTION_KEY { On::TransactionalId(key) } else { On::Group(key) }
}

pub(super) fn find_coordinator(
    rights: Rights,
    request: &mut FindCoordinatorRequest,
    version: i16,
) -> Ruling<FindCoordinatorResponse> {
    let kind = request.key_type;
    if version < 4 {
        let Err(refusal) = rights.require(Describe, coordinated(kind, &request.key)) else {
            return Ruling::Allow;
        };
        let reply = FindCoordinatorResponse::default().with_node_id((-1).into()).with_port(-1);
        return Ruling::Refuse(
            reply.with_error_code(refusal.code.code()).with_error_message(Some(text(refusal.message))),
        );
    }
    let demand = |key: &str| rights.demand(Describe, coordinated(kind, key));
    let refused =
        take_denied(&mut request.coordinator_keys, |key| demand(key)).into_iter().map(|(key, code)| {
            let nobody =
                find_coordinator_response::Coordinator::default().with_node_id((-1).into()).with_port(-1);
            nobody.with_key(key).with_error_code(code)
        });
    let refused: Vec<_> = refused.collect();
    // The handler would create the coordinators' topic.
    if request.coordinator_keys.is_empty() {
        return Ruling::Refuse(FindCoordinatorResponse::default().with_coordinators(refused));
    }
    Ruling::amend(|reply: &mut FindCoordinatorResponse| reply.coordinators.extend(refused))
}

pub(super) fn describe_groups(
    rights: Rights,
    request: &mut DescribeGroupsRequest,
    _: i16,
) -> Ruling<DescribeGroupsResponse> {
    let ruling = Ruling::each(
        &mut request.groups,
        |id| rights.demand(Describe, On::Group(id)),
        |reply: &mut DescribeGroupsResponse, id, code| {
            reply.groups.push(
                describe_groups_response::DescribedGroup::default().with_group_id(id).with_error_code(code),
            );
        },
    );
    ruling.and(move |reply| {
        for group in reply.groups.iter_mut().filter(|it| it.authorized_operations != i32::MIN) {
            group.authorized_operations = rights.among(GROUP_OPERATIONS, On::Group(&group.group_id));
        }
    })
}

pub(super) fn consumer_group_heartbeat(
    rights: Rights,
    request: &mut ConsumerGroupHeartbeatRequest,
    _: i16,
) -> Ruling<ConsumerGroupHeartbeatResponse> {
    let mut topics = request.subscribed_topic_names.iter().flatten();
    let demanded = rights
        .demand(Read, On::Group(&request.group_id))
        .and_then(|()| topics.try_for_each(|name| rights.demand(Describe, On::Topic(name))));
    Ruling::whole(demanded, |code| ConsumerGroupHeartbeatResponse::default().with_error_code(code))
}

pub(super) fn consumer_group_describe(
    rights: Rights,
    request: &mut ConsumerGroupDescribeRequest,
    _: i16,
) -> Ruling<ConsumerGroupDescribeResponse> {
    let refused = |id, code| {
        consumer_group_describe_response::DescribedGroup::default().with_group_id(id).with_error_code(code)
    };
    let ruling = Ruling::each(
        &mut request.group_ids,
        |id| rights.demand(Describe, On::Group(id)),
        move |reply: &mut ConsumerGroupDescribeResponse, id, code| reply.groups.push(refused(id, code)),
    );
    ruling.and(move |reply| {
        for group in &mut reply.groups {
            let assignments = group.members.iter().flat_map(|it| [&it.assignment, &it.target_assignment]);
            if !assignments
                .flat_map(|it| &it.topic_partitions)
                .all(|it| rights.sees(On::Topic(&it.topic_name)))
            {
                *group = refused(group.group_id.clone(), ErrorCode::TopicAuthorizationFailed.code())
                    .with_error_message(Some(text("The group reads a topic that you may not describe.")));
            } else if group.authorized_operations != i32::MIN {
                group.authorized_operations = rights.among(GROUP_OPERATIONS, On::Group(&group.group_id));
            }
        }
    })
}

pub(super) fn list_groups(rights: Rights, _: &mut ListGroupsRequest, _: i16) -> Ruling<ListGroupsResponse> {
    if rights.sees(On::Cluster) {
        return Ruling::Allow;
    }
    Ruling::amend(move |reply: &mut ListGroupsResponse| {
        reply.groups.retain(|it| rights.sees(On::Group(&it.group_id)))
    })
}

pub(super) fn delete_groups(
    rights: Rights,
    request: &mut DeleteGroupsRequest,
    _: i16,
) -> Ruling<DeleteGroupsResponse> {
    Ruling::each(
        &mut request.groups_names,
        |id| rights.demand(Delete, On::Group(id)),
        |reply: &mut DeleteGroupsResponse, id, code| {
            reply.results.push(
                delete_groups_response::DeletableGroupResult::default()
                    .with_group_id(id)
                    .with_error_code(code),
            );
        },
    )
}

pub(super) fn offset_delete(
    rights: Rights,
    request: &mut OffsetDeleteRequest,
    _: i16,
) -> Ruling<OffsetDeleteResponse> {
    use offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
    if let Err(code) = rights.demand(Delete, On::Group(&request.group_id)) {
        return Ruling::Refuse(OffsetDeleteResponse::default().with_error_code(code.code()));
    }
    Ruling::each(
        &mut request.topics,
        |it| rights.demand(Read, On::Topic(&it.name)),
        |reply: &mut OffsetDeleteResponse, topic, code| {
            let refused = OffsetDeleteResponsePartition::default().with_error_code(code);
            let partitions =
                topic.partitions.iter().map(|it| refused.clone().with_partition_index(it.partition_index));
            let topic = OffsetDeleteResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name);
            reply.topics.extend((reply.error_code == 0).then_some(topic));
        },
    )
}

/// OffsetFetch has each of its types twice, for before version 8 and since.
macro_rules! refused_commits {
    ($topic:ident, $partition:ident) => {
        |(name, indexes, code): (TopicName, Vec<i32>, i16)| {
            let refused =
                offset_fetch_response::$partition::default().with_error_code(code).with_committed_offset(-1);
            let partitions = indexes.into_iter().map(|index| refused.clone().with_partition_index(index));
            offset_fetch_response::$topic::default().with_name(name).with_partitions(partitions.collect())
        }
    };
}

pub(super) fn offset_fetch(
    rights: Rights,
    request: &mut OffsetFetchRequest,
    version: i16,
) -> Ruling<OffsetFetchResponse> {
    if version < 8 {
        return offset_fetch_of_one(rights, request, version);
    }
    let denied = take_denied(&mut request.groups, |it| rights.demand(Describe, On::Group(&it.group_id)));
    let mut hidden = std::collections::HashMap::new();
    for group in &mut request.groups {
        let topics = group
            .topics
            .iter_mut()
            .flat_map(|all| take_denied(all, |it| rights.demand(Describe, On::Topic(&it.name))));
        let topics = Vec::from_iter(topics.map(|(it, code)| (it.name, it.partition_indexes, code)));
        hidden.entry(group.group_id.clone()).or_insert(topics);
    }
    Ruling::amend(move |reply: &mut OffsetFetchResponse| {
        for group in reply.groups.iter_mut().filter(|it| it.error_code == 0) {
            group.topics.retain(|it| rights.sees(On::Topic(&it.name)));
            let hidden = hidden.remove(&group.group_id).into_iter().flatten();
            group.topics.extend(
                hidden.map(refused_commits!(OffsetFetchResponseTopics, OffsetFetchResponsePartitions)),
            );
        }
        reply.groups.extend(denied.into_iter().map(|(it, code)| {
            offset_fetch_response::OffsetFetchResponseGroup::default()
                .with_group_id(it.group_id)
                .with_error_code(code)
        }));
    })
}

fn offset_fetch_of_one(
    rights: Rights,
    request: &mut OffsetFetchRequest,
    version: i16,
) -> Ruling<OffsetFetchResponse> {
    let refused = refused_commits!(OffsetFetchResponseTopic, OffsetFetchResponsePartition);
    let of_group = rights.demand(Describe, On::Group(&request.group_id));
    let demand = |name: &str| -> Result<(), ErrorCode> {
        of_group.and_then(|()| rights.demand(Describe, On::Topic(name)))
    };
    let hidden = request.topics.iter_mut().flat_map(|all| take_denied(all, |it| demand(&it.name)));
    let hidden = Vec::from_iter(hidden.map(|(it, code)| refused((it.name, it.partition_indexes, code))));
    match of_group {
        // Version 1 has no place for an error but in the partitions.
        Err(_) if version < 2 => Ruling::Refuse(OffsetFetchResponse::default().with_topics(hidden)),
        Err(code) => Ruling::Refuse(OffsetFetchResponse::default().with_error_code(code.code())),
        Ok(()) => Ruling::amend(move |reply: &mut OffsetFetchResponse| {
            reply.topics.retain(|it| rights.sees(On::Topic(&it.name)));
            reply.topics.extend(hidden.into_iter().filter(|_| reply.error_code == 0));
        }),
    }
}
