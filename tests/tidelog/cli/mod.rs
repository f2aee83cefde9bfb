//! The client commands, run as users run them, against the real broker.

mod cluster;
mod config;
mod connecting;
mod groups;
mod records;
mod resets;
pub mod shell;
mod topics;
