//! Moves replicas and leaderships between brokers.
//!
//! Any broker passes these requests on to the controller. They go to the one that is asked for metadata,
//! so that what is read next agrees with them.

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, ElectLeadersRequest, ListPartitionReassignmentsRequest,
};
use kafka_protocol::protocol::StrBytes;
use tidelog_wire::{BrokerId, ErrorCode};

use crate::error::{check, check_explained};
use crate::metadata::ids;
use crate::partition::nest;
use crate::{Client, PerPartition, Result, TopicPartition};

/// A move that is under way.
#[derive(Clone, Debug)]
pub struct Reassignment {
    /// The replicas once it is over.
    pub target: Vec<BrokerId>,
    pub adding: Vec<BrokerId>,
    pub removing: Vec<BrokerId>,
}

/// A partition that was deleted meanwhile needs nothing more, nor does one with a `harmless` code.
fn check_partition(code: i16, message: Option<&StrBytes>, harmless: &[ErrorCode]) -> Result<()> {
    match ErrorCode::try_from_code(code) {
        Some(code) if code == ErrorCode::UnknownTopicOrPartition || harmless.contains(&code) => Ok(()),
        _ => check_explained(code, message),
    }
}

impl Client {
    pub async fn reassignments(&self) -> Result<PerPartition<Reassignment>> {
        let request = ListPartitionReassignmentsRequest::default()
            .with_topics(None)
            .with_timeout_ms(self.broker_timeout_ms());
        let topics = self.retry(|| async {
            let reply = self.call_any(&request).await?;
            check_explained(reply.error_code, reply.error_message.as_ref()).map(|()| reply.topics)
        });
        let mut moving = PerPartition::new();
        for topic in topics.await? {
            for partition in topic.partitions {
                let (adding, removing) = (ids(&partition.adding_replicas), ids(&partition.removing_replicas));
                let mut target = ids(&partition.replicas);
                target.retain(|id| !removing.contains(id));
                let key = TopicPartition::new(&topic.name, partition.partition_index);
                moving.insert(key, Reassignment { target, adding, removing });
            }
        }
        Ok(moving)
    }

    /// Starts to move each partition to its replicas, or cancels its move if it is given none.
    pub async fn reassign(&self, targets: PerPartition<Option<Vec<BrokerId>>>) -> Result<()> {
        let topics = nest(
            targets,
            |index, replicas| {
                let replicas = replicas.map(|replicas| replicas.iter().map(|id| id.0.into()).collect());
                ReassignablePartition::default().with_partition_index(index).with_replicas(replicas)
            },
            |name, partitions| ReassignableTopic::default().with_name(name).with_partitions(partitions),
        );
        let request = AlterPartitionReassignmentsRequest::default()
            .with_topics(topics)
            .with_timeout_ms(self.broker_timeout_ms());
        self.retry(|| async {
            let reply = self.call_any(&request).await?;
            check_explained(reply.error_code, reply.error_message.as_ref())?;
            reply.responses.iter().flat_map(|topic| &topic.partitions).try_for_each(|it| {
                check_partition(
                    it.error_code,
                    it.error_message.as_ref(),
                    &[ErrorCode::NoReassignmentInProgress],
                )
            })
        })
        .await
    }

    /// Has every partition led by its first replica, where that is in sync.
    pub async fn elect_preferred_leaders(&self) -> Result<()> {
        let request = ElectLeadersRequest::default()
            .with_topic_partitions(None)
            .with_timeout_ms(self.broker_timeout_ms());
        let harmless = [ErrorCode::ElectionNotNeeded, ErrorCode::PreferredLeaderNotAvailable];
        self.retry(|| async {
            let reply = self.call_any(&request).await?;
            check(reply.error_code)?;
            let mut results = reply.replica_election_results.iter().flat_map(|topic| &topic.partition_result);
            results.try_for_each(|it| check_partition(it.error_code, it.error_message.as_ref(), &harmless))
        })
        .await
    }
}
