//! Records reach the log as they were sent, and come back the same.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::compat::clients::Client;
use crate::compat::driver::Producer;
use crate::compat::expect::{expect_eq, expect_same};
use crate::compat::fixture::places;
use crate::compat::record::{numbered, varied};
use crate::compat::world::{World, unique};

pub fn every_codec_both_ways(world: &World, client: Client) -> Result<()> {
    let (mut fixture, mut driver) = (world.fixture()?, world.driver(client)?);
    for &codec in client.codecs() {
        let topic = fixture.topic(1)?;
        let records = varied(0..120);
        let (ours, theirs) = records.split_at(60);
        let mut check = || {
            let acknowledged = driver.produce(&topic, Producer { codec, ..Producer::PLAIN }, ours)?;
            expect_same("acknowledgements", &acknowledged, &places(ours))?;
            // A client that mistrusts the broker's versions stops compressing, and tells nobody.
            let batches = fixture.0.expect_records(&topic, ours)?;
            ensure!(batches.iter().any(|batch| batch.codec == codec), "no batch is stored with that codec");

            fixture.append_compressed(&topic, codec, theirs)?;
            driver.expect_records(&topic, &records)
        };
        check().with_context(|| format!("codec {codec}"))?;
    }
    Ok(())
}

pub fn each_acks_to_a_new_topic(world: &World, client: Client) -> Result<()> {
    let (mut fixture, mut driver) = (world.fixture()?, world.driver(client)?);
    for acks in ["0", "1", "all"] {
        // A client can hear of a new topic before its leader does, and with no reply it never sends again.
        let may_outrun_leader = acks == "0" && world.nodes().len() > 1;
        let topic = if may_outrun_leader { fixture.topic(1)? } else { unique("absent") };
        let records = numbered(0..5);
        let producer = Producer { acks, ..Producer::PLAIN };
        let mut check = || {
            let acknowledged = driver.produce(&topic, producer, &records)?;
            if acks == "0" {
                // With no reply, each client makes up its own offsets.
                expect_eq(
                    "partitions",
                    acknowledged.iter().map(|place| place.0).collect::<Vec<_>>(),
                    [0; 5],
                )?;
            } else {
                expect_same("acknowledgements", &acknowledged, &places(&records))?;
            }
            fixture.await_range(&topic, 0, 0..5)?;
            fixture.0.expect_records(&topic, &records)
        };
        check().with_context(|| format!("acks={acks}"))?;
    }
    Ok(())
}

pub fn idempotent_stream_keeps_its_order(world: &World, client: Client) -> Result<()> {
    let (mut fixture, mut driver) = (world.fixture()?, world.driver(client)?);
    let topic = fixture.topic(3)?;
    let mut records = numbered(0..1500);
    for record in &mut records {
        (record.partition, record.offset) = ((record.offset % 3) as i32, record.offset / 3);
        // Large enough for most clients to need several batches for each partition.
        record.headers.push(("padding".into(), "x".repeat(400)));
    }
    let acknowledged = driver.produce(&topic, Producer { idempotent: true, ..Producer::PLAIN }, &records)?;
    expect_same("acknowledgements", &acknowledged, &places(&records))?;

    for partition in 0..3 {
        let sent: Vec<_> = records.iter().filter(|record| record.partition == partition).cloned().collect();
        let batches = fixture.0.expect_records(&topic, &sent)?;
        ensure!(batches.iter().all(|batch| batch.producer_id >= 0), "a batch has no producer id");
        expect_eq("the log's offsets", fixture.range(&topic, partition)?, 0..500)?;
    }
    Ok(())
}

pub fn too_large_a_record_is_refused(world: &World, client: Client) -> Result<()> {
    let (mut fixture, mut driver) = (world.fixture()?, world.driver(client)?);
    let topic = fixture.topic_with(1, json!({"max.message.bytes": "1000"}))?;
    let mut records = numbered(0..1);
    records[0].value = Some("x".repeat(2000));

    let request =
        json!({"topic": topic, "codec": "none", "acks": "all", "idempotent": false, "records": records});
    let error = driver.refusal("produce", request)?;
    ensure!(error.to_lowercase().contains("large"), "refused for another reason: {error}");
    expect_eq("the next record", driver.produce(&topic, Producer::PLAIN, &numbered(0..1))?, [(0, 0)])
}
