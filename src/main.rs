//! The `tidelog` binary: one module per subcommand, and a few that they share.

mod acls;
mod alerts;
mod cluster;
mod config;
mod connect;
mod consume;
mod demo;
mod failure;
mod groups;
mod help;
mod history;
mod inspect;
mod lag;
mod monitor;
mod names;
mod output;
mod outside;
mod pause;
mod perf;
mod position;
mod process;
mod produce;
mod properties;
mod remedy;
mod replay;
mod secure;
mod serve;
mod skips;
mod stages;
mod text_file;
mod time;
mod topics;
mod users;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::process::{on_all_cores, on_one_core};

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
    /// Run a throwaway broker with sample traffic and troubled groups, to try the console on
    Demo(demo::Args),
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
    /// Move a group, running or not, to another place in its topics. A preview without --execute
    Replay(Box<replay::Args>),
    /// Stop delivery to a group, without stopping its consumers
    Pause(pause::Args),
    /// Restart delivery to a paused group
    Resume(pause::Args),
    /// Show where a group stood over time, and every reset
    History(history::Args),
    /// List the records that groups have passed without reading them
    Skips(skips::Args),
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
    /// Load a cluster, and show its throughput and the percentiles of its waits
    Perf(perf::Args),
    /// Check and dump a stopped node's data, and cut damage out of it
    Inspect(inspect::Args),
    /// List users, set their passwords, and remove them
    #[command(subcommand)]
    Users(users::Action),
    /// List, add and remove the rules on who may do what
    #[command(subcommand)]
    Acls(Box<acls::Action>),
    /// Print the script with which a shell completes these commands
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command into a directory
    ManPages { directory: PathBuf },
}

fn program() -> clap::Command {
    help::with_examples(Cli::command())
}

fn main() -> ExitCode {
    let matches = program().get_matches();
    let Cli { mut options, command } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    options.subcommand = matches.subcommand_name().unwrap_or_default().to_owned();
    let outcome = match command {
        Command::Serve(args) => options.refuse_for_serve().and_then(|()| serve::run(args)),
        Command::Demo(args) => options.refuse_for_serve().and_then(|()| on_all_cores(demo::run(args))),
        Command::Topics(action) => on_one_core(topics::run(action, &options)),
        Command::Config(args) => on_one_core(config::run(args, &options)),
        Command::Produce(args) => on_one_core(produce::run(args, &options)),
        Command::Consume(args) => on_one_core(consume::run(args, &options)),
        Command::Groups(args) => on_one_core(groups::run(*args, &options)),
        Command::Replay(args) => on_one_core(replay::run(*args, &options)),
        Command::Pause(args) => on_one_core(pause::pause(args, &options)),
        Command::Resume(args) => on_one_core(pause::resume(args, &options)),
        Command::History(args) => on_one_core(history::run(args, &options)),
        Command::Skips(args) => on_one_core(skips::run(args, &options)),
        Command::Lag(args) => on_one_core(lag::run(args, &options)),
        Command::Alerts(action) => on_one_core(alerts::run(action, &options)),
        Command::Monitor(args) => on_one_core(monitor::run(args, &options)),
        Command::Users(action) => on_one_core(users::run(action, &options)),
        Command::Acls(action) => on_one_core(acls::run(*action, &options)),
        Command::Cluster(action) => on_one_core(cluster::run(action, &options)),
        Command::Perf(args) => on_all_cores(perf::run(args, &options)),
        Command::Inspect(args) => inspect::run(args, options.json),
        Command::Completions { shell } => help::completions(shell, program()),
        Command::ManPages { directory } => help::man_pages(&directory, program()),
    };
    outcome.map_or_else(failure::report, |()| ExitCode::SUCCESS)
}
