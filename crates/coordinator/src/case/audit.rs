//! When evidence is asked for, and what is asked. It happens off the path of commits and fetches.

use std::collections::{BTreeMap, BTreeSet};

use tidelog_wire::Offset;

use super::Case;
use super::chronicle::part_of;
use crate::dossier::watch::{Doubt, Watch};
use crate::evidence::{Client, Inquiry, MEMORY_MS};
use crate::{Findings, GroupState, Part};

const SOON_MS: u64 = 250;
/// Plain progress is judged at multiples of this, so that the groups of a shard share their questions.
const LATER_MS: u64 = 10_000;
const RETRY_MS: u64 = 1000;
/// A doubt is followed up for this long, or ten times that while a member reads. Then a commit or a sweep must wake it.
const PATIENCE_MS: u64 = 90_000;

/// What one group's audit is about, as it stood before the evidence was gathered.
#[derive(Debug, Default)]
pub(crate) struct Questions {
    watches: Vec<Asked>,
    events: Vec<u64>,
    holds: Vec<(Part, u64)>,
}

#[derive(Debug)]
pub(super) struct Asked {
    pub part: Part,
    version: u64,
    pub commit: Option<Offset>,
    pub readers: Vec<Client>,
    /// Somebody is reading the partition for the group.
    pub is_running: bool,
}

