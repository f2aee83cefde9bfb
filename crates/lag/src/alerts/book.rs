//! Rules and incidents as they are stored: JSON under a key.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Receiver, Rule};
use crate::Time;

const RULE: &str = "alert/rule/";
const INCIDENT: &str = "alert/incident/";

pub type Notes = BTreeMap<String, String>;

/// One spell in which a rule fired for a group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incident {
    pub id: String,
    pub alert: String,
    pub group: Arc<str>,
    /// As it was when the rule fired.
    pub reason: String,
    pub since: Time,
    /// When it resolved, and why.
    pub end: Option<(Time, String)>,
    /// The rule's, which may have been removed since.
    pub receiver: Option<Receiver>,
    /// Whether the receiver has accepted the notice that it fired.
    pub announced: bool,
}

/// To be made only if the key still holds `expected`. `None` is no value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub key: String,
    pub expected: Option<String>,
    pub value: Option<String>,
}

impl Change {
    /// For notes that are kept in memory.
    pub fn apply(self, notes: &mut Notes) {
        if notes.get(&self.key) == self.expected.as_ref() {
            match self.value {
                Some(value) => notes.insert(self.key, value),
                None => notes.remove(&self.key),
            };
        }
    }
}

/// What stored notes say of alerts. Those that cannot be read, as from a later version, are left alone.
#[derive(Debug, Default)]
pub struct Book {
    pub rules: Vec<Rule>,
    /// In the order of their ids.
    pub incidents: Vec<Incident>,
    notes: Arc<Notes>,
}

fn read<T: DeserializeOwned>(notes: &Notes, prefix: &str) -> Vec<T> {
    let own = notes.range(prefix.to_owned()..).take_while(|(key, _)| key.starts_with(prefix));
    own.filter_map(|(_, value)| serde_json::from_str(value).ok()).collect()
}

impl Book {
    pub fn read(notes: Arc<Notes>) -> Self {
        Self { rules: read(&notes, RULE), incidents: read(&notes, INCIDENT), notes }
    }

    pub fn rule(&self, name: &str) -> Option<&Rule> {
        self.rules.iter().find(|rule| rule.name == name)
    }

    pub fn incident(&self, id: &str) -> Option<&Incident> {
        let place = self.incidents.binary_search_by(|incident| incident.id.as_str().cmp(id));
        place.ok().map(|place| &self.incidents[place])
    }

    pub fn set_rule(&self, name: &str, rule: Option<&Rule>) -> Change {
        self.change(format!("{RULE}{name}"), rule)
    }

    pub fn set_incident(&self, id: &str, incident: Option<&Incident>) -> Change {
        self.change(format!("{INCIDENT}{id}"), incident)
    }

    /// What follows once the receiver has accepted the notice that an incident fired, or else that it resolved.
    pub fn after_delivery(&self, id: &str, resolved: bool) -> Option<Change> {
        let incident = self.incident(id)?;
        let announced = Incident { announced: true, ..incident.clone() };
        (resolved || !incident.announced).then(|| self.set_incident(id, (!resolved).then_some(&announced)))
    }

    fn change(&self, key: String, value: Option<&impl Serialize>) -> Change {
        let value = value.map(|value| serde_json::to_string(value).expect("plain data serialises"));
        Change { expected: self.notes.get(&key).cloned(), key, value }
    }
}
