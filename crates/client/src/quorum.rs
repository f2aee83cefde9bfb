//! The nodes that keep the cluster's metadata, and which of them vote.

use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::describe_quorum_response::ReplicaState;
use kafka_protocol::messages::{AddRaftVoterRequest, DescribeQuorumRequest, RemoveRaftVoterRequest};
use tidelog_wire::BrokerId;
use uuid::Uuid;

use crate::error::{check_explained, only};
use crate::partition::text;
use crate::{Client, Result};

const METADATA_TOPIC: &str = "__cluster_metadata";

#[derive(Clone, Debug)]
pub struct Quorum {
    pub controller: BrokerId,
    /// By id.
    pub members: Vec<QuorumMember>,
}

#[derive(Clone, Copy, Debug)]
pub struct QuorumMember {
    pub id: BrokerId,
    pub votes: bool,
    directory: Uuid,
}

impl Quorum {
    pub fn voters(&self) -> Vec<BrokerId> {
        self.members.iter().filter(|member| member.votes).map(|member| member.id).collect()
    }
}

impl Client {
    /// Only the controller can say, so this fails while there is none.
    pub async fn quorum(&self) -> Result<Quorum> {
        let log = TopicData::default()
            .with_topic_name(text(METADATA_TOPIC))
            .with_partitions(vec![PartitionData::default()]);
        let request = DescribeQuorumRequest::default().with_topics(vec![log]);
        let log = self.retry(|| async {
            let reply = self.call_any(&request).await?;
            check_explained(reply.error_code, reply.error_message.as_ref())?;
            let log = only(only(reply.topics, "the quorum")?.partitions, "the quorum")?;
            check_explained(log.error_code, log.error_message.as_ref()).map(|()| log)
        });
        let log = log.await?;
        let member = |votes| {
            move |state: &ReplicaState| QuorumMember {
                id: BrokerId(state.replica_id.0),
                votes,
                directory: state.replica_directory_id,
            }
        };
        let voters = log.current_voters.iter().map(member(true));
        let mut members: Vec<_> = voters.chain(log.observers.iter().map(member(false))).collect();
        members.sort_by_key(|member| member.id);
        Ok(Quorum { controller: BrokerId(log.leader_id.0), members })
    }

    pub async fn add_voter(&self, member: QuorumMember) -> Result<()> {
        let request = AddRaftVoterRequest::default()
            .with_cluster_id(None)
            .with_timeout_ms(self.broker_timeout_ms())
            .with_voter_id(member.id.0)
            .with_voter_directory_id(member.directory);
        self.retry(|| async {
            let reply = self.call_any(&request).await?;
            check_explained(reply.error_code, reply.error_message.as_ref())
        })
        .await
    }

    pub async fn remove_voter(&self, member: QuorumMember) -> Result<()> {
        let request = RemoveRaftVoterRequest::default()
            .with_cluster_id(None)
            .with_voter_id(member.id.0)
            .with_voter_directory_id(member.directory);
        self.retry(|| async {
            let reply = self.call_any(&request).await?;
            check_explained(reply.error_code, reply.error_message.as_ref())
        })
        .await
    }
}
