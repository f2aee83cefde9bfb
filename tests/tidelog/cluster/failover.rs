//! Leaders and coordinators that die, hang and stop.

use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::{ElectLeadersRequest, HeartbeatRequest, JoinGroupRequest, SyncGroupRequest};
use rustix::process::Signal;
use tidelog_wire::ErrorCode;

use super::{STEADY, await_in_sync, await_state, create, read, write};
use crate::support::batches::{plain, producer, sequenced};
use crate::support::cluster::Cluster;
use crate::support::eventually;
use crate::support::requests::{self, Topic, text};
use crate::support::wire::outcome;

pub const UNCLEAN: i8 = 1;

pub fn elect(cluster: &Cluster, node: i32, topic: &Topic, kind: i8) -> Result<(), ErrorCode> {
    let partition = TopicPartitions::default().with_topic(topic.name.clone()).with_partitions(vec![0]);
    let request =
        ElectLeadersRequest::default().with_election_type(kind).with_topic_partitions(Some(vec![partition]));
    outcome(
        cluster.nodes[&node].client().ask(&request).replica_election_results[0].partition_result[0]
            .error_code,
    )
}

#[test]
fn a_new_leader_knows_a_retry_and_the_old_one_names_it() {
    let mut cluster = Cluster::start(3, &STEADY);
    let topic = create(&cluster, "orders", &[1, 2, 3], &[]);
    let batch = sequenced(producer(7, 0, 0), &["once"]);
    assert_eq!(cluster.node(1).client().produce(&topic, 0, &batch), Ok(0));

    cluster.node(1).kill();
    assert_eq!(await_in_sync(&cluster, 2, &topic, &[2, 3]), 2);
    assert_eq!(cluster.node(2).client().produce(&topic, 0, &batch), Ok(0));
    assert_eq!(read(&cluster, 2, &topic), ["once"]);

    cluster.restart(&[1]);
    let reply = cluster.node(1).client().ask(&requests::produce(&topic, 0, &plain(&["astray"])));
    let answer = &reply.responses[0].partition_responses[0];
    assert_eq!(outcome(answer.error_code), Err(ErrorCode::NotLeaderOrFollower));
    assert_eq!((answer.current_leader.leader_id.0, answer.current_leader.leader_epoch), (2, 1));
    assert_eq!(
        format!("{}:{}", reply.node_endpoints[0].host, reply.node_endpoints[0].port),
        cluster.node(2).address()
    );
}

#[test]
fn a_frozen_leader_is_replaced_and_gets_its_partition_back_when_it_wakes() {
    let mut cluster = Cluster::start(3, &["leader.imbalance.check.interval.seconds=1"]);
    let topic = create(&cluster, "orders", &[1, 2, 3], &[]);
    cluster.node(1).freeze();
    eventually("another node takes a write", || {
        [2, 3].into_iter().find_map(|id| write(&cluster, id, &topic, "new").ok())
    });

    cluster.node(1).signal(Signal::CONT);
    await_state(&cluster, 1, &topic, |state| state.leader_id.0 == 1 && state.leader_epoch > 1);
    assert_eq!(read(&cluster, 1, &topic)[0], "new");
}

#[test]
fn sigterm_hands_leadership_over_before_the_broker_goes() {
    let mut cluster = Cluster::start(3, &STEADY);
    let topic = create(&cluster, "orders", &[1, 2, 3], &[]);
    let mut waiting = cluster.node(1).client();
    let parked = waiting.send(17, &requests::fetch(&topic, &[(0, 0)]).with_max_wait_ms(60_000));
    cluster.node(1).stop();

    let answer = waiting.receive(parked).responses.remove(0).partitions.remove(0);
    assert_eq!(outcome(answer.error_code), Err(ErrorCode::NotLeaderOrFollower));
    assert_eq!(answer.current_leader.leader_id.0, 2);
}

