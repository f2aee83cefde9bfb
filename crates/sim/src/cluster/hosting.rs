//! The replicas that the metadata gives a process, and what their effects set going.

use tidelog_cluster::Record;
use tidelog_replica::{Effect, Replica};
use tidelog_storage::Log;
use tidelog_wire::{ErrorCode, LeaderEpoch, Offset};

use super::coordinator::Answer;
use super::node::{Place, Run, broker};
use super::producers::Request;
use super::topics::{id_of, index_of};
use super::{Event, Task, World};
use crate::run::note;

const TICK_MS: u64 = 60;

#[derive(Default)]
pub enum Slot {
    #[default]
    Empty,
    Recovered(Box<Log>),
    Unusable,
    Hosted(Box<Hosted>),
    /// No new log may start until the old one's files are gone.
    Retiring,
}

pub struct Hosted {
    pub place: Place,
    pub replica: Replica,
    /// Up to here its records have been read and found to be the ledger's.
    pub verified: Offset,
    /// Counts its cuts.
    pub cuts: u32,
    waiters: Vec<Waiter>,
}

/// A reply that is held back until the records below `end` are committed.
pub struct Waiter {
    pub epoch: LeaderEpoch,
    pub end: Offset,
    pub reply: Reply,
}

pub enum Reply {
    Produce(Request),
    Member(usize, Answer),
    /// It is dropped unless the records are committed.
    Call(super::agenda::Call),
}

impl Slot {
    pub fn hosted(&self) -> Option<&Hosted> {
        if let Self::Hosted(hosted) = self { Some(hosted) } else { None }
    }

    pub fn close(&mut self) -> Option<Log> {
        if let Self::Hosted(hosted) = std::mem::take(self) { Some(hosted.replica.into_log()) } else { None }
    }
}

impl World {
    pub(super) fn hosted_on(&self, node: usize, topic: usize) -> Option<&Hosted> {
        self.nodes[node].process.as_ref()?.slots[topic].hosted()
    }

    pub(super) fn place_on(&self, node: usize, topic: usize) -> Option<Place> {
        self.hosted_on(node, topic).map(|hosted| hosted.place)
    }

    pub(super) fn places_on(&self, node: usize) -> Vec<Place> {
        (0..self.topics.len()).filter_map(|topic| self.place_on(node, topic)).collect()
    }

    pub(super) fn hosted(&self, place: Place) -> Option<&Hosted> {
        self.hosted_on(place.run.node, place.topic).filter(|hosted| hosted.place == place)
    }

    pub(super) fn hosted_mut(&mut self, place: Place) -> Option<&mut Hosted> {
        match &mut self.process_mut(place.run)?.slots[place.topic] {
            Slot::Hosted(hosted) if hosted.place == place => Some(hosted),
            _ => None,
        }
    }

    /// Applies the metadata log's first `count` entries, one at a time.
    pub(super) fn learn(&mut self, run: Run, count: usize) {
        let until_ms = self.nodes[run.node].lags_until_ms.max(self.nodes[run.node].cut_off_until_ms);
        if until_ms > self.now_ms {
            return self.agenda.add(until_ms, Event::In(run, Task::Learn(count)));
        }
        while let Some(process) = self.nodes[run.node].process.as_mut().filter(|it| it.applied < count) {
            let entry = &self.metadata.log[process.applied];
            process.applied += 1;
            if !process.image.apply(entry) {
                continue;
            }
            note!(self, "n{} sees metadata version {}", run.node, process.image.version());
            let only = match &entry.records[..] {
                [Record::PartitionChanged(id, _)] => Some(index_of(*id)),
                _ => None,
            };
            let own = process.image.brokers().get(&broker(run.node)).filter(|own| own.run == run.uuid());
            if process.epoch.is_none() && own.is_some() {
                process.epoch = own.map(|own| own.epoch);
                (0..self.nodes.len()).for_each(|peer| self.soon(Event::Dial(run.node, peer)));
            }
            only.map_or(0..self.topics.len(), |topic| topic..topic + 1)
                .for_each(|topic| self.align(run, topic));
        }
    }

