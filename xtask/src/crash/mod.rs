//! `cargo xtask crash`: stops a broker dead under load, and holds it to all that it had acknowledged.

mod commits;
mod disks;
mod ledger;
pub mod link;
mod load;
mod loop_disk;
mod reader;
pub mod record;
pub mod roaming;
mod workload;
mod writer;

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use xtask::broker::{Broker, Builder, Kind};
use xtask::process;
use xtask::shim::SyncShim;

use self::ledger::Violation;
use self::loop_disk::LoopDisk;
use self::workload::{Depth, Survives, Workload};

/// Reading every log from its start takes longer each time, so most rounds read only what is new.
const ROUNDS_PER_FULL_CHECK: u32 = 50;
/// A sync here is too quick for a kill to fall between an early reply and the sync's end.
const SLOW_SYNC: Duration = Duration::from_millis(5);
/// The kernel may write everything back of its own accord, so the control gets more than one chance.
const CONTROL_ROUNDS: u32 = 3;

#[derive(clap::Args)]
pub struct Args {
    fault: Fault,
    /// How many times to crash [default: 200 kills, 20 power cuts, or 5 after the faults of a disk]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// Kafka checks the test itself
    #[arg(long, default_value = "tidelog")]
    against: Kind,
    /// Draws the load and the moments of the crashes. The threads' timing still varies
    #[arg(long, default_value_t = fastrand::u64(..1_000_000), hide_default_value = true)]
    seed: u64,
    #[arg(long, hide = true)]
    in_namespace: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Fault {
    /// `kill -9`, which keeps the page cache
    Kill,
    /// A power cut on a loop device, which loses the page cache. Needs root
    Power,
    /// A full disk, flipped bytes and power cuts on small loop devices, on one node and on three. Needs root
    Disk,
}

pub fn run(args: Args) -> Result<()> {
    let start = Instant::now();
    match args.fault {
        Fault::Kill => kill(&args),
        // Mounts in a namespace of our own vanish with us, however we end.
        Fault::Power | Fault::Disk if !args.in_namespace => {
            let mut again = Command::new("unshare");
            again.arg("--mount").arg(env::current_exe()?).args(env::args_os().skip(1)).arg("--in-namespace");
            return Err(again.exec()).with_context(|| process::cannot_start(&again));
        }
        Fault::Power => power(&args),
        Fault::Disk if args.against == Kind::Kafka => bail!("only Tidelog makes these promises"),
        Fault::Disk => {
            fastrand::seed(args.seed);
            [1, 3]
                .into_iter()
                .try_for_each(|nodes| disks::run(builder(args.against), nodes, args.rounds.unwrap_or(5)))
        }
    }
    .with_context(|| format!("seed {}", args.seed))?;
    println!("passed in {:.0?}, with seed {}", start.elapsed(), args.seed);
    Ok(())
}

/// Small segments and an eager cleaner, so that crashes also fall into rolling and compaction.
fn builder(kind: Kind) -> Builder {
    Broker::builder(kind)
        .set("log.segment.bytes", 1 << 20)
        .set("offsets.topic.segment.bytes", 1 << 20)
        .set("offsets.topic.num.partitions", 2)
        .set("log.cleaner.backoff.ms", 50)
}

fn kill(args: &Args) -> Result<()> {
    let rounds = args.rounds.unwrap_or(200);
    let mut broker = builder(args.against).start()?;
    let mut workload = Workload::set_up(&broker, Survives::Kill, args.seed)?;
    for round in 1..=rounds {
        let depth = if round % ROUNDS_PER_FULL_CHECK == 0 { Depth::Whole } else { Depth::New };
        let outcome = workload.run_and_kill(&mut broker).and_then(|()| {
            broker.restart()?;
            workload.check(&broker, depth)
        });
        outcome.with_context(|| in_round(round, &broker))?;
        if depth == Depth::Whole {
            println!("round {round}: {workload}");
        }
    }
    workload.finish(&broker).with_context(|| in_round(rounds, &broker))?;
    println!("{rounds} kills lost and duplicated nothing: {workload}");
    Ok(())
}

fn power(args: &Args) -> Result<()> {
    let rounds = args.rounds.unwrap_or(20);
    let mut disk = LoopDisk::create()?;
    let mut plain = builder(args.against).data_dir(disk.path().join("data"));
    if args.against == Kind::Kafka {
        plain = plain.set("log.flush.interval.messages", 1);
    }
    let shim = SyncShim::slow(SLOW_SYNC, 16)?;
    let slow = shim.load_into(plain.clone());

    let mut broker = plain.clone().start()?;
    let mut workload = Workload::set_up(&broker, Survives::PowerCut, args.seed)?;
    for round in 1..=rounds {
        let next = if round % 2 == 0 { &plain } else { &slow };
        broker =
            cut_power(broker, &mut workload, &mut disk, next).with_context(|| format!("round {round}"))?;
    }
    workload.finish(&broker).with_context(|| in_round(rounds, &broker))?;
    println!("{rounds} power cuts lost and duplicated nothing: {workload}");

    for _ in 0..CONTROL_ROUNDS {
        broker.terminate()?;
        let careless = slow.clone().env("SYNC_SHIM_SKIP", "1").start()?;
        workload.check(&careless, Depth::New)?;
        // What the start wrote is made safe, so that the control fails over the load itself.
        disk.sync()?;
        match cut_power(careless, &mut workload, &mut disk, &plain) {
            Ok(unharmed) => broker = unharmed,
            Err(error) => {
                let Some(violation) = error.downcast_ref::<Violation>() else { return Err(error) };
                println!("with its syncs taken out the broker fails, as it must: {violation}");
                return Ok(());
            }
        }
    }
    bail!("the control lost nothing, so this run proves nothing; does the broker sync without libc?")
}

/// Returns the broker that `next` started from what had reached the disk, once it has passed the check.
fn cut_power(
    mut broker: Broker,
    workload: &mut Workload,
    disk: &mut LoopDisk,
    next: &Builder,
) -> Result<Broker> {
    workload.run_and_kill(&mut broker).with_context(|| log_tail(&broker))?;
    disk.cut_power()?;
    let broker = next.clone().start().map_err(|error| Violation(format!("it does not start: {error:#}")))?;
    workload.check(&broker, Depth::Whole).with_context(|| log_tail(&broker))?;
    Ok(broker)
}

fn in_round(round: u32, broker: &Broker) -> String {
    format!("round {round}; {}", log_tail(broker))
}

fn log_tail(broker: &Broker) -> String {
    format!("the broker's log ends:\n{}", process::tail(&broker.log(), 15))
}
