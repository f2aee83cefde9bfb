//! Members share a topic as they come and go, and no record is lost or read twice.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Result, ensure};
use xtask::broker::Kind;

use crate::compat::clients::{CURRENT, Client, Library};
use crate::compat::command::finish;
use crate::compat::expect::expect_eq;
use crate::compat::fixture::{Fixture, places};
use crate::compat::member::{Member, Subscription, wait_until};
use crate::compat::record::{Record, numbered};
use crate::compat::world::{World, unique};

/// A topic and a group, and the records that have been dealt to it.
struct Table {
    fixture: Fixture,
    topic: String,
    group: String,
    partitions: i32,
    rounds: i64,
}

impl Table {
    fn new(world: &World, partitions: i32) -> Result<Table> {
        let mut fixture = world.fixture()?;
        Ok(Table {
            topic: fixture.topic(partitions)?,
            fixture,
            group: unique("group"),
            partitions,
            rounds: 0,
        })
    }

    fn subscription(&self) -> Subscription<'_> {
        Subscription::new(&self.topic, &self.group)
    }

    /// Waits until the members share the partitions evenly, then sends each partition one record, which
    /// its owner alone must read and commit.
    fn deal(&mut self, members: &mut [&mut Member]) -> Result<()> {
        let partitions = self.partitions as usize;
        wait_until(members, "an even assignment", |members| {
            let covered: BTreeSet<_> = members.iter().flat_map(|member| &member.owned).collect();
            covered.len() == partitions
                && members.iter().all(|member| member.owned.len() == partitions / members.len())
        })?;

        let record = numbered(self.rounds..self.rounds + 1).remove(0);
        let round: Vec<_> =
            (0..self.partitions).map(|partition| Record { partition, ..record.clone() }).collect();
        self.fixture.append(&self.topic, &round)?;
        wait_until(members, "a record from each partition", |members| {
            members.iter().map(|member| member.records.len()).sum::<usize>() >= partitions
        })?;
        for member in members {
            let mut read = places(&std::mem::take(&mut member.records));
            read.sort_unstable();
            let owed: Vec<_> = member.owned.iter().map(|&partition| (partition, self.rounds)).collect();
            expect_eq("the partitions and offsets that a member read", read, owed)?;
        }

        self.rounds += 1;
        (0..self.partitions).try_for_each(|partition| {
            self.fixture.await_commit(&self.group, &self.topic, partition, self.rounds)
        })
    }
}

/// A second member joins and leaves again. Returns what the first had to give up for it.
fn join_and_leave(world: &World, client: Client, assignor: &str) -> Result<BTreeSet<i32>> {
    let mut table = Table::new(world, 4)?;
    let mut first = world.join(client, Subscription { assignor, ..table.subscription() })?;
    table.deal(&mut [&mut first])?;
    first.revoked.clear();

    let mut second = world.join(client, Subscription { assignor, ..table.subscription() })?;
    table.deal(&mut [&mut first, &mut second])?;
    let given_up = first.revoked.iter().copied().collect();

    second.close()?;
    table.deal(&mut [&mut first])?;
    first.close()?;
    Ok(given_up)
}

pub fn eager(world: &World, client: Client) -> Result<()> {
    expect_eq("partitions revoked", join_and_leave(world, client, "eager")?.len(), 4)
}

pub fn cooperative(world: &World, client: Client) -> Result<()> {
    expect_eq("partitions revoked", join_and_leave(world, client, "cooperative")?.len(), 2)
}

pub fn static_member_returns(world: &World, client: Client) -> Result<()> {
    let mut table = Table::new(world, 4)?;
    let join = |table: &Table, name| {
        world.join(client, Subscription { instance: Some(name), ..table.subscription() })
    };
    let mut steady = join(&table, "steady")?;
    table.deal(&mut [&mut steady])?;
    let mut restarted = join(&table, "restarted")?;
    table.deal(&mut [&mut steady, &mut restarted])?;
    steady.revoked.clear();

    let owned_before = restarted.owned.clone();
    // The consumer protocol keeps an instance id for a killed member until its session ends.
    if client.has_new_groups {
        restarted.close()?
    } else {
        drop(restarted)
    }
    let mut restarted = join(&table, "restarted")?;
    table.deal(&mut [&mut steady, &mut restarted])?;
    ensure!(steady.revoked.is_empty(), "the return of a static member caused a rebalance");
    expect_eq("its partitions", restarted.owned, owned_before)
}

/// Each of two members is replaced by one with the consumer protocol, and then by a classic one again.
pub fn rolling_move(world: &World, new: Client) -> Result<()> {
    let mut table = Table::new(world, 6)?;
    let old = new.library.current();
    let join = |table: &Table, client, assignor| {
        world.join(client, Subscription { assignor, ..table.subscription() })
    };
    // librdkafka's cooperative assignor puts data in its assignments, and Kafka then refuses the change.
    let is_refused = world.kind == Kind::Kafka && old.library == Library::ConfluentKafka;
    let first = if is_refused { "eager" } else { "cooperative" };
    let mut members = vec![join(&table, old, first)?, join(&table, old, first)?];
    table.deal(&mut Vec::from_iter(&mut members))?;
    let steps =
        [(new, "", "Consumer"), (new, "", "Consumer"), (old, "eager", "Consumer"), (old, "eager", "Classic")];
    for (client, assignor, kind) in steps {
        members.push(join(&table, client, assignor)?);
        table.deal(&mut Vec::from_iter(&mut members))?;
        members.remove(0).close()?;
        table.deal(&mut Vec::from_iter(&mut members))?;
        let mut list = Command::new(&world.programs.tidelog);
        let listed =
            finish(list.args(["-b", &world.bootstrap, "groups", "--list", "--type", kind]), "")?.success()?;
        ensure!(listed.contains(&table.group), "after {client} came, the group's type is not {kind}");
    }
    Ok(())
}

pub fn mixed(world: &World) -> Result<()> {
    // kafkajs has an assignor of its own only, so it cannot share a group.
    let clients: Vec<_> = CURRENT.into_iter().filter(|client| client.library != Library::KafkaJs).collect();
    let mut table = Table::new(world, clients.len() as i32)?;
    let mut members = vec![world.join(clients[0], table.subscription())?];
    // The first one in leads, and must make sense of what all the others send.
    table.deal(&mut [&mut members[0]])?;
    for &client in &clients[1..] {
        members.push(world.join(client, table.subscription())?);
    }
    table.deal(&mut members.iter_mut().collect::<Vec<_>>())
}
