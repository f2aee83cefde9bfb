//! What is seen of a group at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Event, Time};

#[derive(Clone, Debug, Default)]
pub struct Observation {
    pub group: Arc<str>,
    /// As Kafka spells it.
    pub state: String,
    /// Any number that changes with each rebalance.
    pub generation: i64,
    /// Whether the group has ever had members, and is not only a place for commits.
    pub was_joined: bool,
    pub members: Vec<Member>,
    /// Those that are assigned or have a commit, in the order of topic and index.
    pub partitions: Vec<ObservedPartition>,
    /// `None` where no ledger of skips is kept. A commit that is found deleted then stands in for an entry.
    pub ledger: Option<Ledger>,
    /// The last time that an operator moved the group.
    pub last_reset: Option<Event>,
    /// The partitions of that reset. `None` stands for all.
    pub moved: Option<BTreeSet<(Arc<str>, i32)>>,
    /// Whether its rebalances are an operator's doing.
    pub steered: bool,
    /// Per partition, how much unread data retention keeps for the group. `None` where there are no holds.
    pub hold_bytes: Option<u64>,
}

impl Observation {
    /// Gives each of these topics' partitions its member, and adds those that have no commit.
    pub fn assign<'a>(&mut self, assigned: impl IntoIterator<Item = (&'a Arc<str>, i32, u32)>) {
        let mut uncommitted = BTreeMap::new();
        for (topic, partition, member) in assigned {
            match self.partitions.binary_search_by(|it| it.key().cmp(&(topic, partition))) {
                Ok(place) => self.partitions[place].member = Some(member),
                Err(_) => drop(uncommitted.insert((topic, partition), member)),
            }
        }
        if !uncommitted.is_empty() {
            self.partitions.extend(uncommitted.into_iter().map(|((topic, partition), member)| {
                ObservedPartition { member: Some(member), ..ObservedPartition::new(topic, partition) }
            }));
            self.partitions.sort_by(|one, other| one.key().cmp(&other.key()));
        }
    }

    pub(crate) fn is_rebalancing(&self) -> bool {
        matches!(&*self.state, "PreparingRebalance" | "CompletingRebalance" | "Assigning" | "Reconciling")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Member {
    pub id: Arc<str>,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
}

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub last_skip: Option<Skip>,
    /// The last that retention caused.
    pub last_loss: Option<Skip>,
}

/// Records that the group will never read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Skip {
    pub at: Time,
    /// The one that the description names, if it does.
    pub topic: Option<String>,
    pub description: String,
}

#[derive(Clone, Debug)]
pub struct ObservedPartition {
    pub topic: Arc<str>,
    pub partition: i32,
    /// A place in the group's members.
    pub member: Option<u32>,
    pub commit: Option<Commit>,
    /// `None` if its leader did not answer.
    pub log: Option<LogState>,
    pub paused: bool,
    pub replaying: bool,
    pub blocker: Option<Box<Blocker>>,
}

impl ObservedPartition {
    pub fn new(topic: &Arc<str>, partition: i32) -> Self {
        let (member, commit, log, paused, replaying, blocker) = Default::default();
        Self { topic: topic.clone(), partition, member, commit, log, paused, replaying, blocker }
    }

    pub(crate) fn key(&self) -> (&str, i32) {
        (&self.topic, self.partition)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Commit {
    pub offset: i64,
    /// When the offset was last committed, which need not be when it last changed.
    pub at_ms: Option<i64>,
}

/// An open transaction that keeps the group from reading on.
#[derive(Clone, Debug)]
pub struct Blocker {
    pub producer: i64,
    /// Its id, if its coordinator has told.
    pub transaction: Option<String>,
    pub since_ms: i64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct LogState {
    pub start: i64,
    pub end: i64,
    pub unread: Unread,
}

/// What lies between the commit and the end. Any of it may be unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unread {
    pub records: Option<u64>,
    pub bytes: Option<u64>,
    pub oldest_ms: Option<i64>,
    /// When retention by time may delete the oldest.
    pub expires_ms: Option<i64>,
    /// How many more bytes the log takes before retention by size may delete the oldest.
    pub room_bytes: Option<u64>,
    /// Whatever has been deleted past the commit was transaction markers and aborted records.
    pub lost_no_record: bool,
}
