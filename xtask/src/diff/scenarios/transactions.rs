//! Transactions under both protocols: their states, their fencing, and what readers and tools see of them.

use anyhow::Result;
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use kafka_protocol::messages::*;
use xtask::process::wait_for;

use super::member::{Member, stabilise};
use super::setup::{OFFSETS_TOPIC, Topic};
use super::transactor::Transactor;
use super::{Scenario, commits, fetch, idempotence, lookups, produce, text};
use crate::diff::batch::Batch;
use crate::diff::connection::REPLY_TIMEOUT;
use crate::diff::session::Session;

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("transactional ids", ApiKey::InitProducerId, ids),
    Scenario::new("transaction partitions", ApiKey::AddPartitionsToTxn, partitions),
    Scenario::new("transactional writes", ApiKey::Produce, writes),
    Scenario::new("transaction ends", ApiKey::EndTxn, ends),
    Scenario::new("transactional reads", ApiKey::Fetch, reads),
    Scenario::new("transaction groups", ApiKey::AddOffsetsToTxn, groups),
    Scenario::new("transactional commits", ApiKey::TxnOffsetCommit, offsets),
    Scenario::new("transaction markers", ApiKey::WriteTxnMarkers, markers),
    Scenario::new("describe transactions", ApiKey::DescribeTransactions, describe),
    Scenario::new("list transactions", ApiKey::ListTransactions, list),
];

