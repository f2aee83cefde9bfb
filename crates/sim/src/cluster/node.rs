//! A machine, and the broker processes that start and end on it.

use std::path::Path;
use std::rc::Rc;

use fastrand::Rng;
use tidelog_cluster::{BrokerEpoch, Command, Image, Registration, Standing};
use tidelog_storage::{Result, Store};
use tidelog_wire::BrokerId;
use uuid::Uuid;

use super::coordinator::Coordinator;
use super::hosting::Slot;
use super::network::Peer;
use super::topics::{MAX_TOPICS, id_of, index_of};
use super::upkeep::Chores;
use super::{Event, Task, World};
use crate::SimDisk;
use crate::run::note;

const FIRST_WALL_MS: i64 = 1_000_000_000;
const REGISTER_AGAIN_MS: u64 = 150;

/// One process of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub node: usize,
    serial: u32,
}

/// One replica, from when a process starts hosting it until it is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub run: Run,
    pub topic: usize,
    pub serial: u32,
}

pub struct Node {
    pub disk: SimDisk,
    pub process: Option<Process>,
    pub clock_ahead_ms: i64,
    pub paused_until_ms: u64,
    /// Until then it learns nothing from the metadata log.
    pub lags_until_ms: u64,
    /// Until then it does not reach the controller either.
    pub cut_off_until_ms: u64,
    /// The logs that were damaged on purpose, or whose deletion may have been cut short.
    pub may_be_unusable: [bool; MAX_TOPICS],
    directory: Uuid,
    stopped_cleanly: bool,
}

pub struct Process {
    pub run: Run,
    pub store: Rc<Store>,
    pub image: Image,
    /// How many entries of the metadata log it has applied.
    pub applied: usize,
    /// `None` until it has seen its own registration. Only then does it host replicas.
    pub epoch: Option<BrokerEpoch>,
    pub slots: [Slot; MAX_TOPICS],
    pub peers: Vec<Peer>,
    pub chores: Chores,
    pub coordinator: Option<Coordinator>,
    pub transactions: Option<super::transactions::Coordinator>,
    crashed_before: bool,
}

pub fn broker(node: usize) -> BrokerId {
    BrokerId(node as i32)
}

impl Run {
    pub fn uuid(self) -> Uuid {
        Uuid::from_u128(self.serial.into())
    }
}

impl Node {
    pub fn new(rng: &mut Rng) -> Self {
        Self {
            disk: SimDisk::new(rng.u64(..)),
            process: None,
            clock_ahead_ms: 0,
            paused_until_ms: 0,
            lags_until_ms: 0,
            cut_off_until_ms: 0,
            may_be_unusable: [false; MAX_TOPICS],
            directory: Uuid::from_u128(rng.u128(..)),
            stopped_cleanly: true,
        }
    }
}

impl World {
    pub(super) fn process(&self, run: Run) -> Option<&Process> {
        self.nodes[run.node].process.as_ref().filter(|process| process.run == run)
    }

    pub(super) fn process_mut(&mut self, run: Run) -> Option<&mut Process> {
        self.nodes[run.node].process.as_mut().filter(|process| process.run == run)
    }

    pub(super) fn run_on(&self, node: usize) -> Option<Run> {
        self.nodes[node].process.as_ref().map(|process| process.run)
    }

    pub(super) fn is_paused(&self, node: usize) -> bool {
        self.nodes[node].paused_until_ms > self.now_ms
    }

    pub(super) fn wall_ms(&self, node: usize) -> i64 {
        FIRST_WALL_MS + self.now_ms as i64 + self.nodes[node].clock_ahead_ms
    }

