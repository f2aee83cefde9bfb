//! Producer ids, epochs and sequences: what counts as a repeat, a gap or a zombie.

use anyhow::Result;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::{ApiKey, DescribeProducersRequest, InitProducerIdRequest};
use xtask::process::wait_for;

use super::setup::{TIMEOUT_MS, Topic};
use super::{Scenario, fetch, lookups, produce, text};
use crate::diff::batch::Batch;
use crate::diff::connection::REPLY_TIMEOUT;
use crate::diff::session::Session;

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("idempotent sequences", ApiKey::Produce, sequences),
    Scenario::new("idempotent walk", ApiKey::Produce, walk),
    Scenario::new("producer ids", ApiKey::InitProducerId, ids),
    Scenario::new("describe producers", ApiKey::DescribeProducers, describe),
];

/// Epoch, first sequence and number of records.
type Write = (i16, i32, usize);

fn sequences(s: &mut Session) -> Result<()> {
    let seven: Vec<Write> = (0..7).map(|sequence| (0, sequence, 1)).collect();
    let cases: [(&str, &[Write]); 12] = [
        ("repeat", &[(0, 0, 2), (0, 0, 2), (0, 2, 1)]),
        ("gap", &[(0, 0, 2), (0, 3, 1), (0, 2, 1)]),
        ("overlap", &[(0, 0, 3), (0, 0, 2), (0, 1, 2), (0, 2, 3)]),
        ("five are remembered", &[&seven[..], &[(0, 2, 1), (0, 6, 1), (0, 1, 1), (0, 0, 1)]].concat()),
        ("start late", &[(0, 40, 2), (0, 42, 1), (0, 0, 1)]),
        ("start late in a later epoch", &[(3, 40, 2), (3, 42, 1)]),
        ("new epoch", &[(0, 0, 2), (1, 0, 1), (1, 1, 1), (5, 0, 1)]),
        ("new epoch not from zero", &[(0, 0, 2), (1, 2, 1), (0, 2, 1)]),
        ("old epoch", &[(0, 0, 2), (1, 0, 1), (0, 2, 1), (0, 0, 2)]),
        ("last epoch", &[(i16::MAX, 0, 1), (i16::MAX, 1, 1), (0, 0, 1)]),
        ("wrap between batches", &[(0, i32::MAX - 1, 2), (0, 0, 1), (0, i32::MAX - 1, 2)]),
        ("wrap within a batch", &[(0, i32::MAX - 1, 4), (0, i32::MAX - 1, 4), (0, 0, 1), (0, 2, 1)]),
    ];
    let topic = s.topic("t", cases.len() as i32 + 1, &[])?;
    for (partition, (label, writes)) in (1..).zip(cases) {
        s.part(label, |s| {
            let producer = new_producer(s)?;
            writes.iter().try_for_each(|&next| write(s, &topic, partition, producer, next).map(drop))?;
            s.call("producers", &describe_request(&topic, &[partition]))?;
            fetch::read_back(s, &topic, partition)
        });
    }
    s.part("after its records are deleted", |s| {
        let producer = new_producer(s)?;
        write(s, &topic, 0, producer, (0, 0, 3))?;
        s.call("delete", &lookups::delete_request(&topic, 0, -1))?;
        [(0, 0, 3), (0, 9, 1), (0, 3, 1)]
            .into_iter()
            .try_for_each(|next| write(s, &topic, 0, producer, next).map(drop))
    });
    s.part("repeat under append time", |s| {
        let topic = s.topic("t", 1, &[("message.timestamp.type", "LogAppendTime")])?;
        let producer = new_producer(s)?;
        write(s, &topic, 0, producer, (0, 0, 3))?;
        write(s, &topic, 0, producer, (0, 0, 3)).map(drop)
    });
    Ok(())
}

