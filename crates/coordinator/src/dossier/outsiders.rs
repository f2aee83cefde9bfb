//! Those who commit without being members: tools, and consumers that assign partitions by hand.

use std::collections::BTreeMap;

use tidelog_wire::Offset;
use tidelog_wire::extension::history::Actor;

use crate::Part;
use crate::evidence::Trace;

#[derive(Debug, Default)]
pub struct Outsiders {
    /// By the id of their event.
    pub unjudged: BTreeMap<u64, Unjudged>,
    pub consumers: Vec<Consumer>,
    /// The last event that was judged to be a reset: its connection, its id, and when.
    pub last_reset: Option<(Trace, u64, u64)>,
}

/// Commits in a row on one connection.
#[derive(Debug, Default)]
pub struct Unjudged {
    pub connection: Trace,
    /// Where each partition is now. Only its first move is stored at once.
    pub latest: BTreeMap<Part, Offset>,
    pub due_ms: u64,
    /// It goes on from the last reset.
    pub is_repeat: bool,
    /// Evidence has been asked for, so no more commits may join.
    pub is_closed: bool,
}

/// A connection that commits as a consumer does.
#[derive(Debug)]
pub struct Consumer {
    pub connection: Trace,
    pub who: Actor,
    pub committed_ms: u64,
    /// It was served what it passed. Otherwise it has only repeated a commit.
    pub is_trusted: bool,
    /// Its first commits, which stay in the history as a reset until it goes on.
    pub event: Option<u64>,
}
