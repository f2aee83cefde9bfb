//! Observes groups through Kafka's own APIs, which is all that there is for a cluster that is not Tidelog.
//!
//! Those tell neither when a record arrived nor how many offsets hold one. Ages are interpolated between
//! records' timestamps and the ends that earlier looks have seen, and a backlog is known only when it is empty.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tidelog_client::{Bounds, Client, Error, Group, PerPartition, Result, Topic, TopicPartition};
use tidelog_lag::{Commit, LogState, Member, Observation, ObservedPartition, Timeline, Unread};
use tidelog_watch::{Survey, now_ms};
use tidelog_wire::Offset;

const OFFSETS_TOPIC: &str = "__consumer_offsets";
const REQUESTS_AT_ONCE: usize = 4;
const TAIL_OFFSETS: i64 = 16;
const TAILS_AT_ONCE: usize = 256;
const SETTINGS_LIFE_MS: i64 = 60_000;

pub struct Outside {
    client: Client,
    /// Whether the offsets of topics that no group reads are wanted too.
    all_topics: bool,
    /// As of the last survey.
    pub topics: Vec<Topic>,
    pub logs: HashMap<Arc<str>, TopicLogs>,
    settings_read_ms: i64,
}

#[derive(Default)]
pub struct TopicLogs {
    pub partitions: Vec<Log>,
    /// `None` until it has been asked for.
    retention_ms: Option<Option<i64>>,
}

#[derive(Default)]
pub struct Log {
    pub bounds: Option<Bounds>,
    timeline: Timeline,
    /// The earliest offset that the timeline has been asked to reach back to.
    traced_from: Option<i64>,
    /// In this survey.
    lowest_commit: Option<i64>,
    /// The end that the survey before saw.
    former_end: Option<Offset>,
    /// The last offsets before some end, none of which holds a record for consumers.
    blank: Option<Range<i64>>,
}

impl Outside {
    pub fn new(client: Client, all_topics: bool) -> Self {
        Self { client, all_topics, topics: Vec::new(), logs: HashMap::new(), settings_read_ms: 0 }
    }

    /// Of one group, or of all. It changes nothing in the cluster.
    pub async fn survey(&mut self, only: Option<&str>) -> Result<Survey> {
        self.topics = self.client.topics().await?;
        let mut known = std::mem::take(&mut self.logs);
        for topic in &self.topics {
            let (name, mut logs) = known
                .remove_entry(&*topic.name)
                .unwrap_or((topic.name.as_str().into(), TopicLogs::default()));
            logs.partitions.resize_with(topic.partitions.len(), Log::default);
            logs.partitions.iter_mut().for_each(|log| {
                (log.former_end, log.lowest_commit) = (log.bounds.take().map(|bounds| bounds.end), None);
            });
            self.logs.insert(name, logs);
        }
        let described = match only {
            None => self.client.described_groups().await?,
            Some(name) => match self.client.group(name).await {
                Err(Error::UnknownGroup(_)) => Vec::new(),
                group => vec![group?],
            },
        };
        let (client, logs) = (&self.client, &self.logs);
        let observing = stream::iter(described).map(|group| async move {
            client.commits(&group.name).await.map(|commits| observe(group, commits, logs))
        });
        let (mut groups, mut failure) = (Vec::new(), None);
        for observed in observing.buffer_unordered(REQUESTS_AT_ONCE).collect::<Vec<_>>().await {
            observed.map_or_else(|error| failure = Some(error), |group| groups.push(group));
        }
        // One group that cannot be read must not hide the others.
        let failure = match failure {
            Some(error) if groups.is_empty() => return Err(error),
            other => other.map(|error| format!("the commits of a group cannot be read: {error}")),
        };

        self.each_row(&mut groups, |row, log, _| {
            let commit = row.commit.map_or(i64::MAX, |commit| commit.offset);
            log.lowest_commit = Some(log.lowest_commit.map_or(commit, |lowest| lowest.min(commit)));
        });
        self.read_bounds().await?;
        self.find_blank_tails(&mut groups).await;
        self.read_retention().await;
        self.each_row(&mut groups, |row, log, retention_ms| {
            row.log = log.bounds.map(|Bounds { start, end }| {
                let from = row.commit.map_or(end.0, |commit| commit.offset.max(start.0));
                let unread =
                    if log.blank.as_ref().is_some_and(|blank| blank.end == end.0 && blank.contains(&from)) {
                        Unread { records: Some(0), ..Unread::default() }
                    } else {
                        let oldest_ms = log.timeline.time_of(from);
                        let expires_ms =
                            oldest_ms.zip(retention_ms).map(|(oldest_ms, ms)| oldest_ms.saturating_add(ms));
                        Unread { oldest_ms, expires_ms, ..Unread::default() }
                    };
                LogState { start: start.0, end: end.0, unread }
            });
        });

        let offsets_topic = self.topics.iter().find(|topic| topic.name == OFFSETS_TOPIC);
        let is_whole = offsets_topic.is_none_or(|topic| topic.led().count() == topic.partitions.len());
        let leaderless = (!is_whole).then(|| format!("a partition of {OFFSETS_TOPIC} has no leader"));
        let gaps = Vec::from_iter(leaderless.into_iter().chain(failure));
        let estimated = ["age_seconds", "loss_in_seconds"].map(String::from).into();
        Ok(Survey { groups, shares: vec![gaps.is_empty()], gaps, estimated })
    }

