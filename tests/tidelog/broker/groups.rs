//! Joining, syncing and leaving. The coordinator's own tests cover the timeouts to the millisecond.

use kafka_protocol::messages::JoinGroupResponse;
use tidelog_wire::ErrorCode;

use super::member::{Member, await_state, describe};
use super::{crash, start};
use crate::support::wire::outcome;

const SHORT_SESSIONS: &str = "group.min.session.timeout.ms=1";

/// What the leader was told of each member, sorted.
fn metadata(joined: &JoinGroupResponse) -> Vec<&[u8]> {
    let mut all: Vec<_> = joined.members.iter().map(|member| &member.metadata[..]).collect();
    all.sort();
    all
}

#[test]
fn members_that_differ_only_in_their_ids_each_get_their_own_assignment_once_the_leader_has_synced() {
    let (broker, mut client, _) = start(&[], &[]);
    let (mut leader, mut follower) = (Member::new(&broker).found_group(), Member::new(&broker));
    assert_eq!(leader.admit(&mut follower).members.len(), 2);

    let waiting = follower.start_sync();
    assert_eq!(describe(&mut client).group_state.as_str(), "CompletingRebalance");
    assert!(follower.client.is_quiet());
    assert_eq!(leader.lead(&[(&leader.id.clone(), "left"), (&follower.id, "right")]), "left");
    assert_eq!(follower.finish_sync(waiting), Ok("right".into()));
}

#[test]
fn a_newcomer_during_the_sync_phase_restarts_the_rebalance() {
    let (broker, ..) = start(&[], &[]);
    let (mut leader, mut follower) = (Member::new(&broker).found_group(), Member::new(&broker));
    let generation = leader.admit(&mut follower).generation_id;
    let waiting = follower.start_sync();

    let mut newcomer = Member::new(&broker);
    newcomer.start_join();
    assert_eq!(follower.finish_sync(waiting), Err(ErrorCode::RebalanceInProgress));
    let late = leader.start_sync();
    assert_eq!(leader.finish_sync(late), Err(ErrorCode::RebalanceInProgress));

    follower.start_join();
    let joined = leader.join();
    assert_eq!((joined.generation_id, joined.members.len()), (generation + 1, 3));
}

#[test]
fn only_dynamic_members_from_version_4_are_sent_back_for_an_id() {
    let (broker, ..) = start(&[], &[]);
    for (version, is_static) in (0..=9).map(|version| (version, false)).chain([(5, true), (9, true)]) {
        let (group, instance_id) = (format!("{version}-{is_static}"), is_static.then(|| "one".into()));
        let mut member = Member { group, instance_id, ..Member::new(&broker) };
        let reply = member.client.call(version, &member.join_request());
        let expected = if version >= 4 && !is_static { Err(ErrorCode::MemberIdRequired) } else { Ok(()) };
        assert_eq!(outcome(reply.error_code), expected, "v{version}");
        assert!(!reply.member_id.is_empty());
    }
}

#[test]
fn a_pending_id_holds_the_join_open_until_it_joins_or_leaves() {
    for joins in [true, false] {
        let (broker, mut client, _) = start(&[], &[]);
        let (mut leader, mut pending) = (Member::new(&broker).found_group(), Member::new(&broker));
        pending.obtain_id();
        let held = leader.start_join();
        await_state(&mut client, "PreparingRebalance");
        assert!(leader.client.is_quiet());

        if joins {
            drop(pending.join())
        } else {
            pending.leave()
        }
        assert_eq!(leader.finish_join(held).members.len(), 1 + usize::from(joins));
    }
}

#[test]
fn a_pending_id_that_expires_lets_the_join_finish() {
    let (broker, ..) = start(&[SHORT_SESSIONS], &[]);
    let mut leader = Member::new(&broker).found_group();
    let mut pending = Member { session_timeout_ms: 100, ..Member::new(&broker) };
    pending.obtain_id();
    assert_eq!(leader.join().members.len(), 1);
    assert_eq!(
        outcome(pending.client.ask(&pending.join_request()).error_code),
        Err(ErrorCode::UnknownMemberId)
    );
}

