//! Commits from outside the group. A tool's reset and the progress of a consumer that assigns partitions by
//! hand look the same, so each is stored as a reset, and struck out if its client was served what it passed.

use std::sync::Arc;

use tidelog_wire::extension::history::{Actor, Event, EventKind, Move};

use super::Case;
use super::chronicle::{move_of, part_of};
use crate::dossier::Note;
use crate::dossier::history::Entry;
use crate::dossier::outsiders::{Consumer, Unjudged};
use crate::evidence::{Client, Finding, Run, Trace, gaps};
use crate::{Committed, Findings, Origin, Part};

const JUDGE_AFTER_MS: u64 = 300;
/// A connection that goes on resetting is judged this seldom, and its resets become one event.
const REPEATS_EVERY_MS: u64 = 10_000;
/// Resets on one connection that come closer than this are one event.
const SAME_RESET_WITHIN_MS: u64 = 1000;
const MAX_UNJUDGED: usize = 256;
/// No consumer is taken to commit what it fetched longer ago than this.
const LONGEST_PROCESSING_MS: u64 = 600_000;
/// A consumer that has not committed for this long is not taken to be running.
const RUNNING_FOR_MS: u64 = 120_000;

impl Origin<'_> {
    pub fn actor(&self, user: &str) -> Actor {
        let short = |text: &str| text[..text.floor_char_boundary(256)].to_owned();
        let principal = self.connection.principal().map(str::to_owned);
        Actor {
            user: short(user),
            client_id: self.client_id.to_owned(),
            host: self.host.to_owned(),
            principal,
        }
    }
}

fn client_of(event: &Event) -> Option<Client> {
    event.by.as_ref().map(|by| Client::new(&by.client_id, &by.host))
}

