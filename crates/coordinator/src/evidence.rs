//! What each client was served of a partition, as the node that served it saw it.
//!
//! A fetch names no group, only a client id, and many consumers share one. So this is proof one way only:
//! what no namesake was served, the group was not served either.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use serde::{Deserialize, Serialize};
use tidelog_wire::Offset;

const MAX_CLIENT_IDS: usize = 2048;
const MAX_RUNS_PER_CLIENT_ID: usize = 32;
/// A fetch inside what was last served goes on from it if it comes this soon, as it does before a gap that
/// compaction left. Later, it is a consumer starting again.
const AT_ONCE_MS: u64 = 50;
/// What a connection was served is kept this long after its end.
pub(crate) const MEMORY_MS: u64 = 3_600_000;

/// A client's connection, for as long as this value lives.
#[derive(Debug, Default)]
pub struct Connection(Arc<AtomicBool>, Option<String>);

impl Connection {
    /// One whose client has proved who it is.
    pub fn of(principal: String) -> Self {
        Self(Arc::default(), Some(principal))
    }

    pub(crate) fn principal(&self) -> Option<&str> {
        self.1.as_deref()
    }

    /// The client has hung up, so what is sent from now on does not reach it.
    pub fn close(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub(crate) fn trace(&self) -> Trace {
        Trace(Arc::downgrade(&self.0))
    }
}

/// Recognises a connection without keeping it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Trace(Weak<AtomicBool>);

impl Trace {
    pub fn is_of(&self, connection: &Connection) -> bool {
        self.0.as_ptr() == Arc::as_ptr(&connection.0)
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }

    pub fn is_open(&self) -> bool {
        self.0.upgrade().is_some_and(|closed| !closed.load(Ordering::Relaxed))
    }
}

/// Where a request comes from.
#[derive(Clone, Copy, Debug)]
pub struct Origin<'a> {
    pub client_id: &'a str,
    /// As a member's description gives it.
    pub host: &'a str,
    pub connection: &'a Connection,
}

impl Origin<'_> {
    pub fn client(&self) -> Client {
        Client::new(self.client_id, self.host)
    }
}

/// Hashes of a client id and a host. They are stored, and compared between nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Client {
    pub(crate) id: u64,
    pub(crate) host: u64,
}

impl Client {
    pub(crate) fn new(client_id: &str, host: &str) -> Self {
        let fnv_1a = |text: &str| {
            let mix = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
            text.bytes().fold(0xcbf2_9ce4_8422_2325, mix)
        };
        Self { id: fnv_1a(client_id), host: fnv_1a(host) }
    }
}

/// Fetches on one connection, each of which went on from where the one before had led.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Run {
    pub host: u64,
    pub served: Range<Offset>,
    /// When the client first came back for more, having taken what it was served.
    pub advanced_ago_ms: Option<u64>,
    /// The offset at which this connection had been told that it was out of range.
    pub reset_from: Option<Offset>,
    pub began_ago_ms: u64,
    pub touched_ago_ms: u64,
    /// It is the last one of a connection that is still open.
    pub is_current: bool,
}

#[derive(Debug)]
struct Trail {
    connection: Trace,
    host: u64,
    /// `None` after a refusal, until the next fetch.
    served: Option<Range<Offset>>,
    /// Where the last fetch began.
    position: Offset,
    advanced_ms: Option<u64>,
    reset_from: Option<Offset>,
    began_ms: u64,
    touched_ms: u64,
}

/// One replica's evidence. Times are on the steady clock.
#[derive(Debug, Default)]
pub struct Deliveries {
    watched_from: Offset,
    watched_since_ms: u64,
    /// By client id, the newest last.
    trails: BTreeMap<u64, Vec<Trail>>,
}

impl Deliveries {
    /// Until now, somebody else may have served what lies before `log_end`.
    pub fn take_over(&mut self, now_ms: u64, log_end: Offset) {
        (self.watched_from, self.watched_since_ms) = (log_end, now_ms);
    }

