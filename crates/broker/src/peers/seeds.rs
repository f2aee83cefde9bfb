//! The `--peers` list.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use tidelog_cluster::settings::{Layers, items};
use tidelog_wire::BrokerId;

use crate::Error;
use crate::listeners::Address;

/// The first voters and their addresses. Once a cluster exists, it keeps its own list of members.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seeds(pub BTreeMap<BrokerId, String>);

impl Seeds {
    pub fn parse(settings: Layers<'_>) -> Result<Self, Error> {
        let kafkas = settings.text("controller.quorum.voters").filter(|voters| items(voters).count() > 1);
        let list = settings.text("peers").or(kafkas).unwrap_or_default();
        let help = "write --peers 1=HOST:PORT,2=HOST:PORT,3=HOST:PORT, the same on every node";
        let mut seeds = BTreeMap::new();
        for item in items(&list) {
            let parts = item.split_once(['=', '@']).and_then(|(id, address)| {
                let address = Address::parse(address).ok().filter(Address::can_be_dialled)?;
                Some((BrokerId(id.trim().parse().ok().filter(|id| *id >= 0)?), address.to_string()))
            });
            let (id, address) =
                parts.ok_or_else(|| Error::new(format!("{item:?} is not a peer's id and address"), help))?;
            if seeds.values().any(|other| *other == address) {
                return Err(Error::new(format!("two peers have the address {address}"), help));
            }
            if seeds.insert(id, address).is_some() {
                return Err(Error::new(format!("two peers have the node id {id}"), help));
            }
        }
        Ok(Self(seeds))
    }

    pub fn lists(&self, id: BrokerId) -> bool {
        self.0.contains_key(&id)
    }
}

impl fmt::Display for Seeds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let items: Vec<_> =
            self.0.iter().map(|(id, address)| format!("{id}={}", address.escape_debug())).collect();
        f.write_str(if items.is_empty() { "none".into() } else { items.join(",") }.as_str())
    }
}
