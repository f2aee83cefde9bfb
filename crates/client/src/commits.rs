//! A group's committed offsets.

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{OffsetCommitRequest, OffsetDeleteRequest, OffsetFetchRequest};
use tidelog_wire::{LeaderEpoch, Offset};

use crate::error::{check, final_if_unknown};
use crate::groups::unknown_group;
use crate::partition::{nest, text};
use crate::{Client, Error, PerPartition, Result, TopicPartition};

/// The generation in which tools commit. Only a group with no members accepts it.
const NO_GENERATION: i32 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Commit {
    pub offset: Offset,
    pub leader_epoch: Option<LeaderEpoch>,
}

impl Client {
    /// Every commit of the group. One that does not exist has none.
    pub async fn commits(&self, group: &str) -> Result<PerPartition<Commit>> {
        self.fetch_commits(group, None).await
    }

    /// Where a member is to start its partitions. Tidelog takes this form for a member's question, and
    /// may answer with the group's start position where there is no commit.
    pub async fn starts(&self, group: &str, partitions: &[TopicPartition]) -> Result<PerPartition<Commit>> {
        let topics = nest(
            partitions.iter().map(|partition| (partition.clone(), ())),
            |index, ()| index,
            |name, indexes| {
                OffsetFetchRequestTopic::default().with_name(name).with_partition_indexes(indexes)
            },
        );
        self.fetch_commits(group, Some(topics)).await
    }

    async fn fetch_commits(
        &self,
        group: &str,
        topics: Option<Vec<OffsetFetchRequestTopic>>,
    ) -> Result<PerPartition<Commit>> {
        let request = OffsetFetchRequest::default().with_group_id(text(group)).with_topics(topics);
        self.retry(|| async {
            let reply = self.call_coordinator(group, &request).await?;
            check(reply.error_code)?;
            let mut commits = PerPartition::new();
            for topic in reply.topics {
                for answer in topic.partitions {
                    check(answer.error_code)?;
                    let epoch = answer.committed_leader_epoch;
                    let commit = Commit {
                        offset: Offset(answer.committed_offset),
                        leader_epoch: (epoch >= 0).then_some(LeaderEpoch(epoch)),
                    };
                    if commit.offset >= Offset(0) {
                        commits.insert(TopicPartition::new(&topic.name, answer.partition_index), commit);
                    }
                }
            }
            Ok(commits)
        })
        .await
    }

    /// Sets the offsets of a group that has no members, creating it if need be.
    pub async fn set_commits(&self, group: &str, offsets: &PerPartition<Offset>) -> Result<()> {
        self.commit_as(group, "", NO_GENERATION, offsets).await
    }

    pub(crate) async fn commit_as(
        &self,
        group: &str,
        member_id: &str,
        generation: i32,
        offsets: &PerPartition<Offset>,
    ) -> Result<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        let topics = nest(
            offsets.clone(),
            |index, offset| {
                OffsetCommitRequestPartition::default()
                    .with_partition_index(index)
                    .with_committed_offset(offset.0)
            },
            |name, partitions| {
                OffsetCommitRequestTopic::default().with_name(name).with_partitions(partitions)
            },
        );
        let request = OffsetCommitRequest::default()
            .with_group_id(text(group))
            .with_member_id(text(member_id))
            .with_generation_id_or_member_epoch(generation)
            .with_topics(topics);
        self.retry(|| async {
            let mut unconfirmed = offsets.clone();
            for topic in self.call_coordinator(group, &request).await?.topics {
                for answer in topic.partitions {
                    check(answer.error_code).map_err(final_if_unknown(&topic.name))?;
                    unconfirmed.remove(&TopicPartition::new(&topic.name, answer.partition_index));
                }
            }
            unconfirmed.keys().next().map_or(Ok(()), |partition| Err(Error::Omitted(partition.to_string())))
        })
        .await
    }

    /// Gives an outcome for each of the partitions.
    pub async fn delete_commits(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Result<PerPartition<Result<()>>> {
        let topics = nest(
            partitions.iter().map(|partition| (partition.clone(), ())),
            |index, ()| OffsetDeleteRequestPartition::default().with_partition_index(index),
            |name, partitions| {
                OffsetDeleteRequestTopic::default().with_name(name).with_partitions(partitions)
            },
        );
        let request = OffsetDeleteRequest::default().with_group_id(text(group)).with_topics(topics);
        let reply = self.retry(|| async {
            let reply = self.call_coordinator(group, &request).await?;
            check(reply.error_code).map_err(unknown_group(group)).map(|()| reply)
        });
        let omitted =
            |partition: &TopicPartition| (partition.clone(), Err(Error::Omitted(partition.to_string())));
        let mut outcomes: PerPartition<_> = partitions.iter().map(omitted).collect();
        for topic in reply.await?.topics {
            for answer in topic.partitions {
                outcomes.insert(
                    TopicPartition::new(&topic.name, answer.partition_index),
                    check(answer.error_code),
                );
            }
        }
        Ok(outcomes)
    }
}
