//! The planner's working copy of a cluster, and the steps that improve it.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};

use tidelog_client::TopicPartition;
use tidelog_wire::BrokerId;

use super::{Layout, Placement, Plan, TooFewBrokers};

/// A broker's position among the layout's.
type Slot = usize;

pub struct Board<'a> {
    ids: Vec<BrokerId>,
    /// Equal for the brokers of one rack.
    racks: Vec<usize>,
    open: Vec<Slot>,
    /// The partitions that may change.
    rows: Vec<Row<'a>>,
    replicas: Tally,
    leaders: Tally,
}

struct Row<'a> {
    key: &'a TopicPartition,
    given: &'a Placement,
    topic: usize,
    slots: Vec<Slot>,
}

#[derive(Clone)]
struct Tally {
    total: Vec<i64>,
    by_topic: Vec<Vec<i64>>,
}

impl Tally {
    fn count(&mut self, topic: usize, slots: &[Slot], change: i64) {
        for slot in slots {
            self.total[*slot] += change;
            self.by_topic[topic][*slot] += change;
        }
    }

    fn load(&self, topic: usize, slot: Slot) -> (i64, i64) {
        (self.total[slot], self.by_topic[topic][slot])
    }

    /// Sorts first the topic that `from` has most of, compared with `to`.
    fn skew(&self, topic: usize, from: Slot, to: Slot) -> i64 {
        self.by_topic[topic][to] - self.by_topic[topic][from]
    }
}

impl<'a> Board<'a> {
    pub fn new(layout: &'a Layout, may_change: impl Fn(&Placement) -> bool) -> Self {
        let (ids, sites): (Vec<BrokerId>, Vec<_>) =
            layout.brokers.iter().map(|(id, site)| (*id, site)).unzip();
        let topics = Vec::from_iter(BTreeSet::from_iter(layout.partitions.keys().map(|key| &key.topic)));
        let tally = Tally { total: vec![0; ids.len()], by_topic: vec![vec![0; ids.len()]; topics.len()] };
        let mut board = Board {
            racks: sites
                .iter()
                .map(|site| sites.iter().take_while(|it| it.rack != site.rack).count())
                .collect(),
            open: (0..ids.len()).filter(|slot| sites[*slot].open).collect(),
            ids,
            rows: Vec::new(),
            replicas: tally.clone(),
            leaders: tally,
        };
        for (key, given) in &layout.partitions {
            let topic = topics.partition_point(|name| **name < key.topic);
            let slots = given.replicas.iter().map(|id| board.slot(*id)).collect();
            board.rows.push(Row { key, given, topic, slots });
            board.count(board.rows.len() - 1, 1);
            board.rows.pop_if(|_| given.pinned || !may_change(given));
        }
        board
    }

    pub fn plan(self) -> Plan {
        let changed = self.rows.iter().filter_map(|row| {
            let replicas: Vec<_> = row.slots.iter().map(|slot| self.ids[*slot]).collect();
            (replicas != row.given.replicas).then(|| (row.key.clone(), replicas))
        });
        changed.collect()
    }

    /// Closes a broker and takes its replicas away, which leaves their partitions short.
    pub fn evict(&mut self, broker: BrokerId) {
        let gone = self.slot(broker);
        self.open.retain(|slot| *slot != gone);
        (0..self.rows.len()).for_each(|at| self.edit(at, |slots| slots.retain(|slot| *slot != gone)));
    }

    /// Gives each partition the number of copies that it is to have.
    pub fn resize(&mut self) -> Result<(), TooFewBrokers> {
        for at in 0..self.rows.len() {
            let copies = self.rows[at].given.copies;
            while self.rows[at].slots.len() > copies {
                let row = &self.rows[at];
                let worst = row.slots.iter().copied().max_by_key(|slot| {
                    (
                        !self.is_open(*slot),
                        self.rack_mates(row, *slot, None),
                        self.replicas.load(row.topic, *slot),
                    )
                });
                self.edit(at, |slots| slots.retain(|slot| Some(*slot) != worst));
            }
            while self.rows[at].slots.len() < copies {
                let row = &self.rows[at];
                let short = || TooFewBrokers { partition: row.key.clone(), copies, brokers: row.slots.len() };
                let best = self.best_newcomer(row).ok_or_else(short)?;
                self.edit(at, |slots| slots.push(best));
            }
        }
        Ok(())
    }

    pub fn spread_over_racks(&mut self) {
        for at in 0..self.rows.len() {
            while let Some((from, to)) = self.rack_improvement(&self.rows[at]) {
                self.replace(at, from, to);
            }
        }
    }

    /// Each step lowers the sum of the squares of the loads, so this ends.
    pub fn even_out_replicas(&mut self) {
        while let Some((at, from, to)) = self.load_improvement() {
            self.replace(at, from, to);
        }
    }

