//! A group's committed offsets.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidelog_wire::{LeaderEpoch, Offset, TopicId};

use crate::{Identity, Origin, Part};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    /// Whatever the client sent: kafkajs commits -1 and -2.
    pub offset: Offset,
    pub leader_epoch: LeaderEpoch,
    pub metadata: String,
    pub at_ms: i64,
    /// Old clients may ask for a retention time of their own.
    pub expires_ms: Option<i64>,
    /// Keeps the commit from applying to a later topic of the same name.
    pub topic_id: Option<TopicId>,
}

impl Committed {
    /// Whether it was made for the topic that now has its name.
    pub fn is_for(&self, topic: TopicId) -> bool {
        self.topic_id.is_none_or(|own| own == topic)
    }
}

#[derive(Debug)]
pub struct CommitRequest<'a> {
    pub group: &'a str,
    pub identity: Identity<'a>,
    pub origin: Origin<'a>,
    /// Negative from tools, and from consumers that assign partitions by hand.
    pub generation: i32,
    pub offsets: Vec<(Arc<str>, i32, Committed)>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Offsets(BTreeMap<Arc<str>, BTreeMap<i32, Committed>>);

impl Offsets {
    pub fn get(&self, topic: &str, partition: i32) -> Option<&Committed> {
        self.0.get(topic)?.get(&partition)
    }

    pub fn by_topic(&self) -> impl Iterator<Item = (&Arc<str>, &BTreeMap<i32, Committed>)> {
        self.0.iter()
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (Part, &Committed)> {
        self.0
            .iter()
            .flat_map(|(topic, commits)| commits.iter().map(|(index, it)| ((topic.clone(), *index), it)))
    }

    /// The commit, unless it is negative.
    pub(crate) fn position(&self, (topic, partition): &Part) -> Option<Offset> {
        self.get(topic, *partition).map(|committed| committed.offset).filter(|offset| offset.0 >= 0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn apply(&mut self, topic: &Arc<str>, partition: i32, value: Option<&Committed>) {
        if let (Some(known), Some(new)) = (self.0.get_mut(topic).and_then(|it| it.get_mut(&partition)), value)
        {
            return known.clone_from(new);
        }
        let partitions = self.0.entry(topic.clone()).or_default();
        match value {
            Some(committed) => drop(partitions.insert(partition, committed.clone())),
            None => drop(partitions.remove(&partition)),
        }
        if partitions.is_empty() {
            self.0.remove(topic);
        }
    }
}
