//! What the handlers of all connections share.

use std::io;
use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;

use tidelog_access::{Credentials, Principal, Rights};
use tidelog_cluster::quotas::Accounts;
use tidelog_cluster::{Answer, Command};
use tidelog_coordinator::Room;
use tidelog_storage::OsDisk;
use tidelog_transport::Stream;
use tidelog_watch::Watch;
use tidelog_wire::{BrokerId, ErrorCode, ProducerId};
use tokio::sync::{Mutex, Semaphore};

use crate::Config;
use crate::api::fetch::Sessions;
use crate::catalog::SharedCatalog;
use crate::connection::{Budget, Gate};
use crate::control::Control;
use crate::groups::{Groups, SkipCounts};
use crate::host::Host;
use crate::peers::{self, Purpose};
use crate::queries::Lines;
use crate::traffic::Traffic;
use crate::transactions::Transactions;

#[derive(Debug)]
pub struct Node {
    pub id: BrokerId,
    pub config: Arc<Config>,
    pub catalog: SharedCatalog,
    pub control: Control,
    pub host: Arc<Host>,
    pub groups: Groups,
    pub transactions: Transactions,
    pub room: Room,
    /// `group.audit.enable`.
    pub audits: bool,
    pub lines: Lines,
    pub watch: Watch,
    pub traffic: Traffic,
    pub skipped: SkipCounts,
    pub sessions: Sessions,
    pub budget: Budget,
    pub gate: Arc<Gate>,
    /// The connections that are logging in.
    pub lobby: tidelog_transport::Lobby,
    pub accounts: parking_lot::Mutex<Accounts>,
    /// Held by work that may inflate a huge batch, so that the memory for that is needed only once.
    pub inflating: Semaphore,
    /// Held while a password is hashed, so that guesses take one core at most.
    hashing: Semaphore,
    /// Reserved for this run and not yet handed out.
    producer_ids: Mutex<Range<ProducerId>>,
}

impl Node {
    pub fn new(
        id: BrokerId,
        config: Arc<Config>,
        catalog: SharedCatalog,
        control: Control,
        (host, disk): (Arc<Host>, Arc<OsDisk>),
        watch: Watch,
    ) -> Self {
        let settings = config.layers();
        Self {
            id,
            catalog,
            control,
            host,
            groups: Groups::default(),
            transactions: Transactions::default(),
            room: Room::new(
                config.limits.groups,
                config.limits.member_bytes,
                config.limits.transaction_bytes,
            ),
            audits: settings.flag("group.audit.enable"),
            lines: Lines::default(),
            watch,
            traffic: Traffic::default(),
            skipped: SkipCounts::default(),
            sessions: Sessions::new(settings.number("max.incremental.fetch.session.cache.slots")),
            budget: Budget::new(config.limits.queued_bytes),
            gate: Gate::new(config.limits.clone(), disk),
            lobby: tidelog_transport::Lobby::new(config.limits.logins),
            accounts: Default::default(),
            inflating: Semaphore::new(1),
            hashing: Semaphore::new(1),
            producer_ids: Mutex::default(),
            config,
        }
    }

    pub async fn next_producer_id(&self) -> Result<ProducerId, ErrorCode> {
        let mut free = self.producer_ids.lock().await;
        if free.is_empty() {
            let Ok(Answer::ProducerIds(block)) = self.control.run(Command::ReserveProducerIds).await else {
                return Err(ErrorCode::CoordinatorLoadInProgress);
            };
            *free = block;
        }
        let id = free.start;
        free.start.0 += 1;
        Ok(id)
    }

    /// As they are now.
    #[inline]
    pub fn rights_of(&self, principal: &Principal, host: IpAddr) -> Rights {
        match &self.config.security.authorizer {
            Some(authorizer) => authorizer.rights(principal, host, self.catalog.acls()),
            None => Rights::ALL,
        }
    }

    pub fn credentials_of(&self, user: &str) -> Option<Credentials> {
        self.catalog.read().image.users().get(user).cloned()
    }

    pub async fn hash_password<T>(&self, hash: impl FnOnce() -> T) -> T {
        let _alone = self.hashing.acquire().await;
        tokio::task::block_in_place(hash)
    }

    /// Connects to the data directory that is registered under this id.
    pub async fn dial(&self, peer: BrokerId, purpose: Purpose) -> io::Result<Stream> {
        let directory = self.catalog.read().image.brokers().get(&peer).map(|broker| broker.directory);
        let mut members = self.control.quorum.status().members.into_iter();
        let member = members.find(|it| Some(it.id.directory) == directory).ok_or(io::ErrorKind::NotFound)?;
        peers::dial(&self.control.me, (peer, directory), &member.address, purpose).await
    }
}
