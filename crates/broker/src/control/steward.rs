//! The thread that listens to other nodes, finds the controller, calls elections and fences the silent.
//!
//! It serves no client and touches no disk, so that a busy node is not taken for a dead one.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use tidelog_cluster::Command;
use tidelog_quorum::{Status, VoterId};
use tidelog_wire::BrokerId;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use uuid::Uuid;

use super::{Control, Pulse, Seat};
use crate::clock;
use crate::peers::{self, Handoffs};

const ROUND: Duration = Duration::from_millis(100);
/// Rounds come this fast for a while after news.
const HURRIED_ROUND: Duration = Duration::from_millis(10);
const HURRY_FOR_MS: u64 = 300;
/// An election that brought no result is called again after about this long, and longer each time.
const RETRY_ELECTION_MS: u64 = 120;
const MAX_RETRY_ELECTION_MS: u64 = 1000;
/// The voter with the best log stands first. The others do if that has not worked after this long.
const DEFER_FOR_MS: u64 = 1500;
const ANNOUNCE_INTERVAL_MS: u64 = 100;
/// Generous, since a sync can wait long behind a checkpoint.
const STUCK_AFTER_TIMEOUTS: u64 = 4;

/// Dropping it ends the thread and closes its connections.
pub struct Steward {
    _stop: oneshot::Sender<()>,
}

impl Steward {
    pub fn start(control: Control, socket: TcpListener, links: Handoffs) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let socket = socket.into_std()?;
        let socket = {
            let _inside = runtime.enter();
            TcpListener::from_std(socket)?
        };
        let (stop, stopped) = oneshot::channel();
        runtime.spawn(peers::serve(control.clone(), socket, links));
        runtime.spawn(Rounds::new(control).run());
        std::thread::Builder::new().name("steward".into()).spawn(move || drop(runtime.block_on(stopped)))?;
        Ok(Self { _stop: stop })
    }
}

struct Rounds {
    control: Control,
    pulsing: BTreeMap<(BrokerId, String), JoinHandle<()>>,
    /// Since when a majority has had no controller, and how often this node has stood since.
    vacancy: Option<(u64, u64)>,
    next_election_ms: u64,
    next_announcement_ms: u64,
    next_restoring_ms: u64,
    deciding: Option<JoinHandle<()>>,
    /// The runs that have metadata to apply: how much they had applied when that began, and when.
    behind: BTreeMap<Uuid, (u64, u64)>,
}

impl Rounds {
    fn new(control: Control) -> Self {
        let (pulsing, vacancy, deciding) = Default::default();
        Self {
            control,
            pulsing,
            vacancy,
            next_election_ms: 0,
            next_announcement_ms: 0,
            next_restoring_ms: 0,
            deciding,
            behind: BTreeMap::new(),
        }
    }

    async fn run(mut self) {
        let mut hurry_until_ms = 0;
        loop {
            let (now_ms, status) = (clock::steady_ms(), self.control.quorum.status());
            let fresh = self.fresh_pulses(now_ms);
            self.keep_pulsing(&status, &fresh);
            self.note_who_is_behind(now_ms, &status, &fresh);
            match self.find_seat(now_ms, &status, &fresh) {
                None => self.fill_vacancy(now_ms, &status, &fresh).await,
                Some(seat) => {
                    self.vacancy = None;
                    if status.elected && seat.node == self.control.me.node() {
                        self.preside(now_ms, &status);
                    }
                }
            }
            let is_behind = |pulse: &Pulse| pulse.applied < status.applied || pulse.term != status.term;
            let needs_telling =
                fresh.values().any(|pulse| status.member(pulse.id).is_some() && is_behind(pulse));
            if status.elected && needs_telling && now_ms >= self.next_announcement_ms {
                self.next_announcement_ms = now_ms + ANNOUNCE_INTERVAL_MS;
                self.control.quorum.announce().await;
            }
            let pause = if now_ms < hurry_until_ms || self.vacancy.is_some() { HURRIED_ROUND } else { ROUND };
            if timeout(pause, self.control.pulses.news.notified()).await.is_ok() {
                hurry_until_ms = clock::steady_ms() + HURRY_FOR_MS;
            }
        }
    }

    /// The others give up on a controller a little before they would on a broker, so that its successor is
    /// there in time to fence it.
    fn fresh_pulses(&self, now_ms: u64) -> BTreeMap<VoterId, Pulse> {
        let (me, mut heard) = (&self.control.me, self.control.pulses.heard());
        let limit_ms = self.control.config.session_timeout.as_millis() as u64 * 3 / 4;
        let super::pulses::Heard { liveness, latest, .. } = &mut *heard;
        liveness.tick(now_ms);
        liveness.heard(now_ms, me.run, me.voter.directory);
        latest.retain(|_, pulse| liveness.was_heard_within(now_ms, pulse.run, limit_ms));
        latest.clone()
    }

    /// Heartbeats go on while a node's Raft hangs on its disk, so its progress is watched too.
    fn note_who_is_behind(&mut self, now_ms: u64, status: &Status, fresh: &BTreeMap<VoterId, Pulse>) {
        let awaited = *self.control.awaited.lock();
        let own = (status.elected && awaited == Some(status.applied))
            .then_some((self.control.me.run, status.applied));
        let others = fresh
            .values()
            .filter(|pulse| pulse.applied < status.applied)
            .map(|pulse| (pulse.run, pulse.applied));
        let since = |(run, applied)| match self.behind.get(&run) {
            Some(&(then, since_ms)) if then == applied => (run, (applied, since_ms)),
            _ => (run, (applied, now_ms)),
        };
        self.behind = others.chain(own).map(since).collect();
    }

