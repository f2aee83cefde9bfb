//! How a connection between nodes begins: each side proves to be the node, of the cluster, that was meant.
//!
//! Each then signs both sides' random numbers with the cluster's secret. The caller goes first, so that a stranger
//! who calls is given nothing to guess the secret from.

use std::io::{self, ErrorKind};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use tidelog_access::random;
use tidelog_quorum::VoterId;
use tidelog_transport::Stream;
use tidelog_wire::{BrokerId, kafka_uuid};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use uuid::Uuid;

use super::{Seeds, receive, send};
use crate::security::PeerTrust;

/// Both sides open with this and the highest version that they speak, in every version to come. They go on in the
/// lower of the two, so that a cluster can be upgraded one node at a time.
const MAGIC: &[u8; 8] = b"TIDELOG\n";
const VERSION: u32 = 1;
const MAX_GREETING_BYTES: u32 = 4096;
const TLS_ALERT: u8 = 0x15;
const TLS_HANDSHAKE: u8 = 0x16;

type Nonce = [u8; 16];
type Proof = Option<Vec<u8>>;

/// Who this node is.
#[derive(Debug)]
pub struct Identity {
    pub voter: VoterId,
    pub run: Uuid,
    /// Unknown until it has first joined.
    pub cluster: OnceLock<Uuid>,
    pub seeds: Seeds,
    pub trust: Arc<PeerTrust>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Calls,
    /// Calls that go on for as long as the caller lives.
    Pulses,
    Replication,
    Queries,
    /// Kafka's protocol, on behalf of a visitor of the caller's console.
    Guest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Greeting {
    pub from: VoterId,
    pub run: Uuid,
    pub purpose: Purpose,
    cluster: Option<Uuid>,
    to: BrokerId,
    to_directory: Option<Uuid>,
}

/// Trying again will not help: somebody has to change something.
fn mistake(cause: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause)
}

async fn exchange_versions(stream: &mut Stream) -> io::Result<()> {
    stream.write_all(&[&MAGIC[..], &VERSION.to_be_bytes()].concat()).await?;
    stream.flush().await?;
    let mut magic = [stream.read_u8().await?; MAGIC.len()];
    if let TLS_ALERT | TLS_HANDSHAKE = magic[0] {
        return Err(mistake("it uses TLS, and this node's security.inter.broker.protocol does not".into()));
    }
    stream.read_exact(&mut magic[1..]).await?;
    if magic != *MAGIC {
        return Err(mistake("it does not speak Tidelog's node-to-node protocol".into()));
    }
    match stream.read_u32().await? {
        VERSION.. => Ok(()),
        other => Err(mistake(format!(
            "it speaks version {other} of the node-to-node protocol, and this node speaks version {VERSION}"
        ))),
    }
}

/// What the caller, or else the one called, signs.
fn statement(by_caller: bool, stream: &Stream, nonces: [Nonce; 2], greeting: &Greeting) -> Vec<u8> {
    postcard::to_stdvec(&(by_caller, stream.binding(), nonces, greeting)).expect("plain data serialises")
}

impl Identity {
    pub fn node(&self) -> BrokerId {
        BrokerId(self.voter.node)
    }

    /// The operator's list comes first, so that a whole cluster can be moved to new addresses.
    pub fn address_of<'a>(&'a self, node: BrokerId, recorded: &'a str) -> &'a str {
        self.seeds.0.get(&node).map_or(recorded, String::as_str)
    }

    pub(super) async fn greet(
        &self,
        (socket, host): (TcpStream, &str),
        (to, to_directory): (BrokerId, Option<Uuid>),
        purpose: Purpose,
    ) -> io::Result<Stream> {
        socket.set_nodelay(true)?;
        let mut stream = match self.trust.tls().map_err(|error| mistake(error.to_string()))? {
            Some((_, connector)) => connector.connect(host, socket).await?,
            None => socket.into(),
        };
        exchange_versions(&mut stream).await?;
        let cluster = self.cluster.get().copied();
        let greeting = Greeting { from: self.voter, run: self.run, purpose, cluster, to, to_directory };
        let nonces: [Nonce; 2] = [random(), receive(&mut stream, MAX_GREETING_BYTES).await?];
        let proof = self.trust.prove(&statement(true, &stream, nonces, &greeting));
        send(&mut stream, &(&greeting, nonces[0], proof)).await?;
        let verdict: Result<Proof, String> = receive(&mut stream, MAX_GREETING_BYTES).await?;
        let proof = verdict.map_err(|cause| mistake(cause.escape_debug().to_string()))?;
        let judged = self.trust.judge(&statement(false, &stream, nonces, &greeting), proof.as_deref());
        judged.map(|()| stream).map_err(|what| mistake(format!("node {to} has {what}")))
    }

    pub(super) async fn be_greeted(&self, socket: TcpStream) -> io::Result<(Greeting, Stream)> {
        socket.set_nodelay(true)?;
        let mut stream = match self.trust.tls().map_err(|error| mistake(error.to_string()))? {
            Some((acceptor, _)) => acceptor.accept(socket).await?,
            None => socket.into(),
        };
        exchange_versions(&mut stream).await?;
        let own: Nonce = random();
        send(&mut stream, &own).await?;
        let (greeting, theirs, proof): (Greeting, Nonce, Proof) =
            receive(&mut stream, MAX_GREETING_BYTES).await?;
        let [called, answered] = [true, false].map(|side| statement(side, &stream, [theirs, own], &greeting));
        let verdict = match (greeting.cluster, self.cluster.get()) {
            _ if let Err(what) = self.trust.judge(&called, proof.as_deref()) => {
                Err(format!("node {} has {what}", greeting.from.node))
            }
            (Some(theirs), Some(own)) if theirs != *own => Err(format!(
                "node {} belongs to cluster {}, and node {} to another cluster, {}",
                self.node(),
                kafka_uuid(*own),
                greeting.from.node,
                kafka_uuid(theirs)
            )),
            _ if greeting.to != self.node() => {
                Err(format!("node {} is at the address given for node {}", self.node(), greeting.to))
            }
            _ => Ok(proof.and_then(|_| self.trust.prove(&answered))),
        };
        // Calls to this node's wiped self are expected until it has taken that one's place.
        if verdict.is_ok() && greeting.to_directory.is_some_and(|meant| meant != self.voter.directory) {
            return Err(ErrorKind::NotFound.into());
        }
        send(&mut stream, &verdict).await?;
        verdict.map(|_| (greeting, stream)).map_err(mistake)
    }
}
