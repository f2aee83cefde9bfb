//! The rows of `tidelog groups --describe`: each partition's commit, end, lag and reader.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};
use tidelog_client::{Client, Commit, Group, GroupMember, PerPartition, TopicPartition};
use tidelog_wire::Offset;

use super::WIDTH;
use crate::output::{Table, cell};

pub struct Lag<'a> {
    partition: TopicPartition,
    commit: Option<Commit>,
    end: Option<Offset>,
    member: Option<&'a GroupMember>,
}

impl Lag<'_> {
    fn committed(&self) -> Option<Offset> {
        self.commit.map(|commit| commit.offset)
    }

    fn records(&self) -> Option<i64> {
        Some(self.end? - self.committed()?)
    }

    pub fn to_json(&self) -> Value {
        json!({
            "topic": self.partition.topic,
            "partition": self.partition.index,
            "committed": self.committed(),
            "leader_epoch": self.commit.and_then(|commit| commit.leader_epoch),
            "end": self.end,
            "lag": self.records(),
            "member": self.member.map(|member| &member.id),
        })
    }
}

/// The rows of each group. Ends are read after all commits, so that a busy group's lag is not negative.
pub async fn measure<'a>(client: &Client, groups: &'a [Group]) -> Result<Vec<Vec<Lag<'a>>>> {
    let mut tables = Vec::new();
    for group in groups {
        tables.push(rows(group, client.commits(&group.name).await?));
    }
    let ends = ends(client, tables.iter().flatten().map(|row| &row.partition).collect()).await?;
    for row in tables.iter_mut().flatten() {
        row.end = ends.get(&row.partition).copied();
    }
    Ok(tables)
}

/// In Kafka's order: the busiest member's partitions first, and those with no member last.
fn rows(group: &Group, commits: PerPartition<Commit>) -> Vec<Lag<'_>> {
    let mut members: Vec<&GroupMember> = group.members.iter().collect();
    members.sort_by_key(|member| Reverse(member.assignment.len()));
    let assigned: BTreeSet<&TopicPartition> = members.iter().flat_map(|member| &member.assignment).collect();
    let read = members.iter().flat_map(|&member| member.assignment.iter().map(move |it| (it, Some(member))));
    let unread = commits.keys().filter(|partition| !assigned.contains(partition)).map(|it| (it, None));
    let rows = read.chain(unread).map(|(partition, member)| Lag {
        partition: partition.clone(),
        commit: commits.get(partition).copied(),
        end: None,
        member,
    });
    rows.collect()
}

/// A partition that is gone or has no leader is left out, so that it does not hide the others.
async fn ends(client: &Client, wanted: BTreeSet<&TopicPartition>) -> Result<PerPartition<Offset>> {
    let names = BTreeSet::from_iter(wanted.iter().map(|partition| partition.topic.as_str()));
    let topics = client.existing_topics(&Vec::from_iter(names)).await?;
    let led = topics.iter().flat_map(|topic| topic.led()).filter(|partition| wanted.contains(partition));
    Ok(client.ends(&Vec::from_iter(led)).await?)
}

pub fn table(group: &Group, rows: &[Lag<'_>], verbose: bool) -> Table {
    let epochs = rows.iter().map(|row| cell(row.commit.and_then(|commit| commit.leader_epoch)));
    Table::default()
        .column("GROUP", WIDTH, rows.iter().map(|_| &group.name))
        .column("TOPIC", WIDTH, rows.iter().map(|row| &row.partition.topic))
        .column("PARTITION", 10, rows.iter().map(|row| row.partition.index))
        .column_if(verbose, "LEADER-EPOCH", WIDTH, epochs)
        .column("CURRENT-OFFSET", WIDTH, rows.iter().map(|row| cell(row.committed())))
        .column("LOG-END-OFFSET", WIDTH, rows.iter().map(|row| cell(row.end)))
        .column("LAG", WIDTH, rows.iter().map(|row| cell(row.records())))
        .column("CONSUMER-ID", WIDTH, rows.iter().map(|row| cell(row.member.map(|member| &member.id))))
        .column("HOST", WIDTH, rows.iter().map(|row| cell(row.member.map(|member| &member.host))))
        .column("CLIENT-ID", 0, rows.iter().map(|row| cell(row.member.map(|member| &member.client_id))))
}
