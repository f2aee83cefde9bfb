//! Moving replicas: grow, catch up, then shrink.

use tidelog_wire::{BrokerId, ErrorCode, PartitionId};

use super::placement::{Ring, check_replicas};
use super::{Controller, Decision};
use crate::image::INTERNAL_TOPICS;

impl Controller {
    pub(super) fn reassign(&mut self, id: PartitionId, target: Option<Vec<BrokerId>>) -> Decision {
        let before = self.partition(id)?.moving.as_ref().map(|moving| moving.0.clone());
        let target = target.or(before).ok_or(ErrorCode::NoReassignmentInProgress)?;
        check_replicas(&self.image, &target)?;
        self.change(id, |state| state.move_to(target));
        Ok(())
    }

    /// How many replicas an internal topic should have with the brokers that there are.
    pub(super) fn internal_replicas(&self, prefix: &str) -> usize {
        self.layers()
            .number::<usize>(&format!("{prefix}.replication.factor"))
            .min(Ring::of(&self.image).len())
    }

    pub(super) fn grow_internal_topics(&mut self) {
        INTERNAL_TOPICS.into_iter().for_each(|(name, _, prefix)| self.grow_internal_topic(name, prefix));
    }

    fn grow_internal_topic(&mut self, name: &str, prefix: &str) {
        let Some(topic) = self.image.topic_named(name) else { return };
        let (ring, wanted) = (Ring::of(&self.image), self.internal_replicas(prefix));
        let short = topic.each_partition().filter(|(_, state)| state.target().len() < wanted);
        let moves: Vec<_> = short
            .map(|(id, state)| (id, ring.fill(state.target().to_vec(), wanted, id.partition as usize)))
            .collect();
        moves.into_iter().for_each(|(id, target)| self.change(id, |state| state.move_to(target)));
    }
}
