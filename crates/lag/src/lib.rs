//! How far consumer groups are behind, why, and who should be told.
//!
//! A [`Watcher`] turns plain observations of groups into reports and history, and [`alerts`] turns reports
//! into notices. Nothing here knows where an observation came from, or has a clock, a file or a socket.
//!
//! The types of reports travel as JSON and in postcard's format, so no field is flattened or left out.

pub mod alerts;
mod cluster;
mod group;
mod history;
pub mod human;
mod observation;
mod reason;
mod report;
mod sight;
mod time;
mod timeline;
mod track;
mod watcher;

pub use cluster::{Cluster, Load, Node, Requests, Topic, TopicPartition};
pub use history::{Archive, Event, EventKind, History, HistoryOf, Point, TopicHistory};
pub use observation::{
    Blocker, Commit, Ledger, LogState, Member, Observation, ObservedPartition, Skip, Unread,
};
pub use report::{GroupReport, Measures, PartitionReport, Report, Selection, Status, TopicReport, Trend};
pub use time::{Time, Window};
pub use timeline::Timeline;
pub use watcher::Watcher;
