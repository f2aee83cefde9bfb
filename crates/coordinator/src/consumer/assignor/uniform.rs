//! Members keep what they may. What is left goes to whoever has least, and then partitions move from those with
//! most, until no single move would even things out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashSet};
use std::ops::Bound::{Excluded, Unbounded};

use tidelog_wire::{PartitionId, TopicId};

use super::Problem;

/// Looks that find nothing to move. Past so many the result stands: whole, but maybe less even.
const MAX_VAIN_LOOKS: usize = 4_000_000;

/// How many partitions a member has, and its place.
type Load = (usize, usize);

#[derive(Default)]
struct Hand {
    by_topic: BTreeMap<TopicId, Vec<i32>>,
    count: usize,
    /// It gives from its topics in turn, so that each is spread.
    last_given: Option<TopicId>,
}

struct Table<'a> {
    problem: &'a Problem<'a>,
    hands: Vec<Hand>,
    /// The members with each subscription.
    alike: Vec<BTreeSet<Load>>,
    /// The first of each of those.
    poorest: BTreeSet<Load>,
    vain_looks: usize,
}

pub(super) fn assign(problem: &Problem<'_>) -> Vec<Vec<PartitionId>> {
    let (mut table, kept) = Table::as_it_was(problem);
    table.deal(&kept);
    while table.even_out() {}
    let target = |hand: Hand| {
        let topics = hand.by_topic.into_iter().flat_map(|(topic, mut numbers)| {
            numbers.sort_unstable();
            numbers.into_iter().map(move |partition| PartitionId { topic, partition })
        });
        topics.collect()
    };
    table.hands.into_iter().map(target).collect()
}

impl<'a> Table<'a> {
    fn as_it_was(problem: &'a Problem<'a>) -> (Self, HashSet<PartitionId>) {
        let (mut kept, mut hands) = (HashSet::new(), Vec::new());
        let mut alike = vec![BTreeSet::new(); problem.subscriptions.len()];
        for (place, member) in problem.members.iter().enumerate() {
            let (wanted, mut hand) = (&problem.subscriptions[member.subscription], Hand::default());
            for it in member.had {
                if wanted.get(&it.topic).is_some_and(|count| it.partition < *count) && kept.insert(*it) {
                    hand.by_topic.entry(it.topic).or_default().push(it.partition);
                    hand.count += 1;
                }
            }
            alike[member.subscription].insert((hand.count, place));
            hands.push(hand);
        }
        let poorest = alike.iter().filter_map(|members| members.first().copied()).collect();
        (Self { problem, hands, alike, poorest, vain_looks: 0 }, kept)
    }

    fn set_count(&mut self, place: usize, count: usize) {
        let alike = &mut self.alike[self.problem.members[place].subscription];
        self.poorest.remove(alike.first().expect("the member is among them"));
        alike.remove(&(std::mem::replace(&mut self.hands[place].count, count), place));
        alike.insert((count, place));
        self.poorest.extend(alike.first());
    }

    fn give(&mut self, place: usize, PartitionId { topic, partition }: PartitionId) {
        self.hands[place].by_topic.entry(topic).or_default().push(partition);
        self.set_count(place, self.hands[place].count + 1);
    }

    fn take(&mut self, place: usize, topic: TopicId) -> PartitionId {
        let hand = &mut self.hands[place];
        let numbers = hand.by_topic.get_mut(&topic).expect("it was found there");
        let partition = numbers.pop().expect("a topic goes with its last partition");
        if numbers.is_empty() {
            hand.by_topic.remove(&topic);
        }
        hand.last_given = Some(topic);
        self.set_count(place, self.hands[place].count - 1);
        PartitionId { topic, partition }
    }

    /// The topics with the fewest takers go first, while those still have room.
    fn deal(&mut self, kept: &HashSet<PartitionId>) {
        let mut topics = Vec::from_iter(self.problem.topics());
        topics.sort_by_cached_key(|(_, (_, takers))| {
            takers.iter().map(|it| self.alike[*it].len()).sum::<usize>()
        });
        for (topic, (count, takers)) in topics {
            let head =
                |table: &Self, subscription: usize| table.alike[subscription].first().copied().map(Reverse);
            let mut heads: BinaryHeap<_> = takers.iter().filter_map(|it| head(self, *it)).collect();
            for free in
                (0..count).map(|partition| PartitionId { topic, partition }).filter(|it| !kept.contains(it))
            {
                let Reverse((_, place)) = heads.pop().expect("somebody subscribes to it");
                self.give(place, free);
                heads.extend(head(self, self.problem.members[place].subscription));
            }
        }
    }

    /// Each member gives for as long as it is the richest that can. Says whether anything moved.
    fn even_out(&mut self) -> bool {
        let mut givers: BTreeSet<Load> = self.alike.iter().flatten().copied().collect();
        let mut has_moved = false;
        while let Some((count, giver)) = givers.pop_last().filter(|_| self.vain_looks < MAX_VAIN_LOOKS) {
            let Some((taker, topic)) = self.find_taker(giver) else { continue };
            let partition = self.take(giver, topic);
            self.give(taker.1, partition);
            givers.remove(&taker);
            givers.extend([(count - 1, giver), (taker.0 + 1, taker.1)]);
            has_moved = true;
        }
        has_moved
    }

    fn find_taker(&mut self, giver: usize) -> Option<(Load, TopicId)> {
        let Hand { by_topic, count, last_given } = &self.hands[giver];
        for taker in self.poorest.iter().take_while(|(theirs, _)| theirs + 1 < *count) {
            let wanted = &self.problem.subscriptions[self.problem.members[taker.1].subscription];
            let later = last_given.iter().flat_map(|last| by_topic.range((Excluded(last), Unbounded)));
            for (topic, _) in later.chain(by_topic) {
                if wanted.contains_key(topic) {
                    return Some((*taker, *topic));
                }
                self.vain_looks += 1;
            }
        }
        None
    }
}
