//! The coordinator on a clock that the tests move.

mod consumers;
mod expiry;
mod history;
mod lapses;
mod ledger;
mod random;
mod replay;
mod scene;
mod static_members;
mod timeouts;
mod transactions;
mod world;
