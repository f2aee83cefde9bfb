use std::sync::Arc;

use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use tidelog_access::{On, Operation};
use tidelog_cluster::Topic;
use tidelog_coordinator::{CommitRequest, Committed};
use tidelog_wire::frame::Request;
use tidelog_wire::{ErrorCode, LeaderEpoch, Offset};
use tokio::time::Instant;

use super::fields::{code, identity, text};
use super::pending::{Pending, Reply};
use super::{Caller, Demand};
use crate::connection::Close;
use crate::node::Node;
use crate::{clock, groups};

pub async fn handle(caller: &Caller<'_>, request: &Request) -> Result<Pending, Close> {
    let (node, to, client_id) = (caller.node, request.reply_to, request.client_id());
    let request: OffsetCommitRequest = request.decode()?;
    let rights = caller.rights();
    let of_group = rights.demand(Operation::Read, On::Group(&request.group_id));
    let at_ms = clock::wall_ms();
    let expires_ms =
        (request.retention_time_ms != -1).then(|| at_ms.saturating_add(request.retention_time_ms));

    let (mut reply, mut offsets, mut partitions) = (OffsetCommitResponse::default(), Vec::new(), 0);
    for topic in request.topics.iter().filter(|topic| !topic.partitions.is_empty()) {
        let catalog = node.catalog.read();
        let found = of_group
            .and_then(|()| rights.topic(Operation::Read, catalog.topic_named(&topic.name), &topic.name));
        let answers = topic.partitions.iter().map(|wanted| {
            let offered = Offered {
                partition: wanted.partition_index,
                offset: wanted.committed_offset,
                leader_epoch: wanted.committed_leader_epoch,
                metadata: wanted.committed_metadata.as_deref(),
            };
            let accepted = found
                .and_then(|topic| offered.check(node, topic, (at_ms, expires_ms)))
                .map(|it| offsets.push(it));
            OffsetCommitResponsePartition::default()
                .with_partition_index(wanted.partition_index)
                .with_error_code(code(&accepted))
        });
        let answer = OffsetCommitResponseTopic::default().with_name(text(topic.name.as_str()));
        reply.topics.push(answer.with_partitions(answers.collect()));
        partitions += 1 + topic.partitions.len();
    }

    let mut waits = Vec::new();
    if reply.topics.iter().flat_map(|topic| &topic.partitions).any(|it| reaches_coordinator(it.error_code)) {
        let (group, generation) = (&**request.group_id, request.generation_id_or_member_epoch);
        let commit = CommitRequest {
            group,
            identity: identity(&request.member_id, &request.group_instance_id),
            origin: caller.origin(&client_id),
            generation,
            offsets,
        };
        let step = groups::on_group(node, group, |turn| {
            turn.check_writable()?;
            if to.version < 9 && turn.shard.has_epochs(group, commit.identity.member_id) {
                return Err(ErrorCode::UnsupportedVersion);
            }
            turn.shard.commit(turn.now, commit, &node.catalog, turn.effects)
        });
        match step.await.and_then(|step| step.answer.map(|()| step.written)) {
            Ok(written) => waits.push(((0, 0), written)),
            Err(ErrorCode::GroupIdNotFound) if to.version < 9 => {
                fail(&mut reply, ErrorCode::IllegalGeneration)
            }
            Err(code) => fail(&mut reply, code),
        }
    }
    let deadline = Instant::now() + node.config.commit_timeout;
    Ok(Pending { deadline, to, reply: Reply::Commit(reply), waits, partitions })
}

/// One partition of a request, in a transaction or not.
pub(super) struct Offered<'a> {
    pub partition: i32,
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: Option<&'a str>,
}

impl Offered<'_> {
    pub fn check(
        self,
        node: &Node,
        topic: &Topic,
        (at_ms, expires_ms): (i64, Option<i64>),
    ) -> Result<(Arc<str>, i32, Committed), ErrorCode> {
        topic.partition(self.partition).ok_or(ErrorCode::UnknownTopicOrPartition)?;
        let metadata = self.metadata.unwrap_or_default().to_owned();
        if is_too_long(&metadata, node.config.max_commit_note_bytes) {
            return Err(ErrorCode::OffsetMetadataTooLarge);
        }
        let (offset, leader_epoch) = (Offset(self.offset), LeaderEpoch(self.leader_epoch));
        let committed =
            Committed { offset, leader_epoch, metadata, at_ms, expires_ms, topic_id: Some(topic.id) };
        Ok((topic.name.clone(), self.partition, committed))
    }
}

/// Whether a partition with this code so far shares the coordinator's answer.
pub(super) fn reaches_coordinator(code: i16) -> bool {
    code == 0 || code == ErrorCode::OffsetMetadataTooLarge.code()
}

/// Despite the setting's name, Kafka counts Java's characters. The bytes must still fit the stored record.
fn is_too_long(note: &str, limit: usize) -> bool {
    note.len() > limit && (note.len() > i16::MAX as usize || note.encode_utf16().count() > limit)
}

/// Fails every partition that got as far as the coordinator.
pub(super) fn fail(reply: &mut OffsetCommitResponse, code: ErrorCode) {
    let answers = reply.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
    let known = answers.filter(|answer| reaches_coordinator(answer.error_code));
    known.for_each(|answer| answer.error_code = code.code());
}
