use std::collections::HashSet;

use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse};
use tidelog_access::On;
use tidelog_access::Operation::{Delete, Describe};
use tidelog_cluster::Command;
use tidelog_wire::{ErrorCode, Refusal, TopicId};

use super::fields::{code_and_message, drop_repeats, refuse_repeat, text};
use super::{Caller, Demand};
use crate::node::Node;

pub async fn handle(caller: &Caller<'_>, request: DeleteTopicsRequest, version: i16) -> DeleteTopicsResponse {
    let (node, rights) = (caller.node, caller.rights());
    let demand = |operation, name: &str| match rights.may(Delete, On::Cluster) {
        true => Ok(()),
        false => rights.demand(operation, On::Topic(name)),
    };
    let by_name =
        request.topic_names.into_iter().map(|name| DeleteTopicState::default().with_name(Some(name)));
    let mut topics: Vec<_> = by_name.chain(request.topics).collect();
    let key = |topic: &DeleteTopicState| (topic.name.clone(), topic.topic_id);
    let repeated = drop_repeats(&mut topics, key);
    let named_both_ways = drop_ids_of_named(node, &mut topics);
    let enabled = node.config.layers().flag("delete.topic.enable");

    // It also fills in the name or the id, whichever was not given.
    let command = |wanted: &mut DeleteTopicState| {
        if !enabled {
            let code =
                if version >= 3 { ErrorCode::TopicDeletionDisabled } else { ErrorCode::InvalidRequest };
            return Err(Refusal::new(code, "delete.topic.enable is false."));
        }
        refuse_repeat(repeated.contains(&key(wanted)))?;
        let catalog = node.catalog.read();
        let topic = match (&wanted.name, wanted.topic_id.is_nil()) {
            (Some(name), true) => demand(Describe, name).and(catalog.topic_named(name))?,
            (None, false) => catalog.topic(TopicId(wanted.topic_id))?,
            _ => {
                return Err(Refusal::new(ErrorCode::InvalidRequest, "Give either a topic's name or its id."));
            }
        };
        demand(Describe, &topic.name)?;
        wanted.name = Some(text(&*topic.name));
        demand(Delete, &topic.name)?;
        wanted.topic_id = topic.id.0;
        refuse_repeat(named_both_ways.contains(&topic.id))?;
        Ok(Command::DeleteTopic(topic.id))
    };
    let verdicts = node.control.run_accepted(topics.iter_mut().map(command).collect()).await;
    let results = topics.into_iter().zip(verdicts).map(|(topic, verdict)| {
        let (code, message) = code_and_message(&verdict);
        let result = DeletableTopicResult::default().with_name(topic.name).with_topic_id(topic.topic_id);
        result.with_error_code(code).with_error_message(message)
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}

/// Drops the entries that give the id of a topic that another entry names, and gives those ids.
fn drop_ids_of_named(node: &Node, topics: &mut Vec<DeleteTopicState>) -> HashSet<TopicId> {
    let catalog = node.catalog.read();
    let names = topics.iter().filter(|it| it.topic_id.is_nil()).filter_map(|it| it.name.as_ref());
    let named: HashSet<_> = names.filter_map(|name| Some(catalog.topic_named(name).ok()?.id)).collect();
    let dropped = topics.extract_if(.., |it| it.name.is_none() && named.contains(&TopicId(it.topic_id)));
    dropped.map(|it| TopicId(it.topic_id)).collect()
}
