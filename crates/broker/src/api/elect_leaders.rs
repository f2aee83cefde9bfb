use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse, TopicName};
use tidelog_cluster::{Command, Election};
use tidelog_wire::{ErrorCode, PartitionId, Refusal};

use super::fields::{code_and_message, text};
use crate::node::Node;

pub async fn handle(node: &Node, request: ElectLeadersRequest) -> ElectLeadersResponse {
    let election = match request.election_type {
        0 => Ok(Election::Preferred),
        1 => Ok(Election::Unclean),
        _ => Err(Refusal::new(ErrorCode::InvalidRequest, "An election is either preferred or unclean.")),
    };
    let of_everything = request.topic_partitions.is_none();
    let (wanted, commands) = {
        let catalog = node.catalog.read();
        let wanted: BTreeMap<TopicName, BTreeSet<i32>> = match request.topic_partitions {
            Some(topics) => by_topic(topics),
            None => catalog
                .image
                .topics()
                .map(|it| (text(&*it.name), (0..it.partitions.len() as i32).collect()))
                .collect(),
        };
        let command = |name: &str, partition| {
            Ok(Command::Elect(
                PartitionId { topic: catalog.topic_named(name)?.id, partition },
                election.clone()?,
            ))
        };
        let commands = wanted
            .iter()
            .flat_map(|(name, indexes)| indexes.iter().map(|index| command(name, *index)))
            .collect();
        (wanted, commands)
    };
    let mut verdicts = node.control.run_accepted(commands).await.into_iter();
    let topics = wanted.into_iter().map(|(name, indexes)| {
        let results = indexes.into_iter().zip(&mut verdicts).map(|(index, verdict)| {
            let (code, message) = code_and_message(&verdict);
            PartitionResult::default()
                .with_partition_id(index)
                .with_error_code(code)
                .with_error_message(message)
        });
        let worth_telling =
            results.filter(|it| !of_everything || it.error_code != ErrorCode::ElectionNotNeeded.code());
        ReplicaElectionResult::default().with_topic(name).with_partition_result(worth_telling.collect())
    });
    ElectLeadersResponse::default().with_replica_election_results(topics.collect())
}

/// A request may name a topic more than once.
fn by_topic(topics: Vec<TopicPartitions>) -> BTreeMap<TopicName, BTreeSet<i32>> {
    let mut wanted = BTreeMap::<TopicName, BTreeSet<i32>>::new();
    for named in topics {
        wanted.entry(named.topic).or_default().extend(named.partitions);
    }
    wanted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_that_is_named_twice_keeps_the_partitions_of_both_mentions() {
        let mentions = [vec![0, 1], vec![1, 2]]
            .map(|indexes| TopicPartitions::default().with_topic(text("orders")).with_partitions(indexes));
        let wanted = Vec::from_iter(by_topic(Vec::from(mentions)).into_values());
        assert_eq!(wanted, [BTreeSet::from([0, 1, 2])]);
    }
}
