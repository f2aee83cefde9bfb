//! Kafka's tools read what the broker stores: its segment files, and the records of `__consumer_offsets`.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::broker::Kind;

use super::{Tools, json_lines};
use crate::compat::clients::Library;
use crate::compat::expect::{eventually, expect_contains, expect_eq, expect_same};
use crate::compat::fixture::Fixture;
use crate::compat::member::{Member, Subscription, wait_until};
use crate::compat::record::{Record, numbered};
use crate::compat::world::World;

const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// The segment files of all of a topic's partitions, in order.
fn segments(world: &World, topic: &str) -> Result<Vec<PathBuf>> {
    let logs = world.logs_dir();
    let mut files = Vec::new();
    for partition in fs::read_dir(&logs)? {
        let partition = partition?;
        if partition.file_name().to_string_lossy().starts_with(&format!("{topic}-")) {
            for file in fs::read_dir(partition.path())? {
                files.push(file?.path());
            }
        }
    }
    files.retain(|file| file.extension().is_some_and(|extension| extension == "log"));
    files.sort();
    ensure!(!files.is_empty(), "{} holds no segment of {topic}", logs.display());
    Ok(files)
}

fn dump(tools: &mut Tools, files: &[PathBuf], option: &str) -> Result<String> {
    let files = files.iter().map(|file| file.to_string_lossy()).collect::<Vec<_>>().join(",");
    let printed = tools.invoke("DumpLogSegments", &["--files", &files, option], "")?.success()?;
    for complaint in ["isvalid: false", "invalid bytes", "Error at offset"] {
        let line = printed.lines().find(|line| line.contains(complaint));
        ensure!(line.is_none(), "DumpLogSegments complains: {}", line.unwrap_or_default());
    }
    expect_contains("the dump", &printed, "isvalid: true")?;
    Ok(printed)
}

/// The offset, key and value of each record in a dump.
fn dumped_records(dump: &str) -> Result<Vec<(i64, String, String)>> {
    let parse = |line: &str| {
        let (offset, rest) = line.split_once(' ')?;
        let (key, value) = rest.split_once(" key: ")?.1.split_once(" payload: ")?;
        Some((offset.parse().ok()?, key.to_owned(), value.to_owned()))
    };
    let lines = dump.lines().filter_map(|line| line.strip_prefix("| offset: "));
    lines.map(|line| parse(line).with_context(|| format!("cannot parse {line}"))).collect()
}

fn as_dumped(record: &Record) -> (i64, String, String) {
    (record.offset, record.key.clone().unwrap_or_default(), record.value.clone().unwrap_or_default())
}

/// Overwrites five keys until the first record is gone. Returns the topic and all that was sent.
fn compacted_topic(fixture: &mut Fixture) -> Result<(String, Vec<Record>)> {
    let settings =
        json!({"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0.01"});
    let topic = fixture.topic_with(1, settings)?;
    let mut sent = Vec::new();
    eventually(|| {
        let mut batch = numbered(sent.len() as i64..sent.len() as i64 + 10);
        // The last key of each batch stays unique, so that compaction must rewrite the batch, not drop it.
        for record in &mut batch[..9] {
            record.key = Some(format!("overwritten-{}", record.offset % 5));
        }
        fixture.append_compressed(&topic, "snappy", &batch)?;
        sent.extend(batch);
        let (first, _) = fixture.0.read(&topic, 0, 0, 1)?;
        ensure!(first[0].offset > 0, "the topic has not been compacted");
        Ok(())
    })?;
    Ok((topic, sent))
}

pub fn dump_segments(world: &World) -> Result<()> {
    let (mut tools, mut fixture) = (Tools::start(world)?, world.fixture()?);
    let codecs = ["none", "gzip", "snappy", "lz4", "zstd"];
    let (plain, records) = (fixture.topic(1)?, numbered(0..500));
    for (codec, batch) in codecs.iter().zip(records.chunks(100)) {
        fixture.append_compressed(&plain, codec, batch)?;
    }
    let (compacted, sent) = compacted_topic(&mut fixture)?;

    let printed = dump(&mut tools, &segments(world, &plain)?, "--print-data-log")?;
    expect_same(
        "dumped records",
        &dumped_records(&printed)?,
        &records.iter().map(as_dumped).collect::<Vec<_>>(),
    )?;
    for codec in codecs {
        expect_contains("the dump", &printed, &format!("compresscodec: {codec}"))?;
    }

    // A running broker could replace the compacted files under the tool.
    world.shut_down()?;
    let files = segments(world, &compacted)?;
    if world.kind == Kind::Tidelog {
        let has_generation = |file: &PathBuf| file.with_extension("").extension().is_some();
        ensure!(files.iter().any(has_generation), "no file's name has a generation: {files:?}");
    }
    let kept = dumped_records(&dump(&mut tools, &files, "--print-data-log")?)?;
    ensure!(kept.len() < sent.len(), "all {} records are still in {files:?}", sent.len());
    ensure!(kept.is_sorted_by(|earlier, later| earlier.0 < later.0), "offsets repeat or fall in {files:?}");
    for record in &kept {
        expect_eq("a compacted record", Some(record), sent.get(record.0 as usize).map(as_dumped).as_ref())?;
    }
    let latest: BTreeMap<_, _> = sent.iter().map(|record| (&record.key, as_dumped(record))).collect();
    for record in latest.values() {
        ensure!(kept.contains(record), "compaction lost the latest value of a key: {record:?}");
    }
    Ok(())
}

