//! The console's pages without a browser: what they refuse, and what they bound. `cargo xtask console` has
//! the rest.

use serde_json::json;

use super::{HOSTILE, QUICK, await_status, lagging_group, monitor};
use crate::cli::running::Worker;
use crate::cli::shell::{Running, Shell};
use crate::support::cluster::Cluster;
use crate::support::http::Site;
use crate::support::{eventually, requests, tidelog};

fn committed(shell: &Shell) -> serde_json::Value {
    shell.json("replay billing --to-current")["partitions"][0]["from"].take()
}

#[track_caller]
fn says(site: &Site, method: &str, route: &str, status: u16, words: &str) {
    let (found, page) = site.request(method, route, &[], "");
    assert!(found == status && page.contains(words), "{method} {route}: {found} {page}");
}

#[test]
fn only_a_post_from_this_site_moves_a_group() {
    let (broker, shell) = lagging_group(&[]);
    let (site, route) = (broker.site(), "/groups/billing/replay?to=offset&offset=100");
    says(&site, "GET", route, 200, ">850<");
    for header in ["Origin: http://other.example", "Host: other.example", "Sec-Fetch-Site: cross-site"] {
        assert_eq!(site.request("POST", route, &[header], "").0, 403, "{header}");
    }
    assert_eq!(committed(&shell), 950);
    says(&site, "POST", route, 303, "");
    eventually("it has moved", || (committed(&shell) == 100).then_some(()));
    assert_eq!(shell.json("history billing")["events"][0]["by"]["client_id"], "tidelog-console");
}

#[test]
fn a_replay_that_waits_names_the_member_and_can_be_cancelled() {
    let (broker, shell) = lagging_group(&[]);
    let (site, _hung) = (broker.site(), Worker::start(&shell, "consumer"));
    says(&site, "POST", "/groups/billing/replay?to=earliest", 303, "");
    says(&site, "GET", "/groups/billing", 200, "Waiting for <code>");
    says(&site, "GET", "/groups/billing/replay?to=latest", 200, "is in another replay");
    says(&site, "POST", "/groups/billing/cancel", 303, "");
    says(&site, "GET", "/groups/billing", 200, "Replay cancelled");
    assert_eq!(committed(&shell), 950);
}

#[test]
fn a_deleted_group_keeps_its_page_and_comes_back_by_an_undo() {
    let (broker, shell) = lagging_group(&[QUICK]);
    let site = broker.site();
    shell.ok("groups --delete --group billing");
    let page = eventually("it shows as gone", || {
        Some(site.text("/groups/billing")).filter(|page| page.contains("no longer exists"))
    });
    let undo = page.split('"').find(|part| part.contains("to=undo")).unwrap().replace("&amp;", "&");
    says(&site, "POST", &format!("/{undo}"), 303, "");
    eventually("it is back", || site.text("/groups/billing").contains("The record it").then_some(()));
    assert_eq!(committed(&shell), 950);
}

#[test]
fn records_are_not_shown_under_a_foreign_name() {
    let (broker, shell) = lagging_group(&[QUICK]);
    let site = broker.site();
    shell.pipe("secret\n", "produce orders").ok();
    shell.ok("replay billing --to-offset 1000 --execute");
    let preview = "/groups/billing/replay?to=skip&topic=orders:0&offset=1000";
    for route in ["/topics/orders", "/topics/orders/0/1000", "/groups/billing", preview] {
        eventually("the record shows", || site.text(route).contains("secret").then_some(()));
        assert!(!site.request("GET", route, &["Host: other.example"], "").1.contains("secret"), "{route}");
    }
}

#[test]
fn bad_input_is_explained() {
    let (broker, shell) = lagging_group(&[]);
    let site = broker.site();
    eventually("the group shows", || site.text("/").contains("billing").then_some(()));
    for (route, status, words) in [
        ("/groups/nobody", 404, "no group named"),
        ("/groups/billing?range=2y", 400, "not a range"),
        ("/groups/billing?end=03/04/2026", 400, "3 April or 4 March"),
        ("/groups/billing?end=0&range=7d&partitions=99999999999999999999", 200, "Nothing was measured"),
        ("/groups/billing/replay?to=as-of", 200, "time is missing"),
        ("/groups/billing/replay?to=time&time=soon", 200, "is not a time"),
        ("/groups/billing/replay?to=offset&offset=-9223372036854775808", 200, "clamped to the start"),
        ("/groups/billing/replay?to=skip&topic=orders:0&offset=9223372036854775807", 200, "No record has"),
        ("/groups/billing/replay?to=undo&id=7", 200, "no reset with the id 7"),
        ("/groups/billing/replay?to=latest&topic=order", 200, "Did you mean"),
        ("/topics/nothing", 404, "no topic named"),
        ("/topics/orders?partition=-1", 200, "has no partition -1"),
        ("/topics/orders?offset=x", 200, "not a valid offset"),
        ("/topics/orders?offset=9223372036854775807", 200, "no record that late"),
        ("/topics/orders/0/1000", 404, "no record at offset 1000"),
    ] {
        says(&site, "GET", route, status, words);
    }
    says(&site, "POST", "/groups/billing/replay?to=somewhere", 400, "not a target");
    says(&site, "POST", "/groups/biling/pause", 400, "Did you mean");
    assert_eq!(committed(&shell), 950);
}

