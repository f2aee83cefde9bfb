//! Says in one sentence why a group has its status, and what would avert a loss.

use std::sync::Arc;

use tidelog_wire::shell;

use crate::human::{self, counted, duration, duration_ms, number, rate};
use crate::{Measures, Member, Observation, ObservedPartition, Status};

/// A hold is sized to last this long.
const HOLD_SECONDS: f64 = 86_400.0;
const LEAST_HOLD_BYTES: u64 = 1 << 20;

/// Why a partition has its status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Unreachable,
    /// Nothing tells yet whether anybody reads.
    TooEarly,
    Drained,
    KeepingPace,
    Uncommitted,
    CatchingUp,
    Replaying,
    Paused,
    Slow,
    Blocked,
    /// The group's members are gone.
    Left,
    Unattended {
        waited_ms: i64,
    },
    Stuck {
        waited_ms: i64,
    },
    Overtaken,
}

impl Cause {
    pub fn status(self) -> Option<Status> {
        Some(match self {
            Self::Unreachable | Self::TooEarly => return None,
            Self::Drained | Self::KeepingPace => Status::Ok,
            Self::Uncommitted => Status::Uncommitted,
            Self::CatchingUp => Status::CatchingUp,
            Self::Replaying => Status::Replaying,
            Self::Paused => Status::Paused,
            Self::Slow => Status::FallingBehind,
            Self::Blocked => Status::Blocked,
            Self::Left | Self::Unattended { .. } => Status::Stopped,
            Self::Stuck { .. } => Status::Stalled,
            Self::Overtaken => Status::LosingData,
        })
    }

    /// Whether it is known that nothing is being read.
    pub fn is_at_rest(self) -> bool {
        matches!(
            self,
            Self::Paused | Self::Blocked | Self::Left | Self::Unattended { .. } | Self::Stuck { .. }
        )
    }
}

pub(crate) struct Verdict<'a> {
    pub cause: Cause,
    pub measures: Measures,
    pub seen: &'a ObservedPartition,
    pub member: Option<&'a Member>,
}

impl Verdict<'_> {
    fn name(&self) -> String {
        format!("{}:{}", self.seen.topic, self.seen.partition)
    }
}

fn waiting(measures: &Measures) -> String {
    let records = counted(measures.backlog.or(measures.lag).unwrap_or(0), "record");
    match measures.age_seconds {
        Some(age) => format!("{records} waiting, the oldest for {}", duration(age)),
        None => format!("{records} waiting"),
    }
}

fn pace(measures: &Measures) -> String {
    let [read, arrival] = [measures.read_rate, measures.arrival_rate].map(|it| rate(it.unwrap_or(0.0)));
    format!("reads {read} records/s while {arrival}/s arrive")
}

