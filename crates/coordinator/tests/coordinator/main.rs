//! The coordinator on a clock that the tests move.

mod expiry;
mod random;
mod static_members;
mod timeouts;
mod world;
