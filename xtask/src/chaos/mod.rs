//! `cargo xtask chaos`: three nodes and real clients, under kills, freezes, partitions, wipes and restarts.

mod checker;
mod clients;
mod event;
mod health;
pub mod network;
mod node;
mod replicas;
pub mod sandbox;
mod schedule;
mod transfers;
mod world;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use xtask::process;
use xtask::workspace::{self, Profile};

use self::network::NODES;
use self::schedule::Schedule;
use self::world::World;

#[derive(clap::Args)]
pub struct Args {
    /// For how long new faults begin. May be a fraction
    #[arg(long, default_value = "5", value_parser = minutes)]
    minutes: f64,
    /// Draws the faults and the load. The processes' timing still varies
    #[arg(long, default_value_t = fastrand::u64(..1_000_000), hide_default_value = true)]
    seed: u64,
    #[arg(long, hide = true)]
    in_namespace: bool,
}

fn minutes(text: &str) -> Result<f64> {
    let minutes = text.parse()?;
    ensure!(minutes > 0.0 && minutes <= 1440.0, "it must be above 0 and at most a day");
    Ok(minutes)
}

pub fn run(Args { minutes, seed, in_namespace }: Args) -> Result<()> {
    if !in_namespace {
        sandbox::prepare()?;
        clients::build()?;
        let args = [
            "chaos".into(),
            format!("--minutes={minutes}"),
            format!("--seed={seed}"),
            "--in-namespace".into(),
        ];
        let status = sandbox::run_inside(&workspace::tidelog_binary(Profile::Dev)?, &args)?;
        ensure!(status.success(), "the run with seed {seed} failed");
        return Ok(());
    }
    sandbox::enter()?;
    let scratch = tempfile::Builder::new().prefix("xtask-chaos-").tempdir()?;
    println!("seed {seed}, in {}", scratch.path().display());
    let outcome = torment(scratch.path(), Duration::from_secs_f64(minutes * 60.0), seed);
    if outcome.is_ok() || sandbox::is_abandoned() {
        return outcome;
    }
    let kept = scratch.keep();
    for node in NODES {
        let log = fs::read(kept.join(format!("node-{node}.log"))).unwrap_or_default();
        eprintln!("the log of node {node} ends:\n{}\n", process::tail(&String::from_utf8_lossy(&log), 12));
    }
    outcome.with_context(|| format!("the logs, the history and the data are kept in {}", kept.display()))
}

/// With the time as the nodes' logs have it.
fn announce(what: &str) {
    println!("{} {what}", jiff::Timestamp::now().strftime("%H:%M:%S%.3f"));
}

fn torment(scratch: &Path, length: Duration, seed: u64) -> Result<()> {
    let mut world = World::start(scratch, seed)?;
    world.until_served()?;
    let mut whole = world.until_whole()?;

    let (mut schedule, start) = (Schedule::new(seed), Instant::now());
    let (mut struck, mut recoveries) = (BTreeMap::new(), Vec::new());
    while recoveries.is_empty() || start.elapsed() < length {
        announce(&format!("round {}; the controller is {}", recoveries.len() + 1, whole.controller));
        let mut blows = schedule.next_round().into_iter().peekable();
        while let Some(blow) = blows.next() {
            world.strike(&blow, whole.controller, |what| announce(&format!("  {what}")))?;
            *struck.entry(blow.fault).or_insert(0) += 1;
            world.pass(blow.lasts)?;
            if blow.then_heal || blows.peek().is_none() {
                announce("  heal");
                world.heal()?;
            }
            // The next blow should meet nodes that are on their way back, and not ones that have yet to begin.
            if blow.then_heal && blows.peek().is_some() {
                world.pass(blow.lasts / 4)?;
            }
        }
        let healed = Instant::now();
        world.until_whole()?;
        recoveries.push(healed.elapsed());
        announce(&format!("  whole after {:.1?}", healed.elapsed()));
        world.until_served()?;
        announce(&format!("  served after {:.1?}", healed.elapsed()));
        // A wipe may be next, and must not rest on an old answer.
        whole = world.until_whole()?;
    }
    let bytes = world.audit()?;

    recoveries.sort();
    let (median, longest) = (recoveries[recoveries.len() / 2], recoveries[recoveries.len() - 1]);
    println!("{} faults in {} rounds: {struck:?}", struck.values().sum::<u32>(), recoveries.len());
    println!("whole after healing in {median:.1?} (median), {longest:.1?} at most");
    println!("{}", world.clients.checker());
    println!(
        "{} metadata entries; {:.1} MB of replicas compared",
        whole.metadata_entries,
        bytes as f64 / 1e6
    );
    println!("passed in {:.0?}, with seed {seed}", start.elapsed());
    Ok(())
}
