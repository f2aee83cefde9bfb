//! Produce. The requests that have arrived together are handled together, with one write to each partition.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse, TopicName};
use tidelog_access::{On, Operation, Rights};
use tidelog_cluster::Topic;
use tidelog_replica::Policy;
use tidelog_wire::batch::{Batch, BatchFault, OwnedBatch, check_produced};
use tidelog_wire::compression::Codec;
use tidelog_wire::frame::{BadFrame, Request};
use tidelog_wire::{ErrorCode, Refusal, TopicId};
use tokio::task::block_in_place;
use uuid::Uuid;

use super::fields::{broker, text};
use super::pending::{Pending, Place, Reply};
use super::{Caller, Demand};
use crate::catalog::Catalog;
use crate::connection::Close;
use crate::node::Node;
use crate::partition::{Partition, Written};
use crate::transactions::admission::{self, Applicant, Writer};
use crate::{clock, producers};

/// A batch that inflates to more than this is checked off the threads that serve sockets.
const INLINE_INFLATED_BYTES: usize = 4 << 20;
/// A few compressed bytes can stand for any amount of both of these.
const MAX_GROWN_BYTES: usize = 4 << 20;
const MAX_RECORD_ERRORS: usize = 2000;
const FIRST_VERSION_BY_ID: i16 = 13;
const FIRST_VERSION_WITH_ZSTD: i16 = 7;
const FIRST_VERSION_WITH_ABORTABLE: i16 = 11;
const FIRST_VERSION_THAT_ADDS: i16 = 12;

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone, Copy, PartialEq)]
enum Acks {
    None,
    Leader,
    All,
}

/// A checked batch.
struct Write {
    partition: Arc<Partition>,
    request: usize,
    place: Place,
    acks: Acks,
    batch: OwnedBatch,
    /// `None` unless the batch is transactional.
    writer: Option<Writer>,
}

#[derive(Default)]
struct Run {
    replies: Vec<(Acks, Pending)>,
    writes: Vec<Write>,
    /// How much larger the writes are than what was sent, where the topic has a codec of its own.
    grown_bytes: usize,
    record_errors: usize,
}

impl Run {
    async fn write(&mut self, node: &Node) {
        if self.writes.iter().any(|write| write.writer.is_some()) {
            Box::pin(self.admit(node)).await;
        }
        self.writes.sort_by_key(|write| Arc::as_ptr(&write.partition));
        for group in self.writes.chunk_by(|a, b| Arc::ptr_eq(&a.partition, &b.partition) && a.acks == b.acks)
        {
            append(group, &mut self.replies);
        }
        self.writes.clear();
        self.grown_bytes = 0;
    }

    /// Takes out the writes that their transactions' coordinators do not vouch for.
    async fn admit(&mut self, node: &Node) {
        let applicants = self.writes.iter().filter_map(|Write { writer, batch, partition, .. }| {
            Some(Applicant::new(writer.as_ref()?, batch.header.producer, partition))
        });
        let mut refusals = admission::admit(node, applicants.collect()).await.into_iter();
        self.writes.retain(|write| {
            let Some(code) = write.writer.as_ref().and_then(|_| refusals.next()?) else { return true };
            if let Pending { reply: Reply::Produce(reply), to, .. } = &mut self.replies[write.request].1 {
                fail(reply, write.place, not_admitted(code, to.version));
            }
            false
        });
    }

    /// The reply to the request that is being checked.
    fn reply(&mut self) -> &mut ProduceResponse {
        match self.replies.last_mut() {
            Some((_, Pending { reply: Reply::Produce(reply), .. })) => reply,
            _ => unreachable!("a request's reply is begun first"),
        }
    }

