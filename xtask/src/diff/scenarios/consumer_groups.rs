//! Groups of the consumer protocol (KIP-848).

use std::time::Duration;

use anyhow::Result;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::*;
use xtask::process::wait_for;

use super::consumer::{Consumer, share};
use super::setup::{TIMEOUT_MS, Topic};
use super::{Scenario, commits, configs, text, topics};
use crate::diff::session::Session;

const HEARTBEAT: ApiKey = ApiKey::ConsumerGroupHeartbeat;
const PATIENCE: Duration = Duration::from_secs(60);

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("consumer patterns", HEARTBEAT, patterns).since(1),
    Scenario::new("consumer reconciliation", HEARTBEAT, reconciliation),
    Scenario::new("consumer topics", HEARTBEAT, changing_topics),
    Scenario::new("consumer static members", HEARTBEAT, static_members),
    Scenario::new("consumer refusals", HEARTBEAT, refusals),
    Scenario::new("consumer administration", ApiKey::ConsumerGroupDescribe, administration),
    Scenario::new("consumer commits", ApiKey::OffsetCommit, commits_by_epoch).since(8),
];

fn pair(s: &Session, topic: &Topic) -> [Consumer; 2] {
    ["a", "b"].map(|name| Consumer::new(s, name, topic))
}

fn reconciliation(s: &mut Session) -> Result<()> {
    let topic = s.assignable_topic("t", 6)?;
    s.part("step by step", |s| {
        let [mut a, mut b] = pair(s, &topic);
        a.join(s)?;
        a.beat(s)?;
        let all = a.assigned.clone();
        b.join(s)?;
        a.describe_group(s)?;
        a.beat(s)?;
        a.beat(s)?;
        a.send(s, "still has all", a.bare_request().with_topic_partitions(Some(all)))?;
        b.beat(s)?;
        a.describe_group(s)?;
        a.acknowledge(s)?;
        b.beat(s)?;
        b.send(s, "says everything", b.full_request())?;
        a.describe_group(s)?;
        a.leave(s, -1)?;
        b.describe_group(s)?;
        b.beat(s)?;
        b.leave(s, -1)?;
        b.describe_group(s)?;
        a.join(s)
    });
    s.part("a third joins meanwhile", |s| {
        let ([mut a, mut b], mut c) = (pair(s, &topic), Consumer::new(s, "c", &topic));
        a.join(s)?;
        b.join(s)?;
        a.beat(s)?;
        c.join(s)?;
        for _ in 0..2 {
            [&mut a, &mut b, &mut c].into_iter().try_for_each(|member| member.acknowledge(s))?;
        }
        a.describe_group(s)
    });
    s.part("other epochs", |s| {
        let [mut a, mut b] = pair(s, &topic);
        share(s, &mut a, &mut b)?;
        let behind = Consumer { epoch: a.epoch - 1, ..a.clone() };
        s.call("the last, bare", &behind.bare_request())?;
        s.call(
            "the last, with too much",
            &behind.full_request().with_topic_partitions(Some(b.assigned.clone())),
        )?;
        s.call("the last", &behind.full_request())?;
        s.call("the next", &a.full_request().with_member_epoch(a.epoch + 1))?;
        a.join(s)?;
        a.describe_group(s)
    });
    s.part("a revocation that never comes", |s| {
        let [mut a, mut b] = pair(s, &topic);
        a.send(s, "joins", a.full_request().with_rebalance_timeout_ms(100))?;
        b.join(s)?;
        a.beat(s)?;
        wait_for("a to be dropped", PATIENCE, || {
            Ok((s.quietly(0, &a.bare_request())?.error_code != 0).then_some(()))
        })?;
        a.beat(s)?;
        b.beat(s)
    });
    s.part("alone with the default assignor", |s| {
        let mut a = Consumer::new(s, "a", &topic);
        a.send(s, "joins", a.full_request().with_server_assignor(None).with_rack_id(Some(text("rack"))))?;
        a.describe_group(s)
    });
    Ok(())
}

