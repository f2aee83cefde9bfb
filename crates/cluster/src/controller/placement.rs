//! Choosing the brokers for a partition's replicas.

use std::collections::{BTreeMap, BTreeSet};

use tidelog_wire::{BrokerId, ErrorCode};

use super::{Decision, refuse};
use crate::Image;
use crate::settings::Values;

/// The brokers that may be given replicas, ordered so that neighbours are in different racks.
pub(super) struct Ring<'a> {
    image: &'a Image,
    brokers: Vec<BrokerId>,
}

impl<'a> Ring<'a> {
    pub fn of(image: &'a Image) -> Self {
        let nothing = Values::new();
        let is_cordoned =
            |id| image.layers(id, &nothing).text("cordoned.log.dirs").is_some_and(|it| !it.is_empty());
        let mut seen_in_rack = BTreeMap::new();
        let mut ranked = Vec::new();
        for (id, broker) in image.brokers().iter().filter(|(id, _)| !is_cordoned(**id)) {
            let seen: &mut usize = seen_in_rack.entry(&broker.rack).or_default();
            ranked.push((*seen, &broker.rack, *id));
            *seen += 1;
        }
        ranked.sort();
        Self { image, brokers: ranked.into_iter().map(|(.., id)| id).collect() }
    }

    pub fn len(&self) -> usize {
        self.brokers.len()
    }

    pub fn check_room_for(&self, count: usize) -> Decision {
        let brokers = self.len();
        if count > brokers {
            let message = format!(
                "A replication factor of {count} needs as many brokers, and there are {brokers}. \
                 Ask for fewer replicas, or add a broker. One with cordoned.log.dirs does not count."
            );
            return refuse(ErrorCode::InvalidReplicationFactor, message);
        }
        if !self.brokers.iter().any(|id| self.image.is_active(*id)) {
            return refuse(
                ErrorCode::InvalidReplicationFactor,
                "No broker that takes replicas is running. Start one, or clear cordoned.log.dirs on another.",
            );
        }
        Ok(())
    }

    /// Adds brokers to `replicas` until there are `count`: running ones first, and among those new racks first.
    /// Successive `turn`s spread leaders evenly, and each leader's followers too.
    pub fn fill(&self, mut replicas: Vec<BrokerId>, count: usize, turn: usize) -> Vec<BrokerId> {
        let mut candidates = self.brokers.clone();
        candidates.rotate_left(turn % self.len());
        candidates[1..].rotate_left(turn / self.len() % (self.len() - 1).max(1));
        let rack = |id: &BrokerId| &self.image.brokers()[id].rack;
        while replicas.len() < count {
            let rack_mates = |id: &BrokerId| replicas.iter().filter(|other| rack(other) == rack(id)).count();
            let free = candidates.iter().filter(|id| !replicas.contains(id));
            let best = free.min_by_key(|id| (!self.image.is_active(**id), rack_mates(id)));
            replicas.push(*best.expect("the caller checked for room"));
        }
        replicas
    }
}

/// Checks replicas that a user chose.
pub(super) fn check_replicas(image: &Image, replicas: &[BrokerId]) -> Decision {
    let invalid = |message: String| refuse(ErrorCode::InvalidReplicaAssignment, message);
    let mut seen = BTreeSet::new();
    for id in replicas {
        if !image.brokers().contains_key(id) {
            return invalid(format!("There is no broker {id}."));
        }
        if !seen.insert(id) {
            return invalid(format!("Broker {id} is named twice for one partition."));
        }
    }
    if replicas.is_empty() { invalid("A partition needs at least one replica.".into()) } else { Ok(()) }
}
