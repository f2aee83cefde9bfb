//! The clients of a crash test, all at once: writers, a reader, committers and a creator of topics.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;
use std::{fmt, thread};

use anyhow::{Context, Result};
use fastrand::Rng;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::{CreateTopicsRequest, MetadataRequest};
use xtask::broker::{Broker, Kind};
use xtask::process::wait_for;

use super::commits::Committer;
use super::ledger::{Ledger, Violation};
use super::link::{Hangup, Link, PATIENCE, accepted, text};
use super::reader::Reader;
use super::writer::Writer;

pub const TOPIC: &str = "load";
pub const PARTITIONS: usize = 6;
/// More than a writer repeats, so that every client has a new acknowledgement at stake in every round.
const LEAST_REPLIES: u64 = 6;

/// The fault that acknowledgements must outlast. `acks=1` promises only to outlast a kill.
#[derive(Clone, Copy, PartialEq)]
pub enum Survives {
    Kill,
    PowerCut,
}

/// How much of the logs a check reads.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// What was written since the last check.
    New,
    Whole,
}

#[derive(Default)]
pub struct Ledgers([Mutex<Ledger>; PARTITIONS]);

impl Ledgers {
    pub fn of(&self, partition: usize) -> MutexGuard<'_, Ledger> {
        self.0[partition].lock().expect("no client panics")
    }
}

pub struct Workload {
    rng: Rng,
    ledgers: Ledgers,
    writers: Vec<Writer>,
    committers: Vec<Committer>,
    /// Stands where the last check ended.
    checker: Reader,
    /// Those whose creation was acknowledged.
    topics: Vec<String>,
    crashes: u32,
}

type Client<'a> = Box<dyn FnOnce(&mut Link) -> Result<()> + Send + 'a>;

impl Workload {
    pub fn set_up(broker: &Broker, survives: Survives, seed: u64) -> Result<Workload> {
        let mut rng = Rng::with_seed(seed);
        let mut link = Link::open(broker.address())?;
        create_topic(&mut link, TOPIC, PARTITIONS as i32)?;
        // After a crash Kafka remembers only a producer's last batch.
        let deep = if broker.kind() == Kind::Kafka { 1 } else { 5 };
        let mut writers = Vec::new();
        for (number, window) in (0..).zip([1, deep, deep]) {
            writers.push(Writer::new(number, window, rng.fork()).idempotent(&mut link)?);
        }
        if survives == Survives::Kill {
            writers.push(Writer::new(3, 1, rng.fork()));
        }
        let mut workload = Workload {
            rng,
            ledgers: Ledgers::default(),
            writers,
            committers: vec![Committer::new("in-step", 1), Committer::new("pipelined", 4)],
            checker: Reader::default(),
            topics: vec![TOPIC.to_owned()],
            crashes: 0,
        };
        workload.check(broker, Depth::Whole)?;
        Ok(workload)
    }

    pub fn run_and_kill(&mut self, broker: &mut Broker) -> Result<()> {
        self.crashes += 1;
        // Now and then long enough for the broker's slower chores to be under way.
        let longest_ms = if self.rng.u8(..10) == 0 { 3000 } else { 400 };
        let length = Duration::from_millis(self.rng.u64(..longest_ms));
        let before_creation = length.mul_f64(self.rng.f64());

        let (ledgers, topics) = (&self.ledgers, &mut self.topics);
        let mut follower = self.checker.clone();
        let mut clients: Vec<Client<'_>> = vec![Box::new(move |link| follower.follow(link, ledgers))];
        for writer in &mut self.writers {
            clients.push(Box::new(|link| writer.run(link, ledgers)));
        }
        for committer in &mut self.committers {
            clients.push(Box::new(|link| committer.run(link)));
        }
        let new_topic = format!("round-{}", self.crashes);
        let creator: Client<'_> = Box::new(move |link| {
            thread::sleep(before_creation);
            create_topic(link, &new_topic, 1).map(|()| topics.push(new_topic))
        });

        let (address, doomed) = (broker.address(), &AtomicBool::new(false));
        thread::scope(|scope| {
            let mut threads = Vec::new();
            let mut start = |client| -> Result<_> {
                let link = Link::open(address)?;
                let replies = link.replies.clone();
                threads.push(scope.spawn(move || run_client(client, link, doomed)));
                Ok(replies)
            };
            let load = clients.into_iter().map(&mut start).collect::<Result<Vec<_>>>().and_then(|counts| {
                let flows = || counts.iter().all(|count| count.load(Ordering::Relaxed) >= LEAST_REPLIES);
                wait_for("every client to be served", PATIENCE, || Ok(flows().then_some(())))?;
                start(creator)?;
                thread::sleep(length);
                Ok(())
            });
            // Whatever went wrong, only the kill ends the clients, and their errors say the most.
            let alive = broker.check_alive();
            doomed.store(true, Ordering::SeqCst);
            broker.kill()?;
            alive?;
            threads.into_iter().try_for_each(|thread| thread.join().expect("no client panics"))?;
            load
        })
    }

    /// Comes before any writer repeats a batch, which could otherwise paper over a loss.
    pub fn check(&mut self, broker: &Broker, depth: Depth) -> Result<()> {
        let mut link = Link::open(broker.address())?;
        let listed = link.call(&MetadataRequest::default().with_topics(None))?.topics;
        let exists = |name: &str| match listed.iter().any(|topic| topic.name == Some(text(name))) {
            true => Ok(()),
            false => Err(Violation(format!("topic {name} is gone"))),
        };
        exists(TOPIC)?;
        if depth == Depth::Whole {
            self.checker = Reader::default();
        }
        self.checker.catch_up(&mut link, &self.ledgers)?;
        self.committers.iter_mut().try_for_each(|committer| committer.check(&mut link))?;
        Ok(self.topics.iter().try_for_each(|name| exists(name))?)
    }

    /// Settles the batches that the last crash left open, and reads everything once more.
    pub fn finish(&mut self, broker: &Broker) -> Result<()> {
        let mut link = Link::open(broker.address())?;
        self.writers.iter_mut().try_for_each(|writer| writer.repeat(&mut link, &self.ledgers))?;
        self.check(broker, Depth::Whole)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let records: u64 = self.writers.iter().map(|writer| writer.acknowledged).sum();
        let repeated: u64 = self.writers.iter().map(|writer| writer.repeated).sum();
        let commits: u64 = self.committers.iter().map(|committer| committer.acknowledged).sum();
        let topics = self.topics.len();
        write!(
            formatter,
            "{records} records, {commits} commits and {topics} topics acknowledged, {repeated} batches repeated"
        )
    }
}

fn run_client(client: Client<'_>, mut link: Link, doomed: &AtomicBool) -> Result<()> {
    match client(&mut link) {
        Err(error) if error.is::<Hangup>() && doomed.load(Ordering::SeqCst) => Ok(()),
        outcome => outcome,
    }
}

fn create_topic(link: &mut Link, name: &str, partitions: i32) -> Result<()> {
    let topic = CreatableTopic::default().with_name(text(name)).with_num_partitions(partitions);
    let request = CreateTopicsRequest::default().with_topics(vec![topic.with_replication_factor(1)]);
    let reply = link.call(&request.with_timeout_ms(30_000))?;
    accepted(
        reply.topics.first().context("a new topic got no answer")?.error_code,
        format_args!("topic {name}"),
    )
}
