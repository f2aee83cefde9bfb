//! Committed offsets.

use kafka_protocol::messages::DeleteGroupsRequest;
use tidelog_wire::ErrorCode;

use super::member::{GROUP, Member, await_state, describe};
use super::{crash, start};
use crate::support::batches::{plain, records_in};
use crate::support::eventually;
use crate::support::requests::{self, Topic, text};
use crate::support::wire::outcome;

#[test]
fn generation_minus_1_creates_a_group_and_commits_only_while_it_has_no_members() {
    let (broker, mut client, topic) = start(&[], &[]);
    client.find_coordinator(GROUP);
    assert_eq!(client.commit(&requests::commit(GROUP, &topic, 0, 1)), Ok(()));
    assert_eq!(describe(&mut client).group_state.as_str(), "Empty");

    let mut member = Member::new(&broker).found_group();
    assert_eq!(client.commit(&requests::commit(GROUP, &topic, 0, 2)), Err(ErrorCode::UnknownMemberId));
    assert_eq!(client.committed(GROUP, &topic, 0), Ok(1));
    member.leave();
    assert_eq!(client.commit(&requests::commit(GROUP, &topic, 0, 3)), Ok(()));
}

#[test]
fn a_member_may_commit_while_a_rebalance_is_prepared_but_not_while_it_is_completed() {
    let (broker, mut client, topic) = start(&[], &[]);
    let (mut member, mut newcomer) = (Member::new(&broker).found_group(), Member::new(&broker));
    newcomer.start_join();
    await_state(&mut client, "PreparingRebalance");
    assert_eq!(member.commit(&topic, 5), Ok(()));

    let stale = member.commit_request(&topic, 6);
    member.join();
    assert_eq!(member.commit(&topic, 7), Err(ErrorCode::RebalanceInProgress));
    member.lead(&[]);
    assert_eq!(client.commit(&stale), Err(ErrorCode::IllegalGeneration));
    assert_eq!(client.committed(GROUP, &topic, 0), Ok(5));
}

#[test]
fn every_partition_asked_for_is_listed_with_minus_1_where_nothing_is_committed() {
    let (_broker, mut client, topic) = start(&[], &[]);
    client.find_coordinator(GROUP);
    client.commit(&requests::commit(GROUP, &topic, 1, 5)).unwrap();
    let missing = Topic { name: text("missing"), ..topic };
    for version in 1..=7 {
        for (group, topic, offset) in [(GROUP, &topic, 5), ("other", &topic, -1), (GROUP, &missing, -1)] {
            let reply = client.call(version, &requests::fetch_commits(group, topic, &[0, 1, 99]));
            let listed = reply.topics[0]
                .partitions
                .iter()
                .map(|it| (it.partition_index, it.committed_offset, it.error_code));
            assert_eq!(listed.collect::<Vec<_>>(), [(0, -1, 0), (1, offset, 0), (99, -1, 0)]);
        }
    }
}

#[test]
fn the_negative_offsets_of_kafkajs_are_stored_like_any_other() {
    let (mut broker, mut client, topic) = start(&[], &[]);
    client.find_coordinator(GROUP);
    for (partition, offset) in [(0, 9), (0, -1), (1, -2)] {
        client.commit(&requests::commit(GROUP, &topic, partition, offset)).unwrap();
    }
    let mut client = crash(&mut broker);
    assert_eq!([0, 1].map(|partition| client.committed(GROUP, &topic, partition)), [Ok(-1), Ok(-2)]);
}

/// The broker's own retention is a minute at the least, so this uses the one that old clients may ask for.
#[test]
fn an_expired_commit_goes_and_stays_gone() {
    let (mut broker, mut client, topic) = start(&["offsets.retention.check.interval.ms=10"], &[]);
    client.find_coordinator(GROUP);
    client.commit(&requests::commit(GROUP, &topic, 1, 8)).unwrap();
    let reply = client.call(2, &requests::commit(GROUP, &topic, 0, 5).with_retention_time_ms(50));
    assert_eq!(outcome(reply.topics[0].partitions[0].error_code), Ok(()));
    eventually("the commit expires", || (client.committed(GROUP, &topic, 0) == Ok(-1)).then_some(()));

    let mut client = crash(&mut broker);
    assert_eq!([0, 1].map(|partition| client.committed(GROUP, &topic, partition)), [Ok(-1), Ok(8)]);
}

#[test]
fn a_deleted_group_and_a_deleted_topic_take_their_commits_with_them() {
    let (mut broker, mut client, topic) = start(&[], &[]);
    let mut member = Member::new(&broker).found_group();
    member.commit(&topic, 5).unwrap();
    client.commit(&requests::commit("other", &topic, 0, 6)).unwrap();
    let delete = DeleteGroupsRequest::default().with_groups_names(vec![text(GROUP)]);
    assert_eq!(outcome(client.ask(&delete).results[0].error_code), Err(ErrorCode::NonEmptyGroup));
    member.leave();
    assert_eq!(outcome(client.ask(&delete).results[0].error_code), Ok(()));

    let mut client = crash(&mut broker);
    assert_eq!([GROUP, "other"].map(|group| client.committed(group, &topic, 0)), [Ok(-1), Ok(6)]);
    client.delete_topic(&topic);
    let namesake = client.create_topic("orders", 1, &[]);
    assert_eq!(client.committed("other", &namesake, 0), Ok(-1));
}

#[test]
fn commits_are_records_in_a_topic_that_can_be_read_and_is_compacted() {
    let settings = ["offsets.topic.num.partitions=1", "log.cleaner.backoff.ms=10"];
    let (mut broker, mut client, topic) = start(&settings, &[]);
    client.find_coordinator(GROUP);
    (0..5).for_each(|offset| client.commit(&requests::commit(GROUP, &topic, 0, offset)).unwrap());
    let listed = client.ask(&requests::metadata(&["__consumer_offsets"])).topics.remove(0);
    let offsets = Topic { name: listed.name.unwrap(), id: listed.topic_id };
    assert_eq!(client.produce(&offsets, 0, &plain(&["forged"])), Err(ErrorCode::InvalidTopicException));

    client.set(&offsets, "max.compaction.lag.ms", "1");
    let left = eventually("one commit is left", || {
        let mut records = records_in(&client.read_log(&offsets, 0));
        records.retain(|record| record.key.as_ref().is_some_and(|key| key.starts_with('\0')));
        Some(records).filter(|records| records.len() == 1)
    });
    assert_eq!(left[0].key.as_deref(), Some("\0\x01\0\x07billing\0\x06orders\0\0\0\0"));
    assert_eq!(crash(&mut broker).committed(GROUP, &topic, 0), Ok(4));
}
