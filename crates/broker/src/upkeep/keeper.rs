//! Checkpoints, retention, cuts, and deleting the logs that this node no longer holds.

use std::sync::{Arc, mpsc};
use std::time::Instant;

use tidelog_replica::Replica;
use tidelog_storage::{Cut, Result};
use tidelog_wire::{Offset, PartitionId};

use crate::host::Host;
use crate::node::Node;
use crate::partition::Partition;
use crate::{Error, clock};

#[derive(Debug)]
pub enum Chore {
    Checkpoint,
    /// Deletes a closed log of the named topic.
    Retire(Arc<str>, PartitionId),
    Cut(Arc<Partition>, Box<Cut>),
    /// Retention has been through every partition, and these are to start further on.
    Trim(Vec<(Arc<Partition>, Offset)>),
    Stop,
}

pub(super) fn run(node: &Node, chores: &mpsc::Receiver<Chore>) {
    let host = &node.host;
    let checkpoint_interval = node.config.duration("log.checkpoint.interval.ms");
    let mut next_checkpoint = Instant::now() + checkpoint_interval;
    let mut retiring = Vec::new();
    crate::producers::recount(node, &node.catalog.hosted());
    loop {
        let first = chores.recv_timeout(next_checkpoint.saturating_duration_since(Instant::now()));
        let (now, mut outcome) = (Instant::now(), Ok(()));
        for chore in first.into_iter().chain(chores.try_iter()) {
            match chore {
                Chore::Checkpoint => next_checkpoint = now,
                Chore::Retire(topic, id) => retiring.push((topic, id)),
                Chore::Cut(partition, how) => {
                    if let Err(error) = cut(node, &partition, *how) {
                        return host.halt.pull(error);
                    }
                }
                Chore::Trim(starts) => {
                    forget_old(node);
                    outcome = outcome.and(trim(host, starts));
                }
                Chore::Stop => return,
            }
        }
        outcome = outcome.and(retire(node, &mut retiring));
        if now >= next_checkpoint {
            outcome = outcome.and(checkpoint(node));
            next_checkpoint = Instant::now() + checkpoint_interval;
        }
        match outcome {
            // No checkpoint could succeed again, so the journal would grow until the disk is full.
            Err(error) if error.is_not_found() => {
                let help =
                    "leave the data directory's files to the broker, and start it again to see what is lost";
                return host.halt.pull(Error::new(error, help));
            }
            other => other.unwrap_or_else(|error| host.report(error)),
        }
    }
}

fn checkpoint(node: &Node) -> Result<()> {
    node.host.note_checkpoint();
    crate::producers::recount(node, &node.catalog.hosted());
    node.host.store.checkpoint_all(|| node.catalog.hosted())
}

fn cut(node: &Node, partition: &Partition, how: Cut) -> Result<()> {
    let marks =
        || partition.look(|replica| Ok((replica.log().committed(), replica.log().end()))).unwrap_or_default();
    let (committed, end) = marks();
    node.host.store.cut(partition, how)?;
    let (name, (_, kept)) = (format!("{}-{}", partition.topic, partition.id.partition), marks());
    let was_unclean = node.catalog.read().image.partition(partition.id).is_some_and(|state| state.unclean);
    if kept < committed || kept < end && was_unclean {
        tracing::error!(
            "{name}: gave up offsets {kept} to {}, which the elected leader does not have",
            end + -1
        );
    } else if kept < end {
        tracing::info!("{name}: dropped offsets {kept} to {}, which were never committed", end + -1);
    }
    let _ = partition.change(Replica::finish_cut);
    node.catalog.realign(partition.id);
    Ok(())
}

/// What fails stays in the list for the next time.
fn retire(node: &Node, retiring: &mut Vec<(Arc<str>, PartitionId)>) -> Result<()> {
    if retiring.iter().any(|(_, id)| node.catalog.read().image.partition(*id).is_some()) {
        checkpoint(node)?;
    }
    if !retiring.is_empty() {
        node.host.store.remove(retiring.iter().map(|(topic, id)| (&**topic, *id)))?;
    }
    retiring.drain(..).for_each(|(_, id)| node.catalog.finish_retiring(id));
    Ok(())
}

fn forget_old(node: &Node) {
    let forgotten_ms = clock::wall_ms() - node.config.layers().number::<i64>("producer.id.expiration.ms");
    for partition in node.catalog.hosted() {
        let _ = partition.change(|replica| replica.log_mut().forget_producers_unseen_since(forgotten_ms));
        partition.deliveries.lock().forget_old(clock::steady_ms());
    }
}

pub(super) fn trim(host: &Host, starts: Vec<(Arc<Partition>, Offset)>) -> Result<()> {
    let trimmed = starts.into_iter().filter_map(|(partition, start)| {
        let trim = |replica: &mut Replica| {
            let may = replica.leader().is_some() && start <= replica.log().committed();
            may.then(|| replica.trim(start))
        };
        partition.change(trim).ok().flatten().map(|()| partition)
    });
    host.store.checkpoint(&Vec::from_iter(trimmed))
}
