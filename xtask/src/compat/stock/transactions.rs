//! `kafka-transactions.sh`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::Tools;
use crate::compat::clients::Library;
use crate::compat::expect::expect_eq;
use crate::compat::record::numbered;
use crate::compat::world::{World, unique};

/// Each cell under its heading.
type Row = BTreeMap<String, String>;

fn table(tools: &mut Tools, arguments: &str) -> Result<Vec<Row>> {
    // The address must come before the subcommand.
    let line = format!("--bootstrap-server {} {arguments}", tools.bootstrap);
    let printed = tools.invoke("TransactionsCommand", &Vec::from_iter(line.split(' ')), "")?.success();
    let printed = printed.with_context(|| format!("TransactionsCommand {arguments}"))?;
    let mut lines = printed.lines().map(|line| line.split('\t').map(|cell| cell.trim().to_owned()));
    let headings = Vec::from_iter(lines.next().into_iter().flatten());
    Ok(lines.map(|cells| headings.iter().cloned().zip(cells).collect()).collect())
}

fn only_row(tools: &mut Tools, arguments: &str) -> Result<Row> {
    let mut rows = table(tools, arguments)?;
    expect_eq(&format!("the number of rows in {rows:?} from {arguments}"), rows.len(), 1)?;
    Ok(rows.remove(0))
}

pub fn inspect_and_abort(world: &World) -> Result<()> {
    let (mut tools, mut producer) = (Tools::start(world)?, world.driver(Library::ConfluentKafka.current())?);
    let (tools, topic, id) = (&mut tools, &world.fixture()?.topic(1)?, unique("producer"));
    let (describe, partition) =
        (format!("describe --transactional-id {id}"), format!("--topic {topic} --partition 0"));
    producer.init_transactions(&id)?;
    producer.begin(topic, 0..2)?;
    producer.end(true)?;
    producer.begin(topic, 3..5)?;

    let listed = only_row(tools, &format!("list --transactional-id-pattern {id}"))?;
    expect_eq("list", [&listed["TransactionalId"], &listed["TransactionState"]], [&id, "Ongoing"])?;
    let described = only_row(tools, &describe)?;
    expect_eq("describe", &described["TopicPartitions"], &format!("{topic}-0"))?;
    expect_eq("the coordinator", &described["CoordinatorId"], &listed["Coordinator"])?;
    let stored = only_row(tools, &format!("describe-producers {partition}"))?;
    expect_eq("describe-producers", &stored["CurrentTransactionStartOffset"], "3")?;
    expect_eq(
        "the producer id",
        [&stored["ProducerId"], &described["ProducerId"]],
        [&listed["ProducerId"]; 2],
    )?;
    // However old it is, a transaction that its coordinator knows of does not hang.
    let hanging = table(tools, &format!("find-hanging {partition} --max-transaction-timeout 0"))?;
    expect_eq("find-hanging", hanging, Vec::<Row>::new())?;

    world.fixture()?.append(topic, &numbered(5..6))?;
    producer.await_visible(topic, "read_committed", &[0, 1])?;
    table(tools, &format!("abort {partition} --start-offset 3"))?;
    producer.await_visible(topic, "read_committed", &[0, 1, 5])?;
    let stored = table(tools, &format!("describe-producers {partition}"))?;
    let open = Vec::from_iter(stored.iter().map(|row| &row["CurrentTransactionStartOffset"]));
    expect_eq("describe-producers after abort", open, ["None"; 2])
}

/// Unlike `abort`, this ends a transaction in all its partitions, and its producer cannot commit it.
pub fn terminate(world: &World) -> Result<()> {
    let (mut tools, mut producer) = (Tools::start(world)?, world.driver(Library::ConfluentKafka.current())?);
    let (topic, id) = (&world.fixture()?.topic(1)?, unique("producer"));
    producer.init_transactions(&id)?;
    producer.begin(topic, 0..2)?;
    world.fixture()?.append(topic, &numbered(2..3))?;

    table(&mut tools, &format!("forceTerminateTransaction --transactionalId {id}"))?;
    producer.await_visible(topic, "read_committed", &[2])?;
    let described = only_row(&mut tools, &format!("describe --transactional-id {id}"))?;
    expect_eq("the state", &described["TransactionState"], "Empty")?;
    producer.expect_fenced()
}
