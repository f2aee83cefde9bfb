//! A loaded shard, and the requests that are parked in it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tidelog_cluster::OFFSETS_TOPIC;
use tidelog_coordinator::{
    Effects, JoinAnswer, JoinRequest, Limits, Now, Shard, Skipped, SyncRequest, Synced, Ticket,
};
use tidelog_wire::ErrorCode;
use tidelog_wire::extension::skips::Cause;
use tokio::sync::oneshot;

use super::{Within, surroundings};
use crate::complaints::Complaints;
use crate::node::Node;
use crate::partition::Written;
use crate::shards::{self, Provisional};
use crate::{clock, internal_log};

/// By cause, the offsets that this node has entered in ledgers since it started.
pub type SkipCounts = Arc<[AtomicU64; Cause::ALL.len()]>;
type SyncAnswer = Result<Synced, ErrorCode>;

/// Dropping it ends the parked requests, whose clients then look for the coordinator again.
#[derive(Debug)]
pub(super) struct Hosted {
    shard: Shard,
    /// All that the shard reflects.
    written: Written,
    desk: Desk,
    skipped: SkipCounts,
}

#[derive(Debug, Default)]
struct Desk {
    last_ticket: u64,
    joins: HashMap<Ticket, oneshot::Sender<Provisional<JoinAnswer>>>,
    syncs: HashMap<Ticket, oneshot::Sender<Provisional<SyncAnswer>>>,
    deletions_seen: Option<u64>,
    topic_changes_seen: Option<u64>,
    next_expiry_ms: Option<u64>,
    /// When the slot's timer will next look.
    timer_ms: Option<u64>,
    audit_timer_ms: Option<u64>,
}

/// One step's access to a shard.
pub struct Turn<'a> {
    pub shard: &'a mut Shard,
    pub now: Now,
    pub effects: &'a mut Effects,
    written: &'a Written,
    desk: &'a mut Desk,
}

impl Hosted {
    pub fn load(node: &Node, index: i32) -> Result<Self, ErrorCode> {
        let written = internal_log::open(node, OFFSETS_TOPIC, index)?;
        let settings = node.config.layers();
        let mut shard = Shard::new(Limits {
            min_session_timeout_ms: settings.number("group.min.session.timeout.ms"),
            max_session_timeout_ms: settings.number("group.max.session.timeout.ms"),
            initial_rebalance_delay_ms: settings.number("group.initial.rebalance.delay.ms"),
            max_members: settings.number("group.max.size"),
            offsets_retention_ms: settings.number::<i64>("offsets.retention.minutes") * 60_000,
            audits: node.audits,
            history_retention_ms: settings.number("group.history.retention.ms"),
            replay_hold_bytes: settings.number("group.replay.hold.bytes"),
            consumer: surroundings::consumer_limits(settings),
        });
        internal_log::load(&written, |batches| shard.load(clock::now(), batches))?;
        shard.finish_loading(clock::now());
        shard.move_into(&node.room);
        Ok(Self { shard, written, desk: Desk::default(), skipped: node.skipped.clone() })
    }

    pub fn is_current(&self) -> bool {
        self.written.is_current()
    }

