//! Idempotent producers, and the leader's side of their requests.

use std::collections::VecDeque;
use std::rc::Rc;

use tidelog_storage::Appended;
use tidelog_wire::batch::{OwnedBatch, Sequenced};
use tidelog_wire::compression::Codec;
use tidelog_wire::{ErrorCode, LeaderEpoch, Offset, ProducerId};

use super::hosting::{Reply, Waiter};
use super::node::{Place, Run};
use super::topics::id_of;
use super::{Event, Task, World};
use crate::records::{self, Record};
use crate::run::note;

const MAX_IN_FLIGHT: usize = 5;
const TIMEOUT_MS: u64 = 250;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    None,
    Leader,
    All,
}

pub struct Producer {
    pub topic: usize,
    pub acks: Acks,
    /// What it takes for the leader.
    leader: Option<usize>,
    next: Sequenced,
    in_flight: VecDeque<Flight>,
    /// A partition takes any sequence from a producer that it does not know, so the first batch goes alone.
    is_known: bool,
    /// How many more batches it makes.
    pub left: u32,
    pub last_outcome: Option<Result<(), ErrorCode>>,
}

struct Flight {
    batch: Rc<OwnedBatch>,
    due_ms: u64,
    is_done: bool,
}

#[derive(Clone)]
pub struct Request {
    producer: usize,
    batch: Rc<OwnedBatch>,
    /// All of the producer's earlier batches had been acknowledged.
    is_oldest: bool,
}

impl Producer {
    pub fn is_finished(&self) -> bool {
        self.left == 0 && self.in_flight.is_empty()
    }

    fn flight_of(&mut self, request: &Request) -> Option<&mut Flight> {
        self.in_flight.iter_mut().find(|flight| Rc::ptr_eq(&flight.batch, &request.batch) && !flight.is_done)
    }
}

impl World {
    pub(super) fn add_producer(&mut self, topic: usize, acks: Acks) -> usize {
        let (next, in_flight) = (Sequenced::NONE, VecDeque::new());
        let (leader, last_outcome) = (None, None);
        self.producers.push(Producer {
            topic,
            acks,
            leader,
            next,
            in_flight,
            is_known: false,
            left: 0,
            last_outcome,
        });
        self.take_new_id(self.producers.len() - 1);
        self.producers.len() - 1
    }

    pub(super) fn start_producer(&mut self, topic: usize, acks: Acks) {
        let index = self.add_producer(topic, acks);
        self.producers[index].left = u32::MAX;
        self.soon(Event::Produce(index));
    }

    /// Gives up what is in flight, as a client does whose sequence has been refused.
    fn take_new_id(&mut self, index: usize) {
        let id = ProducerId(self.serial().into());
        let producer = &mut self.producers[index];
        (producer.next, producer.is_known) = (Sequenced { id, epoch: 0, first_sequence: 0 }, false);
        producer.left = producer.left.saturating_add(u32::from(!producer.in_flight.is_empty()));
        producer.in_flight.clear();
        self.topics[producer.topic].ledger.note_producer(id, producer.acks != Acks::All);
    }

    /// Whom some node takes for the leader.
    pub(super) fn look_up_leader(&mut self, topic: usize) -> Option<usize> {
        let asked = self.nodes[self.rng.usize(..self.nodes.len())].process.as_ref()?;
        Some(asked.image.partition(id_of(topic))?.leader?.0 as usize)
    }

    pub(super) fn produce(&mut self, index: usize) {
        let rest_ms = if self.chance(30) { self.rng.u64(..4) } else { self.rng.u64(..self.weather.rest_ms) };
        self.after(rest_ms, Event::Produce(index));
        let producer = &self.producers[index];
        if producer.left > 0 && producer.in_flight.len() < if producer.is_known { MAX_IN_FLIGHT } else { 1 } {
            let (value, timestamp) = (self.serial().to_be_bytes(), self.wall_ms(0));
            let records = (0..self.rng.u8(1..=2)).map(|_| Record {
                timestamp,
                key: Some(vec![self.rng.u8(..6)]),
                value: (self.rng.u8(..5) > 0).then(|| value.to_vec()),
            });
            let records: Vec<_> = records.collect();
            self.producers[index].left -= 1;
            self.enqueue(index, &records);
        }
        let (now_ms, producer) = (self.now_ms, &self.producers[index]);
        let timed_out =
            producer.in_flight.front().is_some_and(|oldest| (1..=now_ms).contains(&oldest.due_ms));
        if timed_out || producer.leader.is_none() {
            self.producers[index].leader = self.look_up_leader(producer.topic);
        }
        if let Some(leader) = self.producers[index].leader {
            self.send_due(index, leader);
        }
    }

    pub(super) fn enqueue(&mut self, index: usize, records: &[Record]) {
        let producer = &mut self.producers[index];
        let batch = Rc::new(records::encode(records, Codec::None, producer.next));
        producer.next.first_sequence += records.len() as i32;
        producer.in_flight.push_back(Flight { batch, due_ms: 0, is_done: false });
    }

