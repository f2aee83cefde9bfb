//! What the history and the ledger of skips add to a commit and a fetch.
//!
//! The difference is smaller than the machine's drift from one second to the next, so here the two brokers
//! take very short turns. Two processes of one program also differ, so they are started several times.

use std::time::{Duration, Instant};

use anyhow::Result;
use xtask::broker::Kind;

use super::client::{Client, Tally};
use super::figures::Turn;
use super::plan::{COMMITS, FETCHES, Load, Settings};
use super::usage::Stopwatch;
use super::{Bench, builder, table};

pub const OVERHEAD: &str = "The cost of history and the ledger";
const STARTS_PER_FIXED_ROUND: usize = 2;
const ROUNDS_PER_START: usize = 8;
/// Long enough to hold the work that is done once a second, such as a checkpoint.
const ROUND: Duration = Duration::from_secs(1);
const TURN: Duration = Duration::from_millis(20);

/// Without and with. Syncs would hide the cost.
const SIDES: [Settings; 2] = [
    &[("log.durability", "replicated"), ("group.audit.enable", "false")],
    &[("log.durability", "replicated")],
];

fn median(mut samples: Vec<f64>) -> (f64, f64, f64) {
    samples.sort_by(f64::total_cmp);
    let at = |quarters: usize| samples[(samples.len() - 1) * quarters / 4];
    (at(1), at(2), at(3))
}

/// One load on two new brokers. Gives each round's figure, without and with.
fn measure(load: &Load, first_column: usize) -> Result<Vec<[f64; 2]>> {
    let mut sides = Vec::new();
    for column in [first_column, 1 - first_column] {
        let broker = builder(Kind::Tidelog, SIDES[column]).start()?;
        let client = Client::start(load.program, &broker.address().to_string(), "load")?;
        sides.push((column, client, Stopwatch::start(broker.pid())?, broker));
    }
    let mut rounds = Vec::new();
    for _ in 0..=ROUNDS_PER_START {
        let (start, mut tallies) = (Instant::now(), [Tally::default(), Tally::default()]);
        while start.elapsed() < ROUND {
            for (column, client, ..) in &mut sides {
                tallies[*column].add(client.run(TURN)?);
                client.tidy()?;
            }
            sides.reverse();
        }
        // A lap covers the other's turns too, so work that was put off is counted.
        let mut figures = [0.0; 2];
        for (column, _, stopwatch, _) in &mut sides {
            let (tally, cpu) = (std::mem::take(&mut tallies[*column]), stopwatch.lap()?);
            figures[*column] =
                (load.figures[0].of)(&Turn { tally, elapsed: start.elapsed(), cpu, syncs: 0 })?;
        }
        rounds.push(figures);
    }
    sides.into_iter().try_for_each(|(_, client, _, _broker)| client.finish())?;
    // The first round also paid for setting up.
    Ok(rounds.split_off(1))
}

impl Bench {
    pub(super) fn overhead(&self) -> Result<String> {
        let mut text =
            format!("### {OVERHEAD}\n\n| Figure | Without | With | Added (quartiles) |\n|---|--:|--:|--:|\n");
        for load in &[COMMITS, FETCHES] {
            let mut rounds = Vec::new();
            for start in 0..self.effort.fixed_rounds * STARTS_PER_FIXED_ROUND {
                rounds.extend(measure(load, start % 2)?);
            }
            let [without, with] =
                [0, 1].map(|column| table::rounded(median(rounds.iter().map(|it| it[column]).collect()).1));
            let (low, added, high) = median(rounds.iter().map(|it| (it[1] / it[0] - 1.0) * 100.0).collect());
            text += &format!(
                "| {}: {} | {without} | {with} | **{added:+.1}%** ({low:+.1} to {high:+.1}) |\n",
                load.name, load.figures[0].name
            );
        }
        Ok(text)
    }
}
