//! `tidelog topics trim`.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::connect::Options;
use crate::failure::{Failures, failure};
use crate::names::find_topic;
use crate::output::{Table, print, print_json};
use crate::position::Position;

#[derive(clap::Args)]
pub struct Args {
    topic: String,
    /// Delete what lies before this: an offset, a time, or `end` for everything
    #[arg(long, value_name = "X", allow_hyphen_values = true)]
    before: String,
    /// Only these partitions
    #[arg(short, long = "partition", value_name = "P", value_delimiter = ',')]
    partitions: Vec<i32>,
}

pub async fn run(args: Args, options: &Options) -> Result<()> {
    let before = Position::parse(&args.before)?;
    let client = options.connect().await?;
    let partitions = find_topic(&client, &args.topic).await?.select(&args.partitions)?;
    let logs = client.bounds(&partitions).await?;
    let targets = before.locate(&client, &logs).await?;
    // Checked for all before any is trimmed, because nothing brings records back.
    if let Position::Offset(offset) = before
        && let Some((partition, log)) = logs.iter().find(|(_, log)| offset > log.end)
    {
        return Err(failure(
            format!("{partition} ends at offset {}, before {offset}; nothing was deleted", log.end),
            "choose partitions with --partition, give `end` for everything, or write an epoch time as @NUMBER",
        ));
    }

    let mut failures = Failures::default();
    let mut rows = Vec::new();
    for (partition, outcome) in client.delete_records(targets).await {
        let start = failures.keep(outcome.with_context(|| format!("cannot trim {partition}")));
        rows.extend(start.map(|start| (partition.index, logs[&partition].start, start)));
    }
    if options.json {
        let rows =
            rows.iter().map(|(index, old, new)| json!({"partition": index, "old_start": old, "start": new}));
        print_json(&json!({"topic": args.topic, "partitions": Value::from_iter(rows)}))?;
    } else if !rows.is_empty() {
        let table = Table::default()
            .column("PARTITION", 0, rows.iter().map(|(index, ..)| index))
            .column("OLD-START", 0, rows.iter().map(|(_, old, _)| old))
            .column("NEW-START", 0, rows.iter().map(|(.., new)| new));
        print(table)?;
    }
    failures.finish()
}
