//! `tidelog groups --describe`, and its views of members and states.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};
use tidelog_client::{Error, Group, GroupMember, TopicPartition};

use super::lag::{self, Lag};
use super::{Args, WIDTH, chosen, connect, explain};
use crate::connect::Options;
use crate::failure::{Failures, misuse};
use crate::output::{Table, cell, joined, notice, print, print_json, quoted};

pub async fn run(args: &Args, options: &Options) -> Result<()> {
    if args.state.as_ref().is_some_and(|states| !states.is_empty()) {
        return Err(misuse(
            "--state takes no value with --describe",
            "to choose by state, use --list --state",
        ));
    }
    let client = connect(args, options).await?;
    let mut failures = Failures::default();
    let mut groups = Vec::new();
    for name in chosen(&client, args).await? {
        match client.group(&name).await {
            Ok(group) => groups.push(group),
            // It has expired or been deleted since it was listed.
            Err(Error::UnknownGroup(_)) if args.all_groups => {}
            Err(error) => failures.push(explain(&client, error).await),
        }
    }

    if options.json {
        let lags = lag::measure(&client, &groups).await?;
        let groups = groups.iter().zip(&lags).map(|(group, lags)| to_json(group, lags));
        print_json(&json!({"groups": Value::from_iter(groups)}))?;
    } else if args.members {
        groups.iter().try_for_each(|group| show(group, Some(members(group, args.verbose))))?;
    } else if args.state.is_some() {
        groups.iter().try_for_each(|group| show(group, Some(state(group, args.verbose))))?;
    } else {
        for (group, lags) in groups.iter().zip(lag::measure(&client, &groups).await?) {
            show(group, (!lags.is_empty()).then(|| lag::table(group, &lags, args.verbose)))?;
        }
    }
    failures.finish()
}

fn show(group: &Group, table: Option<Table>) -> Result<()> {
    let name = quoted(&group.name);
    match group.state.as_str() {
        "Stable" => {}
        "Empty" => notice(format_args!("\nConsumer group {name} has no active members.")),
        _ => notice(format_args!("\nWarning: Consumer group {name} is rebalancing.")),
    }
    table.map_or(Ok(()), |table| print(format_args!("\n{table}")))
}

fn members(group: &Group, verbose: bool) -> Table {
    let rows = group.members.iter();
    let has_static = rows.clone().any(|member| member.instance_id.is_some());
    let is_migrating = [true, false].iter().all(|&kind| rows.clone().any(|it| it.upgraded == Some(kind)));
    let targets = rows.clone().map(|member| assignment(member.target.as_deref().unwrap_or_default()));
    Table::default()
        .column("GROUP", WIDTH, rows.clone().map(|_| &group.name))
        .column("CONSUMER-ID", WIDTH, rows.clone().map(|member| &member.id))
        .column_if(
            has_static,
            "GROUP-INSTANCE-ID",
            17,
            rows.clone().map(|it| it.instance_id.as_deref().unwrap_or_default()),
        )
        .column("HOST", WIDTH, rows.clone().map(|member| cell(Some(&member.host))))
        .column("CLIENT-ID", WIDTH, rows.clone().map(|member| cell(Some(&member.client_id))))
        .column("#PARTITIONS", WIDTH, rows.clone().map(|member| member.assignment.len()))
        .column_if(verbose, "CURRENT-EPOCH", WIDTH, rows.clone().map(|member| cell(member.epoch)))
        .column_if(verbose, "CURRENT-ASSIGNMENT", 20, rows.clone().map(|it| assignment(&it.assignment)))
        .column_if(verbose, "TARGET-EPOCH", WIDTH, rows.clone().map(|_| cell(group.target_epoch)))
        .column_if(verbose, "TARGET-ASSIGNMENT", 20, targets)
        .column_if(verbose && is_migrating, "UPGRADED", 0, rows.map(|member| cell(member.upgraded)))
}

/// `orders:0,1;refunds:0`.
fn assignment(partitions: &[TopicPartition]) -> String {
    let mut topics = BTreeMap::<&str, Vec<i32>>::new();
    for partition in partitions {
        topics.entry(&partition.topic).or_default().push(partition.index);
    }
    cell(Some(joined(topics.iter().map(|(topic, indexes)| format!("{topic}:{}", joined(indexes, ","))), ";")))
}

fn state(group: &Group, verbose: bool) -> Table {
    Table::default()
        .column("GROUP", WIDTH, [&group.name])
        .column(
            "COORDINATOR (ID)",
            25,
            [format!("{}  ({})", group.coordinator.address, group.coordinator.id)],
        )
        .column("ASSIGNMENT-STRATEGY", 20, [cell(group.assignor.as_ref())])
        .column("STATE", 20, [&group.state])
        .column_if(verbose, "GROUP-EPOCH", WIDTH, [cell(group.epoch)])
        .column_if(verbose, "TARGET-ASSIGNMENT-EPOCH", 25, [cell(group.target_epoch)])
        .column("#MEMBERS", 0, [group.members.len()])
}

/// Holds what all three views show.
fn to_json(group: &Group, lags: &[Lag<'_>]) -> Value {
    let partitions = |partitions: &[TopicPartition]| {
        Value::from_iter(partitions.iter().map(|it| json!({"topic": it.topic, "partition": it.index})))
    };
    let member = |member: &GroupMember| {
        json!({
            "member": member.id,
            "instance": member.instance_id,
            "client": member.client_id,
            "host": member.host,
            "epoch": member.epoch,
            "assignment": partitions(&member.assignment),
            "target_assignment": member.target.as_deref().map(partitions),
        })
    };
    json!({
        "group": group.name,
        "state": group.state,
        "coordinator": {"id": group.coordinator.id, "address": group.coordinator.address.to_string()},
        "assignor": group.assignor,
        "epoch": group.epoch,
        "target_epoch": group.target_epoch,
        "members": Value::from_iter(group.members.iter().map(member)),
        "partitions": Value::from_iter(lags.iter().map(Lag::to_json)),
    })
}
