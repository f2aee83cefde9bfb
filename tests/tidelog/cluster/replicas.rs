//! Copies: where they are placed, how they are rebuilt, and reading from them.

use std::fs;

use kafka_protocol::messages::DescribeQuorumRequest;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};

use super::failover::{UNCLEAN, elect};
use super::{STEADY, await_in_sync, create, ids, read, write};
use crate::support::batches::{plain, values_in};
use crate::support::cluster::Cluster;
use crate::support::requests::{self, text};
use crate::support::wire::outcome;
use crate::support::{Broker, eventually};

fn damage_only_log(broker: &Broker) {
    let log = fs::read_dir(broker.data_dir().join("logs")).unwrap().next().unwrap().unwrap().path();
    fs::write(log.join(format!("{:020}.log", 0)), "cut short").unwrap();
}

#[test]
fn a_wiped_node_starts_empty_under_its_id_and_gets_back_its_vote_and_its_copy() {
    let mut cluster = Cluster::start(3, &STEADY);
    let topic = create(&cluster, "orders", &[1, 2, 3], &["segment.bytes=1048576"]);
    let large = "x".repeat(600_000);
    for value in [&large, &large, &large, "last"] {
        write(&cluster, 1, &topic, value).unwrap();
    }
    // The files that the newcomer copies no longer begin at offset 0.
    let trimmed = cluster.node(1).client().ask(&requests::delete_records(&topic, 0, 3));
    assert_eq!(trimmed.topics[0].partitions[0].low_watermark, 3);

    for wiped in [1, 2] {
        cluster.node(wiped).kill();
        cluster.prepare_node(wiped, &[]);
        cluster.restart(&[wiped]);
        cluster.await_caught_up(wiped);
    }
    cluster.node(3).kill();
    let leader = await_in_sync(&cluster, 1, &topic, &[1, 2]);
    assert_eq!(read(&cluster, leader, &topic), ["last"]);

    let log = TopicData::default()
        .with_topic_name(text("__cluster_metadata"))
        .with_partitions(vec![PartitionData::default()]);
    let reply = cluster.node(1).client().ask(&DescribeQuorumRequest::default().with_topics(vec![log]));
    let quorum = &reply.topics[0].partitions[0];
    assert_eq!(ids(&Vec::from_iter(quorum.current_voters.iter().map(|voter| voter.replica_id))), [1, 2, 3]);
    assert_eq!(quorum.observers, []);
}

#[test]
fn a_damaged_copy_never_leads_and_is_fetched_again() {
    let mut cluster = Cluster::start(3, &STEADY);
    let topic = create(&cluster, "orders", &[1, 2, 3], &[]);
    write(&cluster, 1, &topic, "precious").unwrap();
    cluster.node(1).stop();
    damage_only_log(cluster.node(1));

    cluster.restart(&[1]);
    assert_eq!(await_in_sync(&cluster, 1, &topic, &[1, 2, 3]), 2);
    elect(&cluster, 1, &topic, 0).unwrap();
    assert_eq!(read(&cluster, 1, &topic), ["precious"]);
}

#[test]
fn not_even_an_unclean_election_chooses_a_damaged_copy() {
    let mut cluster = Cluster::start(3, &STEADY);
    cluster.add(4);
    let topic = create(&cluster, "orders", &[4, 3], &[]);
    write(&cluster, 4, &topic, "precious").unwrap();
    cluster.node(3).stop();
    cluster.node(4).stop();
    damage_only_log(cluster.node(4));
    cluster.restart(&[3, 4]);
    let names_the_way_out = |node: &Broker| node.log().contains("set unclean.leader.election.enable=true");
    eventually("the controller names the way out", || {
        cluster.nodes.values().any(names_the_way_out).then_some(())
    });

    elect(&cluster, 3, &topic, UNCLEAN).unwrap();
    assert_eq!(await_in_sync(&cluster, 3, &topic, &[3, 4]), 3);
    assert_eq!(read(&cluster, 3, &topic), ["precious"]);
}

#[test]
fn replicas_are_spread_over_racks_and_a_consumer_is_sent_to_its_own() {
    let mut cluster = Cluster::prepare(4, &STEADY);
    for (id, rack) in [(1, "east"), (2, "east"), (3, "west"), (4, "west")] {
        cluster.prepare_node(id, &["--set", &format!("broker.rack={rack}")]);
    }
    cluster.restart(&[1, 2, 3, 4]);
    let mut client = cluster.node(1).client();
    eventually("all have registered", || {
        (client.ask(&requests::metadata(&[])).brokers.len() == 4).then_some(())
    });
    assert_eq!(
        outcome(client.ask(&requests::create_topic("spread", 8, 2, &[])).topics[0].error_code),
        Ok(())
    );
    let partitions = client.ask(&requests::metadata(&["spread"])).topics.remove(0).partitions;
    assert!(partitions.iter().all(|partition| matches!(ids(&partition.replica_nodes)[..], [1 | 2, 3 | 4])));
    assert_eq!(ids(&Vec::from_iter(partitions.iter().map(|it| it.leader_id))), [1, 1, 2, 2, 3, 3, 4, 4]);

    let topic = create(&cluster, "orders", &[1, 3], &[]);
    client.produce(&topic, 0, &plain(&["near"])).unwrap();
    let from_the_west =
        requests::fetch(&topic, &[(0, 0)]).with_rack_id(text("west")).with_max_wait_ms(60_000);
    assert_eq!(client.ask(&from_the_west).responses[0].partitions[0].preferred_read_replica.0, 3);
    let mut follower = cluster.node(3).client();
    let answer = follower.ask(&from_the_west).responses.remove(0).partitions.remove(0);
    assert_eq!(values_in(&answer.records.unwrap()), ["near"]);
    assert_eq!(
        outcome(follower.fetch(&topic, 0, 0).error_code),
        Err(tidelog_wire::ErrorCode::NotLeaderOrFollower)
    );
}
