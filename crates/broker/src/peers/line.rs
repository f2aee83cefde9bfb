//! The calling side of a connection between nodes.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tidelog_quorum::VoterId;
use tidelog_transport::Stream;
use tidelog_wire::BrokerId;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use uuid::Uuid;

use super::{Call, Identity, MAX_CALL_BYTES, Purpose, Reply, receive, send};

/// Shorter than the kernel's growing pauses between attempts, so that a healed network is soon used.
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);

/// With a directory, only that one's node will do. An error of the kind `InvalidData` is an operator's mistake.
pub async fn dial(
    me: &Identity,
    to: (BrokerId, Option<Uuid>),
    address: &str,
    purpose: Purpose,
) -> io::Result<Stream> {
    let attempt = async {
        let address = me.address_of(to.0, address);
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host.trim_matches(['[', ']']));
        me.greet((TcpStream::connect(address).await?, host), to, purpose).await
    };
    timeout(DIAL_TIMEOUT, attempt).await?
}

/// Connects when it is first used, and again after a call that failed or was cancelled.
#[derive(Debug)]
pub struct Line {
    me: Arc<Identity>,
    to: (BrokerId, Option<Uuid>),
    address: String,
    purpose: Purpose,
    stream: Option<Stream>,
}

impl Line {
    pub fn new(me: Arc<Identity>, to: BrokerId, address: &str, purpose: Purpose) -> Self {
        Self { me, to: (to, None), address: address.to_owned(), purpose, stream: None }
    }

    pub async fn connect(&mut self) -> io::Result<()> {
        if self.stream.is_none() {
            self.stream = Some(dial(&self.me, self.to, &self.address, self.purpose).await?);
        }
        Ok(())
    }

    pub async fn call(&mut self, call: &Call) -> io::Result<Reply> {
        self.connect().await?;
        let mut stream = self.stream.take().expect("it has just connected");
        send(&mut stream, call).await?;
        let reply = receive(&mut stream, MAX_CALL_BYTES).await?;
        self.stream = Some(stream);
        Ok(reply)
    }

    /// Returns when the other end closes an idle line.
    pub async fn closed(&mut self) {
        match &mut self.stream {
            Some(stream) => drop(stream.read(&mut [0]).await),
            None => std::future::pending().await,
        }
    }
}

pub struct RaftDialer(pub Arc<Identity>);

impl tidelog_quorum::Dialer for RaftDialer {
    type Line = Line;

    fn line(&self, to: VoterId, address: &str) -> Line {
        let node = BrokerId(to.node);
        Line { to: (node, Some(to.directory)), ..Line::new(self.0.clone(), node, address, Purpose::Calls) }
    }
}

impl tidelog_quorum::Line for Line {
    async fn call(&mut self, request: Vec<u8>) -> io::Result<Vec<u8>> {
        match Line::call(self, &Call::Raft(request)).await? {
            Reply::Raft(response) => Ok(response),
            _ => Err(io::Error::other("the reply does not fit the call")),
        }
    }
}
