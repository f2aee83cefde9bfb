//! Finds out who an HTTP request is from, and gives it the cluster as that principal may see it.

use std::collections::HashMap;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use tidelog_access::{Principal, random};
use tidelog_client::{Address, Transport};
use tidelog_transport::Stream;
use tidelog_web::{Admission, Answer, Visitor};
use tidelog_wire::{BrokerId, ErrorCode, Refusal};
use tokio::sync::mpsc;

use crate::Config;
use crate::complaints::Complaints;
use crate::connection::guests::{Guest, GuestDialer};
use crate::lag::Source;
use crate::node::Node;

const MAX_RECEIPTS: usize = 10_000;

#[derive(Clone)]
pub struct Entrance {
    id: BrokerId,
    config: Arc<Config>,
    node: Arc<OnceLock<Weak<Node>>>,
    home: Address,
    guests: mpsc::Sender<Stream>,
    /// A browser sends its password with every request. These spare hashing it each time.
    receipts: Arc<Mutex<HashMap<String, Vec<u8>>>>,
    receipt_key: [u8; 32],
}

fn unknown(why: impl Into<String>) -> Refusal {
    Refusal::new(ErrorCode::SaslAuthenticationFailed, why)
}

impl Entrance {
    /// The commands that pages suggest name `listener`.
    pub fn new(
        id: BrokerId,
        config: Arc<Config>,
        listener: SocketAddr,
        guests: mpsc::Sender<Stream>,
    ) -> Self {
        let host = match listener {
            _ if !listener.ip().is_unspecified() => listener.ip(),
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        };
        let home = Address { host: host.to_string(), port: listener.port() };
        Self {
            id,
            config,
            node: Arc::default(),
            home,
            guests,
            receipts: Arc::default(),
            receipt_key: random(),
        }
    }

    pub fn open(&self, node: &Arc<Node>) {
        self.node.get_or_init(|| Arc::downgrade(node));
    }

    async fn identify(&self, node: Option<&Node>, visitor: &Visitor) -> Result<Principal, Refusal> {
        let security = &self.config.security;
        let Some((user, password)) = &visitor.login else {
            let principal = security.http.principal(visitor.subject.as_deref()).map_err(unknown)?;
            let is_enough = !principal.is_anonymous() || !security.http_needs_login;
            return if is_enough {
                Ok(principal)
            } else {
                Err(unknown("log in with a user's name and password"))
            };
        };
        let node = node.ok_or_else(Source::absent)?;
        // A proxy in front may pass on a login of its own.
        if !security.http_needs_login && node.catalog.read().image.users().is_empty() {
            return Ok(Principal::anonymous());
        }
        let listed = security.http.own_users.get(user).cloned();
        let credentials = listed.or_else(|| node.credentials_of(user)).unwrap_or_default();
        let receipt = credentials.receipt(&self.receipt_key, &password.0);
        if self.receipts.lock().get(user) == Some(&receipt) {
            return Ok(Principal::user(user));
        }
        if node.hash_password(|| credentials.accept(&password.0)).await {
            let mut receipts = self.receipts.lock();
            if receipts.len() >= MAX_RECEIPTS {
                receipts.clear();
            }
            receipts.insert(user.clone(), receipt);
            return Ok(Principal::user(user));
        }
        static COMPLAINTS: Complaints = Complaints::new();
        if COMPLAINTS.is_due() {
            let user = &user[..user.floor_char_boundary(100)];
            tracing::warn!("HTTP turned {} away: there is no user {user:?} with that password", visitor.from);
        }
        tokio::time::sleep(self.config.duration("connection.failed.authentication.delay.ms")).await;
        Err(unknown("the name or the password is wrong"))
    }
}

impl tidelog_web::Entrance for Entrance {
    fn admit(&self, visitor: Visitor) -> Answer<'_, Admission> {
        Box::pin(async move {
            let node = self.node.get().and_then(Weak::upgrade);
            let principal = self.identify(node.as_deref(), &visitor).await?;
            let seen =
                node.as_ref().map(|node| (node.clone(), node.rights_of(&principal, visitor.from.ip())));
            let listener = self.config.listeners[0].name.clone();
            let guest = Guest { user: principal.name().to_owned(), from: visitor.from, listener };
            let dialer = GuestDialer { node, home: self.home.clone(), door: self.guests.clone(), guest };
            let kafka = tidelog_client::Config {
                transport: Transport::Custom(Arc::new(dialer)),
                ..tidelog_client::Config::new(vec![self.home.clone()])
            };
            Ok(Admission::new(Source { id: self.id, seen }, kafka, principal))
        })
    }
}
