//! What retention should spare for a group, and what the group makes of a deletion that is coming.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidelog_wire::Offset;
use tidelog_wire::extension::skips::Cause;

use super::Case;
use crate::dossier::watch::{Mark, Overtaken};
use crate::{Now, Part, Policy, Surroundings};

/// A member that began behind a late commit is expected to have committed for itself after 30 s.
fn is_lately(began_ms: u64, now: Now) -> bool {
    now.steady_ms < began_ms + 30_000
}

/// Keeps what is unread, up to so many bytes beyond the topic's limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Hold {
    pub from: Offset,
    pub bytes: u64,
}

/// A log is about to start here.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Trim {
    pub start: Offset,
    /// Otherwise somebody asked for it, and no hold applies.
    pub is_retention: bool,
}

impl Case<'_> {
    /// The first offset that the group may still need.
    pub(super) fn needs_from(&self, part: &Part) -> Option<Offset> {
        match self.dossier.marks.get(part) {
            Some(mark) if mark.is_guess() => Some(Offset(0)),
            Some(mark) => self.committed(part).max(mark.earliest()),
            None => self.committed(part),
        }
    }

    fn hold_bytes(&self, part: &Part, policy: Policy) -> u64 {
        let reread = self.dossier.helm.steering.rereads.get(part);
        let is_rereading = reread.is_some_and(|end| self.committed(part) < Some(*end));
        policy.hold_bytes.max(if is_rereading { self.limits.replay_hold_bytes } else { 0 })
    }

    pub fn add_holds(&self, around: &dyn Surroundings, holds: &mut Vec<(Part, Hold)>) {
        let (policy, steering) = (around.policy(self.id()), &self.dossier.helm.steering);
        for (part, aim) in steering.replay.iter().flat_map(|replay| &replay.aims) {
            holds.extend(
                aim.to.map(|from| (part.clone(), Hold { from, bytes: self.limits.replay_hold_bytes })),
            );
        }
        if policy.hold_bytes == 0 && steering.rereads.is_empty() {
            return;
        }
        for (name, known) in &self.dossier.topics {
            for part in
                (0..around.topic(name).map_or(0, |topic| topic.partitions)).map(|index| (name.clone(), index))
            {
                let added = (part.1 >= known.partitions && policy.reads_added).then_some(Offset(0));
                let (from, bytes) = (self.needs_from(&part).or(added), self.hold_bytes(&part, policy));
                holds.extend(from.filter(|_| bytes > 0).map(|from| (part, Hold { from, bytes })));
            }
        }
    }

    /// Stores the suspicion first, so that no crash can come between a loss and its entry in the ledger.
    pub fn foresee(&mut self, trims: &BTreeMap<Part, Trim>, around: &dyn Surroundings) {
        let of_topic = |name: &std::sync::Arc<str>| trims.range((name.clone(), 0)..=(name.clone(), i32::MAX));
        let passed = self.dossier.topics.keys().flat_map(of_topic);
        let passed = passed.filter(|(part, trim)| {
            let lately = self.dossier.watches.handed_out.get(*part).filter(|it| is_lately(it.1, self.now));
            self.needs_from(part).into_iter().chain(lately.map(|it| it.0)).any(|from| from < trim.start)
        });
        for (part, trim) in passed.collect::<Vec<_>>() {
            let hold_bytes = self.hold_bytes(part, around.policy(self.id()));
            let hold_bytes = (trim.is_retention && hold_bytes > 0).then_some(hold_bytes);
            self.overtake(part, Overtaken { to: trim.start, at_ms: self.now.wall_ms, hold_bytes });
        }
        if self.dossier.helm.steering.replay.is_some() {
            let (at_ms, hold_bytes) = (self.now.wall_ms, self.limits.replay_hold_bytes);
            self.change_steering(|steering| {
                for (part, aim) in steering.replay.iter_mut().flat_map(|replay| &mut replay.aims) {
                    let trim = trims.get(part).filter(|trim| aim.to.is_some_and(|to| to < trim.start));
                    let new = trim.map(|it| Overtaken {
                        to: it.start,
                        at_ms,
                        hold_bytes: it.is_retention.then_some(hold_bytes),
                    });
                    aim.overtaken = aim.overtaken.max(new);
                }
            });
        }
    }

    pub(super) fn overtake(&mut self, part: &Part, overtaken: Overtaken) {
        let new = Mark::new(self.now.wall_ms, self.watch(part).verified, Cause::Retention);
        let mark = self.dossier.marks.get(part).cloned().unwrap_or(new);
        let to = mark.overtaken.map_or(overtaken.to, |before| before.to.max(overtaken.to));
        let overtaken = Some(Overtaken { to, at_ms: self.now.wall_ms, ..overtaken });
        self.set_mark(part, Some(Mark { overtaken, ..mark }));
        self.dossier.watches.outdate(part);
        self.look_soon(part);
    }

    pub(crate) fn forget_old_starts(&mut self) {
        self.dossier.watches.handed_out.retain(|_, (_, at_ms)| is_lately(*at_ms, self.now));
    }

    pub(crate) fn drop_finished_rereads(&mut self) {
        let mut rereads = self.dossier.helm.steering.rereads.clone();
        rereads.retain(|part, end| self.committed(part).is_some_and(|commit| commit < *end));
        self.change_steering(|steering| steering.rereads = rereads);
    }
}
