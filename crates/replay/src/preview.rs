//! What a replay would do, worked out without changing anything.

use std::collections::BTreeSet;

use tidelog_client::{Bounds, Client, Error as ClientError, PerPartition};
use tidelog_wire::extension::steering::{GetStatus, Status};
use tidelog_wire::{ErrorCode, Offset};

use crate::aim::{Aim, Basis, Planner};
use crate::error::{Error, Result, refused};
use crate::names::{counted, quoted, unknown_group};
use crate::plan::{Move, Plan};
use crate::scope::Scope;

#[derive(Debug)]
pub struct Request {
    pub group: String,
    /// None means all that the aim has offsets for, or all the group's topics.
    pub scopes: Vec<Scope>,
    pub aim: Aim,
    /// The aim in the user's words, for the history. An undo gets the id of its event added.
    pub how: String,
    /// Creates the group if there is none.
    pub create: bool,
    /// Steps over uncommitted records, and goes ahead although a consumer assigns partitions by hand.
    pub force: bool,
}

#[derive(Debug)]
pub struct Preview {
    pub group: String,
    pub plan: Plan,
    pub basis: Basis,
    /// What a user should know, apart from each move's own warning.
    pub notes: Vec<String>,
    /// Whether the broker is Tidelog. Another one moves only stopped groups, and keeps no history.
    pub is_tidelog: bool,
    pub members: usize,
    pub how: String,
    pub(crate) create: bool,
    pub(crate) force: bool,
    status: Option<Status>,
}

/// What the broker says of a group.
#[derive(Default)]
struct Standing {
    is_tidelog: bool,
    exists: bool,
    members: usize,
    subscribed: BTreeSet<String>,
    status: Option<Status>,
}

impl Standing {
    async fn of(client: &Client, group: &str) -> Result<Standing> {
        match client.ask_about(group, &GetStatus { group: group.to_owned(), token: None }).await {
            Ok(status) => Ok(Standing {
                is_tidelog: true,
                exists: true,
                members: status.members,
                subscribed: status.subscribed.clone(),
                status: Some(status),
            }),
            Err(error) if error.code() == Some(ErrorCode::GroupIdNotFound) => {
                Ok(Standing { is_tidelog: true, ..Standing::default() })
            }
            Err(ClientError::NotTidelog { .. }) => match client.group(group).await {
                Ok(described) => {
                    let assigned = described.members.iter().flat_map(|member| &member.assignment);
                    let subscribed = assigned.map(|partition| partition.topic.clone()).collect();
                    Ok(Standing {
                        exists: true,
                        members: described.members.len(),
                        subscribed,
                        ..Standing::default()
                    })
                }
                Err(ClientError::UnknownGroup(_)) => Ok(Standing::default()),
                Err(error) => Err(error.into()),
            },
            Err(error) => Err(error.into()),
        }
    }
}

impl Preview {
    pub async fn new(client: &Client, request: Request) -> Result<Preview> {
        let Request { group, scopes, aim, how, create, force } = request;
        let Standing { is_tidelog, exists, members, subscribed, status } =
            Standing::of(client, &group).await?;
        let create = create || aim.rests_on_history();
        if !exists && !create {
            let help = match unknown_group(client, &group).await {
                Error::Refused { help, .. } => help,
                _ => "`tidelog groups --list` shows the groups.".to_owned(),
            };
            let cause = ClientError::UnknownGroup(group);
            return Err(refused(cause, format!("{help} To make a new group, add --create")));
        }

        let commits = client.commits(&group).await?;
        let mut planner =
            Planner { client, group: &group, scopes: &scopes, commits, subscribed, notes: Vec::new() };
        let (mut plan, basis) = planner.plan(aim).await?;
        let mut notes = planner.notes;
        let how = if let Basis::Undo(event) = &basis { format!("{how} {}", event.id) } else { how };
        if !exists {
            notes.push(format!("group {} does not exist; this creates it", quoted(&group)));
        }
        if let Some(Status { paused, .. }) = &status
            && plan.keys().any(|partition| paused.covers(&partition.topic, partition.index))
        {
            let is_only_at_an_end = !paused.all && paused.topics.is_empty();
            let or_further = if is_only_at_an_end { ", or a replay with a later --until" } else { "" };
            notes.push(format!("the group is paused, and stays so until `tidelog resume`{or_further}"));
        }

        let untimed = plan.iter().filter(|(_, step)| step.time_ms.is_none());
        let ranges = untimed.filter_map(|(key, step)| Some((key.clone(), step.to?..step.log.end))).collect();
        for (partition, time_ms) in client.first_times(ranges).await {
            plan.entry(partition).and_modify(|step| step.time_ms = Some(time_ms));
        }
        Ok(Preview { group, plan, basis, notes, is_tidelog, members, how, create, force, status })
    }

    pub fn logs(&self) -> PerPartition<Bounds> {
        self.plan.iter().map(|(partition, step)| (partition.clone(), step.log)).collect()
    }

    /// [`Move::reread`] or [`Move::skipped`], summed over the plan.
    pub fn total(&self, count: fn(&Move) -> Option<i64>) -> i64 {
        self.plan.values().filter_map(count).fold(0, i64::saturating_add)
    }

    /// A sentence for each move that has a caveat.
    pub fn warnings(&self) -> Vec<String> {
        self.plan.iter().filter_map(|(partition, step)| step.warning(partition)).collect()
    }

    /// Has each partition paused once its commit reaches its offset in `ends`.
    pub fn stop_at(&mut self, ends: &PerPartition<Offset>) -> Result<()> {
        if !self.is_tidelog {
            let cause = "this broker is not Tidelog, so it cannot pause a group at the end of a replay";
            return Err(refused(cause, "leave out --until"));
        }
        if self.plan.iter().all(|(partition, step)| ends.get(partition).copied() < step.to) {
            return Err(refused("the replay would end before it begins", "give --until a later position"));
        }
        for (partition, step) in &mut self.plan {
            step.until = ends.get(partition).copied().max(step.to);
        }
        Ok(())
    }

    /// Fails with the reason if [`Preview::execute`] would be refused as things stand.
    pub fn check(&self) -> Result<()> {
        let group = quoted(&self.group);
        if let Basis::Record { record, uncommitted: uncommitted @ 1.. } = &self.basis
            && !self.force
        {
            let cause = format!(
                "offset {} comes after {} that group {group} has not committed, which would be skipped too",
                record.offset,
                counted(*uncommitted, "record"),
            );
            return Err(refused(cause, "let the group commit up to the bad record, or add --force"));
        }
        match &self.status {
            Some(Status { replay: Some(other), .. }) => Err(refused(
                format!("group {group} is in another replay, {}", quoted(&other.how)),
                "wait for it to end, or give it up with `tidelog replay GROUP --cancel`",
            )),
            Some(Status { obstacle: Some(obstacle), .. }) => {
                Err(refused(format!("group {group} cannot be moved while it runs"), obstacle))
            }
            None if self.members > 0 => Err(refused(
                format!(
                    "group {group} has {}, and only Tidelog moves a running group",
                    counted(self.members, "member")
                ),
                "stop its consumers first",
            )),
            _ => Ok(()),
        }
    }
}
