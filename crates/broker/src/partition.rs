//! A replica behind its lock, and the tasks that wait on it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tidelog_cluster::Image;
use tidelog_coordinator::Deliveries;
use tidelog_replica::{Effect, Policy, Replica};
use tidelog_storage::{Appended, Damage, Error, Log, SharedLog};
use tidelog_wire::batch::OwnedBatch;
use tidelog_wire::{ErrorCode, LeaderEpoch, Offset, PartitionId, Refusal};
use tokio::sync::Notify;
use tokio::task::block_in_place;
use tokio::time::{Instant, timeout_at};

use crate::clock;
use crate::complaints::Complaints;
use crate::host::Host;

#[derive(Debug)]
pub struct Partition {
    pub id: PartitionId,
    pub topic: Arc<str>,
    pub deliveries: Mutex<Deliveries>,
    own: Weak<Self>,
    host: Arc<Host>,
    state: Mutex<State>,
    complaints: Complaints,
    /// As a follower, it has had no room for its leader's records.
    turned_away: AtomicBool,
}

#[derive(Debug)]
struct State {
    /// `None` once it is closed.
    replica: Option<Replica>,
    watchers: Vec<Weak<Notify>>,
}

/// Records that are in a leader's log, and may or may not be committed.
#[derive(Clone, Debug)]
pub struct Written {
    pub partition: Arc<Partition>,
    pub epoch: LeaderEpoch,
    pub end: Offset,
}

/// One batch's place, with the epoch that gave it and the log's start at that time.
pub type Placed = Result<(Appended, LeaderEpoch, Offset), Refusal>;

impl Partition {
    pub fn new(id: PartitionId, topic: Arc<str>, host: Arc<Host>, replica: Replica) -> Arc<Self> {
        let mut deliveries = Deliveries::default();
        deliveries.take_over(clock::steady_ms(), replica.log().end());
        let state = Mutex::new(State { replica: Some(replica), watchers: Vec::new() });
        Arc::new_cyclic(|own| Self {
            id,
            topic,
            deliveries: Mutex::new(deliveries),
            own: own.clone(),
            host,
            state,
            complaints: Complaints::default(),
            turned_away: false.into(),
        })
    }

    /// Gives the replica the role that the metadata says.
    pub fn assign(&self, image: &Image, policy: Arc<Policy>) {
        let _ = self.change(|replica| {
            let (now_ms, has_led) = (clock::steady_ms(), replica.leader().is_some());
            replica.assign(now_ms, image, policy);
            if !has_led && replica.leader().is_some() {
                self.deliveries.lock().take_over(now_ms, replica.log().end());
            }
        });
    }

    /// Changes the replica under its lock, and then carries out its effects.
    pub fn change<T>(&self, action: impl FnOnce(&mut Replica) -> T) -> Result<T, ErrorCode> {
        let mut state = self.state.lock();
        let replica = state.replica.as_mut().ok_or(ErrorCode::NotLeaderOrFollower)?;
        let result = action(replica);
        let effects = replica.take_effects();
        let woken =
            if effects.contains(&Effect::Changed) { std::mem::take(&mut state.watchers) } else { Vec::new() };
        drop(state);

        wake(woken);
        for effect in effects.into_iter().filter(|effect| *effect != Effect::Changed) {
            self.host.carry_out(self.own.upgrade().expect("the caller holds it"), effect);
        }
        Ok(result)
    }

    pub fn look<T>(&self, look: impl FnOnce(&Replica) -> Result<T, ErrorCode>) -> Result<T, ErrorCode> {
        look(self.state.lock().replica.as_ref().ok_or(ErrorCode::NotLeaderOrFollower)?)
    }

    /// Looks, and if that says so, has `watcher` notified of the replica's next change.
    pub fn look_and_watch<T>(
        &self,
        watcher: &Arc<Notify>,
        look: impl FnOnce(&Replica) -> Result<(T, bool), ErrorCode>,
    ) -> Result<T, ErrorCode> {
        let mut state = self.state.lock();
        let (seen, watch) = look(state.replica.as_ref().ok_or(ErrorCode::NotLeaderOrFollower)?)?;
        let watchers = &mut state.watchers;
        if watch && !watchers.iter().any(|known| known.as_ptr() == Arc::as_ptr(watcher)) {
            watchers.retain(|known| known.strong_count() > 0);
            watchers.push(Arc::downgrade(watcher));
        }
        Ok(seen)
    }