fn changing_topics(s: &mut Session) -> Result<()> {
    let (topic, other) = (s.assignable_topic("t", 2)?, s.assignable_topic("u", 2)?);
    let mut a = Consumer::new(s, "a", &topic);
    a.topics.push(s.name("later"));
    a.join(s)?;
    let later = s.assignable_topic("later", 1)?;
    a.beat(s)?;
    let more =
        CreatePartitionsTopic::default().with_name(text(&topic.name)).with_count(3).with_assignments(None);
    s.quietly(3, &CreatePartitionsRequest::default().with_topics(vec![more]).with_timeout_ms(TIMEOUT_MS))?;
    s.settle()?;
    a.beat(s)?;
    topics::delete(s, &later)?;
    s.settle()?;
    a.beat(s)?;
    a.acknowledge(s)?;
    for names in [vec![other.name], Vec::new()] {
        a.topics = names;
        a.send(s, "subscribes anew", a.full_request())?;
        a.acknowledge(s)?;
        a.describe_group(s)?;
    }
    Ok(())
}

/// Kafka matches in the background, so only where that ends is compared.
fn patterns(s: &mut Session) -> Result<()> {
    let topic = s.assignable_topic("in-1", 2)?;
    s.assignable_topic("in-1-not", 1)?;
    let mut a = Consumer::new(s, "a", &topic);
    let with = |a: &Consumer, pattern: &str| {
        a.full_request().with_subscribed_topic_names(None).with_subscribed_topic_regex(Some(text(pattern)))
    };
    for pattern in ["(", "(?=a)", r"(a)\1"] {
        s.call(pattern, &with(&a, pattern))?;
    }
    a.describe_group(s)?;
    let pattern = format!(r"\Q{}\E\d", s.name("in-"));
    wait_for("the pattern to be matched", PATIENCE, || {
        let reply = s.quietly(1, &with(&a, &pattern))?;
        a.on_reply(reply);
        Ok((!a.assigned.is_empty()).then_some(()))
    })?;
    let assigned = a.assigned.iter().map(|it| (it.topic_id == topic.id, it.partitions.len()));
    s.note("assigned", format!("{:?}", Vec::from_iter(assigned)));
    Ok(())
}

fn static_members(s: &mut Session) -> Result<()> {
    let topic = s.assignable_topic("t", 4)?;
    let [mut a, mut b] = pair(s, &topic);
    (a.instance, b.instance) = (Some("one"), Some("two"));
    share(s, &mut a, &mut b)?;
    let mut successor = Consumer { name: "c", ..a.clone() };
    successor.beat(s)?;
    successor.join(s)?;
    s.call("an unknown instance", &a.bare_request().with_instance_id(Some(text("three"))))?;
    let mut stale = a.clone();
    a.leave(s, -2)?;
    a.describe_group(s)?;
    stale.beat(s)?;
    successor.join(s)?;
    stale.beat(s)?;
    stale.leave(s, -1)?;
    b.beat(s)?;
    successor.leave(s, -2)?;
    successor.join(s)?;
    b.describe_group(s)?;
    successor.leave(s, -1)?;
    b.beat(s)?;

    s.at_least(ApiKey::LeaveGroup, 3);
    let members = ["two", "three"].map(|it| MemberIdentity::default().with_group_instance_id(Some(text(it))));
    s.call(
        "removal",
        &LeaveGroupRequest::default().with_group_id(text(&b.group)).with_members(members.into()),
    )?;
    b.describe_group(s)
}

fn refusals(s: &mut Session) -> Result<()> {
    let topic = s.assignable_topic("t", 1)?;
    let mut a = Consumer::new(s, "a", &topic);
    let join = a.full_request();
    let owned = consumer_group_heartbeat_request::TopicPartitions::default().with_topic_id(topic.id);
    let cases = [
        ("no group id", join.clone().with_group_id(text(""))),
        ("blank instance", join.clone().with_instance_id(Some(text(" ")))),
        ("empty rack", join.clone().with_rack_id(Some(text("")))),
        ("no timeout", join.clone().with_rebalance_timeout_ms(-1)),
        ("no topics", join.clone().with_subscribed_topic_names(None)),
        ("null partitions", join.clone().with_topic_partitions(None)),
        ("some partitions", join.clone().with_topic_partitions(Some(vec![owned.with_partitions(vec![0])]))),
        ("unknown assignor", join.clone().with_server_assignor(Some(text("odd")))),
        ("epoch -3", join.clone().with_member_epoch(-3)),
        ("epoch -2 without an instance", join.clone().with_member_epoch(-2)),
        ("beat without a group", join.clone().with_member_epoch(1)),
        ("leave without a group", join.clone().with_member_epoch(-1)),
    ];
    cases.iter().try_for_each(|(label, request)| s.call(label, request).map(drop))?;
    a.describe_group(s)?;
    a.join(s)?;
    for epoch in [1, -1] {
        s.call("a stranger", &join.clone().with_member_id(text("stranger")).with_member_epoch(epoch))?;
        s.call("no member id", &join.clone().with_member_id(text("")).with_member_epoch(epoch))?;
    }
    for name in ["b", "c", "d", "one too many"] {
        Consumer::new(s, name, &topic).join(s)?;
    }
    s.part("joins without an id", |s| s.call("join", &Consumer::new(s, "", &topic).full_request()).map(drop));
    s.part("settings", |s| {
        let group = s.name("group");
        for (timing, value) in
            [("session.timeout", "44999"), ("session.timeout", "50000"), ("heartbeat.interval", "15001")]
        {
            let name = format!("consumer.{timing}.ms");
            s.call(
                format!("{name}={value}"),
                &configs::edit_request(configs::GROUP, &group, &[(&name, 0, Some(value))]),
            )?;
        }
        Ok(())
    });
    Ok(())
}

