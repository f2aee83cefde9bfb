//! The handle on a cluster: its connections, and the rule for trying again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tidelog_access::sasl::Login;
use tokio::time::{Instant, sleep};

use crate::connection::Connection;
use crate::routing::Routes;
use crate::versions::Spoken;
use crate::{Address, Error, Result, Transport};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub struct Config {
    /// Tried in order, until one answers.
    pub bootstrap: Vec<Address>,
    pub client_id: String,
    /// How long to wait for one reply, and how long to keep trying after a retriable error.
    pub patience: Duration,
    /// Whether reading leaves out open and aborted transactions.
    pub read_committed: bool,
    pub transport: Transport,
    pub login: Option<Login>,
}

impl Config {
    pub fn new(bootstrap: Vec<Address>) -> Config {
        Config {
            bootstrap,
            client_id: "tidelog".to_owned(),
            patience: Duration::from_secs(30),
            read_committed: false,
            transport: Transport::Plain,
            login: None,
        }
    }
}

/// Clones share their connections and what they know of the cluster.
#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
    pub(crate) read_committed: bool,
}

struct Shared {
    config: Config,
    idle: Mutex<HashMap<Address, Vec<Connection>>>,
    routes: Mutex<Routes>,
}

impl Client {
    /// Asks each bootstrap address once. If none answers, the error is that of the first.
    ///
    /// # Panics
    /// If there is no bootstrap address.
    pub async fn connect(config: Config) -> Result<Client> {
        let routes = Mutex::new(Routes::new(&config.bootstrap));
        let read_committed = config.read_committed;
        let client =
            Client { shared: Arc::new(Shared { config, idle: Mutex::default(), routes }), read_committed };
        let mut first_error = None;
        for _ in &client.config().bootstrap {
            match client.refresh(Some(&[]), false).await {
                Ok(_) => return Ok(client),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.expect("there is a bootstrap address"))
    }

    /// A clone whose reads leave out open and aborted transactions.
    pub fn committed(&self) -> Client {
        Client { read_committed: true, ..self.clone() }
    }

    pub(crate) fn config(&self) -> &Config {
        &self.shared.config
    }

    pub(crate) fn routes(&self) -> MutexGuard<'_, Routes> {
        self.shared.routes.lock()
    }

    /// How long a broker may work on a request: short of our patience, so that we hear its verdict.
    pub(crate) fn broker_timeout_ms(&self) -> i32 {
        milliseconds(self.config().patience / 6 * 5)
    }

    pub(crate) async fn call<R: Spoken>(&self, address: &Address, request: &R) -> Result<R::Response> {
        self.call_parked(address, request, Duration::ZERO).await
    }

    /// For a request that the broker may hold back for up to `parked`.
    pub(crate) async fn call_parked<R: Spoken>(
        &self,
        address: &Address,
        request: &R,
        parked: Duration,
    ) -> Result<R::Response> {
        let mut connection = self.borrow(address).await?;
        let reply = connection.call(request, self.config().patience + parked).await?;
        self.give_back(address, connection);
        Ok(reply)
    }

    pub(crate) async fn send<R: Spoken>(&self, address: &Address, request: &R) -> Result<()> {
        let mut connection = self.borrow(address).await?;
        connection.send(request, self.config().patience).await?;
        self.give_back(address, connection);
        Ok(())
    }

    async fn borrow(&self, address: &Address) -> Result<Connection> {
        let idle = self.shared.idle.lock().get_mut(address).and_then(Vec::pop);
        match idle.and_then(Connection::if_usable) {
            Some(connection) => Ok(connection),
            None => Connection::open(address, self.config()).await,
        }
    }

    fn give_back(&self, address: &Address, connection: Connection) {
        self.shared.idle.lock().entry(address.clone()).or_default().push(connection);
    }

    pub(crate) async fn retry<T, F: Future<Output = Result<T>>>(&self, attempt: impl Fn() -> F) -> Result<T> {
        let mut backoff = Backoff::new(self);
        loop {
            match attempt().await {
                Err(error) => backoff.after(error).await?,
                done => return done,
            }
        }
    }
}

pub(crate) struct Backoff<'a> {
    client: &'a Client,
    first_failure: Option<Instant>,
    pause: Duration,
}

impl Backoff<'_> {
    pub fn new(client: &Client) -> Backoff<'_> {
        Backoff { client, first_failure: None, pause: FIRST_PAUSE }
    }

    /// Pauses if another attempt is in order, and otherwise hands the error back.
    pub async fn after(&mut self, error: Error) -> Result<()> {
        if !error.is_retriable() {
            return Err(error);
        }
        let patience = self.client.config().patience;
        if self.first_failure.get_or_insert_with(Instant::now).elapsed() + self.pause > patience {
            return Err(Error::GaveUp { patience, last: Box::new(error) });
        }
        // Nearly every retriable error means that some role has moved to another broker.
        self.client.routes().forget();
        sleep(self.pause).await;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        Ok(())
    }
}

pub(crate) fn milliseconds(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}
