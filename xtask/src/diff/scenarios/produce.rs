//! Produce with well-formed batches: codecs, acknowledgements, timestamps and topics' limits.

use anyhow::Result;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ProduceRequest};
use xtask::clock::now_ms;

use super::setup::{OFFSETS_TOPIC, TIMEOUT_MS, Topic};
use super::{Scenario, fetch, lookups, text};
use crate::diff::batch::{Batch, ORIGIN_MS};
use crate::diff::codec::Codec;
use crate::diff::session::Session;

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("produce codecs", ApiKey::Produce, codecs),
    Scenario::new("produce acks", ApiKey::Produce, acks),
    Scenario::new("produce targets", ApiKey::Produce, targets),
    Scenario::new("produce timestamps", ApiKey::Produce, timestamps),
    Scenario::new("produce limits", ApiKey::Produce, limits),
];

const HOUR_MS: i64 = 3_600_000;

fn codecs(s: &mut Session) -> Result<()> {
    for target in ["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"] {
        s.part(format!("stored as {target}"), |s| {
            let time = s.pick(&["CreateTime", "LogAppendTime"]);
            let topic = s.topic("t", 1, &[("compression.type", target), ("message.timestamp.type", time)])?;
            for codec in Codec::ALL {
                let batch = Batch::random(&mut s.rng).compressed(codec);
                s.call(format!("{codec:?}"), &request(&topic, 0, batch.encode()))?;
            }
            fetch::read_back(s, &topic, 0)
        });
    }
    Ok(())
}

fn acks(s: &mut Session) -> Result<()> {
    for acks in [1, -1, 2, -2] {
        s.part(format!("acks {acks}"), |s| {
            let topic = s.topic("t", 1, &[])?;
            s.call("write", &request(&topic, 0, Batch::of(2).encode()).with_acks(acks))?;
            s.call("no time", &request(&topic, 0, Batch::of(1).encode()).with_acks(1).with_timeout_ms(0))?;
            s.call("write for all", &request(&topic, 0, Batch::of(1).encode()))?;
            fetch::read_back(s, &topic, 0)
        });
    }
    let topic = s.topic("t", 2, &[])?;
    s.part("acks 0", |s| {
        let mut connection = s.connect()?;
        s.send(&mut connection, "write", &request(&topic, 0, Batch::of(2).encode()).with_acks(0))?;
        let next = s.send(&mut connection, "next", &request(&topic, 0, Batch::of(1).encode()))?;
        s.receive(&mut connection, &next);
        fetch::read_back(s, &topic, 0)
    });
    for (label, partition, records) in [("to nowhere", 9, Batch::of(1).encode()), ("of junk", 0, vec![7; 80])]
    {
        s.part(format!("acks 0 {label}"), |s| {
            let mut connection = s.connect()?;
            s.send(&mut connection, "write", &request(&topic, partition, records).with_acks(0))?;
            let next = s.send(&mut connection, "next", &ApiVersionsRequest::default())?;
            s.receive(&mut connection, &next);
            Ok(())
        });
    }
    s.part("pipelined", |s| {
        let mut connection = s.connect()?;
        let mut sent = Vec::new();
        for _ in 0..8 {
            let write = request(&topic, s.pick(&[1, 1, 9]), Batch::random(&mut s.rng).encode());
            let write = write.with_acks(s.pick(&[1, -1]));
            sent.push(s.send(&mut connection, "write", &write)?);
        }
        sent.push(s.send(&mut connection, "last write", &request(&topic, 1, Batch::of(1).encode()))?);
        let end = s.send(&mut connection, "end offset", &lookups::request(&topic, 1, lookups::LATEST))?;
        for write in &sent {
            s.receive(&mut connection, write);
        }
        s.receive(&mut connection, &end);
        Ok(())
    });
    Ok(())
}

fn targets(s: &mut Session) -> Result<()> {
    let (topic, other, unknown) = (s.topic("t", 3, &[])?, s.topic("u", 2, &[])?, Topic::unknown(s));
    let named = |name: &str| Topic { name: name.to_owned(), id: uuid::Uuid::nil() };
    let valid = || Batch::of(2).encode();
    let to = |topic: &Topic, partitions: &[i32]| data(topic, partitions.iter().map(|&p| (p, Some(valid()))));
    let mixed = [(0, Some(valid())), (1, Some(vec![0; 70])), (5, Some(valid()))];
    let cases = [
        ("several topics", vec![to(&topic, &[1, 0]), to(&other, &[0])]),
        ("some partitions bad", vec![data(&other, mixed), to(&unknown, &[0])]),
        ("unknown topic", vec![to(&unknown, &[0, 1])]),
        ("unknown partitions", vec![to(&topic, &[3, -1, i32::MAX])]),
        ("illegal name", vec![to(&named("a b"), &[0]), to(&named(""), &[0])]),
        ("internal topic", vec![to(&named(OFFSETS_TOPIC), &[0])]),
        ("no topics", vec![]),
        ("no partitions", vec![to(&topic, &[])]),
        ("a partition twice", vec![to(&topic, &[2, 2])]),
    ];
    for (label, topics) in cases {
        s.part(label, |s| s.check("", &request(&topic, 0, valid()).with_topic_data(topics)).map(drop));
    }
    s.part("null records", |s| {
        let null = request(&topic, 0, valid()).with_topic_data(vec![data(&topic, [(0, None)])]);
        let mut connection = s.connect()?;
        let sent = s.send(&mut connection, "", &null)?;
        s.listen(&mut connection, &sent);
        Ok(())
    });
    Ok(())
}

