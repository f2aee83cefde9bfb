//! One look at a cluster: its brokers, its partitions and the moves that are under way.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use tidelog_client::{Address, Client, Holdings, PerPartition, Reassignment, TopicPartition};
use tidelog_wire::BrokerId;

use super::plan::{Layout, Placement, Site};
use crate::failure::failure;
use crate::output::joined;

/// A broker that takes longer than this to answer is reported as it is, not waited for.
pub const ANSWER_LIMIT: Duration = Duration::from_secs(8);

pub struct Survey {
    pub cluster_id: String,
    pub brokers: BTreeMap<BrokerId, Broker>,
    pub partitions: PerPartition<Partition>,
}

#[derive(Default)]
pub struct Broker {
    pub address: Option<Address>,
    pub rack: Option<String>,
    /// In the controller's opinion.
    pub running: bool,
    /// Known if it answered us.
    pub holdings: Option<Holdings>,
}

pub struct Partition {
    pub internal: bool,
    pub leader: Option<BrokerId>,
    /// During a move, both the old and the new.
    pub replicas: Vec<BrokerId>,
    pub in_sync: Vec<BrokerId>,
    pub moving: Option<Reassignment>,
}

impl Broker {
    pub fn answers(&self) -> bool {
        self.holdings.is_some()
    }

    pub fn takes_replicas(&self) -> bool {
        self.holdings.as_ref().is_some_and(|holdings| !holdings.cordoned)
    }
}

impl Partition {
    /// The replicas once any move is over.
    pub fn target(&self) -> &[BrokerId] {
        self.moving.as_ref().map_or(&self.replicas, |moving| &moving.target)
    }

    pub fn adding(&self) -> &[BrokerId] {
        self.moving.as_ref().map_or(&[], |moving| &moving.adding)
    }

    /// The replicas that ought to be in sync: a move's new ones are expected to lag.
    pub fn established(&self) -> impl Iterator<Item = BrokerId> {
        self.replicas.iter().copied().filter(|id| !self.adding().contains(id))
    }
}

impl Survey {
    pub async fn take(client: &Client) -> Result<Survey> {
        let roster = client.roster().await?;
        let mut holdings = client.holdings(&roster, ANSWER_LIMIT).await;
        let mut brokers = BTreeMap::new();
        for broker in roster.brokers {
            let (address, holdings) = (Some(broker.address), holdings.remove(&broker.id));
            brokers
                .insert(broker.id, Broker { address, rack: broker.rack, running: !broker.fenced, holdings });
        }

        // In the other order, a move that ended in between would leave its old and new replicas as the target.
        let mut moving = client.reassignments().await?;
        let mut partitions = PerPartition::new();
        for topic in client.topics().await? {
            for tidelog_client::Partition { index, leader, replicas, in_sync } in topic.partitions {
                let key = TopicPartition::new(&topic.name, index);
                let moving = moving.remove(&key);
                let partition = Partition { internal: topic.internal, leader, replicas, in_sync, moving };
                // An older Kafka does not list its dead brokers.
                for id in partition.replicas.iter().chain(partition.target()) {
                    brokers.entry(*id).or_default();
                }
                partitions.insert(key, partition);
            }
        }
        Ok(Survey { cluster_id: roster.cluster_id, brokers, partitions })
    }

    pub fn broker(&self, id: BrokerId) -> Result<&Broker> {
        let help = || format!("its brokers are {}", joined(self.brokers.keys(), ", "));
        self.brokers.get(&id).ok_or_else(|| failure(format!("the cluster has no broker {id}"), help()))
    }

    pub fn topics(&self) -> Vec<&str> {
        Vec::from_iter(BTreeSet::from_iter(self.partitions.keys().map(|key| key.topic.as_str())))
    }

    pub fn held_by(&self, id: BrokerId) -> impl Iterator<Item = (&TopicPartition, &Partition)> {
        self.partitions.iter().filter(move |(_, partition)| partition.replicas.contains(&id))
    }

    pub fn bytes_on(&self, id: BrokerId, key: &TopicPartition) -> Option<u64> {
        self.brokers.get(&id)?.holdings.as_ref()?.bytes.get(key).copied()
    }

    /// The size of the leader's log, which is what a new replica has to copy.
    pub fn bytes(&self, key: &TopicPartition) -> u64 {
        self.partitions[key].leader.and_then(|leader| self.bytes_on(leader, key)).unwrap_or(0)
    }

    /// The cluster as it will be when the moves under way are over, so that planning again finds nothing
    /// new. A partition with no leader has nobody to be copied from, and is pinned.
    pub fn layout(&self) -> Layout {
        let site = |broker: &Broker| Site { rack: broker.rack.clone(), open: broker.takes_replicas() };
        let placement = |key, partition: &Partition| Placement {
            replicas: partition.target().to_vec(),
            copies: partition.target().len(),
            bytes: self.bytes(key),
            pinned: partition.leader.is_none(),
        };
        Layout {
            brokers: self.brokers.iter().map(|(id, broker)| (*id, site(broker))).collect(),
            partitions: self.partitions.iter().map(|(key, it)| (key.clone(), placement(key, it))).collect(),
        }
    }
}
