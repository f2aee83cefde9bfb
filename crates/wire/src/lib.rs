//! Kafka's wire protocol: id types, framing, the table of served APIs, record batches and compression.
//!
//! Nothing here does I/O or knows broker state. Every function accepts arbitrary bytes: bad input gives
//! an error, never a panic, and allocation is bounded by the input or by a stated limit.

pub mod api;
pub mod batch;
pub mod compression;
pub mod consumer;
pub mod extension;
pub mod fetch_reply;
pub mod frame;
mod ids;
pub mod pattern;
mod reader;
mod refusal;
mod shape;
pub mod shell;
pub mod throttle;

pub use ids::{
    BrokerId, LeaderEpoch, Offset, PartitionId, ProducerEpoch, ProducerId, TopicId, TransactionStamp,
    kafka_uuid,
};
pub use kafka_protocol::error::ResponseError as ErrorCode;
pub use reader::{Malformed, Reader, put_unsigned_varint};
pub use refusal::Refusal;
