//! Accounts for each offset that a group passes: it was delivered, or it goes into the ledger.

use std::ops::Range;

use tidelog_wire::Offset;
use tidelog_wire::extension::skips::Cause;

use super::Case;
use super::audit::Asked;
use crate::dossier::watch::{Doubt, Mark, Overtaken};
use crate::evidence::{Finding, MEMORY_MS, Run, gaps};

/// A namesake may fetch first, and further on. The member has this long to show where it really began.
pub(super) const NAMESAKE_GRACE_MS: u64 = 1000;
/// No more is expected to show of where a member started after this long.
const START_KNOWN_AFTER_MS: u64 = 30_000;
/// A deletion that was announced and has not happened by then is off.
const DELETION_DUE_WITHIN_MS: u64 = 60_000;

/// One partition's evidence, and the verdict as it takes shape.
pub(super) struct Hearing<'a> {
    pub asked: &'a Asked,
    pub finding: &'a Finding,
    pub verified: Option<Offset>,
    pub mark: Option<Mark>,
    moves: Vec<(Offset, i64)>,
    now_ms: i64,
}

impl Hearing<'_> {
    pub fn ago(&self, at_ms: i64) -> u64 {
        self.now_ms.saturating_sub(at_ms).max(0) as u64
    }

    /// What a run delivered that still counts.
    fn counted(&self, run: &Run) -> Range<Offset> {
        let later = self.moves.iter().filter(|(_, at_ms)| run.touched_ago_ms > self.ago(*at_ms));
        run.served.start..later.map(|(to, _)| *to).fold(run.served.end, Offset::min)
    }

    fn is_complete(&self, from: Offset) -> bool {
        let rewound = self.moves.iter().rfind(|(to, _)| *to <= from).map(|(_, at_ms)| self.ago(*at_ms));
        let started =
            self.mark.as_ref().filter(|mark| mark.start.is_some()).map(|mark| self.ago(mark.made_ms));
        self.finding.is_complete(from, rewound.or(started))
    }

    /// Cut at the targets of moves, from each of which other evidence counts.
    fn unserved(&self, range: Range<Offset>) -> Vec<Range<Offset>> {
        let mut pieces = Vec::new();
        for mut gap in gaps(range, self.finding.runs_named(&self.asked.readers).map(|run| self.counted(run)))
        {
            for (to, _) in &self.moves {
                if gap.start < *to && *to < gap.end {
                    pieces.push(std::mem::replace(&mut gap.start, *to)..*to);
                }
            }
            pieces.push(gap);
        }
        pieces
    }

    /// Takes note if the log's start has passed the group, and gives where that stands.
    fn notice_deletion(&mut self) -> Option<Offset> {
        let start = self.finding.log.start;
        let verified = self.verified.filter(|verified| *verified < start)?;
        let mark = self.mark.get_or_insert_with(|| Mark::new(self.now_ms, None, Cause::Retention));
        if mark.overtaken.is_none_or(|overtaken| overtaken.to < start) {
            // It was not announced, so a client may have reset at any time.
            let (at_ms, hold_bytes) = mark.overtaken.map_or((0, None), |it| (it.at_ms, it.hold_bytes));
            mark.overtaken = Some(Overtaken { to: start, at_ms, hold_bytes });
        }
        Some(verified)
    }

    fn started_within(&self, limit_ms: u64) -> bool {
        let start = self.mark.as_ref().and_then(|mark| mark.start.as_ref());
        start.is_some_and(|start| self.ago(start.at_ms) < limit_ms)
    }

    fn awaits_first_fetch(&self) -> bool {
        self.asked.is_running
            && self.mark.as_ref().is_some_and(is_unseen)
            && self.started_within(NAMESAKE_GRACE_MS)
    }

    /// Whether a consumer could go on from the commit, and the one that is running agrees with it.
    fn is_commit_sound(&self) -> bool {
        let Some(commit) = self.commit().filter(|commit| *commit >= self.finding.log.start) else {
            return false;
        };
        let is_starting = self.mark.as_ref().is_some_and(|mark| matches!(mark.doubt(), Doubt::Again { .. }));
        let newest = self.finding.runs_of(&self.asked.readers).min_by_key(|run| run.began_ago_ms);
        !(is_starting && self.started_within(START_KNOWN_AFTER_MS))
            && (Some(commit) >= self.verified || newest.is_some_and(|run| run.served.start <= commit))
    }

    /// The commit, unless it lies past the log's end, where no consumer can go on from.
    fn commit(&self) -> Option<Offset> {
        self.asked.commit.filter(|commit| *commit <= self.finding.log.end)
    }
}

