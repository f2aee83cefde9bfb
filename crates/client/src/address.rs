//! Where a broker listens.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

const DEFAULT_PORT: u16 = 9092;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl FromStr for Address {
    type Err = &'static str;

    /// Reads `host`, `host:port` or `[IPv6]:port`.
    fn from_str(text: &str) -> Result<Address, Self::Err> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => (host, port.parse().ok().filter(|&port| port != 0)),
            _ => (text, Some(DEFAULT_PORT)),
        };
        let is_name = |c: char| c.is_alphanumeric() || "-._".contains(c);
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(inner) if inner.parse::<Ipv6Addr>().is_ok() => inner,
            None if !host.is_empty() && host.chars().all(is_name) => host,
            _ => return Err("it has no valid host"),
        };
        Ok(Address { host: host.to_owned(), port: port.ok_or("its port is not a number from 1 to 65535")? })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(formatter, "[{}]:{}", self.host, self.port)
        } else {
            write!(formatter, "{}:{}", self.host, self.port)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_port_may_be_left_out() {
        for (text, full) in [("h", "h:9092"), ("h:1", "h:1"), ("[::1]", "[::1]:9092"), ("[::1]:1", "[::1]:1")]
        {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), full);
        }
    }

    #[test]
    fn what_is_no_address_is_refused() {
        for text in ["", ":9092", "h:", "h:0", "h:65536", "h:x", "::1", "[h]:1", "a b:1"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
