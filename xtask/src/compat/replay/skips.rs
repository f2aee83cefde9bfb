//! The ways in which a consumer skips records without being told, and the settings that prevent them.

use std::thread;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::json;
use tempfile::NamedTempFile;
use xtask::process::wait_for;

use super::scene::{SHORT_SESSION_MS, Scene, await_assignment};
use crate::compat::clients::{Client, Library};
use crate::compat::expect::{eventually, expect_eq};
use crate::compat::fixture::Fixture;
use crate::compat::member::{Member, Stall, Subscription};
use crate::compat::record::{HOUR_MS, numbered};
use crate::compat::world::World;

/// Offsets 0 to 4 exist. A consumer starts, receives 5 and dies before committing. 6 to 10 arrive. Gives its
/// successor.
fn die_before_first_commit<'a>(
    world: &'a World,
    client: Client,
    reset: &str,
    start_position: &str,
) -> Result<(Scene<'a>, Member)> {
    let mut fixture = world.fixture()?;
    // Nothing tells when a client has looked the end up. One that is too slow for 5 is given longer.
    for seconds in [1, 4, 16] {
        let scene = Scene::new(world, &mut fixture, 1)?;
        scene.json(&format!("config group GROUP start.position={start_position}"))?;
        scene.fill(0..5)?;
        let subscription = Subscription { reset, session_ms: SHORT_SESSION_MS, ..scene.subscription() };
        let mut doomed = world.join(client, Subscription { commit: "none", ..subscription })?;
        await_assignment(&mut doomed)?;
        thread::sleep(Duration::from_secs(seconds));
        scene.fill(5..6)?;
        let received = wait_for("offset 5", Duration::from_secs(5 * seconds), || {
            doomed.catch_up()?;
            Ok(doomed.records.iter().any(|record| record.offset == 5).then_some(()))
        });
        doomed.catch_up()?;
        if received.is_ok() {
            scene.expect_reads(&mut doomed, if reset == "earliest" { 0..6 } else { 5..6 })?;
            drop(doomed);
            scene.fill(6..11)?;
            let successor = world.join(client, subscription)?;
            return Ok((scene, successor));
        }
    }
    bail!("the consumer never received offset 5")
}

pub fn before_first_commit(world: &World, client: Client) -> Result<()> {
    let skipped = || {
        let (scene, mut member) = die_before_first_commit(world, client, "latest", "client")?;
        eventually(|| {
            member.catch_up()?;
            let skips = scene.skips()?;
            let entries =
                skips.iter().map(|it| (it.first, it.last, it.cause.as_str(), it.certain, it.recover_from));
            expect_eq("the ledger", Vec::from_iter(entries), [(5, 10, "no_commit", true, Some(5))])
        })?;
        scene.replay("--to-skipped", 5)?;
        scene.expect_reads(&mut member, 5..11)?;
        eventually(|| {
            expect_eq("recovered", Vec::from_iter(scene.skips()?.iter().map(|it| it.recovered)), [true])
        })
    };
    let spared = |reset, start_position, first| {
        let (scene, mut member) = die_before_first_commit(world, client, reset, start_position)?;
        scene.expect_reads(&mut member, first..11)?;
        scene.await_commits(&mut world.fixture()?, 11)?;
        Ok((scene, member))
    };
    thread::scope(|scope| {
        let controls: [_; 2] = [
            scope.spawn(|| spared("latest", "first-assignment", 5)),
            scope.spawn(|| spared("earliest", "client", 0)),
        ];
        skipped()?;
        // By now an alarm about the others has had as long to show as the true one.
        controls.into_iter().try_for_each(|control| {
            let outcome: Result<_> = control.join().expect("no story panics");
            outcome?.0.expect_no_skips("when nothing was skipped")
        })
    })
}

pub fn before_first_commit_with_three_clients(world: &World) -> Result<()> {
    thread::scope(|scope| {
        let clients = [Library::KafkaPython3, Library::ConfluentKafka, Library::FranzGo];
        let stories =
            clients.map(|library| scope.spawn(move || before_first_commit(world, library.current())));
        stories.into_iter().try_for_each(|story| story.join().expect("no story panics"))
    })
}

/// A `latest` consumer that is stuck on offset 4, with 20 records in the log, when retention is cut to an hour.
/// 0 to 3 are three days old, 4 to 14 two days, and the rest are new. Each age has its own segment.
struct Overtaken<'a> {
    scene: Scene<'a>,
    fixture: Fixture,
    member: Member,
    stall: NamedTempFile,
}

impl<'a> Overtaken<'a> {
    fn new(world: &'a World, hold_bytes: u64) -> Result<Overtaken<'a>> {
        let mut fixture = world.fixture()?;
        let scene = Scene::with_settings(world, &mut fixture, 1, json!({"segment.ms": HOUR_MS.to_string()}))?;
        scene.json(&format!("config group GROUP retention.hold.bytes={hold_bytes}"))?;
        fixture.commit(&scene.group, &scene.topic, 0, 0)?;
        for (offsets, days) in [(0..4, 3), (4..5, 2), (5..6, 2), (6..15, 2), (15..20, 0)] {
            let mut records = numbered(offsets);
            records.iter_mut().for_each(|record| record.timestamp -= days * 24 * HOUR_MS);
            fixture.append(&scene.topic, &records)?;
        }
        let stall = NamedTempFile::new()?;
        let stalled = Some(Stall { offset: 4, while_exists: stall.path() });
        let subscription = Subscription { reset: "latest", stall: stalled, ..scene.subscription() };
        let mut member = world.join(Library::KafkaPython3.current(), subscription)?;
        scene.expect_reads(&mut member, 0..5)?;
        scene.await_commits(&mut fixture, 4)?;
        scene.json(&format!("config topic TOPIC retention.ms={HOUR_MS}"))?;
        Ok(Overtaken { scene, fixture, member, stall })
    }
}

pub fn retention_overtakes(world: &World) -> Result<()> {
    let Overtaken { scene, mut fixture, mut member, stall } = Overtaken::new(world, 0)?;
    fixture.await_range(&scene.topic, 0, 15..20)?;
    stall.close()?;

    let skips = eventually(|| {
        member.catch_up()?;
        let skips = scene.skips()?;
        ensure!(skips.last().is_some_and(|skip| skip.last == 19), "the ledger holds {skips:?}");
        Ok(skips)
    })?;
    // The consumer may have had offset 5 in its buffer, and it had not committed 4.
    let first_lost = member.records.drain(..).map(|record| record.offset + 1).max().unwrap_or(5);
    let entered = Vec::from_iter(skips.iter().flat_map(|skip| skip.first..=skip.last));
    ensure!(
        (4..=first_lost).contains(&entered[0]),
        "offset {first_lost} was lost, but the ledger holds {skips:?}"
    );
    expect_eq("the offsets in the ledger", &entered, &Vec::from_iter(entered[0]..20))?;
    ensure!(skips.iter().all(|skip| skip.cause == "retention"), "the ledger holds {skips:?}");
    expect_eq("the first that exists", skips.iter().find_map(|skip| skip.recover_from), Some(15))?;

    scene.replay("--to-skipped", 15)?;
    scene.expect_reads(&mut member, 15..20)
}

pub fn retention_is_held(world: &World) -> Result<()> {
    let Overtaken { scene, mut fixture, mut member, stall } = Overtaken::new(world, 1 << 20)?;
    fixture.await_range(&scene.topic, 0, 4..20)?;
    stall.close()?;
    scene.expect_reads(&mut member, 5..20)?;
    fixture.await_range(&scene.topic, 0, 15..20)?;
    scene.expect_no_skips("with a hold")
}
