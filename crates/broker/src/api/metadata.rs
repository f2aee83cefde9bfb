use std::collections::HashMap;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{MetadataRequest, MetadataResponse, TopicName};
use tidelog_access::Operation::{Create, Describe};
use tidelog_access::{On, Rights};
use tidelog_cluster::{Image, Topic, check_topic_name};
use tidelog_wire::{ErrorCode, TopicId, kafka_uuid};

use super::fields::{CLUSTER_OPERATIONS, TOPIC_OPERATIONS, broker, brokers, drop_repeats, operations, text};
use super::{Caller, Demand, create_topics};
use crate::node::Node;

/// One request creates no more topics than this. The client asks again for the rest.
const MAX_CREATED: usize = 1000;

pub async fn handle(caller: &Caller<'_>, request: MetadataRequest, version: i16) -> MetadataResponse {
    let mut wanted = request.topics.filter(|topics| version > 0 || !topics.is_empty());
    let (rights, mut failures) = (caller.rights(), HashMap::new());
    if let Some(wanted) = &mut wanted {
        drop_repeats(wanted, |topic| {
            (topic.topic_id, topic.name.clone().filter(|_| topic.topic_id.is_nil()))
        });
        if request.allow_auto_topic_creation {
            failures = create_missing(caller.node, &rights, wanted).await;
        }
    }

    let catalog = caller.node.catalog.read();
    let image = &catalog.image;
    let allowed = |name: &str| match request.include_topic_authorized_operations {
        true => rights.among(TOPIC_OPERATIONS, On::Topic(name)),
        false => operations(false, TOPIC_OPERATIONS),
    };
    let describe =
        |topic: &Topic| describe(image, topic).with_topic_authorized_operations(allowed(&topic.name));
    let look_up = |wanted: MetadataRequestTopic| {
        let name = wanted.name.filter(|_| wanted.topic_id.is_nil());
        let found = match &name {
            Some(name) => check_topic_name(name)
                .map_err(|refusal| refusal.code)
                .and_then(|()| catalog.topic_named(name))
                .map_err(|code| failures.get(name).copied().unwrap_or(code)),
            None if version < 12 => Err(ErrorCode::InvalidRequest),
            None => catalog.topic(TopicId(wanted.topic_id)),
        };
        let found = match &name {
            None if version < 12 => found,
            name => rights.topic(Describe, found, name.as_ref().map_or("", |name| name.as_str())),
        };
        found.map(|topic| describe(topic)).unwrap_or_else(|code| {
            let missing = name.as_ref().filter(|_| {
                matches!(code, ErrorCode::UnknownTopicOrPartition | ErrorCode::InvalidTopicException)
            });
            let operations = missing.map_or(operations(false, TOPIC_OPERATIONS), |name| allowed(name));
            let name = name.or((version < 12).then(TopicName::default));
            MetadataResponseTopic::default()
                .with_error_code(code.code())
                .with_name(name)
                .with_topic_authorized_operations(operations)
                .with_topic_id(wanted.topic_id)
        })
    };
    let reachable =
        image.brokers().iter().filter(|(_, found)| found.is_active()).filter_map(|(id, found)| {
            let endpoint = found.endpoint(caller.listener)?;
            let listed = MetadataResponseBroker::default()
                .with_node_id(broker(Some(*id)))
                .with_rack(found.rack.as_ref().map(text));
            Some(listed.with_host(text(&endpoint.host)).with_port(endpoint.port.into()))
        });
    MetadataResponse::default()
        .with_brokers(reachable.collect())
        .with_cluster_id(image.cluster_id().map(|id| text(kafka_uuid(id))))
        .with_controller_id(broker(super::describe_cluster::admin_broker(caller.node, image)))
        .with_cluster_authorized_operations(operations(
            request.include_cluster_authorized_operations,
            if rights.sees(On::Cluster) { rights.among(CLUSTER_OPERATIONS, On::Cluster) } else { 0 },
        ))
        .with_topics(match wanted {
            None => image
                .topics()
                .filter(|topic| rights.sees(On::Topic(&topic.name)))
                .map(|topic| describe(topic))
                .collect(),
            Some(wanted) => wanted.into_iter().map(look_up).collect(),
        })
}

/// Waits for the topics, so that the client need not ask again. Gives why some could not be created.
async fn create_missing(
    node: &Node,
    rights: &Rights,
    wanted: &[MetadataRequestTopic],
) -> HashMap<TopicName, ErrorCode> {
    let names = wanted.iter().filter(|topic| topic.topic_id.is_nil()).filter_map(|topic| topic.name.as_ref());
    let missing = names.filter(|name| node.catalog.read().topic_named(name).is_err());
    let missing: Vec<_> = missing.filter(|name| rights.sees(On::Topic(name))).take(MAX_CREATED).collect();
    if missing.is_empty() || !node.config.layers().flag("auto.create.topics.enable") {
        return HashMap::new();
    }
    let may_create =
        |name: &&TopicName| rights.may(Create, On::Cluster) || rights.demand(Create, On::Topic(name)).is_ok();
    let (missing, denied): (Vec<_>, Vec<_>) = missing.into_iter().partition(may_create);
    let denied = denied.into_iter().map(|name| (name.clone(), ErrorCode::TopicAuthorizationFailed));
    let verdicts =
        node.control.run_all(missing.iter().map(|name| create_topics::with_defaults(name)).collect()).await;
    let codes = verdicts.into_iter().map(|verdict| match verdict.map_err(|refusal| refusal.code) {
        Err(
            code @ (ErrorCode::InvalidTopicException
            | ErrorCode::InvalidReplicationFactor
            | ErrorCode::PolicyViolation),
        ) => code,
        _ => ErrorCode::LeaderNotAvailable,
    });
    missing.into_iter().cloned().zip(codes).chain(denied).collect()
}

fn describe(image: &Image, topic: &Topic) -> MetadataResponseTopic {
    let partitions = topic.each_partition().map(|(id, state)| {
        MetadataResponsePartition::default()
            .with_error_code(if state.leader.is_some() { 0 } else { ErrorCode::LeaderNotAvailable.code() })
            .with_partition_index(id.partition)
            .with_leader_id(broker(state.leader))
            .with_leader_epoch(state.epoch.0)
            .with_replica_nodes(brokers(&state.replicas))
            .with_isr_nodes(brokers(&state.isr))
            .with_offline_replicas(brokers(state.replicas.iter().filter(|id| !image.is_active(**id))))
    });
    MetadataResponseTopic::default()
        .with_name(Some(text(&*topic.name)))
        .with_topic_id(topic.id.0)
        .with_is_internal(topic.is_internal())
        .with_partitions(partitions.collect())
}
