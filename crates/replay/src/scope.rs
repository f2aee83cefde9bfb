//! `--topic orders` and `--topic orders:0,1,2`.

use std::collections::BTreeSet;
use std::str::FromStr;

use tidelog_client::{Client, TopicPartition};

use crate::Result;
use crate::names::find_topic;

#[derive(Clone, Debug, PartialEq)]
pub struct Scope {
    pub topic: String,
    /// None means all.
    pub indexes: Vec<i32>,
}

impl FromStr for Scope {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Scope, Self::Err> {
        let (topic, list) = text.split_once(':').map_or((text, None), |(topic, list)| (topic, Some(list)));
        let indexes = list.iter().flat_map(|list| list.split(','));
        match indexes.map(|index| index.trim().parse().ok().filter(|index| *index >= 0)).collect() {
            Some(indexes) if !topic.trim().is_empty() => {
                Ok(Scope { topic: topic.trim().to_owned(), indexes })
            }
            _ => Err("write it as TOPIC, or as TOPIC:0,1,2 for some partitions"),
        }
    }
}

/// Whether any of the scopes names the partition. No scopes at all name every one.
pub fn covers(scopes: &[Scope], topic: &str, index: i32) -> bool {
    let names = |it: &Scope| it.topic == topic && (it.indexes.is_empty() || it.indexes.contains(&index));
    scopes.is_empty() || scopes.iter().any(names)
}

/// The partitions that the scopes name, each once. All must exist.
pub async fn resolve(client: &Client, scopes: &[Scope]) -> Result<Vec<TopicPartition>> {
    let mut partitions = BTreeSet::new();
    for scope in scopes {
        partitions.extend(find_topic(client, &scope.topic).await?.select(&scope.indexes)?);
    }
    Ok(partitions.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_colon_must_be_followed_by_partitions() {
        assert_eq!("t:0, 2".parse(), Ok(Scope { topic: "t".to_owned(), indexes: vec![0, 2] }));
        for text in ["", ":0", "t:", "t:0,", "t:-1", "t:0-2", "t:0:1"] {
            assert!(text.parse::<Scope>().is_err(), "{text}");
        }
    }
}
