//! How far a group's way through each partition is accounted for.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidelog_wire::Offset;
use tidelog_wire::extension::skips::Cause;

use crate::Part;
use crate::evidence::{Client, Hollows};

/// Stored while a partition has no commit from which a consumer could go on, one that may have passed a
/// deletion, or one that a member has taken back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    /// Where the group should go on. Unknown if no leader answered when it first started.
    pub from: Option<Offset>,
    /// Where it may have first started instead, if namesakes leave that open.
    pub lowest: Option<Offset>,
    /// Why it may not.
    pub cause: Cause,
    pub made_ms: i64,
    /// Somebody was seen to read the partition for the group.
    pub was_read: bool,
    pub setback: Option<Setback>,
    /// Who has committed past `from`, which the next coordinator could not tell otherwise.
    pub readers: Vec<Client>,
    pub start: Option<Start>,
    pub overtaken: Option<Overtaken>,
}

impl Mark {
    pub fn new(now_ms: i64, from: Option<Offset>, cause: Cause) -> Self {
        let was_read = cause != Cause::NoCommit;
        Self {
            from,
            lowest: None,
            cause,
            made_ms: now_ms,
            was_read,
            setback: None,
            readers: Vec::new(),
            start: None,
            overtaken: None,
        }
    }

    pub fn doubt(&self) -> Doubt {
        self.start.as_ref().map_or(Doubt::None, |start| start.doubt)
    }

    /// The group needs nothing before this.
    pub fn earliest(&self) -> Option<Offset> {
        self.from.map(|from| self.lowest.map_or(from, |lowest| lowest.min(from)))
    }

    /// Where the group first started is not known yet, and may lie before `from`.
    pub fn is_guess(&self) -> bool {
        !self.was_read && self.doubt() != Doubt::None
    }

    /// There is reason to expect a skip, so a gap counts even where the evidence is not complete.
    pub fn is_suspect(&self) -> bool {
        matches!(self.doubt(), Doubt::Again { .. } | Doubt::Entered { .. })
            || self.overtaken.is_some()
            || self.cause == Cause::Reset
    }
}

/// A member's commit went back. It may be a late one, so the next may jump over what other members have read.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setback {
    /// What lies before this had been accounted for.
    pub verified: Offset,
    /// The commit before it. The mark stays until the group is there again.
    pub commit: Offset,
}

impl Setback {
    pub fn merge(self, other: Self) -> Self {
        Self { verified: self.verified.max(other.verified), commit: self.commit.max(other.commit) }
    }
}

/// The last time that a member was given the partition and found no commit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub member: Arc<str>,
    pub generation: i32,
    pub client: Client,
    pub at_ms: i64,
    /// Whatever the first member passes before its first commit, it has chosen to.
    pub is_first: bool,
    pub doubt: Doubt,
}

/// What is not yet known about a [`Start`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Doubt {
    None,
    /// Where the group began. `end` was the log's end then, where a client that wants the latest begins.
    First {
        end: Option<Offset>,
    },
    /// Whether it began past the mark.
    Again {
        same_member: bool,
        earlier: Option<Client>,
    },
    /// Whether what went into the ledger, from this offset on, was a namesake's start.
    Entered {
        from: Offset,
    },
}

/// The log's start has passed the mark, or is about to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Overtaken {
    pub to: Offset,
    pub at_ms: i64,
    /// The cap of the hold that did not prevent it.
    pub hold_bytes: Option<u64>,
}

/// Stored from a group's first start on a partition until it is known where that was. Meanwhile its [`Mark`]
/// takes that to be the log's end, so this answers for what is passed before there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Debut {
    pub client: Client,
    pub at_ms: i64,
    /// What could be read then. Unknown until a leader has answered.
    pub log: Option<Range<Offset>>,
    /// When the group was first moved since, and the furthest that it was moved to.
    pub moved: Option<(i64, Offset)>,
}

/// In memory while something about a partition waits to be judged.
#[derive(Debug, Default)]
pub struct Watch {
    /// What lies before this was delivered, or is in the ledger.
    pub verified: Option<Offset>,
    /// Who has committed since.
    pub readers: Vec<Client>,
    /// A member's commit went back by itself.
    pub went_back: bool,
    /// No leader has been heard since the load, and a deletion may have gone unannounced before it.
    pub is_unchecked: bool,
    /// The latest moves: from each offset on, only deliveries since its time count.
    pub moves: Vec<(Offset, i64)>,
    /// The commit that members found who joined the empty group, and when they joined.
    pub resumed: Option<(Offset, i64)>,
    /// As the leader last gave them.
    pub hollows: Hollows,
    /// When a look last became urgent. Later looks come ever more seldom.
    pub alerted_ms: u64,
    pub due_ms: Option<u64>,
    /// Changes when evidence that was asked for earlier no longer fits.
    pub version: u64,
}

impl Watch {
    const MAX_MOVES: usize = 4;
    const MAX_READERS: usize = 16;

    pub fn add_move(&mut self, to: Offset, at_ms: i64) {
        self.moves.retain(|(earlier, _)| *earlier < to);
        self.moves.drain(..(self.moves.len() + 1).saturating_sub(Self::MAX_MOVES));
        self.moves.push((to, at_ms));
    }

    pub fn look_by(&mut self, due_ms: u64) {
        self.due_ms = Some(self.due_ms.map_or(due_ms, |sooner_ms| sooner_ms.min(due_ms)));
    }

    pub fn add_reader(&mut self, client: Client) {
        if !self.readers.contains(&client) {
            self.readers.drain(..(self.readers.len() + 1).saturating_sub(Self::MAX_READERS));
            self.readers.push(client);
        }
    }
}

#[derive(Debug, Default)]
pub struct Watches {
    pub by_part: BTreeMap<Part, Watch>,
    /// The commit that a member was last given to start from, and when. A late commit may have passed it since.
    pub handed_out: BTreeMap<Part, (Offset, u64)>,
    last_version: u64,
}

impl Watches {
    pub fn open(&mut self, part: &Part, verified: impl FnOnce() -> Option<Offset>) -> &mut Watch {
        self.by_part.entry(part.clone()).or_insert_with(|| {
            self.last_version += 1;
            Watch { verified: verified(), version: self.last_version, ..Watch::default() }
        })
    }

    pub fn outdate(&mut self, part: &Part) {
        self.last_version += 1;
        self.by_part.entry(part.clone()).and_modify(|watch| watch.version = self.last_version);
    }
}
