//! What goes into the ledger of skips, what does not, and what prevents it.

use tidelog_coordinator::{Deliveries, Hold, StartPosition};
use tidelog_wire::Offset;
use tidelog_wire::extension::history::EventKind;
use tidelog_wire::extension::skips::Cause;

use crate::scene::*;
use crate::world::*;

/// Offsets 0 to 4 exist. A member starts at `first`, is served up to 5, and goes. Then 6 to 10 arrive.
fn after_a_first_life(start: StartPosition, first: i64) -> Scene {
    let mut scene = Scene::new(0..5);
    scene.metadata.policy.start = start;
    let (app, _) = scene.start();
    scene.log.end = 6;
    scene.fetch(&app, first..6);
    scene.stop(app);
    scene.log.end = 11;
    scene
}

#[test]
fn a_restart_at_the_end_is_entered_and_a_replay_recovers_it() {
    let mut scene = after_a_first_life(StartPosition::Client, 5);
    let (app, told) = scene.start();
    scene.fetch(&app, 11..11);
    scene.world.pass(10);
    assert_eq!((told, scene.ledger()), (None, vec![(5..11, Cause::NoCommit, true)]));

    scene.stop(app);
    scene.log.end = 20;
    let (app, _) = scene.start();
    scene.fetch(&app, 20..20);
    assert_eq!(scene.ledger(), [(5..20, Cause::NoCommit, true)]);

    scene.stop(app);
    scene.replay(5).unwrap();
    let (app, _) = scene.start();
    scene.fetch(&app, 5..20);
    scene.commit(&app, 19);
    assert_eq!(scene.ledger().len(), 1);
    scene.commit(&app, 20);
    assert_eq!(scene.ledger(), []);
}

#[test]
fn without_the_old_leaders_evidence_the_entry_is_not_certain() {
    let mut scene = after_a_first_life(StartPosition::Client, 5);
    scene.elect();
    let (app, _) = scene.start();
    scene.fetch(&app, 11..11);
    assert_eq!(scene.ledger(), [(5..11, Cause::NoCommit, false)]);
}

#[test]
fn a_restart_at_the_start_is_no_skip_even_beside_a_namesake_at_the_end() {
    let mut scene = after_a_first_life(StartPosition::Client, 0);
    let ((app, _), namesake) = (scene.start(), App::named("app"));
    scene.fetch(&namesake, 11..11);
    scene.pass(600);
    scene.fetch(&app, 0..11);
    assert_eq!(scene.ledger(), []);
}

#[test]
fn a_new_group_at_the_end_is_no_skip_even_beside_a_namesake_at_the_start() {
    let mut scene = Scene::new(0..100);
    let ((app, _), namesake) = (scene.start(), App::named("app"));
    scene.fetch(&namesake, 0..30);
    scene.fetch(&app, 100..100);
    scene.pass(2000);
    scene.stop(app);
    let (app, _) = scene.start();
    scene.fetch(&app, 100..100);
    scene.commit(&app, 100);
    assert_eq!(scene.ledger(), []);
}

#[test]
fn a_pin_is_told_to_members_only_and_is_no_commit() {
    let mut scene = after_a_first_life(StartPosition::FirstAssignment, 5);
    scene.world.restart();
    assert_eq!(scene.start().1, Some(5));
    assert_eq!((scene.offset_for(&App::named("monitor")), scene.committed()), (None, None));
    assert_eq!(after_a_first_life(StartPosition::Earliest, 0).start().1, Some(0));
}

#[test]
fn an_added_partition_starts_at_its_first_record_or_is_entered() {
    for reads_added in [true, false] {
        let mut scene = Scene::new(0..5);
        let mut app = scene.read_to(5);
        (scene.metadata.partitions, scene.metadata.policy.reads_added) = (2, reads_added);
        (scene.log, scene.deliveries) = (0..3, Deliveries::default());
        scene.rebalance(&mut app);
        let start = scene.offset_for(&app).unwrap_or(3);
        scene.fetch(&app, start..3);
        assert_eq!(
            scene.ledger(),
            Vec::from_iter((!reads_added).then_some((0..3, Cause::AddedPartition, true)))
        );
    }
}

