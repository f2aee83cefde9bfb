//! The cluster as the metadata log describes it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidelog_access::{Acls, Users};
use tidelog_wire::{BrokerId, PartitionId, ProducerId, TopicId};
use uuid::Uuid;

use crate::quotas::Quotas;
use crate::settings::{Layers, Values};
use crate::{Entry, PartitionState, Record, Resource};

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";
/// Each with what it holds, and how the names of its settings begin.
pub(crate) const INTERNAL_TOPICS: [(&str, &str, &str); 2] = [
    (OFFSETS_TOPIC, "every group's commits", "offsets.topic"),
    (TRANSACTIONS_TOPIC, "every open transaction", "transaction.state.log"),
];

/// What the topic holds and how the names of its settings begin, if the broker itself writes it.
pub(crate) fn internal_topic(name: &str) -> Option<(&'static str, &'static str)> {
    INTERNAL_TOPICS
        .iter()
        .find(|(known, ..)| *known == name)
        .map(|(_, contents, prefix)| (*contents, *prefix))
}
const DELETIONS_REMEMBERED: usize = 10_000;
/// A snapshot's first byte.
const SNAPSHOT_FORMAT: u8 = 1;

/// Tells a broker's run from its earlier ones. No two registrations share one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BrokerEpoch(pub u64);

/// Where clients of one listener find a broker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub listener: String,
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    /// Only an active broker may lead or be in sync.
    Active,
    /// Not heard from. It becomes active again when it is.
    Fenced,
    /// It said that it was stopping. Only a new start brings it back.
    Stopped,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broker {
    pub epoch: BrokerEpoch,
    /// Chosen by the process, so that it can recognise its own registration.
    pub run: Uuid,
    pub directory: Uuid,
    pub endpoints: Vec<Endpoint>,
    pub rack: Option<String>,
    pub standing: Standing,
}

impl Broker {
    pub fn is_active(&self) -> bool {
        self.standing == Standing::Active
    }

    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.listener == listener)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    pub partitions: Vec<PartitionState>,
    /// Only what was set on the topic itself.
    pub settings: Values,
}

impl Topic {
    pub fn is_internal(&self) -> bool {
        internal_topic(&self.name).is_some()
    }

    pub fn partition(&self, index: i32) -> Option<&PartitionState> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    pub fn each_partition(&self) -> impl Iterator<Item = (PartitionId, &PartitionState)> {
        (0..).map(|partition| PartitionId { topic: self.id, partition }).zip(&self.partitions)
    }
}

/// A clone shares its topics with the original until either changes them.
///
/// Snapshots store it field by field, so a change to it or to any of its parts is a new `SNAPSHOT_FORMAT`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Image {
    version: u64,
    cluster_id: Option<Uuid>,
    brokers: BTreeMap<BrokerId, Broker>,
    last_broker_epoch: BrokerEpoch,
    topics: BTreeMap<TopicId, Arc<Topic>>,
    #[serde(skip)]
    topic_ids: BTreeMap<Arc<str>, TopicId>,
    /// The latest ones, oldest first.
    deleted_topics: VecDeque<TopicId>,
    #[serde(skip)]
    partition_count: usize,
    broker_settings: BTreeMap<Resource, Values>,
    group_settings: BTreeMap<String, Values>,
    quotas: Arc<Quotas>,
    next_producer_id: ProducerId,
    acls: Arc<Acls>,
    users: Arc<Users>,
    notes: Arc<BTreeMap<String, String>>,
}

