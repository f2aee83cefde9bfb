//! What a user with some rights is shown and may do, through the commands, HTTP and the console.

use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;
use tidelog_wire::ErrorCode;

use super::Secured;
use crate::broker::assert_mentions;
use crate::support::eventually;
use crate::support::http::Hook;
use crate::support::requests::text;
use crate::support::transactor::Transactor;
use crate::support::wire::outcome;

/// ada may consume `orders` as `billing`. That group also reads `salaries`, and `payroll` reads both.
fn two_teams() -> Secured {
    let secured = Secured::start(&[]);
    for topic in ["orders", "salaries"] {
        secured.operator.fill(topic, 0..10);
        for group in ["billing", "payroll"] {
            secured.operator.ok(&format!("replay {group} --topic {topic} --to-offset 2 --create --execute"));
            secured.operator.ok(&format!("replay {group} --skip {topic}:0:2 --execute"));
        }
    }
    secured.allow("--consumer --topic orders --group billing");
    secured
}

#[test]
fn groups_and_topics_that_may_not_be_described_show_nowhere() {
    let secured = two_teams();
    secured.operator.ok("pause billing --topic salaries");
    // Its notices tell of each group's latest skip.
    secured.operator.ok(&format!("alerts add skipped --skips --webhook {}", Hook::start().url));
    eventually("billing's and payroll's alerts fire", || {
        let alerts = secured.operator.json("alerts list");
        let fires = |group: &str, words: &str| {
            let mut firing = alerts["firing"].as_array().unwrap().iter();
            firing.any(|it| it["group"] == group && it["reason"].as_str().unwrap().contains(words))
        };
        (fires("billing", "salaries") && fires("payroll", "")).then_some(())
    });
    let commands = [
        "groups --list",
        "groups --describe --all-groups",
        "lag",
        "lag billing --json",
        "skips --json",
        "history billing --json",
    ];
    let routes = [
        "/metrics",
        "/metrics?scope=cluster",
        "/api/v1/lag",
        "/api/v1/lag/billing",
        "/api/v1/skips",
        "/v3/kafka/local/consumer",
        "/v3/kafka/local/consumer/billing/lag",
        "/v3/kafka/local/topic/orders/consumers",
        "/",
        "/groups/billing",
        "/groups/billing/replay?to=earliest",
        "/topics/orders",
        "/skips",
    ];
    let pages = routes.map(|route| (route, secured.visit("GET", route, "").1));
    for (what, shown) in commands.map(|line| (line, secured.run(line).ok())).into_iter().chain(pages) {
        assert!(shown.contains("billing"), "{what}: {shown}");
        assert!(!shown.contains("payroll") && !shown.contains("salaries"), "{what}: {shown}");
    }

    // Rights to the cluster show its alerts and nodes, and still no group.
    secured.allow("--operation Describe --cluster");
    for route in [
        "/alerts",
        "/api/v1/alerts",
        "/metrics",
        "/nodes",
        "/topics",
        "/api/v1/cluster",
        "/api/v1/lag/billing/history",
    ] {
        let (status, shown) = secured.visit("GET", route, "");
        assert!(
            status == 200 && !shown.contains("payroll") && !shown.contains("salaries"),
            "{route}: {shown}"
        );
    }
    let [hidden, absent] = ["payroll", "unknown"].map(|group| {
        let (status, body) = secured.visit("GET", &format!("/api/v1/lag/{group}"), "");
        (status, body.replace(group, ""))
    });
    assert_eq!(hidden, absent, "a refusal tells whether the group exists");
}

#[test]
fn history_names_the_principal_and_a_move_needs_every_topic_that_it_touches() {
    let secured = two_teams();
    secured.run("pause billing").exits(1, &["a topic that you may not describe"]);
    secured.run("replay payroll --topic orders --to-earliest --execute").exits(1, &["acls add"]);
    secured.run("replay billing --topic orders --to-offset 1 --execute").ok();
    secured.run("groups --reset-offsets --group billing --topic orders --to-earliest --execute").ok();
    assert_eq!(secured.visit("POST", "/groups/billing/replay?to=offset&offset=5&topic=orders", "").0, 303);

    let history = secured.operator.json("history billing");
    let events = history["events"].as_array().unwrap();
    let principals = Vec::from_iter(events.iter().map(|event| event["by"]["principal"].as_str()));
    let (hers, others): (Vec<_>, Vec<_>) = principals.into_iter().partition(|it| *it == Some("User:ada"));
    assert_eq!((hers.len(), others), (3, vec![None; 4]), "{history}");
    assert_mentions(&secured.operator.ok("history billing"), &["User:ada ("]);
    assert_mentions(&secured.visit("GET", "/groups/billing", "").1, &["User:ada ("]);
    assert_mentions(&secured.broker.log(), &["User:ada lacks the right to"]);
}

#[test]
fn a_pattern_matches_only_the_topics_that_its_member_may_describe() {
    let secured = two_teams();
    let mut ada = secured.ada();
    let mut request = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text("billing"))
        .with_member_id(text("member"))
        .with_rebalance_timeout_ms(60_000)
        .with_subscribed_topic_regex(Some(text(".*")))
        .with_topic_partitions(Some(Vec::new()));
    let mut assigned_topics = || {
        let reply = ada.ask(&request);
        request.member_epoch = reply.member_epoch;
        reply.assignment.unwrap().topic_partitions.len()
    };
    assert_eq!(assigned_topics(), 1);
    secured.allow("--operation Read --topic salaries");
    eventually("the second topic is assigned", || (assigned_topics() == 2).then_some(()));
}

#[test]
fn a_transactional_write_needs_its_transactional_id() {
    let secured = Secured::start(&[]);
    let (mut ada, topic) = (secured.ada(), secured.broker.client().create_topic("orders", 1, &[]));
    let mut transactor = Transactor::start(&mut secured.broker.client(), "transfers", 60_000);
    secured.allow("--producer --topic orders");
    let refused = Err(ErrorCode::TransactionalIdAuthorizationFailed);
    assert_eq!(transactor.write(&mut ada, &topic, &["a=1"]), refused);
    let init = kafka_protocol::messages::InitProducerIdRequest::default();
    assert_eq!(outcome(ada.ask(&init.with_transactional_id(Some(text("transfers")))).error_code), refused);

    secured.allow("--producer --topic orders --transactional-id transfers");
    transactor.write(&mut ada, &topic, &["a=1"]).unwrap();
    transactor.end(&mut ada, true).unwrap();
}

#[test]
fn an_anonymous_visitor_who_is_let_in_is_still_bound_by_the_acls() {
    let mut secured = two_teams();
    secured.operator.ok("acls add --allow-principal ANONYMOUS --operation Describe --group payroll");
    let settings = ["--set", "http.allow.anonymous=true", "--set", "super.users=User:ada"];
    secured.broker.arguments.extend(settings.map(String::from));
    secured.broker.restart();
    let site = secured.broker.site();
    let metrics = eventually("the groups are loaded", || {
        Some(site.text("/metrics")).filter(|it| it.contains("payroll"))
    });
    assert!(!metrics.contains("billing") && !metrics.contains("orders"), "{metrics}");
    assert_eq!(site.request("POST", "/groups/payroll/pause", &[], "").0, 403);
}
