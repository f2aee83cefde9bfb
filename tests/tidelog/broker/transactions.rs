//! Transactions: what readers see of them, what fences them, and what is left of them later.

use std::collections::HashSet;
use std::fs;

use kafka_protocol::messages::DescribeTransactionsRequest;
use tidelog_wire::ErrorCode;
use tidelog_wire::batch::Batch;
use tidelog_wire::extension::skips::GetSkips;

use super::extension::{ask, replay_to};
use super::member::GROUP;
use super::{crash, segments};
use crate::support::batches::*;
use crate::support::requests::{self, EARLIEST, LATEST, Topic, text};
use crate::support::transactor::Transactor;
use crate::support::wire::{Client, outcome};
use crate::support::{Broker, eventually};

const LONG_MS: i32 = 600_000;
const NOTHING: [&str; 0] = [];

fn start(broker_settings: &[&str], topic_settings: &[&str]) -> (Broker, Client, Topic) {
    super::start(&[&["transaction.state.log.num.partitions=2"], broker_settings].concat(), topic_settings)
}

/// As a client with `read_committed` would, one batch to a fetch.
fn read_committed(client: &mut Client, topic: &Topic) -> Vec<String> {
    let (mut values, mut offset) = (Vec::new(), client.look_up(topic, 0, EARLIEST).offset);
    loop {
        let request = requests::fetch(topic, &[(0, offset)]).with_isolation_level(1).with_max_bytes(1);
        let answer = client.ask(&request).responses.remove(0).partitions.remove(0);
        assert_eq!(outcome(answer.error_code), Ok(()));
        let bytes = answer.records.unwrap();
        let Some(Batch { header, .. }) = Batch::first(&bytes).unwrap() else { return values };
        let aborted: HashSet<_> =
            answer.aborted_transactions.unwrap().iter().map(|it| it.producer_id.0).collect();
        if !header.is_control() && !aborted.contains(&header.producer.id.0) {
            values.extend(values_in(&bytes));
        }
        offset = header.end_offset().0;
    }
}

fn stable_end(client: &mut Client, topic: &Topic) -> i64 {
    client.ask(&requests::list_offset(topic, 0, LATEST).with_isolation_level(1)).topics[0].partitions[0]
        .offset
}

fn stable_commit(client: &mut Client, topic: &Topic) -> Result<i64, ErrorCode> {
    let reply = client.call(7, &requests::fetch_commits(GROUP, topic, &[0]).with_require_stable(true));
    let answer = &reply.topics[0].partitions[0];
    outcome(answer.error_code).map(|()| answer.committed_offset)
}

fn stage(client: &mut Client, who: &Transactor, topic: &Topic, offset: i64) {
    client.find_coordinator(GROUP);
    assert_eq!(
        outcome(client.ask(&who.commit_request(GROUP, topic, offset)).topics[0].partitions[0].error_code),
        Ok(())
    );
}

/// An aborted transaction from 0 to 4 around a committed one, and an open one at 5.
fn interleave(client: &mut Client, topic: &Topic) -> Transactor {
    let [mut first, mut second] = ["first", "second"].map(|name| Transactor::start(client, name, LONG_MS));
    first.write(client, topic, &["a=aborted"]).unwrap();
    second.write(client, topic, &["a=kept"]).unwrap();
    first.write(client, topic, &["a=aborted too"]).unwrap();
    second.end(client, true).unwrap();
    assert_eq!((read_committed(client, topic).len(), stable_end(client, topic)), (0, 0));
    first.end(client, false).unwrap();
    first.write(client, topic, &["b=open"]).unwrap();
    first
}

#[test]
fn readers_see_only_what_is_committed_also_after_a_kill_and_without_the_aborted_index() {
    let (mut broker, mut client, topic) = start(&[], &[]);
    let mut open = interleave(&mut client, &topic);
    assert_eq!(
        (read_committed(&mut client, &topic), stable_end(&mut client, &topic)),
        (vec!["a=kept".into()], 5)
    );

    let mut client = crash(&mut broker);
    assert_eq!(read_committed(&mut client, &topic), ["a=kept"]);
    broker.stop();
    fs::remove_file(segments(&broker, &topic)[0].with_extension("aborted")).unwrap();
    let mut client = crash(&mut broker);
    open.end(&mut client, true).unwrap();
    assert_eq!(read_committed(&mut client, &topic), ["a=kept", "b=open"]);
}

