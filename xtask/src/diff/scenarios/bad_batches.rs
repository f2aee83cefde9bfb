//! Batches that are wrong in one way each: which are refused, with which error, and what gets stored.

use anyhow::Result;
use kafka_protocol::messages::ApiKey;

use super::{Scenario, fetch, produce};
use crate::diff::batch::{self, Batch, ORIGIN_MS, varint, with_length};
use crate::diff::codec::Codec;
use crate::diff::session::Session;

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("bad batch framing", ApiKey::Produce, framing),
    Scenario::new("bad batch headers", ApiKey::Produce, headers),
    Scenario::new("bad batch records", ApiKey::Produce, records),
    Scenario::new("bad batch compression", ApiKey::Produce, compression),
];

/// Zstd is left out where the version would refuse it whatever else is wrong.
const PACKED: [Codec; 4] = [Codec::Gzip, Codec::Xerial, Codec::Snappy, Codec::Lz4];

fn framing(s: &mut Session) -> Result<()> {
    let valid = Batch::random(&mut s.rng).encode();
    let patched = |at: usize, bytes: &[u8]| [&valid[..at], bytes, &valid[at + bytes.len()..]].concat();
    let with_length = |length: i32| patched(8, &length.to_be_bytes());
    let length = (valid.len() - batch::PREFIX_BYTES) as i32;
    let flipped = s.rng.usize(17..valid.len());
    let cases = [
        ("no bytes", Vec::new()),
        ("less than a prefix", valid[..7].to_vec()),
        ("only a prefix", valid[..batch::PREFIX_BYTES].to_vec()),
        ("half a header", valid[..40].to_vec()),
        ("last byte missing", valid[..valid.len() - 1].to_vec()),
        ("a few bytes after", [&valid[..], &[1, 2, 3]].concat()),
        ("half a batch after", [&valid[..], &valid[..40]].concat()),
        ("zeros after", [&valid[..], &[0; 70]].concat()),
        ("two batches", valid.repeat(2)),
        ("length zero", with_length(0)),
        ("length negative", with_length(-1)),
        ("length below a header", with_length(30)),
        ("length one short", with_length(length - 1)),
        ("length huge", with_length(i32::MAX)),
        ("one bit flipped", patched(flipped, &[valid[flipped] ^ 4])),
        ("magic 1 on a batch", patched(16, &[1])),
        ("magic 3", patched(16, &[3])),
        ("magic negative", patched(16, &[0xff])),
        ("message of magic 0", batch::legacy_message(0)),
        ("message of magic 1", batch::legacy_message(1)),
    ];
    try_each(s, cases.map(|(label, bytes)| (label.to_owned(), bytes)).into())
}

type Damage = fn(&mut Batch);

fn headers(s: &mut Session) -> Result<()> {
    let damages: &[(&str, Damage)] = &[
        ("base offset set", |b| b.base_offset = 77),
        ("base offset negative", |b| b.base_offset = -1),
        ("leader epoch set", |b| b.leader_epoch = 9),
        ("count zero", |b| b.count = 0),
        ("count negative", |b| b.count = -1),
        ("count too high", |b| b.count += 1),
        ("last delta too high", |b| b.last_offset_delta += 1),
        ("last delta negative", |b| b.last_offset_delta = -2),
        ("fewer records than declared", |b| _ = b.records.pop()),
        ("more records than declared", |b| (b.count, b.last_offset_delta) = (2, 1)),
        ("huge count declared", |b| (b.count, b.last_offset_delta) = (i32::MAX, i32::MAX - 1)),
        ("no records", |b| (b.count, b.last_offset_delta, b.records) = (0, -1, Vec::new())),
        ("max timestamp unset", |b| b.max_timestamp = -1),
        ("max timestamp too low", |b| b.max_timestamp = ORIGIN_MS),
        ("max timestamp too high", |b| b.max_timestamp += 1000),
        ("append time claimed", |b| b.flags = batch::LOG_APPEND_TIME),
        ("control", |b| b.flags = batch::CONTROL),
        ("transactional without a producer", |b| b.flags = batch::TRANSACTIONAL),
        ("delete horizon claimed", |b| b.flags = batch::DELETE_HORIZON),
        ("unknown attribute", |b| b.flags = 1 << 9),
        ("producer without a sequence", |b| (b.producer_id, b.producer_epoch) = (1 << 40, 0)),
        ("producer without an epoch", |b| (b.producer_id, b.base_sequence) = (1 << 40, 0)),
        ("sequence without a producer", |b| b.base_sequence = 5),
        ("producer id below -1", |b| (b.producer_id, b.producer_epoch, b.base_sequence) = (-7, 0, 0)),
        ("offset deltas all zero", |b| b.records.iter_mut().for_each(|record| record.offset_delta = 0)),
        ("offset deltas swapped", |b| b.records.swap(0, 1)),
        ("offset deltas with a gap", |b| b.records[2].offset_delta = 5),
        ("offset delta negative", |b| b.records[0].offset_delta = -1),
        ("record attributes set", |b| b.records[1].attributes = 0x55),
        ("header key not UTF-8", |b| b.records[1].headers = vec![(vec![0xff, 0xfe], None)]),
        ("header key empty", |b| b.records[1].headers = vec![(Vec::new(), Some(Vec::new()))]),
    ];
    let mut cases = Vec::new();
    for (label, damage) in damages {
        for (packing, codec) in [("plain", Codec::Plain), ("compressed", s.pick(&PACKED))] {
            let mut batch = Batch::of(3).compressed(codec);
            damage(&mut batch);
            cases.push((format!("{label}, {packing}"), batch.encode()));
        }
    }
    try_each(s, cases)
}

