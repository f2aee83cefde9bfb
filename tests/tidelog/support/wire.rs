//! A blocking client of the raw protocol. It never retries or reroutes, so tests see what the broker said.

use std::io::{ErrorKind, Read, Write};
use std::marker::PhantomData;
use std::net::TcpStream;

use bytes::Bytes;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use tidelog_wire::ErrorCode;
use tidelog_wire::batch::OwnedBatch;

use super::requests::{self, EARLIEST, LATEST, TOPIC_RESOURCE, Topic, text};
use super::{PATIENCE, batches, eventually};

pub fn outcome(code: i16) -> Result<(), ErrorCode> {
    ErrorCode::try_from_code(code).map_or(Ok(()), Err)
}

/// Puts the size in front.
pub fn framed(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// A header and a body, without the size.
pub fn encode<R: Request>(version: i16, correlation_id: i32, request: &R) -> Vec<u8> {
    let mut bytes = Vec::new();
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(text("test")));
    header.encode(&mut bytes, R::header_version(version)).unwrap();
    request.encode(&mut bytes, version).unwrap_or_else(|error| panic!("API {} v{version}: {error}", R::KEY));
    bytes
}

/// Gives the correlation id too. The reply must fill its frame exactly.
#[track_caller]
pub fn decode<R: Decodable + HeaderVersion>(version: i16, mut frame: Bytes) -> (i32, R) {
    let name = std::any::type_name::<R>();
    let header = ResponseHeader::decode(&mut frame, R::header_version(version)).unwrap();
    let reply = R::decode(&mut frame, version).unwrap_or_else(|error| panic!("{name} v{version}: {error}"));
    assert!(frame.is_empty(), "{name} v{version} is followed by {frame:?}");
    (header.correlation_id, reply)
}

/// A request whose reply has not been read.
pub struct Sent<R> {
    version: i16,
    correlation_id: i32,
    request: PhantomData<R>,
}

pub struct Client {
    pub stream: TcpStream,
    last_correlation_id: i32,
}

impl Client {
    pub fn connect(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Self { stream, last_correlation_id: 0 }
    }

    /// Adds a request to `out`, so that several can go in one write.
    pub fn queue<R: Request>(&mut self, version: i16, request: &R, out: &mut Vec<u8>) -> Sent<R> {
        self.last_correlation_id += 1;
        out.extend(framed(&encode(version, self.last_correlation_id, request)));
        Sent { version, correlation_id: self.last_correlation_id, request: PhantomData }
    }

