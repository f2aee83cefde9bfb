//! Reads records.

use std::collections::HashSet;
use std::ops::{ControlFlow, Range};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use tidelog_wire::batch::{Batch, Record};
use tidelog_wire::{Offset, ProducerId};

use crate::client::milliseconds;
use crate::error::check;
use crate::partition::nest;
use crate::routing::Share;
use crate::{Address, Client, Error, PerPartition, Result, TopicPartition};

const PARTITION_BYTES: i32 = 1 << 20;
const REPLY_BYTES: i32 = 16 << 20;
/// A look at one record of each partition starts with this much, and ends when it has cost that much.
const FIRST_PEEK_BYTES: i32 = 4 << 10;
const PEEK_BUDGET_BYTES: usize = 256 << 20;

/// What one fetch brought from one partition.
#[derive(Debug)]
pub struct Fetched {
    partition: TopicPartition,
    from: Offset,
    batches: Bytes,
    /// Where each aborted transaction among the batches starts, in order.
    aborted: Vec<(Offset, ProducerId)>,
}

impl Fetched {
    /// Shows `visit` each record, until it breaks. Returns the offset to fetch next, which is that of
    /// the record at which it broke.
    pub fn read(&self, mut visit: impl FnMut(&Record<'_>) -> ControlFlow<()>) -> Result<Offset> {
        let mut next = self.from;
        let mut scratch = Vec::new();
        let mut aborts = self.aborted.iter().peekable();
        let mut aborting = HashSet::new();
        for batch in Batch::all(&self.batches) {
            let batch = batch.map_err(|error| self.damaged(next, error))?;
            if !batch.checksum_holds() {
                return Err(self.damaged(next, "it does not match its checksum"));
            }
            let header = batch.header;
            while let Some((_, producer)) = aborts.next_if(|(first, _)| *first < header.end_offset()) {
                aborting.insert(*producer);
            }
            if header.is_control() {
                // A producer has one transaction open at a time, and this marker ends it.
                aborting.remove(&header.producer.id);
            } else if !(header.is_transactional() && aborting.contains(&header.producer.id)) {
                for record in batch.records(&mut scratch).map_err(|error| self.damaged(next, error))? {
                    let record = record.map_err(|error| self.damaged(next, error))?;
                    // A fetch returns the whole batch around the offset that it asked for.
                    if record.offset >= next && visit(&record).is_break() {
                        return Ok(record.offset);
                    }
                }
            }
            next = next.max(header.end_offset());
        }
        Ok(next)
    }

    fn damaged(&self, offset: Offset, reason: impl ToString) -> Error {
        Error::DamagedBatch {
            partition: self.partition.clone(),
            offset: offset.0,
            reason: reason.to_string(),
        }
    }
}

impl Client {
    /// Reads on from each position. A leader with nothing to give waits for up to `wait`.
    pub async fn fetch(
        &self,
        positions: PerPartition<Offset>,
        wait: Duration,
    ) -> PerPartition<Result<Fetched>> {
        self.ask_leaders(positions, |leader, share| self.fetch_from(leader, share, wait, PARTITION_BYTES))
            .await
    }

    /// The timestamp of the first record in each range. One that cannot be had cheaply is left out.
    pub async fn first_times(&self, mut ranges: PerPartition<Range<Offset>>) -> PerPartition<i64> {
        let (mut times, mut bytes_each, mut spent) = (PerPartition::new(), FIRST_PEEK_BYTES, 0);
        ranges.retain(|_, range| !range.is_empty());
        while !ranges.is_empty() && spent < PEEK_BUDGET_BYTES {
            let positions =
                ranges.iter().map(|(partition, range)| (partition.clone(), range.start)).collect();
            let peek = |leader, share| self.fetch_from(leader, share, Duration::ZERO, bytes_each);
            let (mut received, mut advanced) = (0, false);
            for (partition, outcome) in self.ask_leaders(positions, peek).await {
                let (Some(range), Ok(fetched)) = (ranges.remove(&partition), outcome) else { continue };
                received += fetched.batches.len();
                let mut time = None;
                let next = fetched.read(|record| {
                    time = Some(record.timestamp);
                    ControlFlow::Break(())
                });
                let Ok(next) = next else { continue };
                advanced |= time.is_some() || next > range.start;
                match time {
                    Some(time) => times.extend((time >= 0).then_some((partition, time))),
                    None => ranges.extend((next < range.end).then_some((partition, next..range.end))),
                }
            }
            spent += received;
            if !advanced {
                break;
            }
            // A reply with room to spare shows that the batches which it left out are larger than this.
            if received < REPLY_BYTES as usize / 2 {
                bytes_each = (bytes_each * 4).min(REPLY_BYTES);
            }
        }
        times
    }

