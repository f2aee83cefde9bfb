//! Commits that are part of a transaction, and take effect with its marker.

use tidelog_wire::batch::Outcome;
use tidelog_wire::{ErrorCode, ProducerId};

use super::Case;
use crate::dossier::helm::Probation;
use crate::evidence::Client;
use crate::{CommitRequest, Committed, Part, Surroundings};

impl Case<'_> {
    /// Gives the commits to store in the transaction.
    pub fn stage(
        &mut self,
        producer: ProducerId,
        request: CommitRequest<'_>,
        around: &dyn Surroundings,
    ) -> Result<Vec<(Part, Committed)>, ErrorCode> {
        // Older clients, and those that assign by hand, do not say for which member they commit.
        let is_anonymous = request.generation < 0 && request.identity.member_id.is_empty();
        if !is_anonymous {
            self.admit_staging(&request)?;
        }
        request.check_size()?;
        self.meet_topics(&request.offsets, around);

        let member = (!is_anonymous).then_some((request.identity.member_id, request.generation));
        let offered = request.offsets.into_iter().map(|(topic, index, it)| ((topic, index), it));
        let kept: Vec<_> = offered.filter(|(part, it)| self.screen_staged(part, it, member)).collect();
        kept.iter().for_each(|(part, it)| self.group.offsets.stage(part.clone(), producer, it.clone()));
        Ok(kept)
    }

    /// The generation is what fences a transaction whose partitions have gone to another member. So during a
    /// replay it is overlooked only while they have not.
    fn admit_staging(&mut self, request: &CommitRequest<'_>) -> Result<(), ErrorCode> {
        let membership = &mut self.group.membership;
        match membership.admit_commit(self.now, request, false) {
            // Unlike a plain commit, one may come while the member waits for its assignment.
            Ok(()) | Err(ErrorCode::RebalanceInProgress) => Ok(()),
            Err(ErrorCode::IllegalGeneration | ErrorCode::StaleMemberEpoch) => {
                let is_excused = self.dossier.helm.is_lenient(self.now.steady_ms) && {
                    let owners = membership.owners(None);
                    let mut held = request.offsets.iter().filter_map(|it| owners.get(&(it.0.clone(), it.1)));
                    held.all(|owner| *owner.member == *request.identity.member_id)
                };
                if is_excused { Ok(()) } else { Err(ErrorCode::IllegalGeneration) }
            }
            Err(code) => Err(code),
        }
    }

    /// Sets aside a commit from before a replay. None is held, for that would part it from its transaction.
    fn screen_staged(&mut self, part: &Part, new: &Committed, member: Option<(&str, i32)>) -> bool {
        let helm = &mut self.dossier.helm;
        let (Some(guard), Some(probation)) = (helm.steering.guards.get(part), helm.probations.get_mut(part))
        else {
            return true;
        };
        let is_informed = |(member, generation): (&str, i32)| {
            generation >= guard.generation && helm.informed.get(part).is_some_and(|ids| ids.contains(member))
        };
        let is_behind_a_move_forward = guard.may_lead_forward() && Some(new.offset) < guard.to;
        let is_fresh = member.is_none_or(is_informed)
            && match probation {
                Probation::Unread { .. } => false,
                Probation::Holding(_) => !is_behind_a_move_forward,
                Probation::Over { .. } => true,
            };
        if !is_fresh {
            self.show_set_aside(part, new.offset);
        } else if let Probation::Holding(_) = probation {
            *probation = Probation::Over { since_ms: self.now.steady_ms };
        }
        is_fresh
    }

    /// The commits are in the log already, so only what follows from them is written.
    pub fn end_transaction(&mut self, producer: ProducerId, outcome: Outcome, reader: Option<Client>) {
        if outcome == Outcome::Commit {
            let mut has_moved = false;
            for (part, committed) in self.group.offsets.staged_by(producer) {
                self.note_progress(&part, committed.offset, reader, &mut has_moved);
            }
        }
        self.group.offsets.end_transaction(producer, outcome);
        self.stop_where_asked(false);
    }
}
