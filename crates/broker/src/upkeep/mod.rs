//! The threads that wait for the device, so that those which serve sockets need not.

mod cleaner;
mod keeper;
pub mod retention;
mod scrubber;
mod syncer;
pub mod warden;

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

pub use keeper::Chore;
pub use scrubber::{CopyOf, Suspicions};
pub use syncer::SyncQueue;

use crate::Error;
use crate::host::Host;
use crate::node::Node;

/// Dropping it ends the threads and waits for them.
pub struct Upkeep {
    host: Arc<Host>,
    /// The cleaner stops when this is gone.
    cleaning: Option<mpsc::Sender<()>>,
    threads: Vec<JoinHandle<()>>,
}

impl Upkeep {
    pub fn start(node: &Arc<Node>, chores: mpsc::Receiver<Chore>) -> Result<Self, Error> {
        let (cleaning, stop_cleaning) = mpsc::channel();
        let mut upkeep = Self { host: node.host.clone(), cleaning: Some(cleaning), threads: Vec::new() };
        upkeep.spawn("sync", node, |node| syncer::run(&node.config, &node.host))?;
        upkeep.spawn("keeper", node, move |node| keeper::run(node, &chores))?;
        let ((wake, woken), runtime) = (mpsc::channel(), tokio::runtime::Handle::current());
        *node.host.suspicions.wake.lock() = Some(wake);
        upkeep.spawn("scrubber", node, move |node| scrubber::run(node, runtime, &woken))?;
        if node.config.layers().flag("log.cleaner.enable") {
            upkeep.spawn("cleaner", node, move |node| cleaner::run(node, &stop_cleaning))?;
        }
        Ok(upkeep)
    }

    fn spawn(
        &mut self,
        name: &str,
        node: &Arc<Node>,
        work: impl FnOnce(&Node) + Send + 'static,
    ) -> Result<(), Error> {
        let node = node.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || work(&node));
        self.threads.push(thread.map_err(Error::no_thread)?);
        Ok(())
    }
}

impl Drop for Upkeep {
    fn drop(&mut self) {
        self.cleaning = None;
        *self.host.suspicions.wake.lock() = None;
        self.host.syncs.close();
        self.host.request(Chore::Stop);
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
