//! One socket to a broker, on which a hang-up and silence are answers too.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

/// How long a reply that must come may take on a busy machine.
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(15);

pub enum Received {
    Frame(Bytes),
    Closed,
    Nothing,
}

pub struct Connection {
    socket: TcpStream,
    unread: BytesMut,
    correlation_id: i32,
}

impl Connection {
    pub fn open(address: SocketAddr) -> Result<Self> {
        let socket = TcpStream::connect(address).with_context(|| format!("connecting to {address}"))?;
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(REPLY_TIMEOUT))?;
        Ok(Self { socket, unread: BytesMut::new(), correlation_id: 0 })
    }

    /// Sends any bytes as the body of a request of type `R`, and returns the correlation id.
    pub fn send<R: Request>(&mut self, version: i16, client_id: Option<&str>, body: &[u8]) -> Result<i32> {
        self.correlation_id += 1;
        let mut header = Vec::new();
        RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation_id)
            .with_client_id(client_id.map(|id| StrBytes::from(id.to_owned())))
            .encode(&mut header, R::header_version(version))?;
        self.write(&framed(&[&header, body].concat()));
        Ok(self.correlation_id)
    }

    /// A write fails when the broker has hung up, which the next `receive` reports.
    pub fn write(&mut self, bytes: &[u8]) {
        _ = self.socket.write_all(bytes);
    }

    pub fn receive(&mut self, deadline: Instant) -> Received {
        let mut chunk = [0; 16 * 1024];
        loop {
            if let Ok(length) = (&self.unread[..]).try_get_u32()
                && self.unread.len() >= 4 + length as usize
            {
                self.unread.advance(4);
                return Received::Frame(self.unread.split_to(length as usize).freeze());
            }
            // What has arrived by a deadline that is already past must still be read.
            let left = deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1));
            match self.socket.set_read_timeout(Some(left)).and_then(|()| self.socket.read(&mut chunk)) {
                Ok(0) => return Received::Closed,
                Ok(count) => self.unread.put_slice(&chunk[..count]),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Received::Nothing,
                Err(_) => return Received::Closed,
            }
        }
    }

    /// A plain exchange, for which anything but a well-formed reply is an error.
    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> Result<R::Response> {
        let correlation_id = self.send::<R>(version, Some("xtask"), &encode(request, version)?)?;
        match self.receive(Instant::now() + REPLY_TIMEOUT) {
            Received::Frame(frame) => decode::<R>(frame, version, correlation_id),
            Received::Closed => bail!("the broker hung up on API {} v{version}", R::KEY),
            Received::Nothing => bail!("the broker did not answer API {} v{version}", R::KEY),
        }
    }
}

pub fn framed(contents: &[u8]) -> Vec<u8> {
    [&(contents.len() as u32).to_be_bytes(), contents].concat()
}

pub fn encode<R: Request>(request: &R, version: i16) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    request.encode(&mut body, version).with_context(|| format!("encoding API {} v{version}", R::KEY))?;
    Ok(body)
}

pub fn decode<R: Request>(mut frame: Bytes, version: i16, correlation_id: i32) -> Result<R::Response> {
    let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version))?;
    ensure!(header.correlation_id == correlation_id, "a reply to another request");
    let reply = R::Response::decode(&mut frame, version)?;
    ensure!(frame.is_empty(), "{} bytes after the reply", frame.len());
    Ok(reply)
}
