//! Moving, pausing and resuming a group. Each of these calls goes to the group's coordinator, may be sent
//! twice, and returns at once: [`GetStatus`] tells how far it has got.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::history::{Actor, Event};
use super::{Call, calls};
use crate::Offset;

calls! {
    StartReplay -> Status,
    CancelReplay -> Status,
    Evict -> Status,
    Pause -> Status,
    Resume -> Status,
    GetStatus -> Status,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StartReplay {
    pub group: String,
    /// Who the caller says it is, for the history.
    pub user: String,
    /// Chosen at random by the caller. A replay with a known token is not started again.
    pub token: Uuid,
    /// The target as the user gave it, for the history.
    pub how: String,
    pub targets: Vec<Target>,
    /// Creates the group if there is none.
    pub create: bool,
    /// Goes ahead although a consumer that assigns partitions by hand is running.
    pub force: bool,
    /// Each target is just past one bad record. A partition that is past it already stays where it is.
    pub steps_over: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub topic: String,
    pub partition: i32,
    /// `None` deletes the commit. An offset before the log's start becomes that start.
    pub to: Option<Offset>,
    /// The partition is paused once its commit is here or later.
    #[serde(default)]
    pub until: Option<Offset>,
}

/// Refused once the offsets are written.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CancelReplay {
    pub group: String,
    pub user: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Evict {
    pub group: String,
    pub user: String,
    /// A member id or an instance id.
    pub member: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Pause {
    pub group: String,
    pub user: String,
    /// None means all, also those that the group subscribes to later.
    pub topics: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Resume {
    pub group: String,
    pub user: String,
    /// None means all.
    pub topics: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GetStatus {
    pub group: String,
    /// The replay whose [`Status::outcome`] is wanted.
    pub token: Option<Uuid>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub stage: Stage,
    pub members: usize,
    /// The members without which the stage cannot end.
    pub waiting_for: Vec<Member>,
    /// The replay whose offsets are not written yet.
    pub replay: Option<Underway>,
    /// How the replay that was asked about ended: written or cancelled.
    pub outcome: Option<Event>,
    pub paused: Paused,
    pub stops: Vec<Stop>,
    /// The topics that members subscribe to.
    pub subscribed: BTreeSet<String>,
    /// Why partitions cannot be taken from the present members.
    pub obstacle: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Every member has what it should.
    #[default]
    Settled,
    /// Members are letting go of partitions. A pause takes effect, and a replay is written, when this ends.
    Draining,
    /// Members are collecting their new assignments.
    HandingBack,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    /// When the coordinator will go on without it.
    pub dropped_in_ms: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Underway {
    pub token: Uuid,
    pub how: String,
    pub by: Actor,
    pub started_ms: i64,
}

/// Where a replay with an end pauses one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stop {
    pub topic: String,
    pub partition: i32,
    pub until: Offset,
    /// What lies past `until` is the overrun.
    pub committed: Option<Offset>,
    pub reached: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Paused {
    /// Every topic that is not in `except`.
    pub all: bool,
    pub except: BTreeSet<String>,
    pub topics: BTreeSet<String>,
    /// Those that have reached their [`Stop`].
    pub partitions: BTreeSet<(String, i32)>,
}

impl Paused {
    pub fn is_nothing(&self) -> bool {
        !self.all && self.topics.is_empty() && self.partitions.is_empty()
    }

    pub fn covers(&self, topic: &str, partition: i32) -> bool {
        self.all && !self.except.contains(topic)
            || self.topics.contains(topic)
            || !self.partitions.is_empty() && self.partitions.contains(&(topic.to_owned(), partition))
    }
}