    /// Starts, updates or retires one replica.
    pub(super) fn align(&mut self, run: Run, topic: usize) {
        let (id, me, serial) = (id_of(topic), broker(run.node), self.serial());
        let (node, about) = (&mut self.nodes[run.node], &self.topics[topic]);
        let Some(process) = node.process.as_mut().filter(|process| process.run == run) else { return };
        let Some(epoch) = process.epoch else { return };
        let state = process.image.partition(id).filter(|state| state.replicas.contains(&me));
        // An unusable log stays as it is until another replica can give its records back.
        let replaceable = state.is_none_or(|state| state.leader.is_some_and(|leader| leader != me));

        let slot = &mut process.slots[topic];
        let log = match (&mut *slot, state) {
            (Slot::Retiring, _) | (Slot::Empty, None) => return,
            (Slot::Unusable, _) if !replaceable => return,
            (Slot::Unusable, _) | (_, None) => {
                (*slot, node.may_be_unusable[topic]) = (Slot::Retiring, true);
                return self.soon(Event::In(run, Task::Retire(topic)));
            }
            (Slot::Hosted(_), _) => None,
            (Slot::Empty | Slot::Recovered(_), _) => Some(match std::mem::take(slot) {
                Slot::Recovered(log) => *log,
                _ => process.store.new_log(about.name, id),
            }),
        };
        if let Some(log) = log {
            note!(self, "n{} hosts {} with {}..{}", run.node, about.name, log.start(), log.end());
            let (place, replica) =
                (Place { run, topic, serial }, Replica::new(id, (me, epoch), log, about.policy.clone()));
            *slot = Slot::Hosted(Box::new(Hosted {
                place,
                replica,
                verified: Offset(0),
                cuts: 0,
                waiters: Vec::new(),
            }));
            node.may_be_unusable[topic] = false;
        }
        let Slot::Hosted(hosted) = slot else { unreachable!("every other kind has returned") };
        hosted.replica.assign(self.now_ms, &process.image, about.policy.clone());
        let place = hosted.place;
        self.change(place, |_| {});
    }

    /// Changes a replica, checks it, and carries out its effects. `None` if it has been closed.
    pub(super) fn change<T>(&mut self, place: Place, action: impl FnOnce(&mut Replica) -> T) -> Option<T> {
        let replica = &mut self.hosted_mut(place)?.replica;
        let result = action(replica);
        let effects = replica.take_effects();
        self.check_replica(place);
        self.answer_waiters(place, effects.contains(&Effect::Changed));

        let run = place.run;
        for effect in effects {
            match effect {
                Effect::Changed => {}
                Effect::Sync(durability) => self.request_sync(place, durability),
                Effect::Send { to, urgent } => {
                    let delay_ms = if urgent { self.rng.u64(..2) } else { self.rng.u64(..100) };
                    self.after(delay_ms, Event::In(run, Task::Turn(place, to.0 as usize)));
                }
                Effect::Tick => self.after(TICK_MS, Event::In(run, Task::Tick(place))),
                Effect::Ask(command) => self.ask(Some(run.node), *command),
                Effect::Cut(cut) => self.soon(Event::In(run, Task::Cut(place, cut))),
            }
        }
        Some(result)
    }

    pub(super) fn tick(&mut self, place: Place) {
        let (now_ms, patience_ms) = (self.now_ms, self.weather.patience_ms);
        self.change(place, |replica| replica.tick(now_ms, |_| patience_ms));
    }

    pub(super) fn await_commit(&mut self, place: Place, waiter: Waiter) {
        if let Some(hosted) = self.hosted_mut(place) {
            hosted.waiters.push(waiter);
            self.answer_waiters(place, true);
        }
    }

    fn answer_waiters(&mut self, place: Place, woken: bool) {
        let Some(Hosted { replica, waiters, .. }) = self.hosted_mut(place) else { return };
        let fate = |waiter: &Waiter| replica.fate(waiter.epoch, waiter.end);
        let settled = waiters.extract_if(.., |waiter| fate(waiter).is_some());
        let settled: Vec<(Option<Result<(), ErrorCode>>, _)> = settled.map(|it| (fate(&it), it)).collect();
        assert!(woken || settled.is_empty(), "n{} settled a write and woke nobody", place.run.node);
        for (fate, Waiter { epoch, end, reply }) in settled {
            let fate = fate.expect("it is settled");
            match reply {
                Reply::Produce(request) => self.acknowledge(request, epoch, end, fate),
                Reply::Member(member, answer) => self.answer_member(member, epoch, fate.and(Ok(answer))),
                Reply::Call(call) if fate.is_ok() => self.after(0, Event::In(place.run, Task::Call(call))),
                Reply::Call(_) => {}
            }
        }
    }
}
