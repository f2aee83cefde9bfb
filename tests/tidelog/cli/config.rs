use serde_json::Value;

use super::shell::Shell;
use crate::support::eventually;

/// `VALUE from SOURCE`.
fn setting(shell: &Shell, resource: &str, key: &str) -> String {
    let settings = shell.json(&format!("config {resource}"));
    let found =
        settings["settings"].as_array().unwrap().iter().find(|setting| setting["key"] == key).unwrap();
    [&found["value"], &found["source"]].map(|field: &Value| field.as_str().unwrap()).join(" from ")
}

#[test]
fn a_topics_setting_is_set_and_put_back() {
    let shell = Shell::with_broker(&[]);
    shell.ok("topics create orders");
    shell.ok("config topic orders cleanup.policy=compact,delete");
    assert_eq!(setting(&shell, "topic orders", "cleanup.policy"), "compact,delete from topic");
    shell.ok("config topic orders --unset cleanup.policy");
    assert_eq!(setting(&shell, "topic orders", "cleanup.policy"), "delete from default");
}

#[test]
fn the_durability_shown_is_the_one_in_force() {
    let shell = Shell::with_broker(&[]);
    shell.ok("topics create orders -c durability=replicated -c flush.ms=100");
    assert_eq!(setting(&shell, "topic orders", "durability"), "disk from topic");
    shell.ok("config topic orders --unset flush.ms");
    assert_eq!(setting(&shell, "topic orders", "durability"), "replicated from topic");
}

#[test]
fn a_brokers_default_reaches_its_topics() {
    let shell = Shell::with_broker(&["num.partitions=4"]);
    assert_eq!(setting(&shell, "broker 1", "num.partitions"), "4 from static");
    shell.ok("topics create orders");
    shell.ok("config broker default log.retention.ms=90000000");
    eventually("the default applies", || {
        (setting(&shell, "topic orders", "retention.ms") == "90000000 from cluster").then_some(())
    });
}

#[test]
fn a_bad_change_changes_nothing() {
    let shell = Shell::with_broker(&[]);
    shell.ok("topics create orders");
    shell
        .run("config topic orders segment.ms=60000 retention.mss=1")
        .exits(1, &["did you mean 'retention.ms'?"]);
    shell.run("config topic orders segment.ms=60000 retention.ms=soon").exits(1, &["retention.ms", "soon"]);
    shell.run("config topic orders segment.ms=1 --unset segment.ms").exits(2, &["given twice"]);
    shell.run("config topic orders segment.ms").exits(2, &["KEY=VALUE"]);
    assert!(setting(&shell, "topic orders", "segment.ms").ends_with("from default"));

    shell.run("config broker 7").exits(1, &["no live broker 7"]);
    shell.run("config broker first").exits(2, &["not a broker's id"]);
}
