//! A partition knows a transaction only by its producer. People know it by its id.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tidelog_cluster::TRANSACTIONS_TOPIC;
use tidelog_wire::ProducerId;

use crate::node::Node;
use crate::queries::{self, Query};

/// Those whose coordinator does not answer, or has forgotten them, are left out.
pub async fn of(node: &Node, producers: BTreeSet<ProducerId>) -> BTreeMap<ProducerId, String> {
    let coordinators: BTreeSet<_> = match node.catalog.read().topic_named(TRANSACTIONS_TOPIC) {
        Ok(topic) if !producers.is_empty() => {
            topic.partitions.iter().filter_map(|state| state.leader).collect()
        }
        _ => BTreeSet::new(),
    };
    let ask = |coordinator| queries::ask(node, coordinator, NameProducers(producers.clone()));
    join_all(coordinators.into_iter().map(ask)).await.into_iter().flatten().flatten().collect()
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NameProducers(BTreeSet<ProducerId>);

impl Query for NameProducers {
    const NAME: &str = "name-producers";
    type Answer = Vec<(ProducerId, String)>;

    async fn answer(self, node: &Node) -> Self::Answer {
        let mut names = Vec::new();
        let _ = super::look_at_all(node, |shard| {
            let wanted = shard.all().filter(|(_, it)| self.0.contains(&it.producer.id));
            names.extend(wanted.map(|(id, it)| (it.producer.id, id.to_string())));
        })
        .await;
        names
    }
}
