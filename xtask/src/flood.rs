//! `cargo xtask flood`: a broker with 512 MiB and default settings meets every kind of crowd, one on top of another.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::{
    FindCoordinatorRequest, InitProducerIdRequest, InitProducerIdResponse, JoinGroupRequest,
    JoinGroupResponse, OffsetCommitResponse, ProduceResponse,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use xtask::broker::{Broker, Kind};
use xtask::clock::now_ms;
use xtask::process::{self, wait_for};

use crate::bench::usage::peak_mib;
use crate::crash::link::{Link, PATIENCE, Versioned, accepted, text};
use crate::crash::record::bulky;
use crate::crash::roaming::{Nodes, commit_request, fetch_request, produce_request};

const MIB: usize = 1 << 20;
const CAP_BYTES: u64 = 512 << 20;
const CONNECTIONS: usize = 10_000;
const STALLED: usize = 2000;
const STALL: Duration = Duration::from_secs(10);
const BOMBS_OF_A_KIND: usize = 2;
const NEW_GROUPS: usize = 50_000;
const NEW_PRODUCERS: usize = 200_000;
const NEW_TRANSACTIONAL_IDS: usize = 40_000;
const IN_FLIGHT: usize = 100;
/// Clients give a request up after this long.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Healthy {
    rounds: AtomicU64,
    slowest: Mutex<Duration>,
    is_over: AtomicBool,
}

impl Healthy {
    /// Each round writes, reads that back and commits. Now and then it is a new connection and a new producer.
    fn work(&self, address: SocketAddr) -> Result<()> {
        while !self.is_over.load(Relaxed) {
            let mut link = Link::open(address)?;
            let id = link.call(&InitProducerIdRequest::default().with_transactional_id(None))?;
            accepted(id.error_code, "a producer id")?;
            // A partition of its own stands for a topic that is not being flooded with producers.
            let partition = (id.producer_id.0 % 50) as i32;
            for (sequence, size) in (0..).zip([100, 100_000, 900_000, 100].repeat(5)) {
                let (began, records) =
                    (Instant::now(), bulky(size, Some((id.producer_id.0, sequence)), now_ms())?);
                let written = link.call(&produce_request("healthy", partition, records.clone()))?;
                let written = &written.responses[0].partition_responses[0];
                accepted(written.error_code, "a write")?;
                let read = link.call(&fetch_request("healthy", partition, written.base_offset))?;
                let read = read.responses[0].partitions[0].records.clone().unwrap_or_default();
                ensure!(read.get(16..) == records.get(16..), "what was read is not what was written");
                let committed = link.call(&commit_request("healthy", "healthy", 0))?;
                accepted(committed.topics[0].partitions[0].error_code, "a commit")?;

                ensure!(began.elapsed() < REQUEST_TIMEOUT, "a round took {:?}", began.elapsed());
                let mut slowest = self.slowest.lock().expect("nobody panics");
                *slowest = began.elapsed().max(*slowest);
                drop(slowest);
                self.rounds.fetch_add(1, Relaxed);
                thread::sleep(Duration::from_millis(50));
            }
        }
        Ok(())
    }
}

pub fn run() -> Result<()> {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    ensure!(limit.maximum.is_none_or(|files| files >= 19_000), "this needs `ulimit -Hn` to be 19000 or more");
    let mut broker = Broker::builder(Kind::Tidelog).memory_cap(CAP_BYTES).start()?;
    let (address, healthy) = (broker.address(), Healthy::default());
    let nodes = Nodes(vec![address]);
    nodes.create_topic("healthy", 50, &[])?;
    nodes.create_topic("target", 1, &[("max.message.bytes", "10000000")])?;
    nodes.commit("healthy", "healthy", 0)?;

    let outcome = thread::scope(|scope| {
        let client = scope.spawn(|| healthy.work(address).context("the healthy client failed"));
        let mut kept = Vec::new();
        let endure = |crowd: &mut dyn FnMut() -> Result<String>| {
            let before = healthy.rounds.load(Relaxed);
            let what = crowd()?;
            let after = healthy.rounds.load(Relaxed);
            let goes_on =
                || Ok((healthy.rounds.load(Relaxed) > after + 4 || client.is_finished()).then_some(()));
            wait_for("the healthy client to go on", PATIENCE, goes_on)?;
            ensure!(!client.is_finished(), "after {what}");
            let slowest = std::mem::take(&mut *healthy.slowest.lock().expect("nobody panics"));
            let (rounds, peak) = (healthy.rounds.load(Relaxed) - before, peak_mib(broker.pid())?);
            println!(
                "{what}\n    healthy client: {rounds} rounds, the slowest {slowest:.1?}; broker's peak: {peak:.0} MiB"
            );
            Ok(())
        };
        let crowds = (|| {
            endure(&mut || connect(address, &mut kept))?;
            endure(&mut || stall(address, &mut kept))?;
            endure(&mut || bomb(address))?;
            endure(&mut || invent_groups(address))?;
            endure(&mut || invent_producers(address))?;
            endure(&mut || invent_transactional_ids(address))
        })();
        healthy.is_over.store(true, Relaxed);
        client.join().expect("it does not panic").and(crowds)
    });
    broker.check_alive()?;
    outcome.with_context(|| format!("the broker's log ends:\n{}", process::tail(&broker.log(), 15)))?;

    broker.kill()?;
    broker.restart()?;
    nodes.commit("healthy", "healthy", 0)?;
    println!("passed; it starts again under the cap, with a peak of {:.0} MiB", peak_mib(broker.pid())?);
    Ok(())
}

