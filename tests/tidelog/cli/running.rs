//! `replay`, `pause` and `resume`, on groups that have members.

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{HeartbeatRequest, JoinGroupRequest, SyncGroupRequest};
use serde_json::json;

use super::groups::lagging_group;
use super::replays::fields;
use super::resets::{commit_on, committed};
use super::shell::{Running, Shell};
use crate::support::eventually;
use crate::support::requests::text;
use crate::support::wire::Client;

/// A member of `billing` has read and committed all 1,000 records.
fn running_group() -> (Shell, Running) {
    let shell = lagging_group();
    let consumer = shell.spawn("consume orders --group billing");
    consumer.expect_lines(950..1000);
    await_commit(&shell, 1000);
    (shell, consumer)
}

fn await_commit(shell: &Shell, offset: u32) {
    eventually("the group commits", || (committed(shell) == offset).then_some(()));
}

#[test]
fn a_running_group_is_rewound_and_the_undo_stops_the_rereading() {
    let (shell, consumer) = running_group();
    let ran = shell.run("replay billing --to-offset 990 --execute");
    ran.exits(
        0,
        &["taking the partitions from 1 member", "the offsets are written", "to undo it: tidelog replay"],
    );
    consumer.expect_lines(990..1000);
    await_commit(&shell, 1000);

    shell.ok("pause billing");
    shell.run("replay billing --to-earliest --execute").exits(0, &["the group is paused"]);
    shell.ok("replay billing --undo --execute");
    shell.fill("orders", 1000..1001);
    shell.ok("resume billing");
    consumer.expect_lines(1000..1001);
}

#[test]
fn a_pause_of_one_topic_leaves_the_others_running() {
    let (shell, orders) = running_group();
    shell.fill("refunds", 0..1);
    let refunds = shell.spawn("consume refunds --group billing");
    refunds.expect_lines(0..1);
    eventually("the group commits", || (commit_on(&shell, "refunds") == 1).then_some(()));

    assert_eq!(
        shell.ok("pause billing --topic orders"),
        "Group 'billing' is paused on orders, and has 2 members.\n"
    );
    shell.fill("orders", 1000..1002);
    shell.fill("refunds", 1..2);
    refunds.expect_lines(1..2);
    assert_eq!(shell.json("history billing")["paused"]["topics"], json!(["orders"]));
    assert_eq!(committed(&shell), 1000);

    assert_eq!(
        shell.json("resume billing --topic orders"),
        json!({"group": "billing", "members": 2, "paused": null})
    );
    orders.expect_lines(1000..1002);
}

#[test]
fn until_pauses_at_the_end_and_reports_the_overrun() {
    let (shell, consumer) = running_group();
    // This consumer commits a fetch at a time, so it runs on to the end of the log.
    let done = shell.json("replay billing --to-offset 980 --until 990 --execute");
    assert_eq!(fields(&done["partitions"], &["to", "until", "overrun"]), json!([[980, 990, 10]]));
    consumer.expect_lines(980..1000);
    let paused = shell.json("history billing")["paused"].take();
    assert_eq!(paused["partitions"], json!([{"topic": "orders", "partition": 0}]));

    shell.fill("orders", 1000..1001);
    shell.ok("resume billing");
    consumer.expect_lines(1000..1001);
}

/// A member of `billing` with the instance id `worker`. It takes `orders:0`, and then acts only when told to.
pub struct Worker {
    client: Client,
    join: JoinGroupRequest,
    generation: i32,
}

impl Worker {
    pub fn start(shell: &Shell, protocol_type: &str) -> Worker {
        const SUBSCRIPTION: &[u8] = b"\0\0\0\0\0\x01\0\x06orders\xff\xff\xff\xff";
        let protocol =
            JoinGroupRequestProtocol::default().with_name(text("range")).with_metadata(SUBSCRIPTION.into());
        let join = JoinGroupRequest::default()
            .with_group_id(text("billing"))
            .with_group_instance_id(Some(text("worker")))
            .with_session_timeout_ms(600_000)
            .with_rebalance_timeout_ms(600_000)
            .with_protocol_type(text(protocol_type))
            .with_protocols(vec![protocol]);
        let mut worker = Worker { client: Client::connect(&shell.address), join, generation: -1 };
        assert!(worker.rejoin());
        worker
    }

