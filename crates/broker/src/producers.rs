//! Bounds how many idempotent producers a node's partitions remember in all.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tidelog_storage::SharedLog;
use tidelog_wire::batch::BatchHeader;
use tidelog_wire::{ErrorCode, Refusal};

use crate::clock;
use crate::complaints::Complaints;
use crate::node::Node;
use crate::partition::Partition;
use crate::upkeep::Chore;

/// A flood on one partition must not shut newcomers out of the others.
const ALWAYS_ROOM_FOR: usize = 32;
/// Well past the two minutes for which clients retry a batch by default.
const SILENCE_UNDER_PRESSURE_MS: i64 = 15 * 60_000;

#[derive(Debug, Default)]
pub struct Census {
    /// As last counted, and those that leaders have added since.
    pub remembered: AtomicUsize,
    complaints: Complaints,
}

pub fn admit(node: &Node, partition: &Partition, header: &BatchHeader) -> Result<(), Refusal> {
    let (census, limit) = (&node.host.producers, node.config.limits.producers);
    if !header.is_idempotent() || census.remembered.load(Relaxed) < limit {
        return Ok(());
    }
    let has_room = partition.look(|replica| {
        let known = replica.log().producers();
        Ok(known.len() < ALWAYS_ROOM_FOR
            || known.binary_search_by_key(&header.producer.id, |it| it.id).is_ok())
    });
    if has_room.unwrap_or(true) {
        return Ok(());
    }
    if census.complaints.is_due() {
        let (topic, index) = (&partition.topic, partition.id.partition);
        tracing::warn!("refusing new producers of {topic}-{index}: max.producers ({limit}) is reached");
        node.host.request(Chore::Checkpoint);
    }
    let message =
        format!("The broker remembers max.producers ({limit}) already. Use each producer for longer.");
    Err(Refusal::new(ErrorCode::ThrottlingQuotaExceeded, message))
}

/// Counts them, and near the limit forgets silent ones before their time.
pub fn recount(node: &Node, hosted: &[Arc<Partition>]) {
    let count =
        || hosted.iter().filter_map(|it| it.look(|replica| Ok(replica.log().producers().len())).ok()).sum();
    let mut remembered: usize = count();
    if remembered >= node.config.limits.producers / 10 * 9 {
        for partition in hosted {
            partition.with(|log| {
                if log.producers().len() >= ALWAYS_ROOM_FOR {
                    log.forget_producers_unseen_since(clock::wall_ms() - SILENCE_UNDER_PRESSURE_MS);
                }
            });
        }
        remembered = count();
    }
    node.host.producers.remembered.store(remembered, Relaxed);
}
