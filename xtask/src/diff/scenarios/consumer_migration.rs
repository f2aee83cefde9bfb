//! A group that goes from the classic protocol to the consumer protocol and back.

use anyhow::Result;
use bytes::BufMut;
use kafka_protocol::messages::{ApiKey, ListGroupsRequest};

use super::consumer::Consumer;
use super::member::{Member, stabilise};
use super::setup::Topic;
use super::{Scenario, text};
use crate::diff::session::Session;

pub const SCENARIOS: &[Scenario] =
    &[Scenario::new("consumer migration", ApiKey::JoinGroup, migration).since(5)];

/// A static member, since those come first among the ranges whatever id a broker gives them.
fn classic(s: &mut Session, topic: &Topic) -> Member {
    Member { topics: vec![topic.name.clone()], ..Member::new_static(s, "old") }
}

/// As the only member, it gives itself both partitions.
fn lead(s: &mut Session, old: &mut Member, topic: &Topic) -> Result<()> {
    old.join(s)?;
    let mut assignment = vec![0, 0, 0, 0, 0, 1];
    assignment.put_i16(topic.name.len() as i16);
    assignment.put_slice(topic.name.as_bytes());
    [2, 0, 1, -1].into_iter().for_each(|number| assignment.put_i32(number));
    let mut sync = old.sync_request();
    sync.assignments[0].assignment = assignment.into();
    s.call("old leads", &sync).map(drop)
}

fn list(s: &mut Session) -> Result<()> {
    s.at_least(ApiKey::ListGroups, 5);
    let group = s.name("group");
    let listed =
        s.quietly(5, &ListGroupsRequest::default())?.groups.into_iter().find(|it| **it.group_id == *group);
    s.note("listed", format!("{:?}", listed.map(|it| (it.group_type, it.group_state))));
    Ok(())
}

fn migration(s: &mut Session) -> Result<()> {
    let topic = s.assignable_topic("t", 2)?;
    s.part("there and back", |s| {
        let (mut old, mut new) = (classic(s, &topic), Consumer::new(s, "new", &topic));
        lead(s, &mut old, &topic)?;
        s.call("a stray beat", &new.bare_request().with_member_epoch(1))?;
        new.join(s)?;
        new.describe_group(s)?;
        old.commit(s, &topic, 1)?;
        old.heartbeat(s)?;
        old.sync(s)?;
        old.join(s)?;
        s.call(
            "another protocol",
            &old.sync_request().with_protocol_name(old.protocol.as_ref().map(|_| text("odd"))),
        )?;
        old.sync(s)?;
        old.heartbeat(s)?;
        s.call("another generation", &old.heartbeat_request().with_generation_id(9))?;
        s.call(
            "commit in another generation",
            &old.commit_request(&topic, 2).with_generation_id_or_member_epoch(9),
        )?;
        new.beat(s)?;
        Member { protocols: &["odd"], ..Member::new(s, "odd") }.join(s)?;
        let mut restarted = old.restarted();
        restarted.join(s)?;
        restarted.sync(s)?;
        old.heartbeat(s)?;
        new.describe_group(s)?;
        new.leave(s, -1)?;
        list(s)?;
        restarted.heartbeat(s)?;
        lead(s, &mut restarted, &topic)?;
        restarted.describe_group(s)
    });
    s.part("the classic member leaves", |s| {
        let (mut old, mut new) = (classic(s, &topic), Consumer::new(s, "new", &topic));
        lead(s, &mut old, &topic)?;
        new.join(s)?;
        old.leave(s)?;
        new.beat(s)?;
        list(s)
    });
    s.part("an assignor with data of its own", |s| {
        let mut old = classic(s, &topic);
        stabilise(s, &mut [&mut old])?;
        Consumer::new(s, "new", &topic).join(s)?;
        list(s)
    });
    s.part("no consumers", |s| {
        let mut worker = Member { protocol_type: "connect", ..Member::new(s, "worker") };
        stabilise(s, &mut [&mut worker])?;
        Consumer::new(s, "new", &topic).join(s)
    });
    s.part("while empty", |s| {
        let (mut old, mut new) = (classic(s, &topic), Consumer::new(s, "new", &topic));
        lead(s, &mut old, &topic)?;
        old.commit(s, &topic, 1)?;
        old.leave(s)?;
        new.join(s)?;
        new.leave(s, -1)?;
        list(s)?;
        old.restarted().join(s)?;
        list(s)?;
        super::commits::show(s, &new.group)
    });
    Ok(())
}
