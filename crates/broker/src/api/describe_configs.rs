use std::collections::HashSet;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use tidelog_cluster::settings::{self, Kind, Layers, Setting, Source, Values};
use tidelog_cluster::{DEFAULT_REPLICAS, Resource, check_topic_name};
use tidelog_wire::{BrokerId, ErrorCode, Refusal};

use super::fields::{code_and_message, drop_repeats, text};
use crate::node::Node;

pub(super) const TOPIC: i8 = 2;
pub(super) const BROKER: i8 = 4;
pub(super) const GROUP: i8 = 32;

pub(super) fn resource(kind: i8, name: &str) -> Result<Resource, Refusal> {
    let invalid = |message: &str| Refusal::new(ErrorCode::InvalidRequest, message);
    match kind {
        TOPIC => Ok(Resource::Topic(name.to_owned())),
        BROKER if name.is_empty() => Ok(Resource::AllBrokers),
        BROKER => name
            .parse()
            .map(|id| Resource::Broker(BrokerId(id)))
            .or(Err(invalid("A broker's name is its id."))),
        GROUP if name.is_empty() || name.len() > i16::MAX as usize => {
            Err(invalid("A group's name has 1 to 32767 bytes."))
        }
        GROUP => Ok(Resource::Group(name.to_owned())),
        _ => Err(invalid("Only topics, groups and brokers have settings.")),
    }
}

pub fn handle(node: &Node, mut request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    drop_repeats(&mut request.resources, |wanted| (wanted.resource_type, wanted.resource_name.clone()));
    let results = request.resources.iter().map(|wanted| {
        let configs = describe(node, &request, wanted);
        let (code, message) = code_and_message(&configs);
        DescribeConfigsResult::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_resource_type(wanted.resource_type)
            .with_resource_name(wanted.resource_name.clone())
            .with_configs(configs.unwrap_or_default())
    });
    DescribeConfigsResponse::default().with_results(results.collect())
}

fn describe(
    node: &Node,
    request: &DescribeConfigsRequest,
    wanted: &DescribeConfigsResource,
) -> Result<Vec<DescribeConfigsResourceResult>, Refusal> {
    let keys: HashSet<&str> = wanted.configuration_keys.iter().flatten().map(|key| key.as_str()).collect();
    let is_wanted = |setting: &&Setting| keys.is_empty() || keys.contains(setting.name);
    let entry = |layers: Layers<'_>, setting: &'static Setting, (value, source): (Option<String>, Source)| {
        let synonyms = layers.origins(setting).filter(|_| request.include_synonyms).map(|origin| {
            let synonym = DescribeConfigsSynonym::default().with_name(text(origin.name));
            synonym
                .with_value(Some(text(setting.kind.canonical(origin.value))))
                .with_source(origin.source as i8)
        });
        DescribeConfigsResourceResult::default()
            .with_name(text(setting.name))
            .with_value(value.map(text))
            .with_is_sensitive(matches!(setting.kind, Kind::Secret))
            .with_read_only(!setting.dynamic)
            .with_config_source(source as i8)
            .with_synonyms(synonyms.collect())
            .with_config_type(type_of(setting.kind))
            .with_documentation(request.include_documentation.then(|| text(setting.doc)))
    };
    let (catalog, nothing) = (node.catalog.read(), Values::new());
    let of_brokers = settings::BROKER.values().filter(is_wanted);
    match resource(wanted.resource_type, &wanted.resource_name)? {
        Resource::Topic(name) => {
            check_topic_name(&name)?;
            let topic = catalog.topic_named(&name)?;
            let (layers, replicas) =
                (catalog.layers().with_topic(&topic.settings), topic.partitions[0].target().len());
            let all = settings::TOPIC.iter().filter(is_wanted);
            Ok(all.map(|setting| entry(layers, setting, layers.in_force(setting, replicas))).collect())
        }
        Resource::Group(name) => {
            let (layers, all) = (catalog.group_layers(&name), settings::GROUP.iter().filter(is_wanted));
            Ok(all.map(|setting| entry(layers, setting, layers.resolve(setting))).collect())
        }
        Resource::Broker(id) if id == node.id => {
            let layers = catalog.layers();
            // Tools parse these as numbers, so they show the value in force even where none was given.
            let value = |setting: &'static Setting| match (setting.name, layers.resolve(setting)) {
                ("node.id" | "broker.id", _) => (Some(id.to_string()), Source::Fixed),
                ("default.replication.factor", (None, source)) => {
                    (Some(DEFAULT_REPLICAS.min(node.control.voter_count()).to_string()), source)
                }
                (_, resolved) => resolved,
            };
            Ok(of_brokers.map(|setting| entry(layers, setting, value(setting))).collect())
        }
        Resource::Broker(id) => {
            Err(Refusal::new(ErrorCode::InvalidRequest, format!("This is broker {}, not {id}.", node.id)))
        }
        Resource::AllBrokers => {
            let layers = Layers { broker: None, fixed: &nothing, ..catalog.layers() };
            let set = of_brokers.filter(|setting| layers.resolve(setting).1 == Source::AllBrokers);
            Ok(set.map(|setting| entry(layers, setting, layers.resolve(setting))).collect())
        }
    }
}

fn type_of(kind: Kind) -> i8 {
    match kind {
        Kind::Flag | Kind::Off(_) => 1,
        Kind::Text | Kind::OneOf(_) => 2,
        Kind::Int(..) => 3,
        Kind::Long(_) => 5,
        Kind::Ratio => 6,
        Kind::Secret => 9,
        Kind::ListOf(_) | Kind::Replicas => 7,
    }
}
