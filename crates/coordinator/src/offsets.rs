//! A group's committed offsets.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidelog_wire::batch::Outcome;
use tidelog_wire::{LeaderEpoch, Offset, ProducerId, TopicId};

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
pub struct Offsets {
    committed: BTreeMap<Arc<str>, BTreeMap<i32, Committed>>,
    /// Those of open transactions, oldest first. The later record wins, not the later marker, since that is
    /// the one that compaction keeps.
    staged: BTreeMap<Part, Vec<(ProducerId, Committed)>>,
}

impl Offsets {
    pub fn get(&self, topic: &str, partition: i32) -> Option<&Committed> {
        self.committed.get(topic)?.get(&partition)
    }

    pub fn by_topic(&self) -> impl Iterator<Item = (&Arc<str>, &BTreeMap<i32, Committed>)> {
        self.committed.iter()
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (Part, &Committed)> {
        self.committed
            .iter()
            .flat_map(|(topic, commits)| commits.iter().map(|(index, it)| ((topic.clone(), *index), it)))
    }

    /// The commit, unless it is negative.
    pub(crate) fn position(&self, (topic, partition): &Part) -> Option<Offset> {
        self.get(topic, *partition).map(|committed| committed.offset).filter(|offset| offset.0 >= 0)
    }

    pub fn is_empty(&self) -> bool {
        self.committed.is_empty() && self.staged.is_empty()
    }

    /// Whether an open transaction may yet change the commit.
    pub fn is_unstable(&self, topic: &str, partition: i32) -> bool {
        !self.staged.is_empty() && self.staged.contains_key(&(topic.into(), partition))
    }

    /// Each partition with a commit in an open transaction, the oldest such producer, and when it made it.
    pub fn staged(&self) -> impl Iterator<Item = (&Part, ProducerId, i64)> {
        self.staged.iter().filter_map(|(part, staged)| staged.first().map(|(by, it)| (part, *by, it.at_ms)))
    }

    pub(crate) fn unstable(&self) -> impl Iterator<Item = &Part> {
        self.staged.keys()
    }

    pub(crate) fn stage(&mut self, part: Part, producer: ProducerId, committed: Committed) {
        let staged = self.staged.entry(part).or_default();
        staged.retain(|(other, _)| *other != producer);
        staged.push((producer, committed));
    }

    pub(crate) fn staged_by(&self, producer: ProducerId) -> Vec<(Part, Committed)> {
        let own = |(part, staged): (&Part, &Vec<(ProducerId, Committed)>)| {
            staged
                .iter()
                .find(|(id, _)| *id == producer)
                .map(|(_, committed)| (part.clone(), committed.clone()))
        };
        self.staged.iter().filter_map(own).collect()
    }

    pub(crate) fn end_transaction(&mut self, producer: ProducerId, outcome: Outcome) {
        self.staged.retain(|(topic, partition), staged| {
            if let Some(place) = staged.iter().position(|(id, _)| *id == producer) {
                let (_, committed) = staged.remove(place);
                if outcome == Outcome::Commit {
                    staged.drain(..place);
                    self.committed.entry(topic.clone()).or_default().insert(*partition, committed);
                }
            }
            !staged.is_empty()
        });
    }

    pub(crate) fn apply(&mut self, topic: &Arc<str>, partition: i32, value: Option<&Committed>) {
        if !self.staged.is_empty() {
            self.staged.remove(&(topic.clone(), partition));
        }
        if let (Some(known), Some(new)) =
            (self.committed.get_mut(topic).and_then(|it| it.get_mut(&partition)), value)
        {
            return known.clone_from(new);
        }
        let partitions = self.committed.entry(topic.clone()).or_default();
        match value {
            Some(committed) => drop(partitions.insert(partition, committed.clone())),
            None => drop(partitions.remove(&partition)),
        }
        if partitions.is_empty() {
            self.committed.remove(topic);
        }
    }
}
