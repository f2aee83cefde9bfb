//! Finding damaged entries, and working them out again from the log's batches.
//!
//! Sound entries keep their places, so neither a reader nor a crash in the middle can miss one.

use tidelog_wire::{Offset, ProducerId};

use super::{Aborted, ENTRY_BYTES};
use crate::scrub::read_unless_lost;
use crate::segment::Segment;
use crate::transactions::Transactions;
use crate::{Damage, Result, Scrub, SharedLog, Store, Syncable};

/// All of the segment's entries as the device has them, with `None` for a damaged one.
fn read(segment: &Segment) -> Result<Vec<Option<Aborted>>> {
    let (file, saved) = (&segment.files.aborted, segment.saved_aborted_entries());
    if saved == 0 {
        return Ok(Vec::new());
    }
    file.uncache(0..(saved * ENTRY_BYTES) as u64);
    let bytes = read_unless_lost(&**file)?;
    let entries = bytes.chunks_exact(ENTRY_BYTES).map(Aborted::decode).chain(std::iter::repeat(None));
    Ok(entries.take(saved).chain(segment.unsaved_aborted.iter().copied().map(Some)).collect())
}

/// The entries for `count` places between two sound ones. `None` if the log has more than fit.
fn between(
    segment: &Segment,
    (before, after): (Option<Aborted>, Option<Aborted>),
    count: usize,
    replayed: &[Aborted],
) -> Option<Vec<Aborted>> {
    let (base, end) = (segment.summary.id.base, segment.summary.end);
    let markers = before.map_or(base, |it| it.marker + 1)..after.map_or(end, |it| it.marker);
    let mut records_before = after.map_or(segment.summary.aborted.records, |it| it.records_before);
    let found = replayed.iter().rev().filter(|it| markers.contains(&it.marker)).map(|it| {
        records_before = records_before.saturating_sub(it.records);
        Aborted { records_before, ..*it }
    });
    let mut entries: Vec<_> = found.collect();
    let marker = before.map_or(base, |it| it.marker);
    let (producer, later_from) = (ProducerId(-1), Offset(0));
    let blank = Aborted { producer, first: marker, marker, records: 0, records_before, later_from };
    entries.extend(std::iter::repeat_n(blank, count.checked_sub(entries.len())?));
    entries.reverse();
    Some(entries)
}

impl Scrub {
    /// The first damage in the segment's index of aborted transactions.
    pub fn check_aborted(&self) -> Result<Option<Damage>> {
        let place = read(&self.segment)?.iter().position(Option::is_none);
        Ok(place.map(|place| self.segment.aborted_damage(place)))
    }
}

impl Store {
    /// Rebuilds what [`Scrub::check_aborted`] finds. Says whether the file is now sound.
    pub fn mend_aborted(&self, log: &impl SharedLog, scrub: &Scrub) -> Result<bool> {
        let (segment, summary) = (&scrub.segment, scrub.segment.summary);
        let Some(segments) = log.with(|log| log.segments.clone()) else { return Ok(false) };
        let (entries, mut replayed) = (read(segment)?, Vec::new());
        let from = entries.iter().map_while(|entry| *entry).last().map_or(Offset(0), |it| it.later_from);
        Transactions::replay(&segments, from..summary.end, |it| {
            replayed.extend((it.marker >= summary.id.base).then_some(it))
        })?;

        // No cut may put other entries at these places meanwhile.
        let _saving = self.saving.lock();
        let is_live = |it: &Segment| it.summary.id == summary.id;
        if log.with(|log| log.facts.era == scrub.era && log.segments.iter().any(is_live)) != Some(true) {
            return Ok(false);
        }
        let (file, mut end, mut is_sound) = (self.disk.create(segment.files.aborted.path())?, 0, true);
        for run in entries.chunk_by(|a, b| a.is_some() == b.is_some()) {
            let start = end;
            end += run.len();
            if run[0].is_none() {
                let around =
                    (entries[..start].last().copied().flatten(), entries.get(end).copied().flatten());
                let (rebuilt, mut bytes) = (between(segment, around, run.len(), &replayed), Vec::new());
                is_sound &= rebuilt.is_some();
                rebuilt.iter().flatten().for_each(|entry| entry.encode(&mut bytes));
                file.write((start * ENTRY_BYTES) as u64, &bytes)?;
            }
        }
        let dir = file.path().parent().map(|dir| Syncable::Dir(dir.to_owned()));
        self.disk.sync(&Vec::from_iter(dir.into_iter().chain([Syncable::File(file)]))).map(|()| is_sound)
    }
}
