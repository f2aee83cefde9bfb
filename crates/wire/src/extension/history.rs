//! Where a group stood, and what moved it. These calls go to the group's coordinator.
//!
//! [`Event`] is also a stored format.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Call, calls};
use crate::Offset;

calls! {
    GetHistory -> History,
    GetPositions -> Checkpoint,
}

/// It is answered for a deleted group too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetHistory {
    pub group: String,
}

/// Where the group stood at a time, or else earlier. Refused for a time before its history.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetPositions {
    pub group: String,
    pub as_of_ms: i64,
}

/// Both lists begin with the oldest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub events: Vec<Event>,
    /// The last one is the present.
    pub checkpoints: Vec<Checkpoint>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// When the group got there.
    pub at_ms: i64,
    /// A partition's commit, or before its first where the group started. Others are left out.
    pub positions: Vec<Position>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub topic: String,
    pub partition: i32,
    pub offset: Offset,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// Counts within the group.
    pub id: u64,
    pub at_ms: i64,
    pub kind: EventKind,
    /// `None` for what the broker did by itself.
    pub by: Option<Actor>,
    /// A replay's target as it was given, the topics of a pause, the member that was evicted.
    pub detail: String,
    /// Of a replay.
    pub token: Option<Uuid>,
    pub moves: Vec<Move>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    Replay,
    /// Offsets that a tool committed.
    Reset,
    OffsetsDeleted,
    GroupDeleted,
    Expired,
    Cancelled,
    Paused,
    Resumed,
    Evicted,
    /// Commits that were answered but not applied, lest they undo a replay. A move's `to` is the last one.
    SetAside,
}

impl EventKind {
    /// Whether moving each partition back to its `from` undoes it.
    pub fn can_be_undone(self) -> bool {
        matches!(self, Self::Replay | Self::Reset | Self::OffsetsDeleted | Self::GroupDeleted | Self::Expired)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actor {
    /// As the caller gave it. Empty for Kafka's own requests.
    pub user: String,
    pub client_id: String,
    pub host: String,
    /// Who had logged in, or shown a certificate.
    pub principal: Option<String>,
}

/// Who, where from, and as which principal.
impl std::fmt::Display for Actor {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let name = if self.user.is_empty() { &self.client_id } else { &self.user };
        let host = self.host.trim_start_matches('/');
        match &self.principal {
            Some(principal) => write!(formatter, "{principal} ({name}@{host})"),
            None => write!(formatter, "{name}@{host}"),
        }
    }
}

/// `None` is no commit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub topic: String,
    pub partition: i32,
    pub from: Option<Offset>,
    pub to: Option<Offset>,
}
