//! A store's slow work, while the rest of the world goes on.
//!
//! A store takes a log's lock again after each wait for its device. That is where [`Shared`] lets time pass, by
//! running the agenda from inside the call. Work that would block on a lock that the call holds is put off.

use std::cell::{Cell, RefCell};

use tidelog_cluster::Durability;
use tidelog_replica::Replica;
use tidelog_storage::{Cut, Log, Result, SharedLog, Store};
use tidelog_wire::Offset;

use super::hosting::Slot;
use super::node::{Place, Run};
use super::topics::id_of;
use super::{Event, Task, World};
use crate::run::note;

/// Bounds the stack. Calls beyond it take no time.
const MAX_WAITING_CALLS: u32 = 6;
const BLOCKED_MS: u64 = 5;

/// The locks and threads that a call occupies, as a set of bits.
type Needs = u8;
const JOURNAL: Needs = 1;
const SAVING: Needs = 2;
const CLEANER: Needs = 4;

#[derive(Default)]
pub struct Chores {
    occupied: Needs,
    durable: Vec<Place>,
    lazy: Vec<Place>,
}

impl Chores {
    pub fn is_idle(&self) -> bool {
        self.occupied == 0
    }
}

/// A call into a store that is under way.
struct Call<'w> {
    world: RefCell<&'w mut World>,
    run: Run,
    syncs_seen: Cell<u64>,
}

#[derive(Clone, Copy)]
struct Shared<'c, 'w>(&'c Call<'w>, Place);

impl<'w> Call<'w> {
    fn logs(&self, places: &[Place]) -> Vec<Shared<'_, 'w>> {
        places.iter().map(|place| Shared(self, *place)).collect()
    }

    fn all_logs(&self) -> Vec<Shared<'_, 'w>> {
        self.logs(&self.world.borrow().places_on(self.run.node))
    }

    fn wait(&self, world: &mut World) {
        if world.waiting_calls < MAX_WAITING_CALLS && !world.nodes[self.run.node].disk.has_halted() {
            let ms = world.delay();
            world.waiting_calls += 1;
            world.pass(ms);
            world.waiting_calls -= 1;
        }
        self.syncs_seen.set(world.nodes[self.run.node].disk.syncs());
    }

    fn occupy(&self, change: impl FnOnce(Needs) -> Needs) {
        if let Some(process) = self.world.borrow_mut().process_mut(self.run) {
            process.chores.occupied = change(process.chores.occupied);
        }
    }
}

impl SharedLog for Shared<'_, '_> {
    fn with<T>(&self, action: impl FnOnce(&mut Log) -> T) -> Option<T> {
        let (Self(call, place), mut world) = (self, self.0.world.borrow_mut());
        if world.nodes[call.run.node].disk.syncs() != call.syncs_seen.get() {
            call.wait(&mut world);
        }
        world.change(*place, |replica| action(replica.log_mut()))
    }
}

impl World {
    fn is_free(&self, run: Run, needs: Needs) -> bool {
        self.process(run).is_some_and(|process| process.chores.occupied & needs == 0)
    }

