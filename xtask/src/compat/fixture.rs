//! Sets a scene and checks the outcome with franz-go, which starts fastest, so that the client under
//! test is not its own witness.

use std::ops::Range;

use anyhow::Result;
use serde_json::{Value, json};

use super::driver::{Driver, Producer};
use super::expect::{eventually, expect_eq, expect_same};
use super::record::{Record, numbered};
use super::world::unique;

pub struct Fixture(pub Driver);

impl Fixture {
    /// Creates a topic under a fresh name, and waits until it is served.
    pub fn topic_with(&mut self, partitions: i32, configs: Value) -> Result<String> {
        let topic = unique("topic");
        self.0.tell("create_topic", json!({"topic": topic, "partitions": partitions, "configs": configs}))?;
        for partition in 0..partitions {
            self.await_range(&topic, partition, 0..0)?;
        }
        Ok(topic)
    }

    pub fn topic(&mut self, partitions: i32) -> Result<String> {
        self.topic_with(partitions, json!({}))
    }

    /// A new topic of one partition, with `count` records.
    pub fn filled_topic(&mut self, count: i64) -> Result<String> {
        let topic = self.topic(1)?;
        self.append(&topic, &numbered(0..count))?;
        Ok(topic)
    }

    pub fn append(&mut self, topic: &str, records: &[Record]) -> Result<()> {
        self.append_compressed(topic, "none", records)
    }

    pub fn append_compressed(&mut self, topic: &str, codec: &str, records: &[Record]) -> Result<()> {
        let producer = Producer { codec, idempotent: true, ..Producer::PLAIN };
        expect_same("where the records landed", &self.0.produce(topic, producer, records)?, &places(records))
    }

    pub fn range(&mut self, topic: &str, partition: i32) -> Result<Range<i64>> {
        let (start, end) = self.0.ask("offset_range", json!({"topic": topic, "partition": partition}))?;
        Ok(start..end)
    }

    pub fn await_range(&mut self, topic: &str, partition: i32, range: Range<i64>) -> Result<()> {
        eventually(|| expect_eq("the log's offsets", self.range(topic, partition)?, range.clone()))
    }

    /// Commits for a group that has no members.
    pub fn commit(&mut self, group: &str, topic: &str, partition: i32, offset: i64) -> Result<()> {
        let request = json!({"group": group, "topic": topic, "partition": partition, "offset": offset});
        // Kafka creates `__consumer_offsets` on first use, and refuses commits meanwhile.
        eventually(|| self.0.tell("commit", request.clone()))
    }

    pub fn committed(&mut self, group: &str, topic: &str, partition: i32) -> Result<Option<i64>> {
        self.0.ask("committed", json!({"group": group, "topic": topic, "partition": partition}))
    }

    pub fn await_commit(&mut self, group: &str, topic: &str, partition: i32, offset: i64) -> Result<()> {
        eventually(|| expect_eq("the commit", self.committed(group, topic, partition)?, Some(offset)))
    }
}

/// The partition and offset of each record.
pub fn places(records: &[Record]) -> Vec<(i32, i64)> {
    records.iter().map(|record| (record.partition, record.offset)).collect()
}
