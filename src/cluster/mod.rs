//! `tidelog cluster`: shows a cluster's health, moves its replicas and changes its members.
//!
//! The cluster holds all the state of a move, so a command that was interrupted is simply run again.

mod drain;
mod members;
mod moves;
mod plan;
mod problems;
mod progress;
mod rebalance;
mod size;
mod status;
mod survey;
mod throttle;

use anyhow::Result;
use tidelog_wire::BrokerId;

use crate::connect::Options;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Show the brokers, and the partitions that are offline, short of replicas or moving
    Status,
    /// Even out replicas and leaders over the brokers, or change how many replicas topics have
    Rebalance(rebalance::Args),
    /// Move every replica off a broker, running or dead, and give it no new ones
    Drain(drain::Args),
    /// Forget a broker that has been drained and stopped
    Remove(Node),
    /// Change which nodes elect the controller
    #[command(subcommand)]
    Voters(Vote),
}

#[derive(clap::Subcommand)]
pub enum Vote {
    /// Give a running node a vote
    Add(Node),
    /// Take a node's vote away. It stays a broker
    Remove(Node),
}

#[derive(clap::Args)]
pub struct Node {
    /// The node's id
    #[arg(value_parser = node_id)]
    id: BrokerId,
}

fn node_id(text: &str) -> Result<BrokerId, &'static str> {
    let id = text.parse().ok().filter(|id| *id >= 0);
    id.map(BrokerId).ok_or("give a node's id, as `tidelog cluster status` shows it")
}

pub async fn run(action: Action, options: &Options) -> Result<()> {
    let (client, json) = (&options.connect().await?, options.json);
    match action {
        Action::Status => status::run(client, json).await,
        Action::Rebalance(args) => rebalance::run(client, args, json).await,
        Action::Drain(args) => drain::run(client, args, json).await,
        Action::Remove(Node { id }) => members::remove(client, id, json).await,
        Action::Voters(Vote::Add(Node { id })) => members::set_vote(client, id, true, json).await,
        Action::Voters(Vote::Remove(Node { id })) => members::set_vote(client, id, false, json).await,
    }
}

fn numbers(ids: &[BrokerId]) -> Vec<i32> {
    ids.iter().map(|id| id.0).collect()
}
