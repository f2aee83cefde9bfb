//! What goes wrong, and what operators do meanwhile.

use fastrand::Rng;
use tidelog_cluster::{Command, ConfigEdit, Election, Resource, Standing};
use tidelog_wire::Offset;

use super::node::broker;
use super::topics::id_of;
use super::{Event, World};
use crate::run::note;

/// How one seed differs from another. A few faults at a high rate reach further than all of them at a low one.
pub struct Weather {
    faults: Vec<Fault>,
    between_faults_ms: u64,
    pub outage_ms: u64,
    pub slow_percent: u8,
    pub slow_metadata_percent: u8,
    pub loss_percent: u8,
    pub repeat_percent: u8,
    /// Of crashes, those that take the page cache.
    pub power_cut_percent: u8,
    /// Of crashes, those that fall inside a call to the store.
    pub halt_percent: u8,
    pub detection_ms: u64,
    /// How long a leader lets a follower keep a record waiting.
    pub patience_ms: u64,
    /// The longest pause between a producer's batches.
    pub rest_ms: u64,
    pub journal_threshold: u64,
    pub shipment_bytes: usize,
}

/// Each is given a node and a topic, which it may aim at.
type Fault = fn(&mut World, usize, usize);

/// With the chance, in percent, that a seed has it.
const FAULTS: [(Fault, u8); 18] = [
    (World::crash_somehow, 70),
    (World::crash_somehow, 40),
    (World::crash_everyone, 25),
    (World::restart, 20),
    (World::replace_disk, 15),
    (World::damage, 15),
    (World::pause, 30),
    (World::isolate, 35),
    (World::stall_one_way, 45),
    (World::cut_off_from_metadata, 30),
    (World::drop_connection, 30),
    (World::fence_wrongly, 50),
    (|world, _, _| world.replace_controller(), 20),
    (World::jump_clock, 15),
    (World::elect, 35),
    (World::reassign, 35),
    (World::reconfigure, 15),
    (World::delete_records, 20),
];

impl Weather {
    pub fn calm() -> Self {
        Self {
            faults: Vec::new(),
            between_faults_ms: 0,
            outage_ms: 0,
            slow_percent: 0,
            slow_metadata_percent: 0,
            loss_percent: 0,
            repeat_percent: 0,
            power_cut_percent: 50,
            halt_percent: 0,
            detection_ms: 100,
            patience_ms: 500,
            rest_ms: 100,
            journal_threshold: 200,
            shipment_bytes: 1000,
        }
    }

    pub fn random(rng: &mut Rng) -> Self {
        fn any<T: Copy>(rng: &mut Rng, values: &[T]) -> T {
            values[rng.usize(..values.len())]
        }
        Self {
            faults: FAULTS.iter().filter(|(_, percent)| rng.u8(..100) < *percent).map(|it| it.0).collect(),
            between_faults_ms: any(rng, &[120, 250, 500]),
            outage_ms: any(rng, &[100, 400, 900]),
            slow_percent: any(rng, &[0, 1, 3, 10]),
            slow_metadata_percent: any(rng, &[0, 5, 30]),
            loss_percent: any(rng, &[0, 3, 15]),
            repeat_percent: any(rng, &[0, 2, 10]),
            power_cut_percent: any(rng, &[20, 50, 90]),
            halt_percent: any(rng, &[0, 40, 70]),
            detection_ms: any(rng, &[40, 150, 500]),
            patience_ms: any(rng, &[50, 150, 500]),
            rest_ms: any(rng, &[120, 250, 400]),
            journal_threshold: any(rng, &[0, 150, u64::MAX]),
            shipment_bytes: any(rng, &[1, 300, 5000]),
        }
    }
}

impl World {
    pub(super) fn fault(&mut self) {
        let Some(&fault) = self.rng.choice(&self.weather.faults) else { return };
        let rest_ms =
            if self.chance(25) { self.rng.u64(..15) } else { self.rng.u64(..self.weather.between_faults_ms) };
        self.after(rest_ms, Event::Fault);
        let (topic, anyone) = (self.rng.usize(..self.topics.len()), self.rng.usize(..self.nodes.len()));
        let leader = self.state(topic).leader;
        let leader = leader.filter(|_| self.chance(40));
        fault(self, leader.map_or(anyone, |leader| leader.0 as usize), topic);
    }

    fn some_time_later_ms(&mut self) -> u64 {
        self.now_ms + self.rng.u64(..=self.weather.outage_ms)
    }

    fn crash_somehow(&mut self, node: usize, _: usize) {
        if !self.chance(self.weather.halt_percent) {
            self.crash(node);
        } else if self.chance(20) {
            self.nodes[node].disk.fail_sync_after(self.rng.u32(..3));
        } else {
            self.nodes[node].disk.halt_after(self.rng.u32(..20));
        }
    }

    fn crash_everyone(&mut self, _: usize, _: usize) {
        (0..self.nodes.len()).for_each(|node| self.crash(node));
    }

    fn restart(&mut self, node: usize, _: usize) {
        self.stop(node);
        self.boot_later(node);
    }

    fn replace_disk(&mut self, node: usize, _: usize) {
        self.wipe(node);
        self.boot_later(node);
    }

