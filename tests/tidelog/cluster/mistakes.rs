//! What an operator can get wrong is refused with its cause, and harms no running node.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use kafka_protocol::messages::AddRaftVoterRequest;
use tidelog_wire::ErrorCode;

use super::{STEADY, create, write};
use crate::support::cluster::Cluster;
use crate::support::wire::{framed, outcome};
use crate::support::{Broker, eventually, requests};

#[track_caller]
fn assert_refused(broker: &mut Broker, cause: &str) {
    broker.spawn(broker.command());
    assert!(!broker.await_ready(), "it started");
    assert_eq!(broker.await_exit().code(), Some(1));
    let log = broker.log();
    assert!(log.contains(cause) && log.contains("  help: "), "{log}");
}

fn stray(arguments: &[&str]) -> Broker {
    let mut broker = Broker::prepare(&[]);
    broker.arguments.extend(arguments.iter().map(ToString::to_string));
    broker
}

#[test]
fn strays_are_turned_away_while_the_cluster_goes_on() {
    let mut cluster = Cluster::start(3, &STEADY);
    let peers = cluster.peers.clone();

    // One of them is the controller.
    for id in ["1", "2", "3"] {
        let mut twin = stray(&["--node-id", id, "--peers", &peers, "--peer-listen", "127.0.0.1:0"]);
        twin.arguments.extend(["--set", "broker.session.timeout.ms=500"].map(String::from));
        assert_refused(&mut twin, &format!("duplicate node id: node {id} is already running"));
    }

    let longer = format!("{peers},4={}", cluster.reserve_address());
    assert_refused(&mut stray(&["--node-id", "4", "--peers", &longer]), "the peer lists differ");
    assert_refused(&mut stray(&["--node-id", "4", "--peers", &peers]), "node 4 is not in the list of peers");

    let mut foreign = stray(&["--node-id", "5"]);
    foreign.restart();
    foreign.stop();
    foreign.arguments.extend(["--peers", &peers, "--peer-listen", "127.0.0.1:0"].map(String::from));
    assert_refused(&mut foreign, "to another cluster");

    let first_peer = peers.split([',', '=']).nth(1).unwrap();
    for noise in [
        &b"GET / HTTP/1.1\r\n\r\n"[..],
        b"TIDELOG\n\0\0\0\x01\xff\xff\xff\xff",
        b"TIDELOG\n\0\0\0\x01\0\0\0\x01\xff",
    ] {
        let mut stream = TcpStream::connect(first_peer).unwrap();
        stream.write_all(noise).unwrap();
        let _ = stream.read_to_end(&mut Vec::new());
    }

    let too_many = cluster.node(1).client().ask(&requests::create_topic("wide", 1, 4, &[])).topics.remove(0);
    assert_eq!(outcome(too_many.error_code), Err(ErrorCode::InvalidReplicationFactor));
    assert!(too_many.error_message.unwrap().contains("there are 3"));
    assert_eq!(write(&cluster, 2, &create(&cluster, "orders", &[2, 3, 1], &[]), "still here"), Ok(0));
}

#[test]
fn a_cluster_is_not_founded_on_differing_peer_lists() {
    let mut cluster = Cluster::prepare(2, &[]);
    cluster.peers = format!("{},3={}", cluster.peers.clone(), cluster.reserve_address());
    cluster.prepare_node(2, &[]);
    for node in cluster.nodes.values_mut() {
        node.spawn(node.command());
    }
    let says_so = |node: &Broker| node.log().contains("error: the peer lists differ");
    eventually("one of them gives up", || cluster.nodes.values().any(says_so).then_some(()));
}

#[test]
fn two_wiped_nodes_do_not_found_a_second_cluster() {
    let mut cluster = Cluster::start(3, &[]);
    cluster.nodes.values_mut().for_each(Broker::kill);
    for id in [1, 2] {
        cluster.prepare_node(id, &[]);
        let command = cluster.node(id).command();
        cluster.node(id).spawn(command);
    }
    let waits = "a new cluster needs every peer, and node 3 has not answered";
    eventually("the first says what it waits for", || cluster.nodes[&1].log().contains(waits).then_some(()));
    assert!(!cluster.node(1).log().contains("is the controller"));
}

#[test]
fn a_wiped_founder_whose_list_names_only_itself_joins_the_voters_that_came_later() {
    let mut cluster = Cluster::start(1, &STEADY);
    for id in [2, 3] {
        cluster.add(id);
        let request = AddRaftVoterRequest::default().with_cluster_id(None).with_voter_id(id);
        assert_eq!(outcome(cluster.node(1).client().ask(&request).error_code), Ok(()));
    }
    let topic = create(&cluster, "orders", &[1, 2, 3], &[]);
    cluster.node(1).kill();
    cluster.prepare_node(1, &[]);
    cluster.restart(&[1]);
    super::await_in_sync(&cluster, 1, &topic, &[1, 2, 3]);
}

/// A node whose only peer says `opening` to whoever calls.
fn node_with_a_peer_that_says(opening: Vec<u8>) -> Cluster {
    let peer = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut cluster = Cluster::prepare(1, &[]);
    cluster.peers = format!("{},2={}", cluster.peers, peer.local_addr().unwrap());
    cluster.prepare_node(1, &[]);
    std::thread::spawn(move || {
        for mut stream in peer.incoming().flatten() {
            let _ = stream.write_all(&opening).and_then(|()| stream.read_to_end(&mut Vec::new()));
        }
    });
    cluster
}

#[test]
fn a_peer_of_too_old_a_protocol_version_is_named() {
    let mut cluster = node_with_a_peer_that_says(b"TIDELOG\n\0\0\0\0".to_vec());
    assert_refused(cluster.node(1), "it speaks version 0 of the node-to-node protocol");
}

#[test]
fn a_peer_of_a_later_protocol_version_is_greeted_in_ours() {
    let (version, nonce, refusal) = (b"TIDELOG\n\0\0\0\x63", framed(&[7; 16]), framed(b"\x01\x0Aheard you."));
    let mut cluster = node_with_a_peer_that_says([&version[..], &nonce, &refusal].concat());
    assert_refused(cluster.node(1), "heard you.");
}

/// A controller that has just started cannot know that the node's earlier run is dead, however often that happens.
#[test]
fn a_wiped_node_is_not_taken_for_a_duplicate_while_the_others_keep_restarting() {
    let mut cluster = Cluster::start(3, &["broker.session.timeout.ms=3000"]);
    cluster.nodes.values_mut().for_each(Broker::kill);
    cluster.prepare_node(3, &[]);
    let command = cluster.node(3).command();
    cluster.node(3).spawn(command);

    let began = Instant::now();
    // Longer than a true duplicate holds out.
    while began.elapsed() < Duration::from_secs(8) {
        cluster.restart(&[1, 2]);
        [1, 2].into_iter().for_each(|id| cluster.node(id).kill());
    }
    cluster.restart(&[1, 2]);
    assert!(cluster.node(3).await_ready(), "{}", cluster.node(3).log());
}