    fn refuse(&mut self, place: Place, fault: BatchFault) {
        let record_error = |(index, cause): (i32, String)| {
            BatchIndexAndErrorMessage::default()
                .with_batch_index(index)
                .with_batch_index_error_message(Some(text(cause)))
        };
        let named: Vec<_> = fault
            .records
            .into_iter()
            .take(MAX_RECORD_ERRORS - self.record_errors)
            .map(record_error)
            .collect();
        self.record_errors += named.len();
        fail(self.reply(), place, fault.refusal);
        entry(self.reply(), place).record_errors = named;
    }
}

/// The requests before one that ends the connection still count.
pub async fn handle(
    caller: &Caller<'_>,
    requests: Vec<Result<Request, BadFrame>>,
    owed: &mut VecDeque<Pending>,
) -> Result<(), Close> {
    let (mut run, mut outcome) = (Run::default(), Ok(()));
    for request in requests {
        outcome = check_request(caller, request, &mut run).await.map_err(Close::from);
        let is_silent_failure =
            |(acks, last): &(Acks, Pending)| *acks == Acks::None && refusal_in(last).is_some();
        if outcome.is_err() || run.replies.last().is_some_and(is_silent_failure) {
            break;
        }
    }
    run.write(caller.node).await;
    for (acks, pending) in run.replies {
        match acks {
            // With no reply to read, a hang-up is how this client learns to refresh its metadata.
            Acks::None => refusal_in(&pending).into_iter().for_each(|why| outcome = Err(Close::Refused(why))),
            Acks::Leader | Acks::All => owed.push_back(pending),
        }
    }
    outcome
}

fn not_admitted(code: ErrorCode, version: i16) -> Refusal {
    match code {
        ErrorCode::TransactionAbortable => Refusal::new(
            if version >= FIRST_VERSION_WITH_ABORTABLE { code } else { ErrorCode::InvalidTxnState },
            "The partition is not part of an open transaction.",
        ),
        // Every client retries this one.
        ErrorCode::CoordinatorNotAvailable | ErrorCode::ConcurrentTransactions => Refusal::new(
            ErrorCode::NotEnoughReplicas,
            format!("The transaction could not be checked: {code}."),
        ),
        _ => code.into(),
    }
}

fn refusal_in(pending: &Pending) -> Option<String> {
    let Reply::Produce(reply) = &pending.reply else { return None };
    let mut partitions = reply.responses.iter().flat_map(|topic| &topic.partition_responses);
    let code = partitions.find_map(|partition| ErrorCode::try_from_code(partition.error_code))?;
    Some(format!("a write with acks=0 was refused with {code}"))
}

fn topic_of<'a>(
    catalog: &'a Catalog,
    name: &TopicName,
    id: Uuid,
    version: i16,
) -> Result<&'a Arc<Topic>, ErrorCode> {
    if version >= FIRST_VERSION_BY_ID { catalog.topic(TopicId(id)) } else { catalog.topic_named(name) }
}