    /// After an error the shard is ahead of its log, and must be dropped.
    pub fn run<T>(&mut self, step: impl FnOnce(&mut Turn<'_>) -> T) -> Result<Provisional<T>, ErrorCode> {
        let (Self { shard, written, desk, skipped }, mut effects) = (self, Effects::default());
        let now = clock::now();
        let answer = step(&mut Turn { shard, now, effects: &mut effects, written, desk });
        static COMPLAINTS: Complaints = Complaints::new();
        if let Some(cause) = shard.settle_room().filter(|_| COMPLAINTS.is_due()) {
            tracing::warn!("a group or a member is refused. {cause}");
        }
        let batches = effects.take_batches(now.wall_ms);
        if !batches.is_empty() {
            internal_log::append(written, &batches)?;
        }
        for skip in &effects.skipped {
            skipped[skip.cause as usize].fetch_add((skip.range.end - skip.range.start) as u64, Relaxed);
            report(skip);
        }
        deliver(&mut desk.joins, effects.joins, written);
        deliver(&mut desk.syncs, effects.syncs, written);
        Ok(Provisional { answer, written: written.clone() })
    }

    /// Says so once.
    pub fn is_due_sooner(&mut self) -> bool {
        bring_forward(&mut self.desk.timer_ms, self.shard.next_deadline_ms())
    }

    pub fn is_audit_due_sooner(&mut self) -> bool {
        bring_forward(&mut self.desk.audit_timer_ms, self.shard.next_audit_ms())
    }
}

fn bring_forward(timer_ms: &mut Option<u64>, due_ms: Option<u64>) -> bool {
    let due_ms = due_ms.unwrap_or(u64::MAX);
    let sooner = timer_ms.is_none_or(|timer_ms| due_ms < timer_ms);
    if sooner {
        *timer_ms = Some(due_ms);
    }
    sooner
}

fn report(Skipped { group, part: (topic, partition), range, cause, certain }: &Skipped) {
    let (verb, first, last) = (if *certain { "skips" } else { "may skip" }, range.start, range.end + -1);
    tracing::warn!(
        "group {group:?} {verb} offsets {first} to {last} of {topic}-{partition}: {}",
        cause.name()
    );
}

fn deliver<T>(
    parked: &mut HashMap<Ticket, oneshot::Sender<Provisional<T>>>,
    answers: Vec<(Ticket, T)>,
    written: &Written,
) {
    for (ticket, answer) in answers {
        let waiter = parked.remove(&ticket).expect("a ticket is answered once");
        let _ = waiter.send(Provisional { answer, written: written.clone() });
    }
}

impl Turn<'_> {
    pub fn check_writable(&self) -> Result<(), ErrorCode> {
        shards::check_writable(self.written)
    }

    fn ticket(&mut self) -> Ticket {
        self.desk.last_ticket += 1;
        Ticket(self.desk.last_ticket)
    }

    pub fn join(
        &mut self,
        around: &Within<'_>,
        group: &str,
        request: JoinRequest,
    ) -> oneshot::Receiver<Provisional<JoinAnswer>> {
        let (ticket, (sender, answer)) = (self.ticket(), oneshot::channel());
        self.desk.joins.insert(ticket, sender);
        self.shard.join(self.now, ticket, (group, request), around, self.effects);
        answer
    }

    pub fn sync(
        &mut self,
        group: &str,
        request: SyncRequest<'_>,
    ) -> oneshot::Receiver<Provisional<SyncAnswer>> {
        let (ticket, (sender, answer)) = (self.ticket(), oneshot::channel());
        self.desk.syncs.insert(ticket, sender);
        self.shard.sync(self.now, ticket, group, request, self.effects);
        answer
    }

    /// The audits' timer is set to this.
    pub(super) fn next_audit_ms(&mut self) -> Option<u64> {
        self.desk.audit_timer_ms = Some(self.shard.next_audit_ms().unwrap_or(u64::MAX));
        self.shard.next_audit_ms()
    }

    /// Does what time and the metadata have made due, and gives when to come again.
    pub(super) fn keep_house(&mut self, node: &Node) -> u64 {
        let Self { shard, now, effects, desk, .. } = self;
        let topic_changes = node.catalog.read().topic_changes;
        if desk.topic_changes_seen.replace(topic_changes) != Some(topic_changes) {
            shard.follow_topics(*now, &node.catalog, effects);
        }
        shard.tick(*now, effects);

        let deletions = node.catalog.read().deletions;
        if desk.deletions_seen.replace(deletions) != Some(deletions) {
            shard.forget_topics(*now, &node.catalog, effects);
        }
        let interval_ms = node.config.duration("offsets.retention.check.interval.ms").as_millis() as u64;
        let next_expiry_ms = desk.next_expiry_ms.get_or_insert(now.steady_ms + interval_ms);
        if now.steady_ms >= *next_expiry_ms {
            *next_expiry_ms = now.steady_ms + interval_ms;
            shard.expire(*now, &node.catalog, effects);
        }
        *desk.timer_ms.insert(shard.next_deadline_ms().unwrap_or(u64::MAX).min(*next_expiry_ms))
    }
}
