//! `tidelog groups --delete` and `--delete-offsets`.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tidelog_client::{Error, TopicPartition};
use tidelog_replay::scope;

use super::{Args, WIDTH, chosen, connect, explain};
use crate::connect::Options;
use crate::failure::{Failures, misuse};
use crate::output::{Table, inert, joined, print, print_json, quoted};

pub async fn groups(args: &Args, options: &Options) -> Result<()> {
    let client = connect(args, options).await?;
    let names = chosen(&client, args).await?;
    let mut failures = Failures::default();
    let mut deleted = Vec::new();
    for name in &names {
        match client.delete_group(name).await {
            Ok(()) => deleted.push(name),
            Err(error @ Error::UnknownGroup(_)) => failures.push(explain(&client, error).await),
            Err(error) => {
                failures.push(anyhow::Error::new(error).context(format!("cannot delete {}", quoted(name))))
            }
        }
    }
    let list = joined(deleted.iter().map(|name| quoted(name)), ", ");
    if options.json {
        print_json(&json!({"deleted": deleted}))?;
    } else if deleted.len() == names.len() {
        print(format_args!("Deletion of requested consumer groups ({list}) was successful."))?;
    } else if !deleted.is_empty() {
        print(format_args!("These consumer groups were deleted successfully: {list}"))?;
    }
    failures.finish()
}

pub async fn offsets(args: &Args, options: &Options) -> Result<()> {
    let [group] = &args.groups[..] else {
        return Err(misuse("--delete-offsets takes one --group", "run it once for each group"));
    };
    let client = connect(args, options).await?;
    let mut failures = Failures::default();
    let mut partitions = Vec::new();
    for scope in &args.topics {
        if scope.indexes.is_empty() {
            let all = scope::resolve(&client, std::slice::from_ref(scope)).await;
            partitions.extend(failures.keep(all).unwrap_or_default());
        }
        partitions.extend(scope.indexes.iter().map(|&index| TopicPartition::new(&scope.topic, index)));
    }
    let outcomes = match client.delete_commits(group, &partitions).await {
        Ok(outcomes) => outcomes,
        Err(error) => return Err(explain(&client, error).await),
    };
    for (partition, outcome) in &outcomes {
        failures.keep(outcome.clone().with_context(|| format!("cannot delete the offset of {partition}")));
    }
    let verdict = failures.finish();

    let errors = outcomes.values().map(|outcome| outcome.as_ref().err().map(Error::to_string));
    if options.json {
        let rows = outcomes.keys().zip(errors).map(|(partition, error)| {
            json!({"topic": partition.topic, "partition": partition.index, "error": error})
        });
        print_json(&json!({"group": group, "partitions": Value::from_iter(rows)}))?;
        return verdict;
    }
    if verdict.is_ok() {
        print(format_args!("Request succeeded for deleting offsets from group {}.", inert(group)))?;
    }
    let statuses =
        errors.map(|error| error.map_or("Successful".to_owned(), |error| format!("Error: {error}")));
    let table = Table::default()
        .column("TOPIC", WIDTH, outcomes.keys().map(|partition| &partition.topic))
        .column("PARTITION", 10, outcomes.keys().map(|partition| partition.index))
        .column("STATUS", 0, statuses);
    print(format_args!("\n{table}"))?;
    verdict
}
