//! Each client's admin calls, through the life of a topic and of a group.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::compat::clients::Client;
use crate::compat::driver::Driver;
use crate::compat::expect::{eventually, expect_eq};
use crate::compat::member::Subscription;
use crate::compat::record::numbered;
use crate::compat::world::{World, unique};

fn await_listing(admin: &mut Driver, operation: &str, name: &String, listed: bool) -> Result<()> {
    eventually(|| {
        let names: Vec<String> = admin.ask(operation, json!({}))?;
        expect_eq(&format!("{operation} has {name}"), names.contains(name), listed)
    })
}

pub fn topic_life(world: &World, client: Client) -> Result<()> {
    let (mut fixture, mut admin) = (world.fixture()?, world.driver(client)?);
    let topic = unique("topic");
    let await_partitions = |admin: &mut Driver, count: i32| {
        eventually(|| {
            expect_eq("partitions", admin.ask::<i32>("count_partitions", json!({"topic": topic}))?, count)
        })
    };
    let await_setting = |admin: &mut Driver, key: &str, value: &str| {
        eventually(|| {
            expect_eq(key, admin.ask::<String>("get_config", json!({"topic": topic, "key": key}))?, value)
        })
    };

    let creation = json!({"topic": topic, "partitions": 2, "configs": {"retention.ms": "7200000"}});
    admin.tell("create_topic", creation.clone())?;
    await_listing(&mut admin, "list_topics", &topic, true)?;
    await_partitions(&mut admin, 2)?;
    let error = admin.refusal("create_topic", creation)?;
    ensure!(
        error.to_lowercase().contains("exists"),
        "a second creation was refused for another reason: {error}"
    );

    await_setting(&mut admin, "retention.ms", "7200000")?;
    await_setting(&mut admin, "cleanup.policy", "delete")?;
    admin.tell("set_config", json!({"topic": topic, "key": "retention.ms", "value": "3600000"}))?;
    await_setting(&mut admin, "retention.ms", "3600000")?;

    admin.tell("grow_topic", json!({"topic": topic, "partitions": 5}))?;
    await_partitions(&mut admin, 5)?;

    let records = numbered(0..10);
    fixture.append(&topic, &records)?;
    admin.tell("delete_records", json!({"topic": topic, "partition": 0, "offset": 4}))?;
    expect_eq("the log's offsets", fixture.range(&topic, 0)?, 4..10)?;
    fixture.0.expect_records(&topic, &records[4..])?;

    admin.tell("delete_topic", json!({"topic": topic}))?;
    await_listing(&mut admin, "list_topics", &topic, false)
}

pub fn group_life(world: &World, client: Client) -> Result<()> {
    let (mut fixture, mut admin) = (world.fixture()?, world.driver(client)?);
    let (topic, group) = (fixture.filled_topic(5)?, unique("group"));
    let state = |admin: &mut Driver| admin.ask::<(String, usize)>("describe_group", json!({"group": group}));

    let mut member = world.join(client, Subscription::new(&topic, &group))?;
    member.offsets(5)?;
    fixture.await_commit(&group, &topic, 0, 5)?;
    await_listing(&mut admin, "list_groups", &group, true)?;
    eventually(|| expect_eq("state and members", state(&mut admin)?, ("Stable".to_owned(), 1)))?;

    member.close()?;
    eventually(|| expect_eq("state and members", state(&mut admin)?, ("Empty".to_owned(), 0)))?;
    let committed: Option<i64> =
        admin.ask("committed", json!({"group": group, "topic": topic, "partition": 0}))?;
    expect_eq("the commit", committed, Some(5))?;

    if client.can_delete_groups() {
        admin.tell("delete_group", json!({"group": group}))?;
        await_listing(&mut admin, "list_groups", &group, false)?;
        expect_eq("the commit of a deleted group", fixture.committed(&group, &topic, 0)?, None)?;
    }
    Ok(())
}
