//! A cluster of brokers, with its clients, its network and its faults.
//!
//! The stores, replicas, controller and coordinator are the real ones. The rest stands in for the broker: it
//! drives them as that does, but from one [`Agenda`] in place of threads and sockets.

mod agenda;
mod checks;
mod coordinator;
mod faults;
mod healing;
mod hosting;
mod ledger;
mod members;
mod metadata;
mod network;
mod node;
mod outcomes;
mod producers;
mod story;
mod topics;
mod transactions;
mod upkeep;

use fastrand::Rng;

use crate::run::Trace;
use agenda::{Agenda, Event, Task};
use faults::Weather;
use members::Member;
use metadata::Metadata;
use network::Network;
use node::{Node, Run};
pub use producers::Acks;
use producers::Producer;
pub use story::Story;
use topics::Topic;

const FAULTS_LAST_MS: u64 = 2500;

pub(crate) struct World {
    rng: Rng,
    trace: Trace,
    now_ms: u64,
    agenda: Agenda,
    weather: Weather,
    nodes: Vec<Node>,
    network: Network,
    metadata: Metadata,
    /// Each has one partition.
    topics: Vec<Topic>,
    producers: Vec<Producer>,
    members: Vec<Member>,
    transactions: transactions::Books,
    /// Numbers whatever must be told from all others of its kind.
    last_serial: u32,
    /// How many calls into stores are waiting for their device, further up the stack.
    waiting_calls: u32,
}

pub(crate) enum Load {
    Plain,
    Transactional,
}

pub(crate) fn run(seed: u64, trace: Trace, load: Load) {
    let mut rng = Rng::with_seed(seed);
    let nodes = [3, 3, 3, 3, 4, 4, 5][rng.usize(..7)];
    let mut world = World::new(rng, trace, nodes);
    match load {
        Load::Plain => world.populate(),
        Load::Transactional => world.populate_with_transactions(),
    }
    world.weather = Weather::random(&mut world.rng);
    world.after(0, Event::Fault);
    world.after(0, Event::Upkeep);
    world.pass(FAULTS_LAST_MS);
    world.heal();
}

impl World {
    /// A cluster in calm weather, whose nodes have all started.
    fn new(mut rng: Rng, trace: Trace, nodes: usize) -> Self {
        let mut world = Self {
            nodes: (0..nodes).map(|_| Node::new(&mut rng)).collect(),
            network: Network::new(nodes),
            metadata: Metadata::new(nodes),
            weather: Weather::calm(),
            agenda: Agenda::default(),
            topics: Vec::new(),
            producers: Vec::new(),
            members: Vec::new(),
            transactions: Default::default(),
            rng,
            trace,
            now_ms: 0,
            last_serial: 0,
            waiting_calls: 0,
        };
        (0..nodes).for_each(|node| world.boot(node));
        world.after(0, Event::Watch);
        world.run_until("all nodes are registered", |world| world.metadata.image.brokers().len() == nodes);
        world
    }

    fn serial(&mut self) -> u32 {
        self.last_serial += 1;
        self.last_serial
    }

    fn chance(&mut self, percent: u8) -> bool {
        percent > 0 && self.rng.u8(..100) < percent
    }

    /// How long a message or a hand-over takes: mostly next to nothing.
    fn delay(&mut self) -> u64 {
        if self.chance(self.weather.slow_percent) { self.rng.u64(..250) } else { self.rng.u64(..4) }
    }

    fn after(&mut self, delay_ms: u64, event: Event) {
        self.agenda.add(self.now_ms + delay_ms, event);
    }

    fn soon(&mut self, event: Event) {
        let delay_ms = self.delay();
        self.after(delay_ms, event);
    }

    fn pass(&mut self, ms: u64) {
        let until_ms = self.now_ms + ms;
        while let Some((at_ms, event)) = self.agenda.next_until(until_ms) {
            self.now_ms = self.now_ms.max(at_ms);
            self.happen(event);
        }
        self.now_ms = self.now_ms.max(until_ms);
    }

    fn run_until(&mut self, goal: &str, reached: impl Fn(&Self) -> bool) {
        const PATIENCE_MS: u64 = 10_000;
        let deadline_ms = self.now_ms + PATIENCE_MS;
        while !reached(self) {
            assert!(self.now_ms < deadline_ms, "no progress: it never came about that {goal}");
            self.pass(10);
        }
    }

    fn happen(&mut self, event: Event) {
        match event {
            Event::In(run, _) if self.process(run).is_none() => {}
            Event::In(run, _) if self.is_paused(run.node) => {
                self.agenda.add(self.nodes[run.node].paused_until_ms, event);
            }
            Event::In(run, task) => self.carry_out(run, task),
            Event::Boot(node) => self.boot(node),
            Event::Dial(a, b) => self.dial(a, b),
            Event::Command(command) => self.take_command(*command),
            Event::Commit(controller, entry) => self.commit_entry(controller, entry),
            Event::Timeout(controller) => self.time_out(controller),
            Event::Watch => self.watch(),
            Event::Upkeep => self.upkeep(),
            Event::Fault => self.fault(),
            Event::Produce(producer) => self.produce(producer),
            Event::Reply(request, outcome) => self.take_reply(&request, outcome),
            Event::Consume(member) => self.consume(member),
            Event::Call(call) => call(self),
        }
    }

    fn carry_out(&mut self, run: Run, task: Task) {
        match task {
            Task::Learn(count) => self.learn(run, count),
            Task::Register => self.register(run),
            Task::LinkUp(link) => self.link_up(run, link),
            Task::LinkDown(link) => self.link_down(run, link),
            Task::Receive(link) => self.receive(run, link),
            Task::Turn(place, to) => self.take_turn(place, to),
            Task::Ship(place, to, shipment) => self.ship(place, to, *shipment),
            Task::Tick(place) => self.tick(place),
            Task::Sync => self.sync(run),
            Task::Cut(place, cut) => self.cut(place, cut),
            Task::Retire(topic) => self.retire(run, topic),
            Task::Append(request) => self.append(run, request),
            Task::Call(call) => call(self),
        }
    }
}
