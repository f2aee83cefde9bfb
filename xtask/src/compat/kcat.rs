//! kcat, which brings an older librdkafka than confluent-kafka does.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::clock::now_ms;

use super::Test;
use super::command::finish;
use super::expect::{expect_contains, expect_eq};
use super::record::{HOUR_MS, around_a_day_old};
use super::world::{World, unique};

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("kcat/codecs", every_codec),
        Test::new("kcat/group", group_resumes),
        Test::new("kcat/seek", seeks),
        Test::new("kcat/metadata", lists_metadata),
    ]
}

/// `arguments` is split at spaces.
fn kcat(world: &World, arguments: &str, stdin: &str) -> Result<String> {
    let mut command = Command::new("kcat");
    command.args(["-b", &world.bootstrap, "-m", "60"]).args(arguments.split(' '));
    finish(&mut command, stdin)?.success().with_context(|| format!("kcat {arguments}"))
}

fn lines(offsets: std::ops::Range<i64>) -> String {
    offsets.map(|offset| format!("{offset}\n")).collect()
}

fn every_codec(world: &World) -> Result<()> {
    let mut fixture = world.fixture()?;
    let long = "ebb and flow ".repeat(100);
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        let topic = fixture.topic(1)?;
        let produce = format!(
            "-P -t {topic} -K : -Z -H trace=7 -X compression.codec={codec} -X enable.idempotence=true"
        );
        kcat(world, &produce, &format!("key:{long}\n:keyless\ntombstone:\n"))?;

        let read = kcat(world, &format!("-C -t {topic} -e -Z -f %o|%k|%s|%h\\n"), "")?;
        expect_eq(
            codec,
            read,
            format!("0|key|{long}|trace=7\n1|NULL|keyless|trace=7\n2|tombstone|NULL|trace=7\n"),
        )?;
        let (_, batches) = fixture.0.read(&topic, 0, 0, 1)?;
        expect_eq("the stored codec", batches[0].codec.as_str(), codec)?;
        ensure!(batches[0].producer_id >= 0, "the batch has no producer id");
    }
    Ok(())
}

fn group_resumes(world: &World) -> Result<()> {
    let mut fixture = world.fixture()?;
    let topic = fixture.filled_topic(20)?;
    for settings in [
        "partition.assignment.strategy=range",
        "partition.assignment.strategy=cooperative-sticky",
        "group.instance.id=only",
    ] {
        let group = unique("group");
        let consume = |count| {
            let options = format!("-X auto.offset.reset=earliest -X {settings} -c {count} -f %o\\n");
            kcat(world, &format!("-G {group} {options} {topic}"), "")
        };
        expect_eq(settings, consume(7)?, lines(0..7))?;
        expect_eq("the commit", fixture.committed(&group, &topic, 0)?, Some(7))?;
        expect_eq(settings, consume(13)?, lines(7..20))?;
    }
    Ok(())
}

fn seeks(world: &World) -> Result<()> {
    let mut fixture = world.fixture()?;
    let topic = fixture.topic(1)?;
    fixture.append_compressed(&topic, "lz4", &around_a_day_old(0..200, 137))?;
    let a_day_ago = now_ms() - 24 * HOUR_MS;

    expect_contains("the query", &kcat(world, &format!("-Q -t {topic}:0:{a_day_ago}"), "")?, "offset 137\n")?;
    for (start, first) in [(format!("s@{a_day_ago}"), 137), ("100".to_owned(), 100), ("-5".to_owned(), 195)] {
        let read = kcat(world, &format!("-C -t {topic} -p 0 -o {start} -e -f %o\\n"), "")?;
        expect_eq(&format!("from {start}"), read, lines(first..200))?;
    }
    Ok(())
}

fn lists_metadata(world: &World) -> Result<()> {
    let topic = world.fixture()?.topic(3)?;
    let listing: Value = serde_json::from_str(&kcat(world, &format!("-L -J -t {topic}"), "")?)?;
    let nodes = world.nodes().into_iter().map(|(id, address)| json!({"id": id, "name": address.to_string()}));
    let mut brokers = listing["brokers"].as_array().context("no brokers")?.clone();
    brokers.sort_by_key(|broker| broker["id"].as_i64());
    expect_eq("brokers", brokers, nodes.collect::<Vec<_>>())?;
    let mut partitions = listing["topics"][0]["partitions"].as_array().context("no partitions")?.clone();
    partitions.sort_by_key(|partition| partition["partition"].as_i64());
    let sorted_ids = |brokers: &Value| {
        let mut ids: Vec<_> =
            brokers.as_array().into_iter().flatten().map(|broker| broker["id"].as_i64()).collect();
        ids.sort();
        ids
    };
    let placed = |it: &Value| {
        (
            it["partition"].as_i64(),
            it["leader"] == it["replicas"][0]["id"],
            sorted_ids(&it["replicas"]),
            sorted_ids(&it["isrs"]),
        )
    };
    let everywhere =
        |index| (Some(index), true, sorted_ids(&listing["brokers"]), sorted_ids(&listing["brokers"]));
    expect_eq("partitions", partitions.iter().map(placed).collect::<Vec<_>>(), [0, 1, 2].map(everywhere))
}
