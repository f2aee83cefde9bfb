//! `tidelog cluster rebalance`.

use anyhow::Result;
use tidelog_client::Client;

use super::moves::{self, Flags};
use super::plan::{self, TooFewBrokers};
use super::survey::Survey;
use crate::failure::failure;
use crate::names::find_topic;
use crate::output::{counted, notice, print, quoted};

#[derive(clap::Args)]
pub struct Args {
    /// Give the topics this many replicas. An internal topic changes only if --topic names it
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i16).range(1..), conflicts_with = "cancel")]
    replication_factor: Option<i16>,
    /// Move only this topic's replicas. May be repeated
    #[arg(long = "topic", value_name = "TOPIC", conflicts_with = "cancel")]
    topics: Vec<String>,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(client: &Client, args: Args, json: bool) -> Result<()> {
    if args.flags.cancel {
        return moves::cancel(client, |_| true, json).await;
    }
    for topic in &args.topics {
        find_topic(client, topic).await?;
    }
    let survey = Survey::take(client).await?;
    for (id, broker) in survey.brokers.iter().filter(|(_, broker)| !broker.takes_replicas()) {
        let (why, remedy) = match broker.answers() {
            true => ("is drained or draining", format!("`tidelog cluster drain {id} --cancel` ends that")),
            false => ("does not answer", format!("if it is gone for good, run `tidelog cluster drain {id}`")),
        };
        notice(format_args!("note: broker {id} {why}, and is left out; {remedy}"));
    }

    let mut layout = survey.layout();
    let mut offline = 0;
    for (key, placement) in &mut layout.partitions {
        let is_named = args.topics.contains(&key.topic);
        let is_meant = is_named || args.topics.is_empty();
        offline += usize::from(is_meant && placement.pinned);
        placement.pinned |= !is_meant;
        if let Some(copies) = args.replication_factor.filter(|_| is_named || !survey.partitions[key].internal)
        {
            placement.copies = copies as usize;
        }
    }
    let plan = plan::rebalance(&layout).map_err(|TooFewBrokers { partition, copies, brokers }| {
        let (topic, brokers) = (quoted(&partition.topic), counted(brokers, "broker"));
        let cause = format!("topic {topic} cannot have {copies} replicas: only {brokers} can hold one");
        failure(cause, "start more brokers, or give a lower --replication-factor")
    })?;

    if moves::carry_out(client, (&survey, &plan), |_| true, &args.flags, json).await?.is_none() {
        return Ok(());
    }
    if offline > 0 {
        let cause = format!("{} could not be moved, for want of a leader", counted(offline, "partition"));
        return Err(failure(
            cause,
            "`tidelog cluster status` says which brokers to start; then run this again",
        ));
    }
    if json { Ok(()) } else { print("Balanced") }
}
