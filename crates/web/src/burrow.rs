//! The read routes of LinkedIn's Burrow, for the tools that poll it.

use std::collections::BTreeMap;

use axum::Router;
use axum::extract::Path;
use axum::http::header::HOST;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::Response;
use axum::routing::get;
use serde_json::{Value, json};
use tidelog_lag::{GroupReport, PartitionReport, Selection, Status};

use crate::reply::{self, Problem};
use crate::{Scope, Site, State};

#[derive(Clone, Copy)]
enum Route {
    Clusters,
    Cluster,
    Topics,
    Topic,
    TopicConsumers,
    Consumers,
    Consumer,
    Status,
    Lag,
}

type Names = BTreeMap<String, String>;
/// The status code, the message, and the one other field.
type Outcome = Result<(StatusCode, &'static str, &'static str, Value), Problem>;

pub(crate) fn routes() -> Router {
    let routes = [
        ("", Route::Clusters),
        ("/{cluster}", Route::Cluster),
        ("/{cluster}/topic", Route::Topics),
        ("/{cluster}/topic/{name}", Route::Topic),
        ("/{cluster}/topic/{name}/consumers", Route::TopicConsumers),
        ("/{cluster}/consumer", Route::Consumers),
        ("/{cluster}/consumer/{name}", Route::Consumer),
        ("/{cluster}/consumer/{name}/status", Route::Status),
        ("/{cluster}/consumer/{name}/lag", Route::Lag),
    ];
    let router = Router::new().route("/burrow/admin", get(async || "GOOD"));
    routes.into_iter().fold(router, |router, (path, route)| {
        let handler = move |site, names, uri, headers| serve(route, site, names, uri, headers);
        router.route(&format!("/v3/kafka{path}"), get(handler))
    })
}

async fn serve(
    route: Route,
    site: State,
    Path(names): Path<Names>,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    let request = json!({"url": uri.path(), "host": headers.get(HOST).and_then(|host| host.to_str().ok())});
    match answer(route, &site, &names).await {
        Ok((status, message, field, value)) => reply::json(
            status,
            &json!({"error": false, "message": message, field: value, "request": request}),
        ),
        Err(Problem { status, error }) => {
            reply::json(status, &json!({"error": true, "message": error, "request": request}))
        }
    }
}

async fn answer(route: Route, site: &Site, names: &Names) -> Outcome {
    let (cluster, name) = (&site.settings.cluster_name, names.get("name").map_or("", String::as_str));
    let not_found = |message| Problem::new(StatusCode::NOT_FOUND, message);
    if names.get("cluster").is_some_and(|asked| asked != cluster) {
        return Err(not_found("cluster not found"));
    }
    let all_groups = || site.report(Selection { brief: true, ..Selection::default() }, Scope::Cluster);
    let (message, field, value) = match route {
        Route::Clusters => ("cluster list returned", "clusters", json!([cluster])),
        Route::Cluster => {
            let nodes = site.source.cluster(Scope::Node).await?.nodes;
            let servers: Value = nodes.into_iter().map(|node| node.address).collect();
            ("cluster module detail returned", "module", json!({"class-name": "kafka", "servers": servers}))
        }
        Route::Topics => {
            let topics = site.source.cluster(Scope::Node).await?.topics;
            ("topic list returned", "topics", topics.iter().map(|topic| &*topic.topic).collect())
        }
        Route::Topic => {
            let topics = site.source.cluster(Scope::Cluster).await?.topics;
            let topic = topics.iter().find(|topic| *topic.topic == *name);
            let partitions = &topic.ok_or_else(|| not_found("cluster or topic not found"))?.partitions;
            ("topic offsets returned", "offsets", partitions.iter().map(|it| it.end.unwrap_or(0)).collect())
        }
        Route::TopicConsumers => {
            let groups = all_groups().await?.groups;
            let readers = groups.iter().filter(|group| group.topics.iter().any(|it| *it.topic == *name));
            ("consumers of topic returned", "consumers", readers.map(|group| &*group.group).collect())
        }
        Route::Consumers => {
            let groups = all_groups().await?.groups;
            ("consumer list returned", "consumers", groups.iter().map(|group| &*group.group).collect())
        }
        Route::Consumer => ("consumer detail returned", "topics", detail(&*site.group(name).await?)),
        Route::Status | Route::Lag => {
            let (code, status) = match site.group(name).await.map_err(Problem::from) {
                Ok(group) => (StatusCode::OK, status(cluster, &group, matches!(route, Route::Lag))),
                Err(Problem { status: code @ StatusCode::NOT_FOUND, .. }) => {
                    let mut status =
                        status(cluster, &GroupReport { group: name.into(), ..Default::default() }, false);
                    status["status"] = "NOTFOUND".into();
                    (code, status)
                }
                Err(other) => return Err(other),
            };
            return Ok((code, "consumer status returned", "status", status));
        }
    };
    Ok((StatusCode::OK, message, field, value))
}