async fn check_request(
    caller: &Caller<'_>,
    request: Result<Request, BadFrame>,
    run: &mut Run,
) -> Result<(), BadFrame> {
    let (node, rights, request) = (caller.node, caller.rights(), request?);
    let (to, request) = (request.reply_to, request.decode::<ProduceRequest>()?);
    let acks = match request.acks {
        0 => Ok(Acks::None),
        1 => Ok(Acks::Leader),
        -1 => Ok(Acks::All),
        _ => Err(ErrorCode::InvalidRequiredAcks),
    };
    let (number, deadline) = (run.replies.len(), clock::deadline_after(request.timeout_ms));
    let partitions = request.topic_data.iter().map(|topic| 1 + topic.partition_data.len()).sum();
    let reply = Reply::Produce(ProduceResponse::default());
    run.replies
        .push((acks.unwrap_or(Acks::Leader), Pending { deadline, to, reply, waits: Vec::new(), partitions }));

    let adds_partitions = to.version >= FIRST_VERSION_THAT_ADDS;
    let writer =
        request.transactional_id.as_ref().map(|id| Writer { id: id.as_str().into(), adds_partitions });
    let of_transaction = demand_transaction(&rights, &request);
    let topics = request.topic_data.iter().filter(|topic| !topic.partition_data.is_empty());
    for (topic_place, topic) in topics.enumerate() {
        // The name is copied, or the reply would keep the whole request in memory while it waits.
        let answer = TopicProduceResponse::default()
            .with_name(text(topic.name.as_str()))
            .with_topic_id(topic.topic_id);
        run.reply().responses.push(answer);
        for (partition_place, data) in topic.partition_data.iter().enumerate() {
            let place = (topic_place, partition_place);
            run.reply().responses[topic_place]
                .partition_responses
                .push(PartitionProduceResponse::default().with_index(data.index));
            let target = (|| {
                of_transaction?;
                let catalog = node.catalog.read();
                let found = topic_of(&catalog, &topic.name, topic.topic_id, to.version);
                let topic = rights.topic(Operation::Write, found, &topic.name)?;
                let (partition, policy) = catalog.replica_of(topic, data.index)?;
                let acks = acks?;
                if topic.is_internal() {
                    return Err(Refusal::new(
                        ErrorCode::InvalidTopicException,
                        "Only the broker writes to this topic.",
                    ));
                }
                node.host.space.admit_producer()?;
                Ok((partition.clone(), policy.clone(), acks))
            })();
            let records = data.records.clone().unwrap_or_default();
            match target {
                Err(refusal) => run.refuse(place, refusal.into()),
                Ok((partition, policy, acks)) => match check_batch(node, &records, &policy, to.version).await
                {
                    Err(fault) => run.refuse(place, fault),
                    Ok(batch) if batch.header.is_transactional() && writer.is_none() => {
                        let cause = "A transactional batch needs a transactional id.";
                        run.refuse(
                            place,
                            Refusal::new(ErrorCode::TransactionalIdAuthorizationFailed, cause).into(),
                        )
                    }
                    Ok(batch) if let Err(full) = producers::admit(node, &partition, &batch.header) => {
                        run.refuse(place, full.into())
                    }
                    Ok(batch) => {
                        let writer = writer.as_ref().filter(|_| batch.header.is_transactional()).cloned();
                        run.grown_bytes += batch.header.size.saturating_sub(records.len());
                        run.writes.push(Write { partition, request: number, place, acks, batch, writer });
                    }
                },
            }
            if run.grown_bytes > MAX_GROWN_BYTES {
                run.write(node).await;
            }
        }
    }
    Ok(())
}

/// One transactional batch puts the whole request under its transactional id.
fn demand_transaction(rights: &Rights, request: &ProduceRequest) -> Result<(), ErrorCode> {
    let Some(id) = request.transactional_id.as_ref().filter(|_| !rights.are_all()) else { return Ok(()) };
    let mut sent = request.topic_data.iter().flat_map(|it| &it.partition_data).flat_map(|it| &it.records);
    match sent.any(|records| matches!(Batch::first(records), Ok(Some(it)) if it.header.is_transactional())) {
        true => rights.demand(Operation::Write, On::TransactionalId(id)),
        false => Ok(()),
    }
}

