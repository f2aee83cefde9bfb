//! The HTTP routes.

mod entrance;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use tidelog_cluster::PartitionState;
use tidelog_transport::Acceptor;
use tidelog_wire::BrokerId;
use tokio::net::TcpListener;

pub use entrance::Entrance;

use crate::catalog::SharedCatalog;

/// A rolling restart may go on to the next node once this one is ready.
pub struct Readiness {
    node: BrokerId,
    catalog: SharedCatalog,
    serving: AtomicBool,
    /// It stays so, or one slow replica would take a working node out of service.
    caught_up: AtomicBool,
}

impl Readiness {
    pub fn new(node: BrokerId, catalog: SharedCatalog) -> Self {
        Self { node, catalog, serving: false.into(), caught_up: false.into() }
    }

    pub fn set_serving(&self, serving: bool) {
        self.serving.store(serving, Relaxed);
    }

    fn check(&self) -> Result<(), &'static str> {
        let image = &self.catalog.read().image;
        let is_behind = |state: &PartitionState| {
            let is_owed =
                state.replicas.contains(&self.node) && !state.adding().any(|added| added == self.node);
            is_owed && state.leader.is_some() && !state.isr.contains(&self.node)
        };
        if !self.serving.load(Relaxed) {
            Err("starting or stopping")
        } else if !image.is_active(self.node) {
            Err("fenced")
        } else if !self.caught_up.load(Relaxed) && image.partitions().any(|(_, state)| is_behind(state)) {
            Err("catching up")
        } else {
            self.caught_up.store(true, Relaxed);
            Ok(())
        }
    }
}

/// Answers from before the logs are opened, so that a long recovery does not look like a dead process.
/// The two probes need no login.
pub async fn serve(listener: TcpListener, tls: Option<Acceptor>, readiness: Arc<Readiness>, shared: Router) {
    let ready = move || async move {
        match readiness.check() {
            Ok(()) => (StatusCode::OK, "ready\n".to_owned()),
            Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {why}\n")),
        }
    };
    let routes = shared.route("/healthz", get(async || "ok\n")).route("/readyz", get(ready));
    tidelog_web::serve(listener, tls, routes).await;
}
