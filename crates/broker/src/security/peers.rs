//! What nodes ask of each other.

use std::net::SocketAddr;

use tidelog_access::ClusterSecret;
use tidelog_cluster::settings::Layers;
use tidelog_transport::{Acceptor, Connector, Protocol, Settings};

use super::door::client_auth;
use super::given::{Given, PEER};
use crate::{Error, listeners};

const SHARE_A_SECRET: &str = "give every node the same peer.secret.file, made with `openssl rand -hex 32`";

#[derive(Debug)]
pub struct PeerTrust {
    /// A fault matters only to a node that has peers.
    tls: Option<Result<(Acceptor, Connector), Error>>,
    secret: Option<ClusterSecret>,
    allows_strangers: bool,
    /// Kafka's settings ask for SASL between nodes, for which the secret stands.
    wants_login: bool,
}

impl PeerTrust {
    /// One port does the work of Kafka's inter-broker and controller listeners, so it is as safe as either.
    pub(super) fn new(given: &Given, settings: Layers<'_>) -> Result<Self, Error> {
        let mapped = listeners::protocols(settings)?;
        let named =
            ["inter.broker.listener.name", "security.inter.broker.protocol"].map(|key| settings.text(key));
        let names = named.into_iter().flatten().chain(listeners::not_for_clients(settings));
        let protocol = |name: String| {
            Some((mapped.get(&name.to_uppercase()).copied().or(Protocol::named(&name))?, name))
        };
        let asked = Vec::from_iter(names.filter_map(protocol));
        let tls = asked.iter().find(|(protocol, _)| protocol.tls).map(|(protocol, name)| {
            let own = given.of(&[PEER, name], settings);
            let client_auth = client_auth(*protocol, &own);
            let tls = Settings::read(|key| own.get(key))?;
            Ok((Acceptor::new(tls.clone(), client_auth)?, Connector::new(tls)?))
        });
        let secret = given.secret("peer.secret", settings)?.map(|text| ClusterSecret::parse(&text));
        Ok(Self {
            tls,
            secret: secret
                .transpose()
                .map_err(|why| Error::new(format!("peer.secret: {why}"), SHARE_A_SECRET))?,
            allows_strangers: settings.flag("peer.allow.unauthenticated"),
            wants_login: asked.iter().any(|(protocol, _)| protocol.sasl),
        })
    }

    /// Whether other nodes may be served at this address.
    pub fn check(&self, address: SocketAddr) -> Result<(), Error> {
        if let Some(Err(Error { cause, help })) = &self.tls {
            return Err(Error::new(format!("TLS between nodes: {cause}"), help));
        }
        let is_exposed = !address.ip().to_canonical().is_loopback();
        if self.allows_strangers && is_exposed {
            tracing::warn!("whoever reaches {address} is taken for a node (peer.allow.unauthenticated)");
        }
        if self.secret.is_some() || self.allows_strangers || !is_exposed && !self.wants_login {
            return Ok(());
        }
        let cause = match is_exposed {
            true => format!("whoever reaches {address} could pose as a node, and read and change everything"),
            false => "the settings ask nodes to log in to each other, and there is no peer.secret".to_owned(),
        };
        let opt_out = "on a network that you trust, peer.allow.unauthenticated=true does without";
        Err(Error::new(cause, format!("{SHARE_A_SECRET}; {opt_out}")))
    }

    pub fn tls(&self) -> Result<Option<&(Acceptor, Connector)>, &Error> {
        self.tls.as_ref().map(Result::as_ref).transpose()
    }

    pub fn prove(&self, statement: &[u8]) -> Option<Vec<u8>> {
        self.secret.as_ref().map(|secret| secret.prove(statement))
    }

    /// The failure is what the other node has, as in "node 2 has ...".
    pub fn judge(&self, statement: &[u8], proof: Option<&[u8]>) -> Result<(), &'static str> {
        match (&self.secret, proof) {
            (Some(secret), Some(proof)) if !secret.believes(statement, proof) => Err("another peer.secret"),
            (Some(_), None) if !self.allows_strangers => Err("no peer.secret"),
            _ => Ok(()),
        }
    }
}
