//! Decodes bytes from a peer that may be broken, or no broker at all.
//!
//! `kafka-protocol` reserves memory for as many elements as a list declares, so four bad bytes can
//! abort the process. A trial run through [`Bounded`] comes first. There no number can exceed the
//! bytes that are left by much, so a list that lies fails cheaply. Numbers that are not lengths do not
//! steer the decoder, so if the trial succeeds, the real run takes the same path.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::ByteBuf;
use tidelog_wire::Reader;

/// Tag numbers are varints too, and may be larger than what follows them.
const LARGEST_TAG: usize = 1 << 16;

/// Decodes a message from the front of `bytes`.
pub fn decode<M: Decodable>(bytes: &mut Bytes, version: i16) -> Result<M, String> {
    M::decode(&mut Bounded(bytes.clone()), version)
        .and_then(|_| M::decode(bytes, version))
        .map_err(|error| error.to_string().trim_end().to_owned())
}

struct Bounded(Bytes);

impl Buf for Bounded {
    fn remaining(&self) -> usize {
        self.0.remaining()
    }

    fn chunk(&self) -> &[u8] {
        self.0.chunk()
    }

    fn advance(&mut self, count: usize) {
        self.0.advance(count);
    }

    /// May be a length or an ordinary number, so it is capped instead of refused.
    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        let number = self.0.try_get_i32()?;
        Ok(number.min(i32::try_from(self.remaining() + 1).unwrap_or(i32::MAX)))
    }

    /// Only booleans and varints are read as unsigned bytes, and a boolean is a small varint.
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        let requested = Reader::new(&self.0).unsigned_varint().map_or(usize::MAX, |number| number as usize);
        if requested > self.remaining() + LARGEST_TAG {
            return Err(TryGetError { requested, available: self.remaining() });
        }
        self.0.try_get_u8()
    }
}

impl ByteBuf for Bounded {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.0.peek_bytes(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.0.get_bytes(size)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::MetadataResponse;
    use kafka_protocol::messages::metadata_response::{MetadataResponseBroker, MetadataResponseTopic};
    use kafka_protocol::protocol::Encodable;
    use proptest::prelude::*;

    use super::*;

    fn reply() -> MetadataResponse {
        MetadataResponse::default()
            .with_brokers(vec![MetadataResponseBroker::default().with_port(i32::MAX)])
            .with_topics(vec![MetadataResponseTopic::default().with_partitions(vec![Default::default()])])
    }

    fn encoded(version: i16) -> Vec<u8> {
        let mut bytes = Vec::new();
        reply().encode(&mut bytes, version).unwrap();
        bytes
    }

    #[test]
    fn large_numbers_that_are_not_lengths_survive() {
        for version in [4, 12] {
            assert_eq!(decode(&mut encoded(version).into(), version), Ok(reply()));
        }
    }

    #[test]
    fn a_list_that_claims_billions_of_elements_is_an_error() {
        let mut fixed = Bytes::from_static(b"\0\0\0\0\x7f\xff\xff\xff");
        let mut compact = Bytes::from_static(b"\0\0\0\0\xff\xff\xff\xff\x0f");
        assert!(decode::<MetadataResponse>(&mut fixed, 4).is_err());
        assert!(decode::<MetadataResponse>(&mut compact, 12).is_err());
    }

    proptest! {
        #[test]
        fn a_damaged_reply_never_reserves_more_than_it_holds(
            version in prop_oneof![Just(4i16), Just(12)],
            at: prop::sample::Index,
            damage in prop::collection::vec(prop_oneof![Just(0xffu8), Just(0x7f), Just(0x0f), any::<u8>()], 1..6),
        ) {
            let mut bytes = encoded(version);
            let at = at.index(bytes.len());
            bytes.splice(at..at, damage);
            let size = bytes.len();
            if let Ok(reply) = decode::<MetadataResponse>(&mut bytes.into(), version) {
                prop_assert!(reply.brokers.capacity() + reply.topics.capacity() <= size);
            }
        }
    }
}
