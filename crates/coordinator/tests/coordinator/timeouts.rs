//! Sessions, rebalance timeouts, pending ids and the initial delay.

use tidelog_coordinator::GroupState::{Empty, PreparingRebalance, Stable};
use tidelog_coordinator::Limits;
use tidelog_wire::ErrorCode;

use crate::world::*;

fn pair() -> (World, [Member; 2]) {
    World::stable([Member::dynamic(), Member::dynamic()])
}

fn pending(world: &mut World, session_timeout_ms: i32) -> Member {
    let mut member = Member::dynamic();
    (member.request.can_retry_with_id, member.request.session_timeout_ms) = (true, session_timeout_ms);
    assert_eq!(world.join_at_once(&mut member), Err(ErrorCode::MemberIdRequired));
    member
}

#[test]
fn a_session_ends_one_timeout_after_the_last_heartbeat_or_commit() {
    let (mut world, [member]) = World::stable([Member::dynamic()]);
    world.pass(SESSION_MS - 1);
    assert_eq!(world.heartbeat(&member), Ok(()));
    world.pass(SESSION_MS - 1);
    assert_eq!(world.commit(&member, TOPIC, 1), Ok(()));
    world.pass(SESSION_MS - 1);
    assert_eq!(world.state(), Some(Stable));
    world.pass(1);
    assert_eq!(world.state(), Some(Empty));
    assert_eq!(world.shard.next_deadline_ms(), None, "an empty group needs no timer");
}

#[test]
fn when_the_leaders_session_ends_a_survivor_leads() {
    let (mut world, [_, mut survivor]) = pair();
    world.pass(SESSION_MS - 1);
    world.heartbeat(&survivor).unwrap();
    world.pass(1);
    assert_eq!(world.heartbeat(&survivor), Err(ErrorCode::RebalanceInProgress));
    let joined = world.join_at_once(&mut survivor).unwrap();
    assert_eq!((joined.leader.as_str(), joined.members.len()), (survivor.id(), 1));
}

#[test]
fn a_step_of_the_wall_clock_ends_no_session() {
    let (mut world, [member]) = World::stable([Member::dynamic()]);
    world.now.wall_ms += 100 * SESSION_MS as i64;
    world.step(tidelog_coordinator::Shard::tick);
    assert_eq!(world.heartbeat(&member), Ok(()));
}

#[test]
fn a_session_timeout_outside_the_limits_is_refused() {
    let mut world = World::new(LIMITS);
    for timeout_ms in [-1, LIMITS.min_session_timeout_ms - 1, LIMITS.max_session_timeout_ms + 1] {
        let mut member = Member::dynamic();
        member.request.session_timeout_ms = timeout_ms;
        assert_eq!(world.join_at_once(&mut member), Err(ErrorCode::InvalidSessionTimeout));
    }
    assert_eq!(world.state(), None);
}

#[test]
fn a_join_waits_for_the_longest_rebalance_timeout_and_the_waiting_members_session_does_not_run() {
    let mut slow = Member::dynamic();
    slow.request.rebalance_timeout_ms = 3 * SESSION_MS as i32;
    let (mut world, [mut leader, slow]) = World::stable([Member::dynamic(), slow]);
    let held = world.join(&leader);
    for _ in 0..6 {
        world.pass(SESSION_MS / 2 - 1);
        assert_eq!(world.heartbeat(&slow), Err(ErrorCode::RebalanceInProgress));
    }
    world.pass(5);
    assert_eq!(world.joined(held, &mut leader), None);
    world.pass(1);
    assert_eq!(world.joined(held, &mut leader).unwrap().unwrap().members.len(), 1);
    assert_eq!(world.heartbeat(&slow), Err(ErrorCode::UnknownMemberId));
}

#[test]
fn a_dead_member_holds_a_join_only_until_its_session_ends() {
    let (mut world, [mut leader, _]) = pair();
    world.pass(SESSION_MS - 10);
    let held = world.join(&leader);
    world.pass(10);
    assert_eq!(world.joined(held, &mut leader).unwrap().unwrap().members.len(), 1);
}

#[test]
fn a_leader_that_never_syncs_is_dropped_although_it_sends_heartbeats() {
    let (mut world, [mut leader, mut follower]) = pair();
    let held = world.join(&leader);
    world.join_at_once(&mut follower).unwrap();
    world.joined(held, &mut leader).unwrap().unwrap();
    let waiting = world.sync(&follower);

    world.pass(REBALANCE_MS - 1);
    assert_eq!((world.heartbeat(&leader), world.synced(waiting)), (Ok(()), None));
    world.pass(1);
    assert_eq!(world.synced(waiting), Some(Err(ErrorCode::RebalanceInProgress)));
    assert_eq!(world.member_ids(), [follower.id()]);
}

#[test]
fn a_follower_that_never_collects_its_assignment_is_dropped() {
    let (mut world, [mut leader, mut follower]) = pair();
    let held = world.join(&leader);
    world.join_at_once(&mut follower).unwrap();
    world.joined(held, &mut leader).unwrap().unwrap();
    world.sync(&leader);

    world.pass(REBALANCE_MS);
    assert_eq!((world.state(), world.member_ids()), (Some(PreparingRebalance), vec![leader.id().into()]));
}

#[test]
fn a_pending_id_holds_a_join_until_it_expires_or_the_rebalance_times_out() {
    for (session_ms, held_ms) in [(1_500, 1_500), (100_000, REBALANCE_MS)] {
        let (mut world, [mut leader]) = World::stable([Member::dynamic()]);
        pending(&mut world, session_ms);
        let held = world.join(&leader);
        world.pass(held_ms - 1);
        assert_eq!(world.joined(held, &mut leader), None);
        world.pass(1);
        assert_eq!(world.joined(held, &mut leader).unwrap().unwrap().members.len(), 1);
    }
}

#[test]
fn a_pending_id_that_expires_does_not_disturb_a_stable_group() {
    let (mut world, [leader]) = World::stable([Member::dynamic()]);
    let mut late = pending(&mut world, 1_500);
    world.pass(1_500);
    assert_eq!(world.join_at_once(&mut late), Err(ErrorCode::UnknownMemberId));
    assert_eq!(world.heartbeat(&leader), Ok(()));
}

#[test]
fn newcomers_renew_the_initial_delay_but_not_past_the_rebalance_timeout() {
    let mut world = World::new(Limits { initial_rebalance_delay_ms: 1_500, ..LIMITS });
    let mut first = Member::dynamic();
    let held = world.join(&first);
    for _ in 0..3 {
        world.pass(1_000);
        world.join(&Member::dynamic());
    }
    world.pass(REBALANCE_MS - 3_001);
    assert_eq!(world.joined(held, &mut first), None);
    world.pass(1);
    assert_eq!(world.joined(held, &mut first).unwrap().unwrap().members.len(), 4);
}

#[test]
fn after_a_restart_each_member_has_one_whole_session_to_come_back() {
    let (mut world, [back, _]) = pair();
    world.pass(SESSION_MS - 1);
    world.restart();
    world.pass(SESSION_MS - 1);
    assert_eq!(world.heartbeat(&back), Ok(()));
    world.pass(1);
    assert_eq!(world.member_ids(), [back.id()]);
}
