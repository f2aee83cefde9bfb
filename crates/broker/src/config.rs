//! The settings that a broker is started with.

use std::path::PathBuf;
use std::time::Duration;

use tidelog_cluster::settings::{self, Foreign, Layers, Values};
use tidelog_wire::BrokerId;

use crate::Error;
use crate::limits::Limits;
use crate::listeners::{self, Address, Listener};
use crate::peers::Seeds;
use crate::security::{Given, Security};

const DEFAULT_DATA_DIR: &str = "./tidelog-data";
/// Kafka's default. A node on its own is likely a developer's, who would rather not wait.
const CLUSTER_REBALANCE_DELAY_MS: &str = "3000";
/// Stands for "never" where a duration is added to an instant.
const LONGEST_WAIT: Duration = Duration::from_secs(10 * 365 * 86_400);

/// Checked settings. Those that every request needs are worked out once.
#[derive(Debug)]
pub struct Config {
    pub(crate) fixed: Values,
    moot: Vec<String>,
    pub(crate) node_id: Option<BrokerId>,
    pub(crate) data_dir: PathBuf,
    pub(crate) listeners: Vec<Listener>,
    pub(crate) http: Address,
    pub(crate) security: Security,
    pub(crate) seeds: Seeds,
    pub(crate) peer_listener: Option<Address>,
    pub(crate) session_timeout: Duration,
    pub(crate) limits: Limits,
    pub(crate) max_request_bytes: usize,
    pub(crate) max_fetch_bytes: usize,
    pub(crate) max_commit_note_bytes: usize,
    pub(crate) max_idle: Duration,
    pub(crate) commit_timeout: Duration,
    pub(crate) serves_consumer_protocol: bool,
}

impl Config {
    /// Whether Tidelog or Kafka has a broker setting of this name.
    pub fn knows(name: &str) -> bool {
        settings::BROKER.contains_key(name) || settings::foreign(name, "").is_some()
    }

    /// Whether a value under this name must be kept out of sight.
    pub fn is_secret(name: &str) -> bool {
        settings::is_secret(name)
    }

    /// Takes Kafka's keys. Of two values for one key, the later counts.
    pub fn new(given: impl IntoIterator<Item = (String, String)>) -> Result<Self, Error> {
        let (mut fixed, mut moot, mut apart) = (Values::new(), Vec::new(), Given::default());
        for (name, value) in given.into_iter().collect::<Values>() {
            if apart.take(&name, &value)? {
                continue;
            }
            match (settings::of_broker(&name), settings::foreign(&name, &value)) {
                (Ok(_), _) if value.trim().is_empty() && name != "log.cleanup.policy" => {}
                (Ok(setting), _) => {
                    setting.check(&value).map_err(|fault| Error::new(fault, "correct the value"))?;
                    fixed.insert(name, value);
                }
                (Err(_), Some(Foreign::Moot)) => moot.push(name),
                (Err(_), Some(Foreign::Lacking(what))) => {
                    let cause = format!("{name:?} asks for {what}, which Tidelog does not provide");
                    return Err(Error::new(cause, "remove the setting if you can do without that"));
                }
                (Err(unknown), None) => {
                    return Err(Error::new(unknown, "correct the name, or remove the setting"));
                }
            }
        }

        let seeds = Seeds::parse(Layers::of(&fixed))?;
        if seeds.0.len() > 1 {
            fixed
                .entry("group.initial.rebalance.delay.ms".into())
                .or_insert(CLUSTER_REBALANCE_DELAY_MS.into());
        }
        let layers = Layers::of(&fixed);
        settings::check_together(layers).map_err(|fault| Error::new(fault, "correct the values"))?;
        if let Some(url) = layers.text("http.advertised.url").filter(|url| !tidelog_web::is_base_url(url)) {
            let cause = format!("http.advertised.url is {url:?}, with which no link can start");
            return Err(Error::new(cause, "write it like https://tidelog.example.com"));
        }
        let data_dir = layers.text("log.dirs").or(layers.text("log.dir")).unwrap_or(DEFAULT_DATA_DIR.into());
        if data_dir.contains(',') {
            let cause = format!("log.dirs names several directories ({data_dir:?}), and a broker has one");
            return Err(Error::new(cause, "name one, and use RAID or LVM to join several disks"));
        }
        let (listeners, http) = (listeners::parse(layers)?, layers.text("http.listener").unwrap_or_default());
        let security = Security::new(&apart, layers, &listeners, http.starts_with("https://"))?;
        Ok(Self {
            node_id: layers.optional("node.id").or(layers.optional("broker.id")).map(BrokerId),
            data_dir: data_dir.into(),
            listeners,
            http: Address::parse(http.trim_start_matches("https://").trim_start_matches("http://"))?,
            security,
            seeds,
            peer_listener: layers
                .text("peer.listener")
                .map(|address| Address::parse(&address))
                .transpose()?,
            session_timeout: duration(layers, "broker.session.timeout.ms"),
            limits: Limits::of(layers)?,
            max_request_bytes: layers.number("socket.request.max.bytes"),
            max_fetch_bytes: layers.number("fetch.max.bytes"),
            max_commit_note_bytes: layers.number("offset.metadata.max.bytes"),
            max_idle: duration(layers, "connections.max.idle.ms"),
            serves_consumer_protocol: layers
                .text("group.coordinator.rebalance.protocols")
                .is_some_and(|list| settings::items(&list).any(|name| name == "consumer")),
            commit_timeout: duration(layers, "offsets.commit.timeout.ms"),
            fixed,
            moot,
        })
    }

    /// Kafka's settings that were given but mean nothing here.
    pub fn moot(&self) -> &[String] {
        &self.moot
    }

    pub(crate) fn layers(&self) -> Layers<'_> {
        Layers::of(&self.fixed)
    }

    pub(crate) fn duration(&self, name: &str) -> Duration {
        duration(self.layers(), name)
    }
}

fn duration(layers: Layers<'_>, name: &str) -> Duration {
    layers.optional(name).map_or(LONGEST_WAIT, Duration::from_millis).min(LONGEST_WAIT)
}
