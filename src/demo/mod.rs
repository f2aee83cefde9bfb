//! `tidelog demo`: a throwaway broker with sample traffic, and groups that show what the console is for.

mod consumer;
mod traffic;

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use tidelog_broker::{Broker, Config};
use tidelog_client::Client;

use self::consumer::Consumer;
use self::traffic::{ORDERS, PAGE_VIEWS, PAYMENTS};
use crate::failure::{explain, failure};
use crate::output::print;
use crate::process::stop_signals;

/// How often the producers write and the consumers read.
const TICK: Duration = Duration::from_millis(250);
/// A fifth of the usual one, so that nobody waits long for the faults.
const WINDOW_MS: &str = "12000";

const CONSUMERS: [Consumer; 6] = [
    Consumer::healthy("shipping", 1, ORDERS),
    Consumer::healthy("shipping", 2, ORDERS),
    Consumer { most_per_tick: 6, ..Consumer::healthy("analytics", 1, PAGE_VIEWS) },
    // These read well, up to the one payment that is not JSON.
    Consumer::healthy("billing", 1, PAYMENTS),
    Consumer::healthy("billing", 2, PAYMENTS),
    Consumer { crashes_once: true, ..Consumer::healthy("emails", 1, ORDERS) },
];

#[derive(clap::Args)]
#[command(after_help = "Its data is in a temporary directory, which is removed when it stops.")]
pub struct Args {
    /// Where clients are served
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9092")]
    listen: String,
    /// Where the console is served
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9308")]
    http: String,
}

pub async fn run(args: Args) -> Result<()> {
    let mut stop_wanted = stop_signals()?;
    let home = tempfile::Builder::new().prefix("tidelog-demo-").tempdir();
    let home = home.map_err(|error| {
        let help = "set TMPDIR to a directory that you may write to";
        failure(format!("cannot make a temporary directory: {error}"), help)
    })?;
    let settings = [
        ("log.dirs", home.path().to_string_lossy().into_owned()),
        ("listeners", args.listen),
        ("http.listener", args.http),
        ("cluster.name", "demo".to_owned()),
        ("lag.window.ms", WINDOW_MS.to_owned()),
    ];
    let config = Config::new(settings.map(|(key, value)| (key.to_owned(), value))).map_err(explain)?;
    let broker = Broker::start(config).await.map_err(explain)?;
    let outcome = tokio::select! {
        played = play(&broker) => played,
        error = broker.failure() => return Err(explain(error)),
        () = stop_wanted() => Ok(()),
    };
    broker.stop().await.map_err(explain).and(outcome)
}

/// Returns only if something fails.
async fn play(broker: &Broker) -> Result<()> {
    let (kafka, http) = (broker.kafka_addresses()[0], broker.http_address());
    let connect = async |client_id: String| {
        let config = tidelog_client::Config::new(vec![tidelog_client::Address {
            host: kafka.ip().to_string(),
            port: kafka.port(),
        }]);
        Client::connect(tidelog_client::Config { client_id, ..config }).await
    };
    let shop = connect("shop".to_owned()).await?;
    let topics = traffic::create_topics(&shop).await?;
    print(format_args!(
        "tidelog demo is ready: kafka {kafka}, http {http}

Open http://{http}/ or run `tidelog lag --watch -b {kafka}`. Within half a minute:

  shipping   keeps up
  analytics  reads too slowly
  billing    is stuck on one bad record
  emails     has skipped records, since it crashed before its first commit

Ctrl-C stops the demo and deletes its data."
    ))?;
    let consumers =
        CONSUMERS.iter().map(async |consumer| consumer.run(connect(consumer.client_id()).await?).await);
    tokio::try_join!(traffic::write(&shop, topics), try_join_all(consumers))?;
    Ok(())
}
