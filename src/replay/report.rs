//! A replay's plan as a table, as JSON and as an offsets file.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use tidelog_client::TopicPartition;
use tidelog_replay::{Basis, Move, Preview, offsets_file};
use tidelog_wire::extension::steering::Stop;

use super::Args;
use crate::connect::Options;
use crate::consume::format::record_json;
use crate::failure::unwritable;
use crate::history::{describe, overrun, stops_table};
use crate::output::{Table, cell, counted, inert_json, notice, print, print_json, quoted};
use crate::time::stamp;

/// More warnings than this would bury the table. Its NOTE column and the JSON mark every partition.
const MOST_WARNINGS: usize = 10;

/// What `--execute` came to.
pub struct Outcome {
    /// What `--undo` takes.
    pub id: Option<u64>,
    pub stops: Vec<Stop>,
}

pub fn notes(preview: &Preview) {
    match &preview.basis {
        Basis::Checkpoint { at_ms } => {
            notice(format_args!("using the checkpoint of {}", cell(stamp(*at_ms))))
        }
        Basis::Undo(event) => {
            notice(format_args!("undoing {} of {}: {}", event.id, cell(stamp(event.at_ms)), describe(event)));
        }
        Basis::Ledger(skips) => {
            let count: i64 = skips.iter().filter_map(|skip| Some(skip.last + 1 - skip.recover_from?)).sum();
            notice(format_args!(
                "note: this delivers {} that the group skipped; what it has read since comes again",
                counted(count, "record")
            ));
        }
        Basis::Request | Basis::Record { .. } => {}
    }
    let warnings = preview.warnings();
    for note in preview.notes.iter().chain(warnings.iter().take(MOST_WARNINGS)) {
        notice(format_args!("note: {note}"));
    }
    if warnings.len() > MOST_WARNINGS {
        notice(format_args!(
            "note: and likewise {}",
            counted(warnings.len() - MOST_WARNINGS, "more partition")
        ));
    }
}

/// `-` is stdout.
pub fn export(preview: &Preview, path: &Path) -> Result<()> {
    let mut rows = Vec::new();
    for (partition, step) in &preview.plan {
        match step.to {
            Some(to) => rows.push(offsets_file::row(None, partition, to)),
            None => notice(format_args!("note: {partition} is to have no commit, which a file cannot say")),
        }
    }
    if path == Path::new("-") {
        return print(rows.join("\n"));
    }
    fs::write(path, rows.join("\n") + "\n")
        .map_err(|error| unwritable(format!("cannot write {}", path.display()), error))
}

pub fn result(preview: &Preview, args: &Args, options: &Options, outcome: Option<&Outcome>) -> Result<()> {
    if options.json {
        return print_json(&to_json(preview, outcome));
    }
    let mut text = format!("{}\n\n", table(preview));
    if let Basis::Record { record, .. } = &preview.basis {
        let line = record.view(|view| record_json(&record.partition, view)).to_string();
        text += &format!("The record:\n{}\n\n", inert_json(&line));
    }
    text += &summary(preview, outcome.is_some());
    show(&text, args)?;
    if let Some(id) = outcome.and_then(|outcome| outcome.id) {
        let flags = ["--undo", &id.to_string(), "--execute"];
        notice(format_args!("to undo it: {}", options.command_line("replay", &preview.group, &flags)));
    }
    Ok(())
}

pub fn stops(stops: &[Stop], args: &Args) -> Result<()> {
    if stops.is_empty() {
        return Ok(());
    }
    let total: i64 = stops.iter().filter_map(overrun).sum();
    let verdict = match stops.iter().filter(|stop| !stop.reached).count() {
        0 => "Paused at the end".to_owned(),
        ahead => format!("{} will pause on getting there", counted(ahead, "partition")),
    };
    show(&format!("\n{}\n\n{verdict}. Overrun: {}.", stops_table(stops), counted(total, "record")), args)
}

/// An export to stdout must be all that is there.
fn show(text: &str, args: &Args) -> Result<()> {
    if args.export.as_deref() == Some(Path::new("-")) {
        notice(text);
        return Ok(());
    }
    print(text)
}

fn table(preview: &Preview) -> Table {
    let (keys, steps) = (preview.plan.keys(), preview.plan.values());
    let (has_end, has_note) =
        (steps.clone().any(|it| it.until.is_some()), steps.clone().any(|it| it.caveat.is_some()));
    Table::default()
        .column("TOPIC", 0, keys.clone().map(|key| &key.topic))
        .column("PARTITION", 0, keys.map(|key| key.index))
        .column("FROM", 0, steps.clone().map(|step| cell(step.from)))
        .column("TO", 0, steps.clone().map(|step| cell(step.to)))
        .column_if(has_end, "UNTIL", 0, steps.clone().map(|step| cell(step.until)))
        .column("TIME-THERE", 0, steps.clone().map(|step| cell(step.time_ms.and_then(stamp))))
        .column("REREAD", 0, steps.clone().map(|step| cell(step.reread())))
        .column("SKIPPED", 0, steps.clone().map(|step| cell(step.skipped())))
        .column_if(has_note, "NOTE", 0, steps.map(|step| cell(step.caveat.map(|caveat| caveat.label()))))
}

fn summary(preview: &Preview, is_done: bool) -> String {
    let (verb, tense) = if is_done { ("Moved", "will") } else { ("Would move", "would") };
    let mut text = format!(
        "{verb} group {} on {}: {} {tense} be read again, and {} skipped.",
        quoted(&preview.group),
        counted(preview.plan.len(), "partition"),
        counted(preview.total(Move::reread), "record"),
        preview.total(Move::skipped),
    );
    let uncommitted = preview.plan.values().filter(|step| step.to.is_none()).count();
    if uncommitted > 0 {
        let partitions = counted(uncommitted, "partition");
        text += &format!(" {partitions} {tense} have no commit, so auto.offset.reset decides there.");
    }
    text
}

fn to_json(preview: &Preview, outcome: Option<&Outcome>) -> Value {
    let stops = outcome.iter().flat_map(|outcome| &outcome.stops);
    let overruns: tidelog_client::PerPartition<_> =
        stops.map(|stop| (TopicPartition::new(&stop.topic, stop.partition), overrun(stop))).collect();
    let partitions = preview.plan.iter().map(|(key, step)| {
        json!({
            "topic": key.topic, "partition": key.index, "from": step.from, "to": step.to,
            "time": step.time_ms.and_then(stamp), "reread": step.reread(), "skipped": step.skipped(),
            "until": step.until, "overrun": overruns.get(key), "note": step.warning(key),
        })
    });
    let mut object = json!({
        "group": preview.group,
        "executed": outcome.is_some(),
        "id": outcome.and_then(|outcome| outcome.id),
        "partitions": Value::from_iter(partitions),
        "notes": preview.notes,
    });
    match &preview.basis {
        Basis::Checkpoint { at_ms } => object["checkpoint"] = json!(stamp(*at_ms)),
        Basis::Undo(event) => object["undoes"] = json!(event.id),
        Basis::Record { record, .. } => {
            object["record"] = record.view(|view| record_json(&record.partition, view))
        }
        Basis::Request | Basis::Ledger(_) => {}
    }
    object
}
