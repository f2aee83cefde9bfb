//! A consumer group's records, in the layout that Kafka writes and its tools read. Each value is version 0, with
//! compact strings and lists, and tagged fields at the end of each struct.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use tidelog_wire::{Malformed, PartitionId, Reader, TopicId, put_unsigned_varint};
use uuid::Uuid;

use super::Assignor;
use super::member::{Guest, Holdings, Profile, Progress, Standing, Subscription};
use super::topics::{Known, Names};
use crate::{KnownTopic, Protocol};

const EPOCH: i16 = 3;
const TOPICS: i16 = 4;
const PROFILE: i16 = 5;
const ASSIGNMENT_EPOCH: i16 = 6;
const TARGET: i16 = 7;
const STANDING: i16 = 8;
const MATCHES: i16 = 16;
/// Tidelog's own, far from those that Kafka may add.
const SINCE_TAG: u32 = 10_000;
/// Of one topic. The assignor takes memory for each.
const MAX_PARTITIONS: i32 = 1 << 23;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Epoch {
    pub number: i32,
    /// Commits expire counting from the epoch that left the group empty.
    pub since_ms: i64,
}

/// A last field of `None` is a tombstone.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    Epoch(Option<Epoch>),
    Topics(Option<Known>),
    Profile(Arc<str>, Option<Profile>),
    AssignmentEpoch(Option<i32>),
    Target(Arc<str>, Option<Vec<PartitionId>>),
    Standing(Arc<str>, Option<Standing>),
    /// The topics that a pattern matches.
    Matches(Arc<str>, Option<Names>),
}

impl Change {
    pub const KEY_TYPES: [i16; 7] = [EPOCH, TOPICS, PROFILE, ASSIGNMENT_EPOCH, TARGET, STANDING, MATCHES];

    pub fn member_tombstones(id: &Arc<str>) -> [Self; 3] {
        [Self::Standing(id.clone(), None), Self::Target(id.clone(), None), Self::Profile(id.clone(), None)]
    }

    pub fn is_tombstone(&self) -> bool {
        use Change::*;
        matches!(self, Epoch(None) | Topics(None) | AssignmentEpoch(None))
            || matches!(self, Profile(_, None) | Target(_, None) | Standing(_, None) | Matches(_, None))
    }

    /// The key's type, and what follows the group's name.
    pub fn key(&self) -> (i16, Option<&str>) {
        match self {
            Self::Epoch(_) => (EPOCH, None),
            Self::Topics(_) => (TOPICS, None),
            Self::Profile(id, _) => (PROFILE, Some(id)),
            Self::AssignmentEpoch(_) => (ASSIGNMENT_EPOCH, None),
            Self::Target(id, _) => (TARGET, Some(id)),
            Self::Standing(id, _) => (STANDING, Some(id)),
            Self::Matches(pattern, _) => (MATCHES, Some(pattern)),
        }
    }

    pub fn value(&self) -> Option<Vec<u8>> {
        let mut out = Writer(vec![0, 0]);
        match self {
            Self::Epoch(epoch) => {
                let epoch = epoch.as_ref()?;
                out.0.put_i32(epoch.number);
                out.tag(SINCE_TAG, |out| out.0.put_i64(epoch.since_ms));
            }
            Self::Topics(topics) => {
                out.list(topics.as_ref()?.iter(), |out, (name, topic)| {
                    out.0.put_slice(topic.id.0.as_bytes());
                    out.text(Some(name));
                    out.0.put_i32(topic.partitions);
                    // No racks.
                    out.length(0);
                    out.no_tags();
                });
                out.no_tags();
            }
            Self::Profile(_, profile) => out.profile(profile.as_ref()?),
            Self::AssignmentEpoch(epoch) => {
                out.0.put_i32((*epoch)?);
                out.no_tags();
            }
            Self::Target(_, target) => {
                out.partitions(target.as_ref()?, |out, _| out.no_tags());
                out.no_tags();
            }
            Self::Standing(_, standing) => out.standing(standing.as_ref()?),
            Self::Matches(_, names) => {
                out.list(names.as_ref()?.iter(), |out, name| out.text(Some(name)));
                // The metadata's version and the time, by which Kafka knows when to match again.
                out.0.put_bytes(0, 16);
                out.no_tags();
            }
        }
        Some(out.0)
    }