/// A connection that has asked for the versions, as every client first does.
fn greeted(address: SocketAddr) -> Result<TcpStream> {
    let (mut stream, mut size) = (TcpStream::connect(address)?, [0; 4]);
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(&[0, 0, 0, 10, 0, 18, 0, 0, 0, 0, 0, 1, 0xff, 0xff])?;
    stream.read_exact(&mut size).context("a connection was not served")?;
    stream.read_exact(&mut vec![0; u32::from_be_bytes(size) as usize])?;
    Ok(stream)
}

fn connect(address: SocketAddr, kept: &mut Vec<TcpStream>) -> Result<String> {
    (0..CONNECTIONS).try_for_each(|_| greeted(address).map(|stream| kept.push(stream)))?;
    Ok(format!("{CONNECTIONS} connections are served and stay open"))
}

fn stall(address: SocketAddr, kept: &mut Vec<TcpStream>) -> Result<String> {
    let begin = |_| {
        let mut stream = greeted(address)?;
        // Or the kernel would take in all that the broker does not.
        rustix::net::sockopt::set_socket_send_buffer_size(&stream, 16 << 10)?;
        stream.write_all(&(MIB as u32).to_be_bytes())?;
        stream.set_nonblocking(true)?;
        Ok((stream, MIB - 100))
    };
    let mut senders = (0..STALLED).map(begin).collect::<Result<Vec<_>>>()?;
    let (zeros, began, mut sent) = (vec![0; MIB], Instant::now(), 0);
    while began.elapsed() < STALL {
        for (stream, left) in senders.iter_mut().filter(|(_, left)| *left > 0) {
            match stream.write(&zeros[..*left]) {
                Ok(count) => (*left, sent) = (*left - count, sent + count),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(_) => *left = 0,
            }
        }
        thread::sleep(Duration::from_millis(50));
    }
    kept.extend(senders.into_iter().map(|(stream, _)| stream));
    Ok(format!("{STALLED} more declare 1 MiB, send {} MiB in all, and stall", sent / MIB))
}

/// A batch of one record with this body, and a checksum that holds.
fn forged(codec: u8, body: &[u8]) -> Result<Bytes> {
    let mut batch = [&bulky(1, None, now_ms())?[..61], body].concat();
    let length = batch.len() as u32 - 12;
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    batch[22] = codec;
    let crc = crc_fast::crc32_iscsi(&batch[21..]);
    batch[17..21].copy_from_slice(&crc.to_be_bytes());
    Ok(batch.into())
}

