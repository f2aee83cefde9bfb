//! A member of a classic consumer group that reads one topic and rebalances eagerly.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest};
use tidelog_wire::consumer::{PROTOCOL_TYPE, subscribed_topics};
use tidelog_wire::{ErrorCode, Offset};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::client::{Backoff, milliseconds};
use crate::error::check;
use crate::partition::text;
use crate::{Client, Error, PerPartition, Result, TopicPartition, assignment};

/// Short, so that a killed member soon gives its partitions up. Heartbeats never wait for the reader.
const SESSION_TIMEOUT: Duration = Duration::from_secs(10);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
const HEARTBEATS_PER_TOPIC_CHECK: u64 = 5;
/// Kafka's default. A join waits this long for the slowest member.
const REBALANCE_TIMEOUT: Duration = Duration::from_secs(300);
/// A group that is interrupted this often in a row is not going to settle.
const MAX_JOINS: u32 = 100;

pub struct Member {
    client: Client,
    group: String,
    topic: String,
    id: String,
    generation: i32,
    /// Runs while the assignment is good. Dropping the set stops it.
    heartbeat: JoinSet<Result<()>>,
}

/// What a leader's assignment rests on: the topics that members want, and the sizes of those that exist.
struct Basis {
    wanted: BTreeSet<String>,
    partition_counts: BTreeMap<String, usize>,
}

impl Member {
    pub fn new(client: Client, group: &str, topic: &str) -> Member {
        let (group, topic) = (group.to_owned(), topic.to_owned());
        Member { client, group, topic, id: String::new(), generation: -1, heartbeat: JoinSet::new() }
    }

    /// Whether the assignment is over, so that [`Member::join`] is due.
    pub fn must_join(&mut self) -> Result<bool> {
        if let Some(Ok(ended)) = self.heartbeat.try_join_next() {
            ended?;
        }
        Ok(self.heartbeat.is_empty())
    }

    /// Takes part in a rebalance and returns this member's partitions.
    pub async fn join(&mut self) -> Result<Vec<TopicPartition>> {
        self.heartbeat = JoinSet::new();
        let client = self.client.clone();
        let mut backoff = Backoff::new(&client);
        let mut joins = 0;
        loop {
            match self.join_once().await {
                Ok(partitions) => return Ok(partitions),
                Err(error) if ends_generation(&error) && joins < MAX_JOINS => {
                    if error.code() == Some(ErrorCode::UnknownMemberId) {
                        self.id.clear();
                    }
                    joins += 1;
                }
                Err(error) => backoff.after(error).await?,
            }
        }
    }

    /// Returns false if the group has moved on without this member, which must then join again.
    pub async fn commit(&mut self, offsets: &PerPartition<Offset>) -> Result<bool> {
        match self.client.commit_as(&self.group, &self.id, self.generation, offsets).await {
            Err(error) if ends_generation(&error) => {
                self.heartbeat = JoinSet::new();
                Ok(false)
            }
            outcome => outcome.map(|()| true),
        }
    }

    /// Tries once: if the coordinator does not hear of it, the session runs out instead.
    pub async fn leave(mut self) {
        self.heartbeat.abort_all();
        if !self.id.is_empty() {
            let member = MemberIdentity::default().with_member_id(text(&self.id));
            let request =
                LeaveGroupRequest::default().with_group_id(text(&self.group)).with_members(vec![member]);
            let _ = self.client.call_coordinator(&self.group, &request).await;
        }
    }

    async fn join_once(&mut self) -> Result<Vec<TopicPartition>> {
        let coordinator = self.client.coordinator(&self.group).await?.address;
        let protocol = JoinGroupRequestProtocol::default()
            .with_name(text(assignment::ASSIGNOR))
            .with_metadata(assignment::subscription(&self.topic));
        let request = JoinGroupRequest::default()
            .with_group_id(text(&self.group))
            .with_member_id(text(&self.id))
            .with_session_timeout_ms(milliseconds(SESSION_TIMEOUT))
            .with_rebalance_timeout_ms(milliseconds(REBALANCE_TIMEOUT))
            .with_protocol_type(text(PROTOCOL_TYPE))
            .with_protocols(vec![protocol]);
        let joined = self.client.call_parked(&coordinator, &request, REBALANCE_TIMEOUT).await?;
        if !joined.member_id.is_empty() {
            self.id = joined.member_id.to_string();
        }
        check(joined.error_code)?;
        self.generation = joined.generation_id;

        // Only the leader is told the members.
        let (assignments, basis) = self.assign(&joined.members).await?;
        let request = SyncGroupRequest::default()
            .with_group_id(text(&self.group))
            .with_member_id(text(&self.id))
            .with_generation_id(self.generation)
            .with_assignments(assignments);
        let synced = self.client.call_parked(&coordinator, &request, REBALANCE_TIMEOUT).await?;
        check(synced.error_code)?;
        let mut partitions = assignment::decode(synced.assignment).map_err(|reason| Error::BadReply {
            address: coordinator,
            reason: format!("it relays a malformed assignment ({reason})"),
        })?;
        partitions.retain(|partition| partition.topic == self.topic);

        let request = HeartbeatRequest::default()
            .with_group_id(text(&self.group))
            .with_member_id(text(&self.id))
            .with_generation_id(self.generation);
        self.heartbeat.spawn(beat(self.client.clone(), request, basis));
        Ok(partitions)
    }

    async fn assign(
        &self,
        members: &[JoinGroupResponseMember],
    ) -> Result<(Vec<SyncGroupRequestAssignment>, Basis)> {
        let subscriptions: BTreeMap<&str, Vec<&str>> = (members.iter())
            .map(|member| {
                (member.member_id.as_str(), subscribed_topics(&member.metadata).unwrap_or_default())
            })
            .collect();
        let wanted = subscriptions.values().flatten().map(|&topic| topic.to_owned()).collect();
        let partition_counts = partition_counts(&self.client, &wanted).await?;
        let shares =
            assignment::by_range(&subscriptions, &partition_counts).into_iter().map(|(member, share)| {
                SyncGroupRequestAssignment::default()
                    .with_member_id(text(member))
                    .with_assignment(assignment::encode(share))
            });
        Ok((shares.collect(), Basis { wanted, partition_counts }))
    }
}

fn ends_generation(error: &Error) -> bool {
    use ErrorCode::{IllegalGeneration, MemberIdRequired, RebalanceInProgress, UnknownMemberId};
    matches!(error.code(), Some(IllegalGeneration | MemberIdRequired | RebalanceInProgress | UnknownMemberId))
}

async fn partition_counts(client: &Client, wanted: &BTreeSet<String>) -> Result<BTreeMap<String, usize>> {
    if wanted.is_empty() {
        return Ok(BTreeMap::new());
    }
    let names: Vec<&str> = wanted.iter().map(String::as_str).collect();
    let topics = client.existing_topics(&names).await?;
    Ok(topics.into_iter().map(|topic| (topic.name, topic.partitions.len())).collect())
}

/// Returns when the generation is over, or when its leader sees that the topics have changed.
async fn beat(client: Client, request: HeartbeatRequest, basis: Basis) -> Result<()> {
    for count in 1.. {
        sleep(HEARTBEAT_INTERVAL).await;
        let beat = || async { check(client.call_coordinator(&request.group_id, &request).await?.error_code) };
        match client.retry(beat).await {
            Err(error) if ends_generation(&error) => break,
            outcome => outcome?,
        }
        if count % HEARTBEATS_PER_TOPIC_CHECK == 0
            && partition_counts(&client, &basis.wanted).await? != basis.partition_counts
        {
            break;
        }
    }
    Ok(())
}
