//! Topics and their settings.

use std::collections::BTreeMap;

use tidelog_wire::ErrorCode;

use super::{crash, start};
use crate::support::requests::{self, TOPIC_RESOURCE};
use crate::support::wire::{Client, outcome};

const OF_TOPIC: i8 = 1;
const OF_BROKER: i8 = 4;
const DEFAULT: i8 = 5;

/// Each setting's value and source.
pub fn settings_of(client: &mut Client, kind: i8, name: &str) -> BTreeMap<String, (String, i8)> {
    let result = client.ask(&requests::describe_settings(kind, name)).results.remove(0);
    assert_eq!(outcome(result.error_code), Ok(()));
    let entries = result.configs.into_iter();
    entries
        .map(|it| (it.name.to_string(), (it.value.unwrap_or_default().to_string(), it.config_source)))
        .collect()
}

#[test]
fn every_setting_is_described_with_its_true_source_and_only_what_was_set_is_stored() {
    let (mut broker, mut client, _) = start(&["log.retention.hours=1"], &["segment.ms=604800000"]);
    let settings = settings_of(&mut client, TOPIC_RESOURCE, "orders");
    assert_eq!(settings["segment.ms"], ("604800000".into(), OF_TOPIC));
    assert_eq!(settings["retention.ms"], ("3600000".into(), OF_BROKER));
    assert_eq!(settings["cleanup.policy"], ("delete".into(), DEFAULT));
    assert!(settings.len() >= 33, "Kafka 4.0 has that many");
    assert_eq!(settings.values().filter(|(_, source)| *source != DEFAULT).count(), 2);

    client.ask(&requests::alter_setting(TOPIC_RESOURCE, "orders", "segment.ms", None));
    broker.arguments = ["--set", "log.retention.hours=2"].map(String::from).into();
    let settings = settings_of(&mut crash(&mut broker), TOPIC_RESOURCE, "orders");
    assert_eq!(settings["retention.ms"], ("7200000".into(), OF_BROKER));
    assert_eq!(settings["segment.ms"].1, DEFAULT);
}

#[test]
fn minus_1_partitions_or_replicas_means_the_default() {
    let (_broker, mut client, _) = start(&["num.partitions=4"], &[]);
    for (name, partitions, replicas, expected) in [("a", -1, -1, 4), ("b", 2, -1, 2), ("c", -1, 1, 4)] {
        let created = client.ask(&requests::create_topic(name, partitions, replicas, &[])).topics.remove(0);
        assert_eq!(
            (created.error_code, created.num_partitions, created.replication_factor),
            (0, expected, 1)
        );
    }
}

#[test]
fn creating_a_topic_again_says_exactly_that_it_exists() {
    let (_broker, mut client, _) = start(&[], &[]);
    for version in 2..=7 {
        let reply = client.call(version, &requests::create_topic("orders", 9, 1, &[]));
        assert_eq!(outcome(reply.topics[0].error_code), Err(ErrorCode::TopicAlreadyExists));
    }
}

#[test]
fn a_topic_that_would_escape_the_data_directory_or_exhaust_the_broker_is_refused() {
    let (_broker, mut client, _) = start(&[], &[]);
    let mut create = |name, partitions| {
        outcome(client.ask(&requests::create_topic(name, partitions, 1, &[])).topics[0].error_code)
    };
    let too_long = "x".repeat(250);
    for name in ["", "..", "../beside", "a\0b", &too_long] {
        assert_eq!(create(name, 1), Err(ErrorCode::InvalidTopicException), "{name:?}");
    }
    assert!(create("huge", i32::MAX).is_err());
    assert_eq!(create(&too_long[1..], 1), Ok(()));
}
