//! How a connection comes by its principal: TLS, and then SASL.
//!
//! Until then it is read one small request at a time, against a deadline, and draws on no shared memory.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use kafka_protocol::protocol::StrBytes;
use tidelog_access::Principal;
use tidelog_access::sasl::{Exchange, Mechanism, Step};
use tidelog_transport::Stream;
use tidelog_wire::ErrorCode;
use tidelog_wire::frame::Request;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use super::Close;
use crate::api::api_versions;
use crate::complaints::Complaints;
use crate::node::Node;
use crate::security::Door;

/// Two tries at ApiVersions, the handshake, two messages of SCRAM, and some to spare.
const MAX_REQUESTS: usize = 8;

/// A connection's SASL state. Where logins run out, it may log in again, as the same user.
pub struct Login<'a> {
    node: &'a Node,
    door: &'a Door,
    exchange: Option<(Mechanism, Exchange)>,
    /// After the oldest handshake, tokens come and go as bare frames.
    is_bare: bool,
    session: Option<(Principal, Instant)>,
}

pub struct Admitted<'a> {
    pub stream: Stream,
    pub principal: Principal,
    pub login: Option<Box<Login<'a>>>,
}

/// `None` if it was turned away.
pub async fn admit<'a>(
    node: &'a Node,
    door: &'a Door,
    socket: TcpStream,
    peer: SocketAddr,
) -> Option<Admitted<'a>> {
    static COMPLAINTS: Complaints = Complaints::new();
    if door.tls.is_none() && !door.has_login() {
        return Some(Admitted { stream: socket.into(), principal: Principal::anonymous(), login: None });
    }
    let limit = node.config.duration("connection.login.timeout.ms");
    let why = match Box::pin(node.lobby.hold(peer.ip(), timeout(limit, pass(node, door, socket)))).await {
        Some(Ok(Ok(admitted))) => return Some(admitted),
        Some(Ok(Err(Close::Gone))) => return None,
        Some(Ok(Err(close))) => close.to_string(),
        Some(Err(_)) => format!("it did not log in within {limit:?} (connection.login.timeout.ms)"),
        None => "too many connections were logging in at once (max.pending.logins)".to_owned(),
    };
    if COMPLAINTS.is_due() {
        tracing::warn!("listener {} turned {peer} away: {why}", door.name);
    }
    None
}

async fn pass<'a>(node: &'a Node, door: &'a Door, socket: TcpStream) -> Result<Admitted<'a>, Close> {
    let mut stream = match &door.tls {
        Some(tls) => tls.accept(socket).await.map_err(|error| match error.kind() {
            std::io::ErrorKind::InvalidData => Close::Refused(error.to_string()),
            _ => Close::Gone,
        })?,
        None => socket.into(),
    };
    if !door.has_login() {
        let principal = door.principal(stream.subject().as_deref()).map_err(Close::Refused)?;
        return Ok(Admitted { stream, principal, login: None });
    }
    let mut login = Login { node, door, exchange: None, is_bare: false, session: None };
    let max_bytes = node.config.layers().number("sasl.server.max.receive.size");
    for _ in 0..MAX_REQUESTS {
        let mut out = Vec::new();
        let answered = login.answer_stranger(read_frame(&mut stream, max_bytes).await?, &mut out).await;
        stream.write_all(&out).await?;
        stream.flush().await?;
        answered?;
        if let Some((principal, _)) = login.session.clone() {
            return Ok(Admitted { stream, principal, login: Some(login.into()) });
        }
    }
    Err(Close::Refused(format!("it sent {MAX_REQUESTS} requests without logging in")))
}

async fn read_frame(stream: &mut Stream, max_bytes: u32) -> Result<Bytes, Close> {
    let size = stream.read_u32().await?;
    if size > max_bytes {
        return Err(Close::Refused(match size.to_be_bytes() {
            [0x16, 0x03, ..] => "the client speaks TLS, and this listener does not".into(),
            _ => format!(
                "it declared {size} bytes before its login, and sasl.server.max.receive.size is {max_bytes}"
            ),
        }));
    }
    let mut frame = Vec::new();
    let count = stream.take(size.into()).read_to_end(&mut frame).await?;
    if count == size as usize { Ok(frame.into()) } else { Err(Close::Gone) }
}

