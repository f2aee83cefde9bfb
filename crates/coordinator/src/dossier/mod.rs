//! What is kept about a group beyond what Kafka keeps. It outlives the group.

pub mod helm;
pub mod history;
pub mod ledger;
mod note;
pub mod outsiders;
pub mod watch;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use note::Note;

use crate::{KnownTopic, Part};

#[derive(Debug, Default)]
pub struct Dossier {
    /// Each topic as it was when the group first read it.
    pub topics: BTreeMap<Arc<str>, KnownTopic>,
    pub helm: helm::Helm,
    pub history: history::History,
    pub ledger: ledger::Ledger,
    pub marks: BTreeMap<Part, watch::Mark>,
    pub debuts: BTreeMap<Part, watch::Debut>,
    pub watches: watch::Watches,
    pub outsiders: outsiders::Outsiders,
    /// No later than anything in here wants evidence.
    pub audit_at_ms: Option<u64>,
}

fn put<K: Ord + Clone, V: Clone>(map: &mut BTreeMap<K, V>, key: &K, value: &Option<V>) {
    match value {
        Some(value) => map.insert(key.clone(), value.clone()),
        None => map.remove(key),
    };
}

impl Dossier {
    pub fn apply(&mut self, note: &Note) {
        match note {
            Note::Steering(steering) => self.helm.steering = steering.as_deref().cloned().unwrap_or_default(),
            Note::Topic(name, topic) => put(&mut self.topics, name, topic),
            Note::Mark(part, mark) => put(&mut self.marks, part, mark),
            Note::Debut(part, debut) => put(&mut self.debuts, part, debut),
            Note::Event(id, entry) => self.history.apply_event(*id, entry),
            Note::Checkpoint(at_ms, positions) => put(&mut self.history.checkpoints, at_ms, positions),
            Note::Skip(part, id, entry) => self.ledger.apply(part, *id, entry),
        }
    }

    /// The tombstones of all that is stored.
    pub fn erasure(&self) -> Vec<Note> {
        let steering = (self.helm.steering != helm::Steering::default()).then_some(Note::Steering(None));
        (steering.into_iter())
            .chain(self.topics.keys().map(|name| Note::Topic(name.clone(), None)))
            .chain(self.marks.keys().map(|part| Note::Mark(part.clone(), None)))
            .chain(self.debuts.keys().map(|part| Note::Debut(part.clone(), None)))
            .chain(self.history.events.keys().map(|id| Note::Event(*id, None)))
            .chain(self.history.checkpoints.keys().map(|at_ms| Note::Checkpoint(*at_ms, None)))
            .chain(self.ledger.all().map(|(part, id, _)| Note::Skip(part.clone(), id, None)))
            .collect()
    }

    pub fn is_blank(&self) -> bool {
        self.topics.is_empty()
            && self.history.events.is_empty()
            && self.history.checkpoints.is_empty()
            && self.ledger.all().next().is_none()
            && self.marks.is_empty()
            && self.debuts.is_empty()
            && self.helm.steering == helm::Steering::default()
    }

    pub fn audit_by(&mut self, due_ms: u64) {
        self.audit_at_ms = Some(self.audit_at_ms.map_or(due_ms, |at_ms| at_ms.min(due_ms)));
    }
}
