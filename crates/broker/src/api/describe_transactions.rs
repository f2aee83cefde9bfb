use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse};
use tidelog_coordinator::transactions::Transaction;
use tidelog_wire::ErrorCode;

use super::fields::{drop_repeats, text};
use crate::node::Node;
use crate::transactions;

pub async fn handle(node: &Node, mut request: DescribeTransactionsRequest) -> DescribeTransactionsResponse {
    drop_repeats(&mut request.transactional_ids, Clone::clone);
    let mut reply = DescribeTransactionsResponse::default();
    for id in request.transactional_ids {
        let found = transactions::look(node, &id, |shard| shard.get(&id).map(describe)).await;
        let state = found.and_then(|found| found.ok_or(ErrorCode::TransactionalIdNotFound));
        let state = state.unwrap_or_else(|code| TransactionState::default().with_error_code(code.code()));
        reply.transaction_states.push(state.with_transactional_id(id));
    }
    reply
}

fn describe(transaction: &Transaction) -> TransactionState {
    let parts: Vec<_> = transaction.partitions.iter().collect();
    let topics = parts.chunk_by(|a, b| a.0 == b.0).map(|same_topic| {
        let indexes = same_topic.iter().map(|(_, index)| *index);
        TopicData::default().with_topic(text(&*same_topic[0].0)).with_partitions(indexes.collect())
    });
    TransactionState::default()
        .with_transaction_state(text(transaction.phase.name()))
        .with_transaction_timeout_ms(transaction.timeout_ms)
        .with_transaction_start_time_ms(transaction.started_ms)
        .with_producer_id(transaction.producer.id.0.into())
        .with_producer_epoch(transaction.producer.epoch)
        .with_topics(topics.collect())
}
