//! Requests that move leaders, replicas and brokers, as far as one node can answer them.

use anyhow::Result;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, ApiKey, BrokerId, DescribeQuorumRequest, ElectLeadersRequest,
    UnregisterBrokerRequest,
};

use super::cluster::describe;
use super::setup::TIMEOUT_MS;
use super::{Scenario, text};
use crate::diff::session::Session;

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("elect leaders", ApiKey::ElectLeaders, elect),
    Scenario::new("reassign replicas", ApiKey::AlterPartitionReassignments, reassign),
    Scenario::new("describe another quorum", ApiKey::DescribeQuorum, another_quorum),
    Scenario::new("unregister a stranger", ApiKey::UnregisterBroker, unregister),
];

fn elect(s: &mut Session) -> Result<()> {
    let topic = s.topic("t", 2, &[])?;
    let named = |name: &str| TopicPartitions::default().with_topic(text(name)).with_partitions(vec![0, 1, 7]);
    let request = ElectLeadersRequest::default()
        .with_topic_partitions(Some(vec![named(&topic.name), named(&s.name("unknown"))]))
        .with_timeout_ms(TIMEOUT_MS);
    s.call("preferred", &request)?;
    s.call("nothing", &request.clone().with_topic_partitions(Some(Vec::new())))?;
    s.call("unclean", &request.with_election_type(s.since(ApiKey::ElectLeaders, 1, 1))).map(drop)
}

fn reassign(s: &mut Session) -> Result<()> {
    let topic = s.topic("t", 1, &[])?;
    let moving = |name: &str, index, replicas: Option<&[i32]>| {
        let replicas = replicas.map(|ids| ids.iter().copied().map(BrokerId).collect());
        let partition = ReassignablePartition::default().with_partition_index(index).with_replicas(replicas);
        let topic = ReassignableTopic::default().with_name(text(name)).with_partitions(vec![partition]);
        AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS)
    };
    for replicas in [Some(&[1][..]), Some(&[]), Some(&[1, 1]), Some(&[9]), Some(&[-1]), None] {
        s.call(format!("to {replicas:?}"), &moving(&topic.name, 0, replicas))?;
    }
    s.call("unknown partition", &moving(&topic.name, 7, Some(&[1])))?;
    s.call("unknown topic", &moving(&s.name("unknown"), 0, Some(&[1])))?;
    describe(s, &topic.name)
}

fn another_quorum(s: &mut Session) -> Result<()> {
    for (name, index) in [("other", 0), ("__cluster_metadata", 1)] {
        let partition = PartitionData::default().with_partition_index(index);
        let topic = TopicData::default().with_topic_name(text(name)).with_partitions(vec![partition]);
        s.call(format!("{name} {index}"), &DescribeQuorumRequest::default().with_topics(vec![topic]))?;
    }
    Ok(())
}

fn unregister(s: &mut Session) -> Result<()> {
    s.call("unknown", &UnregisterBrokerRequest::default().with_broker_id(BrokerId(9))).map(drop)
}
