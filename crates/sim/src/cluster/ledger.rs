//! What one partition has promised so far, and the few things that release it from that.

use std::collections::{BTreeMap, BTreeSet};

use tidelog_cluster::{Durability, PartitionState};
use tidelog_storage::{Log, Result};
use tidelog_wire::batch::{Batch, BatchHeader};
use tidelog_wire::{BrokerId, LeaderEpoch, Offset, ProducerId};

use super::outcomes::Outcomes;
use crate::records::{self, Stored};

const READ_BYTES: usize = 600;

#[derive(Default)]
pub struct Ledger {
    /// Every batch that a leader has counted as committed, as it was then.
    batches: Vec<Stored>,
    pub end: Offset,
    /// The offset of each key's latest committed record.
    latest: BTreeMap<Vec<u8>, Offset>,
    /// The sequence that each producer's next batch must have, and whether it may skip some.
    sequences: BTreeMap<ProducerId, (i32, bool)>,
    /// The end that clients were told in the latest epoch that told them one.
    told: (LeaderEpoch, Offset),
    deleted_below: Offset,
    is_compacted: bool,

    pub outcomes: Outcomes,
    pub may_elect_uncleanly: bool,
    /// What leaders did before this epoch is excused.
    pub binding_from: LeaderEpoch,
    /// A loss is excused, and no leader has shown yet what is left.
    pub awaits_new_start: bool,
    /// What the log held before here was not seen at the last new start.
    unknown_below: Offset,
    was_ever_lazy: bool,
    /// The leader, and those that could be made it without a word about their logs.
    pub electable: Vec<BrokerId>,
    /// Those that the metadata counts on to have the records.
    keepers: Vec<BrokerId>,
    epoch: LeaderEpoch,
    pub copies: Vec<Copy>,
}

#[derive(Clone, Default)]
pub struct Copy {
    /// A fault was entitled to take records from it, and it has not been seen to hold them all since.
    pub harmed: bool,
    /// It may hold records that were committed and then lost with an excuse.
    pub outdated: bool,
    /// The high watermark that it kept from then, for records that the new leader has yet to commit again.
    pub earlier_committed: Offset,
}

impl Ledger {
    pub fn new(nodes: usize, is_compacted: bool) -> Self {
        Self { copies: vec![Copy::default(); nodes], is_compacted, ..Self::default() }
    }

    pub fn note_loss(&mut self, node: usize) {
        self.copies[node].harmed = true;
    }

    pub fn note_power_cut(&mut self, node: usize) {
        self.copies[node].harmed |= self.was_ever_lazy;
    }

    pub fn note_deletion(&mut self, below: Offset) {
        self.deleted_below = self.deleted_below.max(below);
    }

    pub fn note_producer(&mut self, id: ProducerId, may_lose_records: bool) {
        self.sequences.insert(id, (0, may_lose_records));
    }

    pub fn excuse_producer(&mut self, id: ProducerId) {
        self.sequences.remove(&id);
    }

    /// Whether every earlier batch of this producer that was acknowledged is sure to be remembered.
    pub fn must_remember(&self, id: ProducerId) -> bool {
        // As in Kafka, compaction spares only a producer's last batch, so a new replica may learn of no other.
        !self.is_compacted && self.sequences.get(&id).is_some_and(|(_, may_lose_records)| !may_lose_records)
    }

    /// Takes in a change of the partition's metadata.
    pub fn note_state(&mut self, state: &PartitionState) {
        let all_harmed = self.keepers.iter().all(|id| self.copies[id.0 as usize].harmed);
        self.electable = [&state.isr[..], &state.eligible].concat();
        let keepers = [&self.electable[..], &state.last_known].concat();
        assert!(
            all_harmed || !keepers.is_empty(),
            "nobody is electable, though {:?} kept it all",
            self.keepers
        );

        let is_election = state.epoch > self.epoch && state.leader.is_some();
        assert!(
            !state.unclean || self.may_elect_uncleanly || !is_election,
            "nobody asked for an unclean election"
        );
        if is_election && (state.unclean || all_harmed) {
            (self.binding_from, self.awaits_new_start) = (state.epoch, true);
            self.sequences.clear();
            self.copies.iter_mut().for_each(|copy| copy.outdated = true);
        }
        self.was_ever_lazy |= state.durability == Durability::Replicated;
        (self.keepers, self.epoch) = (keepers, state.epoch);
    }

    /// From now on, what this leader has is what was promised.
    pub fn start_anew(&mut self, log: &Log) -> Result<()> {
        let (end, mut batches) = (log.synced().max(log.committed()), Vec::new());
        records::read(log, log.start(), end, READ_BYTES, |batch| batches.push(Stored::of(&batch)))?;
        self.unknown_below = if self.is_compacted { end } else { log.start() };
        (self.batches, self.end, self.told, self.awaits_new_start) =
            (batches, end, Default::default(), false);
        self.latest.clear();
        self.outcomes = Outcomes::default();
        Ok(())
    }

