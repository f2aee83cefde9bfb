//! Limits how fast new replicas are filled, through the settings that Kafka's own tool uses.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use tidelog_client::{Client, Error, Resource};

use super::plan::Plan;
use super::survey::Survey;
use crate::output::notice;

const RATES: [&str; 2] = ["leader.replication.throttled.rate", "follower.replication.throttled.rate"];
/// Kafka slows only the replicas that these topic settings list. Tidelog slows those that a move adds.
const LISTS: [&str; 2] = ["leader.replication.throttled.replicas", "follower.replication.throttled.replicas"];

/// No value of a setting can be longer. Beyond it, the whole topic is listed.
const LONGEST_LIST: usize = i16::MAX as usize;

/// Covers the moves of `plan` and those under way.
pub async fn impose(client: &Client, survey: &Survey, plan: &Plan, bytes_per_second: u64) -> Result<()> {
    let mut lists = BTreeMap::<&str, [Vec<String>; 2]>::new();
    for (key, partition) in &survey.partitions {
        let old: Vec<_> = partition.established().collect();
        let target = plan.get(key).map_or(partition.target(), Vec::as_slice);
        let new: Vec<_> = target.iter().copied().filter(|id| !old.contains(id)).collect();
        if !new.is_empty() {
            for (list, ids) in lists.entry(&key.topic).or_default().iter_mut().zip([old, new]) {
                list.extend(ids.iter().map(|id| format!("{}:{id}", key.index)));
            }
        }
    }
    for (topic, lists) in lists {
        let lists = lists.map(|list| list.join(","));
        let [senders, receivers] =
            lists.map(|list| if list.len() > LONGEST_LIST { "*".into() } else { list });
        let changes = [(LISTS[0], Some(&*senders)), (LISTS[1], Some(&*receivers))];
        change_topic(client, topic, &changes).await?;
    }
    let rate = bytes_per_second.to_string();
    for (id, _) in survey.brokers.iter().filter(|(_, broker)| broker.answers()) {
        let changes = RATES.map(|key| (key, Some(&*rate)));
        let changed = client.change_settings(&Resource::Broker(*id), &changes).await;
        changed.with_context(|| format!("cannot throttle broker {id}"))?;
    }
    Ok(())
}

/// Does nothing while any move is under way, which may be another command's.
pub async fn lift(client: &Client, survey: &Survey) -> Result<()> {
    if survey.partitions.values().any(|partition| partition.moving.is_some()) {
        return Ok(());
    }
    for (id, broker) in &survey.brokers {
        match client.change_settings(&Resource::Broker(*id), &RATES.map(|key| (key, None))).await {
            Err(_) if !broker.answers() => {
                notice(format_args!("note: broker {id} is down, and keeps any throttle"))
            }
            lifted => lifted.with_context(|| format!("cannot lift the throttle of broker {id}"))?,
        }
    }
    let mut listed = BTreeSet::new();
    for key in LISTS {
        let values = client.setting_of_topics(&survey.topics(), key).await?;
        listed.extend(values.into_iter().filter(|(_, list)| !list.is_empty()).map(|(topic, _)| topic));
    }
    for topic in listed {
        change_topic(client, &topic, &LISTS.map(|key| (key, None))).await?;
    }
    Ok(())
}

async fn change_topic(client: &Client, topic: &str, changes: &[(&str, Option<&str>)]) -> Result<()> {
    match client.change_settings(&Resource::Topic(topic.to_owned()), changes).await {
        Err(Error::UnknownTopic(_)) => Ok(()),
        changed => changed.with_context(|| format!("cannot change the throttle of topic '{topic}'")),
    }
}