impl Login<'_> {
    async fn answer_stranger(&mut self, frame: Bytes, out: &mut Vec<u8>) -> Result<(), Close> {
        if self.is_bare {
            let token = self.step(&frame).await?;
            out.extend((token.len() as u32).to_be_bytes().into_iter().chain(token));
            return Ok(());
        }
        self.node.traffic.count(&frame);
        match Request::parse(frame) {
            Ok(request) if request.key == ApiKey::ApiVersions => {
                let reply = api_versions::handle(&request.decode()?, request.reply_to.version);
                Ok(request.reply_to.encode(&reply, out)?)
            }
            Ok(request) if self.wants(request.key) => self.answer(request, out).await,
            Ok(request) => Err(Close::Refused(format!("it sent {:?} without logging in", request.key))),
            Err(fault) => api_versions::answer_unknown(fault, out),
        }
    }

    pub fn wants(&self, key: ApiKey) -> bool {
        let may_begin = self.session.is_none() || self.door.session_lifetime.is_some();
        key == ApiKey::SaslHandshake && may_begin
            || key == ApiKey::SaslAuthenticate && self.exchange.is_some()
    }

    /// Once a session has run out, the only thing to do is to log in again.
    pub fn check_current(&self, frame: &[u8]) -> Result<(), Close> {
        let ages = self.door.session_lifetime.zip(self.session.as_ref());
        let is_renewal = |key: ApiKey| frame.starts_with(&(key as i16).to_be_bytes());
        if ages.is_some_and(|(lifetime, (_, since))| since.elapsed() > lifetime)
            && ![ApiKey::SaslHandshake, ApiKey::SaslAuthenticate].into_iter().any(is_renewal)
        {
            return Err(Close::Refused("its login has run out (connections.max.reauth.ms)".into()));
        }
        Ok(())
    }

    /// Takes what it [wants](Self::wants). A failure has a reply too, after which the connection ends.
    pub async fn answer(&mut self, request: Request, out: &mut Vec<u8>) -> Result<(), Close> {
        let to = request.reply_to;
        if request.key == ApiKey::SaslHandshake {
            let outcome = self.begin(&request.decode()?, to.version);
            let offered = self.door.mechanisms.iter().map(|it| StrBytes::from_static_str(it.name()));
            let reply = SaslHandshakeResponse::default().with_mechanisms(offered.collect());
            to.encode(
                &reply.with_error_code(outcome.as_ref().err().map_or(0, |(code, _)| code.code())),
                out,
            )?;
            return outcome.map_err(|(_, why)| Close::Refused(why));
        }
        let reply = SaslAuthenticateResponse::default();
        match self.step(&request.decode::<SaslAuthenticateRequest>()?.auth_bytes).await {
            Ok(token) => {
                let lifetime = self.door.session_lifetime.filter(|_| self.exchange.is_none());
                let lifetime_ms = lifetime.as_ref().map_or(0, Duration::as_millis) as i64;
                Ok(to.encode(
                    &reply.with_auth_bytes(token.into()).with_session_lifetime_ms(lifetime_ms),
                    out,
                )?)
            }
            Err(close) => {
                let message =
                    StrBytes::from_static_str("Authentication failed: the name or the password is wrong.");
                let reply = reply.with_error_code(ErrorCode::SaslAuthenticationFailed.code());
                to.encode(&reply.with_error_message(Some(message)), out)?;
                Err(close)
            }
        }
    }

    fn begin(&mut self, request: &SaslHandshakeRequest, version: i16) -> Result<(), (ErrorCode, String)> {
        if self.exchange.is_some() || self.session.is_some() && version == 0 {
            return Err((ErrorCode::IllegalSaslState, "it sent SaslHandshake out of turn".into()));
        }
        let mechanism = Mechanism::named(&request.mechanism).filter(|it| self.door.mechanisms.contains(it));
        let mechanism = mechanism.ok_or_else(|| {
            let name = &request.mechanism[..request.mechanism.floor_char_boundary(20)];
            (ErrorCode::UnsupportedSaslMechanism, format!("it asked for the SASL mechanism {name:?}"))
        })?;
        (self.exchange, self.is_bare) = (Some((mechanism, Exchange::new(mechanism))), version == 0);
        Ok(())
    }

    /// Gives the token to send back.
    async fn step(&mut self, token: &[u8]) -> Result<Vec<u8>, Close> {
        let (node, door) = (self.node, self.door);
        let (mechanism, mut exchange) = self.exchange.take().expect("a handshake came first");
        let find = |name: &str| {
            let own = door.own_users.get(name).filter(|_| mechanism == Mechanism::Plain);
            own.cloned().or_else(|| node.credentials_of(name))
        };
        let step = match exchange.is_slow() {
            true => node.hash_password(|| exchange.step(token, find)).await,
            false => exchange.step(token, find),
        };
        let why = match step {
            Ok(Step::Challenge(token)) => {
                self.exchange = Some((mechanism, exchange));
                return Ok(token);
            }
            Ok(Step::Done(principal, token))
                if self.session.as_ref().is_none_or(|(was, _)| *was == principal) =>
            {
                self.session = Some((principal, Instant::now()));
                return Ok(token);
            }
            Ok(Step::Done(..)) => "it tried to become another user".to_owned(),
            Err(why) => why,
        };
        sleep(node.config.duration("connection.failed.authentication.delay.ms")).await;
        Err(Close::Refused(why))
    }
}
