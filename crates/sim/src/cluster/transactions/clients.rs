//! Transactional producers of both protocols. They retry, give up, stall and restart.

use std::collections::VecDeque;

use tidelog_wire::batch::{Outcome, Sequenced};
use tidelog_wire::{ErrorCode, ProducerEpoch};

use super::{Account, OFFSETS, STATE};
use crate::cluster::World;
use crate::run::note;

const RETRY_MS: u64 = 120;
pub const TIMEOUT_MS: i32 = 700;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// With the epoch that it has, unless it has restarted.
    Init(Option<ProducerEpoch>),
    Add(usize),
    Write(usize),
    Stage,
    End(Outcome),
}

/// One step of one client, of which any number of copies may be on their way.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub client: usize,
    pub bumps: bool,
    pub step: Step,
    pub next: Sequenced,
    pub transaction: u32,
    pub number: u32,
}

pub struct Client {
    /// It speaks KIP-890's second version.
    bumps: bool,
    producer: ProducerEpoch,
    sequences: [i32; OFFSETS],
    transaction: u32,
    plan: VecDeque<Step>,
    /// The number of the step that it is waiting for.
    pub awaited: u32,
    due_ms: u64,
    pub has_stopped: bool,
}

impl Request {
    pub fn id(&self) -> String {
        format!("t{}", self.client)
    }
}

impl World {
    pub(super) fn start_transactor(&mut self) {
        let client = Client {
            bumps: self.chance(60),
            producer: Sequenced::NONE.sender(),
            sequences: [0; OFFSETS],
            transaction: 0,
            plan: [Step::Init(None)].into(),
            awaited: self.serial(),
            due_ms: 0,
            has_stopped: false,
        };
        self.transactions.clients.push(client);
        self.keep_transacting(self.transactions.clients.len() - 1);
    }

    fn keep_transacting(&mut self, index: usize) {
        self.repeat(20, move |world| world.keep_transacting(index));
        if self.transactions.clients[index].due_ms <= self.now_ms {
            self.send_step(index);
        }
    }

    fn send_step(&mut self, index: usize) {
        if self.transactions.clients[index].has_stopped {
            return;
        } else if self.transactions.clients[index].plan.is_empty() {
            self.plan_transaction(index);
        }
        let client = &mut self.transactions.clients[index];
        client.due_ms = self.now_ms + RETRY_MS;
        let (step, mut next) = (client.plan[0], Sequenced::on_behalf_of(client.producer));
        let topic = match step {
            Step::Write(topic) => {
                next.first_sequence = client.sequences[topic];
                topic
            }
            Step::Stage => OFFSETS,
            _ => STATE,
        };
        let (bumps, transaction, number) = (client.bumps, client.transaction, client.awaited);
        let (request, leader) =
            (Request { client: index, bumps, step, next, transaction, number }, self.look_up_leader(topic));
        self.send_to(leader, move |world, run| match topic {
            STATE => world.serve_client(run, request),
            _ => world.take_write(run, topic, request),
        });

        if !self.transactions.is_winding_down && !matches!(step, Step::Init(_)) && self.chance(3) {
            let Client { producer, bumps, .. } = self.transactions.clients[index];
            let abort = [Step::End(Outcome::Abort), Step::Init(Some(producer))];
            match self.rng.u8(..3) {
                0 => self.transactions.clients[index].due_ms += TIMEOUT_MS as u64,
                1 if !matches!(step, Step::End(_)) => {
                    self.transactions.clients[index].due_ms -= self.rng.u64(..RETRY_MS);
                    self.replan(index, &abort[..if bumps { 1 } else { 2 }]);
                }
                _ => self.replan(index, &[Step::Init(None)]),
            }
        }
    }

    fn plan_transaction(&mut self, index: usize) {
        let (transaction, bumps) = (self.serial(), self.transactions.clients[index].bumps);
        let topics: Vec<_> = (0..self.rng.usize(1..=4)).map(|_| self.rng.usize(..OFFSETS)).collect();
        let commits = self.transactions.is_winding_down || self.chance(70);
        let steps = topics.iter().map(|topic| (*topic, Step::Write(*topic))).chain([(OFFSETS, Step::Stage)]);
        let steps =
            steps.flat_map(|(topic, step)| (!bumps).then_some(Step::Add(topic)).into_iter().chain([step]));
        self.transactions
            .accounts
            .insert(transaction, Account { client: index, writes: topics.len(), ..Account::default() });
        self.transactions.clients[index].transaction = transaction;
        self.replan(index, &Vec::from_iter(steps.chain([Step::End(Outcome::of(commits))])));
    }

    fn replan(&mut self, index: usize, steps: &[Step]) {
        let awaited = self.serial();
        let client = &mut self.transactions.clients[index];
        (client.plan, client.awaited) = (steps.iter().copied().collect(), awaited);
    }

    /// A good answer names the producer that is to go on.
    pub(super) fn answer_client(&mut self, request: Request, answer: Result<ProducerEpoch, ErrorCode>) {
        note!(
            self,
            "{} is answered {answer:?} to {:?} of #{}",
            request.id(),
            request.step,
            request.transaction
        );
        if !self.chance(self.weather.loss_percent) {
            let delay_ms = self.delay();
            self.repeat(delay_ms, move |world| world.hear(request, answer));
        }
    }

    fn hear(&mut self, request: Request, answer: Result<ProducerEpoch, ErrorCode>) {
        let (index, books) = (request.client, &mut self.transactions);
        let client = &mut books.clients[index];
        if client.awaited != request.number {
            return;
        }
        let Ok(producer) = answer else { return self.replan(index, &[Step::Init(None)]) };
        if std::mem::replace(&mut client.producer, producer) != producer {
            client.sequences.fill(0);
        }
        match request.step {
            Step::Write(topic) => client.sequences[topic] += 1,
            Step::Stage if client.plan.back() == Some(&Step::End(Outcome::Commit)) => {
                books.accounts.get_mut(&request.transaction).expect("it was planned").was_asked_to_commit =
                    true;
            }
            Step::End(Outcome::Commit) => {
                books.accounts.get_mut(&request.transaction).expect("it was planned").was_acknowledged = true;
                client.has_stopped = books.is_winding_down;
            }
            _ => {}
        }
        let (rest, is_stalled) =
            (Vec::from_iter(client.plan.iter().copied().skip(1)), client.due_ms > self.now_ms + RETRY_MS);
        self.replan(index, &rest);
        if !is_stalled {
            self.send_step(index);
        }
    }
}
