//! A partition's leader: what is committed, and who is in sync.
//!
//! Offsets here count only what is as safe as the topic asks: synced, or written where durability is
//! `replicated`.

use serde::{Deserialize, Serialize};
use tidelog_wire::{BrokerId, LeaderEpoch, Offset};

use crate::{BrokerEpoch, Image, PartitionState};

/// A proposal is sent again until the metadata shows what became of it.
const PROPOSAL_REPEAT_MS: u64 = 500;

/// What a follower reports of a log that matches the leader's. Later reports compare as greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Progress {
    pub broker_epoch: BrokerEpoch,
    pub held: Offset,
    pub start: Offset,
    pub compacted: Offset,
}

/// A request to the controller. It holds only against the partition's `version`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IsrChange {
    pub version: u64,
    /// Each with the epoch in which it caught up.
    pub add: Vec<(BrokerId, BrokerEpoch)>,
    pub remove: Vec<BrokerId>,
}

#[derive(Debug)]
struct Follower {
    id: BrokerId,
    in_sync: bool,
    /// Its epoch by the metadata, if it is active.
    active_epoch: Option<BrokerEpoch>,
    progress: Option<Progress>,
    /// An end of the leader's log that it has yet to reach, and since when.
    owes: Option<(Offset, u64)>,
}

#[derive(Debug)]
pub struct Leader {
    epoch: LeaderEpoch,
    epoch_start: Offset,
    version: u64,
    min_isr: usize,
    followers: Vec<Follower>,
    /// With when it was last sent.
    proposal: Option<(IsrChange, u64)>,
}

impl Leader {
    pub fn new(epoch: LeaderEpoch, log_end: Offset) -> Self {
        Self { epoch, epoch_start: log_end, version: 0, min_isr: 1, followers: Vec::new(), proposal: None }
    }

    pub fn epoch(&self) -> LeaderEpoch {
        self.epoch
    }

    /// Takes in the metadata of this epoch.
    pub fn observe(&mut self, state: &PartitionState, image: &Image) {
        // A new version is the only proof: the proposal is either in it or can never be applied.
        self.proposal.take_if(|(change, _)| change.version != state.version);
        (self.version, self.min_isr) = (state.version, state.min_isr);

        let mut before = std::mem::take(&mut self.followers);
        for &id in state.replicas.iter().filter(|id| Some(**id) != state.leader) {
            let (in_sync, active_epoch) = (state.isr.contains(&id), image.active_epoch(id));
            let known = before.iter().position(|follower| follower.id == id).map(|at| before.swap_remove(at));
            let (progress, owes) = known.map_or((None, None), |known| (known.progress, known.owes));
            self.followers.push(Follower { id, in_sync, active_epoch, progress, owes });
        }
    }

    pub fn followers(&self) -> impl Iterator<Item = BrokerId> {
        self.followers.iter().map(|follower| follower.id)
    }

    /// Whether the high watermark waits for this follower.
    pub fn waits_for(&self, id: BrokerId) -> bool {
        self.awaited().any(|follower| follower.id == id)
    }

    /// The in-sync followers that a consumer at this offset could read from.
    pub fn followers_holding(&self, offset: Offset) -> impl Iterator<Item = BrokerId> {
        let holds = move |progress: Progress| (progress.start..=progress.held).contains(&offset);
        self.followers.iter().filter(move |it| it.in_sync && it.progress.is_some_and(holds)).map(|it| it.id)
    }

    /// Proposed members count too: the controller may elect one before its answer is seen here.
    fn awaited(&self) -> impl Iterator<Item = &Follower> {
        let proposed = |id| self.proposal.iter().any(|(change, _)| change.add.iter().any(|new| new.0 == id));
        self.followers.iter().filter(move |follower| follower.in_sync || proposed(follower.id))
    }

    pub fn has_enough_in_sync(&self) -> bool {
        1 + self.followers.iter().filter(|follower| follower.in_sync).count() >= self.min_isr
    }

