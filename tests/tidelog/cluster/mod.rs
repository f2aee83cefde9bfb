//! Clusters of real brokers, under the faults and mistakes that an operator meets.

mod acks;
mod disks;
mod failover;
mod mistakes;
mod replicas;

use crate::support::batches::{plain, values_in};
use crate::support::cluster::Cluster;
use crate::support::eventually;
use crate::support::requests::{self, LATEST, Topic};
use crate::support::wire::outcome;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::{BrokerId, create_topics_request::CreatableReplicaAssignment};
use tidelog_wire::ErrorCode;

/// Nobody is fenced for silence or moved for balance, so only what a test does changes a leader.
const STEADY: [&str; 2] = ["broker.session.timeout.ms=600000", "auto.leader.rebalance.enable=false"];

fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    let mut ids: Vec<_> = brokers.iter().map(|id| id.0).collect();
    ids.sort();
    ids
}

/// A topic of one partition on these brokers, which all of them know of.
fn create(cluster: &Cluster, name: &str, replicas: &[i32], settings: &[&str]) -> Topic {
    let mut request = requests::create_topic(name, -1, -1, settings);
    let brokers = replicas.iter().copied().map(BrokerId).collect();
    request.topics[0].assignments = vec![CreatableReplicaAssignment::default().with_broker_ids(brokers)];
    let created = cluster.nodes[&replicas[0]].client().ask(&request).topics.remove(0);
    assert_eq!(outcome(created.error_code), Ok(()), "{:?}", created.error_message);
    let topic = Topic { name: created.name, id: created.topic_id };
    replicas.iter().for_each(|id| drop(await_state(cluster, *id, &topic, |_| true)));
    topic
}

/// Waits until one node's view of the topic's first partition passes the test.
#[track_caller]
fn await_state(
    cluster: &Cluster,
    node: i32,
    topic: &Topic,
    test: impl Fn(&MetadataResponsePartition) -> bool,
) -> MetadataResponsePartition {
    let mut client = cluster.nodes[&node].client();
    let request = requests::metadata(&[&topic.name]).with_allow_auto_topic_creation(false);
    eventually("the partition is as wanted", || {
        client.ask(&request).topics[0].partitions.first().filter(|it| test(it)).cloned()
    })
}

#[track_caller]
fn await_in_sync(cluster: &Cluster, node: i32, topic: &Topic, wanted: &[i32]) -> i32 {
    let leader = await_state(cluster, node, topic, |state| ids(&state.isr_nodes) == wanted).leader_id.0;
    await_state(cluster, leader, topic, |state| ids(&state.isr_nodes) == wanted).leader_id.0
}

fn write(cluster: &Cluster, node: i32, topic: &Topic, value: &str) -> Result<i64, ErrorCode> {
    cluster.nodes[&node].client().produce(topic, 0, &plain(&[value]))
}

/// All that a leader lets consumers read, once it knows how much that is.
#[track_caller]
fn read(cluster: &Cluster, leader: i32, topic: &Topic) -> Vec<String> {
    let mut client = cluster.nodes[&leader].client();
    let latest = requests::list_offset(topic, 0, LATEST);
    eventually("the leader knows its end", || {
        outcome(client.ask(&latest).topics[0].partitions[0].error_code).ok()
    });
    values_in(&client.read_log(topic, 0))
}
