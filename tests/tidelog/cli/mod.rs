//! The client commands, run as users run them, against the real broker.

mod cluster;
mod config;
mod connecting;
mod groups;
mod inspect;
mod manual;
mod perf;
mod records;
pub mod replays;
mod resets;
pub mod running;
pub mod shell;
mod skips;
mod topics;
mod transactions;
