//! How records leave a log: by age, by size, on request and by compaction.

use tidelog_wire::ErrorCode;
use tidelog_wire::batch::{NewRecord, OwnedBatch, Sequenced};
use tidelog_wire::compression::Codec;
use tidelog_wire::extension::skips::GetSkips;

use super::extension::{GROUP_RESOURCE, ask, replay_to};
use super::member::GROUP;
use super::{crash, segments, start};
use crate::support::batches::*;
use crate::support::eventually;
use crate::support::requests::{self, Topic};
use crate::support::wire::{Client, outcome};

const EAGER: [&str; 2] = ["log.retention.check.interval.ms=10", "log.cleaner.backoff.ms=10"];
const SMALL_SEGMENTS: [&str; 2] = ["segment.bytes=1048576", "retention.ms=-1"];
const HOUR_MS: i64 = 3_600_000;

/// No two fit in one segment.
fn large(timestamps: &[i64]) -> OwnedBatch {
    let value = "x".repeat(600_000 / timestamps.len());
    build(
        Codec::None,
        Sequenced::NONE,
        timestamps.iter().map(|&timestamp| NewRecord { timestamp, ..record(&value) }),
    )
}

/// Gives the bounds once the log no longer starts at 0.
fn await_trim(client: &mut Client, topic: &Topic) -> (i64, i64) {
    eventually("the log's start moves", || Some(client.bounds(topic, 0)).filter(|(start, _)| *start > 0))
}

/// Compacts all that the log holds, the active segment included, until only these offsets are left.
fn compact_to(client: &mut Client, topic: &Topic, offsets: &[i64]) -> Vec<u8> {
    client.set(topic, "max.compaction.lag.ms", "1");
    eventually(&format!("compaction leaves {offsets:?}"), || {
        Some(client.read_log(topic, 0)).filter(|log| offsets_in(log) == offsets)
    })
}

#[test]
fn a_segment_is_as_old_as_its_largest_timestamp() {
    let (mut broker, mut client, topic) = start(&EAGER, &SMALL_SEGMENTS);
    let (old, new) = (now_ms() - 2 * HOUR_MS, now_ms());
    for timestamps in [&[old, old][..], &[old, new, old], &[old]] {
        client.produce(&topic, 0, &large(timestamps)).unwrap();
    }
    client.set(&topic, "retention.ms", &HOUR_MS.to_string());
    assert_eq!(await_trim(&mut client, &topic), (2, 6));
    assert_eq!(outcome(client.fetch(&topic, 0, 1).error_code), Err(ErrorCode::OffsetOutOfRange));

    eventually("the file is deleted", || (segments(&broker, &topic).len() == 2).then_some(()));
    assert_eq!(offsets_in(&crash(&mut broker).read_log(&topic, 0)), [2, 3, 4, 5]);
}

#[test]
fn a_timestamp_from_the_far_future_is_kept_out() {
    let (_broker, mut client, topic) = start(&[], &[]);
    let mut send =
        |ahead_ms| client.produce(&topic, 0, &timed(Codec::None, &[now_ms(), now_ms() + ahead_ms]));
    assert_eq!(send(2 * HOUR_MS), Err(ErrorCode::InvalidTimestamp));
    assert_eq!(send(HOUR_MS / 2), Ok(0));
}

#[test]
fn a_log_that_has_expired_whole_keeps_its_end_and_its_producers_across_a_kill() {
    let (mut broker, mut client, topic) = start(&EAGER, &["retention.ms=1"]);
    let batch = sequenced(producer(4, 0, 0), &["a", "b"]);
    client.produce(&topic, 0, &batch).unwrap();
    assert_eq!(await_trim(&mut client, &topic), (2, 2));
    eventually("the file is deleted", || segments(&broker, &topic).is_empty().then_some(()));

    let mut client = crash(&mut broker);
    assert_eq!(client.bounds(&topic, 0), (2, 2));
    assert_eq!(client.produce(&topic, 0, &batch), Ok(0));
    assert_eq!(client.produce(&topic, 0, &plain(&["c"])), Ok(2));
}

#[test]
fn retention_by_size_never_leaves_less_than_the_limit() {
    let (mut broker, mut client, topic) = start(&EAGER, &SMALL_SEGMENTS);
    (0..4).for_each(|offset| assert_eq!(client.produce(&topic, 0, &large(&[now_ms()])), Ok(offset)));
    client.set(&topic, "retention.bytes", "700000");
    assert_eq!(await_trim(&mut client, &topic), (2, 4));

    eventually("the files are deleted", || (segments(&broker, &topic).len() == 2).then_some(()));
    assert_eq!(offsets_in(&crash(&mut broker).read_log(&topic, 0)), [2, 3]);
}

#[test]
fn deleted_records_stay_deleted_after_a_kill() {
    let (mut broker, mut client, topic) = start(&[], &[]);
    let delete = |client: &mut Client, before| {
        let answer =
            client.ask(&requests::delete_records(&topic, 0, before)).topics.remove(0).partitions.remove(0);
        outcome(answer.error_code).map(|()| answer.low_watermark)
    };
    client.produce(&topic, 0, &plain(&["a", "b", "c"])).unwrap();
    assert_eq!(delete(&mut client, 4), Err(ErrorCode::OffsetOutOfRange));
    assert_eq!(delete(&mut client, 2), Ok(2));

    let mut client = crash(&mut broker);
    assert_eq!(client.bounds(&topic, 0), (2, 3));
    assert_eq!(outcome(client.fetch(&topic, 0, 1).error_code), Err(ErrorCode::OffsetOutOfRange));
    assert_eq!(delete(&mut client, 1), Ok(2));
    assert_eq!(delete(&mut client, -1), Ok(3));
    assert_eq!(crash(&mut broker).bounds(&topic, 0), (3, 3));
}

