//! Addresses, in Kafka's `listeners` syntax or as plain `HOST:PORT`.

use std::collections::BTreeMap;
use std::fmt;
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};

use tidelog_cluster::Endpoint;
use tidelog_cluster::settings::{Layers, items};
use tidelog_transport::Protocol;
use tokio::net::{TcpListener, TcpSocket};

use crate::Error;

const PLAINTEXT: &str = "PLAINTEXT";
const BACKLOG: u32 = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// Empty for every interface.
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Debug)]
pub struct Listener {
    pub name: String,
    pub protocol: Protocol,
    pub address: Address,
    advertised: Address,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let parsed = text.trim().rsplit_once(':').and_then(|(host, port)| {
            let host = host.trim_start_matches('[').trim_end_matches(']');
            let is_host =
                host.chars().all(|letter| letter.is_ascii_alphanumeric() || ".-_:%".contains(letter));
            is_host.then_some(Self { host: host.to_owned(), port: port.parse().ok()? })
        });
        parsed.ok_or_else(|| {
            Error::new(format!("{text:?} is not an address"), "write HOST:PORT, as in 127.0.0.1:9092")
        })
    }

    fn is_everywhere(&self) -> bool {
        self.host.is_empty() || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
    }

    pub fn can_be_dialled(&self) -> bool {
        self.port != 0 && !self.is_everywhere()
    }

    /// The address that others can use for a socket that was bound to this one.
    pub fn seen_from_outside(&self, bound_port: u16) -> Self {
        let host = match self.is_everywhere() {
            true => rustix::system::uname().nodename().to_string_lossy().into_owned(),
            false => self.host.clone(),
        };
        Self { host, port: if self.port == 0 { bound_port } else { self.port } }
    }

    /// `flag` is what changes this address.
    pub async fn bind(&self, flag: &str) -> Result<TcpListener, Error> {
        let attempt = async {
            let host = if self.host.is_empty() { "0.0.0.0" } else { &self.host };
            let found = tokio::net::lookup_host((host, self.port)).await?;
            let address = found.min_by_key(SocketAddr::is_ipv6).ok_or(ErrorKind::AddrNotAvailable)?;
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        attempt.await.map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => Error::new(
                format!("{self} is in use by another program"),
                format!("stop that program, or choose another address with {flag}"),
            ),
            _ => Error::new(
                format!("cannot listen on {self}: {error}"),
                format!("give {flag} an address of this machine, with a port above 1023"),
            ),
        })
    }
}

impl Listener {
    /// What clients are told, now that the port is known.
    pub fn endpoint(&self, bound_port: u16) -> Endpoint {
        let Address { host, port } = self.advertised.seen_from_outside(bound_port);
        Endpoint { listener: self.name.clone(), host, port }
    }
}

/// `listener.security.protocol.map`, by names in upper case.
pub fn protocols(settings: Layers<'_>) -> Result<BTreeMap<String, Protocol>, Error> {
    let entry = |pair: &str| {
        let parsed =
            pair.split_once(':').and_then(|(name, it)| Some((name.trim().to_owned(), Protocol::named(it)?)));
        parsed.ok_or_else(|| {
            let help = format!("write NAME:PROTOCOL, where the protocol is {}", Protocol::NAMES);
            Error::new(format!("listener.security.protocol.map cannot hold {pair:?}"), help)
        })
    };
    items(&settings.text("listener.security.protocol.map").unwrap_or_default().to_uppercase())
        .map(entry)
        .collect()
}

pub fn not_for_clients(settings: Layers<'_>) -> Vec<String> {
    items(&settings.text("controller.listener.names").unwrap_or_default()).map(str::to_uppercase).collect()
}

/// The listeners for clients.
pub fn parse(settings: Layers<'_>) -> Result<Vec<Listener>, Error> {
    let text = |name| settings.text(name).unwrap_or_default();
    let (not_for_clients, protocols) = (not_for_clients(settings), protocols(settings)?);
    let named = |list: &str| -> Result<Vec<(String, Address)>, Error> {
        let split = items(list).map(|item| item.split_once("://").unwrap_or((PLAINTEXT, item)));
        split
            .map(|(name, address)| (name.to_uppercase(), address))
            .filter(|(name, _)| !not_for_clients.contains(name))
            .map(|(name, address)| Ok((name, Address::parse(address)?)))
            .collect()
    };

    let mut listeners: Vec<Listener> = Vec::new();
    for (name, address) in named(&text("listeners"))? {
        let Some(protocol) = protocols.get(&name).copied().or(Protocol::named(&name)) else {
            let help = format!("map it to {} in listener.security.protocol.map", Protocol::NAMES);
            return Err(Error::new(format!("listener {name:?} has no security protocol"), help));
        };
        if listeners.iter().any(|other| other.name == name) {
            return Err(Error::new(
                format!("two listeners are named {name:?}"),
                "write each as NAME://HOST:PORT",
            ));
        }
        listeners.push(Listener { name, protocol, advertised: address.clone(), address });
    }
    let advertised = text("advertised.listeners");
    let is_for_the_only_one = listeners.len() == 1 && !advertised.contains("://");
    for (name, address) in named(&advertised)? {
        let Some(listener) = listeners.iter_mut().find(|it| it.name == name || is_for_the_only_one) else {
            let cause = format!("{name:?} is advertised, but no listener has that name");
            return Err(Error::new(cause, "use the same names in --listen and --advertise"));
        };
        listener.advertised = address;
    }
    if listeners.is_empty() {
        return Err(Error::new("there is no listener for clients", "give one with --listen HOST:PORT"));
    }
    Ok(listeners)
}
