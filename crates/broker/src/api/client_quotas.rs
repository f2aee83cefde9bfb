//! DescribeClientQuotas and AlterClientQuotas.

use std::collections::HashSet;

use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, DescribeClientQuotasRequest,
    DescribeClientQuotasResponse, alter_client_quotas_request as asked,
    alter_client_quotas_response as altered, describe_client_quotas_response as described,
};
use kafka_protocol::protocol::StrBytes;
use tidelog_cluster::Command;
use tidelog_cluster::quotas::{Entity, Measure, Rates, Who};
use tidelog_wire::{ErrorCode, Refusal};

use super::fields::{code_and_message, drop_repeats, refuse_repeat, text};
use crate::node::Node;

const USER: &str = "user";
const CLIENT: &str = "client-id";
const ADDRESS: &str = "ip";
const MATCH_NAME: i8 = 0;
const MATCH_DEFAULT: i8 = 1;
const MATCH_ANY: i8 = 2;

fn invalid<T>(message: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::new(ErrorCode::InvalidRequest, message))
}

fn parts(entity: &Entity) -> impl Iterator<Item = (&'static str, Option<&str>)> {
    [(USER, &entity.user), (CLIENT, &entity.client)].into_iter().filter_map(|(kind, who)| match who {
        Who::Unnamed => None,
        Who::Default => Some((kind, None)),
        Who::Named(name) => Some((kind, Some(name.as_str()))),
    })
}

fn check_filter(components: &[ComponentData]) -> Result<(), Refusal> {
    let mut kinds = HashSet::new();
    for ComponentData { entity_type, match_type, _match: name, .. } in components {
        let kind = entity_type.as_str();
        if kind.is_empty() || !kinds.insert(kind) {
            return invalid("Each part of a filter needs an entity type of its own.");
        }
        if ![USER, CLIENT, ADDRESS].contains(&kind) {
            return Err(Refusal::new(
                ErrorCode::UnsupportedVersion,
                format!("There is no entity type '{kind}'."),
            ));
        }
        if !matches!((*match_type, name), (MATCH_NAME, Some(_)) | (MATCH_DEFAULT | MATCH_ANY, None)) {
            return invalid(
                "A filter matches a name that it gives, or the default or any name, and then gives none.",
            );
        }
    }
    if kinds.contains(ADDRESS) && kinds.len() > 1 {
        return invalid("A filter on addresses cannot also be on users or client ids.");
    }
    Ok(())
}

pub fn describe(node: &Node, request: DescribeClientQuotasRequest) -> DescribeClientQuotasResponse {
    let checked = check_filter(&request.components);
    let passes = |(entity, _): &(&Entity, &Rates)| {
        let fits = |wanted: &ComponentData| {
            parts(entity).any(|(kind, name)| {
                kind == &*wanted.entity_type
                    && (wanted.match_type == MATCH_ANY || name == wanted._match.as_deref())
            })
        };
        request.components.iter().all(fits)
            && (!request.strict || parts(entity).count() == request.components.len())
    };
    let entry = |(entity, rates): (&Entity, &Rates)| {
        let part = |(kind, name): (&str, Option<&str>)| {
            described::EntityData::default().with_entity_type(text(kind)).with_entity_name(name.map(text))
        };
        let value = |(measure, rate): (&Measure, &f64)| {
            described::ValueData::default().with_key(text(measure.key())).with_value(*rate)
        };
        described::EntryData::default()
            .with_entity(parts(entity).map(part).collect())
            .with_values(rates.iter().map(value).collect())
    };
    let (quotas, (code, message)) = (node.catalog.read().image.quotas().clone(), code_and_message(&checked));
    DescribeClientQuotasResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_entries(checked.is_ok().then(|| quotas.iter().filter(passes).map(entry).collect()))
}

fn command(entry: &asked::EntryData, validate_only: bool) -> Result<Command, Refusal> {
    let mut entity = Entity::default();
    for part in &entry.entity {
        let who = match &*part.entity_type {
            USER => &mut entity.user,
            CLIENT => &mut entity.client,
            ADDRESS => return invalid("Tidelog has no quotas for addresses. See max.connections.per.ip."),
            other => return invalid(format!("There is no entity type '{other}'.")),
        };
        *who = part.entity_name.as_ref().map_or(Who::Default, |name| Who::Named(name.to_string()));
    }
    if entity == Entity::default() {
        return invalid("A quota must name a user or a client id.");
    }
    let (mut edits, mut keys) = (Vec::new(), HashSet::new());
    for op in &entry.ops {
        refuse_repeat(!keys.insert(&op.key))?;
        match Measure::ALL.into_iter().find(|measure| measure.key() == &*op.key) {
            Some(measure) => edits.push((measure, (!op.remove).then_some(op.value))),
            None if op.remove => {}
            None => {
                let known = Measure::ALL.map(Measure::key).join(", ");
                return invalid(format!("Tidelog has no quota '{}'. It has {known}.", op.key.as_str()));
            }
        }
    }
    Ok(Command::SetQuotas { entity, edits, validate_only })
}

pub async fn alter(node: &Node, mut request: AlterClientQuotasRequest) -> AlterClientQuotasResponse {
    let name = |entry: &asked::EntryData| {
        let mut parts =
            Vec::from_iter(entry.entity.iter().map(|it| (it.entity_type.clone(), it.entity_name.clone())));
        parts.sort();
        parts
    };
    let repeated = drop_repeats(&mut request.entries, name);
    let commands = request.entries.iter().map(|entry| {
        refuse_repeat(repeated.contains(&name(entry))).and_then(|()| command(entry, request.validate_only))
    });
    let verdicts = node.control.run_accepted(commands.collect()).await;
    let entries = request.entries.into_iter().zip(verdicts).map(|(entry, verdict)| {
        let (code, message) = code_and_message(&verdict);
        answer(entry, code, message)
    });
    AlterClientQuotasResponse::default().with_entries(entries.collect())
}

pub(super) fn answer(entry: asked::EntryData, code: i16, message: Option<StrBytes>) -> altered::EntryData {
    let part = |it: asked::EntityData| {
        altered::EntityData::default().with_entity_type(it.entity_type).with_entity_name(it.entity_name)
    };
    altered::EntryData::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_entity(entry.entity.into_iter().map(part).collect())
}
