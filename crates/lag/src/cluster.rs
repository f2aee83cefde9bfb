//! The nodes and topics behind the groups.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Cluster {
    pub nodes: Vec<Node>,
    /// In the order of their names.
    pub topics: Vec<Topic>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Node {
    pub id: i32,
    /// Where clients reach it.
    pub address: String,
    pub active: bool,
    pub controller: bool,
    /// Null unless it is a Tidelog that was asked and answered.
    pub load: Option<Load>,
}

/// What only a node itself knows. Counts are since its start.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Load {
    pub connections: u64,
    /// Those that were over a limit.
    pub refused_connections: u64,
    pub requests: Vec<Requests>,
    /// By cause, the offsets that it has entered in groups' ledgers of skips.
    pub skipped_offsets: BTreeMap<String, u64>,
    pub disk_bytes: Option<u64>,
    pub disk_free_bytes: Option<u64>,
    /// The disk is so full that producers are refused.
    pub refuses_writes: bool,
    /// Those in which damage has been found and not mended.
    pub damaged_segments: u64,
    /// Of all its replicas.
    pub log_bytes: u64,
    pub replicas: u64,
    pub leaders: u64,
    /// In the partitions that it leads, the offsets that wait for the in-sync replicas.
    pub unreplicated_offsets: u64,
    /// In all its replicas, the offsets that wait for a sync.
    pub unsynced_offsets: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Requests {
    pub api: String,
    pub count: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Topic {
    pub topic: Arc<str>,
    pub internal: bool,
    pub partitions: Vec<TopicPartition>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TopicPartition {
    pub partition: i32,
    pub leader: Option<i32>,
    /// The first is the preferred leader.
    pub replicas: Vec<i32>,
    pub in_sync: Vec<i32>,
    pub start: Option<i64>,
    pub end: Option<i64>,
    /// Of the leader's copy.
    pub size_bytes: Option<u64>,
}

impl TopicPartition {
    pub fn is_under_replicated(&self) -> bool {
        self.in_sync.len() < self.replicas.len()
    }
}
