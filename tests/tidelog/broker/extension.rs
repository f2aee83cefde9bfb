//! Tidelog's own requests, and the settings of groups.

use tidelog_wire::extension::skips::GetSkips;
use tidelog_wire::extension::steering::{StartReplay, Target};
use tidelog_wire::extension::{Call, ExtensionRequest, KEY};
use tidelog_wire::{ErrorCode, Offset, Refusal};
use uuid::Uuid;

use super::admin::settings_of;
use super::member::GROUP;
use super::{assert_mentions, crash, start};
use crate::support::requests;
use crate::support::wire::{Client, framed, outcome};

pub const GROUP_RESOURCE: i8 = 32;

pub fn ask<C: Call>(client: &mut Client, call: &C) -> Result<C::Reply, Refusal> {
    client.ask(&ExtensionRequest::new(call)).outcome::<C>().unwrap()
}

pub fn replay_to(topic: &str, partition: i32, to: i64) -> StartReplay {
    let targets = vec![Target { topic: topic.into(), partition, to: Some(Offset(to)), until: None }];
    StartReplay {
        group: GROUP.into(),
        token: Uuid::new_v4(),
        targets,
        create: true,
        ..StartReplay::default()
    }
}

#[test]
fn a_bad_call_is_refused_with_its_cause_and_changes_nothing() {
    let (_broker, mut client, _) = start(&[], &[]);
    client.find_coordinator(GROUP);
    let mut twice = replay_to("orders", 0, 0);
    twice.targets.push(twice.targets[0].clone());
    for (call, cause) in [
        (replay_to("orders", 3, 0), "no partition orders-3"),
        (replay_to("orders", -1, 0), "no partition orders--1"),
        (replay_to("orders", 0, i64::MAX), "ends at offset 0"),
        (twice, "named twice"),
        (StartReplay { create: false, ..replay_to("orders", 0, 0) }, "no group 'billing'"),
        (StartReplay { group: "x".repeat(40_000), ..replay_to("orders", 0, 0) }, "32767 bytes"),
    ] {
        assert_mentions(&ask(&mut client, &call).unwrap_err().message, &[cause]);
    }
    for (name, arguments, cause) in
        [("GetSkips", "[[[", "GetSkips: "), ("Levitate", "{}", "no call named 'Levitate'")]
    {
        let header = [&KEY.to_be_bytes()[..], &[0, 0, 0, 0, 0, 1, 0, 0, 0, name.len() as u8]].concat();
        client.write(&framed(&[&header, name.as_bytes(), arguments.as_bytes()].concat()));
        assert_mentions(&String::from_utf8_lossy(&client.read_frame().unwrap()), &[cause]);
    }
    assert_eq!(
        ask(&mut client, &GetSkips { group: Some(GROUP.into()) }).unwrap_err().code,
        ErrorCode::GroupIdNotFound
    );
}

#[test]
fn a_groups_settings_are_checked_and_kept_before_it_exists() {
    let (mut broker, mut client, _) = start(&["group.retention.hold.bytes=5"], &[]);
    let mut set = |key, value| {
        let reply =
            client.ask(&requests::alter_setting(GROUP_RESOURCE, GROUP, key, Some(value))).responses.remove(0);
        outcome(reply.error_code).map_err(|_| reply.error_message.unwrap().to_string())
    };
    assert_mentions(&set("start.postion", "earliest").unwrap_err(), &["nearest is start.position"]);
    assert_mentions(&set("start.position", "latest").unwrap_err(), &["first-assignment"]);
    set("start.position", "earliest").unwrap();

    let settings = settings_of(&mut crash(&mut broker), GROUP_RESOURCE, GROUP);
    let [start, hold, added] =
        ["start.position", "retention.hold.bytes", "added.partitions"].map(|key| settings[key].clone());
    assert_eq!([start, hold, added], [("earliest".into(), 8), ("5".into(), 4), ("earliest".into(), 5)]);
}

#[test]
fn a_broker_that_keeps_no_ledger_says_so() {
    let (_broker, mut client, _) = start(&["group.audit.enable=false"], &[]);
    assert_mentions(&ask(&mut client, &GetSkips::default()).unwrap_err().message, &["group.audit.enable"]);
}
