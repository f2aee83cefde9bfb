//! The groups of one `__consumer_offsets` partition.

mod audit;
mod consumers;
mod expiry;
mod orders;
mod room;
mod staging;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use audit::{Audit, SkipEntry};
pub use orders::{Order, unknown_group};
use tidelog_wire::batch::Batch;
use tidelog_wire::{ErrorCode, Malformed};

use crate::case::{Case, Group};
use crate::consumer::ConsumerGroup;
use crate::dossier::Dossier;
use crate::membership::{Membership, Step};
use crate::{
    Bounds, CommitRequest, Effects, GroupDescription, GroupState, GroupType, Identity, JoinRequest, Limits,
    Now, Offsets, Part, Record, Starting, Surroundings, SyncRequest, Ticket,
};

/// The partition that holds a group. Kafka goes by Java's string hash, and tools count on that.
pub fn shard_of(group: &str, partitions: usize) -> usize {
    let hash = group.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) as usize % partitions
}

/// Deadlines on the steady clock, each with its group.
#[derive(Debug, Default)]
struct Agenda(BTreeSet<(u64, Arc<str>)>);

impl Agenda {
    fn shift(&mut self, id: &Arc<str>, from_ms: Option<u64>, to_ms: Option<u64>) {
        if from_ms != to_ms {
            from_ms.into_iter().for_each(|at_ms| _ = self.0.remove(&(at_ms, id.clone())));
            self.0.extend(to_ms.map(|at_ms| (at_ms, id.clone())));
        }
    }

    fn first_ms(&self) -> Option<u64> {
        self.0.first().map(|(at_ms, _)| *at_ms)
    }

    fn due(&self, until_ms: u64) -> Vec<Arc<str>> {
        self.0.iter().take_while(|(at_ms, _)| *at_ms <= until_ms).map(|(_, id)| id.clone()).collect()
    }
}

#[derive(Debug)]
pub struct Shard {
    limits: Limits,
    groups: BTreeMap<Arc<str>, Group>,
    dossiers: BTreeMap<Arc<str>, Dossier>,
    staging: staging::Staging,
    wakes: Agenda,
    audits: Agenda,
    /// About the memory that the consumer groups take.
    consumer_bytes: usize,
    tenancy: room::Tenancy,
    /// Tells this shard's audits from those of one that was loaded before it.
    identity: Arc<()>,
}

impl Shard {
    pub fn new(limits: Limits) -> Self {
        let (groups, dossiers, staging, wakes, audits, tenancy, identity) = Default::default();
        Self { limits, groups, dossiers, staging, wakes, audits, consumer_bytes: 0, tenancy, identity }
    }

    /// Applies the next batches of the shard's log.
    pub fn load(&mut self, now: Now, batches: &[u8]) -> Result<(), Malformed> {
        let mut scratch = Vec::new();
        for batch in Batch::all(batches) {
            let batch = batch?;
            if let Some(marker) = batch.marker() {
                self.load_marker(marker);
                continue;
            }
            for record in batch.records(&mut scratch).or(Err(Malformed("a batch does not decompress")))? {
                let record = record?;
                let record = Record::decode(record.key.unwrap_or_default(), record.value)?;
                match batch.header.is_transactional() {
                    true => self.load_staged(batch.header.producer.id, record),
                    false => self.apply(now, &record),
                }
            }
        }
        Ok(())
    }

    /// Takes up what was under way, once the whole log is loaded.
    pub fn finish_loading(&mut self, now: Now) {
        self.dossiers.retain(|_, dossier| !dossier.is_blank());
        self.guess_readers();
        for id in self.all_ids() {
            self.case(now, &id, &mut Effects::default(), |case| {
                case.date_positions();
                case.reopen_unjudged();
                case.resume_steering();
                case.sweep(true);
                case.recall_moves();
            });
            self.schedule(&id);
        }
    }

    fn apply(&mut self, now: Now, record: &Record) {
        match record {
            Record::Offset { group, value: None, .. } if !self.groups.contains_key(group) => {}
            Record::Offset { group, topic, partition, value } => {
                self.group_or_new(group).offsets.apply(topic, *partition, value.as_ref());
            }
            Record::Group { group, value: Some(stored) } => {
                let membership = &mut self.group_or_new(group).membership;
                if membership.group_type() != GroupType::Classic {
                    *membership = Membership::new(group.clone());
                }
                if let Membership::Classic(classic) = membership {
                    classic.apply(now, stored);
                }
            }
            Record::Group { group, value: None } => self.end_membership(group, GroupType::Classic),
            Record::Consumer { group, change } => self.apply_to_consumers(now, group, &change.0),
            Record::Note { group, note } => self.dossiers.entry(group.clone()).or_default().apply(&note.0),
        }
    }

