//! Setting and finding client quotas.

use std::time::Duration;

use anyhow::Result;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{AlterClientQuotasRequest, ApiKey, DescribeClientQuotasRequest};
use xtask::process::wait_for;

use super::{Scenario, text};
use crate::diff::session::Session;

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("alter quotas", ApiKey::AlterClientQuotas, alter),
    // A default quota, or a filter that takes any name, reaches into every other case.
    Scenario::new("describe quotas", ApiKey::DescribeClientQuotas, describe).alone(),
];

const PRODUCE: &str = "producer_byte_rate";
const CONSUME: &str = "consumer_byte_rate";
const AMPLE: Option<f64> = Some(1e12);

type Entity<'a> = &'a [(&'a str, Option<&'a str>)];
type Edits<'a> = &'a [(&'a str, Option<f64>)];

fn alter(s: &mut Session) -> Result<()> {
    let edits: [(&str, Edits<'_>); 11] = [
        ("all", &[(PRODUCE, Some(1000.0)), (CONSUME, Some(2000.0)), ("request_percentage", Some(12.5))]),
        ("none", &[]),
        ("removal of what is not set", &[(PRODUCE, None)]),
        ("zero", &[(PRODUCE, Some(0.0))]),
        ("negative", &[("request_percentage", Some(-1.0))]),
        ("part of a byte", &[(CONSUME, Some(1.5))]),
        ("too large", &[(CONSUME, Some(1e30))]),
        ("a key twice", &[(PRODUCE, Some(1.0)), (PRODUCE, Some(2.0))]),
        ("unknown key", &[("no_such_rate", Some(1.0))]),
        ("removal of an unknown key", &[("no_such_rate", None)]),
        ("mutations", &[("controller_mutation_rate", Some(5.0))]),
    ];
    for (label, edits) in edits {
        s.part(label, |s| {
            let name = s.name("c");
            let request = request(&[(&[("client-id", Some(&name))], edits)]);
            s.call("", &request.with_validate_only(true)).map(drop)
        });
    }
    let entities: [(&str, Entity<'_>); 5] = [
        ("nobody", &[]),
        ("unknown type", &[("group", Some("g"))]),
        ("default user", &[("user", None)]),
        ("user and client", &[("user", Some("u")), ("client-id", None)]),
        ("user and address", &[("user", Some("u")), ("ip", None)]),
    ];
    for (label, entity) in entities {
        s.part(label, |s| {
            s.call("", &request(&[(entity, &[(PRODUCE, AMPLE)])]).with_validate_only(true)).map(drop)
        });
    }
    s.part("address", |s| {
        let request = request(&[(&[("ip", None)], &[("connection_creation_rate", Some(100.0))])]);
        s.call("", &request.with_validate_only(true)).map(drop)
    });
    Ok(())
}

fn describe(s: &mut Session) -> Result<()> {
    let (user, client) = (("user", Some("ann")), ("client-id", Some("app")));
    let entities: [Entity<'_>; 6] = [
        &[user],
        &[client],
        &[user, client],
        &[user, ("client-id", None)],
        &[("user", None)],
        &[("user", Some("bob"))],
    ];
    let set_all = |s: &mut Session, rate: Option<f64>| {
        let edits = [(PRODUCE, rate), (CONSUME, rate)];
        s.quietly(1, &request(&entities.map(|entity| (entity, &edits[..]))))?;
        wait_for("the quotas to show", Duration::from_secs(30), || {
            let shown = s.quietly(1, &filter(&[], false))?.entries.unwrap_or_default().len();
            Ok((shown == rate.map_or(0, |_| entities.len())).then_some(()))
        })
    };
    set_all(s, AMPLE)?;
    let filters: [&[(&str, i8, Option<&str>)]; 16] = [
        &[],
        &[("user", 0, Some("ann"))],
        &[("user", 0, Some("nobody"))],
        &[("user", 1, None)],
        &[("user", 2, None)],
        &[("client-id", 2, None)],
        &[("user", 0, Some("ann")), ("client-id", 1, None)],
        &[("user", 2, None), ("client-id", 0, Some("app"))],
        &[("ip", 2, None)],
        &[("ip", 2, None), ("user", 2, None)],
        &[("user", 2, None), ("user", 1, None)],
        &[("user", 0, None)],
        &[("user", 1, Some("ann"))],
        &[("user", 7, None)],
        &[("group", 2, None)],
        &[("", 2, None)],
    ];
    for components in filters {
        for strict in [false, true] {
            s.part(format!("{components:?}, strict {strict}"), |s| {
                s.call("", &filter(components, strict)).map(drop)
            });
        }
    }
    set_all(s, None)
}

fn request(entries: &[(Entity<'_>, Edits<'_>)]) -> AlterClientQuotasRequest {
    let part = |&(kind, name): &(&str, Option<&str>)| {
        EntityData::default().with_entity_type(text(kind)).with_entity_name(name.map(text))
    };
    let edit = |&(key, value): &(&str, Option<f64>)| {
        OpData::default()
            .with_key(text(key))
            .with_value(value.unwrap_or_default())
            .with_remove(value.is_none())
    };
    let entries = entries.iter().map(|(entity, edits)| {
        EntryData::default()
            .with_entity(entity.iter().map(part).collect())
            .with_ops(edits.iter().map(edit).collect())
    });
    AlterClientQuotasRequest::default().with_entries(entries.collect())
}

fn filter(components: &[(&str, i8, Option<&str>)], strict: bool) -> DescribeClientQuotasRequest {
    let component = |&(kind, how, name): &(&str, i8, Option<&str>)| {
        ComponentData::default().with_entity_type(text(kind)).with_match_type(how).with_match(name.map(text))
    };
    DescribeClientQuotasRequest::default()
        .with_components(components.iter().map(component).collect())
        .with_strict(strict)
}
