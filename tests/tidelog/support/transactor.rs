//! A transactional producer that does one thing at a time. It writes to partition 0.

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use kafka_protocol::messages::*;
use tidelog_wire::ErrorCode;
use tidelog_wire::batch::{BatchBuilder, NewRecord};

use super::batches::{producer, record};
use super::eventually;
use super::requests::{self, Topic, text};
use super::wire::{Client, outcome};

#[derive(Clone, Copy, Debug)]
pub struct Transactor {
    pub name: &'static str,
    pub id: i64,
    pub epoch: i16,
    pub sequence: i32,
}

impl Transactor {
    pub const fn unknown(name: &'static str) -> Self {
        Self { name, id: 0x7777, epoch: 0, sequence: 0 }
    }

    pub fn start(client: &mut Client, name: &'static str, timeout_ms: i32) -> Self {
        let find = FindCoordinatorRequest::default().with_key_type(1).with_key(text(name));
        let init = InitProducerIdRequest::default().with_transactional_id(Some(text(name)));
        let init = init.with_transaction_timeout_ms(timeout_ms);
        let given = eventually("the producer has an id", || {
            client.call(3, &find);
            Some(client.ask(&init)).filter(|reply| reply.error_code == 0)
        });
        Self { name, id: given.producer_id.0, epoch: given.producer_epoch, sequence: 0 }
    }

    /// Each record is `key=value`.
    pub fn write_request(&self, topic: &Topic, records: &[&str]) -> ProduceRequest {
        let mut builder = BatchBuilder::default();
        for pair in records {
            builder.push(NewRecord { key: pair.split('=').next().map(str::as_bytes), ..record(pair) });
        }
        let batch = builder.finish_transactional(producer(self.id, self.epoch, self.sequence));
        requests::produce(topic, 0, &batch).with_transactional_id(Some(text(self.name)))
    }

    /// By the newer protocol, as is [`Self::end`].
    pub fn write(&mut self, client: &mut Client, topic: &Topic, records: &[&str]) -> Result<(), ErrorCode> {
        outcome(client.offer(&self.write_request(topic, records)).error_code)?;
        self.sequence += records.len() as i32;
        Ok(())
    }

    pub fn end(&mut self, client: &mut Client, commits: bool) -> Result<(), ErrorCode> {
        let reply = client.ask(&self.end_request(commits));
        outcome(reply.error_code)?;
        *self = Self { id: reply.producer_id.0, epoch: reply.producer_epoch, sequence: 0, ..*self };
        self.await_state(client, if commits { "CompleteCommit" } else { "CompleteAbort" });
        Ok(())
    }

    pub fn await_state(&self, client: &mut Client, state: &str) {
        let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![text(self.name)]);
        eventually(state, || {
            (client.ask(&request).transaction_states[0].transaction_state.as_str() == state).then_some(())
        });
    }

    pub fn add_request(&self, topic: &Topic) -> AddPartitionsToTxnRequest {
        let topic = AddPartitionsToTxnTopic::default().with_name(topic.name.clone()).with_partitions(vec![0]);
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(text(self.name))
            .with_v3_and_below_producer_id(self.id.into())
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic])
    }

    pub fn add_offsets_request(&self, group: &str) -> AddOffsetsToTxnRequest {
        let request = AddOffsetsToTxnRequest::default().with_transactional_id(text(self.name));
        request.with_producer_id(self.id.into()).with_producer_epoch(self.epoch).with_group_id(text(group))
    }

    pub fn commit_request(&self, group: &str, topic: &Topic, offset: i64) -> TxnOffsetCommitRequest {
        let place = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic =
            TxnOffsetCommitRequestTopic::default().with_name(topic.name.clone()).with_partitions(vec![place]);
        let request =
            TxnOffsetCommitRequest::default().with_transactional_id(text(self.name)).with_topics(vec![topic]);
        request.with_producer_id(self.id.into()).with_producer_epoch(self.epoch).with_group_id(text(group))
    }

    pub fn end_request(&self, commits: bool) -> EndTxnRequest {
        let request = EndTxnRequest::default().with_transactional_id(text(self.name)).with_committed(commits);
        request.with_producer_id(self.id.into()).with_producer_epoch(self.epoch)
    }

    /// What an operator sends to end a hung transaction.
    pub fn abort_request(&self, topic: &Topic) -> WriteTxnMarkersRequest {
        let topic =
            WritableTxnMarkerTopic::default().with_name(topic.name.clone()).with_partition_indexes(vec![0]);
        let marker =
            WritableTxnMarker::default().with_producer_id(self.id.into()).with_producer_epoch(self.epoch);
        WriteTxnMarkersRequest::default().with_markers(vec![marker.with_topics(vec![topic])])
    }
}
