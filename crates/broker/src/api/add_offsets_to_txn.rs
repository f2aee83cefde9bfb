use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};
use tidelog_cluster::OFFSETS_TOPIC;
use tidelog_wire::ErrorCode;

use super::create_topics;
use super::fields::{fencing_code, producer};
use crate::node::Node;
use crate::{groups, transactions};

pub async fn handle(node: &Node, request: AddOffsetsToTxnRequest, version: i16) -> AddOffsetsToTxnResponse {
    let who = (request.transactional_id.as_str(), producer(request.producer_id, request.producer_epoch));
    create_topics::ensure_internal(node, OFFSETS_TOPIC).await;
    let adding = async {
        let index =
            groups::shard_for(node, &request.group_id).or(Err(ErrorCode::CoordinatorLoadInProgress))?;
        let parts = [(OFFSETS_TOPIC.into(), index as i32)];
        transactions::decide(node, who.0, |shard, now_ms, effects| shard.add(now_ms, who, &parts, effects))
            .await
    };
    AddOffsetsToTxnResponse::default().with_error_code(fencing_code(&adding.await, version >= 2))
}
