//! Rounds of questions to the partitions' leaders, and the ledger that comes of them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use tidelog_wire::extension::skips::{Cause, Skip};
use tidelog_wire::{ErrorCode, Offset, Refusal, TopicId};

use super::Shard;
use super::orders::unknown_group;
use crate::case::Questions;
use crate::dossier::Note;
use crate::dossier::ledger::Entry;
use crate::{Effects, Findings, Inquiry, Now, Part};

/// One round. The driver gathers the findings, which may take any time, and hands both back.
#[derive(Debug)]
pub struct Audit {
    pub inquiries: BTreeMap<Part, Inquiry>,
    groups: Vec<(Arc<str>, Questions)>,
    shard: Arc<()>,
}

/// An entry of the ledger, but for what only the partition's leader knows.
#[derive(Clone, Debug)]
pub struct SkipEntry {
    pub part: Part,
    pub topic_id: Option<TopicId>,
    skip: Skip,
}

impl SkipEntry {
    /// `log` is what can be read of the topic with this id, if that is known.
    pub fn within(self, log: Option<&Range<Offset>>) -> Skip {
        let from = self.skip.recover_from.map(|from| log.map_or(from, |log| from.max(log.start)));
        Skip { recover_from: from.filter(|from| *from <= self.skip.last), ..self.skip }
    }
}

fn skip(group: &str, (part, id, entry): (&Part, u64, &Entry)) -> Skip {
    Skip {
        group: group.to_string(),
        id,
        topic: part.0.to_string(),
        partition: part.1,
        first: entry.range.start,
        last: entry.range.end + -1,
        cause: entry.how.cause,
        certain: entry.how.certain,
        at_ms: entry.at_ms,
        grown_ms: entry.grown_ms,
        recover_from: (!entry.how.deleted).then_some(entry.unread_from),
        recovered: entry.unread().is_empty(),
        hold_bytes: entry.how.hold_bytes,
    }
}

impl Shard {
    /// When [`Self::inquire`] is next due, on the steady clock.
    pub fn next_audit_ms(&self) -> Option<u64> {
        self.audits.first_ms()
    }

    pub fn inquire(&mut self, now: Now) -> Audit {
        self.inquire_into(now, self.audits.due(now.steady_ms), now.steady_ms)
    }

    /// Asks about all that is open for one group or every one, due or not, because somebody wants to see it.
    pub fn inquire_early(&mut self, now: Now, group: Option<&str>) -> Audit {
        self.inquire_into(now, self.audited(group), u64::MAX)
    }

    fn audited(&self, group: Option<&str>) -> Vec<Arc<str>> {
        let mut ids = self.audits.due(u64::MAX);
        ids.retain(|id| group.is_none_or(|group| group == &**id));
        ids
    }

    fn inquire_into(&mut self, now: Now, ids: Vec<Arc<str>>, until_ms: u64) -> Audit {
        let mut audit =
            Audit { inquiries: BTreeMap::new(), groups: Vec::new(), shard: self.identity.clone() };
        for id in ids {
            let inquiries = &mut audit.inquiries;
            let questions =
                self.case(now, &id, &mut Effects::default(), |case| case.inquire(until_ms, inquiries));
            audit.groups.push((id, questions));
        }
        audit
    }

    pub fn conclude(&mut self, now: Now, audit: &Audit, findings: &Findings, effects: &mut Effects) {
        if !Arc::ptr_eq(&audit.shard, &self.identity) {
            return;
        }
        for (id, questions) in &audit.groups {
            self.case(now, id, effects, |case| case.conclude(questions, findings));
        }
    }

    /// Whether the group, or any, has just started again with no commit, so that its ledger may be about to grow.
    pub fn is_verdict_near(&mut self, now: Now, group: Option<&str>) -> bool {
        let mut ids = self.audited(group).into_iter();
        ids.any(|id| self.case(now, &id, &mut Effects::default(), |case| case.is_verdict_near()))
    }

    /// The group's entry that grew last, of those with this cause or with any.
    pub fn last_skip(&self, group: &str, cause: Option<Cause>) -> Option<Skip> {
        let entries = self.dossiers.get(group)?.ledger.all();
        let wanted = entries.filter(|(.., entry)| cause.is_none_or(|cause| cause == entry.how.cause));
        wanted.max_by_key(|(.., entry)| entry.grown_ms).map(|last| skip(group, last))
    }

    /// Of one group or every one. A deleted group keeps its own.
    pub fn skips(&self, group: Option<&str>) -> Result<Vec<SkipEntry>, Refusal> {
        let dossiers: Vec<_> = match group {
            Some(id) if !self.groups.contains_key(id) && !self.dossiers.contains_key(id) => {
                return Err(unknown_group(id));
            }
            Some(id) => self.dossiers.get_key_value(id).into_iter().collect(),
            None => self.dossiers.iter().collect(),
        };
        let mut skips = Vec::new();
        for (group, dossier) in dossiers {
            skips.extend(dossier.ledger.all().map(|(part, id, entry)| SkipEntry {
                part: part.clone(),
                topic_id: entry.how.topic_id,
                skip: skip(group, (part, id, entry)),
            }));
        }
        Ok(skips)
    }

    /// These records have been cut out of their logs. Telling it twice does no harm.
    pub fn enter_losses(&mut self, now: Now, losses: &[(Part, Range<Offset>)], effects: &mut Effects) {
        for id in self.groups.keys().cloned().collect::<Vec<_>>() {
            self.case(now, &id, effects, |case| {
                losses.iter().for_each(|(part, lost)| case.enter_loss(part, lost))
            });
        }
    }

    pub fn dismiss(&mut self, now: Now, group: &str, id: u64, effects: &mut Effects) -> Result<(), Refusal> {
        let entry = self.skips(Some(group))?.into_iter().find(|entry| entry.skip.id == id);
        let missing =
            || Refusal::new(ErrorCode::InvalidRequest, format!("The group's ledger has no entry {id}."));
        let part = entry.ok_or_else(missing)?.part;
        self.case(now, group, effects, |case| case.note(Note::Skip(part, id, None)));
        Ok(())
    }
}
