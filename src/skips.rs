//! `tidelog skips`: the ledger of records that groups have passed without reading them.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use serde_json::{Value, json};
use tidelog_client::{Client, PerPartition, TopicPartition};
use tidelog_replay::names::ask_about;
use tidelog_replay::scope::{self, Scope};
use tidelog_replay::{advice, records, steer};
use tidelog_wire::extension::skips::{DismissSkip, Skip};

use crate::connect::Options;
use crate::consume::format::Format;
use crate::failure::{failure, misuse, unwritable};
use crate::output::{counted, joined, notice, print, print_json, quoted};
use crate::time::stamp;

#[derive(clap::Args)]
pub struct Args {
    /// [default: all groups]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// Only this topic, or some of its partitions; may be repeated
    #[arg(long = "topic", value_name = "TOPIC[:P,P]")]
    topics: Vec<Scope>,
    /// Write the skipped records that still exist to a new file, or to stdout for -, each as a line of JSON
    #[arg(long, value_name = "FILE")]
    export: Option<PathBuf>,
    /// Take these entries out of the group's ledger
    #[arg(long, value_name = "ID", value_delimiter = ',', requires = "group", conflicts_with_all = ["export", "topics"])]
    dismiss: Vec<u64>,
}

pub async fn run(args: Args, options: &Options) -> Result<()> {
    let to_stdout = args.export.as_deref() == Some(Path::new("-"));
    if to_stdout && options.json {
        return Err(misuse(
            "--json and --export - both want stdout",
            "leave out --json: an export is JSON already",
        ));
    }
    let client = options.connect().await?;
    let mut skips = steer::skips(&client, args.group.as_deref()).await?;
    if let (Some(group), [_, ..]) = (&args.group, &args.dismiss[..]) {
        return dismiss(&client, group, &args.dismiss, &skips, options).await;
    }
    scope::resolve(&client, &args.topics).await?;
    skips.retain(|skip| scope::covers(&args.topics, &skip.topic, skip.partition));

    match &args.export {
        Some(_) if to_stdout => export(&client, &skips, io::stdout()).await.map(drop),
        Some(path) => export_to_file(&client, &skips, path, options).await,
        None if options.json => {
            print_json(&json!({"skips": Value::from_iter(skips.iter().map(|skip| to_json(skip, options)))}))
        }
        None if skips.is_empty() => print("No records have been skipped."),
        None => print(joined(skips.iter().map(|skip| entry(skip, options)), "\n\n")),
    }
}

fn entry(skip: &Skip, options: &Options) -> String {
    let Skip { topic, partition, first, last, id, .. } = skip;
    let state = match skip.recover_from {
        _ if skip.recovered => "recovered: the group has read them since".to_owned(),
        Some(from) if from == *first => "the records still exist".to_owned(),
        Some(from) => format!("those from offset {from} on still exist and are unread"),
        None => "the records are deleted".to_owned(),
    };
    let mut lines = vec![
        format!(
            "Group {} {} {topic}:{partition}, offsets {first} to {last} ({})",
            quoted(&skip.group),
            if skip.certain { "skipped" } else { "may have skipped" },
            counted(*last + 1 - *first, "record"),
        ),
        format!("  entry:   {id}, of {}", stamp(skip.at_ms).unwrap_or_default()),
        format!("  cause:   {}: {}", skip.cause.name(), advice::reason(skip)),
        format!("  state:   {state}"),
    ];
    let flags = options.flags();
    let flags = Vec::from_iter(flags.iter().map(String::as_str));
    lines.extend(advice::recovery(skip, &flags).map(|command| format!("  recover: {command}")));
    lines.extend(advice::prevention(skip, &flags).map(|command| format!("  prevent: {command}")));
    lines.join("\n")
}

