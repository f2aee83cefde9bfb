//! Record batches in Kafka's v2 format: borrowed views to read them, a builder, and the producer's check.

mod build;
mod check;
mod header;
mod marker;
mod record;

use bytes::Bytes;

pub use build::{BatchBuilder, NewRecord};
pub use check::{BatchFault, BatchPolicy, check_produced};
pub use header::{BatchHeader, HEADER_BYTES, NO_TIMESTAMP, Sequenced};
pub use marker::{Marker, Outcome};
pub use record::{Header, Record, Records};

use crate::Malformed;
use crate::compression::{InflateError, MAX_INFLATED_BYTES};

pub fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// A whole batch inside some buffer.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    pub header: BatchHeader,
    bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    /// The batch at the start of `bytes`, or `None` if only a part of it is there.
    pub fn first(bytes: &'a [u8]) -> Result<Option<Self>, Malformed> {
        let Some(header) = bytes.first_chunk() else { return Ok(None) };
        let header = BatchHeader::parse(header)?;
        Ok(bytes.get(..header.size).map(|bytes| Self { header, bytes }))
    }

    /// Every whole batch in `bytes`. A fetch may end in a part of one, which is left out.
    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Result<Self, Malformed>> {
        std::iter::from_fn(move || {
            let next = Self::first(bytes).transpose()?;
            bytes = next.map_or(&[], |batch| &bytes[batch.bytes.len()..]);
            Some(next)
        })
    }

    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    pub fn checksum_holds(&self) -> bool {
        crc32c(&self.bytes[header::CHECKSUMMED_FROM..]) == self.header.crc
    }

    /// The records, inflated into `scratch` if they are compressed.
    pub fn records<'s>(&self, scratch: &'s mut Vec<u8>) -> Result<Records<'s>, InflateError>
    where
        'a: 's,
    {
        let plain = self.header.codec.inflate(&self.bytes[HEADER_BYTES..], MAX_INFLATED_BYTES, scratch)?;
        Ok(Records::new(self.header, plain))
    }
}

/// A valid batch whose header is kept apart, so that offset and epoch can be set without copying the rest.
#[derive(Clone, Debug)]
pub struct OwnedBatch {
    pub header: BatchHeader,
    pub body: Bytes,
}

impl OwnedBatch {
    /// Compresses `plain` records as the header says, and sets its size and checksum.
    pub fn seal(header: BatchHeader, plain: &[u8], level: Option<i32>) -> Self {
        let mut body = Vec::new();
        header.codec.deflate(plain, level, &mut body);
        Self::with_checksum(header, body.into())
    }

    fn with_checksum(mut header: BatchHeader, body: Bytes) -> Self {
        header.size = HEADER_BYTES + body.len();
        let mut digest = crc_fast::Digest::new(crc_fast::CrcAlgorithm::Crc32Iscsi);
        digest.update(&header.to_bytes()[header::CHECKSUMMED_FROM..]);
        digest.update(&body);
        header.crc = digest.finalize() as u32;
        Self { header, body }
    }

    pub fn to_vec(&self) -> Vec<u8> {
        [&self.header.to_bytes()[..], &self.body].concat()
    }
}
