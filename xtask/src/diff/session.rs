//! Runs one case against one broker and writes down what it answered.
//!
//! A scenario sees one broker at a time. It may use what that broker replied, such as a member id, but
//! takes every choice from `rng`: brokers that answer alike are then asked alike.

use std::collections::HashMap;
use std::fmt::{Debug, Display};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use fastrand::Rng;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Request;
use uuid::Uuid;

use super::connection::{self, Connection, REPLY_TIMEOUT, Received};
use super::normalise::Normaliser;
use super::plan::{Case, Versions};
use super::value::Value;

pub trait Api: Request<Response: Debug> + Debug {
    fn key() -> ApiKey {
        ApiKey::try_from(Self::KEY).expect("kafka-protocol knows the keys of its own requests")
    }
}

impl<R: Request<Response: Debug> + Debug> Api for R {}

pub struct Step {
    pub label: String,
    pub api: ApiKey,
    pub version: i16,
    pub request: Value,
    pub outcome: Value,
}

/// Steps that depend on one another, and on those of no other part.
#[derive(Default)]
pub struct Part {
    pub label: String,
    pub steps: Vec<Step>,
    /// Why the scenario could not go on.
    pub failure: Option<String>,
}

/// What the two sessions of one case have in common.
pub struct Attempt<'a> {
    pub case: &'a Case,
    pub versions: &'a Versions,
    /// Makes names that no other attempt uses.
    pub prefix: String,
    /// How long a broker must say nothing to count as waiting.
    pub patience: Duration,
    /// The parts to run, if not all.
    pub only: Option<&'a [String]>,
}

/// A request that was sent, with the connection on which its reply is due.
pub struct Pending<R> {
    connection: Connection,
    sent: Sent<R>,
}

pub struct Sent<R> {
    label: String,
    version: i16,
    /// A broker answers an ApiVersions that is too new for it in the oldest layout.
    pub reply_version: i16,
    correlation_id: i32,
    request: Value,
    api: PhantomData<R>,
}

pub struct Session<'a> {
    pub rng: Rng,
    pub client_id: Option<String>,
    pub login_address: SocketAddr,
    attempt: &'a Attempt<'a>,
    address: SocketAddr,
    chosen_versions: HashMap<i16, i16>,
    normaliser: Normaliser,
    connection: Option<Connection>,
    last_send: Instant,
    parts_begun: usize,
    /// Zero outside any part.
    part_number: usize,
    current: Part,
    finished: Vec<Part>,
}

impl<'a> Session<'a> {
    pub fn run(attempt: &'a Attempt<'a>, [address, login_address]: [SocketAddr; 2]) -> Vec<Part> {
        let mut session = Session {
            rng: Rng::with_seed(0),
            client_id: None,
            login_address,
            attempt,
            address,
            chosen_versions: HashMap::new(),
            normaliser: Normaliser::new(&attempt.prefix, [address.port(), login_address.port()]),
            connection: None,
            last_send: Instant::now(),
            parts_begun: 0,
            part_number: 0,
            current: Part::default(),
            finished: Vec::new(),
        };
        session.start_afresh();
        let result = (attempt.case.scenario.run)(&mut session);
        session.current.failure = result.err().map(|error| format!("{error:#}"));
        session.finished.insert(0, session.current);
        session.finished
    }

    /// Runs steps whose differences, or failure, leave the rest of the scenario worth comparing.
    pub fn part(&mut self, label: impl Display, steps: impl FnOnce(&mut Self) -> Result<()>) {
        let label = label.to_string();
        self.parts_begun += 1;
        if self.attempt.only.is_some_and(|only| !only.contains(&label)) {
            return;
        }
        let outer = std::mem::replace(&mut self.current, Part { label, ..Part::default() });
        let outer_choices = (self.rng.clone(), self.chosen_versions.clone(), self.part_number);
        self.part_number = self.parts_begun;
        self.start_afresh();
        self.current.failure = steps(self).err().map(|error| format!("{error:#}"));
        self.finished.push(std::mem::replace(&mut self.current, outer));
        (self.rng, self.chosen_versions, self.part_number) = outer_choices;
    }

    /// The case's API keeps its version. Every other gets one by chance, as in a fleet of mixed clients.
    fn start_afresh(&mut self) {
        let case = self.attempt.case;
        let mut seed = DefaultHasher::new();
        (case.seed, case.scenario.name, case.version, &self.current.label).hash(&mut seed);
        self.rng = Rng::with_seed(seed.finish());
        for (key, versions) in self.attempt.versions.encodable() {
            self.chosen_versions.insert(key, self.rng.i16(versions));
        }
        self.chosen_versions.insert(case.scenario.api as i16, case.version);
        self.normaliser.start_part();
        self.client_id = Some("diff".to_owned());
    }

    pub fn version(&self, api: ApiKey) -> i16 {
        self.chosen_versions.get(&(api as i16)).copied().unwrap_or_default()
    }

    /// Raises an API's version for the rest of this part, for a feature that older ones lack.
    pub fn at_least(&mut self, api: ApiKey, version: i16) {
        self.chosen_versions.insert(api as i16, self.version(api).max(version));
    }

