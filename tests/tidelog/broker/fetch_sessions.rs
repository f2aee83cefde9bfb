//! Incremental fetches.

use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use tidelog_wire::ErrorCode;

use super::{crash, start};
use crate::support::batches::{plain, values_in};
use crate::support::requests::{self, Topic};
use crate::support::wire::{Client, outcome};

struct Session {
    id: i32,
    epoch: i32,
}

impl Session {
    /// At the start of all three partitions.
    fn open(client: &mut Client, topic: &Topic) -> Self {
        let reply = client.ask(&requests::fetch(topic, &[(0, 0), (1, 0), (2, 0)]).with_session_epoch(0));
        assert_eq!(listed(&reply), [0, 1, 2]);
        Self { id: reply.session_id, epoch: 0 }
    }

    fn next(&mut self, client: &mut Client, changes: FetchRequest) -> FetchResponse {
        self.epoch += 1;
        client.ask(&changes.with_session_id(self.id).with_session_epoch(self.epoch))
    }

    fn again(&mut self, client: &mut Client) -> FetchResponse {
        self.next(client, FetchRequest::default())
    }
}

#[track_caller]
fn listed(reply: &FetchResponse) -> Vec<i32> {
    assert_eq!(outcome(reply.error_code), Ok(()));
    reply.responses.iter().flat_map(|topic| &topic.partitions).map(|it| it.partition_index).collect()
}

#[test]
fn a_session_lists_only_partitions_with_records_an_error_or_a_changed_state() {
    let (_broker, mut client, topic) = start(&[], &[]);
    let mut session = Session::open(&mut client, &topic);
    assert_eq!(listed(&session.again(&mut client)), [0; 0]);

    client.produce(&topic, 1, &plain(&["a"])).unwrap();
    for _ in 0..2 {
        let reply = session.again(&mut client);
        assert_eq!(listed(&reply), [1]);
        assert_eq!(values_in(reply.responses[0].partitions[0].records.as_ref().unwrap()), ["a"]);
    }
    assert_eq!(listed(&session.next(&mut client, requests::fetch(&topic, &[(1, 1)]))), [0; 0]);

    client.ask(&requests::delete_records(&topic, 1, 1));
    assert_eq!(session.again(&mut client).responses[0].partitions[0].log_start_offset, 1);
    assert_eq!(listed(&session.again(&mut client)), [0; 0]);

    assert_eq!(listed(&session.next(&mut client, requests::fetch(&topic, &[(2, 7)]))), [2]);
    assert_eq!(listed(&session.again(&mut client)), [2], "an error is repeated for as long as it lasts");
    let forgotten = ForgottenTopic::default().with_topic_id(topic.id).with_partitions(vec![2]);
    let forget = FetchRequest::default().with_forgotten_topics_data(vec![forgotten]);
    assert_eq!(listed(&session.next(&mut client, forget)), [0; 0]);
}

#[test]
fn a_size_limit_starves_no_partition_of_a_session() {
    let (_broker, mut client, topic) = start(&[], &[]);
    let mut session = Session::open(&mut client, &topic);
    (0..3).for_each(|partition| assert_eq!(client.produce(&topic, partition, &plain(&["v"])), Ok(0)));

    let turns =
        (0..3).flat_map(|_| session.next(&mut client, FetchRequest::default().with_max_bytes(1)).responses);
    let served =
        turns.flat_map(|topic| topic.partitions).filter(|it| !it.records.as_ref().unwrap().is_empty());
    assert_eq!(served.map(|it| it.partition_index).collect::<Vec<_>>(), [0, 1, 2]);
}

#[test]
fn a_wrong_epoch_and_a_session_from_before_a_restart_each_have_their_error() {
    let (mut broker, mut client, topic) = start(&[], &[]);
    let mut session = Session::open(&mut client, &topic);
    session.epoch += 1;
    assert_eq!(outcome(session.again(&mut client).error_code), Err(ErrorCode::InvalidFetchSessionEpoch));

    let mut session = Session::open(&mut client, &topic);
    assert_eq!(
        outcome(session.again(&mut crash(&mut broker)).error_code),
        Err(ErrorCode::FetchSessionIdNotFound)
    );
}

#[test]
fn a_client_that_gets_no_session_is_still_served_and_a_closed_one_makes_room() {
    let (_broker, mut client, topic) = start(&["max.incremental.fetch.session.cache.slots=1"], &[]);
    let first = Session::open(&mut client, &topic);
    assert_eq!(Session::open(&mut client, &topic).id, 0);

    client.ask(&FetchRequest::default().with_session_id(first.id).with_session_epoch(-1));
    assert_ne!(Session::open(&mut client, &topic).id, 0);
}

#[test]
fn a_session_never_follows_a_topic_that_was_made_again() {
    let (_broker, mut client, old) = start(&[], &[]);
    let mut session = Session::open(&mut client, &old);
    client.delete_topic(&old);
    let new = client.create_topic("orders", 3, &[]);
    client.produce(&new, 0, &plain(&["new"])).unwrap();

    let reply = session.again(&mut client);
    assert_eq!(listed(&reply), [0, 1, 2]);
    for answer in &reply.responses[0].partitions {
        assert!(outcome(answer.error_code).is_err() && answer.records.as_deref() == Some(&[]));
    }
}