fn timestamps(s: &mut Session) -> Result<()> {
    // The same on both brokers' sides, unless the day turns between them.
    let in_days = |days: i64| (now_ms() / (24 * HOUR_MS) + days) * 24 * HOUR_MS;
    let append_time = [("message.timestamp.type", "LogAppendTime")];
    let recent_only = [("message.timestamp.before.max.ms", "60000")];
    let any_future = [("message.timestamp.after.max.ms", "9223372036854775807")];
    let cases: [(&str, &[_], &[i64]); 11] = [
        ("out of order", &[], &[ORIGIN_MS + 5, ORIGIN_MS + 9, ORIGIN_MS]),
        ("none", &[], &[-1, -1]),
        ("negative", &[], &[-5, -2, -9]),
        ("zero", &[], &[0]),
        ("future", &[], &[ORIGIN_MS, in_days(3), in_days(4)]),
        ("future allowed", &any_future, &[in_days(3), i64::MAX]),
        ("least", &any_future, &[i64::MIN]),
        ("too old", &recent_only, &[ORIGIN_MS, ORIGIN_MS + 1]),
        ("none where age is limited", &recent_only, &[-1]),
        ("append time", &append_time, &[ORIGIN_MS, ORIGIN_MS + 7]),
        ("append time ignores the future", &append_time, &[in_days(3)]),
    ];
    for (label, configs, timestamps) in cases {
        s.part(label, |s| {
            let topic = s.topic("t", 1, configs)?;
            let batch = Batch::at(timestamps).compressed(s.pick(&[Codec::Plain, Codec::Lz4]));
            s.call("write", &request(&topic, 0, batch.encode()))?;
            s.at_least(ApiKey::ListOffsets, 7);
            s.call("largest", &lookups::request(&topic, 0, lookups::LARGEST_TIMESTAMP))?;
            s.call("first dated", &lookups::request(&topic, 0, 0))?;
            fetch::read_back(s, &topic, 0)
        });
    }
    Ok(())
}

fn limits(s: &mut Session) -> Result<()> {
    let fits = Batch::with_value_bytes(900);
    let limit = fits.encode().len().to_string();
    let mut compressible = Batch::of(1).compressed(Codec::Gzip);
    compressible.records[0].value = Some(vec![b'a'; 50_000]);
    let mut keyless = Batch::of(4);
    (keyless.records[1].key, keyless.records[3].key) = (None, None);
    let mut empty_key = Batch::of(1);
    empty_key.records[0].key = Some(Vec::new());

    let small = [("max.message.bytes", limit.as_str())];
    let small_and_plain = [small[0], ("compression.type", "uncompressed")];
    let compacted = [("cleanup.policy", "compact")];
    let small_segments = [("segment.bytes", "1048576"), ("max.message.bytes", "2000000")];
    let cases: [(&str, &[_], Batch); 11] = [
        ("exactly the limit", &small, fits),
        ("one byte over", &small, Batch::with_value_bytes(901)),
        ("over only when inflated", &small, compressible.clone()),
        ("over once stored plain", &small_and_plain, compressible),
        ("over the default", &[], Batch::with_value_bytes(1_048_600)),
        ("larger than a segment", &small_segments, Batch::with_value_bytes(1_048_600)),
        ("no key where compacted", &compacted, keyless.clone()),
        ("no key where compacted, compressed", &compacted, keyless.clone().compressed(Codec::Lz4)),
        ("no key where compacted and deleted", &[("cleanup.policy", "delete,compact")], keyless),
        ("empty key where compacted", &compacted, empty_key),
        ("too few replicas", &[("min.insync.replicas", "2")], Batch::of(1)),
    ];
    for (label, configs, batch) in cases {
        s.part(label, |s| {
            let topic = s.topic("t", 1, configs)?;
            s.call("write", &request(&topic, 0, batch.encode()))?;
            s.call("end offset", &lookups::request(&topic, 0, lookups::LATEST)).map(drop)
        });
    }
    Ok(())
}

pub fn request(topic: &Topic, partition: i32, records: Vec<u8>) -> ProduceRequest {
    ProduceRequest::default()
        .with_acks(-1)
        .with_timeout_ms(TIMEOUT_MS)
        .with_topic_data(vec![data(topic, [(partition, Some(records))])])
}

fn data(topic: &Topic, partitions: impl IntoIterator<Item = (i32, Option<Vec<u8>>)>) -> TopicProduceData {
    let partitions = partitions.into_iter().map(|(index, records)| {
        PartitionProduceData::default().with_index(index).with_records(records.map(Into::into))
    });
    TopicProduceData::default()
        .with_name(text(&topic.name))
        .with_topic_id(topic.id)
        .with_partition_data(partitions.collect())
}
