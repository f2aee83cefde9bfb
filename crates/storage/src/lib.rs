//! Partition logs on disk: segments, indexes, producer state, the journal, recovery, retention, compaction.
//!
//! Files are reached only through [`Disk`]. The crate reads no clock, starts no thread of its own accord and
//! knows nothing of replication: callers pass the time and the high watermark in.
//!
//! A [`Log`] is meant to sit behind a lock, and none of its methods syncs or creates a file. The [`Store`]
//! does that slow work, taking each log's lock only briefly before and after, through [`SharedLog`].

mod aborted;
mod arrivals;
mod chain;
mod checkpoint;
mod compaction;
mod cut;
mod disk;
mod epochs;
mod error;
mod give_up;
mod index;
mod journal;
mod log;
mod mend;
mod names;
mod producers;
mod recovery;
mod scan;
mod scrub;
mod segment;
mod state;
mod store;
mod transactions;

pub use aborted::AbortedIndex;
pub use compaction::CompactionPolicy;
pub use cut::{Beginning, Cut};
pub use disk::{Disk, File, OsDisk, Overlay, Syncable};
pub use error::{Damage, Error, Result};
pub use log::{
    Annotations, Appended, Backlog, Copied, Excerpt, Found, Gauge, Log, Read, ReadLimits, RetentionPolicy,
    RollPolicy, Seek, Slice, Ticket, TimeSearch,
};
pub use producers::Producer;
pub use recovery::{Recovered, Unusable};
pub use scrub::{Flaw, Scrub};
pub use store::{SharedLog, Store};
pub use transactions::OpenTransaction;
