//! Decides what retention deletes: it asks the groups what they hold, and warns them of what goes anyway.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidelog_coordinator::{Part, Trim};
use tidelog_wire::Offset;
use tokio::time::sleep;

use super::Chore;
use crate::clock;
use crate::groups::holds;
use crate::host::Host;
use crate::node::Node;
use crate::partition::Partition;

pub async fn enforce(node: Arc<Node>, host: Arc<Host>) {
    let interval = node.config.duration("log.retention.check.interval.ms");
    // A broker that is restarted often must still get to retention.
    sleep(interval.min(node.config.duration("log.checkpoint.interval.ms"))).await;
    loop {
        host.request(Chore::Trim(decide(&node).await));
        sleep(interval).await;
    }
}

async fn decide(node: &Node) -> Vec<(Arc<Partition>, Offset)> {
    let start_of = |partition: &Partition, holds: &[(Offset, u64)]| {
        partition.look(|replica| Ok(replica.retention_start(clock::wall_ms(), holds))).ok().flatten()
    };
    let mut expiring: Vec<_> = node.catalog.read().hosted().cloned().collect();
    expiring.retain(|partition| start_of(partition, &[]).is_some());
    if expiring.is_empty() {
        return Vec::new();
    }
    let holds = holds::gather(node).await;
    let (mut starts, mut trims) = (Vec::new(), BTreeMap::new());
    for partition in expiring {
        let part: Part = (partition.topic.clone(), partition.id.partition);
        if let Some(start) = start_of(&partition, &holds.on(&part)) {
            trims.insert(part, Trim { start, is_retention: true });
            starts.push((partition, start));
        }
    }
    holds::announce(node, trims).await;
    starts
}
