//! What a cluster agrees on, and the rules by which that changes.
//!
//! The [`Image`] is built from [`Entry`]s of the metadata log. The [`Controller`] decides on those entries, and
//! a [`Leader`] decides what its partition has committed. None of them knows a disk, a socket, a clock, record
//! bytes or how the metadata log is kept.

mod controller;
mod image;
mod leader;
mod liveness;
mod partition;
pub mod quotas;
mod record;
pub mod settings;

pub use controller::{
    AccessChange, Answer, Command, ConfigEdit, Controller, DEFAULT_REPLICAS, Election, LogEnd, NewTopic,
    Registration, check_topic_name,
};
pub use image::{Broker, BrokerEpoch, Endpoint, Image, OFFSETS_TOPIC, Standing, TRANSACTIONS_TOPIC, Topic};
pub use leader::{IsrChange, Leader, Progress};
pub use liveness::Liveness;
pub use partition::{Durability, PartitionState};
pub use record::{Entry, Record, Resource};
