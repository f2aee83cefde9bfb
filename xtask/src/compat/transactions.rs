//! Transactional producers, and what consumers and `tidelog lag` make of their records.

use std::ops::Range;

use anyhow::{Result, ensure};
use serde_json::json;
use xtask::broker::Kind;

use super::Test;
use super::clients::{Client, Library, TRANSACTIONAL};
use super::driver::Driver;
use super::expect::{PATIENCE, eventually, expect_contains, expect_eq};
use super::record::numbered;
use super::replay::scene::Scene;
use super::world::{World, unique};

pub fn tests(against: Kind) -> Vec<Test> {
    let mut tests = Vec::new();
    for client in TRANSACTIONAL {
        let name = |story: &str| format!("{client}/transactions/{story}");
        tests.push(Test::new(name("commit-and-abort"), move |world| commit_and_abort(world, client)));
        tests.push(Test::new(name("fencing"), move |world| fencing(world, client)));
    }
    if against == Kind::Tidelog {
        tests.push(Test::new("lag/transactions", lag).crowded());
    }
    tests
}

impl Driver {
    /// Fences whoever has this id. No transaction times out while a test waits.
    pub fn init_transactions(&mut self, id: &str) -> Result<()> {
        self.tell("init_transactions", json!({"id": id, "timeout_ms": 2 * PATIENCE.as_millis() as u64}))
    }

    /// Stores records with these numbers in partition 0, and leaves the transaction open.
    pub fn begin(&mut self, topic: &str, numbers: Range<i64>) -> Result<()> {
        self.tell("begin", json!({"topic": topic, "records": numbered(numbers)}))
    }

    pub fn end(&mut self, commit: bool) -> Result<()> {
        self.tell("end", json!({"commit": commit}))
    }

    pub fn expect_fenced(&mut self) -> Result<()> {
        let error = self.refusal("end", json!({"commit": true}))?;
        expect_contains("a fenced producer's commit", &error.to_lowercase(), "fenced")
    }

    /// Kafka writes markers after the producer has its answer, so this waits for them.
    pub fn await_visible(&mut self, topic: &str, isolation: &str, offsets: &[i64]) -> Result<()> {
        eventually(|| {
            let read = Vec::from_iter(self.scan(topic, 0, isolation)?.iter().map(|record| record.offset));
            expect_eq(&format!("the offsets that {isolation} gives"), &read[..], offsets)
        })
    }
}

fn commit_and_abort(world: &World, client: Client) -> Result<()> {
    let (mut fixture, mut driver) = (world.fixture()?, world.driver(client)?);
    let topic = &fixture.topic(1)?;
    driver.init_transactions(&unique("producer"))?;
    driver.begin(topic, 0..2)?;
    driver.end(true)?;
    driver.begin(topic, 3..5)?;
    driver.end(false)?;
    driver.begin(topic, 6..8)?;
    // An open transaction holds back even the plain records behind it.
    fixture.append(topic, &numbered(8..9))?;
    driver.await_visible(topic, "read_uncommitted", &[0, 1, 3, 4, 6, 7, 8])?;
    driver.await_visible(topic, "read_committed", &[0, 1])?;
    driver.end(true)?;
    driver.await_visible(topic, "read_committed", &[0, 1, 6, 7, 8])?;
    fixture.await_range(topic, 0, 0..10)
}

fn fencing(world: &World, client: Client) -> Result<()> {
    let (topic, id) = (&world.fixture()?.topic(1)?, unique("producer"));
    let (mut zombie, mut successor) = (world.driver(client)?, world.driver(client)?);
    zombie.init_transactions(&id)?;
    zombie.begin(topic, 0..2)?;
    successor.init_transactions(&id)?;
    successor.begin(topic, 3..5)?;
    zombie.expect_fenced()?;
    successor.end(true)?;
    successor.await_visible(topic, "read_committed", &[3, 4])
}

fn lag(world: &World) -> Result<()> {
    let (mut fixture, client) = (world.fixture()?, Library::ConfluentKafka.current());
    let (scene, mut producer, id) =
        (Scene::new(world, &mut fixture, 1)?, world.driver(client)?, unique("producer"));
    let await_figures = |status: Option<&str>, lag: i64, backlog: i64| {
        eventually(|| {
            let group = scene.json("lag GROUP")?["groups"][0].take();
            let has_status = status.is_none_or(|status| group["status"] == status);
            ensure!(has_status && group["lag"] == lag && group["backlog"] == backlog, "the group is {group}");
            Ok(group)
        })
    };
    producer.init_transactions(&id)?;
    for (numbers, commit) in [(0..3, true), (4..6, false), (7..9, true)] {
        producer.begin(&scene.topic, numbers)?;
        producer.end(commit)?;
    }
    fixture.commit(&scene.group, &scene.topic, 0, 0)?;
    await_figures(None, 10, 5)?;

    // librdkafka reads only what is committed, and commits the offset after the last record: the marker's.
    let mut member = world.join(client, scene.subscription())?;
    expect_eq("the offsets read", member.offsets(5)?, [0, 1, 2, 7, 8])?;
    await_figures(Some("ok"), 1, 0)?;

    producer.begin(&scene.topic, 10..12)?;
    let blocked = await_figures(Some("blocked"), 3, 2)?;
    expect_contains("the reason", blocked["reason"].as_str().unwrap_or_default(), &id)?;
    producer.end(true)?;
    expect_eq("the offsets read", member.offsets(7)?, [0, 1, 2, 7, 8, 10, 11])?;
    await_figures(Some("ok"), 1, 0)?;
    scene.expect_no_skips("after markers and aborted records")
}
