//! The real transaction coordinator, on whichever node leads its topic, and the sending of its markers.

use std::cell::RefCell;
use std::rc::Rc;

use tidelog_coordinator::transactions::*;
use tidelog_wire::{LeaderEpoch, ProducerId, TransactionStamp};

use super::clients::{Request, Step, TIMEOUT_MS};
use super::{OFFSETS, STATE};
use crate::cluster::hosting::{Reply, Waiter};
use crate::cluster::node::{Place, Run};
use crate::cluster::{Event, Task, World};
use crate::records;
use crate::run::note;

const LIMITS: TransactionLimits =
    TransactionLimits { max_timeout_ms: TIMEOUT_MS, id_expiration_ms: i64::MAX };
const RESEND_MS: u64 = 100;

pub struct Coordinator {
    place: Place,
    epoch: LeaderEpoch,
    shard: TransactionShard,
}

/// A transaction's markers, and the topics that have yet to commit theirs.
struct Delivery {
    ending: Ending,
    left: RefCell<Vec<usize>>,
}

impl World {
    fn load_transactions(&self, place: Place) -> Option<TransactionShard> {
        let replica = &self.hosted(place)?.replica;
        let log = replica.log();
        let mut shard = TransactionShard::new(LIMITS, replica.epoch(), log.end());
        records::read(log, log.start(), log.end(), 1 << 20, |batch| {
            shard.load(batch.bytes()).expect("it wrote this")
        })
        .ok()?;
        Some(shard)
    }

