//! `tidelog topics`: lists, creates, describes, grows, trims and deletes topics.

mod describe;
mod trim;

use anyhow::Result;
use serde_json::{Value, json};
use tidelog_client::{Error, NewTopic, Topic};
use tidelog_wire::ErrorCode;

use crate::connect::Options;
use crate::failure::Failures;
use crate::names::{find_topic, key_value};
use crate::output::{counted, inert, print, print_json, quoted};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Print the topics' names
    List {
        /// Include the broker's own topics
        #[arg(long)]
        internal: bool,
    },
    /// Create a topic
    Create(Create),
    /// Show each partition's leader, replicas and offsets, and the settings that were changed
    Describe {
        /// All topics if left out
        #[arg(value_name = "TOPIC")]
        topics: Vec<String>,
    },
    /// Give a topic more partitions. Keys then map to other partitions than before
    AddPartitions {
        topic: String,
        /// How many partitions the topic is to have in all
        #[arg(short, long, visible_alias = "total", value_name = "TOTAL")]
        #[arg(value_parser = clap::value_parser!(i32).range(1..))]
        partitions: i32,
    },
    /// Delete a topic's oldest records
    Trim(trim::Args),
    /// Delete topics and all their records
    Delete {
        #[arg(value_name = "TOPIC", required = true)]
        topics: Vec<String>,
        /// Pass over a topic that does not exist
        #[arg(long)]
        if_exists: bool,
    },
}

#[derive(clap::Args)]
pub struct Create {
    topic: String,
    /// [default: the broker's num.partitions]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// How many copies to keep [default: the broker's default.replication.factor]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// A topic setting, such as retention.ms=86400000
    #[arg(short = 'c', long = "config", visible_alias = "set", value_name = "KEY=VALUE", value_parser = key_value)]
    settings: Vec<(String, String)>,
    /// Succeed if the topic exists, and leave it as it is
    #[arg(long)]
    if_not_exists: bool,
}

pub async fn run(action: Action, options: &Options) -> Result<()> {
    match action {
        Action::List { internal } => list(internal, options).await,
        Action::Create(args) => create(args, options).await,
        Action::Describe { topics } => describe::run(&topics, options).await,
        Action::AddPartitions { topic, partitions } => add_partitions(&topic, partitions, options).await,
        Action::Trim(args) => trim::run(args, options).await,
        Action::Delete { topics, if_exists } => delete(&topics, if_exists, options).await,
    }
}

fn summary(topic: &Topic) -> Value {
    json!({
        "topic": topic.name,
        "internal": topic.internal,
        "partitions": topic.partitions.len(),
        "replication_factor": topic.partitions[0].replicas.len(),
    })
}

async fn list(internal: bool, options: &Options) -> Result<()> {
    let mut topics = options.connect().await?.topics().await?;
    topics.retain(|topic| internal || !topic.internal);
    if options.json {
        return print_json(&json!({"topics": Value::from_iter(topics.iter().map(summary))}));
    }
    topics.iter().try_for_each(|topic| print(inert(&topic.name)))
}

async fn create(args: Create, options: &Options) -> Result<()> {
    let Create { topic: name, partitions, replication_factor, settings, if_not_exists } = args;
    let client = options.connect().await?;
    let new = NewTopic { name, partitions, replication_factor, settings };
    let (topic, created) = match client.create_topic(&new).await {
        Err(error) if if_not_exists && error.code() == Some(ErrorCode::TopicAlreadyExists) => {
            (client.topic(&new.name).await?, false)
        }
        outcome => (outcome?, true),
    };
    if options.json {
        let mut summary = summary(&topic);
        summary["created"] = created.into();
        return print_json(&summary);
    }
    let (name, size) = (quoted(&topic.name), counted(topic.partitions.len(), "partition"));
    if created {
        print(format_args!("Created topic {name} with {size}"))
    } else {
        print(format_args!("Topic {name} exists already, with {size}"))
    }
}

async fn add_partitions(name: &str, total: i32, options: &Options) -> Result<()> {
    let client = options.connect().await?;
    find_topic(&client, name).await?;
    let topic = client.add_partitions(name, total).await?;
    if options.json {
        return print_json(&summary(&topic));
    }
    print(format_args!("Topic {} now has {}", quoted(name), counted(topic.partitions.len(), "partition")))
}

async fn delete(names: &[String], if_exists: bool, options: &Options) -> Result<()> {
    let client = options.connect().await?;
    let mut failures = Failures::default();
    let mut deleted = Vec::new();
    for name in names {
        match client.delete_topic(name).await {
            Ok(()) => deleted.push(name),
            Err(Error::UnknownTopic(_)) if if_exists => {}
            Err(error) => failures.push(error),
        }
    }
    if options.json {
        print_json(&json!({"deleted": deleted}))?;
    } else {
        deleted.iter().try_for_each(|name| print(format_args!("Deleted topic {}", quoted(name))))?;
    }
    failures.finish()
}
