//! The rights that requests about producers and their transactions need.

use kafka_protocol::messages::*;
use tidelog_access::Operation::*;
use tidelog_access::{On, Rights};

use super::{Demand, Ruling};

pub(super) fn init_producer_id(
    rights: Rights,
    request: &mut InitProducerIdRequest,
    _: i16,
) -> Ruling<InitProducerIdResponse> {
    let demanded = match &request.transactional_id {
        Some(id) => rights.demand(Write, On::TransactionalId(id)),
        None if rights.may_on_some_topic(Write) => Ok(()),
        None => rights.demand(IdempotentWrite, On::Cluster),
    };
    Ruling::whole(demanded, |code| {
        InitProducerIdResponse::default().with_error_code(code).with_producer_epoch(-1)
    })
}

pub(super) fn add_offsets_to_txn(
    rights: Rights,
    request: &mut AddOffsetsToTxnRequest,
    _: i16,
) -> Ruling<AddOffsetsToTxnResponse> {
    let demanded = rights
        .demand(Write, On::TransactionalId(&request.transactional_id))
        .and_then(|()| rights.demand(Read, On::Group(&request.group_id)));
    Ruling::whole(demanded, |code| AddOffsetsToTxnResponse::default().with_error_code(code))
}

pub(super) fn end_txn(rights: Rights, request: &mut EndTxnRequest, _: i16) -> Ruling<EndTxnResponse> {
    Ruling::whole(rights.demand(Write, On::TransactionalId(&request.transactional_id)), |code| {
        EndTxnResponse::default().with_error_code(code)
    })
}

pub(super) fn write_txn_markers(
    rights: Rights,
    request: &mut WriteTxnMarkersRequest,
    _: i16,
) -> Ruling<WriteTxnMarkersResponse> {
    use write_txn_markers_response::{
        WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
    };
    if rights.may(ClusterAction, On::Cluster) {
        return Ruling::Allow;
    }
    Ruling::whole(rights.demand(Alter, On::Cluster), |code| {
        let refused = WritableTxnMarkerPartitionResult::default().with_error_code(code);
        let markers = request.markers.drain(..).map(|marker| {
            let topics = marker.topics.into_iter().map(|topic| {
                let partitions =
                    topic.partition_indexes.iter().map(|it| refused.clone().with_partition_index(*it));
                WritableTxnMarkerTopicResult::default()
                    .with_partitions(partitions.collect())
                    .with_name(topic.name)
            });
            WritableTxnMarkerResult::default()
                .with_producer_id(marker.producer_id)
                .with_topics(topics.collect())
        });
        WriteTxnMarkersResponse::default().with_markers(markers.collect())
    })
}

pub(super) fn describe_transactions(
    rights: Rights,
    request: &mut DescribeTransactionsRequest,
    _: i16,
) -> Ruling<DescribeTransactionsResponse> {
    let ruling = Ruling::each(
        &mut request.transactional_ids,
        |id| rights.demand(Describe, On::TransactionalId(id)),
        |reply: &mut DescribeTransactionsResponse, id, code| {
            let state = describe_transactions_response::TransactionState::default().with_error_code(code);
            reply.transaction_states.push(state.with_transactional_id(id));
        },
    );
    ruling.and(move |reply| {
        for state in &mut reply.transaction_states {
            state.topics.retain(|it| rights.sees(On::Topic(&it.topic)));
        }
    })
}

pub(super) fn list_transactions(
    rights: Rights,
    _: &mut ListTransactionsRequest,
    _: i16,
) -> Ruling<ListTransactionsResponse> {
    Ruling::amend(move |reply: &mut ListTransactionsResponse| {
        reply.transaction_states.retain(|it| rights.sees(On::TransactionalId(&it.transactional_id)))
    })
}
