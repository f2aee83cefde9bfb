//! What others may know of a consumer group.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use tidelog_wire::{PartitionId, TopicId, consumer};

use super::member::Member;
use super::{Assignor, ConsumerGroup, ConsumerLimits};
use crate::{GroupDescription, GroupState, GroupType, MemberDescription};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerDescription {
    pub state: GroupState,
    pub epoch: i32,
    pub assignment_epoch: i32,
    pub assignor: Assignor,
    pub members: Vec<ConsumerMember>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerMember {
    pub id: Arc<str>,
    pub instance_id: Option<String>,
    pub rack: Option<String>,
    pub epoch: i32,
    pub client_id: String,
    pub client_host: String,
    pub topics: Vec<Arc<str>>,
    pub pattern: Option<Arc<str>>,
    /// With what it has yet to give up.
    pub assigned: Vec<AssignedTopic>,
    pub target: Vec<AssignedTopic>,
    pub is_classic: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AssignedTopic {
    pub id: TopicId,
    pub name: Arc<str>,
    pub partitions: Vec<i32>,
}

impl ConsumerGroup {
    pub fn id(&self) -> &Arc<str> {
        &self.id
    }

    pub fn state(&self) -> GroupState {
        if self.members.is_empty() {
            GroupState::Empty
        } else if self.assignment_epoch != self.epoch.number {
            GroupState::Assigning
        } else if self.members.values().all(|member| member.standing.is_settled_at(self.assignment_epoch)) {
            GroupState::Stable
        } else {
            GroupState::Reconciling
        }
    }

    pub fn generation(&self) -> i32 {
        self.epoch.number
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    pub fn emptied_ms(&self) -> Option<i64> {
        self.members.is_empty().then_some(self.epoch.since_ms)
    }

    /// In the terms of a classic group.
    pub fn describe(&self) -> GroupDescription {
        let member = |(id, member): (&Arc<str>, &Member)| MemberDescription {
            id: id.to_string(),
            instance_id: member.profile.instance_id.clone(),
            client_id: member.profile.client_id.clone(),
            client_host: member.profile.client_host.clone(),
            metadata: Bytes::new(),
            assignment: self.classic_assignment(member),
        };
        GroupDescription {
            group_type: GroupType::Consumer,
            state: self.state(),
            generation: self.epoch.number,
            protocol_type: consumer::PROTOCOL_TYPE.into(),
            protocol: String::new(),
            members: self.members.iter().map(member).collect(),
        }
    }

    pub fn describe_fully(&self, limits: &ConsumerLimits) -> ConsumerDescription {
        let member = |(id, Member { profile, standing, target, .. }): (&Arc<str>, &Member)| ConsumerMember {
            id: id.clone(),
            instance_id: profile.instance_id.clone(),
            rack: profile.rack.clone(),
            epoch: standing.epoch,
            client_id: profile.client_id.clone(),
            client_host: profile.client_host.clone(),
            topics: profile.subscription.names.iter().cloned().collect(),
            pattern: profile.subscription.pattern.clone(),
            assigned: self.by_topic(&Vec::from_iter(BTreeSet::from_iter(standing.held().copied()))),
            target: self.by_topic(target),
            is_classic: profile.guest.is_some(),
        };
        ConsumerDescription {
            state: self.state(),
            epoch: self.epoch.number,
            assignment_epoch: self.assignment_epoch,
            assignor: self.assignor(limits),
            members: self.members.iter().map(member).collect(),
        }
    }

    fn by_topic(&self, partitions: &[PartitionId]) -> Vec<AssignedTopic> {
        let topics = partitions.chunk_by(|a, b| a.topic == b.topic).filter_map(|same| {
            let (id, partitions) = (same[0].topic, same.iter().map(|it| it.partition).collect());
            Some(AssignedTopic { id, name: self.topics.name(id)?.clone(), partitions })
        });
        topics.collect()
    }
}
