//! What is wrong with each partition, and what to do about it.

use std::collections::BTreeSet;

use anyhow::Result;
use tidelog_client::{Client, TopicPartition};
use tidelog_wire::BrokerId;

use super::survey::{Partition, Survey};
use crate::output::joined;

/// Worst first. A partition is counted under the worst that applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Offline,
    BelowMinimum,
    UnderReplicated,
    Moving,
}

pub struct Problem<'a> {
    pub kind: Kind,
    pub key: &'a TopicPartition,
    pub partition: &'a Partition,
    pub min_in_sync: Option<usize>,
    /// The brokers whose return or catching up would mend it.
    pub waiting_for: Vec<BrokerId>,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Kind::Offline => "offline",
            Kind::BelowMinimum => "below_min_in_sync",
            Kind::UnderReplicated => "under_replicated",
            Kind::Moving => "moving",
        }
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Kind::Offline => "offline (no reads or writes)",
            Kind::BelowMinimum => "below min.insync.replicas (acks=all is refused)",
            Kind::UnderReplicated => "under-replicated (working, with fewer copies)",
            Kind::Moving => "moving",
        }
    }

    fn of(partition: &Partition, min_in_sync: Option<usize>) -> Option<Kind> {
        if partition.leader.is_none() {
            Some(Kind::Offline)
        } else if partition.in_sync.len() < min_in_sync.unwrap_or(0) {
            Some(Kind::BelowMinimum)
        } else if partition.established().any(|id| !partition.in_sync.contains(&id)) {
            Some(Kind::UnderReplicated)
        } else {
            partition.moving.as_ref().map(|_| Kind::Moving)
        }
    }
}

pub async fn find<'a>(client: &Client, survey: &'a Survey) -> Result<Vec<Problem<'a>>> {
    let minimums = client.setting_of_topics(&survey.topics(), "min.insync.replicas").await?;
    let offline = survey.partitions.iter().filter(|(_, it)| it.leader.is_none()).map(|(key, _)| &*key.topic);
    // Kafka before 4.0 does not track these, and keeps the last leader in the in-sync set instead.
    let electable = client.electable(&Vec::from_iter(BTreeSet::from_iter(offline))).await.unwrap_or_default();

    let mut problems = Vec::new();
    for (key, partition) in &survey.partitions {
        let asked = minimums.get(&key.topic).and_then(|value| value.parse::<usize>().ok());
        let min_in_sync = asked.map(|asked| asked.min(partition.established().count()));
        let Some(kind) = Kind::of(partition, min_in_sync) else { continue };
        let waiting_for = match kind {
            Kind::Offline => [electable.get(key).map_or(&[][..], Vec::as_slice), &partition.in_sync].concat(),
            _ => partition.replicas.iter().copied().filter(|id| !partition.in_sync.contains(id)).collect(),
        };
        problems.push(Problem { kind, key, partition, min_in_sync, waiting_for });
    }
    problems.sort_by_key(|problem| problem.kind);
    Ok(problems)
}

/// What to do about some problems, all of one kind.
pub fn advice(survey: &Survey, problems: &[Problem]) -> String {
    const UNCLEAN: &str = "`tidelog config topic NAME unclean.leader.election.enable=true` lets any running replica \
                           lead, even one started empty, and gives up the records that it lacks";
    let awaited = problems.iter().flat_map(|problem| &problem.waiting_for);
    let down =
        BTreeSet::from_iter(awaited.filter(|id| !survey.brokers.get(id).is_some_and(|it| it.answers())));
    let start = format!("start broker {}", joined(&down, " and "));
    match (problems[0].kind, down.first()) {
        (Kind::Offline, Some(_)) => format!("{start}. If its data is lost, {UNCLEAN}"),
        (Kind::Offline, None) => format!("no replica is known to hold every record. {UNCLEAN}"),
        (_, Some(id)) => format!("{start}; if it is gone for good, run `tidelog cluster drain {id}`"),
        (Kind::Moving, None) => {
            "`tidelog cluster rebalance` or `drain ID` waits for them, and --cancel undoes them".into()
        }
        (_, None) => "the replicas are catching up; if this lasts, look at their brokers' logs".into(),
    }
}

#[cfg(test)]
mod tests {
    use tidelog_client::Reassignment;

    use super::*;

    #[test]
    fn a_partition_has_its_worst_problem_and_a_new_replica_may_lag() {
        let ids = |numbers: &[i32]| Vec::from_iter(numbers.iter().copied().map(BrokerId));
        let kind = |in_sync: &[i32], adding: &[i32]| {
            let (replicas, in_sync, adding) = (ids(&[1, 2, 3]), ids(in_sync), ids(adding));
            let moving = Reassignment { target: replicas.clone(), adding, removing: Vec::new() };
            let moving = Some(moving).filter(|moving| !moving.adding.is_empty());
            Kind::of(
                &Partition { internal: false, leader: in_sync.first().copied(), replicas, in_sync, moving },
                Some(2),
            )
        };
        assert_eq!(kind(&[], &[3]), Some(Kind::Offline));
        assert_eq!(kind(&[1], &[]), Some(Kind::BelowMinimum));
        assert_eq!(kind(&[1, 2], &[]), Some(Kind::UnderReplicated));
        assert_eq!(kind(&[1, 2], &[3]), Some(Kind::Moving));
        assert_eq!(kind(&[1, 2, 3], &[]), None);
    }
}
