//! The HTTP routes that the broker and `tidelog monitor` share: the console, metrics and the JSON APIs.
//!
//! Figures come from a [`Source`]. Users' text is only ever written as a JSON string, or escaped.
//! No route sees anything but what an [`Entrance`] has given its visitor.
//! Every route that is not a GET passes the guard against other sites first.

mod api;
mod burrow;
mod console;
mod entrance;
mod guard;
mod metrics;
mod openapi;
mod reply;
mod server;
mod skips;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::http::Uri;
use axum::routing::get;
use axum::{Router, middleware};
use futures_util::future::BoxFuture;
use tidelog_access::Principal;
use tidelog_lag::alerts::{AlertAction, Alerts};
use tidelog_lag::{Cluster, GroupReport, History, Report, Selection};
use tidelog_wire::extension::skips::Skip;
use tidelog_wire::{ErrorCode, Refusal};
use tokio::sync::{OnceCell, Semaphore};

pub use entrance::{Admission, Entrance, Visitor};
pub use metrics::Families;
pub use server::serve;

/// How many large replies are written at once. Each keeps a snapshot of all groups alive.
const MAX_WRITERS: usize = 8;

pub type Answer<'a, T> = BoxFuture<'a, Result<T, Refusal>>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// Only what this node knows without asking others.
    #[default]
    Node,
    Cluster,
}

/// A refusal that something is not found becomes a 404, one for lack of a right a 403, one that is retriable a 503, and any other a 400.
pub trait Source: Send + Sync + 'static {
    /// `None` if it stands outside the cluster, and so is in charge of all of it.
    fn node_id(&self) -> Option<i32>;
    /// One page.
    fn lag(&self, selection: Selection, scope: Scope) -> Answer<'_, Report>;
    fn history(&self, group: String) -> Answer<'_, History>;
    fn skips(&self, group: Option<String>) -> Answer<'_, Vec<Skip>>;
    /// Every node and partition. Offsets, sizes and loads are only those in scope.
    fn cluster(&self, scope: Scope) -> Answer<'_, Cluster>;
    fn alerts(&self, scope: Scope) -> Answer<'_, Alerts>;
    fn act(&self, action: AlertAction) -> Answer<'_, ()>;
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// The address that is listened on.
    pub address: SocketAddr,
    /// The URL by which people reach it.
    pub url: String,
    /// Whether routes that change something are served on an address other than loopback.
    pub allow_remote_changes: bool,
    /// Whether records are shown on an address other than loopback.
    pub allow_remote_records: bool,
    pub cluster_name: String,
    pub families: Families,
}

/// Whether links can start with it.
pub fn is_base_url(text: &str) -> bool {
    let is_base = |url: Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.query().is_none();
    text.parse().is_ok_and(is_base) && !text.contains(['#', '@'])
}

/// What every handler is given. It is made for each request.
struct Site {
    source: Arc<dyn Source>,
    settings: Arc<Settings>,
    writers: Arc<Semaphore>,
    visits: Arc<Semaphore>,
    kafka: tidelog_client::Config,
    /// It connects when a page first needs it.
    client: Arc<OnceCell<tidelog_client::Client>>,
    /// `None` for a visitor who has not logged in.
    principal: Option<Principal>,
}

type State = axum::Extension<Arc<Site>>;

impl Site {
    async fn report(&self, selection: Selection, scope: Scope) -> Result<Report, Refusal> {
        Report::gather(selection, |page| self.source.lag(page, scope)).await
    }

    /// A report of one group.
    async fn report_on(&self, group: &str, brief: bool) -> Result<Report, Refusal> {
        let selection = Selection { group: Some(group.to_owned()), brief, after: None };
        let report = self.report(selection, Scope::Cluster).await?;
        match report.gaps.first() {
            _ if !report.groups.is_empty() => Ok(report),
            Some(gap) => Err(Refusal::new(ErrorCode::CoordinatorNotAvailable, gap)),
            None => {
                Err(Refusal::new(ErrorCode::ResourceNotFound, format!("there is no group named {group:?}")))
            }
        }
    }

    async fn group(&self, name: &str) -> Result<Arc<GroupReport>, Refusal> {
        Ok(self.report_on(name, false).await?.groups.remove(0))
    }
}

/// Without the guard's layer, no handler has anything to work with.
pub fn unguarded_routes() -> Router {
    let metrics = Router::new().route("/metrics", get(metrics::serve));
    metrics.merge(api::routes()).merge(burrow::routes()).merge(console::routes())
}

pub fn routes(entrance: impl Entrance, settings: Settings) -> Router {
    let gate = guard::Gate {
        entrance: Arc::new(entrance),
        settings: settings.into(),
        writers: Semaphore::new(MAX_WRITERS).into(),
        visits: Semaphore::new(console::MAX_VISITS).into(),
    };
    unguarded_routes().layer(middleware::from_fn_with_state(gate, guard::check))
}
