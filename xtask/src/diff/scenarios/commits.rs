//! Committing, fetching and deleting a group's offsets.

use anyhow::Result;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::{ApiKey, OffsetCommitRequest, OffsetDeleteRequest, OffsetFetchRequest};

use super::groups::{IMPOSTORS, changed, in_each_state};
use super::member::{Member, stabilise};
use super::setup::Topic;
use super::{Scenario, text, topics};
use crate::diff::session::Session;

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("commits by members", ApiKey::OffsetCommit, by_members),
    Scenario::new("commit contents", ApiKey::OffsetCommit, contents),
    Scenario::new("fetch commits", ApiKey::OffsetFetch, fetches),
    Scenario::new("delete commits", ApiKey::OffsetDelete, deletions),
];

fn by_members(s: &mut Session) -> Result<()> {
    let topic = s.topic("t", 1, &[])?;
    in_each_state(s, |s, b| {
        for (offset, (label, change)) in (1..).zip(IMPOSTORS) {
            s.call(label, &changed(b, change).commit_request(&topic, offset))?;
        }
        show(s, &b.group)?;
        b.commit(s, &topic, 20)?;
        show(s, &b.group)?;
        s.call("a tool commits", &request(&b.group, &topic, &[(0, 30)]))?;
        show(s, &b.group)
    });
    Ok(())
}

fn contents(s: &mut Session) -> Result<()> {
    let (topic, unknown) = (s.topic("t", 3, &[])?, Topic::unknown(s));
    let with = |change: &dyn Fn(&mut OffsetCommitRequestPartition)| {
        let mut commit = request("", &topic, &[(0, 5), (1, 6)]);
        change(&mut commit.topics[0].partitions[0]);
        commit
    };
    let metadata =
        |metadata: Option<String>| with(&|first| first.committed_metadata = metadata.as_deref().map(text));
    let cases = [
        ("negative and huge offsets", request("", &topic, &[(0, -1), (1, -2), (2, i64::MAX)])),
        ("a partition twice", request("", &topic, &[(0, 9), (0, 4)])),
        ("unknown partitions", request("", &topic, &[(0, 1), (3, 1), (-1, 1)])),
        ("unknown topic", request("", &unknown, &[(0, 1)])),
        ("no partitions", request("", &topic, &[])),
        ("leader epoch", with(&|first| first.committed_leader_epoch = 7)),
        ("negative leader epoch", with(&|first| first.committed_leader_epoch = -5)),
        ("null metadata", metadata(None)),
        ("longest metadata", metadata(Some("m".repeat(4096)))),
        ("metadata too long", metadata(Some("m".repeat(4097)))),
        ("metadata long only in bytes", metadata(Some("é".repeat(4000)))),
        ("own retention", request("", &topic, &[(0, 1)]).with_retention_time_ms(3_600_000)),
        ("member id without a generation", request("", &topic, &[(0, 1)]).with_member_id(text("stranger"))),
        ("generation without a group", request("", &topic, &[(0, 1)]).with_generation_id_or_member_epoch(0)),
    ];
    for (label, commit) in cases {
        s.part(label, |s| {
            let observer = Member::new(s, "observer");
            s.call("commit", &commit.with_group_id(text(&observer.group)))?;
            show(s, &observer.group)?;
            observer.describe_group(s)
        });
    }
    s.part("pipelined", |s| {
        let (group, mut connection) = (s.name("group"), s.connect()?);
        let commits = [5, 9, 2]
            .map(|offset| s.send(&mut connection, "commit", &request(&group, &topic, &[(0, offset)])));
        let fetch = fetch_request(s, &[&group], Some(&[(&topic, &[0])]));
        let fetch = s.send(&mut connection, "fetch", &fetch)?;
        for commit in commits {
            s.receive(&mut connection, &commit?);
        }
        s.receive(&mut connection, &fetch);
        Ok(())
    });
    Ok(())
}