fn to_json(skip: &Skip, options: &Options) -> Value {
    let flags = options.flags();
    json!({
        "group": skip.group, "id": skip.id, "topic": skip.topic, "partition": skip.partition,
        "first": skip.first, "last": skip.last, "cause": skip.cause, "certain": skip.certain,
        "recoverable": skip.recover_from.is_some(), "recover_from": skip.recover_from, "recovered": skip.recovered,
        "at": stamp(skip.at_ms), "hold_bytes": skip.hold_bytes, "reason": advice::reason(skip),
        "recover": advice::recovery(skip, &Vec::from_iter(flags.iter().map(String::as_str))),
        "prevent": advice::setting(skip),
    })
}

async fn dismiss(client: &Client, group: &str, ids: &[u64], skips: &[Skip], options: &Options) -> Result<()> {
    if let Some(unknown) = ids.iter().find(|&&id| skips.iter().all(|skip| skip.id != id)) {
        let help = format!("{} lists its entries", options.command_line("skips", group, &[]));
        return Err(failure(format!("the ledger of group {} has no entry {unknown}", quoted(group)), help));
    }
    let ids: Vec<u64> = skips.iter().map(|skip| skip.id).filter(|id| ids.contains(id)).collect();
    for &id in &ids {
        ask_about(client, group, &DismissSkip { group: group.to_owned(), id }).await?;
    }
    if options.json {
        return print_json(&json!({"group": group, "dismissed": ids}));
    }
    print(format_args!("Dismissed {} from the ledger of group {}.", joined(ids, ", "), quoted(group)))
}

async fn export_to_file(client: &Client, skips: &[Skip], path: &Path, options: &Options) -> Result<()> {
    let place = || format!("cannot export to {}", path.display());
    let file =
        File::options().create(true).append(true).open(path).map_err(|error| unwritable(place(), error))?;
    // An earlier export may be the last copy of its records.
    if file.metadata()?.len() > 0 {
        return Err(failure(format!("{} exists and is not empty", path.display()), "name another file"));
    }
    let count = export(client, skips, &file).await.with_context(place)?;
    if file.metadata()?.is_file() {
        file.sync_all().map_err(|error| unwritable(place(), error))?;
    }
    if options.json {
        return print_json(&json!({"exported": count}));
    }
    print(format_args!("Exported {} to {}.", counted(count, "record"), quoted(&path.display().to_string())))
}

/// Writes each record once, however many groups skipped it, and counts them. Aborted ones are left out.
async fn export(client: &Client, skips: &[Skip], out: impl Write) -> Result<u64> {
    let mut ranges = Vec::new();
    for skip in skips.iter().filter(|skip| !skip.recovered) {
        let partition = TopicPartition::new(&skip.topic, skip.partition);
        match skip.recover_from {
            Some(from) => ranges.push((partition, from, skip.last + 1)),
            None => notice(format_args!(
                "note: offsets {} to {} of {partition} are deleted",
                skip.first, skip.last
            )),
        }
    }
    ranges.sort();
    let logs = client.bounds(&Vec::from_iter(ranges.iter().map(|(partition, ..)| partition.clone()))).await?;

    let stable = client.committed().ends(&Vec::from_iter(logs.keys().cloned())).await?;
    if let Some((partition, ..)) = ranges.iter().find(|(it, _, end)| logs[it].clamp(*end) > stable[it]) {
        let cause = format!("a transaction is open at offset {} of {partition}", stable[partition]);
        return Err(failure(cause, "export again when it has ended, since it may yet be aborted"));
    }

    let client = &client.committed();
    let (mut out, mut count, mut line) = (BufWriter::new(out), 0, Vec::new());
    let mut exported_to = PerPartition::new();
    for (partition, first, end) in ranges {
        let log = logs[&partition];
        let position = exported_to.entry(partition.clone()).or_insert(log.start);
        let range = first.max(*position)..log.clamp(end);
        *position = range.end.max(*position);
        let mut written = Ok(());
        let read = records::read(client, &partition, range, |record| {
            line.clear();
            Format::Json.write(&partition, record, &mut line);
            count += 1;
            written = out.write_all(&line);
            if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        read.await.with_context(|| format!("cannot read {partition}"))?;
        match written.and_then(|()| out.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            outcome => outcome?,
        }
    }
    Ok(count)
}
