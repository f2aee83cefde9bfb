//! Compaction: keeping only the latest record of each key.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidelog_wire::batch::{Batch, BatchHeader, NO_TIMESTAMP, Outcome, OwnedBatch, Record, Sequenced};
use tidelog_wire::compression::Codec;
use tidelog_wire::{Offset, ProducerId};

use crate::aborted::AbortedSet;
use crate::arrivals::Arrival;
use crate::scan::STREAMING;
use crate::segment::Segment;
use crate::{AbortedIndex, Disk, Log, Result, SharedLog, Store};

/// What a key costs in the map, with the table's slack.
const BYTES_PER_KEY: usize = 64;
const MAX_PASSES_REMEMBERED: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CompactionPolicy {
    pub min_dirty_ratio: f64,
    pub min_lag_ms: i64,
    pub max_lag_ms: i64,
    pub tombstone_retention_ms: i64,
    pub segment_bytes: u64,
    /// With more keys than fit in this, a log is compacted over several passes.
    pub key_map_bytes: usize,
}

/// How far a log has been compacted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cleaned {
    pub below: Offset,
    /// How far and when each pass ran whose tombstones are still there. Their time counts from that pass.
    passes_with_tombstones: Vec<(Offset, i64)>,
}

impl Cleaned {
    pub fn forget_from(&mut self, log_end: Offset) {
        self.below = self.below.min(log_end);
        self.passes_with_tombstones.iter_mut().for_each(|(below, _)| *below = log_end.min(*below));
    }
}

/// One pass over a log.
struct Pass {
    era: u64,
    dir: Arc<Path>,
    inputs: Vec<Segment>,
    log_start: Offset,
    dirty_from: Offset,
    tombstones_expired_below: Offset,
    /// An earlier pass of every replica has been here, so none has a transaction's records without its marker.
    settled_below: Offset,
    producers_last_batches: Vec<Offset>,
    aborted: AbortedIndex,
    /// Records of these producers have been kept since their last markers.
    awaiting_markers: HashSet<ProducerId>,
    keys: KeyMap,
    kept_new_tombstone: bool,
    scratch: Vec<u8>,
}

/// The latest offset of each key in the dirty range. A collision would lose a record, so the hash is 128
/// bits wide and keyed with a secret.
#[derive(Default)]
struct KeyMap {
    hashers: [RandomState; 2],
    latest: HashMap<[u64; 2], Offset>,
    below: Offset,
}

impl KeyMap {
    fn hash(&self, key: &[u8]) -> [u64; 2] {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(key))
    }
}

impl Store {
    /// Compacts the log's closed and stable segments, if that is due. Says whether it did.
    /// Tombstones stay from `compacted_everywhere` on: a replica that has not got there may still need them.
    /// It gives up, changing nothing, as soon as `stop` says so.
    pub fn compact(
        &self,
        log: &impl SharedLog,
        policy: CompactionPolicy,
        compacted_everywhere: Offset,
        now_ms: i64,
        stop: impl Fn() -> bool,
    ) -> Result<bool> {
        let Some(mut pass) = log.with(|log| Pass::plan(log, policy, compacted_everywhere, now_ms)).flatten()
        else {
            return Ok(false);
        };
        let mut outputs = Vec::new();
        let finished = pass.run(&*self.disk, policy, &stop, &mut outputs);
        if !matches!(finished, Ok(true)) || log.with(|log| pass.install(log, &outputs, now_ms)) != Some(true)
        {
            outputs.iter().try_for_each(|output| output.remove(&*self.disk))?;
            return finished.map(|_| false);
        }
        self.checkpoint(&[log]).map(|()| true)
    }
}

