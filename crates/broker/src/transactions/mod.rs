//! Drives the transaction coordinator: one shard for each partition of `__transaction_state` that this node leads.

pub mod admission;
pub mod markers;
pub mod naming;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use tidelog_cluster::TRANSACTIONS_TOPIC;
use tidelog_coordinator::shard_of;
use tidelog_coordinator::transactions::{
    Ending, Phase, TransactionEffects, TransactionLimits, TransactionRecord, TransactionShard, Unanswered,
};
use tidelog_wire::ErrorCode;
use tokio::sync::{Mutex, Notify, mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

use crate::complaints::Complaints;
use crate::node::Node;
use crate::partition::Written;
use crate::shards::{self, Berth, Provisional, REST_AFTER_FAILURE_MS, Slots};
use crate::{clock, internal_log};

/// How long a request waits for a transaction's markers. That spares its client a pause and a retry.
const MARKERS_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct Transactions {
    slots: Slots<Berth<Hosted>>,
    decided: mpsc::UnboundedSender<Decided>,
    /// At most one for each transactional id waits here.
    to_write: Mutex<mpsc::UnboundedReceiver<Decided>>,
    /// When the timer will next look, on the wall clock.
    timer_ms: AtomicI64,
    sooner: Notify,
    complaints: Complaints,
}

#[derive(Debug)]
struct Hosted {
    shard: TransactionShard,
    /// All that the shard reflects.
    written: Written,
    /// By transactional id, who waits for its markers. Dropping a sender wakes them.
    waiting: HashMap<Arc<str>, Vec<oneshot::Sender<()>>>,
}

#[derive(Debug)]
struct Decided {
    shard: usize,
    ending: Ending,
    written: Written,
}

impl Default for Transactions {
    fn default() -> Self {
        let (decided, to_write) = mpsc::unbounded_channel();
        let (slots, sooner, complaints) = Default::default();
        Self { slots, decided, to_write: Mutex::new(to_write), timer_ms: i64::MAX.into(), sooner, complaints }
    }
}

impl Hosted {
    fn load(node: &Node, index: usize, effects: &mut TransactionEffects) -> Result<Self, ErrorCode> {
        let written = internal_log::open(node, TRANSACTIONS_TOPIC, index as i32)?;
        let settings = node.config.layers();
        let limits = TransactionLimits {
            max_timeout_ms: settings.number("transaction.max.timeout.ms"),
            id_expiration_ms: settings.number("transactional.id.expiration.ms"),
        };
        let mut shard = TransactionShard::new(limits, written.epoch, written.end);
        internal_log::load(&written, |batches| shard.load(batches))?;
        shard.finish_loading(effects);
        shard.move_into(&node.room);
        Ok(Self { shard, written, waiting: HashMap::new() })
    }

    /// `None` unless the id's transaction is ending.
    fn await_markers(&mut self, id: &str) -> Option<oneshot::Receiver<()>> {
        self.shard.get(id).filter(|it| matches!(it.phase, Phase::Prepared(_)))?;
        let ((sender, receiver), waiting) = (oneshot::channel(), self.waiting.entry(id.into()).or_default());
        waiting.retain(|sender| !sender.is_closed());
        waiting.push(sender);
        Some(receiver)
    }
}

fn slots(node: &Node) -> &[Berth<Hosted>] {
    node.transactions.slots.of(node, TRANSACTIONS_TOPIC)
}

fn shard_for(node: &Node, id: &str) -> Result<usize, ErrorCode> {
    match slots(node).len() {
        _ if id.is_empty() => Err(ErrorCode::InvalidRequest),
        0 => Err(ErrorCode::NotCoordinator),
        count => Ok(shard_of(id, count)),
    }
}

/// Runs one step on a shard, which is loaded first if need be, and carries out its effects.
async fn on_shard<T>(
    node: &Node,
    index: usize,
    step: impl FnOnce(&mut Hosted, &mut TransactionEffects) -> T,
) -> Result<Provisional<T>, ErrorCode> {
    let (slot, shared) = (&slots(node)[index], &node.transactions);
    let (mut place, mut effects) = (slot.lock().await?, TransactionEffects::default());
    let failed = |code| slot.note_failure(code);
    let mut hosted = match place.take().filter(|hosted| hosted.written.is_current()) {
        Some(hosted) => hosted,
        None => Hosted::load(node, index, &mut effects).map_err(failed)?,
    };
    let answer = step(&mut hosted, &mut effects);
    if let Some(cause) = effects.refusal.filter(|_| shared.complaints.is_due()) {
        tracing::warn!("a transactional id or a transaction is refused. {cause}");
    }
    if !effects.records.is_empty() {
        let batches = TransactionRecord::batches(&effects.records, clock::wall_ms());
        internal_log::append(&mut hosted.written, &batches).map_err(failed)?;
    }
    let written = hosted.written.clone();
    for ending in effects.endings {
        let _ = shared.decided.send(Decided { shard: index, ending, written: written.clone() });
    }
    if let Some(due_ms) = hosted.shard.next_deadline_ms()
        && due_ms < shared.timer_ms.fetch_min(due_ms, Ordering::Relaxed)
    {
        shared.sooner.notify_one();
    }
    *place = Some(hosted);
    Ok(Provisional { answer, written })
}

/// Runs a step for a transactional id until it has an answer, and waits until that holds. An answer that ends
/// a transaction also waits a while for the markers, so that its producer can read what it has committed.
pub async fn decide<T>(
    node: &Node,
    id: &str,
    step: impl Fn(&mut TransactionShard, i64, &mut TransactionEffects) -> Result<T, Unanswered>,
) -> Result<T, ErrorCode> {
    let (index, deadline, mut unused_id) = (shard_for(node, id)?, Instant::now() + MARKERS_PATIENCE, None);
    loop {
        let attempt = on_shard(node, index, |hosted, effects| {
            shards::check_writable(&hosted.written)?;
            unused_id.take().into_iter().for_each(|unused| hosted.shard.supply(unused));
            let answer = step(&mut hosted.shard, clock::wall_ms(), effects);
            let waits = matches!(answer, Ok(_) | Err(Unanswered::Ending));
            Ok::<_, ErrorCode>((answer, waits.then(|| hosted.await_markers(id)).flatten()))
        });
        let Provisional { answer, written } = attempt.await?;
        let (answer, markers) = answer?;
        let is_late = match markers {
            Some(markers) => timeout_at(deadline, markers).await.is_err(),
            None => false,
        };
        let answer = match answer {
            Ok(answer) => Ok(answer),
            Err(Unanswered::Refused(code)) => Err(code),
            Err(Unanswered::Ending) if is_late => return Err(ErrorCode::ConcurrentTransactions),
            Err(Unanswered::Ending) => continue,
            Err(Unanswered::NeedsProducerId) => {
                unused_id = Some(node.next_producer_id().await?);
                continue;
            }
        };
        return Provisional { answer, written }.confirmed(node).await?;
    }
}

/// Looks at the shard that has a transactional id.
pub async fn look<T>(
    node: &Node,
    id: &str,
    look: impl FnOnce(&TransactionShard) -> T,
) -> Result<T, ErrorCode> {
    on_shard(node, shard_for(node, id)?, |hosted, _| look(&hosted.shard)).await?.confirmed(node).await
}

/// Looks at each shard that this node has.
pub async fn look_at_all(node: &Node, mut look: impl FnMut(&TransactionShard)) -> Result<(), ErrorCode> {
    for index in 0..slots(node).len() {
        match on_shard(node, index, |hosted, _| look(&hosted.shard)).await {
            Ok(step) => step.confirmed(node).await?,
            Err(ErrorCode::NotCoordinator) => {}
            Err(code) => return Err(code),
        }
    }
    Ok(())
}

/// Loads and drops shards as leadership changes, and aborts the transactions that time out.
pub async fn keep_time(node: Arc<Node>) {
    node.catalog.until(|catalog| catalog.topic_named(TRANSACTIONS_TOPIC).is_ok()).await;
    let (mut changes, shared) = (node.catalog.changes(), &node.transactions);
    loop {
        shared.timer_ms.store(i64::MAX, Ordering::Relaxed);
        for index in 0..slots(&node).len() {
            let ticked =
                on_shard(&node, index, |hosted, effects| hosted.shard.tick(clock::wall_ms(), effects));
            if ticked.await.is_err_and(|code| code != ErrorCode::NotCoordinator) {
                shared.timer_ms.fetch_min(clock::wall_ms() + REST_AFTER_FAILURE_MS as i64, Ordering::Relaxed);
            }
        }
        loop {
            let left_ms = shared.timer_ms.load(Ordering::Relaxed).saturating_sub(clock::wall_ms());
            tokio::select! {
                () = sleep(Duration::from_millis(left_ms.clamp(1, i32::MAX.into()) as u64)) => break,
                () = shared.sooner.notified() => {}
                _ = changes.changed() => break,
            }
        }
    }
}
