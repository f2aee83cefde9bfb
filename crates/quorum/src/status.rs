//! How one node sees the quorum.

use std::collections::BTreeSet;

use openraft::{Raft, ServerState};
use serde::{Deserialize, Serialize};

use crate::format::Written;
use crate::{Position, Types, VoterId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub id: VoterId,
    pub address: String,
    pub votes: bool,
    /// How many entries it is known to hold. Only the leader knows.
    pub holds: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub id: VoterId,
    /// It won the latest election that it knows of. There may have been a later one.
    pub elected: bool,
    pub term: u64,
    pub last: Option<Position>,
    /// How many entries it has applied.
    pub applied: u64,
    /// Empty until this node has founded or joined a quorum.
    pub members: Vec<Member>,
    voter_sets: Vec<BTreeSet<VoterId>>,
}

impl Status {
    pub(crate) fn of(raft: &Raft<Types>) -> Self {
        let metrics = raft.metrics().borrow().clone();
        let last = raft.data_metrics().borrow().last_log;
        let membership = metrics.membership_config.membership();
        let voter_sets = membership.get_joint_config().clone();
        let member = |(id, node): (&VoterId, &openraft::BasicNode)| {
            let matched = metrics.replication.as_ref().and_then(|matched| *matched.get(id)?);
            Member {
                id: *id,
                address: node.addr.clone(),
                votes: voter_sets.iter().any(|voters| voters.contains(id)),
                holds: matched.map_or(0, |last| last.index + 1),
            }
        };
        Self {
            id: metrics.id,
            elected: metrics.state == ServerState::Leader,
            term: metrics.current_term,
            last: last.to_form(),
            applied: metrics.last_applied.map_or(0, |last| last.index + 1),
            members: membership.nodes().map(member).collect(),
            voter_sets,
        }
    }

    pub fn member(&self, id: VoterId) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.votes)
    }

    /// The voters that a change is heading for, while it is half done.
    pub fn next_voters(&self) -> Option<&BTreeSet<VoterId>> {
        self.voter_sets.get(1)
    }

    /// Whether the voters that pass the test could elect a leader or commit an entry by themselves.
    pub fn has_majority(&self, counts: impl Fn(VoterId) -> bool) -> bool {
        let carries =
            |voters: &BTreeSet<VoterId>| voters.iter().filter(|id| counts(**id)).count() * 2 > voters.len();
        !self.voter_sets.is_empty() && self.voter_sets.iter().all(carries)
    }
}
