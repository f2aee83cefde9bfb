//! ConsumerGroupHeartbeat: joining, staying and leaving are all one request.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidelog_wire::extension::steering::Stage;
use tidelog_wire::{ErrorCode, PartitionId, Refusal};

use super::member::{AWAY, Profile, Progress, Standing, Subscription};
use super::{Admission, Assignor, Change, ConsumerGroup, ConsumerLimits, topics};
use crate::Identity;
use crate::membership::Step;

const JOINING: i32 = 0;
const LEAVING: i32 = -1;
/// The shortest interval. A larger group gets a millisecond for each member.
const QUICKEST_MS: u64 = 50;
/// The longest interval for a member that waits for others.
const WAITING_MS: u64 = 250;
/// A member may grow to this size even on a shard that is full.
const ORDINARY_BYTES: usize = 4096;

/// What is `None` has not changed since the last heartbeat.
#[derive(Clone, Debug, Default)]
pub struct HeartbeatRequest<'a> {
    pub identity: Identity<'a>,
    /// 0 to join, -1 to leave, and -2 for a static member that will be back.
    pub epoch: i32,
    pub client_id: &'a str,
    pub client_host: &'a str,
    pub rack: Option<&'a str>,
    pub rebalance_timeout_ms: Option<i32>,
    pub topics: Option<Vec<&'a str>>,
    /// Empty for none.
    pub pattern: Option<&'a str>,
    pub assignor: Option<&'a str>,
    pub owned: Option<BTreeSet<PartitionId>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Heard {
    pub epoch: i32,
    pub interval_ms: u64,
    /// In order. `None` if the member knows it.
    pub assignment: Option<Vec<PartitionId>>,
}

impl HeartbeatRequest<'_> {
    pub(crate) fn joins(&self) -> bool {
        self.epoch == JOINING
    }

    pub(crate) fn leaves(&self) -> bool {
        self.epoch < JOINING
    }

    fn subscribes(&self) -> bool {
        self.topics.is_some() || self.pattern.is_some()
    }

    /// A client says everything again after an error, since it may have missed an answer.
    fn is_full(&self) -> bool {
        self.rebalance_timeout_ms.is_some() && self.subscribes() && self.owned.is_some()
    }

    pub(crate) fn check(&self, limits: &ConsumerLimits) -> Result<(), Refusal> {
        let is_blank = |text: &str| text.trim().is_empty();
        let faults = [
            (is_blank(self.identity.member_id), "The member id is empty."),
            (self.identity.instance_id.is_some_and(is_blank), "The instance id is empty."),
            (self.rack.is_some_and(is_blank), "The rack is empty."),
            (self.epoch < AWAY, "The member epoch is below -2."),
            (self.epoch == AWAY && self.identity.instance_id.is_none(), "Epoch -2 needs an instance id."),
            (self.joins() && self.rebalance_timeout_ms.is_none(), "To join, give a rebalance timeout."),
            (self.joins() && !self.subscribes(), "To join, give topics or a regular expression."),
            (
                self.joins() && self.owned.as_ref().is_none_or(|owned| !owned.is_empty()),
                "To join, give an empty list of partitions.",
            ),
        ];
        if let Some((_, cause)) = faults.into_iter().find(|(holds, _)| *holds) {
            return Err(Refusal::new(ErrorCode::InvalidRequest, cause));
        }
        let offered = || limits.assignors.into_iter().flatten().map(Assignor::name);
        match self.assignor.filter(|wanted| offered().all(|name| name != *wanted)) {
            Some(wanted) => {
                let offered = offered().collect::<Vec<_>>().join(", ");
                let cause = format!("The assignors are {offered}. There is none called '{wanted}'.");
                Err(Refusal::new(ErrorCode::UnsupportedAssignor, cause))
            }
            None => Ok(()),
        }
    }

    /// Before a group is made or changes its protocol for the sender.
    pub(crate) fn check_pattern(&self) -> Result<(), Refusal> {
        self.pattern.map_or(Ok(()), |pattern| topics::compile(pattern).map(drop))
    }

    fn update(&self, before: Profile) -> Profile {
        let known = &before.subscription;
        let names = self.topics.as_ref().map(|names| names.iter().copied().collect::<BTreeSet<_>>());
        let names = names.filter(|names| !names.iter().copied().eq(known.names.iter().map(|it| &**it)));
        let pattern = self.pattern.map_or(known.pattern.as_deref(), |it| (!it.is_empty()).then_some(it));
        let subscription = match names.is_none() && pattern == known.pattern.as_deref() {
            true => known.clone(),
            false => Arc::new(Subscription {
                names: names
                    .map_or_else(|| known.names.clone(), |it| it.into_iter().map(Arc::from).collect()),
                pattern: pattern.map(Arc::from),
            }),
        };
        Profile {
            instance_id: self.identity.instance_id.map(str::to_owned).or(before.instance_id),
            rack: self.rack.map(str::to_owned).or(before.rack),
            client_id: self.client_id.to_owned(),
            client_host: self.client_host.to_owned(),
            subscription,
            rebalance_timeout_ms: self.rebalance_timeout_ms.unwrap_or(before.rebalance_timeout_ms),
            assignor: self.assignor.and_then(Assignor::named).or(before.assignor),
            guest: None,
        }
    }
}

