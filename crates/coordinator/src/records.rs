//! The records of `__consumer_offsets`, in the layout that Kafka writes and its tools read.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use tidelog_wire::batch::{BatchBuilder, NewRecord, OwnedBatch, Sequenced};
use tidelog_wire::compression::Codec;
use tidelog_wire::{LeaderEpoch, Malformed, Offset, ProducerEpoch, Reader, TopicId, put_unsigned_varint};
use uuid::Uuid;

use crate::Committed;
use crate::consumer::Change;
use crate::dossier::Note;

const OFFSET_KEY: i16 = 1;
const GROUP_KEY: i16 = 2;
/// The only version with room for an expiry time, which old clients may set.
const EXPIRING_OFFSET_VALUE: i16 = 1;
const OFFSET_VALUE: i16 = 4;
const GROUP_VALUE: i16 = 3;
/// One tagged field, number 0, of 16 bytes.
const TOPIC_ID_TAG: [u8; 3] = [1, 0, 16];
const BATCH_BYTES: usize = 256 << 10;

/// A value of `None` is a tombstone.
#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Offset { group: Arc<str>, topic: Arc<str>, partition: i32, value: Option<Committed> },
    Group { group: Arc<str>, value: Option<StoredGroup> },
    Consumer { group: Arc<str>, change: ConsumerRecord },
    Note { group: Arc<str>, note: OwnRecord },
}

/// A piece of a consumer group.
#[derive(Clone, Debug, PartialEq)]
pub struct ConsumerRecord(pub(crate) Box<Change>);

/// A record of a type that Kafka does not have.
#[derive(Clone, Debug, PartialEq)]
pub struct OwnRecord(pub(crate) Box<Note>);

/// A classic group at the end of a rebalance.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredGroup {
    pub(crate) protocol_type: String,
    pub(crate) generation: i32,
    pub(crate) protocol: Option<String>,
    pub(crate) leader: Option<String>,
    pub(crate) since_ms: i64,
    pub(crate) members: Vec<StoredMember>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StoredMember {
    pub id: String,
    pub profile: Profile,
    pub subscription: Bytes,
    pub assignment: Bytes,
}

/// What a member says of itself when it joins.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Profile {
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub rebalance_timeout_ms: i32,
    pub session_timeout_ms: i32,
}

impl Record {
    /// One step's records. Those of one group share a batch, so that they are stored whole or not at all.
    pub fn batches(records: &[Self], now_ms: i64) -> Vec<OwnedBatch> {
        let (mut batches, mut builder) = (Vec::new(), BatchBuilder::default());
        for (place, record) in records.iter().enumerate() {
            if builder.size() >= BATCH_BYTES && records[place - 1].group() != record.group() {
                batches.push(std::mem::take(&mut builder).finish(Codec::None, Sequenced::NONE));
            }
            record.add_to(&mut builder, now_ms);
        }
        batches.push(builder.finish(Codec::None, Sequenced::NONE));
        batches
    }

    pub(crate) fn transactional_batch(records: &[Self], producer: ProducerEpoch, now_ms: i64) -> OwnedBatch {
        let mut builder = BatchBuilder::default();
        records.iter().for_each(|record| record.add_to(&mut builder, now_ms));
        builder.finish_transactional(Sequenced::on_behalf_of(producer))
    }

    fn add_to(&self, builder: &mut BatchBuilder, timestamp: i64) {
        let (key, value) = (self.key(), self.value());
        builder.push(NewRecord { timestamp, key: Some(&key), value: value.as_deref(), headers: &[] });
    }

    fn group(&self) -> &str {
        let (Self::Offset { group, .. }
        | Self::Group { group, .. }
        | Self::Consumer { group, .. }
        | Self::Note { group, .. }) = self;
        group
    }

    pub fn key(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(64);
        match self {
            Self::Offset { group, topic, partition, .. } => {
                out.put_i16(OFFSET_KEY);
                put_string(&mut out, Some(group));
                put_string(&mut out, Some(topic));
                out.put_i32(*partition);
            }
            Self::Group { group, .. } => {
                out.put_i16(GROUP_KEY);
                put_string(&mut out, Some(group));
            }
            Self::Consumer { group, change } => {
                let (key_type, name) = change.0.key();
                out.put_i16(key_type);
                put_string(&mut out, Some(group));
                name.into_iter().for_each(|name| put_string(&mut out, Some(name)));
            }
            Self::Note { group, note } => {
                out.put_i16(note.0.key_type());
                put_string(&mut out, Some(group));
                return note.0.finish_key(out);
            }
        }
        out
    }

    pub fn value(&self) -> Option<Vec<u8>> {
        match self {
            Self::Offset { value, .. } => value.as_ref().map(encode_offset),
            Self::Group { value, .. } => value.as_ref().map(encode_group),
            Self::Consumer { change, .. } => change.0.value(),
            Self::Note { note, .. } => note.0.value(),
        }
    }

