//! Holds a shard to the node's limits: so many groups, and so much memory for their members.

use tidelog_wire::{ErrorCode, Refusal};

use super::Shard;
use crate::room::{Room, Share};

/// A classic group is stored as one record, which every replica must be able to hold in memory.
const MAX_GROUP_BYTES: usize = 64 << 20;
/// What is left of a deleted group is about this much smaller than a group in use.
const DOSSIERS_PER_GROUP: usize = 4;

#[derive(Debug, Default)]
pub(super) struct Tenancy {
    groups: Share,
    bytes: Share,
    refusal: Option<String>,
}

impl Tenancy {
    pub fn reweigh(&mut self, weight: &mut usize, bytes: usize) {
        self.bytes.set(self.bytes.held + bytes - std::mem::replace(weight, bytes));
    }

    pub fn is_full(&self) -> bool {
        self.bytes.lacks(1, true).is_some()
    }
}

impl Shard {
    /// What the shard has loaded is let in, whatever its size.
    pub fn move_into(&mut self, room: &Room) {
        self.tenancy.groups.join(&room.groups);
        self.tenancy.bytes.join(&room.member_bytes);
        self.settle_room();
    }

    /// Call it after each step. Gives the cause if the step turned somebody away.
    pub fn settle_room(&mut self) -> Option<String> {
        self.tenancy.groups.set(self.groups.len().max(self.dossiers.len() / DOSSIERS_PER_GROUP));
        self.tenancy.refusal.take()
    }

    /// Whether the group exists or may be made, and may take on `bytes` more.
    pub(super) fn check_room(&mut self, id: &str, bytes: usize, is_newcomer: bool) -> Result<(), Refusal> {
        let (group, Tenancy { groups, bytes: memory, .. }) = (self.groups.get(id), &self.tenancy);
        let is_newcomer = is_newcomer || group.is_none();
        let bytes = bytes + if group.is_none() { id.len() } else { 0 };
        let (code, cause) = if let Some(limit) = groups.lacks(1, true).filter(|_| group.is_none()) {
            (
                ErrorCode::PolicyViolation,
                format!(
                    "The broker coordinates max.groups ({limit}) groups already. Delete some, or raise it."
                ),
            )
        } else if let Some(limit) = memory.lacks(bytes, is_newcomer) {
            (
                ErrorCode::GroupMaxSizeReached,
                format!("Groups' members fill group.members.max.bytes ({limit}). Stop some, or raise it."),
            )
        } else if group.map_or(0, |group| group.weight) + bytes > MAX_GROUP_BYTES {
            (
                ErrorCode::GroupMaxSizeReached,
                "One group's members may take 64 MiB, with their assignments. Split the group.".into(),
            )
        } else {
            return Ok(());
        };
        self.tenancy.refusal = Some(cause.clone());
        Err(Refusal::new(code, cause))
    }
}
