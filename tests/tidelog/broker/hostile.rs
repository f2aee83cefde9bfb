//! Clients that are broken or mean harm. None may hurt the broker or another client.

use std::io::{ErrorKind, Write};
use std::net::{Shutdown, TcpStream};

use fastrand::Rng;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tidelog_wire::ErrorCode;
use tidelog_wire::batch::{BatchHeader, HEADER_BYTES, Sequenced};
use tidelog_wire::compression::Codec;

use super::member::{GROUP, Member};
use super::samples::{sample, served};
use super::{assert_mentions, crash, start};
use crate::support::batches::*;
use crate::support::requests::{self, Topic};
use crate::support::wire::{Client, encode, framed};
use crate::support::{Broker, eventually};

const MIB: usize = 1 << 20;

fn peak_memory_mib(broker: &Broker) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", broker.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<usize>().unwrap() >> 10
}

#[track_caller]
fn assert_serves(client: &mut Client, topic: &Topic, value_bytes: usize) {
    let value = "x".repeat(value_bytes);
    let offset = client.produce(topic, 0, &plain(&[&value])).unwrap();
    assert!(values_in(&client.fetch(topic, 0, offset).records.unwrap()) == [value]);
}

/// A panic in a debug build ends only its task, where a release build would abort.
#[track_caller]
fn assert_unhurt(broker: &Broker) {
    let log = broker.log();
    assert_eq!(
        log.lines().find(|line| line.contains("panicked") || line.contains("cannot be encoded")),
        None
    );
    assert_eq!(broker.get("/readyz"), 200);
}

fn allow_many_sockets() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
}

fn mutate(random: &mut Rng, bytes: &mut Vec<u8>, from: usize) {
    const EXTREMES: [&[u8]; 6] =
        [&[0], &[0xff; 2], &[0xff; 8], &[0x7f, 0xff, 0xff, 0xff], &[0x80, 0, 0, 0], &[0; 4]];
    let place = random.usize(from.min(bytes.len() - 1)..bytes.len());
    match random.u8(..10) {
        0 => bytes.truncate(place),
        1 => bytes.insert(place, random.u8(..)),
        2..=5 => bytes[place] ^= 1 << random.u8(..8),
        _ => {
            bytes[place..].iter_mut().zip(random.choice(EXTREMES).unwrap()).for_each(|(old, new)| *old = *new)
        }
    }
}

#[test]
fn a_frame_that_makes_no_sense_closes_its_connection_and_the_log_says_why() {
    let (broker, mut healthy, topic) = start(&[], &[]);
    let header = |key: u8, version: u8| vec![0, key, 0, version, 0, 0, 0, 1, 0xff, 0xff];
    let many_names = [header(3, 1), 600_000_i32.to_be_bytes().into(), vec![0; 1_200_000]].concat();
    let frames = [
        vec![0xff; 4],
        vec![0x7f, 0xff, 0xff, 0xff],
        b"GET / HTTP/1.1\r\n\r\n".into(),
        vec![0x16, 0x03, 0x01, 0x02, 0x00],
        framed(&[]),
        framed(&[0, 3, 0]),
        framed(&header(250, 0)),
        framed(&header(3, 99)),
        framed(&[header(3, 1), vec![0x7f, 0xff, 0xff, 0xff]].concat()),
        framed(&many_names),
    ];
    for frame in frames {
        let mut hostile = broker.client();
        hostile.write(&frame);
        assert_eq!(hostile.read_frame(), None, "{:?}", &frame[..frame.len().min(20)]);
        assert_serves(&mut healthy, &topic, 10);
    }
    assert_mentions(&broker.log(), &["socket.request.max.bytes", "TLS", "malformed"]);
    assert!(peak_memory_mib(&broker) < 200);
    assert_unhurt(&broker);
}

#[test]
fn the_requests_before_a_bad_frame_count_and_those_after_it_do_not() {
    let (broker, mut healthy, topic) = start(&[], &[]);
    let (mut client, mut bytes) = (broker.client(), Vec::new());
    let write = |value| requests::produce(&topic, 0, &plain(&[value]));
    client.queue(9, &write("before").with_acks(1), &mut bytes);
    bytes.extend(framed(&encode(9, 2, &write("cut"))[..40]));
    client.queue(9, &write("after"), &mut bytes);
    client.write(&bytes);

    assert!(client.read_frame().is_some());
    assert_eq!(client.read_frame(), None);
    assert_eq!(healthy.produce(&topic, 0, &plain(&["next"])), Ok(1));
}

