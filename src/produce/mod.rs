//! `tidelog produce`: each line of stdin becomes a record.

mod lines;

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use bytes::Bytes;
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use jiff::Timestamp;
use serde_json::json;
use tidelog_client::{Acks, Message, Producer};
use tidelog_wire::compression::Codec;

use crate::connect::Options;
use crate::failure::failure;
use crate::output::{counted, notice, print, print_json, quoted};
use crate::time;

#[derive(clap::Args)]
pub struct Args {
    /// Created if it is missing and the broker creates topics on demand
    topic: String,
    #[command(flatten)]
    writing: Writing,
    /// Write to this partition only
    #[arg(short, long, value_name = "P")]
    partition: Option<i32>,
    /// Take what comes before the first SEPARATOR on each line as the record's key
    #[arg(short, long, value_name = "SEPARATOR", value_parser = NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// Stamp the records with this time in place of the present one
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    timestamp: Option<String>,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Writing {
    /// Wait for no reply (0), for the leader (1) or for every in-sync replica (all)
    #[arg(long, value_name = "0|1|all", default_value = "all", value_parser = acks, allow_negative_numbers = true)]
    pub acks: Acks,
    /// How to compress each batch
    #[arg(long, value_name = "CODEC", default_value = Codec::None.name(), value_parser = codec())]
    pub compression: Codec,
}

fn acks(text: &str) -> Result<Acks, &'static str> {
    match text {
        "0" => Ok(Acks::None),
        "1" => Ok(Acks::Leader),
        "all" | "-1" => Ok(Acks::All),
        _ => Err("give 0, 1 or all"),
    }
}

fn codec() -> impl TypedValueParser<Value = Codec> {
    PossibleValuesParser::new(Codec::ALL.map(Codec::name))
        .map(|name| Codec::ALL.into_iter().find(|codec| codec.name() == name).unwrap_or_default())
}

pub async fn run(args: Args, options: &Options) -> Result<()> {
    let timestamp = args.timestamp.as_deref().map(time::understand).transpose()?;
    let client = options.connect().await?;
    let topic = client.topic_on_demand(&args.topic).await?;
    topic.select(args.partition.as_slice())?;
    let mut producer = Producer::new(client, topic, args.writing.acks, args.writing.compression).await?;
    if io::stdin().is_terminal() {
        notice("Type one record on each line, and Ctrl-D to finish.");
    }

    let mut written = 0;
    let mut input = lines::read_stdin();
    while let Some(lines) = input.recv().await {
        let lines = lines.with_context(|| stopped_at(written, written))?;
        let timestamp_ms = timestamp.unwrap_or_else(Timestamp::now).as_millisecond();
        let messages: Vec<Message> =
            lines.iter().map_while(|line| message(line, &args, timestamp_ms)).collect();
        if let Err(rejected) = producer.send(&messages).await {
            return Err(rejected.error)
                .context(stopped_at(written + rejected.first, written + rejected.written));
        }
        written += messages.len();
        if messages.len() < lines.len() {
            let help = "give every line a key, or leave out --key-separator";
            return Err(failure("it has no key separator", help).context(stopped_at(written, written)));
        }
    }
    if options.json {
        return print_json(&json!({"topic": args.topic, "records": written}));
    }
    let verb = if args.writing.acks == Acks::None { "Sent" } else { "Wrote" };
    print(format_args!("{verb} {} to {}", counted(written, "record"), quoted(&args.topic)))
}

fn stopped_at(lines_before: usize, written: usize) -> String {
    format!("stopped at line {} with {} written", lines_before + 1, counted(written, "record"))
}

/// Gives nothing for a line that lacks the key separator.
fn message(line: &Bytes, args: &Args, timestamp_ms: i64) -> Option<Message> {
    let (key, value) = match args.key_separator.as_deref().map(str::as_bytes) {
        None => (None, line.clone()),
        Some(separator) => {
            let at = line.windows(separator.len()).position(|window| window == separator)?;
            (Some(line.slice(..at)), line.slice(at + separator.len()..))
        }
    };
    Some(Message { partition: args.partition, timestamp_ms, key, value })
}
