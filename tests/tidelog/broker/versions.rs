//! What is advertised, and whether it is true.

use kafka_protocol::messages::{ApiKey, ApiVersionsResponse, MetadataRequest, MetadataResponse};
use tidelog_wire::ErrorCode;
use uuid::Uuid;

use super::member::Member;
use super::samples::{api_versions, sample, served};
use super::{crash, start};
use crate::support::batches::plain;
use crate::support::requests::{self, Topic, text};
use crate::support::wire::{decode, encode, framed, outcome};

#[test]
fn every_advertised_version_gets_a_reply_in_its_own_layout_on_success_and_on_failure() {
    let (broker, mut client, topic) = start(&["auto.create.topics.enable=false"], &[]);
    let member = Member::new(&broker).found_group();
    let no_topic = Topic { name: text("no such topic"), id: Uuid::from_u128(7) };
    let no_member = Member { group: "no such group".into(), generation: 3, ..Member::new(&broker) };

    for (key, version) in served(&mut client) {
        for (topic, member) in [(&topic, &member), (&no_topic, &no_member)] {
            let sample = sample(key, version, topic, member);
            client.write(&framed(&sample.request));
            (sample.check_reply)(
                client.read_frame().unwrap_or_else(|| panic!("{key:?} v{version} got no reply")),
            );
        }
    }
    assert_eq!(client.bounds(&topic, 0), (0, 11), "each Produce version from 3 to 13 stored its record");
}

#[test]
fn the_versions_that_old_librdkafka_looks_for_are_advertised() {
    use ApiKey::*;
    let (_broker, mut client, _) = start(&[], &[]);
    let apis = client.call(0, &api_versions()).api_keys;
    let wanted: [(&[ApiKey], &[i16]); 5] = [
        (&[Produce], &[0, 3, 7]),
        (&[Fetch], &[4, 10]),
        (&[ListOffsets, OffsetFetch], &[1]),
        (&[OffsetCommit], &[2]),
        (&[Metadata, FindCoordinator, JoinGroup, SyncGroup, Heartbeat, LeaveGroup, InitProducerId], &[0]),
    ];
    for (keys, versions) in wanted {
        for key in keys {
            let api = apis.iter().find(|api| api.api_key == *key as i16).unwrap();
            assert!(versions.iter().all(|it| (api.min_version..=api.max_version).contains(it)), "{api:?}");
        }
    }
}

#[test]
fn produce_before_version_3_is_refused_although_it_is_advertised() {
    let (broker, mut client, topic) = start(&[], &[]);
    for version in 0..3 {
        let mut request = encode(3, 1, &requests::produce(&topic, 0, &plain(&["old"])));
        request[3] = version;
        let mut old = broker.client();
        old.write(&framed(&request));
        assert_eq!(old.read_frame(), None);
    }
    assert_eq!(client.bounds(&topic, 0), (0, 0));
}

/// It takes Produce 13, ListOffsets 10 or Fetch 17 as proof of Kafka 4, and then asks nothing further.
#[test]
fn kafka_python_finds_all_that_it_infers_from_one_high_version() {
    use ApiKey::*;
    let (_broker, mut client, _) = start(&[], &[]);
    let served = served(&mut client);
    let of_kafka_4 = [
        (Produce, 3..=13),
        (Fetch, 4..=17),
        (ListOffsets, 1..=10),
        (Metadata, 0..=13),
        (OffsetCommit, 2..=9),
        (OffsetFetch, 1..=9),
        (FindCoordinator, 0..=6),
        (JoinGroup, 0..=9),
        (SyncGroup, 0..=5),
        (Heartbeat, 0..=4),
        (LeaveGroup, 0..=5),
        (InitProducerId, 0..=5),
        (OffsetForLeaderEpoch, 2..=4),
    ];
    for (key, versions) in of_kafka_4 {
        versions.for_each(|version| assert!(served.contains(&(key, version)), "{key:?} v{version}"));
    }
}

#[test]
fn an_empty_topic_list_means_all_in_metadata_v0_and_none_later_where_null_means_all() {
    let (_broker, mut client, _) = start(&[], &[]);
    let count = |reply: MetadataResponse| reply.topics.len();
    assert_eq!(count(client.call(0, &requests::metadata(&[]))), 1);
    for version in 1..=13 {
        assert_eq!(count(client.call(version, &requests::metadata(&[]))), 0);
        assert_eq!(count(client.call(version, &MetadataRequest::default().with_topics(None))), 1);
    }
}

#[test]
fn api_versions_from_the_future_gets_a_v0_refusal_and_may_ask_again() {
    let (broker, ..) = start(&[], &[]);
    let mut client = broker.client();
    let mut request = encode(4, 9, &api_versions());
    request[3] = 99;
    client.write(&framed(&request));

    let (correlation_id, reply) = decode::<ApiVersionsResponse>(0, client.read_frame().unwrap());
    assert_eq!((correlation_id, outcome(reply.error_code)), (9, Err(ErrorCode::UnsupportedVersion)));
    let own = reply.api_keys.iter().find(|api| api.api_key == ApiKey::ApiVersions as i16).unwrap();

    client.write(&framed(&encode(own.max_version, 10, &api_versions())));
    let frame = client.read_frame().unwrap();
    let list_length =
        decode::<ApiVersionsResponse>(own.max_version, frame.clone()).1.api_keys.len() as u8 + 1;
    assert_eq!(
        frame[..7],
        [0, 0, 0, 10, 0, 0, list_length],
        "no tagged fields may follow the correlation id"
    );
}

#[test]
fn a_topic_keeps_its_id_across_a_crash_and_a_namesake_gets_another() {
    let (mut broker, _, topic) = start(&[], &[]);
    assert!(!topic.id.is_nil());
    let mut client = crash(&mut broker);
    assert_eq!(client.ask(&requests::metadata(&["orders"])).topics[0].topic_id, topic.id);

    client.delete_topic(&topic);
    assert_ne!(client.create_topic("orders", 1, &[]).id, topic.id);
}
