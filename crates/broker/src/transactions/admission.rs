//! A partition's leader asks the coordinator before it lets a transaction begin.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidelog_cluster::TRANSACTIONS_TOPIC;
use tidelog_coordinator::{Part, shard_of};
use tidelog_wire::batch::Sequenced;
use tidelog_wire::{ErrorCode, ProducerEpoch, Refusal, TransactionStamp};

use crate::node::Node;
use crate::partition::Partition;
use crate::queries::{self, Query};

/// An answer is void if a marker came meanwhile, as the last transaction's may.
const ATTEMPTS: usize = 4;

/// Who writes, in the words of a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Writer {
    pub id: Arc<str>,
    /// Under KIP-890's second version, a write adds its partition to the transaction by itself.
    pub adds_partitions: bool,
}

/// A write that is about to be appended.
pub struct Applicant<'a> {
    writer: &'a Writer,
    next: Sequenced,
    partition: &'a Partition,
    refusal: Option<ErrorCode>,
}

impl<'a> Applicant<'a> {
    pub fn new(writer: &'a Writer, next: Sequenced, partition: &'a Partition) -> Self {
        Self { writer, next, partition, refusal: None }
    }
}

/// Gives each write's refusal, or `None` if its log can now answer it. That is TRANSACTION_ABORTABLE if the
/// partition is not in the transaction. COORDINATOR_NOT_AVAILABLE and CONCURRENT_TRANSACTIONS will pass.
pub async fn admit(node: &Node, mut applicants: Vec<Applicant<'_>>) -> Vec<Option<ErrorCode>> {
    for attempt in 0..=ATTEMPTS {
        let mut has_asked = false;
        for same in applicants.chunk_by_mut(|a, b| a.next.sender() == b.next.sender() && a.writer == b.writer)
        {
            has_asked |= admit_once(node, same, attempt < ATTEMPTS).await;
        }
        if !has_asked {
            break;
        }
    }
    applicants.into_iter().map(|applicant| applicant.refusal).collect()
}

/// The applicants are all of one producer. Says whether the coordinator was asked.
async fn admit_once(node: &Node, applicants: &mut [Applicant<'_>], may_ask: bool) -> bool {
    let mut waiting = Vec::new();
    for applicant in applicants.iter_mut().filter(|it| it.refusal.is_none()) {
        let ticket = applicant
            .partition
            .change(|it| it.leader().is_some().then(|| it.log_mut().ticket(applicant.next)));
        waiting.extend(ticket.ok().flatten().flatten().map(|ticket| (applicant, ticket)));
    }
    let Some((first, _)) = waiting.first() else { return false };
    let question = Enlist {
        writer: first.writer.clone(),
        producer: first.next.sender(),
        parts: waiting
            .iter()
            .map(|(it, _)| (it.partition.topic.clone(), it.partition.id.partition))
            .collect(),
    };
    let stamps = if may_ask { ask(node, question).await } else { Err(ErrorCode::ConcurrentTransactions) };
    for (place, (applicant, ticket)) in waiting.into_iter().enumerate() {
        match stamps.as_ref().map(|stamps| stamps.get(place).copied().flatten()) {
            Ok(Some(stamp)) => drop(applicant.partition.change(|it| it.log_mut().admit(ticket, stamp))),
            Ok(None) => applicant.refusal = Some(ErrorCode::TransactionAbortable),
            Err(code) => applicant.refusal = Some(*code),
        }
    }
    may_ask
}

async fn ask(node: &Node, question: Enlist) -> Result<Vec<Option<TransactionStamp>>, ErrorCode> {
    let coordinator = node
        .catalog
        .read()
        .topic_named(TRANSACTIONS_TOPIC)
        .ok()
        .and_then(|topic| topic.partitions[shard_of(&question.writer.id, topic.partitions.len())].leader);
    let answer = queries::ask(node, coordinator.ok_or(ErrorCode::CoordinatorNotAvailable)?, question).await;
    answer.flatten().map_err(|refusal| match refusal.code {
        ErrorCode::ProducerFenced => ErrorCode::InvalidProducerEpoch,
        ErrorCode::InvalidProducerIdMapping
        | ErrorCode::InvalidRequest
        | ErrorCode::PolicyViolation
        | ErrorCode::ConcurrentTransactions => refusal.code,
        _ => ErrorCode::CoordinatorNotAvailable,
    })
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Enlist {
    pub writer: Writer,
    pub producer: ProducerEpoch,
    pub parts: Vec<Part>,
}

impl Query for Enlist {
    const NAME: &str = "enlist";
    /// The transaction's stamp for each partition that is in it.
    type Answer = Result<Vec<Option<TransactionStamp>>, Refusal>;

    async fn answer(self, node: &Node) -> Self::Answer {
        let (Self { writer, producer, parts }, catalog) = (&self, &node.catalog);
        // A partition that this node has not heard of would be taken for deleted, and get no marker.
        let exists = |(topic, index): &Part| {
            catalog.read().topic_named(topic).is_ok_and(|topic| topic.partition(*index).is_some())
        };
        if !parts.iter().all(exists) {
            return Err(ErrorCode::UnknownTopicOrPartition.into());
        }
        let who = (&*writer.id, *producer);
        let stamps = super::decide(node, &writer.id, |shard, now_ms, effects| match writer.adds_partitions {
            true => Ok(vec![Some(shard.add(now_ms, who, parts, effects)?); parts.len()]),
            false => shard.verify(who, parts),
        });
        Ok(stamps.await?)
    }
}