#[test]
fn mutations_of_every_request_hurt_nobody_else() {
    const KEY_AND_VERSION_AND_ID_BYTES: usize = 8;
    allow_many_sockets();
    let (mut broker, mut healthy, target) = start(&["max.partitions=300"], &[]);
    let bystander = healthy.create_topic("bystanders-own-topic", 1, &[]);
    let mut member = Member::new(&broker).found_group();
    let victim = Member { group: "victim".into(), ..Member::new(&broker) }.found_group();
    let samples: Vec<_> = served(&mut healthy)
        .into_iter()
        .map(|(key, version)| sample(key, version, &target, &victim))
        .collect();

    let mut parked = Vec::new();
    for seed in 0..16 {
        let mut random = Rng::with_seed(seed);
        for sample in &samples {
            let mut request = sample.request.clone();
            mutate(&mut random, &mut request, if seed == 0 { 0 } else { KEY_AND_VERSION_AND_ID_BYTES });
            let mut hostile = broker.client();
            hostile.write(&framed(&request));
            // It fails if the broker has hung up first.
            let _ = hostile.stream.shutdown(Shutdown::Write);
            parked.push(hostile);
        }
        assert_serves(&mut healthy, &bystander, 10);
        assert_eq!(member.commit(&bystander, seed as i64), Ok(()), "seed {seed}");
        parked.retain(Client::is_quiet);
    }
    parked.iter_mut().for_each(|hostile| drop(hostile.read_frame()));
    assert_unhurt(&broker);

    let mut client = crash(&mut broker);
    assert_eq!(client.committed(GROUP, &bystander, 0), Ok(15));
    assert_eq!(records_in(&client.read_log(&bystander, 0)).len(), 16);
    assert_unhurt(&broker);
}

#[test]
fn of_mutated_batches_with_true_checksums_only_readable_ones_are_stored() {
    const ATTRIBUTES_AT: usize = 21;
    let (mut broker, mut client, topic) = start(&[], &["retention.ms=-1"]);
    let (mut random, mut accepted) = (Rng::with_seed(1), 0);
    for codec in Codec::ALL.repeat(200) {
        let mut bytes = timed(codec, &[1, 2, 3]).to_vec();
        mutate(&mut random, &mut bytes, ATTRIBUTES_AT);
        if let Some(header) = bytes.first_chunk().and_then(|header| BatchHeader::parse(header).ok()) {
            bytes = forged(header, bytes[HEADER_BYTES..].to_vec()).to_vec();
        }
        let answer = client.offer(&requests::produce_bytes(&topic, 0, Some(bytes.into())).with_acks(1));
        accepted += i64::from(answer.error_code == 0);
    }
    assert!((1..1000).contains(&accepted));
    assert_unhurt(&broker);
    let mut client = crash(&mut broker);
    let end = client.bounds(&topic, 0).1;
    assert_eq!(offsets_in(&client.read_log(&topic, 0)), Vec::from_iter(0..end));
}

/// Each has sent the first bytes of a request of 1 MiB.
fn stalled_connections(broker: &Broker) -> Vec<TcpStream> {
    allow_many_sockets();
    let stall = |_| {
        let mut client = broker.client();
        client.write(&[&(MIB as u32).to_be_bytes()[..], &[0; 100]].concat());
        client.stream
    };
    (0..2000).map(stall).collect()
}

#[test]
fn two_thousand_connections_that_declare_a_mebibyte_and_stall_cost_only_what_they_sent() {
    let (broker, _, topic) = start(&[], &[]);
    let _stalled = stalled_connections(&broker);
    assert_serves(&mut broker.client(), &topic, 900_000);
    assert!(peak_memory_mib(&broker) < 150);
}

