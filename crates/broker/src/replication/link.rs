//! One connection that carries, both ways, the messages of every partition that two brokers share.
//!
//! A frame is its size, the partition and the message, and then any records. An empty one shows that the
//! link is alive. The socket's buffers are the only flow control, and no client's memory budget applies.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use tidelog_replica::{Message, Outgoing, Received};
use tidelog_transport::{Reader, Stream, Writer};
use tidelog_wire::{BrokerId, PartitionId};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::outlet::Outlet;
use crate::clock;
use crate::host::Host;
use crate::node::Node;
use crate::partition::Partition;

const SIZE_BYTES: usize = 4;
/// A partition's turn, so that one that is catching up does not hold up the others.
const TURN_BYTES: usize = 512 << 10;
/// Small messages are gathered up to this much for one write. Larger records are not copied.
const GATHER_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 256 << 10;
/// Above any batch that a producer can send or a coordinator can make.
const MAX_FRAME_BYTES: usize = i32::MAX as usize;
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// What one turn at a tiny rate owes must not outlast a change to a sensible one.
const MAX_THROTTLE_PAUSE: Duration = Duration::from_secs(60);

struct Link<'a> {
    node: &'a Node,
    host: &'a Host,
    peer: BrokerId,
    outlet: Arc<Outlet>,
    /// The followers that could not store what came, and when each may ask for it again.
    resting: Mutex<HashMap<PartitionId, Instant>>,
}

/// Returns when the link has broken. It may be cancelled.
pub(super) async fn run(node: &Node, peer: BrokerId, mut stream: Stream) {
    let host = &*node.host;
    let link = Link { node, host, peer, outlet: host.outlets.open(peer), resting: Mutex::default() };
    link.reset_replicas();
    let (reading, writing) = stream.split();
    let (mut receiving, mut sending) = (pin!(link.receive(reading)), pin!(link.send(writing)));
    let mut sends_first = false;
    poll_fn(|context| {
        // The half that goes first may use up the task's whole turn.
        sends_first = !sends_first;
        if sends_first && sending.as_mut().poll(context).is_ready() {
            return Poll::Ready(());
        }
        // What is received often has an answer. If this task woke itself for it, tokio would wake a second thread.
        link.outlet.stop_waking();
        if receiving.as_mut().poll(context).is_ready() {
            return Poll::Ready(());
        }
        sending.as_mut().poll(context).map(drop)
    })
    .await
}

impl Drop for Link<'_> {
    fn drop(&mut self) {
        self.host.outlets.close(self.peer);
        self.reset_replicas();
    }
}

