//! Reads every log slowly to find damage, and mends it from another replica.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidelog_storage::{Error, Flaw, ReadLimits, Result, Scrub, SharedLog};
use tidelog_wire::{Offset, PartitionId};
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use crate::clock;
use crate::node::Node;
use crate::partition::Partition;
use crate::queries::{self, Query};

/// A broker that is restarted often must still get to it, but not while it is catching up.
const FIRST_PASS_AFTER: Duration = Duration::from_secs(600);
/// The pause before another try doubles from the first to the second.
const RETRY: Range<Duration> = Duration::from_secs(1)..Duration::from_secs(60);
const READ_BYTES: usize = 64 << 10;
/// Above a span with the largest batch that a request can hold by default.
const MAX_COPY_BYTES: usize = 128 << 20;

/// A read has met damage here.
pub type Suspicion = (Weak<Partition>, Offset);

struct Scrubber<'a> {
    node: &'a Node,
    runtime: Handle,
    /// By the partition and the end of the segment.
    damaged: BTreeMap<(PartitionId, Offset), Damaged>,
}

struct Damaged {
    partition: Weak<Partition>,
    flaws: VecDeque<Flaw>,
    next_try: Instant,
    pause: Duration,
}

/// What is left of a pass: the logs, each with the offset to go on from, and the segment in hand.
#[derive(Default)]
struct Pass {
    logs: Vec<(Weak<Partition>, Offset)>,
    current: Option<(Scrub, Vec<Flaw>)>,
}

/// Where readers leave their suspicions. It holds one for each partition.
#[derive(Debug, Default)]
pub struct Suspicions {
    by_partition: Mutex<BTreeMap<PartitionId, Suspicion>>,
    /// `None` unless the scrubber is to run.
    pub(super) wake: Mutex<Option<std::sync::mpsc::Sender<()>>>,
}

impl Suspicions {
    pub fn add(&self, id: PartitionId, suspicion: Suspicion) {
        if self.by_partition.lock().insert(id, suspicion).is_none() {
            self.wake.lock().iter().for_each(|wake| _ = wake.send(()));
        }
    }
}

/// Runs until the sender of `running`, which also wakes it, is dropped.
pub(super) fn run(node: &Node, runtime: Handle, running: &Receiver<()>) {
    let interval = node.config.duration("log.scrub.interval.ms");
    let rate: u64 = node.config.layers().number("log.scrub.bytes.per.second");
    let mut scrubber = Scrubber { node, runtime, damaged: BTreeMap::new() };
    let first_after = if rate == 0 { Duration::MAX } else { interval.min(FIRST_PASS_AFTER) };
    let (mut pass, mut began) = (Pass::default(), Instant::now());
    let mut next_step = began.checked_add(first_after);
    loop {
        let suspicions = std::mem::take(&mut *node.host.suspicions.by_partition.lock());
        suspicions.into_values().for_each(|suspicion| scrubber.follow_up(suspicion));
        if next_step.is_some_and(|due| due <= Instant::now()) {
            if pass.logs.is_empty() {
                let catalog = node.catalog.read();
                pass.logs.extend(catalog.hosted().map(|partition| (Arc::downgrade(partition), Offset(0))));
                // So that restarts do not keep it from ever reaching some.
                fastrand::shuffle(&mut pass.logs);
                began = Instant::now();
            }
            let bytes =
                scrubber.step(&mut pass, clock::wall_ms().saturating_sub(interval.as_millis() as i64));
            let rested = Instant::now() + Duration::from_secs_f64(bytes as f64 / rate as f64);
            next_step = Some(if pass.logs.is_empty() { rested.max(began + interval) } else { rested });
        }
        scrubber.mend_what_is_due();

        let due = scrubber.damaged.values().map(|damaged| damaged.next_try).chain(next_step).min();
        let rest = due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
        if running.recv_timeout(rest) == Err(RecvTimeoutError::Disconnected) {
            return;
        }
    }
}