    fn end_membership(&mut self, id: &Arc<str>, ended: GroupType) {
        let Some(group) = self.groups.get_mut(id).filter(|it| it.membership.group_type() == ended) else {
            return;
        };
        group.membership = Membership::new(id.clone());
        self.consumer_bytes -= std::mem::take(&mut group.counted_bytes);
        self.tenancy.reweigh(&mut group.weight, 0);
        self.wakes.shift(id, group.wake_at_ms.take(), None);
        if !group.has_commits() {
            self.groups.remove(id);
        }
    }

    /// When [`Self::tick`] is next due, on the steady clock.
    pub fn next_deadline_ms(&self) -> Option<u64> {
        self.wakes.first_ms()
    }

    pub fn tick(&mut self, now: Now, effects: &mut Effects) {
        for id in self.wakes.due(now.steady_ms) {
            self.case(now, &id, effects, |case| {
                case.on_members(Membership::tick);
                case.keep_guards();
            });
            self.schedule(&id);
        }
    }

    pub fn join(
        &mut self,
        now: Now,
        ticket: Ticket,
        (group, request): (&str, JoinRequest),
        around: &dyn Surroundings,
        effects: &mut Effects,
    ) {
        let allowed_sessions = self.limits.min_session_timeout_ms..=self.limits.max_session_timeout_ms;
        let is_member =
            self.groups.get(group).is_some_and(|it| it.membership.heard_ms(&request.member_id).is_some());
        let refusal = if !allowed_sessions.contains(&request.session_timeout_ms) {
            ErrorCode::InvalidSessionTimeout
        } else if !request.member_id.is_empty() && !self.groups.contains_key(group) {
            ErrorCode::UnknownMemberId
        } else if let Err(full) = self.check_room(group, request.size_bytes(), !is_member) {
            full.code
        } else {
            self.group_or_new(&group.into());
            let admission = self.admission(around);
            self.step(now, group, effects, |group, step| group.join(step, ticket, request, admission));
            return;
        };
        effects.joins.push((ticket, Err((refusal, request.member_id))));
    }

    pub fn sync(
        &mut self,
        now: Now,
        ticket: Ticket,
        group: &str,
        request: SyncRequest<'_>,
        effects: &mut Effects,
    ) {
        let bytes = request.assignments.values().map(|assignment| assignment.len()).sum();
        if bytes > 0
            && self.groups.contains_key(group)
            && let Err(full) = self.check_room(group, bytes, false)
        {
            return effects.syncs.push((ticket, Err(full.code)));
        }
        if self.step(now, group, effects, |group, step| group.sync(step, ticket, request)).is_none() {
            effects.syncs.push((ticket, Err(ErrorCode::UnknownMemberId)));
        }
    }

    pub fn heartbeat(
        &mut self,
        now: Now,
        group: &str,
        identity: Identity<'_>,
        generation: i32,
    ) -> Result<(), ErrorCode> {
        let membership = &mut self.groups.get_mut(group).ok_or(ErrorCode::UnknownMemberId)?.membership;
        let answer = membership.heartbeat(now, identity, generation);
        if membership.group_type() == GroupType::Consumer {
            self.after_guest_heartbeat(now, group, answer.is_err());
        }
        answer
    }