#[test]
fn pages_are_bounded_and_names_stay_text() {
    let (broker, shell) = lagging_group(&[]);
    let (site, mut client) = (broker.site(), broker.client());
    let topic = client.create_topic("wide", 120, &[]);
    client.find_coordinator(HOSTILE);
    client.commit(&requests::commit(HOSTILE, &topic, 0, 0)).unwrap();
    let page = eventually("the group shows", || Some(site.text("/")).filter(|it| it.contains("&lt;b&gt;")));
    assert!(page.contains(r"a&quot;}\n&lt;b&gt;\u{1b}[2J\/é") && !page.contains("<b>"), "{page}");

    says(&site, "GET", "/topics/wide", 200, "1 to 50 of 120");
    says(&site, "GET", "/topics/wide?partitions=3", 200, "101 to 120 of 120");
    assert_eq!(site.text("/topics/orders?offset=7").matches("href=\"topics/orders/0/").count(), 20);
    shell.pipe("x".repeat(900_000) + "\n", "produce orders").ok();
    assert!(site.text("/topics/orders").len() < 20_000);
    assert!((100_000..120_000).contains(&site.text("/topics/orders/0/1000").len()));
}

#[test]
fn a_monitor_has_every_page_and_changes_nothing() {
    let ((_broker, shell), home) = (lagging_group(&[]), tempfile::tempdir().unwrap());
    let (_monitor, site) = monitor::start(&shell, home.path(), "");
    await_status("stopped", || site.json("/api/v1/lag"));
    for route in ["/", "/groups/billing", "/topics", "/topics/orders/0/950", "/nodes", "/alerts", "/skips"] {
        says(&site, "GET", route, 200, "read-only monitor");
    }
    for action in ["replay?to=earliest", "pause", "resume", "cancel", "dismiss?id=1"] {
        says(&site, "POST", &format!("/groups/billing/{action}"), 403, "only reads");
    }
    assert_eq!(shell.json("history billing")["events"], json!([]));
}

#[test]
fn any_node_shows_the_whole_cluster_and_moves_any_group() {
    let mut cluster =
        Cluster::start(3, &["group.initial.rebalance.delay.ms=0", "offsets.topic.num.partitions=3"]);
    let shell = Shell::aimed_at(cluster.bootstrap());
    super::read_950_of_1000(&shell);
    for id in 1..=3 {
        let site = cluster.node(id).site();
        let shows = |route, words| site.request("GET", route, &[], "").1.contains(words);
        eventually("all shows", || {
            (shows("/", "billing") && shows("/nodes", "Node 3") && shows("/topics/orders", "orders/0/999"))
                .then_some(())
        });
        eventually("it has moved", || {
            site.request("POST", &format!("/groups/billing/replay?to=offset&offset={id}"), &[], "");
            (committed(&shell) == id).then_some(())
        });
    }
}

#[test]
fn the_demo_has_a_stuck_record_and_leaves_nothing_behind() {
    let home = tempfile::tempdir().unwrap();
    let mut command = tidelog();
    command.args(["demo", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]).env("TMPDIR", home.path());
    let demo = Running::start(command);
    let site = Site(demo.next_line().trim().rsplit(' ').next().unwrap().to_owned());
    eventually("the bad payment is written", || {
        site.text("/topics/payments?partition=1&offset=10").contains("&lt;payment").then_some(())
    });
    eventually("all groups show", || site.json("/api/v1/lag")["groups"].get(3).map(drop));
    assert_eq!(home.path().read_dir().unwrap().count(), 1);
    demo.interrupt().ok();
    assert_eq!(home.path().read_dir().unwrap().count(), 0);
}
