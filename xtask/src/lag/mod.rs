//! `cargo xtask lag`: lag, metrics and alerts against the programs that users have.

mod bench;
mod cast;
mod crowd;
mod on_kafka;
mod on_tidelog;
mod prometheus;
mod service;

pub use service::get;

use std::ffi::OsStr;
use std::process::Command;

use anyhow::Result;
use serde_json::Value;
use xtask::broker::Kind;
use xtask::process;
use xtask::workspace::{self, Profile};

const GROUP_TOOL: &str = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand";

#[derive(clap::Args)]
pub struct Args {
    /// Only the part that uses this broker
    #[arg(long, value_enum)]
    against: Option<Kind>,
    /// Measure what watching costs, and print a Markdown table
    #[arg(long)]
    bench: bool,
}

pub fn run(args: Args) -> Result<()> {
    if !args.bench {
        prometheus::install()?;
    }
    for kind in
        [Kind::Tidelog, Kind::Kafka].into_iter().filter(|kind| args.against.is_none_or(|it| it == *kind))
    {
        match kind {
            _ if args.bench => bench::run(kind)?,
            Kind::Tidelog => on_tidelog::run()?,
            Kind::Kafka => on_kafka::run()?,
        }
    }
    Ok(())
}

/// Tidelog's commands, aimed at one cluster.
struct Commands {
    profile: Profile,
    bootstrap: String,
}

impl Commands {
    fn command(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Command> {
        let mut command = Command::new(workspace::tidelog_binary(self.profile)?);
        command.args(arguments).args(["-b", &self.bootstrap]);
        Ok(command)
    }

    /// `line` is split at spaces.
    fn run(&self, line: &str) -> Result<String> {
        process::output(&mut self.command(line.split(' '))?)
    }

    fn lag(&self) -> Result<Value> {
        Ok(serde_json::from_str(&self.run("lag --json")?)?)
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn passed(what: &str) {
    println!("ok    {what}");
}
