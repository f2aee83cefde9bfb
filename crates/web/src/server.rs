//! Accepts HTTP connections, with or without TLS, and bounds what one may cost before it is known.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tidelog_transport::{Acceptor, Lobby, Stream};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::Visitor;

/// Beyond these, the address that has the most loses its oldest.
const MAX_CONNECTIONS: usize = 1024;
/// For a TLS handshake, and then for the head of each request.
const PATIENCE: Duration = Duration::from_secs(10);
/// A link may hold a group's name, escaped.
const MAX_HEAD_BYTES: usize = 128 << 10;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// It never returns. Dropping it ends the connections too.
pub async fn serve(listener: TcpListener, tls: Option<Acceptor>, routes: Router) {
    let (mut connections, lobby) = (JoinSet::new(), Arc::new(Lobby::new(MAX_CONNECTIONS)));
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((socket, from)) => {
                    let (lobby, conversation) = (lobby.clone(), converse(socket, from, tls.clone(), routes.clone()));
                    connections.spawn(async move { lobby.hold(from.ip(), conversation).await });
                }
                Err(_) => sleep(ACCEPT_RETRY_DELAY).await,
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn converse(socket: TcpStream, from: SocketAddr, tls: Option<Acceptor>, routes: Router) -> Option<()> {
    socket.set_nodelay(true).ok()?;
    let stream = match tls {
        Some(tls) => timeout(PATIENCE, tls.accept(socket)).await.ok()?.ok()?,
        None => Stream::from(socket),
    };
    let (visitor, routes) =
        (Visitor { from, subject: stream.subject(), login: None }, TowerToHyperService::new(routes));
    let service = service_fn(|mut request| {
        request.extensions_mut().insert(visitor.clone());
        routes.call(request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(MAX_HEAD_BYTES);
    http.serve_connection(TokioIo::new(stream), service).await.ok()
}
