use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use tidelog_coordinator::{CommitRequest, Committed};
use tidelog_wire::frame::Request;
use tidelog_wire::{ErrorCode, LeaderEpoch, Offset};
use tokio::time::Instant;

use super::Caller;
use super::fields::{code, identity, text};
use super::pending::{Pending, Reply};
use crate::connection::Close;
use crate::{clock, groups};

pub async fn handle(caller: &Caller<'_>, request: &Request) -> Result<Pending, Close> {
    let (node, to, client_id) = (caller.node, request.reply_to, request.client_id());
    let request: OffsetCommitRequest = request.decode()?;
    let at_ms = clock::wall_ms();
    let expires_ms =
        (request.retention_time_ms != -1).then(|| at_ms.saturating_add(request.retention_time_ms));

    let (mut reply, mut offsets, mut partitions) = (OffsetCommitResponse::default(), Vec::new(), 0);
    for topic in request.topics.iter().filter(|topic| !topic.partitions.is_empty()) {
        let catalog = node.catalog.read();
        let answers = topic.partitions.iter().map(|wanted| {
            let accepted = catalog.topic_named(&topic.name).and_then(|topic| {
                topic.partition(wanted.partition_index).ok_or(ErrorCode::UnknownTopicOrPartition)?;
                let metadata = wanted.committed_metadata.as_deref().unwrap_or_default().to_owned();
                if is_too_long(&metadata, node.config.max_commit_note_bytes) {
                    return Err(ErrorCode::OffsetMetadataTooLarge);
                }
                let (offset, leader_epoch) =
                    (Offset(wanted.committed_offset), LeaderEpoch(wanted.committed_leader_epoch));
                let committed =
                    Committed { offset, leader_epoch, metadata, at_ms, expires_ms, topic_id: Some(topic.id) };
                offsets.push((topic.name.clone(), wanted.partition_index, committed));
                Ok(())
            });
            OffsetCommitResponsePartition::default()
                .with_partition_index(wanted.partition_index)
                .with_error_code(code(&accepted))
        });
        let answer = OffsetCommitResponseTopic::default().with_name(text(topic.name.as_str()));
        reply.topics.push(answer.with_partitions(answers.collect()));
        partitions += 1 + topic.partitions.len();
    }

    let mut waits = Vec::new();
    let known_partition = |answer: &OffsetCommitResponsePartition| {
        answer.error_code != ErrorCode::UnknownTopicOrPartition.code()
    };
    if reply.topics.iter().flat_map(|topic| &topic.partitions).any(known_partition) {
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

/// Despite the setting's name, Kafka counts Java's characters. The bytes must still fit the stored record.
fn is_too_long(note: &str, limit: usize) -> bool {
    note.len() > limit && (note.len() > i16::MAX as usize || note.encode_utf16().count() > limit)
}

/// Fails every partition that got as far as the coordinator.
pub(super) fn fail(reply: &mut OffsetCommitResponse, code: ErrorCode) {
    let answers = reply.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
    let known = answers.filter(|answer| answer.error_code != ErrorCode::UnknownTopicOrPartition.code());
    known.for_each(|answer| answer.error_code = code.code());
}