    /// A fetch at `served.start` was answered with these offsets, which may be none.
    pub fn note_served(
        &mut self,
        now_ms: u64,
        client: Client,
        connection: &Connection,
        served: Range<Offset>,
    ) {
        let position = served.start;
        if connection.0.load(Ordering::Relaxed) {
            return;
        }
        if let Some(trail) = self.latest(client, connection) {
            let lowest =
                if now_ms < trail.touched_ms + AT_ONCE_MS { trail.position } else { Offset(i64::MAX) };
            match &mut trail.served {
                Some(so_far) if (lowest.min(so_far.end)..=so_far.end).contains(&position) => {
                    so_far.end = so_far.end.max(served.end);
                    trail.advanced_ms = trail.advanced_ms.or((position > so_far.start).then_some(now_ms));
                    return (trail.position, trail.touched_ms) = (position, now_ms);
                }
                Some(_) => {}
                None => {
                    trail.served = Some(served);
                    return (trail.position, trail.began_ms, trail.touched_ms) = (position, now_ms, now_ms);
                }
            }
        }
        let trail = Trail::new(now_ms, client, connection, position);
        self.add(client, Trail { served: Some(served), ..trail });
    }

    pub fn note_out_of_range(&mut self, now_ms: u64, client: Client, connection: &Connection, at: Offset) {
        if self.latest(client, connection).is_none_or(|trail| trail.served.is_some()) {
            self.add(client, Trail { reset_from: Some(at), ..Trail::new(now_ms, client, connection, at) });
        }
    }

    fn latest(&mut self, client: Client, connection: &Connection) -> Option<&mut Trail> {
        self.trails.get_mut(&client.id)?.iter_mut().rfind(|trail| trail.connection.is_of(connection))
    }

    fn add(&mut self, client: Client, trail: Trail) {
        if self.trails.len() >= MAX_CLIENT_IDS && !self.trails.contains_key(&client.id) {
            let mut touches: Vec<_> = self.trails.values().flatten().map(|trail| trail.touched_ms).collect();
            let middle = touches.len() / 2;
            let median_ms = *touches.select_nth_unstable(middle).1;
            self.forget(|trail| trail.touched_ms <= median_ms);
        }
        let trails = self.trails.entry(client.id).or_insert_with(|| Vec::with_capacity(1));
        if trails.len() >= MAX_RUNS_PER_CLIENT_ID {
            // Two become one that covers both and what lies between. That can hide a skip, but not invent one.
            let mut take_stalest = || {
                let stalest = (0..trails.len()).min_by_key(|place| trails[*place].touched_ms);
                trails.remove(stalest.expect("there are many"))
            };
            let (older, newer) = (take_stalest(), take_stalest());
            let both = older.served.into_iter().chain(newer.served);
            let served = both.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
            let began_ms = older.began_ms.min(newer.began_ms);
            trails.insert(
                0,
                Trail { served, began_ms, reset_from: None, connection: Trace::default(), ..newer },
            );
        }
        trails.push(trail);
    }

    pub fn forget_old(&mut self, now_ms: u64) {
        self.forget(|trail| trail.touched_ms + MEMORY_MS < now_ms && !trail.connection.is_open());
    }

    fn forget(&mut self, goes: impl Fn(&Trail) -> bool) {
        self.trails.retain(|_, trails| {
            for gone in trails.extract_if(.., |trail| goes(trail)) {
                self.watched_from = self.watched_from.max(gone.served.unwrap_or_default().end);
                self.watched_since_ms = self.watched_since_ms.max(gone.touched_ms);
            }
            !trails.is_empty()
        });
    }

    /// `log` is what can be read of the partition now.
    pub fn testify(&self, now_ms: u64, inquiry: &Inquiry, log: Range<Offset>) -> Finding {
        let run = |trail: &Trail, later: &[Trail]| {
            let supersedes =
                |next: &Trail| next.served.is_some() && next.connection.is_same(&trail.connection);
            Some(Run {
                host: trail.host,
                served: trail.served.clone()?,
                advanced_ago_ms: trail.advanced_ms.map(|at_ms| now_ms.saturating_sub(at_ms)),
                reset_from: trail.reset_from,
                began_ago_ms: now_ms.saturating_sub(trail.began_ms),
                touched_ago_ms: now_ms.saturating_sub(trail.touched_ms),
                is_current: trail.connection.is_open() && !later.iter().any(supersedes),
            })
        };
        let runs_of = |id: &u64| {
            let trails = self.trails.get(id)?;
            Some((
                *id,
                (0..trails.len()).filter_map(|place| run(&trails[place], &trails[place + 1..])).collect(),
            ))
        };
        Finding {
            log,
            hollows: Hollows::default(),
            watched_from: self.watched_from,
            watched_for_ms: now_ms.saturating_sub(self.watched_since_ms),
            runs: inquiry.0.iter().filter_map(runs_of).collect(),
        }
    }
}

