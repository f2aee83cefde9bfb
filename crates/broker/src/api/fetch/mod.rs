//! Fetch: look at every partition, park until there is enough to send, and leave the sending to the kernel.

mod look;
mod session;

use std::collections::BTreeSet;

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_response::NodeEndpoint;
use tidelog_coordinator::Client;
use tidelog_storage::Slice;
use tidelog_wire::fetch_reply::{Advice, FetchReply};
use tidelog_wire::frame::ReplyTo;
use tokio::time::timeout_at;

use look::Seen;
pub use session::Sessions;
use session::{Key, Session};

use super::Caller;
use super::fields::{broker, text};
use crate::clock;
use crate::connection::{Close, Outbox};

/// Copying a slice this small costs less than the two system calls that a hole needs.
const INLINE_SLICE_BYTES: usize = 16 << 10;
const INLINE_TOTAL_BYTES: usize = 256 << 10;

pub async fn handle(
    caller: &Caller<'_>,
    client: Client,
    request: FetchRequest,
    to: ReplyTo,
    out: &mut Outbox,
) -> Result<(), Close> {
    let (node, deadline) = (caller.node, clock::deadline_after(request.max_wait_ms));
    let mut session = match node.sessions.open(&request, to.version) {
        Ok(session) => session,
        Err(code) => {
            FetchReply::begin(&mut out.bytes, to, Err(code), false, 0).finish(&[]);
            return Ok(());
        }
    };
    let max_bytes = usize::try_from(request.max_bytes).unwrap_or(0).min(caller.max_fetch_bytes);
    let min_bytes = usize::try_from(request.min_bytes).unwrap_or(0).min(max_bytes.max(1));
    let mut may_wait = request.max_wait_ms > 0;
    drop(request);

    let seen = loop {
        let seen = look::at_all(caller, client, &session, max_bytes);
        let enough = seen.iter().map(Seen::size).sum::<usize>() >= min_bytes;
        if !may_wait || enough || seen.is_empty() || seen.iter().any(|seen| seen.urgent) {
            break seen;
        }
        may_wait = timeout_at(deadline, caller.watcher.notified()).await.is_ok();
    };
    let kept = node.sessions.has_room_for(&mut session);
    let outcome = encode(caller, &session, &seen, to, out);
    if kept {
        session.note_sent(&seen);
        node.sessions.keep(session);
    }
    outcome
}

fn encode(
    caller: &Caller<'_>,
    session: &Session,
    seen: &[Seen],
    to: ReplyTo,
    Outbox { bytes, holes }: &mut Outbox,
) -> Result<(), Close> {
    let news = session.wants.iter().zip(seen).filter(|((_, want), seen)| want.is_news(seen));
    let news: Vec<(&Key, &Seen)> = news.map(|((key, _), seen)| (key, seen)).collect();
    let topics = || news.chunk_by(|(a, _), (b, _)| a.topic == b.topic);

    let start = bytes.len();
    let mut reply = FetchReply::begin(bytes, to, Ok(session.id), session.read_committed, topics().count());
    let mut place = |out: &mut Vec<u8>, slice: &Slice| {
        if slice.size() <= INLINE_SLICE_BYTES && out.len() < INLINE_TOTAL_BYTES {
            return slice.file.read_into(slice.range.clone(), out);
        }
        holes.push((out.len(), slice.clone()));
        Ok(())
    };
    let mut outcome = Ok(());
    for partitions in topics() {
        let (name, id) = partitions[0].0.topic.name_and_id();
        reply.begin_topic(name, id, partitions.len());
        for (key, seen) in partitions {
            let records = |out: &mut Vec<u8>| seen.slice.iter().try_for_each(|slice| place(out, slice));
            outcome =
                outcome.and(reply.partition(key.partition, seen.status, &seen.aborted, seen.size(), records));
        }
        reply.end_topic();
    }
    reply.finish(&leaders_named(caller, seen));
    if outcome.is_err() {
        bytes.truncate(start);
        holes.clear();
    }
    Ok(outcome?)
}

fn leaders_named(caller: &Caller<'_>, seen: &[Seen]) -> Vec<NodeEndpoint> {
    let named = seen.iter().filter_map(|seen| match seen.status.advice {
        Some(Advice::AskLeader(leader, _)) => Some(leader),
        _ => None,
    });
    let endpoint_of = |id| {
        let catalog = caller.node.catalog.read();
        let found = catalog.image.brokers().get(&id)?;
        let endpoint = found.endpoint(caller.listener)?;
        let node =
            NodeEndpoint::default().with_node_id(broker(Some(id))).with_rack(found.rack.as_ref().map(text));
        Some(node.with_host(text(&endpoint.host)).with_port(endpoint.port.into()))
    };
    named.collect::<BTreeSet<_>>().into_iter().filter_map(endpoint_of).collect()
}
