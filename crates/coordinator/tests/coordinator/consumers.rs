//! Groups of the consumer protocol: time, limits, failover and replays. Their replies are compared with Kafka's.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use tidelog_coordinator::*;
use tidelog_wire::extension::history::EventKind;
use tidelog_wire::{ErrorCode, PartitionId, TopicId};
use uuid::Uuid;

use crate::scene::{App, Scene};
use crate::world::*;

/// Names and partition counts. A topic's id comes from its place, and the first has the usual one.
#[derive(Clone)]
struct Topics(Vec<(&'static str, i32)>);

impl Surroundings for Topics {
    fn topic(&self, name: &str) -> Option<KnownTopic> {
        let place = self.0.iter().position(|(known, count)| *known == name && *count > 0)?;
        Some(KnownTopic { id: TopicId(Uuid::from_u128(7 + place as u128)), partitions: self.0[place].1 })
    }

    fn topic_names(&self) -> Vec<Arc<str>> {
        self.0.iter().filter(|(_, count)| *count > 0).map(|(name, _)| (*name).into()).collect()
    }

    fn topics_version(&self) -> u64 {
        self.0.iter().fold(0, |version, (_, count)| version * 100 + *count as u64)
    }

    fn policy(&self, group: &str) -> Policy {
        Without("").policy(group)
    }

    fn pace(&self, _: &str) -> Pace {
        Pace { session_ms: SESSION_MS, ..Pace::DEFAULT }
    }
}

fn orders(partitions: i32) -> Topics {
    Topics(vec![(TOPIC, partitions)])
}

/// It does at once what it is told.
#[derive(Clone, Default)]
struct Consumer {
    id: String,
    instance: Option<String>,
    pattern: Option<String>,
    epoch: i32,
    owned: BTreeSet<PartitionId>,
}

impl Consumer {
    fn named(id: impl ToString) -> Self {
        Self { id: id.to_string(), ..Self::default() }
    }

    fn matching(id: impl ToString, pattern: &str) -> Self {
        Self { pattern: Some(pattern.into()), ..Self::named(id) }
    }

    /// Gives the interval.
    fn beat(&mut self, world: &mut World, topics: &Topics) -> Result<u64, ErrorCode> {
        let request = HeartbeatRequest {
            identity: Identity { member_id: &self.id, instance_id: self.instance.as_deref() },
            epoch: self.epoch,
            client_id: "app",
            client_host: "/host",
            rebalance_timeout_ms: Some(REBALANCE_MS as i32),
            topics: Some(self.pattern.is_none().then_some(TOPIC).into_iter().collect()),
            pattern: Some(self.pattern.as_deref().unwrap_or_default()),
            owned: Some(self.owned.clone()),
            ..HeartbeatRequest::default()
        };
        let heard = world
            .step(|shard, now, effects| shard.consumer_heartbeat(now, (GROUP, &request), topics, effects));
        let heard = heard.map_err(|refusal| refusal.code)?;
        (self.epoch, self.owned) = (heard.epoch.max(0), heard.assignment.into_iter().flatten().collect());
        Ok(heard.interval_ms)
    }

    fn leave(&mut self, world: &mut World, epoch: i32) -> Result<u64, ErrorCode> {
        self.epoch = epoch;
        self.beat(world, &orders(1))
    }
}

#[test]
fn members_ask_often_after_a_change_and_seldom_at_rest() {
    let (mut world, topics) = (World::new(LIMITS), orders(2));
    let [mut first, mut second] = ["first", "second"].map(Consumer::named);
    let mut intervals = Vec::new();
    while intervals.last() != Some(&5000) {
        intervals.push(first.beat(&mut world, &topics).unwrap());
        world.pass(intervals[intervals.len() - 1]);
    }
    assert!(intervals[0] == 50 && intervals.is_sorted() && intervals.len() < 20, "{intervals:?}");

    // It waits for a partition, so it goes on asking.
    second.beat(&mut world, &topics).unwrap();
    world.pass(4000);
    assert_eq!((second.beat(&mut world, &topics), second.owned.len()), (Ok(250), 0));
}

#[test]
fn a_member_is_dropped_for_silence_or_for_keeping_a_partition() {
    let (mut world, topics) = (World::new(LIMITS), orders(2));
    let [mut first, mut second] = ["first", "second"].map(Consumer::named);
    first.beat(&mut world, &topics).unwrap();
    second.beat(&mut world, &topics).unwrap();
    for _ in 0..4 {
        first.clone().beat(&mut world, &topics).unwrap();
        world.pass(REBALANCE_MS / 4);
    }
    assert_eq!(first.beat(&mut world, &topics), Err(ErrorCode::UnknownMemberId));
    second.beat(&mut world, &topics).unwrap();
    assert_eq!(second.owned.len(), 2);

    world.restart();
    world.step(|shard, now, effects| shard.follow_topics(now, &topics, effects));
    world.pass(SESSION_MS - 1);
    assert_eq!(world.state(), Some(GroupState::Stable));
    world.pass(1);
    assert_eq!(world.state(), Some(GroupState::Empty));
}

#[test]
fn a_pattern_follows_topics_as_they_come_and_go() {
    let (mut world, mut topics) = (World::new(LIMITS), Topics(vec![("in-a", 1), ("in-b", 0), ("out", 4)]));
    let mut member = Consumer::matching("member", "in-.*");
    for (place, partitions, expected) in [(0, 1, 1), (1, 2, 3), (1, 3, 4), (0, 0, 3)] {
        topics.0[place].1 = partitions;
        member.beat(&mut world, &topics).unwrap();
        assert_eq!(member.owned.len(), expected);
    }
    let mut join =
        |number: usize| Consumer::matching(number, &format!("x{number}")).beat(&mut world, &topics);
    assert_eq!((1..40).find(|number| join(*number) == Err(ErrorCode::InvalidRegularExpression)), Some(32));
}

#[test]
fn a_full_shard_takes_nobody_in_until_members_leave() {
    let consumer = ConsumerLimits { max_bytes: 8000, ..ConsumerLimits::DEFAULT };
    let (mut world, topics) = (World::new(Limits { consumer, ..LIMITS }), orders(2));
    let mut members: Vec<_> = (0..50).map(Consumer::named).collect();
    members.retain_mut(|member| member.beat(&mut world, &topics).is_ok());
    assert!((2..20).contains(&members.len()));
    assert_eq!(Consumer::named("late").beat(&mut world, &topics), Err(ErrorCode::GroupMaxSizeReached));
    assert!(members[0].beat(&mut world, &topics).is_ok());
    members[1].leave(&mut world, -1).unwrap();
    assert!(Consumer::named("late").beat(&mut world, &topics).is_ok());
}

#[test]
fn commits_expire_counting_from_when_the_group_emptied() {
    let (mut world, topics) = (World::new(LIMITS), orders(1));
    world.commit(&Member::dynamic(), TOPIC, 5).unwrap();
    let mut member = Consumer::named("member");
    for _ in 0..2 * RETENTION_MS / 5000 {
        member.beat(&mut world, &topics).unwrap();
        world.expire();
        world.pass(5000);
    }
    member.leave(&mut world, -1).unwrap();
    world.pass(RETENTION_MS - 1);
    world.restart();
    world.expire();
    assert!(world.shard.offsets(GROUP).unwrap().get(TOPIC, 0).is_some());
    world.pass(1);
    world.expire();
    assert_eq!((world.state(), world.load(&world.log).describe(GROUP)), (None, None));
}

#[test]
fn a_replay_is_written_once_the_member_has_used_the_epoch_without_the_partition() {
    let (mut scene, topics, mut member) = (Scene::new(0..100), orders(1), Consumer::named("member"));
    member.beat(&mut scene.world, &topics).unwrap();
    scene.replay(10).unwrap();
    for _told_then_lets_go in 0..2 {
        member.beat(&mut scene.world, &topics).unwrap();
        assert_eq!((member.owned.len(), scene.committed()), (0, None));
    }
    // A new coordinator cannot know what the member has heard, and starts over.
    scene.world.restart();
    scene.world.pass(1);
    member.beat(&mut scene.world, &topics).unwrap();
    assert_eq!(scene.committed(), None);
    member.beat(&mut scene.world, &topics).unwrap();
    assert_eq!((member.owned.len(), scene.committed()), (0, Some(10)));
    member.beat(&mut scene.world, &topics).unwrap();
    assert_eq!((member.owned.len(), scene.events()), (1, vec![EventKind::Replay]));
}

#[test]
fn a_classic_member_that_lags_is_not_refused_when_the_group_turns_classic_again() {
    let (mut scene, topics, mut old) = (Scene::new(0..100), orders(1), App::named("old"));
    assert!(scene.rebalance(&mut old));
    let mut new = Consumer::named("new");
    new.beat(&mut scene.world, &topics).unwrap();
    new.leave(&mut scene.world, -1).unwrap();
    assert_eq!(scene.world.shard.group_type(GROUP), Some(GroupType::Consumer));
    scene.commit(&old, 5);
    assert_eq!(scene.world.heartbeat(&old.member), Err(ErrorCode::RebalanceInProgress));
    assert!(scene.rebalance(&mut old));
    assert_eq!(scene.world.shard.group_type(GROUP), Some(GroupType::Classic));
    assert_eq!(scene.world.heartbeat(&old.member), Err(ErrorCode::RebalanceInProgress));
    // The next coordinator must ask for that rebalance too, or nobody would get what the last to leave had.
    scene.world.restart();
    assert_eq!(scene.world.heartbeat(&old.member), Err(ErrorCode::RebalanceInProgress));
    assert!(scene.rebalance(&mut old));
    scene.world.restart();
    assert_eq!((scene.world.state(), scene.committed()), (Some(GroupState::Stable), Some(5)));
}

#[test]
fn no_partition_has_two_owners_and_a_reloaded_group_equals_the_live_one() {
    for seed in 0..40 {
        let (mut random, mut world) = (Rng::with_seed(seed), World::new(LIMITS));
        let mut topics = Topics(vec![(TOPIC, 3), ("other", 2)]);
        let mut members: Vec<_> = (0..4).map(Consumer::named).collect();
        members[0].instance = Some("static".into());
        for step in 0..120 {
            let member = &mut members[random.usize(..4)];
            let mut answer = Ok(0);
            match random.u8(..20) {
                0 => answer = member.leave(&mut world, if member.instance.is_some() { -2 } else { -1 }),
                1 if member.epoch == 0 => member.id = format!("again-{step}"),
                2 => member.pattern = random.bool().then(|| "o.*".into()),
                3 => topics.0[random.usize(..2)].1 += 1,
                // The answer is lost.
                4..7 => answer = member.clone().beat(&mut world, &topics),
                _ => answer = member.beat(&mut world, &topics),
            }
            if let Err(code) = answer {
                assert_ne!(code, ErrorCode::FencedMemberEpoch, "seed {seed}");
                (member.epoch, member.owned) = (0, BTreeSet::new());
            }
            world.pass(random.u64(..300));
            let ids = world.member_ids();
            let owned: Vec<_> =
                members.iter().filter(|it| ids.contains(&it.id)).flat_map(|it| &it.owned).collect();
            assert_eq!(BTreeSet::from_iter(&owned).len(), owned.len(), "seed {seed}");
            if step % 10 == 0 {
                for loaded in [world.load(&world.log), world.load(&crate::random::compacted(&world.log))] {
                    assert_eq!(
                        loaded.describe_consumers(GROUP),
                        world.shard.describe_consumers(GROUP),
                        "seed {seed}"
                    );
                }
            }
        }
        world.pass(SESSION_MS);
        world.expire();
        assert_eq!((world.state(), world.shard.next_deadline_ms()), (None, None), "seed {seed}");
        assert_eq!(crate::random::compacted(&world.log), Vec::<Vec<_>>::new(), "seed {seed}");
    }
}
