//! The groups of one `__consumer_offsets` partition.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tidelog_wire::batch::Batch;
use tidelog_wire::{ErrorCode, Malformed};

use crate::classic::{ClassicGroup, Step};
use crate::{
    CommitRequest, Committed, Effects, GroupDescription, GroupState, Identity, JoinRequest, Limits, Now,
    Offsets, Record, SyncRequest, Ticket,
};

/// Every commit record repeats the group's name, so a small request could make a huge batch.
const MAX_COMMIT_BYTES: usize = 16 << 20;
const COMMIT_OVERHEAD_BYTES: usize = 64;

/// The partition that holds a group. Kafka goes by Java's string hash, and tools count on that.
pub fn shard_of(group: &str, partitions: usize) -> usize {
    let hash = group.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) as usize % partitions
}

#[derive(Debug)]
struct Group {
    membership: ClassicGroup,
    offsets: Offsets,
    /// No later than the membership's next deadline. Heartbeats only put that off, so they leave this alone.
    wake_at_ms: Option<u64>,
}

#[derive(Debug)]
pub struct Shard {
    limits: Limits,
    groups: BTreeMap<Arc<str>, Group>,
    wakes: BTreeSet<(u64, Arc<str>)>,
}

impl Shard {
    pub fn new(limits: Limits) -> Self {
        Self { limits, groups: BTreeMap::new(), wakes: BTreeSet::new() }
    }

    /// Applies the next batches of the shard's log.
    pub fn load(&mut self, now: Now, batches: &[u8]) -> Result<(), Malformed> {
        let mut scratch = Vec::new();
        for batch in Batch::all(batches) {
            for record in batch?.records(&mut scratch).or(Err(Malformed("a batch does not decompress")))? {
                let record = record?;
                self.apply(now, &Record::decode(record.key.unwrap_or_default(), record.value)?);
            }
        }
        Ok(())
    }

    /// Applies a record, whether just decided on or read from the log.
    fn apply(&mut self, now: Now, record: &Record) {
        match record {
            Record::Offset { group, value: None, .. } if !self.groups.contains_key(group) => {}
            Record::Offset { group, topic, partition, value } => {
                self.group_or_new(group).offsets.apply(topic, *partition, value.as_ref());
            }
            Record::Group { group, value: Some(stored) } => {
                self.group_or_new(group).membership.apply(now, stored);
                self.schedule(group);
            }
            Record::Group { group, value: None } => {
                if let Some(wake_at_ms) = self.groups.remove(group).and_then(|removed| removed.wake_at_ms) {
                    self.wakes.remove(&(wake_at_ms, group.clone()));
                }
            }
        }
    }

    /// When [`Self::tick`] is next due, on the steady clock.
    pub fn next_deadline_ms(&self) -> Option<u64> {
        self.wakes.first().map(|(at_ms, _)| *at_ms)
    }

    pub fn tick(&mut self, now: Now, effects: &mut Effects) {
        let due = self.wakes.iter().take_while(|(at_ms, _)| *at_ms <= now.steady_ms);
        for id in due.map(|(_, id)| id.clone()).collect::<Vec<_>>() {
            self.step(now, &id, effects, ClassicGroup::tick);
        }
    }

