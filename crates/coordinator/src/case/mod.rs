//! The rules that need both a group and its dossier: one file for each.

mod audit;
mod chronicle;
mod commits;
mod damage;
mod debut;
mod guards;
mod judge;
mod outsiders;
mod replay;
mod retention;
mod skips;
mod staging;
mod starts;
mod steer;

use std::sync::Arc;

pub(crate) use audit::Questions;
pub use replay::ReplayRequest;
pub use retention::{Hold, Trim};
pub use starts::{Bounds, Starting};
use tidelog_wire::Offset;

use crate::dossier::watch::Mark;
use crate::dossier::{Dossier, Note};
use crate::membership::{Membership, Step};
use crate::{Committed, Effects, GroupState, KnownTopic, Limits, Now, Offsets, OwnRecord, Part, Record};

#[derive(Debug)]
pub(crate) struct Group {
    pub membership: Membership,
    pub offsets: Offsets,
    /// No later than the next deadline. Heartbeats only put that off, so they leave this alone.
    pub wake_at_ms: Option<u64>,
    /// What the shard has counted for it as a consumer group.
    pub counted_bytes: usize,
    /// What it counts for in the node's room.
    pub weight: usize,
    /// When a member last joined it while it was empty, if this coordinator saw that.
    pub occupied_ms: Option<i64>,
}

impl Group {
    pub fn new(id: Arc<str>) -> Self {
        Self {
            membership: Membership::new(id),
            occupied_ms: None,
            offsets: Offsets::default(),
            wake_at_ms: None,
            counted_bytes: 0,
            weight: 0,
        }
    }

    /// Whether it outlasts the end of its membership, as it does when it changes protocol.
    pub fn has_commits(&self) -> bool {
        !self.offsets.is_empty()
    }
}

/// One step on one group. A group that has been deleted is an empty one here.
pub(crate) struct Case<'a> {
    pub group: &'a mut Group,
    pub dossier: &'a mut Dossier,
    pub now: Now,
    pub limits: &'a Limits,
    pub effects: &'a mut Effects,
}

impl Case<'_> {
    pub fn id(&self) -> &Arc<str> {
        self.group.membership.id()
    }

    /// Runs a rule of the group's protocol, and then whatever a replay or pause has been waiting for.
    pub fn on_members<T>(&mut self, rule: impl FnOnce(&mut Membership, &mut Step<'_>) -> T) -> T {
        let result = self.on_members_alone(rule);
        self.steer();
        result
    }

    fn on_members_alone<T>(&mut self, rule: impl FnOnce(&mut Membership, &mut Step<'_>) -> T) -> T {
        let (now, limits, helm) = (self.now, self.limits, &self.dossier.helm);
        let was_empty = self.group.membership.state() == GroupState::Empty;
        let result = rule(&mut self.group.membership, &mut Step { now, limits, helm, effects: self.effects });
        if was_empty && self.group.membership.state() != GroupState::Empty {
            self.group.occupied_ms = Some(now.wall_ms);
        }
        result
    }

    pub fn note(&mut self, note: Note) {
        self.dossier.apply(&note);
        self.effects.records.push(Record::Note { group: self.id().clone(), note: OwnRecord(Box::new(note)) });
    }

    pub fn note_all(&mut self, notes: Vec<Note>) {
        notes.into_iter().for_each(|note| self.note(note));
    }

    fn store(&mut self, (topic, partition): Part, value: Option<Committed>) {
        self.group.offsets.apply(&topic, partition, value.as_ref());
        self.effects.records.push(Record::Offset { group: self.id().clone(), topic, partition, value });
    }

    fn set_mark(&mut self, part: &Part, mark: Option<Mark>) {
        if self.dossier.marks.get(part) != mark.as_ref() {
            self.note(Note::Mark(part.clone(), mark));
        }
    }

    fn meet_topic(&mut self, name: &Arc<str>, topic: KnownTopic) {
        if self.dossier.topics.get(name).is_none_or(|known| known.id != topic.id) {
            self.note(Note::Topic(name.clone(), Some(topic)));
        }
    }

    /// A negative commit counts as none, as it does for clients.
    fn committed(&self, part: &Part) -> Option<Offset> {
        self.group.offsets.position(part)
    }
}
