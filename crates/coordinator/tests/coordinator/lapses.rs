//! Skips that happen before the coordinator has caught up: in a group's first second, and just after a failover.

use tidelog_wire::extension::skips::Cause;

use crate::scene::*;

/// Offsets 0 to 19 exist, and a new group's member has just been served this.
fn just_started(served: std::ops::Range<i64>) -> (Scene, App) {
    let mut scene = Scene::new(0..20);
    let (app, _) = scene.start();
    scene.fetch(&app, served);
    scene.world.pass(10);
    (scene, app)
}

#[test]
fn a_move_in_the_first_second_skips_from_where_the_member_really_was() {
    for (served, entries) in [(0..8, vec![(8..12, Cause::Reset, true)]), (20..20, vec![])] {
        let (mut scene, mut app) = just_started(served);
        scene.replay(12).unwrap();
        assert!(!scene.rebalance(&mut app) && scene.rebalance(&mut app));
        scene.world.restart();
        assert_eq!(scene.ledger(), entries);
    }
}

#[test]
fn a_position_in_hand_does_not_undo_a_move_forward_in_the_first_second() {
    let (mut scene, mut app) = just_started(0..8);
    scene.replay(12).unwrap();
    assert!(!scene.rebalance(&mut app) && scene.rebalance(&mut app));
    assert_eq!(scene.offset_for(&app), Some(12));
    scene.commit(&app, 8);
    assert_eq!(scene.committed(), Some(12));
    assert_eq!(scene.ledger(), [(8..12, Cause::Reset, true)]);
}

#[test]
fn a_commit_that_goes_back_does_not_hide_what_a_move_in_the_first_second_skipped() {
    let (mut scene, app) = just_started(0..8);
    scene.stop(app);
    scene.replay(12).unwrap();
    scene.world.pass(10);
    let (app, _) = scene.start();
    scene.commit(&app, 8);
    scene.fetch(&app, 12..20);
    scene.pass(2000);
    scene.commit(&app, 20);
    assert_eq!(scene.ledger(), [(8..12, Cause::Reset, true)]);
}

#[test]
fn a_deletion_in_the_first_second_is_entered_although_the_evidence_is_lost() {
    let (mut scene, app) = just_started(0..8);
    scene.trim(10);
    scene.reset(&app, 8, 10..14);
    scene.commit(&app, 14);
    scene.elect();
    scene.fetch(&app, 14..20);
    assert_eq!(scene.ledger(), [(0..10, Cause::Retention, false)]);
}

#[test]
fn a_first_life_that_left_no_evidence_is_judged_by_how_the_next_one_starts() {
    for (first, second, entries) in
        [(0..8, 10..20, vec![(0..10, Cause::Retention, false)]), (20..20, 20..20, vec![])]
    {
        let (mut scene, app) = just_started(first);
        scene.elect();
        scene.stop(app);
        scene.trim(10);
        let (app, _) = scene.start();
        scene.fetch(&app, second);
        assert_eq!(scene.ledger(), entries);
    }
}

#[test]
fn neither_an_election_nor_a_deletion_behind_a_new_group_is_a_skip() {
    let (mut scene, app) = just_started(20..20);
    scene.elect();
    scene.fetch(&app, 20..20);
    assert_eq!(scene.ledger(), []);

    for served in [0..15, 20..20] {
        let (mut scene, _app) = just_started(served);
        scene.trim(10);
        assert_eq!(scene.ledger(), []);
    }
}

#[test]
fn a_restart_in_the_first_second_does_not_hide_a_later_deletion() {
    // A fetch that follows at once looks as if it went on from the one before.
    for delay_ms in [0, 100] {
        let (mut scene, mut app) = just_started(0..3);
        scene.world.pass(delay_ms);
        scene.rebalance(&mut app);
        scene.offset_for(&app);
        scene.fetch(&app, 0..5);
        scene.pass(45_000);
        scene.trim(10);
        assert_eq!(scene.ledger(), [(5..10, Cause::Retention, true)]);
    }
}

#[test]
fn a_first_start_without_a_leader_is_learned_although_a_rebalance_follows_at_once() {
    let mut scene = Scene::new(0..20);
    scene.has_leader = false;
    let (app, _) = scene.start();
    scene.elect();
    (scene.has_leader, scene.log.end) = (true, 21);
    scene.fetch(&app, 20..21);
    scene.stop(app);
    scene.log.end = 30;
    let (app, _) = scene.start();
    scene.fetch(&app, 30..30);
    let ranges = Vec::from_iter(scene.ledger().into_iter().map(|(range, cause, _)| (range, cause)));
    assert_eq!(ranges, [(20..30, Cause::NoCommit)]);
}

