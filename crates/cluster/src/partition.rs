//! Who holds a partition, who leads it, and who may lead it next.

use serde::{Deserialize, Serialize};
use tidelog_wire::{BrokerId, LeaderEpoch};

use crate::settings::Layers;

/// What a replica must have done with a record to count as holding it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Durability {
    Disk,
    /// Written is enough, so a crash may cost a replica records that it had reported.
    Replicated,
}

/// Every member of `isr` and of `eligible` holds every committed record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionState {
    /// The first is the preferred leader.
    pub replicas: Vec<BrokerId>,
    /// The in-sync replicas. All are active, so this is empty while there is no leader.
    pub isr: Vec<BrokerId>,
    /// Dropped while the in-sync set was too small to commit anything, so they have missed nothing.
    pub eligible: Vec<BrokerId>,
    /// They would be eligible, but may have lost records in a crash.
    pub last_known: Vec<BrokerId>,
    /// Their logs cannot be opened, so not even an unclean election may choose them.
    pub damaged: Vec<BrokerId>,
    /// The `min.insync.replicas` in force. It is kept here so that leader and controller go by the same.
    pub min_isr: usize,
    pub durability: Durability,
    /// The durability was `Replicated` at some time, perhaps when a broker that is now down crashed.
    pub ever_unsynced: bool,
    pub leader: Option<BrokerId>,
    pub epoch: LeaderEpoch,
    /// This epoch's leader was not known to hold every committed record.
    pub unclean: bool,
    /// Counts every change.
    pub version: u64,
    /// During a reassignment: the replicas before it and after it. Meanwhile `replicas` holds both.
    pub moving: Option<Box<(Vec<BrokerId>, Vec<BrokerId>)>>,
    pub created_ms: i64,
}

impl PartitionState {
    /// `active` are those of the replicas that can take part at once.
    pub(crate) fn new(
        replicas: Vec<BrokerId>,
        active: Vec<BrokerId>,
        settings: Layers<'_>,
        now_ms: i64,
    ) -> Self {
        let mut state = Self {
            min_isr: 1,
            durability: Durability::Disk,
            ever_unsynced: false,
            isr: replicas.clone(),
            replicas,
            eligible: Vec::new(),
            last_known: Vec::new(),
            damaged: Vec::new(),
            leader: active.first().copied(),
            epoch: LeaderEpoch(0),
            unclean: false,
            version: 0,
            moving: None,
            created_ms: now_ms,
        };
        state.follow(settings);
        state.set_isr(active);
        state
    }

    /// The replicas that the partition has once any reassignment is over.
    pub fn target(&self) -> &[BrokerId] {
        self.moving.as_ref().map_or(&self.replicas, |moving| &moving.1)
    }

    pub fn adding(&self) -> impl Iterator<Item = BrokerId> {
        let before = self.moving.as_ref().map_or(&self.replicas, |moving| &moving.0);
        self.replicas.iter().copied().filter(|replica| !before.contains(replica))
    }

    pub fn removing(&self) -> impl Iterator<Item = BrokerId> {
        self.replicas.iter().copied().filter(|replica| !self.target().contains(replica))
    }

    /// Nobody is known to hold everything, so the last-known replicas must compare their logs.
    pub fn awaits_log_ends(&self) -> bool {
        self.leader.is_none() && self.eligible.is_empty() && !self.last_known.is_empty()
    }

    /// No replica can be shown to hold every committed record, whichever come back.
    pub fn needs_unclean_election(&self) -> bool {
        self.leader.is_none() && self.eligible.is_empty() && self.last_known.is_empty()
    }

    pub(crate) fn set_isr(&mut self, isr: Vec<BrokerId>) {
        let before = std::mem::replace(&mut self.isr, isr);
        self.damaged.retain(|replica| self.replicas.contains(replica) && !self.isr.contains(replica));
        if self.isr.len() >= self.min_isr {
            self.eligible.clear();
            self.last_known.clear();
        } else {
            self.eligible.extend(before);
            self.eligible.retain(|replica| !self.isr.contains(replica));
            self.last_known.retain(|replica| !self.isr.contains(replica));
        }
    }