    /// Damages the file that every start reads in full, so that the next one finds it.
    fn damage(&mut self, node: usize, topic: usize) {
        self.crash(node);
        let (disk, dir) = (&self.nodes[node].disk, format!("/logs/{}-", self.topics[topic].name));
        let is_state = |path: &str| path.starts_with(&dir) && path.ends_with("/state");
        let state = disk.files().into_iter().find(|(path, _)| path.to_str().is_some_and(is_state));
        if let Some((path, size)) = state {
            note!(self, "n{node} has {} damaged", path.display());
            disk.flip(&path, self.rng.usize(..size * 8));
            self.nodes[node].may_be_unusable[topic] = true;
            self.topics[topic].ledger.note_loss(node);
        }
    }

    fn pause(&mut self, node: usize, _: usize) {
        self.nodes[node].paused_until_ms = self.some_time_later_ms();
        note!(self, "n{node} is paused until {}", self.nodes[node].paused_until_ms);
    }

    fn isolate(&mut self, node: usize, _: usize) {
        let until_ms = self.some_time_later_ms();
        self.part_from_peers(node, until_ms);
        if self.rng.bool() {
            self.nodes[node].cut_off_until_ms = until_ms;
        }
    }

    pub(super) fn part_from_peers(&mut self, node: usize, until_ms: u64) {
        note!(self, "n{node} is parted from its peers until {until_ms}");
        for peer in 0..self.nodes.len() {
            self.network.stalled_until_ms[node][peer] = until_ms;
            self.network.stalled_until_ms[peer][node] = until_ms;
            if self.rng.bool() {
                self.break_link(node, peer);
            }
        }
    }

    fn stall_one_way(&mut self, node: usize, _: usize) {
        let (peer, until_ms) = (self.rng.usize(..self.nodes.len()), self.some_time_later_ms());
        let (from, to) = if self.rng.bool() { (node, peer) } else { (peer, node) };
        note!(self, "nothing gets from n{from} to n{to} until {until_ms}");
        self.network.stalled_until_ms[from][to] = until_ms;
    }

    fn cut_off_from_metadata(&mut self, node: usize, _: usize) {
        let until_ms = self.some_time_later_ms();
        if self.rng.bool() {
            note!(self, "n{node} is cut off from the metadata until {until_ms}");
            self.nodes[node].cut_off_until_ms = until_ms;
        } else {
            note!(self, "n{node} learns no metadata until {until_ms}");
            self.nodes[node].lags_until_ms = until_ms;
        }
    }

    fn drop_connection(&mut self, node: usize, _: usize) {
        let peer = self.rng.usize(..self.nodes.len());
        self.break_link(node, peer);
    }

    fn fence_wrongly(&mut self, node: usize, _: usize) {
        let epoch = self.metadata.image.brokers()[&broker(node)].epoch;
        self.ask(None, Command::SetStanding(broker(node), epoch, Standing::Fenced));
    }

    fn jump_clock(&mut self, node: usize, _: usize) {
        self.nodes[node].clock_ahead_ms = self.rng.i64(-5000..5000);
        note!(self, "n{node}'s wall clock is now {} ms ahead", self.nodes[node].clock_ahead_ms);
    }

    fn elect(&mut self, _: usize, topic: usize) {
        let is_unclean = self.topics[topic].ledger.may_elect_uncleanly && self.rng.bool();
        let command = match self.rng.bool() {
            _ if is_unclean => Command::Elect(id_of(topic), Election::Unclean),
            true => Command::Elect(id_of(topic), Election::Preferred),
            false => Command::RestoreLeaders,
        };
        self.ask(None, command);
    }

    fn reassign(&mut self, _: usize, topic: usize) {
        let mut target: Vec<_> = (0..self.nodes.len()).map(broker).collect();
        self.rng.shuffle(&mut target);
        target.truncate([1, 2, 2, 3, 3, 3][self.rng.usize(..6)]);
        let cancels = self.state(topic).moving.is_some() && self.rng.bool();
        self.ask(None, Command::Reassign(id_of(topic), (!cancels).then_some(target)));
    }

    fn reconfigure(&mut self, _: usize, topic: usize) {
        let (name, value) = match self.rng.u8(..5) {
            0 => ("durability", "disk".to_owned()),
            1 => ("durability", "replicated".to_owned()),
            other => ("min.insync.replicas", (other - 1).to_string()),
        };
        let resource = Resource::Topic(self.topics[topic].name.to_owned());
        let edits = vec![(name.to_owned(), ConfigEdit::Set(value))];
        self.ask(None, Command::Configure { resource, edits, from_scratch: false, validate_only: false });
    }

    fn delete_records(&mut self, node: usize, topic: usize) {
        let Some(hosted) = self.hosted_on(node, topic).filter(|_| !self.is_paused(node)) else { return };
        if let (Ok(end), None) = (hosted.replica.readable_end(), hosted.replica.policy().compaction) {
            let (place, start) = (hosted.place, Offset(self.rng.i64(0..=end.0)));
            self.move_start(place, |replica| replica.trim(start));
        }
    }
}
