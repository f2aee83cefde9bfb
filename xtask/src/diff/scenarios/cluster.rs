//! Requests that describe the cluster and its topics.

use anyhow::Result;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    ApiKey, DescribeClusterRequest, DescribeLogDirsRequest, DescribeTopicPartitionsRequest,
    FindCoordinatorRequest, ListPartitionReassignmentsRequest, MetadataRequest,
};
use uuid::Uuid;

use super::setup::{OFFSETS_TOPIC, TIMEOUT_MS, Topic};
use super::{Scenario, text};
use crate::diff::batch::Batch;
use crate::diff::session::Session;

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("metadata", ApiKey::Metadata, metadata),
    Scenario::new("describe topic partitions", ApiKey::DescribeTopicPartitions, topic_partitions),
    Scenario::new("describe cluster", ApiKey::DescribeCluster, describe_cluster),
    Scenario::new("describe log dirs", ApiKey::DescribeLogDirs, log_dirs),
    Scenario::new("list reassignments", ApiKey::ListPartitionReassignments, reassignments),
    Scenario::new("find coordinator", ApiKey::FindCoordinator, find_coordinator),
];

fn metadata(s: &mut Session) -> Result<()> {
    let version = s.version(ApiKey::Metadata);
    let (topic, other) = (s.topic("t", 3, &[])?, s.topic("u", 1, &[])?);
    s.call("named", &by_name(&[&other.name, &topic.name, &other.name]))?;
    s.call("internal", &by_name(&[OFFSETS_TOPIC]))?;
    s.call("empty list", &by_name(&[]))?;
    if version >= 1 {
        s.call("null list", &by_name(&[]).with_topics(None))?;
    }
    let illegal = by_name(&["", "a b", "..", &"x".repeat(250)]);
    s.call("illegal names", &illegal)?;
    if version >= 4 {
        s.call("illegal names, not to be created", &illegal.with_allow_auto_topic_creation(false))?;
        describe(s, &s.name("unknown"))?;
    }
    if version >= 8 {
        let request = by_name(&[&topic.name, &s.name("unknown")])
            .with_allow_auto_topic_creation(false)
            .with_include_topic_authorized_operations(true)
            .with_include_cluster_authorized_operations(version <= 10);
        s.call("with operations", &request)?;
    }
    if version >= 10 {
        let entry = |name: Option<&str>, id| {
            MetadataRequestTopic::default().with_name(name.map(text)).with_topic_id(id)
        };
        for (label, entries) in [
            ("by id", vec![entry(None, topic.id), entry(None, Topic::unknown(s).id)]),
            ("by id with an empty name", vec![entry(Some(""), topic.id)]),
            ("by id with another's name", vec![entry(Some(&other.name), topic.id)]),
            ("by id and by name", vec![entry(None, topic.id), entry(Some(&other.name), Uuid::nil())]),
            ("by neither", vec![entry(None, Uuid::nil())]),
        ] {
            s.check(label, &by_name(&[]).with_topics(Some(entries)))?;
        }
    }
    s.part("created by asking", |s| {
        let name = s.name("new");
        s.call("ask", &by_name(&[&name]))?;
        s.await_partitions(&name, 1)?;
        s.call("ask again", &by_name(&[&name])).map(drop)
    });
    Ok(())
}

