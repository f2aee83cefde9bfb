//! `tidelog lag`.

use serde_json::{Value, json};

use super::{HOSTILE, QUICK, await_saved_history, await_status, fields, lagging_group, read_950_of_1000};
use crate::cli::shell::{Shell, rows};
use crate::support::batches::{build, now_ms, plain, record};
use crate::support::cluster::Cluster;
use crate::support::{Broker, eventually, requests};

#[test]
fn a_stopped_group_shows_its_figures_and_fails_the_check() {
    let (_broker, shell) = lagging_group(&[]);
    let group = &shell.json("lag")["groups"][0];
    assert_eq!(
        fields(group, "group state members status lag backlog lost catch_up_seconds"),
        json!(["billing", "Empty", 0, "stopped", 50, 50, 0, null])
    );
    assert_eq!(
        fields(&group["partitions"][0], "topic partition status start committed end lag backlog lost"),
        json!(["orders", 0, "stopped", 0, 950, 1000, 50, 50, 0])
    );
    assert!((604_000.0..=604_800.0).contains(&group["loss_in_seconds"].as_f64().unwrap()));
    let row = &rows(&shell.ok("lag"))[0];
    assert!(
        row.starts_with("billing stopped 50 ") && row.contains("█ 0 has no members, and 50 records"),
        "{row}"
    );
    assert!(shell.ok("lag billing").contains("Backlog      50 records, "));

    shell.run("lag --check").exits(1, &["'billing' is stopped: has no members"]);
    shell.ok("consume orders --group billing -n 50");
    shell.ok("lag --check");
    shell.run("lag biling").exits(1, &["does not exist", "did you mean 'billing'?"]);
}

#[test]
fn deleted_records_are_lost_and_not_backlog() {
    let (broker, shell) = lagging_group(&[]);
    shell.ok("topics trim orders --before 980");
    let group = &shell.json("lag billing")["groups"][0];
    assert_eq!(fields(group, "status lag backlog lost"), json!(["losing_data", 50, 20, 30]));
    let skip = &broker.site().json("/api/v1/skips?group=billing")["skips"][0];
    assert_eq!(fields(skip, "first last cause recoverable"), json!([950, 979, "retention", false]));
    assert_eq!(
        shell.json("lag")["groups"][0]["last_skip"]["description"],
        "skipped offsets 950 to 979 of orders:0 (retention)"
    );
    assert!(
        broker
            .site()
            .text("/metrics")
            .contains("tidelog_skipped_offsets_total{node=\"1\",cause=\"retention\"} 30\n")
    );
}

#[test]
fn age_goes_by_the_brokers_clock_and_survives_a_crash_as_does_history() {
    let mut broker = Broker::start(&[QUICK]);
    let mut client = broker.client();
    let topic = client.create_topic("orders", 1, &[]);
    let stale = tidelog_wire::batch::NewRecord { timestamp: now_ms() - 86_400_000, ..record("old") };
    let before_ms = now_ms();
    let batch = build(tidelog_wire::compression::Codec::None, tidelog_wire::batch::Sequenced::NONE, [stale]);
    client.produce(&topic, 0, &batch).unwrap();
    let after_ms = now_ms();
    client.find_coordinator("billing");
    client.commit(&requests::commit("billing", &topic, 0, 0)).unwrap();
    await_saved_history(&broker);
    let first_point = broker.site().json("/api/v1/lag/billing/history")["points"][0]["at"].take();

    broker.restart();
    let asked_ms = now_ms();
    let report = Shell::aimed_at(broker.address()).json("lag");
    let age_ms = (report["groups"][0]["age_seconds"].as_f64().unwrap() * 1000.0).round() as i64;
    assert!((asked_ms - after_ms - 1000..=now_ms() - before_ms).contains(&age_ms), "{report}");
    let history = broker.site().json("/api/v1/lag/billing/history");
    assert_eq!(fields(&history["points"][0], "at lag"), json!([first_point, 1]));
}

#[test]
fn a_member_that_hangs_is_named_with_its_offset() {
    let (_broker, shell) = lagging_group(&[QUICK]);
    let consumer = shell.spawn("consume orders --group billing");
    eventually("it has caught up", || (shell.json("lag")["groups"][0]["lag"] == 0).then_some(()));
    consumer.freeze();
    shell.fill("orders", 0..10);
    let group = await_status("stalled", || shell.json("lag"));
    let (reason, member) = (group["reason"].as_str().unwrap(), group["consumers"][0]["id"].as_str().unwrap());
    assert!(
        reason.starts_with("orders:0 has been stuck at offset 1000 ") && reason.contains(member),
        "{reason}"
    );
    assert_eq!(group["partitions"][0]["member"], member);
}

