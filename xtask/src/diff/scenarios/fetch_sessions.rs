//! Incremental fetch sessions: what a reply leaves out, and what ends a session.

use std::collections::BTreeMap;

use anyhow::Result;
use kafka_protocol::messages::fetch_request::{FetchPartition, ForgottenTopic};
use kafka_protocol::messages::{ApiKey, FetchRequest};

use super::fetch::{at, request};
use super::setup::Topic;
use super::{Scenario, lookups, text, topics};
use crate::diff::batch::Batch;
use crate::diff::session::Session;

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("fetch session walk", ApiKey::Fetch, walk).since(7),
    Scenario::new("fetch session rules", ApiKey::Fetch, rules).since(7),
];

const OPEN: i32 = 0;
const CLOSE: i32 = -1;

struct FetchSession {
    topic: Topic,
    id: i32,
    epoch: i32,
}

impl FetchSession {
    fn open(s: &mut Session, topic: &Topic, partitions: Vec<FetchPartition>) -> Result<Self> {
        let reply = s.call("open", &request(topic, partitions).with_session_epoch(OPEN))?;
        Ok(Self { topic: topic.clone(), id: reply.session_id, epoch: 0 })
    }

    fn next(&mut self, changed: Vec<FetchPartition>) -> FetchRequest {
        self.epoch += 1;
        let mut fetch = request(&self.topic, changed).with_session_id(self.id).with_session_epoch(self.epoch);
        fetch.topics.retain(|topic| !topic.partitions.is_empty());
        fetch
    }

    fn forget(&mut self, partitions: Vec<i32>) -> FetchRequest {
        let topic = ForgottenTopic::default().with_topic(text(&self.topic.name)).with_topic_id(self.topic.id);
        self.next(vec![]).with_forgotten_topics_data(vec![topic.with_partitions(partitions)])
    }
}

fn walk(s: &mut Session) -> Result<()> {
    let topic = s.topic("t", 4, &[])?;
    let mut ends: BTreeMap<i32, i64> = (0..4).map(|partition| (partition, 0)).collect();
    let mut session = FetchSession::open(s, &topic, vec![at(0, 0), at(1, 0)])?;
    for _ in 0..50 {
        let partition = s.rng.i32(0..4);
        let end = ends[&partition];
        let (label, fetch) = match s.rng.u8(..10) {
            0..=2 => {
                s.append(&topic, partition, &Batch::of(2))?;
                ends.insert(partition, end + 2);
                ("after an append", session.next(vec![]))
            }
            3 => {
                let trim = lookups::delete_request(&topic, partition, s.rng.i64(0..=end));
                s.quietly(0, &trim)?;
                ("after a trim", session.next(vec![]))
            }
            4 => ("forget", session.forget(vec![partition])),
            5 => ("seek", session.next(vec![at(partition, s.rng.i64(0..end + 2))])),
            6 => ("unchanged", session.next(vec![])),
            _ => ("catch up", session.next(vec![at(partition, end)])),
        };
        s.call(label, &fetch)?;
    }
    Ok(())
}

fn rules(s: &mut Session) -> Result<()> {
    let topic = s.topic("t", 3, &[])?;
    (0..3).try_for_each(|partition| s.append(&topic, partition, &Batch::of(2)))?;
    let at_end = || vec![at(0, 2), at(1, 2)];

    for (label, epoch) in [
        ("repeated epoch", 1),
        ("skipped epoch", 3),
        ("negative epoch", -2),
        ("reopen", OPEN),
        ("close", CLOSE),
    ] {
        s.part(label, |s| {
            let mut session = FetchSession::open(s, &topic, at_end())?;
            s.call("first", &session.next(vec![]))?;
            let second = session.next(vec![at(2, 2)]);
            s.call("odd one", &second.clone().with_session_epoch(epoch))?;
            s.call("second", &second).map(drop)
        });
    }
    s.part("unknown session", |s| {
        for (id, epoch) in [(12345, 1), (0, 1), (12345, CLOSE), (12345, OPEN)] {
            let fetch = request(&topic, at_end()).with_session_id(id).with_session_epoch(epoch);
            s.call(format!("id {id}, epoch {epoch}"), &fetch)?;
        }
        Ok(())
    });
    s.part("opened on nothing", |s| FetchSession::open(s, &topic, vec![]).map(drop));
    s.part("everything forgotten", |s| {
        let mut session = FetchSession::open(s, &topic, at_end())?;
        s.call("forget", &session.forget(vec![0, 1, 7]))?;
        s.call("after", &session.next(at_end())).map(drop)
    });
    s.part("errors repeat", |s| {
        let mut session = FetchSession::open(s, &topic, vec![at(0, 9), at(1, 2), at(8, 0)])?;
        s.call("again", &session.next(vec![]))?;
        s.call("mended", &session.next(vec![at(0, 2)]))?;
        s.call("after", &session.next(vec![])).map(drop)
    });
    s.part("partitions take turns", |s| {
        let mut session = FetchSession::open(s, &topic, (0..3).map(|partition| at(partition, 0)).collect())?;
        (0..5).try_for_each(|_| s.call("one batch", &session.next(vec![]).with_max_bytes(1)).map(drop))
    });
    s.part("unknown topic", |s| {
        let mut session = FetchSession::open(s, &Topic::unknown(s), vec![at(0, 0)])?;
        s.call("again", &session.next(vec![])).map(drop)
    });
    s.part("re-created topic", |s| {
        let old = s.topic("t", 1, &[])?;
        let mut session = FetchSession::open(s, &old, vec![at(0, 0)])?;
        topics::delete(s, &old)?;
        s.call("while deleted", &session.next(vec![]))?;
        let new = s.topic("t", 1, &[])?;
        s.append(&new, 0, &Batch::of(1))?;
        s.call("once it is back", &session.next(vec![])).map(drop)
    });
    s.part("from names to ids", |s| {
        let mut session = FetchSession::open(s, &topic, at_end())?;
        s.at_least(ApiKey::Fetch, 13);
        s.call("by id", &session.next(vec![])).map(drop)
    });
    Ok(())
}
