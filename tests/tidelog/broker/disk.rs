//! A disk that is nearly full, damage that nobody has read yet, and too few file handles.

use serde_json::json;
use tidelog_wire::ErrorCode;

use super::member::GROUP;
use super::{assert_mentions, start};
use crate::cli::shell::Shell;
use crate::support::batches::{plain, values_in};
use crate::support::eventually;
use crate::support::files::{flip, segments};
use crate::support::requests::{self, BROKER_RESOURCE};
use crate::support::wire::outcome;

#[test]
fn on_a_full_disk_holds_give_way_and_writes_are_refused_while_all_else_goes_on() {
    let holds = ["group.retention.hold.bytes=1000000000"];
    let (broker, mut client, topic) = start(&holds, &["segment.bytes=1048576", "retention.bytes=1"]);
    let other = client.create_topic("other", 1, &[]);
    client.find_coordinator(GROUP);
    client.commit(&requests::commit(GROUP, &topic, 0, 0)).unwrap();
    for _ in 0..3 {
        client.produce(&topic, 0, &plain(&[&"x".repeat(600_000)])).unwrap();
    }
    let floor = |bytes| requests::alter_setting(BROKER_RESOURCE, "1", "log.disk.min.free.bytes", bytes);
    assert_eq!(outcome(client.ask(&floor(Some("9000000000000000000"))).responses[0].error_code), Ok(()));

    eventually("the hold has given way", || (client.bounds(&topic, 0) == (2, 3)).then_some(()));
    let refused = client.offer(&requests::produce(&topic, 1, &plain(&["no room"])));
    assert_eq!(outcome(refused.error_code), Err(ErrorCode::KafkaStorageError));
    assert_mentions(&refused.error_message.unwrap(), &["disk is nearly full"]);
    assert_mentions(&broker.log(), &["retention holds give way", "log.disk.min.free.bytes"]);
    assert_mentions(&broker.site().text("/metrics"), &["tidelog_disk_refuses_writes{node=\"1\"} 1"]);
    let skip = eventually("the loss is in the ledger", || {
        Shell::aimed_at(broker.address()).json("skips")["skips"].get(0).cloned()
    });
    assert_eq!(json!([skip["first"], skip["last"], skip["cause"]]), json!([0, 1, "retention"]));

    assert_eq!(values_in(&client.read_log(&topic, 0)).len(), 1);
    assert_eq!(client.commit(&requests::commit(GROUP, &topic, 0, 3)), Ok(()));
    client.delete_topic(&other);
    client.ask(&floor(None));
    assert_eq!(eventually("writes are taken", || client.produce(&topic, 1, &plain(&["room"])).ok()), 0);
}

#[test]
fn the_scrub_names_damage_that_nobody_has_read_until_its_records_are_given_up() {
    let (broker, mut client, topic) = start(&["log.scrub.interval.ms=20"], &[]);
    for value in ["first", "second"] {
        client.produce(&topic, 0, &plain(&[value])).unwrap();
    }
    let file = segments(&broker, &topic).remove(0);
    flip(&file, 70);
    let shows = |count: u8| {
        let line = format!("tidelog_damaged_segments{{node=\"1\"}} {count}");
        eventually(&line, || broker.site().text("/metrics").contains(&line).then_some(()))
    };
    shows(1);
    assert_mentions(&broker.log(), &[file.to_str().unwrap(), "(offset 0)", "inspect cut"]);
    client.ask(&requests::delete_records(&topic, 0, 2));
    shows(0);
}

#[test]
#[cfg(target_os = "linux")]
fn a_broker_that_runs_out_of_file_handles_closes_files_and_goes_on() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let (broker, mut client, _) = start(&[], &[]);
    let topic = client.create_topic("wide", 100, &[]);
    let (pid, few) = (Pid::from_raw(broker.pid() as i32), Some(64));
    prlimit(pid, Resource::Nofile, Rlimit { current: few, maximum: few }).unwrap();

    for partition in 0..100 {
        assert_eq!(client.produce(&topic, partition, &plain(&["kept"])), Ok(0));
    }
    let mut crowd: Vec<_> = (0..100).map(|_| broker.client()).collect();
    eventually("the handles run out", || broker.log().contains("cannot accept a connection").then_some(()));
    crowd.clear();
    let mut late = broker.client();
    for partition in 0..100 {
        eventually("the partition is served", || outcome(late.fetch(&topic, partition, 0).error_code).ok());
        assert_eq!(values_in(&late.read_log(&topic, partition)), ["kept"]);
    }
}
