//! The metadata log: entries that the cluster's voters agree on, applied in one order everywhere.
//!
//! Entries are opaque bytes, and no openraft type leaves this crate. Raft has a thread of its own, so that
//! neither its syncs nor a busy broker delay the other. An entry is synced before it counts.
//!
//! Raft runs no timers here. openraft has no pre-vote, so a node that was cut off would unseat a healthy
//! leader; the caller, which hears from every voter anyway, says when to [`Quorum::stand`] instead.

#![expect(clippy::result_large_err, reason = "openraft's traits fix the error type")]

mod format;
mod machine;
mod network;
mod status;
mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::Cursor;
use std::path::Path;
use std::sync::Arc;

use openraft::{BasicNode, ChangeMembers, Raft, SnapshotPolicy};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use uuid::Uuid;

pub use format::Position;
pub use machine::Machine;
pub use network::{Dialer, Line, is_message};
pub use status::{Member, Status};
pub use store::files;

/// A start replays at most about this many entries on top of a snapshot.
const ENTRIES_PER_SNAPSHOT: u64 = 1000;
/// openraft gives each call this long, a sync included. For as long after the last entry, it refuses votes.
const CALL_TIMEOUT_MS: u64 = 600;

/// A node that lost its disk has lost its vote too, so it must come back as somebody else.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct VoterId {
    pub node: i32,
    pub directory: Uuid,
}

impl fmt::Display for VoterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.node, self.directory)
    }
}

openraft::declare_raft_types!(Types: D = Vec<u8>, R = (), NodeId = VoterId, Node = BasicNode);

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    cause: String,
    /// The file is not what was written, so opening it again will not help.
    pub is_damage: bool,
}

impl Error {
    fn new(cause: impl fmt::Display) -> Self {
        Self { cause: cause.to_string(), is_damage: false }
    }

    fn damage(cause: impl fmt::Display) -> Self {
        Self { is_damage: true, ..Self::new(cause) }
    }
}

/// Gives the machine all that a stopped node's file holds, committed or not. Opening the file changes it.
pub fn read(path: &Path, machine: impl Machine) -> Result<(), Error> {
    machine::Applier::open(store::Store::open(path)?, machine)
        .and_then(|it| it.apply_all())
        .map_err(Error::damage)
}

pub struct Quorum {
    raft: Raft<Types>,
    /// Dropping the sender ends the thread; the receiver then hears that the store is closed.
    thread: std::sync::Mutex<Option<(oneshot::Sender<()>, oneshot::Receiver<()>)>>,
}

impl fmt::Debug for Quorum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.status().fmt(f)
    }
}

