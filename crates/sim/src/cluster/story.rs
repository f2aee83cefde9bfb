//! A cluster in which nothing goes wrong but what a test asks for. Every check of a seeded run still applies.

use fastrand::Rng;
use tidelog_cluster::Command;
use tidelog_wire::ErrorCode;

use super::node::broker;
use super::topics::id_of;
use super::{Acks, World};
use crate::records::{self, Record, Stored};
use crate::run::Trace;

/// Longer than failure detection, an election and a leader's patience together.
const SETTLING_MS: u64 = 2000;

/// It has one topic of one partition. Nodes are numbered from 0.
pub struct Story(World);

impl Story {
    /// Each of the nodes gets a replica.
    pub fn new(nodes: usize, settings: &[(&str, &str)]) -> Self {
        let mut story = Self(World::new(Rng::with_seed(0), Trace::default(), nodes));
        story.0.create_topic("orders", nodes as i16, settings);
        story.settle();
        story
    }

    pub fn settle(&mut self) {
        self.0.pass(SETTLING_MS);
    }

    pub fn leader(&self) -> Option<usize> {
        self.0.state(0).leader.map(|leader| leader.0 as usize)
    }

    pub fn in_sync(&self) -> usize {
        self.0.state(0).isr.len()
    }

    pub fn replicas(&self) -> Vec<usize> {
        self.0.state(0).replicas.iter().map(|id| id.0 as usize).collect()
    }

    /// Asks for these replicas, and lets 50 ms pass.
    pub fn reassign(&mut self, nodes: &[usize]) {
        self.0.ask(None, Command::Reassign(id_of(0), Some(nodes.iter().copied().map(broker).collect())));
        self.0.pass(50);
    }

    /// Sends one record to the leader, once. Returns as soon as there is a reply, or with `None` after 100 ms.
    pub fn send(&mut self, acks: Acks, value: &str) -> Option<Result<(), ErrorCode>> {
        let leader = self.leader().expect("there is a leader to send to");
        let world = &mut self.0;
        let (deadline_ms, timestamp) = (world.now_ms + 100, world.wall_ms(leader));
        let producer = world.add_producer(0, acks);
        world.enqueue(producer, &[Record { timestamp, key: None, value: Some(value.into()) }]);
        world.send_due(producer, leader);
        while world.producers[producer].last_outcome.is_none() && world.now_ms < deadline_ms {
            world.pass(1);
        }
        world.producers[producer].last_outcome
    }

    /// What a consumer gets from the leader.
    pub fn read(&self) -> Vec<String> {
        let leader = self.leader().and_then(|leader| self.0.hosted_on(leader, 0));
        let (log, mut values) = (leader.expect("there is a leader to read from").replica.log(), Vec::new());
        records::read(log, log.start(), log.committed(), 1 << 20, |batch| {
            values.extend(Stored::of(&batch).records.into_iter().filter_map(|(_, record)| record.value));
        })
        .expect("the log can be read");
        values.into_iter().map(|value| String::from_utf8(value).expect("it was sent as text")).collect()
    }

    /// For the next second, nothing passes between this node and the others.
    pub fn part(&mut self, node: usize) {
        self.0.part_from_peers(node, self.0.now_ms + 1000);
    }

    /// For the next second, this node stays active but learns nothing from the metadata log.
    pub fn hold_back_metadata(&mut self, node: usize) {
        self.0.nodes[node].lags_until_ms = self.0.now_ms + 1000;
    }

    pub fn kill(&mut self, node: usize) {
        self.0.kill(node);
    }

    pub fn cut_power(&mut self, node: usize) {
        self.0.cut_power(node);
    }

    pub fn wipe(&mut self, node: usize) {
        self.0.wipe(node);
    }

    pub fn start(&mut self, node: usize) {
        self.0.boot(node);
    }
}
