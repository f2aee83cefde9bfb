//! The pages under `docs/reference` are what the code gives.

use std::fs;

use tidelog_cluster::settings::{BROKER, Foreign, GROUP, Setting, TOPIC, all_foreign};
use tidelog_wire::api::SERVED;

use super::{helps, in_root, is_rewriting, metrics};
use crate::support::Broker;

#[track_caller]
fn assert_page(name: &str, title: &str, body: &str) {
    let path = in_root(&format!("docs/reference/{name}.md"));
    let page = format!("# {title}\n\n`cargo xtask docs` writes this page from the code.\n{body}");
    if is_rewriting() {
        fs::write(&path, &page).unwrap();
    }
    assert!(
        fs::read_to_string(&path).unwrap() == page,
        "{} is stale: run `cargo xtask docs`",
        path.display()
    );
}

fn table(headings: &str, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let row = |cells: Vec<String>| {
        let cells = cells.iter().map(|cell| format!(" {} |", cell.replace('|', "\\|").replace('*', "\\*")));
        format!("|{}\n", String::from_iter(cells))
    };
    let rule = "---|".repeat(headings.split('|').count());
    format!("\n| {headings} |\n|{rule}\n{}", String::from_iter(rows.into_iter().map(row)))
}

#[test]
fn the_commands_are_up_to_date() {
    let section = |(path, help): (String, String)| {
        let is_repeated =
            |block: &&str| !path.is_empty() && block.starts_with("Options of every client command:");
        let blocks = Vec::from_iter(help.trim_end().split("\n\n").filter(|block| !is_repeated(block)));
        let lines =
            String::from_iter(blocks.join("\n\n").lines().map(|line| format!("{}\n", line.trim_end())));
        format!("\n## {}\n\n```text\n{lines}```\n", format!("tidelog {path}").trim_end())
    };
    assert_page("commands", "Every command", &String::from_iter(helps().into_iter().map(section)));
}

#[test]
fn the_settings_are_up_to_date() {
    let code =
        |text: Option<&str>| text.filter(|it| !it.is_empty()).map(|it| format!("`{it}`")).unwrap_or_default();
    let row = |setting: &Setting, last: String| {
        vec![
            code(Some(setting.name)),
            code(setting.default),
            setting.kind.expected(),
            setting.doc.to_owned(),
            last,
        ]
    };
    let of_broker = BROKER.values().map(|it| row(it, if it.dynamic { "yes" } else { "" }.to_owned()));
    let mut body =
        "\n## Brokers\n".to_owned() + &table("Key | Default | Takes | Meaning | Changes live", of_broker);
    for (title, settings) in [("Topics", TOPIC), ("Groups", GROUP)] {
        let rows = settings.iter().map(|it| row(it, code(it.synonyms.first().map(|(name, _)| *name))));
        body += &(format!("\n## {title}\n") + &table("Key | Default | Takes | Meaning | Broker's key", rows));
    }
    let foreign = all_foreign().map(|(name, outcome)| {
        let outcome = match outcome {
            Foreign::Moot => "Ignored".to_owned(),
            Foreign::Lacking(what) => format!("Refused if it asks for {what}"),
        };
        vec![format!("`{name}`{}", if name.ends_with('.') { "…" } else { "" }), outcome]
    });
    body += &("\n## Kafka's other broker keys\n".to_owned() + &table("Key | What happens", foreign));
    assert_page("settings", "Every setting", &body);
}

#[test]
fn the_apis_are_up_to_date() {
    let row = |api: &tidelog_wire::api::Api| {
        let versions = format!("{} to {}", api.versions.min, api.versions.max);
        vec![(api.key as i16).to_string(), format!("{:?}", api.key), versions]
    };
    let is_served = |key: &kafka_protocol::messages::ApiKey| SERVED.iter().any(|api| api.key == *key);
    let others = kafka_protocol::messages::ApiKey::iter().filter(|key| !is_served(key));
    let others = table("Key | API", others.map(|key| vec![(key as i16).to_string(), format!("{key:?}")]));
    let served = table("Key | API | Versions", SERVED.iter().map(row));
    assert_page("apis", "Kafka's APIs", &format!("\n## Served\n{served}\n## Not served\n{others}"));
}

#[test]
fn the_metrics_and_routes_are_up_to_date() {
    let broker = Broker::start(&[]);
    let scrape = broker.site().text("/metrics");
    let mut families = metrics(&scrape);
    families.sort();
    let rows = families
        .iter()
        .map(|[name, kind, help]| vec![format!("`{name}`"), kind.to_string(), help.to_string()]);
    assert_page("metrics", "Every metric", &table("Name | Type | Meaning", rows));

    let description = broker.site().json("/api/v1/openapi.json");
    let operations = description["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
        methods.as_object().unwrap().iter().map(move |(method, operation)| {
            vec![
                format!("`{} {path}`", method.to_uppercase()),
                operation["summary"].as_str().unwrap().to_owned(),
            ]
        })
    });
    assert_page("routes", "The JSON API's routes", &table("Route | Does", operations));
}
