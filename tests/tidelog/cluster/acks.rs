//! What each level of `acks` is worth. `docs/acks.md` tells these stories.

use rustix::process::Signal;
use tidelog_wire::ErrorCode;

use super::{STEADY, await_in_sync, create, read, write};
use crate::support::batches::plain;
use crate::support::cluster::Cluster;
use crate::support::wire::outcome;
use crate::support::{eventually, requests};

#[test]
fn when_the_leader_dies_acks_0_and_1_lose_a_record_and_all_does_not() {
    // Two voters hold no replica, so that there is a controller while the followers are away.
    let mut cluster = Cluster::start(3, &STEADY);
    cluster.add(4);
    cluster.add(5);
    let topic = create(&cluster, "orders", &[1, 4, 5], &[]);
    assert_eq!(write(&cluster, 1, &topic, "all, copied"), Ok(0));

    // The followers hang, so nothing more reaches their disks.
    cluster.node(4).freeze();
    cluster.node(5).freeze();
    let mut client = cluster.node(1).client();
    let send = |value| requests::produce(&topic, 0, &plain(&[value]));
    client.send(9, &send("0").with_acks(0));
    let at_acks_1 = client.offer(&send("1").with_acks(1));
    let at_acks_all = client.offer(&send("all, not copied").with_timeout_ms(200));
    assert_eq!((outcome(at_acks_1.error_code), at_acks_1.base_offset), (Ok(()), 2));
    assert_eq!(outcome(at_acks_all.error_code), Err(ErrorCode::RequestTimedOut));
    assert_eq!(read(&cluster, 1, &topic), ["all, copied"], "consumers see only what cannot be lost");

    cluster.node(1).kill();
    super::await_state(&cluster, 2, &topic, |state| state.leader_id.0 == 4);
    cluster.restart(&[4, 5]);
    let leader = await_in_sync(&cluster, 2, &topic, &[4, 5]);
    assert_eq!(write(&cluster, leader, &topic, "all, later"), Ok(1));

    // The old leader comes back, gives up what only it had, and leads again.
    cluster.restart(&[1]);
    await_in_sync(&cluster, 2, &topic, &[1, 4, 5]);
    super::failover::elect(&cluster, 1, &topic, 0).unwrap();
    assert_eq!(read(&cluster, 1, &topic), ["all, copied", "all, later"]);
    assert!(cluster.node(1).log().contains("orders-0: dropped offsets 1 to 3"));
}

#[test]
fn below_the_in_sync_minimum_all_is_refused_and_1_is_accepted_but_stays_unread() {
    let mut cluster = Cluster::start(3, &STEADY);
    cluster.add(4);
    let topic = create(&cluster, "orders", &[1, 2, 4], &[]);
    assert_eq!(write(&cluster, 1, &topic, "before"), Ok(0));
    cluster.node(2).signal(Signal::KILL);
    cluster.node(4).signal(Signal::KILL);
    await_in_sync(&cluster, 1, &topic, &[1]);

    assert_eq!(write(&cluster, 1, &topic, "refused"), Err(ErrorCode::NotEnoughReplicas));
    let mut client = cluster.node(1).client();
    let accepted = client.offer(&requests::produce(&topic, 0, &plain(&["waiting"])).with_acks(1));
    assert_eq!((outcome(accepted.error_code), accepted.base_offset), (Ok(()), 1));
    assert_eq!(read(&cluster, 1, &topic), ["before"]);

    cluster.restart(&[2]);
    eventually("a second copy commits it", || {
        (read(&cluster, 1, &topic) == ["before", "waiting"]).then_some(())
    });
}