#[test]
fn a_commit_past_an_unannounced_deletion_is_entered_after_a_second_failover() {
    for is_evidence_lost in [false, true] {
        let mut scene = Scene::new(0..60);
        let app = scene.read_to(38);
        assert_eq!(scene.ledger(), []);
        scene.log.start = 48;
        scene.reset(&app, 38, 60..60);
        scene.world.restart();
        scene.commit(&app, 60);
        if is_evidence_lost {
            scene.elect();
        }
        scene.world.restart();
        assert_eq!(
            scene.ledger(),
            [(38..48, Cause::Retention, !is_evidence_lost), (48..60, Cause::Retention, !is_evidence_lost)]
        );
    }
}

#[test]
fn a_commit_between_two_failovers_is_no_skip_although_its_member_has_gone() {
    let mut scene = Scene::new(0..60);
    let app = scene.read_to(38);
    scene.world.restart();
    scene.fetch(&app, 38..50);
    scene.commit(&app, 50);
    scene.stop(app);
    let mut other = App::named("other");
    scene.rebalance(&mut other);
    scene.fetch(&other, 50..60);
    scene.world.restart();
    assert_eq!(scene.ledger(), []);
}

#[test]
fn a_commit_just_after_a_failover_is_no_skip() {
    let mut scene = Scene::new(0..60);
    let app = scene.read_to(38);
    scene.fetch(&app, 38..50);
    scene.elect();
    scene.world.restart();
    scene.commit(&app, 50);
    scene.world.restart();
    assert_eq!(scene.ledger(), []);
}

#[test]
fn a_position_in_hand_from_two_replays_ago_is_not_taken_for_progress() {
    for (first, second, in_hand) in [(10, 50, 90), (98, 50, 95)] {
        let mut scene = Scene::new(0..100);
        let mut app = scene.read_to(90);
        for target in [first, second] {
            scene.replay(target).unwrap();
            assert!(!scene.rebalance(&mut app) && scene.rebalance(&mut app));
        }
        assert_eq!(scene.offset_for(&app), Some(second));
        scene.commit(&app, in_hand);
        assert_eq!(scene.committed(), Some(second));
    }
}

#[test]
fn a_jump_after_a_replay_is_entered_although_the_evidence_from_before_it_is_lost() {
    let mut scene = Scene::new(0..100);
    let mut app = scene.read_to(10);
    scene.fetch(&app, 10..20);
    scene.commit(&app, 20);
    scene.elect();
    scene.replay(50).unwrap();
    assert!(!scene.rebalance(&mut app) && scene.rebalance(&mut app));
    scene.offset_for(&app);
    scene.fetch(&app, 70..80);
    scene.commit(&app, 80);
    assert_eq!(scene.ledger(), [(20..70, Cause::Reset, true)]);
}

#[test]
fn a_position_in_hand_does_not_undo_the_replay_of_a_group_that_had_no_commit() {
    let (mut scene, mut app) = just_started(0..20);
    scene.pass(2000);
    scene.replay(8).unwrap();
    assert!(!scene.rebalance(&mut app) && scene.rebalance(&mut app));
    assert_eq!(scene.offset_for(&app), Some(8));
    scene.commit(&app, 20);
    assert_eq!(scene.committed(), Some(8));
}

#[test]
fn a_late_commit_from_a_new_owner_does_not_make_a_skip_of_what_the_last_one_read() {
    for judged_after_ms in [0, 11_000] {
        let mut scene = Scene::new(0..100);
        let app = scene.read_to(10);
        scene.fetch(&app, 10..30);
        scene.commit(&app, 30);
        scene.pass(judged_after_ms);
        scene.stop(app);
        let mut other = App::named("other");
        scene.rebalance(&mut other);
        scene.commit(&other, 20);
        scene.pass(11_000);
        scene.world.restart();
        scene.fetch(&other, 30..40);
        scene.commit(&other, 40);
        assert_eq!(scene.ledger(), []);

        scene.fetch(&other, 50..60);
        scene.commit(&other, 60);
        assert_eq!(scene.ledger(), [(40..50, Cause::Reset, true)]);
    }
}
