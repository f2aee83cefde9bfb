//! Where a consumer starts: at its commit, by `auto.offset.reset`, or where it seeks.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use xtask::clock::now_ms;
use xtask::process::wait_for;

use crate::compat::clients::Client;
use crate::compat::expect::{PATIENCE, expect_contains, expect_eq};
use crate::compat::fixture::Fixture;
use crate::compat::member::{Member, Subscription};
use crate::compat::record::{HOUR_MS, around_a_day_old, numbered};
use crate::compat::world::{World, unique};

/// The consumer has fetched all 20 records, but dealt with 7, when it and the broker die.
pub fn resumes_after_both_are_killed(world: &World, client: Client) -> Result<()> {
    world.with_own_broker(|world| {
        let mut fixture = world.fixture()?;
        let topic = fixture.filled_topic(20)?;
        // Each group is named after its way of committing. The dead members hold them up until they expire.
        let subscription =
            |commit| Subscription { commit, session_ms: 10_000, ..Subscription::new(&topic, commit) };
        let join_all = |limit| -> Result<Vec<Member>> {
            let modes = client.commit_modes().iter();
            modes.map(|commit| world.join(client, Subscription { limit, ..subscription(commit) })).collect()
        };

        let mut doomed = join_all(Some(7))?;
        for (member, mode) in doomed.iter_mut().zip(client.commit_modes()) {
            expect_eq(&format!("{mode}: before the kill"), member.offsets(7)?, Vec::from_iter(0..7))?;
            fixture.await_commit(mode, &topic, 0, 7).with_context(|| format!("{mode} commits"))?;
        }
        drop(doomed);
        world.crash_and_restart()?;

        for (mut member, mode) in join_all(None)?.into_iter().zip(client.commit_modes()) {
            expect_eq(&format!("{mode}: after the kill"), member.offsets(13)?, Vec::from_iter(7..20))?;
            fixture.await_commit(mode, &topic, 0, 20).with_context(|| format!("{mode} commits"))?;
        }
        Ok(())
    })
}

pub fn resumes_after_closing(world: &World, client: Client) -> Result<()> {
    let mut fixture = world.fixture()?;
    let (topic, group) = (fixture.filled_topic(20)?, unique("group"));
    let subscription = Subscription::new(&topic, &group);

    let mut first = world.join(client, Subscription { limit: Some(7), ..subscription })?;
    expect_eq("the first consumer's offsets", first.offsets(7)?, Vec::from_iter(0..7))?;
    first.close()?;
    expect_eq("the commit", fixture.committed(&group, &topic, 0)?, Some(7))?;

    let mut second = world.join(client, subscription)?;
    expect_eq("the second consumer's offsets", second.offsets(13)?, Vec::from_iter(7..20))?;
    second.close()
}

pub fn resets_without_a_commit(world: &World, client: Client) -> Result<()> {
    let mut fixture = world.fixture()?;
    let topic = fixture.filled_topic(10)?;
    let join =
        |reset| world.join(client, Subscription { reset, ..Subscription::new(&topic, &unique(reset)) });

    expect_eq("earliest", join("earliest")?.offsets(10)?, Vec::from_iter(0..10))?;
    if let Some([no_commit, _]) = client.errors_without_reset() {
        expect_contains("none", &join("none")?.error()?, no_commit)?;
    }
    expect_start_at_end(&mut fixture, &topic, || join("latest")).map(drop)
}

pub fn resets_after_retention(world: &World, client: Client) -> Result<()> {
    let mut fixture = world.fixture()?;
    let topic = fixture.topic(1)?;
    let group = |reset| format!("{topic}-{reset}");
    fixture.append(&topic, &around_a_day_old(0..10, 10))?;
    for reset in ["earliest", "latest", "none"] {
        fixture.commit(&group(reset), &topic, 0, 3)?;
    }
    fixture
        .0
        .tell("set_config", json!({"topic": topic, "key": "retention.ms", "value": HOUR_MS.to_string()}))?;
    fixture.await_range(&topic, 0, 10..10).context("retention")?;
    fixture.append(&topic, &numbered(10..15))?;
    let join = |reset| world.join(client, Subscription { reset, ..Subscription::new(&topic, &group(reset)) });

    expect_eq("earliest", join("earliest")?.offsets(5)?, Vec::from_iter(10..15))?;
    if let Some([_, out_of_range]) = client.errors_without_reset() {
        expect_contains("none", &join("none")?.error()?, out_of_range)?;
    }
    expect_start_at_end(&mut fixture, &topic, || join("latest")).map(drop)
}

/// Nothing tells when a consumer has found the end, so this keeps appending until it reads something.
pub fn expect_start_at_end(
    fixture: &mut Fixture,
    topic: &str,
    join: impl FnOnce() -> Result<Member>,
) -> Result<Member> {
    let old_end = fixture.range(topic, 0)?.end;
    let (mut member, mut end) = (join()?, old_end);
    let first = wait_for("a consumer at the end to read a new record", PATIENCE, || {
        fixture.append(topic, &numbered(end..end + 1))?;
        end += 1;
        std::thread::sleep(Duration::from_millis(100));
        member.catch_up()?;
        Ok(member.records.first().map(|record| record.offset))
    })?;
    ensure!(first >= old_end, "latest: read offset {first}, although the log ended at {old_end}");
    Ok(member)
}

pub fn seeks_to_a_time_and_an_offset(world: &World, client: Client) -> Result<()> {
    let (mut fixture, mut driver) = (world.fixture()?, world.driver(client)?);
    let topic = fixture.topic(1)?;
    let records = around_a_day_old(0..200, 137);
    // Each target lies inside a compressed batch.
    for batch in records.chunks(60) {
        fixture.append_compressed(&topic, "gzip", batch)?;
    }
    let at = |time| json!({"topic": topic, "partition": 0, "time": time});

    let a_day_ago: usize = driver.ask("offset_at", at(now_ms() - 24 * HOUR_MS))?;
    expect_eq("the offset 24 hours ago", a_day_ago, 137)?;
    driver.expect_records(&topic, &records[a_day_ago..])?;
    driver.expect_records(&topic, &records[100..110])?;

    let exact = records[42].timestamp;
    for (time, offset) in [(1, Some(0)), (exact, Some(42)), (exact + 1, Some(43)), (now_ms(), None)] {
        expect_eq(
            &format!("the offset at {time}"),
            driver.ask::<Option<i64>>("offset_at", at(time))?,
            offset,
        )?;
    }
    let range: (i64, i64) = driver.ask("offset_range", json!({"topic": topic, "partition": 0}))?;
    expect_eq("the log's offsets", range, (0, 200))
}
