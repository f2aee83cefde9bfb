//! The metadata and the replicas that it gives this node, changed together so that they always agree.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use parking_lot::{RwLock, RwLockReadGuard};
use tidelog_access::Acls;
use tidelog_cluster::settings::{Layers, Values};
use tidelog_cluster::{BrokerEpoch, Entry, Image, Record, Resource, Topic};
use tidelog_replica::{Policy, Replica};
use tidelog_storage::Recovered;
use tidelog_wire::{BrokerId, ErrorCode, PartitionId, TopicId};
use tokio::sync::watch;

use crate::host::Host;
use crate::partition::Partition;
use crate::upkeep::Chore;

#[derive(Clone, Debug)]
pub struct SharedCatalog {
    catalog: Arc<RwLock<Catalog>>,
    /// The image's, under a lock of their own so that whoever holds the catalog can look at them.
    acls: Arc<RwLock<Arc<Acls>>>,
    changes: watch::Sender<()>,
}

#[derive(Debug)]
pub struct Catalog {
    pub image: Image,
    /// Rises whenever a topic may have been deleted.
    pub deletions: u64,
    /// Rises whenever a topic may have been created, grown or deleted, or hidden or shown by an ACL.
    pub topic_changes: u64,
    node: BrokerId,
    fixed: Values,
    /// `None` until the logs are open and this run is registered.
    hosting: Option<Hosting>,
}

#[derive(Debug)]
struct Hosting {
    host: Arc<Host>,
    broker: (BrokerId, BrokerEpoch),
    topics: HashMap<TopicId, HostedTopic>,
    /// The logs that no replica has taken. After the start, these are the unusable ones.
    recovered: Recovered,
    /// No new log may start for these until the old one's files are gone.
    retiring: HashSet<PartitionId>,
}

#[derive(Debug)]
struct HostedTopic {
    name: Arc<str>,
    policy: Arc<Policy>,
    partitions: Vec<Option<Arc<Partition>>>,
}

impl SharedCatalog {
    pub fn new(node: BrokerId, fixed: Values) -> Self {
        let catalog =
            Catalog { image: Image::default(), deletions: 0, topic_changes: 0, node, fixed, hosting: None };
        Self {
            catalog: Arc::new(RwLock::new(catalog)),
            acls: Arc::default(),
            changes: watch::Sender::default(),
        }
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Catalog> {
        self.catalog.read()
    }

    pub fn acls(&self) -> Arc<Acls> {
        self.acls.read().clone()
    }

    /// This node's replicas, for work that is too slow to do under the lock.
    pub fn hosted(&self) -> Vec<Arc<Partition>> {
        self.read().hosted().cloned().collect()
    }

    /// For a thread that must not wait.
    pub fn try_read(&self) -> Option<RwLockReadGuard<'_, Catalog>> {
        self.catalog.try_read()
    }

    pub async fn until(&self, test: impl Fn(&Catalog) -> bool) {
        let mut changes = self.changes();
        while !test(&self.read()) && changes.changed().await.is_ok() {}
    }

    /// Gives a replica its role again.
    pub fn realign(&self, id: PartitionId) {
        self.change(|catalog| catalog.align_partition(id));
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    fn change(&self, change: impl FnOnce(&mut Catalog)) {
        let mut catalog = self.catalog.write();
        change(&mut catalog);
        self.acls.write().clone_from(catalog.image.acls());
        drop(catalog);
        self.changes.send_replace(());
    }

    pub fn start_hosting(&self, host: Arc<Host>, epoch: BrokerEpoch, recovered: Recovered) {
        self.change(|catalog| {
            let (topics, retiring) = Default::default();
            catalog.hosting =
                Some(Hosting { host, broker: (catalog.node, epoch), topics, recovered, retiring });
            catalog.align_all();
        });
    }

    /// Gives the partitions, which the metadata no longer touches.
    pub fn stop_hosting(&self) -> Vec<Arc<Partition>> {
        let mut catalog = self.catalog.write();
        let partitions = catalog.hosted().cloned().collect();
        catalog.hosting = None;
        partitions
    }

    pub fn finish_retiring(&self, id: PartitionId) {
        self.change(|catalog| {
            if let Some(hosting) = &mut catalog.hosting {
                hosting.retiring.remove(&id);
            }
            catalog.align_partition(id);
        });
    }
}

impl tidelog_quorum::Machine for SharedCatalog {
    fn apply(&mut self, entry: &[u8]) -> Result<(), String> {
        let entry = Entry::decode(entry)?;
        self.change(|catalog| catalog.apply(&entry));
        Ok(())
    }

    fn snapshot(&self) -> Vec<u8> {
        self.read().image.encode()
    }

    fn restore(&mut self, snapshot: &[u8]) -> Result<(), String> {
        let image = Image::decode(snapshot)?;
        self.change(|catalog| {
            catalog.image = image;
            catalog.deletions += 1;
            catalog.topic_changes += 1;
            catalog.align_all();
        });
        Ok(())
    }
}

impl Catalog {
    /// The settings in force on this node.
    pub fn layers(&self) -> Layers<'_> {
        self.image.layers(self.node, &self.fixed)
    }

    pub fn topic_named(&self, name: &str) -> Result<&Arc<Topic>, ErrorCode> {
        self.image.topic_named(name).ok_or(ErrorCode::UnknownTopicOrPartition)
    }

    pub fn topic(&self, id: TopicId) -> Result<&Arc<Topic>, ErrorCode> {
        self.image.topic(id).ok_or(ErrorCode::UnknownTopicId)
    }

