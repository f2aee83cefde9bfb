//! Raft's three calls, carried as bytes over lines that the caller provides.

use std::io;
use std::time::Duration;

use openraft::error::{
    InstallSnapshotError, RPCError, RaftError, RemoteError, SnapshotMismatch, Unreachable,
};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, InstallSnapshotRequest, InstallSnapshotResponse,
    VoteRequest, VoteResponse,
};
use openraft::{BasicNode, Raft, RaftNetwork, RaftNetworkFactory, SnapshotSegmentId};
use serde::{Deserialize, Serialize};

use crate::format::{Payload, Position, SnapshotHead, Vote, Written};
use crate::{Error, Types, VoterId};

const RETRY_DELAY: Duration = Duration::from_millis(100);

pub trait Dialer: Send + Sync + 'static {
    type Line: Line;

    /// The line must reach that very voter, and not a later directory of the same node.
    fn line(&self, to: VoterId, address: &str) -> Self::Line;
}

pub trait Line: Send + Sync + 'static {
    /// Has the other end's [`Quorum::answer`](crate::Quorum::answer) run. It may be cancelled and called again.
    fn call(&mut self, request: Vec<u8>) -> impl Future<Output = io::Result<Vec<u8>>> + Send;
}

#[derive(Serialize, Deserialize)]
enum Request {
    Vote {
        vote: Vote,
        last: Option<Position>,
    },
    Append {
        vote: Vote,
        previous: Option<Position>,
        entries: Vec<(Position, Payload)>,
        committed: Option<Position>,
    },
    Snapshot {
        vote: Vote,
        head: SnapshotHead,
        offset: u64,
        data: Vec<u8>,
        done: bool,
    },
}

#[derive(Serialize, Deserialize)]
enum Response {
    Voted {
        vote: Vote,
        granted: bool,
        last: Option<Position>,
    },
    Appended,
    AppendedUpTo(Option<Position>),
    Conflict,
    HigherVote(Vote),
    Received(Vote),
    /// The snapshot must be sent again from its start.
    LostPlace,
}

/// Whether the bytes are a call or an answer to one. It is for the fuzz targets.
pub fn is_message(bytes: &[u8]) -> bool {
    postcard::from_bytes::<Request>(bytes).is_ok() | postcard::from_bytes::<Response>(bytes).is_ok()
}

pub(crate) async fn answer(raft: &Raft<Types>, request: &[u8]) -> Result<Vec<u8>, Error> {
    let response = match postcard::from_bytes(request).map_err(Error::new)? {
        Request::Vote { vote, last } => {
            let request = VoteRequest::new(Written::from_form(vote), Written::from_form(last));
            let VoteResponse { vote, vote_granted, last_log_id } =
                raft.vote(request).await.map_err(Error::new)?;
            Response::Voted { vote: vote.to_form(), granted: vote_granted, last: last_log_id.to_form() }
        }
        Request::Append { vote, previous, entries, committed } => {
            let request = AppendEntriesRequest {
                vote: Written::from_form(vote),
                prev_log_id: Written::from_form(previous),
                entries: entries.into_iter().map(Written::from_form).collect(),
                leader_commit: Written::from_form(committed),
            };
            match raft.append_entries(request).await.map_err(Error::new)? {
                AppendEntriesResponse::Success => Response::Appended,
                AppendEntriesResponse::PartialSuccess(last) => Response::AppendedUpTo(last.to_form()),
                AppendEntriesResponse::Conflict => Response::Conflict,
                AppendEntriesResponse::HigherVote(vote) => Response::HigherVote(vote.to_form()),
            }
        }
        Request::Snapshot { vote, head, offset, data, done } => {
            let (vote, meta) = (Written::from_form(vote), Written::from_form(head));
            match raft.install_snapshot(InstallSnapshotRequest { vote, meta, offset, data, done }).await {
                Ok(response) => Response::Received(response.vote.to_form()),
                Err(RaftError::APIError(InstallSnapshotError::SnapshotMismatch(_))) => Response::LostPlace,
                Err(fatal) => return Err(Error::new(fatal)),
            }
        }
    };
    postcard::to_stdvec(&response).map_err(Error::new)
}

pub(crate) struct Network<D>(pub D);

pub(crate) struct Peer<L> {
    id: VoterId,
    line: L,
}

type Reply<T, E = RaftError<VoterId>> = Result<T, RPCError<VoterId, BasicNode, E>>;

impl<D: Dialer> RaftNetworkFactory<Types> for Network<D> {
    type Network = Peer<D::Line>;

    async fn new_client(&mut self, id: VoterId, node: &BasicNode) -> Self::Network {
        Peer { id, line: self.0.line(id, &node.addr) }
    }
}

impl<L: Line> Peer<L> {
    async fn call(&mut self, request: Request) -> Result<Response, Unreachable> {
        let request = postcard::to_stdvec(&request).expect("plain data serialises");
        let response = self.line.call(request).await.map_err(|error| Unreachable::new(&error))?;
        postcard::from_bytes(&response).map_err(|error| Unreachable::new(&error))
    }
}

fn beside_the_point() -> Unreachable {
    Unreachable::new(&io::Error::other("the response does not fit the request"))
}

impl<L: Line> RaftNetwork<Types> for Peer<L> {
    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Reply<AppendEntriesResponse<VoterId>> {
        let request = Request::Append {
            vote: request.vote.to_form(),
            previous: request.prev_log_id.to_form(),
            entries: request.entries.into_iter().map(Written::to_form).collect(),
            committed: request.leader_commit.to_form(),
        };
        Ok(match self.call(request).await? {
            Response::Appended => AppendEntriesResponse::Success,
            Response::AppendedUpTo(last) => AppendEntriesResponse::PartialSuccess(Written::from_form(last)),
            Response::Conflict => AppendEntriesResponse::Conflict,
            Response::HigherVote(vote) => AppendEntriesResponse::HigherVote(Written::from_form(vote)),
            _ => Err(beside_the_point())?,
        })
    }

    async fn install_snapshot(
        &mut self,
        InstallSnapshotRequest { vote, meta, offset, data, done }: InstallSnapshotRequest<Types>,
        _: RPCOption,
    ) -> Reply<InstallSnapshotResponse<VoterId>, RaftError<VoterId, InstallSnapshotError>> {
        let id = meta.snapshot_id.clone();
        match self
            .call(Request::Snapshot { vote: vote.to_form(), head: meta.to_form(), offset, data, done })
            .await?
        {
            Response::Received(vote) => Ok(InstallSnapshotResponse { vote: Written::from_form(vote) }),
            Response::LostPlace => {
                let at = |offset| SnapshotSegmentId { id: id.clone(), offset };
                let mismatch = SnapshotMismatch { expect: at(0), got: at(offset) };
                Err(RemoteError::new(self.id, RaftError::APIError(mismatch.into())))?
            }
            _ => Err(beside_the_point())?,
        }
    }

    async fn vote(&mut self, request: VoteRequest<VoterId>, _: RPCOption) -> Reply<VoteResponse<VoterId>> {
        match self
            .call(Request::Vote { vote: request.vote.to_form(), last: request.last_log_id.to_form() })
            .await?
        {
            Response::Voted { vote, granted, last } => Ok(VoteResponse {
                vote: Written::from_form(vote),
                vote_granted: granted,
                last_log_id: Written::from_form(last),
            }),
            _ => Err(beside_the_point())?,
        }
    }

    fn backoff(&self) -> Backoff {
        Backoff::new(std::iter::repeat(RETRY_DELAY))
    }
}
