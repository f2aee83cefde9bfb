//! Many groups on one topic, each with a member, played over one connection.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::{BufMut, Bytes};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    FindCoordinatorRequest, GroupId, JoinGroupRequest, ListOffsetsRequest, OffsetCommitRequest,
    ProduceRequest, SyncGroupRequest, TopicName,
};
use kafka_protocol::protocol::StrBytes;
use xtask::clock::now_ms;
use xtask::process::wait_for;

use super::service::PATIENCE;
use crate::diff::batch::Batch;
use crate::diff::connection::Connection;

pub const TOPIC: &str = "events";
pub const PARTITIONS: i32 = 100;
const RECORDS_PER_BATCH: i64 = 10;
/// Each partition gets a batch in each step, and each group commits once in so many: every 5 s, as clients do.
const STEP: Duration = Duration::from_millis(200);
const STEPS_PER_COMMIT: usize = 25;
const FIRST_BATCHES: i64 = 500;
/// Members send no heartbeats, so they ask for the longest session that brokers allow.
const SESSION_MS: i32 = 1_800_000;

pub struct Crowd {
    connection: Connection,
    /// Each group's name, member and generation.
    members: Vec<(GroupId, StrBytes, i32)>,
    end: i64,
}

fn topic() -> TopicName {
    StrBytes::from_static_str(TOPIC).into()
}

/// A subscription to the topic, or an assignment of its partitions.
fn consumer_bytes(with_partitions: bool) -> Bytes {
    let mut bytes = vec![0, 0, 0, 0, 0, 1, 0, TOPIC.len() as u8];
    bytes.extend(TOPIC.as_bytes());
    if with_partitions {
        std::iter::once(PARTITIONS).chain(0..PARTITIONS).for_each(|number| bytes.put_i32(number));
    }
    bytes.put_i32(-1);
    bytes.into()
}

impl Crowd {
    /// The topic must exist.
    pub fn gather(address: SocketAddr, groups: usize) -> Result<Crowd> {
        let mut crowd = Crowd { connection: Connection::open(address)?, members: Vec::new(), end: 0 };
        let ends = (0..PARTITIONS)
            .map(|index| ListOffsetsPartition::default().with_partition_index(index).with_timestamp(-1));
        let ends = ListOffsetsTopic::default().with_name(topic()).with_partitions(ends.collect());
        let ends = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![ends]);
        wait_for("the partitions to have leaders", PATIENCE, || {
            let reply = crowd.connection.call(5, &ends)?;
            Ok(reply.topics[0].partitions.iter().all(|it| it.error_code == 0).then_some(()))
        })?;
        (0..FIRST_BATCHES).try_for_each(|_| crowd.produce(RECORDS_PER_BATCH))?;
        crowd.connection.call(3, &FindCoordinatorRequest::default().with_key("group".into()))?;
        for place in 0..groups {
            let group = GroupId(format!("group-{place:04}").into());
            let protocol = JoinGroupRequestProtocol::default()
                .with_name("range".into())
                .with_metadata(consumer_bytes(false));
            let join = JoinGroupRequest::default()
                .with_group_id(group.clone())
                .with_session_timeout_ms(SESSION_MS)
                .with_rebalance_timeout_ms(SESSION_MS)
                .with_protocol_type("consumer".into())
                .with_protocols(vec![protocol]);
            let joined = wait_for("a coordinator", PATIENCE, || {
                Ok(Some(crowd.connection.call(3, &join)?).filter(|reply| reply.error_code == 0))
            })?;
            let assignment = SyncGroupRequestAssignment::default()
                .with_member_id(joined.member_id.clone())
                .with_assignment(consumer_bytes(true));
            let sync = SyncGroupRequest::default()
                .with_group_id(group.clone())
                .with_member_id(joined.member_id.clone())
                .with_generation_id(joined.generation_id)
                .with_assignments(vec![assignment]);
            ensure!(crowd.connection.call(2, &sync)?.error_code == 0, "a group was not assigned");
            crowd.members.push((group, joined.member_id, joined.generation_id));
            crowd.commit(place)?;
        }
        Ok(crowd)
    }

    /// Records arrive and every commit moves.
    pub fn work(&mut self, length: Duration) -> Result<()> {
        let start = Instant::now();
        for step in (0..).take_while(|_| start.elapsed() < length) {
            self.produce(RECORDS_PER_BATCH)?;
            let due = (step as usize % STEPS_PER_COMMIT..self.members.len()).step_by(STEPS_PER_COMMIT);
            due.into_iter().try_for_each(|place| self.commit(place))?;
            thread::sleep((STEP * (step + 1)).saturating_sub(start.elapsed()));
        }
        Ok(())
    }

    fn produce(&mut self, records: i64) -> Result<()> {
        let batch = Bytes::from(Batch::at(&vec![now_ms(); records as usize]).encode());
        let partition =
            |index| PartitionProduceData::default().with_index(index).with_records(Some(batch.clone()));
        let data = TopicProduceData::default()
            .with_name(topic())
            .with_partition_data((0..PARTITIONS).map(partition).collect());
        let request =
            ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![data]);
        let reply = self.connection.call(9, &request)?;
        ensure!(
            reply.responses[0].partition_responses.iter().all(|it| it.error_code == 0),
            "records were refused"
        );
        self.end += records;
        Ok(())
    }

    /// No two groups stand at the same offset. One in ten is thousands of records behind, and the others close.
    fn commit(&mut self, place: usize) -> Result<()> {
        let (group, member, generation) = self.members[place].clone();
        let offset = self.end - place as i64 - if place.is_multiple_of(10) { 3500 } else { 1 };
        let partition = |index| {
            OffsetCommitRequestPartition::default().with_partition_index(index).with_committed_offset(offset)
        };
        let commits = OffsetCommitRequestTopic::default()
            .with_name(topic())
            .with_partitions((0..PARTITIONS).map(partition).collect());
        let request = OffsetCommitRequest::default()
            .with_group_id(group)
            .with_member_id(member)
            .with_generation_id_or_member_epoch(generation)
            .with_topics(vec![commits]);
        let reply = self.connection.call(7, &request)?;
        ensure!(reply.topics[0].partitions.iter().all(|it| it.error_code == 0), "a commit was refused");
        Ok(())
    }
}
