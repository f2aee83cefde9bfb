//! Frameworks that are built on Kafka, unchanged, against three nodes of which one is killed as they run.

mod connect;
mod counting;
mod spring;

use anyhow::Result;

use super::Test;
use super::world::World;

/// For programs that are killed, so that their successors need not wait long.
const SESSION_MS: u32 = 3000;

pub fn tests() -> Vec<Test> {
    let test = |name: &str, story: fn(&World) -> Result<()>| {
        Test::new(format!("frameworks/{name}"), move |world| world.with_cluster(world.kind, 3, story))
    };
    vec![
        test("kafka-streams", counting::kafka_streams),
        test("quix-streams", counting::quix_streams),
        test("kafka-connect", connect::resumes_from_its_offset),
        test("spring-kafka", spring::acknowledges_and_seeks),
    ]
}