impl Quorum {
    pub async fn open(
        path: &Path,
        id: VoterId,
        machine: impl Machine,
        dialer: impl Dialer,
    ) -> Result<Self, Error> {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::new)?;
        let (started, start) = oneshot::channel();
        let (stop, stopping) = oneshot::channel();
        let (closed, close) = oneshot::channel();
        let path = path.to_owned();
        let run = move || {
            runtime.block_on(async {
                let _ = started.send(start_raft(&path, id, machine, dialer).await);
                let _ = stopping.await;
            });
            drop(runtime);
            let _ = closed.send(());
        };
        std::thread::Builder::new().name("raft".into()).spawn(run).map_err(Error::new)?;
        let raft = start.await.map_err(Error::new)??;
        Ok(Self { raft, thread: Some((stop, close)).into() })
    }

    pub fn status(&self) -> Status {
        Status::of(&self.raft)
    }

    /// Waits until the status passes the test, or Raft has ended.
    pub async fn until(&self, test: impl Fn(&Status) -> bool) {
        let mut changes = self.raft.metrics();
        while !test(&self.status()) && changes.changed().await.is_ok() {}
    }

    /// Returns if Raft has ended for a failure of its disk or of the machine.
    pub async fn failure(&self) -> Error {
        let mut changes = self.raft.metrics();
        let ended = changes.wait_for(|metrics| metrics.running_state.is_err()).await;
        ended
            .ok()
            .and_then(|metrics| metrics.running_state.clone().err())
            .map_or(Error::new("it ended"), Error::new)
    }

    /// Starts a new log with these voters and their addresses. Only one of them may do so.
    pub async fn found(&self, voters: BTreeMap<VoterId, String>) -> Result<(), Error> {
        let voters: BTreeMap<_, _> =
            voters.into_iter().map(|(id, address)| (id, BasicNode::new(address))).collect();
        self.raft.initialize(voters).await.map_err(Error::new)?;
        self.until(|status| !status.members.is_empty()).await;
        Ok(())
    }

    /// Starts an election.
    pub async fn stand(&self) {
        let _ = self.raft.trigger().elect().await;
    }

    /// Has a leader tell every member how far the log is committed, and so hear of any later election.
    pub async fn announce(&self) {
        let _ = self.raft.trigger().heartbeat().await;
    }

    /// Returns once the entry is committed and this node has applied it, and gives the term that it is from.
    /// An empty entry is not shown to the machine. After an error, the entry may yet be committed.
    pub async fn propose(&self, entry: Vec<u8>) -> Result<u64, Error> {
        Ok(self.raft.client_write(entry).await.map_err(Error::new)?.log_id.leader_id.term)
    }

    /// Takes a request from another node's [`Line`].
    pub async fn answer(&self, request: &[u8]) -> Result<Vec<u8>, Error> {
        network::answer(&self.raft, request).await
    }

    /// Makes a node a member, or changes its address. A new member has no vote.
    pub async fn enrol(&self, id: VoterId, address: &str) -> Result<(), Error> {
        self.change(ChangeMembers::SetNodes([(id, BasicNode::new(address))].into())).await
    }

    /// Those that lose their vote stay members.
    pub async fn set_voters(&self, voters: BTreeSet<VoterId>) -> Result<(), Error> {
        self.change(ChangeMembers::ReplaceAllVoters(voters)).await
    }

    /// None of them may have a vote.
    pub async fn expel(&self, members: BTreeSet<VoterId>) -> Result<(), Error> {
        self.change(ChangeMembers::RemoveNodes(members)).await
    }

    async fn change(&self, change: ChangeMembers<VoterId, BasicNode>) -> Result<(), Error> {
        let done = self.raft.change_membership(change, true).await.map_err(Error::new)?.log_id.index;
        self.until(|status| status.applied > done).await;
        Ok(())
    }

    pub async fn stop(&self) {
        let _ = self.raft.shutdown().await;
        let thread = self.thread.lock().expect("never poisoned").take();
        if let Some((stop, closed)) = thread {
            drop(stop);
            let _ = closed.await;
        }
    }
}

