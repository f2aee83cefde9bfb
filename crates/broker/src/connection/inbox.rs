//! A connection's incoming bytes. Memory follows the bytes that have arrived, never the size declared.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::messages::ApiKey;
use tidelog_transport::Reader;
use tidelog_wire::frame::SIZE_BYTES;
use tokio::io::AsyncReadExt;
use tokio::time::Instant;

use super::Close;
use super::budget::{Budget, Share};

const FIRST_BYTES: usize = 2 << 10;
/// A busy connection's buffer grows to this, so that one read takes in many requests.
const BUSY_BYTES: usize = 512 << 10;
const GROWTH: usize = 4;
/// How long a large buffer may go without a whole request before it is looked at.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
/// With so many waiting for memory it is looked at sooner, so that a crowd of stalled senders is soon got through.
const CROWD: usize = 256;
const REVIEW_INTERVAL_IN_A_CROWD: Duration = Duration::from_millis(250);
/// While memory is wanted, a sender has stalled if it is slower than this, or would take longer than that.
const MIN_BYTES_PER_SECOND: usize = 64 << 10;
const MAX_SECONDS_PER_REQUEST: usize = 16;
/// A sender that waits for memory may have stalled too, which would show only once it had some, so a crowd
/// of them could hold up the queue for an hour. By this time a client has given its request up anyway.
const MAX_WAIT_FOR_MEMORY: Duration = Duration::from_secs(30);
/// Clients open with a small request, so a connection that does not is the first to lose its place.
const MAX_WAIT_OF_FIRST_REQUEST: Duration = Duration::from_secs(1);

pub struct Inbox<'a> {
    buffer: BytesMut,
    capacity: usize,
    share: Share<'a>,
    /// A buffer of up to this size is outside the budget, so that small requests never wait.
    free_bytes: usize,
    max_frame_bytes: usize,
    /// Whether Produce requests that have arrived together may be handled together.
    pub gathers: bool,
    /// The last read took all the room there was.
    filled: bool,
    /// When the request that is arriving first outgrew the buffer.
    outgrown: Option<Instant>,
    max_wait: Duration,
    /// It has never finished a request that needed the budget.
    is_stranger: bool,
    reviewed: Instant,
    bytes_since_review: usize,
}

impl<'a> Inbox<'a> {
    pub fn new(budget: &'a Budget, free_bytes: usize, max_frame_bytes: usize) -> Self {
        Self {
            buffer: BytesMut::new(),
            capacity: FIRST_BYTES,
            share: budget.share(),
            free_bytes,
            max_frame_bytes,
            gathers: true,
            filled: false,
            outgrown: None,
            max_wait: MAX_WAIT_OF_FIRST_REQUEST,
            is_stranger: true,
            reviewed: Instant::now(),
            bytes_since_review: 0,
        }
    }

    /// With its size field.
    fn declared_bytes(&self) -> Option<usize> {
        Some(SIZE_BYTES + u32::from_be_bytes(*self.buffer.first_chunk()?) as usize)
    }

    /// The next frame, if all of it is here.
    pub fn peek_frame(&self) -> Option<&[u8]> {
        self.buffer.get(SIZE_BYTES..self.declared_bytes()?)
    }

    pub fn take_frame(&mut self) -> Result<Option<Bytes>, Close> {
        let Some(declared) = self.declared_bytes() else { return Ok(None) };
        if declared - SIZE_BYTES > self.max_frame_bytes {
            let (size, limit) = (declared - SIZE_BYTES, self.max_frame_bytes);
            return Err(Close::Refused(match self.buffer[..2] {
                [0x16, 0x03] => "the client speaks TLS, and this listener does not".into(),
                _ => {
                    format!("it declared a request of {size} bytes, and socket.request.max.bytes is {limit}")
                }
            }));
        }
        if self.buffer.len() < declared {
            return Ok(None);
        }
        (self.outgrown, self.max_wait) = (None, MAX_WAIT_FOR_MEMORY);
        self.is_stranger &= declared <= self.free_bytes;
        self.buffer.advance(SIZE_BYTES);
        Ok(Some(self.buffer.split_to(declared - SIZE_BYTES).freeze()))
    }

    /// Moves a small request that may park, and what has arrived behind it, out of a large buffer.
    pub fn set_aside(&mut self, frame: Bytes) -> Bytes {
        if self.capacity <= self.free_bytes || frame.len() + self.buffer.len() > self.free_bytes {
            return frame;
        }
        let behind = BytesMut::from(&self.buffer[..]);
        self.shrink();
        self.buffer = behind;
        Bytes::copy_from_slice(&frame)
    }

    /// Returns when this connection has kept a large buffer for a while and another is waiting for memory.
    pub async fn evicted(&self) {
        if self.capacity <= self.free_bytes && !self.share.has_asked() {
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep(REVIEW_INTERVAL).await;
            if self.is_wanted() {
                return;
            }
        }
    }

