//! Names and `KEY=VALUE` pairs from the command line, and the nearest match for a mistyped name.

use tidelog_client::Error;
use tidelog_replay::names;
pub use tidelog_replay::names::find_topic;

pub fn key_value(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().to_owned(), value.trim().to_owned())),
        _ => Err("write it as KEY=VALUE"),
    }
}

/// `error`, with the known name that is nearest to `name` as its remedy if any is near.
pub fn suggest<'a>(error: Error, name: &str, known: impl Iterator<Item = &'a str>) -> anyhow::Error {
    names::suggest(error, name, known).into()
}
