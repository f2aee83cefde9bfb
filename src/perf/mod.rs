//! `tidelog perf`: loads any Kafka-compatible cluster, and shows its throughput and percentiles.

mod load;
mod meter;
mod report;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::RangedU64ValueParser;
use clap::value_parser;
use tidelog_client::{Acks, Client, NewTopic, Topic};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};

use self::load::{LABEL_BYTES, Load};
use crate::connect::Options;
use crate::failure::{Failures, failure};
use crate::names::{find_topic, key_value};
use crate::output::{counted, notice, print, print_json, quoted};
use crate::process::stop_signals;
use crate::produce::Writing;
use crate::time;

const PROGRESS_EVERY: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(10);
const MAX_BYTES: u64 = 64 << 20;

#[derive(Clone, clap::Args)]
pub struct Args {
    /// Write to this topic, and leave the records in it [default: a new topic, deleted at the end]
    #[arg(long, value_name = "TOPIC", conflicts_with_all = ["partitions", "replication_factor", "settings"])]
    topic: Option<String>,
    /// The new topic's partitions
    #[arg(short, long, value_name = "N", default_value_t = 16, value_parser = value_parser!(i32).range(1..))]
    partitions: i32,
    /// The new topic's copies [default: the broker's default.replication.factor]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// A setting of the new topic, such as durability=replicated
    #[arg(short = 'c', long = "config", value_name = "KEY=VALUE", value_parser = key_value)]
    settings: Vec<(String, String)>,
    /// How long to write for. Catching up with --rate may add 10 s
    #[arg(short, long, value_name = "DURATION", default_value = "10s", value_parser = time::length)]
    duration: Duration,
    /// Records a second, from all producers together [default: as many as the cluster takes]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Each has its own connections, and one request on each at a time
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u16).range(1..))]
    producers: u16,
    /// Each reads every record, as a group would
    #[arg(long, value_name = "N", default_value_t = 1)]
    consumers: u16,
    /// The size of a record's value
    #[arg(long, value_name = "BYTES", default_value_t = 1000, value_parser = bytes_from(LABEL_BYTES))]
    record_bytes: usize,
    /// How much goes to one partition before the next has its turn
    #[arg(long, value_name = "BYTES", default_value_t = 16384, value_parser = bytes_from(1))]
    batch_bytes: usize,
    /// Give each record one of this many keys, which chooses its partition
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    keys: Option<u64>,
    #[command(flatten)]
    writing: Writing,
}

fn bytes_from(least: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least as u64..=MAX_BYTES)
}

pub async fn run(args: Args, options: &Options) -> Result<()> {
    let client = options.connect().await?;
    let stop_wanted = stop_signals()?;
    if let Some(name) = &args.topic {
        let topic = find_topic(&client, name).await?;
        return measure(args, &client, topic, options, stop_wanted).await;
    }
    let new = NewTopic {
        name: format!("tidelog-perf-{:08x}", fastrand::u32(..)),
        partitions: Some(args.partitions),
        replication_factor: args.replication_factor,
        settings: args.settings.clone(),
    };
    let topic = client.create_topic(&new).await.context("cannot create a topic to load")?;
    let mut failures = Failures::default();
    failures.keep(measure(args, &client, topic, options, stop_wanted).await);
    let deleted = client.delete_topic(&new.name).await;
    failures.keep(deleted.with_context(|| format!("cannot delete the topic {}", quoted(&new.name))));
    failures.finish()
}

/// The first signal ends the writing early. A second gives up.
async fn measure(
    args: Args,
    client: &Client,
    topic: Topic,
    options: &Options,
    mut stop_wanted: impl AsyncFnMut(),
) -> Result<()> {
    notice(format_args!(
        "Loading {} ({}) with {} and {}. Ctrl-C stops early.",
        quoted(&topic.name),
        counted(topic.partitions.len(), "partition"),
        counted(args.producers, "producer"),
        counted(args.consumers, "consumer"),
    ));
    let interrupted = || anyhow::anyhow!("interrupted");
    let (config, mut tasks) = (options.config()?, JoinSet::new());
    let load = tokio::select! {
        started = Load::start(args, client, topic, &config, &mut tasks) => started?,
        () = stop_wanted() => return Err(interrupted()),
    };
    let mut progress = interval_at(Instant::now() + PROGRESS_EVERY, PROGRESS_EVERY);
    progress.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut ended = pin!(arrival(load.clone(), config.patience));
    let missing = loop {
        tokio::select! {
            Some(task) = tasks.join_next() => if let Err(error) = task? { break Err(error) },
            _ = progress.tick() => notice(report::progress(&load)),
            () = stop_wanted() => if !load.stop() { return Err(interrupted()) },
            missing = &mut ended => break Ok(missing),
        }
    };
    let summary = report::Summary::of(&load);
    if missing.is_ok() || load.written.records() > 0 {
        if options.json { print_json(&summary) } else { print(&summary) }?;
    }
    let missing = missing?;
    if missing > 0 && load.args.writing.acks != Acks::None {
        let cause = format!("the consumers never got {}", counted(missing, "acknowledged record"));
        return Err(failure(cause, "look at the topic's retention and compaction, and at the brokers' logs"));
    }
    Ok(())
}

/// Waits for the producers to end, and for the consumers while they get anywhere. Gives how much they lack.
async fn arrival(load: Arc<Load>, patience: Duration) -> u64 {
    let mut last_news = (Instant::now(), 0);
    loop {
        sleep(LOOK_EVERY).await;
        let is_writing = load.is_writing();
        let received = load.received.records();
        let missing = (load.written.records() * u64::from(load.args.consumers)).saturating_sub(received);
        if is_writing || received > last_news.1 {
            last_news = (Instant::now(), received);
        }
        if !is_writing && (missing == 0 || last_news.0.elapsed() > patience) {
            return missing;
        }
    }
}
