//! Watches the groups that this node coordinates, and joins all nodes' findings for whoever asks.

mod gather;
mod load;
mod logs;
mod source;
mod survey;

use std::net::SocketAddr;
use std::sync::Arc;

use tidelog_cluster::settings::items;
use tidelog_cluster::{Command, OFFSETS_TOPIC};
use tidelog_lag::Window;
use tidelog_lag::alerts::{Change, Notes};
use tidelog_watch::{Subject, Survey, Watch};
use tidelog_web::Families;
use tidelog_wire::Refusal;

pub use gather::{OwnAlerts, OwnHistory, OwnLag};
pub use load::OwnLoad;
pub use logs::MeasureLogs;
pub use source::{Sight, Source};

use crate::Config;
use crate::node::Node;

pub fn web_settings(config: &Config, address: SocketAddr) -> tidelog_web::Settings {
    let settings = config.layers();
    let scheme = if config.security.http.tls.is_some() { "https" } else { "http" };
    let own_url = || format!("{scheme}://{}", config.http.seen_from_outside(address.port()));
    tidelog_web::Settings {
        address,
        url: settings.text("http.advertised.url").unwrap_or_else(own_url),
        allow_remote_changes: settings.flag("http.allow.remote.changes"),
        allow_remote_records: settings.flag("http.allow.remote.changes"),
        cluster_name: settings.text("cluster.name").unwrap_or_default(),
        families: Families::named(&Vec::from_iter(items(
            &settings.text("metrics.series").unwrap_or_default(),
        ))),
    }
}

pub fn open_watch(config: &Config, console: &str) -> Watch {
    let window = Window { ms: config.layers().number("lag.window.ms") };
    Watch::open(tidelog_watch::Settings {
        window,
        data_dir: config.data_dir.clone(),
        console: console.to_owned(),
    })
}

/// A cluster that has never had a group runs no timer for this.
pub async fn keep_watch(node: Arc<Node>) {
    node.catalog.until(|catalog| catalog.topic_named(OFFSETS_TOPIC).is_ok()).await;
    node.watch.run(&*node).await;
}

/// The shares are the partitions of `__consumer_offsets`, and the notes are part of the metadata.
impl Subject for Node {
    async fn survey(&self) -> Survey {
        survey::survey(self).await
    }

    fn share_of(group: &str, shares: usize) -> usize {
        tidelog_coordinator::shard_of(group, shares)
    }

    fn notes(&self) -> Arc<Notes> {
        self.catalog.read().image.notes().clone()
    }

    async fn store(&self, changes: Vec<Change>) -> Result<(), Refusal> {
        let command = |Change { key, expected, value }| Command::Note { key, expected, text: value };
        let verdicts = self.control.run_all(changes.into_iter().map(command).collect()).await;
        verdicts.into_iter().try_for_each(|verdict| verdict.map(drop))
    }
}
