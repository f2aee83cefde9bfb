//! `tidelog cluster`, against several real nodes.

use serde_json::{Value, json};

use super::shell::{Shell, lines};
use crate::support::cluster::Cluster;
use crate::support::eventually;

/// A busy machine must not get a node fenced, and only the commands may move leaders.
const CALM: [&str; 2] = ["broker.session.timeout.ms=10000", "auto.leader.rebalance.enable=false"];
const RECORDS_EACH: u32 = 20;

fn start(voters: i32) -> (Cluster, Shell) {
    let cluster = Cluster::start(voters, &CALM);
    let shell = Shell::aimed_at(cluster.bootstrap());
    await_brokers(&shell, "state", &vec!["up"; voters as usize]);
    (cluster, shell)
}

/// Every partition gets records, so that every move has something to copy.
fn create(shell: &Shell, topic: &str, partitions: u32, replicas: u32) {
    shell.ok(&format!("topics create {topic} -p {partitions} -r {replicas}"));
    for index in 0..partitions {
        shell.fill(&format!("{topic} -p {index}"), index * RECORDS_EACH..(index + 1) * RECORDS_EACH);
    }
}

#[track_caller]
fn assert_intact(shell: &Shell, topic: &str, partitions: u32) {
    let mut read =
        Vec::from_iter(shell.ok(&format!("consume {topic} --until end")).lines().map(|it| format!("{it}\n")));
    read.sort_by_key(|line| line.trim().parse::<u32>().unwrap());
    assert_eq!(read.concat(), lines(0..partitions * RECORDS_EACH));
}

fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

/// Nodes hear of a change one after another, so what `status` shows is waited for.
#[track_caller]
fn await_status(shell: &Shell, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    eventually(what, || Some(shell.json("cluster status")).filter(&holds))
}

#[track_caller]
fn await_brokers<T: Clone + Into<Value>>(shell: &Shell, field: &str, values: &[T]) -> Value {
    let values = Value::from(values);
    await_status(shell, &format!("{field} is {values}"), |status| column(&status["brokers"], field) == values)
}

fn is_throttled(shell: &Shell, resource: &str) -> bool {
    let settings = shell.json(&format!("config {resource}"));
    settings["settings"].as_array().unwrap().iter().any(|it| {
        it["key"].as_str().unwrap().contains("throttled")
            && it["value"].as_str().is_some_and(|it| !it.is_empty())
    })
}

#[test]
fn a_new_broker_gets_its_share_of_replicas_and_leaders() {
    let (mut cluster, shell) = start(3);
    create(&shell, "orders", 8, 3);
    cluster.add(4);
    await_brokers(&shell, "replicas", &[8, 8, 8, 0]);

    assert!(shell.ok("cluster rebalance --dry-run").contains("6 new replicas"));
    assert_eq!(column(&shell.json("cluster status")["brokers"], "replicas"), json!([8, 8, 8, 0]));

    assert!(shell.ok("cluster rebalance --throttle 10M").ends_with("Balanced\n"));
    await_brokers(&shell, "replicas", &[6, 6, 6, 6]);
    await_brokers(&shell, "leaders", &[2, 2, 2, 2]);
    assert!(!is_throttled(&shell, "broker 1") && !is_throttled(&shell, "topic orders"));
    assert_eq!(shell.json("cluster rebalance")["moves"], json!([]));
    assert_intact(&shell, "orders", 8);
}

#[test]
fn a_throttled_drain_can_be_cancelled_interrupted_and_resumed_and_the_broker_removed() {
    let (mut cluster, shell) = start(3);
    create(&shell, "orders", 12, 1);
    shell.run("cluster remove 3").exits(1, &["still has 4 replicas", "cluster drain 3"]);

    // The first partition goes at once, and the others then wait for as long as it should have taken.
    let begun = shell.json("cluster drain 3 --throttle 1 --no-wait");
    assert_eq!(begun["finished"], false);
    assert_eq!(column(&begun["moves"], "from"), json!([[3], [3], [3], [3]]));
    assert!(["topic", "partition", "to", "bytes"].iter().all(|field| begun["moves"][0].get(field).is_some()));
    let status = await_brokers(&shell, "state", &["up", "up", "draining"]);
    assert_eq!((&status["problems"][0]["problem"], &status["healthy"]), (&json!("moving"), &json!(true)));
    assert!(is_throttled(&shell, "broker 3") && is_throttled(&shell, "topic orders"));
    let cancelled = &shell.json("cluster drain 3 --cancel")["cancelled"][0];
    assert!(cancelled["topic"] == "orders" && cancelled["partition"].is_u64(), "{cancelled}");
    assert_eq!(await_brokers(&shell, "state", &["up", "up", "up"])["problems"], json!([]));
    assert!(!is_throttled(&shell, "broker 3"));

    let draining = shell.spawn("cluster drain 3 --throttle 1");
    assert!(draining.next_line().starts_with("Moving"));
    draining.interrupt();
    let resumed = shell.ok("cluster drain 3 --throttle 10M");
    assert!(resumed.starts_with("Still moving") && resumed.contains("Broker 3 is drained"), "{resumed}");
    assert!(!is_throttled(&shell, "broker 3"));

    shell.ok("topics create later -p 2 -r 2");
    await_brokers(&shell, "replicas", &[8, 8, 0]);
    shell.run("cluster remove 3").exits(1, &["still running"]);
    cluster.node(3).stop();
    await_brokers(&shell, "state", &["up", "up", "down"]);
    assert_eq!(shell.json("cluster remove 3")["removed"], 3);
    await_brokers(&shell, "id", &[1, 2]);
    await_status(&shell, "node 3 has no vote", |status| status["voters"] == json!([1, 2]));
    assert_intact(&shell, "orders", 12);
}

