//! Where a group stood, and for how long that is known.

use fastrand::Rng;
use tidelog_wire::ErrorCode;
use tidelog_wire::extension::history::{Actor, EventKind};

use crate::scene::*;
use crate::world::*;

#[test]
fn as_of_errs_earlier_by_a_share_of_the_age_and_the_history_stays_small() {
    let (mut scene, mut random) = (Scene::new(0..1_000_000), Rng::with_seed(1));
    let (app, mut truth) = (scene.read_to(1), Vec::new());
    for offset in 2..4000 {
        scene.world.pass(random.u64(1..2000));
        scene.commit(&app, offset);
        truth.push((scene.world.now.wall_ms, offset));
    }
    scene.world.restart();
    let (now, shard) = (scene.world.now, &mut scene.world.shard);
    assert!(shard.history(now, GROUP).unwrap().checkpoints.len() <= 513);
    for &(at_ms, offset) in truth.iter().step_by(11) {
        let found = shard.positions(now, GROUP, at_ms).unwrap();
        assert!(found.at_ms <= at_ms && found.positions.iter().all(|it| it.offset.0 <= offset));
        assert!(at_ms - found.at_ms <= 3000 + (now.wall_ms - at_ms) / 20, "{} ms off", at_ms - found.at_ms);
    }
    assert_eq!(shard.positions(now, GROUP, 0).unwrap_err().code, ErrorCode::OffsetOutOfRange);
}

#[test]
fn the_history_outlives_the_group_and_is_then_forgotten() {
    let mut scene = Scene::new(0..100);
    let app = scene.read_to(40);
    scene.stop(app);
    (0..150).for_each(|to| scene.replay(to % 100).unwrap());
    scene
        .world
        .step(|shard, now, effects| shard.delete_group(now, GROUP, Actor::default(), effects))
        .unwrap();
    scene.world.restart();
    scene.expire();
    let deletion = scene.world.shard.events(GROUP).last().unwrap();
    assert_eq!((deletion.kind, deletion.moves[0].from.unwrap().0), (EventKind::GroupDeleted, 49));
    assert_eq!((scene.events().len(), scene.world.state()), (100, None));

    scene.world.pass(LIMITS.history_retention_ms as u64 + 1000);
    scene.expire();
    scene.world.restart();
    assert_eq!(
        scene.world.shard.history(scene.world.now, GROUP).unwrap_err().code,
        ErrorCode::GroupIdNotFound
    );
}

#[test]
fn where_a_group_stood_before_its_first_commit_is_not_moved_by_a_restart_or_a_namesake() {
    let mut scene = Scene::new(0..5);
    let ((app, _), namesake) = (scene.start(), App::named("app"));
    scene.fetch(&namesake, 5..5);
    scene.pass(500);
    scene.fetch(&app, 0..5);
    scene.pass(2000);
    let then_ms = scene.world.now.wall_ms;
    scene.stop(app);
    scene.log.end = 11;
    let (app, _) = scene.start();
    scene.fetch(&app, 11..11);
    scene.pass(2000);
    assert_eq!((scene.as_of(then_ms), scene.as_of(i64::MAX)), (Some(0), Some(11)));
}
