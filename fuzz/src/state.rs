//! What a node loads beside its logs: groups' and transactions' records, the metadata's entries, snapshots and
//! file, and the history of lag. All but the metadata's file are given checksums that hold.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tidelog_cluster::{Entry, Image};
use tidelog_coordinator::transactions::{
    TransactionEffects, TransactionLimits, TransactionRecord, TransactionShard,
};
use tidelog_coordinator::*;
use tidelog_lag::Archive;
use tidelog_quorum::{Dialer, Line, Machine, Quorum, VoterId};
use tidelog_wire::batch::{Batch, BatchBuilder, Marker, NewRecord, Outcome, OwnedBatch, Sequenced, crc32c};
use tidelog_wire::compression::Codec;
use tidelog_wire::{LeaderEpoch, Offset, ProducerEpoch, ProducerId};
use uuid::Uuid;

use crate::harm::Harm;
use crate::logs::ID;
use crate::{NOW_MS, encode, peers};

const NOW: Now = Now { steady_ms: 1000, wall_ms: NOW_MS };
const PRODUCER: ProducerEpoch = ProducerEpoch { id: ProducerId(1), epoch: 0 };
const TRANSACTIONS: TransactionLimits = TransactionLimits { max_timeout_ms: 1000, id_expiration_ms: 10_000 };
const GROUPS: Limits = Limits {
    min_session_timeout_ms: 1000,
    max_session_timeout_ms: 100_000,
    initial_rebalance_delay_ms: 0,
    max_members: 100,
    offsets_retention_ms: 60_000,
    audits: true,
    history_retention_ms: 600_000,
    replay_hold_bytes: 1 << 20,
    consumer: ConsumerLimits::DEFAULT,
};
const ENTRIES: u8 = 20;

#[derive(Serialize, Deserialize)]
enum Input {
    Groups(Vec<Row>),
    Transactions(Vec<Row>),
    Entry(Vec<u8>),
    Snapshot(Vec<u8>),
    History(Vec<u8>),
    /// With `true`, the harm is to the tally of commits beside it.
    MetadataFile(bool, Vec<Harm>),
}

#[derive(Serialize, Deserialize)]
enum Row {
    Record { in_transaction: bool, key: Vec<u8>, value: Option<Vec<u8>> },
    Marker { commits: bool },
}

fn rows(batches: Vec<OwnedBatch>) -> Vec<Row> {
    let (mut rows, mut scratch) = (Vec::new(), Vec::new());
    for batch in Batch::all(&batches.iter().flat_map(OwnedBatch::to_vec).collect::<Vec<_>>()).flatten() {
        rows.extend(batch.records(&mut scratch).expect("it is plain").flatten().map(|record| Row::Record {
            in_transaction: batch.header.is_transactional(),
            key: record.key.unwrap_or_default().into(),
            value: record.value.map(Vec::from),
        }));
    }
    rows
}

fn batches(rows: &[Row]) -> Vec<u8> {
    let batch = |row: &Row| match row {
        Row::Marker { commits } => {
            Marker { producer: PRODUCER, outcome: Outcome::of(*commits), coordinator_epoch: LeaderEpoch(0) }
                .to_batch(NOW_MS)
        }
        Row::Record { in_transaction, key, value } => {
            let mut builder = BatchBuilder::default();
            builder.push(NewRecord {
                timestamp: NOW_MS,
                key: Some(key),
                value: value.as_deref(),
                headers: &[],
            });
            match in_transaction {
                true => builder.finish_transactional(Sequenced::on_behalf_of(PRODUCER)),
                false => builder.finish(Codec::None, Sequenced::NONE),
            }
        }
    };
    rows.iter().flat_map(|row| batch(row).to_vec()).collect()
}

struct OneTopic;

impl Surroundings for OneTopic {
    fn topic(&self, name: &str) -> Option<KnownTopic> {
        (name == "orders").then_some(KnownTopic { id: ID.topic, partitions: 2 })
    }

    fn topic_names(&self) -> Vec<Arc<str>> {
        vec!["orders".into()]
    }

    fn topics_version(&self) -> u64 {
        0
    }

    fn policy(&self, _: &str) -> Policy {
        Policy { start: StartPosition::FirstAssignment, reads_added: true, hold_bytes: 0 }
    }
}

fn identity(member_id: &str) -> Identity<'_> {
    Identity { member_id, instance_id: None }
}

