//! Files that are not as the broker left them.

use std::fs;
use std::path::Path;

use tidelog_wire::{ErrorCode, Offset};

use super::{assert_mentions, crash, segments, start};
use crate::support::Broker;
use crate::support::batches::{plain, values_in};
use crate::support::requests::{self, Topic};
use crate::support::wire::{encode, framed, outcome};

/// The journal then holds no second copy of the records.
const NO_JOURNAL: &str = "log.journal.threshold.bytes=0";
const VALUES: [&str; 3] = ["first", "second", "third"];

/// With one batch for each of the values in partition 0, and one in partition 1.
fn filled(settings: &[&str]) -> (Broker, Topic) {
    let (broker, mut client, topic) = start(settings, &[]);
    client.produce(&topic, 1, &plain(&["beside"])).unwrap();
    for value in VALUES {
        client.produce(&topic, 0, &plain(&[value])).unwrap();
    }
    (broker, topic)
}

/// Gives the new contents.
fn edit(file: &Path, change: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = fs::read(file).unwrap();
    change(&mut bytes);
    fs::write(file, &bytes).unwrap();
    bytes
}

fn second_batch() -> usize {
    plain(&VALUES[..1]).header.size
}

#[track_caller]
fn assert_withheld(broker: &mut Broker, topic: &Topic, file: &Path) {
    let mut client = crash(broker);
    let answer = client.fetch(topic, 0, 0);
    assert!(outcome(answer.error_code).is_err() && answer.records.unwrap().is_empty());
    assert!(client.produce(topic, 0, &plain(&["more"])).is_err());
    assert_eq!(values_in(&client.read_log(topic, 1)), ["beside"]);
    assert_mentions(&broker.log(), &[file.to_str().unwrap(), "offset", "help:"]);
}

#[test]
fn a_torn_tail_is_cut_and_the_log_goes_on() {
    let mut next = plain(&["torn"]);
    next.header.base_offset = Offset(3);
    let next = next.to_vec();
    let unwritten_end = [&next[..next.len() - 4], &[0; 4]].concat();

    for tail in [&next[..7], &next[..next.len() - 1], &unwritten_end, &[0; 4096]] {
        let (mut broker, topic) = filled(&[]);
        broker.kill();
        edit(&segments(&broker, &topic)[0], |bytes| bytes.extend(tail));

        assert_eq!(crash(&mut broker).produce(&topic, 0, &plain(&["next"])), Ok(3));
        assert_eq!(values_in(&crash(&mut broker).read_log(&topic, 0)), ["first", "second", "third", "next"]);
    }
}

#[test]
fn records_that_only_the_journal_had_synced_come_back_from_it() {
    let (mut broker, topic) = filled(&[]);
    broker.kill();
    edit(&segments(&broker, &topic)[0], Vec::clear);
    assert_eq!(values_in(&crash(&mut broker).read_log(&topic, 0)), VALUES);
}

#[test]
fn damage_to_synced_records_is_named_never_cut_and_never_served_until_the_file_is_restored() {
    // The checksum covers the record, but neither the base offset nor the length.
    for place in [70, 7, 11] {
        let (mut broker, topic) = filled(&[NO_JOURNAL]);
        broker.kill();
        let file = segments(&broker, &topic).remove(0);
        let backup = fs::read(&file).unwrap();
        let damaged = edit(&file, |bytes| bytes[second_batch() + place] ^= 4);

        for _ in 0..2 {
            assert_withheld(&mut broker, &topic, &file);
            assert_eq!(fs::read(&file).unwrap(), damaged);
        }
        broker.kill();
        fs::write(&file, backup).unwrap();
        assert_eq!(values_in(&crash(&mut broker).read_log(&topic, 0)), VALUES);
    }
}

/// A start does not read what a checkpoint covers, so this is found by the fetch that reaches it.
#[test]
fn damage_after_a_clean_stop_is_named_and_only_what_can_be_vouched_for_is_served() {
    // Headers are vouched for together, from one index entry to the next.
    for (place, served) in [(70, &VALUES[..1]), (7, &[]), (11, &[])] {
        let (mut broker, topic) = filled(&[]);
        broker.stop();
        let file = segments(&broker, &topic).remove(0);
        edit(&file, |bytes| bytes[second_batch() + place] ^= 4);

        let mut client = crash(&mut broker);
        assert_eq!(values_in(&client.fetch(&topic, 0, 0).records.unwrap()), served);
        let answer = client.fetch(&topic, 0, 1);
        assert_eq!(outcome(answer.error_code), Err(ErrorCode::KafkaStorageError));
        assert!(answer.records.unwrap().is_empty());
        assert_mentions(&broker.log(), &[file.to_str().unwrap(), "(offset ", "topics trim"]);

        client.ask(&requests::delete_records(&topic, 0, 3));
        assert_eq!(client.produce(&topic, 0, &plain(&["next"])), Ok(3));
        assert_eq!(values_in(&client.read_log(&topic, 0)), ["next"]);
    }
}

#[test]
fn a_segment_that_shrank_after_a_clean_stop_is_named_and_can_be_moved_away() {
    let (mut broker, topic) = filled(&[]);
    broker.stop();
    let file = segments(&broker, &topic).remove(0);
    edit(&file, |bytes| bytes.truncate(second_batch()));
    assert_withheld(&mut broker, &topic, &file);

    broker.stop();
    fs::remove_dir_all(file.parent().unwrap()).unwrap();
    assert_eq!(crash(&mut broker).produce(&topic, 0, &plain(&["anew"])), Ok(0));
}

#[test]
fn damage_that_comes_back_from_the_device_is_not_served_to_a_retry_either() {
    let (broker, mut client, topic) = start(&[NO_JOURNAL], &[]);
    // More than the batches at the end of a log that are taken to be in memory.
    for _ in 0..300 {
        client.produce(&topic, 0, &plain(&[&"x".repeat(1000)])).unwrap();
    }
    let path = segments(&broker, &topic).remove(0);
    edit(&path, |bytes| bytes[500] ^= 1);
    let file = fs::File::open(path).unwrap();
    file.sync_all().unwrap();
    tidelog_platform::uncache(&file, 0..file.metadata().unwrap().len());

    for _ in 0..3 {
        assert_eq!(outcome(client.fetch(&topic, 0, 0).error_code), Err(ErrorCode::KafkaStorageError));
    }
}

#[test]
fn a_broker_whose_files_are_removed_under_it_stops_and_says_so() {
    let (mut broker, mut client, topic) = start(&["log.checkpoint.interval.ms=50"], &[]);
    client.produce(&topic, 0, &plain(&["first"])).unwrap();
    let log = segments(&broker, &topic)[0].parent().unwrap().to_owned();
    fs::rename(log, broker.data_dir().join("elsewhere")).unwrap();
    // It may have stopped already.
    let _ = std::io::Write::write_all(
        &mut client.stream,
        &framed(&encode(9, 0, &requests::produce(&topic, 0, &plain(&["second"])))),
    );

    assert_eq!(broker.await_exit().code(), Some(1));
    assert_mentions(&broker.log(), &["orders-0", "leave the data directory's files to the broker"]);
}
