//! What a fetch finds in its partitions at one moment.

use tidelog_replica::Replica;
use tidelog_storage::{Read, ReadLimits, Slice};
use tidelog_wire::fetch_reply::{Advice, PartitionStatus};
use tidelog_wire::{ErrorCode, LeaderEpoch};
use tokio::task::block_in_place;

use super::session::{Key, Session, TopicRef, Want};
use crate::api::Caller;

pub(super) struct Seen {
    pub status: PartitionStatus,
    pub slice: Option<Slice>,
    /// Waiting could not improve on this.
    pub urgent: bool,
}

impl Seen {
    pub fn size(&self) -> usize {
        self.slice.as_ref().map_or(0, Slice::size)
    }
}

/// Also has the caller's watcher notified when any of the partitions changes.
pub(super) fn at_all(caller: &Caller<'_>, session: &Session, max_bytes: usize) -> Vec<Seen> {
    let mut taken = 0;
    let look = |(key, want): (&Key, &Want)| {
        // Only the first partition with records may exceed the limits, by one batch.
        let room = (want.max_bytes.min(max_bytes.saturating_sub(taken)), taken == 0);
        let seen = at_one(caller, key, want, room).unwrap_or_else(|code| {
            let status =
                PartitionStatus { advice: leader_of(caller, key, code), ..PartitionStatus::failed(code) };
            Seen { status, slice: None, urgent: true }
        });
        taken += seen.size();
        seen
    };
    session.wants.iter().map(look).collect()
}

fn at_one(caller: &Caller<'_>, key: &Key, want: &Want, room: (usize, bool)) -> Result<Seen, ErrorCode> {
    let partition = {
        let catalog = caller.node.catalog.read();
        catalog.replica_of(key.topic.find(&catalog)?, key.partition)?.0.clone()
    };
    let (status, read) =
        partition.look_and_watch(&caller.watcher, |replica| Ok((find(replica, want, room)?, true)))?;
    let slice =
        if matches!(read, Read::Cold(_)) { block_in_place(|| read.resolve()) } else { read.resolve() };
    let slice = slice.map_err(|error| partition.complain(error))?;
    let held_back = slice.as_ref().is_some_and(|slice| slice.end < status.high_watermark);
    Ok(Seen { status, slice, urgent: held_back || status.advice.is_some() })
}

fn find(
    replica: &Replica,
    want: &Want,
    (max_bytes, at_least_one): (usize, bool),
) -> Result<(PartitionStatus, Read), ErrorCode> {
    replica.check_leader(want.leader_epoch)?;
    let log = replica.log();
    let status = PartitionStatus {
        error: None,
        high_watermark: log.committed(),
        log_start: log.start(),
        advice: None,
    };
    if want.offset < log.start() {
        return Err(ErrorCode::OffsetOutOfRange);
    }
    if want.last_fetched_epoch != LeaderEpoch::NONE {
        let (epoch, end) = log.end_of_epoch(want.last_fetched_epoch).ok_or(ErrorCode::OffsetOutOfRange)?;
        if epoch < want.last_fetched_epoch || end.max(log.start()) < want.offset {
            let advice = Some(Advice::Diverged(epoch, end.max(log.start())));
            return Ok((PartitionStatus { advice, ..status }, Read::Nothing));
        }
    }
    if want.offset > log.end() {
        return Err(ErrorCode::OffsetOutOfRange);
    }
    let limits = ReadLimits { below: log.committed(), max_bytes, at_least_one };
    let has_room = max_bytes > 0 || at_least_one;
    Ok((status, if has_room { log.read(want.offset, limits) } else { Read::Nothing }))
}

fn leader_of(caller: &Caller<'_>, key: &Key, code: ErrorCode) -> Option<Advice> {
    let catalog = caller.node.catalog.read();
    let misdirected = matches!(code, ErrorCode::NotLeaderOrFollower | ErrorCode::FencedLeaderEpoch);
    let state = key.topic.find(&catalog).ok().filter(|_| misdirected)?.partition(key.partition)?;
    Some(Advice::AskLeader(state.leader?, state.epoch))
}

impl TopicRef {
    fn find<'a>(
        &self,
        catalog: &'a crate::catalog::Catalog,
    ) -> Result<&'a tidelog_cluster::Topic, ErrorCode> {
        Ok(match self {
            Self::Name(name) => catalog.topic_named(name)?,
            Self::Id(id) => catalog.topic(*id)?,
        })
    }
}
