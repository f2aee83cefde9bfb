//! How a connection between nodes begins: each side proves to be the node, of the cluster, that was meant.

use std::io::{self, ErrorKind};
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use tidelog_quorum::VoterId;
use tidelog_wire::{BrokerId, kafka_uuid};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use uuid::Uuid;

use super::{Seeds, receive, send};

/// Both sides open with this and their version, in every version to come.
const MAGIC: &[u8; 8] = b"TIDELOG\n";
const VERSION: u32 = 1;
const MAX_GREETING_BYTES: u32 = 4096;

/// Who this node is.
#[derive(Debug)]
pub struct Identity {
    pub voter: VoterId,
    pub run: Uuid,
    /// Unknown until it has first joined.
    pub cluster: OnceLock<Uuid>,
    pub seeds: Seeds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Calls,
    /// Calls that go on for as long as the caller lives.
    Pulses,
    Replication,
    Queries,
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

async fn exchange_versions(stream: &mut TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    stream.write_all(&[&MAGIC[..], &VERSION.to_be_bytes()].concat()).await?;
    let mut magic = [0; MAGIC.len()];
    stream.read_exact(&mut magic).await?;
    if magic != *MAGIC {
        return Err(mistake("it does not speak Tidelog's node-to-node protocol".into()));
    }
    match stream.read_u32().await? {
        VERSION => Ok(()),
        other => Err(mistake(format!(
            "it speaks version {other} of the node-to-node protocol, and this node speaks version {VERSION}"
        ))),
    }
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
        stream: &mut TcpStream,
        (to, to_directory): (BrokerId, Option<Uuid>),
        purpose: Purpose,
    ) -> io::Result<()> {
        exchange_versions(stream).await?;
        let cluster = self.cluster.get().copied();
        send(stream, &Greeting { from: self.voter, run: self.run, purpose, cluster, to, to_directory })
            .await?;
        let verdict: Result<(), String> = receive(stream, MAX_GREETING_BYTES).await?;
        verdict.map_err(|cause| mistake(cause.escape_debug().to_string()))
    }

    pub(super) async fn be_greeted(&self, stream: &mut TcpStream) -> io::Result<Greeting> {
        exchange_versions(stream).await?;
        let greeting: Greeting = receive(stream, MAX_GREETING_BYTES).await?;
        let verdict = match (greeting.cluster, self.cluster.get()) {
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
            _ => Ok(()),
        };
        // Calls to this node's wiped self are expected until it has taken that one's place.
        if verdict.is_ok() && greeting.to_directory.is_some_and(|meant| meant != self.voter.directory) {
            return Err(ErrorKind::NotFound.into());
        }
        send(stream, &verdict).await?;
        verdict.map(|()| greeting).map_err(mistake)
    }
}
