//! `tidelog consume`: prints a topic's records, alone or as a member of a group.

pub mod format;
mod group;
mod reader;

use std::io::{self, IsTerminal};

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;

use self::format::Format;
use self::reader::{Range, Reader};
use crate::connect::Options;
use crate::names::find_topic;
use crate::position::Position;

#[derive(clap::Args)]
pub struct Args {
    topic: String,
    /// Only these partitions
    #[arg(short, long = "partition", value_name = "P", value_delimiter = ',')]
    partitions: Vec<i32>,
    /// Where to begin: start, end, an offset or a time. A group's commits come first [default: start]
    #[arg(long, value_name = "X", allow_hyphen_values = true)]
    from: Option<String>,
    /// Stop before this: end, an offset or a time. Without it, new records are awaited for ever
    #[arg(long, value_name = "X", allow_hyphen_values = true)]
    until: Option<String>,
    /// Resume from this group's commits, and commit what has been printed
    #[arg(short, long, value_name = "G", value_parser = NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// Join the group and read its share, but commit nothing
    #[arg(long, requires = "group", conflicts_with = "partitions")]
    no_commit: bool,
    /// Stop after this many records
    #[arg(short = 'n', long, value_name = "N")]
    max_messages: Option<u64>,
    /// Print each record's key and this before its value
    #[arg(short, long, value_name = "SEPARATOR", conflicts_with = "json")]
    key_separator: Option<String>,
}

pub async fn run(args: Args, options: &Options) -> Result<()> {
    let from = args.from.as_deref().map(Position::parse).transpose()?;
    let until = args.until.as_deref().map(Position::parse).transpose()?;
    let client = options.connect().await?;
    let partitions = find_topic(&client, &args.topic).await?.select(&args.partitions)?;
    let logs = client.bounds(&partitions).await?;
    let range = Range {
        from: from.map(|from| from.or_epoch_time(&logs)).transpose()?,
        until: until.map(|until| until.or_epoch_time(&logs)).transpose()?,
        max_records: args.max_messages.unwrap_or(u64::MAX),
    };
    let format = match options.json {
        true => Format::Json,
        false => {
            Format::Plain { key_separator: args.key_separator, for_terminal: io::stdout().is_terminal() }
        }
    };
    let mut reader = Reader::new(client.clone(), range, format);
    let whole_topic = args.partitions.is_empty();

    match args.group {
        Some(group) if whole_topic => {
            group::read_as_member(&client, &group, &args.topic, reader, !args.no_commit).await
        }
        Some(group) => group::read_chosen(&client, &group, &partitions, reader).await,
        None => {
            reader.assign(&partitions, &Default::default()).await?;
            while !reader.is_done() {
                reader.print_more().await?;
                if whole_topic {
                    reader.watch_for_new_partitions(&args.topic).await?;
                }
            }
            Ok(())
        }
    }
}
