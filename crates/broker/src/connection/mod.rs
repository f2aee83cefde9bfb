//! A client's connection: one task that reads requests, handles them and writes the replies in order.
//!
//! Consecutive Produce requests, or consecutive OffsetCommits, wait for their commits side by side. Any
//! other request waits for the replies before it, so that a client reads its own writes.

mod budget;
mod gate;
pub mod guests;
mod inbox;
mod login;
mod meter;
mod outbox;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use tidelog_transport::{Reader, Writer};
use tidelog_wire::extension::ExtensionRequest;
use tidelog_wire::frame::{BadFrame, ReplyTo, Request, Unencodable};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, Sleep, sleep, timeout};

pub use budget::Budget;
pub use gate::Gate;
use inbox::Inbox;
use login::{Admitted, Login};
pub use outbox::Outbox;

use crate::api::{self, Caller, Pending};
use crate::node::Node;
use crate::security::Door;

/// With this many replies owed, or replies to this many partitions, the socket is not read.
const MAX_PENDING_WEIGHT: usize = 4096;
/// A client may close its sending side and still wait for its answers.
const GRACE_AFTER_HANG_UP: Duration = Duration::from_secs(1);
const CLOSINGS_LOGGED_AT_ONCE: u64 = 100;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Why a connection ends.
#[derive(Debug, thiserror::Error)]
pub enum Close {
    #[error("the client is gone or idle")]
    Gone,
    #[error(transparent)]
    BadFrame(#[from] BadFrame),
    #[error(transparent)]
    Unencodable(#[from] Unencodable),
    #[error(transparent)]
    Storage(#[from] tidelog_storage::Error),
    #[error("{0}")]
    Refused(String),
}

impl From<std::io::Error> for Close {
    fn from(_: std::io::Error) -> Self {
        Self::Gone
    }
}

/// Dropping this future ends the connections too.
pub async fn accept(node: Arc<Node>, socket: TcpListener, door: Arc<Door>) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = socket.accept() => match accepted {
                Ok((stream, peer)) => {
                    let Some(pass) = node.gate.admit(peer.ip()) else { continue };
                    connections.spawn(serve(node.clone(), (stream, pass), peer, door.clone()));
                }
                Err(error) => {
                    node.gate.note_failure(&error);
                    sleep(ACCEPT_RETRY_DELAY).await;
                }
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn serve(node: Arc<Node>, (stream, _pass): (TcpStream, gate::Pass), peer: SocketAddr, door: Arc<Door>) {
    let _ = stream.set_nodelay(true);
    if let Some(admitted) = login::admit(&node, &door, stream, peer).await {
        converse(&node, admitted, peer, &door.name).await;
    }
}

async fn converse(node: &Node, admitted: Admitted<'_>, peer: SocketAddr, listener: &str) {
    let Admitted { mut stream, principal, login } = admitted;
    let (reading, writing) = stream.split();
    let mut connection = Connection {
        caller: Caller::new(node, listener, principal, peer.ip()),
        login,
        reading,
        writing,
        inbox: Inbox::new(&node.budget, node.config.limits.free_bytes, node.config.max_request_bytes),
        outbox: Outbox::default(),
        pending: VecDeque::new(),
        pending_weight: 0,
        meter: Default::default(),
    };
    let Err(close) = connection.run(pin!(sleep(node.config.max_idle))).await;
    if !matches!(close, Close::Gone) && node.gate.closings.is_due_among(CLOSINGS_LOGGED_AT_ONCE) {
        tracing::warn!("closing the connection from {peer}: {}", close.to_string().escape_debug());
    }
    // The requests before the end still get their replies.
    let _ = timeout(GRACE_AFTER_HANG_UP, Box::pin(connection.settle())).await;
}

struct Connection<'a> {
    caller: Caller<'a>,
    login: Option<Box<Login<'a>>>,
    reading: Reader<'a>,
    writing: Writer<'a>,
    inbox: Inbox<'a>,
    outbox: Outbox,
    pending: VecDeque<Pending>,
    pending_weight: usize,
    meter: meter::Meter,
}

impl Connection<'_> {
    async fn run(&mut self, mut timer: Pin<&mut Sleep>) -> Result<std::convert::Infallible, Close> {
        let max_idle = self.caller.node.config.max_idle;
        let mut last_active = Instant::now();
        loop {
            while self.pending_weight < MAX_PENDING_WEIGHT && self.serve_next().await? {
                self.finish_pending()?;
                if self.outbox.is_full() {
                    self.flush().await?;
                }
            }
            let was_held_up = self.pending_weight >= MAX_PENDING_WEIGHT;
            self.finish_pending()?;
            self.flush().await?;
            let may_read = self.pending_weight < MAX_PENDING_WEIGHT && self.meter.muted_until.is_none();
            if was_held_up && may_read {
                continue;
            }

            // The timer is moved only to an earlier time, so most requests do not touch it.
            let due = self.pending.front().map_or(last_active + max_idle, |first| first.deadline);
            let due =
                self.inbox.next_review().into_iter().chain(self.meter.muted_until).fold(due, Instant::min);
            if due < timer.deadline() || timer.is_elapsed() {
                timer.as_mut().reset(due);
            }
            tokio::select! {
                biased;
                () = self.caller.watcher.notified(), if !self.pending.is_empty() => last_active = Instant::now(),
                () = &mut timer => {
                    self.inbox.review()?;
                    self.outbox.shrink();
                    if self.pending.is_empty() && last_active.elapsed() >= max_idle {
                        return Err(Close::Gone);
                    }
                }
                read = self.inbox.fill(&mut self.reading), if may_read => last_active = read.map(|()| Instant::now())?,
            }
        }
    }

    /// Says whether a whole request had arrived.
    async fn handle_next(&mut self) -> Result<bool, Close> {
        let Some(frame) = self.inbox.take_frame()? else { return Ok(false) };
        let traffic = &self.caller.node.traffic;
        traffic.count(&frame);
        if let Some(login) = &self.login {
            login.check_current(&frame)?;
        }
        let overlaps = [ApiKey::Produce, ApiKey::OffsetCommit]
            .iter()
            .any(|key| frame.starts_with(&(*key as i16).to_be_bytes()));
        let frame = if overlaps { frame } else { self.inbox.set_aside(frame) };
        if let Some(call) = ExtensionRequest::parse(&frame) {
            return Box::pin(self.answer_call(call?)).await.map(|()| true);
        }
        let request = Request::parse(frame);
        let key = request.as_ref().ok().map(|request| request.key);
        if self.pending.back().is_some_and(|last| Some(last.key()) != key) {
            Box::pin(self.settle()).await?;
        }
        let owed_before = self.pending.len();
        match request {
            Ok(request) if request.key == ApiKey::Produce => {
                let more = std::iter::from_fn(|| self.inbox.take_produce());
                let more = more.inspect(|frame| traffic.count(frame)).map(Request::parse);
                let run = std::iter::once(Ok(request)).chain(more).collect();
                api::produce::handle(&self.caller, run, &mut self.pending).await?;
            }
            Ok(request) if request.key == ApiKey::OffsetCommit => {
                self.pending.push_back(api::offset_commit::handle(&self.caller, &request).await?);
            }
            Ok(request) if let Some(login) = self.login.as_mut().filter(|login| login.wants(request.key)) => {
                Box::pin(login.answer(request, &mut self.outbox.bytes)).await?;
            }
            Ok(request) => self.answer(request).await?,
            Err(fault) => api::api_versions::answer_unknown(fault, &mut self.outbox.bytes)?,
        }
        self.pending_weight += self.pending.range(owed_before..).map(Pending::weight).sum::<usize>();
        Ok(true)
    }

    /// Runs a request that may wait for long, but not for longer than its client stays.
    async fn answer(&mut self, request: Request) -> Result<(), Close> {
        self.flush().await?;
        let mut answering = Box::pin(api::answer(&self.caller, request, &mut self.outbox));
        tokio::select! {
            biased;
            answered = &mut answering => return answered,
            () = self.inbox.hang_up(&mut self.reading) => self.caller.connection.close(),
        }
        timeout(GRACE_AFTER_HANG_UP, answering).await.unwrap_or(Err(Close::Gone))
    }

    async fn answer_call(
        &mut self,
        (to, client_id, call): (ReplyTo, String, ExtensionRequest),
    ) -> Result<(), Close> {
        self.settle().await?;
        let reply = api::extension::handle(&self.caller, &client_id, &call).await;
        Ok(to.encode(&reply, &mut self.outbox.bytes)?)
    }

    async fn flush(&mut self) -> Result<(), Close> {
        let unsent = self.outbox.bytes.len();
        let must_give_way = async {
            tokio::select! { () = self.inbox.evicted() => {}, () = self.caller.node.budget.crowded_out(unsent) => {} }
        };
        tokio::select! {
            biased;
            flushed = self.outbox.flush(&mut self.writing, self.caller.node.config.max_idle) => flushed,
            () = must_give_way => Err(Close::Refused("it did not read its replies while memory was short".into())),
        }
    }

    /// Encodes the replies at the front that are no longer waiting for anything.
    fn finish_pending(&mut self) -> Result<(), Close> {
        while let Some(done) = self.pending.pop_front_if(|first| first.is_settled(&self.caller)) {
            self.pending_weight = self.pending_weight.saturating_sub(done.weight());
            done.encode(&self.caller, &mut self.outbox.bytes)?;
        }
        Ok(())
    }

    /// Sends every reply that is owed.
    async fn settle(&mut self) -> Result<(), Close> {
        loop {
            self.finish_pending()?;
            self.flush().await?;
            let Some(first) = self.pending.front() else { return Ok(()) };
            let _ = tokio::time::timeout_at(first.deadline, self.caller.watcher.notified()).await;
        }
    }
}
