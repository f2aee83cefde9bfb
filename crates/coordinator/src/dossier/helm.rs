//! The state of replays and pauses.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidelog_wire::Offset;
use tidelog_wire::extension::history::Move;
use tidelog_wire::extension::steering::{Paused, Stage, Underway};

use super::watch::Overtaken;
use crate::evidence::{Client, Hollows};
use crate::{Committed, KnownTopic, Part};

/// The part that is stored, so that a new coordinator takes it up where the old one left it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Steering {
    pub stage: Stage,
    pub paused: Paused,
    pub replay: Option<Replay>,
    /// A partition is paused once its commit is here.
    pub stops: BTreeMap<Part, End>,
    /// Retention spares a partition until its commit is here.
    pub rereads: BTreeMap<Part, Offset>,
    pub guards: BTreeMap<Part, Guard>,
    /// Who was a member when the last replay began.
    pub former: Vec<Client>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replay {
    pub about: Underway,
    pub steps_over: bool,
    pub aims: BTreeMap<Part, Aim>,
}

/// Where a replay takes one partition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Aim {
    /// `None` deletes the commit.
    pub to: Option<Offset>,
    pub until: Option<Offset>,
    pub topic: KnownTopic,
    /// What could be read when the replay was asked for.
    pub log: Range<Offset>,
    pub hollows: Hollows,
    /// A deletion that has been announced since.
    pub overtaken: Option<Overtaken>,
}

/// Keeps late commits from undoing a move.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Guard {
    pub old: Option<Offset>,
    /// The lowest and highest of the other positions that a member may have in hand, as from the move before.
    pub earlier: Option<(Offset, Offset)>,
    pub to: Option<Offset>,
    /// The first generation that can know of the move.
    pub generation: i32,
}

impl Guard {
    /// The lowest and highest position that a member may have in hand from, if any is known.
    pub fn span(&self) -> Option<(Offset, Offset)> {
        let own = self.old.map(|old| (old, old));
        own.into_iter().chain(self.earlier).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    /// Whether a member may have in hand a position before the target.
    pub fn may_lead_forward(&self) -> bool {
        self.old.is_none() || self.span().is_some_and(|(lowest, _)| Some(lowest) < self.to)
    }
}

/// How far a [`Guard`] has got. Times are on the steady clock.
#[derive(Debug)]
pub enum Probation {
    /// No member has read the new offset yet.
    Unread {
        since_ms: u64,
        assigned_ms: Option<u64>,
    },
    Holding(Box<Holding>),
    /// Only older generations and former owners are still kept out.
    Over {
        since_ms: u64,
    },
}

/// A member has read the new offset, but may still have a commit for the old one in hand.
#[derive(Debug, Default)]
pub struct Holding {
    pub since_ms: u64,
    pub reader: Option<Client>,
    /// No commit from before the move can lie past this.
    pub log_end: Option<Offset>,
    /// When the reader, having taken records from the new offset, asked for more. Later commits are its own.
    pub rereading_since_ms: Option<u64>,
    /// How far it was served from the new offset, if it was seen to start there.
    pub served_to: Option<Offset>,
    pub held: Option<Held>,
}

impl Holding {
    /// The held commit lies within what has been read again.
    pub fn is_borne_out(&self) -> bool {
        self.rereading_since_ms.is_some()
            && self.held.as_ref().is_none_or(|held| Some(held.committed.offset) <= self.served_to)
    }
}

#[derive(Debug)]
pub struct Held {
    pub committed: Committed,
    pub member: String,
    pub at_ms: u64,
    /// The member said goodbye, so it did not crash.
    pub has_left: bool,
}

#[derive(Debug, Default)]
pub struct Helm {
    pub steering: Steering,
    /// Rises when what is withheld changes. Assignments from before a load count as revision 0.
    pub revision: u64,
    /// The rebalances that were started for this revision.
    pub rounds: u32,
    /// Until then, as while unsettled, a member's commit is not refused for its generation.
    pub lenient_until_ms: u64,
    pub probations: BTreeMap<Part, Probation>,
    /// The members that have read a guarded partition's new offset.
    pub informed: BTreeMap<Part, BTreeSet<Arc<str>>>,
    /// When a replay was last written.
    pub moved_ms: u64,
    /// A commit has reached a stop, and its partition is not paused yet.
    pub has_new_stops: bool,
    pub set_aside: SetAside,
    pub due_ms: Option<u64>,
}

/// What the guards have kept out since the last replay.
#[derive(Debug, Default)]
pub struct SetAside {
    pub event: Option<u64>,
    pub moves: BTreeMap<Part, Move>,
    pub is_unsaved: bool,
}

impl Helm {
    pub fn withholds_any(&self) -> bool {
        self.steering.replay.is_some() || !self.steering.paused.is_nothing()
    }

    pub fn withholds(&self, topic: &str, partition: i32) -> bool {
        let is_moving = |replay: &Replay| replay.aims.contains_key(&(topic.into(), partition));
        self.steering.paused.covers(topic, partition) || self.steering.replay.as_ref().is_some_and(is_moving)
    }

    pub fn holdings(&self) -> impl Iterator<Item = (&Part, &Holding)> {
        self.probations.iter().filter_map(|(part, probation)| match probation {
            Probation::Holding(holding) => Some((part, &**holding)),
            _ => None,
        })
    }

    pub fn is_lenient(&self, now_ms: u64) -> bool {
        self.steering.stage != Stage::Settled || now_ms < self.lenient_until_ms
    }
}

/// Where a replay is to stop.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub until: Offset,
    /// The commit that gets there. It is lower if only markers and aborted records lie between.
    pub reach: Offset,
}
