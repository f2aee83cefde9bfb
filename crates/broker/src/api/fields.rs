//! Conversions between our types and the fields of messages.

use std::collections::HashSet;
use std::hash::Hash;

use kafka_protocol::messages;
use kafka_protocol::protocol::StrBytes;
use tidelog_coordinator::Identity;
use tidelog_wire::{BrokerId, ErrorCode, ProducerEpoch, ProducerId, Refusal};

/// What "authorized operations" says when everything is allowed: one bit for each operation that applies.
pub const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
pub const GROUP_OPERATIONS: i32 = 0b1101_0100_1000;
pub const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;

/// An isolation level.
pub const READ_COMMITTED: i8 = 1;

pub fn operations(wanted: bool, allowed: i32) -> i32 {
    if wanted { allowed } else { i32::MIN }
}

pub fn text<T: From<StrBytes>>(text: impl Into<String>) -> T {
    StrBytes::from_string(text.into()).into()
}

pub fn code<T>(outcome: &Result<T, ErrorCode>) -> i16 {
    outcome.as_ref().err().map_or(0, ErrorCode::code)
}

/// Versions from before PRODUCER_FENCED say INVALID_PRODUCER_EPOCH.
pub fn fencing_code<T>(outcome: &Result<T, ErrorCode>, knows_fenced: bool) -> i16 {
    match outcome {
        Err(ErrorCode::ProducerFenced) if !knows_fenced => ErrorCode::InvalidProducerEpoch.code(),
        _ => code(outcome),
    }
}

pub fn producer(id: messages::ProducerId, epoch: i16) -> ProducerEpoch {
    ProducerEpoch { id: ProducerId(id.0), epoch }
}

pub fn code_and_message<T>(outcome: &Result<T, Refusal>) -> (i16, Option<StrBytes>) {
    outcome.as_ref().err().map_or((0, None), |refusal| (refusal.code.code(), Some(text(&refusal.message))))
}

pub fn broker(id: Option<BrokerId>) -> messages::BrokerId {
    id.map_or(-1, |id| id.0).into()
}

pub fn brokers(ids: impl IntoIterator<Item = impl std::borrow::Borrow<BrokerId>>) -> Vec<messages::BrokerId> {
    ids.into_iter().map(|id| id.borrow().0.into()).collect()
}

pub fn broker_ids(ids: &[messages::BrokerId]) -> Vec<BrokerId> {
    ids.iter().map(|id| BrokerId(id.0)).collect()
}

pub fn identity<'a>(member_id: &'a StrBytes, instance_id: &'a Option<StrBytes>) -> Identity<'a> {
    Identity { member_id, instance_id: instance_id.as_deref() }
}

pub fn named_group(group: &str) -> Result<&str, ErrorCode> {
    if group.is_empty() { Err(ErrorCode::InvalidGroupId) } else { Ok(group) }
}

/// Keeps the first item of each key, and gives the keys that came again. Answering each mention would let
/// a small request ask for a huge reply.
pub fn drop_repeats<T, K: Hash + Eq>(items: &mut Vec<T>, key: impl Fn(&T) -> K) -> HashSet<K> {
    let (mut seen, mut repeated) = (HashSet::new(), HashSet::new());
    items.retain(|item| {
        let again = seen.replace(key(item));
        let is_first = again.is_none();
        repeated.extend(again);
        is_first
    });
    repeated
}

pub fn refuse_repeat(is_repeated: bool) -> Result<(), Refusal> {
    let refusal = || Refusal::new(ErrorCode::InvalidRequest, "The request names this more than once.");
    if is_repeated { Err(refusal()) } else { Ok(()) }
}
