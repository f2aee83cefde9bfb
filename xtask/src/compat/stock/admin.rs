//! The tools that manage topics, settings and logs.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use xtask::clock::now_ms;

use super::{Tools, json_lines};
use crate::compat::expect::{eventually, expect_contains, expect_eq};
use crate::compat::record::{HOUR_MS, around_a_day_old};
use crate::compat::world::{World, unique};

pub fn topics(world: &World) -> Result<()> {
    let (mut tools, topic) = (Tools::start(world)?, unique("topic"));
    let await_description = |tools: &mut Tools, part: &str| {
        let describe = format!("--describe --topic {topic}");
        eventually(|| expect_contains("--describe", &tools.run("TopicCommand", &describe)?, part))
    };
    let await_listing = |tools: &mut Tools, listed: bool| {
        eventually(|| {
            expect_eq("--list has the topic", tools.run("TopicCommand", "--list")?.contains(&topic), listed)
        })
    };

    let create = format!("--create --topic {topic} --replica-assignment 1,1,1 --config retention.ms=7200000");
    expect_contains("--create", &tools.run("TopicCommand", &create)?, "Created topic")?;
    await_listing(&mut tools, true)?;
    await_description(&mut tools, "PartitionCount: 3\tReplicationFactor: 1")?;
    await_description(&mut tools, "retention.ms=7200000")?;
    await_description(&mut tools, "Partition: 2\tLeader: 1\tReplicas: 1\tIsr: 1")?;

    let again = tools.attempt("TopicCommand", &create, "")?;
    expect_eq("the status of a second --create", again.status, 1)?;
    expect_contains("a second --create", &again.stdout, "already exists")?;

    tools.run(
        "TopicCommand",
        &format!("--alter --topic {topic} --partitions 5 --replica-assignment 1,1,1,1,1"),
    )?;
    await_description(&mut tools, "Partition: 4\tLeader: 1")?;
    let troubled =
        tools.run("TopicCommand", &format!("--describe --topic {topic} --under-replicated-partitions"))?;
    expect_eq("under-replicated partitions", troubled.trim(), "")?;

    tools.run("TopicCommand", &format!("--delete --topic {topic}"))?;
    await_listing(&mut tools, false)
}

pub fn configs(world: &World) -> Result<()> {
    let (mut tools, topic) = (Tools::start(world)?, world.fixture()?.topic(1)?);
    // The broker's setting is one that no other test depends on.
    let cases = [
        (format!("--entity-type topics --entity-name {topic}"), "retention.bytes", "DYNAMIC_TOPIC_CONFIG"),
        ("--entity-type brokers --entity-name 1".to_owned(), "log.retention.bytes", "DYNAMIC_BROKER_CONFIG"),
        (
            "--entity-type brokers --entity-default".to_owned(),
            "log.retention.bytes",
            "DYNAMIC_DEFAULT_BROKER_CONFIG",
        ),
    ];
    for (entity, key, source) in &cases {
        let (setting, describe) = (format!("{key}=9000000000"), format!("--describe {entity}"));
        tools.run("ConfigCommand", &format!("--alter {entity} --add-config {setting}"))?;
        let with_source = format!("{setting} sensitive=false synonyms={{{source}:{setting}");
        eventually(|| expect_contains(&describe, &tools.run("ConfigCommand", &describe)?, &with_source))?;

        tools.run("ConfigCommand", &format!("--alter {entity} --delete-config {key}"))?;
        eventually(|| {
            expect_eq("a deleted setting shows", tools.run("ConfigCommand", &describe)?.contains(key), false)
        })?;
    }

    let entity = &cases[0].0;
    let all = tools.run("ConfigCommand", &format!("--describe --all {entity}"))?;
    for default in ["cleanup.policy=delete", "retention.ms=604800000", "max.message.bytes=1048588"] {
        expect_contains("--all", &all, default)?;
    }
    let refused =
        tools.attempt("ConfigCommand", &format!("--alter {entity} --add-config retention.ms=soon"), "")?;
    expect_eq("the status for an invalid value", refused.status, 1)
}