fn administration(s: &mut Session) -> Result<()> {
    let (topic, other) = (s.assignable_topic("t", 2)?, s.assignable_topic("u", 1)?);
    let mut a = Consumer::new(s, "a", &topic);
    let (group, classic) = (a.group.clone(), s.name("offsets-only"));
    s.call("commit", &commits::request(&classic, &topic, &[(0, 1)]))?;
    s.at_least(ApiKey::OffsetCommit, 9);
    s.at_least(ApiKey::ListGroups, 5);
    a.join(s)?;
    let names = [&group, &classic, &s.name("unknown"), ""].map(text);
    let describe = ConsumerGroupDescribeRequest::default().with_include_authorized_operations(true);
    s.call("several", &describe.with_group_ids(names.into()))?;
    for is_empty in [false, true] {
        s.call("commit", &a.commit_request(&topic, 0))?;
        s.call("commit another", &a.commit_request(&other, 0))?;
        if is_empty {
            a.leave(s, -1)?;
        }
        s.call("list", &ListGroupsRequest::default())?;
        s.call("list by type", &ListGroupsRequest::default().with_types_filter(vec![text("Consumer")]))?;
        s.call("describe as classic", &DescribeGroupsRequest::default().with_groups(vec![text(&group)]))?;
        let both = [&topic, &other].map(|it| {
            let first = vec![OffsetDeleteRequestPartition::default()];
            OffsetDeleteRequestTopic::default().with_name(text(&it.name)).with_partitions(first)
        });
        s.call(
            "delete offsets",
            &OffsetDeleteRequest::default().with_group_id(text(&group)).with_topics(both.into()),
        )?;
        commits::show(s, &group)?;
        s.call("delete", &DeleteGroupsRequest::default().with_groups_names(vec![text(&group)]))?;
    }
    a.describe_group(s)?;
    a.join(s)
}

fn commits_by_epoch(s: &mut Session) -> Result<()> {
    let topic = s.assignable_topic("t", 2)?;
    let [mut a, mut b] = pair(s, &topic);
    share(s, &mut a, &mut b)?;
    s.at_least(ApiKey::OffsetFetch, 9);
    let stranger = Consumer { name: "stranger", ..a.clone() };
    for (member, lead) in [(&a, 0), (&a, -1), (&a, -2), (&a, 1), (&b, -1), (&stranger, 0)] {
        let member = Consumer { epoch: member.epoch + lead, ..member.clone() };
        for partition in 0..2 {
            s.call(
                format!("{} at {lead:+} commits {partition}", member.name),
                &member.commit_request(&topic, partition),
            )?;
        }
        let mut fetch = commits::fetch_request(s, &[&a.group], None);
        (fetch.groups[0].member_id, fetch.groups[0].member_epoch) = (Some(text(member.name)), member.epoch);
        s.call(format!("{} at {lead:+} fetches", member.name), &fetch)?;
    }
    for leaver in [&mut a, &mut b] {
        leaver.leave(s, -1)?;
        s.call("a tool commits", &commits::request(&leaver.group, &topic, &[(0, 30)]))?;
        commits::show(s, &leaver.group)?;
    }
    Ok(())
}
