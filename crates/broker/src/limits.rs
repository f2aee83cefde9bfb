//! How much of each thing a node takes on. What is not set follows from its memory and its file handles.

use std::collections::HashMap;
use std::net::IpAddr;

use rustix::process::{Resource, getrlimit};
use tidelog_cluster::settings::{Layers, items};

use crate::Error;

/// For other nodes, HTTP, the metadata and files that are being made or synced.
const SPARE_HANDLES: usize = 1536;
const ASSUMED_MEMORY_BYTES: usize = 4 << 30;

#[derive(Clone, Debug)]
pub struct Limits {
    pub connections: usize,
    /// What each connection may buffer outside `queued_bytes`.
    pub free_bytes: usize,
    pub logins: usize,
    connections_per_address: usize,
    overrides: HashMap<IpAddr, usize>,
    /// For requests that are still arriving, and as much again for replies that wait for their readers.
    pub queued_bytes: usize,
    pub groups: usize,
    pub member_bytes: usize,
    pub producers: usize,
    pub transaction_bytes: usize,
    /// Those that clients' sockets and the logs' files may have.
    handles: usize,
}

impl Limits {
    /// It raises the process's limit on open files as far as it may.
    pub fn of(settings: Layers<'_>) -> Result<Self, Error> {
        Self::within(settings, memory_bytes(), tidelog_platform::raise_file_limit())
    }

    fn within(settings: Layers<'_>, memory: usize, handles: usize) -> Result<Self, Error> {
        let or = |name, default: usize| settings.optional(name).unwrap_or(default);
        let handles = handles - SPARE_HANDLES.min(handles / 4);
        let connections = or("max.connections", (memory / (32 << 10)).min(16_384).max(memory / (128 << 10)));
        let connections = connections.min(handles / 5 * 4);
        let pair = |item: &str| {
            let (address, count) = item.rsplit_once(':')?;
            Some((
                address.trim_matches(['[', ']', ' ']).parse::<IpAddr>().ok()?.to_canonical(),
                count.trim().parse().ok()?,
            ))
        };
        let listed = settings.text("max.connections.per.ip.overrides").unwrap_or_default();
        let overrides = items(&listed).map(|item| {
            let cause =
                || format!("{item:?} in max.connections.per.ip.overrides is not an IP address and a count");
            pair(item).ok_or_else(|| Error::new(cause(), "write it like 10.0.0.7:200, with no host name"))
        });
        Ok(Self {
            connections,
            free_bytes: (memory / 4 / connections.max(1)).clamp(8 << 10, 32 << 10),
            logins: or("max.pending.logins", memory / (1 << 20)),
            connections_per_address: or("max.connections.per.ip", connections - connections / 10),
            overrides: overrides.collect::<Result<_, _>>()?,
            queued_bytes: match settings.optional::<i64>("queued.max.request.bytes") {
                Some(bytes) => bytes.try_into().unwrap_or(usize::MAX),
                None => (memory / 8).min(256 << 20),
            },
            groups: or("max.groups", (memory / (64 << 10)).min(1_000_000)),
            member_bytes: or("group.members.max.bytes", memory / 16),
            producers: or("max.producers", memory / (4 << 10)),
            transaction_bytes: or("transaction.state.max.bytes", memory / 32),
            handles,
        })
    }

    pub fn connections_from(&self, address: IpAddr) -> usize {
        self.overrides.get(&address).copied().unwrap_or(self.connections_per_address)
    }

    /// How many of the logs' files may be open beside so many connections.
    pub fn open_files(&self, connections: usize) -> usize {
        // Half is the most, so that the number seldom changes.
        (self.handles / 2).min(self.handles.saturating_sub(connections)).max(1)
    }
}

/// The least of the machine's memory, a container's and the process's own limits.
fn memory_bytes() -> usize {
    let machine = tidelog_platform::memory_bytes().unwrap_or(ASSUMED_MEMORY_BYTES);
    let own = [Resource::Data, Resource::As].into_iter().filter_map(|resource| getrlimit(resource).current);
    own.map(|bytes| bytes as usize).fold(machine, usize::min)
}

#[cfg(test)]
mod tests {
    use tidelog_cluster::settings::Values;

    use super::*;

    #[test]
    fn connections_and_files_together_fit_the_handles_whatever_is_set() {
        let values = Values::from([("max.connections".into(), i32::MAX.to_string())]);
        for handles in [256, 1024, 20_000] {
            let limits = Limits::within(Layers::of(&values), 1 << 30, handles).unwrap();
            assert!(limits.connections > handles / 2);
            assert!(limits.connections + limits.open_files(limits.connections) < handles);
        }
    }
}
