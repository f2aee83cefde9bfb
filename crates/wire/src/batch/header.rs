//! The fixed 61 bytes in front of every batch.

use bytes::BufMut;

use crate::compression::Codec;
use crate::{LeaderEpoch, Malformed, Offset, ProducerEpoch, ProducerId, Reader};

pub const HEADER_BYTES: usize = 61;
pub const NO_TIMESTAMP: i64 = -1;
/// The checksum leaves out the base offset, the length, the leader epoch and the magic byte.
pub(super) const CHECKSUMMED_FROM: usize = 21;
pub(super) const MAGIC_AT: usize = 16;
pub(super) const MAGIC: u8 = 2;
/// The length field counts what follows it.
pub(super) const UNCOUNTED_BYTES: usize = 12;

const CODEC_BITS: i16 = 0x07;
pub(super) const LOG_APPEND_TIME: i16 = 0x08;
pub(super) const TRANSACTIONAL: i16 = 0x10;
pub(super) const CONTROL: i16 = 0x20;

/// Where a batch stands in an idempotent producer's stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequenced {
    pub id: ProducerId,
    pub epoch: i16,
    pub first_sequence: i32,
}

impl Sequenced {
    pub const NONE: Self = Self { id: ProducerId::NONE, epoch: -1, first_sequence: -1 };

    /// What the broker writes on a producer's behalf has no sequence.
    pub fn on_behalf_of(ProducerEpoch { id, epoch }: ProducerEpoch) -> Self {
        Self { id, epoch, first_sequence: -1 }
    }

    pub fn sender(&self) -> ProducerEpoch {
        ProducerEpoch { id: self.id, epoch: self.epoch }
    }

    /// The sequence `records` later. Sequences wrap from `i32::MAX` to zero.
    pub fn advance(sequence: i32, records: i32) -> i32 {
        sequence.wrapping_add(records) & i32::MAX
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    pub base_offset: Offset,
    /// Of the whole batch, this header included.
    pub size: usize,
    pub leader_epoch: LeaderEpoch,
    pub crc: u32,
    pub codec: Codec,
    /// The attributes other than the codec.
    pub flags: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer: Sequenced,
    pub record_count: i32,
}

impl BatchHeader {
    pub fn parse(bytes: &[u8; HEADER_BYTES]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes);
        let base_offset = Offset(reader.i64()?);
        let size = usize::try_from(reader.i32()?).map_or(0, |length| length + UNCOUNTED_BYTES);
        if size < HEADER_BYTES {
            return Err(Malformed("a batch is shorter than its header"));
        }
        let leader_epoch = LeaderEpoch(reader.i32()?);
        if reader.i8()? as u8 != MAGIC {
            return Err(Malformed("a batch is not in format v2"));
        }
        let crc = reader.i32()? as u32;
        let attributes = reader.i16()?;
        let codec = Codec::ALL.get((attributes & CODEC_BITS) as usize);
        Ok(Self {
            base_offset,
            size,
            leader_epoch,
            crc,
            codec: *codec.ok_or(Malformed("a batch names an unknown codec"))?,
            flags: attributes & !CODEC_BITS,
            last_offset_delta: reader.i32()?,
            base_timestamp: reader.i64()?,
            max_timestamp: reader.i64()?,
            producer: Sequenced {
                id: ProducerId(reader.i64()?),
                epoch: reader.i16()?,
                first_sequence: reader.i32()?,
            },
            record_count: reader.i32()?,
        })
    }

    pub fn to_bytes(&self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        let mut out = &mut bytes[..];
        out.put_i64(self.base_offset.0);
        out.put_u32((self.size - UNCOUNTED_BYTES) as u32);
        out.put_i32(self.leader_epoch.0);
        out.put_u8(MAGIC);
        out.put_u32(self.crc);
        out.put_i16(self.flags | self.codec as i16);
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.base_timestamp);
        out.put_i64(self.max_timestamp);
        out.put_i64(self.producer.id.0);
        out.put_i16(self.producer.epoch);
        out.put_i32(self.producer.first_sequence);
        out.put_i32(self.record_count);
        bytes
    }

    /// The offset after the batch's range, which compaction never shrinks.
    pub fn end_offset(&self) -> Offset {
        self.base_offset + (i64::from(self.last_offset_delta) + 1)
    }

    pub fn is_idempotent(&self) -> bool {
        self.producer.id > ProducerId::NONE
    }

    pub fn has_log_append_time(&self) -> bool {
        self.flags & LOG_APPEND_TIME != 0
    }

    pub fn is_transactional(&self) -> bool {
        self.flags & TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        self.flags & CONTROL != 0
    }
}
