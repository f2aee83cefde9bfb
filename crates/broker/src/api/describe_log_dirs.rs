use std::collections::{BTreeMap, HashSet};

use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};

use super::fields::text;
use crate::node::Node;
use crate::space::Usage;

pub fn handle(node: &Node, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
    let wanted: Option<HashSet<_>> = request.topics.as_ref().map(|topics| {
        topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(|index| (topic.topic.as_str(), *index)))
            .collect()
    });
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for partition in node.catalog.read().hosted() {
        let index = partition.id.partition;
        if wanted.as_ref().is_none_or(|wanted| wanted.contains(&(&*partition.topic, index)))
            && let Ok(size) = partition.look(|replica| Ok(replica.log().size_bytes()))
        {
            let described = DescribeLogDirsPartition::default()
                .with_partition_index(index)
                .with_partition_size(size as i64);
            topics.entry(partition.topic.clone()).or_default().push(described);
        }
    }
    let topics = topics.into_iter().map(|(name, partitions)| {
        DescribeLogDirsTopic::default().with_name(text(&*name)).with_partitions(partitions)
    });

    let path = std::path::absolute(&node.config.data_dir).unwrap_or_else(|_| node.config.data_dir.clone());
    let mut result = DescribeLogDirsResult::default()
        .with_log_dir(text(path.to_string_lossy()))
        .with_topics(topics.collect());
    if let Some(Usage { size, free }) = Usage::reported(&path) {
        [result.total_bytes, result.usable_bytes] =
            [size, free].map(|bytes| i64::try_from(bytes).unwrap_or(i64::MAX));
    }
    DescribeLogDirsResponse::default().with_results(vec![result])
}
