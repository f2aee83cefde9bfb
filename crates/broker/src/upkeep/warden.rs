//! Watches the disk, and makes room when it runs low.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tidelog_cluster::{Command, IsrChange};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, timeout};

use super::retention::GiveWay;
use crate::node::Node;
use crate::queries;

const INTERVAL: Duration = Duration::from_secs(1);

pub async fn watch(node: Arc<Node>) {
    let space = &node.host.space;
    loop {
        let _ = timeout(INTERVAL, space.alarm.notified()).await;
        space.set_floor(node.catalog.read().layers().optional("log.disk.min.free.bytes"));
        if space.look() > 0 {
            let began = Instant::now();
            make_room(&node).await;
            // Followers must learn of the new starts, or the next round would ask for the same bytes again.
            sleep((began.elapsed() * 4).clamp(INTERVAL / 10, INTERVAL * 10)).await;
        } else if space.lacks_reserve() {
            block_in_place(|| space.make_reserve());
        }
    }
}

async fn make_room(node: &Node) {
    let host = &node.host;
    if host.space.is_critical() {
        leave_in_sync_sets(node);
    }
    // This deletes the journal, and the segments that followers have been told to drop.
    let hosted = || node.catalog.hosted();
    block_in_place(|| host.store.checkpoint_all(hosted)).unwrap_or_else(|error| host.report(error));

    let leaders: BTreeSet<_> = {
        let catalog = node.catalog.read();
        catalog.hosted().filter_map(|partition| catalog.image.partition(partition.id)?.leader).collect()
    };
    let mut bytes = host.space.look();
    for leader in leaders {
        if bytes > 0 {
            let freed = queries::ask(node, leader, GiveWay { on: node.id, bytes }).await;
            bytes = bytes.saturating_sub(freed.unwrap_or(0));
        }
    }
    host.space.note_holds_gave_way();
}

/// A follower that stores nothing would keep its leader's producers waiting for `replica.lag.time.max.ms`.
fn leave_in_sync_sets(node: &Node) {
    let catalog = node.catalog.read();
    for partition in catalog.hosted().filter(|partition| partition.take_turned_away()) {
        if let Some(state) = catalog.image.partition(partition.id)
            && state.leader != Some(node.id)
            && state.isr.contains(&node.id)
        {
            let change = IsrChange { version: state.version, add: Vec::new(), remove: vec![node.id] };
            node.host.ask(Command::ChangeIsr(partition.id, change));
        }
    }
}
