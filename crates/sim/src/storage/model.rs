//! What one log should hold, kept in the plainest way, and the comparison with what it does hold.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use tidelog_storage::{Appended, Found, Log};
use tidelog_wire::batch::{OwnedBatch, Sequenced};
use tidelog_wire::{LeaderEpoch, Offset, ProducerId};

use crate::records::{self, Record, Stored};

pub const TOMBSTONE_RETENTION_MS: i64 = 3000;

pub struct Written {
    pub sent: OwnedBatch,
    pub records: Vec<Record>,
    pub place: Appended,
    pub epoch: LeaderEpoch,
    pub at_ms: i64,
    /// No crash can have taken its arrival time.
    pub arrival_kept: bool,
    /// It was not among its producer's last five when the log was cut.
    pub forgotten: bool,
}

/// An offset up to which something survives each kind of crash.
#[derive(Clone, Copy, Default)]
pub struct Safe {
    pub from_kill: Offset,
    pub from_power_cut: Offset,
}

#[derive(Default)]
pub struct Model {
    pub batches: Vec<Written>,
    pub start: Offset,
    pub saved_start: Offset,
    pub committed: Offset,
    pub synced: Offset,
    /// Where a cut that did not return may have left the end.
    pub cutting_to: Option<Offset>,
    pub arrivals: Safe,
    pub is_compacted: bool,
    /// The furthest that compaction was told every replica had got.
    pub compacted_everywhere: Offset,
}

impl Model {
    pub fn end(&self) -> Offset {
        self.batches.last().map_or(Offset(0), |last| last.place.end)
    }

    /// Any batch boundary from `from` on.
    pub fn boundary(&self, from: Offset, rng: &mut Rng) -> Offset {
        let later = &self.batches[self.batches.partition_point(|batch| batch.place.base < from)..];
        later.get(rng.usize(..=later.len())).map_or(self.end(), |batch| batch.place.base)
    }

    /// Newest first.
    pub fn of_producer(&self, id: ProducerId) -> impl Iterator<Item = &Written> {
        self.batches.iter().rev().filter(move |batch| batch.sent.header.producer.id == id)
    }

    pub fn next_of(&self, id: ProducerId) -> Sequenced {
        let after = |last: &Written| last.sent.header.producer.first_sequence + last.records.len() as i32;
        Sequenced { id, epoch: 0, first_sequence: self.of_producer(id).next().map_or(0, after) }
    }

    pub fn forget_all_but_last_five(&mut self) {
        let mut newer = BTreeMap::<_, usize>::new();
        for batch in self.batches.iter_mut().rev() {
            let count = newer.entry(batch.sent.header.producer.id).or_default();
            batch.forgotten |= *count >= 5;
            *count += 1;
        }
    }

    pub fn shorten(&mut self, end: Offset) {
        self.batches.retain(|batch| batch.place.base < end);
        assert_eq!(self.end(), end, "the log ends where no batch did");
        let Self { start, saved_start, committed, synced, arrivals, .. } = self;
        for mark in
            [start, saved_start, committed, synced, &mut arrivals.from_kill, &mut arrivals.from_power_cut]
        {
            *mark = end.min(*mark);
        }
    }

    /// Everything up to `end` was in a checkpoint, which had the log start at `start`.
    pub fn note_saved(&mut self, start: Offset, end: Offset) {
        self.saved_start = self.saved_start.max(start);
        self.synced = self.synced.max(end);
        self.arrivals.from_kill = self.arrivals.from_kill.max(end);
        self.arrivals.from_power_cut = self.arrivals.from_power_cut.max(end);
    }

    /// Checks that a recovered log has lost only what it might, and takes that loss on.
    pub fn recover(&mut self, log: &Log, lost_cache: bool) {
        let kept = if lost_cache { self.synced } else { self.end() };
        let cut = self.cutting_to.take().unwrap_or(self.end());
        let kept = kept.min(cut);
        assert!(log.end() >= kept, "the log ends at {}, but was safe up to {kept}", log.end());
        assert_eq!(log.synced(), log.end(), "a recovered log is durable");
        self.shorten(log.end());
        assert!((self.saved_start..=self.start).contains(&log.start()), "it starts at {}", log.start());
        assert!(log.committed() <= self.committed, "recovery committed up to {}", log.committed());
        self.start = log.start();

        let timed = if lost_cache { self.arrivals.from_power_cut } else { self.arrivals.from_kill };
        self.batches.iter_mut().for_each(|batch| batch.arrival_kept &= batch.place.end <= timed.min(cut));
        self.note_saved(log.start(), log.end());
    }

