//! The topics of a small shop, and what is written to them.

use futures_util::future::try_join_all;
use jiff::Timestamp;
use serde_json::json;
use tidelog_client::{Acks, Client, Message, NewTopic, Producer, Result, Topic};
use tidelog_wire::compression::Codec;
use tokio::time::{MissedTickBehavior, interval};

use super::TICK;

pub const ORDERS: &str = "orders";
pub const PAYMENTS: &str = "payments";
pub const PAGE_VIEWS: &str = "page-views";

/// A topic, its partitions, and the records in each tick on average.
const STREAMS: [(&str, i32, f64); 3] = [(ORDERS, 2, 6.0), (PAYMENTS, 4, 6.0), (PAGE_VIEWS, 3, 30.0)];
/// A demo that is left running does not fill the disk.
const LIMITS: [(&str, &str); 2] = [("retention.bytes", "67108864"), ("segment.bytes", "16777216")];
/// This payment is written in another format than the rest.
const BAD_PAYMENT: u64 = 41;
const PAGES: [&str; 5] = ["/", "/search", "/products/kettle", "/products/lamp", "/checkout"];

pub async fn create_topics(client: &Client) -> Result<Vec<Topic>> {
    let create = async |(name, partitions, _): (&str, i32, f64)| {
        let settings = LIMITS.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        let topic =
            NewTopic { name: name.to_owned(), partitions: Some(partitions), settings, ..NewTopic::default() };
        client.create_topic(&topic).await
    };
    try_join_all(STREAMS.map(create)).await
}

/// Returns only if a write fails.
pub async fn write(client: &Client, topics: Vec<Topic>) -> Result<()> {
    let write_one = async |(topic, (name, partitions, per_tick)): (Topic, (&str, i32, f64))| -> Result<()> {
        let mut producer = Producer::new(client.clone(), topic, Acks::All, Codec::None).await?;
        let (mut ticks, mut written) = (interval(TICK), 0);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        for tick in 0_u32.. {
            ticks.tick().await;
            // Traffic comes in waves, of about half a minute.
            let count = (per_tick * (1.0 + 0.3 * (f64::from(tick) / 20.0).sin())) as u64;
            let messages = Vec::from_iter((written..written + count).map(|it| message(name, partitions, it)));
            producer.send(&messages).await.map_err(|rejected| rejected.error)?;
            written += count;
        }
        Ok(())
    };
    try_join_all(topics.into_iter().zip(STREAMS).map(write_one)).await.map(drop)
}

fn message(topic: &str, partitions: i32, number: u64) -> Message {
    let (order, cents) = (format!("order-{}", 10_000 + number), 500 + number * 7919 % 20_000);
    let (key, value) = match topic {
        ORDERS => (order, json!({"items": 1 + number % 4, "cents": cents, "currency": "EUR"}).to_string()),
        PAYMENTS if number == BAD_PAYMENT => {
            (order, format!("<payment cents=\"{cents}\" method=\"invoice\"/>"))
        }
        PAYMENTS => (order, json!({"cents": cents, "method": "card"}).to_string()),
        _ => {
            let page = PAGES[(cents % PAGES.len() as u64) as usize];
            (format!("visit-{}", number / 7), json!({"page": page, "load_ms": cents / 40}).to_string())
        }
    };
    Message {
        partition: Some((number % partitions as u64) as i32),
        timestamp_ms: Timestamp::now().as_millisecond(),
        key: Some(key.into()),
        value: value.into(),
    }
}
