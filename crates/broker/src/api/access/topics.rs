//! The rights that requests about topics need.

use kafka_protocol::messages::*;
use tidelog_access::Operation::*;
use tidelog_access::{On, Rights};
use tidelog_wire::ErrorCode;

use super::{Demand, Ruling, denial};

pub(super) fn create_topics(
    rights: Rights,
    request: &mut CreateTopicsRequest,
    _: i16,
) -> Ruling<CreateTopicsResponse> {
    let may_create_any = rights.may(Create, On::Cluster);
    let ruling = Ruling::each(
        &mut request.topics,
        |it| if may_create_any { Ok(()) } else { rights.demand(Create, On::Topic(&it.name)) },
        |reply: &mut CreateTopicsResponse, it, code| {
            let result = create_topics_response::CreatableTopicResult::default().with_name(it.name);
            reply.topics.push(result.with_error_code(code).with_error_message(denial()));
        },
    );
    ruling.and(move |reply| {
        let created = reply.topics.iter_mut().filter(|it| it.error_code == 0);
        for topic in created.filter(|it| !rights.may(DescribeConfigs, On::Topic(&it.name))) {
            (topic.num_partitions, topic.replication_factor, topic.configs) = (-1, -1, Some(Vec::new()));
            topic.topic_config_error_code = ErrorCode::TopicAuthorizationFailed.code();
        }
    })
}

pub(super) fn create_partitions(
    rights: Rights,
    request: &mut CreatePartitionsRequest,
    _: i16,
) -> Ruling<CreatePartitionsResponse> {
    Ruling::each(
        &mut request.topics,
        |it| rights.demand(Alter, On::Topic(&it.name)),
        |reply: &mut CreatePartitionsResponse, it, code| {
            let result =
                create_partitions_response::CreatePartitionsTopicResult::default().with_name(it.name);
            reply.results.push(result.with_error_code(code).with_error_message(None));
        },
    )
}

pub(super) fn delete_records(
    rights: Rights,
    request: &mut DeleteRecordsRequest,
    _: i16,
) -> Ruling<DeleteRecordsResponse> {
    use delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
    Ruling::each(
        &mut request.topics,
        |it| rights.demand(Delete, On::Topic(&it.name)),
        |reply: &mut DeleteRecordsResponse, topic, code| {
            let refused =
                DeleteRecordsPartitionResult::default().with_error_code(code).with_low_watermark(-1);
            let partitions =
                topic.partitions.iter().map(|it| refused.clone().with_partition_index(it.partition_index));
            reply.topics.push(
                DeleteRecordsTopicResult::default()
                    .with_partitions(partitions.collect())
                    .with_name(topic.name),
            );
        },
    )
}

pub(super) fn list_offsets(
    rights: Rights,
    request: &mut ListOffsetsRequest,
    _: i16,
) -> Ruling<ListOffsetsResponse> {
    use list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
    Ruling::each(
        &mut request.topics,
        |it| rights.demand(Describe, On::Topic(&it.name)),
        |reply: &mut ListOffsetsResponse, topic, code| {
            let refused = ListOffsetsPartitionResponse::default().with_error_code(code);
            let partitions =
                topic.partitions.iter().map(|it| refused.clone().with_partition_index(it.partition_index));
            reply.topics.push(
                ListOffsetsTopicResponse::default()
                    .with_partitions(partitions.collect())
                    .with_name(topic.name),
            );
        },
    )
}

pub(super) fn offset_for_leader_epoch(
    rights: Rights,
    request: &mut OffsetForLeaderEpochRequest,
    _: i16,
) -> Ruling<OffsetForLeaderEpochResponse> {
    use offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
    if rights.may(ClusterAction, On::Cluster) {
        return Ruling::Allow;
    }
    Ruling::each(
        &mut request.topics,
        |it| rights.demand(Describe, On::Topic(&it.topic)),
        |reply: &mut OffsetForLeaderEpochResponse, topic, code| {
            let refused = EpochEndOffset::default().with_error_code(code);
            let partitions = topic.partitions.iter().map(|it| refused.clone().with_partition(it.partition));
            reply.topics.push(
                OffsetForLeaderTopicResult::default()
                    .with_partitions(partitions.collect())
                    .with_topic(topic.topic),
            );
        },
    )
}

pub(super) fn describe_producers(
    rights: Rights,
    request: &mut DescribeProducersRequest,
    _: i16,
) -> Ruling<DescribeProducersResponse> {
    use describe_producers_response::{PartitionResponse, TopicResponse};
    Ruling::each(
        &mut request.topics,
        |it| rights.demand(Read, On::Topic(&it.name)),
        |reply: &mut DescribeProducersResponse, topic, code| {
            let refused = PartitionResponse::default().with_error_code(code).with_error_message(denial());
            let partitions =
                topic.partition_indexes.iter().map(|it| refused.clone().with_partition_index(*it));
            reply
                .topics
                .push(TopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name));
        },
    )
}