async fn check_batch(
    node: &Node,
    records: &Bytes,
    policy: &Policy,
    version: i16,
) -> Result<OwnedBatch, BatchFault> {
    let refuse = |code, message: &str| Err(Refusal::new(code, message).into());
    if version < FIRST_VERSION_WITH_ZSTD
        && matches!(Batch::first(records), Ok(Some(sent)) if sent.header.codec == Codec::Zstd)
    {
        return refuse(ErrorCode::UnsupportedCompressionType, "zstd needs version 7 of Produce.");
    }
    let check = |limit: usize, scratch: &mut Vec<u8>| {
        check_produced(
            records,
            &policy.batches,
            clock::wall_ms(),
            limit.min(policy.max_inflated_bytes),
            scratch,
        )
    };
    // One request can hold thousands of batches, and other connections must get their turn.
    tokio::task::coop::consume_budget().await;
    let batch = match SCRATCH.with_borrow_mut(|scratch| check(INLINE_INFLATED_BYTES, scratch)) {
        Err(fault) if fault.hit_inflation_limit && policy.max_inflated_bytes > INLINE_INFLATED_BYTES => {
            let _alone = node.inflating.acquire().await;
            block_in_place(|| check(usize::MAX, &mut Vec::new()))
        }
        checked => checked,
    }?;
    if batch.header.is_transactional() && !batch.header.is_idempotent() {
        refuse(ErrorCode::TransactionalIdAuthorizationFailed, "A transactional batch needs a producer id.")
    } else {
        Ok(batch)
    }
}

/// The writes are all to one partition, with the same `acks`.
fn append(writes: &[Write], replies: &mut [(Acks, Pending)]) {
    let Write { partition, acks, .. } = &writes[0];
    let batches: Vec<_> = writes.iter().map(|write| write.batch.clone()).collect();
    let outcomes = partition.append(&batches, |replica| replica.check_writable(*acks == Acks::All));
    for (write, outcome) in writes.iter().zip(outcomes) {
        let Pending { reply: Reply::Produce(reply), waits, .. } = &mut replies[write.request].1 else {
            continue;
        };
        match outcome {
            Err(refusal) => fail(reply, write.place, refusal),
            Ok((appended, epoch, log_start)) => {
                let answer = entry(reply, write.place);
                (answer.base_offset, answer.log_start_offset) = (appended.base.0, log_start.0);
                if write.batch.header.has_log_append_time() {
                    answer.log_append_time_ms = appended.max_timestamp;
                }
                // A retry waits too: its original may not be committed yet.
                let written =
                    || (write.place, Written { partition: partition.clone(), epoch, end: appended.end });
                waits.extend((*acks == Acks::All).then(written));
            }
        }
    }
}

fn entry(reply: &mut ProduceResponse, (topic, partition): Place) -> &mut PartitionProduceResponse {
    &mut reply.responses[topic].partition_responses[partition]
}

pub(super) fn fail(reply: &mut ProduceResponse, place: Place, refusal: Refusal) {
    let answer = entry(reply, place);
    (answer.error_code, answer.error_message) = (refusal.code.code(), Some(text(refusal.message)));
    (answer.base_offset, answer.log_append_time_ms) = (-1, -1);
}

/// Tells the client where to go instead, which saves it a Metadata request.
pub(super) fn name_leaders(caller: &Caller<'_>, reply: &mut ProduceResponse, version: i16) {
    let mut named = BTreeSet::new();
    for TopicProduceResponse { name, topic_id, partition_responses, .. } in &mut reply.responses {
        let misdirected = ErrorCode::NotLeaderOrFollower.code();
        for answer in
            partition_responses.iter_mut().filter(|answer| version >= 10 && answer.error_code == misdirected)
        {
            let catalog = caller.node.catalog.read();
            let state =
                topic_of(&catalog, name, *topic_id, version).ok().and_then(|it| it.partition(answer.index));
            let Some((leader, epoch)) = state.and_then(|state| Some((state.leader?, state.epoch))) else {
                continue;
            };
            (answer.current_leader.leader_id, answer.current_leader.leader_epoch) =
                (broker(Some(leader)), epoch.0);
            let found = &catalog.image.brokers()[&leader];
            reply.node_endpoints.extend(
                found.endpoint(caller.listener).filter(|_| named.insert(leader)).map(|endpoint| {
                    NodeEndpoint::default()
                        .with_node_id(broker(Some(leader)))
                        .with_host(text(&endpoint.host))
                        .with_port(endpoint.port.into())
                        .with_rack(found.rack.as_ref().map(text))
                }),
            );
        }
    }
}
