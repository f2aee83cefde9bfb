//! Starting, failing to start, and stopping.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use super::member::{Member, await_state};
use super::{assert_mentions, crash, start};
use crate::support::batches::{plain, values_in};
use crate::support::{Broker, requests, tidelog};

/// Runs a broker that must not start, and gives what it said.
#[track_caller]
pub fn refusal(mut broker: Broker, command: Command) -> String {
    broker.spawn(command);
    assert!(!broker.await_ready(), "it started");
    assert_eq!(broker.await_exit().code(), Some(1));
    assert_mentions(&broker.log(), &["error:", "help:"]);
    broker.log()
}

#[track_caller]
fn refusal_of(listen: &str, http: &str, data_dir: &Path, more: &[&str]) -> String {
    let mut command = tidelog();
    command.args(["serve", "--listen", listen, "--http", http, "--data-dir"]).arg(data_dir).args(more);
    refusal(Broker::prepare(&[]), command)
}

#[track_caller]
fn refusal_in(data_dir: &Path, more: &[&str]) -> String {
    let said = refusal_of("127.0.0.1:0", "127.0.0.1:0", data_dir, more);
    assert_mentions(&said, &[data_dir.to_str().unwrap()]);
    said
}

#[test]
fn a_broker_that_says_it_is_ready_is_healthy_and_ready() {
    let broker = Broker::start(&[]);
    assert_eq!(["/healthz", "/readyz", "/nothing"].map(|route| broker.get(route)), [200, 200, 404]);
}

#[test]
fn sigterm_and_sigint_stop_it_cleanly_with_requests_parked() {
    for signal in [Signal::TERM, Signal::INT] {
        let (mut broker, mut client, topic) = start(&[], &[]);
        let (mut member, mut newcomer) = (Member::new(&broker).found_group(), Member::new(&broker));
        newcomer.start_join();
        await_state(&mut client, "PreparingRebalance");
        member.client.send(12, &requests::fetch(&topic, &[(1, 0)]).with_max_wait_ms(i32::MAX));
        client.offer(&requests::produce(&topic, 0, &plain(&["last"])).with_acks(1));

        broker.signal(signal);
        assert!(broker.await_exit().success());
        assert_eq!(values_in(&crash(&mut broker).read_log(&topic, 0)), ["last"]);
        assert!(!broker.log().contains("ERROR") && !broker.log().contains("panicked"));
    }
}

#[test]
fn a_taken_port_is_named_with_the_flag_that_changes_it() {
    let (holder, home) = (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
    let taken = holder.local_addr().unwrap().to_string();
    assert_mentions(&refusal_of(&taken, "127.0.0.1:0", home.path(), &[]), &[&taken, "in use", "--listen"]);
    assert_mentions(&refusal_of("127.0.0.1:0", &taken, home.path(), &[]), &[&taken, "in use", "--http"]);
}

#[test]
fn a_locked_data_directory_names_its_holder_which_goes_on() {
    let (broker, mut client, topic) = start(&[], &[]);
    assert_mentions(
        &refusal_in(&broker.data_dir(), &[]),
        &[&format!("process {}", broker.pid()), "--data-dir"],
    );
    assert_eq!(client.produce(&topic, 0, &plain(&["v"])), Ok(0));
}

/// Permissions would not stop root, whom tests often run as.
#[test]
fn a_data_directory_that_cannot_be_made_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert_mentions(&refusal_in(&file.path().join("data"), &[]), &["Not a directory", "--data-dir"]);
}

#[test]
fn the_data_directory_of_kafka_or_of_a_monitor_is_left_alone() {
    for (file, owner) in [("meta.properties", "Apache Kafka"), ("format", "tidelog monitor")] {
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join(file), "1\n").unwrap();
        assert_mentions(&refusal_in(home.path(), &[]), &[owner]);
        assert_eq!(fs::read_dir(home.path()).unwrap().count(), 1);
    }
}

#[test]
fn a_data_directory_of_another_node_or_without_its_metadata_is_refused_and_keeps_its_records() {
    let (mut broker, mut client, topic) = start(&[], &[]);
    client.produce(&topic, 0, &plain(&["kept"])).unwrap();
    broker.stop();
    assert_mentions(&refusal_in(&broker.data_dir(), &["--node-id", "2"]), &["--node-id 1"]);

    let metadata = broker.data_dir().join("metadata.redb");
    let backup = fs::read(&metadata).unwrap();
    for contents in [&[][..], &[7; 5000]] {
        fs::write(&metadata, contents).unwrap();
        assert_mentions(&refusal(Broker::prepare(&[]), broker.command()), &["backup"]);
    }
    fs::write(&metadata, backup).unwrap();
    assert_eq!(values_in(&crash(&mut broker).read_log(&topic, 0)), ["kept"]);
}

#[test]
fn metadata_that_is_older_than_the_logs_is_refused_and_deletes_nothing() {
    let (mut broker, mut client, deleted) = start(&[], &[]);
    client.produce(&deleted, 0, &plain(&["gone"])).unwrap();
    client.delete_topic(&deleted);
    broker.kill();
    let metadata = broker.data_dir().join("metadata.redb");
    let older = fs::read(&metadata).unwrap();
    let mut client = crash(&mut broker);
    let topic = client.create_topic("later", 1, &[]);
    client.produce(&topic, 0, &plain(&["kept"])).unwrap();
    broker.stop();

    let current = fs::read(&metadata).unwrap();
    fs::write(&metadata, older).unwrap();
    assert_mentions(&refusal(Broker::prepare(&[]), broker.command()), &["commits, and once had"]);
    fs::remove_file(metadata.with_extension("commits")).unwrap();
    assert_mentions(&refusal(Broker::prepare(&[]), broker.command()), &["is newer than the metadata"]);
    fs::write(&metadata, current).unwrap();
    assert_eq!(values_in(&crash(&mut broker).read_log(&topic, 0)), ["kept"]);
}

#[test]
fn settings_that_contradict_each_other_are_refused_at_start() {
    let broker =
        Broker::prepare(&["log.cleaner.min.compaction.lag.ms=9", "log.cleaner.max.compaction.lag.ms=8"]);
    let command = broker.command();
    assert_mentions(&refusal(broker, command), &["must not be above max.compaction.lag.ms"]);
}

#[test]
fn without_the_calls_that_only_linux_has_a_large_log_is_served_and_outlives_a_kill() {
    let (mut broker, mut client, topic) = super::start(&["io.portable=true"], &[]);
    let values: Vec<_> = (0..12).map(|number: u8| number.to_string().repeat(300_000)).collect();
    values.iter().for_each(|value| _ = client.produce(&topic, 0, &plain(&[value])).unwrap());
    assert!(values_in(&client.read_log(&topic, 0)) == values);
    broker.restart();
    assert!(values_in(&broker.client().read_log(&topic, 0)) == values);
}

#[test]
fn the_variables_of_apaches_image_count_only_in_a_container() {
    for (flags, partitions) in [(&[][..], 1), (&["--container"], 3)] {
        let mut broker = Broker::prepare(&[]);
        let mut command = broker.command();
        command.args(flags).env("KAFKA_NUM_PARTITIONS", "3").env("KAFKA_HEAP_OPTS", "-Xmx1G");
        broker.spawn(command);
        assert!(broker.await_ready());
        let shell = crate::cli::shell::Shell::aimed_at(broker.address());
        assert_eq!(shell.json("topics create orders")["partitions"], partitions);
        assert_eq!(broker.log().contains("KAFKA_HEAP_OPTS"), partitions == 3);
    }
}
