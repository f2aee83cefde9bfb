//! A group member that takes one step of the protocol at a time, on a connection of its own.

use bytes::Bytes;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use tidelog_wire::ErrorCode;

use crate::support::requests::{self, Topic, text};
use crate::support::wire::{Client, Sent, outcome};
use crate::support::{Broker, eventually};

pub const GROUP: &str = "billing";
/// Longer than a test's patience, so that no test passes because time ran out.
const NEVER_MS: i32 = 600_000;

pub struct Member {
    pub client: Client,
    pub group: String,
    pub id: String,
    pub instance_id: Option<String>,
    pub generation: i32,
    pub metadata: &'static str,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
}

pub fn describe(client: &mut Client) -> DescribedGroup {
    client.ask(&DescribeGroupsRequest::default().with_groups(vec![text(GROUP)])).groups.remove(0)
}

pub fn await_state(client: &mut Client, state: &str) {
    eventually(&format!("the group is {state}"), || {
        (describe(client).group_state.as_str() == state).then_some(())
    });
}

impl Member {
    pub fn new(broker: &Broker) -> Self {
        let mut client = broker.client();
        client.find_coordinator(GROUP);
        Self {
            client,
            group: GROUP.into(),
            id: String::new(),
            instance_id: None,
            generation: -1,
            metadata: "first",
            session_timeout_ms: NEVER_MS,
            rebalance_timeout_ms: NEVER_MS,
        }
    }

    pub fn fixed(broker: &Broker, instance_id: &str) -> Self {
        Self { instance_id: Some(instance_id.into()), ..Self::new(broker) }
    }

    /// Becomes the only member of a stable group.
    pub fn found_group(mut self) -> Self {
        self.join();
        self.lead(&[(&self.id.clone(), "all")]);
        self
    }

    pub fn join_request(&self) -> JoinGroupRequest {
        let protocol = JoinGroupRequestProtocol::default().with_name(text("range"));
        JoinGroupRequest::default()
            .with_group_id(text(&self.group))
            .with_member_id(text(&self.id))
            .with_group_instance_id(self.instance_id.as_deref().map(text))
            .with_session_timeout_ms(self.session_timeout_ms)
            .with_rebalance_timeout_ms(self.rebalance_timeout_ms)
            .with_protocol_type(text("test"))
            .with_protocols(vec![protocol.with_metadata(self.metadata.into())])
    }

    pub fn obtain_id(&mut self) {
        let reply = self.client.ask(&self.join_request());
        assert_eq!(outcome(reply.error_code), Err(ErrorCode::MemberIdRequired));
        self.id = reply.member_id.to_string();
    }

    pub fn start_join(&mut self) -> Sent<JoinGroupRequest> {
        if self.id.is_empty() && self.instance_id.is_none() {
            self.obtain_id();
        }
        self.client.send(9, &self.join_request())
    }

    #[track_caller]
    pub fn finish_join(&mut self, sent: Sent<JoinGroupRequest>) -> JoinGroupResponse {
        let reply = self.client.receive(sent);
        assert_eq!(outcome(reply.error_code), Ok(()));
        (self.id, self.generation) = (reply.member_id.to_string(), reply.generation_id);
        reply
    }

    #[track_caller]
    pub fn join(&mut self) -> JoinGroupResponse {
        let sent = self.start_join();
        self.finish_join(sent)
    }

    /// Lets a newcomer into the group that this member has to itself. Neither has synced afterwards.
    pub fn admit(&mut self, newcomer: &mut Self) -> JoinGroupResponse {
        let sent = newcomer.start_join();
        await_state(&mut self.client, "PreparingRebalance");
        let joined = self.join();
        newcomer.finish_join(sent);
        joined
    }

    pub fn sync_request(&self, assignments: &[(&str, &'static str)]) -> SyncGroupRequest {
        let assignments = assignments.iter().map(|&(id, assignment)| {
            SyncGroupRequestAssignment::default().with_member_id(text(id)).with_assignment(assignment.into())
        });
        SyncGroupRequest::default()
            .with_group_id(text(&self.group))
            .with_member_id(text(&self.id))
            .with_group_instance_id(self.instance_id.as_deref().map(text))
            .with_generation_id(self.generation)
            .with_assignments(assignments.collect())
    }

    pub fn start_sync(&mut self) -> Sent<SyncGroupRequest> {
        self.client.send(4, &self.sync_request(&[]))
    }

    pub fn finish_sync(&mut self, sent: Sent<SyncGroupRequest>) -> Result<Bytes, ErrorCode> {
        let reply = self.client.receive(sent);
        outcome(reply.error_code).map(|()| reply.assignment)
    }

    /// Hands in the assignments, and gives its own.
    #[track_caller]
    pub fn lead(&mut self, assignments: &[(&str, &'static str)]) -> Bytes {
        let sent = self.client.send(4, &self.sync_request(assignments));
        self.finish_sync(sent).unwrap()
    }

    pub fn heartbeat_request(&self) -> HeartbeatRequest {
        HeartbeatRequest::default()
            .with_group_id(text(&self.group))
            .with_member_id(text(&self.id))
            .with_group_instance_id(self.instance_id.as_deref().map(text))
            .with_generation_id(self.generation)
    }

    pub fn heartbeat(&mut self) -> Result<(), ErrorCode> {
        outcome(self.client.ask(&self.heartbeat_request()).error_code)
    }

    pub fn commit_request(&self, topic: &Topic, offset: i64) -> OffsetCommitRequest {
        requests::commit(&self.group, topic, 0, offset)
            .with_member_id(text(&self.id))
            .with_group_instance_id(self.instance_id.as_deref().map(text))
            .with_generation_id_or_member_epoch(self.generation)
    }

    pub fn commit(&mut self, topic: &Topic, offset: i64) -> Result<(), ErrorCode> {
        self.client.commit(&self.commit_request(topic, offset))
    }

    #[track_caller]
    pub fn leave(&mut self) {
        let members = vec![MemberIdentity::default().with_member_id(text(&self.id))];
        let request = LeaveGroupRequest::default().with_group_id(text(&self.group)).with_members(members);
        assert_eq!(outcome(self.client.ask(&request).members[0].error_code), Ok(()));
    }
}
