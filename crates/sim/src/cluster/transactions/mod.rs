//! Transactions that write to two topics and commit for a group, through the real coordinators and logs.
//!
//! Messages between clients and brokers, and between brokers, may be lost, repeated or delayed for long.

mod checks;
mod clients;
mod coordinator;
mod leaders;

use std::collections::BTreeMap;
use std::rc::Rc;

pub use coordinator::Coordinator;
use tidelog_cluster::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use tidelog_coordinator::Part;
use tidelog_wire::batch::Outcome;

use super::node::Run;
use super::{Event, Task, World};

/// The topics, by their numbers. Those below the first hold records.
const OFFSETS: usize = 2;
const STATE: usize = 3;

#[derive(Default)]
pub struct Books {
    clients: Vec<clients::Client>,
    /// By the transaction's number, which each of its records carries.
    accounts: BTreeMap<u32, Account>,
    is_winding_down: bool,
}

#[derive(Debug, Default)]
struct Account {
    client: usize,
    /// How many records it writes, if it gets as far as its commit.
    writes: usize,
    was_asked_to_commit: bool,
    was_acknowledged: bool,
    /// That of the first of its markers to be committed.
    outcome: Option<Outcome>,
    committed_writes: usize,
}

impl Books {
    /// Each client stops after its next commit.
    pub fn wind_down(&mut self) {
        self.is_winding_down = true;
    }
}

impl World {
    pub(super) fn populate_with_transactions(&mut self) {
        for name in ["debits", "credits"] {
            let compacts = [
                ("cleanup.policy", "compact"),
                ("min.cleanable.dirty.ratio", "0.1"),
                ("delete.retention.ms", "100"),
            ];
            let settings = self
                .rng
                .choice([&compacts[..], &[("retention.bytes", "900")], &[]])
                .expect("there are three");
            self.create_topic(name, 3, settings);
        }
        for name in [OFFSETS_TOPIC, TRANSACTIONS_TOPIC] {
            self.create_topic(
                name,
                3,
                &[("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0.1")],
            );
        }
        if self.chance(30) {
            self.start_producer(0, super::Acks::All);
        }
        (0..self.rng.usize(1..=3)).for_each(|_| self.start_transactor());
        self.keep_reading();
        self.keep_transaction_time();
    }

    fn part_of(&self, topic: usize) -> Part {
        (self.topics[topic].name.into(), 0)
    }

    fn repeat(&mut self, delay_ms: u64, call: impl FnOnce(&mut Self) + 'static) {
        self.after(delay_ms, Event::Call(Box::new(call)));
    }

    /// Has `arrive` run in the process that is now on the node, never, once or twice.
    fn send_to(&mut self, node: Option<usize>, arrive: impl Fn(&mut Self, Run) + 'static) {
        let Some(run) = node.and_then(|node| self.run_on(node)) else { return };
        let arrive = Rc::new(arrive);
        let late = self.chance(self.weather.repeat_percent).then(|| self.rng.u64(..600));
        let prompt = (!self.chance(self.weather.loss_percent)).then(|| self.delay());
        for delay_ms in prompt.into_iter().chain(late) {
            let arrive = arrive.clone();
            self.after(delay_ms, Event::In(run, Task::Call(Box::new(move |world| arrive(world, run)))));
        }
    }

    /// The leader of a topic, as a process has it.
    fn leader_known_to(&self, run: Run, topic: usize) -> Option<(usize, tidelog_wire::LeaderEpoch)> {
        let state = self.process(run)?.image.partition(super::topics::id_of(topic))?;
        Some((state.leader?.0 as usize, state.epoch))
    }
}
