//! Consumers in one group: they join, read, and commit where they have got to.

use bytes::Bytes;
use tidelog_coordinator::{
    CommitRequest, Committed, Connection, Identity, JoinRequest, KnownTopic, Origin, Policy, Protocol, Shard,
    StartPosition, Surroundings, SyncRequest, Ticket,
};
use tidelog_wire::{ErrorCode, LeaderEpoch, Offset, consumer};
use uuid::Uuid;

use super::coordinator::Answer;
use super::{Event, World};
use crate::run::note;

pub const GROUP: &str = "readers";
const TIMEOUT_MS: u64 = 500;

pub struct Member {
    topic: usize,
    position: Offset,
    coordinator: Option<usize>,
    id: String,
    generation: i32,
    phase: Phase,
    /// Until then it waits for an answer.
    waits_until_ms: u64,
    /// Its latest acknowledged commit: the epoch that took it, and its serial number.
    acknowledged: Option<(LeaderEpoch, u32)>,
    pub last_commit_ms: u64,
}

#[derive(Clone)]
enum Phase {
    Joining,
    /// With the members that it must give assignments to.
    Syncing(Vec<String>),
    Stable,
}

/// These members only commit. The simulation of groups covers the rest.
pub struct Plain;

impl Surroundings for Plain {
    fn topic(&self, _: &str) -> Option<KnownTopic> {
        None
    }

    fn topic_names(&self) -> Vec<std::sync::Arc<str>> {
        Vec::new()
    }

    fn topics_version(&self) -> u64 {
        0
    }

    fn policy(&self, _: &str) -> Policy {
        Policy { start: StartPosition::Client, reads_added: true, hold_bytes: 0 }
    }
}

impl World {
    pub(super) fn start_member(&mut self, topic: usize) {
        self.soon(Event::Consume(self.members.len()));
        self.members.push(Member {
            topic,
            position: Offset(0),
            coordinator: None,
            id: String::new(),
            generation: -1,
            phase: Phase::Joining,
            waits_until_ms: 0,
            acknowledged: None,
            last_commit_ms: 0,
        });
    }

    pub(super) fn consume(&mut self, index: usize) {
        let rest_ms = self.rng.u64(20..200);
        self.after(rest_ms, Event::Consume(index));
        let member = &self.members[index];
        let (is_waiting, phase) = (member.waits_until_ms > self.now_ms, member.phase.clone());
        let known = member.coordinator.filter(|_| is_waiting || member.waits_until_ms == 0);
        let Some(node) = known.or_else(|| self.look_up_leader(self.offsets_topic())) else { return };
        if !is_waiting {
            self.members[index].waits_until_ms = self.now_ms + TIMEOUT_MS;
        }
        let reached = match phase {
            _ if is_waiting => self.coordinate(node, |_, _, _| None),
            Phase::Joining => self.join(index, node),
            Phase::Syncing(members) => self.sync_group(index, node, &members),
            Phase::Stable => {
                self.fetch(index);
                self.commit(index, node)
            }
        };
        let member = &mut self.members[index];
        member.coordinator = reached.map(|()| node);
        member.waits_until_ms *= u64::from(reached.is_some());
    }

    fn join(&mut self, index: usize, node: usize) -> Option<()> {
        let request = JoinRequest {
            member_id: self.members[index].id.clone(),
            instance_id: None,
            client_id: format!("m{index}"),
            client_host: String::new(),
            session_timeout_ms: 800,
            rebalance_timeout_ms: 450,
            protocol_type: consumer::PROTOCOL_TYPE.to_owned(),
            protocols: vec![Protocol { name: "range".to_owned(), metadata: Bytes::new() }],
            can_retry_with_id: index == 0,
            can_skip_assignment: true,
            nonce: Uuid::from_u128(self.serial().into()),
        };
        self.coordinate(node, |shard, now, effects| {
            shard.join(now, Ticket(index as u64), (GROUP, request), &Plain, effects);
            None
        })
    }