    pub fn join(
        &mut self,
        now: Now,
        ticket: Ticket,
        group: &str,
        request: JoinRequest,
        effects: &mut Effects,
    ) {
        let allowed_sessions = self.limits.min_session_timeout_ms..=self.limits.max_session_timeout_ms;
        let refusal = if !allowed_sessions.contains(&request.session_timeout_ms) {
            ErrorCode::InvalidSessionTimeout
        } else if request.member_id.is_empty() || self.groups.contains_key(group) {
            self.group_or_new(&group.into());
            self.step(now, group, effects, |group, step| group.join(step, ticket, request));
            return;
        } else {
            ErrorCode::UnknownMemberId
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
        self.groups
            .get_mut(group)
            .ok_or(ErrorCode::UnknownMemberId)?
            .membership
            .heartbeat(now, identity, generation)
    }

    pub fn leave(
        &mut self,
        now: Now,
        group: &str,
        leaving: &[Identity<'_>],
        effects: &mut Effects,
    ) -> Vec<Result<(), ErrorCode>> {
        self.step(now, group, effects, |group, step| group.leave(step, leaving))
            .unwrap_or_else(|| vec![Err(ErrorCode::UnknownMemberId); leaving.len()])
    }

    /// Stores all of the offsets or none.
    pub fn commit(
        &mut self,
        now: Now,
        request: CommitRequest<'_>,
        effects: &mut Effects,
    ) -> Result<(), ErrorCode> {
        let group = match self.groups.get_mut(request.group) {
            Some(group) => {
                group.membership.admit_commit(now, request.identity, request.generation)?;
                group.membership.id().clone()
            }
            None if request.generation < 0 => request.group.into(),
            None => return Err(ErrorCode::GroupIdNotFound),
        };
        let size = |(topic, _, committed): &(Arc<str>, i32, Committed)| {
            group.len() + topic.len() + committed.metadata.len() + COMMIT_OVERHEAD_BYTES
        };
        if request.offsets.iter().map(size).sum::<usize>() > MAX_COMMIT_BYTES {
            return Err(ErrorCode::InvalidCommitOffsetSize);
        }
        for (topic, partition, committed) in request.offsets {
            self.record(
                now,
                Record::Offset { group: group.clone(), topic, partition, value: Some(committed) },
                effects,
            );
        }
        Ok(())
    }

    pub fn offsets(&self, group: &str) -> Option<&Offsets> {
        self.groups.get(group).map(|group| &group.offsets)
    }

    pub fn describe(&self, group: &str) -> Option<GroupDescription> {
        self.groups.get(group).map(|group| group.membership.describe())
    }

    /// Each group's name, protocol type and state.
    pub fn list(&self) -> impl Iterator<Item = (&str, &str, GroupState)> {
        self.groups
            .iter()
            .map(|(id, Group { membership, .. })| (&**id, membership.protocol_type(), membership.state()))
    }

    pub fn delete_group(&mut self, now: Now, group: &str, effects: &mut Effects) -> Result<(), ErrorCode> {
        let membership = &self.groups.get(group).ok_or(ErrorCode::GroupIdNotFound)?.membership;
        if membership.state() != GroupState::Empty {
            return Err(ErrorCode::NonEmptyGroup);
        }
        let group = membership.id().clone();
        self.delete_offsets_where(now, &group, effects, |_, _, _| true);
        self.record(now, Record::Group { group, value: None }, effects);
        Ok(())
    }

    /// Gives the topics whose offsets stay because the group is subscribed to them.
    pub fn delete_offsets<'a>(
        &mut self,
        now: Now,
        group: &str,
        partitions: &BTreeSet<(&'a str, i32)>,
        effects: &mut Effects,
    ) -> Result<BTreeSet<&'a str>, ErrorCode> {
        let membership = &self.groups.get(group).ok_or(ErrorCode::GroupIdNotFound)?.membership;
        if membership.state() != GroupState::Empty && !membership.is_consumer_group() {
            return Err(ErrorCode::NonEmptyGroup);
        }
        let subscribed = membership.subscribed_topics();
        let mut in_use: BTreeSet<_> = partitions.iter().map(|(topic, _)| *topic).collect();
        in_use.retain(|topic| subscribed.as_ref().is_none_or(|subscribed| subscribed.contains(*topic)));
        self.delete_offsets_where(now, group, effects, |topic, partition, _| {
            !in_use.contains(topic) && partitions.contains(&(topic, partition))
        });
        Ok(in_use)
    }

    /// Deletes the commits of topics that no longer exist.
    pub fn forget_topics(
        &mut self,
        now: Now,
        effects: &mut Effects,
        is_gone: impl Fn(&str, &Committed) -> bool,
    ) {
        for group in self.group_ids() {
            self.delete_offsets_where(now, &group, effects, |topic, _, committed| is_gone(topic, committed));
        }
    }

    /// Deletes expired commits, and then the groups that have neither commits nor members.
    ///
    /// A commit's time runs only while no member is subscribed to its topic: from when it was made or the
    /// group emptied, whichever is later. Both are stored, so a restart does not move them.
    pub fn expire(&mut self, now: Now, effects: &mut Effects) {
        let retention_ms = self.limits.offsets_retention_ms;
        for id in self.group_ids() {
            let membership = &self.groups[&id].membership;
            let (state, emptied_ms) = (membership.state(), membership.emptied_ms());
            let settled = matches!(state, GroupState::Empty | GroupState::Stable);
            let Some(subscribed) = membership.subscribed_topics().filter(|_| settled) else { continue };
            let abandoned = membership.is_abandoned();
            self.delete_offsets_where(now, &id, effects, |topic, _, committed| {
                let unused_since_ms =
                    emptied_ms.map_or(committed.at_ms, |emptied_ms| emptied_ms.max(committed.at_ms));
                let expires_ms = committed.expires_ms.unwrap_or(unused_since_ms.saturating_add(retention_ms));
                now.wall_ms >= expires_ms && !subscribed.contains(topic)
            });
            if abandoned && self.groups[&id].offsets.is_empty() {
                self.record(now, Record::Group { group: id, value: None }, effects);
            }
        }
    }

    fn group_ids(&self) -> Vec<Arc<str>> {
        self.groups.keys().cloned().collect()
    }

    fn group_or_new(&mut self, id: &Arc<str>) -> &mut Group {
        self.groups.entry(id.clone()).or_insert_with(|| Group {
            membership: ClassicGroup::new(id.clone()),
            offsets: Offsets::default(),
            wake_at_ms: None,
        })
    }

    fn record(&mut self, now: Now, record: Record, effects: &mut Effects) {
        self.apply(now, &record);
        effects.records.push(record);
    }

    fn delete_offsets_where(
        &mut self,
        now: Now,
        id: &str,
        effects: &mut Effects,
        goes: impl Fn(&str, i32, &Committed) -> bool,
    ) {
        let Some((group, Group { offsets, .. })) = self.groups.get_key_value(id) else { return };
        let mut tombstones = Vec::new();
        for (topic, partitions) in offsets.by_topic() {
            let going =
                partitions.iter().filter(|(partition, committed)| goes(topic, **partition, committed));
            tombstones.extend(going.map(|(&partition, _)| Record::Offset {
                group: group.clone(),
                topic: topic.clone(),
                partition,
                value: None,
            }));
        }
        tombstones.into_iter().for_each(|tombstone| self.record(now, tombstone, effects));
    }

    /// Runs something that may change a group's deadlines. `None` if there is no such group.
    fn step<T>(
        &mut self,
        now: Now,
        id: &str,
        effects: &mut Effects,
        action: impl FnOnce(&mut ClassicGroup, &mut Step<'_>) -> T,
    ) -> Option<T> {
        let result = action(
            &mut self.groups.get_mut(id)?.membership,
            &mut Step { now, limits: &self.limits, effects },
        );
        self.schedule(id);
        Some(result)
    }

    fn schedule(&mut self, id: &str) {
        let Some(group) = self.groups.get_mut(id) else { return };
        let id = group.membership.id();
        if let Some(at_ms) = group.wake_at_ms {
            self.wakes.remove(&(at_ms, id.clone()));
        }
        group.wake_at_ms = group.membership.next_deadline_ms();
        self.wakes.extend(group.wake_at_ms.map(|at_ms| (at_ms, id.clone())));
    }
}