    /// Says whether it was given the partition.
    fn rejoin(&mut self) -> bool {
        const ASSIGNMENT: &[u8] = b"\0\0\0\0\0\x01\0\x06orders\0\0\0\x01\0\0\0\0\xff\xff\xff\xff";
        let joined = self.client.ask(&self.join);
        (self.join.member_id, self.generation) = (joined.member_id.clone(), joined.generation_id);
        let share = SyncGroupRequestAssignment::default().with_member_id(joined.member_id.clone());
        let sync = SyncGroupRequest::default()
            .with_group_id(text("billing"))
            .with_group_instance_id(Some(text("worker")))
            .with_member_id(joined.member_id)
            .with_generation_id(joined.generation_id)
            .with_protocol_type(joined.protocol_type)
            .with_protocol_name(joined.protocol_name)
            .with_assignments(vec![share.with_assignment(ASSIGNMENT.into())]);
        let synced = self.client.ask(&sync);
        assert_eq!(synced.error_code, 0);
        synced.assignment == ASSIGNMENT
    }

    fn heartbeat(&mut self) {
        let request =
            HeartbeatRequest::default().with_group_id(text("billing")).with_generation_id(self.generation);
        self.client.ask(&request.with_member_id(self.join.member_id.clone()));
    }
}

#[test]
fn a_member_that_may_have_dropped_its_empty_assignment_is_sent_another() {
    let shell = lagging_group();
    let mut worker = Worker::start(&shell, "consumer");
    let replay = shell.spawn("replay billing --to-offset 5 --execute");
    replay.await_notice("taking the partitions");
    assert!(!worker.rejoin() && !worker.rejoin());
    assert_eq!(committed(&shell), 950);

    worker.heartbeat();
    assert!(worker.rejoin());
    replay.finish().ok();
    assert_eq!(committed(&shell), 5);
}

#[test]
fn a_replay_names_a_hung_member_and_can_be_cancelled() {
    let shell = lagging_group();
    let _member = Worker::start(&shell, "consumer");
    let replay = shell.spawn("replay billing --to-offset 5 --execute");
    replay.await_notice("instance 'worker'");
    shell.run("replay billing --to-offset 6 --execute").exits(1, &["in another replay", "--cancel"]);
    assert_eq!(shell.json("history billing")["replay"]["how"], "--to-offset 5");

    shell.ok("replay billing --cancel");
    replay.finish().exits(1, &["was cancelled"]);
    assert_eq!(committed(&shell), 950);
}

#[test]
fn a_replay_outlives_its_command_and_ends_when_the_hung_member_is_evicted() {
    let shell = lagging_group();
    let _member = Worker::start(&shell, "consumer");
    let replay = shell.spawn("replay billing --to-offset 5 --execute");
    replay.await_notice("--evict=");
    let notices = replay.interrupt().stderr;
    shell.run("replay billing --evict nobody").exits(1, &["has no member 'nobody'"]);
    assert_eq!(committed(&shell), 950);

    let advice = notices.lines().find_map(|line| line.strip_prefix("  if it is hung: ")).unwrap();
    shell.script(advice, &std::env::temp_dir()).finish().ok();
    await_commit(&shell, 5);
}

#[test]
fn one_command_steps_over_a_record_and_evicts_the_member_that_hangs_on_it() {
    let shell = lagging_group();
    let _member = Worker::start(&shell, "consumer");
    shell.run("replay billing --skip orders:0:950 --evict wroker --execute").exits(1, &["has no member"]);
    shell.ok("replay billing --skip orders:0:950 --evict worker --execute");
    assert_eq!(committed(&shell), 951);
}

#[test]
fn a_group_that_is_not_of_consumers_is_refused_with_the_reason() {
    let shell = lagging_group();
    let _member = Worker::start(&shell, "connect");
    shell.run("replay billing --to-earliest").exits(0, &["would be refused", "connect"]);
    shell
        .run("replay billing --to-earliest --execute")
        .exits(1, &["cannot be moved while it runs", "connect"]);
    shell.run("pause billing").exits(1, &["connect"]);
    assert_eq!(committed(&shell), 950);
}
