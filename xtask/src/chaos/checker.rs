//! Holds the history of a run to the cluster's promises. Each finding begins with its kind.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;

use anyhow::{Context, Result, bail, ensure};

use super::event::{Commit, Event, Record, Stamp};
use super::transfers::Transfers;

#[derive(Default)]
pub struct Checker {
    partitions: BTreeMap<String, Partition>,
    /// By group and partition.
    positions: BTreeMap<(String, String), Position>,
    /// By member and partition: the commit that had been acknowledged when the member last asked.
    floors: HashMap<(String, String), i64>,
    /// What has not happened since [`Checker::demand_progress`].
    awaited: BTreeSet<String>,
    transfers: Transfers,
    pub started: bool,
    /// Where the audit found each partition to end.
    pub ends: BTreeMap<String, i64>,
    acknowledged: u64,
    read: u64,
    commits: u64,
}

/// A record is promised to its offset by being acknowledged there, or by being served there.
#[derive(Default)]
struct Partition {
    promised: BTreeMap<i64, Stamp>,
    offsets: HashMap<Stamp, i64>,
    stored: Vec<Stamp>,
}

#[derive(Default)]
struct Position {
    /// The group has been served every offset below this one.
    served: i64,
    committed: i64,
    /// The client gave up on these, and they may take effect at any later time.
    unanswered: HashSet<i64>,
    audited: bool,
}

fn a_send_to(partition: &str) -> String {
    format!("a send to {partition}")
}

fn a_commit_of(group: &str, partition: &str) -> String {
    format!("a commit of {group} to {partition}")
}

impl Checker {
    pub fn see(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Subscribed { group, partition } => _ = self.position(group, partition),
            Event::Started => self.started = true,
            Event::Acknowledged(record) => {
                self.acknowledged += 1;
                self.awaited.remove(&a_send_to(record.partition));
                self.promise(record)?;
            }
            Event::Read { group, record } => {
                self.read += 1;
                self.promise(record)?;
                let Record { partition, offset, .. } = record;
                let served = &mut self.position(group, partition).served;
                ensure!(
                    offset <= *served,
                    "skipped: {group} went from offset {served} of {partition} to {offset}"
                );
                *served = (offset + 1).max(*served);
            }
            Event::Asking { member, group } => {
                for ((_, partition), position) in self.positions.iter().filter(|((of, _), _)| of == group) {
                    self.floors.insert((member.to_owned(), partition.clone()), position.committed);
                }
            }
            Event::Committed { member, before, commit } => {
                self.commits += 1;
                self.awaited.remove(&a_commit_of(commit.group, commit.partition));
                let floor = self.floors.get(&(member.to_owned(), commit.partition.to_owned()));
                let floor = *floor.with_context(|| format!("{member} committed without asking"))?;
                let position = self.position(commit.group, commit.partition);
                position.check(Commit { offset: before, ..commit }, floor)?;
                position.committed = commit.offset;
            }
            Event::Unanswered(commit) => {
                self.position(commit.group, commit.partition).unanswered.insert(commit.offset);
            }
            Event::Transfer(line) => self.transfers.see(line)?,
            Event::Failed(how) => bail!("failed: {how}"),
            Event::End { partition, offset } => _ = self.ends.insert(partition.to_owned(), offset),
            Event::Stored(Record { partition, offset, stamp }) => {
                let stored = &mut self.partitions.entry(partition.to_owned()).or_default().stored;
                let next = stored.len() as i64;
                ensure!(offset == next, "lost: {partition} has offset {offset} where {next} should be");
                stored.push(stamp);
            }
            Event::Stands(commit) => {
                let position = self.position(commit.group, commit.partition);
                position.check(commit, position.committed)?;
                position.audited = true;
            }
        }
        Ok(())
    }

    fn position(&mut self, group: &str, partition: &str) -> &mut Position {
        self.positions.entry((group.to_owned(), partition.to_owned())).or_default()
    }

    fn promise(&mut self, Record { partition, offset, stamp }: Record) -> Result<()> {
        let Partition { promised, offsets, .. } = self.partitions.entry(partition.to_owned()).or_default();
        let (holder, place) =
            (*promised.entry(offset).or_insert(stamp), *offsets.entry(stamp).or_insert(offset));
        ensure!(holder == stamp, "replaced: offset {offset} of {partition} was {holder} and is now {stamp}");
        ensure!(
            place == offset,
            "duplicated or moved: {stamp} was at offset {place} of {partition} and is now at {offset}"
        );
        Ok(())
    }

    /// From now on, awaits a send to every partition and a commit to it by every group, and a transaction of each producer.
    pub fn demand_progress(&mut self) {
        let wanted =
            |(group, partition): &(String, String)| [a_send_to(partition), a_commit_of(group, partition)];
        self.awaited = self.positions.keys().flat_map(wanted).collect();
        self.transfers.demand_progress();
    }

    pub fn awaited(&self) -> Option<&String> {
        self.awaited.first().or(self.transfers.awaited())
    }

    /// How many records the audit has read.
    pub fn audited(&self) -> usize {
        self.partitions.values().map(|partition| partition.stored.len()).sum::<usize>()
            + self.transfers.audited()
    }

    /// Once the audit is over.
    pub fn finish(&self) -> Result<()> {
        for (name, partition) in &self.partitions {
            partition.check(name)?;
        }
        for ((group, partition), position) in &self.positions {
            ensure!(position.audited, "the audit left out the commit of {group} to {partition}");
        }
        self.transfers.finish()
    }
}

