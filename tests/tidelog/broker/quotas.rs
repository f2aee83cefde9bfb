//! Client quotas. The tests' client id is `test`.

use kafka_protocol::messages::{ApiKey, DescribeClientQuotasRequest};

use super::member::Member;
use super::samples::{sample, served};
use super::{crash, start};
use crate::support::Broker;
use crate::support::batches::{plain, values_in};
use crate::support::requests;
use crate::support::wire::{framed, outcome};

fn set(broker: &Broker, client_id: &str, key: &str, rate: Option<f64>) {
    let reply = broker.client().ask(&requests::set_quota(client_id, key, rate));
    assert_eq!(outcome(reply.entries[0].error_code), Ok(()), "{reply:?}");
}

#[test]
fn a_producer_over_its_quota_is_told_and_held_back_on_every_connection_until_the_quota_goes() {
    let (mut broker, _, topic) = start(&[], &[]);
    set(&broker, "somebody else", "producer_byte_rate", Some(1.0));
    let write = requests::produce(&topic, 0, &plain(&[&"x".repeat(100_000)]));
    assert_eq!(broker.client().ask(&write).throttle_time_ms, 0);

    set(&broker, "test", "producer_byte_rate", Some(1.0));
    let mut first = crash(&mut broker);
    assert_eq!(first.ask(&DescribeClientQuotasRequest::default()).entries.unwrap().len(), 2);
    let reply = first.ask(&write);
    assert_eq!((reply.responses[0].partition_responses[0].base_offset, reply.throttle_time_ms), (1, 30_000));

    let mut second = broker.client();
    let waiting = second.send(9, &write);
    assert_eq!(broker.client().bounds(&topic, 0), (0, 2));
    assert!(second.is_quiet());
    set(&broker, "test", "producer_byte_rate", None);
    assert_eq!(second.receive(waiting).responses[0].partition_responses[0].base_offset, 2);
}

#[test]
fn a_consumer_gets_ten_seconds_worth_at_once_and_is_then_held_back() {
    let (broker, mut client, topic) = start(&[], &[]);
    for _ in 0..4 {
        client.produce(&topic, 0, &plain(&[&"x".repeat(60_000)])).unwrap();
    }
    set(&broker, "test", "consumer_byte_rate", Some(100.0));
    let reply = client.ask(&requests::fetch(&topic, &[(0, 0)]));
    assert_eq!(values_in(reply.responses[0].partitions[0].records.as_ref().unwrap()).len(), 1);
    assert_eq!(reply.throttle_time_ms, 30_000);
}

#[test]
fn every_reply_that_can_says_how_long_a_client_over_its_request_time_must_wait() {
    let (broker, mut client, topic) = start(&[], &[]);
    let (member, all) = (Member::new(&broker).found_group(), served(&mut client));
    set(&broker, "test", "request_percentage", Some(1e-12));

    for &(key, version) in &all {
        let (mut client, sample) = (broker.client(), sample(key, version, &topic, &member));
        client.write(&framed(&sample.request));
        let reply = (sample.check_reply)(client.read_frame().unwrap());
        let is_newest = !all.contains(&(key, version + 1));
        if is_newest && key != ApiKey::ApiVersions && reply.contains("throttle_time_ms") {
            assert!(reply.contains("throttle_time_ms: 1000,"), "{reply}");
        }
    }
    let write = requests::produce(&topic, 0, &plain(&["in turn"]));
    let sent = [(); 2].map(|()| client.send(9, &write));
    let [first, second] =
        sent.map(|sent| client.receive(sent).responses[0].partition_responses[0].base_offset);
    assert!(first >= 0 && second == first + 1);
}