    /// Takes what a leader has newly committed.
    pub fn extend(&mut self, log: &Log) -> Result<()> {
        records::read(log, self.end, log.committed(), READ_BYTES, |batch| {
            let BatchHeader { base_offset, producer, record_count, .. } = batch.header;
            if self.is_compacted && batch.header.leader_epoch < self.binding_from {
                // It is older than the new start, so each replica may have compacted it in its own way.
                self.unknown_below = batch.header.end_offset();
            } else {
                assert_eq!(base_offset, self.end, "a committed batch does not follow the one before");
            }
            if let Some((due, may_skip)) = self.sequences.get_mut(&producer.id) {
                let in_order = producer.first_sequence == *due || *may_skip && producer.first_sequence > *due;
                assert!(in_order, "{producer:?} was committed at {base_offset}, where {due} was due");
                *due = producer.first_sequence + record_count;
            }
            let stored = Stored::of(&batch);
            for (at, key) in self.outcomes.take(&batch, &stored).into_iter().filter(|_| self.is_compacted) {
                let latest = self.latest.entry(key).or_insert(at);
                *latest = at.max(*latest);
            }
            self.end = batch.header.end_offset();
            self.batches.push(stored);
        })
    }

    pub fn note_told(&mut self, epoch: LeaderEpoch, end: Offset) {
        if epoch >= self.told.0 {
            assert!(end >= self.told.1, "the end offset fell from {} to {end} in epoch {epoch}", self.told.1);
            self.told = (epoch, end);
        }
    }

    fn from(&self, offset: Offset) -> &[Stored] {
        &self.batches[self.batches.partition_point(|batch| batch.header.end_offset() <= offset)..]
    }

    pub fn check_acknowledged(&self, sent: &BatchHeader, end: Offset) {
        let found = self.from(end + -1).first().map(|batch| (batch.header.end_offset(), batch.header.crc));
        let holds = end <= self.unknown_below || found == Some((end, sent.crc));
        assert!(holds, "{:?} was acknowledged as ending at {end}, but is not committed there", sent.producer);
    }

    /// Reads a range of a log, which must be the committed records but for those that it may have dropped.
    pub fn compare(&self, log: &Log, from: Offset, below: Offset, who: usize) -> Result<()> {
        assert!(
            log.start() <= self.deleted_below,
            "n{who} starts at {}, and nobody deleted that",
            log.start()
        );
        let mut next = from.max(log.start()).max(self.unknown_below);
        records::read(log, next, below, READ_BYTES, |batch| {
            self.check_dropped(next..batch.header.base_offset, &[], who);
            self.compare_batch(&batch, who);
            next = batch.header.end_offset();
        })?;
        self.check_dropped(next..below, &[], who);
        Ok(())
    }

    fn compare_batch(&self, batch: &Batch<'_>, who: usize) {
        let identity = |it: &BatchHeader| (it.base_offset, it.end_offset(), it.leader_epoch, it.producer);
        let (header, base) = (&batch.header, batch.header.base_offset);
        let committed = self.from(base).first().unwrap_or_else(|| panic!("n{who} has {base} as committed"));
        if header.record_count > 0 {
            assert_eq!(identity(header), identity(&committed.header), "n{who} has another batch at {base}");
        }
        if header.crc != committed.header.crc || !batch.checksum_holds() {
            let kept = Stored::of(batch).records;
            assert!(
                kept.iter().all(|it| committed.records.contains(it)),
                "n{who} has other records at {base}"
            );
            let kept: Vec<_> = kept.into_iter().map(|(offset, _)| offset).collect();
            self.check_dropped(base..header.end_offset(), &kept, who);
        }
    }

    fn check_dropped(&self, range: std::ops::Range<Offset>, kept: &[Offset], who: usize) {
        if range.is_empty() {
            return;
        }
        let batches = self.from(range.start).iter().take_while(|batch| batch.header.base_offset < range.end);
        let batches = batches.filter(|batch| !(self.is_compacted && self.outcomes.may_hide(&batch.header)));
        for (offset, record) in batches.flat_map(|batch| &batch.records) {
            let replaced = record.key.as_ref().and_then(|key| self.latest.get(key)) > Some(offset);
            let may_go =
                *offset < self.deleted_below || self.is_compacted && (replaced || record.value.is_none());
            assert!(may_go || kept.contains(offset) || !range.contains(offset), "n{who} has lost {offset}");
        }
    }

    /// A replica that has all of the log must not have kept a record and dropped the tombstone that followed it.
    pub fn check_tombstones(&self, log: &Log, who: usize) -> Result<()> {
        let mut last_seen = BTreeMap::new();
        records::read(log, log.start().max(self.unknown_below), self.end, READ_BYTES, |batch| {
            if self.outcomes.is_visible(&batch.header) == Some(true) {
                last_seen
                    .extend(Stored::of(&batch).records.into_iter().map(|(at, it)| (it.key, (at, it.value))));
            }
        })?;
        let latest: BTreeSet<_> = self.latest.values().collect();
        for (offset, value) in last_seen.values().filter(|_| self.is_compacted) {
            assert!(
                latest.contains(offset) || value.is_none(),
                "n{who} ends with {offset}, which was deleted"
            );
        }
        Ok(())
    }
}
