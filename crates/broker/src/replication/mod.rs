//! Keeps one link to each other broker, and gives replicas their ticks and their way to the controller.

mod link;
mod outlet;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tidelog_cluster::Command;
use tidelog_transport::Stream;
use tidelog_wire::BrokerId;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;

pub use outlet::Outlets;

use crate::clock;
use crate::node::Node;
use crate::partition::Partition;
use crate::peers::{IncomingLink, Purpose};

const REDIAL_DELAY: Duration = Duration::from_millis(100);
const TICK: Duration = Duration::from_millis(100);
const COMMANDS_AT_ONCE: usize = 20_000;

/// Of two brokers, the one with the lower id dials.
pub async fn keep_links(node: Arc<Node>, mut incoming: mpsc::Receiver<IncomingLink>) {
    let (mut changes, mut tasks) = (node.catalog.changes(), JoinSet::new());
    let mut peers = BTreeMap::<BrokerId, mpsc::Sender<Stream>>::new();
    loop {
        let others: Vec<_> =
            node.catalog.read().image.brokers().keys().copied().filter(|id| *id != node.id).collect();
        peers.retain(|id, _| others.contains(id));
        for peer in others {
            peers.entry(peer).or_insert_with(|| {
                let (sender, streams) = mpsc::channel(1);
                tasks.spawn(keep_link(node.clone(), peer, streams));
                sender
            });
        }
        tokio::select! {
            _ = changes.changed() => {}
            Some(_) = tasks.join_next() => {}
            Some((greeting, stream)) = incoming.recv() => {
                let peer = BrokerId(greeting.from.node);
                let is_registered = node.catalog.read().image.brokers().get(&peer).is_some_and(|it| it.run == greeting.run);
                if is_registered && let (Some(link), Ok(stream)) = (peers.get(&peer), stream.adopt()) {
                    let _ = link.try_send(stream);
                }
            }
        }
    }
}

/// Ends when `streams` does. A new stream takes the place of one that only seems to be alive.
async fn keep_link(node: Arc<Node>, peer: BrokerId, mut streams: mpsc::Receiver<Stream>) {
    let mut next = None;
    loop {
        let linked = async {
            let stream = match next.take() {
                Some(stream) => stream,
                None if node.id < peer => dial(&node, peer).await,
                None => std::future::pending().await,
            };
            link::run(&node, peer, stream).await;
            sleep(REDIAL_DELAY / 4).await;
        };
        let replacement = tokio::select! {
            () = linked => continue,
            stream = streams.recv() => stream,
        };
        let Some(stream) = replacement else { return };
        next = Some(stream);
    }
}

async fn dial(node: &Node, peer: BrokerId) -> Stream {
    loop {
        if let Ok(stream) = node.dial(peer, Purpose::Replication).await {
            return stream;
        }
        sleep(REDIAL_DELAY).await;
    }
}

pub async fn tick(node: Arc<Node>, mut wanting: mpsc::UnboundedReceiver<Arc<Partition>>) {
    let max_lag_ms = node.config.duration("replica.lag.time.max.ms").as_millis() as u64;
    // A follower without a link cannot be catching up, so it gets no longer than a silent broker.
    let unlinked_ms = max_lag_ms.min(node.config.session_timeout.as_millis() as u64);
    let patience_ms = |follower| if node.host.outlets.reaches(follower) { max_lag_ms } else { unlinked_ms };
    let mut due = Vec::new();
    while wanting.recv_many(&mut due, usize::MAX).await > 0 {
        sleep(TICK).await;
        for partition in due.drain(..) {
            let _ = partition.change(|replica| replica.tick(clock::steady_ms(), patience_ms));
            tokio::task::coop::consume_budget().await;
        }
    }
}

/// Replicas learn the outcome from the metadata, and ask again if there is none.
pub async fn pass_on(node: Arc<Node>, mut commands: mpsc::Receiver<Box<Command>>) {
    let mut batch = Vec::new();
    while commands.recv_many(&mut batch, COMMANDS_AT_ONCE).await > 0 {
        node.control.run_all(batch.drain(..).map(|command| *command).collect()).await;
    }
}
