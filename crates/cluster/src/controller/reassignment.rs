//! Moving replicas: grow, catch up, then shrink.

use tidelog_wire::{BrokerId, ErrorCode, PartitionId};

use super::placement::{Ring, check_replicas};
use super::{Controller, Decision};
use crate::OFFSETS_TOPIC;

impl Controller {
    pub(super) fn reassign(&mut self, id: PartitionId, target: Option<Vec<BrokerId>>) -> Decision {
        let before = self.partition(id)?.moving.as_ref().map(|moving| moving.0.clone());
        let target = target.or(before).ok_or(ErrorCode::NoReassignmentInProgress)?;
        check_replicas(&self.image, &target)?;
        self.change(id, |state| state.move_to(target));
        Ok(())
    }

    /// How many replicas the internal topics should have with the brokers that there are.
    pub(super) fn internal_replicas(&self) -> usize {
        self.layers().number::<usize>("offsets.topic.replication.factor").min(Ring::of(&self.image).len())
    }

    pub(super) fn grow_internal_topics(&mut self) {
        let Some(topic) = self.image.topic_named(OFFSETS_TOPIC) else { return };
        let (ring, wanted) = (Ring::of(&self.image), self.internal_replicas());
        let short = topic.each_partition().filter(|(_, state)| state.target().len() < wanted);
        let moves: Vec<_> = short
            .map(|(id, state)| (id, ring.fill(state.target().to_vec(), wanted, id.partition as usize)))
            .collect();
        moves.into_iter().for_each(|(id, target)| self.change(id, |state| state.move_to(target)));
    }
}
