use kafka_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use tidelog_wire::{ErrorCode, LeaderEpoch, Offset};

use super::fields::code;
use crate::node::Node;

pub fn handle(node: &Node, request: OffsetForLeaderEpochRequest) -> OffsetForLeaderEpochResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|wanted| {
            let found = end_of(node, &topic.topic, wanted);
            let (epoch, end) = found.ok().flatten().unwrap_or((LeaderEpoch::NONE, Offset(-1)));
            let answer =
                EpochEndOffset::default().with_partition(wanted.partition).with_error_code(code(&found));
            answer.with_leader_epoch(epoch.0).with_end_offset(end.0)
        });
        OffsetForLeaderTopicResult::default().with_partitions(partitions.collect()).with_topic(topic.topic)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

fn end_of(
    node: &Node,
    topic: &str,
    wanted: &OffsetForLeaderPartition,
) -> Result<Option<(LeaderEpoch, Offset)>, ErrorCode> {
    let partition = node.catalog.read().partition_named(topic, wanted.partition)?;
    partition.look(|replica| {
        replica.check_leader(LeaderEpoch(wanted.current_leader_epoch))?;
        let found = replica.log().end_of_epoch(LeaderEpoch(wanted.leader_epoch));
        Ok(found.map(|(epoch, end)| (epoch, end.max(replica.log().start()))))
    })
}
