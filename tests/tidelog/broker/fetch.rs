//! Limits and waits of a fetch.

use kafka_protocol::messages::FetchResponse;
use tidelog_wire::ErrorCode;

use super::start;
use crate::support::batches::{offsets_in, plain, values_in};
use crate::support::requests;
use crate::support::wire::outcome;

/// Of each partition.
fn offsets(reply: &FetchResponse) -> Vec<Vec<i64>> {
    reply.responses[0].partitions.iter().map(|it| offsets_in(it.records.as_ref().unwrap())).collect()
}

#[test]
fn records_are_empty_and_never_null_with_or_without_an_error() {
    let (_broker, mut client, topic) = start(&[], &[]);
    for version in 4..=18 {
        let reply = client.call(version, &requests::fetch(&topic, &[(0, 0), (1, 5), (9, 0)]));
        let mut answers = reply.responses.iter().flat_map(|topic| &topic.partitions).collect::<Vec<_>>();
        answers.sort_by_key(|answer| answer.partition_index);
        assert_eq!(
            answers.iter().map(|answer| outcome(answer.error_code)).collect::<Vec<_>>(),
            [Ok(()), Err(ErrorCode::OffsetOutOfRange), Err(ErrorCode::UnknownTopicOrPartition)]
        );
        assert!(answers.iter().all(|answer| answer.records.as_deref() == Some(&[])), "v{version}");
    }
}

#[test]
fn only_the_first_partition_with_records_may_exceed_a_limit_and_by_one_batch() {
    let (_broker, mut client, topic) = start(&[], &[]);
    let batch = plain(&["v"]);
    for partition in [1, 1, 2, 2] {
        client.produce(&topic, partition, &batch).unwrap();
    }
    let (all, size) = (requests::fetch(&topic, &[(0, 0), (1, 0), (2, 0)]), batch.header.size as i32);
    let mut within = |total, each| {
        let mut request = all.clone().with_max_bytes(total);
        request.topics[0].partitions.iter_mut().for_each(|partition| partition.partition_max_bytes = each);
        offsets(&client.ask(&request))
    };
    assert_eq!(within(1, i32::MAX), [vec![], vec![0], vec![]]);
    assert_eq!(within(i32::MAX, 1), [vec![], vec![0], vec![]]);
    assert_eq!(within(i32::MAX, size), [vec![], vec![0], vec![0]]);
    assert_eq!(within(size * 4 - 1, i32::MAX), [vec![], vec![0, 1], vec![0]]);
}

#[test]
fn the_broker_caps_a_reply_whatever_the_client_allows() {
    let (_broker, mut client, topic) = start(&["fetch.max.bytes=1024"], &[]);
    for partition in [0, 0, 0, 1] {
        client.produce(&topic, partition, &plain(&[&"x".repeat(400)])).unwrap();
    }
    assert_eq!(offsets(&client.ask(&requests::fetch(&topic, &[(0, 0), (1, 0)]))), [vec![0, 1], vec![]]);
}

#[test]
fn large_and_small_partitions_in_one_reply_arrive_whole_at_every_version() {
    let (_broker, mut client, topic) = start(&[], &[]);
    let values = ["a".repeat(300_000), "b".into(), "c".repeat(40_000)];
    for (partition, value) in (0..).zip(&values) {
        client.produce(&topic, partition, &plain(&[value])).unwrap();
    }
    for version in 4..=18 {
        let reply = client.call(version, &requests::fetch(&topic, &[(0, 0), (1, 0), (2, 0)]));
        let served =
            reply.responses[0].partitions.iter().flat_map(|it| values_in(it.records.as_ref().unwrap()));
        assert!(served.eq(values.clone()), "v{version}");
    }
}

#[test]
fn an_offset_inside_a_batch_gets_the_whole_batch() {
    let (_broker, mut client, topic) = start(&[], &[]);
    for _ in 0..2 {
        client.produce(&topic, 0, &plain(&["a", "b", "c"])).unwrap();
    }
    assert_eq!(offsets_in(&client.fetch(&topic, 0, 5).records.unwrap()), [3, 4, 5]);
}

#[test]
fn a_fetch_parks_until_appends_have_brought_its_min_bytes() {
    let (broker, mut writer, topic) = start(&[], &[]);
    let (mut reader, batch) = (broker.client(), plain(&["v"]));
    let request = requests::fetch(&topic, &[(0, 0), (1, 0)]).with_min_bytes(batch.header.size as i32 * 2);
    let parked = reader.send(12, &request.with_max_wait_ms(i32::MAX));

    writer.produce(&topic, 0, &batch).unwrap();
    assert!(reader.is_quiet());
    writer.produce(&topic, 1, &batch).unwrap();
    assert_eq!(offsets(&reader.receive(parked)), [[0], [0]]);
}

#[test]
fn a_fetch_gives_what_there_is_when_its_wait_is_over() {
    let (_broker, mut client, topic) = start(&[], &[]);
    client.produce(&topic, 0, &plain(&["v"])).unwrap();
    let request = requests::fetch(&topic, &[(0, 0)]).with_min_bytes(10_000).with_max_wait_ms(30);
    assert_eq!(offsets(&client.ask(&request)), [[0]]);
}

#[test]
fn an_offset_out_of_range_ends_the_wait_for_every_partition() {
    let (_broker, mut client, topic) = start(&[], &[]);
    let reply = client.ask(&requests::fetch(&topic, &[(0, 0), (1, 1)]).with_max_wait_ms(i32::MAX));
    assert_eq!(outcome(reply.responses[0].partitions[1].error_code), Err(ErrorCode::OffsetOutOfRange));
}

#[test]
fn a_fetch_by_id_ends_with_its_topic_and_never_follows_a_namesake() {
    let (broker, mut client, old) = start(&[], &[]);
    let mut reader = broker.client();
    let parked = reader.send(13, &requests::fetch(&old, &[(0, 0)]).with_max_wait_ms(i32::MAX));
    client.delete_topic(&old);
    let new = client.create_topic("orders", 1, &[]);
    client.produce(&new, 0, &plain(&["new"])).unwrap();

    let reply = reader.receive(parked);
    assert!(outcome(reply.responses[0].partitions[0].error_code).is_err());
    assert_eq!(offsets(&reply), [[0; 0]]);
    assert_eq!(outcome(reader.fetch(&old, 0, 0).error_code), Err(ErrorCode::UnknownTopicId));
}
