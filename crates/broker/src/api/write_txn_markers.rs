//! WriteTxnMarkers, which is here for the tools that abort a hung transaction. Coordinators do not use it.

use std::sync::Arc;

use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};
use tidelog_wire::batch::{Marker, Outcome};
use tidelog_wire::{ErrorCode, LeaderEpoch};

use super::fields::{code_and_message, drop_repeats, producer};
use crate::node::Node;
use crate::queries::Query;
use crate::transactions::markers::WriteMarkers;

pub async fn handle(node: &Node, request: WriteTxnMarkersRequest) -> WriteTxnMarkersResponse {
    let mut reply = WriteTxnMarkersResponse::default();
    for wanted in request.markers {
        let marker = Marker {
            producer: producer(wanted.producer_id, wanted.producer_epoch),
            outcome: Outcome::of(wanted.transaction_result),
            coordinator_epoch: LeaderEpoch(wanted.coordinator_epoch),
        };
        let mut result = WritableTxnMarkerResult::default().with_producer_id(wanted.producer_id);
        for mut topic in wanted.topics {
            drop_repeats(&mut topic.partition_indexes, |index| *index);
            let name: Arc<str> = topic.name.as_str().into();
            let partitions =
                topic.partition_indexes.iter().map(|index| ((name.clone(), *index), LeaderEpoch::NONE));
            let outcomes = match wanted.producer_id.0 >= 0 && wanted.producer_epoch >= 0 {
                true => {
                    WriteMarkers { marker, stamp: None, partitions: partitions.collect() }.answer(node).await
                }
                false => vec![Err(ErrorCode::InvalidProducerEpoch.into()); partitions.len()],
            };
            let answers = topic.partition_indexes.iter().zip(outcomes).map(|(index, outcome)| {
                let answer = WritableTxnMarkerPartitionResult::default().with_partition_index(*index);
                answer.with_error_code(code_and_message(&outcome).0)
            });
            let answer = WritableTxnMarkerTopicResult::default().with_partitions(answers.collect());
            result.topics.push(answer.with_name(topic.name));
        }
        reply.markers.push(result);
    }
    reply
}