#[test]
fn a_group_that_returns_after_its_commit_expired_is_entered() {
    let mut scene = Scene::new(0..50);
    let app = scene.read_to(20);
    scene.stop(app);
    scene.pass(RETENTION_MS);
    scene.expire();
    scene.world.restart();
    assert_eq!((scene.world.state(), scene.events()), (None, vec![EventKind::Expired]));
    scene.deliveries = Deliveries::default();
    let (app, _) = scene.start();
    scene.fetch(&app, 50..50);
    assert_eq!(scene.ledger(), [(20..50, Cause::ExpiredCommit, true)]);
}

#[test]
fn a_tool_resets_and_a_consumer_that_assigns_by_hand_makes_progress() {
    let mut scene = Scene::new(0..100);
    let by_hand = App::named("by-hand");
    for offset in [10, 20, 30] {
        scene.fetch(&by_hand, offset - 10..offset);
        scene.commit(&by_hand, offset);
        scene.pass(500);
    }
    assert_eq!((scene.ledger(), scene.events()), (vec![], vec![]));
    assert!(
        scene.replay(0).unwrap_err().message.contains("'by-hand' on host assigns its partitions by hand")
    );

    drop(by_hand);
    let tool = App::named("tool");
    (40..=60).for_each(|offset| scene.commit(&tool, offset));
    assert_eq!(
        (scene.ledger(), scene.events()),
        (vec![(30..60, Cause::Reset, true)], vec![EventKind::Reset])
    );
    scene.commit(&App::named("tool"), 5000);
    assert_eq!((scene.ledger().len(), scene.events().len()), (1, 2));
}

#[test]
fn what_a_member_reads_before_a_tools_reset_is_judged_counts_as_read() {
    let mut scene = Scene::new(0..100);
    scene.commit(&App::named("tool"), 10);
    scene.pass(100);
    let (app, _) = scene.start();
    scene.fetch(&app, 10..20);
    scene.commit(&app, 20);
    assert_eq!((scene.ledger(), scene.events()), (vec![], vec![EventKind::Reset]));
}

#[test]
fn a_member_that_seeks_forward_is_entered_but_not_one_whose_leader_was_restarted() {
    let mut scene = Scene::new(0..100);
    let app = scene.read_to(10);
    scene.fetch(&app, 40..50);
    scene.commit(&app, 50);
    assert_eq!(scene.ledger(), [(10..40, Cause::Reset, true)]);

    scene.elect();
    scene.fetch(&app, 70..80);
    scene.commit(&app, 80);
    assert_eq!(scene.ledger().len(), 1);
}

#[test]
fn a_held_group_keeps_its_commits_and_the_ledger_says_when_the_hold_gave_way() {
    let mut scene = Scene::new(0..100);
    scene.metadata.policy.hold_bytes = 777;
    let app = scene.read_to(10);
    scene.stop(app);
    scene.pass(2 * RETENTION_MS);
    scene.expire();
    let (part, metadata) = (scene.part(), scene.metadata);
    assert_eq!(
        scene.world.shard.holds(scene.world.now, &metadata),
        [(part.clone(), Hold { from: Offset(10), bytes: 777 })]
    );

    for start in [30, 60] {
        scene.trim(start);
        assert_eq!(scene.ledger(), [(10..start, Cause::Retention, true)]);
    }
    let skip = scene.world.shard.skips(None).unwrap().remove(0).within(None);
    assert_eq!((skip.hold_bytes, skip.recover_from), (Some(777), None));
}

#[test]
fn a_late_rival_start_makes_the_entry_uncertain() {
    let mut scene = after_a_first_life(StartPosition::Client, 0);
    let ((app, _), namesake) = (scene.start(), App::named("app"));
    scene.fetch(&namesake, 11..11);
    scene.pass(3000);
    scene.fetch(&app, 0..11);
    scene.commit(&app, 11);
    assert!(scene.ledger().iter().all(|(.., certain)| !certain));
}

