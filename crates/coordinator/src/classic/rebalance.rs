//! The course of a rebalance, and the timeouts that drive it.

use bytes::Bytes;
use tidelog_wire::ErrorCode;

use super::{ClassicGroup, GroupState, Step};

impl ClassicGroup {
    pub fn next_deadline_ms(&self) -> Option<u64> {
        let sessions = self.members.iter().filter_map(|(_, member)| member.session_end_ms());
        sessions.chain(self.pending.values().copied()).chain(self.phase_deadline_ms).min()
    }

    pub fn tick(&mut self, step: &mut Step<'_>) {
        let now_ms = step.now.steady_ms;
        let members_before = self.members.len();
        self.pending.retain(|_, expires_ms| *expires_ms > now_ms);
        let phase_is_over = self.phase_deadline_ms.take_if(|deadline_ms| *deadline_ms <= now_ms).is_some();
        let gone = self.members.ids_where(|member| {
            member.session_end_ms().is_some_and(|end_ms| end_ms <= now_ms)
                || phase_is_over && member.owes_sync
        });
        for id in gone {
            self.remove(step, &id, ErrorCode::UnknownMemberId);
        }
        if phase_is_over && self.state == GroupState::PreparingRebalance {
            self.complete_join(step);
        } else {
            self.after_departures(step, members_before);
        }
    }

    pub(super) fn after_departures(&mut self, step: &mut Step<'_>, members_before: usize) {
        if self.members.len() < members_before || self.state == GroupState::PreparingRebalance {
            self.rebalance(step);
        }
    }

    /// Starts a rebalance unless one is being prepared, and ends its join phase if nobody is missing.
    pub fn rebalance(&mut self, step: &mut Step<'_>) {
        if self.state != GroupState::PreparingRebalance {
            let deadline_ms = step.now.steady_ms + self.members.rebalance_timeout_ms();
            self.phase_deadline_ms = Some(deadline_ms);
            if self.state == GroupState::Empty && step.limits.initial_rebalance_delay_ms > 0 {
                self.gathering_until_ms = Some(deadline_ms);
                self.extend_gathering(step);
            }
            let before = std::mem::replace(&mut self.state, GroupState::PreparingRebalance);
            for (_, member) in self.members.iter_mut() {
                if before == GroupState::CompletingRebalance {
                    member.assignment.clear();
                }
                member.owes_sync = false;
                if let Some(ticket) = member.syncing.take() {
                    member.heard(step.now);
                    step.effects.syncs.push((ticket, Err(ErrorCode::RebalanceInProgress)));
                }
            }
            // With no delay set, a group's first member does not wait even for pending ids, as in Kafka.
            if before == GroupState::Empty && self.gathering_until_ms.is_none() {
                return self.complete_join(step);
            }
        }
        let all_joined =
            self.pending.is_empty() && self.members.iter().all(|(_, member)| member.joining.is_some());
        if all_joined && self.gathering_until_ms.is_none() {
            self.complete_join(step);
        }
    }

    /// Members that start together should not cause a rebalance each, so every newcomer renews the delay.
    pub(super) fn extend_gathering(&mut self, step: &Step<'_>) {
        if let Some(until_ms) = self.gathering_until_ms {
            self.phase_deadline_ms =
                Some(until_ms.min(step.now.steady_ms + step.limits.initial_rebalance_delay_ms));
        }
    }

    fn complete_join(&mut self, step: &mut Step<'_>) {
        self.gathering_until_ms = None;
        // A static member keeps its place until its session ends.
        for id in
            self.members.ids_where(|member| member.joining.is_none() && member.profile.instance_id.is_none())
        {
            self.remove(step, &id, ErrorCode::UnknownMemberId);
        }
        if self.members.is_empty() {
            (self.generation, self.protocol, self.phase_deadline_ms) = (self.next_generation(), None, None);
            return self.store(step, |_, _| Bytes::new());
        }

        let timeout_ms = self.members.rebalance_timeout_ms();
        let present = self.members.ids_where(|member| member.joining.is_some());
        let Some(first) = present.first() else {
            // Nobody could assign. A join or the end of a session brings us back here sooner.
            self.phase_deadline_ms = Some(step.now.steady_ms + timeout_ms.max(1000));
            return;
        };
        self.phase_deadline_ms = Some(step.now.steady_ms + timeout_ms);
        if self.leader.as_ref().is_none_or(|leader| !present.contains(leader)) {
            self.leader = Some(first.clone());
        }
        self.generation = self.next_generation();
        self.protocol = self.members.elect_protocol();
        self.state = GroupState::CompletingRebalance;

        let mut tickets = Vec::new();
        for (_, member) in self.members.iter_mut() {
            member.owes_sync = true;
            if let Some(ticket) = member.joining.take() {
                member.heard(step.now);
                tickets.push(ticket);
            }
        }
        step.effects
            .joins
            .extend(tickets.into_iter().zip(&present).map(|(ticket, id)| (ticket, Ok(self.joined(id)))));
    }

    fn next_generation(&self) -> i32 {
        self.generation.checked_add(1).unwrap_or(1)
    }
}
