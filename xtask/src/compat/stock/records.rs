//! The tools that produce and consume.

use anyhow::{Result, ensure};

use super::{Tools, json_lines};
use crate::compat::command::finish;
use crate::compat::expect::{expect_contains, expect_eq, expect_same};
use crate::compat::world::{World, unique};

pub fn console(world: &World) -> Result<()> {
    let (mut tools, mut fixture) = (Tools::start(world)?, world.fixture()?);
    let (topic, group) = (unique("absent"), unique("group"));
    let lines = ["trace:7\tfirst\tebb\n", "a:1,b:2\tnull\tflow\n", "trace:8\tthird\tnull\n"];
    let parsing = ["parse.key=true", "parse.headers=true", "null.marker=null"].join(" --reader-property ");
    let produce = format!("--topic {topic} --compression-codec lz4 --reader-property {parsing}");
    tools.attempt("ConsoleProducer", &produce, &lines.concat())?.success()?;
    let (stored, _) = fixture.0.read(&topic, 0, 0, 3)?;
    expect_eq("the nulls", [&stored[1].key, &stored[2].value], [&None, &None])?;

    let mut consume = |options: &str| {
        let printing = "--formatter-property print.key=true --formatter-property print.headers=true";
        tools.run("consumer.ConsoleConsumer", &format!("--topic {topic} {printing} {options}"))
    };
    expect_eq(
        "a new group",
        consume(&format!("--group {group} --from-beginning --max-messages 2"))?,
        lines[..2].concat(),
    )?;
    expect_eq(
        "the group again",
        consume(&format!("--group {group} --from-beginning --max-messages 1"))?,
        lines[2],
    )?;
    expect_eq("from an offset", consume("--partition 0 --offset 1 --max-messages 2")?, lines[1..].concat())
}

pub fn verifiable(world: &World) -> Result<()> {
    let mut fixture = world.fixture()?;
    let (topic, group) = (fixture.topic(1)?, unique("group"));
    // These two finish their work in the JVM's shutdown hooks, so each needs a JVM of its own.
    let events = |class: &str, arguments: &str| {
        let mut tool = world.programs.kafka.tool(&format!("org.apache.kafka.tools.{class}"));
        tool.args(["--bootstrap-server", &world.bootstrap]).args(arguments.split(' '));
        json_lines(&finish(&mut tool, "")?.success()?)
    };

    let produced = events("VerifiableProducer", &format!("--topic {topic} --max-messages 500 --acks -1"))?;
    let successes = produced.iter().filter(|event| event["name"] == "producer_send_success");
    let offsets: Vec<_> = successes.filter_map(|event| event["offset"].as_i64()).collect();
    expect_same("acknowledged offsets", &offsets, &Vec::from_iter(0..500))?;

    let consume =
        format!("--topic {topic} --group-id {group} --group-protocol classic --max-messages 500 --verbose");
    let consumed = events("VerifiableConsumer", &consume)?;
    let records = consumed.iter().filter(|event| event["name"] == "record_data");
    let values: Vec<i64> = records.filter_map(|event| event["value"].as_str()?.parse().ok()).collect();
    expect_same("consumed values", &values, &Vec::from_iter(0..500))?;
    expect_eq("the commit", fixture.committed(&group, &topic, 0)?, Some(500))
}

pub fn performance(world: &World) -> Result<()> {
    let (mut tools, mut fixture) = (Tools::start(world)?, world.fixture()?);
    let topic = fixture.topic(1)?;

    let load = format!("--topic {topic} --num-records 20000 --record-size 500 --throughput -1");
    expect_contains("ProducerPerformance", &tools.run("ProducerPerformance", &load)?, "20000 records sent")?;
    expect_eq("the log's offsets", fixture.range(&topic, 0)?, 0..20_000)?;

    let report =
        tools.run("ConsumerPerformance", &format!("--topic {topic} --num-records 20000 --timeout 60000"))?;
    expect_contains("ConsumerPerformance", &report, ", 20000, ")?;

    let trips = format!("--topic {topic} --num-records 100 --producer-acks all --record-size 100");
    expect_contains("EndToEndLatency", &tools.run("EndToEndLatency", &trips)?, "Percentiles")
}

pub fn client_compatibility(world: &World) -> Result<()> {
    let (mut tools, topic) = (Tools::start(world)?, world.fixture()?.topic(1)?);
    let features = [
        "offsets-for-times-supported",
        "cluster-id-supported",
        "create-topics-supported",
        "describe-acls-supported",
        "describe-configs-supported",
        "idempotent-producer-supported",
    ];
    let expected: String = features.iter().map(|feature| format!("--{feature} true ")).collect();
    let arguments = format!(
        "--topic {topic} --num-cluster-nodes {} --expect-record-too-large-exception false {expected}",
        world.nodes().len()
    );
    let printed = tools.run("ClientCompatibilityTest", &arguments)?;
    ensure!(printed.contains("SUCCESS."), "ClientCompatibilityTest printed:\n{printed}");
    Ok(())
}