impl Case<'_> {
    pub(super) fn watch(&mut self, part: &Part) -> &mut Watch {
        let (marks, offsets) = (&self.dossier.marks, &self.group.offsets);
        self.dossier.watches.open(part, || marks.get(part).map_or(offsets.position(part), |mark| mark.from))
    }

    fn look_at(&mut self, part: &Part, due_ms: u64) {
        self.watch(part).look_by(due_ms);
        self.dossier.audit_by(due_ms);
    }

    pub(super) fn look_soon(&mut self, part: &Part) {
        self.watch(part).alerted_ms = self.now.steady_ms;
        self.look_at(part, self.now.steady_ms + SOON_MS);
    }

    pub(super) fn look_later(&mut self, part: &Part) {
        self.look_at(part, self.later_ms());
    }

    pub(super) fn later_ms(&self) -> u64 {
        (self.now.steady_ms + 1).next_multiple_of(LATER_MS)
    }

    /// Compares every position with its log, in case the news of a deletion was missed.
    pub(crate) fn sweep(&mut self, after_load: bool) {
        let committed = self.group.offsets.all().map(|(part, _)| part);
        // With neither a commit nor a member, a mark can wait for the group's return.
        let marked = self.dossier.marks.keys().filter(|_| self.group.membership.size() > 0).cloned();
        for part in committed.chain(marked).collect::<Vec<_>>() {
            self.watch(&part).is_unchecked |= after_load;
            if after_load { self.look_soon(&part) } else { self.look_later(&part) }
        }
    }

    /// After a load: what was delivered before a recent move does not count as read.
    pub(crate) fn recall_moves(&mut self) {
        let events =
            self.dossier.history.events.values().filter(|entry| !entry.unjudged).map(|entry| &entry.event);
        let recent =
            events.filter(|it| it.kind.can_be_undone() && it.at_ms > self.now.wall_ms - MEMORY_MS as i64);
        for event in recent {
            for step in &event.moves {
                let watch = self.dossier.watches.by_part.get_mut(&part_of(step));
                watch.zip(step.to).into_iter().for_each(|(watch, to)| watch.add_move(to, event.at_ms));
            }
        }
    }

    /// Asks about what is due by `until_ms`, and arranges to ask again if no conclusion comes.
    pub(crate) fn inquire(&mut self, until_ms: u64, inquiries: &mut BTreeMap<Part, Inquiry>) -> Questions {
        let (mut questions, retry_ms) = (Questions::default(), self.now.steady_ms + RETRY_MS);
        let mut ask =
            |part: &Part, clients: &[Client]| inquiries.entry(part.clone()).or_default().add(clients);

        // A partition's moves are judged in their order.
        let has_due = |case: &Self, id: &u64| {
            case.dossier.outsiders.unjudged.range(id..).any(|(_, it)| it.due_ms <= until_ms)
        };
        let mut moved = BTreeSet::new();
        for id in self.dossier.outsiders.unjudged.keys().copied().collect::<Vec<_>>() {
            let (client, is_due) = (Vec::from_iter(self.client_of_event(id)), has_due(self, &id));
            let run = self.dossier.outsiders.unjudged.get_mut(&id).expect("it is a key");
            moved.extend(run.latest.keys().cloned());
            if is_due {
                (run.is_closed, run.due_ms) = (true, retry_ms);
                run.latest.keys().for_each(|part| ask(part, &client));
                questions.events.push(id);
            }
        }
        for (part, holding) in self.dossier.helm.holdings().filter(|(_, holding)| !holding.is_borne_out()) {
            ask(part, holding.reader.as_slice());
            questions.holds.push((part.clone(), holding.since_ms));
        }

        let has_outsider = self.running_outsider().is_some();
        let (mut owners, membership) = (None, &self.group.membership);
        for (part, watch) in &mut self.dossier.watches.by_part {
            if watch.due_ms.is_none_or(|due_ms| due_ms > until_ms) {
                continue;
            }
            watch.due_ms = Some(retry_ms);
            if moved.contains(part) {
                continue;
            }
            let (mut readers, start) =
                (watch.readers.clone(), self.dossier.marks.get(part).and_then(|it| it.start.as_ref()));
            let owner = owners.get_or_insert_with(|| membership.owners(None)).get(part).map(|it| it.client);
            let earlier = start.and_then(|start| match start.doubt {
                Doubt::Again { earlier, .. } => earlier,
                _ => None,
            });
            let outsiders =
                self.dossier.outsiders.consumers.iter().filter(|_| has_outsider && readers.is_empty());
            let outsiders: Vec<_> =
                outsiders.map(|it| Client::new(&it.who.client_id, &it.who.host)).collect();
            let first = self.dossier.debuts.get(part).map(|debut| debut.client);
            let starters = [owner, start.map(|start| start.client), earlier, first];
            let stored = self.dossier.marks.get(part).into_iter().flat_map(|mark| &mark.readers).copied();
            for client in starters.into_iter().flatten().chain(stored).chain(outsiders) {
                readers.extend((!readers.contains(&client)).then_some(client));
            }
            ask(part, &readers);
            let is_rebalancing = !matches!(membership.state(), GroupState::Empty | GroupState::Stable);
            let (commit, is_running) =
                (self.group.offsets.position(part), owner.is_some() || is_rebalancing || has_outsider);
            questions.watches.push(Asked {
                part: part.clone(),
                version: watch.version,
                commit,
                readers,
                is_running,
            });
        }
        self.plan_audit();
        questions
    }

    pub(crate) fn conclude(&mut self, questions: &Questions, findings: &Findings) {
        for id in &questions.events {
            if !self.judge_outsider(*id, findings) {
                break;
            }
        }
        for (part, since_ms) in &questions.holds {
            findings.get(part).into_iter().for_each(|finding| self.note_rereading(part, *since_ms, finding));
        }
        for asked in &questions.watches {
            let part = &asked.part;
            if self.dossier.watches.by_part.get(part).is_none_or(|watch| watch.version != asked.version) {
                continue;
            }
            match findings.get(part) {
                Some(finding) => {
                    self.watch(part).hollows = finding.hollows.clone();
                    let is_open = self.judge(asked, finding);
                    self.look_again(asked, is_open, true);
                }
                None if self.dossier.topics.contains_key(&part.0) => self.look_again(asked, true, false),
                None => drop(self.dossier.watches.by_part.remove(part)),
            }
        }
        self.plan_audit();
    }

    fn look_again(&mut self, asked: &Asked, is_open: bool, was_heard: bool) {
        let (part, now_ms) = (&asked.part, self.now.steady_ms);
        self.dossier.watches.outdate(part);
        let (has_moved, is_recovering) =
            (self.committed(part) != asked.commit, self.dossier.ledger.awaits_recovery(part));
        let is_marked = self.dossier.marks.contains_key(part);
        let watch = self.watch(part);
        watch.due_ms = None;
        let waited_ms = now_ms.saturating_sub(watch.alerted_ms);
        let patience_ms = if asked.is_running { 10 * PATIENCE_MS } else { PATIENCE_MS };
        let is_behind = watch.verified < asked.commit;
        if has_moved && (is_recovering || is_marked) {
            self.look_at(part, now_ms + SOON_MS);
        } else if is_open && (waited_ms < patience_ms || is_behind && !was_heard) {
            self.look_at(part, now_ms + (waited_ms / 4).clamp(SOON_MS, LATER_MS));
        } else if has_moved {
            self.look_later(part);
        } else if watch.moves.is_empty() && !is_behind {
            self.dossier.watches.by_part.remove(part);
        }
    }

    fn plan_audit(&mut self) {
        let dossier = &mut *self.dossier;
        let watches = dossier.watches.by_part.values().filter_map(|watch| watch.due_ms);
        let events = dossier.outsiders.unjudged.values().map(|run| run.due_ms);
        let holding = dossier.helm.holdings().find(|(_, holding)| !holding.is_borne_out());
        dossier.audit_at_ms =
            watches.chain(events).chain(holding.map(|_| self.now.steady_ms + SOON_MS)).min();
    }

    /// A member has just started with no commit, and the verdict on that is about to come.
    pub(crate) fn is_verdict_near(&self) -> bool {
        let is_fresh = |at_ms: i64| {
            (0..3 * super::judge::NAMESAKE_GRACE_MS as i64).contains(&(self.now.wall_ms - at_ms))
        };
        let mut starts = self.dossier.marks.values().filter_map(|mark| mark.start.as_ref());
        starts.any(|start| matches!(start.doubt, Doubt::Again { .. }) && is_fresh(start.at_ms))
    }
}
