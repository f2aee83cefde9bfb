//! What a partition's leader and the groups' coordinators tell each other before records are deleted.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tidelog_coordinator::{Hold, Part, Trim};
use tidelog_wire::Offset;

use super::{ask_coordinators, on_shard};
use crate::node::Node;
use crate::queries::Query;

pub struct Holds {
    known: BTreeMap<Part, Vec<(Offset, u64)>>,
    /// Stands in for the holds of coordinators that did not answer: everything, up to the largest cap.
    unknown: Option<(Offset, u64)>,
}

impl Holds {
    pub fn on(&self, part: &Part) -> Vec<(Offset, u64)> {
        self.known.get(part).into_iter().flatten().copied().chain(self.unknown).collect()
    }
}

pub async fn gather(node: &Node) -> Holds {
    let mut holds = Holds { known: BTreeMap::new(), unknown: None };
    for answer in ask_coordinators(node, |shards| GetHolds { shards }).await {
        let Ok(Some(answer)) = answer else {
            let catalog = node.catalog.read();
            let groups = catalog.image.group_settings().keys().map(String::as_str).chain([""]);
            let caps = groups.map(|group| catalog.group_policy(group).hold_bytes);
            holds.unknown = Some((
                Offset(0),
                caps.fold(node.config.layers().number("group.replay.hold.bytes"), u64::max),
            ));
            continue;
        };
        for (part, Hold { from, bytes }) in answer {
            holds.known.entry(part).or_default().push((from, bytes));
        }
    }
    holds
}

/// A coordinator that misses this finds out when it next compares its commits with the logs.
pub async fn announce(node: &Node, trims: BTreeMap<Part, Trim>) {
    if !trims.is_empty() {
        ask_coordinators(node, |shards| Foresee { shards, trims: trims.clone() }).await;
    }
}

#[derive(Serialize, Deserialize)]
pub struct GetHolds {
    shards: Vec<usize>,
}

impl Query for GetHolds {
    const NAME: &str = "GetHolds";
    type Answer = Option<Vec<(Part, Hold)>>;

    async fn answer(self, node: &Node) -> Self::Answer {
        let mut holds = Vec::new();
        for index in self.shards {
            holds.extend(
                on_shard(node, index, |turn| turn.shard.holds(turn.now, &node.catalog)).await.ok()?.answer,
            );
        }
        Some(holds)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Foresee {
    shards: Vec<usize>,
    trims: BTreeMap<Part, Trim>,
}

impl Query for Foresee {
    const NAME: &str = "Foresee";
    type Answer = ();

    async fn answer(self, node: &Node) {
        let warn = async |index: usize| {
            let step = on_shard(node, index, |turn| {
                turn.check_writable().ok()?;
                turn.shard.foresee(turn.now, &self.trims, &node.catalog, turn.effects);
                Some(())
            });
            step.await.ok().filter(|step| step.answer.is_some())?.confirmed(node).await.ok()
        };
        join_all(self.shards.iter().copied().map(warn)).await;
    }
}