impl Case<'_> {
    pub(super) fn accept_from_outside(
        &mut self,
        offsets: Vec<(Arc<str>, i32, Committed)>,
        origin: Origin<'_>,
    ) {
        let commits = offsets.into_iter().map(|(topic, index, committed)| ((topic, index), committed));
        let (now_ms, outsiders) = (self.now.steady_ms, &mut self.dossier.outsiders);
        let consumer = outsiders.consumers.iter_mut().find(|it| it.connection.is_of(origin.connection));
        let is_known = consumer.is_some();
        let (is_trusted, event) = consumer.map_or((false, None), |consumer| {
            consumer.committed_ms = now_ms;
            (consumer.is_trusted, consumer.event.take())
        });
        let is_flooded = outsiders.unjudged.len() >= MAX_UNJUDGED || !self.limits.audits;
        let (plain, doubtful): (Vec<_>, Vec<_>) = commits.partition(|(part, new)| {
            let before = self.committed(part);
            is_flooded
                || new.offset.0 < 0
                || before == Some(new.offset)
                || is_trusted && before < Some(new.offset)
        });
        self.note_all(event.map(|id| Note::Event(id, None)).into_iter().collect());
        // A consumer that has caught up commits the same again and again.
        if !is_known && doubtful.is_empty() && !plain.is_empty() && !is_flooded {
            self.meet_consumer(origin.connection.trace(), origin.actor(""), false, None);
        }
        self.accept(plain.into_iter(), Some(origin.client()));
        if !doubtful.is_empty() {
            self.store_unjudged(doubtful, origin);
        }
    }

    fn meet_consumer(&mut self, connection: Trace, who: Actor, is_trusted: bool, event: Option<u64>) {
        let consumers = &mut self.dossier.outsiders.consumers;
        consumers.retain(|it| it.connection.is_open() && !it.connection.is_same(&connection));
        consumers.push(Consumer { connection, who, committed_ms: self.now.steady_ms, is_trusted, event });
    }

    fn store_unjudged(&mut self, commits: Vec<(Part, Committed)>, origin: Origin<'_>) {
        let (now_ms, outsiders) = (self.now.steady_ms, &self.dossier.outsiders);
        let mut runs = outsiders.unjudged.iter();
        let open =
            runs.find(|(_, it)| !it.is_closed && it.connection.is_of(origin.connection)).map(|(id, _)| *id);
        let goes_on = outsiders.last_reset.as_ref().is_some_and(|(connection, _, at_ms)| {
            connection.is_of(origin.connection) && now_ms < at_ms + SAME_RESET_WITHIN_MS
        });
        self.before_moving(open.is_none());
        let id = open.unwrap_or(self.dossier.history.next_event());
        let mut run = self.dossier.outsiders.unjudged.remove(&id).unwrap_or_else(|| Unjudged {
            connection: origin.connection.trace(),
            due_ms: now_ms + if goes_on { REPEATS_EVERY_MS } else { JUDGE_AFTER_MS },
            is_repeat: goes_on,
            ..Unjudged::default()
        });
        let mut moves = Vec::new();
        for (part, committed) in commits {
            self.dossier.helm.has_new_stops |= self.reaches_stop(&part, committed.offset);
            if run.latest.insert(part.clone(), committed.offset).is_none() {
                self.watch(&part);
                self.dossier.watches.outdate(&part);
                moves.push(move_of(&part, self.committed(&part), Some(committed.offset)));
            }
            self.store(part, Some(committed));
        }
        if !moves.is_empty() {
            let mut entry = self.dossier.history.events.get(&id).cloned().unwrap_or_else(|| {
                let event = self.event(EventKind::Reset, Some(origin.actor("")), "");
                Entry { event, unjudged: true, starts: Default::default() }
            });
            let firsts = moves.iter().filter(|step| step.from.is_none()).map(part_of);
            entry.starts.extend(
                firsts.filter_map(|part| Some((part.clone(), self.dossier.marks.get(&part)?.earliest()?))),
            );
            entry.event.moves.extend(moves);
            self.note(Note::Event(id, Some(entry)));
        }
        self.dossier.audit_by(run.due_ms);
        self.dossier.outsiders.unjudged.insert(id, run);
    }

    /// After a load.
    pub(crate) fn reopen_unjudged(&mut self) {
        let unjudged = self.dossier.history.events.values().filter(|entry| entry.unjudged);
        for event in unjudged.map(|entry| entry.event.clone()).collect::<Vec<_>>() {
            let mut run = Unjudged { is_closed: true, ..Unjudged::default() };
            for step in &event.moves {
                let part = part_of(step);
                let marked = self.dossier.marks.get(&part).and_then(|mark| mark.from);
                self.dossier.watches.open(&part, || marked.or(step.from));
                run.latest.extend(step.to.map(|to| (part, to)));
            }
            self.dossier.outsiders.unjudged.insert(event.id, run);
            self.dossier.audit_by(self.now.steady_ms);
        }
    }

    pub(super) fn client_of_event(&self, id: u64) -> Option<Client> {
        client_of(&self.dossier.history.events.get(&id)?.event)
    }

    /// Says whether the evidence was enough. Of a topic that is gone, none is needed.
    pub(super) fn judge_outsider(&mut self, id: u64, findings: &Findings) -> bool {
        let Some(run) = self.dossier.outsiders.unjudged.get(&id) else { return true };
        let is_live = |part: &&Part| self.dossier.topics.contains_key(&part.0);
        if !run.latest.keys().filter(is_live).all(|part| findings.contains_key(part)) {
            return false;
        }
        let run = self.dossier.outsiders.unjudged.remove(&id).expect("it was just seen");
        let Some(mut event) = self.dossier.history.events.get(&id).map(|entry| entry.event.clone()) else {
            return true;
        };
        event.moves.iter_mut().for_each(|step| step.to = run.latest.get(&part_of(step)).copied());
        let client = Vec::from_iter(client_of(&event));

        // What a namesake was served as a member says nothing about this one.
        let empty_for_ms =
            self.group.membership.emptied_ms().map(|at_ms| self.now.wall_ms.saturating_sub(at_ms));
        let is_since = |run: &&Run| empty_for_ms.is_none_or(|ms| (run.touched_ago_ms as i64) < ms);
        let served = |finding: &Finding| {
            finding.runs_named(&client).filter(is_since).map(|run| run.served.clone()).collect::<Vec<_>>()
        };
        let seen = event.moves.iter().filter_map(|step| Some((step, findings.get(&part_of(step))?)));
        let seen: Vec<_> = seen.filter(|(step, _)| is_live(&&part_of(step))).collect();
        let is_consumer = seen.iter().any(|(_, finding)| !served(finding).is_empty());

        // A namesake may have been served as much, but seldom from just where the group stood.
        let is_proven = seen.iter().any(|(step, finding)| {
            let from = step.from.map(|from| from.max(finding.log.start));
            finding
                .runs_of(&client)
                .filter(is_since)
                .any(|run| from.is_none_or(|from| from == run.served.start))
        });

        let mut is_reset = !is_consumer;
        for (step, finding) in seen {
            let (part, from, to) = (part_of(step), step.from, step.to.unwrap_or_default());
            let passed = from.unwrap_or(to)..to.min(finding.log.end);
            let certain = finding.is_complete(passed.start, Some(LONGEST_PROCESSING_MS));
            if !is_consumer || Some(to) < from {
                is_reset = true;
                // Retention may have passed the new offset only since.
                let since = self.dossier.marks.get(&part).and_then(|mark| mark.overtaken);
                let since = since.filter(|it| it.at_ms >= event.at_ms && to < it.to);
                let start = if since.is_some() { finding.log.start.min(to) } else { finding.log.start };
                self.watch(&part).hollows = finding.hollows.clone();
                self.account_for_move(&part, from, step.to, event.at_ms, &(start..finding.log.end), certain);
                since.into_iter().for_each(|overtaken| self.overtake(&part, overtaken));
            } else {
                let still_there = passed.start.max(finding.log.start)..passed.end;
                let was_overtaken = self.dossier.marks.get(&part).is_some_and(|it| it.overtaken.is_some());
                is_reset |=
                    certain && !was_overtaken && !gaps(still_there, served(finding).into_iter()).is_empty();
                let watch = self.watch(&part);
                watch.verified.get_or_insert(to);
                client.iter().for_each(|client| watch.add_reader(*client));
                self.look_soon(&part);
            }
        }
        if is_consumer {
            let provisional = (!is_reset && !is_proven).then_some(id);
            self.meet_consumer(
                run.connection.clone(),
                event.by.clone().unwrap_or_default(),
                true,
                provisional,
            );
        }
        match is_reset || !is_proven {
            true => self.confirm_reset(event, run),
            false => self.note(Note::Event(id, None)),
        }
        true
    }

    fn confirm_reset(&mut self, mut event: Event, run: Unjudged) {
        let last = self.dossier.outsiders.last_reset.take();
        let last = last.filter(|(connection, ..)| run.is_repeat && connection.is_same(&run.connection));
        if let Some(earlier) = last.and_then(|(_, id, _)| self.dossier.history.events.get(&id)) {
            let moves = earlier.event.moves.iter().map(|step| (part_of(step), step.clone()));
            let mut moves: std::collections::BTreeMap<_, Move> = moves.collect();
            for step in std::mem::take(&mut event.moves) {
                moves.entry(part_of(&step)).and_modify(|first| first.to = step.to).or_insert(step);
            }
            let repeat = event.id;
            event = Event { moves: moves.into_values().collect(), ..earlier.event.clone() };
            self.note(Note::Event(repeat, None));
        }
        self.dossier.outsiders.last_reset = Some((run.connection, event.id, self.now.steady_ms));
        self.log(event);
    }

    /// A consumer that assigns partitions by hand, and would overwrite a replay.
    pub(super) fn running_outsider(&self) -> Option<&Actor> {
        let is_running =
            |it: &&Consumer| it.connection.is_open() && self.now.steady_ms < it.committed_ms + RUNNING_FOR_MS;
        self.dossier.outsiders.consumers.iter().find(is_running).map(|consumer| &consumer.who)
    }
}
