use serde_json::json;

use super::shell::{Shell, lines, rows};

#[test]
fn a_topic_is_created_grown_described_and_deleted() {
    let shell = Shell::with_broker(&[]);
    assert_eq!(
        shell.ok("topics create orders -p 2 -c retention.ms=86400000"),
        "Created topic 'orders' with 2 partitions\n"
    );
    shell.fill("orders -p 1", 0..5);
    shell.ok("topics add-partitions orders --partitions 3");

    let topic = &shell.json("topics describe orders")["topics"][0];
    assert_eq!(topic["settings"], json!({"retention.ms": "86400000"}));
    assert_eq!(
        topic["partitions"][1],
        json!({"partition": 1, "leader": 1, "replicas": [1], "in_sync": [1], "start": 0, "end": 5})
    );
    assert!(rows(&shell.ok("topics describe")).contains(&"2 1 1 1 0 0".to_owned()));

    shell.ok("topics delete orders");
    assert_eq!(shell.ok("topics list"), "");
}

#[test]
fn the_brokers_own_topics_are_listed_only_on_request() {
    let shell = Shell::with_broker(&[]);
    shell.fill("orders", 0..1);
    shell.ok("consume orders --group billing --until end");
    assert_eq!(shell.ok("topics list"), "orders\n");
    assert_eq!(shell.ok("topics list --internal"), "__consumer_offsets\norders\n");
}

#[test]
fn mistakes_name_the_cause_and_the_remedy() {
    let shell = Shell::with_broker(&[]);
    shell.ok("topics create orders -p 2");
    shell.run("topics create orders").exits(1, &["TOPIC_ALREADY_EXISTS", "--if-not-exists"]);
    assert_eq!(shell.json("topics create orders --if-not-exists")["created"], false);
    shell.run("topics create a/b").exits(1, &["INVALID_TOPIC", "letters, digits"]);
    shell.run("topics create wide -r 3").exits(1, &["number of brokers"]);
    shell.run("topics create none -p 0").exits(2, &["--partitions"]);
    shell.run("topics add-partitions orders -p 1").exits(1, &["it can only grow"]);
    shell.run("topics describe oders").exits(1, &["'oders' does not exist", "did you mean 'orders'?"]);
}

#[test]
fn one_missing_topic_fails_a_deletion_but_does_not_stop_it() {
    let shell = Shell::with_broker(&[]);
    shell.ok("topics create orders");
    let ran = shell.run("topics delete missing orders");
    assert_eq!(ran.exits(1, &["'missing' does not exist"]).text(), "Deleted topic 'orders'\n");
    assert_eq!(shell.ok("topics delete missing --if-exists"), "");
}

#[test]
fn trimming_goes_by_offset_or_time_and_refuses_an_offset_past_any_end() {
    let shell = Shell::with_broker(&[]);
    shell.ok("topics create orders -p 2");
    shell.fill("orders -p 0 --timestamp PT2H", 0..10);
    shell.fill("orders -p 0", 10..20);

    shell
        .run("topics trim orders --before 5")
        .exits(1, &["orders:1 ends at offset 0", "nothing was deleted"]);
    assert_eq!(rows(&shell.ok("topics trim orders --before 5 -p 0")), ["0 0 5"]);
    assert_eq!(rows(&shell.ok("topics trim orders --before PT1H")), ["0 5 10", "1 0 0"]);
    assert_eq!(shell.ok("consume orders --until end"), lines(10..20));
}
