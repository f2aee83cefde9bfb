//! The real binary, as a client and an operator see it.

mod admin;
mod commits;
mod connections;
mod damage;
mod disk;
mod extension;
mod fetch;
mod fetch_sessions;
mod groups;
mod hostile;
pub mod lifecycle;
mod limits;
mod lookups;
pub mod member;
mod produce;
mod quotas;
mod retention;
pub mod samples;
mod settings;
mod transactions;
mod versions;

use crate::support::Broker;
use crate::support::files::segments;
use crate::support::requests::Topic;
use crate::support::wire::Client;

/// A broker with these settings, a client of it, and a topic of three partitions with those.
fn start(broker_settings: &[&str], topic_settings: &[&str]) -> (Broker, Client, Topic) {
    // On a slow machine, a checkpoint and the first look at retention would otherwise fall inside a test.
    let common = ["offsets.topic.num.partitions=2", "log.checkpoint.interval.ms=3600000"];
    let broker = Broker::start(&[&common, broker_settings].concat());
    let mut client = broker.client();
    let topic = client.create_topic("orders", 3, topic_settings);
    (broker, client, topic)
}

/// `kill -9`, a new start and a new connection.
fn crash(broker: &mut Broker) -> Client {
    broker.restart();
    broker.client()
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
