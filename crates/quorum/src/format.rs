//! What Raft stores and sends, in types of our own, so that a newer openraft cannot change either.

use std::collections::{BTreeMap, BTreeSet};

use openraft::{BasicNode, EntryPayload, LeaderId, SnapshotMeta, StoredMembership};
use serde::{Deserialize, Serialize};

use crate::{Types, VoterId};

/// One of openraft's types, and the form in which it is written.
pub(crate) trait Written: Sized {
    type Form: Serialize + for<'de> Deserialize<'de>;

    fn to_form(self) -> Self::Form;
    fn from_form(form: Self::Form) -> Self;

    /// With a checksum, since redb tests its own only when it opens the file.
    fn encode(self) -> Vec<u8> {
        let mut bytes = postcard::to_stdvec(&self.to_form()).expect("plain data serialises");
        bytes.extend(crc_fast::crc32_iscsi(&bytes).to_be_bytes());
        bytes
    }

    fn decode(bytes: &[u8]) -> postcard::Result<Self> {
        let checked =
            bytes.split_last_chunk().filter(|(body, crc)| crc_fast::crc32_iscsi(body).to_be_bytes() == **crc);
        postcard::from_bytes(checked.ok_or(postcard::Error::DeserializeBadCrc)?.0).map(Self::from_form)
    }
}

impl<T: Written> Written for Option<T> {
    type Form = Option<T::Form>;

    fn to_form(self) -> Self::Form {
        self.map(T::to_form)
    }

    fn from_form(form: Self::Form) -> Self {
        form.map(T::from_form)
    }
}

/// An entry's place in the log. Of two logs, the one that ends in the greater is the more complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    term: u64,
    leader: VoterId,
    pub index: u64,
}

impl Written for openraft::LogId<VoterId> {
    type Form = Position;

    fn to_form(self) -> Position {
        Position { term: self.leader_id.term, leader: self.leader_id.node_id, index: self.index }
    }

    fn from_form(Position { term, leader, index }: Position) -> Self {
        Self::new(LeaderId::new(term, leader), index)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Vote {
    term: u64,
    candidate: VoterId,
    won: bool,
}

impl Written for openraft::Vote<VoterId> {
    type Form = Vote;

    fn to_form(self) -> Vote {
        Vote { term: self.leader_id.term, candidate: self.leader_id.node_id, won: self.committed }
    }

    fn from_form(Vote { term, candidate, won }: Vote) -> Self {
        Self { leader_id: LeaderId::new(term, candidate), committed: won }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Members {
    /// Two sets while the voters are changing.
    voters: Vec<BTreeSet<VoterId>>,
    addresses: BTreeMap<VoterId, String>,
}

impl Written for openraft::Membership<VoterId, BasicNode> {
    type Form = Members;

    fn to_form(self) -> Members {
        let addresses = self.nodes().map(|(id, node)| (*id, node.addr.clone())).collect();
        Members { voters: self.get_joint_config().clone(), addresses }
    }

    fn from_form(Members { voters, addresses }: Members) -> Self {
        let nodes = addresses.into_iter().map(|(id, address)| (id, BasicNode::new(address)));
        Self::new(voters, nodes.collect::<BTreeMap<_, _>>())
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Payload {
    Blank,
    Data(Vec<u8>),
    Members(Members),
}

impl Written for openraft::Entry<Types> {
    type Form = (Position, Payload);

    fn to_form(self) -> Self::Form {
        let payload = match self.payload {
            EntryPayload::Blank => Payload::Blank,
            EntryPayload::Normal(data) => Payload::Data(data),
            EntryPayload::Membership(members) => Payload::Members(members.to_form()),
        };
        (self.log_id.to_form(), payload)
    }

    fn from_form((position, payload): Self::Form) -> Self {
        let payload = match payload {
            Payload::Blank => EntryPayload::Blank,
            Payload::Data(data) => EntryPayload::Normal(data),
            Payload::Members(members) => EntryPayload::Membership(Written::from_form(members)),
        };
        Self { log_id: Written::from_form(position), payload }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SnapshotHead {
    id: String,
    last: Option<Position>,
    members_since: Option<Position>,
    members: Members,
}

impl Written for SnapshotMeta<VoterId, BasicNode> {
    type Form = SnapshotHead;

    fn to_form(self) -> SnapshotHead {
        SnapshotHead {
            id: self.snapshot_id,
            last: self.last_log_id.to_form(),
            members_since: self.last_membership.log_id().to_form(),
            members: self.last_membership.membership().clone().to_form(),
        }
    }

    fn from_form(SnapshotHead { id, last, members_since, members }: SnapshotHead) -> Self {
        let last_membership =
            StoredMembership::new(Written::from_form(members_since), Written::from_form(members));
        Self { snapshot_id: id, last_log_id: Written::from_form(last), last_membership }
    }
}
