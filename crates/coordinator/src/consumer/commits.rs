//! Which members may commit and read offsets.

use tidelog_wire::ErrorCode;

use super::ConsumerGroup;
use super::member::Member;
use crate::{CommitRequest, Committed};

impl Member {
    fn outdated(&self) -> ErrorCode {
        if self.profile.guest.is_some() { ErrorCode::IllegalGeneration } else { ErrorCode::StaleMemberEpoch }
    }
}

impl ConsumerGroup {
    pub fn has_epochs(&self, member: &str) -> bool {
        self.members.get(member).is_some_and(|member| member.profile.guest.is_none())
    }

    /// An earlier epoch is good for the partitions that the member has had ever since (KIP-1251).
    pub fn admit_commit(&self, request: &CommitRequest<'_>, is_lenient: bool) -> Result<(), ErrorCode> {
        let member = self.members.get(request.identity.member_id).ok_or(ErrorCode::UnknownMemberId)?;
        let (standing, epoch) = (&member.standing, request.generation);
        let has_kept = |(topic, index, _): &(std::sync::Arc<str>, i32, Committed)| {
            let since = self.topics.partition((topic, *index)).and_then(|it| standing.since(&it));
            since.is_some_and(|since| since <= epoch)
        };
        let is_good =
            epoch == standing.epoch || epoch < standing.epoch && request.offsets.iter().all(has_kept);
        if is_good || is_lenient { Ok(()) } else { Err(member.outdated()) }
    }

    pub fn admit_reader(&self, member: &str, epoch: i32) -> Result<(), ErrorCode> {
        let member = self.members.get(member).ok_or(ErrorCode::UnknownMemberId)?;
        if epoch == member.standing.epoch { Ok(()) } else { Err(member.outdated()) }
    }
}
