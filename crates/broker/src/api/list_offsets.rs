use std::collections::HashSet;

use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use tidelog_storage::{Found, TimeSearch};
use tidelog_wire::batch::NO_TIMESTAMP;
use tidelog_wire::{ErrorCode, LeaderEpoch};
use tokio::task::block_in_place;

use super::fields::{READ_COMMITTED, code, drop_repeats};
use crate::node::Node;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const LARGEST_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;

enum Lookup {
    Known(Option<Found>),
    /// With whether finding nothing is an answer.
    Search(TimeSearch, Result<(), ErrorCode>),
}

pub async fn handle(node: &Node, request: ListOffsetsRequest, version: i16) -> ListOffsetsResponse {
    let mut all: Vec<_> = request
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|it| (&topic.name, it.partition_index)))
        .collect();
    let repeated = drop_repeats(&mut all, |key| *key);

    let mut reply = ListOffsetsResponse::default();
    let mut answered = HashSet::new();
    for topic in request.topics.iter().filter(|topic| !topic.partitions.is_empty()) {
        let mut answers = Vec::with_capacity(topic.partitions.len());
        for wanted in &topic.partitions {
            let key = (&topic.name, wanted.partition_index);
            let found = match repeated.contains(&key) {
                true if !answered.insert(key) => continue,
                true => Err(ErrorCode::InvalidRequest),
                false => look_up(node, &topic.name, wanted, (version, request.isolation_level)).await,
            };
            let mut answer = ListOffsetsPartitionResponse::default()
                .with_partition_index(wanted.partition_index)
                .with_error_code(code(&found));
            if let Ok(Some(found)) = found {
                (answer.offset, answer.timestamp) = (found.offset.0, found.timestamp);
                answer.leader_epoch = if version >= 4 { found.epoch.0 } else { -1 };
            } else if found == Err(ErrorCode::OffsetNotAvailable) && version < 5 {
                answer.error_code = ErrorCode::LeaderNotAvailable.code();
            }
            answers.push(answer);
        }
        reply
            .topics
            .push(ListOffsetsTopicResponse::default().with_name(topic.name.clone()).with_partitions(answers));
    }
    reply
}

async fn look_up(
    node: &Node,
    topic: &str,
    wanted: &ListOffsetsPartition,
    (version, isolation): (i16, i8),
) -> Result<Option<Found>, ErrorCode> {
    let first_version = match wanted.timestamp {
        EARLIEST.. => 1,
        LARGEST_TIMESTAMP => 7,
        EARLIEST_LOCAL => 8,
        LATEST_TIERED => 9,
        _ => i16::MAX,
    };
    if version < first_version {
        return Err(ErrorCode::UnsupportedVersion);
    }
    let partition = node.catalog.read().partition_named(topic, wanted.partition_index)?;
    let lookup = partition.look(|replica| {
        replica.check_leader(LeaderEpoch(wanted.current_leader_epoch))?;
        let log = replica.log();
        let end = if isolation == READ_COMMITTED { log.stable() } else { log.committed() };
        let known_end = replica.readable_end().map(|_| end);
        let at = |offset, epoch| Lookup::Known(Some(Found { offset, timestamp: NO_TIMESTAMP, epoch }));
        Ok(match wanted.timestamp {
            LATEST => at(known_end?, replica.epoch()),
            EARLIEST | EARLIEST_LOCAL => at(log.start(), log.epoch_at(log.start())),
            LATEST_TIERED => Lookup::Known(None),
            LARGEST_TIMESTAMP => Lookup::Search(log.time_search(known_end?), Ok(())),
            _ => Lookup::Search(log.time_search(end), known_end.map(drop)),
        })
    })?;
    let (search, if_none) = match lookup {
        Lookup::Known(found) => return Ok(found),
        Lookup::Search(search, if_none) => (search, if_none),
    };
    let _alone = node.inflating.acquire().await;
    let found = block_in_place(|| match wanted.timestamp {
        LARGEST_TIMESTAMP => search.latest(),
        timestamp => search.first_at_or_after(timestamp),
    });
    match found.map_err(|error| partition.complain(error))? {
        None => if_none.map(|()| None),
        found => Ok(found),
    }
}
