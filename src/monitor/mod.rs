//! `tidelog monitor`: lag, history, metrics and alerts for a cluster that is not Tidelog.

mod data_dir;
mod rules;
mod subject;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::http::StatusCode;
use axum::routing::get;
use tidelog_access::Principal;
use tidelog_client::Client;
use tidelog_lag::Window;
use tidelog_watch::Watch;
use tidelog_web::Families;
use tokio::net::TcpListener;

use self::subject::{Monitor, Source};
use crate::connect::Options;
use crate::failure::{failure, misuse};
use crate::output::{print, quoted};
use crate::process::{start_logging, stop_signals};
use crate::time;

/// A look that takes longer is given up, and the next one starts afresh.
const PATIENCE: Duration = Duration::from_secs(5);
const WINDOWS: std::ops::RangeInclusive<Duration> = Duration::from_millis(600)..=Duration::from_secs(3600);

#[derive(clap::Args)]
#[command(after_help = "It only reads from the cluster.")]
pub struct Args {
    /// Where the console, metrics and the API are served
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9308")]
    http: String,
    /// Where history and the state of alerts are kept
    #[arg(long, value_name = "DIR", default_value = "./tidelog-monitor")]
    data_dir: PathBuf,
    /// Alert rules, one on each line, in the words that follow `tidelog alerts add`
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// The URL by which people reach --http. Links in alerts start with it
    #[arg(long)]
    url: Option<String>,
    /// Show records to anybody who reaches --http, also if that is not a loopback address
    #[arg(long)]
    show_records: bool,
    /// The name of the cluster in metrics and in Burrow's routes
    #[arg(long, value_name = "NAME", default_value = "local")]
    cluster_name: String,
    /// Whose metric names are served, and whether by partition. Tidelog's own always are
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = Families::NAMES, default_values = Families::NAMES)]
    series: Vec<String>,
    /// How long a group's trouble must last before it is a fault. The cluster is polled twelve times in it
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = time::length)]
    window: Duration,
}

pub async fn run(args: Args, options: &Options) -> Result<()> {
    if !WINDOWS.contains(&args.window) {
        return Err(misuse("--window is not between 600ms and 1h", "leave it out for one minute"));
    }
    if let Some(url) = args.url.as_ref().filter(|url| !tidelog_web::is_base_url(url)) {
        return Err(misuse(
            format!("no link can start with {}", quoted(url)),
            "write it like https://lag.example.com",
        ));
    }
    let rules = args.rules.as_deref().map(rules::read).transpose()?.unwrap_or_default();
    let mut config = options.config()?;
    config.patience = config.patience.min(PATIENCE);
    let client = Client::connect(config.clone()).await?;
    let _lock = data_dir::claim(&args.data_dir)?;
    let listener = TcpListener::bind(&args.http).await.map_err(|error| {
        failure(
            format!("cannot listen on {}: {error}", quoted(&args.http)),
            "choose another HOST:PORT with --http",
        )
    })?;
    start_logging();

    let address = listener.local_addr()?;
    let url = args.url.unwrap_or_else(|| match address.ip().is_unspecified() {
        true => format!("http://{}:{}", rustix::system::uname().nodename().to_string_lossy(), address.port()),
        false => format!("http://{address}"),
    });
    let (window, data_dir) = (Window { ms: args.window.as_millis() as i64 }, args.data_dir);
    let watch =
        Watch::open(tidelog_watch::Settings { window, data_dir: data_dir.clone(), console: url.clone() });
    let monitor = Arc::new(Monitor::open(client, watch, &rules, &data_dir));
    let families = Families::named(&Vec::from_iter(args.series.iter().map(String::as_str)));
    let settings = tidelog_web::Settings {
        address,
        url,
        allow_remote_changes: false,
        allow_remote_records: args.show_records,
        cluster_name: args.cluster_name,
        families,
    };
    let watched = monitor.clone();
    let ready = async move || match watched.trouble() {
        None => (StatusCode::OK, "ready\n".to_owned()),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {why}\n")),
    };
    let everybody = tidelog_web::Admission::new(Source(monitor.clone()), config, Principal::anonymous());
    let routes = tidelog_web::routes(everybody, settings)
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready));

    let mut stop_wanted = stop_signals()?;
    print(format_args!("tidelog monitor is ready: http {address}"))?;
    tokio::select! {
        () = tidelog_web::serve(listener, None, routes) => {}
        () = monitor.watch.run(&*monitor) => {}
        () = stop_wanted() => {}
    }
    monitor.watch.save(true).await;
    Ok(())
}
