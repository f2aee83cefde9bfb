//! The settings on who gets in, checked and with their files read.

mod door;
mod given;
mod peers;

use std::net::SocketAddr;
use std::sync::Arc;

use tidelog_access::{Authorizer, Credentials, Principal};
use tidelog_cluster::settings::Layers;
use tidelog_transport::Protocol;

pub use door::Door;
pub use given::Given;
pub use peers::PeerTrust;

use crate::Error;
use crate::listeners::Listener;

const STANDARD_AUTHORIZER: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
/// What it was called under ZooKeeper. Its rules were the same.
const OLDER_AUTHORIZER: &str = "kafka.security.authorizer.AclAuthorizer";

#[derive(Debug)]
pub struct Security {
    pub authorizer: Option<Authorizer>,
    /// One for each listener.
    pub doors: Vec<Arc<Door>>,
    pub http: Door,
    pub http_needs_login: bool,
    pub peers: Arc<PeerTrust>,
    pub first_user: Option<(String, Credentials)>,
}

impl Security {
    pub fn new(
        given: &Given,
        settings: Layers<'_>,
        listeners: &[Listener],
        https: bool,
    ) -> Result<Self, Error> {
        given.check_names(settings, listeners)?;
        let door = |it: &Listener| Door::new(&it.name, it.protocol, given.of(&[&it.name], settings));
        let doors: Vec<_> = listeners.iter().map(|it| door(it).map(Arc::new)).collect::<Result<_, _>>()?;
        let authorizer = authorizer(settings)?;
        let is_secured = authorizer.is_some() || !doors.iter().any(|door| door.admits_anybody());
        Ok(Self {
            http: Door::new(
                given::HTTP,
                Protocol { tls: https, sasl: true },
                given.of(&[given::HTTP], settings),
            )?,
            http_needs_login: is_secured && !settings.flag("http.allow.anonymous"),
            peers: PeerTrust::new(given, settings)?.into(),
            first_user: first_user(given, settings)?,
            authorizer,
            doors,
        })
    }

    /// Takes the addresses that were bound, with the listeners' in their order.
    pub fn warn_of_openings(&self, listeners: &[SocketAddr], http: SocketAddr) {
        let is_exposed = |address: SocketAddr| !address.ip().to_canonical().is_loopback();
        let strangers_have_rights = self.authorizer.as_ref().is_none_or(|authorizer| {
            authorizer.allows_uncovered || authorizer.is_super(&Principal::anonymous())
        });
        for (door, address) in self.doors.iter().zip(listeners).filter(|(_, address)| is_exposed(**address)) {
            let name = &door.name;
            if door.admits_anybody() && strangers_have_rights {
                tracing::warn!(
                    "listener {name} is open: whoever reaches {address} can read and change data without a login\n  \
                     help: make it SASL_SSL, or keep it on a network that you trust; see docs/security.md"
                );
            } else if door.admits_anybody() {
                tracing::warn!(
                    "listener {name} needs no login: whoever reaches {address} has the rights of User:ANONYMOUS and User:*"
                );
            }
            if door.shows_passwords() {
                tracing::warn!("listener {name} takes PLAIN passwords on {address} without TLS");
            }
        }
        if self.http_needs_login && self.http.tls.is_none() && is_exposed(http) {
            tracing::warn!(
                "HTTP takes passwords on {http} without TLS\n  help: write --http https://HOST:PORT, or put a proxy in front"
            );
        }
    }
}

fn authorizer(settings: Layers<'_>) -> Result<Option<Authorizer>, Error> {
    let help = format!("set authorizer.class.name={STANDARD_AUTHORIZER}");
    let super_users = settings.text("super.users").unwrap_or_default();
    let super_users = super_users.split(';').map(str::trim).filter(|user| !user.is_empty());
    if let Some(odd) = super_users.clone().find(|user| !user.starts_with("User:")) {
        return Err(Error::new(format!("super.users names {odd:?}"), "write it like User:ada;User:bob"));
    }
    match settings.text("authorizer.class.name").as_deref() {
        // Whoever names them believes that the others are held back.
        None if super_users.clone().next().is_some() => {
            Err(Error::new("super.users is set, but without an authorizer everybody may do everything", help))
        }
        None => Ok(None),
        Some(STANDARD_AUTHORIZER | OLDER_AUTHORIZER) => Ok(Some(Authorizer {
            super_users: super_users.map(str::to_owned).collect(),
            allows_uncovered: settings.flag("allow.everyone.if.no.acl.found"),
        })),
        Some(_) => {
            Err(Error::new("authorizer.class.name names an authorizer that Tidelog does not have", help))
        }
    }
}

fn first_user(given: &Given, settings: Layers<'_>) -> Result<Option<(String, Credentials)>, Error> {
    let password = given.secret("first.user.password", settings)?.filter(|password| !password.is_empty());
    match (settings.text("first.user"), password) {
        (Some(name), Some(password)) => Ok(Some((name, Credentials::new(&password)))),
        (None, None) => Ok(None),
        _ => Err(Error::new(
            "first.user and a password go together",
            "give first.user a name, and first.user.password.file a file that holds the password",
        )),
    }
}
