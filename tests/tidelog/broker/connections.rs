//! Many requests on one connection.

use std::net::Shutdown;

use super::member::GROUP;
use super::samples::api_versions;
use super::start;
use crate::support::batches::{plain, values_in};
use crate::support::requests::{self, LATEST};

#[test]
fn pipelined_requests_are_answered_in_order_and_see_the_writes_before_them() {
    let (_broker, mut client, topic) = start(&[], &[]);
    client.find_coordinator(GROUP);
    let mut bytes = Vec::new();
    let round = |round: i64| {
        let value = round.to_string();
        let write = |acks| requests::produce(&topic, 0, &plain(&[&value])).with_acks(acks);
        let quick = client.queue(9, &write(1), &mut bytes);
        client.queue(9, &write(0), &mut bytes);
        (
            [quick, client.queue(9, &write(-1), &mut bytes)],
            client.queue(7, &requests::list_offset(&topic, 0, LATEST), &mut bytes),
            client.queue(12, &requests::fetch(&topic, &[(0, round * 3)]), &mut bytes),
            [-7, round]
                .map(|offset| client.queue(8, &requests::commit(GROUP, &topic, 0, offset), &mut bytes)),
            client.queue(7, &requests::fetch_commits(GROUP, &topic, &[0]), &mut bytes),
        )
    };
    let rounds: Vec<_> = (0..20).map(round).collect();
    client.write(&bytes);

    for (round, (writes, end, fetch, commits, committed)) in (0..).zip(rounds) {
        let offsets = writes.map(|sent| client.receive(sent).responses[0].partition_responses[0].base_offset);
        assert_eq!(offsets, [round * 3, round * 3 + 2]);
        assert_eq!(client.receive(end).topics[0].partitions[0].offset, round * 3 + 3);
        let records = client.receive(fetch).responses[0].partitions[0].records.clone().unwrap();
        assert_eq!(values_in(&records), vec![round.to_string(); 3]);
        assert_eq!(commits.map(|sent| client.receive(sent).topics[0].partitions[0].error_code), [0, 0]);
        assert_eq!(client.receive(committed).topics[0].partitions[0].committed_offset, round);
    }
}

#[test]
fn thousands_of_writes_in_flight_keep_their_order() {
    let (_broker, mut client, topic) = start(&[], &[]);
    let (mut bytes, request) = (Vec::new(), requests::produce(&topic, 0, &plain(&["v"])));
    let writes: Vec<_> = (0..5000).map(|_| client.queue(9, &request, &mut bytes)).collect();
    let mut stream = client.stream.try_clone().unwrap();
    std::thread::spawn(move || std::io::Write::write_all(&mut stream, &bytes));

    for (offset, sent) in (0..).zip(writes) {
        assert_eq!(client.receive(sent).responses[0].partition_responses[0].base_offset, offset);
    }
}

#[test]
fn a_quick_request_does_not_overtake_a_parked_fetch() {
    let (broker, mut client, topic) = start(&[], &[]);
    let parked = client.send(12, &requests::fetch(&topic, &[(0, 0)]).with_max_wait_ms(i32::MAX));
    let quick = client.send(3, &api_versions());
    broker.client().produce(&topic, 0, &plain(&["wake"])).unwrap();

    assert_eq!(client.receive(parked).responses[0].partitions[0].high_watermark, 1);
    assert_eq!(client.receive(quick).error_code, 0);
}

#[test]
fn a_large_request_may_follow_a_parked_fetch() {
    let (_broker, mut client, topic) = start(&[], &[]);
    let mut bytes = Vec::new();
    let parked = client.queue(12, &requests::fetch(&topic, &[(0, 0)]).with_max_wait_ms(200), &mut bytes);
    let large = client.queue(9, &requests::produce(&topic, 0, &plain(&[&"x".repeat(100_000)])), &mut bytes);
    client.write(&bytes);

    assert_eq!(client.receive(parked).responses[0].partitions[0].high_watermark, 0);
    assert_eq!(client.receive(large).responses[0].partition_responses[0].base_offset, 0);
}

#[test]
fn writers_that_together_need_more_than_the_memory_for_requests_take_turns() {
    let (broker, mut client, topic) = start(&["queued.max.request.bytes=200000"], &[]);
    let batch = plain(&[&"x".repeat(300_000)]);
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| {
                let mut writer = broker.client();
                writer.ask(&api_versions());
                (0..3).for_each(|_| assert!(writer.produce(&topic, 0, &batch).is_ok()));
            });
        }
    });
    assert_eq!(client.bounds(&topic, 0), (0, 18));
}

#[test]
fn a_request_may_arrive_a_byte_at_a_time() {
    let (_broker, mut client, topic) = start(&[], &[]);
    let mut bytes = Vec::new();
    let sent = client.queue(9, &requests::produce(&topic, 0, &plain(&["slow"])), &mut bytes);
    bytes.chunks(1).for_each(|byte| client.write(byte));
    assert_eq!(client.receive(sent).responses[0].partition_responses[0].base_offset, 0);
}

#[test]
fn what_a_client_sent_before_it_hung_up_is_stored() {
    let (broker, mut client, topic) = start(&[], &[]);
    let mut hasty = broker.client();
    for value in ["a", "b"] {
        hasty.send(9, &requests::produce(&topic, 0, &plain(&[value])).with_acks(0));
    }
    hasty.stream.shutdown(Shutdown::Write).unwrap();
    assert_eq!(hasty.read_frame(), None);
    assert_eq!(client.produce(&topic, 0, &plain(&["c"])), Ok(2));
}

#[test]
fn an_idle_connection_is_closed() {
    let broker = crate::support::Broker::start(&["connections.max.idle.ms=50"]);
    assert_eq!(broker.client().read_frame(), None);
}
