//! Heartbeats. Every node exchanges them with every voter, so that a new controller already knows who is alive.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tidelog_cluster::Liveness;
use tidelog_quorum::{Position, VoterId};
use tidelog_wire::BrokerId;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::{Control, Seat};
use crate::complaints::Complaints;
use crate::peers::{Call, Line, Purpose, Reply, Seeds};
use crate::{Error, clock};

const PULSES_PER_TIMEOUT: u32 = 10;
const REDIAL_DELAY: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pulse {
    pub(super) id: VoterId,
    pub(super) run: Uuid,
    /// Its list of peers, until it has founded or joined a cluster.
    pub(super) blank: Option<Seeds>,
    /// The controller that it hears from, which may be itself.
    pub(super) seat: Option<Seat>,
    /// Raft has it as the leader, whether or not it still reaches a majority.
    pub(super) elected: bool,
    pub(super) term: u64,
    pub(super) last: Option<Position>,
    pub(super) applied: u64,
    /// It is the controller, and the node that it answers is not a member.
    disowns: bool,
}

#[derive(Debug)]
pub struct Pulses {
    heard: Mutex<Heard>,
    /// The latest connection on which each run sends its pulses here.
    callers: Mutex<BTreeMap<Uuid, Uuid>>,
    /// Wakes the steward for what should not wait for its next round.
    pub(super) news: Notify,
}

#[derive(Debug)]
pub(super) struct Heard {
    pub liveness: Liveness,
    pub latest: BTreeMap<VoterId, Pulse>,
    /// How each peer that this node dials last answered: with a pulse, or by naming a mistake.
    pub contacts: BTreeMap<BrokerId, Result<VoterId, String>>,
    /// This run is registered, so it must stay a member.
    pub registered: bool,
}

impl Pulses {
    pub(super) fn new(timeout: Duration) -> Self {
        let liveness = Liveness::new(clock::steady_ms(), timeout.as_millis() as u64);
        let heard = Heard { liveness, latest: BTreeMap::new(), contacts: BTreeMap::new(), registered: false };
        Self { heard: Mutex::new(heard), callers: Mutex::default(), news: Notify::new() }
    }

    pub(super) fn heard(&self) -> MutexGuard<'_, Heard> {
        self.heard.lock()
    }

    fn note(&self, pulse: Pulse) {
        let mut heard = self.heard();
        heard.liveness.heard(clock::steady_ms(), pulse.run, pulse.id.directory);
        if heard
            .latest
            .get(&pulse.id)
            .is_none_or(|before| before.seat != pulse.seat || before.run != pulse.run)
        {
            self.news.notify_one();
        }
        heard.latest.insert(pulse.id, pulse);
    }

    /// Gives a number by which [`Self::note_hang_up`] can tell this connection from the run's later ones.
    pub fn note_caller(&self, run: Uuid) -> Uuid {
        *self.callers.lock().entry(run).insert_entry(Uuid::new_v4()).get()
    }

    /// The end of a connection that the run gave up during an outage may arrive after the next one began.
    pub fn note_hang_up(&self, run: Uuid, connection: Uuid, was_closed: bool) {
        let was_latest =
            self.callers.lock().extract_if(run..=run, |_, latest| *latest == connection).count() > 0;
        if was_latest && was_closed {
            self.note_closed(run);
        }
    }

    fn note_closed(&self, run: Uuid) {
        self.heard().liveness.closed(clock::steady_ms(), run);
        self.news.notify_one();
    }
}

impl Control {
    fn pulse(&self, to: Option<VoterId>) -> Pulse {
        let status = self.quorum.status();
        let seat = self.seat.borrow().clone();
        let presides = status.elected && seat.as_ref().is_some_and(|seat| seat.node == self.me.node());
        Pulse {
            id: self.me.voter,
            run: self.me.run,
            blank: status.members.is_empty().then(|| self.me.seeds.clone()),
            seat,
            elected: status.elected,
            term: status.term,
            last: status.last,
            applied: status.applied,
            disowns: presides && to.is_some_and(|to| status.member(to).is_none()),
        }
    }

    pub fn answer_pulse(&self, pulse: Pulse) -> Pulse {
        let from = pulse.id;
        if pulse.run != self.me.run {
            self.pulses.note(pulse);
        }
        self.pulse(Some(from))
    }

    /// Exchanges pulses with one node for ever: at intervals, and at once when the controller changes.
    pub(super) async fn pulse_with(self, node: BrokerId, address: String) {
        let mut line = Line::new(self.me.clone(), node, &address, Purpose::Pulses);
        let (mut seats, complaints, mut run) = (self.seat.subscribe(), Complaints::default(), None);
        loop {
            seats.mark_unchanged();
            let was_registered = self.pulses.heard().registered;
            let exchange =
                timeout(self.config.session_timeout, line.call(&Call::Pulse(self.pulse(None)))).await;
            match exchange.unwrap_or_else(|_| Err(ErrorKind::TimedOut.into())) {
                // It looked for a twin at its own address, and found itself.
                Ok(Reply::Pulse(pulse)) if pulse.run == self.me.run => sleep(REDIAL_DELAY).await,
                Ok(Reply::Pulse(pulse)) => {
                    if pulse.disowns && was_registered && pulse.term >= self.quorum.status().term {
                        let cause = format!("another broker has taken the place of node {}", self.me.node());
                        self.halt.pull(Error::new(cause, "give each broker a node id of its own"));
                    }
                    run = Some(pulse.run);
                    let id = pulse.id;
                    self.pulses.note(pulse);
                    self.pulses.heard().contacts.insert(node, Ok(id));
                    tokio::select! {
                        () = sleep(self.config.session_timeout / PULSES_PER_TIMEOUT) => {}
                        _ = seats.changed() => {}
                        () = line.closed() => {}
                    }
                }
                Err(mistake) if mistake.kind() == ErrorKind::InvalidData => {
                    let cause = format!("the peer at {address} cannot be used: {mistake}");
                    if complaints.is_due() {
                        tracing::warn!("{cause}");
                    }
                    self.pulses.heard().contacts.insert(node, Err(cause));
                    sleep(REDIAL_DELAY).await;
                }
                failed => {
                    let was_closed = !failed.is_err_and(|error| error.kind() == ErrorKind::TimedOut);
                    // The first failure after a pulse is tried again at once, so that a live node is not missed.
                    match run.take() {
                        Some(run) if was_closed => self.pulses.note_closed(run),
                        Some(_) => {}
                        None => sleep(REDIAL_DELAY).await,
                    }
                }
            }
        }
    }
}