impl ConsumerGroup {
    pub fn consumer_heartbeat(
        &mut self,
        step: &mut Step<'_>,
        request: &HeartbeatRequest<'_>,
        admission: Admission<'_>,
    ) -> Result<Heard, Refusal> {
        if request.leaves() {
            return self.depart(step, request);
        }
        let former =
            if request.joins() { self.former_self(request.identity)? } else { Some(self.current(request)?) };
        let before = former.as_ref().map(|former| self.members[former].profile.clone());
        let id: Arc<str> = request.identity.member_id.into();
        self.enrol(step, &id, former.as_ref(), request.update(before.unwrap_or_default()), admission)?;

        let member = self.member_mut(&id);
        member.heard_ms = step.now.steady_ms;
        if request.epoch == member.standing.epoch {
            member.heeded_revision = member.sent_revision;
        }
        let has_news = self.reconcile(step, &id, request.owned.as_ref(), Some(request.epoch));
        let member = &self.members[&id];
        let tells = has_news || request.is_full() || member.claims_withheld;
        Ok(Heard {
            epoch: member.standing.epoch,
            interval_ms: self.interval_ms(step, &member.standing),
            assignment: tells.then(|| member.standing.assigned.keys().copied().collect()),
        })
    }

    /// The member whose place a joining one takes. That may be itself, if it was fenced or missed the answer.
    fn former_self(&self, identity: Identity<'_>) -> Result<Option<Arc<str>>, Refusal> {
        let Some(holder) = identity.instance_id.and_then(|instance| self.ids_by_instance.get(instance))
        else {
            return Ok(self.members.get_key_value(identity.member_id).map(|(id, _)| id.clone()));
        };
        let member = &self.members[holder];
        if member.is_away() || member.profile.guest.is_some() || **holder == *identity.member_id {
            return Ok(Some(holder.clone()));
        }
        let cause = format!("The instance id is still in use by member '{holder}'.");
        Err(Refusal::new(ErrorCode::UnreleasedInstanceId, cause))
    }

    fn known(&self, identity: Identity<'_>) -> Result<Arc<str>, Refusal> {
        self.identify(identity).map_err(|code| match code {
            ErrorCode::FencedInstanceId => Refusal::new(code, "Another member has taken the instance id."),
            _ => Refusal::new(code, "The group has no such member."),
        })
    }

    /// The epoch before is good too, from a member that has nothing which it should not.
    fn current(&self, request: &HeartbeatRequest<'_>) -> Result<Arc<str>, Refusal> {
        let id = self.known(request.identity)?;
        let standing = &self.members[&id].standing;
        let is_harmless = |owned: &BTreeSet<_>| owned.iter().all(|it| standing.since(it).is_some());
        let missed_answer = request.epoch == standing.previous_epoch && standing.epoch != AWAY;
        if request.epoch == standing.epoch || missed_answer && request.owned.as_ref().is_some_and(is_harmless)
        {
            return Ok(id);
        }
        let (given, own) = (request.epoch, standing.epoch);
        let cause =
            format!("The member's epoch is {own}, not {given}. It must drop its partitions and join again.");
        Err(Refusal::new(ErrorCode::FencedMemberEpoch, cause))
    }

