//! Decides when rules fire and resolve.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::{Book, Change, Incident, Rule};
use crate::{GroupReport, Time, Window};

/// An alert that fires again within this many windows of resolving must then be clear for longer.
const RELAPSE_WINDOWS: i64 = 10;
/// A receiver that has been dead for this long is not told of an incident that is over.
const GIVE_UP_MS: i64 = 86_400_000;
const MAX_UNTOLD: usize = 1000;

/// A rule's name and a group's.
type Key = (String, Arc<str>);

/// All that it remembers only delays a change, so a successor can start without it.
#[derive(Debug)]
pub struct Evaluator {
    window: Window,
    /// Since when each condition has held that has no incident yet.
    pending_ms: HashMap<Key, i64>,
    /// Since when each incident's condition has not held.
    clear_ms: HashMap<String, i64>,
    resolved_ms: HashMap<Key, i64>,
    /// When a survey was last known to be whole.
    whole_ms: Option<i64>,
}

impl Evaluator {
    pub fn new(window: Window) -> Self {
        Self {
            window,
            pending_ms: HashMap::new(),
            clear_ms: HashMap::new(),
            resolved_ms: HashMap::new(),
            whole_ms: None,
        }
    }

    /// `reports` are in the order of their names. They are all the groups that exist of those that pass
    /// `is_ours`. A change that is not stored is proposed again.
    pub fn evaluate(
        &mut self,
        now_ms: i64,
        (rules, book): (&[Rule], &Book),
        reports: &[Arc<GroupReport>],
        is_ours: impl Fn(&str) -> bool,
    ) -> Vec<Change> {
        let (over, open): (Vec<_>, Vec<_>) =
            book.incidents.iter().filter(|it| is_ours(&it.group)).partition(|it| it.end.is_some());
        // A survey that failed says nothing about the groups that it did not see.
        let unseen: Vec<_> = self
            .pending_ms
            .iter()
            .filter(|(key, _)| !is_ours(&key.1))
            .map(|(key, at)| (key.clone(), *at))
            .collect();
        let mut changes = self.fire(now_ms, (rules, book), reports, &open);
        if reports.iter().any(|report| is_ours(&report.group)) || self.whole_ms.is_none() {
            self.whole_ms = Some(now_ms);
        } else if self.whole_ms > Some(now_ms - self.window.ms) {
            unseen.into_iter().for_each(|(key, since_ms)| _ = self.pending_ms.entry(key).or_insert(since_ms));
        }

        let clear_before = std::mem::take(&mut self.clear_ms);
        for incident in open {
            let rule =
                rules.iter().find(|rule| rule.name == incident.alert && rule.receiver == incident.receiver);
            let place = reports.binary_search_by(|report| report.group.cmp(&incident.group));
            let why = match (rule, place.map(|place| &reports[place])) {
                (None, _) => "the rule was removed".to_owned(),
                (Some(rule), report) => {
                    // One survey can miss a group whose coordinator is moving.
                    let report = report.ok();
                    if report.is_some_and(|it| rule.condition.holds(now_ms, it, self.window) != Some(false)) {
                        continue;
                    }
                    let clear_ms = clear_before.get(&incident.id).copied().unwrap_or(now_ms).min(now_ms);
                    self.clear_ms.insert(incident.id.clone(), clear_ms);
                    if now_ms - clear_ms < self.calm_ms(incident) {
                        continue;
                    }
                    report.map_or("the group no longer exists", |report| &report.reason).to_owned()
                }
            };
            self.resolved_ms.insert((incident.alert.clone(), incident.group.clone()), now_ms);
            let ended = Incident { end: Some((Time(now_ms), why)), ..incident.clone() };
            changes.push(book.set_incident(&incident.id, Some(&ended)));
        }
        self.resolved_ms.retain(|key, at_ms| {
            now_ms - *at_ms < RELAPSE_WINDOWS * self.window.ms
                || book.incidents.iter().any(|it| (&it.alert, &it.group) == (&key.0, &key.1))
        });

        let mut over: Vec<_> =
            over.into_iter().filter_map(|it| Some((now_ms - it.end.as_ref()?.0.0, it))).collect();
        over.sort_by_key(|(ago_ms, _)| *ago_ms);
        for (place, (ago_ms, incident)) in over.into_iter().enumerate() {
            if incident.receiver.is_none() || ago_ms > GIVE_UP_MS || place >= MAX_UNTOLD {
                changes.push(book.set_incident(&incident.id, None));
            }
        }
        changes
    }

    fn fire(
        &mut self,
        now_ms: i64,
        (rules, book): (&[Rule], &Book),
        reports: &[Arc<GroupReport>],
        open: &[&Incident],
    ) -> Vec<Change> {
        let open: HashSet<_> = open.iter().map(|incident| (&*incident.alert, &*incident.group)).collect();
        let (pending_before, mut changes) = (std::mem::take(&mut self.pending_ms), Vec::new());
        for rule in rules {
            let matches = rule.matcher();
            for report in reports.iter().filter(|report| matches(&report.group)) {
                let holds = rule.condition.holds(now_ms, report, self.window);
                if holds == Some(false) || open.contains(&(&*rule.name, &*report.group)) {
                    continue;
                }
                let key = (rule.name.clone(), report.group.clone());
                let Some(since_ms) = pending_before.get(&key).copied().or(holds.map(|_| now_ms)) else {
                    continue;
                };
                if holds.is_some() && now_ms - since_ms >= rule.for_seconds as i64 * 1000 {
                    // The id follows from the start, so proposing it twice makes one incident.
                    let mut id = DefaultHasher::new();
                    (&key, since_ms).hash(&mut id);
                    let incident = Incident {
                        id: format!("{:016x}", id.finish()),
                        alert: rule.name.clone(),
                        group: report.group.clone(),
                        reason: rule.condition.reason(now_ms, report),
                        since: Time(now_ms),
                        end: None,
                        receiver: rule.receiver.clone(),
                        announced: false,
                    };
                    changes.push(book.set_incident(&incident.id, Some(&incident)));
                }
                self.pending_ms.insert(key, since_ms.min(now_ms));
            }
        }
        changes
    }

    /// How long the condition must be clear before the incident resolves.
    fn calm_ms(&self, incident: &Incident) -> i64 {
        let resolved_ms = self.resolved_ms.get(&(incident.alert.clone(), incident.group.clone()));
        let is_relapse = resolved_ms.is_some_and(|at_ms| *at_ms <= incident.since.0);
        if is_relapse { 5 * self.window.ms } else { self.window.ms / 2 }
    }
}
