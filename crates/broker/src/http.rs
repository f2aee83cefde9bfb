//! The HTTP routes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;

/// Answers from before the logs are opened, so that a long recovery does not look like a dead process.
pub async fn serve(listener: TcpListener, ready: Arc<AtomicBool>) {
    let readiness = move || async move {
        match ready.load(Ordering::Relaxed) {
            true => (StatusCode::OK, "ready\n"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
        }
    };
    let routes = Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(readiness));
    // It waits out errors in accepting, so it never returns.
    let _ = axum::serve(listener, routes).await;
}