    fn depart(&mut self, step: &mut Step<'_>, request: &HeartbeatRequest<'_>) -> Result<Heard, Refusal> {
        let id = self.known(request.identity)?;
        if request.epoch == LEAVING {
            self.remove(step, [id].into());
        } else {
            let Standing { epoch: previous_epoch, progress, assigned, .. } =
                self.members[&id].standing.clone();
            let progress = if progress == Progress::Unrevoked { Progress::Stable } else { progress };
            let away = Standing { epoch: AWAY, previous_epoch, progress, assigned, ..Standing::default() };
            self.write(step, Change::Standing(id, Some(away)));
        }
        Ok(Heard { epoch: request.epoch, interval_ms: 0, assignment: None })
    }

    /// Stores what a member of either protocol says of itself, and brings the targets up to date.
    pub(super) fn enrol(
        &mut self,
        step: &mut Step<'_>,
        id: &Arc<str>,
        former: Option<&Arc<str>>,
        profile: Profile,
        admission: Admission<'_>,
    ) -> Result<(), Refusal> {
        let before = former.map(|former| &self.members[former].profile);
        let max_members = step.limits.consumer.max_members;
        if before.is_none() && self.members.len() >= max_members {
            let cause = format!(
                "The group has {max_members} members, which is all that group.consumer.max.size allows."
            );
            return Err(Refusal::new(ErrorCode::GroupMaxSizeReached, cause));
        } else if former != Some(id) && self.members.contains_key(id) {
            return Err(Refusal::new(ErrorCode::InvalidRequest, "Another member has this member id."));
        }
        let resubscribes = before.is_none_or(|before| before.subscription != profile.subscription);
        let changes_assignor = before.is_some_and(|before| before.assignor != profile.assignor);
        let is_new = former != Some(id) || before != Some(&profile);
        let grows = |before: &Profile| {
            profile.size_bytes() + id.len() > ORDINARY_BYTES.max(before.size_bytes() + id.len())
        };
        if resubscribes || is_new && before.is_some_and(grows) {
            admission.check_room()?;
            self.topics.admit(&profile.subscription)?;
        }

        self.pace = Some(admission.around.pace(&self.id));
        if is_new {
            self.write(step, Change::Profile(id.clone(), Some(profile)));
        }
        if let Some(former) = former.filter(|former| *former != id) {
            let replaced = &self.members[former];
            let (target, standing) = (replaced.target.clone(), replaced.standing.clone());
            Change::member_tombstones(former).into_iter().for_each(|change| self.write(step, change));
            self.write(step, Change::Target(id.clone(), Some(target)));
            self.write(step, Change::Standing(id.clone(), Some(Standing { epoch: JOINING, ..standing })));
        }
        if self.follow_topics(step, admission.around) || resubscribes || changes_assignor {
            self.raise_epoch(step);
        }
        // Only newcomers wait for the next assignment: a member must not go on with a topic that it has dropped.
        let is_urgent = former.is_some() && resubscribes || self.members[id].profile.guest.is_some();
        if is_urgent || step.now.steady_ms >= self.next_assignment_ms {
            self.assign(step);
        }
        Ok(())
    }

    /// A member learns of a change only by asking, and changes come in bursts. So it asks often after one, and
    /// ever more seldom while nothing happens.
    fn interval_ms(&self, step: &Step<'_>, standing: &Standing) -> u64 {
        let calm_ms = self.stirred_ms.map_or(u64::MAX, |at_ms| step.now.steady_ms.saturating_sub(at_ms) / 2);
        let is_waiting =
            !standing.is_settled_at(self.epoch.number) || step.helm.steering.stage != Stage::Settled;
        let wanted_ms = if is_waiting { calm_ms.min(WAITING_MS) } else { calm_ms };
        wanted_ms.max(QUICKEST_MS).max(self.members.len() as u64).min(self.pace().heartbeat_ms)
    }
}
