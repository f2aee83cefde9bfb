//! Describing, replacing and editing the settings of topics and brokers.

use anyhow::Result;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{
    AlterConfigsRequest, ApiKey, DescribeConfigsRequest, IncrementalAlterConfigsRequest,
    ListConfigResourcesRequest, alter_configs_request, incremental_alter_configs_request,
};

use super::setup::OFFSETS_TOPIC;
use super::{Scenario, produce, text};
use crate::diff::batch::Batch;
use crate::diff::session::Session;

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("describe configs", ApiKey::DescribeConfigs, describe),
    Scenario::new("replace configs", ApiKey::AlterConfigs, replace),
    Scenario::new("edit configs", ApiKey::IncrementalAlterConfigs, edit),
    Scenario::new("edit broker configs", ApiKey::IncrementalAlterConfigs, edit_broker).alone(),
    Scenario::new("list config resources", ApiKey::ListConfigResources, list),
];

pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
const BROKER_LOGGER: i8 = 8;
const CLIENT_METRICS: i8 = 16;
pub const GROUP: i8 = 32;

pub const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// The broker settings that clients and tools read.
const BROKER_KEYS: &[&str] = &[
    "auto.create.topics.enable",
    "broker.id",
    "compression.type",
    "default.replication.factor",
    "delete.topic.enable",
    "group.max.session.timeout.ms",
    "group.min.session.timeout.ms",
    "log.cleanup.policy",
    "log.message.timestamp.type",
    "log.retention.bytes",
    "log.retention.hours",
    "log.retention.ms",
    "log.segment.bytes",
    "message.max.bytes",
    "min.insync.replicas",
    "node.id",
    "num.partitions",
    "offsets.retention.minutes",
    "offsets.topic.num.partitions",
];

type Edit<'a> = (&'a str, i8, Option<&'a str>);

fn describe(s: &mut Session) -> Result<()> {
    let topic = s.topic("t", 1, &[("cleanup.policy", "compact, delete"), ("segment.ms", "604800000")])?;
    let whole = describe_request(TOPIC, &topic.name, None);
    s.call("topic", &whole)?;
    let documented = s.since(ApiKey::DescribeConfigs, 3, true);
    s.call(
        "with synonyms",
        &whole.clone().with_include_synonyms(true).with_include_documentation(documented),
    )?;
    s.call("twice", &whole.clone().with_resources([&whole.resources[..], &whole.resources].concat()))?;
    let unknown = s.name("unknown");
    let cases: [(&str, i8, &str, Option<&[&str]>); 12] = [
        ("some keys", TOPIC, &topic.name, Some(&["retention.ms", "no.such", "retention.ms"])),
        ("no keys", TOPIC, &topic.name, Some(&[])),
        (
            "internal topic",
            TOPIC,
            OFFSETS_TOPIC,
            Some(&["cleanup.policy", "segment.bytes", "compression.type"]),
        ),
        ("unknown topic", TOPIC, &unknown, None),
        ("illegal name", TOPIC, "a b", None),
        ("empty name", TOPIC, "", None),
        ("broker", BROKER, "1", Some(BROKER_KEYS)),
        ("all brokers", BROKER, "", Some(&["log.retention.ms"])),
        ("another broker", BROKER, "2", None),
        ("broker by a word", BROKER, "one", None),
        ("resource type 0", 0, "a", None),
        ("resource type 99", 99, "a", None),
    ];
    for (label, kind, name, keys) in cases {
        s.check(label, &describe_request(kind, name, keys))?;
    }
    Ok(())
}

fn replace(s: &mut Session) -> Result<()> {
    let request = |kind, name: &str, settings: &[(&str, Option<&str>)]| {
        let settings = settings.iter().map(|(key, value)| {
            alter_configs_request::AlterableConfig::default().with_name(text(key)).with_value(value.map(text))
        });
        let resource = alter_configs_request::AlterConfigsResource::default().with_resource_type(kind);
        let resource = resource.with_resource_name(text(name)).with_configs(settings.collect());
        AlterConfigsRequest::default().with_resources(vec![resource])
    };
    let cases: [(&str, &[_]); 6] = [
        ("another key", &[("segment.ms", Some("5000"))]),
        ("nothing", &[]),
        ("null", &[("segment.ms", None)]),
        ("a key twice", &[("segment.ms", Some("5000")), ("segment.ms", Some("6000"))]),
        ("one bad value", &[("segment.ms", Some("5000")), ("retention.ms", Some("soon"))]),
        ("unknown key", &[("no.such", Some("1"))]),
    ];
    for (label, settings) in cases {
        s.part(label, |s| {
            let topic = s.topic("t", 1, &[])?;
            let replace = request(TOPIC, &topic.name, settings);
            s.call("validate", &replace.clone().with_validate_only(true))?;
            s.call("replace", &replace)?;
            show(s, TOPIC, &topic.name, &["segment.ms", "retention.ms"])
        });
    }
    for (label, kind, name) in odd_resources(s) {
        s.part(label, |s| s.check("", &request(kind, &name, &[]).with_validate_only(true)).map(drop));
    }
    let topic = s.topic("t", 1, &[])?;
    let mut twice = request(TOPIC, &topic.name, &[]);
    twice.resources.push(twice.resources[0].clone());
    s.check("a resource twice", &twice).map(drop)
}

