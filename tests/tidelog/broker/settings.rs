//! Where a broker's settings come from, and what becomes of wrong ones.

use std::collections::BTreeMap;

use super::admin::settings_of;
use super::assert_mentions;
use super::lifecycle::refusal;
use crate::support::Broker;
use crate::support::requests::{self, BROKER_RESOURCE};

/// The settings of the `config/server.properties` that comes with Kafka 4.
const KAFKAS_SAMPLE: &str = "\
process.roles=broker,controller
node.id=1
controller.quorum.bootstrap.servers=localhost:9093
listeners=PLAINTEXT://:9092,CONTROLLER://:9093
inter.broker.listener.name=PLAINTEXT
advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL
num.network.threads=3
num.io.threads=8
socket.send.buffer.bytes=102400
socket.receive.buffer.bytes=102400
socket.request.max.bytes=104857600
log.dirs=/tmp/kraft-combined-logs
num.partitions=1
num.recovery.threads.per.data.dir=1
offsets.topic.replication.factor=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
log.retention.hours=168
log.segment.bytes=1073741824
log.retention.check.interval.ms=300000
";

fn start_with(file: &str, variables: &[(&str, &str)], arguments: &[&str]) -> Broker {
    let (mut broker, path) = (Broker::prepare(&[]), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&path, file).unwrap();
    let mut command = broker.command();
    command.arg("--config").arg(path.path()).args(arguments).envs(variables.iter().copied());
    broker.spawn(command);
    assert!(broker.await_ready());
    broker
}

fn in_force(broker: &Broker) -> BTreeMap<String, String> {
    let mut client = broker.client();
    let id = client.ask(&requests::metadata(&[])).brokers[0].node_id.to_string();
    settings_of(&mut client, BROKER_RESOURCE, &id).into_iter().map(|(key, (value, _))| (key, value)).collect()
}

#[track_caller]
fn refusal_of(setting: &str) -> String {
    let broker = Broker::prepare(&[setting]);
    let command = broker.command();
    refusal(broker, command)
}

#[test]
fn kafkas_sample_file_starts_a_broker_and_what_means_nothing_is_listed_once() {
    let listeners = "PLAINTEXT://127.0.0.1:0,CONTROLLER://127.0.0.1:0";
    let broker = start_with(KAFKAS_SAMPLE, &[], &["--listen", listeners]);
    let told = broker.client().ask(&requests::metadata(&[])).brokers.remove(0);
    assert_eq!((told.host.as_str(), told.port), ("localhost", 9092));
    assert_eq!(broker.log().matches("num.io.threads").count(), 1);
    assert!(!broker.log().contains("log.retention.hours"));
}

#[test]
fn a_flag_beats_set_which_beats_the_environment_which_beats_the_file() {
    let keys = ["node.id", "num.partitions", "group.max.size", "log.retention.hours"];
    let broker = start_with(
        &keys.map(|key| format!("{key}=11\n")).concat(),
        &[("TIDELOG_NODE_ID", "12"), ("TIDELOG_NUM_PARTITIONS", "12"), ("TIDELOG_GROUP_MAX_SIZE", "12")],
        &["--node-id", "14", "--set", "node.id=13", "--set", "num.partitions=13"],
    );
    let settings = in_force(&broker);
    assert_eq!(keys.map(|key| &settings[key]), ["14", "13", "12", "11"]);
}

#[test]
fn a_variable_that_names_no_setting_gets_a_notice() {
    let broker = start_with("", &[("TIDELOG_PORT", "tcp://service:1")], &[]);
    assert_mentions(&broker.log(), &["notice", "TIDELOG_PORT"]);
}

#[test]
fn a_file_reads_the_same_with_a_bom_crlf_colons_spaces_and_continued_lines() {
    let file = "\u{feff}num.partitions: 7\r\n# a remark \\\r\n\r\n  group.max.size  =  9  \r\n\
                log.cleanup.policy compact,\\\r\n    delete\r\nlog.retention.\\\r\n  hours:5";
    let settings = in_force(&start_with(file, &[], &[]));
    let keys = ["num.partitions", "group.max.size", "log.cleanup.policy", "log.retention.hours"];
    assert_eq!(keys.map(|key| &settings[key]), ["7", "9", "compact,delete", "5"]);
}

#[test]
fn a_mistyped_key_is_refused_with_the_nearest_real_one() {
    assert_mentions(&refusal_of("num.partitons=3"), &["num.partitons", "num.partitions"]);
    assert_mentions(&refusal_of("retention.ms=3"), &["log.retention.ms"]);
}

#[test]
fn a_wrong_value_is_refused_with_its_key() {
    for (key, value) in [("num.partitions", "three"), ("num.partitions", "0"), ("log.durability", "dsik")] {
        assert_mentions(&refusal_of(&format!("{key}={value}")), &[key, value]);
    }
}

#[test]
fn a_protection_that_is_not_given_is_refused_without_printing_its_secret() {
    for key in ["ssl.provider", "principal.builder.class", "authorizer.class.name"] {
        let said = refusal_of(&format!("{key}=hunter2"));
        assert!(said.contains(key) && !said.contains("hunter2"), "{said}");
    }
    assert_mentions(&refusal_of("listeners=SASL_SSL://127.0.0.1:0"), &["SASL_SSL", "ssl.keystore.location"]);
}

#[test]
fn a_missing_file_is_named() {
    let broker = Broker::prepare(&[]);
    let (mut command, missing) = (broker.command(), broker.data_dir().with_file_name("missing.properties"));
    command.arg("--config").arg(&missing);
    assert_mentions(&refusal(broker, command), &[missing.to_str().unwrap()]);
}
