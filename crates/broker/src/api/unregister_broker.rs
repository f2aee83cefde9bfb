use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};
use tidelog_wire::BrokerId;

use super::fields::code_and_message;
use crate::control::Business;
use crate::node::Node;

pub async fn handle(node: &Node, request: UnregisterBrokerRequest) -> UnregisterBrokerResponse {
    let (code, message) =
        code_and_message(&node.control.ask(Business::Remove(BrokerId(request.broker_id.0))).await);
    UnregisterBrokerResponse::default().with_error_code(code).with_error_message(message)
}
