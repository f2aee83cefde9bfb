//! The `tidelog` binary: one module per subcommand, and a few that they share.

mod alerts;
mod cluster;
mod config;
mod connect;
mod consume;
mod failure;
mod groups;
mod lag;
mod monitor;
mod names;
mod output;
mod outside;
mod position;
mod produce;
mod properties;
mod remedy;
mod reset;
mod serve;
mod text_file;
mod time;
mod topics;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(flatten)]
    options: connect::Options,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a broker
    Serve(serve::Args),
    /// List, create, describe, grow, trim and delete topics
    #[command(subcommand)]
    Topics(topics::Action),
    /// Show or change the settings of a topic, a group or a broker
    Config(config::Args),
    /// Write each line of stdin to a topic as a record
    Produce(produce::Args),
    /// Print a topic's records, one on each line
    Consume(consume::Args),
    /// List, describe, reset and delete consumer groups, with the flags of kafka-consumer-groups.sh
    Groups(Box<groups::Args>),
    /// Show which groups are behind, how far, and why
    Lag(lag::Args),
    /// List, add, remove and test the rules that send alerts about groups
    #[command(subcommand)]
    Alerts(alerts::Action),
    /// Watch a cluster that is not Tidelog: lag, history, metrics and alerts through Kafka's APIs
    Monitor(monitor::Args),
    /// Show the health of a cluster, spread its replicas, and take brokers out
    #[command(subcommand)]
    Cluster(cluster::Action),
}

fn main() -> ExitCode {
    let Cli { options, command } = Cli::parse();
    let outcome = match command {
        Command::Serve(args) => options.refuse_for_serve().and_then(|()| serve::run(args)),
        Command::Topics(action) => run_client(topics::run(action, &options)),
        Command::Config(args) => run_client(config::run(args, &options)),
        Command::Produce(args) => run_client(produce::run(args, &options)),
        Command::Consume(args) => run_client(consume::run(args, &options)),
        Command::Groups(args) => run_client(groups::run(*args, &options)),
        Command::Lag(args) => run_client(lag::run(args, &options)),
        Command::Alerts(action) => run_client(alerts::run(action, &options)),
        Command::Monitor(args) => run_client(monitor::run(args, &options)),
        Command::Cluster(action) => run_client(cluster::run(action, &options)),
    };
    outcome.map_or_else(failure::report, |()| ExitCode::SUCCESS)
}

fn run_client(command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start the runtime")?;
    let outcome = runtime.block_on(command);
    // A thread may be stuck on stdin, stdout or a name lookup. Dropping the runtime would wait for it.
    runtime.shutdown_background();
    outcome
}
