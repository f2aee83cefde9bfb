//! A topic, a group, and the `tidelog` commands that act on them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::compat::command::{Finished, finish};
use crate::compat::expect::{eventually, expect_eq};
use crate::compat::fixture::Fixture;
use crate::compat::member::{Member, Subscription, wait_until};
use crate::compat::world::{World, unique};

/// The shortest that a broker allows by default, for members that are going to be killed.
pub const SHORT_SESSION_MS: u32 = 6000;

pub struct Scene<'a> {
    pub world: &'a World,
    pub topic: String,
    pub group: String,
    pub partitions: i32,
    /// For the files of commands and consumers.
    pub home: TempDir,
}

#[derive(Debug, Deserialize)]
pub struct Skip {
    pub topic: String,
    pub first: i64,
    pub last: i64,
    pub cause: String,
    pub certain: bool,
    pub recover_from: Option<i64>,
    pub recovered: bool,
}

impl<'a> Scene<'a> {
    pub fn new(world: &'a World, fixture: &mut Fixture, partitions: i32) -> Result<Scene<'a>> {
        Scene::with_settings(world, fixture, partitions, json!({}))
    }

    /// In a cluster, the group's coordinator is not the leader of partition 0.
    pub fn with_settings(
        world: &'a World,
        fixture: &mut Fixture,
        partitions: i32,
        settings: Value,
    ) -> Result<Scene<'a>> {
        let topic = fixture.topic_with(partitions, settings)?;
        let mut scene =
            Scene { world, topic, group: unique("group"), partitions, home: tempfile::tempdir()? };
        if world.nodes().len() > 1 {
            // This brings the topic of commits into being.
            eventually(|| fixture.committed(&scene.group, &scene.topic, 0))?;
            while scene.coordinator()? == scene.leaders(&scene.topic)?[0] {
                scene.group = unique("group");
            }
        }
        Ok(scene)
    }

    /// A group belongs to the partition of commits that Java's hash of its name picks.
    pub fn coordinator(&self) -> Result<i32> {
        let hash =
            self.group.bytes().fold(0i32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
        let leaders = self.leaders("__consumer_offsets")?;
        Ok(leaders[hash.checked_abs().unwrap_or(0) as usize % leaders.len()])
    }

    pub fn leaders(&self, topic: &str) -> Result<Vec<i32>> {
        eventually(|| {
            let described = self.json(&format!("topics describe {topic}"))?;
            let partitions = described["topics"][0]["partitions"].as_array().context("no partitions")?;
            partitions.iter().map(|partition| Ok(i32::deserialize(&partition["leader"])?)).collect()
        })
    }

    /// Waits until a node that has come back leads its partitions again, but for those of internal topics.
    pub fn await_preferred_leaders(&self) -> Result<()> {
        eventually(|| {
            let described = self.json("topics describe")?;
            for topic in described["topics"].as_array().context("no topics")? {
                for partition in topic["partitions"].as_array().context("no partitions")? {
                    let preferred = i32::deserialize(&partition["replicas"][0])?;
                    expect_eq("a partition's leader", i32::deserialize(&partition["leader"])?, preferred)?;
                }
            }
            Ok(())
        })
    }

    pub fn subscription(&self) -> Subscription<'_> {
        Subscription::new(&self.topic, &self.group)
    }

    /// `line` is split at spaces. `GROUP` and `TOPIC` in it stand for the scene's.
    pub fn attempt(&self, line: &str, stdin: &str) -> Result<Finished> {
        let line = line.replace("GROUP", &self.group).replace("TOPIC", &self.topic);
        let mut command = Command::new(&self.world.programs.tidelog);
        command.args(["-b", &self.world.all_addresses()]).args(line.split_whitespace());
        finish(command.current_dir(&self.home).env("XDG_STATE_HOME", self.home.path()), stdin)
    }

    pub fn json(&self, line: &str) -> Result<Value> {
        let printed = self.attempt(&format!("{line} --json"), "")?.success();
        Ok(serde_json::from_str(&printed.with_context(|| format!("tidelog {line}"))?)?)
    }

    /// Gives every partition records with these offsets.
    pub fn fill(&self, offsets: Range<i64>) -> Result<()> {
        let lines: String = offsets.map(|offset| format!("value-{offset}\n")).collect();
        (0..self.partitions).try_for_each(|index| {
            self.attempt(&format!("produce TOPIC --partition {index}"), &lines)?.success().map(drop)
        })
    }

    /// Executes a replay, which must take every partition to `offset`.
    pub fn replay(&self, target: &str, offset: i64) -> Result<Value> {
        let done = self.json(&format!("replay GROUP {target} --execute"))?;
        let moves = done["partitions"].as_array().context("no partitions")?;
        let reached = Vec::from_iter(moves.iter().map(|step| step["to"].as_i64()));
        expect_eq(&format!("where {target} led"), reached, vec![Some(offset); self.partitions as usize])?;
        Ok(done)
    }

    pub fn await_commits(&self, fixture: &mut Fixture, offset: i64) -> Result<()> {
        (0..self.partitions)
            .try_for_each(|index| fixture.await_commit(&self.group, &self.topic, index, offset))
    }

    pub fn skips(&self) -> Result<Vec<Skip>> {
        Ok(Vec::deserialize(&self.json("skips GROUP")?["skips"])?)
    }

    pub fn expect_no_skips(&self, when: &str) -> Result<()> {
        let skips = self.skips()?;
        anyhow::ensure!(skips.is_empty(), "{when}, the ledger holds {skips:?}");
        Ok(())
    }

    /// The member must read exactly these offsets of every partition, in order. Forgets them then.
    pub fn expect_reads(&self, member: &mut Member, offsets: Range<i64>) -> Result<()> {
        member.offsets((offsets.end - offsets.start) as usize * self.partitions as usize)?;
        let expected = (0..self.partitions).map(|index| (index, Vec::from_iter(offsets.clone())));
        let read = by_partition(member);
        member.records.clear();
        expect_eq("the offsets read from each partition", read, BTreeMap::from_iter(expected))
    }
}

pub fn by_partition(member: &Member) -> BTreeMap<i32, Vec<i64>> {
    let mut offsets = BTreeMap::<_, Vec<_>>::new();
    member.records.iter().for_each(|record| offsets.entry(record.partition).or_default().push(record.offset));
    offsets
}

pub fn await_assignment(member: &mut Member) -> Result<()> {
    wait_until(&mut [member], "an assignment", |members| !members[0].owned.is_empty())
}
