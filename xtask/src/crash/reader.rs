//! A consumer that holds every record it is served against the ledgers.

use anyhow::{Context, Result, ensure};
use bytes::Buf;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use kafka_protocol::records::RecordBatchDecoder;

use super::ledger::{Scan, Violation};
use super::link::{Link, accepted, text};
use super::workload::{Ledgers, PARTITIONS, TOPIC};

/// A batch's base offset and length, which the length does not count.
const PREFIX_BYTES: usize = 12;
/// Fetches in a row that may bring nothing before what is missing counts as lost.
const EMPTY_FETCHES: u32 = 20;

#[derive(Clone, Default)]
pub struct Reader {
    scans: [Scan; PARTITIONS],
}

impl Reader {
    /// Reads until the connection breaks.
    pub fn follow(&mut self, link: &mut Link, ledgers: &Ledgers) -> Result<()> {
        loop {
            self.fetch(link, ledgers, 100)?;
        }
    }

    /// Reads all that there is, which must be all that was promised.
    pub fn catch_up(&mut self, link: &mut Link, ledgers: &Ledgers) -> Result<()> {
        let mut empty = 0;
        loop {
            if self.fetch(link, ledgers, if empty == 0 { 0 } else { 100 })? {
                continue;
            }
            let ends = (0..PARTITIONS).map(|index| (index, self.scans[index].next, ledgers.of(index).end()));
            let Some((partition, end, promised)) = ends.into_iter().find(|(_, end, promised)| end < promised)
            else {
                return Ok(());
            };
            empty += 1;
            let lost = || Violation(format!("partition {partition} lost offsets {end} to {}", promised - 1));
            ensure!(empty < EMPTY_FETCHES, lost());
        }
    }

    /// Returns whether any record came.
    fn fetch(&mut self, link: &mut Link, ledgers: &Ledgers, wait_ms: i32) -> Result<bool> {
        let wanted = (0..).zip(&self.scans).map(|(index, scan)| {
            let partition = FetchPartition::default().with_partition(index);
            partition.with_fetch_offset(scan.next).with_partition_max_bytes(256 << 10)
        });
        let topic = FetchTopic::default().with_topic(text(TOPIC)).with_partitions(wanted.collect());
        let request =
            FetchRequest::default().with_max_wait_ms(wait_ms).with_min_bytes(1).with_topics(vec![topic]);
        let reply = link.call_until_served(&request, first_error)?;

        let mut any = false;
        for answer in reply.responses.into_iter().flat_map(|topic| topic.partitions) {
            let partition = answer.partition_index as usize;
            let scan = &mut self.scans[partition];
            let lost = || Violation(format!("partition {partition} no longer reaches offset {}", scan.next));
            ensure!(answer.error_code != ResponseError::OffsetOutOfRange.code(), lost());
            accepted(answer.error_code, format_args!("a fetch of partition {partition}"))?;

            let mut bytes = answer.records.unwrap_or_default();
            // A fetch may end in a part of a batch.
            while bytes.len() >= PREFIX_BYTES
                && bytes.len() >= PREFIX_BYTES + (&bytes[8..]).get_u32() as usize
            {
                let batch = RecordBatchDecoder::decode(&mut bytes).map_err(|error| {
                    Violation(format!("partition {partition} serves a damaged batch: {error}"))
                })?;
                let mut ledger = ledgers.of(partition);
                for record in batch.records {
                    let value = record.value.unwrap_or_default();
                    scan.see(record.offset, &value, &mut ledger)
                        .with_context(|| format!("partition {partition}"))?;
                    any = true;
                }
            }
        }
        Ok(any)
    }
}

fn first_error(reply: &FetchResponse) -> i16 {
    let codes = reply.responses.iter().flat_map(|topic| &topic.partitions).map(|answer| answer.error_code);
    codes.chain([reply.error_code]).find(|&code| code != 0).unwrap_or(0)
}
