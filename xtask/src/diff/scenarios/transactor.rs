//! A transactional producer, and the requests that it sends.

use anyhow::Result;
use kafka_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use xtask::process::wait_for;

use super::setup::Topic;
use super::{produce, text};
use crate::diff::batch::{Batch, TRANSACTIONAL};
use crate::diff::connection::REPLY_TIMEOUT;
use crate::diff::session::Session;

const TIMEOUT_MS: i32 = 600_000;

#[derive(Clone)]
pub struct Transactor {
    pub name: String,
    pub id: i64,
    pub epoch: i16,
    pub sequence: i32,
}

impl Transactor {
    /// Kafka creates and loads its topic when it is first asked for a coordinator.
    pub fn start(s: &mut Session, stem: &str) -> Result<Self> {
        let mut new = Self { name: s.name(stem), id: -1, epoch: -1, sequence: 0 };
        let find = FindCoordinatorRequest::default().with_key_type(1).with_key(text(&new.name));
        let given = wait_for("a transactional producer's id", 4 * REPLY_TIMEOUT, || {
            s.quietly(3, &find)?;
            Ok(Some(s.quietly(4, &new.init_request())?).filter(|reply| reply.error_code == 0))
        })?;
        (new.id, new.epoch) = (given.producer_id.0, given.producer_epoch);
        Ok(new)
    }

    pub fn in_epoch(&self, epoch: i16) -> Self {
        Self { epoch, ..self.clone() }
    }

    pub fn init_request(&self) -> InitProducerIdRequest {
        let request = InitProducerIdRequest::default().with_transactional_id(Some(text(&self.name)));
        request.with_transaction_timeout_ms(TIMEOUT_MS)
    }

    pub fn add_request(&self, s: &Session, topic: &Topic, partitions: &[i32]) -> AddPartitionsToTxnRequest {
        let topics = vec![
            AddPartitionsToTxnTopic::default()
                .with_name(text(&topic.name))
                .with_partitions(partitions.into()),
        ];
        let request = AddPartitionsToTxnRequest::default();
        if s.version(ApiKey::AddPartitionsToTxn) >= 4 {
            let only = AddPartitionsToTxnTransaction::default().with_transactional_id(text(&self.name));
            let only = only.with_producer_id(self.id.into()).with_producer_epoch(self.epoch);
            return request.with_transactions(vec![only.with_topics(topics)]);
        }
        let request =
            request.with_v3_and_below_transactional_id(text(&self.name)).with_v3_and_below_topics(topics);
        request.with_v3_and_below_producer_id(self.id.into()).with_v3_and_below_producer_epoch(self.epoch)
    }

    pub fn add(&self, s: &mut Session, label: &str, topic: &Topic, partitions: &[i32]) -> Result<()> {
        s.call(label, &self.add_request(s, topic, partitions)).map(drop)
    }

    pub fn add_group(&self, s: &mut Session, label: &str, group: &str) -> Result<()> {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(text(&self.name))
            .with_group_id(text(group));
        s.call(label, &request.with_producer_id(self.id.into()).with_producer_epoch(self.epoch)).map(drop)
    }

    /// Two records to partition 0.
    pub fn write_request(&self, topic: &Topic) -> ProduceRequest {
        let batch =
            Batch { flags: TRANSACTIONAL, ..Batch::of(2).sent_by(self.id, self.epoch, self.sequence) };
        produce::request(topic, 0, batch.encode()).with_transactional_id(Some(text(&self.name)))
    }

    pub fn write(&mut self, s: &mut Session, label: &str, topic: &Topic) -> Result<()> {
        let reply = s.call(label, &self.write_request(topic))?;
        let mut answers = reply.responses.iter().flat_map(|topic| &topic.partition_responses);
        self.sequence += if answers.all(|answer| answer.error_code == 0) { 2 } else { 0 };
        Ok(())
    }

    pub fn add_and_write(&mut self, s: &mut Session, topic: &Topic) -> Result<()> {
        self.add(s, "add", topic, &[0])?;
        self.write(s, "write", topic)
    }

    pub fn commit_request(
        &self,
        group: &str,
        topic: &Topic,
        offsets: &[(i32, i64)],
    ) -> TxnOffsetCommitRequest {
        let places = offsets.iter().map(|&(partition, offset)| {
            TxnOffsetCommitRequestPartition::default()
                .with_partition_index(partition)
                .with_committed_offset(offset)
        });
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(text(&topic.name))
            .with_partitions(places.collect());
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(text(&self.name))
            .with_topics(vec![topic]);
        request.with_producer_id(self.id.into()).with_producer_epoch(self.epoch).with_group_id(text(group))
    }

    /// Takes on the epoch that the reply gives, if any.
    pub fn end(&mut self, s: &mut Session, label: &str, commits: bool) -> Result<()> {
        let request =
            EndTxnRequest::default().with_transactional_id(text(&self.name)).with_committed(commits);
        let reply =
            s.call(label, &request.with_producer_id(self.id.into()).with_producer_epoch(self.epoch))?;
        if reply.error_code == 0 && reply.producer_id.0 >= 0 {
            (self.id, self.epoch, self.sequence) = (reply.producer_id.0, reply.producer_epoch, 0);
        }
        self.await_markers(s)
    }

    /// Kafka answers before it writes them.
    fn await_markers(&self, s: &mut Session) -> Result<()> {
        wait_for("a transaction's markers", REPLY_TIMEOUT, || {
            let states = s.quietly(0, &self.describe_request())?.transaction_states;
            Ok(states.iter().all(|it| !it.transaction_state.starts_with("Prepare")).then_some(()))
        })
    }

    pub fn describe_request(&self) -> DescribeTransactionsRequest {
        DescribeTransactionsRequest::default().with_transactional_ids(vec![text(&self.name)])
    }

    pub fn describe(&self, s: &mut Session) -> Result<()> {
        s.call("describe", &self.describe_request()).map(drop)
    }
}
