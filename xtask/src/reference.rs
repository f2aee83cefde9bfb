//! `cargo xtask reference`: a throwaway Apache Kafka, for asking what Kafka would do.

use std::time::Duration;

use anyhow::{Context, Result};
use xtask::broker::{Broker, Kind};
use xtask::kafka::Kafka;

#[derive(clap::Args)]
pub struct Args {
    /// A broker setting
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
    /// Stop after this many seconds
    #[arg(long, default_value_t = 600)]
    seconds: u64,
}

pub fn run(args: Args) -> Result<()> {
    let mut builder = Broker::builder(Kind::Kafka);
    for setting in &args.settings {
        let (key, value) = setting.split_once('=').with_context(|| format!("{setting} is not KEY=VALUE"))?;
        builder = builder.set(key, value);
    }
    let broker = builder.start()?;
    println!("Kafka listens on {} for {} s", broker.address(), args.seconds);
    println!("Its tools: java -cp '{}' org.apache.kafka.tools.TopicCommand", Kafka::install()?.classpath());
    std::thread::sleep(Duration::from_secs(args.seconds));
    Ok(())
}
