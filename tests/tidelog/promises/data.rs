//! The directories under `tests/data` were written by earlier releases, and must open whole.
//!
//! `cargo xtask keep-data NAME` adds two: one from [`make`], and the same with its metadata in a snapshot. None is
//! ever changed.

use std::fs;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, DescribeClientQuotasRequest};
use serde_json::json;
use tidelog_wire::batch::Sequenced;
use tidelog_wire::compression::Codec;

use super::in_root;
use crate::cli::replays::fields;
use crate::cli::shell::{Shell, lines};
use crate::lag::await_saved_history;
use crate::support::batches::{headers_in, keyed, plain, producer, sequenced, values_in};
use crate::support::files::{contents, copy};
use crate::support::requests::{self, text};
use crate::support::transactor::Transactor;
use crate::support::{Broker, eventually};

/// Names the directory to add.
const KEEP: &str = "XTASK_KEEP_DATA";

/// Nothing that can be told not to expire does.
const SETTINGS: &[&str] = &[
    "log.retention.ms=-1",
    "offsets.retention.minutes=2000000000",
    "group.history.retention.ms=9000000000000",
    "offsets.topic.num.partitions=2",
    "transaction.state.log.num.partitions=2",
    "log.cleaner.backoff.ms=20",
    "lag.window.ms=600",
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users=User:ANONYMOUS",
    "http.allow.anonymous=true",
];

const LOGIN: &str = r#"security.protocol=SASL_PLAINTEXT
sasl.mechanism=SCRAM-SHA-512
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username="ada" password="high water";"#;

pub fn kept() -> Vec<PathBuf> {
    let mut all = Vec::from_iter(fs::read_dir(in_root("tests/data")).unwrap().map(|it| it.unwrap().path()));
    all.sort();
    all
}

/// On a copy.
pub fn prepare_on(directory: &Path) -> Broker {
    let broker = Broker::prepare(SETTINGS);
    copy(directory, &broker.data_dir());
    broker
}

pub fn start_on(directory: &Path) -> Broker {
    let mut broker = prepare_on(directory);
    broker.restart();
    broker
}

/// Leaves a killed broker, whose last writes are in its journal.
fn make() -> Broker {
    let mut broker = Broker::start(SETTINGS);
    let (shell, mut client) = (Shell::aimed_at(broker.address()), broker.client());
    for (first, codec) in (0..).step_by(100).zip(Codec::ALL) {
        shell.fill(&format!("compressed --compression {}", codec.name()), first..first + 100);
    }
    shell.ok(
        "topics create compacted -c cleanup.policy=compact -c segment.ms=1 -c min.cleanable.dirty.ratio=0",
    );
    shell.ok("config topic compacted delete.retention.ms=9000000000000");
    let compacted = client.topic("compacted");
    for value in [Some("1"), None] {
        client.produce(&compacted, 0, &keyed(Codec::None, Sequenced::NONE, &[("gone", value)])).unwrap();
    }
    for pair in ["a=1", "b=1", "a=2", "c=1", "d=1"] {
        shell.pipe(pair, "produce compacted -k =").ok();
    }
    eventually("the log is compacted", || {
        (!shell.ok("consume compacted --until end -k =").contains("a=1")).then_some(())
    });

    // Large enough for an entry in its index.
    let indexed = client.create_topic("indexed", 1, &[]);
    for letter in ["a", "b", "c"] {
        client.produce(&indexed, 0, &plain(&[&letter.repeat(17_000)])).unwrap();
    }

    shell.ok("topics create deleted");
    shell.ok("topics delete deleted");
    shell.ok("topics create orders -p 1 -c max.message.bytes=5000");
    shell.ok("topics add-partitions orders -p 2");
    shell.fill("orders -p 0 --timestamp 2026-01-05T10:00Z", 0..10);
    shell.fill("orders -p 0 --timestamp 2026-01-05T11:00Z", 10..20);
    shell.ok("topics trim orders --before 2 -p 0");
    shell.ok("consume orders --group billing -n 3");
    shell.ok("replay billing --topic orders:0 --to-offset 15 --execute");
    shell.ok("replay resting --create --topic orders --to-earliest --execute");
    shell.ok("pause resting");
    shell.ok("config group billing retention.hold.bytes=4096");
    shell.ok("config broker default message.max.bytes=6000");
    shell.ok("config broker 1 log.retention.bytes=8000000");
    shell.ok("alerts add behind --group billing --lag 1 --webhook http://127.0.0.1:1/");
    shell.pipe("high water", "users set ada").ok();
    shell.ok("acls add --allow-principal ada --operation Read --operation Write --topic orders");
    shell.ok("acls remove --allow-principal ada --operation Write --topic orders");
    assert_eq!(
        client.ask(&requests::set_quota("greedy", "producer_byte_rate", Some(7000.0))).entries[0].error_code,
        0
    );

    client.find_coordinator("modern");
    let join =
        ConsumerGroupHeartbeatRequest::default().with_group_id(text("modern")).with_member_id(text("one"));
    let join =
        join.with_subscribed_topic_names(Some(vec![text("orders")])).with_topic_partitions(Some(vec![]));
    assert_eq!(client.ask(&join.with_rebalance_timeout_ms(1000)).error_code, 0);

    let transfers = client.create_topic("transfers", 1, &[]);
    let mut who = Transactor::start(&mut client, "pipeline", 600_000);
    who.write(&mut client, &transfers, &["aborted"]).unwrap();
    who.end(&mut client, false).unwrap();
    who.write(&mut client, &transfers, &["committed"]).unwrap();
    client.find_coordinator("piped");
    client.ask(&who.commit_request("piped", &transfers, 3));
    who.end(&mut client, true).unwrap();
    who.write(&mut client, &transfers, &["open"]).unwrap();
    eventually("the skip is entered", || shell.json("skips")["skips"].get(0).cloned());
    eventually("the alert fires", || firing_since(&shell));
    await_saved_history(&broker);

    broker.stop();
    broker.restart();
    let mut client = broker.client();
    let late = client.create_topic("late", 1, &[]);
    client.produce(&late, 0, &sequenced(producer(900, 0, 0), &["0", "1"])).unwrap();
    client.find_coordinator("late");
    client.commit(&requests::commit("late", &late, 0, 1)).unwrap();
    kill_and_trim(broker)
}