/// Gives what a commit from outside, one in a transaction, and a member of each protocol leave in the log.
fn use_groups(shard: &mut Shard) -> Vec<Vec<Row>> {
    let connection = Connection::default();
    let commit = |offset| {
        let (metadata, topic_id, leader_epoch) = (String::new(), Some(ID.topic), LeaderEpoch(0));
        let committed =
            Committed { offset, leader_epoch, metadata, at_ms: NOW_MS, expires_ms: None, topic_id };
        CommitRequest {
            group: "outside",
            identity: identity(""),
            origin: Origin { client_id: "client", host: "/host", connection: &connection },
            generation: -1,
            offsets: vec![("orders".into(), 0, committed)],
        }
    };
    let join = JoinRequest {
        member_id: String::new(),
        instance_id: Some("one".into()),
        client_id: "client".into(),
        client_host: "/host".into(),
        session_timeout_ms: 10_000,
        rebalance_timeout_ms: 10_000,
        protocol_type: "consumer".into(),
        protocols: vec![Protocol {
            name: "range".into(),
            metadata: b"\0\0\0\0\0\x01\0\x06orders"[..].into(),
        }],
        can_retry_with_id: false,
        can_skip_assignment: true,
        nonce: Uuid::nil(),
    };
    let heartbeat = HeartbeatRequest {
        identity: identity("member"),
        epoch: 0,
        client_id: "client",
        client_host: "/host",
        rack: None,
        rebalance_timeout_ms: Some(10_000),
        topics: Some(vec!["orders"]),
        pattern: None,
        assignor: None,
        owned: Some(Default::default()),
    };
    let [mut outside, mut classic, mut consumer] = <[Effects; 3]>::default();
    _ = shard.commit(NOW, commit(Offset(9)), &OneTopic, &mut outside);
    _ = shard.commit(NOW, commit(Offset(2)), &OneTopic, &mut outside);
    _ = shard.stage(NOW, PRODUCER, commit(Offset(5)), &OneTopic, &mut outside);
    shard.join(NOW, Ticket(0), ("classic", join), &OneTopic, &mut classic);
    if let Some((_, Ok(joined))) = classic.joins.pop() {
        let assignment = tidelog_wire::consumer::assignment_for(&[0, 0], &[("orders", 0)]);
        let sync = SyncRequest {
            identity: identity(&joined.member_id),
            generation: joined.generation,
            protocol_type: None,
            protocol: None,
            assignments: [(&*joined.member_id, &assignment[..])].into(),
        };
        shard.sync(NOW, Ticket(1), "classic", sync, &mut classic);
    }
    _ = shard.consumer_heartbeat(NOW, ("consumer", &heartbeat), &OneTopic, &mut consumer);
    [outside, classic, consumer].map(|mut effects| rows(effects.take_batches(NOW_MS))).into()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::from_iter(use_groups(&mut Shard::new(GROUPS)).into_iter().map(Input::Groups));
    let mut shard = TransactionShard::new(TRANSACTIONS, LeaderEpoch(0), Offset(0));
    let effects = use_transactions(&mut shard);
    seeds.push(Input::Transactions(rows(TransactionRecord::batches(&effects.records, NOW_MS))));

    let (mut controller, history) = (peers::controller(), Archive::default().encode());
    seeds.push(Input::Entry(controller.take_entry().expect("it has founded a cluster").encode()));
    seeds.push(Input::Snapshot(controller.image().encode()));
    seeds.push(Input::History(history[..history.len() - 4].into()));
    let pages = (0..METADATA.files[0].len()).step_by(4096).filter(|page| METADATA.files[0][*page] != 0);
    seeds.extend(pages.map(|page| Input::MetadataFile(false, vec![Harm::Flip(page as u32 + 9, vec![1])])));
    seeds.iter().map(encode).collect()
}

fn use_transactions(shard: &mut TransactionShard) -> TransactionEffects {
    let mut effects = TransactionEffects::default();
    shard.finish_loading(&mut effects);
    shard.supply(PRODUCER.id);
    _ = shard.init(NOW_MS, ("transfers", 1000), None, &mut effects);
    _ = shard.add(NOW_MS, ("transfers", PRODUCER), &[("orders".into(), 0)], &mut effects);
    _ = shard.end_and_bump(NOW_MS, ("transfers", PRODUCER), Outcome::Commit, &mut effects);
    shard.tick(NOW_MS + 1000, &mut effects);
    std::mem::take(&mut effects.endings).iter().for_each(|it| shard.complete(NOW_MS, it, &mut effects));
    effects
}

