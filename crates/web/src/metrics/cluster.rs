//! The series about partitions and nodes.

use tidelog_lag::{Cluster, Load, Requests, TopicPartition};

use super::text::{Labels, Text};
use crate::Settings;

type OfPartition = (&'static str, &'static str, fn(&TopicPartition) -> Option<i64>);
type OfNode = (&'static str, &'static str, fn(&Load) -> Option<u64>);
type OfRequests = (&'static str, &'static str, fn(&Requests) -> u64);

#[rustfmt::skip]
const KAFKA_EXPORTER: [OfPartition; 7] = [
    ("kafka_topic_partition_current_offset", "The partition's end.", |it| it.end),
    ("kafka_topic_partition_oldest_offset", "The partition's start.", |it| it.start),
    ("kafka_topic_partition_leader", "The leader's id.", |it| it.leader.map(i64::from)),
    ("kafka_topic_partition_replicas", "The replicas.", |it| Some(it.replicas.len() as i64)),
    ("kafka_topic_partition_in_sync_replica", "The replicas that are in sync.", |it| Some(it.in_sync.len() as i64)),
    ("kafka_topic_partition_leader_is_preferred", "1 if the first replica leads.",
        |it| Some((it.leader.as_ref() == it.replicas.first()).into())),
    ("kafka_topic_partition_under_replicated_partition", "1 if a replica is out of sync.",
        |it| Some(it.is_under_replicated().into())),
];

const KAFKA_LAG_EXPORTER: [OfPartition; 2] = [
    ("kafka_partition_latest_offset", "The partition's end.", |it| it.end),
    ("kafka_partition_earliest_offset", "The partition's start.", |it| it.start),
];

#[rustfmt::skip]
const LOADS: [OfNode; 11] = [
    ("tidelog_connections", "The open connections of clients.", |it| Some(it.connections)),
    ("tidelog_connections_refused_total", "The connections that were over a limit.", |it| Some(it.refused_connections)),
    ("tidelog_disk_size_bytes", "The size of the data directory's file system.", |it| it.disk_bytes),
    ("tidelog_disk_free_bytes", "The room that is left on it.", |it| it.disk_free_bytes),
    ("tidelog_disk_refuses_writes", "1 while the disk is so full that producers are refused.", |it| Some(it.refuses_writes.into())),
    ("tidelog_damaged_segments", "The segments with damage that has not been mended.", |it| Some(it.damaged_segments)),
    ("tidelog_log_size_bytes", "The size of the node's replicas.", |it| Some(it.log_bytes)),
    ("tidelog_replicas", "The replicas on the node.", |it| Some(it.replicas)),
    ("tidelog_leaders", "The partitions that the node leads.", |it| Some(it.leaders)),
    ("tidelog_unreplicated_offsets", "The offsets that wait for in-sync replicas.", |it| Some(it.unreplicated_offsets)),
    ("tidelog_unsynced_offsets", "The offsets that wait for a sync.", |it| Some(it.unsynced_offsets)),
];

const REQUESTS: [OfRequests; 2] = [
    ("tidelog_requests_total", "The requests received.", |it| it.count),
    ("tidelog_request_bytes_total", "The size of the requests received.", |it| it.bytes),
];

/// With a `node`, only what it is in charge of: the partitions that it leads, and as the controller the rest.
pub fn write(text: &mut Text<'_>, settings: &Settings, cluster: &Cluster, node: Option<i32>) {
    let has_the_rest = node.is_none_or(|id| cluster.nodes.iter().any(|it| it.id == id && it.controller));
    let is_ours =
        |it: &&TopicPartition| it.leader.map_or(has_the_rest, |id| node.is_none_or(|node| node == id));
    let (families, none) = (settings.families, Labels::default());
    let sets = [
        (families.kafka_exporter, &KAFKA_EXPORTER[..], none.clone()),
        (
            families.kafka_lag_exporter,
            &KAFKA_LAG_EXPORTER[..],
            Labels::of("cluster_name", &settings.cluster_name),
        ),
    ];
    for (_, set, labels) in sets.iter().filter(|(wanted, ..)| *wanted && families.partitions) {
        for (name, help, value) in *set {
            text.family(name, help);
            for topic in &cluster.topics {
                let labels = labels.and("topic", &topic.topic);
                let ours = topic.partitions.iter().filter(is_ours);
                ours.for_each(|partition| {
                    text.partition(&labels, (partition.partition, &none), value(partition))
                });
            }
        }
    }

    let active = has_the_rest.then(|| cluster.nodes.iter().filter(|node| node.active).count());
    if families.kafka_exporter && has_the_rest {
        text.family("kafka_brokers", "The brokers that are serving.");
        text.sample(&none, active);
        text.family("kafka_topic_partitions", "The partitions of the topic.");
        cluster
            .topics
            .iter()
            .for_each(|it| text.sample(&Labels::of("topic", &it.topic), Some(it.partitions.len())));
    }
    text.family("tidelog_nodes_down", "The nodes that are registered, but fenced or stopped.");
    text.sample(&none, active.map(|active| cluster.nodes.len() - active));
    let ours = || cluster.topics.iter().flat_map(|topic| &topic.partitions).filter(is_ours);
    text.family("tidelog_partitions_under_replicated", "The partitions with a replica that is out of sync.");
    text.sample(&none, Some(ours().filter(|partition| partition.is_under_replicated()).count()));
    text.family("tidelog_partitions_offline", "The partitions that have no leader.");
    text.sample(&none, Some(ours().filter(|partition| partition.leader.is_none()).count()));

    let loads = || {
        cluster
            .nodes
            .iter()
            .filter_map(|it| Some((Labels::of("node", &it.id.to_string()), it.load.as_ref()?)))
    };
    for (name, help, value) in LOADS {
        text.family(name, help);
        loads().for_each(|(labels, load)| text.sample(&labels, value(load)));
    }
    text.family(
        "tidelog_skipped_offsets_total",
        "The offsets that the node has entered in ledgers of skips.",
    );
    for (labels, load) in loads() {
        load.skipped_offsets
            .iter()
            .for_each(|(cause, count)| text.sample(&labels.and("cause", cause), Some(*count)));
    }
    for (name, help, value) in REQUESTS {
        text.family(name, help);
        for (labels, load) in loads() {
            load.requests.iter().for_each(|it| text.sample(&labels.and("api", &it.api), Some(value(it))));
        }
    }
}
