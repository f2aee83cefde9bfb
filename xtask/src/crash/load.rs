//! A load on a cluster that goes on through faults, and the check of what it was promised.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::records::RecordBatchDecoder;
use xtask::clock::now_ms;
use xtask::process::wait_for;

use super::ledger::{Scan, Violation};
use super::link::{PATIENCE, accepted, is_retriable};
use super::record::{Stamp, batch};
use super::roaming::Nodes;
use super::workload::{Ledgers, TOPIC};

/// One for each node of three to lead.
pub const PARTITIONS: i32 = 3;
const RECORDS_PER_BATCH: i32 = 20;
const PAUSE: Duration = Duration::from_millis(20);

/// An idempotent writer with `acks=all`, and all that it has been promised.
#[derive(Default)]
pub struct Load {
    ledgers: Ledgers,
    pub acknowledged: AtomicU64,
    pub is_over: AtomicBool,
}

impl Load {
    pub fn write(&self, nodes: &Nodes, partition: i32) -> Result<()> {
        let (id, mut first) = (nodes.producer_id()?, 0);
        while !self.is_over.load(Ordering::Relaxed) {
            thread::sleep(PAUSE);
            let sequences = first..first + RECORDS_PER_BATCH;
            let answer = nodes.offer(TOPIC, partition, batch(0, sequences.clone(), Some(id), now_ms())?)?;
            let Some((code, base)) = answer.filter(|(code, _)| !is_retriable(*code)) else { continue };
            accepted(code, "a write, and for good")?;
            let mut ledger = self.ledgers.of(partition as usize);
            for (offset, sequence) in (base..).zip(sequences.clone()) {
                ledger.promise(offset, Stamp { writer: 0, sequence })?;
            }
            self.acknowledged.fetch_add(RECORDS_PER_BATCH as u64, Ordering::Relaxed);
            first = sequences.end;
        }
        Ok(())
    }

    /// Waits until every partition has taken more.
    pub fn await_progress(&self, batches: i32) -> Result<()> {
        let end = |partition: i32| self.ledgers.of(partition as usize).end();
        let wanted: Vec<_> =
            (0..PARTITIONS).map(|it| end(it) + i64::from(batches * RECORDS_PER_BATCH)).collect();
        let has_moved = || (0..).zip(&wanted).all(|(partition, wanted)| end(partition) >= *wanted);
        wait_for("writes to be acknowledged", PATIENCE, || Ok(has_moved().then_some(())))
    }

    /// Reads every partition from its start, up to what has been acknowledged.
    pub fn check(&self, nodes: &Nodes) -> Result<()> {
        for partition in 0..PARTITIONS {
            let (mut scan, end) = (Scan::default(), self.ledgers.of(partition as usize).end());
            while scan.next < end {
                let what = format!("offset {} of partition {partition}", scan.next);
                let attempt = || {
                    let answer = nodes.try_fetch(TOPIC, partition, scan.next)?;
                    Ok(answer.filter(|(code, it)| {
                        *code != 0 || it.records.as_ref().is_some_and(|it| !it.is_empty())
                    }))
                };
                let answer = nodes.insist(&what, attempt).map_err(|error| Violation(format!("{error:#}")))?;
                self.see(partition, &mut scan, answer)?;
            }
        }
        Ok(())
    }

    /// Reads a partition until a fetch is refused. What comes before that must be sound.
    pub fn read_up_to_damage(&self, nodes: &Nodes, partition: i32) -> Result<i64> {
        let (mut scan, end) = (Scan::default(), self.ledgers.of(partition as usize).end());
        while scan.next < end {
            let (code, answer) =
                nodes.try_fetch(TOPIC, partition, scan.next)?.context("the broker is down")?;
            if code == ResponseError::KafkaStorageError.code() {
                ensure!(
                    answer.records.is_none_or(|records| records.is_empty()),
                    "an error came with records"
                );
                return Ok(scan.next);
            }
            accepted(code, "a fetch")?;
            self.see(partition, &mut scan, answer)?;
        }
        Err(anyhow!("all of partition {partition} was served, although it is damaged"))
    }

    fn see(&self, partition: i32, scan: &mut Scan, answer: PartitionData) -> Result<()> {
        let batches = RecordBatchDecoder::decode_all(&mut answer.records.unwrap_or_default())
            .map_err(|error| Violation(format!("partition {partition} serves a damaged batch: {error}")))?;
        let mut ledger = self.ledgers.of(partition as usize);
        for record in batches.into_iter().flat_map(|batch| batch.records) {
            scan.see(record.offset, &record.value.unwrap_or_default(), &mut ledger)?;
        }
        Ok(())
    }
}