    pub fn decode(key_type: i16, mut key: Reader<'_>, value: Option<Reader<'_>>) -> Result<Self, Malformed> {
        fn read<'a, T>(
            value: Option<Reader<'a>>,
            body: impl FnOnce(&mut Reader<'a>) -> Result<T, Malformed>,
        ) -> Result<Option<T>, Malformed> {
            let versioned = |mut value: Reader<'a>| match value.i16()? {
                0 => body(&mut value),
                _ => Err(Malformed("a record of a consumer group has an unknown version")),
            };
            value.map(versioned).transpose()
        }
        let target = |value: &mut Reader<'_>| Ok(holdings(value)?.into_keys().collect());
        Ok(match key_type {
            EPOCH => Self::Epoch(read(value, epoch)?),
            TOPICS => Self::Topics(read(value, |value| list(value, known_topic))?),
            PROFILE => Self::Profile(key.string()?.into(), read(value, profile)?),
            ASSIGNMENT_EPOCH => Self::AssignmentEpoch(read(value, Reader::i32)?),
            TARGET => Self::Target(key.string()?.into(), read(value, target)?),
            STANDING => Self::Standing(key.string()?.into(), read(value, standing)?),
            _ => Self::Matches(key.string()?.into(), read(value, names)?),
        })
    }
}

struct Writer(Vec<u8>);

impl Writer {
    fn length(&mut self, length: usize) {
        put_unsigned_varint(&mut self.0, length as u64 + 1);
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.length(bytes.len());
        self.0.put_slice(bytes);
    }

    fn text(&mut self, text: Option<&str>) {
        match text {
            Some(text) => self.bytes(text.as_bytes()),
            None => self.0.push(0),
        }
    }

    fn list<T>(&mut self, items: impl ExactSizeIterator<Item = T>, mut item: impl FnMut(&mut Self, T)) {
        self.length(items.len());
        items.for_each(|it| item(self, it));
    }

    fn no_tags(&mut self) {
        self.0.push(0);
    }

    /// Ends a struct with one tagged field.
    fn tag(&mut self, tag: u32, field: impl FnOnce(&mut Self)) {
        let mut inner = Self(Vec::new());
        field(&mut inner);
        [1, tag.into(), inner.0.len() as u64].into_iter().for_each(|it| put_unsigned_varint(&mut self.0, it));
        self.0.extend(inner.0);
    }

    fn partitions(&mut self, partitions: &[PartitionId], tags: impl Fn(&mut Self, &[PartitionId])) {
        self.list(Vec::from_iter(partitions.chunk_by(|a, b| a.topic == b.topic)).into_iter(), |out, same| {
            out.0.put_slice(same[0].topic.0.as_bytes());
            out.list(same.iter(), |out, it| out.0.put_i32(it.partition));
            tags(out, same);
        });
    }

    fn standing(&mut self, standing: &Standing) {
        self.0.put_i32(standing.epoch);
        self.0.put_i32(standing.previous_epoch);
        self.0.put_i8(standing.progress as i8);
        for holdings in [&standing.assigned, &standing.revoking] {
            self.partitions(&Vec::from_iter(holdings.keys().copied()), |out, same| {
                out.tag(0, |out| out.list(same.iter(), |out, it| out.0.put_i32(holdings[it])));
            });
        }
        self.no_tags();
    }

    fn profile(&mut self, profile: &Profile) {
        self.text(profile.instance_id.as_deref());
        self.text(profile.rack.as_deref());
        self.text(Some(&profile.client_id));
        self.text(Some(&profile.client_host));
        self.list(profile.subscription.names.iter(), |out, name| out.text(Some(name)));
        self.text(Some(profile.subscription.pattern.as_deref().unwrap_or_default()));
        self.0.put_i32(profile.rebalance_timeout_ms);
        self.text(profile.assignor.map(Assignor::name));
        let Some(guest) = &profile.guest else { return self.no_tags() };
        self.tag(0, |out| {
            // The struct is not null.
            out.0.push(1);
            out.0.put_i32(guest.session_timeout_ms);
            out.list(guest.protocols.iter(), |out, protocol| {
                out.text(Some(&protocol.name));
                out.bytes(&protocol.metadata);
                out.no_tags();
            });
            out.no_tags();
        });
    }
}

fn list<'a, T, C: FromIterator<T>>(
    value: &mut Reader<'a>,
    mut item: impl FnMut(&mut Reader<'a>) -> Result<T, Malformed>,
) -> Result<C, Malformed> {
    (1..value.unsigned_varint()?).map(|_| item(value)).collect()
}

/// Reads a struct's tagged fields, and gives the one that is wanted.
fn tagged<'a>(value: &mut Reader<'a>, wanted: u32) -> Result<Option<Reader<'a>>, Malformed> {
    let mut found = None;
    for _ in 0..value.unsigned_varint()? {
        let (tag, size) = (value.unsigned_varint()?, value.unsigned_varint()?);
        let field = Reader::new(value.take(size as usize)?);
        found = found.or((tag == wanted).then_some(field));
    }
    Ok(found)
}

