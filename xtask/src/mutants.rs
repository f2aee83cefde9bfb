//! `cargo xtask mutants`: breaks one rule at a time in a copy of the sources. The simulator must notice each.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;
use xtask::workspace;

use crate::sim;

struct Mutant {
    /// A rule's number is the one in `docs/architecture.md`. A leading `transactions` selects that simulation.
    name: &'static str,
    /// Under `crates`.
    file: &'static str,
    sound: &'static str,
    broken: &'static str,
}

const LEADER: &str = "cluster/src/leader.rs";
const LEADERSHIP: &str = "cluster/src/controller/leadership.rs";
const REPLICA: &str = "replica/src/replica.rs";

const MUTANTS: &[Mutant] = &[
    Mutant {
        name: "rule 1, a follower cuts to its high watermark",
        file: "replica/src/following.rs",
        sound: "Cut::From(end.min(own_end))",
        broken: "Cut::From(end.min(own_end).min(log.committed()))",
    },
    Mutant {
        name: "rule 2, a diverged follower's report counts as progress",
        file: "replica/src/leading.rs",
        sound: "Body::Diverged { tip, epoch, end }));",
        broken: "Body::Diverged { tip, epoch, end })); self.rules.on_progress(from, progress);",
    },
    Mutant {
        name: "rule 2, messages are not fenced by epoch",
        file: REPLICA,
        sound: "if message.epoch != self.epoch {",
        broken: "if false {",
    },
    Mutant {
        name: "rule 3, the high watermark ignores proposed members",
        file: LEADER,
        sound: "follower.in_sync || proposed(follower.id)",
        broken: "follower.in_sync || false && proposed(follower.id)",
    },
    Mutant {
        name: "rule 3, a proposal is dropped when it times out",
        file: LEADER,
        sound: "return Some(change.clone());",
        broken: "return self.proposal.take().map(|(change, _)| change);",
    },
    Mutant {
        name: "rule 4, a follower joins short of the epoch's start",
        file: LEADER,
        sound: "high_watermark.max(self.epoch_start)",
        broken: "high_watermark",
    },
    Mutant {
        name: "rule 4, a follower joins under an earlier broker epoch",
        file: LEADERSHIP,
        sound: "self.image.active_epoch(*new) == Some(*epoch)",
        broken: "self.image.active_epoch(*new) >= Some(*epoch)",
    },
    Mutant {
        name: "rule 5, the high watermark moves below the in-sync minimum",
        file: LEADER,
        sound: "held_by_all.filter(|_| self.has_enough_in_sync())",
        broken: "held_by_all",
    },
    Mutant {
        name: "rule 5, a replica that crashed with unsynced records stays eligible",
        file: "cluster/src/controller/brokers.rs",
        sound: "state.doubt(id);",
        broken: "",
    },
    Mutant {
        name: "rule 5, the shortest last-known log is elected",
        file: LEADERSHIP,
        sound: "lengths.into_iter().max()",
        broken: "lengths.into_iter().min()",
    },
    Mutant {
        name: "rule 6, a new leader tells end offsets at once",
        file: LEADER,
        sound: "high_watermark >= self.epoch_start",
        broken: "high_watermark >= Offset(0)",
    },
    Mutant {
        name: "rule 6, a write is acknowledged in a later epoch",
        file: REPLICA,
        sound: "match self.leader().filter(|_| self.epoch == epoch) {",
        broken:
            "match self.leader().filter(|_| self.epoch >= epoch) { None if self.log.committed() < end => None,
                 None => Some(Ok(())),",
    },
    Mutant {
        name: "rule 8, a tombstone goes before every replica has compacted past it",
        file: "replica/src/leading.rs",
        sound: "by_followers.min(log.compacted())",
        broken: "by_followers.max(log.compacted())",
    },
    Mutant {
        name: "the reply does not wait for the sync",
        file: REPLICA,
        sound: "Durability::Disk => self.log.synced(),",
        broken: "Durability::Disk => self.log.end(),",
    },
    Mutant {
        name: "transactions, a write that comes after its marker opens a transaction",
        file: "storage/src/log/admission.rs",
        sound: "&& ticket.last_marker == last_marker",
        broken: "",
    },
    Mutant {
        name: "transactions, a late marker ends the next transaction",
        file: "storage/src/log/admission.rs",
        sound: "*open > own)",
        broken: "false)",
    },
    Mutant {
        name: "transactions, readers rely on a marker that is not committed",
        file: "storage/src/transactions.rs",
        sound: "self.unsettled.push_back((first, at));",
        broken: "",
    },
    Mutant {
        name: "transactions, a cut leaves a transaction closed",
        file: "storage/src/transactions.rs",
        sound: ".filter(|(_, marker)| *marker >= end)",
        broken: ".filter(|_| false)",
    },
    Mutant {
        name: "transactions, compaction lets an aborted record replace a committed one",
        file: "storage/src/compaction.rs",
        sound: "&& !aborted.holds(&batch.header) {",
        broken: "{",
    },
    Mutant {
        name: "transactions, a marker goes before its records",
        file: "storage/src/compaction.rs",
        sound: "return has_records ||",
        broken: "return",
    },
    Mutant {
        name: "transactions, a delayed EndTxn ends the next transaction",
        file: "coordinator/src/transactions/ending.rs",
        sound: "_ if known.producer != producer || producer.epoch",
        broken: "_ if !is_retry && known.producer != producer || producer.epoch",
    },
    Mutant {
        name: "transactions, a new coordinator does not finish what was decided",
        file: "coordinator/src/transactions/mod.rs",
        sound: "self.entries.keys().filter_map(",
        broken: "self.entries.keys().take(0).filter_map(",
    },
];