fn records(s: &mut Session) -> Result<()> {
    let body = Batch::of(1).records[0].body();
    let declared = |length: i64| [varint(length), body.clone()].concat();
    // No attributes and no deltas, then the given lengths and counts.
    let numbers = |numbers: &[i64]| {
        with_length(&[0, 0, 0].iter().chain(numbers).flat_map(|&number| varint(number)).collect::<Vec<_>>())
    };
    let payloads = [
        ("nothing", Vec::new()),
        ("length zero", declared(0)),
        ("length negative", declared(-1)),
        ("length one short", declared(body.len() as i64 - 1)),
        ("length one over", declared(body.len() as i64 + 1)),
        ("length of a megabyte", declared(1 << 20)),
        ("length never ends", vec![0xff; 12]),
        ("spare byte inside", with_length(&[&body[..], &[0]].concat())),
        ("spare byte after", [with_length(&body), vec![0]].concat()),
        ("key past the end", numbers(&[500, -1, 0])),
        ("key length below -1", numbers(&[-2, -1, 0])),
        ("value past the end", numbers(&[-1, 500, 0])),
        ("value length below -1", numbers(&[-1, -2, 0])),
        ("header count missing", numbers(&[-1, -1])),
        ("header count negative", numbers(&[-1, -1, -1])),
        ("header count too high", numbers(&[-1, -1, 1000])),
        ("header key null", numbers(&[-1, -1, 1, -1, -1])),
        ("header value past the end", numbers(&[-1, -1, 1, 0, 500])),
        ("padded varint", with_length(&[0, 0x80, 0x00, 0, 1, 1, 0])),
    ];
    let mut cases = Vec::new();
    for (label, payload) in payloads {
        for (packing, codec) in [("plain", Codec::Plain), ("compressed", s.pick(&PACKED))] {
            cases
                .push((format!("{label}, {packing}"), Batch::of(1).compressed(codec).around_plain(&payload)));
        }
    }
    try_each(s, cases)
}

fn compression(s: &mut Session) -> Result<()> {
    let mut cases = Vec::new();
    for codec in Codec::ALL.into_iter().filter(|&codec| codec != Codec::Plain) {
        let batch = Batch::of(40).compressed(codec);
        let plain = batch.plain_records();
        let packed = codec.compress(&plain);
        let (front, back) = plain.split_at(plain.len() / 2);
        let payloads = [
            ("empty", Vec::new()),
            ("not compressed", plain.clone()),
            ("cut in half", packed[..packed.len() / 2].to_vec()),
            ("last byte missing", packed[..packed.len() - 1].to_vec()),
            ("junk after", [&packed[..], b"junk after"].concat()),
            ("two streams", [codec.compress(front), codec.compress(back)].concat()),
        ];
        cases
            .extend(payloads.map(|(label, payload)| (format!("{label}, {codec:?}"), batch.around(&payload))));
    }
    for bits in 5..8 {
        cases.push((format!("codec {bits}"), Batch { flags: bits, ..Batch::of(1) }.encode()));
    }
    try_each(s, cases)
}

fn try_each(s: &mut Session, cases: Vec<(String, Vec<u8>)>) -> Result<()> {
    let topic = s.topic("t", cases.len() as i32, &[])?;
    for (partition, (label, records)) in (0..).zip(cases) {
        s.part(label, |s| {
            s.check("write", &produce::request(&topic, partition, records))?;
            s.call("valid write", &produce::request(&topic, partition, Batch::of(1).encode()))?;
            fetch::read_back(s, &topic, partition)
        });
    }
    Ok(())
}