    /// The next frame, if all of it is here and it is a Produce request. It may still prove malformed.
    pub fn take_produce(&mut self) -> Option<Bytes> {
        let is_produce = self.buffer.get(SIZE_BYTES..)?.starts_with(&(ApiKey::Produce as i16).to_be_bytes());
        (is_produce && self.gathers).then(|| self.take_frame().ok()?)?
    }

    /// Reads once. It is called when no whole frame is left, and may be cancelled.
    pub async fn fill(&mut self, socket: &mut Reader<'_>) -> Result<(), Close> {
        self.make_room().await;
        self.read(socket).await
    }

    async fn read(&mut self, socket: &mut Reader<'_>) -> Result<(), Close> {
        let count = socket.read_buf(&mut self.buffer).await?;
        self.filled = self.buffer.len() == self.buffer.capacity();
        self.bytes_since_review += count;
        if count == 0 { Err(Close::Gone) } else { Ok(()) }
    }

    async fn make_room(&mut self) {
        let (held, needed) = (self.buffer.len(), self.declared_bytes().unwrap_or(SIZE_BYTES));
        if held == 0 && (self.share.is_overdrawn() || self.capacity > self.free_bytes && self.is_wanted()) {
            self.shrink();
        }
        let mut capacity = self.capacity;
        if held >= capacity {
            // What arrived behind a parked request may be more than the capacity.
            let whole = needed.next_multiple_of(self.free_bytes);
            capacity = (held * GROWTH).min(whole);
            self.outgrown.get_or_insert_with(Instant::now);
            if capacity > self.free_bytes {
                // All of it is set aside at once, or a crowd could fill the budget with beginnings.
                self.share.grow_to(whole - self.free_bytes, self.is_stranger).await;
            }
            (self.reviewed, self.bytes_since_review) = (Instant::now(), 0);
        } else if self.filled
            && capacity < BUSY_BYTES
            && self.share.try_grow_to((capacity * 2).saturating_sub(self.free_bytes))
        {
            capacity *= 2;
        }
        let fits =
            self.buffer.try_reclaim(capacity - held) || self.buffer.capacity() >= needed.max(capacity / 2);
        if capacity != self.capacity || !fits {
            let mut larger = BytesMut::with_capacity(capacity);
            larger.extend_from_slice(&self.buffer);
            (self.buffer, self.capacity) = (larger, capacity);
        }
        self.filled = false;
    }

    fn shrink(&mut self) {
        (self.buffer, self.capacity, self.filled) = (BytesMut::new(), FIRST_BYTES, false);
        self.share.release();
    }

    /// Nothing more can be read until the buffer grows.
    fn is_starved(&self) -> bool {
        self.buffer.len() >= self.capacity
    }

    pub fn next_review(&self) -> Option<Instant> {
        (self.capacity > self.free_bytes || self.is_starved()).then(|| self.reviewed + self.review_interval())
    }

    fn review_interval(&self) -> Duration {
        if self.share.rivals() < CROWD || self.is_starved() {
            REVIEW_INTERVAL
        } else {
            REVIEW_INTERVAL_IN_A_CROWD
        }
    }

    fn is_wanted(&self) -> bool {
        self.share.rivals() > 0
    }

    /// Gives an idle buffer back, and gives up on a sender that stalls while others wait for memory.
    pub fn review(&mut self) -> Result<(), Close> {
        if self.next_review().is_none_or(|due| due > Instant::now()) {
            return Ok(());
        }
        self.reviewed = Instant::now();
        let waited_too_long = self.outgrown.is_some_and(|since| since.elapsed() >= self.max_wait);
        if self.is_starved() && waited_too_long && self.is_wanted() {
            return Err(Close::Refused(
                "its request waited too long for memory (queued.max.request.bytes)".into(),
            ));
        }
        let min_rate = MIN_BYTES_PER_SECOND.max(self.declared_bytes().unwrap_or(0) / MAX_SECONDS_PER_REQUEST);
        match std::mem::take(&mut self.bytes_since_review) {
            bytes if bytes as f64 >= min_rate as f64 * self.review_interval().as_secs_f64() => {}
            _ if self.buffer.is_empty() => self.shrink(),
            _ if self.is_wanted() && !self.is_starved() => {
                return Err(Close::Refused(
                    "it stalled in the middle of a request while memory was short".into(),
                ));
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns when the client has closed its side, or must give way. What it sends meanwhile is kept, as far as there is room.
    pub async fn hang_up(&mut self, socket: &mut Reader<'_>) {
        if self.capacity > self.free_bytes {
            return tokio::select! { () = self.evicted() => {}, () = socket.closed() => {} };
        }
        while self.buffer.len() < self.free_bytes {
            self.buffer.reserve(SIZE_BYTES);
            if self.read(socket).await.is_err() {
                return;
            }
        }
        socket.closed().await;
    }
}
