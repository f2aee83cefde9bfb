//! Posts one notice over HTTP or HTTPS. It blocks.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use tidelog_lag::alerts::{Notice, Receiver};
use ureq::Agent;
use ureq::http::Uri;
use ureq::tls::{RootCerts, TlsConfig};

use crate::now_ms;

const PATIENCE: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: u64 = 64 << 10;

pub struct Poster<'a> {
    receiver: &'a Receiver,
    agent: Agent,
}

/// It never shows the URL, which may be a secret.
#[derive(Debug)]
pub enum Failure {
    Refused(u16),
    Unreachable(String),
}

impl Failure {
    /// Whether any other notice would fare the same just now.
    pub fn would_repeat(&self) -> bool {
        !matches!(self, Self::Refused(400 | 413 | 422 | 500))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(status) => write!(formatter, "answered with status {status}"),
            Self::Unreachable(why) => write!(formatter, "cannot be reached: {}", why.escape_debug()),
        }
    }
}

impl<'a> Poster<'a> {
    /// It trusts the system's certificates, and uses the environment's proxy for any other machine.
    pub fn new(receiver: &'a Receiver) -> Self {
        #[expect(
            deprecated,
            reason = "it lacks post-quantum key exchange, but the other provider is a far larger build"
        )]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
        let mut config = Agent::config_builder()
            .timeout_global(Some(PATIENCE))
            .max_redirects(0)
            .http_status_as_error(false)
            .user_agent("tidelog")
            .tls_config(tls.build());
        let is_local = |host: &str| {
            host == "localhost"
                || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        };
        if receiver.url().parse().is_ok_and(|uri: Uri| uri.host().is_some_and(is_local)) {
            config = config.proxy(None);
        }
        Self { receiver, agent: config.build().into() }
    }

    pub fn post(&self, notice: &Notice) -> Result<(), Failure> {
        let body = self.receiver.body(notice, now_ms()).to_string();
        let request = self.agent.post(self.receiver.endpoint()).content_type("application/json");
        let mut reply = request.send(body).map_err(|error| match error {
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => {
                Failure::Unreachable("its URL is malformed".to_owned())
            }
            ureq::Error::Io(error) => Failure::Unreachable(error.to_string()),
            other => Failure::Unreachable(other.to_string()),
        })?;
        // Reading it lets the connection serve the next notice.
        let _ = reply.body_mut().with_config().limit(MAX_REPLY_BYTES).read_to_vec();
        if reply.status().is_success() { Ok(()) } else { Err(Failure::Refused(reply.status().as_u16())) }
    }
}