/// Leaves a killed broker on a copy, which starts from a snapshot of its metadata and not from the first entry.
fn with_snapshot(directory: &Path) -> Broker {
    let broker = start_on(directory);
    let (mut client, mut rates) = (broker.client(), [Some(1.0), None].into_iter().cycle());
    let has_snapshot = || {
        let stored = fs::read(broker.data_dir().join("metadata.redb")).unwrap();
        stored.windows(8).any(|key| key == b"snapshot")
    };
    while !has_snapshot() {
        for rate in rates.by_ref().take(100) {
            let reply = client.ask(&requests::set_quota("fickle", "producer_byte_rate", rate));
            assert_eq!(reply.entries[0].error_code, 0);
        }
    }
    kill_and_trim(broker)
}

fn kill_and_trim(mut broker: Broker) -> Broker {
    broker.kill();
    // Neither holds data. The reserve is large.
    ["reserve", "lock"].iter().for_each(|name| _ = fs::remove_file(broker.data_dir().join(name)));
    broker
}

fn firing_since(shell: &Shell) -> Option<Timestamp> {
    let alerts = shell.json("alerts list");
    let notice = alerts["firing"].as_array()?.iter().find(|notice| notice["alert"] == "behind")?;
    notice["since"].as_str()?.parse().ok()
}

