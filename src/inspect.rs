//! `tidelog inspect`: checks and dumps a stopped node's data, and cuts damage out of it.

use std::io::IsTerminal;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use tidelog_broker::inspect::{Checked, Piece, Stopped};
use tidelog_client::TopicPartition;
use tidelog_wire::batch::BatchHeader;
use tidelog_wire::{Offset, PartitionId, shell};

use crate::consume::format::Format;
use crate::failure::{explain, failure};
use crate::output::{Table, cell, counted, joined, notice, print, print_json, quoted, write_stdout};
use crate::time::stamp;

#[derive(clap::Args)]
pub struct Args {
    /// The data directory of a node that is stopped
    #[arg(long, global = true, value_name = "DIR", default_value = "./tidelog-data")]
    data_dir: PathBuf,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Read the metadata and every log, and report what is damaged. It changes nothing
    Check {
        /// Only this topic's logs
        topic: Option<String>,
    },
    /// Print a partition's batches, or its records. It changes nothing
    Dump {
        topic: String,
        partition: i32,
        /// The first offset
        #[arg(long, default_value_t = 0)]
        from: i64,
        /// The offset to stop before
        #[arg(long)]
        until: Option<i64>,
        /// Print the records, as `tidelog consume` does
        #[arg(long)]
        records: bool,
    },
    /// Give up the damaged records of a partition that has no other replica. A preview without --execute
    Cut {
        topic: String,
        partition: i32,
        #[arg(long)]
        execute: bool,
    },
}

pub fn run(Args { data_dir, action }: Args, json: bool) -> Result<()> {
    let node = Stopped::open(&data_dir).map_err(explain)?;
    match action {
        Action::Check { topic } => check(&node, topic.as_deref(), &data_dir, json),
        Action::Dump { topic, partition, from, until, records } => {
            let (id, offsets) =
                (find(&node, &topic, partition)?, Offset(from)..Offset(until.unwrap_or(i64::MAX)));
            dump(&node, (&TopicPartition::new(&topic, partition), id), offsets, records, json)
        }
        Action::Cut { topic, partition, execute } => {
            let id = find(&node, &topic, partition)?;
            let checked = node.check(topic, id).map_err(explain)?;
            cut(node, &checked, execute, json)
        }
    }
}

fn no_log(what: String) -> anyhow::Error {
    failure(format!("this node has no log of {what}"), "`tidelog inspect check` lists those that it has")
}

fn find(node: &Stopped, topic: &str, partition: i32) -> Result<PartitionId> {
    let found = node.logs().into_iter().find(|(name, id)| name == topic && id.partition == partition);
    found.map(|(_, id)| id).ok_or_else(|| no_log(format!("partition {partition} of {}", quoted(topic))))
}

fn lost_in(checked: &Checked) -> impl Iterator<Item = &Range<Offset>> {
    checked.findings.iter().flat_map(|finding| finding.lost.iter().flatten())
}

fn offsets(range: &Range<Offset>) -> String {
    match range.end - range.start {
        1 => format!("offset {}", range.start),
        _ => format!("offsets {} to {}", range.start, range.end + -1),
    }
}

fn described(checked: &Checked) -> Value {
    let ranges = lost_in(checked).map(|range| json!({"first": range.start, "last": range.end + -1}));
    json!({
        "topic": checked.topic,
        "partition": checked.id.partition,
        "start": checked.offsets.as_ref().map(|offsets| offsets.start),
        "end": checked.offsets.as_ref().map(|offsets| offsets.end),
        "size_bytes": checked.size_bytes,
        "replicas": checked.replicas,
        "damage": Value::from_iter(checked.findings.iter().map(|finding| finding.what.clone())),
        "unreadable": Value::from_iter(ranges),
    })
}

fn check(node: &Stopped, topic: Option<&str>, data_dir: &Path, json: bool) -> Result<()> {
    let logs = node.logs().into_iter().filter(|(name, _)| topic.is_none_or(|topic| topic == name));
    let all: Vec<_> =
        logs.map(|(name, id)| node.check(name, id)).collect::<Result<_, _>>().map_err(explain)?;
    if let Some(topic) = topic.filter(|_| all.is_empty()) {
        return Err(no_log(quoted(topic)));
    }
    if json {
        print_json(
            &json!({"metadata_damage": node.metadata_fault(), "logs": Value::from_iter(all.iter().map(described))}),
        )?;
    } else {
        let state = |it: &Checked| match joined(lost_in(it).map(offsets), ", ") {
            _ if it.findings.is_empty() => "ok".to_owned(),
            lost if lost.is_empty() => "damaged".to_owned(),
            lost => format!("damaged: {lost}"),
        };
        let table = Table::default()
            .column("TOPIC", 0, all.iter().map(|it| &it.topic))
            .column("PARTITION", 0, all.iter().map(|it| it.id.partition))
            .column("START", 0, all.iter().map(|it| cell(it.offsets.as_ref().map(|offsets| offsets.start))))
            .column("END", 0, all.iter().map(|it| cell(it.offsets.as_ref().map(|offsets| offsets.end))))
            .column("BYTES", 0, all.iter().map(|it| it.size_bytes))
            .column("STATE", 0, all.iter().map(state));
        print(table)?;
    }
    let damaged: Vec<_> = all.iter().filter(|it| !it.findings.is_empty()).collect();
    damaged.iter().flat_map(|it| &it.findings).for_each(|finding| notice(&finding.what));
    if let Some(fault) = node.metadata_fault() {
        let help = "restore the data directory from a backup. A node with two other voters fetches it when it starts";
        return Err(failure(fault, help));
    }
    let Some(first) = damaged.iter().min_by_key(|it| it.replicas) else { return Ok(()) };
    let help = match first.replicas {
        Some(2..) => "start the node, which mends them from their other replicas".to_owned(),
        _ => format!(
            "restore the files from a backup, or give the records up: {}",
            cut_command(&first.topic, first.id.partition, data_dir)
        ),
    };
    Err(failure(format!("found damage in {}", counted(damaged.len(), "log")), help))
}

