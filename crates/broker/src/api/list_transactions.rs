use std::collections::HashSet;

use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse};
use tidelog_coordinator::transactions::{Phase, Transaction};
use tidelog_wire::ErrorCode;
use tidelog_wire::pattern::Pattern;

use super::fields::{drop_repeats, text};
use crate::node::Node;
use crate::{clock, transactions};

/// Kafka passes through these, so a filter may name them.
const PASSING_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

pub async fn handle(node: &Node, mut request: ListTransactionsRequest) -> ListTransactionsResponse {
    let refuse = |code: ErrorCode| ListTransactionsResponse::default().with_error_code(code.code());
    let pattern = request.transactional_id_pattern.as_deref().filter(|pattern| !pattern.is_empty());
    let Ok(pattern) = pattern.map(Pattern::new).transpose() else {
        return refuse(ErrorCode::InvalidRegularExpression);
    };
    drop_repeats(&mut request.state_filters, Clone::clone);
    let states: HashSet<_> = request.state_filters.iter().map(|state| state.as_str()).collect();
    let producers: HashSet<_> = request.producer_id_filters.iter().map(|id| id.0).collect();
    let now_ms = clock::wall_ms();
    let is_wanted = |id: &str, transaction: &Transaction| {
        (states.is_empty() || states.contains(transaction.phase.name()))
            && (producers.is_empty() || producers.contains(&transaction.producer.id.0))
            && (request.duration_filter < 0 || now_ms - transaction.started_ms > request.duration_filter)
            && pattern.as_ref().is_none_or(|pattern| pattern.select(&[id]).next().is_some())
    };

    let mut reply = ListTransactionsResponse::default();
    let listing = transactions::look_at_all(node, |shard| {
        reply.transaction_states.extend(shard.all().filter(|(id, it)| is_wanted(id, it)).map(|(id, it)| {
            let state = TransactionState::default().with_transactional_id(text(&**id));
            state.with_producer_id(it.producer.id.0.into()).with_transaction_state(text(it.phase.name()))
        }));
    });
    if let Err(code) = listing.await {
        return refuse(code);
    }
    let known = || Phase::ALL.iter().map(|(_, name)| *name).chain(PASSING_STATES);
    let unknown = request.state_filters.iter().filter(|state| !known().any(|name| name == state.as_str()));
    reply.with_unknown_state_filters(unknown.cloned().collect())
}
