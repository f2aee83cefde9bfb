//! Holds transactional ids, and the partitions in their transactions, to the node's memory.

use tidelog_wire::ErrorCode;

use super::{Phase, Transaction, TransactionEffects, TransactionRecord, TransactionShard, Unanswered};
use crate::Part;
use crate::room::Room;

/// What each takes in memory, apart from its name.
const ID_BYTES: usize = 512;
const PARTITION_BYTES: usize = 64;
/// A transaction is one record, which is written again whenever it grows.
const MAX_PARTITIONS: usize = 100_000;
/// Some applications take a new id for each transaction, and nothing but time removes one.
const SILENCE_UNDER_PRESSURE_MS: i64 = 3_600_000;

fn bytes_of<'a>(parts: impl IntoIterator<Item = &'a Part>) -> usize {
    parts.into_iter().map(|(topic, _)| PARTITION_BYTES + topic.len()).sum()
}

pub(super) fn weight(id: &str, transaction: Option<&Transaction>) -> usize {
    transaction.map_or(0, |it| ID_BYTES + id.len() + bytes_of(&it.partitions))
}

impl TransactionShard {
    /// What the shard has loaded is let in, whatever its size.
    pub fn move_into(&mut self, room: &Room) {
        self.memory.join(&room.transaction_bytes);
    }

    /// Forgets the longest silent ids before their time, if the new one needs their place.
    pub(super) fn make_room_for_id(
        &mut self,
        now_ms: i64,
        id: &str,
        effects: &mut TransactionEffects,
    ) -> Result<(), Unanswered> {
        while let Some(limit) = self.memory.lacks(ID_BYTES + id.len(), true) {
            let mut by_deadline = self.deadlines.iter().map(|(_, id)| (id, &self.entries[id].stored));
            let oldest = by_deadline.find(|(_, it)| it.phase != Phase::Ongoing);
            match oldest.filter(|(_, it)| it.updated_ms <= now_ms - SILENCE_UNDER_PRESSURE_MS) {
                Some((id, _)) => self.record(TransactionRecord { id: id.clone(), value: None }, effects),
                None => return refuse(full(limit), effects),
            }
        }
        Ok(())
    }

    pub(super) fn check_growth(
        &self,
        before: &Transaction,
        after: &Transaction,
        effects: &mut TransactionEffects,
    ) -> Result<(), Unanswered> {
        if after.partitions.len() > MAX_PARTITIONS {
            return refuse(format!("One transaction may have {MAX_PARTITIONS} partitions."), effects);
        }
        let more = bytes_of(after.partitions.difference(&before.partitions));
        self.memory.lacks(more, false).map_or(Ok(()), |limit| refuse(full(limit), effects))
    }
}

fn full(limit: usize) -> String {
    format!(
        "Transactional ids and their partitions fill transaction.state.max.bytes ({limit}). \
         Have producers reuse their ids, or raise it."
    )
}

fn refuse(cause: String, effects: &mut TransactionEffects) -> Result<(), Unanswered> {
    effects.refusal = Some(cause);
    Err(ErrorCode::PolicyViolation.into())
}
