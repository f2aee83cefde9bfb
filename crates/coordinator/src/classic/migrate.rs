//! A classic group's side of a change of protocol.

use std::sync::Arc;

use tidelog_wire::{ErrorCode, consumer};

use super::{ClassicGroup, Member};
use crate::membership::{Migrant, Step};

impl ClassicGroup {
    pub fn migrants(&self) -> Vec<Migrant> {
        let migrant = |(id, member): (&String, &Member)| Migrant {
            id: id.clone(),
            profile: member.profile.clone(),
            protocols: member.protocols.clone(),
            assignment: member.assignment.clone(),
        };
        self.members.iter().map(migrant).collect()
    }

    /// Those who wait for an answer ask again, of the group that takes this one's place.
    pub fn turn_away(&mut self, step: &mut Step<'_>) {
        let again = ErrorCode::RebalanceInProgress;
        for (id, member) in self.members.iter_mut() {
            step.effects.joins.extend(member.joining.take().map(|ticket| (ticket, Err((again, id.clone())))));
            step.effects.syncs.extend(member.syncing.take().map(|ticket| (ticket, Err(again))));
        }
    }

    /// Takes a consumer group's place. It is stored with no leader, so its members rebalance.
    pub fn succeed(step: &mut Step<'_>, id: Arc<str>, generation: i32, migrants: Vec<Migrant>) -> Self {
        let mut group = Self { generation, protocol_type: consumer::PROTOCOL_TYPE.into(), ..Self::new(id) };
        for Migrant { id, profile, protocols, assignment } in migrants {
            group.members.insert(id, Member { assignment, ..Member::new(step.now, profile, protocols) });
        }
        group.protocol = group.members.elect_protocol();
        group.store(step, |_, member| member.assignment.clone());
        group
    }
}