#[test]
fn status_shows_what_a_dead_node_costs_and_a_drain_mends_it() {
    let (mut cluster, shell) = start(3);
    create(&shell, "safe", 1, 3);
    shell.ok("topics create strict -p 1 -r 3 -c min.insync.replicas=3");
    shell.ok("topics create single -p 3 -r 1");
    eventually("all is well", || shell.ok("cluster status").contains("Healthy: 5 partitions").then_some(()));

    cluster.node(3).kill();
    let status = await_brokers(&shell, "state", &["up", "up", "down"]);
    assert_eq!(
        column(&status["problems"], "problem"),
        json!(["offline", "below_min_in_sync", "under_replicated"])
    );
    assert_eq!(column(&status["problems"], "topic"), json!(["single", "strict", "safe"]));
    assert_eq!(column(&status["problems"], "waiting_for"), json!([[3], [3], [3]]));
    assert_eq!((&status["healthy"], &status["brokers"][2]["bytes"]), (&json!(false), &Value::Null));
    let text = shell.ok("cluster status");
    assert!(text.contains("1 partition offline") && text.contains("help: start broker 3"), "{text}");

    shell.run("cluster drain 3").exits(1, &["'safe' has 3 replicas, and 2 brokers would be left"]);
    cluster.add(4);
    await_brokers(&shell, "state", &["up", "up", "down", "up"]);
    shell.run("cluster drain 3").exits(1, &["keeps 1 partition with no leader", "single:"]);
    shell.ok("topics delete single");
    shell.ok("cluster drain 3");
    shell.ok("cluster remove 3");
    await_status(&shell, "all is well", |status| status["healthy"] == true);
    assert_intact(&shell, "safe", 1);
}

#[test]
fn a_vote_moves_to_another_node() {
    let (mut cluster, shell) = start(3);
    shell.run("cluster voters add 4").exits(1, &["no node 4", "--peer-listen"]);
    cluster.add(4);
    shell.run("cluster voters add 4").exits(0, &["4 voters survive no more failures than 3"]);
    shell.run("cluster voters add 4").exits(0, &["a voter already"]);

    let controller =
        await_status(&shell, "there is a controller", |it| it["controller"].is_i64())["controller"].clone();
    let rest = Value::from_iter((1..=4).filter(|id| controller != *id));
    assert_eq!(shell.json(&format!("cluster voters remove {controller}"))["voters"], rest);
    await_status(&shell, "another node is the controller", |it| {
        it["voters"] == rest && it["controller"] != controller
    });
    create(&shell, "orders", 1, 4);
    assert_intact(&shell, "orders", 1);
}

#[test]
fn one_node_with_data_grows_into_three() {
    let mut cluster = Cluster::prepare(3, &CALM);
    let mut alone = cluster.nodes[&1].arguments.clone();
    let peers_at = alone.iter().position(|argument| argument == "--peers").unwrap();
    alone.drain(peers_at..peers_at + 2);
    let with_peers = std::mem::replace(&mut cluster.node(1).arguments, alone);
    cluster.restart(&[1]);
    let shell = Shell::aimed_at(cluster.bootstrap());
    create(&shell, "orders", 3, 1);
    create(&shell, "audit", 3, 1);
    shell.ok("consume orders --group billing --until end");

    cluster.node(1).stop();
    cluster.node(1).arguments = with_peers;
    cluster.restart(&[1, 2, 3]);
    await_status(&shell, "the commits have three copies", |status| {
        column(&status["brokers"], "replicas") == json!([9, 3, 3]) && status["voters"] == json!([1, 2, 3])
    });
    shell.ok("cluster rebalance --replication-factor 3 --topic orders");
    await_brokers(&shell, "replicas", &[9, 6, 6]);
    shell.ok("cluster rebalance --replication-factor 3");
    await_brokers(&shell, "leaders", &[3, 3, 3]);

    cluster.node(1).stop();
    let shell = Shell::aimed_at(cluster.bootstrap());
    assert_intact(&shell, "orders", 3);
    assert_intact(&shell, "audit", 3);
    assert_eq!(shell.ok("consume orders --group billing --until end"), "");
}

#[test]
fn mistakes_are_refused_with_a_remedy() {
    let shell = Shell::with_broker(&[]);
    shell.ok("topics create orders");
    shell.run("cluster drain 1").exits(1, &["0 brokers would be left", "start another broker"]);
    assert_eq!(column(&shell.json("cluster status")["brokers"], "state"), json!(["up"]));
    shell.run("cluster drain 7").exits(1, &["no broker 7", "its brokers are 1"]);
    shell.run("cluster remove 7").exits(1, &["no broker 7", "cluster status"]);
    shell.run("cluster voters remove 1").exits(1, &["the only voter"]);
    shell.run("cluster rebalance -r 2").exits(1, &["'orders' cannot have 2 replicas", "start more brokers"]);
    shell.run("cluster rebalance --topic order").exits(1, &["did you mean 'orders'?"]);
    shell.run("cluster rebalance --throttle fast").exits(2, &["such as 500K"]);
    shell.run("cluster rebalance --cancel --dry-run").exits(2, &["cannot be used with"]);
    shell.run("cluster drain one").exits(2, &["a node's id"]);
}
