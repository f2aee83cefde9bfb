use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};
use tidelog_cluster::Command;

use super::create_topics::check_size;
use super::fields::{broker_ids, code_and_message, drop_repeats, refuse_repeat};
use crate::node::Node;

pub async fn handle(node: &Node, mut request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let repeated = drop_repeats(&mut request.topics, |topic| topic.name.clone());
    let size = check_size(request.topics.iter().map(|topic| topic.count));
    let command = |topic: &CreatePartitionsTopic| {
        size.clone().and(refuse_repeat(repeated.contains(&topic.name)))?;
        Ok(Command::AddPartitions {
            topic: topic.name.to_string(),
            count: topic.count,
            replicas: topic
                .assignments
                .as_ref()
                .map(|all| all.iter().map(|it| broker_ids(&it.broker_ids)).collect()),
            validate_only: request.validate_only,
        })
    };
    let verdicts = node.control.run_accepted(request.topics.iter().map(command).collect()).await;
    let results = request.topics.into_iter().zip(verdicts).map(|(topic, verdict)| {
        let (code, message) = code_and_message(&verdict);
        CreatePartitionsTopicResult::default()
            .with_name(topic.name)
            .with_error_code(code)
            .with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}
