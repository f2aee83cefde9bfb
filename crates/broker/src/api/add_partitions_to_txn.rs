use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};
use tidelog_access::Operation::{ClusterAction, Write};
use tidelog_access::{On, Rights};
use tidelog_cluster::TRANSACTIONS_TOPIC;
use tidelog_coordinator::Part;
use tidelog_wire::ErrorCode;

use super::fields::{drop_repeats, fencing_code, producer, text};
use super::{Caller, Demand};
use crate::node::Node;
use crate::queries::Query;
use crate::transactions::admission::{Enlist, Writer};

/// From here on, a request is meant for brokers and may name several transactions.
const FIRST_BATCHED_VERSION: i16 = 4;

pub async fn handle(
    caller: &Caller<'_>,
    mut request: AddPartitionsToTxnRequest,
    version: i16,
) -> AddPartitionsToTxnResponse {
    let (node, rights) = (caller.node, caller.rights());
    let mut reply = AddPartitionsToTxnResponse::default();
    if version < FIRST_BATCHED_VERSION {
        let only = AddPartitionsToTxnTransaction::default()
            .with_transactional_id(request.v3_and_below_transactional_id)
            .with_producer_id(request.v3_and_below_producer_id)
            .with_producer_epoch(request.v3_and_below_producer_epoch)
            .with_topics(request.v3_and_below_topics);
        return reply.with_results_by_topic_v3_and_below(add(node, &rights, &only, version).await);
    }
    if let Err(code) = rights.demand(ClusterAction, On::Cluster) {
        return reply.with_error_code(code.code());
    }
    drop_repeats(&mut request.transactions, |it| it.transactional_id.clone());
    for transaction in request.transactions {
        let result = AddPartitionsToTxnResult::default()
            .with_topic_results(add(node, &Rights::ALL, &transaction, version).await);
        reply.results_by_transaction.push(result.with_transactional_id(transaction.transactional_id));
    }
    reply
}

/// Adds all of the partitions or none.
async fn add(
    node: &Node,
    rights: &Rights,
    request: &AddPartitionsToTxnTransaction,
    version: i16,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let named = request.topics.iter().flat_map(|topic| {
        let name: Arc<str> = topic.name.as_str().into();
        topic.partitions.iter().map(move |index| (name.clone(), *index))
    });
    let parts = Vec::from_iter(named.collect::<BTreeSet<Part>>());
    let of_transaction = rights.demand(Write, On::TransactionalId(&request.transactional_id));
    let check = |(name, index): &Part| {
        of_transaction?;
        let catalog = node.catalog.read();
        let topic = rights.topic(Write, catalog.topic_named(name), name)?;
        let is_closed =
            if version < FIRST_BATCHED_VERSION { topic.is_internal() } else { **name == *TRANSACTIONS_TOPIC };
        topic.partition(*index).ok_or(ErrorCode::UnknownTopicOrPartition)?;
        if is_closed { Err(ErrorCode::TopicAuthorizationFailed) } else { Ok(()) }
    };
    let mut outcomes: Vec<_> = parts.iter().map(check).collect();
    if of_transaction.is_ok() && outcomes.iter().all(Result::is_ok) {
        let writer =
            Writer { id: request.transactional_id.as_str().into(), adds_partitions: !request.verify_only };
        let question = Enlist {
            writer,
            producer: producer(request.producer_id, request.producer_epoch),
            parts: parts.clone(),
        };
        let absent = ErrorCode::TransactionAbortable;
        match question.answer(node).await {
            Ok(stamps) => outcomes = stamps.into_iter().map(|stamp| stamp.map(drop).ok_or(absent)).collect(),
            Err(refusal) => outcomes.fill(Err(refusal.code)),
        }
    } else {
        outcomes.iter_mut().for_each(|outcome| *outcome = outcome.and(Err(ErrorCode::OperationNotAttempted)));
    }

    let answers: Vec<_> = parts.into_iter().zip(outcomes).collect();
    let topics = answers.chunk_by(|((a, _), _), ((b, _), _)| a == b).map(|same_topic| {
        let partitions = same_topic.iter().map(|((_, index), outcome)| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(*index)
                .with_partition_error_code(fencing_code(outcome, version >= 2))
        });
        let ((name, _), _) = &same_topic[0];
        AddPartitionsToTxnTopicResult::default()
            .with_name(text(&**name))
            .with_results_by_partition(partitions.collect())
    });
    topics.collect()
}