    fn each_row(
        &mut self,
        groups: &mut [Observation],
        mut visit: impl FnMut(&mut ObservedPartition, &mut Log, Option<i64>),
    ) {
        for group in groups {
            for rows in group.partitions.chunk_by_mut(|one, next| Arc::ptr_eq(&one.topic, &next.topic)) {
                let logs = self.logs.get_mut(&rows[0].topic).expect("only known topics are observed");
                for row in rows {
                    let log = &mut logs.partitions[row.partition as usize];
                    visit(row, log, logs.retention_ms.flatten());
                }
            }
        }
    }

    fn log(&mut self, partition: &TopicPartition) -> &mut Log {
        &mut self.logs.get_mut(&*partition.topic).expect("it was listed").partitions[partition.index as usize]
    }

    async fn read_bounds(&mut self) -> Result<()> {
        let is_read =
            |it: &TopicPartition| self.logs[&*it.topic].partitions[it.index as usize].lowest_commit.is_some();
        let wanted: Vec<_> =
            self.topics.iter().flat_map(Topic::led).filter(|it| self.all_topics || is_read(it)).collect();
        let (bounds, now_ms) = (self.client.bounds(&wanted).await?, now_ms());
        let mut untraced = PerPartition::new();
        for (partition, bounds) in bounds {
            let log = self.log(&partition);
            log.bounds = Some(bounds);
            let Some(oldest) = log.lowest_commit.map(|commit| commit.max(bounds.start.0)) else { continue };
            log.timeline.note(bounds.end.0, now_ms);
            let is_traced =
                log.traced_from.is_some_and(|from| from <= oldest) || log.timeline.time_of(oldest).is_some();
            if oldest < bounds.end.0 && !is_traced {
                untraced.insert(partition, (oldest, bounds.end));
            }
        }
        self.trace_back(untraced, now_ms).await
    }

    /// Asks where each log stood ever longer ago, until that is before the offset that is wanted of it.
    async fn trace_back(&mut self, mut wanted: PerPartition<(i64, Offset)>, now_ms: i64) -> Result<()> {
        let (mut points, mut back_ms) = (PerPartition::<BTreeSet<_>>::new(), 1000);
        while !wanted.is_empty() {
            let (then_ms, partitions) = ((now_ms - back_ms).max(0), Vec::from_iter(wanted.keys().cloned()));
            for (partition, found) in self.client.records_at(&partitions, then_ms).await? {
                let (oldest, end) = wanted[&partition];
                let (offset, stamped_ms) = found.filter(|(offset, _)| *offset < end).unwrap_or((end, now_ms));
                let points = points.entry(partition.clone()).or_default();
                points.extend([
                    (offset.0, then_ms),
                    (offset.0, stamped_ms.clamp(then_ms, now_ms)),
                    (end.0, now_ms),
                ]);
                if offset.0 <= oldest || then_ms == 0 {
                    let log = self.log(&partition);
                    (log.timeline, log.traced_from) = (Timeline::default(), Some(oldest));
                    points.iter().for_each(|(offset, at_ms)| log.timeline.note(*offset, *at_ms));
                    wanted.remove(&partition);
                }
            }
            back_ms += back_ms / 2;
        }
        Ok(())
    }

