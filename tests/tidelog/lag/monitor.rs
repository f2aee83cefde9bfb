//! `tidelog monitor`. It uses only Kafka's APIs, so a Tidelog can stand in for the cluster that it watches.

use std::fs;

use serde_json::json;

use super::{await_status, fields, lagging_group};
use crate::cli::shell::{Running, Shell};
use crate::support::batches::{now_ms, timed};
use crate::support::files::{contents, copy};
use crate::support::http::{Hook, Site};
use crate::support::{Broker, eventually, requests};

pub fn start(shell: &Shell, home: &std::path::Path, rules: &str) -> (Running, Site) {
    fs::write(home.join("rules"), rules).unwrap();
    let mut command = shell.command("monitor --http 127.0.0.1:0 --window 600ms --rules rules");
    command.current_dir(home);
    let monitor = Running::start(command);
    let address =
        monitor.next_line().trim().strip_prefix("tidelog monitor is ready: http ").unwrap().to_owned();
    (monitor, Site(address))
}

#[test]
fn it_reports_alerts_and_keeps_both_across_a_restart() {
    let ((_broker, shell), hook, home) = (lagging_group(&[]), Hook::start(), tempfile::tempdir().unwrap());
    let rules = format!("# Billing\nstopped --status stopped --webhook {}\n", hook.url);
    let (monitor, site) = start(&shell, home.path(), &rules);
    let fired = hook.await_notice("firing");
    let report = site.json("/api/v1/lag");
    assert_eq!(report["estimated"], json!(["age_seconds", "loss_in_seconds"]));
    assert_eq!(fields(&report["groups"][0], "status lag backlog"), json!(["stopped", 50, null]));
    let metrics = site.text("/metrics");
    assert!(metrics.contains(
        "\nkafka_consumergroup_lag{consumergroup=\"billing\",topic=\"orders\",partition=\"0\"} 50\n"
    ));
    assert!(
        metrics.contains("\nkafka_topic_partition_current_offset{topic=\"orders\",partition=\"0\"} 1000\n")
    );
    assert_eq!(site.request("DELETE", "/api/v1/alerts/stopped", &[], "").0, 400);
    let mut second = shell.command("monitor --http 127.0.0.1:0");
    second.current_dir(home.path());
    Running::start(second).finish().exits(1, &["in use by another process"]);
    eventually("a second has passed", || site.json("/api/v1/lag/billing/history")["points"].get(1).map(drop));
    monitor.interrupt().ok();

    shell.ok("consume orders --group billing -n 50");
    let (_monitor, site) = start(&shell, home.path(), &rules);
    assert_eq!(hook.await_notice("resolved")["id"], fired["id"]);
    assert_eq!(site.json("/api/v1/lag/billing/history")["points"][0]["lag"], 50);
}

#[test]
fn it_estimates_ages_from_timestamps_and_says_when_the_cluster_is_gone() {
    let (mut broker, home) = (Broker::start(&[]), tempfile::tempdir().unwrap());
    let mut client = broker.client();
    let topic = client.create_topic("orders", 1, &["retention.ms=36000000"]);
    let minutes: Vec<_> = (1..=120).rev().map(|ago| now_ms() - ago * 60_000).collect();
    client.produce(&topic, 0, &timed(tidelog_wire::compression::Codec::None, &minutes)).unwrap();
    client.find_coordinator("billing");
    client.commit(&requests::commit("billing", &topic, 0, 60)).unwrap();

    let (_monitor, site) = start(&Shell::aimed_at(broker.address()), home.path(), "");
    let group = await_status("stopped", || site.json("/api/v1/lag"));
    let [age, loss_in] = ["age_seconds", "loss_in_seconds"].map(|name| group[name].as_f64().unwrap());
    assert!((3500.0..3800.0).contains(&age) && (age + loss_in - 36_000.0).abs() < 1.0, "{group}");

    broker.kill();
    eventually("it is not ready", || (site.request("GET", "/readyz", &[], "").0 == 503).then_some(()));
}

#[test]
fn a_bad_rules_file_is_named_by_line() {
    let shell = Shell::with_broker(&[]);
    shell
        .run_with_file("monitor --http 127.0.0.1:0 --rules", "\u{feff}# rules\r\na --lag x\r\n")
        .exits(1, &["line 2", "'x'"]);
}

#[test]
fn a_directory_of_a_broker_or_in_a_newer_format_is_refused_untouched() {
    let shell = Shell::with_broker(&[]);
    for (file, text, cause) in [
        ("identity", "format=1", "belongs to a broker"),
        ("format", "2", "run the newer Tidelog"),
        ("format", "my notes", "cannot be read"),
    ] {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join(file), text).unwrap();
        let before = contents(directory.path());
        let line = format!("monitor --http 127.0.0.1:0 --data-dir {}", directory.path().display());
        shell.run(&line).exits(1, &[cause]);
        assert!(contents(directory.path()) == before);
    }
}

/// Each was left by a monitor with this rule, while `billing` was stopped. Its history has the broker's format.
#[test]
fn the_directories_of_earlier_releases_keep_their_alerts() {
    let (_broker, shell) = lagging_group(&[]);
    for kept in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/monitor-data")).unwrap() {
        let (kept, home) = (kept.unwrap().path(), tempfile::tempdir().unwrap());
        copy(&kept, &home.path().join("tidelog-monitor"));
        let (_monitor, site) =
            start(&shell, home.path(), "stopped --status stopped --webhook http://127.0.0.1:1/");
        let id = site.json("/api/v1/alerts")["firing"][0]["id"].take();
        assert!(fs::read_to_string(kept.join("alerts.json")).unwrap().contains(id.as_str().unwrap()));
    }
}
