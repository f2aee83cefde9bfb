//! The consumer group protocol (KIP-848): the coordinator assigns, and each member gets there at its own pace.
//!
//! A change of members, subscriptions or topics raises the group's epoch. The assignor then gives each member a
//! target. A member first gives up what is not in its target, then takes the target's epoch, and gets each new
//! partition once nobody else holds it.

mod assignor;
mod commits;
mod describe;
mod guests;
mod heartbeat;
mod member;
mod migrate;
mod reconcile;
mod records;
mod topics;
mod withhold;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

pub use assignor::Assignor;
pub use describe::{AssignedTopic, ConsumerDescription, ConsumerMember};
pub use heartbeat::{Heard, HeartbeatRequest};
use member::{Member, Profile, Progress, Standing};
pub(crate) use records::Change;
use records::Epoch;
use tidelog_wire::{ErrorCode, PartitionId, Refusal};
use topics::Topics;

use crate::membership::Step;
use crate::{ConsumerRecord, Identity, Now, Record, Surroundings};

/// Epoch 0 means joining, so a member that has no target yet needs another.
const FIRST_EPOCH: i32 = 1;
const GROUP_BYTES: usize = 1024;
const MEMBER_BYTES: usize = 512;

/// The broker's settings for all consumer groups.
#[derive(Clone, Copy, Debug)]
pub struct ConsumerLimits {
    pub max_members: usize,
    /// For all the groups of a shard.
    pub max_bytes: usize,
    /// The first serves members that name none.
    pub assignors: [Option<Assignor>; 2],
    pub upgrades: bool,
    pub downgrades: bool,
}

impl ConsumerLimits {
    pub const DEFAULT: Self = Self {
        max_members: 10_000,
        max_bytes: 64 << 20,
        assignors: [Some(Assignor::Uniform), Some(Assignor::Range)],
        upgrades: true,
        downgrades: true,
    };
}

/// One group's timing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    pub session_ms: u64,
    /// While nothing changes.
    pub heartbeat_ms: u64,
    /// The least time from one assignment to the next.
    pub assignment_ms: u64,
}

impl Pace {
    pub const DEFAULT: Self = Self { session_ms: 45_000, heartbeat_ms: 5000, assignment_ms: 0 };
}

/// What letting a member in takes, beyond the group.
#[derive(Clone, Copy)]
pub(crate) struct Admission<'a> {
    pub around: &'a dyn Surroundings,
    /// The shard's consumer groups have all the memory that they may.
    pub is_full: bool,
}

impl Admission<'_> {
    pub fn check_room(&self) -> Result<(), Refusal> {
        let cause =
            "This coordinator's consumer groups take all the memory that group.consumer.max.bytes allows.";
        if self.is_full { Err(Refusal::new(ErrorCode::GroupMaxSizeReached, cause)) } else { Ok(()) }
    }
}

#[derive(Debug)]
pub(crate) struct ConsumerGroup {
    id: Arc<str>,
    epoch: Epoch,
    /// The epoch for which the targets were made.
    assignment_epoch: i32,
    members: BTreeMap<Arc<str>, Member>,
    topics: Topics,

    ids_by_instance: BTreeMap<String, Arc<str>>,
    /// How many members have a partition or are giving it up. More than one only in the middle of a load.
    holders: HashMap<PartitionId, u32>,
    /// How many members speak the classic protocol.
    guests: usize,
    /// Unknown after a load.
    pace: Option<Pace>,
    /// When a record was last written.
    stirred_ms: Option<u64>,
    next_assignment_ms: u64,
    /// The revision of what is withheld for which the epoch was last raised.
    assigned_revision: u64,
}

impl ConsumerGroup {
    pub fn new(id: Arc<str>) -> Self {
        Self {
            id,
            epoch: Epoch { number: FIRST_EPOCH, since_ms: 0 },
            assignment_epoch: FIRST_EPOCH,
            members: BTreeMap::new(),
            topics: Topics::default(),
            ids_by_instance: BTreeMap::new(),
            holders: HashMap::new(),
            guests: 0,
            pace: None,
            stirred_ms: None,
            next_assignment_ms: 0,
            assigned_revision: 0,
        }
    }

    /// After compaction, a member's records come in any order.
    pub fn apply(&mut self, now: Now, change: &Change) {
        match change {
            Change::Epoch(epoch) => self.epoch = epoch.unwrap_or(self.epoch),
            Change::AssignmentEpoch(epoch) => self.assignment_epoch = epoch.unwrap_or(FIRST_EPOCH),
            Change::Topics(topics) => self.topics.set_known(topics.clone().unwrap_or_default()),
            Change::Matches(pattern, names) => self.topics.set_matches(pattern, names.clone()),
            Change::Target(id, None) | Change::Standing(id, None) | Change::Profile(id, None)
                if !self.members.contains_key(id) => {}
            Change::Target(id, target) => {
                self.member_or_new(now, id).target = target.clone().unwrap_or_default()
            }
            Change::Standing(id, standing) => {
                self.set_standing(now, id, standing.clone().unwrap_or_default())
            }
            Change::Profile(id, profile) => self.set_profile(now, id, profile.clone()),
        }
    }

    fn member_or_new(&mut self, now: Now, id: &Arc<str>) -> &mut Member {
        self.members.entry(id.clone()).or_insert_with(|| {
            let mut member = Member::new(now);
            self.topics.subscribe(&mut member.profile.subscription);
            member
        })
    }

