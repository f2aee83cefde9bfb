//! Holds the run's transactions to being all or nothing. Each writes one record to every partition of a topic.
//!
//! A line is a verb, the producer and the transaction's number. `asked` comes before the request to commit, and
//! `acknowledged` after its answer. `stood` says that the group's commit was this number. `read` is from the
//! consumer that runs throughout and `stored` from the audit's, and both add the partition. At the start,
//! `awaited` names each producer, and the number of partitions.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Context, Result, bail, ensure};

#[derive(Default)]
pub struct Transfers {
    partitions: usize,
    producers: Vec<u64>,
    /// Only those that were asked to commit, by producer and number.
    asked: BTreeMap<(u64, u64), Transfer>,
    awaited: BTreeSet<String>,
}

#[derive(Default)]
struct Transfer {
    was_acknowledged: bool,
    /// Somebody has seen an effect of it.
    was_seen: bool,
    stored_in: BTreeSet<u64>,
}

fn a_transaction_of(producer: u64) -> String {
    format!("a transaction of transactor {producer}")
}

impl Transfers {
    pub fn see(&mut self, line: &str) -> Result<()> {
        let (verb, numbers) = line.split_once(' ').unwrap_or_default();
        let numbers = numbers.split(' ').map(str::parse).collect::<Result<Vec<u64>, _>>();
        let Ok(&[producer, number, ref partition @ ..]) = numbers.as_deref() else {
            bail!("{line:?} names no transaction");
        };
        match verb {
            "awaited" => {
                self.producers.push(producer);
                self.partitions = number as usize;
                return Ok(());
            }
            "asked" => _ = self.asked.insert((producer, number), Transfer::default()),
            _ => {}
        }
        let which = format!("transaction {number} of transactor {producer}");
        let transfer = self.asked.get_mut(&(producer, number));
        let transfer = transfer
            .with_context(|| format!("aborted read: {which} was {verb}, and never asked to commit"))?;
        match (verb, partition) {
            ("asked", []) => {}
            ("acknowledged", []) => {
                transfer.was_acknowledged = true;
                self.awaited.remove(&a_transaction_of(producer));
            }
            ("stood", []) | ("read", [_]) => transfer.was_seen = true,
            ("stored", [partition]) => {
                ensure!(
                    transfer.stored_in.insert(*partition),
                    "duplicated: {which} is twice in partition {partition}"
                )
            }
            _ => bail!("{line:?} is no event"),
        }
        Ok(())
    }

    pub fn demand_progress(&mut self) {
        self.awaited = self.producers.iter().copied().map(a_transaction_of).collect();
    }

    pub fn awaited(&self) -> Option<&String> {
        self.awaited.first()
    }

    pub fn audited(&self) -> usize {
        self.asked.values().map(|transfer| transfer.stored_in.len()).sum()
    }

    pub fn finish(&self) -> Result<()> {
        for ((producer, number), Transfer { was_acknowledged, was_seen, stored_in }) in &self.asked {
            let which = format!("transaction {number} of transactor {producer}");
            ensure!(
                !stored_in.is_empty() || !(*was_acknowledged || *was_seen),
                "lost: {which} was committed"
            );
            ensure!(
                [0, self.partitions].contains(&stored_in.len()),
                "torn: {which} is only in partitions {stored_in:?}"
            );
        }
        Ok(())
    }
}

impl fmt::Display for Transfers {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let acknowledged = self.asked.values().filter(|transfer| transfer.was_acknowledged).count();
        write!(
            formatter,
            "{acknowledged} transactions acknowledged, {} left in doubt",
            self.asked.len() - acknowledged
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(history: &str) -> String {
        let mut transfers = Transfers::default();
        let seen =
            ["awaited 0 2"].into_iter().chain(history.split("; ")).try_for_each(|line| transfers.see(line));
        let finding = seen.and_then(|()| transfers.finish()).err();
        finding
            .map_or("sound".to_owned(), |finding| finding.to_string().split(':').next().unwrap().to_owned())
    }

    #[test]
    fn a_transaction_in_doubt_may_go_either_way_but_not_both() {
        assert_eq!(verdict("asked 0 1; asked 0 2; stored 0 2 0; stored 0 2 1"), "sound");
        assert_eq!(verdict("asked 0 1; stored 0 1 1"), "torn");
        assert_eq!(verdict("asked 0 1; stored 0 1 1; stored 0 1 1"), "duplicated");
    }

    #[test]
    fn what_was_acknowledged_or_seen_must_have_been_asked_for_and_stay() {
        for sign in ["acknowledged 0 1", "read 0 1 0", "stood 0 1"] {
            assert_eq!(verdict(&format!("asked 0 1; {sign}")), "lost");
            assert_eq!(verdict(sign), "aborted read");
        }
    }
}
