//! The real controller, on a model of the metadata log: one sequence of entries, which nodes see late.

use tidelog_cluster::settings::Values;
use tidelog_cluster::{Command, Controller, Entry, Image, Record, Standing};
use tidelog_wire::BrokerId;

use super::node::broker;
use super::topics::index_of;
use super::{Event, Task, World};
use crate::run::note;

pub struct Metadata {
    pub log: Vec<Entry>,
    /// As of the log's end.
    pub image: Image,
    controller: Controller,
    /// Counts the controllers.
    number: u32,
    /// The controller waits to hear what became of its entry. Commands gather meanwhile.
    is_proposing: bool,
    inbox: Vec<Command>,
}

fn controller_for(image: &Image, voters: usize) -> Controller {
    Controller::new(image.clone(), BrokerId(0), Values::new(), voters)
}

impl Metadata {
    pub fn new(voters: usize) -> Self {
        let image = Image::default();
        let controller = controller_for(&image, voters);
        Self { log: Vec::new(), image, controller, number: 0, is_proposing: false, inbox: Vec::new() }
    }
}

impl World {
    /// Sends a command from a node or from an operator. It may arrive late, twice or never.
    pub(super) fn ask(&mut self, from: Option<usize>, command: Command) {
        let is_cut_off = from.is_some_and(|node| self.nodes[node].cut_off_until_ms > self.now_ms);
        if is_cut_off || self.chance(self.weather.loss_percent) {
            return;
        }
        if self.chance(self.weather.repeat_percent) {
            let delay_ms = self.rng.u64(..1000);
            self.after(delay_ms, Event::Command(Box::new(command.clone())));
        }
        let delay_ms = self.metadata_delay();
        self.after(delay_ms, Event::Command(Box::new(command)));
    }

    fn metadata_delay(&mut self) -> u64 {
        if self.chance(self.weather.slow_metadata_percent) { self.rng.u64(..700) } else { self.delay() }
    }

    pub(super) fn take_command(&mut self, command: Command) {
        self.metadata.inbox.push(command);
        self.decide();
    }

    fn decide(&mut self) {
        if self.metadata.is_proposing {
            return;
        }
        let now_ms = self.wall_ms(0);
        for command in self.metadata.inbox.drain(..) {
            note!(self, "the controller gets {command:?}");
            if let Err(refusal) = self.metadata.controller.decide(now_ms, command) {
                note!(self, "the controller refuses: {refusal}");
            }
        }
        let Some(entry) = self.metadata.controller.take_entry() else { return };
        let number = self.metadata.number;
        self.metadata.is_proposing = true;
        if !self.chance(self.weather.loss_percent) {
            return self.soon(Event::Commit(number, entry));
        }
        // To the controller, an entry that is lost looks the same as one that is slow.
        self.soon(Event::Timeout(number));
        if self.rng.bool() {
            let delay_ms = self.rng.u64(..400);
            self.after(delay_ms, Event::Commit(number, entry));
        }
    }

    pub(super) fn time_out(&mut self, controller: u32) {
        if controller == self.metadata.number {
            self.replace_controller();
        }
    }

    pub(super) fn replace_controller(&mut self) {
        note!(self, "a new controller takes over");
        let metadata = &mut self.metadata;
        metadata.controller = controller_for(&metadata.image, self.nodes.len());
        (metadata.number, metadata.is_proposing) = (metadata.number + 1, false);
        self.decide();
    }

    pub(super) fn commit_entry(&mut self, controller: u32, entry: Entry) {
        let took_effect = self.metadata.image.apply(&entry);
        if took_effect {
            note!(self, "the metadata reaches version {}", self.metadata.image.version());
            entry.records.iter().for_each(|record| self.note_record(record));
            self.check_all_replicas();
        }
        self.metadata.log.push(entry);
        for node in 0..self.nodes.len() {
            if let Some(run) = self.run_on(node) {
                let delay_ms = self.metadata_delay();
                self.after(delay_ms, Event::In(run, Task::Learn(self.metadata.log.len())));
            }
        }
        match (controller == self.metadata.number, took_effect) {
            (true, true) => {
                self.metadata.is_proposing = false;
                self.decide();
            }
            (false, false) => {}
            _ => self.replace_controller(),
        }
    }

    fn note_record(&mut self, record: &Record) {
        let (topic, state) = match record {
            Record::PartitionChanged(id, state) => (index_of(*id), state),
            Record::TopicCreated(topic) => (self.topics.len() - 1, &topic.partitions[0]),
            Record::Broker(id, Some(new)) => {
                return note!(self, "  n{id} is {:?} in {:?}", new.standing, new.epoch);
            }
            _ => return,
        };
        let ids = |brokers: &[BrokerId]| brokers.iter().map(|id| id.0).collect::<Vec<_>>();
        note!(
            self,
            "  {}: leader {:?} in epoch {}, replicas {:?}, in sync {:?} (minimum {}), eligible {:?}, last known {:?}",
            self.topics[topic].name,
            state.leader.map(|id| id.0),
            state.epoch,
            ids(&state.replicas),
            ids(&state.isr),
            state.min_isr,
            ids(&state.eligible),
            ids(&state.last_known),
        );
        self.topics[topic].ledger.note_state(state);
    }

    /// Failure detection: a broker is fenced while it cannot be heard from.
    pub(super) fn watch(&mut self) {
        let rest_ms = self.rng.u64(10..=self.weather.detection_ms);
        self.after(rest_ms, Event::Watch);
        for index in 0..self.nodes.len() {
            let (node, id) = (&self.nodes[index], broker(index));
            let Some(known) = self.metadata.image.brokers().get(&id) else { continue };
            let is_heard = node.process.as_ref().is_some_and(|process| process.run.uuid() == known.run)
                && node.paused_until_ms.max(node.cut_off_until_ms) <= self.now_ms;
            let standing = if is_heard { Standing::Active } else { Standing::Fenced };
            if ![standing, Standing::Stopped].contains(&known.standing) {
                self.ask(None, Command::SetStanding(id, known.epoch, standing));
            }
        }
    }
}