#[derive(clap::Args)]
pub struct Args {
    /// How many seeds a mutant may survive
    #[arg(long, default_value_t = 50_000, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// Try only the mutants whose names contain this
    filter: Option<String>,
}

fn copy_workspace() -> Result<TempDir> {
    let copy = tempfile::tempdir()?;
    // Cargo loads every member of the workspace, also those that it does not build.
    for part in ["Cargo.toml", "Cargo.lock", "crates", "fuzz", "src", "xtask"] {
        copy_all(&workspace::root().join(part), &copy.path().join(part))?;
    }
    Ok(copy)
}

pub fn run(args: Args) -> Result<()> {
    let copy = copy_workspace()?;
    let filter = args.filter.unwrap_or_default();
    let chosen = MUTANTS.iter().filter(|mutant| mutant.name.contains(&filter));
    let chosen =
        chosen.map(|mutant| Ok((mutant, mutant.sources(copy.path())?))).collect::<Result<Vec<_>>>()?;
    ensure!(!chosen.is_empty(), "no mutant's name contains {filter:?}");

    let sound_simulator = sim::build(workspace::root(), &workspace::target_dir())?;
    let mut survivors = 0;
    for (mutant, [sound, broken]) in chosen {
        let path = copy.path().join("crates").join(mutant.file);
        fs::write(&path, broken)?;
        // Its own directory, or cargo could take a mutant's artifacts for those of the real sources.
        let simulator = sim::build(copy.path(), &workspace::target_dir().join("mutants"))?;
        fs::write(&path, sound)?;
        match first_failure(&simulator, mutant.simulation(), 0, args.seeds)? {
            Some((seed, cause)) => {
                let fails_anyway = first_failure(&sound_simulator, mutant.simulation(), seed, 1)?.is_some();
                ensure!(!fails_anyway, "seed {seed} fails without a mutant: mend that first");
                println!("{:>6} seeds  {}: {cause}", seed + 1, mutant.name);
            }
            None => {
                println!("    survives  {}", mutant.name);
                survivors += 1;
            }
        }
    }
    ensure!(survivors == 0, "{survivors} mutants survived {} seeds", args.seeds);
    Ok(())
}

impl Mutant {
    fn simulation(&self) -> &'static str {
        if self.name.starts_with("transactions") { "transactions" } else { "cluster" }
    }

    /// Its file as it is, and broken.
    fn sources(&self, root: &Path) -> Result<[String; 2]> {
        let Self { name, file, sound, broken } = self;
        let text = fs::read_to_string(root.join("crates").join(file))
            .with_context(|| format!("cannot read {file}"))?;
        let count = text.matches(sound).count();
        ensure!(count == 1, "`{sound}` occurs {count} times in crates/{file}: update the mutant \"{name}\"");
        let mutated = format!("#![allow(warnings)]\n{}", text.replace(sound, broken));
        Ok([text, mutated])
    }
}

fn copy_all(from: &Path, to: &Path) -> Result<()> {
    if from.is_file() {
        // Written anew, so that cargo sees it as newer than the last run's mutants.
        return Ok(fs::write(to, fs::read(from)?)?);
    }
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        copy_all(&from.join(&name), &to.join(&name))?;
    }
    Ok(())
}

fn first_failure(simulator: &Path, name: &str, first: u64, seeds: u64) -> Result<Option<(u64, String)>> {
    let output = Command::new(simulator).args([name, &first.to_string(), &seeds.to_string()]).output()?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let report = printed
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(" seed ")?.split_once(" fails: "));
    match report {
        Some((seed, cause)) => Ok(Some((seed.parse()?, cause.to_owned()))),
        None if output.status.success() => Ok(None),
        None => {
            bail!("the simulator ended with {}: {}", output.status, String::from_utf8_lossy(&output.stderr))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cargo_can_load_the_copy() {
        let (copy, mut cargo) = (copy_workspace().unwrap(), workspace::cargo());
        let output =
            cargo.args(["metadata", "--no-deps", "--offline"]).current_dir(copy.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    #[test]
    fn every_mutant_still_fits_the_sources() {
        for mutant in MUTANTS {
            let [sound, broken] = mutant.sources(workspace::root()).unwrap();
            assert!(!broken.ends_with(&sound), "{} changes nothing", mutant.name);
        }
    }
}
