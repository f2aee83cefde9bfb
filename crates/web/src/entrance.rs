//! Who a request is from, and what that visitor is given.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tidelog_access::{Principal, Secret};
use tidelog_client::{Client, Config};
use tokio::sync::OnceCell;

use crate::{Answer, Source, console};

#[derive(Clone, Debug)]
pub struct Visitor {
    pub from: SocketAddr,
    /// Of a client certificate that was found good.
    pub subject: Option<String>,
    /// A name and a password, unchecked.
    pub login: Option<(String, Secret)>,
}

pub(crate) fn basic_login(headers: &HeaderMap) -> Option<(String, Secret)> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let both = STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("Basic"))?;
    let (user, password) = str::from_utf8(&both).ok()?.split_once(':')?;
    Some((user.to_owned(), Secret(password.to_owned())))
}

/// `SASL_AUTHENTICATION_FAILED` becomes a 401, which has a browser ask for a password.
pub trait Entrance: Send + Sync + 'static {
    fn admit(&self, visitor: Visitor) -> Answer<'_, Admission>;
}

/// The figures and the Kafka client of one principal. Clones share the client's connections.
#[derive(Clone)]
pub struct Admission {
    pub(crate) source: Arc<dyn Source>,
    pub(crate) kafka: Config,
    pub(crate) client: Arc<OnceCell<Client>>,
    pub(crate) principal: Principal,
}

impl Admission {
    /// The console reaches the cluster at `kafka`, under a client id of its own.
    pub fn new(source: impl Source, kafka: Config, principal: Principal) -> Self {
        Self { source: Arc::new(source), kafka: console::own(kafka), client: Arc::default(), principal }
    }
}

/// The same for everybody.
impl Entrance for Admission {
    fn admit(&self, _: Visitor) -> Answer<'_, Admission> {
        Box::pin(std::future::ready(Ok(self.clone())))
    }
}
