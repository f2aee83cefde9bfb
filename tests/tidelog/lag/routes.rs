//! Metrics, the JSON API and Burrow's routes.

use serde_json::{Value, json};

use super::{HOSTILE, fields, lagging_group};
use crate::support::{Broker, requests};

#[test]
fn metrics_have_both_exporters_names_and_a_setting_narrows_them() {
    let (mut broker, _) = lagging_group(&["cluster.name=east"]);
    let mut client = broker.client();
    let topic = client.create_topic("other", 1, &[]);
    client.commit(&requests::commit(HOSTILE, &topic, 0, 0)).unwrap();
    let metrics = broker.site().text("/metrics");
    let nobody = r#"member_host="unknown",consumer_id="unknown",client_id="unknown""#;
    for line in [
        r#"kafka_consumergroup_lag{consumergroup="billing",topic="orders",partition="0"} 50"#,
        r#"kafka_consumergroup_current_offset_sum{consumergroup="billing",topic="orders"} 950"#,
        r#"kafka_topic_partition_current_offset{topic="orders",partition="0"} 1000"#,
        &format!(
            r#"kafka_consumergroup_group_lag{{cluster_name="east",group="billing",topic="orders",partition="0",{nobody}}} 50"#
        ),
        r#"kafka_consumergroup_group_max_lag{cluster_name="east",group="billing"} 50"#,
        r#"kafka_partition_latest_offset{cluster_name="east",topic="orders",partition="0"} 1000"#,
        r#"tidelog_group_status{group="billing",status="stopped"} 1"#,
        r#"tidelog_requests_total{node="1",api="CreateTopics"} 1"#,
        "tidelog_group_lag{group=\"a\\\"}\\n<b>\u{1b}[2J\\\\/é\"} 0",
        "kafka_brokers 1",
    ] {
        assert!(metrics.lines().any(|found| found == line), "no {line} in:\n{metrics}");
    }

    broker.arguments.extend(["--set", "metrics.series=kafka_exporter"].map(String::from));
    broker.restart();
    let metrics = broker.site().text("/metrics");
    assert!(metrics.contains("kafka_consumergroup_lag_sum{") && metrics.contains("tidelog_group_lag{"));
    assert!(!metrics.contains("partition=") && !metrics.contains("cluster_name="));
}

#[test]
fn burrows_routes_answer_in_its_json() {
    let (broker, _) = lagging_group(&[]);
    let site = broker.site();
    let get = |route: &str| site.json(&format!("/v3/kafka{route}"));
    assert_eq!(
        fields(&get(""), "error message clusters"),
        json!([false, "cluster list returned", ["local"]])
    );
    assert_eq!(get("/local")["module"]["servers"], json!([broker.address()]));
    assert_eq!(get("/local/topic")["topics"], json!(["__consumer_offsets", "orders"]));
    assert_eq!(get("/local/topic/orders")["offsets"], json!([1000]));
    assert_eq!(get("/local/topic/orders/consumers")["consumers"], json!(["billing"]));
    assert_eq!(get("/local/consumer")["consumers"], json!(["billing"]));
    assert_eq!(get("/local/consumer/billing")["topics"]["orders"][0]["current-lag"], 50);
    for route in ["status", "lag"] {
        let status = &get(&format!("/local/consumer/billing/{route}"))["status"];
        assert_eq!(
            fields(status, "cluster group status partition_count totallag"),
            json!(["local", "billing", "ERR", 1, 50])
        );
        assert_eq!(
            fields(&status["partitions"][0], "topic partition status current_lag"),
            json!(["orders", 0, "STOP", 50])
        );
        assert_eq!(status["maxlag"]["end"]["offset"], 950);
    }
    let (code, body) = site.request("GET", "/v3/kafka/local/consumer/nobody/status", &[], "");
    assert_eq!(
        (code, &serde_json::from_str::<Value>(&body).unwrap()["status"]["status"]),
        (404, &json!("NOTFOUND"))
    );
    assert_eq!(broker.get("/v3/kafka/other/consumer"), 404);
}

#[test]
fn every_route_that_openapi_describes_gives_the_fields_that_it_says() {
    let (broker, _) = lagging_group(&[]);
    let (site, mut checked) = (broker.site(), 0);
    let description = site.json("/api/v1/openapi.json");
    for (path, operations) in description["paths"].as_object().unwrap() {
        let Some(name) =
            operations["get"]["responses"]["200"]["content"]["application/json"]["schema"]["$ref"].as_str()
        else {
            continue;
        };
        let (schema, reply) =
            (description.pointer(&name[1..]).unwrap(), site.json(&path.replace("{group}", "billing")));
        assert!(
            schema["properties"].as_object().unwrap().keys().eq(reply.as_object().unwrap().keys()),
            "{path}"
        );
        checked += 1;
    }
    assert!(checked >= 5);
    assert_eq!(site.json("/api/v1/lag?group=billing&brief=true")["groups"][0]["partitions"], json!([]));
    let bad = [
        "/api/v1/lag/nobody",
        "/api/v1/lag/nobody/history",
        "/api/v1/lag?brief=7",
        "/api/v1/lag/%ff",
        "/metrics?scope=x",
    ];
    assert_eq!(bad.map(|route| broker.get(route)), [404, 404, 400, 400, 400]);
}

#[test]
fn changes_are_refused_from_other_sites_and_for_other_hosts() {
    let broker = Broker::start(&[]);
    let site = broker.site();
    let rule = json!({"name": "behind", "condition": {"lag": 5}}).to_string();
    let add = |headers: &[&str], body: &str| site.request("POST", "/api/v1/alerts", headers, body).0;
    for header in ["Origin: https://other.example", "Host: other.example", "Sec-Fetch-Site: cross-site"] {
        assert_eq!(add(&[header], &rule), 403, "{header}");
    }
    assert_eq!([add(&[], "{"), add(&[], r#"{"name": "a b", "condition": "skips"}"#)], [400, 400]);
    assert_eq!(site.json("/api/v1/alerts")["rules"][0]["name"], "tidelog.lag");
    assert_eq!(add(&[&format!("Origin: http://{}", site.0)], &rule), 204);
    assert_eq!(site.json("/api/v1/alerts")["rules"][0]["name"], "behind");
    let remove = |headers: &[&str]| site.request("DELETE", "/api/v1/alerts/behind", headers, "").0;
    assert_eq!([remove(&["Origin: null"]), remove(&[]), remove(&[])], [403, 204, 404]);
}