    fn sync_group(&mut self, index: usize, node: usize, members: &[String]) -> Option<()> {
        let (id, generation) = (self.members[index].id.clone(), self.members[index].generation);
        let request = SyncRequest {
            identity: Identity { member_id: &id, instance_id: None },
            generation,
            assignments: members.iter().map(|id| (id.as_str(), &id.as_bytes()[..2])).collect(),
            ..SyncRequest::default()
        };
        self.coordinate(node, |shard, now, effects| {
            shard.sync(now, Ticket(index as u64), GROUP, request, effects);
            None
        })
    }

    /// Reads from any replica, as a consumer with `client.rack` does.
    fn fetch(&mut self, index: usize) {
        let (node, Member { topic, position, .. }) =
            (self.rng.usize(..self.nodes.len()), &self.members[index]);
        let ledger = &self.topics[*topic].ledger;
        let Some(hosted) = self.hosted_on(node, *topic).filter(|_| !ledger.copies[node].outdated) else {
            return;
        };
        let log = hosted.replica.log();
        let end = log.committed().min(ledger.end);
        if *position < end {
            ledger.compare(log, *position, end, node).expect("the log can be read");
            self.members[index].position = end;
        }
    }

    /// Each member commits under a partition number of its own.
    fn commit(&mut self, index: usize, node: usize) -> Option<()> {
        let serial = self.serial();
        let Member { topic, position: offset, ref id, generation, .. } = self.members[index];
        let (id, topic) = (id.clone(), self.topics[topic].name.into());
        self.coordinate(node, |shard, now, effects| {
            let identity = Identity { member_id: &id, instance_id: None };
            let committed = Committed {
                offset,
                leader_epoch: LeaderEpoch::NONE,
                metadata: serial.to_string(),
                at_ms: now.wall_ms,
                expires_ms: None,
                topic_id: None,
            };
            let request = CommitRequest {
                origin: Origin { client_id: "", host: "", connection: &Connection::default() },
                group: GROUP,
                identity,
                generation,
                offsets: vec![(topic, index as i32, committed)],
            };
            let outcome = shard
                .heartbeat(now, GROUP, identity, generation)
                .and_then(|()| shard.commit(now, request, &Plain, effects));
            Some((index, Answer::Committed(outcome.map(|()| serial))))
        })
    }

    pub(super) fn answer_member(
        &mut self,
        index: usize,
        epoch: LeaderEpoch,
        answer: Result<Answer, ErrorCode>,
    ) {
        note!(self, "member {index} is answered: {answer:?}");
        if self.chance(self.weather.loss_percent) {
            return;
        }
        let member = &mut self.members[index];
        member.waits_until_ms = 0;
        match answer {
            Err(_) => member.coordinator = None,
            Ok(Answer::Joined(Ok(joined))) => {
                (member.id, member.generation) = (joined.member_id, joined.generation);
                member.phase = Phase::Syncing(joined.members.into_iter().map(|member| member.id).collect());
            }
            Ok(Answer::Joined(Err((ErrorCode::UnknownMemberId, _)))) => member.id.clear(),
            Ok(Answer::Joined(Err((_, id)))) => member.id = id,
            Ok(Answer::Synced(Ok(()))) => member.phase = Phase::Stable,
            Ok(Answer::Committed(Ok(serial))) => {
                member.acknowledged = member.acknowledged.max(Some((epoch, serial)));
                member.last_commit_ms = self.now_ms;
            }
            Ok(Answer::Synced(Err(_)) | Answer::Committed(Err(_))) => member.phase = Phase::Joining,
        }
    }

    /// A coordinator that was loaded in `epoch` has each commit acknowledged until then, or a later one.
    pub(super) fn check_commits(&self, shard: &Shard, epoch: LeaderEpoch) {
        let binding = self.topics[self.offsets_topic()].ledger.binding_from..=epoch;
        for (index, member) in self.members.iter().enumerate() {
            let Some((_, serial)) = member.acknowledged.filter(|(taken_in, _)| binding.contains(taken_in))
            else {
                continue;
            };
            let found =
                shard.offsets(GROUP).and_then(|it| it.get(self.topics[member.topic].name, index as i32));
            let found = found.and_then(|committed| committed.metadata.parse().ok());
            assert!(
                found >= Some(serial),
                "member {index}'s commit went back from number {serial} to {found:?}"
            );
        }
    }
}