impl Link<'_> {
    fn reset_replicas(&self) {
        for partition in self.node.catalog.read().hosted() {
            let _ = partition.change(|replica| replica.reset_link(self.peer));
        }
    }

    async fn receive(&self, mut socket: Reader<'_>) -> io::Result<Infallible> {
        let mut buffer = BytesMut::new();
        loop {
            while let Some(size) = buffer.first_chunk().map(|size| u32::from_be_bytes(*size) as usize)
                && buffer.len() >= SIZE_BYTES + size
            {
                let frame = buffer.split_to(SIZE_BYTES + size).freeze();
                if size > 0 {
                    let ((id, mut message), records): ((PartitionId, Message), _) =
                        postcard::take_from_bytes(&frame[SIZE_BYTES..]).map_err(io::Error::other)?;
                    message.records = frame.slice_ref(records);
                    self.deliver(id, message);
                }
            }
            if buffer.len() > MAX_FRAME_BYTES {
                return Err(io::Error::other("the frame is too large"));
            }
            if buffer.capacity() - buffer.len() < GATHER_BYTES {
                buffer.reserve(READ_BYTES);
            }
            if timeout(self.node.config.session_timeout, socket.read_buf(&mut buffer)).await?? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    /// A message for a partition that is not here yet is dropped. Its replica speaks first when it is.
    fn deliver(&self, id: PartitionId, mut message: Message) {
        let Some(partition) = self.node.catalog.read().partition(id).cloned() else { return };
        let is_internal = || self.node.catalog.read().topic(id.topic).is_ok_and(|topic| topic.is_internal());
        let has_no_room = self.host.space.is_critical() && !message.records.is_empty() && !is_internal();
        if has_no_room {
            // The rest of the message says what may be deleted.
            message.records.clear();
            partition.note_turned_away();
        }
        self.host.note_written(message.records.len());
        let stored = loop {
            match partition.change(|replica| {
                replica.receive((clock::steady_ms(), clock::wall_ms()), self.peer, &message)
            }) {
                Ok(Ok(Received::Done)) | Err(_) => break Ok(()),
                Ok(Ok(Received::NeedsSegment)) => match partition.add_segment() {
                    Ok(()) => {}
                    failed => break failed,
                },
                Ok(Err(error)) => break Err(partition.complain(error)),
            }
        };
        if stored.is_err() || has_no_room {
            self.resting.lock().insert(id, Instant::now() + RETRY_DELAY);
            let _ = partition.change(|replica| replica.reset_link(self.peer));
        }
    }

    async fn send(&self, mut socket: Writer<'_>) -> io::Result<Infallible> {
        let quiet_limit = self.node.config.session_timeout / 4;
        let (mut gathered, mut last_write) = (Vec::new(), Instant::now());
        let mut timer = pin!(sleep(quiet_limit));
        loop {
            let mut records = bytes::Bytes::new();
            match self.outlet.next() {
                Ok(partition) => {
                    let Some(message) = self.take_message(&partition) else { continue };
                    let start = gathered.len();
                    gathered.extend([0; SIZE_BYTES]);
                    postcard::to_io(&(partition.id, &message), &mut gathered).expect("plain data serialises");
                    let size = gathered.len() - start - SIZE_BYTES + message.records.len();
                    gathered[start..][..SIZE_BYTES].copy_from_slice(&(size as u32).to_be_bytes());
                    if gathered.len() + message.records.len() < GATHER_BYTES {
                        gathered.extend_from_slice(&message.records);
                        continue;
                    }
                    records = message.records;
                }
                Err(_) if !gathered.is_empty() => {}
                Err(_) if last_write.elapsed() >= quiet_limit => gathered.extend([0; SIZE_BYTES]),
                Err(next_turn) => {
                    let due = next_turn.unwrap_or(last_write + quiet_limit).min(last_write + quiet_limit);
                    if due < timer.deadline() || timer.is_elapsed() {
                        timer.set(sleep_until(due));
                    }
                    let news = poll_fn(|context| self.outlet.poll_news(context));
                    tokio::select! { biased; () = news => {}, () = &mut timer => {} }
                    continue;
                }
            }
            socket.write_all_buf(&mut Buf::chain(&gathered[..], records)).await?;
            socket.flush().await?;
            gathered.clear();
            last_write = Instant::now();
        }
    }

    fn take_message(&self, partition: &Arc<Partition>) -> Option<Message> {
        let mut resting = self.resting.lock();
        if let Some(until) = resting.remove(&partition.id).filter(|until| *until > Instant::now()) {
            resting.insert(partition.id, until);
            self.outlet.postpone(partition.clone(), until);
            return None;
        }
        drop(resting);
        let take = |replica: &mut tidelog_replica::Replica| {
            let is_awaited = replica.leader().is_some_and(|leader| leader.waits_for(self.peer));
            Some((replica.outgoing(self.peer, TURN_BYTES)?, is_awaited))
        };
        let (shipment, rate) = match partition.change(take).ok()?? {
            (Outgoing::Ready(message), _) => return Some(message),
            (Outgoing::Records(shipment), true) => (shipment, None),
            (Outgoing::Records(shipment), false) => (shipment, self.throttle_for(partition.id)),
        };
        let last_throttled = &self.host.outlets.last_throttled;
        let paid_off_at = |rate: u64| {
            let (sent, bytes) = (*last_throttled.lock())?;
            Some(sent + Duration::from_secs_f64(bytes as f64 / rate.max(1) as f64).min(MAX_THROTTLE_PAUSE))
        };
        if let Some(until) = rate.and_then(paid_off_at).filter(|until| *until > Instant::now()) {
            // Looked at again soon, in case the throttle is lifted.
            self.outlet.postpone(partition.clone(), until.min(Instant::now() + RETRY_DELAY));
            return None;
        }
        let loaded = if shipment.is_cold() { block_in_place(|| shipment.load()) } else { shipment.load() };
        let Ok(loaded) = loaded.map_err(|error| partition.complain(error)) else {
            self.outlet.postpone(partition.clone(), Instant::now() + RETRY_DELAY);
            return None;
        };
        if rate.is_some() {
            *last_throttled.lock() = Some((Instant::now(), loaded.0.records.len()));
        }
        partition.change(|replica| replica.ship(self.peer, loaded)).ok()?
    }

    /// The bytes a second allowed, if a reassignment is adding the peer. A replica that only fell behind is
    /// never slowed, so a forgotten throttle cannot delay a recovery.
    fn throttle_for(&self, id: PartitionId) -> Option<u64> {
        let catalog = self.node.catalog.read();
        catalog.image.partition(id)?.adding().find(|added| *added == self.peer)?;
        let own = catalog.layers().optional::<u64>("leader.replication.throttled.rate");
        let theirs = catalog
            .image
            .layers(self.peer, &self.node.config.fixed)
            .optional("follower.replication.throttled.rate");
        own.into_iter().chain(theirs).min()
    }
}
