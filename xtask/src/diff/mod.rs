//! `cargo xtask diff`: asks Tidelog and Apache Kafka the same things and compares what they answer.
//!
//! A case is one scenario at one version of its API with one seed. It runs against each broker in a
//! `session`, which records normalised replies; `compare` then sets the two transcripts side by side.

pub mod batch;
mod codec;
mod compare;
pub mod connection;
mod deliberate;
mod normalise;
mod plan;
mod report;
mod scenarios;
mod session;
mod stored;
mod value;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use xtask::broker::{Broker, Kind};
use xtask::kafka::SHORT_LIVED_JVM;

use compare::Difference;
use plan::{Case, Versions};
use session::{Attempt, Session};

/// Cases mostly wait, so many fit on one core.
const WORKERS: usize = 24;

/// The time given to a broker before it counts as waiting. A busy machine can make a prompt broker
/// look like a waiting one, so a part that differs runs again, until it agrees or differs alike twice.
const PATIENCE: [Duration; 3] =
    [Duration::from_millis(150), Duration::from_millis(600), Duration::from_millis(1500)];

#[derive(clap::Args)]
pub struct Args {
    /// Run only the scenarios whose names contain this
    #[arg(default_value = "", hide_default_value = true)]
    filter: String,
    /// The first seed
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many seeds to run
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// What to compare with Kafka; a second Kafka tests the comparison itself
    #[arg(long, value_enum, default_value_t = Kind::Tidelog)]
    against: Kind,
    /// List every place where each kind of difference occurs
    #[arg(long)]
    all: bool,
    /// Print every request with Kafka's reply
    #[arg(long)]
    transcript: bool,
}

pub fn run(args: Args) -> Result<()> {
    let names: Vec<_> = scenarios::all().map(|scenario| scenario.name).collect();
    let known = names.iter().any(|name| name.contains(&args.filter));
    ensure!(known, "no scenario's name contains {:?}; there are: {}", args.filter, names.join(", "));

    let (reference, subject) = side_by_side(|| start(Kind::Kafka), || start(args.against));
    let (mut reference, mut subject) = (reference?, subject?);
    let mut versions = Versions::advertised_by(subject.address())?;
    if args.against == Kind::Kafka {
        versions = versions.within_reach();
    }

    let started = Instant::now();
    let brokers = [&reference, &subject].map(|it| [it.address(), it.listener(scenarios::LISTENER)]);
    let comparison = Comparison { args: &args, versions, brokers };
    let cases = comparison.versions.cases(args.seed..args.seed.saturating_add(args.seeds), &args.filter);
    let mut findings = comparison.run(&cases);
    let alive = reference.check_alive().and(subject.check_alive());

    report::print(&findings.differences, &args.against.to_string(), args.all);
    let mut faults = std::mem::take(&mut findings.broken_scenarios);
    if args.filter.is_empty() {
        let missing = comparison.versions.missing_from(&findings.exercised);
        faults.extend(missing.iter().map(|version| format!("{version} is advertised but was not exercised")));
        if args.against == Kind::Tidelog {
            let stale = deliberate::unused(&findings.deliberate);
            faults.extend(stale.map(|what| format!("listed as deliberate but not seen: {what}")));
        }
    }
    faults.iter().for_each(|fault| println!("\n{fault}"));
    findings.unrepeated.iter().for_each(|place| println!("differed, but agreed with longer waits: {place}"));
    println!(
        "\n{} replies compared in {} cases and {:.0?}, at {} API versions: {} differences, and {} deliberate kinds",
        findings.replies,
        cases.len(),
        started.elapsed(),
        findings.exercised.len(),
        findings.differences.len(),
        findings.deliberate.len(),
    );
    alive?;
    ensure!(findings.differences.is_empty() && faults.is_empty(), "the comparison failed");
    Ok(())
}

fn start(kind: Kind) -> Result<Broker> {
    let broker = scenarios::secure(Broker::builder(kind))
        // Scenarios cannot wait six seconds for each session to end.
        .set("group.min.session.timeout.ms", scenarios::MIN_SESSION_TIMEOUT_MS)
        .set("group.initial.rebalance.delay.ms", 0)
        // Otherwise what a member of the consumer protocol is told depends on when it asks.
        .set("group.consumer.assignment.interval.ms", 0)
        .set("group.consumer.assignor.offload.enable", false)
        .set("group.consumer.max.size", 4)
        // Compiling and logging would take a core from the brokers and make them look slow to answer.
        .jvm_options(&[&["-Xmx2G"][..], &SHORT_LIVED_JVM].concat())
        .start()?;
    scenarios::grant_rights(broker.address())?;
    scenarios::await_coordinator(broker.address())?;
    Ok(broker)
}

