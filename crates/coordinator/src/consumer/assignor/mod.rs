//! Sharing partitions out among members.

mod uniform;

use std::collections::BTreeMap;

use tidelog_wire::{PartitionId, TopicId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    /// Evens out the members' totals, and moves as little as it can.
    Uniform,
    /// Cuts each topic into ranges, so that a member has the same partitions of topics that are alike.
    Range,
}

#[derive(Debug, Default)]
pub(super) struct Problem<'a> {
    /// The different ones: topics, each with how many partitions it has.
    pub subscriptions: Vec<BTreeMap<TopicId, i32>>,
    /// In the order of their ids.
    pub members: Vec<Candidate<'a>>,
}

#[derive(Debug)]
pub(super) struct Candidate<'a> {
    /// Its place among the problem's.
    pub subscription: usize,
    pub instance_id: Option<&'a str>,
    /// Its last target.
    pub had: &'a [PartitionId],
}

impl Problem<'_> {
    /// Each topic's number of partitions, and the subscriptions that have it.
    fn topics(&self) -> BTreeMap<TopicId, (i32, Vec<usize>)> {
        let mut topics = BTreeMap::new();
        for (place, subscription) in self.subscriptions.iter().enumerate() {
            for (topic, count) in subscription {
                topics.entry(*topic).or_insert((*count, Vec::new())).1.push(place);
            }
        }
        topics
    }
}

impl Assignor {
    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range].into_iter().find(|assignor| assignor.name() == name)
    }

    /// Each member's partitions, in order.
    pub(super) fn assign(self, problem: &Problem<'_>) -> Vec<Vec<PartitionId>> {
        match self {
            Self::Uniform => uniform::assign(problem),
            Self::Range => ranges(problem),
        }
    }
}

