//! `tidelog groups --reset-offsets`.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tidelog_client::{Client, Error, TopicPartition};
use tidelog_replay::offsets_file::{self, OffsetsFile};
use tidelog_replay::{Plan, Target, scope};
use tidelog_wire::Offset;

use super::{Args, WIDTH, chosen, connect, explain};
use crate::connect::Options;
use crate::failure::{Failures, failure, misuse};
use crate::output::{Table, inert, notice, print, print_json, quoted};
use crate::{text_file, time};

/// Where the new offsets come from.
enum Source {
    Rule(Target),
    File(OffsetsFile),
}

pub async fn run(args: &Args, options: &Options) -> Result<()> {
    let source = source(args)?;
    let client = connect(args, options).await?;
    let mut groups = chosen(&client, args).await?;
    let mut failures = Failures::default();
    if let (Source::File(file), true) = (&source, args.all_groups) {
        file.unknown_groups(&groups).into_iter().for_each(|error| failures.push(error));
        groups.retain(|group| file.has_rows_for(group));
    }

    // Everything is planned before anything is written, so that a bad row or scope changes nothing.
    let mut plans = Vec::new();
    for group in groups {
        if failures.keep(check_stopped(&client, &group, args).await).is_some() {
            let plan = plan(&client, &group, &source, args).await;
            plans.push((plan.with_context(|| format!("cannot reset {}", quoted(&group)))?, group));
        }
    }
    let mut done = Vec::new();
    for (plan, group) in plans {
        for warning in plan.iter().filter_map(|(partition, step)| step.warning(partition)) {
            notice(format_args!("note: group {}: {warning}", quoted(&group)));
        }
        if !args.execute || failures.keep(execute(&client, &group, &plan).await).is_some() {
            done.push((group, plan));
        }
    }
    show(&done, args, options.json)?;
    if !args.execute && !args.dry_run && !done.is_empty() {
        notice("note: this is a preview; add --execute to write these offsets");
    }
    failures.finish()
}

fn source(args: &Args) -> Result<Source> {
    let has_scope = args.all_topics || !args.topics.is_empty();
    if args.all_topics && !args.topics.is_empty() {
        return Err(misuse("--all-topics contradicts --topic", "give one of them"));
    }
    if let Some(path) = &args.from_file {
        let file = OffsetsFile::parse(&path.display().to_string(), &text_file::read(path)?)?;
        file.notes.iter().for_each(|note| notice(format_args!("note: {note}")));
        if !file.names_groups() && args.groups.len() != 1 {
            let cause = format!("{} names no groups", path.display());
            return Err(failure(cause, "give exactly one --group, or put the group in front of each row"));
        }
        if !args.topics.is_empty() {
            notice("note: --topic does not narrow --from-file: all of a group's rows apply");
        }
        return Ok(Source::File(file));
    }
    if !has_scope {
        return Err(misuse(
            "--reset-offsets needs to know which partitions",
            "add --topic TOPIC or --all-topics",
        ));
    }
    Ok(Source::Rule(match args {
        Args { to_earliest: true, .. } => Target::Earliest,
        Args { to_latest: true, .. } => Target::Latest,
        Args { to_current: true, .. } => Target::Current,
        Args { to_offset: Some(offset), .. } => Target::Offset(Offset(*offset)),
        Args { shift_by: Some(records), .. } => Target::Shift(*records),
        Args { to_datetime: Some(text), .. } => Target::Time(time::understand(text)?),
        Args { by_duration: Some(text), .. } => Target::Time(time::understand_duration(text)?),
        _ => unreachable!("the parser requires a target"),
    }))
}

async fn check_stopped(client: &Client, name: &str, args: &Args) -> Result<()> {
    match client.group(name).await {
        Ok(group) if group.state == "Empty" => Ok(()),
        Ok(group) => Err(failure(
            format!(
                "group {} can only be reset while inactive, but its state is {}",
                quoted(name),
                group.state
            ),
            "stop its consumers first, or move it as it runs with `tidelog replay`",
        )),
        Err(Error::UnknownGroup(_)) if !args.all_topics || args.from_file.is_some() => {
            notice(format_args!("note: group {} does not exist; --execute creates it", quoted(name)));
            Ok(())
        }
        Err(error) => Err(explain(client, error).await),
    }
}

async fn plan(client: &Client, group: &str, source: &Source, args: &Args) -> Result<Plan> {
    let commits = client.commits(group).await?;
    let (partitions, target): (Vec<TopicPartition>, _) = match source {
        Source::Rule(target) if args.all_topics => (commits.keys().cloned().collect(), target.clone()),
        Source::Rule(target) => (scope::resolve(client, &args.topics).await?, target.clone()),
        Source::File(file) => {
            let offsets = file.offsets(client, group).await?;
            (offsets.keys().cloned().collect(), Target::Each(offsets))
        }
    };
    if partitions.is_empty() {
        notice(format_args!("note: group {} has no commits, so --all-topics finds nothing", quoted(group)));
    }
    Ok(tidelog_replay::plan(client, &partitions, &commits, &target).await?)
}

async fn execute(client: &Client, group: &str, plan: &Plan) -> Result<()> {
    let offsets = plan.iter().filter_map(|(partition, step)| Some((partition.clone(), step.to?))).collect();
    client.set_commits(group, &offsets).await.with_context(|| format!("cannot reset {}", quoted(group)))
}

fn show(plans: &[(String, Plan)], args: &Args, json: bool) -> Result<()> {
    if json {
        let groups = plans.iter().map(|(group, plan)| {
            let moves = plan.iter().map(|(partition, step)| {
                json!({"topic": partition.topic, "partition": partition.index, "from": step.from, "to": step.to})
            });
            json!({"group": group, "executed": args.execute, "partitions": Value::from_iter(moves)})
        });
        return print_json(&json!({"groups": Value::from_iter(groups)}));
    }
    if plans.is_empty() {
        return Ok(());
    }
    let rows = plans
        .iter()
        .flat_map(|(group, plan)| plan.iter().filter_map(move |(key, step)| Some((group, key, step.to?))));
    if args.export {
        let for_terminal = io::stdout().is_terminal();
        let lines = rows.map(|(group, partition, to)| {
            let row = offsets_file::row((args.groups.len() != 1).then_some(group), partition, to);
            format!("{}\n", if for_terminal { inert(&row) } else { row.as_str().into() })
        });
        return print(String::from_iter(lines));
    }
    let table = Table::default()
        .column("GROUP", WIDTH, rows.clone().map(|(group, ..)| group))
        .column("TOPIC", WIDTH, rows.clone().map(|(_, partition, _)| &partition.topic))
        .column("PARTITION", 10, rows.clone().map(|(_, partition, _)| partition.index))
        .column("NEW-OFFSET", 0, rows.map(|(.., to)| to));
    print(format_args!("\n{table}"))
}