#[test]
fn a_damaged_aborted_index_serves_no_aborted_record_and_is_rebuilt_after_a_read_or_by_the_scrub() {
    for (scrubs, damaged) in [(false, 0..156), (true, 60..61), (false, 0..1), (true, 150..151)] {
        let (mut broker, mut client, topic) =
            start(if scrubs { &["log.scrub.interval.ms=50"] } else { &[] }, &[]);
        let mut writer = Transactor::start(&mut client, "writer", 60_000);
        for (record, commits) in [("a=gone", false), ("b=gone", false), ("c=kept", true), ("d=gone", false)] {
            writer.write(&mut client, &topic, &[record]).unwrap();
            writer.end(&mut client, commits).unwrap();
        }
        broker.stop();
        let path = segments(&broker, &topic)[0].with_extension("aborted");
        let (sound, mut bytes) = (fs::read(&path).unwrap(), fs::read(&path).unwrap());
        bytes[damaged].iter_mut().for_each(|byte| *byte ^= 7);
        fs::write(&path, bytes).unwrap();

        let mut client = crash(&mut broker);
        if !scrubs {
            let reply = client.ask(&requests::fetch(&topic, &[(0, 0)]).with_isolation_level(1));
            assert_eq!(
                outcome(reply.responses[0].partitions[0].error_code),
                Err(ErrorCode::KafkaStorageError)
            );
        }
        eventually("it is rebuilt", || broker.log().contains(".aborted was damaged").then_some(()));
        assert_eq!(fs::read(&path).unwrap(), sound);
        assert_eq!(read_committed(&mut client, &topic), ["c=kept"]);
    }
}

#[test]
fn an_aborted_index_is_not_rebuilt_from_a_damaged_batch() {
    const LAST_OFFSET_AT: usize = 24;
    const PRODUCER_ID_AT: usize = 43;
    for place in [LAST_OFFSET_AT, PRODUCER_ID_AT] {
        let (mut broker, mut client, topic) = start(&[], &[]);
        interleave(&mut client, &topic);
        broker.stop();
        let segment = segments(&broker, &topic).remove(0);
        let mut damaged = fs::read(&segment).unwrap();
        damaged[place] ^= 1;
        fs::write(&segment, damaged).unwrap();
        fs::remove_file(segment.with_extension("aborted")).unwrap();
        crash(&mut broker);
        super::assert_mentions(&broker.log(), &["is not served", "does not match its checksum"]);
        assert!(!segment.with_extension("aborted").exists());
    }
}

#[test]
fn compaction_stops_at_an_open_transaction_and_drops_aborted_records_and_spent_markers() {
    let settings = ["cleanup.policy=compact", "delete.retention.ms=1"];
    let (broker, mut client, topic) = start(&["log.cleaner.backoff.ms=10"], &settings);
    let mut open = interleave(&mut client, &topic);
    client.set(&topic, "max.compaction.lag.ms", "1");
    eventually("the segment is closed", || {
        open.write(&mut client, &topic, &["b=open"]).unwrap();
        (segments(&broker, &topic).len() > 1).then_some(())
    });
    assert_eq!(offsets_in(&client.read_log(&topic, 0))[..6], [0, 1, 2, 3, 4, 5]);

    open.end(&mut client, false).unwrap();
    eventually("only the kept record and its marker are left", || {
        (offsets_in(&client.read_log(&topic, 0)) == [1, 3]).then_some(())
    });
    assert_eq!(read_committed(&mut client, &topic), ["a=kept"]);
}

#[test]
fn a_write_that_is_late_or_was_never_announced_opens_no_transaction() {
    let (_broker, mut client, topic) = start(&[], &[]);
    let mut who = Transactor::start(&mut client, "old protocol", LONG_MS);
    let write = |client: &mut Client, who: &Transactor| {
        outcome(
            client.call(9, &who.write_request(&topic, &["a=1"])).responses[0].partition_responses[0]
                .error_code,
        )
    };
    assert_eq!(write(&mut client, &who), Err(ErrorCode::InvalidTxnState));
    client.call(3, &who.add_request(&topic));
    assert_eq!(write(&mut client, &who), Ok(()));
    for (commits, expected) in [(false, Ok(())), (false, Ok(())), (true, Err(ErrorCode::InvalidTxnState))] {
        assert_eq!(outcome(client.call(3, &who.end_request(commits)).error_code), expected);
    }
    who.await_state(&mut client, "CompleteAbort");
    who.sequence += 1;
    assert_eq!(write(&mut client, &who), Err(ErrorCode::InvalidTxnState));
    assert_eq!(stable_end(&mut client, &topic), 2);
}

