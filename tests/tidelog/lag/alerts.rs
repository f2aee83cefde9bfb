//! `tidelog alerts`, and what receivers get.

use std::net::TcpListener;

use serde_json::json;

use super::{QUICK, await_saved_history, fields, lagging_group, read_950_of_1000};
use crate::cli::shell::{Shell, rows};
use crate::support::cluster::Cluster;
use crate::support::http::Hook;
use crate::support::{Broker, eventually};

#[test]
fn a_notice_is_sent_again_until_it_is_accepted_and_a_dead_receiver_delays_no_other() {
    let (broker, shell) = lagging_group(&[QUICK, "http.advertised.url=https://console.example/"]);
    let (hook, silent) = (Hook::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    hook.set_refusing(true);
    shell.ok(&format!("alerts add a-dead --lag 1 --webhook http://{}", silent.local_addr().unwrap()));
    shell.ok(&format!("alerts add behind --group bill* --lag 10 --webhook {}", hook.url));
    let refused = eventually("it has been tried twice", || hook.posted(false).into_iter().nth(1));
    let listing = eventually("the failure is listed", || {
        Some(shell.run("alerts list")).filter(|it| it.stderr.contains("503"))
    });
    assert!(rows(&listing.ok())[1].starts_with("behind bill* lag above 10 - 1 webhook http://127.0.0.1:"));
    assert!(![listing.text(), listing.stderr, broker.log()].concat().contains("secret"));

    hook.set_refusing(false);
    let fired = hook.await_notice("firing");
    assert_eq!(fired, refused);
    assert_eq!(
        fields(&fired, "alert group reason link"),
        json!(["behind", "billing", "lag 50 is above 10", "https://console.example/groups/billing"])
    );
    shell.ok("consume orders --group billing -n 50");
    assert_eq!(hook.await_notice("resolved")["id"], fired["id"]);
}

#[test]
fn an_alert_keeps_its_id_when_its_coordinator_dies_and_the_history_is_whole_when_it_returns() {
    let mut cluster = Cluster::start(3, &[QUICK]);
    let (shell, hook) = (Shell::aimed_at(cluster.bootstrap()), Hook::start());
    read_950_of_1000(&shell);
    shell.ok(&format!("alerts add stopped --status stopped --webhook {}", hook.url));
    let id = hook.await_notice("firing")["id"].take();
    (1..=3).for_each(|node| cluster.await_caught_up(node));
    let coordinator = cluster.nodes[&1].client().find_coordinator("billing");
    let first_point =
        |node: &Broker| node.site().json("/api/v1/lag/billing/history")["points"][0]["at"].take();
    await_saved_history(&cluster.nodes[&coordinator]);
    let before = first_point(&cluster.nodes[&coordinator]);
    cluster.node(coordinator).kill();

    shell.ok("consume orders --group billing -n 50");
    assert_eq!(hook.await_notice("resolved")["id"], id);
    assert!(hook.posted(true).iter().all(|notice| notice["id"] == id));
    cluster.restart(&[coordinator]);
    let other = &cluster.nodes[&(coordinator % 3 + 1)];
    eventually("another node gives the early history", || (first_point(other) == before).then_some(()));
}

#[test]
fn alertmanager_is_told_again_while_an_alert_fires_and_slack_is_not() {
    let (mut broker, shell) = lagging_group(&[QUICK]);
    let [alertmanager, slack] = [Hook::start(), Hook::start()];
    shell.ok(&format!("alerts add chat --age 0s --slack {}", slack.url));
    shell.ok(&format!("alerts add pager --lag 10 --alertmanager {}", alertmanager.url));
    let third = eventually("it has been refreshed", || alertmanager.posted(true).into_iter().nth(2));
    assert_eq!(third[0]["labels"], json!({"alertname": "pager", "group": "billing"}));
    let message = eventually("Slack has been told", || slack.posted(true).pop());
    assert!(message["text"].as_str().unwrap().starts_with("chat is firing for group billing: the oldest"));
    assert_eq!(slack.posted(true).len(), 1);

    broker.restart();
    Shell::aimed_at(broker.address()).ok("alerts remove chat");
    eventually("it resolves", || {
        slack.posted(true).pop().filter(|it| it.to_string().contains("the rule was removed"))
    });
}

#[test]
fn high_lag_a_coming_loss_and_a_loss_are_warnings_out_of_the_box() {
    let (broker, shell) = lagging_group(&[QUICK]);
    shell.fill("orders", 0..1000);
    shell.ok("config topic orders retention.ms=1800000");
    let await_log = |words: &str| eventually(words, || broker.log().contains(words).then_some(()));
    await_log("tidelog.lag is firing for group \"billing\": lag 1050 is above 1000");
    await_log("`tidelog config group billing retention.hold.bytes=");
    assert!(shell.ok("lag").contains("Retention may delete unread records of billing in 2"));
    let firing = shell.json("alerts list")["firing"].take();
    assert_eq!([&firing[0]["alert"], &firing[1]["alert"]], ["tidelog.lag", "tidelog.loss"]);
    let advice = shell.json("lag")["groups"][0]["advice"].take();
    shell.ok(advice.as_str().unwrap().split('`').nth(1).unwrap().strip_prefix("tidelog ").unwrap());
    await_log("tidelog.loss has resolved for group \"billing\"");
    shell.ok("topics trim orders --before 980");
    await_log("tidelog.skips is firing for group \"billing\"");
}

#[test]
fn rules_are_checked_tested_and_removed() {
    let (shell, hook) = (Shell::with_broker(&[]), Hook::start());
    let add = format!("alerts add behind --lag 10 --for 5m --webhook {}", hook.url);
    shell.ok(&add);
    shell.ok(&add);
    shell.run(&add.replace("10 --for", "11 --for")).exits(1, &["another alert is named behind"]);
    shell.run("alerts add a --lag 1").exits(2, &["--webhook"]);
    shell.run("alerts add a --lag 1 --skips --slack http://localhost").exits(2, &["cannot be used with"]);
    shell.run("alerts add a --status slow --slack http://localhost").exits(2, &["falling_behind"]);
    shell.run("alerts add a --age 5 --slack http://localhost").exits(2, &["like 30s"]);
    shell.run("alerts add a --skips --slack localhost").exits(2, &["not a URL"]);
    assert_eq!(
        fields(&shell.json("alerts list")["rules"][0], "condition for_seconds"),
        json!([{"lag": 10}, 300])
    );

    assert_eq!(shell.json("alerts test behind"), json!({"alert": "behind", "tested": true}));
    assert_eq!(Vec::from_iter(hook.posted(true).iter().map(|it| &it["state"])), ["firing", "resolved"]);
    hook.set_refusing(true);
    shell.run("alerts test behind").exits(1, &["answered with status 503", "check its URL"]);
    shell.run("alerts remove behnd").exits(1, &["did you mean 'behind'?"]);
    shell.run("alerts remove unlike").exits(1, &["`tidelog alerts list`"]);
    shell.run("alerts remove tidelog.lag").exits(1, &["built-in"]);
    shell.ok("alerts remove behind");
    assert_eq!(rows(&shell.ok("alerts list")).len(), 3);
}