fn edit(s: &mut Session) -> Result<()> {
    const POLICY: &str = "cleanup.policy";
    let cases: [(&str, &[Edit]); 17] = [
        ("set", &[("segment.ms", SET, Some("5000"))]),
        ("set to null", &[("segment.ms", SET, None)]),
        ("delete", &[("retention.ms", DELETE, None)]),
        ("delete with a value", &[("retention.ms", DELETE, Some("5"))]),
        ("delete what is not set", &[("segment.ms", DELETE, None)]),
        ("delete an unknown key", &[("no.such", DELETE, None)]),
        ("append to the default", &[(POLICY, APPEND, Some("compact"))]),
        ("append what is there", &[(POLICY, APPEND, Some("delete"))]),
        ("append two", &[(POLICY, APPEND, Some("compact,delete"))]),
        ("append nonsense", &[(POLICY, APPEND, Some("shred"))]),
        ("append to a number", &[("segment.ms", APPEND, Some("1"))]),
        ("append to an unknown key", &[("no.such", APPEND, Some("1"))]),
        ("subtract the last", &[(POLICY, SUBTRACT, Some("delete"))]),
        ("subtract what is not there", &[(POLICY, SUBTRACT, Some("compact"))]),
        ("a key twice", &[("segment.ms", SET, Some("5000")), ("segment.ms", DELETE, None)]),
        ("one bad value", &[("segment.ms", SET, Some("5000")), ("retention.ms", SET, Some("soon"))]),
        ("unknown operation", &[("segment.ms", 9, Some("5000"))]),
    ];
    for (label, edits) in cases {
        s.part(label, |s| {
            let topic = s.topic("t", 1, &[])?;
            let edit = edit_request(TOPIC, &topic.name, edits);
            s.check("validate", &edit.clone().with_validate_only(true))?;
            s.check("edit", &edit)?;
            show(s, TOPIC, &topic.name, &["segment.ms", "retention.ms", POLICY])
        });
    }
    for (label, kind, name) in odd_resources(s) {
        s.part(label, |s| s.check("", &edit_request(kind, &name, &[]).with_validate_only(true)).map(drop));
    }
    s.part("takes effect", |s| {
        let topic = s.topic("t", 1, &[])?;
        let edit = edit_request(TOPIC, &topic.name, &[("max.message.bytes", SET, Some("100"))]);
        for (label, validate_only) in [("validate", true), ("edit", false)] {
            s.call(label, &edit.clone().with_validate_only(validate_only))?;
            s.settle()?;
            s.call("write", &produce::request(&topic, 0, Batch::with_value_bytes(200).encode()))?;
        }
        s.call(
            "a resource twice",
            &edit.clone().with_resources([&edit.resources[..], &edit.resources].concat()),
        )?;
        Ok(())
    });
    Ok(())
}

fn edit_broker(s: &mut Session) -> Result<()> {
    const KEY: &str = "message.max.bytes";
    s.part("inherited by topics", |s| {
        let topic = s.topic("t", 1, &[])?;
        for (broker, operation, value) in
            [("", SET, Some("300")), ("1", SET, Some("400")), ("", DELETE, None), ("1", DELETE, None)]
        {
            s.call(
                format!("{value:?} on {broker:?}"),
                &edit_request(BROKER, broker, &[(KEY, operation, value)]),
            )?;
            show(s, TOPIC, &topic.name, &["max.message.bytes"])?;
            show(s, BROKER, broker, &[KEY])?;
            s.call("write", &produce::request(&topic, 0, Batch::with_value_bytes(280).encode()))?;
        }
        Ok(())
    });
    for (key, value) in
        [(KEY, "many"), (KEY, "-1"), ("node.id", "5"), ("no.such", "1"), ("retention.ms", "1")]
    {
        s.part(format!("{key}={value}"), |s| {
            s.call("", &edit_request(BROKER, "1", &[(key, SET, Some(value))]).with_validate_only(true))
                .map(drop)
        });
    }
    Ok(())
}

fn list(s: &mut Session) -> Result<()> {
    s.topic("t", 1, &[])?;
    s.call("default", &ListConfigResourcesRequest::default())?;
    if s.version(ApiKey::ListConfigResources) >= 1 {
        for types in
            [&[TOPIC][..], &[BROKER, TOPIC], &[BROKER_LOGGER], &[CLIENT_METRICS], &[GROUP], &[TOPIC, 99]]
        {
            let request = ListConfigResourcesRequest::default().with_resource_types(types.into());
            s.call(format!("types {types:?}"), &request)?;
        }
    }
    Ok(())
}

fn odd_resources(s: &Session) -> [(&'static str, i8, String); 6] {
    [
        ("unknown topic", TOPIC, s.name("unknown")),
        ("illegal name", TOPIC, "a b".to_owned()),
        ("empty name", TOPIC, String::new()),
        ("another broker", BROKER, "2".to_owned()),
        ("broker by a word", BROKER, "one".to_owned()),
        ("resource type 99", 99, "a".to_owned()),
    ]
}

fn show(s: &mut Session, kind: i8, name: &str, keys: &[&str]) -> Result<()> {
    s.settle()?;
    s.call("describe", &describe_request(kind, name, Some(keys)).with_include_synonyms(true)).map(drop)
}

fn describe_request(kind: i8, name: &str, keys: Option<&[&str]>) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configuration_keys(keys.map(|keys| keys.iter().map(|key| text(key)).collect()));
    DescribeConfigsRequest::default().with_resources(vec![resource])
}

pub fn edit_request(kind: i8, name: &str, edits: &[Edit]) -> IncrementalAlterConfigsRequest {
    let edits = edits.iter().map(|&(key, operation, value)| {
        incremental_alter_configs_request::AlterableConfig::default()
            .with_name(text(key))
            .with_config_operation(operation)
            .with_value(value.map(text))
    });
    let resource =
        incremental_alter_configs_request::AlterConfigsResource::default().with_resource_type(kind);
    let resource = resource.with_resource_name(text(name)).with_configs(edits.collect());
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}
