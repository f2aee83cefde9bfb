//! What a group was promised.

use std::collections::BTreeSet;

use tidelog_coordinator::{Effects, Record, Shard};
use tidelog_wire::Offset;
use tidelog_wire::extension::history::EventKind;
use tidelog_wire::extension::steering::Stage;

use super::{GROUP, TOPIC, World};
use crate::run::note;

fn commit(shard: &Shard, index: usize) -> Option<Offset> {
    Some(shard.offsets(GROUP)?.get(TOPIC, index as i32)?.offset)
}

impl World {
    /// Runs after each step of the coordinator that wrote something.
    pub(super) fn check_step(&mut self, effects: &Effects) {
        let (now, length) = (self.now(), self.coordinator.log.len());
        let shard = self.coordinator.shard.as_mut().expect("it has just run");
        let Ok(status) = shard.status(now, GROUP, None) else { return };
        assert!(status.paused.all || !self.operator.has_paused, "a pause that was confirmed is lost");
        let members: BTreeSet<_> =
            shard.describe(GROUP).into_iter().flat_map(|it| it.members).map(|it| it.id).collect();
        let holder = |index: usize| {
            let mut consumers = self.consumers.iter().filter(|consumer| members.contains(&consumer.id));
            consumers.find(|consumer| consumer.owned.contains_key(&index)).map(|consumer| &consumer.id)
        };
        for index in (0..self.partitions.len()).filter(|index| status.paused.covers(TOPIC, *index as i32)) {
            let holder = holder(index).filter(|_| status.stage != Stage::Draining);
            assert_eq!(holder, None, "partition {index} counts as paused, and a member has it");
        }

        let has_note = effects.records.iter().any(|record| matches!(record, Record::Note { .. }));
        let events = has_note.then(|| shard.events(GROUP)).into_iter().flatten();
        let last_id = self.coordinator.moves.last().map_or(0, |(_, event)| event.id);
        for event in events
            .filter(|event| event.id > last_id && event.kind.can_be_undone())
            .cloned()
            .collect::<Vec<_>>()
        {
            note!(self, "{:?} {} is written: {:?}", event.kind, event.id, event.moves);
            for step in &event.moves {
                let index = step.partition as usize;
                assert_eq!(holder(index), None, "partition {index} was moved while a member had it");
                assert_eq!(commit(shard, index), step.to, "a move is in the history, but not in the commits");
                self.may_skip.insert(index);
            }
            self.coordinator.moves.push((length, event));
        }
        for skipped in &effects.skipped {
            note!(self, "the ledger gets {skipped:?}");
            let has_cause = self.may_skip.contains(&(skipped.part.1 as usize));
            assert!(has_cause || !skipped.certain, "a false alarm: {skipped:?}");
        }
    }

    pub(super) fn obstacle(&mut self) -> Option<&'static str> {
        let (now, is_idle) = (self.now(), self.coordinator.is_idle());
        let Some(shard) = &mut self.coordinator.shard else { return Some("there is no coordinator") };
        let is_level =
            |(index, partition): (usize, &super::Partition)| commit(shard, index) == Some(partition.log.end);
        if !self.partitions.iter().enumerate().all(is_level) {
            Some("the group does not catch up")
        } else if !shard
            .status(now, GROUP, None)
            .is_ok_and(|it| it.stage == Stage::Settled && it.replay.is_none())
        {
            Some("a replay or a pause does not settle")
        } else {
            (!is_idle || shard.next_audit_ms().is_some()).then_some("the audits do not end")
        }
    }

    /// A replay that was taken on ends exactly once, and as it was said to.
    pub(super) fn check_replays(&self) {
        let reloaded = self.load();
        let events: Vec<_> = reloaded.events(GROUP).collect();
        let live = self.coordinator.shard.as_ref().expect("nothing is in the way");
        assert_eq!(
            events,
            live.events(GROUP).collect::<Vec<_>>(),
            "a reloaded coordinator has another history"
        );
        for (token, call) in &self.operator.sent {
            let ends: Vec<_> = events.iter().filter(|event| event.token == Some(*token)).collect();
            assert!(ends.len() <= 1, "replay {token} has ended {} times", ends.len());
            for written in ends.into_iter().filter(|event| event.kind == EventKind::Replay) {
                // A target that retention has passed becomes the log's start.
                let is_as_asked = written.moves.len() == call.targets.len()
                    && written.moves.iter().zip(&call.targets).all(|(step, target)| {
                        let start = Some(self.partitions[step.partition as usize].log.start);
                        step.partition == target.partition
                            && (target.to..=target.to.max(start)).contains(&step.to)
                    });
                assert!(is_as_asked, "replay {token} did not make the moves that were asked for");
            }
        }
        for (token, told) in &self.operator.accepted {
            let ends: Vec<_> = events.iter().filter(|event| event.token == Some(*token)).collect();
            assert_eq!(ends.len(), 1, "replay {token} has ended {} times", ends.len());
            assert!(
                told.as_ref().is_none_or(|told| told == *ends[0]),
                "replay {token} did not end as was said"
            );
        }
    }

    /// Each offset was delivered since the last move that put the group before it, or is in the ledger.
    pub(super) fn check_ledger(&self) {
        let entries = self.load().skips(Some(GROUP)).expect("the group exists");
        let skips: Vec<_> = entries.into_iter().map(|entry| entry.within(None)).collect();
        for (index, partition) in self.partitions.iter().enumerate() {
            let moves = self.coordinator.moves.iter().flat_map(|(length, event)| {
                let own = event.moves.iter().filter(|step| step.partition as usize == index);
                own.map(|step| (*length, event.kind, step.from, step.to.unwrap_or_default()))
            });
            let moves: Vec<_> = moves.collect();
            for offset in
                (partition.first_start.unwrap_or(partition.log.end).0..partition.log.end.0).map(Offset)
            {
                // An undo calls the rewind off.
                let is_undone = |place: usize| {
                    let undo = moves.get(place + 1).filter(|(_, kind, ..)| *kind == EventKind::Replay);
                    undo.is_some_and(|(.., to)| Some(*to) == moves[place].2 && offset < *to)
                };
                let due_again = moves.iter().enumerate().filter(|(place, (_, kind, from, to))| {
                    *kind == EventKind::Replay
                        && from.is_none_or(|from| *to <= from)
                        && *to <= offset
                        && !is_undone(*place)
                });
                let since = due_again.map(|(_, (length, ..))| *length).max().unwrap_or(0);
                let was_delivered =
                    partition.delivered.iter().any(|(range, at)| range.contains(&offset) && *at >= since);
                let is_entered = skips
                    .iter()
                    .any(|it| it.partition as usize == index && (it.first..=it.last).contains(&offset));
                assert!(
                    was_delivered || is_entered,
                    "offset {offset} of partition {index} was skipped in silence"
                );
            }
        }
    }
}
