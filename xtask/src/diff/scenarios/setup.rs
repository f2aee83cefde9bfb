//! Prepares topics and records, and waits out the delays that are no part of a broker's contract.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{
    ApiKey, CreateTopicsRequest, DescribeGroupsRequest, FindCoordinatorRequest, ListOffsetsRequest,
};
use uuid::Uuid;
use xtask::process::wait_for;

use super::{produce, text};
use crate::diff::batch::Batch;
use crate::diff::connection::Connection;
use crate::diff::session::Session;

pub const TIMEOUT_MS: i32 = 10_000;
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// Kafka creates partitions one at a time, and the cases under way may have asked for a thousand.
const SETUP_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Topic {
    pub name: String,
    pub id: Uuid,
}

impl Topic {
    pub fn unknown(s: &Session) -> Topic {
        Topic { name: s.name("unknown"), id: Uuid::from_u128(0x1234) }
    }
}

pub fn creatable(name: &str, partitions: i32, configs: &[(&str, &str)]) -> CreatableTopic {
    let config = |(key, value): &(&str, &str)| {
        CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
    };
    CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(partitions)
        .with_replication_factor(1)
        .with_configs(configs.iter().map(config).collect())
}

pub fn create_request(topics: Vec<CreatableTopic>) -> CreateTopicsRequest {
    CreateTopicsRequest::default().with_topics(topics).with_timeout_ms(TIMEOUT_MS)
}

impl Session<'_> {
    /// A topic that is ready for requests, and from which retention takes nothing.
    pub fn topic(&mut self, stem: &str, partitions: i32, configs: &[(&str, &str)]) -> Result<Topic> {
        let name = self.name(stem);
        let configs = [configs, &[("retention.ms", "-1")]].concat();
        let reply = self.quietly(7, &create_request(vec![creatable(&name, partitions, &configs)]))?;
        let created = reply.topics.iter().find(|topic| topic.error_code == 0);
        let Some(created) = created else { anyhow::bail!("creating a topic: {:?}", reply.topics) };
        self.learn_topic(&name, created.topic_id);
        self.await_partitions(&name, partitions)?;
        Ok(Topic { name, id: created.topic_id })
    }

    /// Kafka's group coordinator hears of a topic later than the rest of the broker.
    pub fn assignable_topic(&mut self, stem: &str, partitions: i32) -> Result<Topic> {
        let topic = self.topic(stem, partitions, &[])?;
        self.settle().map(|()| topic)
    }

    /// Kafka's controller answers before its broker has heard of the change.
    pub fn await_partitions(&mut self, name: &str, count: i32) -> Result<()> {
        let latest = |index| ListOffsetsPartition::default().with_partition_index(index).with_timestamp(-1);
        let topic = ListOffsetsTopic::default().with_name(text(name));
        let request = ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_topics(vec![topic.with_partitions((0..count).map(latest).collect())]);
        wait_for("a topic's partitions to be led", SETUP_TIMEOUT, || {
            let reply = self.quietly(1, &request)?;
            let mut partitions = reply.topics.iter().flat_map(|topic| &topic.partitions);
            let led = partitions.all(|partition| partition.error_code == 0);
            if !led {
                // Two dozen cases that poll without a pause would starve the broker they wait for.
                std::thread::sleep(Duration::from_millis(40));
            }
            Ok(led.then_some(()))
        })
    }

    /// Returns once every earlier change to metadata has taken effect. Changes apply in order, and a
    /// broker may apply two together, so seeing the second of two later ones is proof.
    pub fn settle(&mut self) -> Result<()> {
        for _ in 0..2 {
            // Outside this case's names, so that no listing shows it.
            let name = format!("settle-{:x}", fastrand::u64(..));
            self.quietly(7, &create_request(vec![creatable(&name, 1, &[])]))?;
            self.await_partitions(&name, 1)?;
        }
        Ok(())
    }

    pub fn append(&mut self, topic: &Topic, partition: i32, batch: &Batch) -> Result<()> {
        let reply = self.quietly(9, &produce::request(topic, partition, batch.encode()))?;
        let mut results = reply.responses.iter().flat_map(|topic| &topic.partition_responses);
        ensure!(results.all(|result| result.error_code == 0), "appending: {:?}", reply.responses);
        Ok(())
    }

    /// `value` where the API's version has the field, and otherwise what the encoder wants in its place.
    pub fn since<T: Default>(&self, api: ApiKey, version: i16, value: T) -> T {
        if self.version(api) >= version { value } else { T::default() }
    }
}

/// Kafka creates and loads its offsets topic only when first asked for a coordinator.
pub fn await_coordinator(broker: SocketAddr) -> Result<()> {
    let mut connection = Connection::open(broker)?;
    // Enough groups to reach each partition of that topic.
    let groups = (0..500).map(|number| text(&format!("group-{number}"))).collect();
    let describe = DescribeGroupsRequest::default().with_groups(groups);
    wait_for("the group coordinator", SETUP_TIMEOUT, || {
        let found = connection.call(0, &FindCoordinatorRequest::default().with_key(text("group")))?;
        let loaded = connection.call(0, &describe)?.groups.iter().all(|group| group.error_code == 0);
        Ok((found.error_code == 0 && loaded).then_some(()))
    })
}
