//! Holds a connection to its client's quotas. As in Kafka, a request that passes one is still served. Its
//! reply says how long the client is to wait, and for that long the connection is not read.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use tidelog_access::Principal;
use tidelog_cluster::quotas::{Allowance, BURST_SECONDS, Measure, Quotas};
use tidelog_wire::{Reader, throttle};
use tokio::time::Instant;

use super::{Close, Connection};
use crate::clock;

/// Kafka's bound, which keeps one slow request from costing a member its session.
const MAX_WAIT_FOR_REQUEST_TIME: f64 = 1.0;
/// Any more that is owed is waited out before the next request, where a change of the quota ends it.
const MAX_WAIT_SECONDS: f64 = 30.0;
const LOOK_AGAIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Meter {
    pub muted_until: Option<Instant>,
    /// For the client id of the last request.
    terms: Option<Box<Terms>>,
}

struct Terms {
    quotas: Arc<Quotas>,
    principal: Principal,
    client_id: Vec<u8>,
    allowances: [Option<Allowance>; Measure::ALL.len()],
}

/// What is known of a request before it is handled.
#[derive(Clone, Copy)]
struct Head {
    /// `None` for Tidelog's own.
    key: Option<ApiKey>,
    version: i16,
    correlation_id: i32,
    size: usize,
}

fn read_head(frame: &[u8]) -> Option<(Head, &[u8])> {
    let mut reader = Reader::new(frame);
    let (key, version, correlation_id) = (reader.i16().ok()?, reader.i16().ok()?, reader.i32().ok()?);
    let length = reader.i16().ok()?;
    let client_id = reader.take(length.max(0) as usize).ok()?;
    let head = Head { key: ApiKey::try_from(key).ok(), version, correlation_id, size: frame.len() };
    let is_greeting =
        matches!(head.key, Some(ApiKey::ApiVersions | ApiKey::SaslHandshake | ApiKey::SaslAuthenticate));
    (!is_greeting).then_some((head, client_id))
}

/// Also gives how long it kept a thread, which leaves out the time that it was parked.
async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let (mut work, mut busy) = (pin!(work), Duration::ZERO);
    let poll = |context: &mut std::task::Context<'_>| {
        let began = Instant::now();
        let outcome = work.as_mut().poll(context);
        busy += began.elapsed();
        outcome
    };
    (poll_fn(poll).await, busy)
}

impl Connection<'_> {
    /// Says whether a whole request had arrived, and was due.
    pub(super) async fn serve_next(&mut self) -> Result<bool, Close> {
        // A buffer can hold thousands of requests, and other connections must get their turn.
        tokio::task::coop::consume_budget().await;
        if self.meter.muted_until.is_some_and(|until| until > Instant::now()) {
            return Ok(false);
        }
        self.meter.muted_until = None;
        let head = self.read_terms();
        self.inbox.gathers = head.is_none();
        self.caller.max_fetch_bytes = self.caller.node.config.max_fetch_bytes;
        match head {
            Some(head) => Box::pin(self.serve_metered(head)).await,
            None => self.handle_next().await,
        }
    }

    /// `None` unless the next request is here and some quota applies to its client.
    fn read_terms(&mut self) -> Option<Head> {
        let (frame, node, principal) = (self.inbox.peek_frame()?, self.caller.node, &self.caller.principal);
        let catalog = node.catalog.read();
        let quotas = Some(catalog.image.quotas()).filter(|quotas| !quotas.is_empty())?;
        let (head, client_id) = read_head(frame)?;
        self.meter.terms.take_if(|it| {
            !Arc::ptr_eq(&it.quotas, quotas) || it.client_id != client_id || it.principal != *principal
        });
        let terms = self.meter.terms.get_or_insert_with(|| {
            let (accounts, client) = (node.accounts.lock(), String::from_utf8_lossy(client_id));
            let allowances = Measure::ALL.map(|it| accounts.allowance(quotas, it, principal.name(), &client));
            Box::new(Terms {
                quotas: quotas.clone(),
                principal: principal.clone(),
                client_id: client_id.into(),
                allowances,
            })
        });
        terms.allowances.iter().any(Option::is_some).then_some(head)
    }

    fn allowance(&self, measure: Measure) -> Option<Allowance> {
        self.meter.terms.as_ref()?.allowances[measure as usize]
    }

    /// Gives the seconds that the client then owes.
    fn charge(&self, measure: Measure, amount: f64) -> f64 {
        let now = clock::steady_ms() as f64 / 1000.0;
        self.allowance(measure).map_or(0.0, |it| self.caller.node.accounts.lock().charge(now, it, amount))
    }

    async fn serve_metered(&mut self, head: Head) -> Result<bool, Close> {
        let bytes = match head.key {
            Some(ApiKey::Produce) => Some(Measure::ProducedBytes),
            Some(ApiKey::Fetch) => Some(Measure::FetchedBytes),
            _ => None,
        };
        // Otherwise a new connection for each request would get past any quota.
        if bytes.is_some_and(|measure| self.charge(measure, 0.0) > BURST_SECONDS) {
            self.meter.muted_until = Some(Instant::now() + LOOK_AGAIN);
            return Ok(false);
        }
        if let Some(allowance) = self.allowance(Measure::FetchedBytes) {
            let burst = (allowance.per_second * BURST_SECONDS) as usize;
            self.caller.max_fetch_bytes = self.caller.max_fetch_bytes.min(burst);
        }
        let (handled, busy) = timed(self.handle_next()).await;
        handled?;

        let reply = self.outbox.last_reply(head.correlation_id);
        let size =
            if bytes == Some(Measure::ProducedBytes) { head.size } else { reply.map_or(0, |(_, size)| size) };
        let for_bytes = bytes.map_or(0.0, |measure| self.charge(measure, size as f64));
        let for_time = self.charge(Measure::RequestTime, busy.as_secs_f64() * 100.0);
        let wait = for_bytes.max(for_time.min(MAX_WAIT_FOR_REQUEST_TIME)).min(MAX_WAIT_SECONDS);
        let wait_ms = (wait * 1000.0) as i32;
        if wait_ms > 0 {
            self.meter.muted_until = Some(Instant::now() + Duration::from_secs_f64(wait));
            let is_told =
                self.pending.back_mut().is_some_and(|last| last.throttle(head.correlation_id, wait_ms));
            if let (false, Some(key), Some((start, _))) = (is_told, head.key, reply) {
                throttle::set(&mut self.outbox.bytes[start..], key, head.version, wait_ms);
            }
        }
        Ok(true)
    }
}