fn fetches(s: &mut Session) -> Result<()> {
    let version = s.version(ApiKey::OffsetFetch);
    let (topic, other, unknown) = (s.topic("t", 3, &[])?, s.topic("u", 1, &[])?, Topic::unknown(s));
    let (group, stranger) = (s.name("group"), s.name("stranger"));
    s.call("commit", &request(&group, &topic, &[(0, 5), (2, 7)]))?;
    s.call("commit", &request(&group, &other, &[(0, 1)]))?;
    let illegal = Topic { name: "a b".to_owned(), ..unknown.clone() };
    let cases: [(&str, Wanted); 5] = [
        ("some", &[(&topic, &[2, 1, 0]), (&other, &[0])]),
        ("unknown", &[(&topic, &[3, -1]), (&unknown, &[0]), (&illegal, &[0])]),
        ("repeated", &[(&topic, &[0, 0]), (&topic, &[2])]),
        ("no partitions", &[(&topic, &[])]),
        ("no topics", &[]),
    ];
    for (label, wanted) in cases {
        s.call(label, &fetch_request(s, &[&group], Some(wanted)))?;
        s.call(format!("{label} of an unknown group"), &fetch_request(s, &[&stranger], Some(wanted)))?;
    }
    s.call("no group id", &fetch_request(s, &[""], Some(&[(&topic, &[0])])))?;
    if version >= 2 {
        s.call("all", &fetch_request(s, &[&group, &stranger], None).with_require_stable(version >= 7))?;
        s.call("a group twice", &fetch_request(s, &[&group, &group], None))?;
    }
    if version >= 9 {
        let mut as_member = fetch_request(s, &[&group], None);
        (as_member.groups[0].member_id, as_member.groups[0].member_epoch) = (Some(text("stranger")), 3);
        s.call("as a member", &as_member)?;
    }
    topics::delete(s, &other)?;
    s.topic("u", 1, &[])?;
    s.call("of a re-created topic", &fetch_request(s, &[&group], Some(&[(&other, &[0])]))).map(drop)
}

fn deletions(s: &mut Session) -> Result<()> {
    let (read, unread, unknown) = (s.topic("read", 2, &[])?, s.topic("unread", 2, &[])?, Topic::unknown(s));
    let delete = |group: &str| {
        let topics = [&read, &unread, &unknown].map(|topic| {
            let partitions =
                [0, 1, 5].map(|index| OffsetDeleteRequestPartition::default().with_partition_index(index));
            OffsetDeleteRequestTopic::default()
                .with_name(text(&topic.name))
                .with_partitions(partitions.into())
        });
        OffsetDeleteRequest::default().with_group_id(text(group)).with_topics(topics.into())
    };
    s.call("unknown group", &delete(&s.name("unknown")))?;
    s.call("no group id", &delete(""))?;
    for state in ["no members", "consumer", "consumer gone", "connect", "unreadable subscription"] {
        s.part(state, |s| {
            let mut a = Member { topics: vec![read.name.clone()], ..Member::new(s, "a") };
            a.commit(s, &read, 1)?;
            a.commit(s, &unread, 2)?;
            if state == "connect" {
                a.protocol_type = "connect";
            }
            if state == "unreadable subscription" {
                let mut join = a.join_request();
                join.protocols[0].metadata = "?".into();
                s.quietly(3, &join)?;
            } else if state != "no members" {
                stabilise(s, &mut [&mut a])?;
            }
            if state == "consumer gone" {
                a.leave(s)?;
            }
            s.call("delete", &delete(&a.group))?;
            show(s, &a.group)
        });
    }
    Ok(())
}

/// Compares all of a group's offsets.
pub fn show(s: &mut Session, group: &str) -> Result<()> {
    s.at_least(ApiKey::OffsetFetch, 2);
    s.call("offsets", &fetch_request(s, &[group], None)).map(drop)
}

/// A commit from outside the group, as a tool or a consumer that assigns by hand makes it.
pub fn request(group: &str, topic: &Topic, offsets: &[(i32, i64)]) -> OffsetCommitRequest {
    let partitions = offsets.iter().map(|&(index, offset)| {
        OffsetCommitRequestPartition::default().with_partition_index(index).with_committed_offset(offset)
    });
    let topic = OffsetCommitRequestTopic::default().with_name(text(&topic.name));
    OffsetCommitRequest::default()
        .with_group_id(text(group))
        .with_topics(vec![topic.with_partitions(partitions.collect())])
}

type Wanted<'a> = &'a [(&'a Topic, &'a [i32])];

/// Versions that ask for one group only take the first.
pub fn fetch_request(s: &Session, groups: &[&str], wanted: Option<Wanted>) -> OffsetFetchRequest {
    if s.version(ApiKey::OffsetFetch) < 8 {
        let topic = |&(topic, partitions): &(&Topic, &[i32])| {
            OffsetFetchRequestTopic::default()
                .with_name(text(&topic.name))
                .with_partition_indexes(partitions.into())
        };
        let topics = wanted.map(|wanted| wanted.iter().map(topic).collect());
        return OffsetFetchRequest::default().with_group_id(text(groups[0])).with_topics(topics);
    }
    let topic = |&(topic, partitions): &(&Topic, &[i32])| {
        OffsetFetchRequestTopics::default()
            .with_name(text(&topic.name))
            .with_partition_indexes(partitions.into())
    };
    let groups = groups.iter().map(|group| {
        let topics = wanted.map(|wanted| wanted.iter().map(topic).collect());
        OffsetFetchRequestGroup::default().with_group_id(text(group)).with_topics(topics)
    });
    OffsetFetchRequest::default().with_groups(groups.collect())
}
