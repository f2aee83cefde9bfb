//! Fetch without a session: positions, limits, errors and waiting.

use std::time::{Duration, Instant};

use anyhow::Result;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{ApiKey, FetchRequest};

use super::setup::{TIMEOUT_MS, Topic};
use super::{Scenario, lookups, text, topics};
use crate::diff::batch::Batch;
use crate::diff::codec::Codec;
use crate::diff::session::Session;

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("fetch waits", ApiKey::Fetch, waits),
    Scenario::new("fetch positions", ApiKey::Fetch, positions),
    Scenario::new("fetch limits", ApiKey::Fetch, limits),
    Scenario::new("fetch epochs", ApiKey::Fetch, epochs).since(9),
];

const MEGABYTE: i32 = 1 << 20;

fn positions(s: &mut Session) -> Result<()> {
    let (topic, unknown) = (s.topic("t", 3, &[])?, Topic::unknown(s));
    for partition in [0, 0, 0, 1, 1, 1] {
        s.append(&topic, partition, &Batch::of(3))?;
    }
    s.quietly(0, &lookups::delete_request(&topic, 1, 4))?;
    for (partition, label) in [(0, "whole"), (1, "trimmed"), (2, "empty")] {
        for offset in [0, 1, 3, 4, 8, 9, 10, -1, -2, i64::MAX] {
            let isolation = s.rng.i8(0..2);
            let fetch = request(&topic, vec![at(partition, offset)]).with_isolation_level(isolation);
            s.call(format!("{label} log from {offset}"), &fetch)?;
        }
    }
    let from_start = request(&topic, vec![at(0, 0)]);
    let nameless = Topic { name: String::new(), id: uuid::Uuid::nil() };
    let cases = [
        ("unknown topic", request(&unknown, vec![at(0, 0), at(1, 0)])),
        ("unknown partitions", request(&topic, vec![at(3, 0), at(0, 6), at(-1, 0)])),
        ("unknown partition, committed", request(&topic, vec![at(3, 0)]).with_isolation_level(1)),
        ("nameless topic", request(&nameless, vec![at(0, 0)])),
        ("no partitions", request(&topic, vec![])),
        ("no topics", from_start.clone().with_topics(vec![])),
        ("a partition twice", request(&topic, vec![at(0, 0), at(0, 6)])),
        (
            "a topic twice",
            from_start.clone().with_topics(vec![of(&topic, vec![at(0, 6)]), of(&topic, vec![at(1, 6)])]),
        ),
        ("unknown isolation", from_start.clone().with_isolation_level(2)),
        ("from a rack", from_start.clone().with_rack_id(text("rack"))),
        ("negative wait", from_start.with_max_wait_ms(-1).with_min_bytes(-1)),
    ];
    for (label, fetch) in cases {
        s.check(label, &fetch)?;
    }
    for (label, configs) in [("zstd batch", &[][..]), ("zstd topic", &[("compression.type", "zstd")])] {
        s.part(label, |s| {
            let topic = s.topic("t", 1, configs)?;
            s.append(&topic, 0, &Batch::of(2).compressed(Codec::Zstd))?;
            s.call("", &request(&topic, vec![at(0, 0)])).map(drop)
        });
    }
    s.part("re-created topic", |s| {
        let old = s.topic("t", 1, &[])?;
        s.append(&old, 0, &Batch::of(2))?;
        topics::delete(s, &old)?;
        s.call("while deleted", &request(&old, vec![at(0, 0)]))?;
        let new = s.topic("t", 1, &[])?;
        s.append(&new, 0, &Batch::of(1))?;
        s.call("as the old one", &request(&old, vec![at(0, 0)])).map(drop)
    });
    Ok(())
}

fn limits(s: &mut Session) -> Result<()> {
    let topic = s.topic("t", 4, &[])?;
    let mut sizes = vec![0, 1, -1, MEGABYTE];
    for partition in 0..3 {
        let mut total = 0;
        for _ in 0..4 {
            let batch = Batch::with_value_bytes(s.rng.usize(10..600));
            s.append(&topic, partition, &batch)?;
            total += batch.encode().len() as i32;
            sizes.extend([total - 1, total, total + 1]);
        }
    }
    for _ in 0..40 {
        let mut partitions: Vec<_> = (0..4).collect();
        s.rng.shuffle(&mut partitions);
        let partitions = partitions.into_iter().map(|partition| {
            let offset = if partition == 3 { 0 } else { s.pick(&[0, 0, 0, 2, 4]) };
            at(partition, offset).with_partition_max_bytes(s.pick(&sizes).max(0))
        });
        let fetch = request(&topic, partitions.collect());
        s.call("limit on each", &fetch)?;
        let whole = s.pick(&sizes);
        s.call("limit on the whole", &fetch.with_max_bytes(whole))?;
    }
    s.check("negative limit", &request(&topic, vec![at(0, 0).with_partition_max_bytes(-1)])).map(drop)
}

