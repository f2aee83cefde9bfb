//! Addresses, in Kafka's `listeners` syntax or as plain `HOST:PORT`.

use std::fmt;
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};

use tidelog_cluster::Endpoint;
use tidelog_cluster::settings::{Layers, items};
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

/// The listeners for clients.
pub fn parse(settings: Layers<'_>) -> Result<Vec<Listener>, Error> {
    let text = |name| settings.text(name).unwrap_or_default();
    let not_for_clients = text("controller.listener.names").to_uppercase();
    let protocols = text("listener.security.protocol.map").to_uppercase().replace(' ', "");
    let named = |list: &str| -> Result<Vec<(String, Address)>, Error> {
        let split = items(list).map(|item| item.split_once("://").unwrap_or((PLAINTEXT, item)));
        split
            .map(|(name, address)| (name.to_uppercase(), address))
            .filter(|(name, _)| !items(&not_for_clients).any(|other| other == name))
            .map(|(name, address)| Ok((name, Address::parse(address)?)))
            .collect()
    };

    let mut listeners: Vec<Listener> = Vec::new();
    for (name, address) in named(&text("listeners"))? {
        let mapped = items(&protocols).find_map(|pair| pair.strip_prefix(&name)?.strip_prefix(':'));
        let protocol = mapped.unwrap_or(&name);
        if protocol != PLAINTEXT {
            let cause = format!(
                "listener {name:?} uses the protocol {protocol:?}, and Tidelog serves only {PLAINTEXT}"
            );
            return Err(Error::new(
                cause,
                "remove it, or map it to PLAINTEXT in listener.security.protocol.map",
            ));
        }
        if listeners.iter().any(|other| other.name == name) {
            return Err(Error::new(
                format!("two listeners are named {name:?}"),
                "write each as NAME://HOST:PORT",
            ));
        }
        listeners.push(Listener { name, advertised: address.clone(), address });
    }
    for (name, address) in named(&text("advertised.listeners"))? {
        let Some(listener) = listeners.iter_mut().find(|listener| listener.name == name) else {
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
