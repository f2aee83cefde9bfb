//! The limits on connections, groups, members, producers and transactions.

use kafka_protocol::messages::{
    DeleteGroupsRequest, InitProducerIdRequest, ListGroupsRequest, ListTransactionsRequest,
};
use tidelog_wire::ErrorCode;

use super::member::Member;
use super::samples::api_versions;
use super::{assert_mentions, crash, start};
use crate::support::batches::{plain, producer, sequenced};
use crate::support::requests::{self, text};
use crate::support::transactor::Transactor;
use crate::support::wire::{Client, encode, framed, outcome};
use crate::support::{Broker, eventually};

fn served(broker: &Broker) -> Option<Client> {
    let mut client = broker.client();
    std::io::Write::write_all(&mut client.stream, &framed(&encode(0, 1, &api_versions()))).ok()?;
    client.read_frame().map(|_| client)
}

#[test]
fn a_connection_that_is_one_too_many_is_closed_at_once_until_another_leaves() {
    let cases = [
        (&["max.connections=3"][..], "max.connections allows"),
        (&["max.connections.per.ip=3"], "max.connections.per.ip allows"),
        (
            &["max.connections.per.ip=1", "max.connections.per.ip.overrides=127.0.0.1:3"],
            "max.connections.per.ip allows",
        ),
    ];
    for (settings, cause) in cases {
        let broker = Broker::start(settings);
        let mut open = Vec::from_iter((0..3).map(|_| served(&broker).unwrap()));
        assert!(served(&broker).is_none());
        assert_mentions(&broker.log(), &["refusing connections from 127.0.0.1", cause]);
        assert_mentions(
            &broker.site().text("/metrics"),
            &["tidelog_connections_refused_total{node=\"1\"} 1"],
        );
        open.pop();
        eventually("there is room", || served(&broker));
    }
}

#[test]
fn new_groups_are_refused_at_the_limit_while_the_old_ones_go_on_and_deleting_one_makes_room() {
    let (mut broker, mut client, topic) = start(&["max.groups=3"], &[]);
    let mut member = Member::new(&broker).found_group();
    let commit = |client: &mut Client, group| client.commit(&requests::commit(group, &topic, 0, 0));
    assert_eq!(
        ["a", "b", "c"].map(|group| commit(&mut client, group)),
        [Ok(()), Ok(()), Err(ErrorCode::PolicyViolation)]
    );
    let join = Member::new(&broker).join_request().with_group_id(text("d"));
    assert_eq!(outcome(client.ask(&join).error_code), Err(ErrorCode::PolicyViolation));
    assert_mentions(&broker.log(), &["max.groups (3)"]);
    assert_eq!((member.commit(&topic, 1), commit(&mut client, "a")), (Ok(()), Ok(())));

    let mut client = crash(&mut broker);
    // Both shards are loaded by this.
    client.ask(&ListGroupsRequest::default());
    assert_eq!(commit(&mut client, "c"), Err(ErrorCode::PolicyViolation));
    client.ask(&DeleteGroupsRequest::default().with_groups_names(vec![text("a")]));
    assert_eq!(commit(&mut client, "c"), Ok(()));
}

#[test]
fn ids_that_were_handed_out_count_as_members_and_a_flood_of_them_stops_no_running_group() {
    let (broker, mut client, _) = start(&["group.members.max.bytes=100000"], &[]);
    let mut member = Member::new(&broker).found_group();
    let join = Member::new(&broker).join_request().with_group_id(text("flood"));
    let codes = Vec::from_iter((0..60).map(|_| outcome(client.ask(&join).error_code)));
    assert_eq!(
        [codes[0], codes[59]],
        [Err(ErrorCode::MemberIdRequired), Err(ErrorCode::GroupMaxSizeReached)]
    );

    member.metadata = "changed";
    member.join();
    assert_eq!(member.lead(&[(&member.id.clone(), "all")]), "all");
    let huge = member.sync_request(&[(&member.id, "x".repeat(200_000).leak())]);
    assert_eq!(outcome(client.call(4, &huge).error_code), Err(ErrorCode::GroupMaxSizeReached));
    assert_eq!(member.heartbeat(), Ok(()));
}

#[test]
fn a_group_that_is_larger_than_a_segment_is_stored_and_harms_no_other() {
    let settings = ["offsets.topic.num.partitions=1", "offsets.topic.segment.bytes=1048576"];
    let (mut broker, _, topic) = start(&settings, &[]);
    let mut neighbour = Member { group: "neighbour".into(), ..Member::new(&broker) }.found_group();
    let mut large = Member { metadata: "x".repeat(2_000_000).leak(), ..Member::new(&broker) }.found_group();
    assert_eq!(neighbour.commit(&topic, 1), Ok(()));

    large.client = crash(&mut broker);
    assert_eq!(large.heartbeat(), Ok(()));
}

