//! Groups with no members: new ones, those that Kafka's tool has reset, and those of Apache Kafka.

use anyhow::{Result, ensure};
use serde_json::json;

use super::scene::Scene;
use crate::compat::clients::Library;
use crate::compat::command::Finished;
use crate::compat::expect::{eventually, expect_contains, expect_eq};
use crate::compat::member::Subscription;
use crate::compat::record::{Record, around_a_day_old};
use crate::compat::world::{World, unique};

/// A new group reads the last day, beside one that is running.
pub fn backfill(world: &World) -> Result<()> {
    let (mut fixture, client) = (world.fixture()?, Library::KafkaPython3.current());
    let mut scene = Scene::new(world, &mut fixture, 2)?;
    for partition in 0..2 {
        let records = around_a_day_old(0..60, 37).into_iter().map(|record| Record { partition, ..record });
        fixture.append(&scene.topic, &Vec::from_iter(records))?;
    }
    let mut bystander = world.join(client, scene.subscription())?;
    scene.expect_reads(&mut bystander, 0..60)?;
    scene.await_commits(&mut fixture, 60)?;
    bystander.revoked.clear();

    let running = std::mem::replace(&mut scene.group, unique("backfill"));
    scene.replay("--topic TOPIC --by-duration P1D --create", 37)?;
    let mut member = world.join(client, Subscription { reset: "latest", ..scene.subscription() })?;
    scene.expect_reads(&mut member, 37..60)?;
    scene.await_commits(&mut fixture, 60)?;
    scene.expect_no_skips("after a backfill")?;

    scene.group = running;
    scene.fill(60..61)?;
    scene.expect_reads(&mut bystander, 60..61)?;
    ensure!(bystander.revoked.is_empty(), "the running group rebalanced");
    expect_eq("the running group's history", &scene.json("history GROUP")?["events"], &json!([]))?;
    scene.expect_no_skips("beside a backfill")
}

pub fn undo_of_kafkas_tool(world: &World) -> Result<()> {
    let (mut fixture, mut jvm) = (world.fixture()?, world.driver(Library::Java.current())?);
    let scene = Scene::new(world, &mut fixture, 1)?;
    scene.fill(0..20)?;
    scene.attempt("consume TOPIC --group GROUP --max-messages 12", "")?.success()?;

    for (flags, kind) in [
        ("--reset-offsets --all-topics --to-latest --execute", "reset"),
        ("--reset-offsets --all-topics --to-earliest --execute", "reset"),
        (&format!("--delete-offsets --topic {}", scene.topic), "offsets_deleted"),
        ("--delete", "group_deleted"),
    ] {
        let line = format!("--bootstrap-server {} --group {} {flags}", world.bootstrap, scene.group);
        let class = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand";
        let request = json!({"class": class, "arguments": Vec::from_iter(line.split(' ')), "stdin": ""});
        jvm.ask::<Finished>("tool", request)?.success()?;
        eventually(|| {
            let history = scene.json("history GROUP")?;
            let last = history["events"].as_array().and_then(|events| events.last());
            expect_eq(
                &format!("the event of {flags}"),
                last.and_then(|event| event["kind"].as_str()),
                Some(kind),
            )
        })?;
        scene.replay("--undo", 12)?;
    }
    scene.expect_reads(&mut world.join(Library::FranzGo.current(), scene.subscription())?, 12..20)
}

/// `world` is Apache Kafka.
pub fn replay_and_undo(world: &World) -> Result<()> {
    let (mut fixture, client) = (world.fixture()?, Library::FranzGo.current());
    let scene = Scene::new(world, &mut fixture, 2)?;
    let refusal = |line: &str, reason: &str| {
        let refused = scene.attempt(line, "")?;
        expect_eq(&format!("the exit code of {line}"), refused.status, 1)?;
        expect_contains(line, &refused.stderr, reason)
    };
    scene.fill(0..20)?;
    refusal("replay GROUP --topic TOPIC --to-earliest --execute", "does not exist")?;
    scene.replay("--topic TOPIC --to-offset 3 --create", 3)?;
    scene.json("replay GROUP --undo --execute")?;
    expect_eq("the commit", fixture.committed(&scene.group, &scene.topic, 0)?, None)?;

    let mut member = world.join(client, scene.subscription())?;
    scene.expect_reads(&mut member, 0..20)?;
    refusal("replay GROUP --to-offset 5 --execute", "only Tidelog moves a running group")?;
    for line in ["pause GROUP", "resume GROUP", "history GROUP", "skips", "replay GROUP --as-of 1s"] {
        refusal(line, "is not a Tidelog broker")?;
    }
    scene.await_commits(&mut fixture, 20)?;
    member.close()?;

    let done = scene.replay("--to-offset 5", 5)?;
    ensure!(done["partitions"][1]["time"].is_string(), "no time of the record in {done}");
    let mut member = world.join(client, Subscription { commit: "none", ..scene.subscription() })?;
    scene.expect_reads(&mut member, 5..20)?;
    member.close()?;

    scene.replay("--undo", 20)?;
    scene.fill(20..22)?;
    scene.expect_reads(&mut world.join(client, scene.subscription())?, 20..22)
}
