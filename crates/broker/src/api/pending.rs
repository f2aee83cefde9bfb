//! Replies that wait for their records to be committed.

use kafka_protocol::messages::{ApiKey, OffsetCommitResponse, ProduceResponse};
use tidelog_wire::ErrorCode;
use tidelog_wire::frame::{ReplyTo, Unencodable};
use tokio::time::Instant;

use super::{Caller, offset_commit, produce};
use crate::partition::Written;

/// The places of a topic in a reply, and of a partition in that.
pub(super) type Place = (usize, usize);

pub(super) enum Reply {
    Produce(ProduceResponse),
    Commit(OffsetCommitResponse),
}

/// It says success for all that it still waits for.
pub struct Pending {
    pub deadline: Instant,
    pub(super) to: ReplyTo,
    pub(super) reply: Reply,
    pub(super) waits: Vec<(Place, Written)>,
    /// How many partitions the reply names.
    pub(super) partitions: usize,
}

impl Pending {
    pub fn key(&self) -> ApiKey {
        match self.reply {
            Reply::Produce(_) => ApiKey::Produce,
            Reply::Commit(_) => ApiKey::OffsetCommit,
        }
    }

    /// Says whether this is the reply to that request.
    pub fn throttle(&mut self, correlation_id: i32, time_ms: i32) -> bool {
        let field = match &mut self.reply {
            Reply::Produce(reply) => &mut reply.throttle_time_ms,
            Reply::Commit(reply) => &mut reply.throttle_time_ms,
        };
        let is_meant = self.to.correlation_id == correlation_id;
        if is_meant {
            *field = time_ms;
        }
        is_meant
    }

    /// In proportion to its memory.
    pub fn weight(&self) -> usize {
        1 + self.partitions
    }

    /// If it is not, the caller's watcher is notified when it may be.
    pub fn is_settled(&mut self, caller: &Caller<'_>) -> bool {
        while let Some((place, written)) = self.waits.last() {
            let timed_out = || (Instant::now() >= self.deadline).then_some(Err(ErrorCode::RequestTimedOut));
            match (written.fate(&caller.watcher).or_else(timed_out), &mut self.reply) {
                (None, _) => return false,
                (Some(Ok(())), _) => {}
                (Some(Err(code)), Reply::Produce(reply)) => produce::fail(reply, *place, code.into()),
                (Some(Err(code)), Reply::Commit(reply)) => {
                    offset_commit::fail(reply, crate::shards::coordinator_error(code))
                }
            }
            self.waits.pop();
        }
        true
    }

    pub fn encode(self, caller: &Caller<'_>, out: &mut Vec<u8>) -> Result<(), Unencodable> {
        match self.reply {
            Reply::Produce(mut reply) => {
                produce::name_leaders(caller, &mut reply, self.to.version);
                self.to.encode(&reply, out)
            }
            Reply::Commit(reply) => self.to.encode(&reply, out),
        }
    }
}
