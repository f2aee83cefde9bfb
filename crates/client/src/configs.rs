//! Reads and changes the settings of topics, groups and brokers.

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use kafka_protocol::protocol::{Request, StrBytes};
use tidelog_wire::BrokerId;

use crate::error::{check_explained, final_if_unknown, only};
use crate::partition::text;
use crate::versions::Spoken;
use crate::{Client, Error, Result};

const SET: i8 = 0;
const DELETE: i8 = 1;

#[derive(Clone, Debug)]
pub enum Resource {
    Topic(String),
    Group(String),
    Broker(BrokerId),
    /// What every broker uses unless it has a value of its own.
    BrokerDefaults,
}

#[derive(Clone, Debug)]
pub struct Setting {
    pub key: String,
    /// Brokers never reveal a sensitive value.
    pub value: Option<String>,
    /// Where the value was set: `topic`, `group`, `broker`, `cluster`, `static` or `default`.
    pub source: Option<&'static str>,
    pub sensitive: bool,
    pub read_only: bool,
}

impl Resource {
    fn type_and_name(&self) -> (i8, StrBytes) {
        match self {
            Resource::Topic(name) => (2, text(name)),
            Resource::Broker(id) => (4, text(&id.to_string())),
            Resource::BrokerDefaults => (4, StrBytes::new()),
            Resource::Group(name) => (32, text(name)),
        }
    }

    /// Asks for one setting.
    pub(crate) fn query(&self, key: &str) -> DescribeConfigsResource {
        let (kind, name) = self.type_and_name();
        DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_configuration_keys(Some(vec![text(key)]))
    }

    fn check(&self, code: i16, message: Option<&StrBytes>) -> Result<()> {
        match self {
            Resource::Topic(name) => check_explained(code, message).map_err(final_if_unknown(name)),
            _ => check_explained(code, message),
        }
    }
}

fn source_name(source: i8) -> Option<&'static str> {
    match source {
        1 => Some("topic"),
        2 => Some("broker"),
        3 => Some("cluster"),
        4 => Some("static"),
        5 => Some("default"),
        8 => Some("group"),
        _ => None,
    }
}

impl Client {
    /// Every setting of `resource`, by key.
    pub async fn settings(&self, resource: &Resource) -> Result<Vec<Setting>> {
        let (kind, name) = resource.type_and_name();
        let wanted = DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![wanted]);
        let answer = self.retry(|| async {
            let answer = only(self.call_owner(resource, &request).await?.results, "the settings")?;
            resource.check(answer.error_code, answer.error_message.as_ref()).map(|()| answer.configs)
        });
        let mut settings: Vec<Setting> = (answer.await?.into_iter())
            .map(|config| Setting {
                key: config.name.to_string(),
                value: config.value.map(|value| value.to_string()),
                source: source_name(config.config_source),
                sensitive: config.is_sensitive,
                read_only: config.read_only,
            })
            .collect();
        settings.sort_by(|one, other| one.key.cmp(&other.key));
        Ok(settings)
    }

    /// The value of one setting, for each of the topics that exists and has one.
    pub async fn setting_of_topics(&self, names: &[&str], key: &str) -> Result<BTreeMap<String, String>> {
        let wanted = names.iter().map(|name| Resource::Topic((*name).to_owned()).query(key));
        let request = DescribeConfigsRequest::default().with_resources(wanted.collect());
        let answers = self.retry(|| self.call_any(&request)).await?.results;
        let values = answers.into_iter().filter_map(|answer| {
            let value = answer.configs.into_iter().find(|config| config.name.as_str() == key)?.value?;
            Some((answer.resource_name.to_string(), value.to_string()))
        });
        Ok(values.collect())
    }

    /// Makes all the changes or none. No value puts a setting back to its default.
    pub async fn change_settings(&self, resource: &Resource, changes: &[(&str, Option<&str>)]) -> Result<()> {
        let changes = changes.iter().map(|(key, value)| {
            AlterableConfig::default()
                .with_name(text(key))
                .with_config_operation(if value.is_some() { SET } else { DELETE })
                .with_value(value.map(text))
        });
        let (kind, name) = resource.type_and_name();
        let changed = AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_configs(changes.collect());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![changed]);
        self.retry(|| async {
            let answer = only(self.call_owner(resource, &request).await?.responses, "the outcome")?;
            resource.check(answer.error_code, answer.error_message.as_ref())
        })
        .await
    }

    /// False only if a broker says so: we may lack the right to ask.
    pub(crate) async fn may_create_topics(&self) -> bool {
        let Some(broker) = self.live_brokers().await.unwrap_or_default().pop() else { return true };
        let settings = self.settings(&Resource::Broker(broker.id)).await.unwrap_or_default();
        !settings
            .iter()
            .any(|it| it.key == "auto.create.topics.enable" && it.value.as_deref() == Some("false"))
    }

    /// Only a broker itself knows its own settings. Those of one that is down, Tidelog lets any other change.
    async fn call_owner<R: Spoken>(&self, resource: &Resource, request: &R) -> Result<R::Response> {
        let Resource::Broker(id) = resource else { return self.call_any(request).await };
        let broker = self.live_brokers().await?.into_iter().find(|broker| broker.id == *id);
        match broker {
            Some(broker) => self.call(&broker.address, request).await,
            None if R::KEY == IncrementalAlterConfigsRequest::KEY && self.roster().await?.lists(*id) => {
                self.call_any(request).await
            }
            None => Err(Error::UnknownBroker(id.0)),
        }
    }
}
