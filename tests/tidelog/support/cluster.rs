//! Several real brokers that form a cluster on loopback.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};

use super::{Broker, eventually};

pub struct Cluster {
    pub nodes: BTreeMap<i32, Broker>,
    /// The value of `--peers`.
    pub peers: String,
    settings: Vec<String>,
    claims: Vec<UdpSocket>,
}

impl Cluster {
    /// Voters 1 to `count`, ready. Each setting is `key=value`.
    pub fn start(count: i32, settings: &[&str]) -> Self {
        let mut cluster = Self::prepare(count, settings);
        cluster.restart(&Vec::from_iter(1..=count));
        cluster
    }

    pub fn prepare(count: i32, settings: &[&str]) -> Self {
        let quick = ["offsets.topic.num.partitions=3", "group.initial.rebalance.delay.ms=0"];
        let settings = quick.iter().chain(settings).map(ToString::to_string).collect();
        let mut cluster = Self { nodes: BTreeMap::new(), peers: String::new(), settings, claims: Vec::new() };
        let peers: Vec<_> = (1..=count).map(|id| format!("{id}={}", cluster.reserve_address())).collect();
        cluster.peers = peers.join(",");
        (1..=count).for_each(|id| cluster.prepare_node(id, &[]));
        cluster
    }

    /// An address that stays free while its broker is down: it lies below the ports that outgoing
    /// connections get, and other tests see that its UDP twin is taken.
    pub fn reserve_address(&mut self) -> String {
        let claim =
            (20_000..32_000).cycle().skip(std::process::id() as usize * 64 % 12_000).find_map(|port| {
                let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
                TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok().then_some(claim)
            });
        self.claims.extend(claim);
        self.claims.last().unwrap().local_addr().unwrap().to_string()
    }

    /// A node with an empty directory, in place of any that had this id.
    pub fn prepare_node(&mut self, id: i32, arguments: &[&str]) {
        let mut node = Broker::prepare(&self.settings.iter().map(String::as_str).collect::<Vec<_>>());
        let own = ["--node-id", &id.to_string(), "--listen", &self.reserve_address(), "--peers", &self.peers];
        node.arguments.extend(own.iter().chain(arguments).map(ToString::to_string));
        self.nodes.insert(id, node);
    }

    /// Starts a broker that has no vote.
    pub fn add(&mut self, id: i32) {
        self.prepare_node(id, &["--peer-listen", "127.0.0.1:0"]);
        self.restart(&[id]);
    }

    pub fn node(&mut self, id: i32) -> &mut Broker {
        self.nodes.get_mut(&id).unwrap()
    }

    /// All are started before any is waited for, since none is ready without a majority.
    pub fn restart(&mut self, ids: &[i32]) {
        for id in ids {
            let command = self.nodes[id].command();
            self.node(*id).spawn(command);
        }
        for id in ids {
            assert!(self.node(*id).await_ready(), "node {id} did not start");
        }
    }

    /// Waits until the node's replicas are all in sync.
    pub fn await_caught_up(&self, id: i32) {
        eventually("the node has caught up", || (self.nodes[&id].get("/readyz") == 200).then_some(()));
    }

    /// The addresses of the nodes that have ever been ready, for `--bootstrap-server`.
    pub fn bootstrap(&self) -> String {
        let addresses = self.nodes.values().map(Broker::address).filter(|address| !address.is_empty());
        addresses.collect::<Vec<_>>().join(",")
    }
}