fn optional_text<'a>(value: &mut Reader<'a>) -> Result<Option<&'a str>, Malformed> {
    let is_null = value.rest().first() == Some(&0);
    value.compact_string().map(|text| (!is_null).then_some(text))
}

fn topic_id(value: &mut Reader<'_>) -> Result<TopicId, Malformed> {
    Ok(TopicId(Uuid::from_u64_pair(value.i64()? as u64, value.i64()? as u64)))
}

fn names(value: &mut Reader<'_>) -> Result<Names, Malformed> {
    list(value, |value| value.compact_string().map(Arc::from))
}

fn epoch(value: &mut Reader<'_>) -> Result<Epoch, Malformed> {
    Ok(Epoch { number: value.i32()?, since_ms: tagged(value, SINCE_TAG)?.map_or(Ok(0), |mut it| it.i64())? })
}

fn known_topic(value: &mut Reader<'_>) -> Result<(Arc<str>, KnownTopic), Malformed> {
    let (id, name, partitions) = (topic_id(value)?, value.compact_string()?, value.i32()?);
    if !(0..=MAX_PARTITIONS).contains(&partitions) {
        return Err(Malformed("a topic of a consumer group has an impossible number of partitions"));
    }
    list::<(), ()>(value, |_| Err(Malformed("a topic of a consumer group has racks")))?;
    tagged(value, 0)?;
    Ok((name.into(), KnownTopic { id, partitions }))
}

/// Epochs that are not given are 0.
fn holdings(value: &mut Reader<'_>) -> Result<Holdings, Malformed> {
    let topics: Vec<_> = list(value, |value| {
        let (topic, partitions): (_, Vec<_>) = (topic_id(value)?, list(value, Reader::i32)?);
        let epochs: Vec<_> = tagged(value, 0)?.map_or(Ok(Vec::new()), |mut it| list(&mut it, Reader::i32))?;
        let ids = partitions.into_iter().map(move |partition| PartitionId { topic, partition });
        Ok(ids.zip(epochs.into_iter().chain(std::iter::repeat(0))))
    })?;
    Ok(topics.into_iter().flatten().collect())
}

fn standing(value: &mut Reader<'_>) -> Result<Standing, Malformed> {
    Ok(Standing {
        epoch: value.i32()?,
        previous_epoch: value.i32()?,
        progress: match value.i8()? {
            0 => Progress::Stable,
            1 => Progress::Unrevoked,
            2 => Progress::Unreleased,
            _ => return Err(Malformed("a member is in an unknown state")),
        },
        assigned: holdings(value)?,
        revoking: holdings(value)?,
    })
}

fn profile(value: &mut Reader<'_>) -> Result<Profile, Malformed> {
    Ok(Profile {
        instance_id: optional_text(value)?.map(str::to_owned),
        rack: optional_text(value)?.map(str::to_owned),
        client_id: value.compact_string()?.to_owned(),
        client_host: value.compact_string()?.to_owned(),
        subscription: Arc::new(Subscription {
            names: names(value)?,
            pattern: Some(value.compact_string()?).filter(|it| !it.is_empty()).map(Arc::from),
        }),
        rebalance_timeout_ms: value.i32()?,
        assignor: Assignor::named(value.compact_string()?),
        guest: tagged(value, 0)?.map(|mut field| guest(&mut field)).transpose()?,
    })
}

fn guest(value: &mut Reader<'_>) -> Result<Guest, Malformed> {
    let (_is_present, session_timeout_ms) = (value.i8()?, value.i32()?);
    let protocols: Vec<_> = list(value, |value| {
        let (name, length) = (value.compact_string()?.to_owned(), value.unsigned_varint()?.saturating_sub(1));
        let metadata = Bytes::copy_from_slice(value.take(length as usize)?);
        tagged(value, 0).map(|_| Protocol { name, metadata })
    })?;
    let guest = (!protocols.is_empty()).then_some(Guest { session_timeout_ms, protocols });
    guest.ok_or(Malformed("a classic member has no protocol"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_with_an_impossible_number_of_partitions_is_not_loaded() {
        let loads = |count: i32| {
            let stored = [&[0; 16][..], b"\x02t", &count.to_be_bytes(), &[1, 0]].concat();
            known_topic(&mut Reader::new(&stored)).is_ok()
        };
        assert_eq!([1_000_000, -1, i32::MAX].map(loads), [true, false, false]);
    }
}
