//! Asks each partition's leader what lies between the groups' commits and its end.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::vec::IntoIter;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tidelog_lag::{LogState, Observation, ObservedPartition, Unread};
use tidelog_storage::Backlog;
use tidelog_wire::{BrokerId, Offset, PartitionId, TopicId};
use tokio::task::block_in_place;

use super::survey::Topics;
use crate::clock;
use crate::node::Node;
use crate::queries::{self, Query};

/// For each partition, the commits to measure from.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct MeasureLogs(Vec<(PartitionId, Vec<Offset>)>);

#[derive(Debug, Serialize, Deserialize)]
pub struct Measured {
    start: Offset,
    end: Offset,
    /// One for each commit. None at all if nothing lies after any of them, or the log cannot be read.
    backlogs: Vec<Backlog>,
}

impl Query for MeasureLogs {
    const NAME: &str = "measure-logs";
    /// `None` for a partition that this node does not lead.
    type Answer = Vec<(PartitionId, Option<Measured>)>;

    async fn answer(self, node: &Node) -> Self::Answer {
        block_in_place(|| self.0.into_iter().map(|(id, commits)| (id, measure(node, id, &commits))).collect())
    }
}

fn measure(node: &Node, id: PartitionId, commits: &[Offset]) -> Option<Measured> {
    let partition = node.catalog.read().partition(id)?.clone();
    let looked = partition.look(|replica| {
        let end = replica.readable_end()?;
        let gauge = commits.iter().any(|commit| *commit < end).then(|| replica.gauge(clock::wall_ms()));
        Ok((replica.log().start(), end, gauge))
    });
    let (start, end, gauge) = looked.ok()?;
    let backlogs =
        gauge.and_then(|gauge| gauge.backlogs(commits).map_err(|error| partition.complain(error)).ok());
    Some(Measured { start, end, backlogs: backlogs.unwrap_or_default() })
}

/// Shows `visit` each of the groups' partitions, with its place in a table by topic and index.
fn each_row<T: Default>(
    groups: &mut [Observation],
    topics: &Topics,
    table: &mut HashMap<TopicId, Vec<T>>,
    mut visit: impl FnMut(&mut ObservedPartition, &mut T),
) {
    for group in groups {
        for rows in group.partitions.chunk_by_mut(|one, next| Arc::ptr_eq(&one.topic, &next.topic)) {
            let topic = &topics[&rows[0].topic];
            let places = table.entry(topic.id).or_default();
            places.resize_with(topic.partitions.len(), T::default);
            for row in rows {
                places.get_mut(row.partition as usize).into_iter().for_each(|place| visit(row, place));
            }
        }
    }
}

/// A partition whose leader does not answer is left without a log.
pub(super) async fn fill_in(node: &Node, topics: &Topics, groups: &mut [Observation]) {
    let mut commits = HashMap::<_, Vec<Vec<Offset>>>::new();
    each_row(groups, topics, &mut commits, |row, commits| {
        commits.push(Offset(row.commit.map_or(i64::MAX, |commit| commit.offset)));
    });

    let mut questions = BTreeMap::<BrokerId, MeasureLogs>::new();
    let mut answers = HashMap::<_, Vec<Option<(LogState, IntoIter<Backlog>)>>>::new();
    for topic in topics.values() {
        let Some(commits) = commits.remove(&topic.id) else { continue };
        answers.entry(topic.id).or_default().resize_with(commits.len(), || None);
        for ((id, state), commits) in topic.each_partition().zip(commits) {
            if let Some(leader) = state.leader.filter(|_| !commits.is_empty()) {
                questions.entry(leader).or_default().0.push((id, commits));
            }
        }
    }
    let asking = questions.into_iter().map(|(leader, question)| queries::ask(node, leader, question));
    for (id, measured) in join_all(asking).await.into_iter().flatten().flatten() {
        if let Some(place) =
            answers.get_mut(&id.topic).and_then(|places| places.get_mut(id.partition as usize))
        {
            *place = measured.map(|Measured { start, end, backlogs }| {
                (LogState { start: start.0, end: end.0, unread: Unread::default() }, backlogs.into_iter())
            });
        }
    }

    each_row(groups, topics, &mut answers, |row, answer| {
        row.log = answer.as_mut().map(|(log, backlogs)| {
            let unread = backlogs.next().map(|backlog| Unread {
                records: Some(backlog.records),
                bytes: Some(backlog.bytes),
                oldest_ms: backlog.oldest_arrival_ms,
                expires_ms: backlog.expires_ms,
                room_bytes: backlog.room_bytes,
            });
            LogState { unread: unread.unwrap_or_default(), ..*log }
        });
    });
}
