//! Finding offsets by time and by leader epoch.

use tidelog_wire::ErrorCode;
use tidelog_wire::batch::{NewRecord, Sequenced};
use tidelog_wire::compression::Codec;

use super::{crash, segments, start};
use crate::support::batches::{build, headers_in, plain, record, timed};
use crate::support::requests::{self, EARLIEST, LATEST, Topic};
use crate::support::wire::{Client, outcome};

const LARGEST_TIMESTAMP: i64 = -3;
const ANY_TIME: [&str; 2] = ["message.timestamp.after.max.ms=9223372036854775807", "retention.ms=-1"];

fn find(client: &mut Client, topic: &Topic, timestamp: i64) -> (i64, i64) {
    let found = client.look_up(topic, 0, timestamp);
    (found.offset, found.timestamp)
}

#[test]
fn a_time_lookup_finds_the_first_record_in_offset_order_inside_any_codec() {
    let (_broker, mut client, _) = start(&[], &[]);
    for codec in Codec::ALL {
        let topic = client.create_topic(codec.name(), 1, &ANY_TIME);
        for timestamps in [[i64::MIN, 20, -7], [10, 50, 30], [40, i64::MAX, i64::MAX]] {
            client.produce(&topic, 0, &timed(codec, &timestamps)).unwrap();
        }
        let found =
            [0, 20, 21, 40, 51, i64::MAX, LARGEST_TIMESTAMP].map(|time| find(&mut client, &topic, time));
        let last = (7, i64::MAX);
        assert_eq!(found, [(1, 20), (1, 20), (4, 50), (4, 50), last, last, last], "{codec:?}");
    }
}

#[test]
fn a_time_that_no_record_reaches_is_no_error() {
    let (_broker, mut client, topic) = start(&[], &[]);
    assert_eq!([0, LARGEST_TIMESTAMP].map(|time| find(&mut client, &topic, time)), [(-1, -1); 2]);
    client.produce(&topic, 0, &timed(Codec::None, &[5])).unwrap();
    assert_eq!(find(&mut client, &topic, 6), (-1, -1));
}

#[test]
fn time_lookups_agree_with_a_scan_over_many_segments_a_trim_and_a_kill() {
    let (mut broker, mut client, topic) = start(&[], &["segment.bytes=1048576", "retention.ms=-1"]);
    let (mut random, value) = (fastrand::Rng::with_seed(1), "x".repeat(5000));
    let times: Vec<i64> = (0..600).map(|place| place * 10 + random.i64(0..400)).collect();
    for times in times.chunks(4) {
        let records = times.iter().map(|&timestamp| NewRecord { timestamp, ..record(&value) });
        client.produce(&topic, 0, &build(Codec::None, Sequenced::NONE, records)).unwrap();
    }
    assert_eq!(segments(&broker, &topic).len(), 3);

    for start in [0, 250] {
        client.ask(&requests::delete_records(&topic, 0, start));
        for _ in 0..2 {
            for time in (0..6500).step_by(97) {
                let mut kept = (0..).zip(times.iter().copied()).skip(start as usize);
                let first = kept.find(|(_, own)| *own >= time).unwrap_or((-1, -1));
                assert_eq!(find(&mut client, &topic, time), first, "time {time} from offset {start}");
            }
            client = crash(&mut broker);
        }
    }
}

#[test]
fn metadata_lookups_and_batches_agree_on_epochs_also_those_without_writes() {
    let (mut broker, mut client, topic) = start(&[], &[]);
    let current = |client: &mut Client| {
        let partitions = client.ask(&requests::metadata(&["orders"])).topics.remove(0).partitions;
        partitions.iter().find(|it| it.partition_index == 0).unwrap().leader_epoch
    };
    let mut epochs = Vec::new();
    for writes in [true, false, true] {
        epochs.push(current(&mut client));
        if writes {
            client.produce(&topic, 0, &plain(&["a", "b"])).unwrap();
        }
        assert_eq!(client.look_up(&topic, 0, LATEST).leader_epoch, current(&mut client));
        client = crash(&mut broker);
    }
    epochs.push(current(&mut client));
    assert!(epochs.is_sorted_by(|earlier, later| earlier < later), "{epochs:?}");

    let stamped = headers_in(&client.read_log(&topic, 0)).into_iter().map(|header| header.leader_epoch.0);
    assert_eq!(stamped.collect::<Vec<_>>(), [epochs[0], epochs[2]]);
    assert_eq!([EARLIEST, 0].map(|time| client.look_up(&topic, 0, time).leader_epoch), [epochs[0]; 2]);
    for (&epoch, end) in epochs.iter().zip([2, 2, 4, 4]) {
        let answer =
            client.ask(&requests::end_of_epoch(&topic, 0, epoch)).topics.remove(0).partitions.remove(0);
        assert_eq!((outcome(answer.error_code), answer.end_offset), (Ok(()), end), "epoch {epoch}");
        assert!(answer.leader_epoch <= epoch);
    }

    let mut fetch_in = |epoch| {
        let mut request = requests::fetch(&topic, &[(0, 0)]);
        request.topics[0].partitions[0].current_leader_epoch = epoch;
        outcome(client.ask(&request).responses[0].partitions[0].error_code)
    };
    assert_eq!(fetch_in(epochs[2]), Err(ErrorCode::FencedLeaderEpoch));
    assert_eq!(fetch_in(epochs[3]), Ok(()));
    assert_eq!(fetch_in(epochs[3] + 1), Err(ErrorCode::UnknownLeaderEpoch));
}