impl Partition {
    fn check(&self, name: &str) -> Result<()> {
        let mut found = HashMap::new();
        for (offset, stamp) in (0..).zip(&self.stored) {
            if let Some(first) = found.insert(stamp, offset) {
                bail!("duplicated: {stamp} is at offsets {first} and {offset} of {name}");
            }
        }
        for (offset, stamp) in &self.promised {
            let Some(now) = found.get(stamp) else { bail!("lost: {stamp} was at offset {offset} of {name}") };
            ensure!(now == offset, "moved: {stamp} was at offset {offset} of {name} and is now at {now}");
        }
        let mut due = HashMap::new();
        for (offset, stamp) in self.stored.iter().enumerate() {
            let due = due.entry(stamp.producer).or_insert(0);
            ensure!(
                stamp.sequence == *due,
                "reordered: {stamp} is at offset {offset} of {name}, before record {due}"
            );
            *due += 1;
            // The producers wait for every send before the audit.
            ensure!(self.offsets.contains_key(stamp), "invented: nobody sent {stamp} to {name}");
        }
        Ok(())
    }
}

impl Position {
    fn check(&self, Commit { group, partition, offset }: Commit, floor: i64) -> Result<()> {
        ensure!(
            offset >= floor || self.unanswered.contains(&offset),
            "commit went back: {group} stands at {offset} in {partition}, after {floor} was acknowledged"
        );
        ensure!(
            offset <= self.served,
            "invented: {group} stands at {offset} in {partition}, past what it has read"
        );
        Ok(())
    }
}

