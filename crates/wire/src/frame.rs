//! Framing: a 32-bit size, a header, a body.

use std::borrow::Cow;

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};

use crate::api::Api;
use crate::shape::{Shape, Walk};
use crate::{Malformed, Reader};

pub const SIZE_BYTES: usize = 4;

/// Why a frame cannot be answered.
#[derive(Debug, thiserror::Error)]
pub enum BadFrame {
    #[error("the request is malformed: {0}")]
    Malformed(#[from] Malformed),
    #[error("the request is malformed: {0}")]
    Undecodable(String),
    #[error("API {0} is not served")]
    UnknownApi(i16),
    #[error("{key:?} v{version} is not served")]
    UnknownVersion { key: ApiKey, version: i16, correlation_id: i32 },
}

/// What a reply must echo of its request.
#[derive(Clone, Copy, Debug)]
pub struct ReplyTo {
    pub correlation_id: i32,
    pub version: i16,
}

/// A request whose header has been read and whose body is safe to decode.
///
/// What is decoded from it shares the frame's memory, so copy anything that is to be kept.
#[derive(Debug)]
pub struct Request {
    pub key: ApiKey,
    pub reply_to: ReplyTo,
    client_id: Bytes,
    body: Bytes,
}

impl Request {
    /// Takes a frame without its size.
    pub fn parse(mut frame: Bytes) -> Result<Self, BadFrame> {
        let mut reader = Reader::new(&frame);
        let (key, version, correlation_id) = (reader.i16()?, reader.i16()?, reader.i32()?);
        let api = Api::find(key).ok_or(BadFrame::UnknownApi(key))?;
        if !api.serves(version) {
            return Err(BadFrame::UnknownVersion { key: api.key, version, correlation_id });
        }
        let length = reader.i16()?;
        let client_id = frame.slice_ref(reader.nullable(length.into())?.unwrap_or_default());

        let mut walk = Walk::new(reader.rest(), version, api.key.request_header_version(version) >= 2);
        walk.over(&Shape::Struct(&[]))?;
        let header_size = frame.len() - walk.rest().len();
        walk.over(&api.shape)?;

        frame.advance(header_size);
        Ok(Self { key: api.key, reply_to: ReplyTo { correlation_id, version }, client_id, body: frame })
    }

    pub fn client_id(&self) -> Cow<'_, str> {
        let mut id = String::from_utf8_lossy(&self.client_id);
        // Replacement characters can outgrow the protocol's longest string.
        if let Cow::Owned(id) = &mut id {
            id.truncate(id.floor_char_boundary(i16::MAX as usize));
        }
        id
    }

    pub fn decode<R: Decodable>(&self) -> Result<R, BadFrame> {
        R::decode(&mut self.body.clone(), self.reply_to.version)
            .map_err(|error| BadFrame::Undecodable(error.to_string()))
    }

    /// Puts a changed form of what was decoded in its place.
    pub fn replace<R: Encodable>(&mut self, body: &R) -> Result<(), BadFrame> {
        let mut bytes = Vec::new();
        body.encode(&mut bytes, self.reply_to.version).map_err(|it| BadFrame::Undecodable(it.to_string()))?;
        self.body = bytes.into();
        Ok(())
    }
}

/// A reply that its version cannot express.
#[derive(Debug, thiserror::Error)]
#[error("the reply cannot be encoded: {0}")]
pub struct Unencodable(String);

impl ReplyTo {
    /// Appends a whole reply frame to `out`, or nothing.
    pub fn encode<R>(self, reply: &R, out: &mut Vec<u8>) -> Result<(), Unencodable>
    where
        R: Encodable + HeaderVersion,
    {
        let start = self.begin(R::header_version(self.version) >= 1, out);
        if let Err(error) = reply.encode(out, self.version) {
            out.truncate(start);
            return Err(Unencodable(error.to_string()));
        }
        set_size(&mut out[start..], 0);
        Ok(())
    }

    pub(crate) fn begin(self, tagged_fields: bool, out: &mut Vec<u8>) -> usize {
        let start = out.len();
        out.put_i32(0);
        out.put_i32(self.correlation_id);
        out.extend(tagged_fields.then_some(0));
        start
    }
}

/// Fills in the size of a frame of which `elsewhere` bytes are not in the buffer.
pub(crate) fn set_size(frame: &mut [u8], elsewhere: usize) {
    let size = (frame.len() - SIZE_BYTES + elsewhere) as u32;
    frame[..SIZE_BYTES].copy_from_slice(&size.to_be_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn four_bytes_cannot_ask_for_gigabytes() {
        let metadata = [0, 3, 0, 1, 0, 0, 0, 7, 0xff, 0xff, 0x7f, 0xff, 0xff, 0xff];
        assert!(matches!(Request::parse(Bytes::copy_from_slice(&metadata)), Err(BadFrame::Malformed(_))));
    }

    #[test]
    fn every_prefix_of_a_request_is_an_error() {
        let metadata = Bytes::from_static(&[0, 3, 0, 1, 0, 0, 0, 7, 0, 2, b'm', b'e', 0, 0, 0, 0]);
        assert_eq!(Request::parse(metadata.clone()).unwrap().client_id(), "me");
        for length in 0..metadata.len() {
            assert!(Request::parse(metadata.slice(..length)).is_err());
        }
    }
}
