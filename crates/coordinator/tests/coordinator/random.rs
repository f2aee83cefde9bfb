//! Clients that do anything in any order. The world itself fails on a ticket that is answered twice.

use std::collections::BTreeSet;

use fastrand::Rng;
use tidelog_coordinator::{GroupState, Limits, Record, Shard, Ticket};
use tidelog_wire::ErrorCode;

use crate::world::*;

const TOPICS: [&str; 2] = [TOPIC, "refunds"];

struct Client {
    member: Member,
    joins: Vec<Ticket>,
}

fn new_client(random: &mut Rng) -> Client {
    let mut member = Member::dynamic();
    let request = &mut member.request;
    request.instance_id = random.choice([None, None, Some("a"), Some("b")]).unwrap().map(String::from);
    (request.can_retry_with_id, request.can_skip_assignment) = (random.bool(), random.bool());
    request.rebalance_timeout_ms = random.choice([-1, 500, 4_000, 30_000]).unwrap();
    let names: &[&str] = random.choice([&["range"][..], &["range", "sticky"], &["sticky", "range"]]).unwrap();
    request.protocols = names.iter().map(|name| protocol(name, random.choice(TOPICS).unwrap())).collect();
    Client { member, joins: Vec::new() }
}

fn act(world: &mut World, client: &mut Client, random: &mut Rng) {
    let topic = random.choice(TOPICS).unwrap();
    match random.u8(..40) {
        0..12 => client.joins.push(world.join(&client.member)),
        12..22 => _ = world.sync(&client.member),
        22..25 => _ = world.heartbeat(&client.member),
        25..29 => _ = world.commit(&client.member, topic, random.i64(-2..100)),
        29 => _ = world.leave(client.member.identity()),
        30 | 31 => *client = new_client(random),
        32 => {
            client.member.request.protocols =
                vec![protocol(random.choice(["range", "sticky"]).unwrap(), topic)]
        }
        33 | 34 => world.pass(random.u64(..3_000)),
        35 => world.pass(random.u64(..RETENTION_MS)),
        36 => world.expire(),
        37 => {
            _ = world.step(|shard, now, effects| shard.delete_group(now, GROUP, Default::default(), effects))
        }
        38 => {
            _ = world.step(|shard, now, effects| {
                shard.delete_offsets(now, (GROUP, Default::default()), &[(topic, 0)].into(), effects)
            })
        }
        _ if random.bool() => world.restart(),
        _ => world.step(|shard, now, effects| shard.forget_topics(now, &Without(topic), effects)),
    }
}

/// The latest record of each key, without tombstones.
pub fn compacted(log: &[Vec<Record>]) -> Vec<Vec<Record>> {
    let mut seen = BTreeSet::new();
    let latest =
        log.iter().flatten().rev().filter(|record| seen.insert(record.key()) && record.value().is_some());
    let mut kept: Vec<_> = latest.map(|record| vec![record.clone()]).collect();
    kept.reverse();
    kept
}

/// A rebalance that is under way is not stored, nor is a group that has had nothing to store.
fn assert_same(world: &mut World, mut loaded: Shard, probing: &[Client], seed: u64) {
    let commits =
        [&world.shard, &loaded].map(|shard| shard.offsets(GROUP).filter(|offsets| !offsets.is_empty()));
    assert_eq!(commits[0], commits[1], "seed {seed}");
    let (live, stored) = (world.shard.describe(GROUP), loaded.describe(GROUP));
    match world.state() {
        Some(GroupState::PreparingRebalance | GroupState::CompletingRebalance) => return,
        Some(GroupState::Empty) if stored.is_none() => {
            assert_eq!(live.unwrap().protocol_type, "", "seed {seed}")
        }
        _ => assert_eq!(live, stored, "seed {seed}"),
    }
    // A description leaves out the generation, which a heartbeat shows.
    for Client { member, .. } in probing {
        let answer = loaded.heartbeat(world.now, GROUP, member.identity(), member.generation);
        assert_eq!(world.heartbeat(member), answer, "seed {seed}");
    }
}

#[test]
fn every_ticket_is_answered_once_and_a_reloaded_shard_equals_the_live_one() {
    let mut states_seen = BTreeSet::new();
    for seed in 0..200 {
        let mut random = Rng::with_seed(seed);
        let initial_rebalance_delay_ms = random.choice([0, 0, 1_000]).unwrap();
        let mut world =
            World::new(Limits { initial_rebalance_delay_ms, max_members: random.usize(2..6), ..LIMITS });
        let mut clients: Vec<_> = (0..random.usize(1..5)).map(|_| new_client(&mut random)).collect();

        for step in 0..200 {
            let actor = random.usize(..clients.len());
            act(&mut world, &mut clients[actor], &mut random);
            for Client { member, joins } in &mut clients {
                joins.retain(|&ticket| {
                    let answer = world.joined(ticket, member);
                    if matches!(answer, Some(Err(ErrorCode::UnknownMemberId | ErrorCode::FencedInstanceId))) {
                        member.request.member_id.clear();
                    }
                    answer.is_none()
                });
            }
            states_seen.extend(world.state().map(GroupState::name));
            let loaded = world.load(&compacted(&world.log));
            assert_same(&mut world, loaded, &[], seed);
            // Only now and then, or these heartbeats would keep every session alive.
            if step % 10 == 0 {
                let loaded = world.load(&world.log);
                assert_same(&mut world, loaded, &clients, seed);
            }
        }

        world.pass(10 * RETENTION_MS);
        assert_eq!(world.unanswered, BTreeSet::new(), "seed {seed}");
        assert_eq!((world.member_ids().len(), world.shard.next_deadline_ms()), (0, None), "seed {seed}");
    }
    assert_eq!(states_seen.len(), 4);
}
