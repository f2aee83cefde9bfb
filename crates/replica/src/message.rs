//! What a partition's replicas tell each other.
//!
//! Messages travel in order over a link between two runs of two brokers. One may come twice. None is lost
//! unless the link is, which both ends are then told.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidelog_cluster::Progress;
use tidelog_storage::{Annotations, Beginning};
use tidelog_wire::{LeaderEpoch, Offset};

use crate::Shipment;

/// Counts only where sender and receiver are in the same leader epoch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub(crate) epoch: LeaderEpoch,
    pub(crate) body: Body,
    /// Left to the transport, which can spare them a copy.
    #[serde(skip)]
    pub records: Bytes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Body {
    /// The leader asks where the follower stands.
    Probe,
    /// The follower's only message. With `resume`, the leader is to send on from its tip.
    Position {
        tip: Tip,
        progress: Progress,
        resume: bool,
    },
    /// The follower's tip is not in the leader's log, where `epoch` is the nearest and ends at `end`.
    Diverged {
        tip: Tip,
        epoch: LeaderEpoch,
        end: Offset,
    },
    /// What follows the follower's tip has been deleted.
    Restart {
        tip: Tip,
        beginning: Beginning,
    },
    Append {
        from: Offset,
        annotations: Annotations,
        marks: Marks,
    },
}

/// The end of a log. Two logs that have the same tip in them are the same up to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tip {
    pub end: Offset,
    pub last_epoch: LeaderEpoch,
}

/// What a leader has decided about its log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Marks {
    pub start: Offset,
    pub committed: Offset,
    pub compacted_everywhere: Offset,
}

impl Message {
    pub(crate) fn new(epoch: LeaderEpoch, body: Body) -> Self {
        Self { epoch, body, records: Bytes::new() }
    }
}

#[derive(Debug)]
pub enum Outgoing {
    Ready(Message),
    /// Load it without the replica's lock, and pass the result to [`Replica::ship`](crate::Replica::ship).
    Records(Box<Shipment>),
}