    #[track_caller]
    pub fn write(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).unwrap();
    }

    #[track_caller]
    pub fn send<R: Request>(&mut self, version: i16, request: &R) -> Sent<R> {
        let mut bytes = Vec::new();
        let sent = self.queue(version, request, &mut bytes);
        self.write(&bytes);
        sent
    }

    /// `None` if the broker closed the connection instead.
    #[track_caller]
    pub fn read_frame(&mut self) -> Option<Bytes> {
        let mut size = [0; 4];
        let read = self.stream.read_exact(&mut size).and_then(|()| {
            let mut frame = vec![0; u32::from_be_bytes(size) as usize];
            self.stream.read_exact(&mut frame).map(|()| frame)
        });
        match read {
            Ok(frame) => Some(frame.into()),
            Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => {
                None
            }
            Err(error) => panic!("the broker neither replied nor hung up: {error}"),
        }
    }

    /// Whether nothing has arrived so far, not even a hang-up.
    pub fn is_quiet(&self) -> bool {
        self.stream.set_nonblocking(true).unwrap();
        let quiet = self.stream.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        self.stream.set_nonblocking(false).unwrap();
        quiet
    }

    #[track_caller]
    pub fn receive<R: Request>(&mut self, sent: Sent<R>) -> R::Response {
        let Some(frame) = self.read_frame() else { panic!("API {} v{} got a hang-up", R::KEY, sent.version) };
        let (correlation_id, reply) = decode(sent.version, frame);
        assert_eq!(correlation_id, sent.correlation_id, "a reply came out of turn");
        reply
    }

    #[track_caller]
    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let sent = self.send(version, request);
        self.receive(sent)
    }

    /// At the newest version.
    #[track_caller]
    pub fn ask<R: Request>(&mut self, request: &R) -> R::Response {
        self.call(R::VERSIONS.max, request)
    }

    /// With the default number of replicas. Each setting is `key=value`.
    #[track_caller]
    pub fn create_topic(&mut self, name: &str, partitions: i32, settings: &[&str]) -> Topic {
        let created = self.ask(&requests::create_topic(name, partitions, -1, settings)).topics.remove(0);
        assert_eq!(outcome(created.error_code), Ok(()), "{:?}", created.error_message);
        Topic { name: created.name, id: created.topic_id }
    }

    #[track_caller]
    pub fn topic(&mut self, name: &str) -> Topic {
        Topic { name: requests::text(name), id: self.ask(&requests::metadata(&[name])).topics[0].topic_id }
    }

    pub fn delete_topic(&mut self, topic: &Topic) {
        let request = DeleteTopicsRequest::default().with_topic_names(vec![topic.name.clone()]);
        let reply = self.call(5, &request.with_timeout_ms(requests::TIMEOUT_MS));
        assert_eq!(outcome(reply.responses[0].error_code), Ok(()));
    }

    #[track_caller]
    pub fn set(&mut self, topic: &Topic, key: &str, value: &str) {
        let reply = self.ask(&requests::alter_setting(TOPIC_RESOURCE, &topic.name, key, Some(value)));
        assert_eq!(outcome(reply.responses[0].error_code), Ok(()));
    }

    /// The answer for the request's first partition.
    #[track_caller]
    pub fn offer(&mut self, request: &ProduceRequest) -> PartitionProduceResponse {
        self.ask(request).responses.remove(0).partition_responses.remove(0)
    }

    /// With `acks=all`. Gives the batch's first offset.
    #[track_caller]
    pub fn produce(&mut self, topic: &Topic, partition: i32, batch: &OwnedBatch) -> Result<i64, ErrorCode> {
        let answer = self.offer(&requests::produce(topic, partition, batch));
        assert_eq!(answer.base_offset == -1, answer.error_code != 0, "only a failure carries offset -1");
        outcome(answer.error_code).map(|()| answer.base_offset)
    }

    #[track_caller]
    pub fn fetch(&mut self, topic: &Topic, partition: i32, offset: i64) -> PartitionData {
        self.ask(&requests::fetch(topic, &[(partition, offset)])).responses.remove(0).partitions.remove(0)
    }

    /// Every batch from the start of the log to its high watermark.
    #[track_caller]
    pub fn read_log(&mut self, topic: &Topic, partition: i32) -> Vec<u8> {
        let (mut offset, mut log) = (self.bounds(topic, partition).0, Vec::new());
        loop {
            let answer = self.fetch(topic, partition, offset);
            assert_eq!(outcome(answer.error_code), Ok(()));
            let records = answer.records.unwrap();
            let headers = batches::headers_in(&records);
            let Some(last) = headers.last() else { return log };
            offset = last.end_offset().0;
            log.extend(&records[..headers.iter().map(|header| header.size).sum()]);
        }
    }

    #[track_caller]
    pub fn look_up(&mut self, topic: &Topic, partition: i32, timestamp: i64) -> ListOffsetsPartitionResponse {
        let reply = self.ask(&requests::list_offset(topic, partition, timestamp));
        let answer = reply.topics[0].partitions[0].clone();
        assert_eq!(outcome(answer.error_code), Ok(()));
        answer
    }

    /// The earliest and the latest offset.
    #[track_caller]
    pub fn bounds(&mut self, topic: &Topic, partition: i32) -> (i64, i64) {
        (self.look_up(topic, partition, EARLIEST).offset, self.look_up(topic, partition, LATEST).offset)
    }

    /// Gives its node id. The first time, this creates the topic that holds the groups.
    pub fn find_coordinator(&mut self, group: &str) -> i32 {
        eventually("the group has a coordinator", || {
            let reply = self.call(3, &FindCoordinatorRequest::default().with_key(text(group)));
            (reply.error_code == 0).then_some(reply.node_id.0)
        })
    }

    /// The answer for the request's first partition.
    #[track_caller]
    pub fn commit(&mut self, request: &OffsetCommitRequest) -> Result<(), ErrorCode> {
        outcome(self.ask(request).topics[0].partitions[0].error_code)
    }

    #[track_caller]
    pub fn committed(&mut self, group: &str, topic: &Topic, partition: i32) -> Result<i64, ErrorCode> {
        let reply = self.call(7, &requests::fetch_commits(group, topic, &[partition]));
        outcome(reply.error_code)?;
        let answer = &reply.topics[0].partitions[0];
        outcome(answer.error_code).map(|()| answer.committed_offset)
    }
}
