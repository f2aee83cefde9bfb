//! A member asks where to start. With no commit to go by, this is where a skip begins, or is prevented.

use std::collections::BTreeMap;
use std::ops::Range;

use tidelog_wire::Offset;
use tidelog_wire::extension::skips::Cause;

use super::Case;
use crate::dossier::watch::{Debut, Doubt, Mark, Start};
use crate::membership::Owner;
use crate::{Part, Policy, StartPosition, Surroundings};

/// What can be read of each partition whose leader answered.
pub type Bounds = BTreeMap<Part, Range<Offset>>;

#[derive(Debug, PartialEq)]
pub enum Starting {
    /// What to answer for partitions that have no commit.
    Pinned(BTreeMap<Part, Offset>),
    /// Ask again with the bounds of these. Given twice, a pin cannot be set until a leader is back.
    NeedsBounds(Vec<Part>),
}

impl Case<'_> {
    /// An OffsetFetch that names its partitions. Monitors send those all day, so only a member's counts.
    pub fn start(
        &mut self,
        client_id: &str,
        wanted: impl Iterator<Item = Part>,
        bounds: Option<&Bounds>,
        around: &dyn Surroundings,
    ) -> Starting {
        let owners = self.group.membership.owners(Some(client_id));
        let mut owned: BTreeMap<_, _> = wanted.filter_map(|part| owners.get_key_value(&part)).collect();
        for part in owned.keys() {
            let handed_out =
                self.committed(part).map(|commit| ((*part).clone(), (commit, self.now.steady_ms)));
            self.dossier.watches.handed_out.extend(handed_out);
        }
        let (helm, marks) = (&self.dossier.helm, &self.dossier.marks);
        owned.retain(|part, _| {
            self.committed(part).is_none() || marks.contains_key(*part) || helm.probations.contains_key(*part)
        });
        if owned.is_empty() {
            return Starting::Pinned(BTreeMap::new());
        }
        let policy = around.policy(self.id());
        let needs_bounds = |part: &Part, owner: &Owner| match (self.committed(part), marks.get(part), bounds)
        {
            (Some(_), ..) => false,
            (None, mark, None) => {
                mark.is_none_or(|mark| pin(mark, policy).is_some() || !is_known(mark, owner))
            }
            (None, mark, Some(bounds)) => {
                let is_needed = match policy.start {
                    StartPosition::Client => false,
                    StartPosition::FirstAssignment => mark.is_none(),
                    StartPosition::Earliest => true,
                };
                is_needed && !bounds.contains_key(part) && around.topic(&part.0).is_some()
            }
        };
        let missing = owned.iter().filter(|(part, owner)| needs_bounds(part, owner));
        let missing: Vec<_> = missing.map(|(part, _)| (*part).clone()).collect();
        if !missing.is_empty() {
            return Starting::NeedsBounds(missing);
        }

        let mut pins = BTreeMap::new();
        for (part, owner) in owned {
            self.note_offset_read(part, owner);
            let log = bounds.and_then(|bounds| bounds.get(part));
            if self.committed(part).is_none()
                && let Some(topic) =
                    around.topic(&part.0).filter(|topic| (0..topic.partitions).contains(&part.1))
            {
                self.meet_topic(&part.0, topic);
                pins.extend(self.begin(part, owner, log, policy).map(|pin| (part.clone(), pin)));
            }
            if let Some(mut mark) = self.dossier.marks.get(part).cloned() {
                // The member is about to find its commit out of range.
                let overtaken = mark.overtaken.as_mut().filter(|it| it.at_ms + 1000 < self.now.wall_ms);
                overtaken.into_iter().for_each(|overtaken| overtaken.at_ms = self.now.wall_ms);
                self.set_mark(part, Some(mark));
                self.watch(part).add_reader(owner.client);
                self.look_soon(part);
            }
        }
        Starting::Pinned(pins)
    }

    /// Gives the pin, if there is one.
    fn begin(
        &mut self,
        part: &Part,
        owner: &Owner,
        log: Option<&Range<Offset>>,
        policy: Policy,
    ) -> Option<Offset> {
        let known = self.dossier.marks.get(part).cloned();
        let is_new = known.is_none();
        let mut mark = known.unwrap_or_else(|| {
            let (from, cause) = match policy.start {
                _ if part.1 >= self.dossier.topics[&part.0].partitions => {
                    (Some(Offset(0)), Cause::AddedPartition)
                }
                StartPosition::Earliest => (log.map(|log| log.start), Cause::NoCommit),
                _ => (log.map(|log| log.end), Cause::NoCommit),
            };
            Mark::new(self.now.wall_ms, from, cause)
        });
        let pinned = pin(&mark, policy).map(|pin| log.map_or(pin, |log| pin.clamp(log.start, log.end)));
        if is_known(&mark, owner) {
            return pinned;
        }
        let is_first = is_new && pinned.is_none() && mark.cause == Cause::NoCommit;
        let doubt = match &mark.start {
            _ if pinned.is_some() => Doubt::None,
            _ if is_first => Doubt::First { end: mark.from },
            before => Doubt::Again {
                same_member: before.as_ref().is_some_and(|before| before.member == owner.member),
                earlier: before.as_ref().map(|before| before.client),
            },
        };
        let (member, generation) = (owner.member.clone(), owner.generation);
        mark.start = Some(Start {
            member,
            generation,
            client: owner.client,
            at_ms: self.now.wall_ms,
            is_first,
            doubt,
        });
        if is_new {
            self.before_moving(false);
            self.dossier.watches.by_part.remove(part);
        }
        if is_first {
            let debut =
                Debut { client: owner.client, at_ms: self.now.wall_ms, log: log.cloned(), moved: None };
            self.set_debut(part, Some(debut));
        }
        self.set_mark(part, Some(mark));
        self.dossier.watches.outdate(part);
        pinned
    }
}

fn is_known(mark: &Mark, owner: &Owner) -> bool {
    mark.start
        .as_ref()
        .is_some_and(|start| start.member == owner.member && start.generation == owner.generation)
}

fn pin(mark: &Mark, policy: Policy) -> Option<Offset> {
    match policy.start {
        StartPosition::Earliest => Some(Offset(0)),
        StartPosition::FirstAssignment => mark.from,
        StartPosition::Client => {
            mark.from.filter(|_| mark.cause == Cause::AddedPartition && policy.reads_added)
        }
    }
}