    async fn fetch_from(
        &self,
        leader: Address,
        mut share: Share<Offset>,
        wait: Duration,
        bytes_each: i32,
    ) -> Result<Share<Result<Fetched>>> {
        // A reply fills up in the order of the request, so a fixed order could starve the last partitions.
        fastrand::shuffle(&mut share);
        let positions: PerPartition<Offset> = share.iter().cloned().collect();
        let topics = nest(
            share,
            |index, offset| {
                FetchPartition::default()
                    .with_partition(index)
                    .with_fetch_offset(offset.0)
                    .with_partition_max_bytes(bytes_each)
            },
            |name, partitions| FetchTopic::default().with_topic(name).with_partitions(partitions),
        );
        let request = FetchRequest::default()
            .with_max_wait_ms(milliseconds(wait))
            .with_min_bytes(1)
            .with_max_bytes(REPLY_BYTES)
            .with_isolation_level(self.read_committed.into())
            .with_topics(topics);
        let reply = self.call_parked(&leader, &request, wait).await?;
        check(reply.error_code)?;

        // A broker that throttles answers with no partitions at all.
        let nothing = |(partition, from): (TopicPartition, Offset)| {
            (partition.clone(), Ok(Fetched { partition, from, batches: Bytes::new(), aborted: Vec::new() }))
        };
        let mut answers: PerPartition<Result<Fetched>> = positions.into_iter().map(nothing).collect();
        for topic in reply.responses {
            for answer in topic.partitions {
                let partition = TopicPartition::new(&topic.topic, answer.partition_index);
                if let Err(error) = check(answer.error_code) {
                    answers.insert(partition, Err(error));
                } else if let Some(Ok(fetched)) = answers.get_mut(&partition) {
                    let aborted = answer.aborted_transactions.iter().flatten();
                    fetched.aborted =
                        aborted.map(|it| (Offset(it.first_offset), ProducerId(it.producer_id.0))).collect();
                    fetched.aborted.sort();
                    fetched.batches = answer.records.unwrap_or_default();
                }
            }
        }
        Ok(answers.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use tidelog_wire::batch::{BatchBuilder, BatchHeader, NewRecord, OwnedBatch, Sequenced};
    use tidelog_wire::compression::Codec;

    use super::*;

    const TRANSACTIONAL: i16 = 0x10;
    const MARKER: i16 = 0x30;

    fn batch(base: i64, records: usize, producer: i64, flags: i16) -> Vec<u8> {
        let mut builder = BatchBuilder::default();
        (0..records).for_each(|_| builder.push(NewRecord::default()));
        let plain = builder.finish(Codec::None, Sequenced { id: ProducerId(producer), ..Sequenced::NONE });
        let header = BatchHeader { base_offset: Offset(base), flags, codec: Codec::Lz4, ..plain.header };
        OwnedBatch::seal(header, &plain.body, None).to_vec()
    }

    fn read(from: i64, batches: &[Vec<u8>], aborted: &[(i64, i64)], limit: usize) -> Result<(Vec<i64>, i64)> {
        let fetched = Fetched {
            partition: TopicPartition::new("t", 0),
            from: Offset(from),
            batches: batches.concat().into(),
            aborted: aborted.iter().map(|&(first, producer)| (Offset(first), ProducerId(producer))).collect(),
        };
        let mut seen = Vec::new();
        let next = fetched.read(|record| {
            if seen.len() == limit {
                return ControlFlow::Break(());
            }
            seen.push(record.offset.0);
            ControlFlow::Continue(())
        })?;
        Ok((seen, next.0))
    }

    #[test]
    fn reading_starts_and_stops_inside_batches() {
        let batches = [batch(0, 3, -1, 0), batch(5, 3, -1, 0), batch(8, 3, -1, 0)[..70].to_vec()];
        assert_eq!(read(2, &batches, &[], 99).unwrap(), (vec![2, 5, 6, 7], 8));
        assert_eq!(read(2, &batches, &[], 2).unwrap(), (vec![2, 5], 6));
    }

    #[test]
    fn markers_and_aborted_records_are_passed_over() {
        let batches = [
            batch(0, 2, 7, TRANSACTIONAL),
            batch(2, 1, 8, TRANSACTIONAL),
            batch(3, 1, 7, MARKER),
            batch(4, 1, 7, TRANSACTIONAL),
            batch(5, 1, 7, MARKER),
        ];
        assert_eq!(read(0, &batches, &[(0, 7)], 99).unwrap(), (vec![2, 4], 6));
    }

    #[test]
    fn a_flipped_bit_is_an_error() {
        let mut damaged = batch(0, 1, -1, 0);
        damaged[30] ^= 1;
        assert!(matches!(read(0, &[damaged], &[], 99), Err(Error::DamagedBatch { .. })));
    }
}