async fn start_raft(
    path: &Path,
    id: VoterId,
    machine: impl Machine,
    dialer: impl Dialer,
) -> Result<Raft<Types>, Error> {
    let config = openraft::Config {
        snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_PER_SNAPSHOT),
        max_in_snapshot_log_to_keep: ENTRIES_PER_SNAPSHOT / 10,
        max_payload_entries: 64,
        install_snapshot_timeout: 30_000,
        enable_elect: false,
        enable_heartbeat: false,
        heartbeat_interval: CALL_TIMEOUT_MS,
        election_timeout_min: CALL_TIMEOUT_MS + 1,
        election_timeout_max: CALL_TIMEOUT_MS + 2,
        ..Default::default()
    };
    let store = store::Store::open(path)?;
    let machine = machine::Applier::open(store.clone(), machine).map_err(Error::damage)?;
    let raft = Raft::new(id, Arc::new(config), network::Network(dialer), store, machine)
        .await
        .map_err(Error::new)?;
    // The status is blank until Raft has been through its loop.
    raft.is_initialized().await.map_err(Error::new)?;
    Ok(raft)
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use openraft::StorageError;
    use openraft::testing::{StoreBuilder, Suite};
    use tempfile::TempDir;

    use super::*;
    use crate::machine::Applier;
    use crate::store::Store;

    #[derive(Clone, Default)]
    struct Concatenation(Arc<Mutex<Vec<u8>>>);

    impl Machine for Concatenation {
        fn apply(&mut self, entry: &[u8]) -> Result<(), String> {
            self.0.lock().unwrap().extend(entry);
            Ok(())
        }

        fn snapshot(&self) -> Vec<u8> {
            self.0.lock().unwrap().clone()
        }

        fn restore(&mut self, snapshot: &[u8]) -> Result<(), String> {
            *self.0.lock().unwrap() = snapshot.to_vec();
            Ok(())
        }
    }

    impl From<u64> for VoterId {
        fn from(node: u64) -> Self {
            Self { node: node as i32, directory: Uuid::nil() }
        }
    }

    struct Builder;

    impl StoreBuilder<Types, Store, Applier<Concatenation>, TempDir> for Builder {
        async fn build(&self) -> Result<(TempDir, Store, Applier<Concatenation>), StorageError<VoterId>> {
            let dir = tempfile::tempdir().unwrap();
            let store = Store::open(&dir.path().join("raft")).unwrap();
            let applier = Applier::open(store.clone(), Concatenation::default()).unwrap();
            Ok((dir, store, applier))
        }
    }

    #[test]
    fn the_store_passes_openrafts_own_suite() {
        Suite::test_all(Builder).unwrap();
    }

    /// Calls go straight to the other node.
    #[derive(Clone, Default)]
    struct Room(Arc<Mutex<BTreeMap<VoterId, Arc<Quorum>>>>);

    impl Dialer for Room {
        type Line = (Room, VoterId);

        fn line(&self, to: VoterId, _: &str) -> Self::Line {
            (self.clone(), to)
        }
    }

    impl Line for (Room, VoterId) {
        async fn call(&mut self, request: Vec<u8>) -> std::io::Result<Vec<u8>> {
            let other = self.0.0.lock().unwrap().get(&self.1).cloned().ok_or(std::io::ErrorKind::NotFound)?;
            other.answer(&request).await.map_err(std::io::Error::other)
        }
    }

    impl Room {
        async fn enter(&self, dir: &TempDir, node: u64) -> (Arc<Quorum>, Concatenation) {
            let (path, machine) = (dir.path().join(node.to_string()), Concatenation::default());
            let quorum =
                Arc::new(Quorum::open(&path, node.into(), machine.clone(), self.clone()).await.unwrap());
            self.0.lock().unwrap().insert(node.into(), quorum.clone());
            (quorum, machine)
        }
    }

    #[tokio::test]
    async fn a_restart_and_a_newcomer_both_get_every_entry_after_the_log_was_purged() {
        let (dir, room) = (tempfile::tempdir().unwrap(), Room::default());
        let entries: Vec<u8> = (0..ENTRIES_PER_SNAPSHOT + 50).map(|n| n as u8).collect();
        let (first, _) = room.enter(&dir, 1).await;
        first.found([(1.into(), String::new())].into()).await.unwrap();
        first.until(|status| status.elected).await;
        for entry in &entries {
            first.propose(vec![*entry]).await.unwrap();
        }
        first.raft.wait(None).metrics(|metrics| metrics.purged.is_some(), "purged").await.unwrap();
        first.stop().await;

        let (first, machine) = room.enter(&dir, 1).await;
        assert_eq!(first.status().members.len(), 1);
        first.propose(Vec::new()).await.unwrap();
        assert_eq!(machine.snapshot(), entries);

        let (second, machine) = room.enter(&dir, 2).await;
        first.enrol(2.into(), "").await.unwrap();
        first.set_voters([1.into(), 2.into()].into()).await.unwrap();
        second.until(|status| status.applied >= first.status().applied).await;
        assert_eq!(machine.snapshot(), entries);
        assert!(!second.status().has_majority(|id| id.node == 2));
    }
}
