//! `cargo xtask sim`: builds the simulator with optimisations, and runs seeds.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use xtask::{process, workspace};

const SIMULATIONS: [&str; 5] = ["storage", "cluster", "groups", "consumer-groups", "transactions"];

#[derive(clap::Args)]
pub struct Args {
    /// How many seeds to run
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// The first of them
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Replay one seed, and print its steps
    #[arg(long, conflicts_with_all = ["seeds", "from"])]
    seed: Option<u64>,
    /// Run only this simulation
    #[arg(long, value_parser = SIMULATIONS)]
    only: Option<String>,
    /// Run this build of the simulator. For a few seeds, optimising it takes longer than it saves
    #[arg(long)]
    program: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let simulator = args.program.map_or_else(|| build(workspace::root(), &workspace::target_dir()), Ok)?;
    let (first, count) = args.seed.map_or((args.from, args.seeds), |seed| (seed, 1));
    for name in SIMULATIONS.into_iter().filter(|name| args.only.as_deref().is_none_or(|only| only == *name)) {
        let status =
            Command::new(&simulator).args([name, &first.to_string(), &count.to_string()]).status()?;
        ensure!(status.success(), "the {name} simulation failed");
    }
    Ok(())
}

/// Gives the simulator's binary.
pub fn build(sources: &Path, target: &Path) -> Result<PathBuf> {
    let mut cargo = workspace::cargo();
    cargo.current_dir(sources).args([
        "build",
        "--quiet",
        "--package=tidelog-sim",
        "--profile=sim",
        "--target-dir",
    ]);
    process::run(cargo.arg(target))?;
    Ok(target.join("sim/tidelog-sim"))
}