    /// `holds` is what the call keeps occupied while it waits for the device.
    fn call<T>(
        &mut self,
        run: Run,
        holds: Needs,
        work: impl FnOnce(&Store, &Call<'_>) -> Result<T>,
    ) -> Option<T> {
        let store = self.process(run)?.store.clone();
        let syncs_seen = self.nodes[run.node].disk.syncs().into();
        let call = Call { world: RefCell::new(self), run, syncs_seen };
        call.occupy(|occupied| occupied | holds);
        let result = work(&store, &call);
        call.occupy(|occupied| occupied & !holds);
        self.survive(run, result)
    }

    pub(super) fn add_segment(&mut self, place: Place) -> Option<()> {
        // Its caller is in the middle of a message or a request, which no later one may overtake.
        let waiting_calls = std::mem::replace(&mut self.waiting_calls, MAX_WAITING_CALLS);
        let added = self.call(place.run, 0, |store, call| store.add_segment(&Shared(call, place)));
        self.waiting_calls = waiting_calls;
        added
    }

    pub(super) fn request_sync(&mut self, place: Place, durability: Durability) {
        let Some(process) = self.process_mut(place.run) else { return };
        let is_urgent = durability == Durability::Disk;
        if is_urgent { &mut process.chores.durable } else { &mut process.chores.lazy }.push(place);
        let delay_ms = if is_urgent { self.delay() } else { 200 };
        self.after(delay_ms, Event::In(place.run, Task::Sync));
    }

    pub(super) fn sync(&mut self, run: Run) {
        let Some(chores) = self.process_mut(run).map(|process| &mut process.chores) else { return };
        if chores.durable.is_empty() && chores.lazy.is_empty() {
            return;
        }
        if chores.occupied & JOURNAL != 0 {
            return self.after(BLOCKED_MS, Event::In(run, Task::Sync));
        }
        let (durable, lazy) = (std::mem::take(&mut chores.durable), std::mem::take(&mut chores.lazy));
        let threshold = self.weather.journal_threshold;
        note!(self, "n{} begins a sync", run.node);
        self.call(run, JOURNAL, |store, call| store.sync(&call.logs(&durable), &call.logs(&lazy), threshold));
        for place in durable.into_iter().chain(lazy) {
            if let Some(synced) = self.hosted(place).map(|hosted| hosted.replica.log().synced()) {
                note!(self, "n{} has synced {} up to {synced}", run.node, self.topics[place.topic].name);
            }
            self.change(place, Replica::finish_sync);
        }
    }

    pub(super) fn cut(&mut self, place: Place, cut: Box<Cut>) {
        let run = place.run;
        if !self.is_free(run, JOURNAL | SAVING) {
            return self.after(BLOCKED_MS, Event::In(run, Task::Cut(place, cut)));
        }
        note!(self, "n{} cuts {}: {cut:?}", run.node, self.topics[place.topic].name);
        let Some(hosted) = self.hosted_mut(place) else { return };
        hosted.cuts += 1;
        self.call(run, SAVING, |store, call| store.cut(&Shared(call, place), *cut));
        if self.change(place, Replica::finish_cut).is_some() {
            self.align(run, place.topic);
        }
    }

    pub(super) fn retire(&mut self, run: Run, topic: usize) {
        if !self.is_free(run, JOURNAL | SAVING) {
            return self.after(BLOCKED_MS, Event::In(run, Task::Retire(topic)));
        }
        let name = self.topics[topic].name;
        note!(self, "n{} deletes its log of {name}", run.node);
        self.call(run, SAVING, |store, call| {
            store.checkpoint_all(|| call.all_logs())?;
            store.remove([(name, id_of(topic))])
        });
        if let Some(process) = self.process_mut(run) {
            process.slots[topic] = Slot::Empty;
            self.align(run, topic);
        }
    }

    /// Gives some node one of the chores that a broker does by the clock.
    pub(super) fn upkeep(&mut self) {
        let rest_ms = self.rng.u64(..100);
        self.after(rest_ms, Event::Upkeep);
        let (node, topic) = (self.rng.usize(..self.nodes.len()), self.rng.usize(..self.topics.len()));
        let Some(place) = self.place_on(node, topic).filter(|_| !self.is_paused(node)) else { return };
        if self.chance(15) && self.is_free(place.run, JOURNAL | SAVING) {
            note!(self, "n{node} makes a checkpoint");
            self.call(place.run, SAVING, |store, call| store.checkpoint_all(|| call.all_logs()));
        } else if self.topics[topic].policy.compaction.is_some() {
            self.compact(place);
        } else {
            let now_ms = self.wall_ms(node);
            self.move_start(place, |replica| {
                replica.retention_start(now_ms, &[]).into_iter().for_each(|start| replica.trim(start))
            });
        }
    }

    pub(super) fn move_start(&mut self, place: Place, action: impl FnOnce(&mut Replica)) {
        let Some(replica) = self.hosted_mut(place).map(|hosted| &mut hosted.replica) else { return };
        let before = replica.log().start();
        action(replica);
        let start = replica.log().start();
        if start > before {
            note!(self, "n{} deletes {} below {start}", place.run.node, self.topics[place.topic].name);
            self.topics[place.topic].ledger.note_deletion(start);
            self.change(place, |_| {});
            if self.is_free(place.run, SAVING) {
                self.call(place.run, SAVING, |store, call| store.checkpoint(&[Shared(call, place)]));
            }
        }
    }

    fn compact(&mut self, place: Place) {
        let Some(hosted) = self.hosted(place).filter(|_| self.is_free(place.run, SAVING | CLEANER)) else {
            return;
        };
        let Some(policy) = hosted.replica.policy().compaction else { return };
        let (everywhere, cuts, now_ms) =
            (hosted.replica.compacted_everywhere(), hosted.cuts, self.wall_ms(place.run.node));
        let compacted = self.call(place.run, CLEANER | SAVING, |store, call| {
            // It takes the lock for saving only at its end.
            let stop = || {
                if call.world.borrow_mut().chance(5) {
                    call.occupy(|occupied| occupied & !SAVING);
                    call.wait(&mut call.world.borrow_mut());
                    call.occupy(|occupied| occupied | SAVING);
                }
                false
            };
            store.compact(&Shared(call, place), policy, everywhere, now_ms, stop).or_else(|error| {
                let world = call.world.borrow();
                let lost_its_input = world.hosted(place).is_none_or(|hosted| hosted.cuts != cuts);
                if lost_its_input && !world.nodes[place.run.node].disk.has_halted() {
                    Ok(false)
                } else {
                    Err(error)
                }
            })
        });
        if let (Some(true), Some(hosted)) = (compacted, self.hosted_mut(place)) {
            hosted.verified = Offset(0);
            let below = hosted.replica.log().compacted();
            note!(self, "n{} has compacted {} below {below}", place.run.node, self.topics[place.topic].name);
            self.check_replica(place);
        }
    }
}
