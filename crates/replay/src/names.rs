//! Finds topics and groups by name, with the nearest match for one that is mistyped.

use tidelog_client::{Client, Error as ClientError, Topic};
use tidelog_wire::ErrorCode;
use tidelog_wire::extension::Call;

use crate::error::{Error, Result, refused};

/// Below this likeness a suggestion confuses more than it helps.
const LEAST_LIKENESS: f64 = 0.6;

pub async fn find_topic(client: &Client, name: &str) -> Result<Topic> {
    match client.topic(name).await {
        Err(error @ ClientError::UnknownTopic(_)) => {
            let topics = client.topics().await.unwrap_or_default();
            Err(suggest(error, name, topics.iter().map(|topic| topic.name.as_str())))
        }
        found => Ok(found?),
    }
}

pub async fn unknown_group(client: &Client, name: &str) -> Error {
    let groups = client.groups().await.unwrap_or_default();
    suggest(ClientError::UnknownGroup(name.to_owned()), name, groups.iter().map(|group| group.name.as_str()))
}

/// Asks the coordinator of a group that must exist.
pub async fn ask_about<C: Call>(client: &Client, group: &str, call: &C) -> Result<C::Reply> {
    match client.ask_about(group, call).await {
        Err(error) if error.code() == Some(ErrorCode::GroupIdNotFound) => {}
        outcome => return Ok(outcome?),
    }
    Err(unknown_group(client, group).await)
}

/// `error`, with the known name that is nearest to `name` as its remedy if any is near.
pub fn suggest<'a>(error: ClientError, name: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let likeness =
        |other: &str| strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase());
    let scored = known.filter(|&other| other != name).map(|other| (likeness(other), other));
    match scored.max_by(|one, other| one.0.total_cmp(&other.0)) {
        Some((LEAST_LIKENESS.., nearest)) => refused(error, format!("did you mean {}?", quoted(nearest))),
        _ => error.into(),
    }
}

/// A name inside a sentence.
pub(crate) fn quoted(name: &str) -> String {
    format!("'{}'", name.escape_debug())
}

/// `1 record`, `2 records`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(0);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
