//! The consumer protocol inside group requests: subscriptions, assignments and the range assignor.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::consumer_protocol_assignment as encoded;
use kafka_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicName};
use kafka_protocol::protocol::Encodable;

use crate::TopicPartition;
use crate::partition::{nest, text};

/// The one assignor that Java, librdkafka, kafka-python and sarama all offer by default.
pub const ASSIGNOR: &str = "range";
/// Later versions only add fields at the end, so this one reads them all.
const VERSION: i16 = 0;

pub fn subscription(topic: &str) -> Bytes {
    versioned(&ConsumerProtocolSubscription::default().with_topics(vec![text(topic)]))
}

pub fn encode(partitions: Vec<TopicPartition>) -> Bytes {
    let topics = nest(
        partitions.into_iter().map(|partition| (partition, ())),
        |index, ()| index,
        |name, indexes| encoded::TopicPartition::default().with_topic(name).with_partitions(indexes),
    );
    versioned(&ConsumerProtocolAssignment::default().with_assigned_partitions(topics))
}

pub fn decode(mut bytes: Bytes) -> Result<Vec<TopicPartition>, String> {
    // A member that the leader passed over gets no bytes at all.
    if bytes.try_get_i16().is_err() {
        return Ok(Vec::new());
    }
    let assignment: ConsumerProtocolAssignment = crate::decode::decode(&mut bytes, VERSION)?;
    Ok(flatten(assignment.assigned_partitions.iter().map(|topic| (&topic.topic, &topic.partitions))))
}

pub fn flatten<'a>(topics: impl Iterator<Item = (&'a TopicName, &'a Vec<i32>)>) -> Vec<TopicPartition> {
    let mut partitions: Vec<TopicPartition> = topics
        .flat_map(|(name, indexes)| indexes.iter().map(|&index| TopicPartition::new(name, index)))
        .collect();
    partitions.sort();
    partitions
}

fn versioned(message: &impl Encodable) -> Bytes {
    let mut bytes = VERSION.to_be_bytes().to_vec();
    message
        .encode(&mut bytes, VERSION)
        .expect("the broker has accepted these topic names, so they are short");
    bytes.into()
}

/// Gives each subscriber of a topic one run of its partitions; the first ones get the longer runs.
pub fn by_range<'a>(
    subscriptions: &BTreeMap<&'a str, Vec<&str>>,
    partition_counts: &BTreeMap<String, usize>,
) -> BTreeMap<&'a str, Vec<TopicPartition>> {
    let mut shares: BTreeMap<_, _> = subscriptions.keys().map(|&member| (member, Vec::new())).collect();
    for (topic, &count) in partition_counts {
        let mut subscribers: Vec<&mut Vec<TopicPartition>> = (shares.iter_mut())
            .filter(|(member, _)| subscriptions[*member].contains(&topic.as_str()))
            .map(|(_, share)| share)
            .collect();
        let mut partitions = (0..).map(|index| TopicPartition::new(topic, index));
        let members = subscribers.len();
        for (place, share) in subscribers.iter_mut().enumerate() {
            share.extend(partitions.by_ref().take(count / members + usize::from(place < count % members)));
        }
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_partition_goes_to_one_of_its_topics_subscribers() {
        let subscriptions = BTreeMap::from([("a", vec!["t", "gone"]), ("b", vec!["t", "u"]), ("c", vec![])]);
        let counts = BTreeMap::from([("t".to_owned(), 3), ("u".to_owned(), 1), ("unread".to_owned(), 1)]);
        let shares = by_range(&subscriptions, &counts);
        let names = |member| shares[member].iter().map(ToString::to_string).collect::<Vec<_>>();
        assert_eq!([names("a"), names("b"), names("c")], [vec!["t:0", "t:1"], vec!["t:2", "u:0"], vec![]]);
    }

    #[test]
    fn an_assignment_of_a_later_version_reads_too() {
        let partitions = vec![TopicPartition::new("t", 0), TopicPartition::new("t", 2)];
        let later = [&[0, 9], &encode(partitions.clone())[2..], b"new fields"].concat();
        assert_eq!(decode(later.into()), Ok(partitions));
        assert_eq!(decode(Bytes::new()), Ok(Vec::new()));
        assert!(decode(Bytes::from_static(b"\0\0\x7f\xff\xff\xff")).is_err());
    }
}
