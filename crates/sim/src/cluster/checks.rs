//! What must hold of a replica after every change to it or to the metadata.
//!
//! Each record is read from each replica once, and again after a start, a cut or a compaction.

use tidelog_storage::Result;
use tidelog_wire::Offset;

use super::World;
use super::hosting::{Hosted, Slot};
use super::ledger::Ledger;
use super::node::{Place, broker};
use crate::run::note;

impl World {
    pub(super) fn check_all_replicas(&mut self) {
        (0..self.topics.len()).for_each(|topic| self.check_replicas_of(topic));
    }

    fn check_replicas_of(&mut self, topic: usize) {
        for node in 0..self.nodes.len() {
            if let Some(place) = self.place_on(node, topic) {
                self.check_replica(place);
            }
        }
    }

    pub(super) fn check_replica(&mut self, place: Place) {
        let (index, topic) = (place.run.node, place.topic);
        let (node, ledger) = (&mut self.nodes[index], &mut self.topics[topic].ledger);
        let Some(Slot::Hosted(hosted)) = node.process.as_mut().map(|it| &mut it.slots[topic]) else { return };
        let before = (ledger.end, ledger.awaits_new_start);
        if let Err(error) = check(hosted, ledger, ledger.electable.contains(&broker(index)), index) {
            assert!(node.disk.has_halted(), "n{index} cannot read its log: {error}");
        }
        self.check_ended_transactions(topic);
        let ledger = &self.topics[topic].ledger;
        if before != (ledger.end, ledger.awaits_new_start) {
            let (end, verb) = (ledger.end, if before.1 { "starts anew with" } else { "commits" });
            note!(self, "n{index} {verb} {} up to {end}", self.topics[topic].name);
            self.check_replicas_of(topic);
        }
    }
}

fn check(hosted: &mut Hosted, ledger: &mut Ledger, is_electable: bool, node: usize) -> Result<()> {
    let (replica, log) = (&hosted.replica, hosted.replica.log());
    let leads = replica.leader().is_some() && replica.epoch() >= ledger.binding_from;
    if ledger.awaits_new_start {
        if !leads {
            return Ok(());
        }
        ledger.start_anew(log)?;
    }
    let copy = &mut ledger.copies[node];
    if copy.outdated {
        hosted.verified = Offset(0);
        copy.outdated = !leads && !is_electable;
        if copy.outdated {
            return Ok(());
        }
        copy.earlier_committed = log.committed();
    }
    let earlier_committed = copy.earlier_committed;
    copy.harmed &= !is_electable;

    if leads && log.committed() > ledger.end {
        ledger.extend(log)?;
    }
    if let (true, Ok(end)) = (leads, replica.readable_end()) {
        ledger.note_told(replica.epoch(), end);
    }
    let (end, committed) = (log.end(), log.committed());
    let is_known = committed <= ledger.end.max(earlier_committed);
    assert!(is_known, "n{node} counts {committed} as committed, but only {} is", ledger.end);
    let needed = if is_electable { ledger.end } else { committed.min(ledger.end) };
    assert!(end >= needed, "n{node} is electable with a log that ends at {end}, but {needed} is committed");

    hosted.verified = hosted.verified.min(end);
    if hosted.verified < needed {
        ledger.compare(log, hosted.verified, needed, node)?;
        hosted.verified = needed;
    }
    Ok(())
}
