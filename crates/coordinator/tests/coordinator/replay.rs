//! Moving and pausing a running group, one step of the protocol at a time.

use tidelog_coordinator::Order;
use tidelog_wire::ErrorCode;
use tidelog_wire::extension::history::{Actor, EventKind};

use crate::scene::*;
use crate::world::*;

/// A member at 90 has been rewound to 10, and has the partition again but has not asked where.
fn rewound() -> (Scene, App) {
    let mut scene = Scene::new(0..100);
    let mut app = scene.read_to(90);
    scene.replay(10).unwrap();
    assert_eq!(scene.world.heartbeat(&app.member), Err(ErrorCode::RebalanceInProgress));
    assert_eq!((scene.rebalance(&mut app), scene.committed()), (false, Some(90)));
    assert_eq!((scene.rebalance(&mut app), scene.committed()), (true, Some(10)));
    (scene, app)
}

#[test]
fn a_commit_in_hand_does_not_undo_a_replay_and_shows_in_the_history() {
    let (mut scene, app) = rewound();
    scene.commit(&app, 95);
    assert_eq!(scene.offset_for(&App::named("monitor")), Some(10));
    scene.commit(&app, 50);
    assert_eq!(scene.offset_for(&app), Some(10));
    scene.commit(&app, 95);
    scene.pass(1000);
    assert_eq!((scene.committed(), scene.events()), (Some(10), vec![EventKind::Replay, EventKind::SetAside]));
    scene.commit(&app, 11);
    scene.commit(&app, 95);
    assert_eq!(scene.committed(), Some(95));
}

#[test]
fn a_transaction_commits_after_a_replay_only_once_its_member_has_read_the_new_offset() {
    let (mut scene, mut app) = rewound();
    scene.transact(&app, 95);
    assert_eq!(scene.offset_for(&app), Some(10));
    app.member.generation -= 2;
    scene.transact(&app, 96);
    scene.pass(1000);
    assert_eq!((scene.committed(), scene.events()), (Some(10), vec![EventKind::Replay, EventKind::SetAside]));

    app.member.generation += 2;
    scene.fetch(&app, 10..100);
    scene.transact(&app, 100);
    assert_eq!((scene.committed(), scene.ledger()), (Some(100), vec![]));
}

#[test]
fn a_held_commit_is_applied_after_half_a_minute_unless_its_member_has_gone_silent() {
    let (mut scene, app) = rewound();
    scene.offset_for(&app);
    scene.fetch(&app, 10..100);
    scene.commit(&app, 100);
    scene.pass(40_000);
    assert_eq!(scene.committed(), Some(10));
    scene.world.heartbeat(&app.member).unwrap();
    scene.pass(1000);
    assert_eq!(scene.committed(), Some(100));
}

#[test]
fn a_commit_that_follows_the_reading_again_is_not_held_for_long() {
    let (mut scene, app) = rewound();
    scene.offset_for(&app);
    scene.fetch(&app, 10..100);
    scene.fetch(&app, 100..100);
    scene.world.pass(5);
    scene.commit(&app, 100);
    scene.pass(300);
    assert_eq!((scene.committed(), scene.ledger()), (Some(100), vec![]));
}

#[test]
fn one_replay_runs_at_a_time_and_a_cancelled_one_changes_nothing() {
    let mut scene = Scene::new(0..100);
    let mut app = scene.read_to(90);
    scene.replay(10).unwrap();
    assert_eq!(scene.replay(20).unwrap_err().code, ErrorCode::RebalanceInProgress);
    assert!(!scene.rebalance(&mut app));
    scene.order(Order::Cancel(Actor::default())).unwrap();
    assert!(scene.rebalance(&mut app));
    assert_eq!((scene.committed(), scene.events()), (Some(90), vec![EventKind::Cancelled]));
}