/// The reason, and the partition that it names.
pub(crate) fn explain(
    now_ms: i64,
    group: &Observation,
    total: &Measures,
    verdicts: &[Verdict<'_>],
) -> (String, Option<(Arc<str>, i32)>) {
    let alike = || verdicts.iter().filter(|verdict| verdict.measures.status == total.status);
    let severity = |it: &&Verdict<'_>| {
        (it.measures.lost, it.measures.age_seconds.map(|age| age as u64), it.measures.lag)
    };
    let Some(worst) =
        alike().rev().max_by_key(severity).filter(|_| total.status != Some(Status::Uncommitted))
    else {
        let reason = match group.members.len() {
            0 => "has no members and no commits".to_owned(),
            members => {
                format!("has {} but no commits, so its lag is unknown", counted(members, "member"))
            }
        };
        return (reason, None);
    };
    let (count, part) = (alike().count(), Measures::total(alike().map(|verdict| verdict.measures)));
    let which = match count - 1 {
        0 => worst.name(),
        others => format!("{} and {}", worst.name(), counted(others, "other partition")),
    };
    // A sentence about all of the group names no partition.
    let within = if count == verdicts.len() { String::new() } else { format!(" in {which}") };
    let reason = match worst.cause {
        Cause::Unreachable => format!("no leader answers for {which}"),
        Cause::TooEarly => format!("{}; not watched for long enough to tell more", waiting(total)),
        Cause::Drained | Cause::KeepingPace | Cause::Uncommitted => {
            let state = match total.backlog.or(total.lag) {
                Some(0) => "has nothing to read".to_owned(),
                _ => waiting(total),
            };
            let aside = if group.members.is_empty() { "; no members" } else { "" };
            return (format!("{state}{aside}"), None);
        }
        Cause::CatchingUp => match part.catch_up_seconds {
            Some(seconds) => {
                format!("{}{within}, and will catch up in {}", pace(&part), duration(seconds.into()))
            }
            None => format!("{}{within}", pace(&part)),
        },
        Cause::Replaying => format!("is being replayed{within}, with {}", waiting(&part)),
        Cause::Paused => format!("is paused{within}, with {}", waiting(&part)),
        Cause::Slow => format!("{}{within}", pace(&part)),
        Cause::Blocked => {
            let blocker = worst.seen.blocker.as_ref().expect("it is the cause");
            let age = duration_ms(now_ms - blocker.since_ms);
            let name =
                blocker.transaction.clone().unwrap_or_else(|| format!("of producer {}", blocker.producer));
            format!("transaction {name} has been open for {age} and blocks {which}")
        }
        Cause::Left => format!("has no members, and {}", waiting(total)),
        Cause::Unattended { waited_ms } if group.members.is_empty() => {
            format!(
                "has no members and no commit for {}{within}, and {}",
                duration_ms(waited_ms),
                waiting(&part)
            )
        }
        Cause::Unattended { .. } => format!("no member reads {which}, with {}", waiting(&part)),
        Cause::Stuck { waited_ms } => stuck(worst, waited_ms, count - 1),
        Cause::Overtaken => {
            format!("{} of {which} deleted before being read", counted(part.lost.unwrap_or(0), "offset"))
        }
    };
    (reason, Some((worst.seen.topic.clone(), worst.seen.partition)))
}

fn stuck(worst: &Verdict<'_>, waited_ms: i64, others: usize) -> String {
    let who = match worst.member {
        Some(member) => format!("member {} on {}", member.id, member.host.trim_start_matches('/')),
        None => "its consumer".to_owned(),
    };
    let place = match worst.seen.commit {
        Some(commit) => format!("at offset {}", commit.offset),
        None => "before its first commit".to_owned(),
    };
    let also = match others {
        0 => String::new(),
        1 => ", and so has 1 other partition".to_owned(),
        _ => format!(", and so have {} other partitions", number(others as u64)),
    };
    format!("{} has been stuck {place} for {} with {who}{also}", worst.name(), duration_ms(waited_ms))
}

/// How soon a partition that is not being read in time may lose a record, and how to avert that.
pub(crate) fn foresee_loss(group: &Observation, verdicts: &[Verdict<'_>]) -> Option<(f64, String)> {
    let at_risk = || {
        verdicts.iter().filter_map(|verdict| {
            let Measures { status, loss_in_seconds, age_seconds, catch_up_seconds, .. } = verdict.measures;
            let is_in_time = match status {
                None | Some(Status::Ok) => age_seconds < loss_in_seconds,
                _ => catch_up_seconds.is_some() && verdict.cause != Cause::Overtaken,
            };
            loss_in_seconds.filter(|_| !is_in_time).map(|seconds| (seconds, verdict))
        })
    };
    let (seconds, first) = at_risk().min_by(|one, other| one.0.total_cmp(&other.0))?;
    if group.hold_bytes.is_none() {
        return Some((
            seconds,
            format!("raise the retention of topic {} until it has been read", first.seen.topic),
        ));
    }
    let need = |measures: &Measures| {
        let (bytes, records) = (measures.backlog_bytes.unwrap_or(0), measures.backlog.unwrap_or(0).max(1));
        let arriving = f64::from(measures.arrival_rate.unwrap_or(0.0)) * HOLD_SECONDS;
        bytes.saturating_add((arriving * bytes as f64 / records as f64) as u64)
    };
    let needs: Vec<_> = at_risk().map(|(_, verdict)| need(&verdict.measures)).collect();
    let most = needs.iter().copied().fold(LEAST_HOLD_BYTES, u64::max);
    let hold = most.checked_next_power_of_two().unwrap_or(most);
    let setting = format!("retention.hold.bytes={hold}");
    let advice = format!(
        "`{}` keeps them, and a day of new ones at the present rate, for up to {} of disk on each replica",
        shell::command(&["config", "group"], &[&*group.group, setting.as_str()], &[]),
        human::bytes(hold.saturating_mul(verdicts.len() as u64)),
    );
    Some((seconds, advice))
}