/// Two producers on two partitions, which mostly go on in order and sometimes do not.
fn walk(s: &mut Session) -> Result<()> {
    let topic = s.topic("t", 2, &[])?;
    let producers = [new_producer(s)?, new_producer(s)?];
    let mut accepted: [[Vec<Write>; 2]; 2] = Default::default();
    for _ in 0..80 {
        let (who, partition) = (s.rng.usize(..2), s.rng.usize(..2));
        let history = &mut accepted[who][partition];
        let (epoch, next) =
            history.last().map_or((0, 0), |&(epoch, first, count)| (epoch, first + count as i32));
        let count = s.rng.usize(1..4);
        let attempt = match s.rng.u8(..12) {
            0..=2 if !history.is_empty() => s.pick(&history[history.len().saturating_sub(7)..]),
            3 => (epoch, (next + s.rng.i32(-3..4)).max(0), count),
            4 => (epoch + 1, s.pick(&[0, 0, next]), count),
            5 => ((epoch - 1).max(0), next, count),
            _ => (epoch, next, count),
        };
        if write(s, &topic, partition as i32, producers[who], attempt)? && !history.contains(&attempt) {
            history.push(attempt);
        }
    }
    s.call("producers", &describe_request(&topic, &[0, 1]))?;
    (0..2).try_for_each(|partition| fetch::read_back(s, &topic, partition))
}

fn ids(s: &mut Session) -> Result<()> {
    let first = new_producer(s)?;
    s.call("first", &init_request())?;
    s.call("another", &init_request())?;
    s.call("any timeout", &init_request().with_transaction_timeout_ms(-5))?;
    s.call("empty transactional id", &init_request().with_transactional_id(Some(text(""))))?;
    if s.version(ApiKey::InitProducerId) >= 3 {
        for (label, id, epoch) in [("known", first, 0), ("id alone", first, -1), ("epoch alone", -1, 3)] {
            s.call(label, &init_request().with_producer_id(id.into()).with_producer_epoch(epoch))?;
        }
    }
    Ok(())
}

fn describe(s: &mut Session) -> Result<()> {
    let topic = s.topic("t", 2, &[])?;
    let producer = new_producer(s)?;
    write(s, &topic, 0, producer, (2, 0, 3))?;
    s.append(&topic, 1, &Batch::of(1))?;
    s.call("known and unknown partitions", &describe_request(&topic, &[0, 1, 2, -1]))?;
    s.call("no partitions", &describe_request(&topic, &[]))?;
    s.call("unknown topic", &describe_request(&Topic::unknown(s), &[0]))?;
    s.call("illegal name", &describe_request(&Topic { name: "a b".to_owned(), ..topic }, &[0])).map(drop)
}

/// Returns whether the broker took it.
fn write(s: &mut Session, topic: &Topic, partition: i32, producer: i64, write: Write) -> Result<bool> {
    let (epoch, sequence, count) = write;
    let batch = Batch::of(count).sent_by(producer, epoch, sequence);
    let label = format!("epoch {epoch}, {count} from {sequence}");
    let reply = s.call(label, &produce::request(topic, partition, batch.encode()))?;
    Ok(reply
        .responses
        .iter()
        .flat_map(|topic| &topic.partition_responses)
        .all(|result| result.error_code == 0))
}

/// Kafka refuses while it fetches a block of ids from its controller.
fn new_producer(s: &mut Session) -> Result<i64> {
    wait_for("a producer id", REPLY_TIMEOUT, || {
        let reply = s.quietly(0, &init_request())?;
        Ok((reply.error_code == 0).then_some(reply.producer_id.0))
    })
}

fn init_request() -> InitProducerIdRequest {
    InitProducerIdRequest::default().with_transactional_id(None).with_transaction_timeout_ms(TIMEOUT_MS)
}

pub fn describe_request(topic: &Topic, partitions: &[i32]) -> DescribeProducersRequest {
    let topic =
        TopicRequest::default().with_name(text(&topic.name)).with_partition_indexes(partitions.into());
    DescribeProducersRequest::default().with_topics(vec![topic])
}
