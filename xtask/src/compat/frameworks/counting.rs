//! Stateful pipelines that count words exactly once, although they and a broker are killed.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::json;
use xtask::broker::Kind;

use super::SESSION_MS;
use crate::compat::command::Finished;
use crate::compat::driver::{Driver, Producer};
use crate::compat::expect::{eventually, expect_eq, expect_same};
use crate::compat::fixture::Fixture;
use crate::compat::record::{Record, numbered};
use crate::compat::replay::scene::Scene;
use crate::compat::world::World;

const PARTITIONS: i32 = 3;
/// The application's first life hangs once it has sent this word's count.
const FATAL_WORD: &str = "fatal";

/// Each word, with every count that was written for it.
type Counts = BTreeMap<String, Vec<String>>;

struct Pipeline<'a> {
    scene: Scene<'a>,
    fixture: Fixture,
    witness: Driver,
    output: String,
    expected: Counts,
}

impl<'a> Pipeline<'a> {
    fn new(world: &'a World) -> Result<Pipeline<'a>> {
        let mut fixture = world.fixture()?;
        let (scene, output) = (Scene::new(world, &mut fixture, PARTITIONS)?, fixture.topic(1)?);
        Ok(Pipeline { scene, fixture, witness: world.witness()?, output, expected: Counts::new() })
    }

    fn start(&self, app: &mut Driver, hang_on: Option<&str>) -> Result<()> {
        let Scene { topic, group, home, .. } = &self.scene;
        let request = json!({
            "input": topic, "output": self.output, "group": group, "state": home.path().join("state"),
            "session_ms": SESSION_MS, "hang_on": hang_on,
        });
        app.tell("count", request)
    }

    fn feed(&mut self, words: impl IntoIterator<Item = String>) -> Result<()> {
        let mut records = Vec::new();
        for (word, index) in words.into_iter().zip(0..) {
            let counts = self.expected.entry(word.clone()).or_default();
            counts.push((counts.len() + 1).to_string());
            records.push(Record {
                partition: index % PARTITIONS,
                value: Some(word),
                ..numbered(0..1).remove(0)
            });
        }
        let producer = Producer { idempotent: true, ..Producer::PLAIN };
        self.fixture.0.produce(&self.scene.topic, producer, &records).map(drop)
    }

    fn feed_some(&mut self) -> Result<()> {
        self.feed((0..300).map(|number| format!("word-{}", number % 7)))
    }

    fn counts(&mut self, isolation: &str) -> Result<Counts> {
        let mut counts = Counts::new();
        for record in self.witness.scan(&self.output, 0, isolation)? {
            counts.entry(record.key.unwrap_or_default()).or_default().extend(record.value);
        }
        Ok(counts)
    }

    /// Each word's committed counts must be 1, 2, 3 and so on, up to how often it was fed.
    fn expect_exact(&mut self, app: &Driver, when: &str) -> Result<()> {
        app.eventually(|| {
            let counts = self.counts("read_committed")?;
            expect_eq(when, Vec::from_iter(counts.keys()), Vec::from_iter(self.expected.keys()))?;
            counts
                .iter()
                .try_for_each(|(word, it)| expect_same(&format!("{when}, {word}"), it, &self.expected[word]))
        })
    }

    /// Gives the application's second life. Whichever `node` is killed, it leads some of the input.
    fn survive_kills(
        &mut self,
        name: &str,
        node: i32,
        command: impl Fn() -> Result<Command>,
    ) -> Result<Driver> {
        let world = self.scene.world;
        let spawn = || {
            let mut command = command()?;
            command.arg(world.all_addresses());
            Driver::spawn(name.to_owned(), command)
        };
        let mut app = spawn()?;
        self.start(&mut app, Some(FATAL_WORD))?;
        self.feed_some()?;
        self.expect_exact(&app, "the first counts")?;

        self.feed_some()?;
        world.without_node(node, || {
            self.feed_some()?;
            self.expect_exact(&app, "the counts with a broker down")
        })?;

        self.feed([FATAL_WORD.to_owned()])?;
        eventually(|| {
            ensure!(self.counts("read_uncommitted")?.contains_key(FATAL_WORD), "the last count is not sent");
            Ok(())
        })?;
        drop(app);
        ensure!(!self.counts("read_committed")?.contains_key(FATAL_WORD), "an open transaction can be read");

        self.feed_some()?;
        if world.kind == Kind::Tidelog {
            // Quix stops if a leader moves while it starts. Kafka moves none back before the test ends.
            self.scene.await_preferred_leaders()?;
        }
        let mut app = spawn()?;
        self.start(&mut app, None)?;
        self.expect_exact(&app, "the counts after the application was killed")?;
        let sent = self.counts("read_uncommitted")?;
        ensure!(sent[FATAL_WORD].len() > 1, "the kill aborted nothing: {sent:?}");
        if world.kind == Kind::Tidelog {
            // Quix's group has its changelogs assigned, commits none, and seeks past what is in its state directory.
            let mut skips = self.scene.skips()?;
            skips.retain(|skip| !skip.topic.starts_with("changelog__"));
            ensure!(skips.is_empty(), "after the kills, the ledger holds {skips:?}");
        }
        Ok(app)
    }
}

pub fn quix_streams(world: &World) -> Result<()> {
    let mut pipeline = Pipeline::new(world)?;
    // librdkafka's `send_offsets_to_transaction` hangs once the group's coordinator has left the metadata.
    let other = pipeline.scene.coordinator()? % 3 + 1;
    pipeline.survive_kills("Quix Streams", other, || world.programs.quix_command()).map(drop)
}

pub fn kafka_streams(world: &World) -> Result<()> {
    let mut pipeline = Pipeline::new(world)?;
    let coordinator = pipeline.scene.coordinator()?;
    let mut app = pipeline
        .survive_kills("Kafka Streams", coordinator, || world.programs.framework_command("StreamsCount"))?;
    app.tell("stop", json!({}))?;

    let (Scene { topic, group, .. }, fixture) = (&pipeline.scene, &mut pipeline.fixture);
    let internal_topics = |fixture: &mut Fixture| -> Result<usize> {
        let topics: Vec<String> = fixture.0.ask("list_topics", json!({}))?;
        Ok(topics.iter().filter(|name| name.starts_with(group)).count())
    };
    expect_eq("the changelog and the repartition topic", internal_topics(fixture)?, 2)?;
    // A closed application stays in its group, so the tool has to remove it.
    let line = format!(
        "--bootstrap-server {} --application-id {group} --input-topics {topic} --force",
        world.bootstrap
    );
    let arguments = Vec::from_iter(line.split(' '));
    let request =
        json!({"class": "org.apache.kafka.tools.StreamsResetter", "arguments": arguments, "stdin": ""});
    app.ask::<Finished>("tool", request)?.success()?;
    (0..PARTITIONS).try_for_each(|index| fixture.await_commit(group, topic, index, 0))?;
    eventually(|| expect_eq("internal topics after the reset", internal_topics(fixture)?, 0))?;

    pipeline.output = pipeline.fixture.topic(1)?;
    pipeline.start(&mut app, None)?;
    pipeline.expect_exact(&app, "the counts after the reset")
}
