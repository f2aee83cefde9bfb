//! `tidelog config`: shows or changes the settings of a topic, a group or a broker.

use std::collections::HashSet;

use anyhow::Result;
use serde_json::{Map, Value, json};
use tidelog_client::{Client, Resource, Setting};
use tidelog_wire::{BrokerId, ErrorCode};

use crate::connect::Options;
use crate::failure::misuse;
use crate::names::{find_topic, key_value, suggest};
use crate::output::{Table, cell, inert, print, print_json, quoted};

#[derive(clap::Args)]
pub struct Args {
    /// What the settings belong to
    kind: Kind,
    /// The topic's or group's name, a broker's id, or `default` for all brokers
    name: String,
    /// Settings to change. With none, all are shown
    #[arg(value_name = "KEY=VALUE", value_parser = key_value)]
    changes: Vec<(String, String)>,
    /// Put a setting back to its default
    #[arg(long, value_name = "KEY")]
    unset: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Topic,
    Group,
    Broker,
}

pub async fn run(args: Args, options: &Options) -> Result<()> {
    let resource = resource(&args)?;
    let set = args.changes.iter().map(|(key, value)| (key.as_str(), Some(value.as_str())));
    let changes: Vec<_> = set.chain(args.unset.iter().map(|key| (key.as_str(), None))).collect();
    let mut seen = HashSet::new();
    if let Some((key, _)) = changes.iter().find(|(key, _)| !seen.insert(key)) {
        return Err(misuse(format!("{} is given twice", quoted(key)), "give each setting once"));
    }

    let client = options.connect().await?;
    if let Resource::Topic(name) = &resource {
        find_topic(&client, name).await?;
    }
    if changes.is_empty() {
        return show(&client.settings(&resource).await?, options.json);
    }
    change(&client, &resource, &changes).await?;
    if options.json {
        let changed: Map<_, _> = changes.iter().map(|&(key, value)| (key.to_owned(), json!(value))).collect();
        return print_json(&json!({"changed": changed}));
    }
    changes.iter().try_for_each(|(key, value)| match value {
        Some(value) => print(format_args!("Set {}={}", inert(key), inert(value))),
        None => print(format_args!("Put {} back to its default", inert(key))),
    })
}

fn resource(args: &Args) -> Result<Resource> {
    Ok(match (args.kind, args.name.parse()) {
        (Kind::Topic, _) => Resource::Topic(args.name.clone()),
        (Kind::Group, _) => Resource::Group(args.name.clone()),
        (Kind::Broker, Ok(id)) => Resource::Broker(BrokerId(id)),
        (Kind::Broker, Err(_)) if args.name == "default" => Resource::BrokerDefaults,
        (Kind::Broker, Err(_)) => {
            let cause = format!("{} is not a broker's id", quoted(&args.name));
            return Err(misuse(cause, "give its node id, or `default` for all brokers"));
        }
    })
}

async fn change(client: &Client, resource: &Resource, changes: &[(&str, Option<&str>)]) -> Result<()> {
    let Err(error) = client.change_settings(resource, changes).await else { return Ok(()) };
    if error.code() == Some(ErrorCode::InvalidConfig) {
        let settings = client.settings(resource).await.unwrap_or_default();
        let known = settings.iter().map(|setting| setting.key.as_str());
        if let Some((unknown, _)) = changes.iter().find(|(key, _)| known.clone().all(|other| other != *key)) {
            return Err(suggest(error, unknown, known));
        }
    }
    Err(error.into())
}

fn show(settings: &[Setting], json: bool) -> Result<()> {
    if json {
        let entry = |Setting { key, value, source, sensitive, read_only }: &Setting| json!({"key": key, "value": value, "source": source, "sensitive": sensitive, "read_only": read_only});
        return print_json(&json!({"settings": Value::from_iter(settings.iter().map(entry))}));
    }
    let value = |it: &Setting| if it.sensitive { "(hidden)".to_owned() } else { cell(it.value.as_ref()) };
    // Values come last, because a few are very long.
    let table = Table::default()
        .column("KEY", 0, settings.iter().map(|setting| &setting.key))
        .column("SOURCE", 0, settings.iter().map(|setting| cell(setting.source)))
        .column("VALUE", 0, settings.iter().map(value));
    print(table)
}
