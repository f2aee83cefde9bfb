//! Leaders and in-sync sets.

use serde::{Deserialize, Serialize};
use tidelog_wire::{BrokerId, ErrorCode, LeaderEpoch, Offset, PartitionId};

use super::{Controller, Decision, refuse};
use crate::{BrokerEpoch, IsrChange, PartitionState, Record};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Election {
    Preferred,
    /// Any active replica will do if no safe one is.
    Unclean,
}

/// Where a replica's log ends while its partition has no leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogEnd {
    pub broker_epoch: BrokerEpoch,
    /// The partition's epoch when this was measured.
    pub as_of: LeaderEpoch,
    pub last_epoch: LeaderEpoch,
    pub end: Offset,
}

impl Controller {
    /// Edits a partition, draws the consequences, and records the result if it differs.
    pub(super) fn change(&mut self, id: PartitionId, edit: impl FnOnce(&mut PartitionState)) {
        let topic = self.image.topic(id.topic).expect("the caller found the partition");
        let before = &topic.partitions[id.partition as usize];
        let settings = self.layers().with_topic(&topic.settings);
        let mut state = before.clone();
        edit(&mut state);

        // An election may be all that a reassignment waited for, and its end may call for another.
        for _ in 0..2 {
            state.follow(settings);
            state.finish_move();
            if state.leader.is_some() {
                break;
            }
            state.elect(|replica| self.image.is_active(replica));
            if state.leader.is_none() && settings.flag("unclean.leader.election.enable") {
                self.elect_any(&mut state);
            }
        }
        if state.leader.is_none() && before.leader.is_some() {
            state.set_leader(None);
        }
        // A removed replica deletes its log when it learns of that. Should it be added again first, the new
        // epoch keeps the leader from taking that log for one that is in sync.
        let lost_a_replica = before.replicas.iter().any(|replica| !state.replicas.contains(replica));
        if lost_a_replica && state.leader.is_some() && state.epoch == before.epoch {
            state.set_leader(state.leader);
        }
        if state != *before {
            state.version = before.version + 1;
            self.record(Record::PartitionChanged(id, state));
        }
    }

    pub(super) fn change_each(
        &mut self,
        wanted: impl Fn(&PartitionState) -> bool,
        edit: impl Fn(PartitionId, &mut PartitionState),
    ) {
        let ids: Vec<_> =
            self.image.partitions().filter(|(_, state)| wanted(state)).map(|(id, _)| id).collect();
        ids.into_iter().for_each(|id| self.change(id, |state| edit(id, state)));
    }

    fn elect_any(&self, state: &mut PartitionState) {
        let mut likeliest_first = state.last_known.iter().chain(&state.replicas).copied();
        let can_lead =
            |replica: &BrokerId| self.image.is_active(*replica) && !state.damaged.contains(replica);
        if let Some(leader) = likeliest_first.find(can_lead) {
            state.elect_unproven(leader);
            state.unclean = true;
        }
    }

    pub(super) fn change_isr(&mut self, id: PartitionId, change: &IsrChange) -> Decision {
        let state = self.partition(id)?;
        if state.version != change.version {
            return Err(ErrorCode::InvalidUpdateVersion.into());
        }
        let current = change.add.iter().filter(|(new, epoch)| self.image.active_epoch(*new) == Some(*epoch));
        let staying = state.isr.iter().filter(|member| !change.remove.contains(member));
        let isr = staying.copied().chain(current.map(|(new, _)| *new)).collect();
        self.change(id, |state| {
            state.set_isr(isr);
            // Even if nothing else changes: this is how the leader learns that its proposal is settled.
            state.version += 1;
        });
        Ok(())
    }

    /// Elects the longest log once all of the last-known replicas have reported theirs.
    pub(super) fn note_log_end(&mut self, id: PartitionId, broker: BrokerId, end: LogEnd) -> Decision {
        let state = self.partition(id)?.clone();
        if !state.awaits_log_ends() {
            return Err(ErrorCode::ElectionNotNeeded.into());
        }
        let ends = self.log_ends.entry(id).or_default();
        ends.insert(broker, end);
        let length_of = |replica: &BrokerId| {
            let end = ends.get(replica).filter(|end| end.as_of == state.epoch)?;
            let current = self.image.active_epoch(*replica) == Some(end.broker_epoch);
            current.then_some((end.last_epoch, end.end, *replica))
        };
        let lengths: Option<Vec<_>> = state.last_known.iter().map(length_of).collect();
        if let Some((.., longest)) = lengths.and_then(|lengths| lengths.into_iter().max()) {
            self.log_ends.remove(&id);
            self.change(id, |state| state.elect_unproven(longest));
        }
        Ok(())
    }

    pub(super) fn elect(&mut self, id: PartitionId, election: Election) -> Decision {
        let mut state = self.partition(id)?.clone();
        let preferred = state.replicas[0];
        match election {
            Election::Preferred if state.leader == Some(preferred) => Err(ErrorCode::ElectionNotNeeded)?,
            Election::Preferred if state.isr.contains(&preferred) => state.set_leader(Some(preferred)),
            Election::Preferred => {
                refuse(ErrorCode::PreferredLeaderNotAvailable, format!("Broker {preferred} is not in sync."))?
            }
            Election::Unclean if state.leader.is_some() => Err(ErrorCode::ElectionNotNeeded)?,
            Election::Unclean => self.elect_any(&mut state),
        }
        if state.leader.is_none() {
            let message = if state.replicas.iter().all(|replica| state.damaged.contains(replica)) {
                "Every replica was damaged when its broker started. Restore one or move it away, and restart \
                 that broker."
            } else {
                "No replica is running and undamaged."
            };
            return refuse(ErrorCode::EligibleLeadersNotAvailable, message);
        }
        self.change(id, |before| *before = state);
        Ok(())
    }

    pub(super) fn restore_leaders(&mut self) {
        self.change_each(
            |state| state.leader != Some(state.replicas[0]) && state.isr.contains(&state.replicas[0]),
            |_, state| state.set_leader(Some(state.replicas[0])),
        );
    }
}
