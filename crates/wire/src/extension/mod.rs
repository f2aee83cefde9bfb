//! Tidelog's own requests, which share one private API key.
//!
//! A request is the name of a [`Call`] and its arguments as JSON. A reply is `{"Ok": ...}` or
//! `{"Err": [code, message]}`. They travel on clients' connections, so one address and one login serve every
//! command. Unknown fields are ignored, so a call may gain fields that have a default.

pub mod history;
pub mod skips;
pub mod steering;

use bytes::Bytes;
use kafka_protocol::protocol::buf::{ByteBuf, ByteBufMut};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message, Request, VersionRange};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::frame::{BadFrame, ReplyTo};
use crate::{ErrorCode, Reader, Refusal};

/// Far from Kafka's keys, and from those that its vendors have taken.
pub const KEY: i16 = 20_000;
/// Room for a few hundred thousand partitions. Parsed JSON takes a few times as much.
const MAX_ARGUMENT_BYTES: usize = 16 << 20;

pub trait Call: Serialize + DeserializeOwned {
    const NAME: &str;
    type Reply: Serialize + DeserializeOwned;
}

/// Names each call after its type.
macro_rules! calls {
    ($($call:ident -> $reply:ty,)*) => {$(
        impl Call for $call {
            const NAME: &str = stringify!($call);
            type Reply = $reply;
        }
    )*};
}
use calls;

#[derive(Clone, Debug)]
pub struct ExtensionRequest {
    pub name: String,
    arguments: Bytes,
}

#[derive(Clone, Debug)]
pub struct ExtensionResponse(Bytes);

fn json(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).expect("plain data serialises").into()
}

impl ExtensionRequest {
    pub fn new<C: Call>(call: &C) -> Self {
        Self { name: C::NAME.to_owned(), arguments: json(call) }
    }

    /// Takes a frame without its size. `None` if it is another API's.
    pub fn parse(frame: &Bytes) -> Option<Result<(ReplyTo, String, Self), BadFrame>> {
        let mut reader = Reader::new(frame.strip_prefix(&KEY.to_be_bytes())?);
        let mut parse = || {
            let to = ReplyTo { version: reader.i16()?, correlation_id: reader.i32()? };
            if to.version != 0 {
                return Err(BadFrame::UnknownApi(KEY));
            }
            let client_id = reader.nullable_string()?.unwrap_or_default().to_owned();
            let request = Self::decode(&mut frame.slice_ref(reader.rest()), 0);
            Ok((to, client_id, request.map_err(|error| BadFrame::Undecodable(error.to_string()))?))
        };
        Some(parse())
    }

    pub fn arguments<C: Call>(&self) -> Result<C, Refusal> {
        let invalid = |cause| Refusal::new(ErrorCode::InvalidRequest, format!("{}: {cause}", C::NAME));
        if self.arguments.len() > MAX_ARGUMENT_BYTES {
            return Err(invalid(format!("the arguments exceed {MAX_ARGUMENT_BYTES} bytes")));
        }
        serde_json::from_slice(&self.arguments).map_err(|error| invalid(error.to_string()))
    }
}

impl ExtensionResponse {
    pub fn new<T: Serialize>(outcome: &Result<T, Refusal>) -> Self {
        Self(json(outcome))
    }

    /// The outer error is for a reply that is not one to this call.
    pub fn outcome<C: Call>(&self) -> Result<Result<C::Reply, Refusal>, String> {
        serde_json::from_slice(&self.0).map_err(|error| error.to_string())
    }
}

impl Encodable for ExtensionRequest {
    fn encode<B: ByteBufMut>(&self, out: &mut B, _: i16) -> anyhow::Result<()> {
        out.put_i16(self.name.len().try_into()?);
        out.put_slice(self.name.as_bytes());
        out.put_slice(&self.arguments);
        Ok(())
    }

    fn compute_size(&self, _: i16) -> anyhow::Result<usize> {
        Ok(2 + self.name.len() + self.arguments.len())
    }
}

impl Decodable for ExtensionRequest {
    fn decode<B: ByteBuf>(body: &mut B, _: i16) -> anyhow::Result<Self> {
        let body = body.get_bytes(body.remaining());
        let mut reader = Reader::new(&body);
        Ok(Self { name: reader.string()?.to_owned(), arguments: body.slice_ref(reader.rest()) })
    }
}

impl Encodable for ExtensionResponse {
    fn encode<B: ByteBufMut>(&self, out: &mut B, _: i16) -> anyhow::Result<()> {
        out.put_slice(&self.0);
        Ok(())
    }

    fn compute_size(&self, _: i16) -> anyhow::Result<usize> {
        Ok(self.0.len())
    }
}

impl Decodable for ExtensionResponse {
    fn decode<B: ByteBuf>(body: &mut B, _: i16) -> anyhow::Result<Self> {
        Ok(Self(body.get_bytes(body.remaining())))
    }
}

impl Message for ExtensionRequest {
    const VERSIONS: VersionRange = VersionRange { min: 0, max: 0 };
    const DEPRECATED_VERSIONS: Option<VersionRange> = None;
}

impl Message for ExtensionResponse {
    const VERSIONS: VersionRange = ExtensionRequest::VERSIONS;
    const DEPRECATED_VERSIONS: Option<VersionRange> = None;
}

impl HeaderVersion for ExtensionRequest {
    fn header_version(_: i16) -> i16 {
        1
    }
}

impl HeaderVersion for ExtensionResponse {
    fn header_version(_: i16) -> i16 {
        0
    }
}

impl Request for ExtensionRequest {
    const KEY: i16 = KEY;
    type Response = ExtensionResponse;
}
