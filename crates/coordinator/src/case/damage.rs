//! Records that were cut out of a log because they were damaged.

use std::ops::Range;

use tidelog_wire::Offset;
use tidelog_wire::extension::skips::Cause;

use super::Case;
use crate::Part;
use crate::dossier::ledger::Circumstances;

impl Case<'_> {
    /// Enters what the group had yet to read of them.
    pub fn enter_loss(&mut self, part: &Part, lost: &Range<Offset>) {
        let Some(topic_id) = self.dossier.topics.get(&part.0).map(|topic| Some(topic.id)) else { return };
        let position = self.needs_from(part);
        let (cause, certain) = (Cause::Damage, position.is_some());
        let how = Circumstances { topic_id, cause, certain, deleted: true, hold_bytes: None };
        let unread = lost.start.max(position.unwrap_or_default())..lost.end;
        self.enter_news(part, unread, how);
    }
}