    /// This only reorders replicas, which copies nothing.
    pub fn even_out_leaders(&mut self) {
        while let Some(chain) =
            self.busiest_first(&self.leaders).into_iter().find_map(|from| self.handovers(from))
        {
            for (at, to) in chain {
                self.edit(at, |slots| slots.sort_by_key(|slot| *slot != to));
            }
        }
    }

    fn rack_improvement(&self, row: &Row) -> Option<(Slot, Slot)> {
        let to = self.best_newcomer(row)?;
        let movable = row.slots.iter().copied().filter(|slot| self.is_open(*slot));
        let from = movable
            .max_by_key(|slot| (self.rack_mates(row, *slot, None), self.replicas.load(row.topic, *slot)))?;
        (self.rack_mates(row, to, Some(from)) < self.rack_mates(row, from, Some(from))).then_some((from, to))
    }

    /// The move between the fullest and the emptiest brokers that the racks allow.
    fn load_improvement(&self) -> Option<(usize, Slot, Slot)> {
        let (order, total) = (self.busiest_first(&self.replicas), &self.replicas.total);
        let pairs = order.iter().flat_map(|from| order.iter().rev().map(|to| (*from, *to)));
        pairs.filter(|(from, to)| total[*from] > total[*to] + 1).find_map(|(from, to)| {
            let movable = self.rows.iter().enumerate().filter(|(_, row)| {
                row.slots.contains(&from)
                    && !row.slots.contains(&to)
                    && self.rack_mates(row, to, Some(from)) <= self.rack_mates(row, from, Some(from))
            });
            let (at, _) = movable.min_by_key(|(_, row)| {
                // A replica that is only planned moves for nothing.
                let exists = row.given.replicas.contains(&self.ids[from]);
                (exists, self.replicas.skew(row.topic, from, to), row.given.bytes)
            })?;
            Some((at, from, to))
        })
    }

    /// The shortest chain of partitions and their new leaders by which `start` leads one fewer, and a
    /// broker that leads at least two fewer leads one more. The two may share no partition.
    fn handovers(&self, start: Slot) -> Option<Vec<(usize, Slot)>> {
        let total = &self.leaders.total;
        let mut unseen: Vec<_> = self.open.iter().copied().filter(|slot| *slot != start).collect();
        unseen.sort_by_key(|slot| total[*slot]);
        let is_goal = |slot: Slot| total[slot] + 1 < total[start];
        let mut queue = VecDeque::from_iter(is_goal(*unseen.first()?).then_some((start, Vec::new())));
        while let Some((from, chain)) = queue.pop_front() {
            for to in std::mem::take(&mut unseen) {
                let shared = self.rows.iter().enumerate();
                let shared =
                    shared.filter(|(_, row)| row.slots.first() == Some(&from) && row.slots.contains(&to));
                match shared.min_by_key(|(_, row)| self.leaders.skew(row.topic, from, to)) {
                    Some((at, _)) if is_goal(to) => return Some([chain, vec![(at, to)]].concat()),
                    Some((at, _)) => queue.push_back((to, [&chain[..], &[(at, to)]].concat())),
                    None => unseen.push(to),
                }
            }
        }
        None
    }

    fn best_newcomer(&self, row: &Row) -> Option<Slot> {
        let free = self.open.iter().copied().filter(|slot| !row.slots.contains(slot));
        free.min_by_key(|slot| (self.rack_mates(row, *slot, None), self.replicas.load(row.topic, *slot)))
    }

    /// How many of the partition's replicas are in the rack of `slot`.
    fn rack_mates(&self, row: &Row, slot: Slot, except: Option<Slot>) -> usize {
        row.slots
            .iter()
            .filter(|other| Some(**other) != except && self.racks[**other] == self.racks[slot])
            .count()
    }

    fn busiest_first(&self, tally: &Tally) -> Vec<Slot> {
        let mut slots = self.open.clone();
        slots.sort_by_key(|slot| Reverse(tally.total[*slot]));
        slots
    }

    fn is_open(&self, slot: Slot) -> bool {
        self.open.contains(&slot)
    }

    fn slot(&self, id: BrokerId) -> Slot {
        self.ids.binary_search(&id).expect("the layout lists every broker")
    }

    fn replace(&mut self, at: usize, from: Slot, to: Slot) {
        self.edit(at, |slots| slots.iter_mut().filter(|slot| **slot == from).for_each(|slot| *slot = to));
    }

    fn edit(&mut self, at: usize, change: impl FnOnce(&mut Vec<Slot>)) {
        self.count(at, -1);
        change(&mut self.rows[at].slots);
        self.count(at, 1);
    }

    fn count(&mut self, at: usize, change: i64) {
        let Row { topic, slots, .. } = &self.rows[at];
        self.replicas.count(*topic, slots, change);
        self.leaders.count(*topic, &slots[..slots.len().min(1)], change);
    }
}
