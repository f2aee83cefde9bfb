//! A member of a classic group, which does only what its scenario tells it to.

use anyhow::{Result, ensure};
use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ApiKey, DescribeGroupsRequest, HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    OffsetCommitRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::StrBytes;

use super::setup::Topic;
use super::{commits, text};
use crate::diff::session::{Pending, Session};

pub const MIN_SESSION_TIMEOUT_MS: i32 = 100;

/// Longer than any scenario, so that only those that ask for it see a timeout.
const LONG_MS: i32 = 120_000;

#[derive(Clone)]
pub struct Member {
    pub group: String,
    /// Its client id. It is in its metadata too, to tell members apart before their ids are known.
    pub name: &'static str,
    pub id: StrBytes,
    pub instance: Option<StrBytes>,
    pub generation: i32,
    pub protocol_type: &'static str,
    pub protocols: &'static [&'static str],
    /// What the group chose, as of its last join.
    pub protocol: Option<StrBytes>,
    pub topics: Vec<String>,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    /// The members that it must assign to, if it leads.
    pub followers: Vec<(StrBytes, Bytes)>,
}

impl Member {
    pub fn new(s: &Session, name: &'static str) -> Member {
        Member {
            group: s.name("group"),
            name,
            id: StrBytes::new(),
            instance: None,
            generation: -1,
            protocol_type: "consumer",
            protocols: &["range"],
            protocol: Some(text("range")),
            topics: vec!["topic".to_owned()],
            session_timeout_ms: LONG_MS,
            rebalance_timeout_ms: LONG_MS,
            followers: Vec::new(),
        }
    }

    /// Also raises the part's versions to those that carry an instance id.
    pub fn new_static(s: &mut Session, name: &'static str) -> Member {
        use ApiKey::*;
        for (api, version) in
            [(JoinGroup, 5), (SyncGroup, 3), (Heartbeat, 3), (LeaveGroup, 3), (OffsetCommit, 7)]
        {
            s.at_least(api, version);
        }
        Member { instance: Some(text(&format!("instance-{name}"))), ..Member::new(s, name) }
    }

    /// The same program started again, which remembers nothing.
    pub fn restarted(&self) -> Member {
        Member { id: StrBytes::new(), generation: -1, followers: Vec::new(), ..self.clone() }
    }

    /// Gets a member id first, where the version wants that.
    pub fn start_join(&mut self, s: &mut Session) -> Result<Pending<JoinGroupRequest>> {
        s.client_id = Some(self.name.to_owned());
        if self.id.is_empty() && self.instance.is_none() && s.version(ApiKey::JoinGroup) >= 4 {
            let reply = s.call(format!("{} asks for an id", self.name), &self.join_request())?;
            if reply.error_code == ResponseError::MemberIdRequired.code() {
                self.id = reply.member_id;
            }
        }
        s.start(format!("{} joins", self.name), &self.join_request())
    }

    /// Starts a join that must wait for others, and gives the broker time to see it.
    pub fn join_and_wait(&mut self, s: &mut Session) -> Result<Pending<JoinGroupRequest>> {
        let mut join = self.start_join(s)?;
        ensure!(s.glance(&mut join).is_none(), "{}'s join did not wait", self.name);
        Ok(join)
    }

    pub fn finish_join(&mut self, s: &mut Session, join: Pending<JoinGroupRequest>) -> Result<()> {
        self.on_joined(s.finish(join)?);
        Ok(())
    }

    pub fn on_joined(&mut self, reply: JoinGroupResponse) {
        if reply.error_code == 0 {
            self.id = reply.member_id;
            self.generation = reply.generation_id;
            self.protocol = reply.protocol_name;
            self.followers =
                reply.members.into_iter().map(|member| (member.member_id, member.metadata)).collect();
            self.followers.sort_by(|a, b| a.1.cmp(&b.1));
        }
    }

    pub fn join(&mut self, s: &mut Session) -> Result<()> {
        let join = self.start_join(s)?;
        self.finish_join(s, join)
    }

    pub fn sync(&self, s: &mut Session) -> Result<()> {
        s.call(format!("{} syncs", self.name), &self.sync_request()).map(drop)
    }

