//! Names and `KEY=VALUE` pairs from the command line, and the nearest match for a mistyped name.

use anyhow::Result;
use tidelog_client::{Client, Error, Topic};

use crate::failure::failure;
use crate::output::quoted;

/// Below this likeness a suggestion confuses more than it helps.
const LEAST_LIKENESS: f64 = 0.6;

pub fn key_value(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().to_owned(), value.trim().to_owned())),
        _ => Err("write it as KEY=VALUE"),
    }
}

pub async fn find_topic(client: &Client, name: &str) -> Result<Topic> {
    match client.topic(name).await {
        Err(error @ Error::UnknownTopic(_)) => {
            let topics = client.topics().await.unwrap_or_default();
            Err(suggest(error, name, topics.iter().map(|topic| topic.name.as_str())))
        }
        found => Ok(found?),
    }
}

/// `error`, with the known name that is nearest to `name` as its remedy if any is near.
pub fn suggest<'a>(error: Error, name: &str, known: impl Iterator<Item = &'a str>) -> anyhow::Error {
    let likeness =
        |other: &str| strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase());
    let scored = known.filter(|&other| other != name).map(|other| (likeness(other), other));
    match scored.max_by(|one, other| one.0.total_cmp(&other.0)) {
        Some((LEAST_LIKENESS.., nearest)) => failure(error, format!("did you mean {}?", quoted(nearest))),
        _ => error.into(),
    }
}
