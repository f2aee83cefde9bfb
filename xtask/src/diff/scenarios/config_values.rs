//! Which values each topic setting takes, and how it shows them afterwards.

use anyhow::Result;
use kafka_protocol::messages::ApiKey;

use super::setup::{creatable, create_request};
use super::{Scenario, configs};
use crate::diff::session::Session;

pub const SCENARIOS: &[Scenario] = &[
    // The reply shows each setting as it was understood.
    Scenario::new("config values on creation", ApiKey::CreateTopics, on_creation).since(7),
    Scenario::new("config values on edit", ApiKey::IncrementalAlterConfigs, on_edit).since(1),
];

const NUMBERS: &[&str] = &["-2", "-1", "0", "1", "3", "4", "2147483647", "2147483648", "9223372036854775808"];
const SPELLINGS: &[&str] = &["", " 5000 ", "+5000", "05000", "5000.0", "5e3", "0x10", "5s", "5_000"];
const BOOLEANS: &[&str] = &["true", "FALSE", " true", "1", "yes", ""];
const REPLICAS: &[&str] = &["", "*", "0:1", "0:1,1:1", "0", "a:b", "*,0:1"];

const VALUES: &[(&str, &[&str])] = &[
    ("cleanup.policy", &["compact", "delete, compact", "compact,compact", "Compact", "", "none", "delete,"]),
    ("compression.gzip.level", &["-2", "-1", "0", "1", "9", "10"]),
    ("compression.lz4.level", &["0", "1", "17", "18"]),
    ("compression.type", &["producer", "uncompressed", "zstd", " lz4 ", "none", "GZIP", ""]),
    ("compression.zstd.level", &["-131073", "-131072", "0", "22", "23"]),
    ("delete.retention.ms", NUMBERS),
    ("file.delete.delay.ms", NUMBERS),
    ("flush.messages", NUMBERS),
    ("flush.ms", NUMBERS),
    ("follower.replication.throttled.replicas", REPLICAS),
    ("index.interval.bytes", NUMBERS),
    ("leader.replication.throttled.replicas", REPLICAS),
    ("local.retention.bytes", &["-3", "-2", "-1", "1000"]),
    ("local.retention.ms", &["-3", "-2", "-1", "1000"]),
    ("max.compaction.lag.ms", NUMBERS),
    ("max.message.bytes", NUMBERS),
    ("message.format.version", &["3.0"]),
    ("message.timestamp.after.max.ms", NUMBERS),
    ("message.timestamp.before.max.ms", NUMBERS),
    ("message.timestamp.difference.max.ms", &["1000"]),
    ("message.timestamp.type", &["CreateTime", "LogAppendTime", "createtime", ""]),
    ("min.cleanable.dirty.ratio", &["0", "1", "0.25", ".5", "1e-2", "1.01", "-0.1", "half"]),
    ("min.compaction.lag.ms", NUMBERS),
    ("min.insync.replicas", NUMBERS),
    ("no.such.setting", &["1"]),
    ("log.retention.ms", &["1000"]),
    ("preallocate", BOOLEANS),
    ("remote.storage.enable", &["true", "false"]),
    ("retention.bytes", NUMBERS),
    ("retention.ms", NUMBERS),
    ("retention.ms", SPELLINGS),
    ("segment.bytes", &["0", "1024", "1048575", "1048576", "2147483647", "2147483648"]),
    ("segment.index.bytes", NUMBERS),
    ("segment.jitter.ms", NUMBERS),
    ("segment.ms", NUMBERS),
    ("unclean.leader.election.enable", BOOLEANS),
];

fn each() -> impl Iterator<Item = (&'static str, &'static str)> {
    VALUES.iter().flat_map(|&(key, values)| values.iter().map(move |&value| (key, value)))
}

fn on_creation(s: &mut Session) -> Result<()> {
    let crossed = [("min.compaction.lag.ms", "2000"), ("max.compaction.lag.ms", "1000")];
    for settings in each().map(|setting| vec![setting]).chain([crossed.into()]) {
        s.part(format!("{}={:?}", settings[0].0, settings[0].1), |s| {
            let request = create_request(vec![creatable(&s.name("t"), 1, &settings)]);
            s.call("", &request.with_validate_only(true)).map(drop)
        });
    }
    Ok(())
}

fn on_edit(s: &mut Session) -> Result<()> {
    let topic = s.topic("t", 1, &[])?;
    for (key, value) in each() {
        s.part(format!("{key}={value:?}"), |s| {
            let request =
                configs::edit_request(configs::TOPIC, &topic.name, &[(key, configs::SET, Some(value))]);
            s.call("", &request.with_validate_only(true)).map(drop)
        });
    }
    Ok(())
}
