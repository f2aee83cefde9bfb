//! What goes wrong in production, and the commands that put it right.

use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::scene::{SHORT_SESSION_MS, Scene, await_assignment};
use crate::compat::clients::{Client, Library};
use crate::compat::expect::{eventually, expect_eq};
use crate::compat::member::{Stall, Subscription, wait_until};
use crate::compat::world::World;

const POISON: i64 = 7;
const STEP_OVER: &str = "--skip TOPIC:0:7 --save poison.jsonl";

/// Pause, redeploy, `--as-of`, resume.
pub fn bad_deploy(world: &World) -> Result<()> {
    let (mut fixture, java) = (world.fixture()?, Library::Java.current());
    let scene = Scene::new(world, &mut fixture, 3)?;
    scene.fill(0..10)?;
    let mut faulty = world.join(java, scene.subscription())?;
    scene.expect_reads(&mut faulty, 0..10)?;
    scene.await_commits(&mut fixture, 10)?;
    // Checkpoints are a second apart.
    thread::sleep(Duration::from_millis(1500));
    let deployed = Timestamp::now();
    thread::sleep(Duration::from_millis(10));
    scene.fill(10..20)?;
    scene.expect_reads(&mut faulty, 10..20)?;
    scene.await_commits(&mut fixture, 20)?;

    scene.json("pause GROUP")?;
    scene.fill(20..25)?;
    faulty.close()?;
    let mut mended = world.join(java, scene.subscription())?;
    await_members(&scene, 1)?;
    let done = scene.replay(&format!("--as-of {deployed}"), 10)?;
    let checkpoint: Timestamp = done["checkpoint"].as_str().context("no checkpoint")?.parse()?;
    ensure!(checkpoint <= deployed, "the checkpoint of {checkpoint} is later than {deployed}");
    mended.catch_up()?;
    ensure!(mended.records.is_empty() && mended.owned.is_empty(), "the pause did not survive");

    scene.json("resume GROUP")?;
    scene.expect_reads(&mut mended, 10..25)?;
    scene.await_commits(&mut fixture, 25)?;
    scene.expect_no_skips("after a replay")
}

fn await_members(scene: &Scene, count: usize) -> Result<()> {
    eventually(|| {
        let group = &scene.json("groups --describe --group GROUP --members")?["groups"][0];
        let found = (group["state"].as_str(), group["members"].as_array().map(Vec::len));
        expect_eq("the group's state and size", found, (Some("Stable"), Some(count)))
    })
}

/// The id of the one member that holds a replay up.
fn await_laggard(scene: &Scene) -> Result<String> {
    eventually(|| match scene.json("history GROUP")?["waiting_for"].as_array().map(Vec::as_slice) {
        Some([member]) => Ok(member["id"].as_str().context("no id")?.to_owned()),
        others => anyhow::bail!("the replay waits for {others:?}"),
    })
}

fn expect_poison_on_record(scene: &Scene) -> Result<()> {
    let saved: Value = serde_json::from_str(&fs::read_to_string(scene.home.path().join("poison.jsonl"))?)?;
    expect_eq("the saved record", &saved["value"], "value-7")?;
    eventually(|| {
        let entries = Vec::from_iter(scene.skips()?.iter().map(|skip| (skip.first, skip.last)));
        expect_eq("the ledger", entries, [(POISON, POISON)])
    })
}

pub fn poison_with_a_hung_member(world: &World) -> Result<()> {
    let (mut fixture, forever) = (world.fixture()?, NamedTempFile::new()?);
    let scene = Scene::new(world, &mut fixture, 1)?;
    let stall = Some(Stall { offset: POISON, while_exists: forever.path() });
    let join = || world.join(Library::KafkaPython3.current(), Subscription { stall, ..scene.subscription() });
    let (mut hung, mut spare) = (join()?, join()?);
    await_members(&scene, 2)?;
    scene.fill(0..20)?;
    wait_until(&mut [&mut hung, &mut spare], "a record", |members| {
        members.iter().any(|it| !it.records.is_empty())
    })?;
    if hung.records.is_empty() {
        std::mem::swap(&mut hung, &mut spare);
    }
    scene.expect_reads(&mut hung, 0..POISON + 1)?;
    scene.await_commits(&mut fixture, POISON)?;

    thread::scope(|scope| {
        let replay = scope.spawn(|| scene.replay(STEP_OVER, POISON + 1));
        scene.json(&format!("replay GROUP --evict {}", await_laggard(&scene)?))?;
        replay.join().expect("a command does not panic")
    })?;
    scene.expect_reads(&mut spare, POISON + 1..20)?;
    expect_poison_on_record(&scene)
}

/// A supervisor starts the consumer again each time that it dies of the record.
pub fn poison_with_a_crash_loop(world: &World) -> Result<()> {
    let (mut fixture, forever) = (world.fixture()?, NamedTempFile::new()?);
    let scene = Scene::new(world, &mut fixture, 1)?;
    scene.fill(0..20)?;
    let stall = Some(Stall { offset: POISON, while_exists: forever.path() });
    let subscription = Subscription { stall, session_ms: SHORT_SESSION_MS, ..scene.subscription() };
    let start = || world.join(Library::ConfluentKafka.current(), subscription);
    scene.expect_reads(&mut start()?, 0..POISON + 1)?;
    scene.expect_reads(&mut start()?, POISON..POISON + 1)?;

    thread::scope(|scope| {
        let replay = scope.spawn(|| scene.replay(STEP_OVER, POISON + 1));
        let mut survivor = eventually(|| {
            let mut member = start()?;
            ensure!(member.offsets(1)?[0] != POISON, "the consumer still dies");
            Ok(member)
        })?;
        replay.join().expect("a command does not panic")?;
        scene.expect_reads(&mut survivor, POISON + 1..20)
    })?;
    expect_poison_on_record(&scene)
}

/// The coordinator is killed while a replay waits for a busy member. The replay happens all the same, once.
pub fn coordinator_dies(world: &World, client: Client) -> Result<()> {
    let (mut fixture, busy) = (world.fixture()?, NamedTempFile::new()?);
    let scene = Scene::new(world, &mut fixture, 1)?;
    let stall = Some(Stall { offset: 19, while_exists: busy.path() });
    let subscription = Subscription { stall, commit: "auto", ..scene.subscription() };
    let mut member = world.join(client, subscription)?;
    await_assignment(&mut member)?;
    scene.fill(0..20)?;
    scene.expect_reads(&mut member, 0..20)?;

    thread::scope(|scope| {
        let replay = scope.spawn(|| scene.replay("--to-offset 5", 5));
        await_laggard(&scene)?;
        world.without_node(scene.coordinator()?, || {
            fs::remove_file(&busy)?;
            replay.join().expect("a command does not panic")?;
            scene.expect_reads(&mut member, 5..20)
        })
    })?;
    scene.await_commits(&mut fixture, 20)?;
    let events = scene.json("history GROUP")?["events"].take();
    let replays = events.as_array().into_iter().flatten().filter(|event| event["kind"] == "replay");
    expect_eq("the replays in the history", replays.count(), 1)
}