impl Pass {
    fn plan(log: &mut Log, policy: CompactionPolicy, everywhere: Offset, now_ms: i64) -> Option<Self> {
        let overdue = |segment: &Segment| {
            segment.summary.size > 0 && now_ms.saturating_sub(segment.summary.oldest_ms()) > policy.max_lag_ms
        };
        log.sealed |= log.active().is_some_and(overdue);
        let stable = log.stable();
        let closed = &log.segments[..log.segments.len() - usize::from(log.active().is_some())];
        let ripe = closed.iter().map(|segment| &segment.summary).take_while(|segment| {
            let aged =
                policy.min_lag_ms == 0 || now_ms.saturating_sub(segment.newest_ms()) >= policy.min_lag_ms;
            segment.end <= stable && aged
        });
        let inputs = &closed[..ripe.count()];

        let cleaned = &log.facts.cleaned;
        let dirty = &inputs[inputs.partition_point(|segment| segment.summary.end <= cleaned.below)..];
        let bytes =
            |segments: &[Segment]| segments.iter().map(|segment| segment.summary.size).sum::<u64>() as f64;
        let dirty_enough = dirty
            .first()
            .is_some_and(|first| overdue(first) || bytes(dirty) >= policy.min_dirty_ratio * bytes(inputs));
        let inputs_end = inputs.last()?.summary.end;
        let expired = cleaned.passes_with_tombstones.iter().take_while(|(below, at_ms)| {
            *below <= inputs_end.min(everywhere)
                && now_ms.saturating_sub(*at_ms) >= policy.tombstone_retention_ms
        });
        let expired_below = expired.last().map(|(below, _)| *below);

        (dirty_enough || expired_below.is_some()).then(|| Self {
            era: log.facts.era,
            dir: log.dir.clone(),
            inputs: inputs.to_vec(),
            log_start: log.facts.start,
            dirty_from: cleaned.below,
            tombstones_expired_below: expired_below.unwrap_or_default(),
            settled_below: cleaned.below.min(everywhere),
            aborted: log.aborted_from(log.floor()),
            awaiting_markers: HashSet::new(),
            producers_last_batches: log.facts.producers.last_batches(),
            keys: KeyMap { below: cleaned.below, ..KeyMap::default() },
            kept_new_tombstone: false,
            scratch: Vec::new(),
        })
    }

    /// Says whether it finished.
    fn run(
        &mut self,
        disk: &dyn Disk,
        policy: CompactionPolicy,
        stop: &impl Fn() -> bool,
        outputs: &mut Vec<Segment>,
    ) -> Result<bool> {
        self.inputs.iter().try_for_each(Segment::check_headers)?;
        self.map_keys(policy.key_map_bytes / BYTES_PER_KEY, stop)?;
        self.inputs.retain(|input| input.summary.id.base < self.keys.below);
        let inputs = self.inputs.clone();
        let mut output_ended = true;
        for (place, input) in inputs.iter().enumerate() {
            if output_ended {
                let id = input.summary.id.next_generation();
                outputs.push(Segment::create(disk, &self.dir, id)?);
            }
            let output = outputs.last_mut().expect("pushed above");
            // The next input joins this output only if it would fit beside all of this one.
            let room = policy.segment_bytes.saturating_sub(output.summary.size + input.summary.size);
            output_ended = inputs.get(place + 1).is_none_or(|next| next.summary.size > room);
            self.rewrite(input, output, output_ended, stop)?;
        }
        Ok(!stop() && !outputs.is_empty())
    }

