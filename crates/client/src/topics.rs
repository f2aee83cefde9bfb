//! Creates, grows and deletes topics.
//!
//! Brokers hear of a change a moment after the controller has made it. Each operation waits for that,
//! so that the next command in a script sees it.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::{CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest};
use tidelog_wire::ErrorCode;

use crate::error::{check_explained, final_if_unknown, only};
use crate::partition::text;
use crate::{Client, Error, Result, Topic};

/// What is left out takes the broker's default.
#[derive(Clone, Debug, Default)]
pub struct NewTopic {
    pub name: String,
    pub partitions: Option<i32>,
    pub replication_factor: Option<i16>,
    pub settings: Vec<(String, String)>,
}

impl Client {
    pub async fn create_topic(&self, new: &NewTopic) -> Result<Topic> {
        let settings = new.settings.iter().map(|(key, value)| {
            CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
        });
        let topic = CreatableTopic::default()
            .with_name(text(&new.name))
            .with_num_partitions(new.partitions.unwrap_or(-1))
            .with_replication_factor(new.replication_factor.unwrap_or(-1))
            .with_configs(settings.collect());
        let request =
            CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(self.broker_timeout_ms());
        self.retry(|| async {
            let answer = only(self.call_controller(&request).await?.topics, "the topic")?;
            check_explained(answer.error_code, answer.error_message.as_ref())
        })
        .await?;
        self.await_partitions(&new.name, 1, false).await
    }

    /// Grows a topic to `total` partitions.
    pub async fn add_partitions(&self, name: &str, total: i32) -> Result<Topic> {
        let topic =
            CreatePartitionsTopic::default().with_name(text(name)).with_count(total).with_assignments(None);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(self.broker_timeout_ms());
        self.retry(|| async {
            let answer = only(self.call_controller(&request).await?.results, "the topic")?;
            check_explained(answer.error_code, answer.error_message.as_ref()).map_err(final_if_unknown(name))
        })
        .await?;
        self.await_partitions(name, total, false).await
    }

    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        let doomed = self.topic(name).await?;
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![text(name)])
            .with_timeout_ms(self.broker_timeout_ms());
        self.retry(|| async {
            let answer = only(self.call_controller(&request).await?.responses, "the topic")?;
            check_explained(answer.error_code, answer.error_message.as_ref()).map_err(final_if_unknown(name))
        })
        .await?;
        self.retry(|| async {
            match self.refresh_topic(name, false).await {
                // A running client may have created the name again at once; the id tells.
                Ok(topic) if topic.id.is_some() && topic.id == doomed.id => {
                    Err(not_yet("still lists the topic"))
                }
                Ok(_) | Err(Error::UnknownTopic(_)) => Ok(()),
                Err(error) => Err(error),
            }
        })
        .await
    }

    /// The topic, created first if it is missing and the broker creates topics on demand.
    pub async fn topic_on_demand(&self, name: &str) -> Result<Topic> {
        match self.retry(|| self.refresh_topic(name, true)).await {
            // Kafka answers the same while it creates the topic and when it never will.
            Err(Error::UnknownTopic(_)) if self.may_create_topics().await => {
                self.await_partitions(name, 1, true).await
            }
            known => known,
        }
    }

    async fn await_partitions(&self, name: &str, count: i32, create: bool) -> Result<Topic> {
        self.retry(|| async {
            match self.refresh_topic(name, create).await {
                Ok(topic) if topic.partition(count.saturating_sub(1)).is_ok() => Ok(topic),
                Ok(_) => Err(not_yet("does not list the new partitions")),
                Err(Error::UnknownTopic(_)) => Err(not_yet("does not list the topic")),
                Err(error) => Err(error),
            }
        })
        .await
    }
}

fn not_yet(what: &str) -> Error {
    Error::Refused { code: ErrorCode::RequestTimedOut, message: Some(format!("the broker {what}")) }
}