#[test]
fn a_rebalance_waits_for_every_known_member_and_passes_on_what_they_say_now() {
    let (broker, mut client, _) = start(&[], &[]);
    let (mut leader, mut follower) = (Member::new(&broker).found_group(), Member::new(&broker));
    leader.admit(&mut follower);
    leader.lead(&[]);

    let held = leader.start_join();
    await_state(&mut client, "PreparingRebalance");
    assert_eq!(follower.heartbeat(), Err(ErrorCode::RebalanceInProgress));
    assert!(leader.client.is_quiet());
    follower.metadata = "fresh";
    assert!(follower.join().members.is_empty());
    assert_eq!(metadata(&leader.finish_join(held)), [b"first", b"fresh"]);
}

#[test]
fn a_member_that_does_not_rejoin_is_dropped_at_the_rebalance_timeout() {
    let (broker, ..) = start(&[], &[]);
    let hasty = || Member { rebalance_timeout_ms: 100, ..Member::new(&broker) };
    let mut absent = hasty();
    absent.join();
    let mut newcomer = Member { metadata: "newcomer", ..hasty() };
    assert_eq!(metadata(&newcomer.join()), [b"newcomer"]);
    assert_eq!(absent.heartbeat(), Err(ErrorCode::UnknownMemberId));
}

#[test]
fn a_silent_member_is_dropped_when_its_session_ends() {
    let (broker, mut client, _) = start(&[SHORT_SESSIONS], &[]);
    let mut silent = Member { session_timeout_ms: 100, ..Member::new(&broker) };
    silent.join();
    await_state(&mut client, "Empty");
    assert_eq!(silent.heartbeat(), Err(ErrorCode::UnknownMemberId));
}

#[test]
fn a_returning_static_member_gets_a_new_id_and_fences_the_old_one_in_every_state() {
    for state in ["Stable", "CompletingRebalance", "PreparingRebalance"] {
        let (broker, mut client, topic) = start(&[], &[]);
        let (mut leader, mut old) = (Member::new(&broker).found_group(), Member::fixed(&broker, "one"));
        leader.admit(&mut old);
        if state != "CompletingRebalance" {
            leader.lead(&[(&old.id, "kept")]);
        }
        let mut rejoining = (state == "PreparingRebalance").then(|| leader.start_join());
        await_state(&mut client, state);

        let mut new = Member::fixed(&broker, "one");
        let returning = new.start_join();
        if state == "CompletingRebalance" {
            await_state(&mut client, "PreparingRebalance");
            rejoining = Some(leader.start_join());
        }
        new.finish_join(returning);
        assert_ne!(new.id, old.id);
        if let Some(sent) = rejoining {
            assert_eq!(leader.finish_join(sent).members.len(), 2);
        } else {
            let sent = new.start_sync();
            assert_eq!((new.generation, new.finish_sync(sent)), (old.generation, Ok("kept".into())));
        }

        let join = outcome(old.client.ask(&old.join_request()).error_code);
        let sync = old.start_sync();
        let answers = [join, old.finish_sync(sync).map(drop), old.heartbeat(), old.commit(&topic, 1)];
        assert_eq!(answers, [Err(ErrorCode::FencedInstanceId); 4], "{state}");
    }
}

#[test]
fn the_first_request_after_a_kill_finds_the_group_loaded_and_its_member_in_place() {
    let (mut broker, _, topic) = start(&[], &[]);
    let mut member = Member::new(&broker).found_group();
    member.commit(&topic, 7).unwrap();

    member.client = crash(&mut broker);
    assert_eq!(member.heartbeat(), Ok(()));
    assert_eq!(member.client.committed(&member.group, &topic, 0), Ok(7));
    assert_eq!(describe(&mut member.client).members[0].member_assignment, "all");
}
