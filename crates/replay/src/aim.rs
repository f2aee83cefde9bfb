//! What a replay may aim at, and the plan that each aim comes to.

use std::collections::BTreeSet;

use jiff::Timestamp;
use tidelog_client::{Client, Commit, PerPartition, TopicPartition};
use tidelog_wire::extension::history::{Checkpoint, Event, GetHistory, GetPositions};
use tidelog_wire::extension::skips::Skip;
use tidelog_wire::{ErrorCode, Offset};

use crate::error::{Error, Result, refused};
use crate::names::{ask_about, find_topic, quoted, unknown_group};
use crate::offsets_file::OffsetsFile;
use crate::plan::{Plan, Target, plan};
use crate::records::{self, Kept};
use crate::scope::{self, Scope};
use crate::steer;

#[derive(Debug)]
pub enum Aim {
    Rule(Target),
    File(OffsetsFile),
    /// Where the group stood then, or a little earlier.
    AsOf(Timestamp),
    /// Where another group stands.
    Group(String),
    /// The first record that can still be read of this entry of the ledger, or else of any.
    Skipped(Option<u64>),
    /// Just past this record.
    Skip(TopicPartition, Offset),
    /// Back before an event of the group's history: this one, or else the last that moved it.
    Undo {
        id: Option<u64>,
        /// The history to look in, for a broker that keeps none.
        kept: Option<Vec<Event>>,
    },
}

/// What a plan was made from, where that is more than the request.
#[derive(Debug)]
pub enum Basis {
    Request,
    Checkpoint {
        at_ms: i64,
    },
    Ledger(Vec<Skip>),
    /// The record to step over, and how many offsets before it are not committed.
    Record {
        record: Kept,
        uncommitted: i64,
    },
    Undo(Event),
}

impl Aim {
    /// These come from what outlives a group, so they bring a deleted one back.
    pub(crate) fn rests_on_history(&self) -> bool {
        matches!(self, Aim::AsOf(_) | Aim::Skipped(_) | Aim::Undo { .. })
    }
}

/// The group that is being planned for.
pub(crate) struct Planner<'a> {
    pub client: &'a Client,
    pub group: &'a str,
    pub scopes: &'a [Scope],
    pub commits: PerPartition<Commit>,
    /// The topics that its members subscribe to.
    pub subscribed: BTreeSet<String>,
    pub notes: Vec<String>,
}

