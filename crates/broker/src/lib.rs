//! The running broker: sockets, threads, the clock, and one handler for each request.
//!
//! Rules belong in the crates below. This one feeds them requests and time, and carries out their effects.
//! It needs tokio's multi-threaded runtime, so that a task which must wait for the device can hand its
//! thread's other tasks over first.

mod api;
mod catalog;
mod clock;
mod complaints;
mod config;
mod connection;
mod control;
mod data_dir;
pub mod decoders;
mod error;
mod groups;
mod host;
mod http;
pub mod inspect;
mod internal_log;
mod lag;
mod lifecycle;
mod limits;
mod listeners;
mod node;
mod partition;
mod peers;
mod producers;
mod queries;
mod replication;
mod security;
mod shards;
mod space;
mod traffic;
mod transactions;
mod upkeep;

pub use api::extension::CALLS;
pub use config::Config;
pub use error::Error;
pub use lifecycle::Broker;
