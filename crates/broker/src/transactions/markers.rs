//! Carries a decided transaction's markers to the partitions' leaders, until each is committed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};
use tidelog_cluster::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use tidelog_coordinator::Part;
use tidelog_coordinator::transactions::Ending;
use tidelog_replica::Replica;
use tidelog_wire::batch::Marker;
use tidelog_wire::{ErrorCode, LeaderEpoch, Refusal, TransactionStamp};
use tokio::time::{Instant, sleep};

use super::{Decided, on_shard};
use crate::node::Node;
use crate::partition::Written;
use crate::queries::{self, Query};
use crate::{clock, groups};

/// Less than a question's own patience, so that the markers which did commit are reported.
const COMMIT_PATIENCE: Duration = Duration::from_secs(4);
const FIRST_REST: Duration = Duration::from_millis(10);
const LONGEST_REST: Duration = Duration::from_millis(500);

pub async fn keep_writing(node: Arc<Node>) {
    let (mut queue, mut under_way) = (node.transactions.to_write.lock().await, FuturesUnordered::new());
    loop {
        tokio::select! {
            Some(decided) = queue.recv() => under_way.push(finish(&node, decided)),
            Some(()) = under_way.next() => {}
        }
    }
}

/// It gives up when the shard is lost, since whoever loads that next starts again.
async fn finish(node: &Node, Decided { shard, mut ending, written }: Decided) {
    let mut rest = FIRST_REST;
    loop {
        if written.committed(Instant::now() + COMMIT_PATIENCE).await.is_ok() {
            let leaders = find_leaders(node, &mut ending.partitions);
            if !on_shard(node, shard, |hosted, _| hosted.shard.is_due(&ending))
                .await
                .is_ok_and(|it| it.answer)
            {
                return;
            }
            ending.partitions = send(node, &ending, leaders).await;
            if ending.partitions.is_empty() {
                break;
            }
        }
        if !written.is_current() {
            return;
        }
        sleep(rest).await;
        rest = LONGEST_REST.min(2 * rest);
    }
    let completing = on_shard(node, shard, |hosted, effects| {
        hosted.shard.complete(clock::wall_ms(), &ending, effects);
        hosted.waiting.remove(&ending.id);
    });
    let _ = completing.await;
}

type Leaders = BTreeMap<Option<tidelog_wire::BrokerId>, Vec<(Part, LeaderEpoch)>>;

/// A partition that has been deleted needs no marker.
fn find_leaders(node: &Node, parts: &mut Vec<Part>) -> Leaders {
    let (catalog, mut leaders) = (node.catalog.read(), Leaders::new());
    for part in parts.drain(..) {
        if let Some(state) = catalog.image.topic_named(&part.0).and_then(|topic| topic.partition(part.1)) {
            leaders.entry(state.leader).or_default().push((part, state.epoch));
        }
    }
    leaders
}

/// Gives the partitions that still need the marker.
async fn send(node: &Node, ending: &Ending, leaders: Leaders) -> Vec<Part> {
    let ask = |(leader, partitions): (Option<_>, Vec<(Part, LeaderEpoch)>)| async move {
        let parts: Vec<_> = partitions.iter().map(|(part, _)| part.clone()).collect();
        let Some(leader) = leader else { return parts };
        let question = WriteMarkers { marker: ending.marker, stamp: Some(ending.stamp), partitions };
        let mut answers = queries::ask(node, leader, question).await.unwrap_or_default().into_iter();
        // A partition that has seen a later producer or coordinator has had this transaction's marker.
        let is_done = |answer: Result<(), Refusal>| {
            let code = answer.err().map(|refusal| refusal.code);
            matches!(
                code,
                None | Some(ErrorCode::InvalidProducerEpoch | ErrorCode::TransactionCoordinatorFenced)
            )
        };
        parts.into_iter().filter(|_| !answers.next().is_some_and(is_done)).collect()
    };
    join_all(leaders.into_iter().map(ask)).await.into_iter().flatten().collect()
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WriteMarkers {
    pub marker: Marker,
    /// `None` from an operator, who ends whichever transaction is open.
    pub stamp: Option<TransactionStamp>,
    pub partitions: Vec<(Part, LeaderEpoch)>,
}

impl Query for WriteMarkers {
    const NAME: &str = "write-markers";
    /// For each partition, whether its marker is committed.
    type Answer = Vec<Result<(), Refusal>>;

    async fn answer(self, node: &Node) -> Self::Answer {
        let mut appended = Vec::with_capacity(self.partitions.len());
        for (part, epoch) in &self.partitions {
            appended.push(self.append(node, part, *epoch).await);
        }
        let (deadline, mut answers) = (Instant::now() + COMMIT_PATIENCE, Vec::with_capacity(appended.len()));
        for written in appended {
            answers.push(async { written?.committed(deadline).await }.await.map_err(Refusal::from));
        }
        answers
    }
}

impl WriteMarkers {
    async fn append(
        &self,
        node: &Node,
        (topic, index): &Part,
        epoch: LeaderEpoch,
    ) -> Result<Written, ErrorCode> {
        let partition = node.catalog.read().partition_named(topic, *index)?;
        let admit = |replica: &Replica| {
            replica.check_epoch(epoch)?;
            replica.check_writable(true)?;
            replica.log().screen_marker(&self.marker, self.stamp).map_err(|refusal| refusal.code)
        };
        match &**topic {
            TRANSACTIONS_TOPIC => Err(ErrorCode::InvalidTopicException),
            OFFSETS_TOPIC => {
                let step = groups::on_shard(node, *index as usize, |turn| {
                    partition
                        .look(admit)
                        .map(|()| turn.shard.end_transaction(turn.now, self.marker, turn.effects))
                });
                let step = step.await.or(Err(ErrorCode::NotLeaderOrFollower))?;
                step.answer.map(|()| step.written)
            }
            _ => {
                let placed = partition.append(&[self.marker.to_batch(clock::wall_ms())], admit).remove(0);
                let (appended, epoch, _) = placed.map_err(|refusal| refusal.code)?;
                Ok(Written { partition, epoch, end: appended.end })
            }
        }
    }
}
