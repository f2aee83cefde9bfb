//! `perf`.

use rustix::process::Signal;
use serde_json::Value;

use super::shell::{Shell, rows};
use crate::support::batches::headers_in;
use crate::support::{Broker, eventually};

fn number(summary: &Value, flow: &str, field: &str) -> f64 {
    summary[flow][field].as_f64().unwrap()
}

#[test]
fn every_consumer_gets_every_record_and_the_topic_goes() {
    let shell = Shell::with_broker(&[]);
    let summary = shell.json("perf -d 300ms -p 3 --producers 2 --consumers 2 --record-bytes 100");
    let written = number(&summary, "written", "records");
    assert!(written > 0.0 && number(&summary, "received", "records") == 2.0 * written, "{summary}");
    let waits = ["p50_ms", "p99_ms", "p999_ms", "max_ms"].map(|field| number(&summary, "received", field));
    assert!(waits[0] > 0.0 && waits.is_sorted(), "{summary}");
    assert_eq!(shell.ok("topics list").trim(), "");
}

#[test]
fn a_named_topic_keeps_the_records_and_those_of_others_are_not_counted() {
    let shell = Shell::with_broker(&[]);
    shell.ok("topics create orders -p 2");
    let running =
        shell.spawn("perf --topic orders -d 1h --rate 50 --keys 5 --compression lz4 --record-bytes 16");
    running.await_notice("wrote");
    shell.fill("orders", 0..10);
    let table = rows(&running.interrupt().ok());
    let [written, received] =
        [0, 1].map(|row| table[row].split(' ').nth(1).unwrap().parse::<usize>().unwrap());
    assert_eq!(written, received);
    assert_eq!(shell.ok("consume orders --until end --json").lines().count(), written + 10);
}

#[test]
fn at_a_fixed_rate_a_stall_counts_for_every_record_that_it_held_up() {
    let broker = Broker::start(&[]);
    let running = Shell::aimed_at(broker.address()).spawn("perf -d 1h --rate 200 --producers 1 --json");
    running.await_notice("wrote");
    broker.freeze();
    running.await_notice("wrote 0/s");
    broker.signal(Signal::CONT);
    // The request that was under way is answered first, and those that fell due meanwhile a moment later.
    let lines_with_writes = || running.notices().lines().filter(|line| !line.contains("wrote 0/s")).count();
    let before = lines_with_writes();
    eventually("the writing goes on", || (lines_with_writes() >= before + 2).then_some(()));
    let summary: Value = serde_json::from_str(&running.interrupt().ok()).unwrap();
    // Only one request was under way, with far less than a hundredth of the records.
    assert!(number(&summary, "written", "p99_ms") > 500.0, "{summary}");
}

#[test]
fn a_fixed_rate_writes_all_that_falls_due_and_reports_no_higher_one() {
    let shell = Shell::with_broker(&[]);
    let slow = shell.json("perf -d 300ms --rate 1");
    assert!(
        number(&slow, "written", "records") == 1.0 && number(&slow, "written", "seconds") >= 0.3,
        "{slow}"
    );
    let rushed = shell.json("perf -d 1ms --rate 5000000 -p 1");
    assert_eq!(number(&rushed, "received", "records"), 5000.0);
}

#[test]
fn batches_are_as_large_as_asked() {
    let broker = Broker::start(&[]);
    let mut client = broker.client();
    let topic = client.create_topic("large", 1, &[]);
    Shell::aimed_at(broker.address()).ok("perf --topic large -d 100ms --producers 1 --batch-bytes 1000000");
    assert_eq!(headers_in(&client.fetch(&topic, 0, 0).records.unwrap())[0].record_count, 1000);
}

#[test]
fn a_run_that_fails_still_sums_up_what_it_did() {
    let shell = Shell::with_broker(&[]);
    shell.ok("topics create orders");
    let running = shell.spawn("perf --topic orders -d 1h --rate 100");
    running.await_notice("wrote");
    shell.ok("config topic orders max.message.bytes=100");
    assert!(running.finish().exits(1, &["max.message.bytes"]).text().contains("written"));
}

#[test]
fn what_cannot_work_is_refused_and_leaves_no_topic() {
    let shell = Shell::with_broker(&[]);
    shell.run("perf --topic orders").exits(1, &["orders"]);
    shell.run("perf --topic orders -p 3").exits(2, &["--partitions"]);
    shell.run("perf --record-bytes 15").exits(2, &["16"]);
    shell.run("perf -r 3").exits(1, &["cannot create a topic to load"]);
    shell.run("perf --record-bytes 2000 -c max.message.bytes=1000").exits(1, &["max.message.bytes"]);
    assert_eq!(shell.ok("topics list").trim(), "");
}
