use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};
use tidelog_access::On;
use tidelog_access::Operation::{Read, Write};
use tidelog_cluster::OFFSETS_TOPIC;
use tidelog_coordinator::CommitRequest;
use tidelog_wire::ErrorCode;
use tidelog_wire::batch::Sequenced;

use super::fields::{code, identity, producer};
use super::offset_commit::{self, Offered};
use super::{Caller, Demand};
use crate::node::Node;
use crate::transactions::admission::{self, Applicant, Writer};
use crate::{clock, groups, shards};

const FIRST_VERSION_WITH_ABORTABLE: i16 = 4;
const FIRST_VERSION_THAT_ADDS: i16 = 5;

pub async fn handle(
    caller: &Caller<'_>,
    client_id: &str,
    request: TxnOffsetCommitRequest,
    version: i16,
) -> TxnOffsetCommitResponse {
    let (node, rights) = (caller.node, caller.rights());
    let of_both = rights
        .demand(Write, On::TransactionalId(&request.transactional_id))
        .and_then(|()| rights.demand(Read, On::Group(&request.group_id)));
    let (mut reply, mut offsets, at_ms) = (TxnOffsetCommitResponse::default(), Vec::new(), clock::wall_ms());
    for topic in request.topics.iter().filter(|topic| !topic.partitions.is_empty()) {
        let catalog = node.catalog.read();
        let found = of_both.and_then(|()| rights.topic(Read, catalog.topic_named(&topic.name), &topic.name));
        let answers = topic.partitions.iter().map(|wanted| {
            let offered = Offered {
                partition: wanted.partition_index,
                offset: wanted.committed_offset,
                leader_epoch: wanted.committed_leader_epoch,
                metadata: wanted.committed_metadata.as_deref(),
            };
            let accepted =
                found.and_then(|topic| offered.check(node, topic, (at_ms, None))).map(|it| offsets.push(it));
            let answer =
                TxnOffsetCommitResponsePartition::default().with_partition_index(wanted.partition_index);
            answer.with_error_code(code(&accepted))
        });
        let answer = TxnOffsetCommitResponseTopic::default().with_name(topic.name.clone());
        reply.topics.push(answer.with_partitions(answers.collect()));
    }
    let mut answers = reply.topics.iter_mut().flat_map(|topic| &mut topic.partitions).collect::<Vec<_>>();
    answers.retain(|answer| offset_commit::reaches_coordinator(answer.error_code));
    if !answers.is_empty() {
        let identity = identity(&request.member_id, &request.group_instance_id);
        let commit = CommitRequest {
            group: &request.group_id,
            identity,
            origin: caller.origin(client_id),
            generation: request.generation_id,
            offsets,
        };
        if let Err(code) = stage(node, &request, commit, version).await {
            answers.into_iter().for_each(|answer| answer.error_code = code.code());
        }
    }
    reply
}

async fn stage(
    node: &Node,
    request: &TxnOffsetCommitRequest,
    commit: CommitRequest<'_>,
    version: i16,
) -> Result<(), ErrorCode> {
    let producer = producer(request.producer_id, request.producer_epoch);
    let index = groups::shard_for(node, commit.group)?;
    let partition = node
        .catalog
        .read()
        .partition_named(OFFSETS_TOPIC, index as i32)
        .map_err(shards::coordinator_error)?;
    let writer = Writer {
        id: request.transactional_id.as_str().into(),
        adds_partitions: version >= FIRST_VERSION_THAT_ADDS,
    };
    let applicant = Applicant::new(&writer, Sequenced::on_behalf_of(producer), &partition);
    match admission::admit(node, vec![applicant]).await[0] {
        None => {}
        Some(ErrorCode::TransactionAbortable) if version < FIRST_VERSION_WITH_ABORTABLE => {
            return Err(ErrorCode::InvalidTxnState);
        }
        // The group's coordinator is the right one, so the client need not look for another.
        Some(ErrorCode::CoordinatorNotAvailable | ErrorCode::ConcurrentTransactions) => {
            return Err(ErrorCode::CoordinatorLoadInProgress);
        }
        Some(code) => return Err(code),
    }
    // Markers reach this partition under the shard's lock too, so what is checked here still holds at the append.
    let step = groups::on_shard(node, index, |turn| {
        turn.check_writable()?;
        partition.look(|replica| match replica.log().producer(producer.id) {
            Some(known) if known.epoch > producer.epoch => Err(ErrorCode::InvalidProducerEpoch),
            _ if replica.log().has_admitted(producer) => Ok(()),
            _ => Err(ErrorCode::CoordinatorLoadInProgress),
        })?;
        turn.shard.stage(turn.now, producer, commit, &node.catalog, turn.effects)
    });
    step.await?.confirmed(node).await?
}
