//! Which groups have commits in which open transactions.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidelog_wire::batch::Marker;
use tidelog_wire::{ErrorCode, ProducerEpoch, ProducerId};

use super::Shard;
use crate::evidence::Client;
use crate::{CommitRequest, Effects, Now, Record, Surroundings};

/// With each group, the client that has read for it. The one that commits is a producer, and has fetched nothing.
pub(super) type Staging = BTreeMap<ProducerId, BTreeMap<Arc<str>, Option<Client>>>;

impl Shard {
    /// TxnOffsetCommit. The partition's log must have admitted the producer's transaction.
    pub fn stage(
        &mut self,
        now: Now,
        producer: ProducerEpoch,
        request: CommitRequest<'_>,
        around: &dyn Surroundings,
        effects: &mut Effects,
    ) -> Result<(), ErrorCode> {
        let (id, member) = (request.group, request.identity.member_id);
        match self.make_room_for(&request) {
            Ok(true) => {}
            Ok(false) => return Ok(()),
            Err(ErrorCode::GroupIdNotFound) => return Err(ErrorCode::IllegalGeneration),
            Err(code) => return Err(code),
        }
        let staged = self.case(now, id, effects, |case| case.stage(producer.id, request, around))?;
        let Some((group, known)) = self.groups.get_key_value(id).filter(|_| !staged.is_empty()) else {
            return Ok(());
        };
        self.staging
            .entry(producer.id)
            .or_default()
            .insert(group.clone(), known.membership.client_of(member));
        let records = staged.into_iter().map(|((topic, partition), committed)| Record::Offset {
            group: group.clone(),
            topic,
            partition,
            value: Some(committed),
        });
        effects.transactional.push(Record::transactional_batch(
            &Vec::from_iter(records),
            producer,
            now.wall_ms,
        ));
        Ok(())
    }

    /// The marker goes after what follows from it. If only that is stored, the marker is sent again.
    pub fn end_transaction(&mut self, now: Now, marker: Marker, effects: &mut Effects) {
        let producer = marker.producer.id;
        for (id, reader) in self.staging.remove(&producer).unwrap_or_default() {
            self.case(now, &id, effects, |case| case.end_transaction(producer, marker.outcome, reader));
        }
        effects.transactional.push(marker.to_batch(now.wall_ms));
    }

    pub(super) fn load_staged(&mut self, producer: ProducerId, record: Record) {
        if let Record::Offset { group, topic, partition, value: Some(committed) } = record {
            let part = (topic, partition);
            let known = self.group_or_new(&group);
            known.offsets.stage(part, producer, committed);
            self.staging.entry(producer).or_default().insert(group, None);
        }
    }

    pub(super) fn load_marker(&mut self, marker: Marker) {
        for id in self.staging.remove(&marker.producer.id).unwrap_or_default().keys() {
            if let Some(group) = self.groups.get_mut(id) {
                group.offsets.end_transaction(marker.producer.id, marker.outcome);
            }
        }
    }

    /// After a load, whoever has the partitions is taken to have read them.
    pub(super) fn guess_readers(&mut self) {
        for (producer, groups) in &mut self.staging {
            for (id, reader) in groups {
                let Some(group) = self.groups.get(id) else { continue };
                let (owners, staged) = (group.membership.owners(None), group.offsets.staged_by(*producer));
                *reader = staged.iter().find_map(|(part, _)| Some(owners.get(part)?.client));
            }
        }
    }
}
