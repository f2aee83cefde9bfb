//! The client commands, run as users run them, against the real broker.

mod cluster;
mod config;
mod connecting;
mod groups;
mod records;
mod resets;
mod shell;
#[expect(dead_code, reason = "the broker's own tests use the rest")]
#[path = "../support/mod.rs"]
mod support;
mod topics;
