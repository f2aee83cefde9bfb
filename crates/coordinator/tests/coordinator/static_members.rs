//! Members with an instance id, which come back under a new member id.

use tidelog_coordinator::GroupState::{Empty, PreparingRebalance, Stable};
use tidelog_coordinator::Identity;
use tidelog_wire::ErrorCode::{FencedInstanceId, RebalanceInProgress, UnknownMemberId};

use crate::world::*;

fn pair() -> (World, [Member; 2]) {
    World::stable([Member::fixed("leader"), Member::fixed("follower")])
}

#[track_caller]
fn assert_fenced(world: &mut World, old: &Member) {
    let sync = world.sync(old);
    let answers = [
        world.synced(sync).unwrap().map(drop),
        world.join_at_once(&mut old.clone()).map(drop),
        world.heartbeat(old),
        world.commit(old, TOPIC, 1),
        world.leave(old.identity()),
    ];
    assert_eq!(answers, [Err(FencedInstanceId); 5]);
}

#[test]
fn in_a_stable_group_it_takes_over_its_assignment_without_a_rebalance_and_a_restart_remembers() {
    let (mut world, [leader, old]) = pair();
    let mut new = Member::fixed("follower");
    assert_eq!(world.join_at_once(&mut new).unwrap().generation, old.generation);
    for _ in 0..2 {
        let sync = world.sync(&new);
        assert_eq!(world.synced(sync).unwrap().unwrap(), old.id());
        assert_eq!(world.heartbeat(&leader), Ok(()));
        assert_fenced(&mut world, &old);
        world.restart();
    }
}

#[test]
fn a_returning_leader_is_kept_from_assigning_in_a_way_that_its_version_understands() {
    for can_skip in [true, false] {
        let (mut world, _) = pair();
        let mut new = Member::fixed("leader");
        new.request.can_skip_assignment = can_skip;
        let joined = world.join_at_once(&mut new).unwrap();
        assert_eq!((joined.leader == new.id(), joined.skip_assignment), (can_skip, can_skip));
        assert_eq!(world.state(), Some(Stable));
    }
}

#[test]
fn while_a_rebalance_is_prepared_it_fences_the_join_that_its_old_self_waits_on() {
    let (mut world, [old, mut follower]) = pair();
    let stale = world.join(&old);
    let mut new = Member::fixed("leader");
    let held = world.join(&new);
    assert_eq!(world.joined(stale, &mut old.clone()), Some(Err(FencedInstanceId)));
    assert_fenced(&mut world, &old);

    world.join_at_once(&mut follower).unwrap();
    assert_eq!(world.joined(held, &mut new).unwrap().unwrap().members.len(), 2);
}

#[test]
fn while_a_rebalance_is_completed_it_fences_the_old_sync_and_starts_over() {
    let (mut world, [mut leader, mut old]) = pair();
    let held = world.join(&leader);
    world.join_at_once(&mut old).unwrap();
    world.joined(held, &mut leader).unwrap().unwrap();
    let stale = world.sync(&old);

    world.join(&Member::fixed("follower"));
    assert_eq!(world.synced(stale), Some(Err(FencedInstanceId)));
    assert_fenced(&mut world, &old);
    assert_eq!(world.heartbeat(&leader), Err(RebalanceInProgress), "it was about to assign to the old id");
}

#[test]
fn once_the_group_has_emptied_it_joins_as_a_newcomer() {
    let (mut world, [old, _]) = pair();
    world.pass(SESSION_MS);
    assert_eq!((world.state(), world.heartbeat(&old)), (Some(Empty), Err(UnknownMemberId)));
    assert!(world.join_at_once(&mut Member::fixed("leader")).unwrap().generation > old.generation);
    assert_fenced(&mut world, &old);
}

#[test]
fn it_outlasts_the_rebalance_timeout_but_does_not_lead_while_absent() {
    let (mut world, [absent, mut follower]) = pair();
    follower.request.protocols = vec![protocol("range", "another")];
    let held = world.join(&follower);
    world.pass(REBALANCE_MS);
    let joined = world.joined(held, &mut follower).unwrap().unwrap();
    assert_eq!((joined.leader.as_str(), joined.members.len()), (follower.id(), 2));

    world.sync(&follower);
    world.pass(SESSION_MS - REBALANCE_MS);
    assert!(!world.member_ids().iter().any(|id| id == absent.id()));
}

#[test]
fn an_administrator_removes_it_by_its_instance_id_alone() {
    let (mut world, [leader, _]) = pair();
    let by_instance = Identity { member_id: "", instance_id: Some("follower") };
    assert_eq!([world.leave(by_instance), world.leave(by_instance)], [Ok(()), Err(UnknownMemberId)]);
    assert_eq!((world.state(), world.member_ids()), (Some(PreparingRebalance), vec![leader.id().into()]));
}
