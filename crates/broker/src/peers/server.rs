//! The answering side of connections between nodes.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use tidelog_transport::{Lobby, Stream};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::{Call, Greeting, MAX_CALL_BYTES, Purpose, Reply, receive, send};
use crate::complaints::Complaints;
use crate::control::Control;

const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
/// Callers that have yet to prove that they are nodes.
const MAX_STRANGERS: usize = 256;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// A caller that vanished leaves a connection that never closes. One that is only quiet dials again.
pub const MAX_IDLE: Duration = Duration::from_secs(600);

/// It leaves this thread, so that record bytes never delay a heartbeat.
pub type IncomingLink = (Greeting, Stream);

/// Where the connections go that are served on other threads.
#[derive(Clone)]
pub struct Handoffs {
    pub replication: mpsc::Sender<IncomingLink>,
    pub queries: mpsc::Sender<IncomingLink>,
    pub guests: mpsc::Sender<Stream>,
}

pub async fn serve(control: Control, socket: TcpListener, links: Handoffs) {
    let (complaints, lobby) = (Arc::new(Complaints::default()), Arc::new(Lobby::new(MAX_STRANGERS)));
    loop {
        let Ok((stream, address)) = socket.accept().await else {
            sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        let (control, links, complaints) = (control.clone(), links.clone(), complaints.clone());
        let lobby = lobby.clone();
        tokio::spawn(async move {
            let greeted = lobby.hold(address.ip(), timeout(GREETING_TIMEOUT, control.me.be_greeted(stream)));
            let Some(Ok(greeted)) = greeted.await else { return };
            let ended = async { converse(&control, greeted?, &links).await }.await;
            if let Some(mistake) =
                ended.err().filter(|error| error.kind() == ErrorKind::InvalidData && complaints.is_due())
            {
                tracing::warn!("refused a node-to-node connection from {}: {mistake}", address.ip());
            }
        });
        // Heartbeats share this thread, so a crowd of callers gets one handshake in at a time.
        tokio::task::yield_now().await;
    }
}

async fn converse(
    control: &Control,
    (greeting, mut stream): IncomingLink,
    links: &Handoffs,
) -> io::Result<()> {
    let elsewhere = match greeting.purpose {
        Purpose::Replication => Some(&links.replication),
        Purpose::Queries => Some(&links.queries),
        Purpose::Guest => return links.guests.try_send(stream).map_err(io::Error::other),
        Purpose::Calls | Purpose::Pulses => None,
    };
    if let Some(elsewhere) = elsewhere {
        return elsewhere.try_send((greeting, stream)).map_err(io::Error::other);
    }
    let pulsing = (greeting.purpose == Purpose::Pulses).then(|| control.pulses.note_caller(greeting.run));
    let ended = answer_calls(control, &greeting, &mut stream).await;
    if let Some(connection) = pulsing {
        let was_closed = ended.as_ref().is_err_and(|error| error.kind() != ErrorKind::TimedOut);
        control.pulses.note_hang_up(greeting.run, connection, was_closed);
    }
    ended
}

async fn answer_calls(control: &Control, caller: &Greeting, stream: &mut Stream) -> io::Result<()> {
    loop {
        let reply = match timeout(MAX_IDLE, receive(stream, MAX_CALL_BYTES)).await?? {
            Call::Raft(request) => {
                Reply::Raft(control.quorum.answer(&request).await.map_err(io::Error::other)?)
            }
            Call::Pulse(pulse) => Reply::Pulse(control.answer_pulse(pulse)),
            Call::Controller(business) => {
                Reply::Controller(control.attend(caller.from, caller.run, business).await)
            }
        };
        timeout(MAX_IDLE, send(stream, &reply)).await??;
    }
}