#[test]
fn watching_prints_timestamped_lines_until_it_is_interrupted() {
    let (_broker, shell) = lagging_group(&[]);
    let watching = shell.spawn("lag --watch --json --interval 50ms");
    let next = || serde_json::from_str::<Value>(&watching.next_line()).unwrap();
    let first = next();
    assert_eq!(fields(&first, "group status lag"), json!(["billing", "stopped", 50]));
    shell.fill("orders", 0..5);
    let later = eventually("a line shows the new lag", || Some(next()).filter(|line| line["lag"] == 55));
    let [from, to] =
        [first, later].map(|line| line["@timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
    assert!(from < to);
    watching.interrupt().ok();
}

#[test]
fn the_worst_comes_first_and_names_stay_text() {
    let (broker, shell) = lagging_group(&[]);
    let mut client = broker.client();
    let topic = client.create_topic("other", 1, &[]);
    client.produce(&topic, 0, &plain(&["a"])).unwrap();
    client.commit(&requests::commit(HOSTILE, &topic, 0, 1)).unwrap();
    let table = shell.ok("lag");
    assert!(rows(&table)[1].starts_with(r#"a"}\n<b>\u{1b}[2J\/é ok 0 0s"#), "{table}");
    assert_eq!(shell.json("lag")["groups"][1]["group"], HOSTILE);
}

#[test]
fn a_report_of_more_rows_than_fit_in_a_reply_is_whole() {
    let broker = Broker::start(&[]);
    let mut client = broker.client();
    let topic = client.create_topic("wide", 1000, &[]);
    client.find_coordinator("g");
    for group in 0..52 {
        let mut request = requests::commit(&format!("g{group}"), &topic, 0, 0);
        let first = request.topics[0].partitions[0].clone();
        request.topics[0].partitions =
            (0..1000).map(|index| first.clone().with_partition_index(index)).collect();
        client.commit(&request).unwrap();
    }
    let metrics = broker.site().text("/metrics?scope=cluster");
    assert_eq!(metrics.lines().filter(|line| line.starts_with("kafka_consumergroup_lag{")).count(), 52_000);
}

#[test]
fn any_node_answers_for_the_cluster_and_sums_over_nodes_count_everything_once() {
    let mut cluster = Cluster::start(3, &["num.partitions=3", "auto.leader.rebalance.enable=false"]);
    let shell = Shell::aimed_at(cluster.bootstrap());
    read_950_of_1000(&shell);
    for group in ["a", "b", "c"] {
        shell.ok(&format!("groups --reset-offsets --group {group} --topic orders --to-earliest --execute"));
    }
    let sum = |metrics: &str, start: &str| -> u64 {
        let lines = metrics.lines().filter(|line| line.starts_with(start));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    };
    let series = [
        "kafka_consumergroup_members",
        "kafka_brokers",
        "kafka_topic_partition_current_offset{topic=\"orders\"",
    ];
    let of_nodes: String = cluster.nodes.values().map(|node| node.site().text("/metrics")).collect();
    let of_cluster = cluster.nodes[&2].site().text("/metrics?scope=cluster");
    for metrics in [of_nodes, of_cluster] {
        assert_eq!(series.map(|start| sum(&metrics, start)), [0, 3, 1000]);
        assert_eq!(sum(&metrics, "kafka_consumergroup_lag{consumergroup=\"a\""), 1000);
        assert_eq!(metrics.matches("\ntidelog_group_lag{").count(), 4);
    }

    let coordinator = cluster.nodes[&1].client().find_coordinator("a");
    cluster.node(coordinator).kill();
    for node in cluster.nodes.iter().filter(|(id, _)| **id != coordinator).map(|(_, node)| node) {
        eventually("every group is measured again", || {
            let report = node.site().json("/api/v1/lag");
            let groups = report["groups"].as_array()?;
            let exact = groups.iter().filter(|it| it["backlog"] == 1000 && it["age_seconds"].is_number());
            (groups.len() == 4 && exact.count() == 3 && report["gaps"] == json!([])).then_some(())
        });
    }
}
