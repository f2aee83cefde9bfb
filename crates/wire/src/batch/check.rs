//! Decides whether a producer's bytes may be stored, and in what form.

use bytes::Bytes;

use super::header::{LOG_APPEND_TIME, MAGIC, MAGIC_AT};
use super::{Batch, BatchHeader, HEADER_BYTES, NO_TIMESTAMP, OwnedBatch, Records};
use crate::compression::{Codec, InflateError};
use crate::{ErrorCode, Offset, Refusal};

/// A reply names no more faulty records than this.
const MAX_RECORD_FAULTS: usize = 1000;

/// What a topic asks of its batches.
#[derive(Clone, Debug, PartialEq)]
pub struct BatchPolicy {
    pub max_bytes: usize,
    pub keys_required: bool,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    /// `None` keeps the producer's codec.
    pub codec: Option<Codec>,
    pub level: Option<i32>,
}

#[derive(Debug)]
pub struct BatchFault {
    pub refusal: Refusal,
    /// The places in the batch of the records at fault, each with its cause.
    pub records: Vec<(i32, String)>,
    /// A higher inflation limit might let the batch through.
    pub hit_inflation_limit: bool,
}

impl From<Refusal> for BatchFault {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, records: Vec::new(), hit_inflation_limit: false }
    }
}

fn fault(code: ErrorCode, message: impl ToString) -> BatchFault {
    Refusal::new(code, message.to_string()).into()
}

/// Checks every byte of the one batch that a Produce request carries for a partition.
pub fn check_produced(
    bytes: &Bytes,
    policy: &BatchPolicy,
    now_ms: i64,
    inflation_limit: usize,
    scratch: &mut Vec<u8>,
) -> Result<OwnedBatch, BatchFault> {
    let header = check_envelope(bytes, policy)?;
    let body = bytes.slice(HEADER_BYTES..);
    let plain = header.codec.inflate(&body, inflation_limit, scratch).map_err(|error| match error {
        InflateError::TooLarge(_) => {
            BatchFault { hit_inflation_limit: true, ..fault(ErrorCode::MessageTooLarge, error) }
        }
        InflateError::Corrupt(_) => fault(ErrorCode::InvalidRecord, error),
    })?;

    // Worked out here because some producers, sarama for one, leave it unset.
    let mut stored = BatchHeader { max_timestamp: check_records(header, plain, policy, now_ms)?, ..header };
    if policy.log_append_time {
        stored.flags |= LOG_APPEND_TIME;
        stored.max_timestamp = now_ms;
    }
    stored.codec = policy.codec.unwrap_or(header.codec);
    if stored.codec != header.codec {
        let batch = OwnedBatch::seal(stored, plain, policy.level);
        check_size(batch.header.size, policy)?;
        Ok(batch)
    } else if stored != header {
        Ok(OwnedBatch::with_checksum(stored, body))
    } else {
        Ok(OwnedBatch { header, body })
    }
}

fn check_size(size: usize, policy: &BatchPolicy) -> Result<(), BatchFault> {
    if size <= policy.max_bytes {
        return Ok(());
    }
    let message = format!("The batch is {size} bytes, and max.message.bytes is {}.", policy.max_bytes);
    Err(fault(ErrorCode::MessageTooLarge, message))
}

fn check_envelope(bytes: &[u8], policy: &BatchPolicy) -> Result<BatchHeader, BatchFault> {
    let invalid = |message: &str| Err(fault(ErrorCode::InvalidRecord, message));
    if bytes.get(MAGIC_AT).is_some_and(|magic| *magic < MAGIC) {
        return invalid("Only record batches in format v2 are accepted.");
    }
    let Some(batch) = Batch::first(bytes).map_err(|error| fault(ErrorCode::CorruptMessage, error))? else {
        return invalid("The request holds no whole record batch for this partition.");
    };
    let header = batch.header;
    if header.size != bytes.len() {
        return invalid("The request must hold exactly one record batch for a partition.");
    }
    if header.base_offset != Offset(0) {
        return invalid("A producer's batch must have base offset 0.");
    }
    check_size(header.size, policy)?;
    if !batch.checksum_holds() {
        return Err(fault(ErrorCode::CorruptMessage, "The batch does not match its checksum."));
    }
    if header.record_count <= 0 || header.record_count - 1 != header.last_offset_delta {
        return invalid("The batch's record count must be positive and match its offset range.");
    }
    if header.is_control() {
        return invalid("Clients may not write control records.");
    }
    if header.is_idempotent() && (header.producer.first_sequence < 0 || header.producer.epoch < 0) {
        return invalid("A batch with a producer id needs an epoch and a sequence number.");
    }
    if header.has_log_append_time() {
        return Err(fault(ErrorCode::InvalidTimestamp, "Only the broker may set LogAppendTime."));
    }
    Ok(header)
}