    pub fn leave(
        &mut self,
        now: Now,
        group: &str,
        leaving: &[Identity<'_>],
        effects: &mut Effects,
    ) -> Vec<Result<(), ErrorCode>> {
        self.note_goodbyes(now, group, leaving, effects);
        self.step(now, group, effects, |group, step| group.leave(step, leaving))
            .unwrap_or_else(|| vec![Err(ErrorCode::UnknownMemberId); leaving.len()])
    }

    fn note_goodbyes(&mut self, now: Now, group: &str, leaving: &[Identity<'_>], effects: &mut Effects) {
        if self.dossiers.get(group).is_some_and(|dossier| !dossier.helm.probations.is_empty()) {
            self.case(now, group, effects, |case| {
                leaving.iter().for_each(|it| case.note_goodbye(it.member_id))
            });
        }
    }

    /// Stores all of the offsets or none, apart from those that would undo a replay.
    pub fn commit(
        &mut self,
        now: Now,
        request: CommitRequest<'_>,
        around: &dyn Surroundings,
        effects: &mut Effects,
    ) -> Result<(), ErrorCode> {
        if !self.make_room_for(&request)? {
            return Ok(());
        }
        self.case(now, request.group, effects, |case| case.commit(request, around))
    }

    /// A commit from outside creates its group. Says whether the group exists.
    fn make_room_for(&mut self, request: &CommitRequest<'_>) -> Result<bool, ErrorCode> {
        if !self.groups.contains_key(request.group) {
            if request.generation >= 0 {
                return Err(ErrorCode::GroupIdNotFound);
            }
            request.check_size()?;
            if request.offsets.is_empty() {
                return Ok(false);
            }
            self.check_room(request.group, 0, false).map_err(|full| full.code)?;
            self.group_or_new(&request.group.into());
            self.schedule(request.group);
        }
        Ok(true)
    }

    /// Call it before answering an OffsetFetch that names its partitions.
    pub fn start(
        &mut self,
        now: Now,
        (group, client_id): (&str, &str),
        wanted: impl Iterator<Item = Part>,
        (bounds, around): (Option<&Bounds>, &dyn Surroundings),
        effects: &mut Effects,
    ) -> Starting {
        if self.groups.get(group).is_none_or(|group| group.membership.size() == 0) {
            return Starting::Pinned(BTreeMap::new());
        }
        self.case(now, group, effects, |case| case.start(client_id, wanted, bounds, around))
    }

    pub fn offsets(&self, group: &str) -> Option<&Offsets> {
        self.groups.get(group).map(|group| &group.offsets)
    }

    pub fn describe(&self, group: &str) -> Option<GroupDescription> {
        self.groups.get(group).map(|group| group.membership.describe())
    }

    pub fn group_type(&self, group: &str) -> Option<GroupType> {
        self.groups.get(group).map(|group| group.membership.group_type())
    }

    /// Each group's name, protocol type and state.
    pub fn list(&self) -> impl Iterator<Item = (&str, &str, GroupState)> {
        self.groups
            .iter()
            .map(|(id, Group { membership, .. })| (&**id, membership.protocol_type(), membership.state()))
    }

    /// The groups that exist, and those of which only a dossier is left.
    fn all_ids(&self) -> BTreeSet<Arc<str>> {
        self.groups.keys().chain(self.dossiers.keys()).cloned().collect()
    }

    fn group_or_new(&mut self, id: &Arc<str>) -> &mut Group {
        self.groups.entry(id.clone()).or_insert_with(|| Group::new(id.clone()))
    }

    /// Runs a rule on a group and its dossier, either of which may not exist.
    fn case<T>(
        &mut self,
        now: Now,
        id: &str,
        effects: &mut Effects,
        rule: impl FnOnce(&mut Case<'_>) -> T,
    ) -> T {
        let (mut no_group, mut no_dossier) = (None, None);
        let group = self.groups.get_mut(id).unwrap_or_else(|| no_group.insert(Group::new(id.into())));
        let dossier = self.dossiers.get_mut(id).unwrap_or_else(|| no_dossier.insert(Dossier::default()));
        let (audit_at_ms, steered) = (dossier.audit_at_ms, (dossier.helm.revision, dossier.helm.due_ms));
        let result = rule(&mut Case { group, dossier, now, limits: &self.limits, effects });

        let was_steered = steered != (dossier.helm.revision, dossier.helm.due_ms);
        let (name, mut next_audit_ms) = (group.membership.id(), dossier.audit_at_ms);
        match no_dossier {
            Some(new) if new.is_blank() => next_audit_ms = None,
            Some(new) => drop(self.dossiers.insert(name.clone(), new)),
            None => {}
        }
        self.audits.shift(name, audit_at_ms, next_audit_ms.filter(|_| self.limits.audits));
        if was_steered {
            self.schedule(id);
        }
        result
    }

    /// Runs something that may change a group's deadlines. `None` if there is no such group.
    fn step<T>(
        &mut self,
        now: Now,
        id: &str,
        effects: &mut Effects,
        rule: impl FnOnce(&mut Membership, &mut Step<'_>) -> T,
    ) -> Option<T> {
        self.groups.get(id)?;
        let result = self.case(now, id, effects, |case| case.on_members(rule));
        self.schedule(id);
        Some(result)
    }

    fn schedule(&mut self, id: &str) {
        let Some(group) = self.groups.get_mut(id) else { return };
        let steering_ms = self.dossiers.get(id).and_then(|dossier| dossier.helm.due_ms);
        let next_ms = group.membership.next_deadline_ms().into_iter().chain(steering_ms).min();
        self.wakes.shift(group.membership.id(), std::mem::replace(&mut group.wake_at_ms, next_ms), next_ms);
        self.tenancy.reweigh(&mut group.weight, group.membership.size_bytes());
        let bytes = group.membership.as_consumer().map_or(0, ConsumerGroup::size_bytes);
        self.consumer_bytes =
            self.consumer_bytes + bytes - std::mem::replace(&mut group.counted_bytes, bytes);
    }
}
