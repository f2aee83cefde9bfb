//! `tidelog serve`: gathers the settings, runs a broker and stops it on a signal.

mod environment;

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use tidelog_broker::{Broker, Config};

use crate::failure::{explain, misuse};
use crate::output::notice;
use crate::process::{on_all_cores, start_logging, stop_signals};
use crate::properties;

#[derive(clap::Args)]
#[command(
    after_help = "A flag beats --set, which beats the environment (TIDELOG_LOG_RETENTION_MS), which beats the file."
)]
pub struct Args {
    /// Where the data is kept [default: ./tidelog-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// Where clients are served: HOST:PORT, or Kafka's listeners syntax [default: 127.0.0.1:9092]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// The address that clients are told to use, if not the one listened on
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// Where the console, metrics, the API and health routes are served; https://HOST:PORT for TLS [default: 127.0.0.1:9308]
    #[arg(long, value_name = "HOST:PORT")]
    http: Option<String>,
    /// This broker's id [default: the data directory's, or 1]
    #[arg(long, value_name = "ID", value_parser = clap::value_parser!(i32).range(0..))]
    node_id: Option<i32>,
    /// The voters' node-to-node addresses, the same on every node
    #[arg(long, value_name = "1=HOST:PORT,2=HOST:PORT,...")]
    peers: Option<String>,
    /// Where other nodes are served, for a node that is not in --peers and so has no vote
    #[arg(long, value_name = "HOST:PORT")]
    peer_listen: Option<String>,
    /// A properties file, such as Kafka's server.properties
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// One setting, by Kafka's key. May be repeated
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
    /// Run as the container image does: listen on all addresses, and take the KAFKA_ variables of Apache's image
    #[arg(long)]
    container: bool,
}

pub fn run(args: Args) -> Result<()> {
    let config = Config::new(gather(args)?).map_err(explain)?;
    if !config.moot().is_empty() {
        notice(format_args!("notice: these settings mean nothing to Tidelog: {}", config.moot().join(", ")));
    }
    start_logging();
    on_all_cores(serve(config))
}

async fn serve(config: Config) -> Result<()> {
    let mut stop_wanted = stop_signals()?;
    let broker = tokio::select! {
        started = Broker::start(config) => started.map_err(explain)?,
        () = stop_wanted() => return Ok(()),
    };
    let kafka: Vec<_> = broker.kafka_addresses().iter().map(ToString::to_string).collect();
    // Nobody may be reading, which is no reason to stop.
    let _ = writeln!(
        std::io::stdout(),
        "tidelog is ready: kafka {}, http {}",
        kafka.join(" "),
        broker.http_address()
    );
    tokio::select! {
        error = broker.failure() => return Err(explain(error)),
        () = stop_wanted() => {}
    }
    broker.stop().await.map_err(explain)
}

/// Weakest first.
fn gather(args: Args) -> Result<Vec<(String, String)>> {
    let mut settings = args.config.map(|path| properties::read(&path)).transpose()?.unwrap_or_default();
    settings.extend(environment::settings(args.container));
    for pair in &args.settings {
        let Some((name, value)) = pair.split_once('=') else {
            return Err(misuse(format!("--set {pair:?} gives no value"), "write --set KEY=VALUE"));
        };
        if Config::is_secret(name.trim()) {
            let cause = format!("--set would show {} to every user of this machine", name.trim());
            return Err(misuse(cause, "put it in the --config file, or in a TIDELOG_ variable"));
        }
        settings.push((name.trim().to_owned(), value.to_owned()));
    }
    let flags = [
        ("log.dirs", args.data_dir),
        ("listeners", args.listen),
        ("advertised.listeners", args.advertise),
        ("peers", args.peers),
        ("peer.listener", args.peer_listen),
        ("http.listener", args.http),
        ("node.id", args.node_id.map(|id| id.to_string())),
    ];
    settings.extend(flags.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
    if args.container {
        settings.splice(..0, environment::container_defaults(&settings));
    }
    Ok(settings)
}