fn check(directory: &Path) {
    // A broker drops what is older than a week.
    let lag = tidelog_lag::Archive::decode(&fs::read(directory.join("lag.history")).unwrap()).unwrap();
    assert!(!lag.history("billing").points.is_empty());

    let (opened, mut broker) = (Timestamp::now(), start_on(directory));
    let shell = Shell::aimed_at(broker.address());
    let read = |line: &str| shell.ok(&format!("consume {line} --until end"));
    assert_eq!(shell.ok("topics list"), "compacted\ncompressed\nindexed\nlate\norders\ntransfers\n");
    assert_eq!(
        [read("compressed"), read("orders"), read("late")],
        [lines(0..500), lines(2..20), lines(0..2)]
    );
    assert_eq!(read("orders --from 2026-01-05T10:30Z"), lines(10..20));
    assert_eq!(read("compacted -k ="), "gone=\nb=1\na=2\nc=1\nd=1\n");
    assert!(shell.json("consume compacted -n 1")["value"].is_null(), "it is a tombstone");
    let mut client = broker.client();
    let compressed = client.topic("compressed");
    let batches = headers_in(&client.read_log(&compressed, 0));
    assert!(Codec::ALL.iter().all(|codec| batches.iter().any(|batch| batch.codec == *codec)));

    let indexed = client.topic("indexed");
    assert_eq!(values_in(&client.fetch(&indexed, 0, 2).records.unwrap()), ["c".repeat(17_000)]);

    let committed = shell
        .run_with_file("consume transfers --until end --command-config", "isolation.level=read_committed");
    assert_eq!([committed.ok(), read("transfers")], ["committed\n", "aborted\ncommitted\nopen\n"]);
    for (group, topic, offset) in [("billing", "orders", 15), ("piped", "transfers", 3), ("late", "late", 1)]
    {
        let topic = client.topic(topic);
        assert_eq!(eventually("the group is loaded", || client.committed(group, &topic, 0).ok()), offset);
    }
    assert!(shell.ok("groups --list --type consumer").contains("modern"));
    let events = fields(&shell.json("history billing")["events"], &["kind"]);
    assert_eq!(events, json!([["replay"]]));
    assert_eq!(shell.json("replay billing --undo")["partitions"][0]["to"], 5);
    let skips = fields(&shell.json("skips")["skips"], &["group", "first", "last", "cause"]);
    assert_eq!(skips, json!([["billing", 5, 14, "reset"]]));
    assert_eq!(shell.json("lag resting")["groups"][0]["status"], "paused");
    for (line, value) in [
        ("config topic orders", "5000"),
        ("config topic late", "6000"),
        ("config topic late", "8000000"),
        ("config group billing", "4096"),
        ("alerts list", "behind"),
        ("acls list", "User:ada"),
    ] {
        assert!(shell.ok(line).contains(value), "{line}");
    }
    assert!(!shell.ok("acls list").to_lowercase().contains("write"));
    let since = eventually("the alert fires", || firing_since(&shell));
    assert!(!(opened..=Timestamp::now()).contains(&since), "it is a new incident");
    let quotas = client.ask(&DescribeClientQuotasRequest::default()).entries.unwrap();
    assert_eq!(quotas[0].values[0].value, 7000.0);

    // It can be written to, and the transaction that was left open can be ended.
    Transactor::start(&mut client, "pipeline", 600_000);
    shell.fill("orders -p 0", 20..21);
    broker.stop();
    shell.ok(&format!("inspect check --data-dir {}", broker.data_dir().display()));
    broker.arguments.extend(["--listen".into(), "SASL_PLAINTEXT://127.0.0.1:0".into()]);
    broker.restart();
    let as_ada =
        Shell::aimed_at(broker.address()).run_with_file("consume orders --until end --command-config", LOGIN);
    assert_eq!(as_ada.ok(), lines(2..21));
}

#[test]
fn a_directory_that_is_written_now_opens_whole() {
    let broker = make();
    check(&broker.data_dir());
    if let Ok(name) = std::env::var(KEEP) {
        let snapshot = with_snapshot(&broker.data_dir());
        check(&snapshot.data_dir());
        copy(&broker.data_dir(), &in_root("tests/data").join(&name));
        copy(&snapshot.data_dir(), &in_root("tests/data").join(name + "-snapshot"));
    }
}

#[test]
fn the_directories_of_earlier_releases_open_whole() {
    assert!(!kept().is_empty());
    kept().iter().for_each(|directory| check(directory));
}

#[test]
fn a_directory_in_a_newer_format_is_refused_untouched() {
    let mut broker = Broker::prepare(&[]);
    copy(&kept()[0], &broker.data_dir());
    let identity = broker.data_dir().join("identity");
    fs::write(&identity, fs::read_to_string(&identity).unwrap().replace("format=", "format=9")).unwrap();
    let before = contents(&broker.data_dir());
    broker.spawn(broker.command());
    assert_eq!(broker.await_exit().code(), Some(1));
    assert!(broker.log().contains("run the newer Tidelog"), "{}", broker.log());
    assert!(contents(&broker.data_dir()) == before);
}