fn impostors(s: &Session, who: &Transactor) -> [(&'static str, Transactor); 3] {
    [
        ("a later epoch", who.in_epoch(who.epoch + 5)),
        ("another id", Transactor { id: who.id + 100_000, ..who.clone() }),
        ("an unknown name", Transactor { name: s.name("unknown"), ..who.clone() }),
    ]
}

fn ids(s: &mut Session) -> Result<()> {
    let topic = s.topic("t", 1, &[])?;
    s.part("timeouts", |s| {
        let who = Transactor::start(s, "x")?;
        for timeout_ms in [0, -1, 900_001, 900_000] {
            s.call(timeout_ms, &who.init_request().with_transaction_timeout_ms(timeout_ms))?;
        }
        who.describe(s)
    });
    s.part("its own next epoch", |s| {
        s.at_least(ApiKey::InitProducerId, 3);
        let who = Transactor::start(s, "x")?;
        for (label, id, epoch) in
            [("next", 0, 0), ("retry", 0, 0), ("next", 0, 1), ("old", 0, 0), ("other", 100_000, 2)]
        {
            s.call(
                label,
                &who.init_request().with_producer_id((who.id + id).into()).with_producer_epoch(epoch),
            )?;
        }
        Ok(())
    });
    s.part("a successor", |s| {
        let mut zombie = Transactor::start(s, "x")?;
        zombie.add_and_write(s, &topic)?;
        let successor = Transactor::start(s, "x")?;
        successor.describe(s)?;
        zombie.write(s, "the zombie writes", &topic)?;
        zombie.add(s, "the zombie adds", &topic, &[0])?;
        zombie.end(s, "the zombie commits", true)?;
        fetch::read_back(s, &topic, 0)
    });
    s.part("a timeout", |s| {
        let mut who = Transactor::start(s, "x")?;
        who.epoch = s.call("init", &who.init_request().with_transaction_timeout_ms(1))?.producer_epoch;
        who.add(s, "add", &topic, &[0])?;
        wait_for("the abort", REPLY_TIMEOUT, || {
            let states = s.quietly(0, &who.describe_request())?.transaction_states;
            Ok(states.iter().all(|it| it.transaction_state.as_str() == "CompleteAbort").then_some(()))
        })?;
        who.describe(s)?;
        who.write(s, "write", &topic)?;
        who.end(s, "commit", true)?;
        who.end(s, "abort", false)
    });
    Ok(())
}

fn partitions(s: &mut Session) -> Result<()> {
    let (topic, who) = (s.topic("t", 3, &[])?, Transactor::start(s, "x")?);
    who.add(s, "one unknown", &topic, &[0, 3])?;
    who.add(s, "unknown topic", &Topic::unknown(s), &[0])?;
    who.describe(s)?;
    who.add(s, "first", &topic, &[0])?;
    who.add(s, "again and more", &topic, &[1, 0, 1])?;
    for (label, other) in impostors(s, &who) {
        other.add(s, label, &topic, &[2])?;
    }
    let mut verify = who.add_request(s, &topic, &[1, 2]);
    if let Some(only) = verify.transactions.first_mut() {
        only.verify_only = true;
        s.call("verify", &verify)?;
    }
    who.describe(s)?;
    who.add(s, "internal", &Topic { name: OFFSETS_TOPIC.to_owned(), ..topic }, &[0])
}

fn writes(s: &mut Session) -> Result<()> {
    let (topic, mut who) = (s.topic("t", 1, &[])?, Transactor::start(s, "x")?);
    who.write(s, "not added", &topic)?;
    who.describe(s)?;
    who.add(s, "add", &topic, &[0])?;
    let before = who.clone();
    who.write(s, "added", &topic)?;
    before.clone().write(s, "repeat", &topic)?;
    Transactor { sequence: 99, ..who.clone() }.write(s, "gap", &topic)?;
    s.call("no transactional id", &who.write_request(&topic).with_transactional_id(None))?;
    let outside = Batch::of(1).sent_by(who.id, who.epoch, who.sequence);
    s.call("outside the transaction", &produce::request(&topic, 0, outside.encode()))?;
    s.call("producers", &idempotence::describe_request(&topic, &[0]))?;
    let mut late = who.clone();
    who.end(s, "commit", true)?;
    s.call("producers", &idempotence::describe_request(&topic, &[0]))?;
    late.write(s, "late", &topic)?;
    s.part("impostors", |s| {
        let topic = s.topic("t", 1, &[])?;
        let who = Transactor::start(s, "x")?;
        impostors(s, &who).into_iter().try_for_each(|(label, mut other)| other.write(s, label, &topic))
    });
    fetch::read_back(s, &topic, 0)
}

fn ends(s: &mut Session) -> Result<()> {
    for commits in [true, false] {
        s.part(format!("commits: {commits}"), |s| {
            let (topic, mut who) = (s.topic("t", 1, &[])?, Transactor::start(s, "x")?);
            who.end(s, "with nothing open", commits)?;
            who.describe(s)?;
            who.add_and_write(s, &topic)?;
            impostors(s, &who).into_iter().try_for_each(|(label, mut other)| other.end(s, label, commits))?;
            let before = who.clone();
            who.end(s, "end", commits)?;
            before.clone().end(s, "repeat", commits)?;
            before.clone().end(s, "the opposite", !commits)?;
            who.describe(s)?;
            who.end(s, "again in the new epoch", commits)?;
            who.add_and_write(s, &topic)?;
            before.clone().end(s, "delayed", commits)?;
            who.describe(s)?;
            fetch::read_back(s, &topic, 0)
        });
    }
    Ok(())
}

fn reads(s: &mut Session) -> Result<()> {
    s.at_least(ApiKey::ListOffsets, 2);
    let topic = s.topic("t", 1, &[])?;
    let [mut a, mut b, mut c] =
        [Transactor::start(s, "a")?, Transactor::start(s, "b")?, Transactor::start(s, "c")?];
    let look = |s: &mut Session, offsets: &[i64]| {
        for (offset, max_bytes) in offsets.iter().flat_map(|offset| [(*offset, 1 << 20), (*offset, 1)]) {
            let place = fetch::at(0, offset).with_partition_max_bytes(max_bytes);
            let request = fetch::request(&topic, vec![place]).with_isolation_level(1);
            s.call(format!("{max_bytes} from {offset}"), &request)?;
        }
        s.call("uncommitted", &fetch::request(&topic, vec![fetch::at(0, 0)]))?;
        [-1, 0].into_iter().try_for_each(|time| {
            s.call(format!("time {time}"), &lookups::request(&topic, 0, time).with_isolation_level(1))
                .map(drop)
        })
    };
    a.add_and_write(s, &topic)?;
    b.add_and_write(s, &topic)?;
    c.add_and_write(s, &topic)?;
    s.append(&topic, 0, &Batch::of(1))?;
    look(s, &[0, 4])?;
    a.end(s, "abort", false)?;
    c.end(s, "commit", true)?;
    look(s, &[0, 2])?;
    b.end(s, "abort", false)?;
    a.add_and_write(s, &topic)?;
    a.end(s, "abort", false)?;
    look(s, &[0, 1, 4, 7, 8, 10, 12, 13])
}

fn groups(s: &mut Session) -> Result<()> {
    let (who, group) = (Transactor::start(s, "x")?, "readers");
    impostors(s, &who).into_iter().try_for_each(|(label, other)| other.add_group(s, label, group))?;
    who.add_group(s, "first", group)?;
    who.add_group(s, "again", group)?;
    who.describe(s)
}

fn show(s: &mut Session, group: &str, topic: &Topic) -> Result<()> {
    s.at_least(ApiKey::OffsetFetch, 8);
    let named =
        OffsetFetchRequestTopics::default().with_name(text(&topic.name)).with_partition_indexes(vec![0, 1]);
    for (topics, is_stable) in [(Some(vec![named.clone()]), true), (Some(vec![named]), false), (None, true)] {
        let wanted = OffsetFetchRequestGroup::default().with_group_id(text(group)).with_topics(topics);
        let request = OffsetFetchRequest::default().with_groups(vec![wanted]).with_require_stable(is_stable);
        s.call(format!("stable: {is_stable}"), &request)?;
    }
    Ok(())
}

fn offsets(s: &mut Session) -> Result<()> {
    let topic = s.topic("t", 2, &[])?;
    s.part("from outside", |s| {
        let (mut who, group) = (Transactor::start(s, "x")?, s.name("g"));
        s.call("not added", &who.commit_request(&group, &topic, &[(0, 1)]))?;
        for (commits, offset) in [(true, 2), (false, 3)] {
            who.add_group(s, "add", &group)?;
            s.call("stage", &who.commit_request(&group, &topic, &[(0, offset), (7, 1)]))?;
            show(s, &group, &topic)?;
            who.end(s, "end", commits)?;
            show(s, &group, &topic)?;
        }
        who.add_group(s, "add", &group)?;
        s.call("stage", &who.commit_request(&group, &topic, &[(0, 4), (1, 4)]))?;
        s.call("a plain commit overtakes it", &commits::request(&group, &topic, &[(0, 5)]))?;
        who.end(s, "commit", true)?;
        show(s, &group, &topic)?;
        impostors(s, &who).into_iter().try_for_each(|(label, other)| {
            s.call(label, &other.commit_request(&group, &topic, &[(0, 6)])).map(drop)
        })
    });
    s.part("for a member", |s| {
        s.at_least(ApiKey::TxnOffsetCommit, 3);
        let (who, mut member) = (Transactor::start(s, "x")?, Member::new(s, "m"));
        let identity = |member: &Member| member.heartbeat_request();
        let group = identity(&member).group_id;
        who.add_group(s, "add", &group)?;
        let request = who.commit_request(&group, &topic, &[(0, 1)]);
        s.call("no such group", &request.clone().with_generation_id(1).with_member_id(text("m")))?;
        stabilise(s, &mut [&mut member])?;
        let HeartbeatRequest { member_id: id, generation_id: now, .. } = identity(&member);
        for (label, id, generation) in [
            ("current", id.clone(), now),
            ("another generation", id.clone(), now + 1),
            ("no generation", id, -1),
            ("unknown member", text("other"), now),
            ("anonymous", text(""), -1),
        ] {
            s.call(label, &request.clone().with_generation_id(generation).with_member_id(id))?;
        }
        Ok(())
    });
    Ok(())
}

fn markers(s: &mut Session) -> Result<()> {
    let topic = s.topic("t", 1, &[])?;
    Transactor::start(s, "x")?;
    let mut who = Transactor::start(s, "x")?;
    who.add_and_write(s, &topic)?;
    let unknown = Topic::unknown(s);
    for (label, name, epoch, coordinator_epoch) in [
        ("unknown topic", &unknown.name, who.epoch, 3),
        ("old epoch", &topic.name, who.epoch - 1, 3),
        ("abort", &topic.name, who.epoch, 3),
        ("old coordinator", &topic.name, who.epoch, 2),
    ] {
        let place = WritableTxnMarkerTopic::default().with_name(text(name)).with_partition_indexes(vec![0]);
        let marker = WritableTxnMarker::default().with_producer_id(who.id.into()).with_producer_epoch(epoch);
        let marker = marker.with_coordinator_epoch(coordinator_epoch).with_topics(vec![place]);
        s.call(label, &WriteTxnMarkersRequest::default().with_markers(vec![marker]))?;
    }
    s.call("producers", &idempotence::describe_request(&topic, &[0]))?;
    s.call("read", &fetch::request(&topic, vec![fetch::at(0, 0)]).with_isolation_level(1)).map(drop)
}

fn describe(s: &mut Session) -> Result<()> {
    let (topic, who) = (s.topic("t", 2, &[])?, Transactor::start(s, "x")?);
    who.add(s, "add", &topic, &[1, 0])?;
    let ids = [&who.name, &s.name("unknown"), ""].map(text);
    s.call(
        "known, unknown and empty",
        &DescribeTransactionsRequest::default().with_transactional_ids(ids.into()),
    )
    .map(drop)
}

fn list(s: &mut Session) -> Result<()> {
    let topic = s.topic("t", 1, &[])?;
    let (idle, busy) = (Transactor::start(s, "idle")?, Transactor::start(s, "busy")?);
    busy.add(s, "add", &topic, &[0])?;
    let all = ListTransactionsRequest::default();
    wait_for("every shard", REPLY_TIMEOUT, || Ok((s.quietly(0, &all)?.error_code == 0).then_some(())))?;
    s.call("all", &all)?;
    s.call("by state", &all.clone().with_state_filters(["Ongoing", "Dead", "ongoing"].map(text).into()))?;
    s.call("by an unknown state", &all.clone().with_state_filters(vec![text("Open")]))?;
    s.call("by producer", &all.clone().with_producer_id_filters(vec![idle.id.into()]))?;
    if s.version(ApiKey::ListTransactions) >= 1 {
        s.call("by age", &all.clone().with_duration_filter(500_000))?;
    }
    for pattern in [".*busy", "busy", "", "("]
        .into_iter()
        .filter(|_| s.version(ApiKey::ListTransactions) >= 2)
        .collect::<Vec<_>>()
    {
        s.call(format!("by {pattern:?}"), &all.clone().with_transactional_id_pattern(Some(text(pattern))))?;
    }
    Ok(())
}
