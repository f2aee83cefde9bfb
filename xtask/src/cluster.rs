//! One broker or several that form a cluster, Tidelog or Apache Kafka, on free loopback ports.

use anyhow::Result;

use crate::broker::{Broker, Builder, Kind};
use crate::port::Port;

/// Every node is a voter. Node ids count from 1, in the order of `nodes`.
pub struct Cluster {
    pub nodes: Vec<Broker>,
    _peer_ports: Vec<Port>,
}

impl Cluster {
    /// Kafka gets the replica counts that Tidelog has by default.
    pub fn start(builder: Builder, count: usize) -> Result<Cluster> {
        Self::start_each(builder, count, |_, node| node)
    }

    /// `adjust` is given each node, with its place in `nodes`.
    pub fn start_each(
        builder: Builder,
        count: usize,
        adjust: impl Fn(usize, Builder) -> Builder,
    ) -> Result<Cluster> {
        if count == 1 {
            return Ok(Cluster { nodes: vec![adjust(0, builder).start()?], _peer_ports: Vec::new() });
        }
        let ports = (0..count).map(|_| Port::reserve()).collect::<Result<Vec<_>>>()?;
        let voters: Vec<_> = (1..).zip(&ports).map(|(id, port)| format!("{id}@{}", port.address())).collect();
        let mut builder = builder
            .set("controller.quorum.voters", voters.join(","))
            .set("group.initial.rebalance.delay.ms", 0);
        if builder.kind() == Kind::Kafka {
            let replicas = count.min(3);
            builder = builder
                .set("default.replication.factor", replicas)
                .set("offsets.topic.replication.factor", replicas)
                .set("transaction.state.log.replication.factor", replicas);
            builder = builder.set("min.insync.replicas", if replicas == 3 { 2 } else { 1 });
        }
        let nodes = (1..)
            .zip(&ports)
            .map(|(id, port)| adjust(id - 1, builder.clone()).voter(id, port.address()).prepare());
        let mut cluster = Cluster { nodes: nodes.collect::<Result<_>>()?, _peer_ports: ports };
        cluster.restart()?;
        Ok(cluster)
    }

    /// Starts the nodes, which must all be stopped. None answers before a majority runs.
    pub fn restart(&mut self) -> Result<()> {
        self.nodes.iter_mut().try_for_each(Broker::spawn)?;
        self.nodes.iter_mut().try_for_each(Broker::await_answer)
    }

    pub fn bootstrap(&self) -> String {
        self.nodes.iter().map(|node| node.address().to_string()).collect::<Vec<_>>().join(",")
    }
}
