//! Everything that is going to happen, in the order in which it will.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tidelog_cluster::{Command, Entry};
use tidelog_replica::Shipment;
use tidelog_storage::Cut;
use tidelog_wire::ErrorCode;

use super::node::{Place, Run};
use super::producers::Request;

/// The rest of a piece of work.
pub type Call = Box<dyn FnOnce(&mut super::World)>;

pub enum Event {
    /// Void once that process has ended, and put off while it is paused.
    In(Run, Task),
    Boot(usize),
    Dial(usize, usize),
    Command(Box<Command>),
    /// An entry that the controller with this number proposed reaches the log.
    Commit(u32, Entry),
    /// The controller with this number gives up waiting for its entry.
    Timeout(u32),
    Watch,
    Upkeep,
    Fault,
    Produce(usize),
    Reply(Request, Result<(), ErrorCode>),
    Consume(usize),
    Call(Call),
}

pub enum Task {
    /// Apply so many entries of the metadata log.
    Learn(usize),
    Register,
    LinkUp(usize),
    LinkDown(usize),
    Receive(usize),
    Turn(Place, usize),
    Ship(Place, usize, Box<Shipment>),
    Tick(Place),
    Sync,
    Cut(Place, Box<Cut>),
    Retire(usize),
    Append(Request),
    Call(Call),
}

#[derive(Default)]
pub struct Agenda {
    /// When, in which order among equals, and where in `events`.
    order: BinaryHeap<Reverse<(u64, u32, u32)>>,
    events: Vec<Option<Event>>,
    free: Vec<u32>,
    added: u32,
}

impl Agenda {
    pub fn add(&mut self, at_ms: u64, event: Event) {
        let place = self.free.pop().unwrap_or_else(|| {
            self.events.push(None);
            self.events.len() as u32 - 1
        });
        self.events[place as usize] = Some(event);
        self.added += 1;
        self.order.push(Reverse((at_ms, self.added, place)));
    }

    pub fn next_until(&mut self, until_ms: u64) -> Option<(u64, Event)> {
        let &Reverse((at_ms, _, place)) = self.order.peek().filter(|next| next.0.0 <= until_ms)?;
        self.order.pop();
        self.free.push(place);
        Some((at_ms, self.events[place as usize].take().expect("it was added there")))
    }
}
