//! What others may know of a classic group.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use tidelog_wire::consumer;

use super::{ClassicGroup, GroupState, Member};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupDescription {
    pub state: GroupState,
    pub generation: i32,
    pub protocol_type: String,
    /// Empty unless the group is stable, as is its members' metadata.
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

    pub fn is_consumer_group(&self) -> bool {
        self.protocol_type == consumer::PROTOCOL_TYPE
    }

    /// When the last member left, if the group is empty and ever had one.
    pub fn emptied_ms(&self) -> Option<i64> {
        self.since_ms.filter(|_| self.state == GroupState::Empty)
    }

    /// Nobody is in the group or on the way in.
    pub fn is_abandoned(&self) -> bool {
        self.state == GroupState::Empty && self.pending.is_empty()
    }

    /// `None` if the members' metadata does not tell.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<String>> {
        let mut topics = BTreeSet::new();
        for (_, member) in self.members.iter() {
            let subscription = self.is_consumer_group().then(|| member.metadata(self.protocol.as_deref()))?;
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
            state: self.state,
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: protocol.unwrap_or_default().to_owned(),
            members: self.members.iter().map(member).collect(),
        }
    }
}
