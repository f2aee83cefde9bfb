//! Feeds committed entries to the caller's state, and keeps snapshots of it.

use std::io::Cursor;

use openraft::storage::RaftStateMachine;
use openraft::{
    AnyError, BasicNode, Entry, EntryPayload, LogId, RaftSnapshotBuilder, Snapshot, SnapshotMeta,
    StorageIOError, StoredMembership,
};

use crate::format::{SnapshotHead, Written};
use crate::store::{SNAPSHOT, Store, Stored};
use crate::{Types, VoterId};

/// The state that the log builds. It lives in memory: a start restores a snapshot and applies what follows.
///
/// An error stops the log, since skipping an entry would leave this node different from the others.
pub trait Machine: Send + Sync + 'static {
    fn apply(&mut self, entry: &[u8]) -> Result<(), String>;
    fn snapshot(&self) -> Vec<u8>;
    fn restore(&mut self, snapshot: &[u8]) -> Result<(), String>;
}

type Meta = SnapshotMeta<VoterId, BasicNode>;

#[derive(Clone)]
struct Saved {
    meta: Meta,
    data: Vec<u8>,
}

impl Written for Saved {
    type Form = (SnapshotHead, Vec<u8>);

    fn to_form(self) -> Self::Form {
        (self.meta.to_form(), self.data)
    }

    fn from_form((head, data): Self::Form) -> Self {
        Self { meta: Written::from_form(head), data }
    }
}

impl From<Saved> for Snapshot<Types> {
    fn from(saved: Saved) -> Self {
        Self { meta: saved.meta, snapshot: Box::new(Cursor::new(saved.data)) }
    }
}

pub(crate) struct Applier<M> {
    store: Store,
    machine: M,
    applied: Meta,
}

impl<M: Machine> Applier<M> {
    pub fn open(store: Store, machine: M) -> Stored<Self> {
        let mut applier = Self { store, machine, applied: Meta::default() };
        if let Some(saved) = applier.store.get(SNAPSHOT)? {
            applier.restore(saved)?;
        }
        Ok(applier)
    }

    pub fn apply_all(mut self) -> Stored<()> {
        let entries =
            self.store.entries(self.applied.last_log_id.map_or(0, |last| last.index.saturating_add(1))..)?;
        entries.into_iter().try_for_each(|entry| self.apply_one(entry))
    }

    fn apply_one(&mut self, Entry { log_id, payload }: Entry<Types>) -> Stored<()> {
        match payload {
            EntryPayload::Normal(entry) if !entry.is_empty() => {
                let applied = self.machine.apply(&entry);
                applied.map_err(|cause| StorageIOError::apply(log_id, AnyError::error(cause)))?;
            }
            EntryPayload::Membership(voters) => {
                self.applied.last_membership = StoredMembership::new(Some(log_id), voters);
            }
            EntryPayload::Normal(_) | EntryPayload::Blank => {}
        }
        self.applied.last_log_id = Some(log_id);
        Ok(())
    }

    fn restore(&mut self, saved: Saved) -> Stored<()> {
        let restored = self.machine.restore(&saved.data);
        restored.map_err(|cause| StorageIOError::read_snapshot(None, AnyError::error(cause)))?;
        self.applied = saved.meta;
        Ok(())
    }
}

impl<M: Machine> RaftStateMachine<Types> for Applier<M> {
    type SnapshotBuilder = Saver;

    async fn applied_state(
        &mut self,
    ) -> Stored<(Option<LogId<VoterId>>, StoredMembership<VoterId, BasicNode>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<I>(&mut self, entries: I) -> Stored<Vec<()>>
    where
        I: IntoIterator<Item = Entry<Types>> + Send,
    {
        entries.into_iter().map(|entry| self.apply_one(entry)).collect()
    }

    async fn get_snapshot_builder(&mut self) -> Saver {
        let snapshot_id = self.applied.last_log_id.map(|id| id.to_string()).unwrap_or_default();
        let saved =
            Saved { meta: Meta { snapshot_id, ..self.applied.clone() }, data: self.machine.snapshot() };
        Saver { store: self.store.clone(), saved }
    }

    async fn begin_receiving_snapshot(&mut self) -> Stored<Box<Cursor<Vec<u8>>>> {
        Ok(Box::default())
    }

    async fn install_snapshot(&mut self, meta: &Meta, snapshot: Box<Cursor<Vec<u8>>>) -> Stored<()> {
        let saved = Saved { meta: meta.clone(), data: snapshot.into_inner() };
        self.store.set(SNAPSHOT, saved.clone())?;
        self.restore(saved)
    }

    async fn get_current_snapshot(&mut self) -> Stored<Option<Snapshot<Types>>> {
        Ok(self.store.get::<Saved>(SNAPSHOT)?.map(Snapshot::from))
    }
}

pub(crate) struct Saver {
    store: Store,
    saved: Saved,
}

impl RaftSnapshotBuilder<Types> for Saver {
    async fn build_snapshot(&mut self) -> Stored<Snapshot<Types>> {
        // A newer snapshot from the leader may have been installed since this one was taken.
        let current = self.store.get::<Saved>(SNAPSHOT)?;
        if current.is_none_or(|current| current.meta.last_log_id <= self.saved.meta.last_log_id) {
            self.store.set(SNAPSHOT, self.saved.clone())?;
        }
        Ok(self.saved.clone().into())
    }
}