impl Planner<'_> {
    pub async fn plan(&mut self, aim: Aim) -> Result<(Plan, Basis)> {
        let named = scope::resolve(self.client, self.scopes).await?;
        match aim {
            Aim::Rule(target) => {
                let partitions = match target {
                    _ if !named.is_empty() => named,
                    Target::Shift(_) => self.usable(self.commits.keys().cloned().collect()).await?,
                    _ => self.all_partitions().await?,
                };
                if partitions.is_empty() {
                    let cause = format!("group {} has no commits to tell its topics by", quoted(self.group));
                    return Err(refused(cause, "name them with --topic"));
                }
                Ok((self.towards(&partitions, target).await?, Basis::Request))
            }
            Aim::File(file) => {
                let offsets = file.offsets(self.client, self.group).await?;
                self.notes.extend(file.other_groups(self.client, self.group).await?);
                self.notes.extend(file.notes);
                Ok((self.each(offsets, "the file has no row").await?, Basis::Request))
            }
            Aim::Group(other) => {
                let commits = self.client.commits(&other).await?;
                if commits.is_empty() && self.client.group(&other).await.is_err() {
                    return Err(unknown_group(self.client, &other).await);
                }
                let offsets = commits.into_iter().map(|(key, commit)| (key, commit.offset)).collect();
                let lack = format!("group {} has no commit", quoted(&other));
                Ok((self.each(offsets, &lack).await?, Basis::Request))
            }
            Aim::AsOf(time) => self.as_of(time, named).await,
            Aim::Skipped(id) => self.back_to_skipped(id).await,
            Aim::Skip(partition, offset) => self.step_over(partition, offset).await,
            Aim::Undo { id, kept } => self.undo(id, kept).await,
        }
    }

    async fn towards(&self, partitions: &[TopicPartition], target: Target) -> Result<Plan> {
        plan(self.client, partitions, &self.commits, &target).await
    }

    /// Plans those of `offsets` that are in scope. `lack` begins the sentence for when there is none.
    async fn each(&mut self, offsets: PerPartition<Offset>, lack: &str) -> Result<Plan> {
        let partitions = self.usable(offsets.keys().cloned().collect()).await?;
        if partitions.is_empty() {
            return Err(self.nothing_in_scope(lack));
        }
        self.towards(&partitions, Target::Each(offsets)).await
    }

    fn nothing_in_scope(&self, lack: &str) -> Error {
        match self.scopes {
            [] => refused(format!("{lack} for any partition that exists"), "choose another target"),
            _ => refused(format!("{lack} for those partitions"), "check --topic, or leave it out"),
        }
    }

    /// Every partition of the topics that the group has a commit for or subscribes to.
    async fn all_partitions(&self) -> Result<Vec<TopicPartition>> {
        let mut names: BTreeSet<&str> = self.commits.keys().map(|key| key.topic.as_str()).collect();
        names.extend(self.subscribed.iter().map(String::as_str));
        self.partitions_of(Vec::from_iter(names)).await
    }

    async fn partitions_of(&self, topics: Vec<&str>) -> Result<Vec<TopicPartition>> {
        let mut partitions = Vec::new();
        for topic in self.client.existing_topics(&topics).await? {
            partitions.extend(topic.select(&[])?);
        }
        Ok(partitions)
    }

    /// Those that are in scope and still exist.
    async fn usable(&mut self, mut partitions: BTreeSet<TopicPartition>) -> Result<Vec<TopicPartition>> {
        partitions.retain(|key| scope::covers(self.scopes, &key.topic, key.index));
        let topics: BTreeSet<&str> = partitions.iter().map(|key| key.topic.as_str()).collect();
        let existing = BTreeSet::from_iter(self.partitions_of(Vec::from_iter(topics)).await?);
        let gone = partitions.difference(&existing);
        self.notes.extend(gone.map(|key| format!("{key} no longer exists, and is left out")));
        Ok(partitions.intersection(&existing).cloned().collect())
    }

    async fn as_of(&mut self, time: Timestamp, named: Vec<TopicPartition>) -> Result<(Plan, Basis)> {
        let call = GetPositions { group: self.group.to_owned(), as_of_ms: time.as_millisecond() };
        let Checkpoint { at_ms, positions } = match ask_about(self.client, self.group, &call).await {
            Err(Error::Client(error)) if error.code() == Some(ErrorCode::OffsetOutOfRange) => {
                let cause =
                    format!("the history of group {} does not reach back to {time}", quoted(self.group));
                let help =
                    "`tidelog history GROUP` shows where it begins; --to-datetime goes by the records' times";
                return Err(refused(cause, help));
            }
            outcome => outcome?,
        };
        let offsets: PerPartition<Offset> =
            positions.iter().map(|it| (TopicPartition::new(&it.topic, it.partition), it.offset)).collect();
        let wanted = offsets.keys().chain(self.commits.keys()).cloned().chain(named).collect();
        let partitions = self.usable(wanted).await?;
        if partitions.is_empty() {
            return Err(self.nothing_in_scope("the group has no position"));
        }
        Ok((self.towards(&partitions, Target::Each(offsets)).await?, Basis::Checkpoint { at_ms }))
    }

    async fn back_to_skipped(&mut self, id: Option<u64>) -> Result<(Plan, Basis)> {
        let mut skips = steer::skips(self.client, Some(self.group)).await?;
        skips.retain(|skip| id.is_none_or(|id| id == skip.id));
        skips.retain(|skip| !skip.recovered && scope::covers(self.scopes, &skip.topic, skip.partition));
        let mut offsets = PerPartition::new();
        for skip in &skips {
            let partition = TopicPartition::new(&skip.topic, skip.partition);
            let Some(first) = skip.recover_from else {
                let Skip { first, last, .. } = skip;
                self.notes
                    .push(format!("offsets {first} to {last} of {partition} are deleted, and stay skipped"));
                continue;
            };
            // A group that is on its way to them already must not jump over what lies between.
            let first = self.commits.get(&partition).map_or(first, |commit| commit.offset.min(first));
            offsets.entry(partition).and_modify(|lowest| *lowest = first.min(*lowest)).or_insert(first);
        }
        if offsets.is_empty() {
            let cause = match skips.len() {
                0 => format!("the ledger holds nothing for group {} to recover", quoted(self.group)),
                _ => format!("the records that group {} skipped are all deleted", quoted(self.group)),
            };
            return Err(refused(cause, "`tidelog skips` shows the ledger"));
        }
        skips.retain(|skip| skip.recover_from.is_some());
        Ok((self.each(offsets, "the ledger has no entry").await?, Basis::Ledger(skips)))
    }

    async fn step_over(&mut self, partition: TopicPartition, offset: Offset) -> Result<(Plan, Basis)> {
        find_topic(self.client, &partition.topic).await?.partition(partition.index)?;
        let mut plan = self.towards(std::slice::from_ref(&partition), Target::Offset(offset + 1)).await?;
        let step = plan.get_mut(&partition).expect("every partition is planned");
        let log = step.log;
        let mut record = None;
        if (log.start..log.end).contains(&offset) {
            record = records::first(self.client, &partition, offset..offset + 1).await?;
        }
        let Some(record) = record else {
            let help = format!("it starts at offset {}, and its next record will get {}", log.start, log.end);
            return Err(refused(format!("{partition} has no record at offset {offset}"), help));
        };

        let position = match step.from {
            Some(from) => from,
            None => self.started_at(&partition).await?.unwrap_or(log.start),
        };
        if position > offset {
            self.notes.push(format!("the group is past offset {offset} of {partition} already"));
            step.to = Some(position);
        }
        // Gaps, transaction markers and aborted records before it are no loss.
        let before =
            records::first_standing(self.client, &partition, position.max(log.start)..offset).await?;
        let uncommitted = before.map_or(0, |first| offset - first.offset);
        Ok((plan, Basis::Record { record, uncommitted }))
    }

    /// Where the group began a partition that it has no commit for, if the broker knows.
    async fn started_at(&self, partition: &TopicPartition) -> Result<Option<Offset>> {
        let call = GetPositions { group: self.group.to_owned(), as_of_ms: i64::MAX };
        let positions = match self.client.ask_about(self.group, &call).await {
            Ok(checkpoint) => checkpoint.positions,
            Err(tidelog_client::Error::NotTidelog { .. } | tidelog_client::Error::Refused { .. }) => {
                Vec::new()
            }
            Err(error) => return Err(error.into()),
        };
        let found =
            positions.iter().find(|it| it.topic == partition.topic && it.partition == partition.index);
        Ok(found.map(|it| it.offset))
    }

    async fn undo(&mut self, id: Option<u64>, kept: Option<Vec<Event>>) -> Result<(Plan, Basis)> {
        let (events, help) = match kept {
            Some(events) => {
                (events, "this broker keeps no history, so only replays made from here are known")
            }
            None => {
                let call = GetHistory { group: self.group.to_owned() };
                (
                    ask_about(self.client, self.group, &call).await?.events,
                    "`tidelog history GROUP` lists its resets",
                )
            }
        };
        let undoable =
            events.into_iter().filter(|event| event.kind.can_be_undone() && !event.moves.is_empty());
        let Some(event) = undoable.rev().find(|event| id.is_none_or(|id| id == event.id)) else {
            let which = id.map(|id| format!(" with the id {id}")).unwrap_or_default();
            return Err(refused(format!("group {} has no reset{which} to undo", quoted(self.group)), help));
        };

        let before: PerPartition<Option<Offset>> =
            event.moves.iter().map(|it| (TopicPartition::new(&it.topic, it.partition), it.from)).collect();
        let offsets = before.iter().map(|(key, from)| (key.clone(), from.unwrap_or_default())).collect();
        let mut plan = self.each(offsets, "that reset has no move").await?;
        for (_, step) in plan.iter_mut().filter(|(key, _)| before[key].is_none()) {
            (step.to, step.caveat) = (None, None);
        }
        Ok((plan, Basis::Undo(event)))
    }
}
