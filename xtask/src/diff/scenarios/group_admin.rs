//! Listing, describing and deleting groups in each of their states.

use anyhow::Result;
use kafka_protocol::messages::{ApiKey, DeleteGroupsRequest, DescribeGroupsRequest, ListGroupsRequest};

use super::groups::in_each_state;
use super::member::Member;
use super::{Scenario, commits, text};
use crate::diff::session::Session;

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("list groups", ApiKey::ListGroups, list),
    Scenario::new("describe groups", ApiKey::DescribeGroups, describe),
    Scenario::new("delete groups", ApiKey::DeleteGroups, delete),
];

fn list(s: &mut Session) -> Result<()> {
    let topic = s.topic("t", 1, &[])?;
    s.call("commit", &commits::request(&s.name("offsets-only"), &topic, &[(0, 1)]))?;
    in_each_state(s, |s, _| s.call("list", &ListGroupsRequest::default()).map(drop));
    let words = |words: &[&str]| words.iter().map(|word| text(word)).collect();
    let version = s.version(ApiKey::ListGroups);
    if version >= 4 {
        for states in [&["Stable"][..], &["EMPTY", "preparingrebalance"], &[" Stable "], &["Dead"], &["Odd"]]
        {
            s.call(
                format!("states {states:?}"),
                &ListGroupsRequest::default().with_states_filter(words(states)),
            )?;
        }
    }
    if version >= 5 {
        for types in [&["classic"][..], &["Classic", "share"], &["consumer"], &["odd"]] {
            s.call(
                format!("types {types:?}"),
                &ListGroupsRequest::default().with_types_filter(words(types)),
            )?;
        }
    }
    Ok(())
}

fn describe(s: &mut Session) -> Result<()> {
    let with_operations = s.since(ApiKey::DescribeGroups, 3, true);
    let request = |groups: &[&str]| {
        DescribeGroupsRequest::default()
            .with_groups(groups.iter().map(|group| text(group)).collect())
            .with_include_authorized_operations(with_operations)
    };
    in_each_state(s, |s, b| s.call("twice, with operations", &request(&[&b.group, &b.group])).map(drop));
    s.call("unknown", &request(&[&s.name("unknown")])).map(drop)
}

fn delete(s: &mut Session) -> Result<()> {
    let topic = s.topic("t", 1, &[])?;
    let request = |groups: &[&str]| {
        DeleteGroupsRequest::default().with_groups_names(groups.iter().map(|group| text(group)).collect())
    };
    in_each_state(s, |s, b| s.call("delete", &request(&[&b.group])).map(drop));
    s.part("and start again", |s| {
        let mut a = Member::new(s, "a");
        a.commit(s, &topic, 5)?;
        a.join(s)?;
        a.leave(s)?;
        s.call("delete", &request(&[&a.group, &s.name("unknown"), &a.group]))?;
        commits::show(s, &a.group)?;
        s.call("again", &request(&[&a.group]))?;
        a.restarted().join(s)
    });
    Ok(())
}
