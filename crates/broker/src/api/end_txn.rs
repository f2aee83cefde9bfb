use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};
use tidelog_wire::batch::Outcome;

use super::fields::{fencing_code, producer};
use crate::node::Node;
use crate::transactions;

const FIRST_VERSION_THAT_BUMPS: i16 = 5;

pub async fn handle(node: &Node, request: EndTxnRequest, version: i16) -> EndTxnResponse {
    let who = (request.transactional_id.as_str(), producer(request.producer_id, request.producer_epoch));
    let (outcome, bumps) = (Outcome::of(request.committed), version >= FIRST_VERSION_THAT_BUMPS);
    let ending = transactions::decide(node, who.0, |shard, now_ms, effects| match bumps {
        true => shard.end_and_bump(now_ms, who, outcome, effects),
        false => shard.end(now_ms, who, outcome, effects),
    });
    let next = ending.await;
    let reply = EndTxnResponse::default().with_error_code(fencing_code(&next, version >= 2));
    match next {
        Ok(next) if bumps => reply.with_producer_id(next.id.0.into()).with_producer_epoch(next.epoch),
        _ => reply,
    }
}