impl Scrubber<'_> {
    fn is_stopping(&self) -> bool {
        self.node.host.suspicions.wake.lock().is_none()
    }

    /// Gives how many bytes it read.
    fn step(&mut self, pass: &mut Pass, old_ms: i64) -> u64 {
        let Some((partition, from)) = pass.logs.last_mut() else { return 0 };
        let partition = partition.upgrade();
        let next = || Some((partition.as_ref()?.with(|log| log.scrub(*from))??, Vec::new()));
        let Some(((mut scrub, mut flaws), partition)) =
            pass.current.take().or_else(next).zip(partition.as_ref())
        else {
            pass.logs.pop();
            return 0;
        };
        match scrub.step(old_ms, &mut flaws) {
            Ok(bytes @ 1..) => {
                pass.current = Some((scrub, flaws));
                return bytes;
            }
            Ok(0) => {
                self.mend_aborted(partition, &scrub);
                self.note(partition, scrub.end(), flaws)
            }
            // The log has been deleted meanwhile.
            Err(error) if error.is_not_found() => {}
            Err(error) => _ = partition.complain(error),
        }
        *from = scrub.end();
        0
    }

    /// Somebody is waiting for these records, so their segment is read at full speed.
    fn follow_up(&mut self, (partition, offset): Suspicion) {
        let Some(partition) = partition.upgrade() else { return };
        let Some(mut scrub) = partition.with(|log| log.scrub(offset)).flatten() else { return };
        self.mend_aborted(&partition, &scrub);
        let mut flaws = Vec::new();
        let is_known = |damaged: &Damaged| damaged.flaws.iter().any(|flaw| flaw.offsets().contains(&offset));
        if !self.damaged.values().any(|it| it.partition.as_ptr() == Arc::as_ptr(&partition) && is_known(it)) {
            while scrub.step(i64::MIN, &mut flaws).is_ok_and(|bytes| bytes > 0) && !self.is_stopping() {}
            self.note(&partition, scrub.end(), flaws);
        }
    }

    fn mend_aborted(&self, partition: &Arc<Partition>, scrub: &Scrub) {
        let mend = || {
            if let Some(damage) = scrub.check_aborted()?
                && self.node.host.store.mend_aborted(partition, scrub)?
            {
                tracing::warn!("{} was damaged, and is rebuilt from the log", damage.path.display());
            }
            Ok(())
        };
        // It is tried again at the next read that meets it, and in the next pass.
        _ = mend().map_err(|error| partition.complain(error));
    }

    fn note(&mut self, partition: &Arc<Partition>, end: Offset, mut flaws: Vec<Flaw>) {
        partition.with(|log| flaws.retain(|flaw| log.has(flaw)));
        let Some(first) = flaws.first() else { return };
        // The segment may have grown since it was last noted.
        self.damaged.retain(|(id, _), known| {
            *id != partition.id || known.flaws.front().is_none_or(|it| it.damage.path != first.damage.path)
        });
        self.node.host.report(Error::Damaged(first.damage.clone()));
        let damaged = Damaged {
            partition: Arc::downgrade(partition),
            flaws: flaws.into(),
            next_try: Instant::now(),
            pause: RETRY.start,
        };
        self.damaged.insert((partition.id, end), damaged);
    }

    fn mend_what_is_due(&mut self) {
        let mut all = std::mem::take(&mut self.damaged);
        all.retain(|_, damaged| {
            let Some(partition) = damaged.partition.upgrade() else { return false };
            if damaged.next_try <= Instant::now() {
                self.mend_all(&partition, &mut damaged.flaws);
                damaged.next_try = Instant::now() + damaged.pause;
                damaged.pause = RETRY.end.min(damaged.pause * 2);
            }
            !damaged.flaws.is_empty()
        });
        self.node.host.damaged_segments.store(all.len() as u64, Relaxed);
        self.damaged = all;
    }

    fn mend_all(&self, partition: &Arc<Partition>, flaws: &mut VecDeque<Flaw>) {
        let (mut mended, mut failures) = (None, 0);
        flaws.retain(|flaw| {
            if partition.with(|log| log.has(flaw)) != Some(true) {
                return false;
            }
            // A few failures mean that no replica answers, and each try may take seconds.
            let is_mended = failures < 3
                && !self.is_stopping()
                && self.mend(partition, flaw).map_err(|error| partition.complain(error)) == Ok(true);
            failures += usize::from(!is_mended);
            mended = mended.take().or(is_mended.then(|| flaw.damage.path.clone()));
            !is_mended
        });
        if let Some(path) = mended.filter(|_| flaws.is_empty()) {
            tracing::info!("{} is mended from another replica", path.display());
        }
    }

    fn mend(&self, partition: &Arc<Partition>, flaw: &Flaw) -> Result<bool> {
        let host = &self.node.host;
        let Some(batches) = self.copy_of(partition, flaw) else { return Ok(false) };
        match host.store.patch(partition, flaw, &batches) {
            // The replicas have compacted differently, or the place cannot be written to.
            Ok(false) | Err(Error::Io { .. }) if !host.space.is_critical() => {
                let _alone = host.rewriting.lock();
                host.store.rewrite(partition, flaw, |flaw| Ok(self.copy_of(partition, flaw).map(Vec::from)))
            }
            patched => patched,
        }
    }

    /// Committed records are the same on every replica that has them.
    fn copy_of(&self, partition: &Partition, flaw: &Flaw) -> Option<Bytes> {
        let (id, offsets) = (partition.id, flaw.offsets());
        let question = partition.with(|log| {
            let (start, compacted) = (log.start(), log.compacted().min(offsets.end));
            (offsets.end <= log.committed()).then_some(CopyOf { id, offsets, start, compacted })
        })??;
        let in_sync = self.node.catalog.read().image.partition(id)?.isr.clone();
        let mut peers = in_sync.into_iter().filter(|peer| *peer != self.node.id && !self.is_stopping());
        peers.find_map(|peer| self.runtime.block_on(queries::ask(self.node, peer, question.clone())).ok()?)
    }
}

/// Asks a replica for its batches with these offsets, and perhaps a few more.
#[derive(Clone, Serialize, Deserialize)]
pub struct CopyOf {
    id: PartitionId,
    offsets: Range<Offset>,
    /// The asker needs nothing before this.
    start: Offset,
    /// A replica that has compacted less could bring back a record whose tombstone is about to go.
    compacted: Offset,
}

impl Query for CopyOf {
    const NAME: &str = "CopyOf";
    type Answer = Option<Bytes>;

    async fn answer(self, node: &Node) -> Self::Answer {
        let partition = node.catalog.read().partition(self.id)?.clone();
        let (mut from, mut bytes) = (self.offsets.start, Vec::new());
        while from < self.offsets.end {
            let read = partition.look(|replica| {
                let log = replica.log();
                let is_fit = log.floor() <= from.max(self.start)
                    && log.committed() >= self.offsets.end
                    && log.compacted() >= self.compacted;
                let limits = ReadLimits { below: log.committed(), max_bytes: READ_BYTES, at_least_one: true };
                Ok(is_fit.then(|| log.read(from, limits)))
            });
            let read = read.ok()??;
            let next = block_in_place(|| {
                let Some(slice) = read.resolve()? else { return Ok(None) };
                slice.file.read_into(slice.range, &mut bytes).map(|()| Some(slice.end))
            });
            let next = next.map_err(|error| partition.complain(error)).ok()?;
            from = next.filter(|next| *next > from && bytes.len() <= MAX_COPY_BYTES)?;
        }
        Some(bytes.into())
    }
}
