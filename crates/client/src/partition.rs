//! Names a partition, and regroups partitions the way requests nest them.

use std::collections::BTreeMap;
use std::fmt;

use kafka_protocol::protocol::StrBytes;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    pub topic: String,
    pub index: i32,
}

pub type PerPartition<T> = BTreeMap<TopicPartition, T>;

impl TopicPartition {
    pub fn new(topic: &str, index: i32) -> TopicPartition {
        TopicPartition { topic: topic.to_owned(), index }
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.topic, self.index)
    }
}

/// Any of the protocol's string types.
pub(crate) fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

/// Builds a request's list of topics, each with its list of partitions.
pub(crate) fn nest<V, P, T, Name: From<StrBytes>>(
    entries: impl IntoIterator<Item = (TopicPartition, V)>,
    partition: impl Fn(i32, V) -> P,
    topic: impl Fn(Name, Vec<P>) -> T,
) -> Vec<T> {
    let mut topics = BTreeMap::<String, Vec<P>>::new();
    for (key, value) in entries {
        topics.entry(key.topic).or_default().push(partition(key.index, value));
    }
    topics.into_iter().map(|(name, partitions)| topic(text(&name), partitions)).collect()
}
