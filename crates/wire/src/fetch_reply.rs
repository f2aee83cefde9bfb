//! Encodes Fetch replies around their record bytes, so that those can go from file to socket uncopied.

use bytes::BufMut;

use crate::frame::{ReplyTo, set_size};
use crate::reader::put_unsigned_varint;
use crate::{ErrorCode, Offset, TopicId};

/// What a reply says of one partition, apart from its records.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PartitionStatus {
    pub error: Option<ErrorCode>,
    pub high_watermark: Offset,
    pub log_start: Offset,
}

impl PartitionStatus {
    pub fn failed(error: ErrorCode) -> Self {
        Self { error: Some(error), high_watermark: Offset(-1), log_start: Offset(-1) }
    }
}

/// Writes one reply frame. The caller announces each count and then writes that many items.
pub struct FetchReply<'a> {
    out: &'a mut Vec<u8>,
    version: i16,
    read_committed: bool,
    start: usize,
    hole_bytes: usize,
}

impl<'a> FetchReply<'a> {
    pub fn begin(
        out: &'a mut Vec<u8>,
        to: ReplyTo,
        session: Result<i32, ErrorCode>,
        read_committed: bool,
        topics: usize,
    ) -> Self {
        let start = to.begin(to.version >= 12, out);
        let mut reply = Self { out, version: to.version, read_committed, start, hole_bytes: 0 };
        reply.out.put_i32(0);
        if reply.version >= 7 {
            reply.out.put_i16(session.err().map_or(0, |error| error.code()));
            reply.out.put_i32(session.unwrap_or(0));
        }
        reply.length(topics as i32);
        reply
    }

    pub fn begin_topic(&mut self, name: &str, id: TopicId, partitions: usize) {
        match self.version {
            13.. => self.out.put_slice(id.0.as_bytes()),
            12 => self.length(name.len() as i32),
            _ => self.out.put_i16(name.len() as i16),
        }
        if self.version < 13 {
            self.out.put_slice(name.as_bytes());
        }
        self.length(partitions as i32);
    }

    /// `records` runs where the record bytes belong. It appends all `record_bytes` of them, or none to
    /// leave a hole that the sender fills.
    pub fn partition<T>(
        &mut self,
        index: i32,
        status: PartitionStatus,
        record_bytes: usize,
        records: impl FnOnce(&mut Vec<u8>) -> T,
    ) -> T {
        self.out.put_i32(index);
        self.out.put_i16(status.error.map_or(0, |error| error.code()));
        self.out.put_i64(status.high_watermark.0);
        // Without transactions, everything below the high watermark is stable and nothing is aborted.
        self.out.put_i64(status.high_watermark.0);
        if self.version >= 5 {
            self.out.put_i64(status.log_start.0);
        }
        self.length(if self.read_committed && status.error.is_none() { 0 } else { -1 });
        if self.version >= 11 {
            let no_preferred_replica = -1;
            self.out.put_i32(no_preferred_replica);
        }
        self.length(record_bytes as i32);
        let before = self.out.len();
        let result = records(self.out);
        self.hole_bytes += record_bytes - (self.out.len() - before);
        self.end_struct();
        result
    }

    pub fn end_topic(&mut self) {
        self.end_struct();
    }

    pub fn finish(mut self) {
        self.end_struct();
        set_size(&mut self.out[self.start..], self.hole_bytes);
    }

    fn length(&mut self, length: i32) {
        if self.version >= 12 {
            put_unsigned_varint(self.out, (length + 1) as u64);
        } else {
            self.out.put_i32(length);
        }
    }

    fn end_struct(&mut self) {
        self.out.extend((self.version >= 12).then_some(0));
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
    use kafka_protocol::messages::{FetchRequest, FetchResponse, TopicName};
    use kafka_protocol::protocol::Message;

    use super::*;

    #[test]
    fn a_reply_with_its_hole_filled_is_what_the_codec_writes() {
        let id = TopicId(uuid::Uuid::from_u128(7));
        let status = PartitionStatus { error: None, high_watermark: Offset(9), log_start: Offset(2) };
        for version in FetchRequest::VERSIONS.min..=FetchRequest::VERSIONS.max {
            let to = ReplyTo { correlation_id: 5, version };
            let mut ours = Vec::new();
            let mut reply = FetchReply::begin(&mut ours, to, Ok(0), true, 1);
            reply.begin_topic("orders", id, 2);
            reply.partition(0, status, 6, |out| out.put_slice(b"inline"));
            let hole = reply.partition(1, status, 4, |out| out.len());
            reply.end_topic();
            reply.finish();
            ours.splice(hole..hole, *b"file");

            let partition = |index, records: &'static [u8]| {
                PartitionData::default()
                    .with_partition_index(index)
                    .with_high_watermark(9)
                    .with_last_stable_offset(9)
                    .with_log_start_offset(2)
                    .with_records(Some(records.into()))
            };
            let topic = FetchableTopicResponse::default()
                .with_topic(TopicName("orders".into()))
                .with_topic_id(id.0)
                .with_partitions(vec![partition(0, b"inline"), partition(1, b"file")]);
            let mut theirs = Vec::new();
            to.encode(&FetchResponse::default().with_responses(vec![topic]), &mut theirs).unwrap();
            assert_eq!(ours, theirs, "v{version}");
        }
    }
}