    fn is_stuck(&self, now_ms: u64, run: Uuid) -> bool {
        let limit_ms = self.control.config.session_timeout.as_millis() as u64 * STUCK_AFTER_TIMEOUTS;
        self.behind.get(&run).is_some_and(|(_, since_ms)| now_ms - since_ms > limit_ms)
    }

    fn keep_pulsing(&mut self, status: &Status, fresh: &BTreeMap<VoterId, Pulse>) {
        let me = &self.control.me;
        let hinted =
            fresh.values().filter_map(|pulse| pulse.seat.clone()).map(|seat| (seat.node, seat.address));
        let voters = status.voters().map(|voter| (BrokerId(voter.id.node), voter.address.clone()));
        let mut wanted: BTreeMap<_, _> = hinted.chain(voters).chain(me.seeds.0.clone()).collect();
        // A second broker with this id may be listed, and only that one can tell this one so. If the others take it
        // for the controller, it is called even at what this one holds to be its own address.
        let may_have_twin = !self.control.pulses.heard().registered
            && fresh.values().any(|pulse| pulse.seat.as_ref().is_some_and(|seat| seat.node == me.node()));
        wanted.retain(|node, address| {
            *node != me.node() || !status.elected && (may_have_twin || *address != self.control.address)
        });
        for (_, task) in self.pulsing.extract_if(.., |(node, address), _| wanted.get(node) != Some(address)) {
            task.abort();
        }
        for (node, address) in wanted {
            let start = || tokio::spawn(self.control.clone().pulse_with(node, address.clone()));
            self.pulsing.entry((node, address.clone())).or_insert_with(start);
        }
    }

    /// Only a node's own word counts, and it gives that only while it hears from a majority.
    fn find_seat(&self, now_ms: u64, status: &Status, fresh: &BTreeMap<VoterId, Pulse>) -> Option<Seat> {
        let own = Seat { node: self.control.me.node(), address: self.control.address.clone() };
        // Raft lets a leader go on without a vote. This one makes way, once it has seen that change through.
        let has_resigned = status.member(status.id).is_some_and(|member| !member.votes)
            && self.control.changing_members.try_lock().is_ok();
        let presides = status.elected
            && !has_resigned
            && !self.is_stuck(now_ms, self.control.me.run)
            && status.has_majority(|id| id == status.id || fresh.contains_key(&id));
        let claims = fresh.values().filter(|pulse| pulse.elected).filter_map(|pulse| {
            Some((pulse.term, pulse.seat.clone().filter(|seat| seat.node.0 == pulse.id.node)?))
        });
        let seat = claims
            .chain(presides.then_some((status.term, own)))
            .max_by_key(|(term, _)| *term)
            .map(|(_, seat)| seat);
        if *self.control.seat.borrow() != seat {
            match &seat {
                Some(seat) => tracing::info!("node {} is the controller", seat.node),
                None => tracing::warn!("no controller is heard from"),
            }
            self.control.seat.send_replace(seat.clone());
        }
        seat
    }

    /// A node stands only if a majority agrees that there is no controller, so one that is cut off unseats nobody.
    async fn fill_vacancy(&mut self, now_ms: u64, status: &Status, fresh: &BTreeMap<VoterId, Pulse>) {
        let agrees = |id| fresh.get(&id).filter(|pulse| pulse.seat.is_none());
        let votes = |id| status.member(id).is_some_and(|member| member.votes);
        if status.elected
            || !votes(status.id)
            || !status.has_majority(|id| id == status.id || agrees(id).is_some())
        {
            self.vacancy = None;
            return;
        }
        let (since_ms, attempts) = self.vacancy.get_or_insert((now_ms, 0));
        let mut rivals = status.voters().filter_map(|voter| agrees(voter.id)).filter(|pulse| !pulse.elected);
        let defers = rivals.any(|rival| (rival.last, status.id) > (status.last, rival.id));
        if now_ms >= self.next_election_ms && (!defers || now_ms >= *since_ms + DEFER_FOR_MS) {
            *attempts += 1;
            let pause_ms = (RETRY_ELECTION_MS * *attempts).min(MAX_RETRY_ELECTION_MS);
            self.next_election_ms = now_ms + fastrand::u64(pause_ms..pause_ms * 3 / 2);
            self.control.quorum.stand().await;
        }
    }

    fn preside(&mut self, now_ms: u64, status: &Status) {
        let control = self.control.clone();
        let is_idle = self.deciding.as_ref().is_none_or(JoinHandle::is_finished);
        let Some(catalog) = self.control.catalog.try_read().filter(|_| is_idle) else { return };
        let mut commands = control
            .pulses
            .heard()
            .liveness
            .verdicts(now_ms, &catalog.image, |run| self.is_stuck(now_ms, run));
        if now_ms >= self.next_restoring_ms {
            let settings = control.config.layers();
            let is_first = self.next_restoring_ms == 0;
            self.next_restoring_ms =
                now_ms + 1000 * settings.number::<u64>("leader.imbalance.check.interval.seconds");
            commands.extend(
                (settings.flag("auto.leader.rebalance.enable") && !is_first)
                    .then_some(Command::RestoreLeaders),
            );
        }
        if !commands.is_empty() {
            self.deciding = Some(tokio::spawn(async move { drop(control.decide(commands).await) }));
        } else if status.next_voters().is_some() {
            self.deciding = Some(tokio::spawn(async move { control.finish_changing_voters().await }));
        }
    }
}
