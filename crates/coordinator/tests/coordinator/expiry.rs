//! When commits and groups are forgotten.

use crate::world::*;

/// The topics that still have a commit after this long.
fn left_after(world: &mut World, duration_ms: u64) -> Vec<String> {
    world.pass(duration_ms);
    world.expire();
    let offsets = world.shard.offsets(GROUP).into_iter().flat_map(|offsets| offsets.by_topic());
    offsets.map(|(topic, _)| topic.to_string()).collect()
}

fn patient() -> Member {
    let mut member = Member::dynamic();
    member.request.session_timeout_ms = LIMITS.max_session_timeout_ms;
    member
}

#[test]
fn expiry_counts_from_when_the_group_emptied_and_a_restart_does_not_move_it() {
    let (mut world, [member]) = World::stable([patient()]);
    world.commit(&member, TOPIC, 5).unwrap();
    assert_eq!(left_after(&mut world, 3 * RETENTION_MS), [TOPIC]);
    world.leave(member.identity()).unwrap();

    assert_eq!(left_after(&mut world, RETENTION_MS / 2), [TOPIC]);
    world.restart();
    assert_eq!(left_after(&mut world, RETENTION_MS / 2 - 1), [TOPIC]);
    assert_eq!(left_after(&mut world, 1), [""; 0]);
    assert_eq!(world.state(), None);
    world.restart();
    assert_eq!(world.state(), None);
}

#[test]
fn without_members_each_commit_expires_on_its_own() {
    let (mut world, outsider) = (World::new(LIMITS), Member::dynamic());
    world.commit(&outsider, "early", 1).unwrap();
    world.pass(10);
    world.commit(&outsider, "late", 1).unwrap();
    world.restart();
    assert_eq!(left_after(&mut world, RETENTION_MS - 11), ["early", "late"]);
    assert_eq!(left_after(&mut world, 1), ["late"]);
    assert_eq!(left_after(&mut world, 10), [""; 0]);
}

#[test]
fn a_running_group_loses_only_the_commits_of_topics_that_it_no_longer_reads() {
    let (mut world, [member]) = World::stable([patient()]);
    world.commit(&member, TOPIC, 1).unwrap();
    world.commit(&member, "former", 1).unwrap();
    world.restart();
    assert_eq!(left_after(&mut world, RETENTION_MS), [TOPIC]);
}

#[test]
fn nothing_expires_while_a_members_subscription_cannot_be_read() {
    let mut member = patient();
    member.request.protocols[0].metadata = vec![0, 0, 0x7f, 0xff, 0xff, 0xff].into();
    let (mut world, [member]) = World::stable([member]);
    world.commit(&member, TOPIC, 1).unwrap();
    assert_eq!(left_after(&mut world, 2 * RETENTION_MS), [TOPIC]);
}

#[test]
fn a_member_that_comes_and_goes_starts_the_count_again() {
    let (mut world, mut member) = (World::new(LIMITS), Member::dynamic());
    world.commit(&member, TOPIC, 1).unwrap();
    world.pass(RETENTION_MS - 1);
    world.join_at_once(&mut member).unwrap();
    assert_eq!(left_after(&mut world, 1), [TOPIC]);
    world.leave(member.identity()).unwrap();
    assert_eq!(left_after(&mut world, RETENTION_MS - 1), [TOPIC]);
    assert_eq!(left_after(&mut world, 1), [""; 0]);
}
