//! The store's slow work, with quick steps slipping in wherever it has let go of a log's lock.

use std::cell::RefCell;
use std::collections::BTreeSet;

use tidelog_storage::{CompactionPolicy, Cut, Log, Result, SharedLog, Store};
use tidelog_wire::Offset;

use super::model::TOMBSTONE_RETENTION_MS;
use super::{Node, Partition};
use crate::records;
use crate::run::note;

#[derive(Clone, Copy)]
struct Busy<'a, 'n> {
    node: &'a RefCell<&'n mut Node>,
    index: usize,
}

impl Busy<'_, '_> {
    fn let_others_in(&self) {
        let mut node = self.node.borrow_mut();
        if node.rng.u8(..4) == 0
            && let Err(error) = node.quick_step()
        {
            assert!(node.disk.has_halted(), "a sound disk gave an error: {error}");
        }
    }
}

impl SharedLog for Busy<'_, '_> {
    fn with<T>(&self, action: impl FnOnce(&mut Log) -> T) -> Option<T> {
        self.let_others_in();
        self.node.borrow().partitions[self.index].log.with(action)
    }
}

impl Node {
    fn busy<T>(&mut self, work: impl FnOnce(&Store, &[Busy<'_, '_>]) -> T) -> T {
        let (store, count) = (self.store.clone(), self.partitions.len());
        let node = RefCell::new(self);
        work(&store, &(0..count).map(|index| Busy { node: &node, index }).collect::<Vec<_>>())
    }

    fn range(&self, index: usize) -> (Offset, Offset) {
        (self.partitions[index].model.start, self.partitions[index].model.end())
    }

    fn ranges(&self) -> Vec<(Offset, Offset)> {
        (0..self.partitions.len()).map(|index| self.range(index)).collect()
    }

    pub(super) fn sync(&mut self) -> Result<()> {
        let (before, durable) = (self.ranges(), self.rng.usize(..=self.partitions.len()));
        let threshold = [0, 300, u64::MAX][self.rng.usize(..3)];
        note!(self, "sync the first {durable} logs, through the journal under {threshold} bytes");
        self.busy(|store, logs| store.sync(&logs[..durable], &logs[durable..], threshold))?;
        for (index, (Partition { log, model, .. }, (_, end))) in
            self.partitions.iter_mut().zip(before).enumerate()
        {
            model.synced = model.synced.max(log.get_mut().synced());
            assert!(index >= durable || model.synced >= end, "a sync left out what was there before it");
            model.arrivals.from_kill = end;
            note!(self, "log {index} is synced up to {}", model.synced);
        }
        Ok(())
    }

    pub(super) fn checkpoint(&mut self, index: usize) -> Result<()> {
        note!(self, "checkpoint log {index}");
        let (start, end) = self.range(index);
        self.busy(|store, logs| store.checkpoint(&logs[index..=index]))?;
        self.partitions[index].model.note_saved(start, end);
        Ok(())
    }

    pub(super) fn checkpoint_all(&mut self) -> Result<()> {
        note!(self, "checkpoint all logs");
        let before = self.ranges();
        self.busy(|store, logs| store.checkpoint_all(|| logs.to_vec()))?;
        for (partition, (start, end)) in self.partitions.iter_mut().zip(before) {
            partition.model.note_saved(start, end);
        }
        Ok(())
    }

    fn bases(&self, index: usize) -> Result<BTreeSet<Offset>> {
        let (log, mut bases) = (self.partitions[index].log.lock(), BTreeSet::new());
        records::read(&log, log.start(), log.end(), 1 << 20, |it| _ = bases.insert(it.header.base_offset))?;
        Ok(bases)
    }

    pub(super) fn compact(&mut self, index: usize) -> Result<()> {
        let model = &mut self.partitions[index].model;
        if !model.is_compacted {
            return Ok(());
        }
        let everywhere = model.boundary(Offset(0), &mut self.rng);
        model.compacted_everywhere = model.compacted_everywhere.max(everywhere);
        let policy = CompactionPolicy {
            min_dirty_ratio: self.rng.f64() / 3.0,
            min_lag_ms: 0,
            max_lag_ms: if self.rng.bool() { 5000 } else { i64::MAX },
            tombstone_retention_ms: TOMBSTONE_RETENTION_MS,
            segment_bytes: self.roll.bytes,
            key_map_bytes: self.rng.usize(100..1500),
        };
        let (before, now_ms, gives_up) = (self.bases(index)?, self.wall_ms(), self.rng.u8(..10) == 0);
        note!(self, "compact log {index}, with tombstones kept from {everywhere}");
        let compacted = self.busy(|store, logs| {
            let log = logs[index];
            store.compact(&log, policy, everywhere, now_ms, || gives_up)
        })?;
        if compacted {
            let after = self.bases(index)?;
            let log = self.partitions[index].log.get_mut();
            note!(self, "log {index} is compacted below {}", log.compacted());
            for last in log.producers().iter().filter_map(|producer| producer.last_batch()) {
                let dropped = before.contains(&last.base) && !after.contains(&last.base);
                assert!(!dropped || last.end <= log.start(), "a producer's last batch, {last:?}, is gone");
            }
        }
        Ok(())
    }

    /// Drops records that are not committed, as a follower does. Nothing else may touch the log meanwhile.
    pub(super) fn cut(&mut self, index: usize) -> Result<()> {
        let Partition { log, model, producers, .. } = &mut self.partitions[index];
        let from = model.boundary(model.committed, &mut self.rng);
        note!(self, "cut log {index} from {from}");
        model.forget_all_but_last_five();
        for id in producers {
            // No real producer has so many batches in flight.
            if model.of_producer(*id).any(|batch| batch.forgotten && batch.place.base >= from) {
                self.last_producer.0 += 1;
                *id = self.last_producer;
            }
        }
        model.cutting_to = Some(from);
        self.store.cut(log, Cut::From(from))?;
        model.cutting_to = None;
        model.shorten(from);
        Ok(())
    }
}
