//! Writing the ledger, and what a replay or a reset adds to it.

use std::ops::Range;

use tidelog_wire::Offset;
use tidelog_wire::extension::skips::Cause;

use super::Case;
use crate::dossier::ledger::Circumstances;
use crate::dossier::watch::{Mark, Overtaken};
use crate::{Part, Skipped};

impl Case<'_> {
    /// What lies before `log_start` is entered apart, since no replay can bring it back.
    pub(super) fn enter_skip(
        &mut self,
        part: &Part,
        range: Range<Offset>,
        log_start: Offset,
        (cause, certain, hold_bytes): (Cause, bool, Option<u64>),
    ) {
        let topic_id = self.dossier.topics.get(&part.0).map(|topic| topic.id);
        let existing = Circumstances { topic_id, cause, certain, deleted: false, hold_bytes };
        let deleted = Circumstances { cause: Cause::Retention, deleted: true, ..existing };
        let pieces = [
            (range.start..range.end.min(log_start), deleted),
            (range.start.max(log_start)..range.end, existing),
        ];
        let hollows = self.watch(part).hollows.clone();
        for (piece, how) in pieces.into_iter().filter(|(piece, _)| !hollows.cover(piece)) {
            self.enter_news(part, piece, how);
        }
    }

    /// Enters what the ledger lacks of `passed`, and tells the driver.
    pub(super) fn enter_news(&mut self, part: &Part, passed: Range<Offset>, how: Circumstances) {
        for range in self.dossier.ledger.news(part, how.topic_id, passed) {
            self.note_all(self.dossier.ledger.enter(self.now.wall_ms, part, range.clone(), how));
            let (group, part) = (self.id().clone(), part.clone());
            self.effects.skipped.push(Skipped { group, part, range, cause: how.cause, certain: how.certain });
        }
    }

    /// A replay or a tool moved the commit at `at_ms`. What a move forward passes is skipped.
    pub(super) fn account_for_move(
        &mut self,
        part: &Part,
        from: Option<Offset>,
        to: Option<Offset>,
        at_ms: i64,
        log: &Range<Offset>,
        certain: bool,
    ) {
        let Some(to) = to else { return self.forget_partition(part) };
        self.move_debut(part, to, at_ms);
        let (now, mark) = (self.now, self.dossier.marks.get(part));
        let hold_bytes = mark.and_then(|mark| mark.overtaken?.hold_bytes);
        let verified = self.watch(part).verified;
        let left = from.filter(|from| *from <= log.end).max(verified);
        self.dossier.watches.outdate(part);
        if to > log.end {
            // The client's own reset decides, or the log grows until the commit is in it.
            let mark = left.map(|_| Mark::new(now.wall_ms, verified.or(left), Cause::Reset));
            self.set_mark(part, mark);
            return self.look_later(part);
        }
        let to_readable = to.max(log.start);
        if let Some(left) = left {
            self.enter_skip(part, left..to_readable, log.start, (Cause::Reset, certain, hold_bytes));
        }
        self.note_all(self.dossier.ledger.turn(part, to_readable));

        // Progress from before the move that has not been judged yet stays to be.
        let unjudged = verified.filter(|verified| Some(*verified) < left && *verified < to_readable);
        let watch = self.watch(part);
        (watch.verified, watch.went_back) = (unjudged.or(Some(to_readable)), false);
        watch.add_move(to, at_ms);
        if to < log.start {
            let overtaken = Some(Overtaken { to: log.start, at_ms: now.wall_ms, hold_bytes: None });
            self.set_mark(
                part,
                Some(Mark { overtaken, ..Mark::new(now.wall_ms, Some(log.start), Cause::Retention) }),
            );
        } else {
            let mark = self.dossier.marks.get(part).filter(|_| unjudged.is_some()).cloned();
            self.set_mark(part, mark.map(|mark| Mark { setback: None, ..mark }));
        }
        self.look_soon(part);
    }
}
