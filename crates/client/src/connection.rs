//! One connection to one broker, with one request on it at a time.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{
    ApiVersionsRequest, RequestHeader, ResponseHeader, SaslAuthenticateRequest, SaslHandshakeRequest,
};
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request, StrBytes};
use tidelog_access::sasl::Login;
use tidelog_transport::Stream;
use tidelog_wire::ErrorCode;
use tidelog_wire::frame::SIZE_BYTES;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout};

use crate::decode::decode;
use crate::error::{check, check_explained};
use crate::partition::text;
use crate::versions::{Spoken, negotiate};
use crate::{Address, Config, Error, Result};

/// Short enough to leave time for another broker when one host has vanished.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
/// Above the largest batch that a broker with the default request limit can have stored.
const MAX_REPLY_BYTES: u32 = 128 << 20;

pub struct Connection {
    address: Address,
    stream: Stream,
    /// When it is too near the end of its login to be used again.
    stale_at: Option<Instant>,
    client_id: StrBytes,
    served: Vec<ApiVersion>,
    correlation_id: i32,
}

impl Connection {
    pub async fn open(address: &Address, config: &Config) -> Result<Connection> {
        let stream = timeout(CONNECT_TIMEOUT.min(config.patience), config.transport.open(address))
            .await
            .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
            .map_err(|error| match error.kind() {
                io::ErrorKind::InvalidData => {
                    Error::Untrusted { address: address.clone(), reason: reason(&error) }
                }
                _ => Error::Unreachable { address: address.clone(), reason: reason(&error) },
            })?;

        let mut connection = Connection {
            address: address.clone(),
            stream,
            stale_at: None,
            client_id: text(&config.client_id),
            served: vec![ApiVersion::default().with_api_key(ApiVersionsRequest::KEY)],
            correlation_id: 0,
        };
        let reply = connection.call(&ApiVersionsRequest::default(), config.patience).await?;
        check(reply.error_code)?;
        connection.served = reply.api_keys;
        if let Some(login) = &config.login {
            connection.log_in(login, config.patience).await?;
        }
        Ok(connection)
    }

    async fn log_in(&mut self, login: &Login, patience: Duration) -> Result<()> {
        let (address, began) = (self.address.clone(), Instant::now());
        let failed = |reason: String| Error::LoginFailed { address: address.clone(), reason };
        let handshake = SaslHandshakeRequest::default().with_mechanism(text(login.mechanism.name()));
        let reply = self.call(&handshake, patience).await?;
        match ErrorCode::try_from_code(reply.error_code) {
            None => {}
            Some(ErrorCode::UnsupportedSaslMechanism) => {
                let offered = Vec::from_iter(reply.mechanisms.iter().map(StrBytes::as_str)).join(", ");
                return Err(failed(format!("it offers {offered}, not {}", login.mechanism)));
            }
            Some(_) => return Err(failed("this listener has no SASL".to_owned())),
        }
        let (mut attempt, first) = login.begin();
        let mut next = Some(first);
        while let Some(token) = next {
            let request = SaslAuthenticateRequest::default().with_auth_bytes(token.into());
            let reply = self.call(&request, patience).await?;
            check_explained(reply.error_code, reply.error_message.as_ref())
                .map_err(|it| failed(it.to_string()))?;
            next = attempt.answer(&reply.auth_bytes).map_err(failed)?;
            let lifetime_ms = u64::try_from(reply.session_lifetime_ms).ok().filter(|count| *count > 0);
            self.stale_at =
                lifetime_ms.and_then(|count| began.checked_add(Duration::from_millis(count / 4 * 3)));
        }
        Ok(())
    }

    /// Keeps an idle connection if it is still open. A request with no reply would not find out.
    pub fn if_usable(mut self) -> Option<Self> {
        let is_quiet = self.stream.read(&mut [0]).now_or_never().is_none();
        (is_quiet && self.stale_at.is_none_or(|then| Instant::now() < then)).then_some(self)
    }

    pub async fn call<R: Spoken>(&mut self, request: &R, limit: Duration) -> Result<R::Response> {
        let exchange = async {
            let version = self.write(request).await?;
            Ok::<_, Error>((version, self.read_frame().await?))
        };
        let (version, mut frame) = timeout(limit, exchange).await.map_err(|_| self.silent(limit))??;

        let malformed = |reason| self.bad_reply(format!("its {} reply is malformed ({reason})", R::NAME));
        let header: ResponseHeader =
            decode(&mut frame, R::Response::header_version(version)).map_err(malformed)?;
        if header.correlation_id != self.correlation_id {
            return Err(self.bad_reply("its reply belongs to no request of ours".to_owned()));
        }
        decode(&mut frame, version).map_err(malformed)
    }

    /// Sends a request that gets no reply.
    pub async fn send<R: Spoken>(&mut self, request: &R, limit: Duration) -> Result<()> {
        timeout(limit, self.write(request)).await.map_err(|_| self.silent(limit))?.map(drop)
    }

    /// Returns the version that was chosen.
    async fn write<R: Spoken>(&mut self, request: &R) -> Result<i16> {
        let version = negotiate::<R>(&self.served)
            .ok_or_else(|| Error::Unsupported { address: self.address.clone(), api: R::NAME })?;
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation_id)
            .with_client_id(Some(self.client_id.clone()));

        let mut frame = vec![0; SIZE_BYTES];
        header
            .encode(&mut frame, R::header_version(version))
            .and_then(|()| request.encode(&mut frame, version))
            .map_err(|error| Error::Unencodable { api: R::NAME, reason: error.to_string() })?;
        let size = (frame.len() - SIZE_BYTES) as u32;
        frame[..SIZE_BYTES].copy_from_slice(&size.to_be_bytes());
        self.stream.write_all(&frame).await.map_err(|_| self.disconnected())?;
        self.stream.flush().await.map_err(|_| self.disconnected())?;
        Ok(version)
    }

    async fn read_frame(&mut self) -> Result<Bytes> {
        let size = self.stream.read_u32().await.map_err(|error| match error.kind() {
            // In TLS 1.3 a client hears only now that its certificate was refused.
            io::ErrorKind::InvalidData => {
                Error::Untrusted { address: self.address.clone(), reason: reason(&error) }
            }
            _ => self.disconnected(),
        })?;
        if size > MAX_REPLY_BYTES {
            return Err(self.bad_reply(match size.to_be_bytes() {
                [b'H', b'T', b'T', b'P'] => "it speaks HTTP".to_owned(),
                [0x15 | 0x16, 0x03, ..] => "it speaks TLS".to_owned(),
                _ => format!("it announces a reply of {size} bytes"),
            }));
        }
        // Memory follows the bytes that arrive, not the size that was announced.
        let mut frame = Vec::with_capacity(size.min(2 << 20) as usize);
        match (&mut self.stream).take(size.into()).read_to_end(&mut frame).await {
            Ok(count) if count == size as usize => Ok(frame.into()),
            _ => Err(self.disconnected()),
        }
    }

    fn disconnected(&self) -> Error {
        Error::Disconnected { address: self.address.clone() }
    }

    fn silent(&self, waited: Duration) -> Error {
        Error::Silent { address: self.address.clone(), waited }
    }

    fn bad_reply(&self, reason: String) -> Error {
        Error::BadReply { address: self.address.clone(), reason }
    }
}

fn reason(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::ConnectionRefused => "no broker is listening there".to_owned(),
        _ => error.to_string(),
    }
}
