//! Consumer groups, their committed offsets, replays, the ledger of skips and [`transactions`], as state machines.
//!
//! A [`Shard`] holds the groups of one `__consumer_offsets` partition. It is given the time and a request,
//! and answers through [`Effects`]; it knows no disk, socket or clock.
//!
//! Durable state changes only through records, which are applied by the code that also loads them. The
//! driver appends a step's records and **withholds what the step answered until they, and all records before
//! them, are committed**. If it cannot append them, it must throw the shard away and load it again.

mod case;
mod classic;
mod consumer;
mod dossier;
mod evidence;
mod membership;
mod offsets;
mod records;
mod room;
mod shard;
pub mod transactions;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

pub use case::{Bounds, Hold, ReplayRequest, Starting, Trim};
pub use classic::{
    GroupDescription, Identity, JoinRequest, Joined, JoinedMember, MemberDescription, Protocol, SyncRequest,
    Synced,
};
pub use consumer::{
    AssignedTopic, Assignor, ConsumerDescription, ConsumerLimits, ConsumerMember, Heard, HeartbeatRequest,
    Pace,
};
pub use evidence::{Client, Connection, Deliveries, Finding, Hollows, Inquiry, Origin};
pub use membership::{GroupState, GroupType};
pub use offsets::{CommitRequest, Committed, Offsets};
pub use records::{ConsumerRecord, OwnRecord, Record};
pub use room::Room;
use serde::{Deserialize, Serialize};
pub use shard::{Audit, Order, Shard, SkipEntry, shard_of, unknown_group};
use tidelog_wire::batch::OwnedBatch;
use tidelog_wire::extension::skips::Cause;
use tidelog_wire::{ErrorCode, Offset, TopicId};

/// A topic's name and a partition's number.
pub type Part = (Arc<str>, i32);
/// The answers of the partitions' leaders. One that gave none is left out.
pub type Findings = BTreeMap<Part, Finding>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Now {
    /// Never steps. Timeouts go by this.
    pub steady_ms: u64,
    /// Since 1970. What is stored goes by this.
    pub wall_ms: i64,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub min_session_timeout_ms: i32,
    pub max_session_timeout_ms: i32,
    pub initial_rebalance_delay_ms: u64,
    pub max_members: usize,
    pub offsets_retention_ms: i64,
    /// Whether checkpoints are saved and progress is judged. Only a measurement of their cost does without.
    pub audits: bool,
    pub history_retention_ms: i64,
    /// How much of a partition retention spares for a group that is reading it again.
    pub replay_hold_bytes: u64,
    pub consumer: ConsumerLimits,
}

/// What a shard may look up in the cluster's metadata.
pub trait Surroundings {
    fn topic(&self, name: &str) -> Option<KnownTopic>;
    /// The topics that a pattern may match.
    fn topic_names(&self) -> Vec<Arc<str>>;
    /// Changes whenever a topic is created, grown or deleted.
    fn topics_version(&self) -> u64;
    fn policy(&self, group: &str) -> Policy;

    fn pace(&self, _group: &str) -> Pace {
        Pace::DEFAULT
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownTopic {
    pub id: TopicId,
    pub partitions: i32,
}

/// A group's settings.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub start: StartPosition,
    /// A partition that is added to a topic of the group's starts at its first record.
    pub reads_added: bool,
    pub hold_bytes: u64,
}

/// Where a partition with no commit starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartPosition {
    Client,
    FirstAssignment,
    Earliest,
}

/// A range that has just gone into a group's ledger.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skipped {
    pub group: Arc<str>,
    pub part: Part,
    pub range: Range<Offset>,
    pub cause: Cause,
    pub certain: bool,
}

/// The driver's name for a request whose answer may come in a later step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

/// A refusal carries the member id that the reply should name.
pub type JoinAnswer = Result<Joined, (ErrorCode, String)>;

/// Every ticket is answered exactly once.
#[derive(Debug, Default)]
pub struct Effects {
    pub records: Vec<Record>,
    /// Commits in a transaction, or its marker. They go after the records.
    pub transactional: Vec<OwnedBatch>,
    pub joins: Vec<(Ticket, JoinAnswer)>,
    pub syncs: Vec<(Ticket, Result<Synced, ErrorCode>)>,
    pub skipped: Vec<Skipped>,
}

impl Effects {
    /// All that is to be appended, in order.
    pub fn take_batches(&mut self, now_ms: i64) -> Vec<OwnedBatch> {
        let mut batches =
            if self.records.is_empty() { Vec::new() } else { Record::batches(&self.records, now_ms) };
        self.records.clear();
        batches.append(&mut self.transactional);
        batches
    }
}
