//! Encodes Fetch replies around their record bytes, so that those can go from file to socket uncopied.

use bytes::BufMut;
use kafka_protocol::messages::fetch_response::NodeEndpoint;
use kafka_protocol::protocol::Encodable;

use crate::frame::{ReplyTo, set_size};
use crate::reader::put_unsigned_varint;
use crate::{BrokerId, ErrorCode, LeaderEpoch, Offset, ProducerId, TopicId};

/// What a reply says of one partition, apart from its records.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PartitionStatus {
    pub error: Option<ErrorCode>,
    pub high_watermark: Offset,
    pub last_stable: Offset,
    pub log_start: Offset,
    pub advice: Option<Advice>,
}

/// What the client should do instead of reading here. It is left out of versions that cannot say it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Advice {
    /// Its last epoch ends earlier in this log.
    Diverged(LeaderEpoch, Offset),
    AskLeader(BrokerId, LeaderEpoch),
    ReadFrom(BrokerId),
}

impl PartitionStatus {
    pub fn failed(error: ErrorCode) -> Self {
        let none = Offset(-1);
        Self { error: Some(error), high_watermark: none, last_stable: none, log_start: none, advice: None }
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

    /// `aborted` has the producer and the first offset of each aborted transaction among the records.
    /// `records` runs where the record bytes belong. It appends all `record_bytes` of them, or none to
    /// leave a hole that the sender fills.
    pub fn partition<T>(
        &mut self,
        index: i32,
        status: PartitionStatus,
        aborted: &[(ProducerId, Offset)],
        record_bytes: usize,
        records: impl FnOnce(&mut Vec<u8>) -> T,
    ) -> T {
        self.out.put_i32(index);
        self.out.put_i16(status.error.map_or(0, |error| error.code()));
        self.out.put_i64(status.high_watermark.0);
        self.out.put_i64(status.last_stable.0);
        if self.version >= 5 {
            self.out.put_i64(status.log_start.0);
        }
        self.length(if self.read_committed && status.error.is_none() { aborted.len() as i32 } else { -1 });
        for (producer, first) in aborted {
            self.out.put_i64(producer.0);
            self.out.put_i64(first.0);
            self.end_struct();
        }
        if self.version >= 11 {
            self.out.put_i32(if let Some(Advice::ReadFrom(replica)) = status.advice {
                replica.0
            } else {
                -1
            });
        }
        self.length(record_bytes as i32);
        let before = self.out.len();
        let result = records(self.out);
        self.hole_bytes += record_bytes - (self.out.len() - before);
        match status.advice {
            Some(Advice::Diverged(epoch, end)) if self.version >= 12 => {
                self.end_struct_with(0, &[&epoch.0.to_be_bytes()[..], &end.0.to_be_bytes(), &[0]].concat());
            }
            Some(Advice::AskLeader(leader, epoch)) if self.version >= 16 => {
                self.end_struct_with(
                    1,
                    &[&leader.0.to_be_bytes()[..], &epoch.0.to_be_bytes(), &[0]].concat(),
                );
            }
            _ => self.end_struct(),
        }
        result
    }

    pub fn end_topic(&mut self) {
        self.end_struct();
    }

    /// `leaders` are the brokers that the partitions' advice names.
    pub fn finish(mut self, leaders: &[NodeEndpoint]) {
        if self.version >= 16 && !leaders.is_empty() {
            let mut field = Vec::new();
            put_unsigned_varint(&mut field, leaders.len() as u64 + 1);
            for leader in leaders {
                leader.encode(&mut field, self.version).expect("this version has every field");
            }
            self.end_struct_with(0, &field);
        } else {
            self.end_struct();
        }
        set_size(&mut self.out[self.start..], self.hole_bytes);
    }

    fn length(&mut self, length: i32) {
        if self.version >= 12 {
            put_unsigned_varint(self.out, (length + 1) as u64);
        } else {
            self.out.put_i32(length);
        }
    }

    fn end_struct_with(&mut self, tag: u8, field: &[u8]) {
        self.out.extend([1, tag]);
        put_unsigned_varint(self.out, field.len() as u64);
        self.out.put_slice(field);
    }

    fn end_struct(&mut self) {
        self.out.extend((self.version >= 12).then_some(0));
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::fetch_response::{
        AbortedTransaction, FetchableTopicResponse, PartitionData,
    };
    use kafka_protocol::messages::{FetchRequest, FetchResponse, TopicName};
    use kafka_protocol::protocol::Message;

    use super::*;

    #[test]
    fn a_reply_with_its_hole_filled_is_what_the_codec_writes() {
        let id = TopicId(uuid::Uuid::from_u128(7));
        let status = PartitionStatus {
            error: None,
            high_watermark: Offset(9),
            last_stable: Offset(7),
            log_start: Offset(2),
            advice: None,
        };
        let advised = |advice| PartitionStatus { advice: Some(advice), ..status };
        let leaders = [NodeEndpoint::default().with_node_id(3.into()).with_host("three".into())];
        for version in FetchRequest::VERSIONS.min..=FetchRequest::VERSIONS.max {
            let to = ReplyTo { correlation_id: 5, version };
            let mut ours = Vec::new();
            let mut reply = FetchReply::begin(&mut ours, to, Ok(0), true, 1);
            reply.begin_topic("orders", id, 2);
            reply.partition(
                0,
                advised(Advice::Diverged(LeaderEpoch(4), Offset(8))),
                &[(ProducerId(3), Offset(5))],
                6,
                |out| out.put_slice(b"inline"),
            );
            let hole =
                reply.partition(1, advised(Advice::AskLeader(BrokerId(3), LeaderEpoch(6))), &[], 4, |out| {
                    out.len()
                });
            reply.end_topic();
            reply.finish(&leaders);
            ours.splice(hole..hole, *b"file");

            let partition = |index, records: &'static [u8]| {
                PartitionData::default()
                    .with_partition_index(index)
                    .with_high_watermark(9)
                    .with_last_stable_offset(7)
                    .with_log_start_offset(2)
                    .with_records(Some(records.into()))
            };
            let (mut first, mut second) = (partition(0, b"inline"), partition(1, b"file"));
            let aborted = AbortedTransaction::default().with_producer_id(3.into()).with_first_offset(5);
            first.aborted_transactions = Some(vec![aborted]);
            let mut response = FetchResponse::default();
            if version >= 12 {
                (first.diverging_epoch.epoch, first.diverging_epoch.end_offset) = (4, 8);
            }
            if version >= 16 {
                (second.current_leader.leader_id, second.current_leader.leader_epoch) = (3.into(), 6);
                response.node_endpoints = leaders.to_vec();
            }
            let topic = FetchableTopicResponse::default()
                .with_topic(TopicName("orders".into()))
                .with_topic_id(id.0)
                .with_partitions(vec![first, second]);
            let mut theirs = Vec::new();
            to.encode(&response.with_responses(vec![topic]), &mut theirs).unwrap();
            assert_eq!(ours, theirs, "v{version}");
        }
    }
}