#[test]
fn a_delayed_end_does_not_touch_the_next_transaction() {
    let (_broker, mut client, topic) = start(&[], &[]);
    let mut who = Transactor::start(&mut client, "new protocol", LONG_MS);
    who.write(&mut client, &topic, &["a=1"]).unwrap();
    let delayed = who.end_request(true);
    who.end(&mut client, true).unwrap();
    assert_eq!(client.ask(&delayed).producer_epoch, who.epoch);
    who.write(&mut client, &topic, &["a=2"]).unwrap();
    assert_eq!(outcome(client.ask(&delayed).error_code), Err(ErrorCode::ProducerFenced));
    assert_eq!(read_committed(&mut client, &topic), ["a=1"]);
}

#[test]
fn a_successor_and_a_timeout_each_abort_and_fence() {
    let (_broker, mut client, topic) = start(&[], &[]);
    let mut zombie = Transactor::start(&mut client, "shared", LONG_MS);
    zombie.write(&mut client, &topic, &["a=zombie"]).unwrap();
    let mut slow = Transactor::start(&mut client, "shared", 1);
    assert_eq!(zombie.write(&mut client, &topic, &["a=zombie"]), Err(ErrorCode::InvalidProducerEpoch));
    assert_eq!(zombie.end(&mut client, true), Err(ErrorCode::ProducerFenced));

    client.call(3, &slow.add_request(&topic));
    slow.await_state(&mut client, "CompleteAbort");
    assert_eq!(slow.write(&mut client, &topic, &["a=slow"]), Err(ErrorCode::InvalidProducerEpoch));
    assert_eq!(slow.end(&mut client, true), Err(ErrorCode::ProducerFenced));
    assert_eq!(read_committed(&mut client, &topic), NOTHING);
    assert_eq!(stable_end(&mut client, &topic), 3);
}

#[test]
fn an_idle_id_expires_and_an_operator_can_abort() {
    let (_broker, mut client, topic) = start(&["transactional.id.expiration.ms=1500"], &[]);
    let mut who = eventually("a transaction is open", || {
        let mut who = Transactor::start(&mut client, "hung", LONG_MS);
        who.write(&mut client, &topic, &["a=1"]).ok().map(|()| who)
    });
    assert_eq!(client.ask(&who.abort_request(&topic)).markers[0].topics[0].partitions[0].error_code, 0);
    assert_eq!((read_committed(&mut client, &topic).len(), stable_end(&mut client, &topic)), (0, 2));

    assert_eq!(outcome(client.ask(&who.end_request(false)).error_code), Ok(()));
    let describe = DescribeTransactionsRequest::default().with_transactional_ids(vec![text(who.name)]);
    eventually("the id is forgotten", || {
        outcome(client.ask(&describe).transaction_states[0].error_code).err()
    });
    who.epoch += 1;
    assert_eq!(who.end(&mut client, false), Err(ErrorCode::InvalidProducerIdMapping));
}

#[test]
fn a_commit_in_a_transaction_counts_from_its_marker_and_yields_to_a_later_one() {
    let (mut broker, mut client, topic) = start(&[], &[]);
    client.produce(&topic, 0, &plain(&["a"; 9])).unwrap();
    let mut who = Transactor::start(&mut client, "pipeline", LONG_MS);
    stage(&mut client, &who, &topic, 3);
    assert_eq!(client.committed(GROUP, &topic, 0), Ok(-1));
    who.end(&mut client, true).unwrap();
    stage(&mut client, &who, &topic, 5);

    let mut client = crash(&mut broker);
    assert_eq!(client.committed(GROUP, &topic, 0), Ok(3));
    assert_eq!(stable_commit(&mut client, &topic), Err(ErrorCode::UnstableOffsetCommit));
    who.end(&mut client, false).unwrap();
    assert_eq!(stable_commit(&mut client, &topic), Ok(3));

    stage(&mut client, &who, &topic, 7);
    ask(&mut client, &replay_to("orders", 0, 1)).unwrap();
    who.end(&mut client, true).unwrap();
    assert_eq!(stable_commit(&mut client, &topic), Ok(1));
    assert_eq!(stable_commit(&mut crash(&mut broker), &topic), Ok(1));
}

