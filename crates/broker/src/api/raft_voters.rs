//! AddRaftVoter and RemoveRaftVoter. Every broker follows the metadata log, so a vote is all that changes.

use kafka_protocol::messages::{
    AddRaftVoterRequest, AddRaftVoterResponse, RemoveRaftVoterRequest, RemoveRaftVoterResponse,
};
use kafka_protocol::protocol::StrBytes;
use tidelog_wire::{BrokerId, ErrorCode, Refusal, kafka_uuid};
use uuid::Uuid;

use super::fields::code_and_message;
use crate::control::Business;
use crate::node::Node;

pub async fn add(node: &Node, request: AddRaftVoterRequest) -> AddRaftVoterResponse {
    let outcome =
        set_vote(node, request.cluster_id, request.voter_id, request.voter_directory_id, true).await;
    let (code, message) = code_and_message(&outcome);
    AddRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}

pub async fn remove(node: &Node, request: RemoveRaftVoterRequest) -> RemoveRaftVoterResponse {
    let outcome =
        set_vote(node, request.cluster_id, request.voter_id, request.voter_directory_id, false).await;
    let (code, message) = code_and_message(&outcome);
    RemoveRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}

async fn set_vote(
    node: &Node,
    cluster: Option<StrBytes>,
    id: i32,
    directory: Uuid,
    votes: bool,
) -> Result<(), Refusal> {
    let own = node.catalog.read().image.cluster_id().map(kafka_uuid).unwrap_or_default();
    if cluster.is_some_and(|meant| *meant != *own) {
        return Err(Refusal::new(ErrorCode::InconsistentClusterId, format!("This is cluster {own}.")));
    }
    let directory = Some(directory).filter(|directory| !directory.is_nil());
    node.control.ask(Business::SetVote { node: BrokerId(id), directory, votes }).await.map(drop)
}