    pub(super) fn send_due(&mut self, index: usize, node: usize) {
        let Some(run) = self.run_on(node) else { return self.producers[index].leader = None };
        let (now_ms, mut delay_ms) = (self.now_ms, 0);
        for place in 0..self.producers[index].in_flight.len() {
            let flight = &mut self.producers[index].in_flight[place];
            if flight.is_done || flight.due_ms > now_ms {
                continue;
            }
            flight.due_ms = now_ms + TIMEOUT_MS;
            let request = Request { producer: index, batch: flight.batch.clone(), is_oldest: place == 0 };
            delay_ms = self.delay().max(delay_ms);
            if self.chance(self.weather.repeat_percent) {
                let late_ms = self.rng.u64(..500);
                self.after(late_ms, Event::In(run, Task::Append(request.clone())));
            }
            self.after(delay_ms, Event::In(run, Task::Append(request)));
        }
        if self.producers[index].acks == Acks::None {
            self.producers[index].in_flight.clear();
        }
    }

    /// Appends as the leader.
    pub(super) fn append_batch(&mut self, place: Place, batch: &OwnedBatch) -> Result<Appended, ErrorCode> {
        let (batches, now_ms) = (std::slice::from_ref(batch), self.wall_ms(place.run.node));
        loop {
            let appended = self.change(place, |replica| replica.append(batches, now_ms));
            let outcomes = appended.and_then(|outcomes| self.survive(place.run, outcomes));
            match outcomes.ok_or(ErrorCode::NetworkException)?.pop() {
                Some(outcome) => return outcome.map_err(|refusal| refusal.code),
                None => _ = self.add_segment(place),
            }
        }
    }

    pub(super) fn append(&mut self, run: Run, request: Request) {
        let (Producer { topic, acks, .. }, sent) =
            (&self.producers[request.producer], request.batch.header.producer);
        let (topic, acks) = (*topic, *acks);
        let admitted =
            self.hosted_on(run.node, topic).ok_or(ErrorCode::NotLeaderOrFollower).and_then(|hosted| {
                hosted
                    .replica
                    .check_writable(acks == Acks::All)
                    .map(|()| (hosted.place, hosted.replica.epoch()))
            });
        let (place, epoch) = match admitted {
            Ok(admitted) => admitted,
            Err(code) => return self.reply(request, Err(code)),
        };
        let outcome = self.append_batch(place, &request.batch);
        let (name, range) = (self.topics[topic].name, outcome.map(|it| it.base.0..it.end.0));
        note!(
            self,
            "n{} takes {}/{} for {name} with {acks:?}: {range:?}",
            run.node,
            sent.id,
            sent.first_sequence
        );
        match outcome {
            Ok(Appended { end, .. }) if acks == Acks::All => {
                self.await_commit(place, Waiter { epoch, end, reply: Reply::Produce(request) });
            }
            // A deposed leader's word on sequences is no reason to give up.
            Err(ErrorCode::OutOfOrderSequenceNumber) if epoch < self.state(topic).epoch => {
                self.reply(request, Err(ErrorCode::NotLeaderOrFollower));
            }
            Err(code @ ErrorCode::OutOfOrderSequenceNumber) => {
                let is_due =
                    request.is_oldest && self.producers[request.producer].flight_of(&request).is_some();
                assert!(!is_due || !self.topics[topic].ledger.must_remember(sent.id), "{sent:?} was refused");
                self.reply(request, Err(code));
            }
            _ => self.reply(request, outcome.map(drop)),
        }
    }

    pub(super) fn acknowledge(
        &mut self,
        request: Request,
        epoch: LeaderEpoch,
        end: Offset,
        fate: Result<(), ErrorCode>,
    ) {
        let (ledger, sent) =
            (&mut self.topics[self.producers[request.producer].topic].ledger, &request.batch.header);
        note!(self, "{}/{} is answered: {fate:?}", sent.producer.id, sent.producer.first_sequence);
        match fate {
            Ok(()) if epoch >= ledger.binding_from => ledger.check_acknowledged(sent, end),
            Ok(()) => ledger.excuse_producer(sent.producer.id),
            Err(_) => {}
        }
        self.reply(request, fate);
    }

    /// With `acks=0`, an error stands for the hang-up by which such a client learns of it.
    fn reply(&mut self, request: Request, outcome: Result<(), ErrorCode>) {
        let is_silent = outcome.is_ok() && self.producers[request.producer].acks == Acks::None;
        if !is_silent && !self.chance(self.weather.loss_percent) {
            self.soon(Event::Reply(request, outcome));
        }
    }

    pub(super) fn take_reply(&mut self, request: &Request, outcome: Result<(), ErrorCode>) {
        let (now_ms, producer) = (self.now_ms, &mut self.producers[request.producer]);
        producer.last_outcome = Some(outcome);
        let is_current = request.batch.header.producer.id == producer.next.id && producer.acks == Acks::None;
        let is_awaited =
            producer.flight_of(request).map(|it| (it.is_done, it.due_ms) = (outcome.is_ok(), now_ms));
        match outcome {
            _ if is_awaited.is_none() && !is_current => {}
            Ok(()) => {
                producer.is_known = true;
                while producer.in_flight.pop_front_if(|oldest| oldest.is_done).is_some() {}
            }
            Err(ErrorCode::OutOfOrderSequenceNumber) if request.is_oldest => {
                self.take_new_id(request.producer)
            }
            Err(_) => producer.leader = None,
        }
    }
}