fn topic_partitions(s: &mut Session) -> Result<()> {
    let (a, b, c) = (s.topic("a", 3, &[])?, s.topic("b", 1, &[])?, s.topic("c", 2, &[])?);
    let asking = |names: &[&str]| {
        let topics = names.iter().map(|name| TopicRequest::default().with_name(text(name)));
        DescribeTopicPartitionsRequest::default().with_topics(topics.collect())
    };
    let from =
        |name: &str, index| Some(Cursor::default().with_topic_name(text(name)).with_partition_index(index));
    let all = asking(&[&c.name, &a.name, &b.name]);
    s.call("named", &all)?;
    s.call("odd names", &asking(&[&b.name, &b.name, &s.name("unknown"), "a b", OFFSETS_TOPIC]))?;
    for limit in -1..8 {
        s.call(format!("limit {limit}"), &all.clone().with_response_partition_limit(limit))?;
    }
    for (topic, index) in [(&a, 1), (&a, 3), (&a, 9), (&a, -1), (&b, 0), (&c, 1), (&Topic::unknown(s), 0)] {
        let page = all.clone().with_cursor(from(&topic.name, index)).with_response_partition_limit(3);
        s.call(format!("from partition {index}"), &page)?;
    }
    // These three names sort next to each other, so the page holds no other case's topic.
    let page = asking(&[]).with_cursor(from(&a.name, 2)).with_response_partition_limit(3);
    s.call("a page of all topics", &page).map(drop)
}

fn describe_cluster(s: &mut Session) -> Result<()> {
    let request = DescribeClusterRequest::default();
    s.call("plain", &request)?;
    s.call("with operations", &request.clone().with_include_cluster_authorized_operations(true))?;
    s.call(
        "with fenced brokers",
        &request.clone().with_include_fenced_brokers(s.since(ApiKey::DescribeCluster, 2, true)),
    )?;
    if s.version(ApiKey::DescribeCluster) >= 1 {
        for endpoint in [0, 2, 3] {
            s.call(format!("endpoint type {endpoint}"), &request.clone().with_endpoint_type(endpoint))?;
        }
    }
    Ok(())
}

fn log_dirs(s: &mut Session) -> Result<()> {
    let topic = s.topic("t", 3, &[])?;
    s.append(&topic, 0, &Batch::of(5))?;
    let asking = |name: &str, partitions: &[i32]| {
        Some(vec![
            DescribableLogDirTopic::default().with_topic(text(name)).with_partitions(partitions.into()),
        ])
    };
    for (label, topics) in [
        ("all", None),
        ("some", asking(&topic.name, &[0, 1, 1, 7])),
        ("no partitions", asking(&topic.name, &[])),
        ("unknown topic", asking(&s.name("unknown"), &[0])),
    ] {
        s.call(label, &DescribeLogDirsRequest::default().with_topics(topics))?;
    }
    Ok(())
}

fn reassignments(s: &mut Session) -> Result<()> {
    let topic = s.topic("t", 1, &[])?;
    let asking = |name: &str| {
        ListPartitionReassignmentsTopics::default().with_name(text(name)).with_partition_indexes(vec![0, 5])
    };
    let request = ListPartitionReassignmentsRequest::default().with_timeout_ms(TIMEOUT_MS);
    s.call("all", &request.clone().with_topics(None))?;
    s.call("named", &request.with_topics(Some(vec![asking(&topic.name), asking(&s.name("unknown"))])))
        .map(drop)
}

fn find_coordinator(s: &mut Session) -> Result<()> {
    let version = s.version(ApiKey::FindCoordinator);
    let asking = |keys: &[&str]| match version {
        ..4 => FindCoordinatorRequest::default().with_key(text(keys[0])),
        _ => FindCoordinatorRequest::default()
            .with_coordinator_keys(keys.iter().map(|key| text(key)).collect()),
    };
    s.call("groups", &asking(&["a", "b", "a"]))?;
    s.call("empty name", &asking(&[""]))?;
    if version >= 1 {
        s.check("share key", &asking(&["not a share key"]).with_key_type(2))?;
        s.check("unknown key type", &asking(&["a"]).with_key_type(9))?;
    }
    Ok(())
}

/// Compares a topic's metadata without creating it.
pub fn describe(s: &mut Session, name: &str) -> Result<()> {
    s.at_least(ApiKey::Metadata, 4);
    s.call("describe", &by_name(&[name]).with_allow_auto_topic_creation(false)).map(drop)
}

fn by_name(names: &[&str]) -> MetadataRequest {
    let topics = names.iter().map(|name| MetadataRequestTopic::default().with_name(Some(text(name))));
    MetadataRequest::default().with_topics(Some(topics.collect()))
}
