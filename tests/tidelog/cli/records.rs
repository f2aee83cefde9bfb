//! `produce` and `consume`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use super::shell::{Shell, lines};
use crate::support::eventually;

#[test]
fn lines_come_back_under_every_acks_and_codec() {
    let shell = Shell::with_broker(&[]);
    for (topic, flags) in [
        ("none", "--acks 0"),
        ("leader", "--acks 1 --compression gzip"),
        ("all", "--acks all --compression zstd"),
        ("snappy", "--compression snappy"),
        ("lz4", "--compression lz4"),
    ] {
        shell.fill(&format!("{topic} {flags}"), 0..500);
        assert_eq!(shell.ok(&format!("consume {topic} --until 500")), lines(0..500), "{flags}");
    }
}

#[test]
fn a_pipe_gets_the_bytes_and_json_gets_text_or_base64() {
    let shell = Shell::with_broker(&[]);
    shell.pipe(b"k\t\x1b[2J\r\n\xff\t\n", "produce raw -k \t --timestamp 2026-01-05T10:00Z").ok();
    assert_eq!(shell.run("consume raw --until end -k =").stdout, b"k=\x1b[2J\n\xff=\n");

    let output = shell.ok("consume raw --until end --json");
    let records: Vec<Value> = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        records[0],
        json!({"topic": "raw", "partition": 0, "offset": 0, "timestamp": "2026-01-05T10:00:00Z",
            "key": "k", "value": "\x1b[2J", "headers": []})
    );
    assert_eq!(records[1]["key_base64"], "/w==");
}

#[test]
fn a_key_keeps_to_one_partition() {
    let shell = Shell::with_broker(&["num.partitions=3"]);
    for _ in 0..2 {
        shell.pipe("a:1\nab:2\n", "produce keyed -k :").ok();
    }
    assert_eq!(shell.ok("consume keyed -p 1 --until end"), "1\n1\n");
    assert_eq!(shell.ok("consume keyed -p 2 --until end"), "2\n2\n");
}

#[test]
fn batches_shrink_to_fit_and_a_line_that_cannot_is_named() {
    let shell = Shell::with_broker(&[]);
    shell.ok("topics create small -c max.message.bytes=500");
    let input = format!("{}{}\nafter\n", lines(0..300), "x".repeat(600));
    shell.pipe(input, "produce small").exits(1, &["line 301 with 300 records written", "max.message.bytes"]);
    assert_eq!(shell.ok("consume small --until end"), lines(0..300));
}

#[test]
fn what_cannot_be_written_says_why() {
    let shell = Shell::with_broker(&["auto.create.topics.enable=false"]);
    shell.pipe("x\n", "produce missing").exits(1, &["does not exist", "topics create"]);
    shell.ok("topics create table -c cleanup.policy=compact");
    shell.pipe("x\n", "produce table").exits(1, &["line 1", "--key-separator"]);
    shell
        .pipe("a:1\nb\n", "produce table -k :")
        .exits(1, &["line 2 with 1 record written", "no key separator"]);
    shell.pipe("x\n", "produce table -p 1").exits(1, &["no partition 1", "0 to 0"]);
}

#[test]
fn reading_starts_and_stops_by_offset_or_time() {
    let shell = Shell::with_broker(&[]);
    shell.fill("orders --timestamp PT3H", 0..10);
    shell.fill("orders --timestamp PT1H", 10..20);
    assert_eq!(shell.ok("consume orders --from 3 --until 6"), lines(3..6));
    assert_eq!(shell.ok("consume orders --from 2h --until end"), lines(10..20));
    assert_eq!(shell.ok("consume orders --until -2h"), lines(0..10));
    assert_eq!(shell.ok("consume orders --from 18 --until +1s"), lines(18..20));
    assert_eq!(shell.ok("consume orders --from end --until end"), "");

    let ran = shell.run("consume orders --from 1000000000000 -n 2");
    assert_eq!(ran.exits(0, &["is 2001-09-09T01:46:40Z"]).text(), lines(0..2));
    shell.run("consume orders --from 03/04/2026").exits(2, &["3 April or 4 March"]);

    shell.ok("topics trim orders --before 15");
    let ran = shell.run("consume orders --from 3 --until end");
    assert_eq!(ran.exits(0, &["has no offset 3"]).text(), lines(15..20));
}

#[test]
fn a_consumer_follows_new_records_and_new_partitions() {
    let shell = Shell::with_broker(&[]);
    shell.fill("orders", 0..1);
    let consumer = shell.spawn("consume orders -n 3");
    assert_eq!(consumer.next_line(), "0\n");
    shell.fill("orders", 1..2);
    assert_eq!(consumer.next_line(), "1\n");
    shell.ok("topics add-partitions orders -p 2");
    shell.fill("orders -p 1", 2..3);
    assert_eq!(consumer.finish().ok(), "2\n");
}

#[test]
fn a_reader_that_leaves_early_is_no_failure() {
    let shell = Shell::with_broker(&[]);
    shell.pipe(format!("{}\n", "x".repeat(999)).repeat(2000), "produce orders").ok();
    let mut consumer = shell.command("consume orders").stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(consumer.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    assert!(eventually("the consumer exits", || consumer.try_wait().unwrap()).success());
    consumer.wait().unwrap();
}

#[test]
fn a_group_resumes_after_the_last_record_that_it_printed() {
    let shell = Shell::with_broker(&[]);
    shell.fill("orders", 0..10);
    assert_eq!(shell.ok("consume orders --group billing -n 4"), lines(0..4));
    assert_eq!(shell.ok("consume orders --group billing --partition 0 -n 2"), lines(4..6));
    let ran = shell.run("consume orders --group billing --from start --until end");
    assert_eq!(ran.exits(0, &["only where the group has no commit"]).text(), lines(6..10));
    assert_eq!(shell.ok("consume orders --group audit --from 8 --until end"), lines(8..10));
}

#[test]
fn members_share_a_topic_and_hand_over_on_ctrl_c() {
    let shell = Shell::with_broker(&[]);
    shell.ok("topics create orders -p 2");
    let [leaver, stayer] = [(); 2].map(|()| shell.spawn("consume orders --group billing"));
    eventually("both members have a partition", || {
        let members = shell.run("groups --describe --group billing --members").text();
        (members.lines().filter(|row| row.ends_with(" 1")).count() == 2).then_some(())
    });
    shell.fill("orders -p 0", 0..1);
    shell.fill("orders -p 1", 1..2);
    assert_ne!(leaver.next_line(), stayer.next_line());
    eventually("both records are committed", || {
        let group = &shell.json("groups --describe --group billing")["groups"][0];
        (0..2).all(|index| group["partitions"][index]["lag"] == 0).then_some(())
    });

    assert_eq!(leaver.interrupt().ok(), "");
    shell.fill("orders -p 0", 2..3);
    shell.fill("orders -p 1", 2..3);
    assert_eq!(stayer.next_line() + &stayer.next_line(), "2\n2\n");
    assert_eq!(stayer.interrupt().ok(), "");
}