    /// Runs a step on the process's shard, and gives its answer to `then` once that holds.
    fn on_transactions<T: 'static>(
        &mut self,
        run: Run,
        step: impl FnOnce(&mut TransactionShard, i64, &mut TransactionEffects) -> T,
        then: impl FnOnce(&mut Self, T) + 'static,
    ) -> Option<()> {
        let hosted = self.hosted_on(run.node, STATE).filter(|it| it.place.run == run)?;
        hosted.replica.check_writable(false).ok()?;
        let (place, epoch, now_ms) = (hosted.place, hosted.replica.epoch(), self.wall_ms(run.node));
        let mut effects = TransactionEffects::default();
        // A broker drops a shard whose append has failed, and loads it again in the same epoch.
        let is_kept = self.transactions.is_winding_down || self.rng.u16(..300) > 0;
        let current =
            self.process_mut(run)?.transactions.take().filter(|it| (it.place, it.epoch) == (place, epoch));
        let mut shard = match current.filter(|_| is_kept) {
            Some(current) => current.shard,
            None => {
                note!(self, "n{} loads the transactions in epoch {epoch}", run.node);
                self.load_transactions(place).inspect(|shard| shard.finish_loading(&mut effects))?
            }
        };
        shard.supply(ProducerId(self.serial().into()));
        let answer = step(&mut shard, now_ms, &mut effects);
        if !effects.records.is_empty() {
            for batch in TransactionRecord::batches(&effects.records, now_ms) {
                self.append_batch(place, &batch).ok()?;
            }
            if self.chance(10) {
                assert!(
                    shard.all().eq(self.load_transactions(place)?.all()),
                    "a reloaded coordinator has other transactions"
                );
            }
        }
        self.process_mut(run)?.transactions = Some(Coordinator { place, epoch, shard });
        let end = self.hosted(place)?.replica.log().end();
        for ending in effects.endings {
            let topics = ending
                .partitions
                .iter()
                .map(|(name, _)| self.topics.iter().position(|it| it.name == &**name));
            let left = RefCell::new(topics.map(|topic| topic.expect("it was added")).collect());
            self.deliver((place, epoch, end), Rc::new(Delivery { ending, left }));
        }
        self.await_commit(
            place,
            Waiter { epoch, end, reply: Reply::Call(Box::new(|world| then(world, answer))) },
        );
        Some(())
    }

    pub(super) fn keep_transaction_time(&mut self) {
        self.repeat(100, Self::keep_transaction_time);
        for node in 0..self.nodes.len() {
            if let Some(run) = self.run_on(node).filter(|_| !self.is_paused(node)) {
                self.on_transactions(run, |shard, now_ms, effects| shard.tick(now_ms, effects), |_, ()| {});
            }
        }
    }

    pub(super) fn serve_client(&mut self, run: Run, request: Request) {
        // Under the older protocol a delayed EndTxn is taken for the next transaction's. No broker can tell.
        let is_delayed = self.transactions.clients[request.client].awaited != request.number;
        if is_delayed && !request.bumps && matches!(request.step, Step::End(_)) {
            return;
        }
        let (id, producer, parts) =
            (request.id(), request.next.sender(), (0..=OFFSETS).map(|it| self.part_of(it)));
        let (who, parts) = ((&*id, producer), Vec::from_iter(parts));
        let step = |shard: &mut TransactionShard, now_ms, effects: &mut _| match request.step {
            Step::Init(current) => shard.init(now_ms, (&id, TIMEOUT_MS), current, effects),
            Step::Add(topic) => shard.add(now_ms, who, &parts[topic..=topic], effects).map(|_| producer),
            Step::End(outcome) if request.bumps => shard.end_and_bump(now_ms, who, outcome, effects),
            Step::End(outcome) => shard.end(now_ms, who, outcome, effects),
            Step::Write(_) | Step::Stage => unreachable!("it goes to a partition's leader"),
        };
        self.on_transactions(run, step, move |world, answer| match answer {
            Ok(producer) => world.answer_client(request, Ok(producer)),
            Err(Unanswered::Refused(code)) => world.answer_client(request, Err(code)),
            Err(_) => {}
        });
    }

    /// A leader asks whether it may let a transaction begin.
    pub(super) fn enlist(
        &mut self,
        run: Run,
        (topic, request): (usize, Request),
        then: impl FnOnce(&mut Self, TransactionStamp) + 'static,
    ) {
        let (id, parts) = (request.id(), [self.part_of(topic)]);
        let who = (&*id, request.next.sender());
        let step = |shard: &mut TransactionShard, now_ms, effects: &mut _| match request.bumps {
            true => shard.add(now_ms, who, &parts, effects).map(Some),
            false => shard.verify(who, &parts).map(|stamps| stamps[0]),
        };
        self.on_transactions(run, step, move |world, answer| match answer {
            Ok(Some(stamp)) => then(world, stamp),
            Ok(None) => world.answer_client(request, Err(tidelog_wire::ErrorCode::InvalidTxnState)),
            Err(Unanswered::Refused(code)) => world.answer_client(request, Err(code)),
            Err(_) => {}
        });
    }

    /// Sends the markers again and again, from when the decision is committed until they are.
    fn deliver(&mut self, decision: (Place, LeaderEpoch, tidelog_wire::Offset), delivery: Rc<Delivery>) {
        let ((place, epoch, end), again) = (decision, delivery.clone());
        let is_due = |world: &Self, delivery: &Delivery| {
            let current = world.process(place.run).and_then(|process| process.transactions.as_ref());
            current.is_some_and(|it| it.shard.is_due(&delivery.ending))
        };
        if !is_due(self, &delivery) || self.hosted(place).is_none_or(|it| it.replica.epoch() != epoch) {
            return;
        }
        let resend = Task::Call(Box::new(move |world| world.deliver(decision, again)));
        self.after(RESEND_MS, Event::In(place.run, resend));
        let send = move |world: &mut Self| {
            let current = world.process(place.run).and_then(|process| process.transactions.as_ref());
            if current.is_some_and(|it| it.shard.is_due(&delivery.ending)) {
                world.send_markers(place.run, &delivery);
            }
        };
        self.await_commit(place, Waiter { epoch, end, reply: Reply::Call(Box::new(send)) });
    }

    fn send_markers(&mut self, run: Run, delivery: &Rc<Delivery>) {
        self.complete_if_delivered(run, delivery);
        for topic in delivery.left.borrow().clone() {
            let (Some((leader, epoch)), delivery) = (self.leader_known_to(run, topic), delivery.clone())
            else {
                continue;
            };
            self.send_to(Some(leader), move |world, there| {
                let (Ending { marker, stamp, .. }, delivery) = (delivery.ending.clone(), delivery.clone());
                world.take_marker((there, topic, epoch), (marker, stamp), move |world| {
                    world.send_to(Some(run.node), move |world, back| {
                        if back == run {
                            delivery.left.borrow_mut().retain(|other| *other != topic);
                            world.complete_if_delivered(run, &delivery);
                        }
                    });
                });
            });
        }
    }

    fn complete_if_delivered(&mut self, run: Run, delivery: &Delivery) {
        if delivery.left.borrow().is_empty() {
            self.on_transactions(
                run,
                |shard, now_ms, effects| shard.complete(now_ms, &delivery.ending, effects),
                |_, ()| {},
            );
        }
    }
}
