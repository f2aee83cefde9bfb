//! Runs many seeds, or shows one. `cargo xtask sim` builds and starts this.

use std::process::ExitCode;
use std::time::Instant;

use tidelog_sim::Simulation;

const USAGE: &str = "usage: tidelog-sim <storage|cluster|groups|consumer-groups|transactions> <first seed> <count>\n\
                     A count of 1 prints that seed's steps.";

fn main() -> ExitCode {
    let Some((simulation, first, count)) = arguments() else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    let started = Instant::now();
    let outcome = if count == 1 {
        let (outcome, steps) = simulation.trace(first);
        print!("{steps}");
        outcome
    } else {
        (first..first.saturating_add(count)).try_for_each(|seed| simulation.run(seed))
    };
    match &outcome {
        Ok(()) => {
            println!("{}: {count} seeds from {first} pass in {:.1?}", simulation.name(), started.elapsed())
        }
        Err(failure) => println!("{failure}"),
    }
    ExitCode::from(u8::from(outcome.is_err()))
}

fn arguments() -> Option<(Simulation, u64, u64)> {
    let [name, first, count] = <[String; 3]>::try_from(Vec::from_iter(std::env::args().skip(1))).ok()?;
    let simulation = Simulation::ALL.into_iter().find(|simulation| simulation.name() == name)?;
    Some((simulation, first.parse().ok()?, count.parse().ok()?))
}