impl Image {
    /// Counts the entries that took effect.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn cluster_id(&self) -> Option<Uuid> {
        self.cluster_id
    }

    pub fn brokers(&self) -> &BTreeMap<BrokerId, Broker> {
        &self.brokers
    }

    /// The broker's epoch, if it is active.
    pub fn active_epoch(&self, id: BrokerId) -> Option<BrokerEpoch> {
        self.brokers.get(&id).filter(|broker| broker.is_active()).map(|broker| broker.epoch)
    }

    pub fn is_active(&self, id: BrokerId) -> bool {
        self.active_epoch(id).is_some()
    }

    /// In the order of their names.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topic_ids.values().map(|id| &self.topics[id])
    }

    pub fn topic(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.get(&id)
    }

    pub fn topic_named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topic(*self.topic_ids.get(name)?)
    }

    pub fn partition(&self, id: PartitionId) -> Option<&PartitionState> {
        self.topic(id.topic)?.partition(id.partition)
    }

    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &PartitionState)> {
        self.topics().flat_map(|topic| topic.each_partition())
    }

    /// A log of such a partition shows that this image is older than the data.
    pub fn never_had(&self, id: PartitionId) -> bool {
        match self.topic(id.topic) {
            Some(topic) => topic.partition(id.partition).is_none(),
            None => {
                self.deleted_topics.len() < DELETIONS_REMEMBERED && !self.deleted_topics.contains(&id.topic)
            }
        }
    }

    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    /// What was set on the resource itself. `None` for a topic that does not exist.
    pub fn settings_of(&self, resource: &Resource) -> Option<&Values> {
        static NOTHING: Values = Values::new();
        match resource {
            Resource::Topic(name) => self.topic_named(name).map(|topic| &topic.settings),
            Resource::Group(name) => Some(self.group_settings.get(name).unwrap_or(&NOTHING)),
            brokers => Some(self.broker_settings.get(brokers).unwrap_or(&NOTHING)),
        }
    }

    /// The groups that have settings of their own, whether or not they exist.
    pub fn group_settings(&self) -> &BTreeMap<String, Values> {
        &self.group_settings
    }

    pub fn quotas(&self) -> &Arc<Quotas> {
        &self.quotas
    }

    /// The settings in force on a broker that was started with `fixed`.
    pub fn layers<'a>(&'a self, broker: BrokerId, fixed: &'a Values) -> Layers<'a> {
        Layers {
            broker: self.broker_settings.get(&Resource::Broker(broker)),
            all_brokers: self.broker_settings.get(&Resource::AllBrokers),
            ..Layers::of(fixed)
        }
    }

    /// Text that the cluster keeps for its nodes without knowing what it means, such as alert rules.
    pub fn notes(&self) -> &Arc<BTreeMap<String, String>> {
        &self.notes
    }

    pub fn acls(&self) -> &Arc<Acls> {
        &self.acls
    }

    pub fn users(&self) -> &Arc<Users> {
        &self.users
    }

    pub(crate) fn last_broker_epoch(&self) -> BrokerEpoch {
        self.last_broker_epoch
    }

    pub(crate) fn next_producer_id(&self) -> ProducerId {
        self.next_producer_id
    }

    /// Says whether the entry took effect.
    pub fn apply(&mut self, entry: &Entry) -> bool {
        let current = entry.based_on == self.version;
        if current {
            entry.records.iter().for_each(|record| self.apply_record(record));
            self.finish_entry();
        }
        current
    }

    pub(crate) fn finish_entry(&mut self) {
        self.version += 1;
    }

    pub(crate) fn apply_record(&mut self, record: &Record) {
        match record {
            Record::Founded(id) => self.cluster_id = Some(*id),
            Record::Broker(id, Some(broker)) => {
                self.last_broker_epoch = self.last_broker_epoch.max(broker.epoch);
                self.brokers.insert(*id, broker.clone());
            }
            Record::Broker(id, None) => {
                self.brokers.remove(id);
                self.broker_settings.remove(&Resource::Broker(*id));
            }
            Record::TopicCreated(topic) => {
                self.partition_count += topic.partitions.len();
                self.topic_ids.insert(topic.name.clone(), topic.id);
                self.topics.insert(topic.id, Arc::new(topic.clone()));
            }
            Record::TopicDeleted(id) => {
                let topic = self.topics.remove(id).expect("the controller saw this topic");
                self.partition_count -= topic.partitions.len();
                self.topic_ids.remove(&topic.name);
                self.deleted_topics
                    .drain(..(self.deleted_topics.len() + 1).saturating_sub(DELETIONS_REMEMBERED));
                self.deleted_topics.push_back(*id);
            }
            Record::PartitionsAdded(id, added) => {
                self.partition_count += added.len();
                self.topic_mut(*id).partitions.extend_from_slice(added);
            }
            Record::PartitionChanged(id, state) => {
                self.topic_mut(id.topic).partitions[id.partition as usize].clone_from(state);
            }
            Record::Configured(Resource::Topic(name), values) => {
                self.topic_mut(self.topic_ids[name.as_str()]).settings.clone_from(values);
            }
            Record::Configured(Resource::Group(name), values) => {
                self.group_settings.remove(name);
                self.group_settings.extend((!values.is_empty()).then(|| (name.clone(), values.clone())));
            }
            Record::Configured(brokers, values) => {
                self.broker_settings.insert(brokers.clone(), values.clone());
            }
            Record::QuotasSet(entity, rates) => {
                let quotas = Arc::make_mut(&mut self.quotas);
                quotas.remove(entity);
                quotas.extend((!rates.is_empty()).then(|| (entity.clone(), rates.clone())));
            }
            Record::ProducerIdsReserved { below } => self.next_producer_id = *below,
            Record::AclAdded(acl) => Arc::make_mut(&mut self.acls).insert(acl.clone()),
            Record::AclRemoved(acl) => Arc::make_mut(&mut self.acls).remove(acl),
            Record::User(name, credentials) => {
                let users = Arc::make_mut(&mut self.users);
                users.remove(name);
                users.extend((!credentials.0.is_empty()).then(|| (name.clone(), credentials.clone())));
            }
            Record::Noted(key, Some(text)) => {
                drop(Arc::make_mut(&mut self.notes).insert(key.clone(), text.clone()))
            }
            Record::Noted(key, None) => drop(Arc::make_mut(&mut self.notes).remove(key)),
        }
    }

    fn topic_mut(&mut self, id: TopicId) -> &mut Topic {
        Arc::make_mut(self.topics.get_mut(&id).expect("the controller saw this topic"))
    }

    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(&(SNAPSHOT_FORMAT, self)).expect("every field can be encoded")
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        let [SNAPSHOT_FORMAT, body @ ..] = bytes else {
            return Err("a metadata snapshot is in a format that this Tidelog does not know".to_owned());
        };
        let mut image: Self = postcard::from_bytes(body)
            .map_err(|error| format!("a metadata snapshot cannot be read: {error}"))?;
        image.topic_ids = image.topics.values().map(|topic| (topic.name.clone(), topic.id)).collect();
        image.partition_count = image.topics.values().map(|topic| topic.partitions.len()).sum();
        Ok(image)
    }
}
