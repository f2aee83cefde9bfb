//! A connection that pipelines requests, and tells a broker's death from its other failures.

use std::fmt;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Result, bail};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use xtask::process::wait_for;

pub const PATIENCE: Duration = Duration::from_secs(60);

/// A request, and the one version of it that the load uses.
pub trait Versioned: Request {
    const VERSION: i16;
}

macro_rules! versions {
    ($($request:ty: $version:literal,)*) => {
        $(impl Versioned for $request { const VERSION: i16 = $version; })*
    };
}

versions! {
    CreateTopicsRequest: 5,
    DeleteTopicsRequest: 4,
    DescribeQuorumRequest: 1,
    FetchRequest: 11,
    FindCoordinatorRequest: 2,
    InitProducerIdRequest: 1,
    JoinGroupRequest: 5,
    MetadataRequest: 9,
    OffsetCommitRequest: 7,
    OffsetFetchRequest: 5,
    ProduceRequest: 8,
}

/// The connection broke, which is how a kill looks from outside.
#[derive(Debug)]
pub struct Hangup(io::Error);

impl fmt::Display for Hangup {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the connection to the broker broke: {}", self.0)
    }
}

impl std::error::Error for Hangup {}

pub struct Link {
    socket: TcpStream,
    /// Counts the replies, for another thread to watch.
    pub replies: Arc<AtomicU64>,
}

impl Link {
    pub fn open(address: SocketAddr) -> Result<Link> {
        let socket = TcpStream::connect(address).map_err(Hangup)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        Ok(Link { socket, replies: Arc::default() })
    }

    pub fn wait_up_to(&self, limit: Duration) -> Result<()> {
        Ok(self.socket.set_read_timeout(Some(limit))?)
    }

    pub fn send<R: Versioned>(&mut self, request: &R) -> Result<()> {
        let header =
            RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(R::VERSION);
        let mut frame = vec![0; 4];
        header.with_client_id(Some(text("crash"))).encode(&mut frame, R::header_version(R::VERSION))?;
        request.encode(&mut frame, R::VERSION)?;
        let size = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&size.to_be_bytes());
        Ok(self.socket.write_all(&frame).map_err(Hangup)?)
    }

    /// The reply to the oldest unanswered request, which must be an `R`.
    pub fn receive<R: Versioned>(&mut self) -> Result<R::Response> {
        let mut size = [0; 4];
        self.socket.read_exact(&mut size).map_err(Hangup)?;
        let mut frame = vec![0; u32::from_be_bytes(size) as usize];
        self.socket.read_exact(&mut frame).map_err(Hangup)?;
        self.replies.fetch_add(1, Ordering::Relaxed);
        let mut frame = Bytes::from(frame);
        ResponseHeader::decode(&mut frame, R::Response::header_version(R::VERSION))?;
        R::Response::decode(&mut frame, R::VERSION)
    }

    pub fn call<R: Versioned>(&mut self, request: &R) -> Result<R::Response> {
        self.send(request)?;
        self.receive::<R>()
    }

    /// Repeats the request while `code` finds a retriable error, as it may just after a start.
    pub fn call_until_served<R: Versioned>(
        &mut self,
        request: &R,
        code: impl Fn(&R::Response) -> i16,
    ) -> Result<R::Response> {
        wait_for(&format!("the broker to serve API {}", R::KEY), PATIENCE, || {
            let reply = self.call(request)?;
            Ok((!is_retriable(code(&reply))).then_some(reply))
        })
    }
}

pub fn is_retriable(code: i16) -> bool {
    ResponseError::try_from_code(code).is_some_and(|error| error.is_retriable())
}

pub fn accepted(code: i16, what: impl fmt::Display) -> Result<()> {
    match ResponseError::try_from_code(code) {
        Some(error) => bail!("the broker refused {what}: {error}"),
        None => Ok(()),
    }
}

pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}