    /// Waits until `look` has an answer.
    pub async fn wait_for(
        &self,
        deadline: Instant,
        look: impl Fn(&Replica) -> Option<Result<(), ErrorCode>>,
    ) -> Result<(), ErrorCode> {
        let watcher = Arc::new(Notify::new());
        loop {
            let answer = self.look_and_watch(&watcher, |replica| Ok(with_openness(look(replica))))?;
            match answer {
                Some(answer) => return answer,
                None => timeout_at(deadline, watcher.notified()).await.or(Err(ErrorCode::RequestTimedOut))?,
            }
        }
    }

    pub fn close(&self) -> Option<Replica> {
        let mut state = self.state.lock();
        wake(std::mem::take(&mut state.watchers));
        state.replica.take()
    }

    /// Appends as the leader, for as long as `admit` allows, and gives each batch's outcome.
    pub fn append(
        &self,
        batches: &[OwnedBatch],
        admit: impl Fn(&Replica) -> Result<(), ErrorCode>,
    ) -> Vec<Placed> {
        let mut placed = Vec::with_capacity(batches.len());
        let failure = loop {
            let step = self.change(|replica| {
                admit(replica)?;
                let known = replica.log().producers().len();
                let appended = replica.append(&batches[placed.len()..], clock::wall_ms());
                if let new @ 1.. = replica.log().producers().len().saturating_sub(known) {
                    self.host.producers.remembered.fetch_add(new, Relaxed);
                }
                let (epoch, start) = (replica.epoch(), replica.log().start());
                let outcomes = appended.map_err(|error| self.complain(error))?;
                placed.extend(outcomes.into_iter().map(|outcome| outcome.map(|place| (place, epoch, start))));
                Ok(())
            });
            match step.flatten() {
                Ok(()) if placed.len() == batches.len() => break None,
                Ok(()) => match self.add_segment() {
                    Ok(()) => {}
                    Err(code) => break Some(code),
                },
                Err(code) => break Some(code),
            }
        };
        self.host.note_written(batches.iter().map(|batch| batch.header.size).sum());
        failure.into_iter().for_each(|code| placed.resize(batches.len(), Err(code.into())));
        placed
    }

    pub fn add_segment(&self) -> Result<(), ErrorCode> {
        block_in_place(|| self.host.store.add_segment(self)).map_err(|error| self.complain(error))
    }

    /// Makes the logs' starts durable, with one round of syncs for all.
    pub fn checkpoint(partitions: &[&Arc<Self>]) -> Result<(), ErrorCode> {
        let Some(first) = partitions.first() else { return Ok(()) };
        let mut distinct = partitions.to_vec();
        distinct.sort_by_key(|partition| partition.id);
        distinct.dedup_by_key(|partition| partition.id);
        block_in_place(|| first.host.store.checkpoint(&distinct)).map_err(|error| first.complain(error))
    }

    pub fn note_turned_away(&self) {
        if !self.turned_away.swap(true, Relaxed) {
            self.host.space.alarm.notify_one();
        }
    }

    pub fn take_turned_away(&self) -> bool {
        self.turned_away.swap(false, Relaxed)
    }

    /// Tells the operator what went wrong, and gives what to tell the client.
    pub fn complain(&self, error: Error) -> ErrorCode {
        if let Error::Damaged(Damage { offset: Some(offset), .. }) = error {
            self.host.suspicions.add(self.id, (self.own.clone(), offset));
        }
        if matches!(error, Error::SyncFailed { .. }) || self.complaints.is_due() {
            self.host.report(error);
        }
        ErrorCode::KafkaStorageError
    }
}

fn with_openness<T>(answer: Option<T>) -> (Option<T>, bool) {
    let is_open = answer.is_none();
    (answer, is_open)
}

fn wake(watchers: Vec<Weak<Notify>>) {
    watchers.iter().filter_map(Weak::upgrade).for_each(|watcher| watcher.notify_one());
}

impl SharedLog for Partition {
    fn with<T>(&self, action: impl FnOnce(&mut Log) -> T) -> Option<T> {
        self.change(|replica| action(replica.log_mut())).ok()
    }
}

impl Written {
    /// Whether this node has led the partition without a break since.
    pub fn is_current(&self) -> bool {
        self.partition.look(|replica| replica.check_leader(self.epoch).map(drop)).is_ok()
    }

    /// `None` while the records' fate is open. `watcher` is then notified when that may have changed.
    pub fn fate(&self, watcher: &Arc<Notify>) -> Option<Result<(), ErrorCode>> {
        let look = |replica: &Replica| Ok(with_openness(replica.fate(self.epoch, self.end)));
        self.partition.look_and_watch(watcher, look).unwrap_or_else(|code| Some(Err(code)))
    }

    pub async fn committed(&self, deadline: Instant) -> Result<(), ErrorCode> {
        self.partition.wait_for(deadline, |replica| replica.fate(self.epoch, self.end)).await
    }
}