#[test]
fn a_pause_outlasts_a_restart_a_replay_and_the_commits_time() {
    let mut scene = Scene::new(0..100);
    let app = scene.read_to(90);
    scene.stop(app);
    scene.order(Order::Pause(&[], Actor::default())).unwrap();
    scene.replay(10).unwrap();
    scene.world.restart();
    scene.pass(2 * RETENTION_MS);
    scene.expire();
    let mut app = App::named("app");
    assert_eq!((scene.rebalance(&mut app), scene.committed()), (false, Some(10)));
    scene.order(Order::Resume(&[TOPIC.into()], Actor::default())).unwrap();
    assert!(scene.rebalance(&mut app));
}

#[test]
fn groups_that_assign_in_their_own_way_are_refused_with_the_reason() {
    for (protocol_type, assignor, reason) in
        [("connect", "sessioned", "'connect'"), ("consumer", "stream", "Kafka Streams")]
    {
        let (mut scene, mut app) = (Scene::new(0..100), App::named("app"));
        app.member.request.protocol_type = protocol_type.into();
        app.member.request.protocols = vec![protocol(assignor, TOPIC)];
        scene.rebalance(&mut app);
        assert!(scene.replay(10).unwrap_err().message.contains(reason));
        assert!(scene.order(Order::Pause(&[], Actor::default())).unwrap_err().message.contains(reason));
        assert_eq!(scene.world.heartbeat(&app.member), Ok(()));
    }
}

#[test]
fn an_end_outlasts_a_resume_and_a_later_end_lets_the_partition_go_on() {
    let mut scene = Scene::new(0..100);
    let app = scene.read_to(90);
    scene.stop(app);
    scene.order(Order::Pause(&[], Actor::default())).unwrap();
    scene.replay_until(10, Some(20)).unwrap();
    scene.order(Order::Resume(&[], Actor::default())).unwrap();
    let mut app = scene.read_to(25);
    assert_eq!([(); 2].map(|()| scene.rebalance(&mut app)), [false; 2]);
    scene.replay_until(30, Some(40)).unwrap();
    assert!(scene.rebalance(&mut app));
}

#[test]
fn a_consumer_that_only_repeats_its_commit_is_running() {
    let (mut scene, by_hand) = (Scene::new(0..100), App::named("by-hand"));
    scene.commit(&by_hand, 100);
    scene.world.restart();
    scene.commit(&by_hand, 100);
    assert!(scene.replay(0).unwrap_err().message.contains("by hand"));
}

#[test]
fn a_former_members_client_can_reset_the_group_once_its_late_commits_are_over() {
    let (mut scene, app) = rewound();
    scene.stop(app);
    scene.commit(&App::named("app"), 95);
    assert_eq!(scene.committed(), Some(10));
    scene.pass(30_000);
    scene.commit(&App::named("app"), 3);
    assert_eq!(scene.committed(), Some(3));
}

#[test]
fn a_replay_whose_topic_is_deleted_is_cancelled() {
    let mut scene = Scene::new(0..100);
    let _app = scene.read_to(90);
    scene.replay(10).unwrap();
    scene.world.step(|shard, now, effects| shard.forget_topics(now, &Without(TOPIC), effects));
    assert_eq!((scene.committed(), scene.events()), (None, vec![EventKind::Cancelled]));
}

#[test]
fn after_a_move_forward_only_a_commit_below_the_target_is_kept_out() {
    let mut scene = Scene::new(0..100);
    let mut app = scene.read_to(10);
    scene.replay(50).unwrap();
    assert!(!scene.rebalance(&mut app));
    assert_eq!(scene.world.heartbeat(&app.member), Err(ErrorCode::RebalanceInProgress));
    assert!(scene.rebalance(&mut app));
    scene.offset_for(&app);
    scene.commit(&app, 20);
    assert_eq!(scene.committed(), Some(50));
    scene.commit(&app, 51);
    assert_eq!(scene.committed(), Some(51));
}

#[test]
fn a_commit_in_hand_does_not_bring_a_new_group_back_to_its_poison_record() {
    let mut scene = Scene::new(0..20);
    let (mut app, _) = scene.start();
    scene.aim(Some(8), None, true).unwrap();
    assert!(!scene.rebalance(&mut app) && scene.rebalance(&mut app));
    assert_eq!(scene.offset_for(&app), Some(8));
    scene.commit(&app, 7);
    assert_eq!(scene.committed(), Some(8));
}