    pub fn heartbeat(&self, s: &mut Session) -> Result<i16> {
        Ok(s.call(format!("{} beats", self.name), &self.heartbeat_request())?.error_code)
    }

    pub fn leave(&self, s: &mut Session) -> Result<()> {
        let request = LeaveGroupRequest::default().with_group_id(text(&self.group));
        let request = match s.version(ApiKey::LeaveGroup) {
            ..3 => request.with_member_id(self.id.clone()),
            _ => request.with_members(vec![self.identity()]),
        };
        s.call(format!("{} leaves", self.name), &request).map(drop)
    }

    pub fn commit(&self, s: &mut Session, topic: &Topic, offset: i64) -> Result<()> {
        s.call(format!("{} commits", self.name), &self.commit_request(topic, offset)).map(drop)
    }

    pub fn describe_group(&self, s: &mut Session) -> Result<()> {
        s.call("describe", &DescribeGroupsRequest::default().with_groups(vec![text(&self.group)])).map(drop)
    }

    pub fn identity(&self) -> MemberIdentity {
        MemberIdentity::default()
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
    }

    pub fn join_request(&self) -> JoinGroupRequest {
        let protocols = self.protocols.iter().map(|protocol| {
            JoinGroupRequestProtocol::default()
                .with_name(text(protocol))
                .with_metadata(self.subscription(protocol))
        });
        JoinGroupRequest::default()
            .with_group_id(text(&self.group))
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_session_timeout_ms(self.session_timeout_ms)
            .with_rebalance_timeout_ms(self.rebalance_timeout_ms)
            .with_protocol_type(text(self.protocol_type))
            .with_protocols(protocols.collect())
    }

    pub fn sync_request(&self) -> SyncGroupRequest {
        let assignments = self.followers.iter().map(|(id, subscription)| {
            // No partitions, and user data that differs for each member and generation.
            let mut assignment = vec![0; 6];
            assignment.put_i32(subscription.len() as i32 + 4);
            assignment.put_i32(self.generation);
            assignment.put_slice(subscription);
            SyncGroupRequestAssignment::default()
                .with_member_id(id.clone())
                .with_assignment(assignment.into())
        });
        SyncGroupRequest::default()
            .with_group_id(text(&self.group))
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_generation_id(self.generation)
            .with_protocol_type(Some(text(self.protocol_type)))
            .with_protocol_name(self.protocol.clone())
            .with_assignments(assignments.collect())
    }

    pub fn heartbeat_request(&self) -> HeartbeatRequest {
        HeartbeatRequest::default()
            .with_group_id(text(&self.group))
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_generation_id(self.generation)
    }

    pub fn commit_request(&self, topic: &Topic, offset: i64) -> OffsetCommitRequest {
        commits::request(&self.group, topic, &[(0, offset)])
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_generation_id_or_member_epoch(self.generation)
    }

    /// Version 0 of the consumer protocol's subscription.
    fn subscription(&self, protocol: &str) -> Bytes {
        let mut bytes = vec![0, 0];
        bytes.put_i32(self.topics.len() as i32);
        for topic in &self.topics {
            bytes.put_i16(topic.len() as i16);
            bytes.put_slice(topic.as_bytes());
        }
        let user_data = format!("{} {protocol}", self.name);
        bytes.put_i32(user_data.len() as i32);
        bytes.put_slice(user_data.as_bytes());
        bytes.into()
    }
}

/// Brings members into one generation that awaits its assignment. The first leads.
pub fn gather(s: &mut Session, members: &mut [&mut Member]) -> Result<()> {
    let [leader, followers @ ..] = members else { return Ok(()) };
    leader.join(s)?;
    if followers.is_empty() {
        return Ok(());
    }
    let joins = followers.iter_mut().map(|follower| follower.join_and_wait(s)).collect::<Result<Vec<_>>>()?;
    leader.join(s)?;
    followers.iter_mut().zip(joins).try_for_each(|(follower, join)| follower.finish_join(s, join))
}

pub fn stabilise(s: &mut Session, members: &mut [&mut Member]) -> Result<()> {
    gather(s, members)?;
    members.iter().try_for_each(|member| member.sync(s))
}
