//! What the brokers are asked. A file of scenarios lists them first, and ends with the requests it builds.

mod access;
mod bad_batches;
mod cluster;
mod commits;
mod config_values;
mod configs;
mod consumer;
mod consumer_groups;
mod consumer_migration;
mod fetch;
mod fetch_sessions;
mod group_admin;
mod group_walk;
mod groups;
mod idempotence;
mod lookups;
mod member;
mod produce;
mod protocol;
mod quotas;
mod replicas;
mod rights;
mod setup;
mod topics;
mod transactions;
mod transactor;
mod users;

use std::ops::RangeFrom;

use anyhow::Result;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;

use super::session::Session;

pub use member::MIN_SESSION_TIMEOUT_MS;
pub use protocol::encodable_versions;
pub use setup::await_coordinator;
pub use users::{LISTENER, grant_rights, secure};

type Steps = fn(&mut Session) -> Result<()>;

pub struct Scenario {
    pub name: &'static str,
    /// The scenario runs once for each version of this API.
    pub api: ApiKey,
    pub versions: RangeFrom<i16>,
    /// It changes something that every other case would notice.
    pub alone: bool,
    pub run: Steps,
}

impl Scenario {
    const fn new(name: &'static str, api: ApiKey, run: Steps) -> Self {
        Self { name, api, versions: 0.., alone: false, run }
    }

    const fn since(self, version: i16) -> Self {
        Self { versions: version.., ..self }
    }

    const fn alone(self) -> Self {
        Self { alone: true, ..self }
    }
}

/// Those that wait longest come first, so that the others run meanwhile.
pub fn all() -> impl Iterator<Item = &'static Scenario> {
    [
        group_walk::SCENARIOS,
        groups::SCENARIOS,
        group_admin::SCENARIOS,
        consumer_groups::SCENARIOS,
        consumer_migration::SCENARIOS,
        commits::SCENARIOS,
        fetch::SCENARIOS,
        fetch_sessions::SCENARIOS,
        produce::SCENARIOS,
        bad_batches::SCENARIOS,
        idempotence::SCENARIOS,
        transactions::SCENARIOS,
        lookups::SCENARIOS,
        topics::SCENARIOS,
        configs::SCENARIOS,
        config_values::SCENARIOS,
        quotas::SCENARIOS,
        cluster::SCENARIOS,
        replicas::SCENARIOS,
        access::SCENARIOS,
        rights::SCENARIOS,
        protocol::SCENARIOS,
    ]
    .into_iter()
    .flatten()
}

/// A string as any of the protocol's string types.
fn text<T: From<StrBytes>>(string: &str) -> T {
    StrBytes::from(string.to_owned()).into()
}
