//! Finding offsets by time and by epoch, and moving the start of a log.

use anyhow::Result;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{
    ApiKey, DeleteRecordsRequest, ListOffsetsRequest, OffsetForLeaderEpochRequest,
};

use super::setup::{TIMEOUT_MS, Topic};
use super::{Scenario, fetch, produce, text};
use crate::diff::batch::{Batch, ORIGIN_MS};
use crate::diff::codec::Codec;
use crate::diff::session::Session;

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("offsets by time", ApiKey::ListOffsets, by_time),
    Scenario::new("offsets by name", ApiKey::ListOffsets, by_name),
    Scenario::new("offsets by epoch", ApiKey::OffsetForLeaderEpoch, by_epoch),
    Scenario::new("delete records", ApiKey::DeleteRecords, delete_records),
];

pub const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
pub const LARGEST_TIMESTAMP: i64 = -3;

fn by_time(s: &mut Session) -> Result<()> {
    let topic = s.topic("t", 1, &[("index.interval.bytes", "200")])?;
    let mut end = 0;
    for batch in 0..25 {
        // Rising on the whole, with ties and steps back, as from producers whose clocks disagree.
        let times: Vec<_> = (0..s.rng.u8(1..6)).map(|_| ORIGIN_MS + 4 * batch + s.rng.i64(0..20)).collect();
        let batch = Batch::at(&times).compressed(s.pick(&Codec::ALL));
        s.append(&topic, 0, &batch)?;
        end += times.len() as i64;
    }
    for (log, start) in [("whole", 0), ("trimmed", s.rng.i64(1..end)), ("emptied", end)] {
        s.quietly(0, &delete_request(&topic, 0, start))?;
        for _ in 0..25 {
            let time = ORIGIN_MS + s.rng.i64(-5..125);
            s.call(format!("a time in the {log} log"), &request(&topic, 0, time))?;
        }
        for time in [0, i64::MAX, EARLIEST, LATEST, LARGEST_TIMESTAMP] {
            s.call(format!("{time} in the {log} log"), &request(&topic, 0, time))?;
        }
    }
    Ok(())
}

/// The negative timestamps, each of which names an offset from some version on.
fn by_name(s: &mut Session) -> Result<()> {
    let topic = s.topic("t", 2, &[])?;
    s.append(&topic, 0, &Batch::at(&[ORIGIN_MS, ORIGIN_MS + 9, ORIGIN_MS + 9]))?;
    s.append(&topic, 0, &Batch::at(&[ORIGIN_MS + 9, ORIGIN_MS + 1]))?;
    for (partition, log) in [(0, "full"), (1, "empty"), (2, "unknown")] {
        for time in (-7..=0).chain([i64::MIN]) {
            let isolation = s.rng.i8(0..2);
            let lookup = request(&topic, partition, time);
            let lookup = lookup.with_isolation_level(s.since(ApiKey::ListOffsets, 2, isolation));
            s.call(format!("{time} in the {log} log"), &lookup)?;
        }
    }
    let changed = |change: &dyn Fn(&mut Vec<ListOffsetsPartition>)| {
        let mut lookup = request(&topic, 0, LATEST);
        change(&mut lookup.topics[0].partitions);
        lookup
    };
    for epoch in [0, 1, -2] {
        s.call(format!("leader epoch {epoch}"), &changed(&|asked| asked[0].current_leader_epoch = epoch))?;
    }
    s.call("a partition twice", &changed(&|asked| asked.push(asked[0].clone().with_timestamp(EARLIEST))))?;
    s.call("no partitions", &changed(&Vec::clear))?;
    s.call("unknown topic", &request(&Topic::unknown(s), 0, LATEST))?;
    // Some clients leave the field at zero, and tools send -2.
    for replica in [0, -2] {
        s.call(format!("as replica {replica}"), &request(&topic, 0, LATEST).with_replica_id(replica.into()))?;
    }
    let unknown_isolation = s.since(ApiKey::ListOffsets, 2, 2);
    s.check("unknown isolation", &request(&topic, 0, LATEST).with_isolation_level(unknown_isolation))
        .map(drop)
}

fn by_epoch(s: &mut Session) -> Result<()> {
    let (topic, unknown) = (s.topic("t", 3, &[])?, Topic::unknown(s));
    s.append(&topic, 0, &Batch::of(3))?;
    s.append(&topic, 1, &Batch::of(3))?;
    s.quietly(0, &delete_request(&topic, 1, 3))?;
    let logs = [("full", &topic, 0), ("emptied", &topic, 1), ("empty", &topic, 2), ("unknown", &topic, 3)];
    for (log, topic, partition) in logs.into_iter().chain([("unknown topic's", &unknown, 0)]) {
        for (current, wanted) in [(-1, 0), (0, 0), (1, 0), (-2, 0), (0, 1), (0, -1), (0, -2)] {
            let partition = OffsetForLeaderPartition::default()
                .with_partition(partition)
                .with_current_leader_epoch(current)
                .with_leader_epoch(wanted);
            let topic = OffsetForLeaderTopic::default().with_topic(text(&topic.name));
            let lookup = OffsetForLeaderEpochRequest::default()
                .with_replica_id((-1).into())
                .with_topics(vec![topic.with_partitions(vec![partition])]);
            s.call(format!("epoch {wanted} of the {log} log, believing in {current}"), &lookup)?;
        }
    }
    Ok(())
}

fn delete_records(s: &mut Session) -> Result<()> {
    for policy in ["delete", "compact", "compact,delete", ""] {
        s.part(format!("policy {policy:?}"), |s| {
            let topic = s.topic("t", 1, &[("cleanup.policy", policy)])?;
            s.call("while empty", &delete_request(&topic, 0, -1))?;
            (0..3).try_for_each(|_| s.append(&topic, 0, &Batch::of(3)))?;
            for offset in [0, 4, 2, 10, -2, 6, -1, 9] {
                s.call(format!("up to {offset}"), &delete_request(&topic, 0, offset))?;
                s.call("start offset", &request(&topic, 0, EARLIEST))?;
                s.call("read", &fetch::request(&topic, vec![fetch::at(0, 4)]))?;
            }
            s.call("write", &produce::request(&topic, 0, Batch::of(1).encode())).map(drop)
        });
    }
    let topic = s.topic("t", 1, &[])?;
    s.call("unknown partition", &delete_request(&topic, 1, 0))?;
    s.call("unknown topic", &delete_request(&Topic::unknown(s), 0, 0))?;
    let internal = Topic { name: super::setup::OFFSETS_TOPIC.to_owned(), ..topic };
    s.call("internal topic", &delete_request(&internal, 0, 0)).map(drop)
}

pub fn request(topic: &Topic, partition: i32, timestamp: i64) -> ListOffsetsRequest {
    let partition = ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(timestamp);
    let topic = ListOffsetsTopic::default().with_name(text(&topic.name)).with_partitions(vec![partition]);
    ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_topics(vec![topic])
        .with_timeout_ms(TIMEOUT_MS)
}

pub fn delete_request(topic: &Topic, partition: i32, offset: i64) -> DeleteRecordsRequest {
    let partition = DeleteRecordsPartition::default().with_partition_index(partition).with_offset(offset);
    let topic = DeleteRecordsTopic::default().with_name(text(&topic.name)).with_partitions(vec![partition]);
    DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS)
}
