//! One member of a consumer group.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tidelog_wire::PartitionId;

use super::{Assignor, Pace};
use crate::evidence::Client;
use crate::{Now, Protocol};

/// The epoch of a static member that has left and means to return.
pub(super) const AWAY: i32 = -2;
const NAME_BYTES: usize = 48;

/// Partitions, each with the member's epoch when it got them.
pub(crate) type Holdings = BTreeMap<PartitionId, i32>;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Subscription {
    pub names: BTreeSet<Arc<str>>,
    pub pattern: Option<Arc<str>>,
}

impl Subscription {
    pub fn size_bytes(&self) -> usize {
        self.names.iter().chain(&self.pattern).map(|name| NAME_BYTES + name.len()).sum()
    }
}

/// What a member says of itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Profile {
    pub instance_id: Option<String>,
    pub rack: Option<String>,
    pub client_id: String,
    pub client_host: String,
    /// Shared by the members that have the same.
    pub subscription: Arc<Subscription>,
    pub rebalance_timeout_ms: i32,
    pub assignor: Option<Assignor>,
    pub guest: Option<Guest>,
}

/// What a member adds that speaks the classic protocol.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Guest {
    pub session_timeout_ms: i32,
    /// Never empty.
    pub protocols: Vec<Protocol>,
}

impl Profile {
    /// Without the subscription.
    pub fn size_bytes(&self) -> usize {
        let texts =
            [&self.client_id, &self.client_host].into_iter().chain(&self.instance_id).chain(&self.rack);
        let protocols = self.guest.iter().flat_map(|guest| &guest.protocols);
        texts.map(String::len).chain(protocols.map(|it| NAME_BYTES + it.name.len() + it.metadata.len())).sum()
    }

    pub fn client(&self) -> Client {
        Client::new(&self.client_id, &self.client_host)
    }
}

/// The numbers are those that Kafka stores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Progress {
    #[default]
    Stable = 0,
    /// It has been told to give partitions up, and has not said that it did.
    Unrevoked = 1,
    /// Others still hold some of its target.
    Unreleased = 2,
}

/// How far a member has got towards its target.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Standing {
    pub epoch: i32,
    /// What it still has if the answer with the present one was lost.
    pub previous_epoch: i32,
    pub progress: Progress,
    pub assigned: Holdings,
    pub revoking: Holdings,
}

impl Standing {
    pub fn held(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    /// The epoch in which it got the partition.
    pub fn since(&self, partition: &PartitionId) -> Option<i32> {
        self.assigned.get(partition).or_else(|| self.revoking.get(partition)).copied()
    }

    pub fn is_settled_at(&self, epoch: i32) -> bool {
        self.epoch == epoch && self.progress == Progress::Stable
    }
}

#[derive(Debug)]
pub(super) struct Member {
    pub profile: Profile,
    pub standing: Standing,
    /// In order.
    pub target: Vec<PartitionId>,

    pub heard_ms: u64,
    /// Since when it owes a revocation or, as a classic member, a join or a sync.
    pub awaited_since_ms: Option<u64>,
    pub owes_sync: bool,
    /// The revision of what is withheld to which its standing conforms.
    pub sent_revision: Option<u64>,
    /// The last of those that it has shown to know of.
    pub heeded_revision: Option<u64>,
    /// When it last listed its partitions, some were withheld.
    pub claims_withheld: bool,
}

impl Member {
    pub fn new(now: Now) -> Self {
        Self {
            profile: Profile::default(),
            standing: Standing::default(),
            target: Vec::new(),
            heard_ms: now.steady_ms,
            awaited_since_ms: None,
            owes_sync: false,
            sent_revision: None,
            heeded_revision: None,
            claims_withheld: false,
        }
    }

    pub fn is_away(&self) -> bool {
        self.standing.epoch == AWAY
    }

    /// When it is dropped for keeping the group waiting.
    pub fn overdue_ms(&self) -> Option<u64> {
        self.awaited_since_ms.map(|since_ms| since_ms + self.profile.rebalance_timeout_ms.max(0) as u64)
    }

    /// When it is dropped if nothing comes from it.
    pub fn deadline_ms(&self, pace: Pace) -> u64 {
        let own_ms = self.profile.guest.as_ref().map(|guest| guest.session_timeout_ms.max(0) as u64);
        (self.heard_ms + own_ms.unwrap_or(pace.session_ms)).min(self.overdue_ms().unwrap_or(u64::MAX))
    }
}