    /// Until then, an earlier leader may have told clients of a later end than this one knows to be committed.
    pub fn knows_the_end(&self, high_watermark: Offset) -> bool {
        high_watermark >= self.epoch_start
    }

    /// How far everything is committed, given what this replica holds. `None` while nothing can be.
    pub fn committed(&self, own: Offset) -> Option<Offset> {
        let held_by_all = self.awaited().try_fold(own, |lowest, next| Some(lowest.min(next.progress?.held)));
        held_by_all.filter(|_| self.has_enough_in_sync())
    }

    /// How far every follower, in sync or not, has compacted. `None` if there is none.
    pub fn compacted_by_followers(&self) -> Option<Offset> {
        self.followers.iter().map(|follower| follower.progress.map_or(Offset(0), |it| it.compacted)).min()
    }

    /// Whether every in-sync follower has deleted its records below `start`.
    pub fn followers_start_at(&self, start: Offset) -> bool {
        self.awaited().all(|follower| follower.progress.is_some_and(|progress| progress.start >= start))
    }

    pub fn on_progress(&mut self, id: BrokerId, progress: Progress) {
        let Some(follower) = self.followers.iter_mut().find(|follower| follower.id == id) else { return };
        if follower.progress.is_none_or(|known| known <= progress) {
            follower.progress = Some(progress);
            follower.owes.take_if(|(end, _)| *end <= progress.held);
        }
    }

    /// What the follower reported no longer holds, or can no longer be followed up.
    pub fn forget(&mut self, id: BrokerId) {
        self.followers.iter_mut().filter(|follower| follower.id == id).for_each(|it| it.progress = None);
    }

    /// Proposes the followers that have caught up.
    pub fn admit(&mut self, now_ms: u64, high_watermark: Offset) -> Option<IsrChange> {
        // A new leader's watermark may trail what the old one committed, hence the second bound.
        let needed = high_watermark.max(self.epoch_start);
        let caught_up = |follower: &Follower| {
            let progress = follower.progress.filter(|it| !follower.in_sync && it.held >= needed)?;
            // One that was dropped for lagging is level with the watermark, because it held that back.
            let current = follower.active_epoch == Some(progress.broker_epoch) && follower.owes.is_none();
            current.then_some((follower.id, progress.broker_epoch))
        };
        let add = self.followers.iter().filter_map(caught_up).collect();
        self.propose(now_ms, add, Vec::new())
    }

    /// Proposes dropping the members that have kept a record waiting for longer than `patience_ms` allows them.
    pub fn tick(
        &mut self,
        now_ms: u64,
        log_end: Offset,
        patience_ms: impl Fn(BrokerId) -> u64,
    ) -> Option<IsrChange> {
        let mut remove = Vec::new();
        for follower in self.followers.iter_mut().filter(|follower| follower.in_sync) {
            if follower.progress.is_none_or(|progress| progress.held < log_end) {
                let (_, since_ms) = *follower.owes.get_or_insert((log_end, now_ms));
                remove.extend((now_ms - since_ms >= patience_ms(follower.id)).then_some(follower.id));
            }
        }
        if let Some((change, sent_ms)) = &mut self.proposal
            && now_ms - *sent_ms >= PROPOSAL_REPEAT_MS
        {
            *sent_ms = now_ms;
            return Some(change.clone());
        }
        self.propose(now_ms, Vec::new(), remove)
    }

    /// Whether ticks can do anything before the next append, report or change of metadata.
    pub fn is_at_rest(&self, log_end: Offset) -> bool {
        let is_level = |follower: &Follower| follower.progress.is_some_and(|it| it.held >= log_end);
        self.proposal.is_none() && self.awaited().all(is_level)
    }

    fn propose(
        &mut self,
        now_ms: u64,
        add: Vec<(BrokerId, BrokerEpoch)>,
        remove: Vec<BrokerId>,
    ) -> Option<IsrChange> {
        if self.proposal.is_some() || add.is_empty() && remove.is_empty() {
            return None;
        }
        let change = IsrChange { version: self.version, add, remove };
        self.proposal = Some((change.clone(), now_ms));
        Some(change)
    }
}
