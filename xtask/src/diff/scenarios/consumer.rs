//! A member of a consumer group (KIP-848), which does only what its scenario tells it to.

use anyhow::Result;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
    OffsetCommitRequest,
};

use super::setup::Topic;
use super::{commits, text};
use crate::diff::session::Session;

#[derive(Clone)]
pub struct Consumer {
    pub group: String,
    /// Its member id. Ranges go by the order of these, so both brokers assign alike.
    pub name: &'static str,
    pub instance: Option<&'static str>,
    pub epoch: i32,
    pub topics: Vec<String>,
    /// What it was last told to have.
    pub assigned: Vec<TopicPartitions>,
}

impl Consumer {
    pub fn new(s: &Session, name: &'static str, topic: &Topic) -> Consumer {
        let (group, topics) = (s.name("group"), vec![topic.name.clone()]);
        Consumer { group, name, instance: None, epoch: 0, topics, assigned: Vec::new() }
    }

    /// Says nothing but that it is there.
    pub fn bare_request(&self) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(&self.group))
            .with_member_id(text(self.name))
            .with_instance_id(self.instance.map(text))
            .with_member_epoch(self.epoch)
    }

    pub fn full_request(&self) -> ConsumerGroupHeartbeatRequest {
        self.bare_request()
            .with_rebalance_timeout_ms(120_000)
            .with_subscribed_topic_names(Some(self.topics.iter().map(|name| text(name)).collect()))
            .with_server_assignor(Some(text("range")))
            .with_topic_partitions(Some(self.assigned.clone()))
    }

    pub fn send(
        &mut self,
        s: &mut Session,
        doing: &str,
        request: ConsumerGroupHeartbeatRequest,
    ) -> Result<()> {
        let reply = s.call(format!("{} {doing}", self.name), &request)?;
        self.on_reply(reply);
        Ok(())
    }

    pub fn on_reply(&mut self, reply: ConsumerGroupHeartbeatResponse) {
        if reply.error_code == 0 {
            self.epoch = reply.member_epoch;
        }
        if let Some(assignment) = reply.assignment {
            let topics = assignment.topic_partitions.into_iter();
            let own = topics.map(|it| {
                TopicPartitions::default().with_topic_id(it.topic_id).with_partitions(it.partitions)
            });
            self.assigned = own.collect();
        }
    }

    pub fn join(&mut self, s: &mut Session) -> Result<()> {
        (self.epoch, self.assigned) = (0, Vec::new());
        self.send(s, "joins", self.full_request())
    }

    pub fn beat(&mut self, s: &mut Session) -> Result<()> {
        self.send(s, "beats", self.bare_request())
    }

    pub fn acknowledge(&mut self, s: &mut Session) -> Result<()> {
        self.send(s, "acknowledges", self.bare_request().with_topic_partitions(Some(self.assigned.clone())))
    }

    pub fn leave(&mut self, s: &mut Session, epoch: i32) -> Result<()> {
        self.send(s, "leaves", self.bare_request().with_member_epoch(epoch))
    }

    pub fn commit_request(&self, topic: &Topic, partition: i32) -> OffsetCommitRequest {
        commits::request(&self.group, topic, &[(partition, self.epoch.into())])
            .with_member_id(text(self.name))
            .with_generation_id_or_member_epoch(self.epoch)
    }

    pub fn describe_group(&self, s: &mut Session) -> Result<()> {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(&self.group)]);
        s.call("describe", &request).map(drop)
    }
}

/// The second joins the first, and they end up with half each.
pub fn share(s: &mut Session, first: &mut Consumer, second: &mut Consumer) -> Result<()> {
    first.join(s)?;
    second.join(s)?;
    first.beat(s)?;
    first.acknowledge(s)?;
    second.beat(s)
}
