//! The small Kafka client behind Tidelog's commands. Apart from [`Client::ask`] and its sibling it speaks
//! the standard protocol, so it works against Apache Kafka too. It knows nothing of the broker's insides.
//!
//! Each operation finds the broker in charge and retries what is retriable for [`Config::patience`].
//! Until a first broker has answered nothing is retried, so a wrong address fails at once. A reply
//! that is malformed, oversized or missing gives an [`Error`], never a panic or an endless wait.
//!
//! Any operation's future may be dropped: its connection is then closed, not used again.

mod access;
mod address;
mod assignment;
mod brokers;
mod client;
mod commits;
mod configs;
mod connection;
mod decode;
mod error;
mod extension;
mod fetch;
mod groups;
mod member;
mod metadata;
mod offsets;
mod partition;
mod producer;
mod quorum;
mod reassignment;
mod routing;
mod topics;
mod transport;
mod versions;

pub use address::Address;
pub use brokers::{Holdings, Registered, Roster};
pub use client::{Client, Config};
pub use commits::Commit;
pub use configs::{Resource, Setting};
pub use error::{Error, Result};
pub use fetch::Fetched;
pub use groups::{Group, GroupListing, GroupMember};
pub use member::Member;
pub use metadata::{Broker, Partition, Topic};
pub use offsets::Bounds;
pub use partition::{PerPartition, TopicPartition};
pub use producer::{Acks, Message, Producer, Rejected};
pub use quorum::{Quorum, QuorumMember};
pub use reassignment::Reassignment;
pub use topics::NewTopic;
pub use transport::{Dial, Transport};