    fn map_keys(&mut self, max_keys: usize, stop: &impl Fn() -> bool) -> Result<()> {
        for input in self.inputs.iter().filter(|input| input.summary.end > self.dirty_from) {
            let mut scanner = input.scan(STREAMING, |entry| entry.offset <= self.dirty_from);
            scanner.skip_while(|header, _| header.end_offset() <= self.dirty_from)?;
            let aborted = self.aborted.overlapping(input.summary.id.base..input.summary.end)?;
            while let Some(batch) = scanner.next()? {
                if !batch.header.is_control() && !aborted.holds(&batch.header) {
                    for record in input.records(&batch, &mut self.scratch)? {
                        if let Record { key: Some(key), offset, .. } = record? {
                            self.keys.latest.insert(self.keys.hash(key), offset);
                        }
                    }
                }
                self.keys.below = batch.header.end_offset();
                if self.keys.latest.len() >= max_keys || stop() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn rewrite(
        &mut self,
        input: &Segment,
        output: &mut Segment,
        ends_output: bool,
        stop: &impl Fn() -> bool,
    ) -> Result<()> {
        let arrivals = input.arrivals()?;
        let aborted = self.aborted.overlapping(input.summary.id.base..input.summary.end)?;
        let mut scanner = input.scan_at(STREAMING, 0, input.summary.id.base);
        let (mut buffer, mut written) = (Vec::new(), output.summary.size);
        while !stop()
            && let Some(batch) = scanner.next()?
        {
            // An empty batch stays to end a segment, so that readers get past it, or to hold a producer's sequence.
            let base = batch.header.base_offset;
            let keep_empty = ends_output && batch.header.end_offset() == input.summary.end
                || self.producers_last_batches.binary_search(&base).is_ok();
            let Some(header) = self.filter((input, &aborted), &batch, keep_empty, &mut buffer)? else {
                continue;
            };
            output.note_batch(&header);
            let time_ms =
                Arrival::covering(&arrivals, base).map_or(input.summary.first_arrival_ms, |at| at.time_ms);
            output.inherit_arrival(Arrival { offset: base, time_ms });
            if buffer.len() >= STREAMING {
                output.files.data.write(written, &buffer)?;
                written = output.summary.size;
                buffer.clear();
            }
        }
        output.files.data.write(written, &buffer)
    }

    /// A marker stays while records of its transaction do. An abort takes them all at once, so its marker
    /// then lasts as a tombstone does.
    fn keeps_marker(&mut self, batch: &Batch<'_>) -> bool {
        let (Some(marker), offset) = (batch.marker(), batch.header.base_offset) else { return false };
        let has_records = self.awaiting_markers.remove(&marker.producer.id);
        if marker.outcome == Outcome::Commit {
            return has_records || offset >= self.settled_below;
        }
        self.kept_new_tombstone |= (self.dirty_from..self.keys.below).contains(&offset);
        offset >= self.tombstones_expired_below
    }

    /// Appends what remains of a batch to `out`. Its offset range stays as it was.
    fn filter(
        &mut self,
        (input, aborted): (&Segment, &AbortedSet),
        batch: &Batch<'_>,
        keep_empty: bool,
        out: &mut Vec<u8>,
    ) -> Result<Option<BatchHeader>> {
        let is_marker = batch.header.is_control();
        if is_marker && self.keeps_marker(batch) {
            out.extend_from_slice(batch.bytes());
            return Ok(Some(batch.header));
        }
        let (mut kept, goes_whole) = (Vec::new(), is_marker || aborted.holds(&batch.header));
        let mut header = BatchHeader { record_count: 0, max_timestamp: i64::MIN, ..batch.header };
        for record in input.records(batch, &mut self.scratch)?.take_while(|_| !goes_whole) {
            let record = record?;
            // A record without a key dates from before the topic was compacted. Nothing can replace it.
            let latest = record.key.and_then(|key| self.keys.latest.get(&self.keys.hash(key)));
            let is_tombstone = record.key.is_some() && record.value.is_none();
            if latest.is_some_and(|latest| *latest > record.offset)
                || record.offset < self.log_start
                || is_tombstone && record.offset < self.tombstones_expired_below
            {
                continue;
            }
            self.kept_new_tombstone |=
                is_tombstone && (self.dirty_from..self.keys.below).contains(&record.offset);
            header.record_count += 1;
            header.max_timestamp = header.max_timestamp.max(record.timestamp);
            kept.extend_from_slice(record.encoded);
        }

        if header.record_count > 0 && header.is_transactional() {
            self.awaiting_markers.insert(header.producer.id);
        }
        if header.record_count == 0 {
            if !keep_empty {
                return Ok(None);
            }
            // Several clients read a control batch's record without looking whether it has one.
            if is_marker {
                (header.flags, header.producer) = (0, Sequenced::NONE);
            }
            let (codec, base_timestamp) = (Codec::None, NO_TIMESTAMP);
            header =
                BatchHeader { codec, base_timestamp, max_timestamp: batch.header.max_timestamp, ..header };
        } else if header.record_count == batch.header.record_count {
            out.extend_from_slice(batch.bytes());
            return Ok(Some(batch.header));
        }
        let rebuilt = OwnedBatch::seal(header, &kept, None);
        out.extend(rebuilt.to_vec());
        Ok(Some(rebuilt.header))
    }

    /// Swaps the outputs in, unless retention or a cut has taken an input meanwhile.
    fn install(&self, log: &mut Log, outputs: &[Segment], now_ms: i64) -> bool {
        let id = |segment: &Segment| segment.summary.id;
        if log.facts.era != self.era || log.segments.first().map(id) != self.inputs.first().map(id) {
            return false;
        }
        let outputs = outputs.iter().map(Segment::as_replacement);
        if self.inputs.len() == log.segments.len() {
            log.recent.clear();
        }
        log.obsolete.extend(log.segments.splice(..self.inputs.len(), outputs));
        log.revision += 1;

        let Cleaned { below, passes_with_tombstones: passes } = &mut log.facts.cleaned;
        *below = self.keys.below;
        passes.retain(|(below, _)| *below > self.tombstones_expired_below);
        if self.kept_new_tombstone {
            // Folding the last pass into this one only keeps its tombstones longer.
            passes.truncate(MAX_PASSES_REMEMBERED - 1);
            passes.push((self.keys.below, now_ms));
        }
        true
    }
}
