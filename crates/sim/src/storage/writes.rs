//! The changes that need only a log's lock.

use tidelog_storage::{Result, RetentionPolicy};
use tidelog_wire::Offset;
use tidelog_wire::batch::{OwnedBatch, Sequenced};
use tidelog_wire::compression::Codec;

use super::model::Written;
use super::{Node, Partition};
use crate::records::{self, Record};
use crate::run::note;

impl Node {
    fn new_batch(&mut self, producer: Sequenced) -> (OwnedBatch, Vec<Record>) {
        let (now_ms, rng) = (self.wall_ms(), &mut self.rng);
        let records = (0..rng.u8(1..=4)).map(|_| Record {
            timestamp: now_ms + rng.i64(-5000..5000),
            key: Some(vec![rng.u8(..12)]),
            value: (rng.u8(..6) > 0).then(|| vec![rng.u8(..); rng.usize(..self.max_value_bytes)]),
        });
        let records: Vec<_> = records.collect();
        let codec = Codec::ALL.get(rng.usize(..40)).copied().unwrap_or_default();
        (records::encode(&records, codec, producer), records)
    }

    pub(super) fn append(&mut self, index: usize) -> Result<()> {
        let Partition { model, producers, .. } = &self.partitions[index];
        let mut producer =
            producers.get(self.rng.usize(..3)).map_or(Sequenced::NONE, |id| model.next_of(*id));
        let (mut batches, mut contents) = (Vec::new(), Vec::new());
        for _ in 0..self.rng.u8(1..=3) {
            let (batch, records) = self.new_batch(producer);
            producer.first_sequence += if batch.header.is_idempotent() { records.len() as i32 } else { 0 };
            batches.push(batch);
            contents.push(records);
        }

        let (at_ms, epoch) = (self.wall_ms(), self.epoch);
        let Partition { log, model, .. } = &mut self.partitions[index];
        loop {
            let outcomes = log.get_mut().append(&batches, epoch, self.roll, at_ms)?;
            let taken = batches.drain(..outcomes.len()).zip(contents.drain(..outcomes.len()));
            for (outcome, (sent, records)) in outcomes.into_iter().zip(taken) {
                let place = outcome.expect("a batch in sequence is accepted");
                note!(self, "log {index} takes {}..{} from {}", place.base, place.end, producer.id);
                assert_eq!((place.base, place.end), (model.end(), model.end() + records.len() as i64));
                let (arrival_kept, forgotten) = (true, false);
                model.batches.push(Written { sent, records, place, epoch, at_ms, arrival_kept, forgotten });
            }
            if batches.is_empty() {
                return Ok(());
            }
            self.store.add_segment(log)?;
        }
    }

    /// Sends each producer's last five batches again.
    pub(super) fn retry(&mut self, index: usize) -> Result<()> {
        let now_ms = self.wall_ms();
        let Partition { log, model, producers, .. } = &mut self.partitions[index];
        let last_five = producers.iter().flat_map(|id| model.of_producer(*id).take(5));
        for Written { sent, place, .. } in last_five.filter(|batch| !batch.forgotten) {
            let outcomes = log.get_mut().append(std::slice::from_ref(sent), self.epoch, self.roll, now_ms)?;
            let told = outcomes.into_iter().next().map(|outcome| outcome.map(|it| (it.base, it.end)));
            assert_eq!(told, Some(Ok((place.base, place.end))), "a retry gets its original's place");
        }
        Ok(())
    }

    pub(super) fn commit(&mut self, index: usize) {
        let Partition { log, model, .. } = &mut self.partitions[index];
        model.committed = model.boundary(model.committed, &mut self.rng);
        note!(self, "log {index} commits up to {}", model.committed);
        log.get_mut().commit(model.committed);
    }

    pub(super) fn delete_records(&mut self, index: usize) {
        let Partition { log, model, .. } = &mut self.partitions[index];
        let start = Offset(self.rng.i64(0..=log.get_mut().committed().0));
        note!(self, "log {index} deletes below {start}");
        assert_eq!(log.get_mut().advance_start(start), start > model.start);
        model.start = model.start.max(start);
    }

    pub(super) fn enforce_retention(&mut self, index: usize) {
        let (now_ms, by_time) = (self.wall_ms(), self.rng.bool());
        let (ms, bytes) = (self.rng.i64(0..20_000), self.rng.u64(..4 * self.roll.bytes));
        let Partition { log, model, .. } = &mut self.partitions[index];
        let (log, policy) = (
            log.get_mut(),
            RetentionPolicy { ms: by_time.then_some(ms), bytes: (!by_time).then_some(bytes) },
        );
        let was_all_committed = log.committed() == log.end();
        let dropped_any =
            log.retention_start(policy, now_ms, &[]).is_some_and(|start| log.advance_start(start));
        note!(self, "log {index} keeps {policy:?}, and starts at {}", log.start());

        assert!(log.start() <= model.committed, "retention dropped what was not committed");
        if !by_time {
            assert!(!dropped_any || log.size_bytes() >= bytes, "retention left too little");
            assert!(!was_all_committed || log.size_bytes() <= bytes + self.roll.bytes, "too much is left");
        } else if !model.is_compacted {
            let is_old = |batch: &Written| now_ms - batch.place.max_timestamp > ms;
            let mut dropped =
                model.batches.iter().filter(|it| (model.start..log.start()).contains(&it.place.base));
            assert!(dropped.all(is_old), "retention dropped a record that is too young");
            let all_is_due = was_all_committed && model.batches.iter().all(is_old);
            assert!(!all_is_due || log.start() == log.end(), "retention kept what is too old");
        }
        model.start = log.start();
    }
}
