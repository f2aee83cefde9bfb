//! The ledger of what groups have passed without reading it.

use serde::{Deserialize, Serialize};

use super::{Call, calls};
use crate::Offset;

calls! {
    GetSkips -> Vec<Skip>,
    DismissSkip -> (),
}

/// Any broker answers it, for one group or for all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GetSkips {
    pub group: Option<String>,
}

/// Takes an entry out of the ledger. It goes to the group's coordinator.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DismissSkip {
    pub group: String,
    pub id: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skip {
    pub group: String,
    /// Counts within the group.
    pub id: u64,
    pub topic: String,
    pub partition: i32,
    pub first: Offset,
    pub last: Offset,
    pub cause: Cause,
    /// False if the group may have read them after all.
    pub certain: bool,
    /// When the range was first entered, and when it last grew.
    pub at_ms: i64,
    pub grown_ms: i64,
    /// The first of them that still exists and is still unread, if any does.
    pub recover_from: Option<Offset>,
    /// The group has since read them all.
    pub recovered: bool,
    /// The cap of the retention hold that gave way.
    pub hold_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    NoCommit,
    Retention,
    AddedPartition,
    ExpiredCommit,
    Reset,
    /// An operator cut damaged records out of the log.
    Damage,
}

impl Cause {
    pub const ALL: [Self; 6] = [
        Self::NoCommit,
        Self::Retention,
        Self::AddedPartition,
        Self::ExpiredCommit,
        Self::Reset,
        Self::Damage,
    ];

    /// As JSON spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::NoCommit => "no_commit",
            Self::Retention => "retention",
            Self::AddedPartition => "added_partition",
            Self::ExpiredCommit => "expired_commit",
            Self::Reset => "reset",
            Self::Damage => "damage",
        }
    }
}
