//! Spring Kafka's annotated listeners.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::clock::now_ms;

use crate::compat::driver::Driver;
use crate::compat::expect::{eventually, expect_same};
use crate::compat::record::{HOUR_MS, around_a_day_old};
use crate::compat::replay::scene::Scene;
use crate::compat::world::World;

fn received(app: &mut Driver, listener: &str) -> Result<Vec<i64>> {
    Ok(serde_json::from_value(app.ask::<Value>("received", json!({}))?[listener].take())?)
}

fn expect_received(app: &mut Driver, listener: &str, offsets: Range<i64>) -> Result<()> {
    let expected = Vec::from_iter(offsets);
    eventually(|| {
        expect_same(&format!("what the {listener} listener got"), &received(app, listener)?, &expected)
    })
    .map_err(|error| app.failure(&format!("{error:#}")))
}

pub fn acknowledges_and_seeks(world: &World) -> Result<()> {
    let mut fixture = world.fixture()?;
    let scene = Scene::new(world, &mut fixture, 1)?;
    let (topic, group) = (&scene.topic, &scene.group);
    fixture.append(topic, &around_a_day_old(0..200, 120))?;
    let mut command = world.programs.framework_command("SpringListeners")?;
    command.args([&world.all_addresses(), topic, group]);
    let mut app = Driver::spawn("Spring Kafka".into(), command)?;
    expect_received(&mut app, "seeking", 0..200)?;

    let coordinator = scene.coordinator()?;
    app.tell("acknowledge", json!({"before": 150}))?;
    eventually(|| fixture.committed(group, topic, 0)?.context("nothing is acknowledged"))?;
    world.without_node(coordinator, || {
        fixture.await_commit(group, topic, 0, 150)?;
        expect_received(&mut app, "acknowledging", 0..200)?;
        // The listener starts again, and gets what it had not acknowledged.
        app.tell("acknowledge", json!({"before": 200}))?;
        expect_received(&mut app, "acknowledging", 150..200)?;
        fixture.await_commit(group, topic, 0, 200)
    })?;

    eventually(|| {
        let described = scene.json("topics describe TOPIC")?;
        ensure!(
            described["topics"][0]["partitions"][0]["in_sync"][2].is_number(),
            "a copy is behind: {described}"
        );
        Ok(())
    })?;
    world.without_node(scene.leaders(topic)?[0], || {
        app.tell("seek", json!({"offset": 37}))?;
        expect_received(&mut app, "seeking", 37..200)?;
        app.tell("seek", json!({"time": now_ms() - 24 * HOUR_MS}))?;
        expect_received(&mut app, "seeking", 120..200)
    })
}
