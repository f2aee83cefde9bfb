//! The console: pages that are drawn on the server, and work without their script.
//!
//! Figures come from the [`Source`](crate::Source). Records, replays and the ledger go through a Kafka client,
//! as the commands' do. Templates escape all that they are given, and the policy forbids inline code besides.

mod activity;
mod alerts;
mod chart;
mod group;
mod groups;
mod layout;
mod link;
mod nodes;
mod parts;
mod records;
mod replay;
mod skips;
mod steering;
mod text;
mod topics;
mod visit;

use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, LOCATION, REFERRER_POLICY};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use tidelog_client::Config;
use tokio::time::timeout;

use self::layout::{ASSETS, Page};
use self::visit::{Fault, Outcome, Visit};

/// How many pages are made at once.
pub(crate) const MAX_VISITS: usize = 8;
/// For a turn and the page together.
const PATIENCE: Duration = Duration::from_secs(20);
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'self'; frame-ancestors 'none'";

type Route = MethodRouter;

/// The ledger of skips tells a group's readers from tools by their client ids.
pub(crate) fn own(kafka: Config) -> Config {
    Config { client_id: "tidelog-console".to_owned(), patience: PATIENCE / 4, ..kafka }
}

pub(crate) fn routes() -> Router {
    let pages = Router::new()
        .route("/", page(groups::show))
        .route("/groups", page(groups::show))
        .route("/groups/{group}", page(group::show))
        .route("/groups/{group}/replay", page(replay::preview).merge(action(replay::execute)))
        .route("/groups/{group}/pause", action(steering::pause))
        .route("/groups/{group}/resume", action(steering::resume))
        .route("/groups/{group}/cancel", action(steering::cancel))
        .route("/groups/{group}/dismiss", action(skips::dismiss))
        .route("/topics", page(topics::list))
        .route("/topics/{topic}", page(topics::show))
        .route("/topics/{topic}/{partition}/{offset}", page(records::show))
        .route("/nodes", page(nodes::show))
        .route("/alerts", page(alerts::show))
        .route("/skips", page(skips::show));
    ASSETS.iter().fold(pages, |router, asset| {
        // A page names each asset with its checksum.
        let headers = [(CONTENT_TYPE, asset.media_type), (CACHE_CONTROL, "max-age=31536000, immutable")];
        router.route(&format!("/assets/{}", asset.name), get(async move || (headers, asset.text)))
    })
}

fn page<F: Future<Output = Outcome<Page>> + Send + 'static>(make: fn(Visit) -> F) -> Route {
    get(move |visit: Visit| async move {
        match in_turn(&visit, make(visit.clone())).await {
            Ok(page) => respond(&visit, StatusCode::OK, page),
            Err(fault) => respond(&visit, fault.status, fault.page(&visit)),
        }
    })
}

/// `act` gives the link to go on to. Its arguments are in the URL, since a browser rewrites the line breaks
/// in a form's fields.
fn action<F: Future<Output = Outcome<String>> + Send + 'static>(act: fn(Visit) -> F) -> Route {
    post(move |visit: Visit| async move {
        match in_turn(&visit, async {
            visit.may_change()?;
            act(visit.clone()).await
        })
        .await
        {
            Ok(next) => (StatusCode::SEE_OTHER, [(LOCATION, visit.root() + &next)]).into_response(),
            Err(fault) => respond(&visit, fault.status, fault.page(&visit)),
        }
    })
}

async fn in_turn<T>(visit: &Visit, work: impl Future<Output = Outcome<T>>) -> Outcome<T> {
    let work = async {
        let _turn = visit.site.visits.acquire().await;
        work.await
    };
    timeout(PATIENCE, work).await.unwrap_or_else(|_| {
        let fault = Fault::new(StatusCode::SERVICE_UNAVAILABLE, "the cluster did not answer in time");
        Err(fault.help("the page of nodes shows which are down"))
    })
}

fn respond(visit: &Visit, status: StatusCode, page: Page) -> Response {
    let headers = [(CONTENT_SECURITY_POLICY, POLICY), (REFERRER_POLICY, "same-origin")];
    (status, headers, Html(page.render(visit).into_string())).into_response()
}
