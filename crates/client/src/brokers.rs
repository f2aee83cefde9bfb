//! The brokers that a cluster has, running or not, and what each of them holds.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::messages::{
    DescribeClusterRequest, DescribeConfigsRequest, DescribeLogDirsRequest, UnregisterBrokerRequest,
};
use tidelog_wire::BrokerId;
use tokio::time::timeout;

use crate::error::{check, check_explained};
use crate::{Address, Broker, Client, Error, PerPartition, Resource, Result, TopicPartition};

#[derive(Clone, Debug)]
pub struct Roster {
    pub cluster_id: String,
    /// Kafka before 4.0 leaves out the fenced ones.
    pub brokers: Vec<Registered>,
}

#[derive(Clone, Debug)]
pub struct Registered {
    pub id: BrokerId,
    pub address: Address,
    pub rack: Option<String>,
    /// It has stopped, or the controller does not hear from it.
    pub fenced: bool,
}

/// What a broker says of itself. What it will not tell us is left empty.
#[derive(Clone, Debug)]
pub struct Holdings {
    pub bytes: PerPartition<u64>,
    /// It is given no new replicas.
    pub cordoned: bool,
}

impl Holdings {
    /// The broker setting behind `cordoned`.
    pub const CORDON: &str = "cordoned.log.dirs";
}

impl Roster {
    pub(crate) fn lists(&self, id: BrokerId) -> bool {
        self.brokers.iter().any(|broker| broker.id == id)
    }
}

impl Client {
    pub async fn roster(&self) -> Result<Roster> {
        let ask = |fenced_too| async move {
            let request = DescribeClusterRequest::default().with_include_fenced_brokers(fenced_too);
            let reply = self.call_any(&request).await?;
            check_explained(reply.error_code, reply.error_message.as_ref()).map(|()| reply)
        };
        let reply = match self.retry(|| ask(true)).await {
            // The version in use has no such field.
            Err(Error::Unencodable { .. }) => self.retry(|| ask(false)).await?,
            reply => reply?,
        };
        let brokers = reply.brokers.into_iter().map(|broker| {
            let Broker { id, address } = Broker::new(broker.broker_id, &broker.host, broker.port);
            Registered {
                id,
                address,
                rack: broker.rack.map(|rack| rack.to_string()),
                fenced: broker.is_fenced,
            }
        });
        Ok(Roster { cluster_id: reply.cluster_id.to_string(), brokers: brokers.collect() })
    }

    /// Asks the brokers that are not fenced, once and all at a time. Those that fail to answer within
    /// `limit` are left out, so that a dead one does not hold up the news of the others.
    pub async fn holdings(&self, roster: &Roster, limit: Duration) -> BTreeMap<BrokerId, Holdings> {
        let answers = roster.brokers.iter().filter(|broker| !broker.fenced).map(|broker| async move {
            Some((broker.id, timeout(limit, self.holdings_of(broker)).await.ok()?.ok()?))
        });
        join_all(answers).await.into_iter().flatten().collect()
    }

    async fn holdings_of(&self, broker: &Registered) -> Result<Holdings> {
        let reply = self.call(&broker.address, &DescribeLogDirsRequest::default().with_topics(None)).await?;
        let mut bytes = PerPartition::new();
        for topic in
            reply.results.iter().filter(|dir| check(dir.error_code).is_ok()).flat_map(|dir| &dir.topics)
        {
            bytes.extend(topic.partitions.iter().filter(|log| !log.is_future_key).map(|log| {
                (TopicPartition::new(&topic.name, log.partition_index), log.partition_size.max(0) as u64)
            }));
        }
        let query = Resource::Broker(broker.id).query(Holdings::CORDON);
        let reply = self
            .call(&broker.address, &DescribeConfigsRequest::default().with_resources(vec![query]))
            .await?;
        let mut values = reply.results.iter().flat_map(|it| &it.configs).filter_map(|it| it.value.as_ref());
        Ok(Holdings { bytes, cordoned: values.any(|value| !value.is_empty()) })
    }

    pub async fn unregister_broker(&self, id: BrokerId) -> Result<()> {
        let request = UnregisterBrokerRequest::default().with_broker_id(id.0.into());
        self.retry(|| async {
            let reply = self.call_any(&request).await?;
            check_explained(reply.error_code, reply.error_message.as_ref())
        })
        .await
    }
}
