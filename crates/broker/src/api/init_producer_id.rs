use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use tidelog_cluster::{Answer, Command};
use tidelog_wire::{ErrorCode, ProducerId};

use crate::node::Node;

pub async fn handle(node: &Node, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let half_given = (request.producer_id.0 == -1) != (request.producer_epoch == -1);
    let refused = request.transactional_id.is_some() || half_given;
    let reply = InitProducerIdResponse::default();
    match if refused { Err(ErrorCode::InvalidRequest) } else { next_id(node).await } {
        Ok(id) => reply.with_producer_id(id.0.into()).with_producer_epoch(0),
        Err(code) => reply.with_error_code(code.code()).with_producer_id((-1).into()).with_producer_epoch(-1),
    }
}

async fn next_id(node: &Node) -> Result<ProducerId, ErrorCode> {
    let mut free = node.producer_ids.lock().await;
    if free.is_empty() {
        let Ok(Answer::ProducerIds(block)) = node.control.run(Command::ReserveProducerIds).await else {
            return Err(ErrorCode::CoordinatorLoadInProgress);
        };
        *free = block;
    }
    let id = free.start;
    free.start.0 += 1;
    Ok(id)
}