#[test]
fn a_flood_of_producers_is_refused_while_known_ones_and_other_partitions_go_on() {
    let (broker, mut client, topic) = start(&["max.producers=40"], &[]);
    let mut write = |partition, id, sequence| {
        client.produce(&topic, partition, &sequenced(producer(id, 0, sequence), &["v"]))
    };
    (0..40).for_each(|id| assert_eq!(write(0, id, 0), Ok(id)));
    assert_eq!(write(0, 40, 0), Err(ErrorCode::ThrottlingQuotaExceeded));
    assert_eq!([write(0, 7, 0), write(0, 7, 1), write(1, 40, 0)], [Ok(7), Ok(40), Ok(0)]);
    assert_eq!(client.produce(&topic, 0, &plain(&["not idempotent"])), Ok(41));
    assert_mentions(&broker.log(), &["max.producers (40)"]);
}

#[test]
fn clients_that_do_not_take_their_replies_are_closed_when_those_outgrow_the_budget() {
    let (broker, mut healthy, topic) = start(&["queued.max.request.bytes=100000"], &[]);
    healthy.create_topic("wide", 3000, &[]);
    let deaf = |_| {
        let (mut client, mut bytes) = (broker.client(), Vec::new());
        rustix::net::sockopt::set_socket_recv_buffer_size(&client.stream, 4096).unwrap();
        (0..100).for_each(|_| _ = client.queue(9, &requests::metadata(&["wide"]), &mut bytes));
        client.write(&bytes);
        client
    };
    let _deaf = Vec::from_iter((0..3).map(deaf));
    eventually("one is closed", || broker.log().contains("did not read its replies").then_some(()));
    assert_eq!(healthy.produce(&topic, 0, &plain(&["served"])), Ok(0));
}

#[test]
fn an_http_body_that_is_too_large_is_refused() {
    let broker = Broker::start(&[]);
    let headers = ["Content-Type: application/json"];
    assert_eq!(broker.site().request("POST", "/api/v1/alerts", &headers, &" ".repeat((2 << 20) + 1)).0, 413);
}

#[test]
fn new_transactional_ids_are_refused_at_the_limit_and_further_partitions_at_twice_that() {
    let (mut broker, mut client, topic) = start(&["transaction.state.max.bytes=1200"], &[]);
    let mut running = Transactor::start(&mut client, "running", 60_000);
    let greedy = Transactor::start(&mut client, "greedy", 60_000);
    let init = InitProducerIdRequest::default().with_transactional_id(Some(text("late")));
    let init = init.with_transaction_timeout_ms(60_000);
    assert_eq!(outcome(client.ask(&init).error_code), Err(ErrorCode::PolicyViolation));
    assert_mentions(&broker.log(), &["transaction.state.max.bytes (1200)"]);

    let mut add = greedy.add_request(&client.create_topic("wide", 30, &[]));
    add.v3_and_below_topics[0].partitions = (0..30).collect();
    let added = &client.call(3, &add).results_by_topic_v3_and_below[0].results_by_partition[0];
    assert_eq!(outcome(added.partition_error_code), Err(ErrorCode::PolicyViolation));
    running.write(&mut client, &topic, &["a=kept"]).unwrap();
    running.end(&mut client, true).unwrap();

    let mut client = crash(&mut broker);
    client.ask(&ListTransactionsRequest::default());
    assert_eq!(outcome(client.ask(&init).error_code), Err(ErrorCode::PolicyViolation));
    assert_eq!(Transactor::start(&mut client, "running", 60_000).id, running.id);
}

#[test]
fn a_flood_of_groups_with_long_names_stops_no_running_group() {
    let (broker, mut client, topic) = start(&["group.members.max.bytes=100000"], &[]);
    let mut member = Member::new(&broker).found_group();
    for length in [10_000, 100] {
        let mut commit =
            |number: u32| client.commit(&requests::commit(&format!("{number:0length$}"), &topic, 0, 0));
        assert_eq!((0..1000).find_map(|number| commit(number).err()), Some(ErrorCode::GroupMaxSizeReached));
    }
    member.metadata = "changed";
    member.join();
    assert_eq!(member.lead(&[(&member.id.clone(), "all")]), "all");
}

#[test]
fn a_crowd_that_never_logs_in_loses_its_oldest_connections() {
    let broker = Broker::start(&[
        "listeners=SASL_PLAINTEXT://127.0.0.1:0",
        "max.pending.logins=2",
        "connection.login.timeout.ms=600000",
    ]);
    let arrive = |_| {
        let mut client = broker.client();
        assert_eq!(client.call(0, &kafka_protocol::messages::ApiVersionsRequest::default()).error_code, 0);
        client
    };
    let [mut first, second, _third] = [0; 3].map(arrive);
    assert!(first.read_frame().is_none() && second.is_quiet());
}