/// Gives the largest timestamp.
fn check_records(
    header: BatchHeader,
    plain: &[u8],
    policy: &BatchPolicy,
    now_ms: i64,
) -> Result<i64, BatchFault> {
    // The default of no limit is the largest number, and must let any timestamp through.
    let earliest = match policy.timestamp_before_max_ms {
        i64::MAX => i64::MIN,
        before_ms => now_ms.saturating_sub(before_ms),
    };
    let latest = now_ms.saturating_add(policy.timestamp_after_max_ms);
    let mut max_timestamp = i64::MIN;
    let mut code = ErrorCode::InvalidRecord;
    let mut faults = Vec::new();

    for (place, record) in (0..).zip(Records::new(header, plain)) {
        let record = record.map_err(|error| fault(ErrorCode::InvalidRecord, error))?;
        let timestamp = record.timestamp;
        max_timestamp = max_timestamp.max(timestamp);
        let timed = !policy.log_append_time && timestamp != NO_TIMESTAMP;
        let cause = if policy.keys_required && record.key.is_none() {
            "A compacted topic needs a key on every record.".to_owned()
        } else if timed && !(earliest..=latest).contains(&timestamp) {
            code = ErrorCode::InvalidTimestamp;
            format!("Timestamp {timestamp} is outside the topic's range of {earliest} to {latest}.")
        } else if record.offset != Offset(place.into()) {
            format!("Record {place} of the batch has offset delta {}.", record.offset)
        } else {
            continue;
        };
        faults.push((place, cause));
        if faults.len() == MAX_RECORD_FAULTS {
            break;
        }
    }
    match faults.first() {
        None => Ok(max_timestamp),
        Some((_, first)) => {
            let refusal = Refusal::new(code, first);
            Err(BatchFault { records: faults, ..refusal.into() })
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::batch::{BatchBuilder, NewRecord, Sequenced};

    const NOW_MS: i64 = 1_000_000;
    const POLICY: BatchPolicy = BatchPolicy {
        max_bytes: 1000,
        keys_required: false,
        log_append_time: false,
        timestamp_before_max_ms: i64::MAX,
        timestamp_after_max_ms: 3_600_000,
        codec: None,
        level: None,
    };

    fn batch(codec: Codec, timestamps: &[i64]) -> OwnedBatch {
        let mut builder = BatchBuilder::default();
        for &timestamp in timestamps {
            builder.push(NewRecord { timestamp, key: None, value: Some(b"v"), headers: &[(b"h", None)] });
        }
        builder.finish(codec, Sequenced::NONE)
    }

    fn check(batch: &OwnedBatch, policy: &BatchPolicy) -> Result<OwnedBatch, BatchFault> {
        check_produced(&batch.to_vec().into(), policy, NOW_MS, 1 << 20, &mut Vec::new())
    }

    fn timestamps(batch: &OwnedBatch) -> Vec<i64> {
        let bytes = batch.to_vec();
        let batch = Batch::first(&bytes).unwrap().unwrap();
        assert!(batch.checksum_holds());
        batch.records(&mut Vec::new()).unwrap().map(|record| record.unwrap().timestamp).collect()
    }

    #[test]
    fn an_unset_max_timestamp_is_worked_out_from_the_records() {
        for codec in Codec::ALL {
            let honest = batch(codec, &[5, 9, i64::MIN]);
            let header = BatchHeader { max_timestamp: NO_TIMESTAMP, ..honest.header };
            let stored = check(&OwnedBatch::with_checksum(header, honest.body), &POLICY).unwrap();
            assert_eq!(stored.header.max_timestamp, 9);
            assert_eq!(timestamps(&stored), [5, 9, i64::MIN]);
        }
    }

    #[test]
    fn the_topic_can_impose_its_clock_and_its_codec() {
        let policy = BatchPolicy { log_append_time: true, codec: Some(Codec::Zstd), ..POLICY };
        let stored = check(&batch(Codec::Gzip, &[5, i64::MAX]), &policy).unwrap();
        assert_eq!(stored.header.codec, Codec::Zstd);
        assert_eq!(timestamps(&stored), [NOW_MS, NOW_MS]);
    }

    #[test]
    fn repeated_offset_deltas_are_refused() {
        let one = batch(Codec::None, &[5]);
        let header = BatchHeader { record_count: 3, last_offset_delta: 2, ..one.header };
        let fault = check(&OwnedBatch::seal(header, &one.body.repeat(3), None), &POLICY).unwrap_err();
        assert_eq!(fault.refusal.code, ErrorCode::InvalidRecord);
        assert_eq!(fault.records.iter().map(|(place, _)| *place).collect::<Vec<_>>(), [1, 2]);
    }

    #[test]
    fn each_limit_of_the_topic_has_its_own_code() {
        let code =
            |timestamp, policy| check(&batch(Codec::None, &[timestamp]), &policy).unwrap_err().refusal.code;
        assert_eq!(code(5, BatchPolicy { max_bytes: 70, ..POLICY }), ErrorCode::MessageTooLarge);
        assert_eq!(code(5, BatchPolicy { keys_required: true, ..POLICY }), ErrorCode::InvalidRecord);
        assert_eq!(
            code(5, BatchPolicy { timestamp_before_max_ms: 9, ..POLICY }),
            ErrorCode::InvalidTimestamp
        );
        assert_eq!(code(NOW_MS + 3_600_001, POLICY), ErrorCode::InvalidTimestamp);
    }

    proptest! {
        #[test]
        fn whatever_is_accepted_reads_back_whole(
            codec in prop::sample::select(&Codec::ALL[..]),
            place: prop::sample::Index,
            byte: u8,
        ) {
            let honest = batch(codec, &[1, 2, 3]);
            let mut body = honest.body.to_vec();
            *place.get_mut(&mut body) = byte;
            if let Ok(stored) = check(&OwnedBatch::with_checksum(honest.header, body.into()), &POLICY) {
                prop_assert_eq!(timestamps(&stored).len(), 3);
            }
        }
    }
}
