//! Replacing a segment's damaged spans, with another replica's batches or with what can be saved of them.

use std::ops::Range;

use tidelog_wire::batch::{Batch, BatchHeader, Marker, Outcome};
use tidelog_wire::{LeaderEpoch, Offset, ProducerEpoch};

use crate::aborted::Aborted;
use crate::arrivals::Arrival;
use crate::log::filler;
use crate::scrub::{Flaw, Scrub, judge};
use crate::segment::Segment;
use crate::{Log, Result, SharedLog, Store, Syncable};

/// The batches among `bytes` that lie in the range. `None` if one is unsound, or has records on both sides.
fn within<'a>(bytes: &'a [u8], range: &Range<Offset>) -> Option<Vec<Batch<'a>>> {
    let (mut inside, mut next) = (Vec::new(), range.start);
    for batch in Batch::all(bytes) {
        let batch = batch.ok().filter(|it| it.header.last_offset_delta >= 0 && it.checksum_holds())?;
        let (base, end) = (batch.header.base_offset, batch.header.end_offset());
        if next <= base && end <= range.end {
            inside.push(batch);
            next = end;
        } else if batch.header.record_count > 0 && range.start < end && base < range.end {
            return None;
        }
    }
    Some(inside)
}

/// A segment that is being written.
struct Output {
    segment: Segment,
    arrivals: Vec<Arrival>,
    first_arrival_ms: i64,
    epoch: LeaderEpoch,
}

impl Output {
    fn write(&mut self, batches: &[Batch<'_>]) -> Result<()> {
        let (position, mut bytes) = (self.segment.summary.size, Vec::new());
        for batch in batches {
            // A replica gives its empty batches the epoch that it knew at the time.
            self.epoch = self.epoch.max(batch.header.leader_epoch);
            let header = BatchHeader { leader_epoch: self.epoch, ..batch.header };
            let start = bytes.len();
            bytes.extend_from_slice(batch.bytes());
            bytes[start..][..tidelog_wire::batch::HEADER_BYTES].copy_from_slice(&header.to_bytes());
            self.segment.note_batch(&header);
            let offset = header.base_offset;
            let time_ms =
                Arrival::covering(&self.arrivals, offset).map_or(self.first_arrival_ms, |it| it.time_ms);
            self.segment.inherit_arrival(Arrival { offset, time_ms });
        }
        self.segment.files.data.write(position, &bytes)
    }
}

impl Store {
    /// Writes `batches` over the flaw, if they include the very bytes that belong there. Says whether it did.
    pub fn patch(&self, log: &impl SharedLog, flaw: &Flaw, batches: &[u8]) -> Result<bool> {
        let batches = within(batches, &flaw.offsets()).unwrap_or_default();
        let bytes: Vec<u8> = batches.iter().flat_map(Batch::bytes).copied().collect();
        // No cut may put other batches at this place meanwhile.
        let _saving = self.saving.lock();
        if judge(&bytes, &flaw.span).is_err() || log.with(|log| log.has(flaw)) != Some(true) {
            return Ok(false);
        }
        let data = &flaw.segment.files.data;
        data.write(flaw.span.start.position, &bytes)?;
        self.disk.sync(&[Syncable::File(data.clone())]).map(|()| true)
    }

