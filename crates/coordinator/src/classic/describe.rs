//! What others may know of a classic group.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use tidelog_wire::consumer;

use super::{ClassicGroup, GroupState, Member};
use crate::GroupType;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupDescription {
    pub group_type: GroupType,
    pub state: GroupState,
    pub generation: i32,
    pub protocol_type: String,
    /// Empty unless the group is classic and stable, as is its members' metadata.
    pub protocol: String,
    pub members: Vec<MemberDescription>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberDescription {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub metadata: Bytes,
    pub assignment: Bytes,
}

impl ClassicGroup {
    pub fn id(&self) -> &Arc<str> {
        &self.id
    }

    pub fn state(&self) -> GroupState {
        self.state
    }

    pub fn generation(&self) -> i32 {
        self.generation
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    pub fn protocol_type(&self) -> &str {
        &self.protocol_type
    }

    pub fn is_of_consumers(&self) -> bool {
        self.protocol_type == consumer::PROTOCOL_TYPE
    }

    pub fn emptied_ms(&self) -> Option<i64> {
        self.since_ms.filter(|_| self.state == GroupState::Empty)
    }

    pub fn is_abandoned(&self) -> bool {
        self.state == GroupState::Empty && self.pending.is_empty()
    }

    pub fn subscribed_topics(&self) -> Option<BTreeSet<String>> {
        let mut topics = BTreeSet::new();
        for (_, member) in self.members.iter() {
            let subscription = self.is_of_consumers().then(|| member.metadata(self.protocol.as_deref()))?;
            topics.extend(consumer::subscribed_topics(&subscription).ok()?.into_iter().map(str::to_owned));
        }
        Some(topics)
    }

    pub fn describe(&self) -> GroupDescription {
        let protocol = self.protocol.as_deref().filter(|_| self.state == GroupState::Stable);
        let member = |(id, member): (&String, &Member)| MemberDescription {
            id: id.clone(),
            instance_id: member.profile.instance_id.clone(),
            client_id: member.profile.client_id.clone(),
            client_host: member.profile.client_host.clone(),
            metadata: member.metadata(protocol),
            assignment: member.assignment.clone(),
        };
        GroupDescription {
            group_type: GroupType::Classic,
            state: self.state,
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: protocol.unwrap_or_default().to_owned(),
            members: self.members.iter().map(member).collect(),
        }
    }
}
