//! Drives the controller: commands in, one metadata entry for all that waited, verdicts out.

use tidelog_cluster::{Command, Controller, Entry, Image, Record, Standing};
use tidelog_wire::{ErrorCode, Refusal};
use tokio::sync::{mpsc, oneshot};
use tokio::task::block_in_place;
use tokio::time::timeout;

use super::{Control, PATIENCE, QUEUE_LENGTH, Verdict, unsure};
use crate::clock;

pub(super) type Batch = (Vec<Command>, oneshot::Sender<Result<Vec<Verdict>, Refusal>>);

/// A controller is good for one term, in which no other node can have added an entry.
struct InOffice {
    controller: Controller,
    term: u64,
    voters: usize,
}

impl Control {
    pub(super) async fn decide(&self, commands: Vec<Command>) -> Result<Vec<Verdict>, Refusal> {
        let (reply, verdicts) = oneshot::channel();
        self.queue.send((commands, reply)).await.or(Err(ErrorCode::NotController))?;
        verdicts.await.unwrap_or_else(|_| Err(unsure()))
    }

    /// Gives the term in which the entry was committed.
    pub(super) async fn commit(&self, entry: Vec<u8>) -> Option<u64> {
        *self.awaited.lock() = Some(self.quorum.status().applied);
        let answer = timeout(PATIENCE, self.quorum.propose(entry)).await.ok()?;
        *self.awaited.lock() = None;
        answer.ok()
    }

    async fn take_office(&self, voters: usize) -> Option<InOffice> {
        // Once this is applied, so is everything that any earlier controller will ever have got through.
        let term = self.commit(Vec::new()).await?;
        let image = self.catalog.read().image.clone();
        Some(InOffice {
            controller: Controller::new(image, self.me.node(), self.config.fixed.clone(), voters),
            term,
            voters,
        })
    }
}

pub(super) async fn run(control: Control, mut queue: mpsc::Receiver<Batch>) {
    let (mut office, mut batches) = (None::<InOffice>, Vec::new());
    while queue.recv_many(&mut batches, QUEUE_LENGTH).await > 0 {
        let status = control.quorum.status();
        let voters = status.voters().count();
        let kept =
            office.take().filter(|held| status.elected && (held.term, held.voters) == (status.term, voters));
        let Some(mut held) = (if kept.is_some() { kept } else { control.take_office(voters).await }) else {
            batches.drain(..).for_each(|(_, reply)| drop(reply.send(Err(ErrorCode::NotController.into()))));
            continue;
        };
        // Whoever gave up waiting has been told that the outcome is unknown, and is best served by none.
        batches.retain(|(_, reply)| !reply.is_closed());
        let mut decide = |command| held.controller.decide(clock::wall_ms(), command);
        let decided: Vec<(Vec<_>, _)> = block_in_place(|| {
            batches
                .drain(..)
                .map(|(commands, reply)| (commands.into_iter().map(&mut decide).collect(), reply))
                .collect()
        });
        if let Some(entry) = held.controller.take_entry() {
            if control.commit(entry.encode()).await != Some(held.term) {
                continue;
            }
            report(&entry, held.controller.image());
        }
        decided.into_iter().for_each(|(verdicts, reply)| drop(reply.send(Ok(verdicts))));
        office = Some(held);
    }
}

/// Tells the operator what became of brokers, and of partitions that lost their leader.
fn report(entry: &Entry, image: &Image) {
    let (mut leaderless, mut hopeless) = (0, 0);
    for record in &entry.records {
        match record {
            Record::Broker(id, Some(broker)) => match broker.standing {
                Standing::Active if image.brokers().len() == 1 => {}
                Standing::Active => tracing::info!("broker {id} is active"),
                Standing::Fenced => {
                    tracing::warn!("broker {id} is fenced, since it is silent or follows no metadata")
                }
                Standing::Stopped => tracing::info!("broker {id} has handed its partitions over"),
            },
            Record::Broker(id, None) => tracing::info!("broker {id} is removed"),
            Record::PartitionChanged(_, state) if state.needs_unclean_election() => hopeless += 1,
            Record::PartitionChanged(_, state) => leaderless += usize::from(state.leader.is_none()),
            _ => {}
        }
    }
    if hopeless > 0 {
        tracing::error!(
            "{hopeless} partitions have lost every replica that held all their records. To go on with what is \
             left, set unclean.leader.election.enable=true on their topics"
        );
    }
    if leaderless > 0 {
        tracing::warn!(
            "{leaderless} partitions have no leader until a replica that holds all their records is back"
        );
    }
}