#[test]
fn two_thousand_connections_that_stall_near_the_end_do_not_hold_the_memory_for_requests() {
    let (broker, mut healthy, topic) = start(&["queued.max.request.bytes=8388608"], &[]);
    let mut stalled: Vec<_> = stalled_connections(&broker).into_iter().map(|it| (it, MIB - 200)).collect();
    for (stream, _) in &stalled {
        // Or the kernel would take in all that the broker does not.
        rustix::net::sockopt::set_socket_send_buffer_size(stream, 16 << 10).unwrap();
        stream.set_nonblocking(true).unwrap();
    }
    let zeros = vec![0; MIB];
    let mut push = || {
        for (stream, left) in stalled.iter_mut().filter(|(_, left)| *left > 0) {
            match stream.write(&zeros[..*left]) {
                Ok(count) => *left -= count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(_) => *left = 0,
            }
        }
    };
    (0..4).for_each(|_| push());

    std::thread::scope(|scope| {
        let work =
            scope.spawn(|| [10, 900_000, 900_000].map(|size| assert_serves(&mut healthy, &topic, size)));
        eventually("the healthy client is done", || {
            push();
            work.is_finished().then_some(())
        });
    });
    assert!(peak_memory_mib(&broker) < 300);
    assert_unhurt(&broker);
}

#[test]
fn a_client_that_never_reads_its_replies_does_not_make_the_broker_hold_them() {
    let (broker, mut healthy, topic) = start(&[], &[]);
    assert_serves(&mut healthy, &topic, 900_000);
    let (mut deaf, mut bytes) = (broker.client(), Vec::new());
    for _ in 0..500 {
        deaf.queue(12, &requests::fetch(&topic, &[(0, 0)]), &mut bytes);
    }
    deaf.write(&bytes);
    eventually("the replies begin", || (!deaf.is_quiet()).then_some(()));
    assert_serves(&mut healthy, &topic, 900_000);
    assert!(peak_memory_mib(&broker) < 150);
}

#[test]
fn a_small_batch_that_inflates_to_a_gibibyte_is_refused_without_being_inflated() {
    let (broker, mut client, topic) = start(&[], &[]);
    let mut piece = Vec::new();
    Codec::Zstd.deflate(&vec![0; MIB], None, &mut piece);
    let bomb = forged(BatchHeader { codec: Codec::Zstd, ..plain(&["v"]).header }, piece.repeat(1024));
    assert!(bomb.header.size < MIB / 8);

    assert_eq!(client.produce(&topic, 0, &bomb), Err(ErrorCode::MessageTooLarge));
    assert_eq!(client.look_up(&topic, 0, 0).offset, -1);
    assert!(peak_memory_mib(&broker) < 400);
}

#[test]
fn a_topic_can_lower_what_a_batch_may_inflate_to_in_every_codec() {
    let (_broker, mut client, topic) = start(&[], &["max.decompressed.message.bytes=10000"]);
    for &codec in &Codec::ALL[1..] {
        let batch = |size| build(codec, Sequenced::NONE, [record(&"x".repeat(size))]);
        assert!(client.produce(&topic, 0, &batch(10_001)).is_err(), "{codec:?}");
        assert!(client.produce(&topic, 0, &batch(9_000)).is_ok(), "{codec:?}");
    }
}

#[test]
fn parked_requests_do_not_keep_the_memory_for_requests() {
    let (broker, mut healthy, topic) = start(&["queued.max.request.bytes=1048576"], &[]);
    let large = requests::produce(&topic, 0, &plain(&[&"x".repeat(900_000)]));
    let for_ever = requests::fetch(&topic, &[(1, 0)]).with_max_wait_ms(i32::MAX);
    let mut parked = Vec::new();
    for _ in 0..4 {
        let (mut client, mut bytes) = (broker.client(), Vec::new());
        client.bounds(&topic, 0);
        let sent = client.queue(9, &large, &mut bytes);
        client.queue(12, &for_ever, &mut bytes);
        client.write(&bytes);
        client.receive(sent);
        parked.push(client);
    }
    assert_serves(&mut healthy, &topic, 900_000);
    assert!(parked.iter().all(Client::is_quiet));
}

#[test]
fn batches_that_grow_when_the_topic_stores_them_uncompressed_are_not_all_held_at_once() {
    let (broker, mut client, topic) = start(&[], &["compression.type=uncompressed"]);
    let small = keyed(Codec::Zstd, Sequenced::NONE, &[("key", Some(&"x".repeat(1_000_000)))]);
    let mut request = requests::produce(&topic, 0, &small).with_acks(1);
    let partitions = &mut request.topic_data[0].partition_data;
    partitions.resize(150, partitions[0].clone());

    assert_eq!(client.ask(&request).responses[0].partition_responses[149].base_offset, 149);
    assert!(peak_memory_mib(&broker) < 120);
}