#[test]
fn compaction_keeps_each_batchs_offset_range_in_every_codec_and_across_a_kill() {
    let (mut broker, mut client, _) = start(&EAGER, &[]);
    let compacted = Codec::ALL.map(|codec| {
        let topic = client.create_topic(codec.name(), 1, &["cleanup.policy=compact"]);
        for keys in [["a", "b", "c"], ["a", "c", "c"]] {
            client
                .produce(&topic, 0, &keyed(codec, Sequenced::NONE, &keys.map(|key| (key, Some(key)))))
                .unwrap();
        }
        let log = compact_to(&mut client, &topic, &[1, 3, 5]);
        let ranges = headers_in(&log).into_iter().map(|it| (it.base_offset.0, it.end_offset().0, it.codec));
        assert_eq!(ranges.collect::<Vec<_>>(), [(0, 3, codec), (3, 6, codec)]);
        assert_eq!(values_in(&log), ["b", "a", "c"]);
        topic
    });

    let mut client = crash(&mut broker);
    for topic in compacted {
        assert_eq!(
            client.produce(&topic, 0, &keyed(Codec::None, Sequenced::NONE, &[("b", Some("new"))])),
            Ok(6)
        );
        assert_eq!(values_in(&compact_to(&mut client, &topic, &[3, 5, 6])), ["a", "c", "new"]);
    }
}

#[test]
fn compaction_keeps_a_live_producers_last_batch_even_when_it_is_empty() {
    let (mut broker, mut client, topic) = start(&EAGER, &["cleanup.policy=compact"]);
    let batch = |producer| keyed(Codec::Gzip, producer, &[("k", Some("v"))]);
    for producer in [producer(4, 0, 0), producer(4, 0, 1), Sequenced::NONE] {
        client.produce(&topic, 0, &batch(producer)).unwrap();
    }
    let headers = headers_in(&compact_to(&mut client, &topic, &[2]));
    let left: Vec<_> = headers.iter().map(|it| (it.base_offset.0, it.record_count, it.producer)).collect();
    assert_eq!(left, [(1, 0, producer(4, 0, 1)), (2, 1, Sequenced::NONE)]);
    assert_eq!(crash(&mut broker).produce(&topic, 0, &batch(producer(4, 0, 1))), Ok(1));
}

#[test]
fn a_tombstone_outlives_its_key_until_its_own_time_is_up() {
    let (mut broker, mut client, topic) = start(&EAGER, &["cleanup.policy=compact"]);
    for pair in [("gone", Some("v")), ("gone", None), ("kept", Some("v"))] {
        client.produce(&topic, 0, &keyed(Codec::None, Sequenced::NONE, &[pair])).unwrap();
    }
    assert_eq!(records_in(&compact_to(&mut client, &topic, &[1, 2]))[0].value, None);

    let mut client = crash(&mut broker);
    client.set(&topic, "delete.retention.ms", "0");
    compact_to(&mut client, &topic, &[2]);
    assert_eq!(client.bounds(&topic, 0), (0, 3));
}

/// Five segments of 600 kB and one record each, which a group has yet to read, all past the topic's limit.
fn await_what_a_hold_spares(client: &mut Client, topic: &Topic, prepare: impl FnOnce(&mut Client)) {
    client.find_coordinator(GROUP);
    (0..5).for_each(|_| _ = client.produce(topic, 0, &large(&[now_ms() - HOUR_MS])).unwrap());
    prepare(client);
    client.set(topic, "retention.ms", "1");
    assert_eq!(await_trim(client, topic), (3, 5));
    let skip = eventually("the ledger has it", || ask(client, &GetSkips::default()).unwrap().pop());
    assert_eq!(
        (skip.first.0, skip.last.0, skip.hold_bytes, skip.recover_from),
        (1, 2, Some(1_500_000), None)
    );
}

#[test]
fn a_hold_spares_what_fits_in_it_and_lets_go_once_that_is_read() {
    let (broker, mut client, topic) = start(&EAGER, &SMALL_SEGMENTS);
    await_what_a_hold_spares(&mut client, &topic, |client| {
        client.commit(&requests::commit(GROUP, &topic, 0, 1)).unwrap();
        client.ask(&requests::alter_setting(GROUP_RESOURCE, GROUP, "retention.hold.bytes", Some("1500000")));
    });
    assert!(broker.log().contains("group \"billing\" skips offsets 1 to 2 of orders-0: retention"));
    client.commit(&requests::commit(GROUP, &topic, 0, 5)).unwrap();
    eventually("the rest goes", || (client.bounds(&topic, 0) == (5, 5)).then_some(()));
}

#[test]
fn what_a_group_is_reading_again_is_spared_within_the_brokers_cap() {
    let (_broker, mut client, topic) = start(&[EAGER[0], "group.replay.hold.bytes=1500000"], &SMALL_SEGMENTS);
    await_what_a_hold_spares(&mut client, &topic, |client| {
        _ = ask(client, &replay_to("orders", 0, 1)).unwrap()
    });
}
