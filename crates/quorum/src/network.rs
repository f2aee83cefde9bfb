//! Raft's transport. With one voter there is nobody to send to.

use std::io;

use openraft::error::{InstallSnapshotError, RPCError, RaftError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, InstallSnapshotRequest, InstallSnapshotResponse,
    VoteRequest, VoteResponse,
};
use openraft::{BasicNode, RaftNetwork, RaftNetworkFactory};

use crate::{Types, VoterId};

type Reply<T, E = RaftError<VoterId>> = Result<T, RPCError<VoterId, BasicNode, E>>;

pub(crate) struct NoPeers;

fn unreachable() -> Unreachable {
    Unreachable::new(&io::Error::other("this node has no peers"))
}

impl RaftNetworkFactory<Types> for NoPeers {
    type Network = Self;

    async fn new_client(&mut self, _: VoterId, _: &BasicNode) -> Self {
        Self
    }
}

impl RaftNetwork<Types> for NoPeers {
    async fn append_entries(
        &mut self,
        _: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Reply<AppendEntriesResponse<VoterId>> {
        Err(unreachable().into())
    }

    async fn install_snapshot(
        &mut self,
        _: InstallSnapshotRequest<Types>,
        _: RPCOption,
    ) -> Reply<InstallSnapshotResponse<VoterId>, RaftError<VoterId, InstallSnapshotError>> {
        Err(unreachable().into())
    }

    async fn vote(&mut self, _: VoteRequest<VoterId>, _: RPCOption) -> Reply<VoteResponse<VoterId>> {
        Err(unreachable().into())
    }
}