fn cut_command(topic: &str, partition: i32, data_dir: &Path) -> String {
    let (partition, data_dir) = (partition.to_string(), data_dir.display().to_string());
    shell::command(&["inspect", "cut"], &[topic, partition.as_str()], &["--data-dir", data_dir.as_str()])
}

fn batch_line(header: &BatchHeader, json: bool) -> String {
    let producer = Some(header.producer).filter(|_| header.is_idempotent());
    let fields = [
        ("first", json!(header.base_offset)),
        ("last", json!(header.end_offset() + -1)),
        ("records", json!(header.record_count)),
        ("bytes", json!(header.size)),
        ("epoch", json!(header.leader_epoch)),
        ("codec", json!(header.codec.name())),
        ("max_timestamp", json!(stamp(header.max_timestamp))),
        ("producer", json!(producer.map(|it| it.id))),
        ("producer_epoch", json!(producer.map(|it| it.epoch))),
        ("sequence", json!(producer.map(|it| it.first_sequence))),
        ("transactional", json!(header.is_transactional())),
        ("control", json!(header.is_control())),
    ];
    if json {
        return Value::from_iter(fields).to_string();
    }
    let shown = fields.iter().filter(|(_, value)| !matches!(value, Value::Null | Value::Bool(false)));
    joined(shown.map(|(name, value)| format!("{name}={}", value.to_string().trim_matches('"'))), " ")
}

fn dump(
    node: &Stopped,
    (partition, id): (&TopicPartition, PartitionId),
    wanted: Range<Offset>,
    records: bool,
    json: bool,
) -> Result<()> {
    let plain = Format::Plain { key_separator: None, for_terminal: std::io::stdout().is_terminal() };
    let format = if json { Format::Json } else { plain };
    let (mut unreadable, mut written, mut scratch) = (Vec::new(), Ok(true), Vec::new());
    let visit = |piece: Piece<'_>| {
        let mut out = Vec::new();
        match piece {
            Piece::Damaged(lost) => unreadable.extend((lost.start < wanted.end).then_some(lost)),
            Piece::Batch(batch) if batch.header.base_offset >= wanted.end => return false,
            Piece::Batch(batch) if !records => {
                out.extend((batch_line(&batch.header, json) + "\n").as_bytes())
            }
            Piece::Batch(batch) if batch.header.is_control() => {}
            Piece::Batch(batch) => {
                match batch.records(&mut scratch).ok().and_then(|it| it.collect::<Result<Vec<_>, _>>().ok()) {
                    Some(all) => all
                        .iter()
                        .filter(|it| wanted.contains(&it.offset))
                        .for_each(|it| format.write(partition, it, &mut out)),
                    None => unreadable.push(batch.header.base_offset..batch.header.end_offset()),
                }
            }
        }
        written = write_stdout(&out);
        matches!(written, Ok(true))
    };
    node.walk(id, wanted.start, visit).map_err(explain)?;
    written?;
    if unreadable.is_empty() {
        return Ok(());
    }
    let cause = format!("damaged, and left out: {}", joined(unreadable.iter().map(offsets), ", "));
    Err(failure(cause, "`tidelog inspect check` names the files and the ways out"))
}

fn cut(node: Stopped, checked: &Checked, execute: bool, json: bool) -> Result<()> {
    let name = format!("{}-{}", checked.topic, checked.id.partition);
    if let Some(hopeless) = checked.findings.iter().find(|finding| finding.lost.is_none()) {
        notice(&hopeless.what);
        let help = "restore the file from a backup, or move the log's directory away to start it empty";
        return Err(failure(format!("no cut can mend {name}"), help));
    }
    match checked.replicas {
        _ if checked.findings.is_empty() => notice(format_args!("{name} is not damaged.")),
        Some(1) => checked.findings.iter().for_each(|finding| notice(&finding.what)),
        Some(count) => {
            let cause = format!("{name} has {count} replicas, and the others may have these records");
            return Err(failure(cause, "start the node, which mends its copy from them"));
        }
        None => {
            let cause = format!("the metadata does not say whether {name} has other replicas");
            return Err(failure(cause, "restore the whole data directory from one backup"));
        }
    }
    let executes = execute && !checked.findings.is_empty();
    if executes {
        node.cut(checked).map_err(explain)?;
    }
    if json {
        let mut described = described(checked);
        described["executed"] = executes.into();
        return print_json(&described);
    }
    let verb = if executes { "Gave" } else { "Would give" };
    lost_in(checked).try_for_each(|range| print(format_args!("{verb} up {} of {name}.", offsets(range))))?;
    if executes {
        notice("When the node starts, `tidelog skips` lists them for each group that had not read them.");
    } else if !checked.findings.is_empty() {
        notice("Nothing was changed. Add --execute to cut.");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_suggested_cut_is_a_valid_command_line() {
        for topic in ["orders", "-orders"] {
            let line = cut_command(topic, 0, Path::new("my data"));
            let parsed = crate::program().try_get_matches_from(shlex::split(&line).unwrap());
            assert!(parsed.is_ok(), "{line}");
        }
    }
}
