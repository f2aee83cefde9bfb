//! A consumer group's side of a change of protocol.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidelog_wire::{ErrorCode, Malformed, PartitionId, Refusal, consumer};

use super::member::{Member, Profile, Standing};
use super::records::Epoch;
use super::{Admission, Change, ConsumerGroup, FIRST_EPOCH};
use crate::classic::ClassicGroup;
use crate::membership::{Migrant, Step};
use crate::{GroupState, Limits, Record, records};

/// With this one, librdkafka's leader copies each member's own data into its assignment, and nobody needs it there.
const ECHOING_ASSIGNOR: &str = "cooperative-sticky";

/// The error is Kafka's, and clients give up on it.
fn cannot_upgrade(why: impl std::fmt::Display) -> Refusal {
    Refusal::new(
        ErrorCode::GroupIdNotFound,
        format!("The group is classic, and cannot change while it runs: {why}."),
    )
}

fn assigned(migrant: &Migrant) -> Result<Vec<(&str, i32)>, Malformed> {
    let echoes = migrant.protocols.iter().any(|protocol| protocol.name == ECHOING_ASSIGNOR);
    if migrant.assignment.is_empty() {
        return Ok(Vec::new());
    } else if !echoes && consumer::has_user_data(&migrant.assignment)? {
        return Err(Malformed("its assignor sends data of its own, which would be lost"));
    }
    consumer::assigned(&migrant.assignment)
}

impl ConsumerGroup {
    /// Takes a classic group's place. Its members keep their partitions, and their generation as their epoch.
    pub fn succeed(
        step: &mut Step<'_>,
        classic: &ClassicGroup,
        admission: Admission<'_>,
    ) -> Result<Self, Refusal> {
        let (limits, migrants) = (step.limits.consumer, classic.migrants());
        let obstacles = [
            (!limits.upgrades, "group.consumer.migration.policy forbids it"),
            (!classic.is_of_consumers(), "its members are no consumers"),
            (migrants.len() > limits.max_members, "it is larger than group.consumer.max.size"),
        ];
        if let Some((_, why)) = obstacles.into_iter().find(|(holds, _)| *holds && !migrants.is_empty()) {
            return Err(cannot_upgrade(why));
        }
        let read = migrants.iter().map(|migrant| {
            let profile = Profile::of_guest(migrant.profile.clone(), migrant.protocols.clone())?;
            Ok((Arc::<str>::from(&*migrant.id), profile, assigned(migrant)?))
        });
        let members = read.collect::<Result<Vec<_>, Malformed>>().map_err(cannot_upgrade)?;

        let (mut group, generation) = (Self::new(classic.id().clone()), classic.generation());
        let number = generation.max(FIRST_EPOCH);
        step.effects.records.push(Record::Group { group: group.id.clone(), value: None });
        group.write(step, Change::Epoch(Some(Epoch { number, since_ms: step.now.wall_ms })));
        group.write(step, Change::AssignmentEpoch(Some(number)));
        for (id, profile, _) in &members {
            group.write(step, Change::Profile(id.clone(), Some(profile.clone())));
        }
        group.follow_topics(step, admission.around);

        // In the middle of a rebalance, a cooperative member still has what it claims and nobody was given.
        let mut taken = BTreeSet::new();
        let mut take = |named: Vec<(&str, i32)>| -> Vec<PartitionId> {
            named
                .into_iter()
                .filter_map(|it| group.topics.partition(it))
                .filter(|it| taken.insert(*it))
                .collect()
        };
        let mut targets: Vec<_> = members.iter().map(|(.., assigned)| take(assigned.clone())).collect();
        for (target, (_, profile, _)) in targets.iter_mut().zip(&members) {
            target.extend(take(profile.guest.iter().flat_map(|guest| guest.claimed()).collect()));
            target.sort_unstable();
        }
        for (target, (id, ..)) in targets.into_iter().zip(members) {
            let assigned = target.iter().map(|partition| (*partition, generation)).collect();
            let standing =
                Standing { epoch: generation, previous_epoch: generation, assigned, ..Standing::default() };
            group.write(step, Change::Target(id.clone(), Some(target)));
            group.write(step, Change::Standing(id, Some(standing)));
        }
        if !migrants.is_empty() && classic.state() != GroupState::Stable {
            group.raise_epoch(step);
        }
        Ok(group)
    }

    /// Only classic members are left, and all are in one generation, so none will be refused for its own.
    pub fn is_ready_to_downgrade(&self, limits: &Limits) -> bool {
        let is_level = |member: &Member| member.standing.epoch == self.assignment_epoch && !member.owes_sync;
        limits.consumer.downgrades
            && self.guests == self.members.len()
            && (1..=limits.max_members).contains(&self.guests)
            && self.members.values().all(is_level)
    }

    /// The classic members, and their generation.
    pub fn migrants(&self) -> (i32, Vec<Migrant>) {
        let migrants = self.members.iter().filter_map(|(id, member)| {
            let Profile { instance_id, client_id, client_host, rebalance_timeout_ms, guest, .. } =
                member.profile.clone();
            let (session_timeout_ms, protocols) = guest.map(|it| (it.session_timeout_ms, it.protocols))?;
            let profile = records::Profile {
                instance_id,
                client_id,
                client_host,
                rebalance_timeout_ms,
                session_timeout_ms,
            };
            Some(Migrant {
                id: id.to_string(),
                profile,
                protocols,
                assignment: self.classic_assignment(member),
            })
        });
        (self.assignment_epoch, migrants.collect())
    }
}
