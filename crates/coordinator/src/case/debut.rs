//! What a group passes before it is known where it first started, which takes a second or a lost leader longer.

use tidelog_wire::Offset;
use tidelog_wire::extension::skips::Cause;

use super::Case;
use super::judge::Hearing;
use crate::Part;
use crate::dossier::Note;
use crate::dossier::watch::{Debut, Mark};
use crate::evidence::gaps;

impl Case<'_> {
    pub(super) fn set_debut(&mut self, part: &Part, debut: Option<Debut>) {
        if self.dossier.debuts.get(part) != debut.as_ref() {
            self.note(Note::Debut(part.clone(), debut));
        }
    }

    pub(super) fn move_debut(&mut self, part: &Part, to: Offset, at_ms: i64) {
        if let Some(debut) = self.dossier.debuts.get(part).cloned() {
            let (at_ms, furthest) = debut.moved.unwrap_or((at_ms, to));
            self.set_debut(part, Some(Debut { moved: Some((at_ms, furthest.max(to))), ..debut }));
        }
    }

    /// Did a deletion or a move take the group over records between its first start and where it is verified?
    pub(super) fn hear_debut(&mut self, hearing: &Hearing<'_>) {
        let (asked, finding) = (hearing.asked, hearing.finding);
        let Some(mut debut) = self.dossier.debuts.get(&asked.part).cloned() else { return };
        if debut.log.is_none() {
            // Nothing was served until this leader came.
            debut.at_ms = self.now.wall_ms - hearing.ago(debut.at_ms).min(finding.watched_for_ms()) as i64;
        }
        let log = debut.log.get_or_insert(finding.log.clone()).clone();
        if hearing.mark.as_ref().is_some_and(Mark::is_guess) {
            return self.set_debut(&asked.part, Some(debut));
        }
        self.set_debut(&asked.part, None);

        let starts_since = |at_ms: i64| {
            let until = debut.moved.map_or(0, |(at_ms, _)| hearing.ago(at_ms));
            let runs = finding.runs_of(&asked.readers).filter(|run| run.reset_from.is_none());
            let begun = runs.filter(|run| (until..=hearing.ago(at_ms)).contains(&run.began_ago_ms));
            let is_complete = finding.is_complete(Offset(0), Some(hearing.ago(at_ms)));
            is_complete.then(|| Vec::from_iter(begun.map(|run| run.served.start)))
        };
        let starts = starts_since(debut.at_ms);
        let (began, certain) = match &starts {
            Some(starts) => (starts.iter().min().copied(), starts.iter().all(|start| *start == starts[0])),
            None => (Some(log.start), false),
        };
        // A client that wants the latest shows it at any start, and has passed nothing that was there before it.
        let last_start = hearing.mark.as_ref().and_then(|mark| mark.start.as_ref());
        let known_starts = starts.or_else(|| starts_since(last_start?.at_ms)).unwrap_or_default();
        let wants_latest = asked.commit.is_none()
            && known_starts.iter().any(|start| *start >= log.end && *start > finding.log.start);
        let (Some(began), Some(verified)) = (began, hearing.verified) else { return };
        // What a late commit has taken back is not judged again when the group passes it.
        let setback = hearing.mark.as_ref().and_then(|mark| mark.setback);
        let verified = setback.map_or(verified, |it| it.verified.max(verified));
        let began = if wants_latest { began.max(log.end) } else { began };

        // Once a deletion has passed its start too, such a client may have jumped any distance.
        let moved_to = debut.moved.map(|(_, to)| to);
        let reach = if finding.log.start > log.end { verified } else { finding.log.start };
        let passed = began..reach.max(moved_to.unwrap_or(reach)).min(verified);
        for gap in gaps(passed, finding.runs_named(&asked.readers).map(|run| run.served.clone())) {
            self.enter(hearing, gap, moved_to.map_or(Cause::Retention, |_| Cause::Reset), certain);
        }
    }
}
