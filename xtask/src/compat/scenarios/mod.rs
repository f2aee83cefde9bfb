//! What every client must be able to do.

mod admin;
mod groups;
mod positions;
mod records;

use anyhow::Result;

use super::Test;
use super::clients::{CURRENT, Client, NEW_GROUPS, PINNED};
use super::world::World;

pub use positions::expect_start_at_end;

type Scenario = fn(&World, Client) -> Result<()>;

pub fn tests() -> Vec<Test> {
    let all = [CURRENT, PINNED].concat();
    let current_with =
        |feature: fn(Client) -> bool| CURRENT.into_iter().filter(|&client| feature(client)).collect();
    let table: [(&str, Scenario, Vec<Client>); _] = [
        ("resumes-after-kill", positions::resumes_after_both_are_killed, CURRENT.to_vec()),
        ("resumes-after-close", positions::resumes_after_closing, all.clone()),
        ("reset-without-commit", positions::resets_without_a_commit, CURRENT.to_vec()),
        ("reset-after-retention", positions::resets_after_retention, CURRENT.to_vec()),
        ("seek", positions::seeks_to_a_time_and_an_offset, all.clone()),
        ("codecs", records::every_codec_both_ways, all.clone()),
        ("acks", records::each_acks_to_a_new_topic, all.clone()),
        ("idempotence", records::idempotent_stream_keeps_its_order, all.clone()),
        ("too-large", records::too_large_a_record_is_refused, CURRENT.to_vec()),
        ("group-eager", groups::eager, all),
        ("group-cooperative", groups::cooperative, current_with(Client::has_cooperative_rebalancing)),
        ("group-static", groups::static_member_returns, current_with(Client::has_static_membership)),
        ("group", groups::cooperative, NEW_GROUPS.to_vec()),
        // franz-go cannot say that a static member leaves.
        ("group-static", groups::static_member_returns, NEW_GROUPS[..2].to_vec()),
        ("group-there-and-back", groups::rolling_move, NEW_GROUPS.to_vec()),
        ("resumes-after-close", positions::resumes_after_closing, NEW_GROUPS[..2].to_vec()),
        ("admin-topics", admin::topic_life, CURRENT.to_vec()),
        ("admin-groups", admin::group_life, CURRENT.to_vec()),
    ];

    let mut tests = vec![Test::new("mixed/group-of-every-client", groups::mixed)];
    for (name, scenario, clients) in table {
        for client in clients {
            tests.push(Test::new(format!("{client}/{name}"), move |world| scenario(world, client)));
        }
    }
    tests
}
