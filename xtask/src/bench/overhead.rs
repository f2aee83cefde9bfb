//! What the history and the ledger of skips add to a commit and a fetch.
//!
//! The difference is smaller than the machine's drift from one turn to the next, so here the two brokers
//! take their turns at the same time.

use std::thread;

use anyhow::Result;
use xtask::broker::Kind;

use super::client::Client;
use super::plan::{COMMITS, FETCHES, Section};
use super::{Bench, Contender, table};

pub const OVERHEAD: &str = "The cost of history and the ledger";
const ROUNDS_PER_FIXED_ROUND: usize = 5;

/// Syncs would hide the cost.
const SECTION: Section = Section {
    title: OVERHEAD,
    kafka: &[],
    tidelogs: &[
        ("Without", &[("log.durability", "replicated"), ("group.audit.enable", "false")]),
        ("With", &[("log.durability", "replicated")]),
    ],
    added_to_each_sync: None,
    loads: &[COMMITS, FETCHES],
};

fn median(mut samples: Vec<f64>) -> (f64, f64, f64) {
    samples.sort_by(f64::total_cmp);
    let at = |quarters: usize| samples[(samples.len() - 1) * quarters / 4];
    (at(1), at(2), at(3))
}

impl Bench {
    pub(super) fn overhead(&self) -> Result<String> {
        let start = |&(name, settings)| Contender::start(name, Kind::Tidelog, settings, &SECTION);
        let contenders = SECTION.tidelogs.iter().map(start).collect::<Result<Vec<_>>>()?;
        let mut text =
            format!("### {OVERHEAD}\n\n| Figure | Without | With | Added (quartiles) |\n|---|--:|--:|--:|\n");
        for (number, load) in SECTION.loads.iter().enumerate() {
            let connect = |it: &Contender| {
                Client::start(load.program, &it.broker.address().to_string(), &format!("load{number}"))
            };
            let mut clients = contenders.iter().map(connect).collect::<Result<Vec<_>>>()?;
            let (figure, mut rounds) = (&load.figures[0], Vec::new());
            for _ in 0..self.effort.fixed_rounds * ROUNDS_PER_FIXED_ROUND {
                rounds.push(thread::scope(|scope| {
                    let turns = contenders.iter().zip(&mut clients).map(|(contender, client)| {
                        scope.spawn(move || (figure.of)(&contender.take_turn(client, self.effort.turn)?))
                    });
                    let turns: Vec<_> = turns.collect();
                    turns
                        .into_iter()
                        .map(|turn| turn.join().expect("a turn does not panic"))
                        .collect::<Result<Vec<_>>>()
                })?);
            }
            clients.into_iter().try_for_each(Client::finish)?;
            let [without, with] =
                [0, 1].map(|column| table::rounded(median(rounds.iter().map(|it| it[column]).collect()).1));
            let (low, added, high) = median(rounds.iter().map(|it| (it[1] / it[0] - 1.0) * 100.0).collect());
            text += &format!(
                "| {}: {} | {without} | {with} | **{added:+.1}%** ({low:+.1} to {high:+.1}) |\n",
                load.name, figure.name
            );
        }
        Ok(text)
    }
}