fn bomb(address: SocketAddr) -> Result<String> {
    let zeros = vec![0; MIB];
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    gzip.write_all(&zeros)?;
    let snappy = snap::raw::Encoder::new().compress_vec(&zeros[..MIB / 64])?;
    // A frame with the largest window that is accepted, and blocks that each repeat a byte for 128 KiB.
    let wide =
        [&[0x28, 0xb5, 0x2f, 0xfd, 0, 17 << 3][..], &[2, 0, 0x10, 0].repeat(8191), &[3, 0, 0x10, 0]].concat();
    // Blocks of one byte, a match of 4 MiB, and the five bytes that must end one.
    let block = [&[0x1f, 0, 1, 0][..], &[0xff; 16_447], &[0, 0x50, 0, 0, 0, 0, 0]].concat();
    let blocks = [&(block.len() as u32).to_le_bytes()[..], &block].concat().repeat(257);
    let bombs = [
        forged(3, &[&[4, 0x22, 0x4d, 0x18, 0x60, 0x70, 0x73][..], &blocks, &[0; 4]].concat())?,
        forged(4, &wide)?,
        forged(1, &gzip.finish()?.repeat(1024))?,
        forged(2, &[&[0x80, 0x80, 0x80, 0x80, 4][..], &snappy[3..]].concat())?,
        forged(4, &zstd::bulk::compress(&zeros, 3)?.repeat(1024))?,
    ];
    let all = [&bombs; BOMBS_OF_A_KIND].map(|all| all.as_slice()).concat();
    let throw = |bomb: &Bytes| {
        let mut link = Link::open(address)?;
        // They are inflated one at a time, which takes a debug build minutes.
        link.wait_up_to(Duration::from_secs(600))?;
        link.call(&fetch_request("target", 0, 0))?;
        let reply = link.call(&produce_request("target", 0, bomb.clone()))?;
        let answer = &reply.responses[0].partition_responses[0];
        ensure!(answer.error_code == ResponseError::MessageTooLarge.code(), "a bomb got {answer:?}");
        Ok(())
    };
    thread::scope(|scope| {
        let throwers: Vec<_> = all.iter().map(|bomb| scope.spawn(move || throw(bomb))).collect();
        throwers.into_iter().try_for_each(|thrower| thrower.join().expect("it does not panic"))
    })?;
    Ok(format!("{} batches that inflate to 1 GiB, of every codec, arrive at once and are refused", all.len()))
}

/// Sends `count` requests, many at a time, and gives how many were refused with this error.
fn pour<R: Versioned>(
    address: SocketAddr,
    count: usize,
    request: impl Fn(usize) -> Result<R>,
    (code_of, refusal): (impl Fn(&R::Response) -> i16, ResponseError),
) -> Result<usize> {
    let (mut link, mut refused) = (Link::open(address)?, 0);
    for first in (0..count).step_by(IN_FLIGHT) {
        (first..first + IN_FLIGHT).try_for_each(|number| link.send(&request(number)?))?;
        for _ in 0..IN_FLIGHT {
            refused += usize::from(code_of(&link.receive::<R>()?) == refusal.code());
        }
    }
    Ok(refused)
}

fn invent_groups(address: SocketAddr) -> Result<String> {
    let commit = |number| Ok(commit_request(&format!("committer-{number}"), "target", 0));
    let join = |number| {
        let protocol =
            JoinGroupRequestProtocol::default().with_name(text("range")).with_metadata(vec![0; 100].into());
        let request = JoinGroupRequest::default().with_group_id(text(&format!("joiner-{number}")));
        Ok(request
            .with_session_timeout_ms(1_800_000)
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![protocol]))
    };
    let (half, refusal) = (NEW_GROUPS / 2, ResponseError::PolicyViolation);
    let refused = thread::scope(|scope| {
        let joins =
            scope.spawn(|| pour(address, half, join, (|it: &JoinGroupResponse| it.error_code, refusal)));
        let code = |it: &OffsetCommitResponse| it.topics[0].partitions[0].error_code;
        anyhow::Ok(pour(address, half, commit, (code, refusal))? + joins.join().expect("it does not panic")?)
    })?;
    ensure!(refused > 0, "no group was refused, so the limit was not reached");
    Ok(format!("{NEW_GROUPS} new group ids commit or join, and {refused} are refused"))
}

fn invent_producers(address: SocketAddr) -> Result<String> {
    let write = |number: usize| {
        let records = bulky(1, Some((1_000_000_000 + number as i64, 0)), now_ms())?;
        Ok(produce_request("target", 0, records).with_acks(1))
    };
    let code = |it: &ProduceResponse| it.responses[0].partition_responses[0].error_code;
    let refused = pour(address, NEW_PRODUCERS, write, (code, ResponseError::ThrottlingQuotaExceeded))?;
    ensure!(refused > 0, "no producer was refused, so the limit was not reached");
    Ok(format!("{NEW_PRODUCERS} new producer ids write, and {refused} are refused"))
}

fn invent_transactional_ids(address: SocketAddr) -> Result<String> {
    Link::open(address)?.call(&FindCoordinatorRequest::default().with_key_type(1).with_key(text("any")))?;
    let init = |number: usize| {
        let request = InitProducerIdRequest::default().with_transaction_timeout_ms(60_000);
        Ok(request.with_transactional_id(Some(text(&format!("{number:0200}")))))
    };
    let code = |it: &InitProducerIdResponse| it.error_code;
    let refused = pour(address, NEW_TRANSACTIONAL_IDS, init, (code, ResponseError::PolicyViolation))?;
    ensure!(refused > 0, "no transactional id was refused, so the limit was not reached");
    Ok(format!("{NEW_TRANSACTIONAL_IDS} new transactional ids start, and {refused} are refused"))
}
