//! Cutting a follower's log back to what it shares with its leader's.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidelog_wire::{LeaderEpoch, Offset};

use crate::producers::Producers;
use crate::scan::HOPPING;
use crate::segment::{Segment, Summary};
use crate::state::Facts;
use crate::transactions::Transactions;
use crate::{Log, Result, SharedLog, Store, Syncable};

#[derive(Clone, Debug, PartialEq)]
pub enum Cut {
    /// Drop the batches that hold this offset or a later one.
    From(Offset),
    /// Drop everything, because the leader no longer has what comes next.
    Restart(Beginning),
}

/// What a log knows of the time before its first file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Beginning {
    pub offset: Offset,
    epoch_before: LeaderEpoch,
    producers: Producers,
}

impl Log {
    pub fn beginning(&self) -> Beginning {
        let offset = self.floor();
        Beginning {
            offset,
            epoch_before: self.epoch_at(offset + -1),
            producers: self.facts.producers.before(offset),
        }
    }

    fn restart(&mut self, Beginning { offset, epoch_before, producers }: Beginning) {
        let era = self.facts.era;
        self.facts =
            Facts { start: offset, end: offset, committed: offset, era, producers, ..Facts::default() };
        (self.facts.transactions, self.facts.deleted_records_end) = (Transactions::from(offset), offset);
        if offset > Offset(0) {
            self.facts.epochs.begin(epoch_before, offset + -1);
        }
        self.obsolete.append(&mut self.segments);
        self.synced = offset;
    }

    /// `kept` is what remains of the segment that is cut.
    fn shorten(&mut self, kept: Segment, mut transactions: Transactions) {
        let end = kept.summary.end;
        let place = self.segments.partition_point(|segment| segment.summary.id < kept.summary.id);
        let keeps_any = kept.summary.size > 0;
        self.obsolete.extend(self.segments.drain(place..).skip(keeps_any.into()));
        self.segments.extend(keeps_any.then_some(kept));

        let facts = &mut self.facts;
        (facts.start, facts.end, facts.committed) = (facts.start.min(end), end, facts.committed.min(end));
        facts.deleted_records_end = facts.deleted_records_end.min(end);
        transactions.settle(facts.committed);
        facts.transactions = transactions;
        facts.epochs.forget_from(end);
        facts.cleaned.forget_from(end);
        facts.producers = facts.producers.before(end);
        self.synced = self.synced.min(end);
    }
}

impl Store {
    /// When this returns, the cut is durable. Nothing else may append to the log or move its start meanwhile,
    /// and after an error it must not be used until it has been recovered.
    pub fn cut(&self, log: &impl SharedLog, cut: Cut) -> Result<()> {
        let _saving = self.saving.lock();
        drop(self.layout.write());
        let found = log.with(|log| match cut {
            Cut::From(offset) if offset < log.floor() => Some(Err(Beginning::default())),
            Cut::From(offset) => log.segment_from(offset).map(|segment| {
                let whole = (log.facts.transactions.clone(), log.committed(), log.segments.clone());
                Ok((segment.clone(), offset, whole))
            }),
            Cut::Restart(beginning) => Some(Err(beginning)),
        });
        let plan = match found.flatten() {
            Some(Ok((segment, offset, (transactions, committed, segments)))) => {
                let kept = head_of(&segment, offset)?;
                let transactions = transactions.before(kept.summary.end, committed, &segments)?;
                Ok((kept, transactions))
            }
            Some(Err(beginning)) => Err(beginning),
            None => return Ok(()),
        };
        let kept = plan.as_ref().ok().map(|(kept, _)| kept.clone()).filter(|kept| kept.summary.size > 0);

        // No sync may be under way, or it would later count what takes the place of the cut batches as synced.
        let no_sync = self.journal.lock();
        let dir = log.with(|log| {
            match plan {
                Ok((kept, transactions)) => log.shorten(kept, transactions),
                Err(beginning) => log.restart(beginning),
            }
            log.obsolete.iter_mut().for_each(|segment| segment.synced_size = segment.summary.size);
            log.recent.clear();
            log.sealed = false;
            log.facts.era += 1;
            log.revision += 1;
            log.dir.to_path_buf()
        });
        drop(no_sync);
        let Some(dir) = dir else { return Ok(()) };
        self.disk.create_dir(&dir)?;
        self.save(&[log])?;

        // Recovery would take whatever the files hold beyond the saved state for newer batches.
        let mut targets = vec![Syncable::Dir(dir)];
        if let Some(Segment { files, summary, .. }) = kept {
            files.data.truncate(summary.size)?;
            targets.push(Syncable::File(files.data.clone()));
        }
        self.disk.sync(&targets)
    }
}

/// The segment without the batches that hold `from` or a later offset.
fn head_of(segment: &Segment, from: Offset) -> Result<Segment> {
    let empty = Summary::empty(segment.summary.id);
    let mut head = Segment {
        summary: empty,
        unsaved_index: Arc::default(),
        unsaved_arrivals: Arc::default(),
        unsaved_aborted: Arc::default(),
        ..segment.clone()
    };
    // A compacted segment must end in a batch, which a part of one may not. It goes whole.
    if empty.id.is_compacted() {
        return Ok(head);
    }
    if let Some((count, entry)) = segment.index_entry(|entry| entry.offset <= from) {
        let unsaved = count.saturating_sub(segment.saved_index_entries());
        head.unsaved_index = Arc::new(segment.unsaved_index[..unsaved].to_vec());
        head.summary = Summary {
            end: entry.offset,
            size: entry.position,
            records: entry.records_before,
            chain: entry.chain_before,
            first_timestamp: segment.summary.first_timestamp,
            max_timestamp: entry.max_timestamp_before,
            index_entries: count,
            last_indexed_position: entry.position,
            ..empty
        };
    }
    let mut scanner = segment.scan_at(HOPPING, head.summary.size, head.summary.end);
    while let Some(header) = scanner.peek()?.filter(|header| header.end_offset() <= from) {
        head.note_batch(&header);
        scanner.skip(&header);
    }
    let Summary { end, size, .. } = head.summary;
    (head.summary.aborted, head.unsaved_aborted) = segment.aborted_before(end)?;
    // The cut may have taken the marker that made its last records aborted ones.
    head.summary.records_end = end;
    segment
        .arrivals()?
        .into_iter()
        .filter(|arrival| arrival.offset < end)
        .for_each(|it| head.inherit_arrival(it));
    head.journaled_arrivals = head.summary.arrival_entries;
    head.synced_size = head.synced_size.min(size);
    // Saved afresh, which also writes the arrival times again.
    head.saved_size = 0;
    Ok(head)
}
