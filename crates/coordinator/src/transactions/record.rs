//! The records of `__transaction_state`, in the layout that Kafka writes and its tools read.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::BufMut;
use tidelog_wire::batch::{BatchBuilder, NewRecord, Outcome, OwnedBatch, Sequenced};
use tidelog_wire::compression::Codec;
use tidelog_wire::{Malformed, ProducerEpoch, ProducerId, Reader, put_unsigned_varint};

use crate::Part;

const KEY_VERSION: i16 = 0;
const VALUE_VERSION: i16 = 1;
const NEXT_ID_TAG: u32 = 1;
const PROTOCOL_TAG: u32 = 2;
/// Kafka does not store the previous epoch, and so fences a producer that retries across a failover.
const PREVIOUS_TAG: u32 = 10_000;
const BATCH_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Empty,
    Ongoing,
    /// Decided, but not every marker is known to be written.
    Prepared(Outcome),
    Complete(Outcome),
}

impl Phase {
    /// With Kafka's names, in the order of its numbers.
    pub const ALL: [(Self, &str); 6] = [
        (Self::Empty, "Empty"),
        (Self::Ongoing, "Ongoing"),
        (Self::Prepared(Outcome::Commit), "PrepareCommit"),
        (Self::Prepared(Outcome::Abort), "PrepareAbort"),
        (Self::Complete(Outcome::Commit), "CompleteCommit"),
        (Self::Complete(Outcome::Abort), "CompleteAbort"),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self.number()].1
    }

    fn number(self) -> usize {
        Self::ALL.iter().position(|(phase, _)| *phase == self).expect("all are listed")
    }
}

/// A transactional id's producer, and its latest transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    pub producer: ProducerEpoch,
    /// Who asked for `producer`, or was fenced by it, and may not have heard.
    pub(super) previous: Option<ProducerEpoch>,
    /// The epochs have run out, and this id takes over once the markers are written.
    pub(super) next_id: Option<ProducerId>,
    pub timeout_ms: i32,
    pub phase: Phase,
    pub partitions: BTreeSet<Part>,
    pub(super) updated_ms: i64,
    /// -1 before the producer's first transaction.
    pub started_ms: i64,
    pub(super) bumps_epoch: bool,
}

/// A value of `None` is a tombstone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionRecord {
    pub(super) id: Arc<str>,
    pub(super) value: Option<Transaction>,
}

impl TransactionRecord {
    pub fn batches(records: &[Self], now_ms: i64) -> Vec<OwnedBatch> {
        let (mut batches, mut builder) = (Vec::new(), BatchBuilder::default());
        for Self { id, value } in records {
            if builder.size() >= BATCH_BYTES {
                batches.push(std::mem::take(&mut builder).finish(Codec::None, Sequenced::NONE));
            }
            let length = i16::try_from(id.len()).expect("strings on the wire are no longer");
            let key = [&KEY_VERSION.to_be_bytes(), &length.to_be_bytes(), id.as_bytes()].concat();
            let value = value.as_ref().map(encode);
            builder.push(NewRecord {
                timestamp: now_ms,
                key: Some(&key),
                value: value.as_deref(),
                headers: &[],
            });
        }
        batches.push(builder.finish(Codec::None, Sequenced::NONE));
        batches
    }

    pub(super) fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Self, Malformed> {
        let mut key = Reader::new(key);
        if key.i16()? != KEY_VERSION {
            return Err(Malformed("a transaction's key has an unknown version"));
        }
        Ok(Self { id: key.string()?.into(), value: value.map(Reader::new).map(decode).transpose()? })
    }
}

fn put_producer(out: &mut Vec<u8>, producer: ProducerEpoch) {
    out.put_i64(producer.id.0);
    out.put_i16(producer.epoch);
}

fn get_producer(from: &mut Reader<'_>) -> Result<ProducerEpoch, Malformed> {
    Ok(ProducerEpoch { id: ProducerId(from.i64()?), epoch: from.i16()? })
}

fn encode(transaction: &Transaction) -> Vec<u8> {
    let mut out = Vec::with_capacity(128);
    out.put_i16(VALUE_VERSION);
    put_producer(&mut out, transaction.producer);
    out.put_i32(transaction.timeout_ms);
    out.put_u8(transaction.phase.number() as u8);
    let parts: Vec<_> = transaction.partitions.iter().collect();
    let topics = || parts.chunk_by(|a, b| a.0 == b.0);
    put_unsigned_varint(&mut out, topics().count() as u64 + u64::from(transaction.phase != Phase::Empty));
    for same_topic in topics() {
        let name = &same_topic[0].0;
        put_unsigned_varint(&mut out, name.len() as u64 + 1);
        out.put_slice(name.as_bytes());
        put_unsigned_varint(&mut out, same_topic.len() as u64 + 1);
        same_topic.iter().for_each(|(_, index)| out.put_i32(*index));
        out.push(0);
    }
    out.put_i64(transaction.updated_ms);
    out.put_i64(transaction.started_ms);

    let Transaction { next_id, bumps_epoch, previous, .. } = *transaction;
    out.push(u8::from(next_id.is_some()) + u8::from(bumps_epoch) + u8::from(previous.is_some()));
    let begin_field = |out: &mut Vec<u8>, tag: u32, size: u8| {
        put_unsigned_varint(out, tag.into());
        out.push(size);
    };
    if let Some(id) = next_id {
        begin_field(&mut out, NEXT_ID_TAG, 8);
        out.put_i64(id.0);
    }
    if bumps_epoch {
        begin_field(&mut out, PROTOCOL_TAG, 2);
        out.put_i16(2);
    }
    if let Some(previous) = previous {
        begin_field(&mut out, PREVIOUS_TAG, 10);
        put_producer(&mut out, previous);
    }
    out
}

fn decode(mut value: Reader<'_>) -> Result<Transaction, Malformed> {
    if value.i16()? != VALUE_VERSION {
        return Err(Malformed("a transaction has an unknown version"));
    }
    let (producer, timeout_ms) = (get_producer(&mut value)?, value.i32()?);
    let phase =
        Phase::ALL.get(value.i8()? as usize).ok_or(Malformed("a transaction has an unknown state"))?.0;
    let mut partitions = BTreeSet::new();
    for _ in 1..value.unsigned_varint()? {
        let name: Arc<str> = value.compact_string()?.into();
        for _ in 1..value.unsigned_varint()? {
            partitions.insert((name.clone(), value.i32()?));
        }
        value.take(1)?;
    }
    let (updated_ms, started_ms) = (value.i64()?, value.i64()?);
    let (mut previous, mut next_id, mut bumps_epoch) = (None, None, false);
    for _ in 0..value.unsigned_varint()? {
        let (tag, size) = (value.unsigned_varint()?, value.unsigned_varint()?);
        let mut field = Reader::new(value.take(size as usize)?);
        match tag {
            NEXT_ID_TAG => next_id = Some(ProducerId(field.i64()?)),
            PROTOCOL_TAG => bumps_epoch = field.i16()? >= 2,
            PREVIOUS_TAG => previous = Some(get_producer(&mut field)?),
            _ => {}
        }
    }
    Ok(Transaction {
        producer,
        previous,
        next_id,
        timeout_ms,
        phase,
        partitions,
        updated_ms,
        started_ms,
        bumps_epoch,
    })
}