impl fmt::Display for Checker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Checker { acknowledged, read, commits, transfers, .. } = self;
        write!(
            formatter,
            "{acknowledged} records acknowledged, {read} read, {commits} commits acknowledged; {transfers}"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO_SENT: &str = "acknowledged t-0 0 7 0; acknowledged t-0 1 7 1";
    const TWO_STORED: &str = "stored t-0 0 7 0; stored t-0 1 7 1";
    const TWO_READ: &str = "subscribed g t-0; read g t-0 0 7 0; read g t-0 1 7 1";

    fn feed(checker: &mut Checker, history: &str) -> Result<()> {
        history.split("; ").try_for_each(|line| checker.see(Event::parse(line)?))
    }

    /// The kind of the first finding.
    fn verdict(parts: &[&str]) -> String {
        let mut checker = Checker::default();
        match feed(&mut checker, &parts.join("; ")).and_then(|()| checker.finish()) {
            Ok(()) => "sound".to_owned(),
            Err(finding) => finding.to_string().split(':').next().unwrap().to_owned(),
        }
    }

    #[test]
    fn a_sound_history_passes_though_records_are_read_again() {
        let commits =
            "asking m g; committed m g t-0 0 1; read g t-0 1 7 1; asking m g; committed m g t-0 1 2";
        assert_eq!(verdict(&[TWO_READ, TWO_SENT, commits, TWO_STORED, "stands g t-0 2"]), "sound");
    }

    #[test]
    fn a_lost_record_is_found_whether_it_was_acknowledged_or_only_read() {
        assert_eq!(verdict(&[TWO_SENT, "stored t-0 0 7 0"]), "lost");
        assert_eq!(verdict(&[TWO_READ, "stored t-0 0 7 0"]), "lost");
        assert_eq!(verdict(&[TWO_SENT, "stored t-0 1 7 1"]), "lost");
        assert_eq!(verdict(&[TWO_SENT]), "lost");
        assert_eq!(verdict(&[TWO_SENT, "acknowledged t-0 1 8 0"]), "replaced");
    }

    #[test]
    fn a_duplicate_is_found_in_the_log_and_by_a_reader() {
        assert_eq!(verdict(&[TWO_SENT, TWO_STORED, "stored t-0 2 7 1"]), "duplicated");
        assert_eq!(verdict(&[TWO_READ, "read g t-0 2 7 1"]), "duplicated or moved");
    }

    #[test]
    fn a_record_at_another_offset_is_found() {
        let shifted = "stored t-0 0 7 0; stored t-0 1 8 0; stored t-0 2 7 1";
        assert_eq!(verdict(&[TWO_SENT, shifted]), "moved");
        assert_eq!(verdict(&[TWO_READ, shifted]), "moved");
    }

    #[test]
    fn records_out_of_their_producers_order_are_found() {
        let sent = "acknowledged t-0 1 7 0; acknowledged t-0 0 7 1";
        assert_eq!(verdict(&[sent, "stored t-0 0 7 1; stored t-0 1 7 0"]), "reordered");
    }

    #[test]
    fn skips_inventions_and_failed_clients_are_found() {
        assert_eq!(verdict(&[TWO_READ, "read g t-0 3 7 3"]), "skipped");
        assert_eq!(verdict(&[TWO_SENT, TWO_STORED, "stored t-0 2 8 0"]), "invented");
        assert_eq!(verdict(&[TWO_READ, "stands g t-0 3"]), "invented");
        assert_eq!(verdict(&["failed offset 3 of t-0 is damaged"]), "failed");
    }

    #[test]
    fn a_commit_that_went_back_is_found_by_the_next_one_and_by_the_audit() {
        let committed = "asking m g; committed m g t-0 0 2";
        assert_eq!(verdict(&[TWO_READ, committed, "asking n g; committed n g t-0 1 2"]), "commit went back");
        assert_eq!(verdict(&[TWO_READ, committed, "stands g t-0 0"]), "commit went back");
    }

    #[test]
    fn an_unanswered_commit_may_land_late_and_excuses_no_other() {
        let commits = "unanswered g t-0 1; asking m g; committed m g t-0 0 2";
        assert_eq!(verdict(&[TWO_READ, commits, TWO_STORED, "stands g t-0 1"]), "sound");
        assert_eq!(verdict(&[TWO_READ, commits, TWO_STORED, "stands g t-0 0"]), "commit went back");
    }

    #[test]
    fn a_slow_reply_is_held_to_what_was_acknowledged_before_its_question() {
        let commits = "asking m g; asking n g; committed n g t-0 1 2; committed m g t-0 0 1";
        assert_eq!(verdict(&[TWO_READ, commits, TWO_STORED, "stands g t-0 2"]), "sound");
    }

    #[test]
    fn progress_takes_a_new_send_and_a_new_commit() {
        let mut checker = Checker::default();
        feed(&mut checker, &format!("{TWO_READ}; acknowledged t-0 0 7 0")).unwrap();
        checker.demand_progress();
        feed(&mut checker, "asking m g; committed m g t-0 0 2").unwrap();
        assert_eq!(checker.awaited().unwrap(), "a send to t-0");
        feed(&mut checker, "acknowledged t-0 1 7 1").unwrap();
        assert_eq!(checker.awaited(), None);
    }
}
