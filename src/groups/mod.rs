//! `tidelog groups`: the flags, columns and CSV of `kafka-consumer-groups.sh`, with honest exit codes.

mod args;
mod delete;
mod describe;
mod lag;
mod list;
mod pattern;
mod reset;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use tidelog_client::{Client, Error};
use tidelog_replay::names::unknown_group;

pub use self::args::Args;
use crate::connect::Options;

/// The least width that Kafka's tool gives most columns.
const WIDTH: usize = 15;

pub async fn run(args: Args, options: &Options) -> Result<()> {
    match &args {
        Args { validate_regex: Some(regex), .. } => pattern::run(regex, options.json),
        Args { list: true, .. } => list::run(&args, options).await,
        Args { describe: true, .. } => describe::run(&args, options).await,
        Args { delete: true, .. } => delete::groups(&args, options).await,
        Args { delete_offsets: true, .. } => delete::offsets(&args, options).await,
        _ => reset::run(&args, options).await,
    }
}

async fn connect(args: &Args, options: &Options) -> Result<Client> {
    let mut config = options.config()?;
    if let Some(timeout) = args.timeout {
        config.patience = Duration::from_millis(timeout.into());
    }
    Ok(Client::connect(config).await?)
}

/// The groups that `--group` or `--all-groups` name.
async fn chosen(client: &Client, args: &Args) -> Result<BTreeSet<String>> {
    if args.all_groups {
        return Ok(client.groups().await?.into_iter().map(|group| group.name).collect());
    }
    Ok(args.groups.iter().cloned().collect())
}

/// Adds the nearest name to an error about a group that does not exist.
async fn explain(client: &Client, error: Error) -> anyhow::Error {
    let Error::UnknownGroup(name) = error else { return error.into() };
    unknown_group(client, &name).await.into()
}