    fn holding(&self, offset: Offset) -> &Written {
        let place = self.batches.partition_point(|batch| batch.place.end <= offset);
        self.batches.get(place).unwrap_or_else(|| panic!("nothing was written at {offset}"))
    }

    pub fn check_batch(&self, Stored { header, records }: &Stored) {
        let written = self.holding(header.base_offset);
        assert_eq!(
            (header.base_offset, header.end_offset(), header.leader_epoch, header.producer),
            (written.place.base, written.place.end, written.epoch, written.sent.header.producer),
            "a batch has changed its range, epoch or producer"
        );
        for (offset, record) in records {
            let sent = &written.records[(*offset - header.base_offset) as usize];
            assert!(record == sent, "the record at {offset} has changed");
        }
    }

    /// Reads the whole log, and compares it and its lookups with the model.
    pub fn check(&self, log: &Log, now_ms: i64, rng: &mut Rng) {
        assert_eq!((log.start(), log.end()), (self.start, self.end()), "the log's range");
        let (mut found, mut next) = (BTreeMap::new(), Offset(0));
        records::read(log, log.start(), log.end(), 1 << rng.u8(..18), |batch| {
            assert!(batch.header.base_offset >= next, "batches overlap at {next}");
            next = batch.header.end_offset();
            let stored = Stored::of(&batch);
            self.check_batch(&stored);
            found.extend(stored.records.into_iter().filter(|(offset, _)| *offset >= self.start));
        })
        .expect("the log can be read");
        assert!(next == log.end() || log.start() == log.end(), "readers cannot get past {next}");
        self.check_absences(&found, now_ms);

        let mut keys = BTreeSet::new();
        for (offset, record) in found.range(..log.compacted()) {
            assert!(keys.insert(&record.key), "the record at {offset} should have replaced an earlier one");
        }
        self.check_times(log, &found, rng);
    }

    fn check_absences(&self, found: &BTreeMap<Offset, Record>, now_ms: i64) {
        let (mut replaced, mut deleted) = (BTreeSet::new(), BTreeSet::new());
        for batch in self.batches.iter().rev() {
            for (place, record) in batch.records.iter().enumerate().rev() {
                let (offset, key) = (batch.place.base + place as i64, &record.key);
                if found.contains_key(&offset) {
                    assert!(!deleted.contains(key), "the record at {offset} has outlived its tombstone");
                } else if offset >= self.start {
                    let expired = record.value.is_none()
                        && offset < self.compacted_everywhere
                        && now_ms - batch.at_ms >= TOMBSTONE_RETENTION_MS;
                    assert!(self.is_compacted && (expired || replaced.contains(key)), "{offset} is lost");
                    deleted.insert(key);
                }
                if offset < self.committed {
                    replaced.insert(key);
                }
            }
        }
    }

    fn check_times(&self, log: &Log, found: &BTreeMap<Offset, Record>, rng: &mut Rng) {
        let below = self.boundary(self.start, rng);
        let search = log.time_search(below);
        let readable = found.range(..below).map(|(&offset, record)| Found {
            offset,
            timestamp: record.timestamp,
            epoch: self.holding(offset).epoch,
        });
        let readable: Vec<_> = readable.collect();
        let latest = readable.iter().rev().max_by_key(|record| record.timestamp).copied();
        assert_eq!(search.latest().expect("the log can be read"), latest, "the largest time below {below}");

        for _ in 0..4 {
            let Some(sample) = rng.choice(&readable) else { return };
            let time = sample.timestamp + rng.i64(-1..=1);
            let first = readable.iter().find(|record| record.timestamp >= time).copied();
            assert_eq!(search.first_at_or_after(time).expect("the log can be read"), first, "at {time}");

            let Written { at_ms, arrival_kept, .. } = *self.holding(sample.offset);
            let told = search.arrival_ms(sample.offset).expect("the log can be read");
            assert!(
                told.is_some_and(|told| !arrival_kept || (told..told + 1000).contains(&at_ms)),
                "{} arrived at {at_ms}, not at {told:?}",
                sample.offset
            );
        }
    }
}
