//! What the cluster says about its brokers and topics.

use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{MetadataResponsePartition, MetadataResponseTopic};
use kafka_protocol::messages::{self, DescribeTopicPartitionsRequest, MetadataRequest};
use tidelog_wire::{BrokerId, TopicId};

use crate::error::{check, final_if_unknown};
use crate::partition::text;
use crate::{Address, Client, Error, PerPartition, Result, TopicPartition};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broker {
    pub id: BrokerId,
    pub address: Address,
}

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: String,
    pub id: Option<TopicId>,
    pub internal: bool,
    /// Never empty, and each at the position of its index.
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Debug)]
pub struct Partition {
    pub index: i32,
    pub leader: Option<BrokerId>,
    pub replicas: Vec<BrokerId>,
    pub in_sync: Vec<BrokerId>,
}

pub(crate) fn ids(nodes: &[messages::BrokerId]) -> Vec<BrokerId> {
    nodes.iter().map(|node| BrokerId(node.0)).collect()
}

impl Broker {
    pub(crate) fn new(id: messages::BrokerId, host: &str, port: i32) -> Broker {
        // Port 0 cannot be connected to, which is the truth about a port that is out of range.
        Broker {
            id: BrokerId(id.0),
            address: Address { host: host.to_owned(), port: port.try_into().unwrap_or(0) },
        }
    }
}

impl Topic {
    pub fn partition(&self, index: i32) -> Result<&Partition> {
        usize::try_from(index).ok().and_then(|index| self.partitions.get(index)).ok_or_else(|| {
            Error::UnknownPartition {
                partition: TopicPartition::new(&self.name, index),
                count: self.partitions.len(),
            }
        })
    }

    /// The partitions with these indexes, or all if none is given.
    pub fn select(&self, indexes: &[i32]) -> Result<Vec<TopicPartition>> {
        let named = |partition: &Partition| TopicPartition::new(&self.name, partition.index);
        if indexes.is_empty() {
            return Ok(self.partitions.iter().map(named).collect());
        }
        indexes.iter().map(|&index| self.partition(index).map(named)).collect()
    }

    /// The partitions that have a leader, and so can be asked without waiting.
    pub fn led(&self) -> impl Iterator<Item = TopicPartition> {
        let led = self.partitions.iter().filter(|partition| partition.leader.is_some());
        led.map(|partition| TopicPartition::new(&self.name, partition.index))
    }

    fn read(name: &str, topic: &MetadataResponseTopic) -> Result<Topic> {
        check(topic.error_code).map_err(final_if_unknown(name))?;
        let mut partitions: Vec<Partition> = topic.partitions.iter().map(Partition::read).collect();
        partitions.sort_by_key(|partition| partition.index);
        if partitions.is_empty()
            || partitions.iter().zip(0..).any(|(partition, index)| partition.index != index)
        {
            return Err(Error::Omitted(format!("partitions of topic '{name}'")));
        }
        let id = (!topic.topic_id.is_nil()).then_some(TopicId(topic.topic_id));
        Ok(Topic { name: name.to_owned(), id, internal: topic.is_internal, partitions })
    }
}

impl Partition {
    fn read(partition: &MetadataResponsePartition) -> Partition {
        Partition {
            index: partition.partition_index,
            leader: (partition.leader_id.0 >= 0).then_some(BrokerId(partition.leader_id.0)),
            replicas: ids(&partition.replica_nodes),
            in_sync: ids(&partition.isr_nodes),
        }
    }
}

impl Client {
    /// Every topic, by name.
    pub async fn topics(&self) -> Result<Vec<Topic>> {
        let mut topics: Vec<Topic> = self
            .retry(|| async {
                self.refresh(None, false).await?.into_iter().map(|(_, topic)| topic).collect()
            })
            .await?;
        topics.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(topics)
    }

    pub async fn topic(&self, name: &str) -> Result<Topic> {
        self.retry(|| self.refresh_topic(name, false)).await
    }

    /// Those of the named topics that exist.
    pub async fn existing_topics(&self, names: &[&str]) -> Result<Vec<Topic>> {
        self.retry(|| async {
            let topics = self.refresh(Some(names), false).await?.into_iter().map(|(_, topic)| topic);
            topics.filter(|topic| !matches!(topic, Err(Error::UnknownTopic(_)))).collect()
        })
        .await
    }

    /// The replicas outside the in-sync set that may lead each partition of these topics: those known to
    /// hold all its records, or else those that last did.
    pub async fn electable(&self, names: &[&str]) -> Result<PerPartition<Vec<BrokerId>>> {
        let mut electable = PerPartition::new();
        let topics = names.iter().map(|name| TopicRequest::default().with_name(text(name)));
        let mut request = DescribeTopicPartitionsRequest::default().with_topics(topics.collect());
        while !request.topics.is_empty() {
            let reply = self.retry(|| self.call_any(&request)).await?;
            for topic in reply.topics {
                let name = topic.name.unwrap_or_default();
                for partition in topic.partitions {
                    let eligible = partition.eligible_leader_replicas.filter(|nodes| !nodes.is_empty());
                    let nodes = eligible.or(partition.last_known_elr).unwrap_or_default();
                    electable.insert(TopicPartition::new(&name, partition.partition_index), ids(&nodes));
                }
            }
            let next = reply.next_cursor.map(|next| {
                Cursor::default().with_topic_name(next.topic_name).with_partition_index(next.partition_index)
            });
            if next.is_none() || next == request.cursor {
                break;
            }
            request.cursor = next;
        }
        Ok(electable)
    }

    pub(crate) async fn refresh_topic(&self, name: &str, create: bool) -> Result<Topic> {
        let answer = self.refresh(Some(&[name]), create).await?.into_iter().find(|(found, _)| found == name);
        answer.ok_or_else(|| Error::Omitted(format!("topic '{name}'")))?.1
    }

    /// Asks any broker, once, about some topics or all, and notes the routes that it names.
    pub(crate) async fn refresh(
        &self,
        names: Option<&[&str]>,
        create: bool,
    ) -> Result<Vec<(String, Result<Topic>)>> {
        let topics = names.map(|names| {
            names.iter().map(|name| MetadataRequestTopic::default().with_name(Some(text(name)))).collect()
        });
        let request = MetadataRequest::default().with_topics(topics).with_allow_auto_topic_creation(create);
        let reply = self.call_any(&request).await?;

        let mut routes = self.routes();
        let brokers =
            reply.brokers.iter().map(|broker| Broker::new(broker.node_id, &broker.host, broker.port));
        routes.learn_cluster(brokers.collect(), BrokerId(reply.controller_id.0));
        let named = reply.topics.iter().filter_map(|topic| Some((topic.name.as_ref()?.to_string(), topic)));
        Ok(named
            .map(|(name, topic)| {
                let topic = Topic::read(&name, topic);
                routes.learn_topic(&name, topic.clone());
                (name, topic)
            })
            .collect())
    }
}