    pub(super) fn boot(&mut self, index: usize) {
        if self.nodes[index].process.is_some() {
            return;
        }
        note!(self, "n{index} starts");
        if self.chance(self.weather.halt_percent / 2) {
            self.nodes[index].disk.halt_after(self.rng.u32(..25));
        }
        let (run, image) = (Run { node: index, serial: self.serial() }, self.metadata.image.clone());
        let wanted = |id| image.partition(id).is_some_and(|state| state.replicas.contains(&broker(index)));
        let (now_ms, peers) = (self.wall_ms(index), vec![Peer::default(); self.nodes.len()]);
        let node = &mut self.nodes[index];
        (0..MAX_TOPICS).for_each(|topic| node.may_be_unusable[topic] |= !wanted(id_of(topic)));
        let crashed_before = !std::mem::take(&mut node.stopped_cleanly);
        let (store, recovered) = match Store::open(node.disk.mount(), Path::new("/"), wanted, now_ms) {
            Ok(opened) => opened,
            Err(error) => {
                assert!(node.disk.has_halted(), "n{index} cannot start: {error}");
                return self.crash(index);
            }
        };

        let mut slots: [Slot; MAX_TOPICS] = Default::default();
        for (id, log) in recovered {
            let topic = index_of(id);
            slots[topic] = log.map(Box::new).map(Slot::Recovered).unwrap_or_else(|unusable| {
                assert!(node.may_be_unusable[topic], "n{index} took a crash for damage: {unusable}");
                Slot::Unusable
            });
        }
        node.process = Some(Process {
            run,
            store: Rc::new(store),
            image,
            applied: self.metadata.log.len(),
            epoch: None,
            slots,
            peers,
            chores: Chores::default(),
            coordinator: None,
            transactions: None,
            crashed_before,
        });
        self.register(run);
    }

    pub(super) fn register(&mut self, run: Run) {
        let Some(process) = self.process(run).filter(|process| process.epoch.is_none()) else { return };
        let (id, is_unusable) =
            (broker(run.node), |topic: &usize| matches!(process.slots[*topic], Slot::Unusable));
        let registration = Registration {
            cluster_id: Uuid::max(),
            id,
            replaces: process.image.brokers().get(&id).map(|before| before.epoch),
            run: run.uuid(),
            directory: self.nodes[run.node].directory,
            former_directory: None,
            endpoints: Vec::new(),
            rack: None,
            crashed: process.crashed_before,
            damaged: (0..MAX_TOPICS).filter(is_unusable).map(id_of).collect(),
        };
        self.ask(Some(run.node), Command::Register(registration));
        self.after(REGISTER_AGAIN_MS, Event::In(run, Task::Register));
    }

    /// Ends the process if its disk has halted. No other error is expected.
    pub(super) fn survive<T>(&mut self, run: Run, result: Result<T>) -> Option<T> {
        if let (Err(error), Some(_)) = (&result, self.process(run)) {
            assert!(self.nodes[run.node].disk.has_halted(), "n{} met an error: {error}", run.node);
            self.crash(run.node);
        }
        result.ok().filter(|_| self.process(run).is_some())
    }

    /// Ends the process in one way or the other, and starts it again later.
    pub(super) fn crash(&mut self, node: usize) {
        if self.chance(self.weather.power_cut_percent) {
            self.cut_power(node)
        } else {
            self.kill(node)
        }
        self.boot_later(node);
    }

    pub(super) fn boot_later(&mut self, node: usize) {
        let longest_ms = if self.rng.bool() { 30 } else { self.weather.outage_ms };
        let down_ms = self.rng.u64(..=longest_ms);
        self.after(down_ms, Event::Boot(node));
    }

    pub(super) fn kill(&mut self, node: usize) {
        note!(self, "n{node} is killed");
        self.end_process(node);
    }

    pub(super) fn cut_power(&mut self, node: usize) {
        note!(self, "n{node} loses power");
        self.end_process(node);
        self.nodes[node].disk.cut_power();
        self.topics.iter_mut().for_each(|topic| topic.ledger.note_power_cut(node));
    }

    pub(super) fn wipe(&mut self, node: usize) {
        note!(self, "n{node} is wiped");
        self.end_process(node);
        self.nodes[node] = Node::new(&mut self.rng);
        self.topics.iter_mut().for_each(|topic| topic.ledger.note_loss(node));
    }

    pub(super) fn stop(&mut self, node: usize) {
        let Some(process) = self.nodes[node].process.as_mut().filter(|it| it.chores.is_idle()) else {
            return;
        };
        let (Some(epoch), run, store) = (process.epoch, process.run, process.store.clone()) else { return };
        let logs: Vec<_> =
            process.slots.iter_mut().filter_map(Slot::close).map(parking_lot::Mutex::new).collect();
        note!(self, "n{node} stops");
        self.ask(Some(node), Command::SetStanding(broker(node), epoch, Standing::Stopped));
        if self.survive(run, store.checkpoint_all(|| logs)).is_some() {
            self.end_process(node);
            self.nodes[node].disk.cut_power();
            self.nodes[node].stopped_cleanly = true;
        }
    }

    fn end_process(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        (node.process, node.paused_until_ms) = (None, 0);
        node.disk.kill();
        (0..self.nodes.len()).for_each(|peer| self.break_link(index, peer));
    }
}
