//! The JSON API under `/api/v1`. Each route is declared once, for the router and for the OpenAPI description.

use axum::Router;
use axum::extract::{DefaultBodyLimit, Path};
use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse;
use axum::routing::{delete, get, post};
use bytes::Bytes;
use serde::Deserialize;
use tidelog_lag::alerts::{AlertAction, Alerts, Rule};
use tidelog_lag::{Cluster, History, Report, Selection};

use crate::openapi::Api;
use crate::reply::{Problem, Reply, query};
use crate::{Scope, Site, State, skips};

const MAX_BODY_BYTES: usize = 64 << 10;

pub(crate) fn routes() -> Router {
    let mut api = Api::default();
    api.route("get", "/lag", get(lag), "Every group's lag and status, worst first")
        .query::<String>("group", "Only this group")
        .query::<bool>("brief", "Leave out members and partitions")
        .gives::<Report>();
    api.route("get", "/lag/{group}", get(lag_of), "One group's lag and status").gives::<Report>();
    api.route("get", "/lag/{group}/history", get(history), "A week of a group's lag and age")
        .gives::<History>();
    api.route("get", "/skips", get(skips::serve), "The ranges that groups have passed without reading them")
        .query::<String>("group", "Only this group")
        .gives::<skips::Skips>();
    api.route("get", "/cluster", get(cluster), "The nodes, topics and partitions").gives::<Cluster>();
    api.route("get", "/alerts", get(alerts), "The alert rules, and what is firing").gives::<Alerts>();
    api.route("post", "/alerts", post(add_alert), "Add an alert rule").takes::<Rule>();
    api.route("delete", "/alerts/{name}", delete(remove_alert), "Remove an alert rule");
    api.route("post", "/alerts/{name}/test", post(test_alert), "Send a rule's receiver a test alert");
    api.finish().layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

#[derive(Deserialize)]
struct LagQuery {
    group: Option<String>,
    #[serde(default)]
    brief: bool,
}

async fn lag(site: State, uri: Uri) -> Reply {
    match query(&uri)? {
        LagQuery { group: Some(group), brief } => site.stream_json(site.report_on(&group, brief)).await,
        LagQuery { group: None, brief } => {
            site.stream_json(site.report(Selection { brief, ..Selection::default() }, Scope::Cluster)).await
        }
    }
}

async fn lag_of(site: State, Path(group): Path<String>) -> Reply {
    site.stream_json(site.report_on(&group, false)).await
}

async fn history(site: State, Path(group): Path<String>) -> Reply {
    let history = async {
        let history = site.source.history(group.clone()).await?;
        // A group that was deleted still has its history.
        if history == History::default() {
            site.report_on(&group, true).await?;
        }
        Ok(history)
    };
    site.stream_json(history).await
}

async fn cluster(site: State) -> Reply {
    site.stream_json(site.source.cluster(Scope::Cluster)).await
}

async fn alerts(site: State) -> Reply {
    site.stream_json(site.source.alerts(Scope::Cluster)).await
}

async fn act(site: &Site, action: AlertAction) -> Reply {
    site.source.act(action).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

async fn add_alert(site: State, body: Bytes) -> Reply {
    let not_a_rule =
        |error| Problem::new(StatusCode::BAD_REQUEST, format!("the body is not a rule: {error}"));
    act(&site, AlertAction::Add(serde_json::from_slice(&body).map_err(not_a_rule)?)).await
}

async fn remove_alert(site: State, Path(name): Path<String>) -> Reply {
    act(&site, AlertAction::Remove(name)).await
}

async fn test_alert(site: State, Path(name): Path<String>) -> Reply {
    act(&site, AlertAction::Test(name)).await
}
