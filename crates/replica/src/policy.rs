//! A topic's settings, in the form in which its logs use them.

use tidelog_cluster::settings::{Layers, items};
use tidelog_storage::{CompactionPolicy, RetentionPolicy, RollPolicy};
use tidelog_wire::PartitionId;
use tidelog_wire::batch::BatchPolicy;
use tidelog_wire::compression::{Codec, MAX_INFLATED_BYTES};

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub batches: BatchPolicy,
    pub max_inflated_bytes: usize,
    /// `None` unless the cleanup policy includes `delete`.
    pub retention: Option<RetentionPolicy>,
    pub compaction: Option<CompactionPolicy>,
    /// The broker writes it, and has acted on a batch by then. One larger than a segment gets a larger segment.
    pub is_internal: bool,
    roll: RollPolicy,
    roll_jitter_ms: i64,
}

impl Policy {
    pub fn of(settings: Layers<'_>) -> Self {
        let text = |name| settings.text(name).unwrap_or_default();
        let cleans_by = |way| items(&text("cleanup.policy")).any(|item| item == way);
        let codec = match text("compression.type").as_str() {
            "uncompressed" => Some(Codec::None),
            name => Codec::ALL.into_iter().find(|codec| codec.name() == name),
        };
        let roll = RollPolicy { bytes: settings.number("segment.bytes"), ms: settings.number("segment.ms") };
        Self {
            batches: BatchPolicy {
                max_bytes: settings.number("max.message.bytes"),
                keys_required: cleans_by("compact"),
                log_append_time: text("message.timestamp.type") == "LogAppendTime",
                timestamp_before_max_ms: settings.number("message.timestamp.before.max.ms"),
                timestamp_after_max_ms: settings.number("message.timestamp.after.max.ms"),
                codec,
                level: match codec {
                    Some(Codec::Gzip) => settings.optional("compression.gzip.level"),
                    Some(Codec::Zstd) => settings.optional("compression.zstd.level"),
                    _ => None,
                },
            },
            max_inflated_bytes: MAX_INFLATED_BYTES.min(settings.number("max.decompressed.message.bytes")),
            retention: cleans_by("delete").then(|| RetentionPolicy {
                ms: settings.optional("retention.ms").filter(|ms| *ms >= 0),
                bytes: settings.optional("retention.bytes"),
            }),
            compaction: cleans_by("compact").then(|| CompactionPolicy {
                min_dirty_ratio: settings.number("min.cleanable.dirty.ratio"),
                min_lag_ms: settings.number("min.compaction.lag.ms"),
                max_lag_ms: settings.number("max.compaction.lag.ms"),
                tombstone_retention_ms: settings.number("delete.retention.ms"),
                segment_bytes: roll.bytes,
                key_map_bytes: settings.number("log.cleaner.dedupe.buffer.size"),
            }),
            is_internal: false,
            roll,
            roll_jitter_ms: settings.number::<i64>("segment.jitter.ms").min(roll.ms - 1),
        }
    }

    /// The same policy with segments of another size, even one that no topic may ask for.
    pub fn with_segment_bytes(mut self, bytes: u64) -> Self {
        self.roll.bytes = bytes;
        self.compaction.iter_mut().for_each(|compaction| compaction.segment_bytes = bytes);
        self
    }

    /// The jitter follows from the id, so that all replicas of a partition roll alike.
    pub(crate) fn roll(&self, id: PartitionId) -> RollPolicy {
        let scrambled =
            (id.topic.0.as_u64_pair().1 ^ id.partition as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let jitter_ms = (u128::from(scrambled) * (self.roll_jitter_ms as u128 + 1)) >> 64;
        RollPolicy { ms: self.roll.ms - jitter_ms as i64, ..self.roll }
    }
}