fn is_unseen(mark: &Mark) -> bool {
    !mark.was_read && matches!(mark.doubt(), Doubt::First { .. })
}

impl Case<'_> {
    /// Says whether something is still open.
    pub(super) fn judge(&mut self, asked: &Asked, finding: &Finding) -> bool {
        let (part, now) = (&asked.part, self.now);
        let mark = self.dossier.marks.get(part).cloned();
        let watch = self.watch(part);
        let (verified, moves, is_unchecked) = (watch.verified, watch.moves.clone(), watch.is_unchecked);
        let mut hearing = Hearing { asked, finding, verified, mark, moves, now_ms: now.wall_ms };

        self.hear_start(&mut hearing);
        if hearing.awaits_first_fetch() {
            self.hear_debut(&hearing);
            return true;
        }
        if is_unchecked {
            hearing.notice_deletion();
        }
        self.hear_client_reset(&mut hearing);
        self.hear_progress(&mut hearing);
        self.hear_deletion(&mut hearing);
        self.hear_debut(&hearing);

        let is_sound = hearing.is_commit_sound();
        let Hearing { verified, mut mark, .. } = hearing;
        let commit = asked.commit.filter(|commit| (finding.log.start..=finding.log.end).contains(commit));
        if let Some(mark) = &mut mark {
            mark.from = verified;
            mark.setback.take_if(|it| Some(it.commit) <= verified || it.commit > finding.log.end);
            mark.overtaken.take_if(|overtaken| {
                let age_ms = now.wall_ms.abs_diff(overtaken.at_ms);
                // A late commit may pass it while the consumer that is running has yet to reset.
                commit >= Some(overtaken.to) && (age_ms > START_KNOWN_AFTER_MS || !asked.is_running)
                    || finding.log.start < overtaken.to && age_ms > DELETION_DUE_WITHIN_MS
            });
        }
        let watch = self.watch(part);
        (watch.verified, watch.is_unchecked) = (verified, false);
        let is_over = |mark: &mut Mark| is_sound && mark.overtaken.is_none() && mark.setback.is_none();
        if mark.take_if(is_over).is_some() && commit < verified {
            // The member started again, and further back.
            (watch.verified, watch.went_back) = (commit, true);
            self.note_all(self.dossier.ledger.turn(part, commit.unwrap_or_default()));
        }
        self.watch(part).moves.retain(|(_, at_ms)| at_ms + MEMORY_MS as i64 > now.wall_ms);
        let is_open =
            mark.as_ref().is_some_and(|mark| mark.doubt() != Doubt::None || mark.overtaken.is_some());
        let stood_at = self.dossier.marks.get(part).filter(|it| !it.is_guess()).and_then(Mark::earliest);
        if asked.commit.is_none() && stood_at.is_some() && stood_at < mark.as_ref().and_then(Mark::earliest) {
            self.before_moving(true);
        }
        self.set_mark(part, mark);
        is_open || asked.commit > Some(finding.log.end)
    }

    /// Where did the member begin that found no commit?
    fn hear_start(&mut self, hearing: &mut Hearing<'_>) {
        let Some(mut mark) = hearing.mark.clone() else { return };
        let Some(start) = mark.start.as_mut().filter(|start| start.doubt != Doubt::None) else { return };
        let (finding, started_ago_ms, client) = (hearing.finding, hearing.ago(start.at_ms), [start.client]);
        let begun: Vec<_> =
            finding.runs_of(&client).filter(|run| run.began_ago_ms <= started_ago_ms).collect();
        let starts = || begun.iter().map(|run| run.served.start);
        if !mark.was_read && matches!(start.doubt, Doubt::Again { .. }) {
            let earlier = started_ago_ms + 1..=hearing.ago(mark.made_ms);
            let runs = finding.runs_of(&hearing.asked.readers);
            let before =
                runs.filter(|run| earlier.contains(&run.began_ago_ms)).map(|run| run.served.start).max();
            // If no member before this one ever fetched, the group is only now beginning.
            let is_beginning = before.is_none()
                && hearing.commit().is_none()
                && finding.is_complete(Offset(0), Some(*earlier.end()));
            // Nor does the guess hold for a client that starts before it.
            if is_beginning || starts().max().is_some_and(|began| Some(began) < mark.from) {
                start.doubt = Doubt::First { end: mark.from };
            } else if hearing.verified.is_none() && before.is_some() {
                (hearing.verified, mark.was_read) = (before, true);
                hearing.mark = Some(Mark { start: Some(start.clone()), ..mark });
                return self.hear_start(hearing);
            }
        }
        match start.doubt {
            Doubt::None => {}
            // Of several, the later one cannot raise a false alarm.
            Doubt::First { end } => {
                let has_plain = begun.iter().any(|run| run.reset_from.is_none());
                let plain = begun.iter().filter(|run| run.reset_from.is_none() || !has_plain);
                let starts = || plain.clone().map(|run| run.served.start);
                let at_the_end = starts().filter(|start| end.is_some_and(|end| *start >= end)).min();
                let below = starts()
                    .max()
                    .filter(|_| started_ago_ms >= NAMESAKE_GRACE_MS || !hearing.asked.is_running);
                let has_lost_nothing = mark.overtaken.is_none() || !mark.was_read;
                if let Some(began) = at_the_end.or(below).filter(|_| has_lost_nothing) {
                    hearing.verified = Some(began);
                    (mark.was_read, mark.lowest) = (true, starts().min().filter(|lowest| *lowest < began));
                }
                if mark.was_read && started_ago_ms > START_KNOWN_AFTER_MS {
                    start.doubt = Doubt::None;
                }
            }
            Doubt::Again { same_member, .. } => {
                let Some(began) = starts().min() else {
                    let covers = |run: &&Run| run.is_current && Some(run.served.start) <= hearing.verified;
                    let going_on = finding.runs_of(&client).filter(covers).map(|run| run.served.start).max();
                    if same_member && started_ago_ms > START_KNOWN_AFTER_MS && going_on.is_some() {
                        start.doubt = Doubt::None;
                        if !std::mem::replace(&mut mark.was_read, true) {
                            hearing.verified = going_on;
                        }
                        hearing.mark = Some(mark);
                    }
                    return;
                };
                // What the member before it has committed meanwhile is that one's progress.
                if let (Some(verified), Some(commit)) = (hearing.verified, hearing.commit())
                    && (verified..began).contains(&commit)
                {
                    self.pass(hearing, verified..commit);
                    hearing.verified = Some(commit);
                }
                let has_waited = begun.iter().any(|run| run.began_ago_ms >= NAMESAKE_GRACE_MS);
                let passed = hearing.verified.unwrap_or(began)..began;
                if !passed.is_empty() && !has_waited && hearing.commit() < Some(began) {
                    return;
                }
                let own = || finding.runs_of(&hearing.asked.readers);
                let is_complete = hearing.is_complete(passed.start);
                let was_served = gaps(passed.clone(), own().map(|run| run.served.clone())).is_empty();
                // A member that keeps its place through a rebalance has not started again.
                if !(was_served && same_member) {
                    self.enter(hearing, passed.clone(), mark.cause, is_complete && !was_served);
                }
                hearing.verified = Some(passed.start.max(began));
                let is_certain = !was_served && is_complete;
                start.doubt = if is_certain { Doubt::Entered { from: passed.start } } else { Doubt::None };
                (mark.was_read, mark.lowest) = (true, mark.lowest.filter(|_| passed.is_empty()));
            }
            Doubt::Entered { from } => {
                let has_rival = starts().any(|began| began <= from);
                if has_rival {
                    self.note_all(self.dossier.ledger.doubt(&hearing.asked.part, from, start.at_ms));
                }
                if has_rival || started_ago_ms > START_KNOWN_AFTER_MS {
                    start.doubt = Doubt::None;
                }
            }
        }
        hearing.mark = Some(mark);
    }

    /// Where did a consumer go that was told that its position no longer exists?
    fn hear_client_reset(&mut self, hearing: &mut Hearing<'_>) {
        let (finding, asked) = (hearing.finding, hearing.asked);
        let (Some(verified), Some(mark)) = (hearing.verified, &hearing.mark) else { return };
        let Some(overtaken) = mark.overtaken else { return };
        let lowest = asked.commit.filter(|commit| *commit < verified).unwrap_or_default();
        let resets = finding.runs_of(&asked.readers).filter_map(|run| {
            let from = run.reset_from.filter(|from| (lowest..finding.log.start).contains(from))?;
            let is_since = run.began_ago_ms <= hearing.ago(overtaken.at_ms.min(mark.made_ms));
            // One from before the last move led only to where that found the group.
            let is_since =
                is_since && hearing.moves.last().is_none_or(|it| run.began_ago_ms <= hearing.ago(it.1));
            (is_since && run.served.end >= verified).then(|| from.max(verified)..run.served.start)
        });
        let jump = resets.min_by_key(|jump| jump.end).filter(|jump| !jump.is_empty());
        if let Some(jump) =
            jump.filter(|jump| hearing.commit().is_none_or(|it| it <= verified || it >= jump.end))
        {
            self.pass(hearing, verified..jump.start);
            self.enter(hearing, jump.clone(), Cause::Retention, true);
            hearing.verified = Some(jump.end);
        }
    }

    /// Was the group served all that its commit has passed?
    fn hear_progress(&mut self, hearing: &mut Hearing<'_>) {
        let (Some(verified), Some(commit)) = (hearing.verified, hearing.commit()) else { return };
        let part = &hearing.asked.part;
        if std::mem::take(&mut self.watch(part).went_back) {
            let runs = hearing.finding.runs_of(&hearing.asked.readers);
            let leading_here = runs.filter(|run| run.served.start < verified && verified <= run.served.end);
            if let Some(run) = leading_here.min_by_key(|run| run.began_ago_ms) {
                self.note_all(self.dossier.ledger.recover(
                    part,
                    &(run.served.start..verified),
                    hearing.finding.log.start,
                ));
            }
        }
        if verified < commit {
            self.pass(hearing, verified..commit);
            hearing.verified = Some(commit);
        }
    }

    fn pass(&mut self, hearing: &Hearing<'_>, range: Range<Offset>) {
        let (asked, suspect) = (hearing.asked, hearing.mark.as_ref().filter(|mark| mark.is_suspect()));
        let cause =
            suspect.map_or(Cause::Reset, |mark| mark.overtaken.map_or(mark.cause, |_| Cause::Retention));
        // One program may commit for another, whose fetches go by another name.
        let has_fetched = hearing.finding.runs_named(&asked.readers).next().is_some();
        let (mut skipped, resumed) = (hearing.unserved(range.clone()), self.watch(&asked.part).resumed);
        for gap in &mut skipped {
            // This leader saw the reader jump, though an earlier one may have served it the gap.
            let runs = hearing.finding.runs_of(&asked.readers);
            let was_watched = runs.clone().filter(|before| before.served.end == gap.start).any(|before| {
                let follows = |after: &Run| {
                    after.served.start == gap.end && after.began_ago_ms <= before.touched_ago_ms
                };
                hearing.finding.is_complete(gap.start, Some(before.touched_ago_ms))
                    && runs.clone().any(follows)
            });
            // Or it saw the first members of an empty group begin past their commit.
            let was_watched = was_watched
                || resumed.filter(|(commit, _)| *commit == gap.start).is_some_and(|(_, at_ms)| {
                    let ago_ms = hearing.ago(at_ms);
                    hearing.finding.is_complete(gap.start, Some(ago_ms))
                        && runs.clone().any(|run| run.served.start == gap.end && run.began_ago_ms <= ago_ms)
                });
            if suspect.is_none() && !hearing.is_complete(gap.start) && !was_watched {
                gap.start = hearing.finding.watched_from().clamp(gap.start, gap.end);
            }
            if suspect.is_some() || !asked.readers.is_empty() {
                let setback = hearing.mark.as_ref().and_then(|mark| mark.setback);
                let first = setback.map_or(gap.start, |it| it.verified.clamp(gap.start, gap.end));
                self.enter(hearing, first..gap.end, cause, hearing.is_complete(gap.start) && has_fetched);
            }
        }
        if self.dossier.ledger.awaits_recovery(&asked.part) {
            for read in gaps(range, skipped.into_iter()) {
                self.note_all(self.dossier.ledger.recover(&asked.part, &read, hearing.finding.log.start));
            }
        }
    }

    /// Has the log's start passed the group?
    fn hear_deletion(&mut self, hearing: &mut Hearing<'_>) {
        let (finding, asked, start) = (hearing.finding, hearing.asked, hearing.finding.log.start);
        let Some(verified) = hearing.notice_deletion() else { return };
        if asked.is_running && hearing.mark.as_ref().is_some_and(is_unseen) {
            return;
        }
        // A group that never commits may be gone for good. If it is not, its next start tells.
        if asked.commit.is_none() && !asked.is_running {
            return;
        }
        // A running consumer may hold records that it has yet to commit.
        let in_hand = finding
            .runs_named(&asked.readers)
            .filter(|run| asked.is_running && (run.is_current || asked.commit.is_none()));
        let lost = gaps(verified..start, in_hand.map(|run| hearing.counted(run)));
        if let Some(first) = lost.first() {
            let certain = !asked.is_running || finding.is_complete(first.start, Some(DELETION_DUE_WITHIN_MS));
            self.enter(hearing, first.start..start, Cause::Retention, certain);
            hearing.verified = Some(start);
        }
    }

    pub(super) fn enter(&mut self, hearing: &Hearing<'_>, range: Range<Offset>, cause: Cause, certain: bool) {
        let hold_bytes = hearing.mark.as_ref().and_then(|mark| mark.overtaken?.hold_bytes);
        self.enter_skip(&hearing.asked.part, range, hearing.finding.log.start, (cause, certain, hold_bytes));
    }
}
