//! What a fetch finds in its partitions at one moment.

use tidelog_access::Operation;
use tidelog_coordinator::Client;
use tidelog_replica::Replica;
use tidelog_storage::{AbortedIndex, Read, ReadLimits, Slice};
use tidelog_wire::fetch_reply::{Advice, PartitionStatus};
use tidelog_wire::{BrokerId, ErrorCode, LeaderEpoch, Offset, ProducerId};
use tokio::task::block_in_place;

use super::session::{Key, Session, TopicRef, Want};
use crate::api::{Caller, Demand};
use crate::clock;

pub(super) struct Seen {
    pub status: PartitionStatus,
    pub slice: Option<Slice>,
    /// The producer and the first offset of each aborted transaction in the slice, if the client wants those.
    pub aborted: Vec<(ProducerId, Offset)>,
    /// Waiting could not improve on this.
    pub urgent: bool,
}

impl Seen {
    pub fn size(&self) -> usize {
        self.slice.as_ref().map_or(0, Slice::size)
    }
}

/// Also has the caller's watcher notified when any of the partitions changes.
pub(super) fn at_all(caller: &Caller<'_>, client: Client, session: &Session, max_bytes: usize) -> Vec<Seen> {
    let mut taken = 0;
    let look = |(key, want): (&Key, &Want)| {
        // Only the first partition with records may exceed the limits, by one batch.
        let room = (want.max_bytes.min(max_bytes.saturating_sub(taken)), taken == 0);
        let seen = at_one(caller, client, key, want, session, room).unwrap_or_else(|code| {
            let status =
                PartitionStatus { advice: leader_of(caller, key, code), ..PartitionStatus::failed(code) };
            Seen { status, slice: None, aborted: Vec::new(), urgent: true }
        });
        taken += seen.size();
        seen
    };
    session.wants.iter().map(look).collect()
}

/// Where a client that named its rack is best served.
#[derive(Default)]
struct Nearby {
    /// This node is an in-sync replica in that rack.
    here: bool,
    others: Vec<BrokerId>,
}

fn at_one(
    caller: &Caller<'_>,
    client: Client,
    key: &Key,
    want: &Want,
    session: &Session,
    room: (usize, bool),
) -> Result<Seen, ErrorCode> {
    let (rack, read_committed) = (session.rack.as_deref(), session.read_committed);
    let (partition, nearby) = {
        let catalog = caller.node.catalog.read();
        let topic =
            caller.rights().topic(Operation::Read, key.topic.find(&catalog), key.topic.name_and_id().0)?;
        let partition = catalog.replica_of(topic, key.partition)?.0.clone();
        let in_rack = |id: &BrokerId| catalog.image.brokers()[id].rack.as_deref() == rack;
        let nearby = rack.and(topic.partition(key.partition)).map(|state| {
            let others: Vec<_> = state.isr.iter().copied().filter(in_rack).collect();
            Nearby { here: others.contains(&caller.node.id), others }
        });
        (partition, nearby.unwrap_or_default())
    };
    let look = |replica: &Replica| {
        let (status, read) = find(replica, (want, read_committed), &nearby, room)?;
        let wants_aborted = read_committed && !matches!(read, Read::Nothing);
        let aborted =
            if wants_aborted { replica.log().aborted_from(want.offset) } else { AbortedIndex::default() };
        Ok(((status, read, aborted), true))
    };
    let (status, read, aborted) = partition.look_and_watch(&caller.watcher, look).inspect_err(|code| {
        if *code == ErrorCode::OffsetOutOfRange {
            partition.deliveries.lock().note_out_of_range(
                clock::steady_ms(),
                client,
                &caller.connection,
                want.offset,
            );
        }
    })?;
    let is_cold = matches!(read, Read::Cold(_)) || aborted.is_cold();
    let resolve = || {
        let slice = read.resolve()?;
        let aborted = slice.iter().find(|slice| slice.size() > 0).map(|slice| aborted.before(slice.end));
        Ok((slice, aborted.transpose()?.unwrap_or_default()))
    };
    let resolved = if is_cold { block_in_place(resolve) } else { resolve() };
    let (slice, aborted) = resolved.map_err(|error| partition.complain(error))?;
    let served_to = slice.as_ref().map_or(want.offset, |slice| slice.end.max(want.offset));
    if caller.node.audits && status.advice.is_none() && want.noted.replace(Some(served_to)) != Some(served_to)
    {
        let served = want.offset..served_to;
        partition.deliveries.lock().note_served(clock::steady_ms(), client, &caller.connection, served);
    }
    let held_back = slice.as_ref().is_some_and(|slice| slice.end < readable_end(&status, read_committed));
    Ok(Seen { status, slice, aborted, urgent: held_back || status.advice.is_some() })
}

fn readable_end(status: &PartitionStatus, read_committed: bool) -> Offset {
    if read_committed { status.last_stable } else { status.high_watermark }
}

fn find(
    replica: &Replica,
    (want, read_committed): (&Want, bool),
    nearby: &Nearby,
    (max_bytes, at_least_one): (usize, bool),
) -> Result<(PartitionStatus, Read), ErrorCode> {
    replica.check_epoch(want.leader_epoch)?;
    let log = replica.log();
    // Only the leader can tell that an offset is out of range.
    let may_serve = replica.is_following() && nearby.here && (log.start()..=log.end()).contains(&want.offset);
    if replica.leader().is_none() && !may_serve {
        return Err(ErrorCode::NotLeaderOrFollower);
    }
    let status = PartitionStatus {
        error: None,
        high_watermark: log.committed(),
        last_stable: log.stable(),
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
    let mut followers = replica
        .leader()
        .filter(|_| !nearby.here)
        .into_iter()
        .flat_map(|it| it.followers_holding(want.offset));
    if let Some(nearer) = followers.find(|follower| nearby.others.contains(follower)) {
        return Ok((PartitionStatus { advice: Some(Advice::ReadFrom(nearer)), ..status }, Read::Nothing));
    }
    let limits = ReadLimits { below: readable_end(&status, read_committed), max_bytes, at_least_one };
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
    ) -> Result<&'a std::sync::Arc<tidelog_cluster::Topic>, ErrorCode> {
        match self {
            Self::Name(name) => catalog.topic_named(name),
            Self::Id(id) => catalog.topic(*id),
        }
    }
}
