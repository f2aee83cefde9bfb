//! Kafka's consumer-groups tool and `tidelog groups`: given the same command line, both must print the
//! same table and have the same effect.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::Tools;
use crate::compat::clients::Library;
use crate::compat::command::{Finished, finish};
use crate::compat::expect::{eventually, expect_contains, expect_eq};
use crate::compat::fixture::Fixture;
use crate::compat::member::Subscription;
use crate::compat::record::{Record, around_a_day_old};
use crate::compat::scenarios::expect_start_at_end;
use crate::compat::world::{World, unique};

#[derive(Clone, Copy, Debug)]
enum Tool {
    Kafka,
    Tidelog,
}

const BOTH: [Tool; 2] = [Tool::Kafka, Tool::Tidelog];

/// A group that has committed 950 of 1,000 records, of which 600 and later are under a day old.
struct Scene<'a> {
    world: &'a World,
    tools: Tools,
    fixture: Fixture,
    topic: String,
    group: String,
    records: Vec<Record>,
}

impl<'a> Scene<'a> {
    fn new(world: &'a World) -> Result<Scene<'a>> {
        let (tools, mut fixture) = (Tools::start(world)?, world.fixture()?);
        let (topic, records) = (fixture.topic(1)?, around_a_day_old(0..1000, 600));
        fixture.append(&topic, &records)?;
        let mut scene = Scene { world, tools, fixture, topic, group: unique("group"), records };
        scene.commit_950()?;
        Ok(scene)
    }

    fn commit_950(&mut self) -> Result<()> {
        self.fixture.commit(&self.group, &self.topic, 0, 950)
    }

    fn committed(&mut self) -> Result<Option<i64>> {
        self.fixture.committed(&self.group, &self.topic, 0)
    }

    fn attempt(&mut self, tool: Tool, arguments: &str) -> Result<Finished> {
        match tool {
            Tool::Kafka => self.tools.attempt("consumer.group.ConsumerGroupCommand", arguments, ""),
            Tool::Tidelog => {
                let mut command = Command::new(&self.world.programs.tidelog);
                command.args(["groups", "--bootstrap-server", &self.world.bootstrap]);
                finish(command.args(arguments.split_whitespace()), "")
            }
        }
    }

    /// The header and this group's rows, with single spaces between the columns.
    fn table(&mut self, tool: Tool, arguments: &str) -> Result<Vec<String>> {
        let printed =
            self.attempt(tool, arguments)?.success().with_context(|| format!("{tool:?}: {arguments}"))?;
        let rows = printed.lines().filter(|line| line.starts_with("GROUP") || line.starts_with(&self.group));
        Ok(rows.map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect())
    }

    /// The last row of the table that both tools print.
    fn agreed_row(&mut self, arguments: &str) -> Result<String> {
        let mut kafkas = self.table(Tool::Kafka, arguments)?;
        expect_eq(&format!("tidelog groups {arguments}"), &self.table(Tool::Tidelog, arguments)?, &kafkas)?;
        kafkas.pop().with_context(|| format!("{arguments} printed no table"))
    }
}

pub fn describe(world: &World) -> Result<()> {
    let mut scene = Scene::new(world)?;
    let (group, topic) = (scene.group.clone(), scene.topic.clone());
    let describe = format!("--describe --group {group}");

    expect_eq("--describe", scene.agreed_row(&describe)?, format!("{group} {topic} 0 950 1000 50 - - -"))?;
    expect_contains("--state", &scene.agreed_row(&format!("{describe} --state"))?, "Empty 0")?;
    expect_eq("--list", &scene.agreed_row("--list")?, &group)?;

    let subscription = Subscription { commit: "none", ..Subscription::new(&topic, &group) };
    let mut member = world.join(Library::FranzGo.current(), subscription)?;
    member.offsets(50)?;
    expect_contains("--describe", &scene.agreed_row(&describe)?, &format!("{topic} 0 950 1000 50 kgo-"))?;
    expect_contains("--state", &scene.agreed_row(&format!("{describe} --state"))?, "range Stable 1")?;
    expect_contains("--members", &scene.agreed_row(&format!("{describe} --members"))?, "/127.0.0.1 kgo 1")?;
    expect_contains("--verbose", &scene.agreed_row(&format!("{describe} --members --verbose"))?, &topic)?;
    expect_eq("--list --state", scene.agreed_row("--list --state stable")?, format!("{group} Stable"))?;

    for change in ["--reset-offsets --all-topics --to-earliest --execute", "--delete"] {
        let arguments = format!("--group {group} {change}");
        // Kafka's tool exits with 0 whatever happened.
        scene.attempt(Tool::Kafka, &arguments)?;
        ensure!(
            scene.attempt(Tool::Tidelog, &arguments)?.status != 0,
            "{change} succeeded on a running group"
        );
        expect_eq(&format!("the commit after {change} on a running group"), scene.committed()?, Some(950))?;
    }
    Ok(())
}

pub fn describe_while_changing_protocol(world: &World) -> Result<()> {
    let mut scene = Scene::new(world)?;
    let (group, topic) = (scene.group.clone(), scene.topic.clone());
    let subscription = Subscription { commit: "none", ..Subscription::new(&topic, &group) };
    let mut new = world.join(Library::FranzGo.with_new_groups(), subscription)?;
    new.offsets(50)?;
    let _old = world.join(Library::FranzGo.current(), subscription)?;
    let describe = format!("--describe --group {group}");
    eventually(|| {
        let state = scene.table(Tool::Tidelog, &format!("{describe} --state"))?.concat();
        expect_contains("--state", &state, "uniform Stable 2")
    })?;
    expect_eq("--list --type", scene.agreed_row("--list --type consumer")?, format!("{group} Consumer"))?;
    for view in ["", "--state --verbose", "--members --verbose"] {
        let arguments = format!("{describe} {view}");
        let mut rows = |tool| scene.table(tool, &arguments).map(BTreeSet::from_iter);
        expect_eq(&format!("tidelog groups {arguments}"), rows(Tool::Tidelog)?, rows(Tool::Kafka)?)?;
    }
    Ok(())
}

pub fn reset_offsets(world: &World) -> Result<()> {
    let mut scene = Scene::new(world)?;
    let (group, topic) = (scene.group.clone(), scene.topic.clone());
    let datetime =
        Timestamp::from_millisecond(scene.records[300].timestamp)?.strftime("%Y-%m-%dT%H:%M:%S%.3f");
    let targets = [
        ("--to-offset 100", 100),
        ("--to-offset 5000", 1000),
        ("--to-earliest", 0),
        ("--to-latest", 1000),
        ("--shift-by -10", 940),
        ("--by-duration P1D", 600),
        (&format!("--to-datetime {datetime}"), 300),
    ];
    for (target, offset) in targets {
        let reset = format!("--reset-offsets --group {group} --topic {topic} {target}");
        let row = format!("{group} {topic} 0 {offset}");
        expect_eq(target, &scene.agreed_row(&format!("{reset} --dry-run"))?, &row)?;
        expect_eq(&format!("the commit after a dry run of {target}"), scene.committed()?, Some(950))?;
        for tool in BOTH {
            expect_eq(
                &format!("{tool:?}: {target}"),
                scene.table(tool, &format!("{reset} --execute"))?.last(),
                Some(&row),
            )?;
            expect_eq(&format!("{tool:?}: the commit after {target}"), scene.committed()?, Some(offset))?;
            scene.commit_950()?;
        }
    }

    // A plan that either tool exports, the other carries out.
    for [exporter, importer] in [BOTH, [Tool::Tidelog, Tool::Kafka]] {
        let export =
            format!("--reset-offsets --group {group} --all-topics --to-offset 77 --dry-run --export");
        let plan = tempfile::NamedTempFile::new()?;
        std::fs::write(&plan, scene.attempt(exporter, &export)?.success()?.trim())?;
        scene.table(
            importer,
            &format!("--reset-offsets --group {group} --from-file {} --execute", plan.path().display()),
        )?;
        expect_eq(&format!("the commit after {exporter:?}'s plan"), scene.committed()?, Some(77))?;
        scene.commit_950()?;
    }
    Ok(())
}

pub fn delete(world: &World) -> Result<()> {
    let mut scene = Scene::new(world)?;
    let (group, topic) = (scene.group.clone(), scene.topic.clone());
    let join = |reset| {
        world.join(
            Library::KafkaPython3.current(),
            Subscription { reset, commit: "none", ..Subscription::new(&topic, &group) },
        )
    };
    for tool in BOTH {
        scene.table(tool, &format!("--delete-offsets --group {group} --topic {topic}"))?;
        expect_eq(&format!("{tool:?}: the commit after --delete-offsets"), scene.committed()?, None)?;

        for reset in ["earliest", "latest"] {
            scene.commit_950()?;
            scene.table(tool, &format!("--delete --group {group}"))?;
            expect_eq(&format!("{tool:?}: --list after --delete"), scene.table(tool, "--list")?.len(), 0)?;

            if reset == "earliest" {
                let mut member = join(reset)?;
                expect_eq(&format!("{tool:?}: the first offset after --delete"), member.offsets(1)?[0], 0)?;
                member.close()?;
            } else {
                expect_start_at_end(&mut scene.fixture, &topic, || join(reset))?.close()?;
            }
        }
        scene.commit_950()?;
    }
    Ok(())
}