/// Burrow's words for a partition and for a group.
fn words(status: Option<Status>) -> (&'static str, &'static str) {
    match status {
        Some(Status::FallingBehind | Status::Blocked) => ("WARN", "WARN"),
        Some(Status::Stopped) => ("STOP", "ERR"),
        Some(Status::Stalled) => ("STALL", "ERR"),
        Some(Status::LosingData) => ("ERR", "ERR"),
        _ => ("OK", "OK"),
    }
}

fn commit(partition: &PartitionReport) -> Option<Value> {
    let at_ms = partition.committed_at.unwrap_or_default().0;
    let lag = partition.lag.unwrap_or(0);
    Some(json!({"offset": partition.committed?, "timestamp": at_ms, "observedAt": at_ms, "lag": lag}))
}

/// The host and the client id.
fn owner<'a>(group: &'a GroupReport, partition: &PartitionReport) -> (&'a str, &'a str) {
    group.member_of(partition).map_or(("", ""), |member| (&member.host, &member.client_id))
}

/// A partition's place in its topic's list is its index.
fn detail(group: &GroupReport) -> Value {
    let topic = |partitions: &[PartitionReport]| {
        let mut list = Vec::new();
        for partition in partitions.iter().filter(|partition| partition.partition >= 0) {
            let unread = json!({"offsets": [], "owner": "", "client_id": "", "current-lag": 0});
            list.resize(partition.partition as usize, unread);
            let ((owner, client_id), lag) = (owner(group, partition), partition.lag.unwrap_or(0));
            let offsets = Vec::from_iter(commit(partition));
            list.push(
                json!({"offsets": offsets, "owner": owner, "client_id": client_id, "current-lag": lag}),
            );
        }
        list
    };
    group.by_topic().map(|(it, partitions)| (&*it.topic, topic(partitions))).collect()
}

/// Only the latest commit is known, so it is both the start and the end of Burrow's window.
fn status(cluster: &str, group: &GroupReport, shows_all: bool) -> Value {
    let complete = if group.settled && group.complete { 1.0 } else { 0.0 };
    let describe = |partition: &PartitionReport| {
        let (owner, client_id) = owner(group, partition);
        json!({
            "topic": partition.topic,
            "partition": partition.partition,
            "owner": owner,
            "client_id": client_id,
            "status": words(partition.status).0,
            "start": commit(partition),
            "end": commit(partition),
            "current_lag": partition.lag.unwrap_or(0),
            "complete": complete,
        })
    };
    let shown = group.partitions.iter().filter(|it| shows_all || it.status.is_some_and(Status::is_fault));
    json!({
        "cluster": cluster,
        "group": group.group,
        "status": words(group.status).1,
        "complete": complete,
        "partitions": shown.map(describe).collect::<Value>(),
        "partition_count": group.partitions.len(),
        "maxlag": group.partitions.iter().max_by_key(|partition| partition.lag).map(describe),
        "totallag": group.lag.unwrap_or(0),
    })
}
