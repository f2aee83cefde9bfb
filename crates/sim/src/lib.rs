//! A deterministic simulator: a seed decides every input, delay and fault, and the real code runs under them.
//!
//! Nothing here uses real time, threads, sockets or files, so a seed that fails does so again, step for step.
//! Checks are assertions, as they are in the code under test. [`Simulation::run`] turns either into a [`Failure`].

mod cluster;
mod disk;
mod groups;
mod records;
mod run;
mod storage;

pub use cluster::{Acks, Story};
pub use disk::SimDisk;
pub use run::{Failure, Simulation};
