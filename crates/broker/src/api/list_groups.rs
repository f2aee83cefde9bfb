use std::collections::HashSet;

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;
use tidelog_wire::ErrorCode;

use super::fields::text;
use crate::groups::{self, Turn};
use crate::node::Node;

/// An empty filter lets everything through.
fn filter(words: &[StrBytes]) -> impl Fn(&str) -> bool + use<> {
    let words: HashSet<_> = words.iter().map(|word| word.trim().to_lowercase()).collect();
    move |word| words.is_empty() || words.contains(&word.to_lowercase())
}

pub async fn handle(node: &Node, request: ListGroupsRequest) -> ListGroupsResponse {
    let (has_state, has_type) = (filter(&request.states_filter), filter(&request.types_filter));
    let list = |turn: &mut Turn<'_>| -> Vec<_> {
        let listed = turn.shard.list().filter_map(|(id, protocol_type, state)| {
            let (state, group_type) = (state.name(), turn.shard.group_type(id)?.name());
            (has_state(state) && has_type(group_type)).then(|| {
                let group =
                    ListedGroup::default().with_group_id(text(id)).with_protocol_type(text(protocol_type));
                group.with_group_state(text(state)).with_group_type(text(group_type))
            })
        });
        listed.collect()
    };
    let mut reply = ListGroupsResponse::default();
    for index in 0..groups::shard_count(node) {
        match async { groups::on_shard(node, index, list).await?.confirmed(node).await }.await {
            Ok(groups) => reply.groups.extend(groups),
            Err(ErrorCode::NotCoordinator) => {}
            Err(code) => return ListGroupsResponse::default().with_error_code(code.code()),
        }
    }
    reply
}