    fn set_standing(&mut self, now: Now, id: &Arc<str>, standing: Standing) {
        standing.held().for_each(|partition| *self.holders.entry(*partition).or_default() += 1);
        let member = self.member_or_new(now, id);
        member.awaited_since_ms = (standing.progress == Progress::Unrevoked).then_some(now.steady_ms);
        for partition in std::mem::replace(&mut member.standing, standing).held() {
            match self.holders.get_mut(partition) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.holders.remove(partition)),
            }
        }
    }

    fn set_profile(&mut self, now: Now, id: &Arc<str>, profile: Option<Profile>) {
        let before = match profile.clone() {
            Some(mut new) => {
                self.topics.subscribe(&mut new.subscription);
                std::mem::replace(&mut self.member_or_new(now, id).profile, new)
            }
            None => {
                self.set_standing(now, id, Standing::default());
                self.members.remove(id).expect("it has a standing").profile
            }
        };
        self.topics.unsubscribe(&before.subscription);
        self.guests -= usize::from(before.guest.is_some());
        if let Some(instance) = before.instance_id.filter(|it| self.ids_by_instance.get(it) == Some(id)) {
            self.ids_by_instance.remove(&instance);
        }
        if let Some(new) = profile {
            self.guests += usize::from(new.guest.is_some());
            self.ids_by_instance.extend(new.instance_id.map(|instance| (instance, id.clone())));
        }
    }

    fn record(&self, change: Change) -> Record {
        Record::Consumer { group: self.id.clone(), change: ConsumerRecord(Box::new(change)) }
    }

    fn write(&mut self, step: &mut Step<'_>, change: Change) {
        self.apply(step.now, &change);
        self.stirred_ms = Some(step.now.steady_ms);
        step.effects.records.push(self.record(change));
    }

    fn raise_epoch(&mut self, step: &mut Step<'_>) {
        let number = self.epoch.number.checked_add(1).unwrap_or(FIRST_EPOCH);
        self.write(step, Change::Epoch(Some(Epoch { number, since_ms: step.now.wall_ms })));
    }

    pub fn erasure(&self) -> Vec<Record> {
        let members = self.members.keys().flat_map(Change::member_tombstones);
        let patterns = self.topics.patterns().map(|pattern| Change::Matches(pattern.clone(), None));
        let own = [Change::AssignmentEpoch(None), Change::Topics(None), Change::Epoch(None)];
        members.chain(patterns).chain(own).map(|change| self.record(change)).collect()
    }

    pub fn pace(&self) -> Pace {
        self.pace.unwrap_or(Pace::DEFAULT)
    }

    /// About what it takes in memory. Every record repeats the ids, so they count for more.
    pub fn size_bytes(&self) -> usize {
        let members = self
            .members
            .iter()
            .map(|(id, member)| MEMBER_BYTES + 3 * (self.id.len() + id.len()) + member.profile.size_bytes());
        GROUP_BYTES + self.id.len() + members.sum::<usize>() + self.topics.size_bytes()
    }

    /// The id under which the group knows the sender.
    fn identify(&self, identity: Identity<'_>) -> Result<Arc<str>, ErrorCode> {
        if let Some(instance) = identity.instance_id
            && **self.ids_by_instance.get(instance).ok_or(ErrorCode::UnknownMemberId)? != *identity.member_id
        {
            return Err(ErrorCode::FencedInstanceId);
        }
        let known = self.members.get_key_value(identity.member_id);
        known.map(|(id, _)| id.clone()).ok_or(ErrorCode::UnknownMemberId)
    }

    fn member_mut(&mut self, id: &str) -> &mut Member {
        self.members.get_mut(id).expect("it has been identified")
    }

    pub fn next_deadline_ms(&self) -> Option<u64> {
        self.members.values().map(|member| member.deadline_ms(self.pace())).min()
    }

    pub fn tick(&mut self, step: &mut Step<'_>) {
        let late = self.members.iter().filter(|(_, it)| it.deadline_ms(self.pace()) <= step.now.steady_ms);
        self.remove(step, late.map(|(id, _)| id.clone()).collect());
    }

    /// LeaveGroup, by which an administrator also removes members of the consumer protocol.
    pub fn leave(&mut self, step: &mut Step<'_>, leaving: &[Identity<'_>]) -> Vec<Result<(), ErrorCode>> {
        let find = |identity: &Identity<'_>| match identity
            .instance_id
            .filter(|_| identity.member_id.is_empty())
        {
            Some(instance) => self.ids_by_instance.get(instance).cloned().ok_or(ErrorCode::UnknownMemberId),
            None => self.identify(*identity),
        };
        let found: Vec<_> = leaving.iter().map(find).collect();
        self.remove(step, found.iter().flatten().cloned().collect());
        found.into_iter().map(|id| id.map(drop)).collect()
    }

    fn remove(&mut self, step: &mut Step<'_>, ids: BTreeSet<Arc<str>>) {
        if !ids.is_empty() {
            ids.iter().flat_map(Change::member_tombstones).for_each(|change| self.write(step, change));
            self.forget_unwanted_topics(step);
            self.raise_epoch(step);
            if self.members.is_empty() {
                self.write(step, Change::AssignmentEpoch(Some(self.epoch.number)));
            }
        }
    }
}
