use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::delete_records_request::DeleteRecordsPartition;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use tidelog_coordinator::Trim;
use tidelog_replica::Replica;
use tidelog_wire::{ErrorCode, LeaderEpoch, Offset};
use tokio::time::{Instant, timeout};

use super::fields::code;
use crate::clock;
use crate::groups::holds;
use crate::node::Node;
use crate::partition::Partition;

const UP_TO_THE_END: i64 = -1;
const PATIENCE_WITH_COORDINATORS: Duration = Duration::from_secs(2);

pub async fn handle(node: &Node, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let deadline = clock::deadline_after(request.timeout_ms);
    let named = request
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|it| admit(node, &topic.name, it)));
    let admitted: Vec<_> = named.collect();
    let trims = admitted.iter().flatten().map(|(partition, start)| {
        ((partition.topic.clone(), partition.id.partition), Trim { start: *start, is_retention: false })
    });
    let _ = timeout(PATIENCE_WITH_COORDINATORS, holds::announce(node, trims.collect())).await;
    let trimmed: Vec<_> = admitted.into_iter().map(|admitted| trim(admitted?)).collect();
    let saved =
        Partition::checkpoint(&Vec::from_iter(trimmed.iter().flatten().map(|(partition, _)| partition)));

    let (mut reply, mut trimmed) = (DeleteRecordsResponse::default(), trimmed.iter());
    for topic in request.topics {
        let mut results = Vec::with_capacity(topic.partitions.len());
        for (wanted, trimmed) in topic.partitions.iter().zip(&mut trimmed) {
            let start = match (trimmed, saved) {
                (Ok((partition, start)), Ok(())) => await_followers(partition, *start, deadline).await,
                (&Err(code), _) | (_, Err(code)) => Err(code),
            };
            let result = DeleteRecordsPartitionResult::default().with_partition_index(wanted.partition_index);
            results.push(
                result.with_error_code(code(&start)).with_low_watermark(start.map_or(-1, |start| start.0)),
            );
        }
        reply.topics.push(DeleteRecordsTopicResult::default().with_name(topic.name).with_partitions(results));
    }
    reply
}

/// Gives where the log is to start.
fn admit(
    node: &Node,
    topic: &str,
    wanted: &DeleteRecordsPartition,
) -> Result<(Arc<Partition>, Offset), ErrorCode> {
    let partition = node.catalog.read().partition_named(topic, wanted.partition_index)?;
    if node.catalog.read().topic_named(topic)?.is_internal() {
        return Err(ErrorCode::InvalidTopicException);
    }
    let check = |replica: &Replica| {
        let end = replica.readable_end().or(Err(ErrorCode::NotLeaderOrFollower))?;
        if replica.policy().retention.is_none() && replica.policy().compaction.is_some() {
            return Err(ErrorCode::PolicyViolation);
        }
        let start = if wanted.offset == UP_TO_THE_END { end } else { Offset(wanted.offset) };
        if !(Offset(0)..=end).contains(&start) {
            return Err(ErrorCode::OffsetOutOfRange);
        }
        Ok(start)
    };
    let start = partition.look(check)?;
    Ok((partition, start))
}

/// Gives the log's new start.
fn trim((partition, start): (Arc<Partition>, Offset)) -> Result<(Arc<Partition>, Offset), ErrorCode> {
    let trim = |replica: &mut Replica| {
        replica.readable_end().ok().filter(|end| start <= *end).ok_or(ErrorCode::NotLeaderOrFollower)?;
        replica.trim(start);
        Ok(replica.log().start())
    };
    let start = partition.change(trim).flatten()?;
    Ok((partition, start))
}

async fn await_followers(
    partition: &Partition,
    start: Offset,
    deadline: Instant,
) -> Result<Offset, ErrorCode> {
    let trimmed_everywhere = |replica: &Replica| match replica.check_leader(LeaderEpoch::NONE) {
        Ok(leader) => leader.followers_start_at(start).then_some(Ok(())),
        Err(code) => Some(Err(code)),
    };
    partition.wait_for(deadline, trimmed_everywhere).await.map(|()| start)
}
