//! Several members, dynamic and static, doing things in a random order. Most steps are what a client
//! would do next, so that the group keeps reaching its later states.

use anyhow::Result;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, JoinGroupRequest, SyncGroupRequest};

use super::groups::{IMPOSTORS, changed};
use super::member::Member;
use super::setup::Topic;
use super::{Scenario, commits};
use crate::diff::session::{Pending, Session};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("group walk of two", ApiKey::JoinGroup, |s| walk(s, &["a", "b"])),
    Scenario::new("group walk of four", ApiKey::JoinGroup, |s| walk(s, &["a", "b", "c", "d"])),
];

const STEPS: usize = 70;

/// All in one order of preference: a tied vote is settled by the order of a hash table.
const PROTOCOLS: [&[&str]; 3] = [&["range"], &["range", "sticky"], &["range", "sticky", "roundrobin"]];

enum Phase {
    MustJoin,
    Joining(Pending<JoinGroupRequest>),
    MustSync,
    Syncing(Pending<SyncGroupRequest>),
    Working,
}

struct Walker {
    member: Member,
    phase: Phase,
    /// What a static member was before it restarted.
    former_self: Option<Member>,
    /// Among two or more, which member succeeds a leader depends on their random ids.
    may_leave: bool,
}

fn walk(s: &mut Session, names: &[&'static str]) -> Result<()> {
    let topic = s.topic("t", 1, &[])?;
    let mut walkers = Vec::new();
    for (index, name) in names.iter().enumerate() {
        let is_static = s.version(ApiKey::JoinGroup) >= 5 && s.rng.bool();
        let member = if is_static { Member::new_static(s, name) } else { Member::new(s, name) };
        let may_leave = index > 0 || names.len() == 2;
        walkers.push(Walker { member, phase: Phase::MustJoin, former_self: None, may_leave });
    }
    for step in 0..STEPS {
        let free: Vec<_> = (0..walkers.len()).filter(|&index| !walkers[index].is_waiting()).collect();
        let who = if step == 0 || free.is_empty() { 0 } else { s.pick(&free) };
        if step == 0 || s.rng.u8(..3) > 0 {
            walkers[who].go_on(s)?;
        } else {
            let anyone = s.rng.usize(..walkers.len());
            walkers[anyone].stray(s, &topic)?;
        }
        walkers.iter_mut().for_each(|walker| walker.collect_reply(s));
        walkers[0].member.describe_group(s)?;
    }
    commits::show(s, &walkers[0].member.group)
}

impl Walker {
    fn is_waiting(&self) -> bool {
        matches!(self.phase, Phase::Joining(_) | Phase::Syncing(_))
    }

    fn go_on(&mut self, s: &mut Session) -> Result<()> {
        match self.phase {
            Phase::MustJoin => self.phase = Phase::Joining(self.member.start_join(s)?),
            Phase::MustSync => {
                let label = format!("{} syncs", self.member.name);
                self.phase = Phase::Syncing(s.start(label, &self.member.sync_request())?);
            }
            Phase::Working if self.member.heartbeat(s)? != 0 => self.phase = Phase::MustJoin,
            Phase::Working | Phase::Joining(_) | Phase::Syncing(_) => {}
        }
        Ok(())
    }

    fn stray(&mut self, s: &mut Session, topic: &Topic) -> Result<()> {
        let offset = s.rng.i64(0..100);
        match s.rng.u8(..9) {
            0 if self.may_leave && !self.member.id.is_empty() => {
                self.member.leave(s)?;
                self.collect_reply(s);
                (self.member, self.phase) = (self.member.restarted(), Phase::MustJoin);
            }
            1 if self.member.instance.is_some() => {
                let restarted = self.member.restarted();
                self.former_self = Some(std::mem::replace(&mut self.member, restarted));
                self.phase = Phase::Joining(self.member.start_join(s)?);
            }
            2 | 3 if !self.is_waiting() => {
                self.member.protocols = s.pick(&PROTOCOLS);
                self.phase = Phase::Joining(self.member.start_join(s)?);
            }
            4 if !self.is_waiting() => self.phase = Phase::MustSync,
            5 => {
                let (label, change) = s.pick(&IMPOSTORS[..4]);
                let impostor = self.former_self.clone().unwrap_or_else(|| changed(&self.member, change));
                s.call(label, &impostor.heartbeat_request())?;
                s.call(label, &impostor.commit_request(topic, offset))?;
            }
            6 => _ = self.member.heartbeat(s)?,
            _ => self.member.commit(s, topic, offset)?,
        }
        Ok(())
    }

    fn collect_reply(&mut self, s: &mut Session) {
        match &mut self.phase {
            Phase::Joining(join) => {
                let Some(reply) = s.glance(join) else { return };
                self.phase = if reply.error_code == 0 { Phase::MustSync } else { Phase::MustJoin };
                if reply.error_code == ResponseError::UnknownMemberId.code() {
                    self.member = self.member.restarted();
                }
                self.member.on_joined(reply);
            }
            Phase::Syncing(sync) => {
                let Some(reply) = s.glance(sync) else { return };
                self.phase = if reply.error_code == 0 { Phase::Working } else { Phase::MustJoin };
            }
            Phase::MustJoin | Phase::MustSync | Phase::Working => {}
        }
    }
}
