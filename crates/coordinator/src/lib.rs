//! Consumer groups and their committed offsets, as state machines.
//!
//! A [`Shard`] holds the groups of one `__consumer_offsets` partition. It is given the time and a request,
//! and answers through [`Effects`]; it knows no disk, socket or clock.
//!
//! Durable state changes only through records, which are applied by the code that also loads them. The
//! driver appends a step's records and **withholds what the step answered until they, and all records before
//! them, are committed**. If it cannot append them, it must throw the shard away and load it again.

mod classic;
mod offsets;
mod records;
mod shard;

pub use classic::{
    GroupDescription, GroupState, Identity, JoinRequest, Joined, JoinedMember, MemberDescription, Protocol,
    SyncRequest, Synced,
};
pub use offsets::{CommitRequest, Committed, Offsets};
pub use records::Record;
pub use shard::{Shard, shard_of};
use tidelog_wire::ErrorCode;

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
    pub joins: Vec<(Ticket, JoinAnswer)>,
    pub syncs: Vec<(Ticket, Result<Synced, ErrorCode>)>,
}