pub fn offsets_topic(world: &World) -> Result<()> {
    let (mut tools, mut fixture) = (Tools::start(world)?, world.fixture()?);
    let topic = fixture.filled_topic(3)?;
    let mut member = world.join(Library::FranzGo.current(), Subscription::new(&topic, "billing"))?;
    member.offsets(3)?;
    member.close()?;
    fixture.0.tell("delete_group", json!({"group": "billing"}))?;

    let ends = tools.run("GetOffsetShell", &format!("--topic {OFFSETS_TOPIC}"))?;
    let used: Vec<_> = ends.lines().filter(|line| !line.ends_with(":0")).collect();
    // "billing".hashCode() modulo 50: tools that read one partition count on Kafka's placement.
    let total = match used[..] {
        [only] => only.strip_prefix(&format!("{OFFSETS_TOPIC}:9:")),
        _ => None,
    };
    let total = total.with_context(|| format!("expected records in partition 9 alone, got {used:?}"))?;
    let mut format = |formatter: &str| -> Result<Vec<Value>> {
        let class = format!("org.apache.kafka.tools.consumer.{formatter}");
        // Naming the partition keeps the tool out of a group, whose records would join those it reads.
        let options = format!("--partition 9 --offset earliest --max-messages {total} --formatter {class}");
        let printed = tools.run("consumer.ConsoleConsumer", &format!("--topic {OFFSETS_TOPIC} {options}"))?;
        // The formatters print no line breaks.
        json_lines(&printed.replace("}{", "}\n{"))
    };

    let commits = format("OffsetsMessageFormatter")?;
    let key = json!({"group": "billing", "topic": topic, "partition": 0});
    ensure!(
        commits.iter().all(|commit| commit["key"]["data"] == key),
        "a commit has another key: {commits:?}"
    );
    let offsets: Vec<_> = commits.iter().map(|commit| commit["value"]["data"]["offset"].as_i64()).collect();
    expect_eq("three commits and a tombstone", offsets, [Some(1), Some(2), Some(3), None])?;

    let states = format("GroupMetadataMessageFormatter")?;
    let stable =
        states.iter().map(|state| &state["value"]["data"]).find(|state| state["members"][0].is_object());
    let stable = stable.with_context(|| format!("no record of the group with its member: {states:?}"))?;
    let summary = [&stable["protocolType"], &stable["protocol"], &stable["members"][0]["clientId"]];
    expect_eq("the group's record", summary, [&json!("consumer"), &json!("range"), &json!("kgo")])?;
    expect_eq("its leader", &stable["leader"], &stable["members"][0]["memberId"])?;
    ensure!(
        states.last().is_some_and(|state| state["value"].is_null()),
        "no tombstone for the group: {states:?}"
    );

    let decoded = dump(&mut tools, &segments(world, OFFSETS_TOPIC)?, "--offsets-decoder")?;
    expect_contains("--offsets-decoder", &decoded, r#""offset":3"#)
}

/// The group has a classic member and a new one, so that it writes every field.
pub fn consumer_group_records(world: &World) -> Result<()> {
    let (mut tools, mut fixture) = (Tools::start(world)?, world.fixture()?);
    let topic = fixture.topic(2)?;
    let mut members = Vec::new();
    for client in [Library::FranzGo.current(), Library::FranzGo.with_new_groups()] {
        members.push(world.join(client, Subscription::new(&topic, "billing"))?);
        let has_some = |members: &[&mut Member]| members.iter().all(|member| !member.owned.is_empty());
        wait_until(&mut Vec::from_iter(&mut members), "a partition each", has_some)?;
    }
    let decoded = dump(&mut tools, &segments(world, OFFSETS_TOPIC)?, "--offsets-decoder")?;
    ensure!(!decoded.contains("Error at offset"), "some records cannot be read:\n{decoded}");
    let subscription = format!(r#""subscribedTopicNames":["{topic}"]"#);
    let fields =
        [&subscription, r#""name":"range""#, r#""serverAssignor":"uniform""#, r#""assignmentEpochs":["#];
    fields.into_iter().try_for_each(|field| expect_contains("--offsets-decoder", &decoded, field))
}
