//! Tidelog's own records in `__consumer_offsets`.
//!
//! A key is a type from 10000 up, the group as Kafka writes a string, and the rest in postcard's format.
//! Programs that read the topic pass over the types that they do not know. A value is a version and postcard.

use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidelog_wire::Malformed;

use super::{helm, history, ledger, watch};
use crate::{KnownTopic, Part};

const VERSION: [u8; 2] = [0, 0];

/// A last field of `None` is a tombstone.
#[derive(Clone, Debug, PartialEq)]
pub enum Note {
    Steering(Option<Box<helm::Steering>>),
    Topic(Arc<str>, Option<KnownTopic>),
    Mark(Part, Option<watch::Mark>),
    Event(u64, Option<history::Entry>),
    Checkpoint(i64, Option<Bytes>),
    Skip(Part, u64, Option<ledger::Entry>),
    Debut(Part, Option<watch::Debut>),
}

fn append(out: Vec<u8>, value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, out).expect("plain data serialises")
}

fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Malformed> {
    postcard::from_bytes(bytes).or(Err(Malformed("one of Tidelog's own records cannot be read")))
}

fn read_value<T: DeserializeOwned>(value: Option<&[u8]>) -> Result<Option<T>, Malformed> {
    let unknown = Malformed("one of Tidelog's own records has an unknown version");
    value.map(|value| read(value.strip_prefix(&VERSION).ok_or(unknown)?)).transpose()
}

impl Note {
    pub(crate) fn key_type(&self) -> i16 {
        match self {
            Self::Steering(..) => 10_000,
            Self::Topic(..) => 10_001,
            Self::Mark(..) => 10_002,
            Self::Event(..) => 10_003,
            Self::Checkpoint(..) => 10_004,
            Self::Skip(..) => 10_005,
            Self::Debut(..) => 10_006,
        }
    }

    pub(crate) fn decode(key_type: i16, key: &[u8], value: Option<&[u8]>) -> Result<Self, Malformed> {
        Ok(match key_type {
            10_000 => Self::Steering(read_value(value)?),
            10_001 => Self::Topic(read(key)?, read_value(value)?),
            10_002 => Self::Mark(read(key)?, read_value(value)?),
            10_003 => Self::Event(read(key)?, read_value(value)?),
            10_004 => Self::Checkpoint(read(key)?, read_value(value)?),
            10_005 => {
                let (part, id) = read(key)?;
                Self::Skip(part, id, read_value(value)?)
            }
            10_006 => Self::Debut(read(key)?, read_value(value)?),
            _ => return Err(Malformed("a record has a key of an unknown type")),
        })
    }

    /// Appends what follows the group's name.
    pub(crate) fn finish_key(&self, out: Vec<u8>) -> Vec<u8> {
        match self {
            Self::Steering(_) => out,
            Self::Topic(name, _) => append(out, name),
            Self::Mark(part, _) | Self::Debut(part, _) => append(out, part),
            Self::Event(id, _) => append(out, id),
            Self::Checkpoint(at_ms, _) => append(out, at_ms),
            Self::Skip(part, id, _) => append(out, &(part, id)),
        }
    }

    pub(crate) fn value(&self) -> Option<Vec<u8>> {
        fn encode(value: &Option<impl Serialize>) -> Option<Vec<u8>> {
            let mut out = Vec::with_capacity(64);
            out.extend(VERSION);
            Some(append(out, value.as_ref()?))
        }
        match self {
            Self::Steering(value) => encode(value),
            Self::Topic(_, value) => encode(value),
            Self::Mark(_, value) => encode(value),
            Self::Event(_, value) => encode(value),
            Self::Checkpoint(_, value) => encode(value),
            Self::Skip(_, _, value) => encode(value),
            Self::Debut(_, value) => encode(value),
        }
    }
}