#[test]
fn markers_and_aborted_records_are_no_backlog_and_an_old_open_transaction_blocks() {
    let (broker, mut client, topic) = start(&["lag.window.ms=600"], &[]);
    let mut open = interleave(&mut client, &topic);
    client.find_coordinator(GROUP);
    let await_lag = |client: &mut Client, commit, status: &str, (lag, backlog): (u64, u64)| {
        client.commit(&requests::commit(GROUP, &topic, 0, commit)).unwrap();
        eventually(&format!("the group is {status} with a backlog of {backlog}"), || {
            let group = broker.site().json("/api/v1/lag")["groups"][0].clone();
            let has_status = status.is_empty() || group["status"] == status;
            (has_status && group["lag"] == lag && group["backlog"] == backlog).then_some(group)
        })
    };
    assert_ne!(await_lag(&mut client, 0, "", (6, 2))["status"], "blocked");
    let blocked = await_lag(&mut client, 2, "blocked", (4, 1));
    super::assert_mentions(blocked["reason"].as_str().unwrap(), &["transaction first has been open for"]);
    open.end(&mut client, false).unwrap();
    await_lag(&mut client, 2, "ok", (5, 0));

    stage(&mut client, &Transactor::start(&mut broker.client(), "pipeline", LONG_MS), &topic, 2);
    let blocked = eventually("an open commit blocks", || {
        Some(broker.site().json("/api/v1/lag")["groups"][0].clone()).filter(|it| it["status"] == "blocked")
    });
    super::assert_mentions(blocked["reason"].as_str().unwrap(), &["transaction pipeline has been open for"]);
}

#[test]
fn passing_or_deleting_a_last_marker_is_no_skip() {
    let (broker, mut client, topic) = start(&[], &[]);
    let mut who = Transactor::start(&mut client, "writer", LONG_MS);
    who.write(&mut client, &topic, &["a=1"]).unwrap();
    who.end(&mut client, true).unwrap();
    who.write(&mut client, &topic, &["a=aborted"]).unwrap();
    who.end(&mut client, false).unwrap();
    for (group, commit) in [(GROUP, 1), ("caught up", 1), ("behind", 0)] {
        client.find_coordinator(group);
        client.commit(&requests::commit(group, &topic, 0, commit)).unwrap();
    }
    ask(&mut client, &replay_to("orders", 0, 4)).unwrap();
    client.ask(&requests::delete_records(&topic, 0, 4));

    let skips = eventually("the loss is in the ledger", || {
        Some(ask(&mut client, &GetSkips::default()).unwrap()).filter(|skips| !skips.is_empty())
    });
    assert_eq!(skips.iter().map(|skip| (&*skip.group, skip.first.0)).collect::<Vec<_>>(), [("behind", 0)]);
    let lag = broker.site().json("/api/v1/lag");
    let groups = lag["groups"].as_array().unwrap();
    assert_eq!(groups.iter().find(|it| it["group"] == "caught up").unwrap()["partitions"][0]["lost"], 0);
}

#[test]
fn a_hold_keeps_nothing_for_a_group_that_stands_before_the_last_marker() {
    let settings = ["group.retention.hold.bytes=1000000", "log.retention.check.interval.ms=50"];
    let (_broker, mut client, topic) = start(&settings, &["retention.ms=300"]);
    client.find_coordinator(GROUP);
    client.commit(&requests::commit(GROUP, &topic, 0, 0)).unwrap();
    let mut who = Transactor::start(&mut client, "writer", LONG_MS);
    who.write(&mut client, &topic, &["a=1"]).unwrap();
    who.end(&mut client, true).unwrap();
    client.commit(&requests::commit(GROUP, &topic, 0, 1)).unwrap();
    eventually("the segment is deleted", || (client.look_up(&topic, 0, EARLIEST).offset == 2).then_some(()));
}