fn side_by_side<T: Send>(first: impl FnOnce() -> T + Send, second: impl FnOnce() -> T) -> (T, T) {
    thread::scope(|scope| {
        let first = scope.spawn(first);
        let second = second();
        (first.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), second)
    })
}

#[derive(Default)]
struct Findings {
    differences: Vec<Difference>,
    /// The entries of the table that excused something.
    deliberate: BTreeSet<usize>,
    /// Scenarios that could not run to their end even on Kafka.
    broken_scenarios: Vec<String>,
    unrepeated: Vec<String>,
    exercised: BTreeSet<(i16, i16)>,
    replies: usize,
}

struct Comparison<'a> {
    args: &'a Args,
    versions: Versions,
    /// The open listener of each, and the one with a login.
    brokers: [[SocketAddr; 2]; 2],
}

impl Comparison<'_> {
    fn run(&self, cases: &[Case]) -> Findings {
        let findings = Mutex::new(Findings::default());
        for (alone, workers) in [(false, WORKERS), (true, 1)] {
            let queue = Mutex::new(cases.iter().enumerate().filter(|(_, case)| case.scenario.alone == alone));
            let next = || queue.lock().expect("no worker panics").next();
            thread::scope(|scope| {
                for _ in 0..workers {
                    scope.spawn(|| {
                        while let Some((number, case)) = next() {
                            self.run_case(number, case, &findings);
                        }
                    });
                }
            });
        }
        let mut findings = findings.into_inner().expect("no worker panics");
        findings.differences.sort_by_key(|found| (found.case.scenario.name, -found.case.version));
        findings
    }

    fn run_case(&self, number: usize, case: &Case, findings: &Mutex<Findings>) {
        let mut doubtful: Option<Vec<String>> = None;
        let mut first_seen: Option<String> = None;
        for (attempt_number, patience) in PATIENCE.into_iter().enumerate() {
            let attempt = Attempt {
                case,
                versions: &self.versions,
                prefix: format!("case{number}-{attempt_number}-"),
                patience,
                only: doubtful.as_deref(),
            };
            let run = |side: usize| Session::run(&attempt, self.brokers[side]);
            let (reference, subject) = side_by_side(|| run(0), || run(1));

            let mut findings = findings.lock().expect("no worker panics");
            let (mut differences, mut broken, mut again) = (Vec::new(), Vec::new(), Vec::new());
            for (theirs, ours) in reference.iter().zip(&subject) {
                let (mut found, compared) = compare::parts(*case, theirs, ours);
                findings.replies += compared.len();
                findings.exercised.extend(compared.iter().map(|step| (step.api as i16, step.version)));
                if self.args.transcript {
                    report::print_transcript(case, theirs);
                }
                if self.args.against == Kind::Tidelog {
                    found.retain(|found| {
                        deliberate::excuse(found).map(|entry| findings.deliberate.insert(entry)).is_none()
                    });
                }
                if let Some(failure) = &theirs.failure {
                    let Case { scenario, version, seed } = case;
                    let place = format!("{} / {} (seed {seed}, v{version})", scenario.name, theirs.label);
                    broken.push(format!("{place} failed on Kafka: {failure}"));
                }
                if !found.is_empty() || theirs.failure.is_some() {
                    again.push(theirs.label.clone());
                }
                differences.extend(found);
            }
            if again.is_empty() {
                findings.unrepeated.extend(first_seen);
                return;
            }
            let seen = differences.first().map(report::one_line).or_else(|| broken.first().cloned());
            let repeated = std::mem::replace(&mut first_seen, seen) == first_seen;
            // A scenario that failed before its parts began has to run them all next time.
            doubtful = (!again.contains(&String::new())).then_some(again);
            if repeated || attempt_number + 1 == PATIENCE.len() {
                findings.differences.extend(differences);
                findings.broken_scenarios.extend(broken);
                return;
            }
        }
    }
}
