//! SyncGroup: the leader hands in the assignments, and each member collects its own.

use std::collections::BTreeMap;

use bytes::Bytes;
use tidelog_wire::ErrorCode;

use super::{ClassicGroup, GroupState, Identity, Step};
use crate::Ticket;

#[derive(Debug, Default)]
pub struct SyncRequest<'a> {
    pub identity: Identity<'a>,
    pub generation: i32,
    pub protocol_type: Option<&'a str>,
    pub protocol: Option<&'a str>,
    /// By member id. Only the leader's count.
    pub assignments: BTreeMap<&'a str, &'a [u8]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synced {
    pub protocol_type: String,
    pub protocol: String,
    pub assignment: Bytes,
}

impl ClassicGroup {
    pub fn sync(&mut self, step: &mut Step<'_>, ticket: Ticket, request: SyncRequest<'_>) {
        if let Err(error) = self.admit_sync(step, ticket, &request) {
            return step.effects.syncs.push((ticket, Err(error)));
        }
        if self.state == GroupState::CompletingRebalance && self.is_leader(request.identity.member_id) {
            let given = |id: &str| request.assignments.get(id).copied().unwrap_or_default();
            let edited = self.members.iter().map(|(id, _)| (id.clone(), self.edit(step.helm, given(id))));
            let edited: BTreeMap<_, _> = edited.collect();
            self.store(step, |id, _| edited[id].clone());
            self.assigned_revision = step.helm.revision;
        }
        if self.state != GroupState::Stable {
            return;
        }
        for (_, member) in self.members.iter_mut() {
            if let Some(ticket) = member.syncing.take() {
                member.heard(step.now);
                member.sent_revision = Some(self.assigned_revision);
                if member.claims_withheld(step.helm, self.protocol.as_deref()) {
                    member.heeded_revision = member.sent_revision;
                }
                let synced = Synced {
                    protocol_type: self.protocol_type.clone(),
                    protocol: self.protocol.clone().unwrap_or_default(),
                    assignment: member.assignment.clone(),
                };
                step.effects.syncs.push((ticket, Ok(synced)));
            }
        }
    }

    fn admit_sync(
        &mut self,
        step: &mut Step<'_>,
        ticket: Ticket,
        request: &SyncRequest<'_>,
    ) -> Result<(), ErrorCode> {
        let agrees = request.protocol_type.is_none_or(|claimed| claimed == self.protocol_type)
            && request
                .protocol
                .is_none_or(|claimed| self.protocol.as_deref().is_none_or(|own| own == claimed));
        let preparing = self.state == GroupState::PreparingRebalance;
        let member = self.current_member(request.identity, request.generation)?;
        if !agrees {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        if preparing {
            return Err(ErrorCode::RebalanceInProgress);
        }
        member.owes_sync = false;
        let superseded = member.syncing.replace(ticket);
        step.effects.syncs.extend(superseded.map(|old| (old, Err(ErrorCode::RebalanceInProgress))));
        Ok(())
    }
}
