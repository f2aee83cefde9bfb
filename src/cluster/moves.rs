//! What `rebalance` and `drain` share: showing a plan, carrying it out, and cancelling it.

use anyhow::Result;
use serde_json::{Value, json};
use tidelog_client::{Client, PerPartition, Reassignment, TopicPartition};
use tidelog_wire::BrokerId;

use super::plan::Plan;
use super::size::{rate, size};
use super::survey::Survey;
use super::{numbers, progress, throttle};
use crate::output::{Table, counted, joined, notice, print, print_json};

#[derive(clap::Args)]
pub struct Flags {
    /// Copy no faster than this from each broker, such as 10M. Give it again to change it
    #[arg(long, value_name = "BYTES_PER_SECOND", value_parser = rate)]
    throttle: Option<u64>,
    /// Show the moves and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Start the moves and return. Run the command again to wait for them and lift the throttle
    #[arg(long, conflicts_with = "dry_run")]
    pub no_wait: bool,
    /// Undo the moves that have not finished, and lift the throttle
    #[arg(long, conflicts_with_all = ["throttle", "dry_run", "no_wait"])]
    pub cancel: bool,
}

struct Move<'a> {
    key: &'a TopicPartition,
    from: Vec<BrokerId>,
    to: &'a [BrokerId],
    new_replicas: usize,
    bytes: u64,
}

/// Those of `plan`, and those of ours that are under way.
fn moves<'a>(survey: &'a Survey, plan: &'a Plan, is_ours: &impl Fn(&Reassignment) -> bool) -> Vec<Move<'a>> {
    let moves = survey.partitions.iter().filter_map(|(key, partition)| {
        let under_way = partition.moving.as_ref().filter(|moving| is_ours(moving));
        let to = plan.get(key).or(under_way.map(|moving| &moving.target))?;
        let from: Vec<_> = partition.established().collect();
        let new_replicas = to.iter().filter(|id| !from.contains(id)).count();
        Some(Move { key, from, to, new_replicas, bytes: survey.bytes(key) * new_replicas as u64 })
    });
    moves.collect()
}

/// Returns the cluster as it is afterwards, if the moves were seen to their end.
pub async fn carry_out(
    client: &Client,
    (survey, plan): (&Survey, &Plan),
    is_ours: impl Fn(&Reassignment) -> bool,
    flags: &Flags,
    json: bool,
) -> Result<Option<Survey>> {
    let moves = moves(survey, plan, &is_ours);
    let summary = format!(
        "{}: {}, {} to copy",
        counted(moves.len(), "partition"),
        counted(moves.iter().map(|it| it.new_replicas).sum::<usize>(), "new replica"),
        size(moves.iter().map(|it| it.bytes).sum())
    );
    let say = |text: String| if json { Ok(()) } else { print(text) };
    let mut ended = None;
    if flags.dry_run {
        say(if moves.is_empty() {
            "Nothing to move".into()
        } else {
            format!("{}\nWould move {summary}", table(&moves))
        })?;
    } else {
        if !moves.is_empty() {
            start(client, survey, plan, flags.throttle).await?;
            say(format!("{} {summary}", if plan.is_empty() { "Still moving" } else { "Moving" }))?;
        }
        if flags.no_wait && !moves.is_empty() {
            notice("note: run this again without --no-wait to wait for the moves and lift any throttle");
        } else {
            progress::wait(client, &is_ours).await?;
            client.elect_preferred_leaders().await?;
            let survey = Survey::take(client).await?;
            throttle::lift(client, &survey).await?;
            ended = Some(survey);
        }
    }
    if json {
        let moves = Value::from_iter(moves.iter().map(|Move { key, from, to, bytes, .. }| {
            json!({"topic": key.topic, "partition": key.index, "from": numbers(from), "to": numbers(to), "bytes": bytes})
        }));
        print_json(&json!({"executed": !flags.dry_run, "finished": ended.is_some(), "moves": moves}))?;
    }
    Ok(ended)
}

async fn start(client: &Client, survey: &Survey, plan: &Plan, rate: Option<u64>) -> Result<()> {
    match rate {
        Some(rate) => throttle::impose(client, survey, plan, rate).await?,
        // An earlier command that was not waited for may have left one.
        None => throttle::lift(client, survey).await?,
    }
    Ok(client
        .reassign(plan.iter().map(|(key, replicas)| (key.clone(), Some(replicas.clone()))).collect())
        .await?)
}

pub async fn cancel(client: &Client, is_ours: impl Fn(&Reassignment) -> bool, json: bool) -> Result<()> {
    let ours = client.reassignments().await?.into_iter().filter(|(_, moving)| is_ours(moving));
    let ours: PerPartition<_> = ours.map(|(key, _)| (key, None)).collect();
    client.reassign(ours.clone()).await?;
    throttle::lift(client, &Survey::take(client).await?).await?;
    if json {
        let cancelled = ours.keys().map(|key| json!({"topic": key.topic, "partition": key.index}));
        return print_json(&json!({"cancelled": Value::from_iter(cancelled)}));
    }
    print(format_args!("Cancelled {}", counted(ours.len(), "move")))
}

fn table(moves: &[Move]) -> Table {
    Table::default()
        .column("PARTITION", 0, moves.iter().map(|it| it.key))
        .column("FROM", 0, moves.iter().map(|it| joined(&it.from, ",")))
        .column("TO", 0, moves.iter().map(|it| joined(it.to, ",")))
        .column("COPIES", 0, moves.iter().map(|it| size(it.bytes)))
}