#[test]
fn an_entry_whose_front_is_deleted_is_recovered_as_far_as_it_exists() {
    let mut scene = Scene::new(0..50);
    let app = scene.read_to(5);
    scene.stop(app);
    scene.replay(50).unwrap();
    scene.log.start = 10;
    scene.replay(10).unwrap();
    scene.read_to(50);
    assert_eq!(scene.ledger(), [(5..10, Cause::Reset, true)]);
}

#[test]
fn neither_an_undo_nor_a_trim_behind_a_reader_that_is_gone_is_a_skip() {
    let mut scene = Scene::new(0..100);
    let app = scene.read_to(100);
    scene.stop(app);
    scene.replay(10).unwrap();
    scene.replay(100).unwrap();
    assert_eq!(scene.ledger(), []);

    let mut scene = after_a_first_life(StartPosition::Client, 0);
    scene.log.start = 11;
    scene.world.restart();
    scene.expire();
    assert_eq!(scene.ledger(), []);
}

#[test]
fn a_seek_through_a_backlog_is_entered_by_a_leader_that_saw_both_ends() {
    let mut scene = Scene::new(0..100);
    scene.deliveries.take_over(0, Offset(100));
    let app = scene.read_to(20);
    scene.fetch(&app, 90..100);
    scene.commit(&app, 100);
    assert_eq!(scene.ledger(), [(20..90, Cause::Reset, false)]);
}

#[test]
fn a_reset_stays_in_the_history_although_a_namesake_was_served_the_range() {
    let mut scene = Scene::new(0..100);
    let app = scene.read_to(5);
    scene.stop(app);
    scene.fetch(&App::named("shared"), 0..100);
    scene.commit(&App::named("shared"), 100);
    scene.pass(1000);
    assert_eq!(scene.events(), [EventKind::Reset]);
}

#[test]
fn after_its_offsets_are_deleted_a_partition_no_longer_counts_as_added() {
    let mut scene = Scene::new(0..5);
    let app = scene.read_to(5);
    scene.stop(app);
    scene.world.step(|shard, now, effects| {
        shard.delete_offsets(now, (GROUP, Default::default()), &[(TOPIC, 0)].into(), effects).unwrap()
    });
    scene.metadata.partitions = 2;
    assert_eq!(scene.start().1, None);
}

#[test]
fn what_a_member_reads_and_commits_while_a_replay_waits_for_it_is_no_skip() {
    let mut scene = Scene::new(0..100);
    let mut app = scene.read_to(90);
    scene.ledger();
    scene.replay(100).unwrap();
    scene.log.end = 110;
    scene.fetch(&app, 90..110);
    scene.commit(&app, 110);
    assert!(!scene.rebalance(&mut app) && scene.rebalance(&mut app));
    assert_eq!((scene.committed(), scene.ledger()), (Some(100), vec![]));
}

#[test]
fn a_seek_at_a_start_is_entered_although_the_leader_is_newer_than_the_commit() {
    let mut scene = Scene::new(0..100);
    let app = scene.read_to(10);
    scene.ledger();
    scene.stop(app);
    scene.elect();
    scene.pass(1000);
    let (app, _) = scene.start();
    scene.fetch(&app, 100..100);
    scene.commit(&app, 100);
    assert_eq!(scene.ledger(), [(10..100, Cause::Reset, false)]);
}

#[test]
fn undoing_a_first_commit_brings_back_where_the_group_began() {
    for (start, told) in [(StartPosition::Client, None), (StartPosition::FirstAssignment, Some(5))] {
        let mut scene = after_a_first_life(start, 5);
        scene.ledger();
        scene.replay(2).unwrap();
        scene.aim(None, None, false).unwrap();
        scene.pass(100);
        let (app, offset) = scene.start();
        assert_eq!(offset, told);
        scene.fetch(&app, told.unwrap_or(11)..11);
        let skipped = Vec::from_iter(scene.ledger().into_iter().map(|(range, cause, _)| (range, cause)));
        assert_eq!(skipped, Vec::from_iter(told.is_none().then_some((5..11, Cause::NoCommit))));
    }
}
