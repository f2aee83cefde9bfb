//! The metadata log: entries that the cluster's voters agree on, applied in one order everywhere.
//!
//! Entries are opaque bytes, and no openraft type leaves this crate. Raft has a thread of its own, so that
//! neither its syncs nor a busy broker delay the other. An entry is synced before it counts.

#![expect(clippy::result_large_err, reason = "openraft's traits fix the error type")]

mod machine;
mod network;
mod store;

use std::collections::BTreeMap;
use std::fmt;
use std::io::Cursor;
use std::path::Path;
use std::sync::Arc;

use openraft::{BasicNode, Raft, ServerState, SnapshotPolicy};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use uuid::Uuid;

pub use machine::Machine;

/// A start replays at most about this many entries on top of a snapshot.
const ENTRIES_PER_SNAPSHOT: u64 = 1000;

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
#[error("{0}")]
pub struct Error(String);

impl Error {
    fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

pub struct Quorum {
    raft: Raft<Types>,
    /// Dropping the sender ends the thread; the receiver then hears that the store is closed.
    thread: std::sync::Mutex<Option<(oneshot::Sender<()>, oneshot::Receiver<()>)>>,
}

impl Quorum {
    /// Opens the log at `path`, or founds one, with this node as the only voter.
    pub async fn start(path: &Path, id: VoterId, machine: impl Machine) -> Result<Self, Error> {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::new)?;
        let (started, start) = oneshot::channel();
        let (stop, stopping) = oneshot::channel();
        let (closed, close) = oneshot::channel();
        let path = path.to_owned();
        let run = move || {
            runtime.block_on(async {
                let _ = started.send(lead(&path, id, machine).await);
                let _ = stopping.await;
            });
            drop(runtime);
            let _ = closed.send(());
        };
        std::thread::Builder::new().name("raft".into()).spawn(run).map_err(Error::new)?;
        let raft = start.await.map_err(Error::new)??;
        Ok(Self { raft, thread: Some((stop, close)).into() })
    }

    /// Returns once the entry is durable and this node has applied it.
    pub async fn propose(&self, entry: Vec<u8>) -> Result<(), Error> {
        self.raft.client_write(entry).await.map(drop).map_err(Error::new)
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

async fn lead(path: &Path, id: VoterId, machine: impl Machine) -> Result<Raft<Types>, Error> {
    let config = openraft::Config {
        snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_PER_SNAPSHOT),
        max_in_snapshot_log_to_keep: ENTRIES_PER_SNAPSHOT / 10,
        // A lone voter has nobody to hear from, so no timer needs to run.
        enable_tick: false,
        heartbeat_interval: 60_000,
        election_timeout_min: 120_000,
        election_timeout_max: 180_000,
        ..Default::default()
    };
    let store = store::Store::open(path)?;
    let machine = machine::Applier::open(store.clone(), machine).map_err(Error::new)?;
    let raft = Raft::new(id, Arc::new(config), network::NoPeers, store, machine).await.map_err(Error::new)?;

    if raft.is_initialized().await.map_err(Error::new)? {
        raft.trigger().elect().await.map_err(Error::new)?;
    } else {
        raft.initialize(BTreeMap::from([(id, BasicNode::default())])).await.map_err(Error::new)?;
    }
    // The election is under way once Raft has answered something sent after it.
    let voters =
        raft.with_raft_state(|state| state.membership_state.effective().voter_ids().collect::<Vec<_>>());
    if voters.await.map_err(Error::new)? != [id] {
        return Err(Error::new("it belongs to another node"));
    }
    raft.wait(None).state(ServerState::Leader, "the lone voter leads").await.map_err(Error::new)?;
    raft.client_write(Vec::new()).await.map_err(Error::new)?;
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
        fn apply(&mut self, _index: u64, entry: &[u8]) -> Result<(), String> {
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

    #[tokio::test]
    async fn a_restart_applies_every_entry_again_also_past_a_snapshot() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("raft");
        let entries: Vec<u8> = (0..ENTRIES_PER_SNAPSHOT + 150).map(|n| n as u8).collect();
        let quorum = Quorum::start(&path, 1.into(), Concatenation::default()).await.unwrap();
        for entry in &entries {
            quorum.propose(vec![*entry]).await.unwrap();
        }
        quorum.raft.wait(None).metrics(|metrics| metrics.purged.is_some(), "purged").await.unwrap();
        quorum.stop().await;

        let machine = Concatenation::default();
        let quorum = Quorum::start(&path, 1.into(), machine.clone()).await.unwrap();
        assert_eq!(machine.snapshot(), entries);
        quorum.stop().await;
        assert!(Quorum::start(&path, 2.into(), machine).await.is_err());
    }
}
