//! Clients that follow leaders and repeat whatever is refused for the moment, as real ones do.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use bytes::Bytes;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use xtask::process::wait_for;

use super::link::{Hangup, Link, PATIENCE, Versioned, accepted, is_retriable, text};

pub fn produce_request(topic: &str, partition: i32, records: Bytes) -> ProduceRequest {
    let data = PartitionProduceData::default().with_index(partition).with_records(Some(records));
    let topic = TopicProduceData::default().with_name(text(topic)).with_partition_data(vec![data]);
    ProduceRequest::default().with_acks(-1).with_timeout_ms(5000).with_topic_data(vec![topic])
}

pub fn fetch_request(topic: &str, partition: i32, offset: i64) -> FetchRequest {
    let wanted = FetchPartition::default().with_partition(partition).with_fetch_offset(offset);
    let topic = FetchTopic::default().with_topic(text(topic));
    FetchRequest::default()
        .with_topics(vec![topic.with_partitions(vec![wanted.with_partition_max_bytes(1 << 20)])])
}

pub fn commit_request(group: &str, topic: &str, offset: i64) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default().with_name(text(topic)).with_partitions(vec![partition]);
    OffsetCommitRequest::default().with_group_id(text(group)).with_topics(vec![topic])
}

/// The addresses of a cluster's nodes, whose ids count from 1.
#[derive(Clone)]
pub struct Nodes(pub Vec<SocketAddr>);

impl Nodes {
    /// `None` if the node is down.
    fn call<R: Versioned>(&self, node: i32, request: &R) -> Result<Option<R::Response>> {
        let Some(address) = usize::try_from(node - 1).ok().and_then(|place| self.0.get(place)) else {
            return Ok(None);
        };
        match Link::open(*address).and_then(|mut link| link.call(request)) {
            Err(error) if error.is::<Hangup>() => Ok(None),
            reply => reply.map(Some),
        }
    }

    fn call_any<R: Versioned>(&self, request: &R) -> Result<Option<R::Response>> {
        self.call(fastrand::i32(1..=self.0.len() as i32), request)
    }

    /// Repeats `attempt` until it gives a code that is not retriable, which must then be success.
    pub fn insist<T>(&self, what: &str, mut attempt: impl FnMut() -> Result<Option<(i16, T)>>) -> Result<T> {
        let mut last = 0;
        let settled = wait_for(what, PATIENCE, || {
            Ok(attempt()?.inspect(|it| last = it.0).filter(|it| !is_retriable(it.0)))
        });
        let (code, answer) = settled.with_context(|| format!("the last error code was {last}"))?;
        accepted(code, what).map(|()| answer)
    }

    pub fn create_topic(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) -> Result<()> {
        let setting = |&(key, value): &(&str, &str)| {
            CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
        };
        let topic = CreatableTopic::default().with_name(text(name)).with_num_partitions(partitions);
        let topic = topic.with_replication_factor(-1).with_configs(settings.iter().map(setting).collect());
        let request = CreateTopicsRequest::default().with_topics(vec![topic]);
        self.insist("a new topic", || {
            Ok(self.call_any(&request)?.map(|reply| (reply.topics[0].error_code, ())))
        })
    }

    pub fn delete_topic(&self, name: &str) -> Result<()> {
        let request = DeleteTopicsRequest::default().with_topic_names(vec![text(name)]);
        self.insist("a deletion", || {
            Ok(self.call_any(&request)?.map(|reply| (reply.responses[0].error_code, ())))
        })
    }

    pub fn producer_id(&self) -> Result<i64> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        self.insist("a producer id", || {
            Ok(self.call_any(&request)?.map(|it| (it.error_code, it.producer_id.0)))
        })
    }

    pub fn commit(&self, group: &str, topic: &str, offset: i64) -> Result<()> {
        self.insist("a commit", || {
            let Some(found) = self.call_any(&FindCoordinatorRequest::default().with_key(text(group)))? else {
                return Ok(None);
            };
            let reply = self.call(found.node_id.0, &commit_request(group, topic, offset))?;
            Ok(reply.map(|reply| (reply.topics[0].partitions[0].error_code, ())))
        })
    }

    fn call_leader<R: Versioned>(
        &self,
        topic: &str,
        partition: i32,
        request: &R,
    ) -> Result<Option<R::Response>> {
        let topics = self.call_any(&MetadataRequest::default().with_topics(None))?.map(|reply| reply.topics);
        let found = topics.into_iter().flatten().find(|it| it.name == Some(text(topic)));
        let leader = found.and_then(|it| Some(it.partitions.get(partition as usize)?.leader_id.0));
        self.call(leader.unwrap_or(-1), request)
    }

    /// One attempt. Gives the error code and the first offset.
    pub fn offer(&self, topic: &str, partition: i32, records: Bytes) -> Result<Option<(i16, i64)>> {
        let reply = self.call_leader(topic, partition, &produce_request(topic, partition, records))?;
        Ok(reply
            .map(|reply| reply.responses[0].partition_responses[0].clone())
            .map(|it| (it.error_code, it.base_offset)))
    }

    pub fn produce(&self, topic: &str, partition: i32, records: &Bytes) -> Result<i64> {
        self.insist("a write", || self.offer(topic, partition, records.clone()))
    }

    /// One attempt.
    pub fn try_fetch(
        &self,
        topic: &str,
        partition: i32,
        offset: i64,
    ) -> Result<Option<(i16, PartitionData)>> {
        let reply = self.call_leader(topic, partition, &fetch_request(topic, partition, offset))?;
        Ok(reply
            .map(|mut reply| reply.responses.remove(0).partitions.remove(0))
            .map(|it| (it.error_code, it)))
    }

    pub fn await_in_sync(&self) -> Result<()> {
        wait_for("every replica to be in sync", PATIENCE, || {
            let topics =
                self.call_any(&MetadataRequest::default().with_topics(None))?.map(|reply| reply.topics);
            let is_whole =
                |it: &metadata_response::MetadataResponsePartition| it.isr_nodes.len() == self.0.len();
            Ok(topics
                .filter(|topics| topics.iter().flat_map(|topic| &topic.partitions).all(is_whole))
                .map(drop))
        })
    }
}
