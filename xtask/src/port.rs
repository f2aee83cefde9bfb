//! Loopback ports that stay ours while a broker is down.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};

/// Below the ephemeral range, from which any outgoing connection could take a restarting broker's port.
const CANDIDATES: Range<u16> = 20_000..32_000;

/// A free TCP port. No other harness on this machine picks it until it is dropped.
pub struct Port {
    address: SocketAddr,
    /// The UDP port of the same number serves as a lock that dies with its process.
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Port> {
        (0..1000)
            .find_map(|_| {
                let address = SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(CANDIDATES)));
                let claim = UdpSocket::bind(address).ok()?;
                TcpListener::bind(address).ok()?;
                Some(Port { address, _claim: claim })
            })
            .context("found no free loopback port")
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}
