//! Properties of plans, over clusters drawn from fixed seeds.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;

const SEEDS: u64 = 400;

/// A lopsided cluster: the last brokers are often empty, and the racks are ignored.
fn draw(seed: u64, racks: u8) -> Layout {
    let mut rng = Rng::with_seed(seed);
    let ids: Vec<_> = (0..rng.i32(1..9)).map(|number| BrokerId(number * 3)).collect();
    let mut site = || Site { rack: (racks > 0).then(|| rng.u8(..racks).to_string()), open: true };
    let brokers = ids.iter().map(|id| (*id, site())).collect();
    let mut used = ids[..rng.usize(1..=ids.len())].to_vec();
    let mut partitions = PerPartition::new();
    for topic in 0..rng.u8(1..5) {
        let copies = rng.usize(1..=used.len().min(4));
        for index in 0..rng.i32(1..16) {
            rng.shuffle(&mut used);
            let placement =
                Placement { replicas: used[..copies].to_vec(), copies, bytes: rng.u64(..99), pinned: false };
            partitions.insert(TopicPartition::new(&topic.to_string(), index), placement);
        }
    }
    Layout { brokers, partitions }
}

/// With closed brokers, pinned partitions and other numbers of copies too.
fn draw_awkward(seed: u64) -> Layout {
    let (mut layout, mut rng) = (draw(seed, (seed % 4) as u8), Rng::with_seed(!seed));
    layout.brokers.values_mut().skip(1).for_each(|site| site.open = rng.u8(..5) > 0);
    let open = layout.brokers.values().filter(|site| site.open).count();
    for placement in layout.partitions.values_mut() {
        match rng.u8(..6) {
            0 => placement.pinned = true,
            1 => placement.copies = rng.usize(1..=open),
            _ => {}
        }
    }
    layout
}

fn after(layout: &Layout, plan: &Plan) -> Layout {
    let mut layout = layout.clone();
    plan.iter()
        .for_each(|(key, replicas)| layout.partitions.get_mut(key).unwrap().replicas.clone_from(replicas));
    layout
}

fn balanced(layout: &Layout) -> Layout {
    after(layout, &rebalance(layout).unwrap())
}

/// For each broker, how many partitions have it among their first `depth` replicas.
fn loads(layout: &Layout, depth: usize) -> Vec<usize> {
    let all = || layout.partitions.values().flat_map(|it| it.replicas.iter().take(depth));
    layout.brokers.keys().map(|id| all().filter(|other| *other == id).count()).collect()
}

fn gap(loads: &[usize]) -> usize {
    loads.iter().max().unwrap() - loads.iter().min().unwrap()
}

fn copied(layout: &Layout, plan: &Plan) -> Vec<BrokerId> {
    let new = plan
        .iter()
        .flat_map(|(key, ids)| ids.iter().filter(|id| !layout.partitions[key].replicas.contains(id)));
    new.copied().collect()
}

fn racks_of<'a>(layout: &Layout, ids: impl IntoIterator<Item = &'a BrokerId>) -> usize {
    BTreeSet::from_iter(ids.into_iter().map(|id| &layout.brokers[id].rack)).len()
}

#[test]
fn a_plan_gives_every_partition_its_copies_on_distinct_open_brokers() {
    for seed in 0..SEEDS {
        let layout = draw_awkward(seed);
        let plan = rebalance(&layout).unwrap();
        assert!(copied(&layout, &plan).iter().all(|id| layout.brokers[id].open), "seed {seed}");
        for (key, it) in after(&layout, &plan).partitions {
            assert_eq!(
                [BTreeSet::from_iter(&it.replicas).len(), it.replicas.len()],
                [it.copies; 2],
                "seed {seed}"
            );
            assert!(!it.pinned || !plan.contains_key(&key), "seed {seed}");
        }
    }
}

#[test]
fn planning_again_finds_nothing_to_do() {
    for seed in 0..SEEDS {
        assert_eq!(rebalance(&balanced(&draw_awkward(seed))).unwrap(), Plan::new(), "seed {seed}");
    }
}

#[test]
fn without_racks_replicas_end_even_after_the_fewest_copies() {
    for seed in 0..SEEDS {
        let layout = draw(seed, 0);
        let plan = rebalance(&layout).unwrap();
        let [mut before, mut ended] = [&layout, &after(&layout, &plan)].map(|it| loads(it, usize::MAX));
        assert!(gap(&ended) <= 1, "seed {seed}: {ended:?}");
        before.sort();
        ended.sort();
        let fewest: usize =
            before.iter().zip(ended).map(|(before, ended)| ended.saturating_sub(*before)).sum();
        assert_eq!(copied(&layout, &plan).len(), fewest, "seed {seed}");
    }
}

#[test]
fn each_partition_spans_all_the_racks_it_can_and_each_rack_is_even() {
    for seed in 0..SEEDS {
        let layout = balanced(&draw(seed, 3));
        let racks = racks_of(&layout, layout.brokers.keys());
        for it in layout.partitions.values() {
            assert_eq!(racks_of(&layout, &it.replicas), racks.min(it.copies), "seed {seed}");
        }
        let mut by_rack = BTreeMap::<_, Vec<_>>::new();
        for (site, load) in layout.brokers.values().zip(loads(&layout, usize::MAX)) {
            by_rack.entry(&site.rack).or_default().push(load);
        }
        assert!(by_rack.values().all(|loads| gap(loads) <= 1), "seed {seed}: {by_rack:?}");
    }
}

#[test]
fn leaders_end_even_when_all_partitions_have_as_many_copies() {
    for seed in 0..SEEDS {
        let mut layout = draw(seed, 0);
        let copies = 1 + seed as usize % layout.brokers.len().min(3);
        layout.partitions.values_mut().for_each(|it| it.copies = copies);
        let leaders = loads(&balanced(&layout), 1);
        assert!(gap(&leaders) <= 1, "seed {seed}: {leaders:?}");
    }
}

#[test]
fn a_drain_copies_only_what_the_broker_held_or_is_refused() {
    for seed in 0..SEEDS {
        let (layout, gone) = (balanced(&draw(seed, (seed % 4) as u8)), BrokerId(0));
        let rest: Vec<_> = layout.brokers.keys().skip(1).collect();
        let fits = layout.partitions.values().all(|it| it.copies <= rest.len());
        let outcome = drain(&layout, gone);
        assert_eq!(outcome.is_ok(), fits, "seed {seed}");
        let Ok(plan) = outcome else { continue };
        assert_eq!(
            [plan.len(), copied(&layout, &plan).len()],
            [loads(&layout, usize::MAX)[0]; 2],
            "seed {seed}"
        );
        for it in after(&layout, &plan).partitions.values() {
            assert!(!it.replicas.contains(&gone) && it.replicas.len() == it.copies, "seed {seed}");
            let racks = racks_of(&layout, rest.iter().copied());
            assert_eq!(racks_of(&layout, &it.replicas), racks.min(it.copies), "seed {seed}");
        }
    }
}
