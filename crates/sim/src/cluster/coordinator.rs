//! The real group coordinator, on whichever node leads the offsets topic.

use std::collections::BTreeMap;

use tidelog_cluster::OFFSETS_TOPIC;
use tidelog_coordinator::{Effects, GroupState, JoinAnswer, Limits, Now, Shard};
use tidelog_wire::{ErrorCode, LeaderEpoch};

use super::World;
use super::hosting::{Reply, Waiter};
use super::members::GROUP;
use super::node::Place;
use crate::records;
use crate::run::note;

const LIMITS: Limits = Limits {
    min_session_timeout_ms: 1,
    max_session_timeout_ms: i32::MAX,
    initial_rebalance_delay_ms: 20,
    max_members: 100,
    offsets_retention_ms: i64::MAX,
    audits: true,
    history_retention_ms: i64::MAX,
    replay_hold_bytes: 0,
    consumer: tidelog_coordinator::ConsumerLimits::DEFAULT,
};

pub struct Coordinator {
    place: Place,
    epoch: LeaderEpoch,
    shard: Shard,
}

#[derive(Debug)]
pub enum Answer {
    Joined(JoinAnswer),
    Synced(Result<(), ErrorCode>),
    /// With the commit's serial number.
    Committed(Result<u32, ErrorCode>),
}

impl World {
    pub(super) fn offsets_topic(&self) -> usize {
        self.topics.iter().position(|topic| topic.name == OFFSETS_TOPIC).expect("members need it")
    }

    fn now_on(&self, node: usize) -> Now {
        Now { steady_ms: self.now_ms, wall_ms: self.wall_ms(node) }
    }

    pub(super) fn load(&self, place: Place) -> Option<Shard> {
        let (log, now) = (self.hosted(place)?.replica.log(), self.now_on(place.run.node));
        let mut shard = Shard::new(LIMITS);
        let apply =
            |batch: tidelog_wire::batch::Batch<'_>| shard.load(now, batch.bytes()).expect("it wrote this");
        records::read(log, log.start(), log.end(), 1 << 20, apply).expect("the log can be read");
        shard.finish_loading(now);
        Some(shard)
    }

    /// Runs a step on the node's shard, appends its records, and holds its answers back until those are committed.
    /// A ticket is the number of the member that waits for it.
    pub(super) fn coordinate(
        &mut self,
        node: usize,
        step: impl FnOnce(&mut Shard, Now, &mut Effects) -> Option<(usize, Answer)>,
    ) -> Option<()> {
        let hosted = self.hosted_on(node, self.offsets_topic()).filter(|_| !self.is_paused(node))?;
        hosted.replica.check_writable(true).ok()?;
        let (place, epoch, now) = (hosted.place, hosted.replica.epoch(), self.now_on(node));
        let current = self
            .process_mut(place.run)?
            .coordinator
            .take()
            .filter(|it| (it.place, it.epoch) == (place, epoch));
        let mut shard = match current {
            Some(current) => current.shard,
            None => {
                note!(self, "n{node} loads the groups in epoch {epoch}");
                self.load(place).inspect(|shard| self.check_commits(shard, epoch))?
            }
        };

        let mut effects = Effects::default();
        shard.tick(now, &mut effects);
        let own_answer = step(&mut shard, now, &mut effects);
        let batches = effects.take_batches(now.wall_ms);
        if !batches.is_empty() {
            for batch in batches {
                self.append_batch(place, &batch).ok()?;
            }
            if self.chance(20) {
                check_reloaded(&shard, &self.load(place)?);
            }
        }
        self.process_mut(place.run)?.coordinator = Some(Coordinator { place, epoch, shard });

        let end = self.hosted(place)?.replica.log().end();
        let joins = effects.joins.into_iter().map(|(ticket, it)| (ticket.0 as usize, Answer::Joined(it)));
        let syncs =
            effects.syncs.into_iter().map(|(ticket, it)| (ticket.0 as usize, Answer::Synced(it.map(drop))));
        for (member, answer) in joins.chain(syncs).chain(own_answer) {
            self.await_commit(place, Waiter { epoch, end, reply: Reply::Member(member, answer) });
        }
        Some(())
    }
}

fn check_reloaded(live: &Shard, reloaded: &Shard) {
    let commits = |shard: &Shard| {
        let by_topic = shard.offsets(GROUP).into_iter().flat_map(|offsets| offsets.by_topic());
        by_topic.map(|(topic, partitions)| (topic.clone(), partitions.clone())).collect::<BTreeMap<_, _>>()
    };
    assert_eq!(commits(live), commits(reloaded), "a reloaded coordinator has other commits");
    // A rebalance that is under way is in memory only.
    if let Some(stable) = live.describe(GROUP).filter(|group| group.state == GroupState::Stable) {
        assert_eq!(Some(stable), reloaded.describe(GROUP), "a reloaded coordinator has another group");
    }
}
