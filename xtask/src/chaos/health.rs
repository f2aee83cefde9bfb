//! Asks the nodes whether the cluster is whole.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::{DescribeQuorumRequest, MetadataRequest, MetadataResponse};

use super::network::{HTTP_PORT, KAFKA_PORT, NODES, NodeId, address};
use crate::crash::link::{Link, accepted, text};

const HTTP_PATIENCE: Duration = Duration::from_secs(2);

/// By partition.
pub type Placement = BTreeMap<String, Vec<NodeId>>;

pub struct Whole {
    pub controller: NodeId,
    pub metadata_entries: i64,
    pub placement: Placement,
}

/// What `/readyz` says, which is all that an operator's rolling restart waits for.
pub fn ready(node: NodeId) -> Result<()> {
    let ask = || {
        let mut socket = TcpStream::connect_timeout(&address(node, HTTP_PORT), HTTP_PATIENCE)?;
        socket.set_read_timeout(Some(HTTP_PATIENCE))?;
        socket.write_all(b"GET /readyz HTTP/1.0\r\n\r\n")?;
        let mut reply = String::new();
        socket.read_to_string(&mut reply).map(|_| reply)
    };
    let reply = ask().with_context(|| format!("node {node} does not answer"))?;
    ensure!(
        reply.split(' ').nth(1) == Some("200"),
        "node {node} is {}",
        reply.lines().last().unwrap_or("mute")
    );
    Ok(())
}

/// Every node is ready, has a vote, knows the controller and sees every replica in sync. An error says what is not so.
pub fn whole() -> Result<Whole> {
    NODES.into_iter().try_for_each(ready)?;
    let view = |node| view_of(node).with_context(|| format!("as node {node} sees it"));
    NODES.into_iter().map(view).reduce(Result::and).expect("there are nodes")
}

fn view_of(node: NodeId) -> Result<Whole> {
    let mut link = Link::open(address(node, KAFKA_PORT))?;
    let log = TopicData::default().with_topic_name(text("__cluster_metadata"));
    let log = log.with_partitions(vec![PartitionData::default()]);
    let reply = link.call(&DescribeQuorumRequest::default().with_topics(vec![log]))?;
    accepted(reply.error_code, "to describe the quorum")?;
    let quorum =
        reply.topics.first().and_then(|topic| topic.partitions.first()).context("there is no quorum")?;
    let mut voters: Vec<_> = quorum.current_voters.iter().map(|voter| voter.replica_id.0).collect();
    voters.sort_unstable();
    ensure!(voters == NODES.map(i32::from), "the voters are {voters:?}");
    ensure!(quorum.observers.is_empty(), "the quorum has members with no vote");

    let placement = placement(&link.call(&MetadataRequest::default().with_topics(None))?)?;
    Ok(Whole {
        controller: quorum.leader_id.0.try_into()?,
        metadata_entries: quorum.high_watermark,
        placement,
    })
}

fn placement(metadata: &MetadataResponse) -> Result<Placement> {
    ensure!(metadata.brokers.len() == NODES.len(), "there are {} brokers", metadata.brokers.len());
    let mut placement = Placement::new();
    for topic in &metadata.topics {
        for partition in &topic.partitions {
            let name =
                format!("{}-{}", topic.name.as_ref().map_or("", |name| name), partition.partition_index);
            let [replicas, in_sync] = [&partition.replica_nodes, &partition.isr_nodes].map(|ids| {
                NODES.into_iter().filter(|&node| ids.contains(&i32::from(node).into())).collect::<Vec<_>>()
            });
            ensure!(partition.leader_id.0 >= 0, "{name} has no leader");
            ensure!(in_sync == replicas, "{name} is on {replicas:?} and in sync on {in_sync:?}");
            placement.insert(name, replicas);
        }
    }
    Ok(placement)
}
