//! Where logs start and end, and which offset belongs to a time.

use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{DeleteRecordsRequest, ListOffsetsRequest};
use tidelog_wire::Offset;

use crate::error::check;
use crate::partition::nest;
use crate::routing::{Share, all};
use crate::{Address, Client, Error, PerPartition, Result, TopicPartition};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const NOT_A_REPLICA: i32 = -1;

/// A record's offset and timestamp.
type Found = Option<(Offset, i64)>;

/// A log's first offset, and the one that its next record will get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub start: Offset,
    pub end: Offset,
}

impl Bounds {
    pub fn clamp(self, offset: Offset) -> Offset {
        offset.min(self.end).max(self.start)
    }
}

impl Client {
    pub async fn bounds(&self, partitions: &[TopicPartition]) -> Result<PerPartition<Bounds>> {
        let starts = self.edges(partitions, EARLIEST).await?;
        let ends = self.edges(partitions, LATEST).await?;
        let pairs = starts.into_iter().zip(ends.into_values());
        Ok(pairs.map(|((partition, start), end)| (partition, Bounds { start, end })).collect())
    }

    pub async fn ends(&self, partitions: &[TopicPartition]) -> Result<PerPartition<Offset>> {
        self.edges(partitions, LATEST).await
    }

    /// Each partition's first record at or after the time, if it has one that late.
    pub async fn offsets_at(
        &self,
        partitions: &[TopicPartition],
        time_ms: i64,
    ) -> Result<PerPartition<Option<Offset>>> {
        let found = self.records_at(partitions, time_ms).await?.into_iter();
        Ok(found.map(|(partition, record)| (partition, record.map(|(offset, _)| offset))).collect())
    }

    /// The same, with each record's timestamp.
    pub async fn records_at(
        &self,
        partitions: &[TopicPartition],
        time_ms: i64,
    ) -> Result<PerPartition<Found>> {
        self.look_up(partitions, time_ms.max(0)).await
    }

    /// Deletes the records before each offset, and gives each log's new start.
    pub async fn delete_records(&self, before: PerPartition<Offset>) -> PerPartition<Result<Offset>> {
        self.ask_leaders(before, |leader, share| self.delete_records_on(leader, share)).await
    }

    async fn edges(&self, partitions: &[TopicPartition], edge: i64) -> Result<PerPartition<Offset>> {
        let found = self.look_up(partitions, edge).await?.into_iter();
        found
            .map(|(partition, offset)| match offset {
                Some((offset, _)) => Ok((partition, offset)),
                None => Err(Error::Omitted(format!("the offset of {partition}"))),
            })
            .collect()
    }

    async fn look_up(&self, partitions: &[TopicPartition], timestamp: i64) -> Result<PerPartition<Found>> {
        let work = partitions.iter().map(|partition| (partition.clone(), timestamp)).collect();
        all(self.ask_leaders(work, |leader, share| self.look_up_on(leader, share)).await)
    }

    async fn look_up_on(&self, leader: Address, share: Share<i64>) -> Result<Share<Result<Found>>> {
        let topics = nest(
            share,
            |index, timestamp| {
                ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp)
            },
            |name, partitions| ListOffsetsTopic::default().with_name(name).with_partitions(partitions),
        );
        let request = ListOffsetsRequest::default()
            .with_replica_id(NOT_A_REPLICA.into())
            .with_isolation_level(self.read_committed.into())
            .with_topics(topics);
        let mut answers = Vec::new();
        for topic in self.call(&leader, &request).await?.topics {
            for answer in topic.partitions {
                let offset = check(answer.error_code)
                    .map(|()| (answer.offset >= 0).then_some((Offset(answer.offset), answer.timestamp)));
                answers.push((TopicPartition::new(&topic.name, answer.partition_index), offset));
            }
        }
        Ok(answers)
    }

    async fn delete_records_on(
        &self,
        leader: Address,
        share: Share<Offset>,
    ) -> Result<Share<Result<Offset>>> {
        let topics = nest(
            share,
            |index, offset| {
                DeleteRecordsPartition::default().with_partition_index(index).with_offset(offset.0)
            },
            |name, partitions| DeleteRecordsTopic::default().with_name(name).with_partitions(partitions),
        );
        let request =
            DeleteRecordsRequest::default().with_topics(topics).with_timeout_ms(self.broker_timeout_ms());
        let mut answers = Vec::new();
        for topic in self.call(&leader, &request).await?.topics {
            for answer in topic.partitions {
                let start = check(answer.error_code).map(|()| Offset(answer.low_watermark));
                answers.push((TopicPartition::new(&topic.name, answer.partition_index), start));
            }
        }
        Ok(answers)
    }
}
