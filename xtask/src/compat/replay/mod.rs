//! Real consumers, while `tidelog` moves and pauses their groups and keeps the ledger of what they skip.

mod incidents;
mod manual;
mod running;
pub mod scene;
mod skips;
mod stopped;

use xtask::broker::Kind;

use super::Test;
use super::clients::{CURRENT, Library, NEW_GROUPS, TRANSACTIONAL};
use running::Membership;

pub fn tests(against: Kind) -> Vec<Test> {
    let mut tests = vec![
        Test::new("replay/stopped-group-on-kafka", |world| {
            world.with_cluster(Kind::Kafka, 1, stopped::replay_and_undo)
        }),
        Test::new("replay/seek-examples-of-the-manual", manual::seek_examples),
    ];
    if against == Kind::Kafka {
        return tests;
    }
    // The longest come first.
    let mut slow = vec![
        Test::new("replay/three-nodes/skip-before-first-commit", |world| {
            world.with_cluster(Kind::Tidelog, 3, skips::before_first_commit_with_three_clients)
        }),
        Test::new("replay/three-nodes/coordinator-dies", |world| {
            world.with_cluster(Kind::Tidelog, 3, |world| {
                incidents::coordinator_dies(world, Library::KafkaPython3.current())
            })
        }),
        Test::new("replay/three-nodes/coordinator-dies@848", |world| {
            let client = Library::ConfluentKafka.with_new_groups();
            world.with_cluster(Kind::Tidelog, 3, |world| incidents::coordinator_dies(world, client))
        }),
        Test::new("replay/poison-crash-loop", incidents::poison_with_a_crash_loop),
        Test::new("replay/poison-hung-member", incidents::poison_with_a_hung_member),
        Test::new("replay/bad-deploy", incidents::bad_deploy),
        Test::new("replay/retention-overtakes", skips::retention_overtakes),
        Test::new("replay/retention-held", skips::retention_is_held),
        Test::new("replay/backfill", stopped::backfill),
        Test::new("replay/undo-of-kafkas-tool", stopped::undo_of_kafkas_tool),
    ];
    for client in CURRENT.into_iter().chain(NEW_GROUPS) {
        let name = |story: &str| format!("{client}/replay/{story}");
        slow.push(Test::new(name("ten-rewinds"), move |world| running::ten_rewinds(world, client)));
        slow.push(Test::new(name("skip-before-first-commit"), move |world| {
            skips::before_first_commit(world, client)
        }));
        for (word, membership, has_it) in [
            ("eager", Membership::Eager, !client.has_new_groups),
            ("cooperative", Membership::Cooperative, client.has_cooperative_rebalancing()),
            ("static", Membership::Static, client.has_static_membership()),
        ] {
            // With the consumer protocol, static members differ so little that each kind gets one way to commit.
            let is_spare =
                |commit| client.has_new_groups && (commit == "auto") != (membership == Membership::Static);
            for commit in ["sync", "auto"].into_iter().filter(|commit| has_it && !is_spare(*commit)) {
                let story = move |world: &_| running::rewind_forward_pause(world, client, membership, commit);
                slow.push(Test::new(name(&format!("{word}-{commit}")), story));
            }
        }
    }
    for client in TRANSACTIONAL {
        for (client, word, membership) in [
            (client, "eager", Membership::Eager),
            (client, "cooperative", Membership::Cooperative),
            (client.library.with_new_groups(), "cooperative", Membership::Cooperative),
        ] {
            let story =
                move |world: &_| running::rewind_forward_pause(world, client, membership, "transaction");
            slow.push(Test::new(format!("{client}/replay/{word}-transaction"), story));
        }
    }
    tests.extend(slow.into_iter().map(Test::crowded));
    tests
}
