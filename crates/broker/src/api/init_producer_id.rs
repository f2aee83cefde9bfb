use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use tidelog_wire::{ErrorCode, ProducerEpoch};

use super::fields::{fencing_code, producer};
use crate::node::Node;
use crate::transactions;

pub async fn handle(node: &Node, request: InitProducerIdRequest, version: i16) -> InitProducerIdResponse {
    let current =
        (request.producer_id.0 != -1).then(|| producer(request.producer_id, request.producer_epoch));
    let given = match &request.transactional_id {
        _ if current.is_some() != (request.producer_epoch != -1) => Err(ErrorCode::InvalidRequest),
        None => node.next_producer_id().await.map(|id| ProducerEpoch { id, epoch: 0 }),
        Some(id) => {
            let asked = (id.as_str(), request.transaction_timeout_ms);
            transactions::decide(node, id, |shard, now_ms, effects| {
                shard.init(now_ms, asked, current, effects)
            })
            .await
        }
    };
    InitProducerIdResponse::default()
        .with_error_code(fencing_code(&given, version >= 4))
        .with_producer_id(given.map_or(-1, |given| given.id.0).into())
        .with_producer_epoch(given.map_or(-1, |given| given.epoch))
}