    /// Writes the flaw's segment anew, with what `replace` gives for each damaged span. Offsets that it leaves
    /// out become a gap, as after compaction, which must not be running on this log.
    ///
    /// Says whether it did. It does not if `replace` gives nothing, or the segment is not yet committed.
    pub fn rewrite(
        &self,
        log: &impl SharedLog,
        flaw: &Flaw,
        replace: impl FnMut(&Flaw) -> Result<Option<Vec<u8>>>,
    ) -> Result<bool> {
        let Some((mut scrub, dir, last_epoch)) = log.with(|log| close(log, flaw)).flatten() else {
            return Ok(false);
        };
        let input = scrub.segment.summary;
        let arrivals = scrub.segment.arrivals()?;
        let id = input.id.next_generation();
        let aborted = scrub.segment.all_aborted()?;
        let mut segment = Segment::create(&*self.disk, &dir, id)?;
        aborted.iter().for_each(|aborted| segment.note_abort(*aborted));
        let mut output =
            Output { segment, arrivals, first_arrival_ms: input.first_arrival_ms, epoch: LeaderEpoch(0) };

        let finished = fill(&mut scrub, &mut output, last_epoch, &aborted, replace);
        if !matches!(finished, Ok(true)) || log.with(|log| install(log, flaw, &output.segment)) != Some(true)
        {
            output.segment.remove(&*self.disk)?;
            return finished.map(|_| false);
        }
        self.checkpoint(&[log]).map(|()| true)
    }
}

/// Lets the flaw's segment take no more batches.
fn close(log: &mut Log, flaw: &Flaw) -> Option<(Scrub, std::sync::Arc<std::path::Path>, LeaderEpoch)> {
    let scrub = log.scrub(flaw.span.start.offset).filter(|_| log.has(flaw))?;
    log.sealed |= log.active().is_some_and(|active| active.summary.id == flaw.segment.summary.id);
    let last_epoch = log.epoch_at(scrub.end() + -1);
    // A follower's cut takes a rewritten segment whole, so none may reach into it.
    (scrub.end() <= log.committed()).then(|| (scrub, log.dir.clone(), last_epoch))
}

fn fill(
    scrub: &mut Scrub,
    output: &mut Output,
    last_epoch: LeaderEpoch,
    aborted: &[Aborted],
    mut replace: impl FnMut(&Flaw) -> Result<Option<Vec<u8>>>,
) -> Result<bool> {
    while let Some(span) = scrub.next_span()? {
        match span {
            Ok(sound) => output.write(&Vec::from_iter(Batch::all(&sound).flatten()))?,
            Err(flaw) => {
                let Some(bytes) = replace(&flaw)? else { return Ok(false) };
                let Some(mut batches) = within(&bytes, &flaw.offsets()) else { return Ok(false) };
                // Without its marker, a reader would take the producer's later records for aborted too.
                let is_lost = |it: &&Aborted| {
                    let covers = |batch: &Batch<'_>| {
                        (batch.header.base_offset..batch.header.end_offset()).contains(&it.marker)
                    };
                    flaw.offsets().contains(&it.marker) && !batches.iter().any(covers)
                };
                let markers: Vec<_> = aborted.iter().filter(is_lost).flat_map(marker_of).collect();
                batches.extend(Batch::all(&markers).flatten());
                batches.sort_by_key(|batch| batch.header.base_offset);
                output.write(&batches)?;
            }
        }
    }
    // A segment ends in a batch, so that readers get past it.
    if output.segment.summary.end < scrub.end() {
        let last = filler(scrub.end() + -1, scrub.end(), last_epoch).to_bytes();
        output.write(&Vec::from_iter(Batch::all(&last).flatten()))?;
    }
    Ok(true)
}

/// Its epochs and its time are not known. The lowest fence nobody.
fn marker_of(aborted: &Aborted) -> Vec<u8> {
    let producer = ProducerEpoch { id: aborted.producer, epoch: 0 };
    let mut batch =
        Marker { producer, outcome: Outcome::Abort, coordinator_epoch: LeaderEpoch(0) }.to_batch(0);
    batch.header.base_offset = aborted.marker;
    batch.to_vec()
}

fn install(log: &mut Log, flaw: &Flaw, output: &Segment) -> bool {
    let place = log.segments.iter().position(|segment| segment.summary.id == flaw.segment.summary.id);
    let Some(place) = place.filter(|_| log.facts.era == flaw.era) else { return false };
    if place + 1 == log.segments.len() {
        log.recent.clear();
    }
    let old = std::mem::replace(&mut log.segments[place], output.as_replacement());
    log.obsolete.push(old);
    log.revision += 1;
    true
}