    /// This node's replica of a partition, and the topic's policy.
    pub fn replica_of(
        &self,
        topic: &Topic,
        index: i32,
    ) -> Result<(&Arc<Partition>, &Arc<Policy>), ErrorCode> {
        topic.partition(index).ok_or(ErrorCode::UnknownTopicOrPartition)?;
        let hosting = self.hosting.as_ref().ok_or(ErrorCode::NotLeaderOrFollower)?;
        let hosted = hosting.topics.get(&topic.id);
        hosted.and_then(|it| Some((it.partitions[index as usize].as_ref()?, &it.policy))).ok_or_else(|| {
            let unusable = hosting.recovered.contains_key(&PartitionId { topic: topic.id, partition: index });
            if unusable { ErrorCode::KafkaStorageError } else { ErrorCode::NotLeaderOrFollower }
        })
    }

    pub fn partition_named(&self, topic: &str, index: i32) -> Result<Arc<Partition>, ErrorCode> {
        Ok(self.replica_of(self.topic_named(topic)?, index)?.0.clone())
    }

    pub fn partition(&self, id: PartitionId) -> Option<&Arc<Partition>> {
        let hosted = self.hosting.as_ref()?.topics.get(&id.topic)?;
        hosted.partitions.get(usize::try_from(id.partition).ok()?)?.as_ref()
    }

    pub fn hosted(&self) -> impl Iterator<Item = &Arc<Partition>> {
        let topics = self.hosting.iter().flat_map(|hosting| hosting.topics.values());
        topics.flat_map(|topic| topic.partitions.iter().flatten())
    }

    fn apply(&mut self, entry: &Entry) {
        if !self.image.apply(entry) {
            return;
        }
        let (mut everything, mut topics, mut partitions) = (false, BTreeSet::new(), Vec::new());
        for record in &entry.records {
            self.deletions += u64::from(matches!(record, Record::TopicDeleted(_)));
            match record {
                Record::Founded(_) | Record::ProducerIdsReserved { .. } | Record::Noted(..) => {}
                Record::User(..) => {}
                Record::AclAdded(_) | Record::AclRemoved(_) => self.topic_changes += 1,
                Record::PartitionChanged(id, _) => partitions.push(*id),
                Record::TopicCreated(Topic { id, .. })
                | Record::TopicDeleted(id)
                | Record::PartitionsAdded(id, _) => {
                    self.topic_changes += 1;
                    topics.insert(*id);
                }
                Record::Configured(Resource::Topic(name), _) => {
                    topics.extend(self.image.topic_named(name).map(|topic| topic.id));
                }
                Record::Configured(Resource::Group(_), _) | Record::QuotasSet(..) => {}
                Record::Broker(..) | Record::Configured(..) => everything = true,
            }
        }
        if everything {
            return self.align_all();
        }
        topics.into_iter().for_each(|id| self.align_topic(id));
        partitions.into_iter().for_each(|id| self.align_partition(id));
    }

    fn align_all(&mut self) {
        let hosted = self.hosting.iter().flat_map(|hosting| hosting.topics.keys().copied());
        let ids: BTreeSet<_> = hosted.chain(self.image.topics().map(|topic| topic.id)).collect();
        ids.into_iter().for_each(|id| self.align_topic(id));
    }

    fn align_topic(&mut self, id: TopicId) {
        let Some(hosting) = &mut self.hosting else { return };
        let topic = self.image.topic(id);
        if let Some(topic) = topic {
            let mut policy =
                Policy::of(self.image.layers(self.node, &self.fixed).with_topic(&topic.settings));
            policy.is_internal = topic.is_internal();
            let policy = Arc::new(policy);
            let mut partitions = hosting.topics.remove(&id).map(|known| known.partitions).unwrap_or_default();
            partitions.resize(topic.partitions.len(), None);
            hosting.topics.insert(id, HostedTopic { name: topic.name.clone(), policy, partitions });
        }
        for partition in 0..hosting.topics.get(&id).map_or(0, |hosted| hosted.partitions.len() as i32) {
            hosting.align(&self.image, PartitionId { topic: id, partition });
        }
        if topic.is_none() {
            hosting.topics.remove(&id);
        }
    }

    fn align_partition(&mut self, id: PartitionId) {
        self.hosting.iter_mut().for_each(|hosting| hosting.align(&self.image, id));
    }
}

impl Hosting {
    /// Starts, updates or retires one replica.
    fn align(&mut self, image: &Image, id: PartitionId) {
        let Some(HostedTopic { name, policy, partitions }) = self.topics.get_mut(&id.topic) else { return };
        let (slot, me) = (&mut partitions[id.partition as usize], self.broker.0);
        let state = image.partition(id).filter(|state| state.replicas.contains(&me));

        // An unusable log stays as it is until another replica can give its records back.
        let replaceable = state.is_none_or(|state| state.leader.is_some_and(|leader| leader != me));
        let unusable = self.recovered.get(&id).is_some_and(Result::is_err);
        let closed = slot.take_if(|_| state.is_none()).and_then(|partition| partition.close());
        if closed.is_some()
            || (state.is_none() || unusable && replaceable) && self.recovered.remove(&id).is_some()
        {
            self.retiring.insert(id);
            self.host.request(Chore::Retire(name.clone(), id));
        }
        if state.is_none() || unusable || self.retiring.contains(&id) {
            return;
        }
        let partition = slot.get_or_insert_with(|| {
            let log = self.recovered.remove(&id).and_then(Result::ok);
            let log = log.unwrap_or_else(|| self.host.store.new_log(name, id));
            Partition::new(
                id,
                name.clone(),
                self.host.clone(),
                Replica::new(id, self.broker, log, policy.clone()),
            )
        });
        partition.assign(image, policy.clone());
    }
}