    /// A name for a topic or group that belongs to this part alone.
    pub fn name(&self, stem: &str) -> String {
        format!("{}{}{stem}", self.attempt.prefix, self.part_number)
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    pub fn learn_topic(&mut self, name: &str, id: Uuid) {
        self.normaliser.learn_topic(name, id);
    }

    pub fn connect(&self) -> Result<Connection> {
        Connection::open(self.address)
    }

    /// Compares the reply, which the scenario goes on to use.
    pub fn call<R: Api>(&mut self, label: impl Display, request: &R) -> Result<R::Response> {
        self.check(&label, request)?.with_context(|| format!("no reply to {label}"))
    }

    /// Compares the reply, or the hang-up that came in its place.
    pub fn check<R: Api>(&mut self, label: impl Display, request: &R) -> Result<Option<R::Response>> {
        let mut connection = self.take_connection()?;
        let sent = self.send(&mut connection, label, request)?;
        let reply = self.receive(&mut connection, &sent);
        self.connection = reply.is_some().then_some(connection);
        Ok(reply)
    }

    /// Prepares the ground without comparing.
    pub fn quietly<R: Api>(&mut self, version: i16, request: &R) -> Result<R::Response> {
        let mut connection = self.take_connection()?;
        let reply = connection.call(version, request)?;
        self.connection = Some(connection);
        Ok(reply)
    }

    fn take_connection(&mut self) -> Result<Connection> {
        self.connection.take().map_or_else(|| self.connect(), Ok)
    }

    /// Sends, on a connection of its own, a request that a broker may hold back.
    pub fn start<R: Api>(&mut self, label: impl Display, request: &R) -> Result<Pending<R>> {
        let mut connection = self.connect()?;
        let sent = self.send(&mut connection, label, request)?;
        Ok(Pending { connection, sent })
    }

    /// Compares whether the reply has come, once the last request sent has had time to take effect.
    pub fn glance<R: Api>(&mut self, pending: &mut Pending<R>) -> Option<R::Response> {
        let received = pending.connection.receive(self.last_send + self.attempt.patience);
        self.record_reply(&pending.sent, received)
    }

    pub fn finish<R: Api>(&mut self, mut pending: Pending<R>) -> Result<R::Response> {
        let reply = self.receive(&mut pending.connection, &pending.sent);
        reply.ok_or_else(|| anyhow!("no reply to {}", pending.sent.label))
    }

    pub fn send<R: Api>(&mut self, on: &mut Connection, label: impl Display, request: &R) -> Result<Sent<R>> {
        let version = self.version(R::key());
        let mut sent = self.send_bytes(on, label, version, &connection::encode(request, version)?)?;
        sent.request = self.normaliser.request(Value::of(request));
        Ok(sent)
    }

    /// Sends a body that no encoder would write.
    pub fn send_bytes<R: Api>(
        &mut self,
        on: &mut Connection,
        label: impl Display,
        version: i16,
        body: &[u8],
    ) -> Result<Sent<R>> {
        let correlation_id = on.send::<R>(version, self.client_id.as_deref(), body)?;
        self.last_send = Instant::now();
        let (label, request) = (label.to_string(), Value::Bytes(body.to_vec()));
        Ok(Sent { label, version, reply_version: version, correlation_id, request, api: PhantomData })
    }

    pub fn receive<R: Api>(&mut self, on: &mut Connection, sent: &Sent<R>) -> Option<R::Response> {
        self.record_reply(sent, on.receive(Instant::now() + REPLY_TIMEOUT))
    }

    /// As `receive`, where a broker may never say anything.
    pub fn listen<R: Api>(&mut self, on: &mut Connection, sent: &Sent<R>) -> Option<R::Response> {
        self.record_reply(sent, on.receive(self.silence_deadline()))
    }

    pub fn silence_deadline(&self) -> Instant {
        Instant::now() + 3 * self.attempt.patience
    }

    /// Compares something that the scenario saw, other than a reply.
    pub fn note(&mut self, label: impl Display, seen: impl Display) {
        let Case { scenario, version, .. } = *self.attempt.case;
        let (label, request, outcome) = (label.to_string(), Value::null(), Value::atom(seen));
        self.current.steps.push(Step { label, api: scenario.api, version, request, outcome });
    }

    fn record_reply<R: Api>(&mut self, sent: &Sent<R>, received: Received) -> Option<R::Response> {
        let (outcome, reply) = match received {
            Received::Closed => (Value::atom("hang-up"), None),
            Received::Nothing => (Value::atom("silence"), None),
            Received::Frame(frame) => {
                match connection::decode::<R>(frame, sent.reply_version, sent.correlation_id) {
                    Ok(reply) => {
                        (self.normaliser.reply(R::key(), &sent.request, Value::of(&reply)), Some(reply))
                    }
                    Err(error) => (Value::atom(format!("unreadable reply: {error:#}")), None),
                }
            }
        };
        let (label, request) = (sent.label.clone(), sent.request.clone());
        self.current.steps.push(Step { label, api: R::key(), version: sent.version, request, outcome });
        reply
    }
}
