//! Creating, growing and deleting topics.

use anyhow::Result;
use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::{ApiKey, BrokerId, CreatePartitionsRequest, DeleteTopicsRequest};
use uuid::Uuid;

use super::setup::{OFFSETS_TOPIC, TIMEOUT_MS, Topic, creatable, create_request};
use super::{Scenario, cluster, fetch, produce, text};
use crate::diff::batch::Batch;
use crate::diff::session::Session;

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("create topics", ApiKey::CreateTopics, create),
    Scenario::new("create partitions", ApiKey::CreatePartitions, grow),
    Scenario::new("delete topics", ApiKey::DeleteTopics, deletions),
];

/// Partitions, each with its replicas.
type Placement<'a> = &'a [(i32, &'a [i32])];

fn create(s: &mut Session) -> Result<()> {
    let shapes: [(&str, i32, i16, Placement); 19] = [
        ("plain", 3, 1, &[]),
        ("defaults", -1, -1, &[]),
        ("no partitions", 0, 1, &[]),
        ("negative partitions", -2, 1, &[]),
        ("absurdly many partitions", i32::MAX, 1, &[]),
        ("no replicas", 1, 0, &[]),
        ("negative replicas", 1, -2, &[]),
        ("more replicas than brokers", 1, 2, &[]),
        ("neither partitions nor replicas", 0, 0, &[]),
        ("placed", -1, -1, &[(1, &[1]), (0, &[1])]),
        ("placed and counted", 1, -1, &[(0, &[1])]),
        ("placed with a replica count", -1, 1, &[(0, &[1])]),
        ("placed on an unknown broker", -1, -1, &[(0, &[7])]),
        ("placed on a broker twice", -1, -1, &[(0, &[1, 1])]),
        ("placed nowhere", -1, -1, &[(0, &[])]),
        ("placed twice", -1, -1, &[(0, &[1]), (0, &[1])]),
        ("placed with a gap", -1, -1, &[(0, &[1]), (2, &[1])]),
        ("placed from one", -1, -1, &[(1, &[1])]),
        ("placed below zero", -1, -1, &[(-1, &[1])]),
    ];
    for (label, partitions, replicas, placement) in shapes {
        s.part(label, |s| {
            let placement = placement.iter().map(|&(index, brokers)| {
                CreatableReplicaAssignment::default()
                    .with_partition_index(index)
                    .with_broker_ids(ids(brokers))
            });
            let name = s.name("t");
            let topic = creatable(&name, partitions, &[]).with_replication_factor(replicas);
            let request = create_request(vec![topic.with_assignments(placement.collect())]);
            s.call("validate", &request.clone().with_validate_only(true))?;
            if s.call("create", &request)?.topics.iter().all(|topic| topic.error_code == 0) {
                s.await_partitions(&name, 1)?;
                s.call("again", &request)?;
                s.call("validate again", &request.with_validate_only(true))?;
            }
            cluster::describe(s, &name)
        });
    }

    let padded = |length| format!("{:x<length$}", s.name("long"));
    let names = [("longest", padded(249)), ("too long", padded(250)), ("every sign", s.name("aZ9._-"))];
    let fixed = ["", ".", "..", "a b", "a/b", "é", "a\0", OFFSETS_TOPIC, "__cluster_metadata"];
    for (label, name) in names.into_iter().chain(fixed.map(|name| (name, name.to_owned()))) {
        s.part(format!("named {label:?}"), |s| {
            s.call("", &create_request(vec![creatable(&name, 1, &[])])).map(drop)
        });
    }
    s.part("dot against underscore", |s| {
        s.topic("a.b", 1, &[])?;
        s.call("", &create_request(vec![creatable(&s.name("a_b"), 1, &[])])).map(drop)
    });
    s.part("several", |s| {
        let topics = [("twice", 1), ("good", 1), ("twice", 2), ("bad", 0)];
        let topics = topics.map(|(stem, partitions)| creatable(&s.name(stem), partitions, &[]));
        s.call("", &create_request(topics.into())).map(drop)
    });
    s.part("existing, with a bad shape", |s| {
        let topic = s.topic("t", 1, &[])?;
        s.call("", &create_request(vec![creatable(&topic.name, 0, &[("no.such", "1")])])).map(drop)
    });
    s.part("null setting", |s| {
        let mut topic = creatable(&s.name("t"), 1, &[("retention.ms", "")]);
        topic.configs[0].value = None;
        s.call("", &create_request(vec![topic])).map(drop)
    });
    s.part("a setting twice", |s| {
        let topic = creatable(&s.name("t"), 1, &[("retention.ms", "1000"), ("retention.ms", "2000")]);
        s.call("", &create_request(vec![topic])).map(drop)
    });
    Ok(())
}

fn grow(s: &mut Session) -> Result<()> {
    let request = |topics| CreatePartitionsRequest::default().with_topics(topics).with_timeout_ms(TIMEOUT_MS);
    let to = |name: &str, count| {
        CreatePartitionsTopic::default().with_name(text(name)).with_count(count).with_assignments(None)
    };
    type Replicas<'a> = &'a [i32];
    let cases: [(&str, i32, Option<&[Replicas]>); 11] = [
        ("more", 4, None),
        ("as many", 2, None),
        ("fewer", 1, None),
        ("negative", -1, None),
        ("placed", 4, Some(&[&[1], &[1]])),
        ("too few placed", 4, Some(&[&[1]])),
        ("too many placed", 3, Some(&[&[1], &[1]])),
        ("none placed", 3, Some(&[])),
        ("placed on an unknown broker", 3, Some(&[&[7]])),
        ("placed on a broker twice", 3, Some(&[&[1, 1]])),
        ("placed nowhere", 3, Some(&[&[]])),
    ];
    for (label, count, placement) in cases {
        s.part(label, |s| {
            let topic = s.topic("t", 2, &[])?;
            let placed =
                |brokers: &&[i32]| CreatePartitionsAssignment::default().with_broker_ids(ids(brokers));
            let placement = placement.map(|placement| placement.iter().map(placed).collect());
            let grow = request(vec![to(&topic.name, count).with_assignments(placement)]);
            s.call("validate", &grow.clone().with_validate_only(true))?;
            if s.call("grow", &grow)?.results.iter().all(|result| result.error_code == 0) {
                s.await_partitions(&topic.name, count)?;
            }
            s.call("write", &produce::request(&topic, 2, Batch::of(1).encode()))?;
            cluster::describe(s, &topic.name)
        });
    }
    let topic = s.topic("t", 1, &[])?;
    let several = vec![to(&topic.name, 2), to(&s.name("unknown"), 2), to(&topic.name, 3), to("a b", 2)];
    s.call("repeated, unknown and illegal", &request(several)).map(drop)
}

fn deletions(s: &mut Session) -> Result<()> {
    s.part("and create again", |s| {
        let topic = s.topic("t", 2, &[("max.message.bytes", "500")])?;
        s.append(&topic, 0, &Batch::of(3))?;
        s.call("delete", &by_name(s.version(ApiKey::DeleteTopics), &[&topic.name]))?;
        s.settle()?;
        s.call("again", &by_name(s.version(ApiKey::DeleteTopics), &[&topic.name]))?;
        cluster::describe(s, &topic.name)?;
        s.call("write while deleted", &produce::request(&topic, 0, Batch::of(1).encode()))?;
        let again = s.topic("t", 1, &[])?;
        s.call("write", &produce::request(&again, 0, Batch::with_value_bytes(600).encode()))?;
        fetch::read_back(s, &again, 0)
    });
    s.part("several", |s| {
        let (twice, once) = (s.topic("twice", 1, &[])?, s.topic("once", 1, &[])?);
        let names = [&*twice.name, &once.name, &twice.name, &s.name("unknown"), "a b", ""];
        s.call("delete", &by_name(s.version(ApiKey::DeleteTopics), &names))?;
        s.settle()?;
        cluster::describe(s, &twice.name)
    });
    if s.version(ApiKey::DeleteTopics) < 6 {
        return Ok(());
    }
    // Whether each entry gives the name, and whether the id.
    let cases: [(&str, &[(bool, bool)]); 5] = [
        ("by id", &[(false, true)]),
        ("by id twice", &[(false, true), (false, true)]),
        ("by name and id at once", &[(true, true)]),
        ("by name and then id", &[(true, false), (false, true)]),
        ("by neither", &[(false, false)]),
    ];
    for (label, entries) in cases {
        s.part(label, |s| {
            let topic = s.topic("t", 1, &[])?;
            let entries = entries.iter().map(|&(named, identified)| {
                DeleteTopicState::default()
                    .with_name(named.then(|| text(&topic.name)))
                    .with_topic_id(if identified { topic.id } else { Uuid::nil() })
            });
            let request = by_name(6, &[]).with_topics(entries.collect());
            s.call("delete", &request)?;
            s.call("again", &request).map(drop)
        });
    }
    Ok(())
}

/// Deletes a topic as a preparation, and waits until it is gone.
pub fn delete(s: &mut Session, topic: &Topic) -> Result<()> {
    s.quietly(1, &by_name(1, &[&topic.name]))?;
    s.settle()
}

fn by_name(version: i16, names: &[&str]) -> DeleteTopicsRequest {
    let request = DeleteTopicsRequest::default().with_timeout_ms(TIMEOUT_MS);
    if version < 6 {
        return request.with_topic_names(names.iter().map(|name| text(name)).collect());
    }
    request.with_topics(
        names.iter().map(|name| DeleteTopicState::default().with_name(Some(text(name)))).collect(),
    )
}

fn ids(brokers: &[i32]) -> Vec<BrokerId> {
    brokers.iter().map(|&id| id.into()).collect()
}