    /// A transaction's marker takes an offset, so a group that has read everything may have a lag for ever.
    /// Where a commit stands just short of an end that is still, one fetch tells whether that is so.
    async fn find_blank_tails(&mut self, groups: &mut [Observation]) {
        let mut wanted = PerPartition::new();
        self.each_row(groups, |row, log, _| {
            let Some((Bounds { start, end }, commit)) = log.bounds.zip(row.commit) else { return };
            let from = start.max(end + -TAIL_OFFSETS);
            let is_known = log.blank.as_ref().is_some_and(|blank| blank.end == end.0);
            let is_still = log.former_end.is_none_or(|former| former == end);
            if (from.0..end.0).contains(&commit.offset)
                && is_still
                && !is_known
                && wanted.len() < TAILS_AT_ONCE
            {
                wanted.insert(TopicPartition::new(&row.topic, row.partition), from);
            }
        });
        for (partition, fetched) in self.client.fetch(wanted.clone(), Duration::ZERO).await {
            let (mut blank_from, log) = (wanted[&partition].0, self.log(&partition));
            let end = log.bounds.map_or(0, |bounds| bounds.end.0);
            let reached = fetched.and_then(|fetched| {
                fetched.read(|record| {
                    blank_from = record.offset.0.saturating_add(1);
                    ControlFlow::Continue(())
                })
            });
            // What cannot be read, perhaps for want of the right to, counts as records and is not tried again.
            log.blank =
                Some(if reached.is_ok_and(|reached| reached.0 >= end) { blank_from..end } else { end..end });
        }
    }

    /// Without the right to read settings, the time until a loss stays unknown.
    async fn read_retention(&mut self) {
        let is_stale = now_ms().abs_diff(self.settings_read_ms) > SETTINGS_LIFE_MS as u64;
        let is_wanted = |logs: &TopicLogs| {
            (is_stale || logs.retention_ms.is_none())
                && logs.partitions.iter().any(|log| log.lowest_commit.is_some())
        };
        let names: Vec<_> =
            self.logs.iter().filter(|(_, logs)| is_wanted(logs)).map(|(name, _)| name.clone()).collect();
        if names.is_empty() {
            return;
        }
        let asked = Vec::from_iter(names.iter().map(|name| &**name));
        let setting = |key| self.client.setting_of_topics(&asked, key);
        let Ok((policies, limits)) = tokio::try_join!(setting("cleanup.policy"), setting("retention.ms"))
        else {
            return;
        };
        for name in &asked {
            let deletes = policies.get(*name).is_some_and(|policy| policy.contains("delete"));
            let limit = limits.get(*name).and_then(|ms| ms.parse().ok()).filter(|ms| deletes && *ms >= 0);
            self.logs.get_mut(*name).expect("it was listed").retention_ms = Some(limit);
        }
        if is_stale {
            self.settings_read_ms = now_ms();
        }
    }
}

fn observe(
    group: Group,
    commits: BTreeMap<TopicPartition, tidelog_client::Commit>,
    logs: &HashMap<Arc<str>, TopicLogs>,
) -> Observation {
    let known = |partition: &TopicPartition| {
        let (name, logs) = logs.get_key_value(&*partition.topic)?;
        (0..logs.partitions.len() as i32).contains(&partition.index).then_some(name)
    };
    let mut partitions = Vec::with_capacity(commits.len());
    partitions.extend(commits.iter().filter_map(|(partition, commit)| {
        let commit = Some(Commit { offset: commit.offset.0, at_ms: None });
        Some(ObservedPartition { commit, ..ObservedPartition::new(known(partition)?, partition.index) })
    }));
    // The classic protocol does not tell its generation, but a rebalance shows in the members or the state.
    let (mut hasher, ids) =
        (DefaultHasher::new(), BTreeSet::from_iter(group.members.iter().map(|it| &it.id)));
    (ids, &group.state).hash(&mut hasher);
    let members = group.members.iter().map(|member| Member {
        id: member.id.as_str().into(),
        instance_id: member.instance_id.clone(),
        client_id: member.client_id.clone(),
        host: member.host.clone(),
    });
    let mut seen = Observation {
        group: group.name.into(),
        state: group.state,
        generation: group.epoch.map_or(hasher.finish() as i64, i64::from),
        was_joined: group.was_joined,
        members: members.collect(),
        partitions,
        ..Observation::default()
    };
    let assigned = (0..).zip(&group.members).flat_map(|(place, member)| {
        member
            .assignment
            .iter()
            .filter_map(move |partition| Some((known(partition)?, partition.index, place)))
    });
    seen.assign(assigned);
    seen
}
