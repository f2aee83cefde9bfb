//! Damage and a full disk on one node of several.

use std::fs;

use tidelog_wire::batch::Sequenced;
use tidelog_wire::compression::Codec;

use super::{STEADY, await_in_sync, create, read, write};
use crate::cli::shell::Shell;
use crate::support::batches::{keyed, values_in};
use crate::support::cluster::Cluster;
use crate::support::eventually;
use crate::support::files::{flip, segments};
use crate::support::requests::{self, BROKER_RESOURCE};

#[test]
fn every_replica_is_mended_from_the_others_though_none_is_whole() {
    let mut cluster = Cluster::start(3, &[&STEADY[..], &["log.scrub.interval.ms=50"]].concat());
    let topic = create(&cluster, "orders", &[1, 2, 3], &[]);
    let value = "x".repeat(40_000);
    (0..3).for_each(|_| _ = write(&cluster, 1, &topic, &value).unwrap());
    let files = [1, 2, 3].map(|id| segments(cluster.node(id), &topic).remove(0));
    let sound = fs::read(&files[0]).unwrap();

    // A record, an epoch and a length.
    let batch_bytes = sound.len() / 3;
    (0..).zip([500, 15, 11]).for_each(|(node, place)| flip(&files[node], node * batch_bytes + place));
    eventually("all are mended", || files.iter().all(|file| fs::read(file).unwrap() == sound).then_some(()));

    cluster.node(1).stop();
    flip(&files[0], 500);
    let cut = format!("inspect cut orders 0 --execute --data-dir {}", cluster.node(1).data_dir().display());
    Shell::aimed_at(cluster.bootstrap()).run(&cut).exits(1, &["has 3 replicas"]);
}

#[test]
fn a_read_that_meets_damage_has_it_mended_from_a_replica_that_has_compacted_more() {
    let mut cluster = Cluster::prepare(3, &[&STEADY[..], &["log.cleaner.backoff.ms=20"]].concat());
    cluster.prepare_node(1, &["--set", "log.cleaner.enable=false"]);
    cluster.restart(&[1, 2, 3]);
    let topic = create(&cluster, "orders", &[1, 2], &["cleanup.policy=compact", "segment.bytes=1048576"]);
    let (mut client, large) = (cluster.node(1).client(), "x".repeat(600_000));
    for (key, value) in [("a", "old"), ("b", "kept"), ("a", "new"), ("c", &large), ("d", &large)] {
        client.produce(&topic, 0, &keyed(Codec::None, Sequenced::NONE, &[(key, Some(value))])).unwrap();
    }
    let is_compacted = |file: &std::path::PathBuf| file.to_str().unwrap().ends_with(".1.log");
    eventually("the follower has compacted", || {
        let files = segments(cluster.node(2), &topic);
        (files.len() == 2 && is_compacted(&files[0])).then_some(())
    });

    cluster.node(1).stop();
    flip(&segments(cluster.node(1), &topic)[0], 67);
    cluster.restart(&[1]);
    await_in_sync(&cluster, 1, &topic, &[1, 2]);
    super::failover::elect(&cluster, 1, &topic, 0).unwrap();
    let mut client = cluster.node(1).client();
    let records =
        eventually("it is mended", || client.fetch(&topic, 0, 0).records.filter(|it| !it.is_empty()));
    assert_eq!(values_in(&records)[..2], ["kept", "new"]);
    assert_eq!(read(&cluster, 1, &topic).len(), 4);
}

#[test]
fn a_node_whose_metadata_is_damaged_fetches_it_and_keeps_its_logs_and_its_vote() {
    let mut cluster = Cluster::start(3, &STEADY);
    let (shared, own) = (create(&cluster, "shared", &[1, 2, 3], &[]), create(&cluster, "own", &[1], &[]));
    [&shared, &own].iter().for_each(|topic| _ = write(&cluster, 1, topic, "precious").unwrap());
    cluster.node(1).kill();
    let file = cluster.node(1).data_dir().join("metadata.redb");
    let bytes = fs::read(&file).unwrap();
    (0..bytes.len())
        .filter(|place| bytes[*place..].starts_with(b"shared"))
        .for_each(|place| flip(&file, place));

    cluster.restart(&[1]);
    assert!(cluster.node(1).log().contains("the metadata is damaged"));
    assert_eq!(read(&cluster, 1, &own), ["precious"]);
    await_in_sync(&cluster, 1, &shared, &[1, 2, 3]);
    cluster.node(2).kill();
    let leader = await_in_sync(&cluster, 1, &shared, &[1, 3]);
    assert_eq!(read(&cluster, leader, &shared), ["precious"]);
}

#[test]
fn a_follower_whose_disk_is_full_steps_out_of_the_way_and_catches_up_later() {
    let mut cluster = Cluster::start(3, &[&STEADY[..], &["replica.lag.time.max.ms=600000"]].concat());
    let topic = create(&cluster, "orders", &[1, 2, 3], &[]);
    let floor = |bytes| requests::alter_setting(BROKER_RESOURCE, "3", "log.disk.min.free.bytes", bytes);
    cluster.node(3).client().ask(&floor(Some("9000000000000000000")));
    eventually("it is full", || cluster.node(3).log().contains("writes are refused").then_some(()));

    assert_eq!(write(&cluster, 1, &topic, "first"), Ok(0));
    await_in_sync(&cluster, 1, &topic, &[1, 2]);
    cluster.node(3).client().ask(&floor(None));
    await_in_sync(&cluster, 1, &topic, &[1, 2, 3]);
}