/// Static members come first and by instance id, so that a restart does not shift the ranges.
fn ranges(problem: &Problem<'_>) -> Vec<Vec<PartitionId>> {
    let mut order: Vec<_> = problem.members.iter().enumerate().collect();
    order.sort_by_key(|(_, member)| (member.instance_id.is_none(), member.instance_id));
    let mut ranks = vec![Vec::new(); problem.subscriptions.len()];
    order.iter().enumerate().for_each(|(rank, (_, member))| ranks[member.subscription].push(rank));

    let mut targets = vec![Vec::new(); problem.members.len()];
    for (topic, (count, subscriptions)) in problem.topics() {
        let (count, sharers) =
            (count as usize, subscriptions.iter().map(|it| ranks[*it].len()).sum::<usize>());
        let mut first: Vec<_> = subscriptions.iter().flat_map(|it| ranks[*it].iter().take(count)).collect();
        first.sort_unstable();
        let mut partitions = (0..count as i32).map(|partition| PartitionId { topic, partition });
        for (place, rank) in first.into_iter().enumerate() {
            let share = count / sharers + usize::from(place < count % sharers);
            targets[order[*rank].0].extend(partitions.by_ref().take(share));
        }
    }
    targets
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use uuid::Uuid;

    use super::*;

    type Targets = Vec<Vec<PartitionId>>;

    fn topic(number: usize) -> TopicId {
        TopicId(Uuid::from_u128(number as u128))
    }

    /// Members take the subscriptions in turn. Checks that each partition goes to exactly one subscriber.
    fn solve(assignor: Assignor, subscriptions: &[BTreeMap<TopicId, i32>], had: &Targets) -> Targets {
        let subscriptions = subscriptions[..subscriptions.len().min(had.len())].to_vec();
        let members = had.iter().enumerate().map(|(place, had)| Candidate {
            subscription: place % subscriptions.len(),
            instance_id: None,
            had,
        });
        let problem = Problem { members: members.collect(), subscriptions };
        let targets = assignor.assign(&problem);
        for (member, target) in problem.members.iter().zip(&targets) {
            assert!(target.is_sorted());
            assert!(
                target.iter().all(|it| problem.subscriptions[member.subscription].contains_key(&it.topic))
            );
        }
        let mut given = targets.concat();
        given.sort_unstable();
        let all = problem.topics().into_iter().flat_map(|(topic, (count, _))| {
            (0..count).map(move |partition| PartitionId { topic, partition })
        });
        assert_eq!(given, all.collect::<Vec<_>>());
        targets
    }

    fn moved(before: &Targets, after: &Targets) -> usize {
        before.iter().zip(after).map(|(had, has)| had.iter().filter(|it| !has.contains(it)).count()).sum()
    }

    #[test]
    fn a_newcomer_gets_its_share_and_nothing_else_moves() {
        let subscriptions = [(0..20).map(|number| (topic(number), 25 + number as i32)).collect()];
        let mut targets = solve(Assignor::Uniform, &subscriptions, &vec![Vec::new()]);
        for _ in 0..60 {
            targets.push(Vec::new());
            let next = solve(Assignor::Uniform, &subscriptions, &targets);
            let loads = || next.iter().map(Vec::len);
            assert!(loads().max().unwrap() - loads().min().unwrap() <= 1);
            assert_eq!(moved(&targets, &next), 690 / next.len());
            targets = next;
        }
        targets.remove(7);
        assert_eq!(moved(&targets, &solve(Assignor::Uniform, &subscriptions, &targets)), 0);
    }

    #[test]
    fn with_any_subscriptions_no_move_would_even_things_out() {
        for seed in 0..300 {
            let (mut random, mut targets) = (Rng::with_seed(seed), Targets::new());
            for _ in 0..4 {
                let topics: Vec<_> = (0..6).map(|number| (topic(number), random.i32(1..20))).collect();
                let subscriptions: Vec<BTreeMap<_, _>> = (0..random.usize(1..5))
                    .map(|_| topics.iter().copied().filter(|_| random.bool()).collect())
                    .collect();
                targets.resize(random.usize(subscriptions.len()..12), Vec::new());
                solve(Assignor::Range, &subscriptions, &targets);
                targets = solve(Assignor::Uniform, &subscriptions, &targets);
                for (place, poor) in targets.iter().enumerate() {
                    let mut of_the_rich = targets.iter().filter(|rich| rich.len() > poor.len() + 1).flatten();
                    let wanted = &subscriptions[place % subscriptions.len()];
                    assert!(!of_the_rich.any(|it| wanted.contains_key(&it.topic)), "seed {seed}");
                }
                assert_eq!(solve(Assignor::Uniform, &subscriptions, &targets), targets, "seed {seed}");
            }
        }
    }

    #[test]
    fn hundreds_of_subscriptions_are_balanced_within_the_budget() {
        let mut random = Rng::with_seed(1);
        let mut subscriptions: Vec<BTreeMap<_, _>> =
            (0..500).map(|_| (0..20).map(|_| (topic(random.usize(..100)), 100)).collect()).collect();
        subscriptions[0] = (0..100).map(|number| (topic(number), 100)).collect();
        let mut had = solve(Assignor::Uniform, &subscriptions, &vec![Vec::new()]);
        had.resize(500, Vec::new());
        assert!(
            solve(Assignor::Uniform, &subscriptions, &had).iter().all(|it| (19..=21).contains(&it.len()))
        );
    }

    #[test]
    fn ranges_line_up_across_topics_and_go_by_instance_id() {
        let member = |instance_id| Candidate { subscription: 0, instance_id, had: &[] };
        let subscriptions = vec![[(topic(1), 4), (topic(2), 4)].into()];
        let problem =
            Problem { subscriptions, members: vec![member(None), member(Some("b")), member(Some("a"))] };
        let numbers = |target: Vec<PartitionId>| target.iter().map(|it| it.partition).collect::<Vec<_>>();
        let targets: Vec<_> = Assignor::Range.assign(&problem).into_iter().map(numbers).collect();
        assert_eq!(targets, [vec![3, 3], vec![2, 2], vec![0, 1, 0, 1]]);
    }
}
