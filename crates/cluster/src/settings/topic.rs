//! The settings of a topic.

use super::Kind::{self, Flag, Int, ListOf, Long, Off, OneOf, Ratio, Replicas};
use super::Setting;

const NEVER: &str = "9223372036854775807";
const WEEK_MS: &str = "604800000";
const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;
const TIERS: &str = "tiered storage";
const NO_TIERS: &str = "Has no effect, since Tidelog has no tiered storage.";
const INDEXES: &str = "Has no effect, since Tidelog sizes its own indexes.";
const THROTTLES: &str = "Has no effect: a throttle rate covers every replica that a reassignment adds.";

pub(super) const fn setting(
    name: &'static str,
    kind: Kind,
    default: &'static str,
    synonyms: &'static [(&'static str, i64)],
    doc: &'static str,
) -> Setting {
    Setting { name, kind, default: Some(default), doc, synonyms, dynamic: true }
}

/// In the order of their names. Those without effect are hints that frameworks send; none is a guarantee.
#[rustfmt::skip]
pub static TOPIC: &[Setting] = &[
    setting("cleanup.policy", ListOf(&["compact", "delete"]), "delete", &[("log.cleanup.policy", 1)],
        "Whether old records are deleted, compacted to the latest of each key, or both."),
    setting("compression.gzip.level", Int(-1, 9), "-1", &[("compression.gzip.level", 1)],
        "The level at which the broker compresses when compression.type is gzip."),
    setting("compression.lz4.level", Int(1, 17), "9", &[("compression.lz4.level", 1)],
        "Has no effect, since Tidelog's lz4 has one level."),
    setting("compression.type", OneOf(&["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"]), "producer",
        &[("compression.type", 1)], "The codec in which batches are stored."),
    setting("compression.zstd.level", Int(-131_072, 22), "3", &[("compression.zstd.level", 1)],
        "The level at which the broker compresses when compression.type is zstd."),
    setting("delete.retention.ms", Long(0), "86400000", &[("log.cleaner.delete.retention.ms", 1)],
        "How long compaction keeps a tombstone."),
    setting("durability", OneOf(&["disk", "replicated"]), "disk", &[("log.durability", 1)],
        "Whether acks=all waits until the in-sync replicas have synced a record, or only until they have written it."),
    setting("errors.deadletterqueue.group.enable", Off("share groups"), "false", &[],
        "Must be false, since Tidelog has no share groups."),
    setting("file.delete.delay.ms", Long(0), "60000", &[("log.segment.delete.delay.ms", 1)],
        "Has no effect: a dropped segment is deleted at once, and reads under way still finish."),
    setting("flush.messages", Long(1), NEVER, &[("log.flush.interval.messages", 1)],
        "Any limit makes the topic's durability disk, which syncs every record."),
    setting("flush.ms", Long(0), NEVER, &[("log.flush.interval.ms", 1)],
        "Any limit makes the topic's durability disk, which syncs every record."),
    setting("follower.replication.throttled.replicas", Replicas, "", &[], THROTTLES),
    setting("index.interval.bytes", Kind::at_least(0), "4096", &[("log.index.interval.bytes", 1)], INDEXES),
    setting("leader.replication.throttled.replicas", Replicas, "", &[], THROTTLES),
    setting("local.retention.bytes", Long(-2), "-2", &[("log.local.retention.bytes", 1)], NO_TIERS),
    setting("local.retention.ms", Long(-2), "-2", &[("log.local.retention.ms", 1)], NO_TIERS),
    setting("max.compaction.lag.ms", Long(1), NEVER, &[("log.cleaner.max.compaction.lag.ms", 1)],
        "The age at which a record makes its log due for compaction."),
    setting("max.decompressed.message.bytes", Int(1, 2_147_483_639), "2147483639",
        &[("max.decompressed.message.bytes", 1)], "The most that a batch may inflate to. No more than 128 MiB ever is."),
    setting("max.message.bytes", Kind::at_least(0), "1048588", &[("message.max.bytes", 1)],
        "The largest batch that is accepted."),
    setting("message.timestamp.after.max.ms", Long(0), "3600000", &[("log.message.timestamp.after.max.ms", 1)],
        "How far a record's timestamp may lie ahead of the broker's clock."),
    setting("message.timestamp.before.max.ms", Long(0), NEVER, &[("log.message.timestamp.before.max.ms", 1)],
        "How far a record's timestamp may lie behind the broker's clock."),
    setting("message.timestamp.type", OneOf(&["CreateTime", "LogAppendTime"]), "CreateTime",
        &[("log.message.timestamp.type", 1)], "Whether records keep the producer's timestamp or get the broker's."),
    setting("min.cleanable.dirty.ratio", Ratio, "0.5", &[("log.cleaner.min.cleanable.ratio", 1)],
        "The share of uncompacted bytes that makes a log due for compaction."),
    setting("min.compaction.lag.ms", Long(0), "0", &[("log.cleaner.min.compaction.lag.ms", 1)],
        "How long a record is safe from compaction."),
    setting("min.insync.replicas", Kind::at_least(1), "1", &[("min.insync.replicas", 1)],
        "The in-sync replicas needed to commit a record. Unless set, it is 2 where there are three replicas or more."),
    setting("preallocate", Flag, "false", &[("log.preallocate", 1)], "Has no effect: segments grow as they are written."),
    setting("remote.copy.lag.bytes", Long(-1), "-1", &[("log.remote.copy.lag.bytes", 1)], NO_TIERS),
    setting("remote.copy.lag.ms", Long(-1), "0", &[("log.remote.copy.lag.ms", 1)], NO_TIERS),
    setting("remote.log.copy.disable", Flag, "false", &[], NO_TIERS),
    setting("remote.log.delete.on.disable", Flag, "false", &[], NO_TIERS),
    setting("remote.storage.enable", Off(TIERS), "false", &[], "Must be false, since Tidelog has no tiered storage."),
    setting("retention.bytes", Long(i64::MIN), "-1", &[("log.retention.bytes", 1)],
        "A partition's oldest segment is deleted while this much would remain. -1 is no limit."),
    setting("retention.ms", Long(-1), WEEK_MS,
        &[("log.retention.ms", 1), ("log.retention.minutes", MINUTE), ("log.retention.hours", HOUR)],
        "A segment is deleted when its newest record is this old. -1 is no limit."),
    setting("segment.bytes", Kind::at_least(1 << 20), "1073741824", &[("log.segment.bytes", 1)],
        "The size at which a new segment starts."),
    setting("segment.index.bytes", Kind::at_least(4), "10485760", &[("log.index.size.max.bytes", 1)], INDEXES),
    setting("segment.jitter.ms", Long(0), "0", &[("log.roll.jitter.ms", 1)],
        "Each partition starts its segments up to this much earlier than segment.ms."),
    setting("segment.ms", Long(1), WEEK_MS, &[("log.roll.ms", 1), ("log.roll.hours", HOUR)],
        "The age at which a new segment starts."),
    setting("unclean.leader.election.enable", Flag, "false", &[("unclean.leader.election.enable", 1)],
        "Whether a replica that may lack committed records leads when no other can."),
];