pub fn quotas(world: &World) -> Result<()> {
    let (mut tools, topic, client) = (Tools::start(world)?, world.fixture()?.topic(1)?, unique("client"));
    let of_client = format!("--entity-type clients --entity-name {client}");
    let of_both = format!("--entity-type users --entity-name {} {of_client}", unique("user"));
    for entity in [&of_both, &of_client] {
        let quotas = "producer_byte_rate=10000,consumer_byte_rate=20000,request_percentage=150";
        tools.run("ConfigCommand", &format!("--alter {entity} --add-config {quotas}"))?;
        let describe = format!("--describe {entity}");
        eventually(|| {
            expect_contains(&describe, &tools.run("ConfigCommand", &describe)?, "producer_byte_rate=10000.0")
        })?;
    }
    let refused = tools.attempt(
        "ConfigCommand",
        &format!("--alter {of_client} --add-config producer_byte_rate=-1"),
        "",
    )?;
    expect_eq("the status for an invalid quota", refused.status, 1)?;

    // A little more than the ten seconds' worth that may be sent at once.
    let load = format!(
        "--topic {topic} --num-records 120 --record-size 1000 --throughput -1 --print-metrics --command-property client.id={client}"
    );
    let report = tools.run("ProducerPerformance", &load)?;
    let longest = report.lines().find(|line| line.contains("produce-throttle-time-max"));
    let longest_ms = longest.and_then(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
    ensure!(longest_ms > Some(0.0), "the producer was told of no throttling: {longest:?}");

    for entity in [&of_both, &of_client] {
        let keys = "producer_byte_rate,consumer_byte_rate,request_percentage";
        tools.run("ConfigCommand", &format!("--alter {entity} --delete-config {keys}"))?;
        eventually(|| {
            expect_eq(
                "removed quotas",
                tools.run("ConfigCommand", &format!("--describe {entity}"))?.trim(),
                "",
            )
        })?;
    }
    Ok(())
}

pub fn offsets_and_deletion(world: &World) -> Result<()> {
    let (mut tools, mut fixture) = (Tools::start(world)?, world.fixture()?);
    let topic = fixture.topic(1)?;
    let mut records = around_a_day_old(0..200, 137);
    records[150].timestamp = now_ms();
    fixture.append_compressed(&topic, "zstd", &records)?;

    let plan = tempfile::NamedTempFile::new()?;
    fs::write(
        &plan,
        json!({"version": 1, "partitions": [{"topic": topic, "partition": 0, "offset": 30}]}).to_string(),
    )?;
    let deleted =
        tools.run("DeleteRecordsCommand", &format!("--offset-json-file {}", plan.path().display()))?;
    expect_contains("DeleteRecordsCommand", &deleted, "low_watermark: 30")?;

    let a_day_ago = (now_ms() - 24 * HOUR_MS).to_string();
    for (time, offset) in
        [("earliest", 30), ("latest", 200), ("max-timestamp", 150), (&a_day_ago, 137), ("1", 30)]
    {
        let found = tools.run("GetOffsetShell", &format!("--topic {topic} --time {time}"))?;
        expect_eq(&format!("--time {time}"), found, format!("{topic}:0:{offset}\n"))?;
    }
    Ok(())
}

pub fn cluster(world: &World) -> Result<()> {
    let (mut tools, topic) = (Tools::start(world)?, world.fixture()?.filled_topic(100)?);

    let report = json_lines(&tools.run("LogDirsCommand", &format!("--describe --topic-list {topic}"))?)?;
    let partition = &report.first().context("no report")?["brokers"][0]["logDirs"][0]["partitions"][0];
    expect_eq("the partition", &partition["partition"], &json!(format!("{topic}-0")))?;
    ensure!(partition["size"].as_i64() > Some(1000), "100 records take {} bytes", partition["size"]);

    let printed = tools.run("ClusterTool", "cluster-id")?;
    let id = printed.trim().strip_prefix("Cluster ID: ");
    ensure!(id.is_some_and(|id| id.len() == 22), "not a cluster id: {printed}");
    let endpoints = tools.run("ClusterTool", "list-endpoints")?;
    for (_, address) in world.nodes() {
        expect_contains("list-endpoints", &endpoints, &address.port().to_string())?;
    }

    expect_contains("API versions", &tools.run("BrokerApiVersionsCommand", "")?, "Produce(0): 0 to ")?;
    let moves = tools.run("reassign.ReassignPartitionsCommand", "--list")?;
    expect_contains("reassignments", &moves, "No partition reassignments found")
}
