//! Decides what retention deletes: it asks the groups what they hold, and warns them of what goes anyway.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidelog_coordinator::{Part, Trim};
use tidelog_wire::{BrokerId, Offset};
use tokio::task::block_in_place;
use tokio::time::sleep;

use super::{Chore, keeper};
use crate::clock;
use crate::groups::holds::{self, Holds};
use crate::node::Node;
use crate::partition::Partition;
use crate::queries::Query;

type Starts = Vec<(Arc<Partition>, Offset)>;

pub async fn enforce(node: Arc<Node>) {
    let interval = node.config.duration("log.retention.check.interval.ms");
    // A broker that is restarted often must still get to retention.
    sleep(interval.min(node.config.duration("log.checkpoint.interval.ms"))).await;
    loop {
        node.host.request(Chore::Trim(decide(&node).await));
        sleep(interval).await;
    }
}

async fn decide(node: &Node) -> Starts {
    let expiring = expiring(node);
    if expiring.is_empty() {
        return Vec::new();
    }
    let starts = starts(&expiring, &holds::gather(node).await, u64::MAX);
    announce(node, &starts).await;
    starts
}

fn part_of(partition: &Partition) -> Part {
    (partition.topic.clone(), partition.id.partition)
}

fn start_of(partition: &Partition, holds: &[(Offset, u64)]) -> Option<Offset> {
    partition.look(|replica| Ok(replica.retention_start(clock::wall_ms(), holds))).ok().flatten()
}

/// The partitions that would lose something if nobody held it.
fn expiring(node: &Node) -> Vec<Arc<Partition>> {
    let mut expiring = node.catalog.hosted();
    expiring.retain(|partition| start_of(partition, &[]).is_some());
    expiring
}

/// No hold counts for more than `cap` bytes.
fn starts(expiring: &[Arc<Partition>], holds: &Holds, cap: u64) -> Starts {
    let start = |partition: &Arc<Partition>| {
        let mut holds = holds.on(&part_of(partition));
        holds.iter_mut().for_each(|(_, bytes)| *bytes = cap.min(*bytes));
        Some((partition.clone(), start_of(partition, &holds)?))
    };
    expiring.iter().filter_map(start).collect()
}

fn freed_by(starts: &Starts) -> u64 {
    starts
        .iter()
        .filter_map(|(it, start)| it.look(|replica| Ok(replica.log().bytes_before(*start))).ok())
        .sum()
}

async fn announce(node: &Node, starts: &Starts) {
    let trims = starts.iter().map(|(it, start)| (part_of(it), Trim { start: *start, is_retention: true }));
    holds::announce(node, BTreeMap::from_iter(trims)).await;
}

/// Asks a leader to free this much `on` a node that is short of room. It deletes only what the topics'
/// own limits would, and the largest holds are the first to give way. The answer is how much that frees.
#[derive(Serialize, Deserialize)]
pub struct GiveWay {
    pub on: BrokerId,
    pub bytes: u64,
}

impl Query for GiveWay {
    const NAME: &str = "GiveWay";
    type Answer = u64;

    async fn answer(self, node: &Node) -> u64 {
        let mut expiring = expiring(node);
        expiring.retain(|partition| {
            node.catalog.read().image.partition(partition.id).is_some_and(|it| it.replicas.contains(&self.on))
        });
        if expiring.is_empty() {
            return 0;
        }
        let holds = holds::gather(node).await;
        let mut chosen = starts(&expiring, &holds, u64::MAX);
        let unheld_bytes = freed_by(&chosen);
        let mut cap = freed_by(&starts(&expiring, &holds, 0));
        while freed_by(&chosen) < self.bytes && cap > 0 {
            cap -= cap.div_ceil(8);
            chosen = starts(&expiring, &holds, cap);
        }
        let freed = freed_by(&chosen);
        if freed > unheld_bytes {
            tracing::error!(
                "the disk of node {} is nearly full, so retention holds give way: {} that groups have not read \
                 are being deleted, and `tidelog skips` will list them",
                self.on,
                tidelog_lag::human::bytes(freed - unheld_bytes)
            );
        }
        announce(node, &chosen).await;
        block_in_place(|| keeper::trim(&node.host, chosen)).unwrap_or_else(|error| node.host.report(error));
        freed
    }
}