#[test]
fn a_stable_group_outlives_its_coordinator_without_a_rebalance() {
    let mut cluster = Cluster::start(3, &STEADY);
    let topic = create(&cluster, "orders", &[1, 2, 3], &[]);
    let first = cluster.node(1).client().find_coordinator("billing");
    let mut client = cluster.node(first).client();
    let join = JoinGroupRequest::default()
        .with_group_id(text("billing"))
        .with_session_timeout_ms(600_000)
        .with_rebalance_timeout_ms(600_000)
        .with_protocol_type(text("consumer"))
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name(text("range"))]);
    let joined =
        eventually("the member joins", || Some(client.call(3, &join)).filter(|reply| reply.error_code == 0));
    let (member, generation) = (joined.member_id, joined.generation_id);
    let sync = SyncGroupRequest::default().with_group_id(text("billing")).with_generation_id(generation);
    assert_eq!(outcome(client.call(3, &sync.with_member_id(member.clone())).error_code), Ok(()));
    let commit = requests::commit("billing", &topic, 0, 41).with_generation_id_or_member_epoch(generation);
    assert_eq!(client.commit(&commit.with_member_id(member.clone())), Ok(()));

    cluster.node(first).kill();
    let mut other = cluster.node(first % 3 + 1).client();
    let second = eventually("another node coordinates", || {
        Some(other.find_coordinator("billing")).filter(|id| *id != first)
    });
    let mut client = cluster.node(second).client();
    assert_eq!(eventually("it has loaded the group", || client.committed("billing", &topic, 0).ok()), 41);
    let heartbeat = HeartbeatRequest::default().with_group_id(text("billing")).with_generation_id(generation);
    assert_eq!(outcome(client.ask(&heartbeat.with_member_id(member)).error_code), Ok(()));
}

#[test]
fn a_replica_that_lacks_records_leads_only_when_asked_to_and_the_loss_is_logged() {
    let mut cluster = Cluster::start(3, &STEADY);
    cluster.add(4);
    let topic = create(&cluster, "orders", &[4, 3], &[]);
    assert_eq!(write(&cluster, 4, &topic, "both"), Ok(0));
    cluster.node(3).kill();
    await_in_sync(&cluster, 4, &topic, &[4]);
    assert_eq!(write(&cluster, 4, &topic, "only on 4"), Ok(1));
    cluster.node(4).stop();

    cluster.restart(&[3]);
    // If node 3 was the controller, node 4 may have found none to hand over to, and is fenced a moment later.
    await_state(&cluster, 3, &topic, |state| state.leader_id.0 == -1);
    assert_eq!(write(&cluster, 3, &topic, "too early"), Err(ErrorCode::NotLeaderOrFollower));
    assert_eq!(elect(&cluster, 3, &topic, UNCLEAN), Ok(()));
    assert_eq!(read(&cluster, 3, &topic), ["both"]);
    assert!(
        cluster
            .node(3)
            .log()
            .contains("orders-0: elected uncleanly, which gives up any records from offset 1 on")
    );

    cluster.restart(&[4]);
    await_in_sync(&cluster, 3, &topic, &[3, 4]);
    assert!(cluster.node(4).log().contains("orders-0: gave up offsets 1 to 1"));
}

#[test]
fn a_topic_that_is_not_synced_comes_back_whole_after_all_nodes_crash() {
    let mut cluster = Cluster::start(3, &STEADY);
    let topic = create(&cluster, "orders", &[1, 2, 3], &["durability=replicated"]);
    assert_eq!(write(&cluster, 1, &topic, "kept"), Ok(0));
    cluster.nodes.values().for_each(|node| node.freeze());
    cluster.nodes.values_mut().for_each(|node| node.kill());

    cluster.restart(&[1, 2, 3]);
    let leader = await_in_sync(&cluster, 1, &topic, &[1, 2, 3]);
    assert_eq!(read(&cluster, leader, &topic), ["kept"]);
}

#[test]
fn a_follower_that_lags_but_is_not_fenced_is_dropped_until_it_catches_up() {
    let mut cluster = Cluster::start(3, &[STEADY[0], STEADY[1], "replica.lag.time.max.ms=300"]);
    cluster.add(4);
    let topic = create(&cluster, "orders", &[1, 4], &[]);
    assert_eq!(write(&cluster, 1, &topic, "both"), Ok(0));
    await_in_sync(&cluster, 1, &topic, &[1, 4]);
    cluster.node(4).freeze();
    assert_eq!(write(&cluster, 1, &topic, "without it"), Ok(1));
    await_in_sync(&cluster, 1, &topic, &[1]);

    cluster.node(4).signal(Signal::CONT);
    await_in_sync(&cluster, 1, &topic, &[1, 4]);
}
