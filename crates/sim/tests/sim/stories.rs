//! What each level of `acks` is worth, told on three nodes.

use tidelog_sim::{Acks, Story};
use tidelog_wire::ErrorCode;

const NOTHING: [&str; 0] = [];

fn three_nodes(settings: &[(&str, &str)]) -> (Story, usize, [usize; 2]) {
    let story = Story::new(3, settings);
    let leader = story.leader().unwrap();
    (story, leader, [(leader + 1) % 3, (leader + 2) % 3])
}

#[test]
fn only_acks_all_outlives_a_leader_that_dies_before_its_followers_hear() {
    let (mut story, leader, _) = three_nodes(&[]);
    assert_eq!(story.send(Acks::All, "copied"), Some(Ok(())));
    story.part(leader);
    assert_eq!(story.send(Acks::None, "unanswered"), None);
    assert_eq!(story.send(Acks::Leader, "acknowledged by the leader"), Some(Ok(())));
    assert_eq!(story.send(Acks::All, "never acknowledged"), None);

    story.wipe(leader);
    story.settle();
    assert_eq!(story.read(), ["copied"]);
}

#[test]
fn below_the_minimum_acks_all_is_refused_and_acks_1_stays_unread() {
    let (mut story, _, followers) = three_nodes(&[]);
    followers.into_iter().for_each(|node| story.kill(node));
    story.settle();
    assert_eq!(story.send(Acks::All, "refused"), Some(Err(ErrorCode::NotEnoughReplicas)));
    assert_eq!(story.send(Acks::Leader, "accepted"), Some(Ok(())));
    story.settle();
    assert_eq!(story.read(), NOTHING);

    story.start(followers[0]);
    story.settle();
    assert_eq!(story.read(), ["accepted"]);
}

#[test]
fn acks_all_outlives_a_power_cut_on_every_node() {
    let (mut story, ..) = three_nodes(&[]);
    assert_eq!(story.send(Acks::All, "paid"), Some(Ok(())));
    (0..3).for_each(|node| story.cut_power(node));
    (0..3).for_each(|node| story.start(node));
    story.settle();
    assert_eq!((story.read(), story.in_sync()), (vec!["paid".to_owned()], 3));
}

#[test]
fn a_wiped_node_does_not_lead_while_the_records_are_elsewhere() {
    let (mut story, leader, followers) = three_nodes(&[("min.insync.replicas", "3")]);
    assert_eq!(story.send(Acks::All, "paid"), Some(Ok(())));
    (0..3).for_each(|node| story.kill(node));
    story.settle();
    story.wipe(leader);
    story.start(leader);
    story.settle();
    assert_eq!(story.leader(), None);

    followers.into_iter().for_each(|node| story.start(node));
    story.settle();
    assert_eq!((story.read(), story.in_sync()), (vec!["paid".to_owned()], 3));
}

#[test]
fn a_replica_that_is_removed_and_added_again_is_not_in_sync_with_the_log_it_has_yet_to_delete() {
    let (mut story, leader, [follower, _]) = three_nodes(&[]);
    assert_eq!(story.send(Acks::All, "paid"), Some(Ok(())));
    story.hold_back_metadata(follower);
    story.reassign(&[leader]);
    story.reassign(&[leader, follower]);
    assert_eq!(story.in_sync(), 1);

    story.settle();
    story.wipe(leader);
    story.settle();
    assert_eq!(story.read(), ["paid"]);
}

#[test]
fn a_reassignment_that_waited_for_a_leader_finishes_with_its_election() {
    let (mut story, leader, followers) = three_nodes(&[]);
    followers.into_iter().for_each(|node| story.kill(node));
    story.settle();
    story.kill(leader);
    story.settle();
    story.reassign(&[leader]);
    story.start(leader);
    story.settle();
    assert_eq!(story.replicas(), [leader]);
}
