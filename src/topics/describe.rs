//! `tidelog topics describe`.

use anyhow::Result;
use serde_json::{Map, Value, json};
use tidelog_client::{Bounds, Client, Partition, PerPartition, Resource, Setting, Topic, TopicPartition};

use crate::connect::Options;
use crate::failure::Failures;
use crate::names::find_topic;
use crate::output::{Table, cell, counted, inert, joined, print, print_json, quoted};

struct Description {
    topic: Topic,
    /// Only those set on the topic itself.
    settings: Vec<Setting>,
    logs: PerPartition<Bounds>,
}

pub async fn run(names: &[String], options: &Options) -> Result<()> {
    let client = options.connect().await?;
    let mut failures = Failures::default();
    let mut topics = if names.is_empty() { client.topics().await? } else { Vec::new() };
    topics.retain(|topic| !topic.internal);
    for name in names {
        topics.extend(failures.keep(find_topic(&client, name).await));
    }
    let mut descriptions = Vec::new();
    for topic in topics {
        descriptions.extend(failures.keep(Description::gather(&client, topic).await));
    }
    if options.json {
        print_json(&json!({"topics": Value::from_iter(descriptions.iter().map(Description::json))}))?;
    } else if !descriptions.is_empty() {
        print(joined(descriptions.iter().map(Description::text), "\n\n"))?;
    }
    failures.finish()
}

impl Description {
    async fn gather(client: &Client, topic: Topic) -> Result<Description> {
        let mut settings = client.settings(&Resource::Topic(topic.name.clone())).await?;
        settings.retain(|setting| setting.source == Some("topic"));
        // A partition with no leader is when this command is needed most, so it must not wait for one.
        let led: Vec<_> = topic.led().collect();
        Ok(Description { logs: client.bounds(&led).await?, topic, settings })
    }

    fn log(&self, partition: &Partition) -> Option<&Bounds> {
        self.logs.get(&TopicPartition::new(&self.topic.name, partition.index))
    }

    fn json(&self) -> Value {
        let partitions = self.topic.partitions.iter().map(|partition| {
            json!({
                "partition": partition.index,
                "leader": partition.leader,
                "replicas": partition.replicas,
                "in_sync": partition.in_sync,
                "start": self.log(partition).map(|log| log.start),
                "end": self.log(partition).map(|log| log.end),
            })
        });
        json!({
            "topic": self.topic.name,
            "id": self.topic.id.map(|id| id.to_string()),
            "internal": self.topic.internal,
            "settings": Map::from_iter(self.settings.iter().map(|it| (it.key.clone(), json!(it.value)))),
            "partitions": Value::from_iter(partitions),
        })
    }

    fn text(&self) -> String {
        let Topic { name, id, partitions, .. } = &self.topic;
        let size = counted(partitions.len(), "partition");
        let mut lines = vec![format!("Topic {}: {size}, id {}", quoted(name), cell(*id))];
        for Setting { key, value, .. } in &self.settings {
            lines.push(format!("  {}={}", inert(key), inert(value.as_deref().unwrap_or_default())));
        }
        let rows = partitions.iter();
        let table = Table::default()
            .column("PARTITION", 0, rows.clone().map(|it| it.index))
            .column("LEADER", 0, rows.clone().map(|it| cell(it.leader)))
            .column("REPLICAS", 0, rows.clone().map(|it| cell(Some(joined(&it.replicas, ",")))))
            .column("IN-SYNC", 0, rows.clone().map(|it| cell(Some(joined(&it.in_sync, ",")))))
            .column("START", 0, rows.clone().map(|it| cell(self.log(it).map(|log| log.start))))
            .column("END", 0, rows.map(|it| cell(self.log(it).map(|log| log.end))));
        lines.push(table.to_string());
        lines.join("\n")
    }
}
