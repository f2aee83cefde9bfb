use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use tidelog_cluster::settings::{TOPIC, Values};
use tidelog_cluster::{Answer, Command, NewTopic};
use tidelog_wire::{ErrorCode, Refusal, TopicId};
use uuid::Uuid;

use super::fields::{broker_ids, code_and_message, drop_repeats, refuse_repeat, text};
use crate::node::Node;

const MAX_TOPICS: usize = 10_000;
const MAX_PARTITIONS: usize = 1_000_000;

/// Tools take an id that is spelled with a leading dash for a flag.
fn new_id() -> TopicId {
    let mut ids = std::iter::repeat_with(|| TopicId(Uuid::new_v4()));
    ids.find(|id| !id.to_string().starts_with('-')).expect("they never run out")
}

pub(super) fn with_defaults(name: &str) -> Command {
    Command::CreateTopic { topic: NewTopic::with_defaults(new_id(), name), validate_only: false }
}

/// Bounds the work that one request can give the controller, given each topic's partition count.
pub(super) fn check_size(counts: impl ExactSizeIterator<Item = i32>) -> Result<(), Refusal> {
    if counts.len() <= MAX_TOPICS
        && counts.map(|count| count.max(0) as usize).sum::<usize>() <= MAX_PARTITIONS
    {
        return Ok(());
    }
    let message =
        format!("One request may name {MAX_TOPICS} topics, with {MAX_PARTITIONS} partitions in all.");
    Err(Refusal::new(ErrorCode::PolicyViolation, message))
}

pub async fn handle(node: &Node, mut request: CreateTopicsRequest) -> CreateTopicsResponse {
    let repeated = drop_repeats(&mut request.topics, |topic| topic.name.clone());
    let size = check_size(request.topics.iter().map(|topic| topic.num_partitions));
    let command = |topic: &CreatableTopic| {
        size.clone().and(refuse_repeat(repeated.contains(&topic.name)))?;
        let new = NewTopic {
            partitions: topic.num_partitions,
            replication_factor: topic.replication_factor,
            replicas: topic
                .assignments
                .iter()
                .map(|it| (it.partition_index, broker_ids(&it.broker_ids)))
                .collect(),
            settings: settings_of(topic).collect(),
            ..NewTopic::with_defaults(new_id(), &topic.name)
        };
        Ok(Command::CreateTopic { topic: new, validate_only: request.validate_only })
    };
    let verdicts = node.control.run_accepted(request.topics.iter().map(command).collect()).await;

    let catalog = node.catalog.read();
    let results = request.topics.iter().zip(verdicts).map(|(topic, verdict)| {
        let (code, message) = code_and_message(&verdict);
        let result = CreatableTopicResult::default()
            .with_name(topic.name.clone())
            .with_error_code(code)
            .with_error_message(message);
        let Ok(Answer::Topic { id, partitions, replicas }) = verdict else { return result };
        let values: Values = settings_of(topic).filter_map(|(name, value)| Some((name, value?))).collect();
        let configs = TOPIC.iter().map(|setting| {
            let (value, source) = catalog.layers().with_topic(&values).in_force(setting, replicas);
            let config = CreatableTopicConfigs::default().with_name(text(setting.name));
            config.with_value(value.map(text)).with_config_source(source as i8)
        });
        result
            .with_topic_id(id.0)
            .with_num_partitions(partitions as i32)
            .with_replication_factor(replicas as i16)
            .with_configs(Some(configs.collect()))
    });
    CreateTopicsResponse::default().with_topics(results.collect())
}

fn settings_of(topic: &CreatableTopic) -> impl Iterator<Item = (String, Option<String>)> {
    topic.configs.iter().map(|config| (config.name.to_string(), config.value.as_deref().map(str::to_owned)))
}

/// If this fails, the client is told that there is no coordinator yet, and asks again.
pub(super) async fn ensure_internal(node: &Node, name: &str) {
    if node.catalog.read().topic_named(name).is_err() {
        let _ = node.control.run(with_defaults(name)).await;
    }
}
