//! Ordinary requests, for tests to send as they are or to change first. Each encodes at every version.

use bytes::Bytes;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use tidelog_wire::batch::OwnedBatch;
use uuid::Uuid;

pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
pub const TOPIC_RESOURCE: i8 = 2;
pub const BROKER_RESOURCE: i8 = 4;
pub const TIMEOUT_MS: i32 = 60_000;

/// Older versions of a request use the name, and newer ones the id.
#[derive(Clone, Debug)]
pub struct Topic {
    pub name: TopicName,
    pub id: Uuid,
}

pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

pub fn metadata(topics: &[&str]) -> MetadataRequest {
    let topics = topics.iter().map(|name| MetadataRequestTopic::default().with_name(Some(text(name))));
    MetadataRequest::default().with_topics(Some(topics.collect()))
}

/// Each setting is `key=value`.
pub fn create_topic(name: &str, partitions: i32, replicas: i16, settings: &[&str]) -> CreateTopicsRequest {
    let settings = settings.iter().map(|setting| {
        let (key, value) = setting.split_once('=').unwrap();
        CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
    });
    let topic = CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(partitions)
        .with_replication_factor(replicas)
        .with_configs(settings.collect());
    CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS)
}

pub fn describe_settings(kind: i8, name: &str) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    DescribeConfigsRequest::default().with_resources(vec![resource.with_configuration_keys(None)])
}

/// A value of `None` removes the setting.
pub fn alter_setting(kind: i8, name: &str, key: &str, value: Option<&str>) -> IncrementalAlterConfigsRequest {
    let change = AlterableConfig::default()
        .with_name(text(key))
        .with_config_operation(value.is_none().into())
        .with_value(value.map(text));
    let resource = AlterConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource.with_configs(vec![change])])
}

/// For a client id. A rate of `None` removes the quota.
pub fn set_quota(client_id: &str, key: &str, rate: Option<f64>) -> AlterClientQuotasRequest {
    use alter_client_quotas_request::{EntityData, EntryData, OpData};
    let entity =
        EntityData::default().with_entity_type(text("client-id")).with_entity_name(Some(text(client_id)));
    let edit =
        OpData::default().with_key(text(key)).with_value(rate.unwrap_or(0.0)).with_remove(rate.is_none());
    let entry = EntryData::default().with_entity(vec![entity]).with_ops(vec![edit]);
    AlterClientQuotasRequest::default().with_entries(vec![entry])
}

/// With `acks=all`.
pub fn produce(topic: &Topic, partition: i32, batch: &OwnedBatch) -> ProduceRequest {
    produce_bytes(topic, partition, Some(batch.to_vec().into()))
}

pub fn produce_bytes(topic: &Topic, partition: i32, records: Option<Bytes>) -> ProduceRequest {
    let data = TopicProduceData::default()
        .with_name(topic.name.clone())
        .with_topic_id(topic.id)
        .with_partition_data(vec![
            PartitionProduceData::default().with_index(partition).with_records(records),
        ]);
    ProduceRequest::default().with_acks(-1).with_timeout_ms(TIMEOUT_MS).with_topic_data(vec![data])
}

/// From each `(partition, offset)`, with no limits, wait or session.
pub fn fetch(topic: &Topic, places: &[(i32, i64)]) -> FetchRequest {
    let partitions = places.iter().map(|&(partition, offset)| {
        FetchPartition::default()
            .with_partition(partition)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(i32::MAX)
    });
    let wanted = FetchTopic::default().with_topic(topic.name.clone()).with_topic_id(topic.id);
    FetchRequest::default().with_min_bytes(1).with_topics(vec![wanted.with_partitions(partitions.collect())])
}

pub fn list_offset(topic: &Topic, partition: i32, timestamp: i64) -> ListOffsetsRequest {
    let wanted = ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(timestamp);
    let topic = ListOffsetsTopic::default().with_name(topic.name.clone()).with_partitions(vec![wanted]);
    ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![topic])
}

pub fn end_of_epoch(topic: &Topic, partition: i32, epoch: i32) -> OffsetForLeaderEpochRequest {
    let wanted = OffsetForLeaderPartition::default().with_partition(partition).with_leader_epoch(epoch);
    let topic = OffsetForLeaderTopic::default().with_topic(topic.name.clone()).with_partitions(vec![wanted]);
    OffsetForLeaderEpochRequest::default().with_topics(vec![topic])
}

pub fn delete_records(topic: &Topic, partition: i32, before: i64) -> DeleteRecordsRequest {
    let wanted = DeleteRecordsPartition::default().with_partition_index(partition).with_offset(before);
    let topic = DeleteRecordsTopic::default().with_name(topic.name.clone()).with_partitions(vec![wanted]);
    DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS)
}

/// From outside the group, with generation -1.
pub fn commit(group: &str, topic: &Topic, partition: i32, offset: i64) -> OffsetCommitRequest {
    let place =
        OffsetCommitRequestPartition::default().with_partition_index(partition).with_committed_offset(offset);
    let topic =
        OffsetCommitRequestTopic::default().with_name(topic.name.clone()).with_partitions(vec![place]);
    OffsetCommitRequest::default().with_group_id(text(group)).with_topics(vec![topic])
}

/// Up to version 7, after which a request names many groups.
pub fn fetch_commits(group: &str, topic: &Topic, partitions: &[i32]) -> OffsetFetchRequest {
    let topic = OffsetFetchRequestTopic::default()
        .with_name(topic.name.clone())
        .with_partition_indexes(partitions.into());
    OffsetFetchRequest::default().with_group_id(text(group)).with_topics(Some(vec![topic]))
}