impl Trail {
    fn new(now_ms: u64, client: Client, connection: &Connection, position: Offset) -> Self {
        let (connection, host) = (connection.trace(), client.host);
        Self {
            connection,
            host,
            served: None,
            position,
            advanced_ms: None,
            reset_from: None,
            began_ms: now_ms,
            touched_ms: now_ms,
        }
    }
}

/// The client ids that a coordinator wants to hear about. With none, it asks only for the log's bounds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inquiry(Vec<u64>);

impl Inquiry {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn add(&mut self, clients: &[Client]) {
        for client in clients {
            if let Err(place) = self.0.binary_search(&client.id) {
                self.0.insert(place, client.id);
            }
        }
    }
}

/// Ranges of a log that hold only transaction markers and aborted records. To pass those is to skip nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hollows {
    pub before_start: Range<Offset>,
    pub before_end: Range<Offset>,
}

impl Hollows {
    /// The lowest commit of a consumer that has had every record before `offset`.
    pub(crate) fn reach(&self, offset: Offset) -> Offset {
        if offset <= self.before_end.end { offset.min(self.before_end.start) } else { offset }
    }

    pub(crate) fn cover(&self, range: &Range<Offset>) -> bool {
        gaps(range.clone(), [self.before_start.clone(), self.before_end.clone()].into_iter()).is_empty()
    }
}

/// A leader's answer to an [`Inquiry`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub log: Range<Offset>,
    pub hollows: Hollows,
    /// Every delivery of an offset from here on is known, and so is every delivery in the last while.
    watched_from: Offset,
    watched_for_ms: u64,
    runs: BTreeMap<u64, Vec<Run>>,
}

impl Finding {
    /// Adds the word of a follower that may have served the partition too, or its silence.
    pub fn include(&mut self, follower: Option<Self>) {
        let Some(follower) = follower else {
            return (self.watched_from, self.watched_for_ms) = (Offset(i64::MAX), 0);
        };
        self.watched_from = self.watched_from.max(follower.watched_from);
        self.watched_for_ms = self.watched_for_ms.min(follower.watched_for_ms);
        follower.runs.into_iter().for_each(|(id, runs)| self.runs.entry(id).or_default().extend(runs));
    }

    /// Whether nothing is unknown of deliveries from this offset on, given that they were made so lately.
    pub(crate) fn is_complete(&self, from: Offset, within_ms: Option<u64>) -> bool {
        self.watched_from <= from || within_ms.is_some_and(|within_ms| within_ms <= self.watched_for_ms)
    }

    pub(crate) fn watched_from(&self) -> Offset {
        self.watched_from
    }

    pub(crate) fn watched_for_ms(&self) -> u64 {
        self.watched_for_ms
    }

    /// From any host, since address translation can give one client another on each connection.
    pub(crate) fn runs_named(&self, clients: &[Client]) -> impl Iterator<Item = &Run> {
        clients.iter().filter_map(|client| self.runs.get(&client.id)).flatten()
    }

    pub(crate) fn runs_of(&self, clients: &[Client]) -> impl Iterator<Item = &Run> + Clone {
        let own = |client: &Client| {
            let host = client.host;
            self.runs.get(&client.id).into_iter().flatten().filter(move |run| run.host == host)
        };
        clients.iter().flat_map(own)
    }
}

/// What `covered` leaves of `range`, in order.
pub(crate) fn gaps(range: Range<Offset>, covered: impl Iterator<Item = Range<Offset>>) -> Vec<Range<Offset>> {
    let mut covered: Vec<_> = covered.filter(|it| !it.is_empty() && it.start < range.end).collect();
    covered.sort_unstable_by_key(|it| it.start);
    let (mut gaps, mut reached) = (Vec::new(), range.start);
    for next in covered.into_iter().chain([range.end..range.end]) {
        gaps.extend((reached < next.start).then_some(reached..next.start));
        reached = reached.max(next.end);
    }
    gaps
}
