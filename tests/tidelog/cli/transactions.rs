//! The commands and the console on a topic with markers and aborted records.

use std::fs;

use serde_json::{Value, json};

use super::replays::fields;
use super::shell::Shell;
use crate::support::files::{flip, segments};
use crate::support::requests::{self, Topic};
use crate::support::transactor::Transactor;
use crate::support::{Broker, eventually};

const READ_COMMITTED: &str = "isolation.level=read_committed";

/// One producer aborts offset 0 and commits 2 and 4. Each has its marker behind it, and a group stands at 0.
fn filled() -> (Broker, Shell, Topic, Transactor) {
    let broker = Broker::start(&["transaction.state.log.num.partitions=1", "offsets.topic.num.partitions=1"]);
    let mut client = broker.client();
    let topic = client.create_topic("orders", 1, &[]);
    let mut who = Transactor::start(&mut client, "writer", 600_000);
    for (value, commits) in [("void", false), ("first", true), ("second", true)] {
        who.write(&mut client, &topic, &[value]).unwrap();
        who.end(&mut client, commits).unwrap();
    }
    client.find_coordinator("billing");
    client.commit(&requests::commit("billing", &topic, 0, 0)).unwrap();
    let shell = Shell::aimed_at(broker.address());
    (broker, shell, topic, who)
}

#[test]
fn an_export_leaves_out_aborted_records_and_waits_for_no_open_ones() {
    let (broker, shell, topic, mut who) = filled();
    who.write(&mut broker.client(), &topic, &["open"]).unwrap();
    shell.ok("replay billing --to-latest --execute");
    eventually("the skip is entered", || shell.json("skips")["skips"].get(0).cloned());
    shell.run("skips billing --export -").exits(1, &["a transaction is open at offset 6"]);

    who.end(&mut broker.client(), false).unwrap();
    let exported = shell.ok("skips billing --export -");
    let records: Value = exported.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect();
    assert_eq!(fields(&records, &["value"]), json!([["first"], ["second"]]));
}

#[test]
fn aborted_records_before_a_poison_record_need_no_force() {
    let (_broker, shell, ..) = filled();
    shell.run("replay billing --skip orders:0:4 --execute").exits(1, &["--force"]);
    shell.ok("replay billing --skip orders:0:2 --execute");
}

#[test]
fn a_replay_to_the_end_is_there_with_the_last_record() {
    let (broker, shell, topic, _) = filled();
    shell.ok("replay billing --to-offset 2 --until end --execute");
    broker.client().commit(&requests::commit("billing", &topic, 0, 5)).unwrap();
    let stops = fields(&shell.json("history billing")["stops"], &["until", "reached", "overrun"]);
    assert_eq!(stops, json!([[6, true, 0]]));
}

#[test]
fn the_console_marks_aborted_records() {
    let (broker, ..) = filled();
    let marks = |route: &str| broker.site().text(route).matches(">aborted<").count();
    let record = |offset: i64| format!("/topics/orders/0/{offset}");
    assert_eq!([marks("/topics/orders"), marks(&record(0)), marks(&record(2))], [1, 1, 0]);
}

#[test]
fn cutting_out_an_abort_marker_hides_no_later_record() {
    let (mut broker, shell, topic, _) = filled();
    broker.stop();
    let file = segments(&broker, &topic).remove(0);
    let first_batch = tidelog_wire::batch::Batch::first(&fs::read(&file).unwrap()).unwrap().unwrap().header;
    flip(&file, first_batch.size + tidelog_wire::batch::HEADER_BYTES + 1);
    shell.ok(&format!("inspect cut orders 0 --execute --data-dir {}", broker.data_dir().display()));

    broker.restart();
    let shell = Shell::aimed_at(broker.address());
    let read = shell.run_with_file("consume orders --until end --command-config", READ_COMMITTED);
    assert_eq!(read.ok(), "first\nsecond\n");
}
