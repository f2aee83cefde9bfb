//! The nodes and partitions, with what each node knows of its own.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use tidelog_lag::{Cluster, Load, Topic, TopicPartition};
use tidelog_web::Scope;
use tidelog_wire::extension::skips::Cause;
use tidelog_wire::{BrokerId, Offset, PartitionId};

use super::gather::ask_all;
use crate::listeners::Address;
use crate::node::Node;
use crate::queries::Query;
use crate::space::Usage;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OwnLoad;

/// The log of a partition that the node leads.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Extent {
    start: Offset,
    end: Offset,
    size_bytes: u64,
}

impl Query for OwnLoad {
    const NAME: &str = "own-load";
    type Answer = (Load, Vec<(PartitionId, Extent)>);

    async fn answer(self, node: &Node) -> Self::Answer {
        let disk = Usage::reported(&node.config.data_dir);
        let mut load = Load {
            connections: node.gate.connections() as u64,
            refused_connections: node.gate.refused.load(Relaxed),
            requests: node.traffic.requests(),
            skipped_offsets: Cause::ALL
                .map(|it| (it.name().to_owned(), node.skipped[it as usize].load(Relaxed)))
                .into(),
            disk_bytes: disk.map(|disk| disk.size),
            disk_free_bytes: disk.map(|disk| disk.free),
            refuses_writes: node.host.space.admit_producer().is_err(),
            damaged_segments: node.host.damaged_segments.load(Relaxed),
            ..Load::default()
        };
        let mut led = Vec::new();
        for partition in node.catalog.hosted() {
            let extent = partition.look(|replica| {
                let (log, leads) = (replica.log(), u64::from(replica.leader().is_some()));
                let size_bytes = log.size_bytes();
                load.replicas += 1;
                load.leaders += leads;
                load.log_bytes += size_bytes;
                load.unsynced_offsets += (log.end() - log.synced()).max(0) as u64;
                load.unreplicated_offsets += leads * (log.end() - log.committed()) as u64;
                Ok(Extent { start: log.start(), end: replica.readable_end()?, size_bytes })
            });
            led.extend(extent.map(|extent| (partition.id, extent)));
        }
        (load, led)
    }
}

pub(super) async fn cluster(node: &Node, scope: Scope) -> Cluster {
    let (mut loads, mut extents) = (HashMap::new(), HashMap::new());
    for (id, (load, led)) in ask_all(node, scope, OwnLoad).await {
        loads.insert(id, load);
        extents.extend(led);
    }
    let image = node.catalog.read().image.clone();
    let nodes = image.brokers().iter().map(|(id, broker)| {
        let address =
            broker.endpoints.first().map(|first| Address { host: first.host.clone(), port: first.port });
        tidelog_lag::Node {
            id: id.0,
            address: address.map(|address| address.to_string()).unwrap_or_default(),
            active: broker.is_active(),
            controller: node.control.controller() == Some(*id),
            load: loads.remove(id),
        }
    });
    let ids = |nodes: &[BrokerId]| nodes.iter().map(|id| id.0).collect();
    let topics = image.topics().map(|topic| {
        let partitions = topic.each_partition().map(|(id, state)| {
            let extent = extents.get(&id);
            TopicPartition {
                partition: id.partition,
                leader: state.leader.map(|leader| leader.0),
                replicas: ids(&state.replicas),
                in_sync: ids(&state.isr),
                start: extent.map(|extent| extent.start.0),
                end: extent.map(|extent| extent.end.0),
                size_bytes: extent.map(|extent| extent.size_bytes),
            }
        });
        Topic { topic: topic.name.clone(), internal: topic.is_internal(), partitions: partitions.collect() }
    });
    Cluster { nodes: nodes.collect(), topics: topics.collect() }
}
