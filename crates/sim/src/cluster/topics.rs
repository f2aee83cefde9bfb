//! The topics and clients that a seed starts with.

use std::sync::Arc;

use tidelog_cluster::settings::{Layers, Values};
use tidelog_cluster::{Command, NewTopic, OFFSETS_TOPIC, PartitionState};
use tidelog_replica::Policy;
use tidelog_wire::{PartitionId, TopicId};
use uuid::Uuid;

use super::ledger::Ledger;
use super::{Acks, World};
use crate::run::note;

pub const MAX_TOPICS: usize = 4;

pub struct Topic {
    pub name: &'static str,
    pub policy: Arc<Policy>,
    pub ledger: Ledger,
}

pub fn id_of(topic: usize) -> PartitionId {
    PartitionId { topic: TopicId(Uuid::from_u128(topic as u128 + 1)), partition: 0 }
}

pub fn index_of(id: PartitionId) -> usize {
    id.topic.0.as_u128() as usize - 1
}

impl World {
    /// As the metadata log has it, which no node need have seen yet.
    pub(super) fn state(&self, topic: usize) -> &PartitionState {
        self.metadata.image.partition(id_of(topic)).expect("no topic is deleted")
    }

    pub(super) fn create_topic(
        &mut self,
        name: &'static str,
        replicas: i16,
        settings: &[(&str, &str)],
    ) -> usize {
        let topic = self.topics.len();
        assert!(topic < MAX_TOPICS, "a node has room for {MAX_TOPICS} topics");
        note!(self, "create {name} with {replicas} replicas and {settings:?}");
        let values: Values =
            settings.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let policy = Policy::of(Layers::of(&Values::new()).with_topic(&values));
        let policy = Arc::new(policy.with_segment_bytes(self.rng.u64(400..1200)));
        let mut ledger = Ledger::new(self.nodes.len(), policy.compaction.is_some());
        ledger.may_elect_uncleanly = values.contains_key("unclean.leader.election.enable");
        self.topics.push(Topic { name, policy, ledger });

        let new = NewTopic {
            partitions: 1,
            replication_factor: replicas,
            settings: values.into_iter().map(|(name, value)| (name, Some(value))).collect(),
            ..NewTopic::with_defaults(id_of(topic).topic, name)
        };
        self.take_command(Command::CreateTopic { topic: new, validate_only: false });
        self.run_until("the topic exists", |world| world.metadata.image.partition(id_of(topic)).is_some());
        topic
    }

    fn create_random_topic(&mut self, name: &'static str) -> usize {
        let compacts = [("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0.1")];
        let mut settings = match self.rng.u8(..6) {
            _ if name == OFFSETS_TOPIC => compacts.to_vec(),
            0 | 1 => vec![compacts[0], compacts[1], ("delete.retention.ms", "100")],
            2 => vec![("retention.bytes", "600")],
            3 => vec![("retention.ms", "700"), ("segment.ms", "400")],
            _ => Vec::new(),
        };
        settings.extend(self.chance(35).then_some(("durability", "replicated")));
        settings.extend(self.chance(8).then_some(("unclean.leader.election.enable", "true")));
        settings
            .extend(["1", "2", "3"].get(self.rng.usize(..6)).map(|count| ("min.insync.replicas", *count)));
        let replicas = [1, 2, 2, 3, 3, 3, 3, 3][self.rng.usize(..8)];
        self.create_topic(name, replicas, &settings)
    }

    pub(super) fn populate(&mut self) {
        let orders = self.create_random_topic("orders");
        self.start_producer(orders, Acks::All);
        let other = if self.chance(25) { self.create_random_topic("clicks") } else { orders };
        let acks = [Acks::None, Acks::Leader, Acks::Leader, Acks::All][self.rng.usize(..4)];
        self.start_producer(other, acks);
        if self.chance(25) {
            self.create_random_topic(OFFSETS_TOPIC);
            self.start_member(orders);
            self.start_member(other);
        }
    }
}
