//! `cargo xtask compat`: real clients and Kafka's own tools, against Tidelog or against Kafka.
//!
//! Each client library sits behind a small driver program (see `compat/`), so a scenario is written
//! once, here, and runs with every client that has the feature.

mod clients;
mod command;
mod driver;
mod expect;
mod fixture;
mod frameworks;
mod franz_tests;
mod getting_started;
mod kcat;
mod member;
mod programs;
mod record;
mod replay;
mod scenarios;
mod security;
mod stock;
mod transactions;
mod world;

use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use xtask::broker::Kind;
use xtask::install;

use world::World;

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose names contain one of these
    filters: Vec<String>,
    /// The broker under test. Kafka proves the tests themselves
    #[arg(long, value_enum, default_value = "tidelog")]
    against: Kind,
    /// How many brokers there are. Topics get a replica on each
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=3))]
    nodes: u8,
    /// How many tests run at once. They mostly wait
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..))]
    jobs: u16,
    /// Print the tests' names and run nothing
    #[arg(long)]
    list: bool,
}

type Body = Box<dyn Fn(&World) -> Result<()> + Send + Sync>;

/// With how many others a test runs.
#[derive(Clone, Copy, PartialEq)]
enum Company {
    Usual,
    Crowd,
    Alone,
}

struct Test {
    name: String,
    company: Company,
    body: Body,
}

impl Test {
    fn new(name: impl Into<String>, body: impl Fn(&World) -> Result<()> + Send + Sync + 'static) -> Test {
        Test { name: name.into(), company: Company::Usual, body: Box::new(body) }
    }

    /// Has it run after the others, with the machine to itself.
    fn alone(self) -> Test {
        Test { company: Company::Alone, ..self }
    }

    /// For a test that spends its time on heartbeats and session timeouts. Twice as many run at once.
    fn crowded(self) -> Test {
        Test { company: Company::Crowd, ..self }
    }

    /// Prints the outcome, and returns whether the test passed.
    fn run(&self, world: &World) -> bool {
        let start = Instant::now();
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| (self.body)(world)))
            .unwrap_or_else(|_| Err(anyhow!("the test panicked")));
        // A broker that died explains a failure better than the client's complaint does.
        let outcome = world.revive().and(outcome);
        let seconds = start.elapsed().as_secs_f32();
        match &outcome {
            Ok(()) => println!("ok    {} ({seconds:.1} s)", self.name),
            Err(error) => {
                let reason = format!("{error:#}").replace('\n', "\n      ");
                println!("FAIL  {} ({seconds:.1} s)\n      {reason}", self.name);
            }
        }
        outcome.is_ok()
    }
}

pub fn run(args: Args) -> Result<()> {
    let mut tests: Vec<Test> = [
        frameworks::tests(),
        security::tests(),
        scenarios::tests(),
        stock::tests(),
        getting_started::tests(),
        kcat::tests(),
        transactions::tests(args.against),
        franz_tests::tests(),
        replay::tests(args.against),
    ]
    .into_iter()
    .flatten()
    .collect();
    tests.retain(|test| args.filters.is_empty() || args.filters.iter().any(|part| test.name.contains(part)));
    ensure!(!tests.is_empty(), "no test's name contains {:?}; --list prints them", args.filters);
    if args.list {
        tests.iter().for_each(|test| println!("{}", test.name));
        return Ok(());
    }

    install::debian_programs(&[("kcat", "kcat"), ("openssl", "openssl"), ("curl", "curl")])?;
    let world = World::start(args.against, args.nodes.into())?;
    println!("running {} tests against {} node(s) of {}", tests.len(), args.nodes, args.against);
    let mut failed = Vec::new();
    for (company, jobs) in
        [(Company::Usual, args.jobs), (Company::Crowd, args.jobs.saturating_mul(2)), (Company::Alone, 1)]
    {
        failed.extend(run_all(
            &world,
            &Vec::from_iter(tests.iter().filter(|test| test.company == company)),
            jobs,
        ));
    }
    drop(world);

    println!();
    failed.iter().for_each(|name| println!("failed: {name}"));
    println!("{} passed, {} failed", tests.len() - failed.len(), failed.len());
    if !failed.is_empty() {
        // Returning an error would print a line after the count.
        std::process::exit(1);
    }
    Ok(())
}

/// Returns the names of the tests that failed.
fn run_all(world: &World, tests: &[&Test], jobs: u16) -> Vec<String> {
    let queue = Mutex::new(tests.iter());
    let next = || queue.lock().expect("taking a test cannot panic").next();
    let work = || -> Vec<String> {
        std::iter::from_fn(next).filter(|test| !test.run(world)).map(|test| test.name.clone()).collect()
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..jobs).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("a test's panic is caught")).collect()
    })
}
