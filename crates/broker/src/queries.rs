//! Questions that one broker asks another, or itself, about what only that one knows.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidelog_transport::Stream;
use tidelog_wire::{BrokerId, ErrorCode, Refusal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::api::extension::ListSkips;
use crate::decoders::is;
use crate::groups::{audit, holds};
use crate::lag;
use crate::node::Node;
use crate::peers::{self, IncomingLink, MAX_CALL_BYTES, MAX_IDLE, Purpose};
use crate::transactions::{admission, markers, naming};

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_IDLE_PER_PEER: usize = 64;

/// It must be harmless to answer one twice. Both it and its answer travel in postcard's format.
pub trait Query: Serialize + DeserializeOwned {
    const NAME: &str;
    type Answer: Serialize + DeserializeOwned;

    fn answer(self, node: &Node) -> impl Future<Output = Self::Answer> + Send;
}

macro_rules! known {
    ($($query:ty,)*) => {
        /// `None` if the question is unknown here.
        async fn answer_named(node: &Node, name: &str, question: &[u8]) -> Option<Bytes> {
            $(if name == <$query>::NAME {
                let query: $query = postcard::from_bytes(question).ok()?;
                return Some(encode(&Box::pin(query.answer(node)).await));
            })*
            None
        }

        pub fn is_question_or_answer(bytes: &[u8]) -> bool {
            $(is::<$query>(bytes) | is::<<$query as Query>::Answer>(bytes))|*
        }
    };
}

known! {
    lag::MeasureLogs,
    lag::OwnAlerts,
    lag::OwnHistory,
    lag::OwnLag,
    lag::OwnLoad,
    audit::Testify,
    holds::GetHolds,
    holds::Foresee,
    ListSkips,
    crate::groups::losses::EnterLosses,
    crate::upkeep::CopyOf,
    crate::upkeep::retention::GiveWay,
    admission::Enlist,
    markers::WriteMarkers,
    naming::NameProducers,
}

fn encode(value: &impl Serialize) -> Bytes {
    postcard::to_stdvec(value).expect("plain data serialises").into()
}

/// Connections that are not in use.
#[derive(Debug, Default)]
pub struct Lines(Mutex<HashMap<BrokerId, Vec<Stream>>>);

pub async fn ask<Q: Query>(node: &Node, whom: BrokerId, query: Q) -> Result<Q::Answer, Refusal> {
    if whom == node.id {
        return Ok(query.answer(node).await);
    }
    let asking = async {
        let answer = timeout(PATIENCE, exchange(node, whom, &(Q::NAME, encode(&query)))).await??;
        let answer = answer.ok_or_else(|| io::Error::other("it does not know the question"))?;
        postcard::from_bytes(&answer).map_err(io::Error::other)
    };
    asking.await.map_err(|error: io::Error| {
        Refusal::new(ErrorCode::NetworkException, format!("Node {whom} did not answer: {error}."))
    })
}

async fn exchange(node: &Node, whom: BrokerId, question: &(&str, Bytes)) -> io::Result<Option<Bytes>> {
    loop {
        let idle = node.lines.0.lock().get_mut(&whom).and_then(Vec::pop);
        let was_idle = idle.is_some();
        let mut stream = match idle {
            Some(stream) => stream,
            None => node.dial(whom, Purpose::Queries).await?,
        };
        let sent = peers::send(&mut stream, question).await;
        match async {
            sent?;
            peers::receive(&mut stream, MAX_CALL_BYTES).await
        }
        .await
        {
            // The other end may have closed it while it lay idle.
            Err(_) if was_idle => {}
            Err(error) => return Err(error),
            Ok(answer) => {
                let mut lines = node.lines.0.lock();
                let idle = lines.entry(whom).or_default();
                idle.extend((idle.len() < MAX_IDLE_PER_PEER).then_some(stream));
                return Ok(answer);
            }
        }
    }
}

/// Dropping this future ends the connections too.
pub async fn serve(node: Arc<Node>, mut incoming: mpsc::Receiver<IncomingLink>) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some((_, stream)) = incoming.recv() => drop(connections.spawn(converse(node.clone(), stream))),
            Some(_) = connections.join_next() => {}
            else => return,
        }
    }
}

async fn converse(node: Arc<Node>, stream: Stream) -> io::Result<()> {
    let mut stream = stream.adopt()?;
    loop {
        let (name, question): (String, Bytes) =
            timeout(MAX_IDLE, peers::receive(&mut stream, MAX_CALL_BYTES)).await??;
        let answer = answer_named(&node, &name, &question).await;
        timeout(MAX_IDLE, peers::send(&mut stream, &answer)).await??;
    }
}