fn epochs(s: &mut Session) -> Result<()> {
    let topic = s.topic("t", 2, &[])?;
    s.append(&topic, 0, &Batch::of(3))?;
    for partition in [0, 1] {
        for epoch in [0, 1, -2] {
            let fetch = request(&topic, vec![at(partition, 0).with_current_leader_epoch(epoch)]);
            s.call(format!("leader epoch {epoch}"), &fetch)?;
        }
        if s.version(ApiKey::Fetch) >= 12 {
            for (epoch, offset) in [(0, 0), (0, 3), (0, 4), (1, 0), (1, 3)] {
                let fetch = request(&topic, vec![at(partition, offset).with_last_fetched_epoch(epoch)]);
                s.call(format!("last read epoch {epoch} up to {offset} of partition {partition}"), &fetch)?;
            }
        }
    }
    Ok(())
}

fn waits(s: &mut Session) -> Result<()> {
    let parked = |topic: &Topic, partitions, min_bytes| {
        request(topic, partitions).with_min_bytes(min_bytes).with_max_wait_ms(TIMEOUT_MS)
    };
    s.part("until enough arrives", |s| {
        let topic = s.topic("t", 2, &[])?;
        let mut fetch = s.start("fetch", &parked(&topic, vec![at(0, 0), at(1, 0)], 500))?;
        for (partition, bytes) in [(0, 200), (1, 200)] {
            s.glance(&mut fetch);
            s.append(&topic, partition, &Batch::with_value_bytes(bytes))?;
        }
        promptly(s, |s| s.finish(fetch).map(drop))
    });
    s.part("until the time is up", |s| {
        let topic = s.topic("t", 1, &[])?;
        s.append(&topic, 0, &Batch::of(1))?;
        let started = Instant::now();
        s.call("fetch", &parked(&topic, vec![at(0, 0)], MEGABYTE).with_max_wait_ms(300))?;
        s.note("waited", started.elapsed() >= Duration::from_millis(290));
        Ok(())
    });
    s.part("not at all", |s| {
        let topic = s.topic("t", 2, &[])?;
        for (label, partitions, min_bytes) in [
            ("for no bytes", vec![at(0, 0)], 0),
            ("out of range", vec![at(0, 0), at(1, 5)], 1),
            ("unknown partition", vec![at(0, 0), at(7, 0)], 1),
            ("no partitions", vec![], 1),
        ] {
            let fetch = parked(&topic, partitions, min_bytes).with_max_wait_ms(TIMEOUT_MS / 2);
            let mut pending = s.start(label, &fetch)?;
            s.glance(&mut pending);
        }
        Ok(())
    });
    s.part("until the topic is deleted", |s| {
        let topic = s.topic("t", 1, &[])?;
        let mut fetch = s.start("fetch", &parked(&topic, vec![at(0, 0)], 1))?;
        s.glance(&mut fetch);
        topics::delete(s, &topic)?;
        promptly(s, |s| s.finish(fetch).map(drop))
    });
    Ok(())
}

/// Tells a fetch that was woken from one that ran out of time and found the same records.
fn promptly(s: &mut Session, wait: impl FnOnce(&mut Session) -> Result<()>) -> Result<()> {
    let started = Instant::now();
    wait(s)?;
    s.note("woken", started.elapsed() < Duration::from_millis(TIMEOUT_MS as u64 / 3));
    Ok(())
}

/// Compares all that a partition holds.
pub fn read_back(s: &mut Session, topic: &Topic, partition: i32) -> Result<()> {
    // Older versions may not carry zstd.
    s.at_least(ApiKey::Fetch, 10);
    s.call("read back", &request(topic, vec![at(partition, 0)])).map(drop)
}

pub fn at(partition: i32, offset: i64) -> FetchPartition {
    FetchPartition::default()
        .with_partition(partition)
        .with_fetch_offset(offset)
        .with_partition_max_bytes(MEGABYTE)
}

pub fn of(topic: &Topic, partitions: Vec<FetchPartition>) -> FetchTopic {
    FetchTopic::default().with_topic(text(&topic.name)).with_topic_id(topic.id).with_partitions(partitions)
}

pub fn request(topic: &Topic, partitions: Vec<FetchPartition>) -> FetchRequest {
    FetchRequest::default().with_topics(vec![of(topic, partitions)])
}
