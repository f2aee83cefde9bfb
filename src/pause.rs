//! `tidelog pause` and `tidelog resume`: stop and restart delivery to a group.

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use serde_json::{Value, json};
use tidelog_replay::steer;
use tidelog_wire::extension::steering::{Paused, Status};

use crate::connect::{Options, user};
use crate::output::{counted, joined, notice, print, print_json, quoted};
use crate::stages::Stages;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    group: String,
    /// Only this topic; may be repeated [default: all]
    #[arg(long = "topic", value_name = "TOPIC", value_parser = whole_topic)]
    topics: Vec<String>,
}

fn whole_topic(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        name if name.is_empty() || name.contains(':') => Err("name a whole topic, without partitions"),
        name => Ok(name.to_owned()),
    }
}

pub async fn pause(Args { group, topics }: Args, options: &Options) -> Result<()> {
    let (client, mut stages) = (options.connect().await?, Stages::new(&group, options));
    let status = steer::pause(&client, &group, &topics, &user(), |status| stages.show(status)).await?;
    for topic in topics.iter().filter(|topic| status.members > 0 && !status.subscribed.contains(*topic)) {
        notice(format_args!("note: no member subscribes to {} at present", quoted(topic)));
    }
    show(&group, &status, options)
}

pub async fn resume(Args { group, topics }: Args, options: &Options) -> Result<()> {
    let (client, mut stages) = (options.connect().await?, Stages::new(&group, options));
    if steer::status(&client, &group).await?.paused.is_nothing() {
        notice(format_args!("note: group {} was not paused", quoted(&group)));
    }
    let status = steer::resume(&client, &group, &topics, &user(), |status| stages.show(status)).await?;
    show(&group, &status, options)
}

fn show(group: &str, status: &Status, options: &Options) -> Result<()> {
    if options.json {
        return print_json(
            &json!({"group": group, "members": status.members, "paused": to_json(&status.paused)}),
        );
    }
    print(sentence(group, status))
}

pub fn sentence(group: &str, Status { paused, members, .. }: &Status) -> String {
    let mut parts = Vec::from_iter(paused.topics.iter().cloned());
    parts.extend(paused.partitions.iter().map(|(topic, index)| format!("{topic}:{index}")));
    let state = match paused {
        Paused { all: true, except, .. } if except.is_empty() => "paused".to_owned(),
        Paused { all: true, except, .. } => format!("paused on all topics but {}", joined(except, ", ")),
        _ if parts.is_empty() => "not paused".to_owned(),
        _ => format!("paused on {}", parts.join(", ")),
    };
    format!("Group {} is {state}, and has {}.", quoted(group), counted(*members, "member"))
}

/// `null` if nothing is paused.
pub fn to_json(paused: &Paused) -> Value {
    if paused.is_nothing() {
        return Value::Null;
    }
    let partitions =
        paused.partitions.iter().map(|(topic, index)| json!({"topic": topic, "partition": index}));
    json!({"all": paused.all, "except": paused.except, "topics": paused.topics, "partitions": Value::from_iter(partitions)})
}