    pub(crate) fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Self, Malformed> {
        let mut key = Reader::new(key);
        let value = value.map(Reader::new);
        match key.i16()? {
            OFFSET_KEY => Ok(Self::Offset {
                group: key.string()?.into(),
                topic: key.string()?.into(),
                partition: key.i32()?,
                value: value.map(decode_offset).transpose()?,
            }),
            GROUP_KEY => {
                Ok(Self::Group { group: key.string()?.into(), value: value.map(decode_group).transpose()? })
            }
            key_type if Change::KEY_TYPES.contains(&key_type) => Ok(Self::Consumer {
                group: key.string()?.into(),
                change: ConsumerRecord(Box::new(Change::decode(key_type, key, value)?)),
            }),
            other => Ok(Self::Note {
                group: key.string()?.into(),
                note: OwnRecord(Box::new(Note::decode(other, key.rest(), value.map(|it| it.rest()))?)),
            }),
        }
    }
}

fn put_string(out: &mut Vec<u8>, text: Option<&str>) {
    out.put_i16(
        text.map_or(-1, |text| i16::try_from(text.len()).expect("strings on the wire are no longer")),
    );
    out.put_slice(text.unwrap_or_default().as_bytes());
}

fn encode_offset(committed: &Committed) -> Vec<u8> {
    let mut out = Vec::with_capacity(48 + committed.metadata.len());
    if let Some(expires_ms) = committed.expires_ms {
        out.put_i16(EXPIRING_OFFSET_VALUE);
        out.put_i64(committed.offset.0);
        put_string(&mut out, Some(&committed.metadata));
        out.put_i64(committed.at_ms);
        out.put_i64(expires_ms);
        return out;
    }
    out.put_i16(OFFSET_VALUE);
    out.put_i64(committed.offset.0);
    out.put_i32(committed.leader_epoch.0);
    put_unsigned_varint(&mut out, committed.metadata.len() as u64 + 1);
    out.put_slice(committed.metadata.as_bytes());
    out.put_i64(committed.at_ms);
    match committed.topic_id {
        Some(id) => out.extend(TOPIC_ID_TAG.iter().chain(id.0.as_bytes())),
        None => out.push(0),
    }
    out
}

fn decode_offset(mut value: Reader<'_>) -> Result<Committed, Malformed> {
    let (version, offset) = (value.i16()?, Offset(value.i64()?));
    match version {
        EXPIRING_OFFSET_VALUE => Ok(Committed {
            offset,
            leader_epoch: LeaderEpoch::NONE,
            metadata: value.string()?.to_owned(),
            at_ms: value.i64()?,
            expires_ms: Some(value.i64()?),
            topic_id: None,
        }),
        OFFSET_VALUE => Ok(Committed {
            offset,
            leader_epoch: LeaderEpoch(value.i32()?),
            metadata: value.compact_string()?.to_owned(),
            at_ms: value.i64()?,
            expires_ms: None,
            topic_id: value
                .rest()
                .strip_prefix(&TOPIC_ID_TAG)
                .and_then(|id| Uuid::from_slice(id).ok())
                .map(TopicId),
        }),
        _ => Err(Malformed("a commit has an unknown version")),
    }
}

fn encode_group(group: &StoredGroup) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_i16(GROUP_VALUE);
    put_string(&mut out, Some(&group.protocol_type));
    out.put_i32(group.generation);
    put_string(&mut out, group.protocol.as_deref());
    put_string(&mut out, group.leader.as_deref());
    out.put_i64(group.since_ms);
    out.put_i32(group.members.len() as i32);
    for StoredMember { id, profile, subscription, assignment } in &group.members {
        put_string(&mut out, Some(id));
        put_string(&mut out, profile.instance_id.as_deref());
        put_string(&mut out, Some(&profile.client_id));
        put_string(&mut out, Some(&profile.client_host));
        out.put_i32(profile.rebalance_timeout_ms);
        out.put_i32(profile.session_timeout_ms);
        for bytes in [subscription, assignment] {
            out.put_i32(bytes.len() as i32);
            out.put_slice(bytes);
        }
    }
    out
}

fn decode_group(mut value: Reader<'_>) -> Result<StoredGroup, Malformed> {
    if value.i16()? != GROUP_VALUE {
        return Err(Malformed("a group has an unknown version"));
    }
    let mut group = StoredGroup {
        protocol_type: value.string()?.to_owned(),
        generation: value.i32()?,
        protocol: value.nullable_string()?.map(str::to_owned),
        leader: value.nullable_string()?.map(str::to_owned),
        since_ms: value.i64()?,
        members: Vec::new(),
    };
    for _ in 0..value.i32()? {
        group.members.push(StoredMember {
            id: value.string()?.to_owned(),
            profile: Profile {
                instance_id: value.nullable_string()?.map(str::to_owned),
                client_id: value.string()?.to_owned(),
                client_host: value.string()?.to_owned(),
                rebalance_timeout_ms: value.i32()?,
                session_timeout_ms: value.i32()?,
            },
            subscription: Bytes::copy_from_slice(value.bytes()?),
            assignment: Bytes::copy_from_slice(value.bytes()?),
        });
    }
    Ok(group)
}
