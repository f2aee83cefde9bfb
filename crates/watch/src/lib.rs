//! Runs the `lag` crate against a clock: samples a [`Subject`], keeps the history file, and delivers alerts.
//!
//! The broker and `tidelog monitor` differ only in their subject. Samples are taken at a steady pace. A report
//! that is asked for in between is made afresh, so nothing runs fast while nobody looks.

mod alerting;
mod courier;
mod history_file;
mod post;
mod watch;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use tidelog_lag::alerts::{Change, Notes};
use tidelog_lag::{Observation, Window};
use tidelog_wire::Refusal;

pub use history_file::replace_file;
pub use watch::{Snapshot, Watch};

/// The groups that are watched, and the place where their alerts are stored.
pub trait Subject: Sync {
    fn survey(&self) -> impl Future<Output = Survey> + Send;

    /// Which of so many shares a group belongs to.
    fn share_of(group: &str, shares: usize) -> usize;

    fn notes(&self) -> Arc<Notes>;

    /// Makes each change whose expectation holds. What it made is in [`Self::notes`] afterwards.
    fn store(&self, changes: Vec<Change>) -> impl Future<Output = Result<(), Refusal>> + Send;
}

#[derive(Debug, Default)]
pub struct Survey {
    pub groups: Vec<Observation>,
    /// For each share of all groups, whether it is this subject's and was seen whole.
    pub shares: Vec<bool>,
    pub gaps: Vec<String>,
    pub estimated: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub window: Window,
    pub data_dir: PathBuf,
    /// The URL from which links in notices start.
    pub console: String,
}

pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

fn covers<S: Subject>(shares: &[bool], group: &str) -> bool {
    !shares.is_empty() && shares[S::share_of(group, shares.len())]
}