    pub(crate) fn set_leader(&mut self, leader: Option<BrokerId>) {
        self.leader = leader;
        self.epoch.0 += 1;
        self.unclean = false;
    }

    /// Takes a broker that has gone quiet, stopped or restarted out of the in-sync set.
    pub(crate) fn drop_member(&mut self, broker: BrokerId) {
        if self.isr.contains(&broker) {
            self.set_isr(self.isr.iter().copied().filter(|member| *member != broker).collect());
        }
        if self.leader == Some(broker) {
            self.leader = None;
        }
    }

    /// A dropped member may have lost the end of its log.
    pub(crate) fn doubt(&mut self, broker: BrokerId) {
        if self.eligible.contains(&broker) {
            self.eligible.retain(|replica| *replica != broker);
            self.last_known.push(broker);
        }
    }

    /// A dropped member has lost all of its log.
    pub(crate) fn disown(&mut self, broker: BrokerId) {
        self.eligible.retain(|replica| *replica != broker);
        self.last_known.retain(|replica| *replica != broker);
    }

    /// Chooses a leader that holds every committed record, if an active broker does.
    pub(crate) fn elect(&mut self, is_active: impl Fn(BrokerId) -> bool) {
        let by_preference = || self.target().iter().chain(&self.replicas).copied();
        if let Some(member) = by_preference().find(|replica| self.isr.contains(replica)) {
            self.set_leader(Some(member));
        } else if let Some(safe) = by_preference().find(|id| self.eligible.contains(id) && is_active(*id)) {
            self.set_isr(vec![safe]);
            self.set_leader(Some(safe));
        } else if let (&[], &[only]) = (&self.eligible[..], &self.last_known[..])
            && is_active(only)
        {
            self.elect_unproven(only);
        }
    }

    /// From now on this replica's log is the truth, and what others hold beyond it counts for nothing.
    pub(crate) fn elect_unproven(&mut self, leader: BrokerId) {
        self.isr = vec![leader];
        self.eligible.clear();
        self.last_known.clear();
        self.set_leader(Some(leader));
    }

    /// Takes on the topic's settings. The in-sync minimum rises only with the copies that a reassignment adds.
    pub(crate) fn follow(&mut self, settings: Layers<'_>) {
        self.durability = settings.durability();
        self.ever_unsynced |= self.durability == Durability::Replicated;
        let wanted = settings.min_isr(self.target().len());
        let counted = self.replicas.len() - self.adding().filter(|new| !self.isr.contains(new)).count();
        self.min_isr = wanted.min(counted).min(self.target().len());
        self.set_isr(self.isr.clone());
    }

    /// Starts a reassignment, or redirects the one that is under way.
    pub(crate) fn move_to(&mut self, target: Vec<BrokerId>) {
        let before = self.moving.take().map_or_else(|| self.replicas.clone(), |moving| moving.0);
        let holds_data =
            |id: &BrokerId| [&self.isr, &self.eligible, &self.last_known].iter().any(|set| set.contains(id));
        let others =
            self.replicas.iter().filter(|id| !target.contains(id) && (before.contains(id) || holds_data(id)));
        self.replicas = target.iter().chain(others).copied().collect();
        self.moving = Some(Box::new((before, target)));
    }

    /// Ends a reassignment once the new replicas are in sync and enough in-sync ones remain.
    pub(crate) fn finish_move(&mut self) {
        let Some(moving) = &self.moving else { return };
        let staying: Vec<_> = self.isr.iter().copied().filter(|member| moving.1.contains(member)).collect();
        let caught_up = moving.1.iter().all(|id| moving.0.contains(id) || self.isr.contains(id));
        if caught_up && staying.len() >= self.min_isr {
            self.replicas = self.target().to_vec();
            self.moving = None;
            self.leader = self.leader.filter(|leader| staying.contains(leader));
            self.set_isr(staying);
        }
    }
}