pub fn run(input: &[u8]) -> bool {
    match postcard::from_bytes(input) {
        Err(_) => false,
        Ok(Input::Groups(rows)) => {
            let mut shard = Shard::new(GROUPS);
            let is_loaded = shard.load(NOW, &batches(&rows)).is_ok();
            if is_loaded {
                shard.finish_loading(NOW);
                shard.list().for_each(|(group, ..)| _ = shard.describe(group));
                use_groups(&mut shard);
                shard.tick(Now { steady_ms: 60_000, wall_ms: NOW_MS + 59_000 }, &mut Effects::default());
            }
            is_loaded
        }
        Ok(Input::Transactions(rows)) => {
            let mut shard = TransactionShard::new(TRANSACTIONS, LeaderEpoch(0), Offset(0));
            let loaded = shard.load(&batches(&rows));
            loaded.map(|()| TransactionRecord::batches(&use_transactions(&mut shard).records, NOW_MS)).is_ok()
        }
        Ok(Input::Entry(bytes)) => Entry::decode(&bytes).is_ok(),
        Ok(Input::Snapshot(bytes)) => Image::decode(&bytes).is_ok(),
        Ok(Input::History(bytes)) => {
            let archive = Archive::decode(&[&bytes[..], &crc32c(&bytes).to_be_bytes()].concat());
            archive.map(|archive| (archive.history(""), archive.encode())).is_ok()
        }
        Ok(Input::MetadataFile(to_tally, harms)) => read_metadata(to_tally, &harms),
    }
}

#[derive(Clone, Default)]
struct Tape(Arc<parking_lot::Mutex<Vec<u8>>>);

impl Machine for Tape {
    fn apply(&mut self, entry: &[u8]) -> Result<(), String> {
        self.0.lock().extend(entry);
        Ok(())
    }

    fn snapshot(&self) -> Vec<u8> {
        self.0.lock().clone()
    }

    fn restore(&mut self, snapshot: &[u8]) -> Result<(), String> {
        *self.0.lock() = snapshot.into();
        Ok(())
    }
}

struct Alone;

impl Dialer for Alone {
    type Line = Self;

    fn line(&self, _: VoterId, _: &str) -> Self {
        Self
    }
}

impl Line for Alone {
    async fn call(&mut self, _: Vec<u8>) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::NotConnected.into())
    }
}

struct Metadata {
    /// As a crash leaves them.
    files: [Vec<u8>; 2],
    tape: Vec<u8>,
}

static METADATA: LazyLock<Metadata> = LazyLock::new(|| {
    let (dir, tape, id) = (TempDir::new().expect("there is room"), Tape::default(), VoterId::default());
    let write = async {
        let path = dir.path().join("metadata");
        let quorum = Quorum::open(&path, id, tape.clone(), Alone).await?;
        quorum.found(BTreeMap::from([(id, String::new())])).await?;
        quorum.stand().await;
        quorum.until(|status| status.elected).await;
        for entry in 0..ENTRIES {
            quorum.propose(vec![entry; 300]).await?;
        }
        let [store, tally] = tidelog_quorum::files(&path).map(std::fs::read);
        quorum.stop().await;
        anyhow::Ok([store?, tally?])
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("there is room");
    Metadata { files: runtime.block_on(write).expect("the disk is sound"), tape: tape.snapshot() }
});

/// A file that is accepted must give every entry, unchanged.
fn read_metadata(to_tally: bool, harms: &[Harm]) -> bool {
    let (mut files, dir, tape) =
        (METADATA.files.clone(), TempDir::new().expect("there is room"), Tape::default());
    harms.iter().for_each(|harm| harm.apply(&mut files[usize::from(to_tally)]));
    let path = dir.path().join("metadata");
    for (path, bytes) in tidelog_quorum::files(&path).iter().zip(&files) {
        std::fs::write(path, bytes).expect("there is room");
    }
    // An empty file is a blank one, which the broker refuses beside an identity.
    let is_read = !files[0].is_empty() && tidelog_quorum::read(&path, tape.clone()).is_ok();
    assert!(!is_read || tape.snapshot() == METADATA.tape, "entries were lost or changed");
    is_read
}
