//! AlterConfigs, which replaces all of a resource's settings, and IncrementalAlterConfigs, which edits them.

use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse, alter_configs_response, incremental_alter_configs_response,
};
use tidelog_cluster::{Command, ConfigEdit, Resource, check_topic_name};
use tidelog_wire::{ErrorCode, Refusal};

use super::describe_configs::resource;
use super::fields::{code_and_message, drop_repeats, refuse_repeat};
use crate::control::Verdict;
use crate::node::Node;

pub async fn handle(node: &Node, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let as_edits = request.resources.into_iter().map(|whole| {
        let sets = whole
            .configs
            .into_iter()
            .map(|it| AlterableConfig::default().with_name(it.name).with_value(it.value));
        let edits = AlterConfigsResource::default().with_configs(sets.collect());
        edits.with_resource_type(whole.resource_type).with_resource_name(whole.resource_name)
    });
    let outcomes =
        alter(node, as_edits.collect(), true, request.validate_only).await.map(|(resource, verdict)| {
            let (code, message) = code_and_message(&verdict);
            let answer = alter_configs_response::AlterConfigsResourceResponse::default();
            let answer =
                answer.with_resource_type(resource.resource_type).with_resource_name(resource.resource_name);
            answer.with_error_code(code).with_error_message(message)
        });
    AlterConfigsResponse::default().with_responses(outcomes.collect())
}

pub async fn handle_incremental(
    node: &Node,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let outcomes =
        alter(node, request.resources, false, request.validate_only).await.map(|(resource, verdict)| {
            let (code, message) = code_and_message(&verdict);
            let answer = incremental_alter_configs_response::AlterConfigsResourceResponse::default();
            let answer =
                answer.with_resource_type(resource.resource_type).with_resource_name(resource.resource_name);
            answer.with_error_code(code).with_error_message(message)
        });
    IncrementalAlterConfigsResponse::default().with_responses(outcomes.collect())
}

async fn alter(
    node: &Node,
    mut resources: Vec<AlterConfigsResource>,
    from_scratch: bool,
    validate_only: bool,
) -> impl Iterator<Item = (AlterConfigsResource, Verdict)> + use<> {
    let key = |resource: &AlterConfigsResource| (resource.resource_type, resource.resource_name.clone());
    let repeated = drop_repeats(&mut resources, key);
    let command = |wanted: &mut AlterConfigsResource| {
        refuse_repeat(repeated.contains(&key(wanted)))?;
        refuse_repeat(!drop_repeats(&mut wanted.configs, |config| config.name.clone()).is_empty())?;
        let edits = wanted.configs.iter().map(edit).collect::<Result<_, _>>()?;
        let resource = resource(wanted.resource_type, &wanted.resource_name)?;
        match &resource {
            Resource::Topic(name) if name.is_empty() => {
                return Err(Refusal::new(ErrorCode::InvalidRequest, "Name the topic to be changed."));
            }
            Resource::Topic(name) => check_topic_name(name)?,
            Resource::Broker(_) | Resource::AllBrokers | Resource::Group(_) => {}
        }
        Ok(Command::Configure { resource, edits, from_scratch, validate_only })
    };
    let verdicts = node.control.run_accepted(resources.iter_mut().map(command).collect()).await;
    resources.into_iter().zip(verdicts)
}

fn edit(config: &AlterableConfig) -> Result<(String, ConfigEdit), Refusal> {
    let invalid =
        |fault: &str| Err(Refusal::new(ErrorCode::InvalidRequest, format!("{} {fault}.", config.name)));
    let edit = match (config.config_operation, config.value.as_deref().map(str::to_owned)) {
        (1, _) => ConfigEdit::Delete,
        (_, None) => return invalid("needs a value"),
        (0, Some(value)) => ConfigEdit::Set(value),
        (2, Some(items)) => ConfigEdit::Append(items),
        (3, Some(items)) => ConfigEdit::Subtract(items),
        _ => return invalid("has an unknown operation"),
    };
    Ok((config.name.to_string(), edit))
}
