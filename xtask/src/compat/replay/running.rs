//! Consumers that are in the middle of a backlog while their group is moved and paused.

use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::scene::{Scene, by_partition};
use crate::compat::clients::Client;
use crate::compat::expect::{eventually, expect_eq};
use crate::compat::fixture::Fixture;
use crate::compat::member::{Member, Subscription, wait_until};
use crate::compat::world::World;

/// Targets lie this far apart, which is more than a consumer works through in a test. So each offset that
/// was read tells which move led to it.
const STRETCH: i64 = 2000;
const WORK_MS: u32 = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum Membership {
    Eager,
    Cooperative,
    Static,
}

/// A running group, and the targets that it has been moved to.
struct Run<'a> {
    scene: Scene<'a>,
    fixture: Fixture,
    members: Vec<Member>,
    targets: Vec<i64>,
}

impl<'a> Run<'a> {
    fn new(world: &'a World, partitions: i32, stretches: i64, start: i64) -> Result<Run<'a>> {
        let mut fixture = world.fixture()?;
        let scene = Scene::new(world, &mut fixture, partitions)?;
        scene.fill(0..stretches * STRETCH)?;
        scene.replay(&format!("--topic TOPIC --create --to-offset {start}"), start)?;
        Ok(Run { scene, fixture, members: Vec::new(), targets: vec![start] })
    }

    fn wait(&mut self, what: &str, reached: impl Fn(&[&mut Member]) -> bool) -> Result<()> {
        wait_until(&mut Vec::from_iter(&mut self.members), what, reached)
    }

    fn move_to(&mut self, target: i64) -> Result<()> {
        self.targets.push(target);
        self.scene.replay(&format!("--to-offset {target}"), target)?;
        self.await_progress().with_context(|| format!("after the move to {target}"))
    }

    /// Waits until every partition has been read a little further from the last target.
    fn await_progress(&mut self) -> Result<()> {
        let (target, partitions) = (*self.targets.last().expect("there is a start"), self.scene.partitions);
        let count = |members: &[&mut Member], index| {
            let records = members.iter().flat_map(|member| &member.records);
            records
                .filter(|it| it.partition == index && (target..target + STRETCH).contains(&it.offset))
                .count()
        };
        self.members.iter_mut().try_for_each(Member::catch_up)?;
        let members = Vec::from_iter(&mut self.members);
        let before = Vec::from_iter((0..partitions).map(|index| count(&members, index)));
        let what = format!("records from offset {target} on");
        self.wait(&what, |members| (0..partitions).all(|it| count(members, it) >= before[it as usize] + 3))
    }

    /// Each stretch was copied from its target on, and every record once, in spite of the pause.
    fn verify_copies(&self) -> Result<()> {
        let mut witness = self.scene.world.witness()?;
        for index in 0..self.scene.partitions {
            let copies = witness.scan(&format!("{}-copy", self.scene.topic), index, "read_committed")?;
            let mut values = copies.into_iter().filter_map(|copy| copy.value).peekable();
            for &target in &self.targets {
                let copied =
                    (target..).take_while(|offset| values.next_if_eq(&format!("value-{offset}")).is_some());
                ensure!(
                    copied.count() > 0,
                    "the copies lack offset {target}, and go on with {:?}",
                    values.peek()
                );
            }
            expect_eq("a copy out of turn", values.next(), None::<String>)?;
        }
        Ok(())
    }

    /// Each stretch was read from its target with no gap, and nobody went back to an earlier one. A commit
    /// that was on its way during a move must not have undone it either.
    fn verify(mut self) -> Result<()> {
        let last = *self.targets.last().expect("there is a start");
        for index in 0..self.scene.partitions {
            eventually(|| {
                let commit = self.fixture.committed(&self.scene.group, &self.scene.topic, index)?;
                ensure!(
                    commit.is_some_and(|it| it > last && it < last + STRETCH),
                    "the commit is {commit:?}"
                );
                Ok(())
            })?;
        }
        self.members.iter_mut().try_for_each(Member::catch_up)?;
        let stretch_of =
            |offset: &i64| self.targets.iter().position(|&it| (it..it + STRETCH).contains(offset));
        for index in 0..self.scene.partitions {
            let mut all = BTreeSet::new();
            for offsets in self.members.iter().filter_map(|member| by_partition(member).remove(&index)) {
                let in_order =
                    offsets.iter().all(|it| stretch_of(it).is_some()) && offsets.is_sorted_by_key(stretch_of);
                ensure!(in_order, "after moves to {:?}, a member read {offsets:?}", self.targets);
                all.extend(offsets);
            }
            for &target in &self.targets {
                let read = Vec::from_iter(all.range(target..target + STRETCH).copied());
                let expected = Vec::from_iter(target..target + read.len() as i64);
                expect_eq(&format!("partition {index} after the move to {target}"), read, expected)?;
            }
        }
        let skips = self.scene.skips()?;
        ensure!(skips.iter().all(|skip| skip.cause == "reset"), "a false alarm: {skips:?}");
        Ok(())
    }
}

pub fn rewind_forward_pause(
    world: &World,
    client: Client,
    membership: Membership,
    commit: &str,
) -> Result<()> {
    let mut run = Run::new(world, 2, 3, STRETCH)?;
    if commit == "transaction" {
        let copy = json!({"topic": format!("{}-copy", run.scene.topic), "partitions": 2, "configs": {}});
        run.fixture.0.tell("create_topic", copy)?;
    }
    // With no records to commit, a member cannot trip over the ordinary rebalance that lets the other one in.
    run.scene.json("pause GROUP")?;
    for name in ["first", "second"] {
        let subscription = Subscription {
            assignor: if membership == Membership::Cooperative { "cooperative" } else { "eager" },
            instance: (membership == Membership::Static).then_some(name),
            commit,
            work_ms: WORK_MS,
            ..run.scene.subscription()
        };
        run.members.push(world.join(client, subscription)?);
    }
    eventually(|| {
        let state = &run.scene.json("groups --describe --group GROUP --members")?["groups"][0];
        ensure!(state["state"] == "Stable" && state["members"][1].is_object(), "the group is {state}");
        Ok(())
    })?;
    run.scene.json("resume GROUP")?;
    run.await_progress()?;

    run.move_to(0)?;
    run.move_to(2 * STRETCH)?;

    run.scene.json("pause GROUP")?;
    run.wait("the members to own nothing", |members| members.iter().all(|member| member.owned.is_empty()))?;
    let read = |run: &Run| run.members.iter().map(|member| member.records.len()).sum::<usize>();
    let before = read(&run);
    thread::sleep(Duration::from_millis((10 * WORK_MS).into()));
    run.members.iter_mut().try_for_each(Member::catch_up)?;
    // Some libraries rebalance in the background, while the application has a record in hand.
    ensure!(read(&run) <= before + run.members.len(), "a paused group read {} records", read(&run) - before);

    run.scene.json("resume GROUP")?;
    run.await_progress().context("after the pause")?;
    if commit == "transaction" {
        run.verify_copies()?;
    }
    run.verify()
}

/// A slow loop that commits after each record, and in which any exception fails the test.
pub fn ten_rewinds(world: &World, client: Client) -> Result<()> {
    let mut run = Run::new(world, 1, 11, 10 * STRETCH)?;
    let subscription =
        Subscription { work_ms: WORK_MS, iterates: client.is_an_iterator(), ..run.scene.subscription() };
    run.members.push(world.join(client, subscription)?);
    run.await_progress()?;
    for stretch in (0..10).rev() {
        run.move_to(stretch * STRETCH)?;
    }
    run.verify()
}
