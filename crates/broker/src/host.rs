//! What every partition of a node shares: the store, and the queues that take replicas' effects.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use tidelog_cluster::Command;
use tidelog_replica::Effect;
use tidelog_storage::Store;
use tokio::sync::mpsc::{self as tasks, UnboundedReceiver, UnboundedSender};
use tokio::sync::watch;

use crate::Error;
use crate::partition::Partition;
use crate::replication::Outlets;
use crate::space::Space;
use crate::upkeep::{Chore, Suspicions, SyncQueue};

/// A start after a crash reads what was written since the last checkpoint, so this bounds its time.
const MAX_UNSAVED_BYTES: u64 = 512 << 20;
/// A replica asks again for what was dropped.
const MAX_WAITING_COMMANDS: usize = 100_000;

/// Stops the node for a cause that it cannot work around. The first cause is the one reported.
#[derive(Clone, Debug, Default)]
pub struct Halt(watch::Sender<Option<Error>>);

impl Halt {
    pub fn pull(&self, cause: impl Into<Error>) {
        self.0.send_modify(|first| *first = first.take().or(Some(cause.into())));
    }

    pub fn check(&self) -> Result<(), Error> {
        self.0.borrow().clone().map_or(Ok(()), Err)
    }

    pub async fn pulled(&self) -> Error {
        let mut cause = self.0.subscribe();
        let pulled = cause.wait_for(Option::is_some).await;
        pulled.ok().and_then(|cause| cause.clone()).expect("the sender is held here")
    }
}

#[derive(Debug)]
pub struct Host {
    pub store: Store,
    pub syncs: SyncQueue,
    pub halt: Halt,
    pub outlets: Outlets,
    pub space: Space,
    pub producers: crate::producers::Census,
    pub suspicions: Suspicions,
    /// Those that the scrubber has not been able to mend.
    pub damaged_segments: AtomicU64,
    /// Held while segments are written anew, by compaction or to mend them.
    pub rewriting: Mutex<()>,
    chores: mpsc::Sender<Chore>,
    ticks: UnboundedSender<Arc<Partition>>,
    commands: tasks::Sender<Box<Command>>,
    unsaved_bytes: AtomicU64,
}

/// The other ends of a host's queues. The unbounded ones hold a partition at most once or twice.
pub struct Queues {
    pub chores: mpsc::Receiver<Chore>,
    pub ticks: UnboundedReceiver<Arc<Partition>>,
    pub commands: tasks::Receiver<Box<Command>>,
}

impl Host {
    pub fn new(store: Store, space: Space, halt: Halt) -> (Arc<Self>, Queues) {
        let (chores, ticks, commands) =
            (mpsc::channel(), tasks::unbounded_channel(), tasks::channel(MAX_WAITING_COMMANDS));
        let (syncs, outlets, unsaved_bytes, suspicions, damaged_segments, rewriting) = Default::default();
        let host = Self {
            store,
            syncs,
            halt,
            outlets,
            space,
            producers: Default::default(),
            suspicions,
            damaged_segments,
            rewriting,
            chores: chores.0,
            ticks: ticks.0,
            commands: commands.0,
            unsaved_bytes,
        };
        (Arc::new(host), Queues { chores: chores.1, ticks: ticks.1, commands: commands.1 })
    }

    pub fn carry_out(&self, partition: Arc<Partition>, effect: Effect) {
        match effect {
            Effect::Sync(durability) => self.syncs.push(partition, durability),
            Effect::Send { to, urgent } => self.outlets.push(to, partition, urgent),
            Effect::Tick => drop(self.ticks.send(partition)),
            Effect::Ask(command) => self.ask(*command),
            Effect::Cut(cut) => self.request(Chore::Cut(partition, cut)),
            // The partition has woken its own watchers.
            Effect::Changed => {}
        }
    }

    /// Sends a command to the controller. It may be lost.
    pub fn ask(&self, command: Command) {
        let _ = self.commands.try_send(Box::new(command));
    }

    pub fn request(&self, chore: Chore) {
        // Fails only while the node is stopping.
        let _ = self.chores.send(chore);
    }

    pub fn note_written(&self, bytes: usize) {
        self.space.note_written(bytes);
        let before = self.unsaved_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
        if before < MAX_UNSAVED_BYTES && before + bytes as u64 >= MAX_UNSAVED_BYTES {
            self.request(Chore::Checkpoint);
        }
    }

    pub fn note_checkpoint(&self) {
        self.unsaved_bytes.store(0, Ordering::Relaxed);
    }

    /// Halts the node if a sync failed. Anything else can be tried again, and is only logged.
    pub fn report(&self, error: tidelog_storage::Error) {
        if error.is_out_of_space() {
            self.space.look();
        }
        match error {
            tidelog_storage::Error::SyncFailed { .. } => self.halt.pull(error),
            tidelog_storage::Error::Damaged(ref damage) if !damage.is_rebuilt() => tracing::error!(
                "{error}\n  help: it is mended from another replica, if one has the records. Otherwise stop \
                 the broker and restore that file from a backup, or give the records up with \
                 `tidelog inspect cut` or `tidelog topics trim`"
            ),
            _ => tracing::error!("{error}"),
        }
    }
}
