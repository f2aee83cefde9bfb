//! The harness that every chore shares: it installs tools and runs brokers on loopback.
//!
//! It depends on no Tidelog crate. It knows a broker only as a user does, by its command line and
//! its sockets, so a fault in our protocol code cannot hide itself.

pub mod broker;
pub mod clock;
pub mod cluster;
pub mod install;
pub mod kafka;
pub mod port;
pub mod process;
pub mod shim;
pub mod workspace;
