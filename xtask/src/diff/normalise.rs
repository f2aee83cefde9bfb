//! Removes what must differ between two brokers: ids, ports, paths, clocks, wording, and order that
//! means nothing. Whatever else differs belongs in `deliberate.rs`, where it needs a reason.

use std::collections::HashMap;

use kafka_protocol::messages::ApiKey;
use uuid::Uuid;
use xtask::clock::now_ms;

use super::stored;
use super::value::Value;

/// The fields that tell a list's elements apart.
const IDENTITY: &[&str] = &[
    "resource_type",
    "resource_name",
    "name",
    "topic",
    "topic_id",
    "group_id",
    "transactional_id",
    "key",
    "index",
    "partition",
    "partition_index",
    "member_id",
    "producer_id",
    "api_key",
    "user",
];

/// Lists in which a client may rely on the order.
const ORDERED: &[&str] = &["synonyms", "records", "record_errors", "aborted_transactions"];

/// Scenarios date their records in the past, or hours ahead, so nothing of theirs falls in here.
const NOW_WITHIN_MS: u64 = 10 * 60 * 1000;

pub struct Normaliser {
    /// Starts the name of each topic and group of this case, and of no other.
    prefix: String,
    ports: [u16; 2],
    topic_ids: HashMap<String, String>,
    /// Numbered as they appear, so two replies agree only if they use their ids in the same places.
    aliases: HashMap<(&'static str, String), usize>,
}

impl Normaliser {
    pub fn new(prefix: &str, ports: [u16; 2]) -> Self {
        let (topic_ids, aliases) = Default::default();
        Self { prefix: prefix.to_owned(), ports, topic_ids, aliases }
    }

    pub fn learn_topic(&mut self, name: &str, id: Uuid) {
        let alias = format!("<id {} of {}>", self.topic_ids.len() + 1, name.replace(&self.prefix, "~"));
        self.topic_ids.insert(id.to_string(), alias);
    }

    /// One id too many in one part must not renumber those of all later parts.
    pub fn start_part(&mut self) {
        self.aliases.clear();
    }

    pub fn request(&mut self, mut request: Value) -> Value {
        self.mask("", &mut request, false);
        self.alias("", &mut request, false);
        request
    }

    /// `request` is the normalised one.
    pub fn reply(&mut self, api: ApiKey, request: &Value, mut reply: Value) -> Value {
        // Its pages follow one another, so its order is part of its contract.
        let unordered = api != ApiKey::DescribeTopicPartitions;
        self.mask("", &mut reply, unordered);
        drop_other_cases(api, request, &mut reply);
        self.alias("", &mut reply, unordered);
        reply
    }

    fn mask(&self, field: &str, value: &mut Value, unordered: bool) {
        if let ("records", Value::Bytes(bytes)) = (field, &*value) {
            *value = stored::batches(bytes);
        }
        match value {
            Value::Fields(fields) => {
                fields.retain(|(name, _)| !name.ends_with("error_message") && name != "documentation");
                fields.iter_mut().for_each(|(name, value)| self.mask(name, value, unordered));
            }
            Value::List(items) => {
                let unordered = unordered && !ORDERED.contains(&field);
                items.iter_mut().for_each(|item| self.mask(field, item, unordered));
                if unordered {
                    items.sort_by_cached_key(Value::to_string);
                }
            }
            Value::Atom(raw) | Value::Text(raw) => match self.stand_in(field, raw) {
                Some(stand_in) => *value = stand_in,
                None => *raw = raw.replace(&self.prefix, "~"),
            },
            Value::Bytes(_) | Value::Id { .. } | Value::Keyed(_) => {}
        }
    }

    fn stand_in(&self, field: &str, raw: &str) -> Option<Value> {
        let id = |kind| match self.aliases.get(&(kind, raw.to_owned())) {
            Some(number) => Value::atom(format!("<{kind} {number}>")),
            None => Value::Id { kind, raw: raw.to_owned() },
        };
        let number = raw.parse::<i64>().ok();
        Some(match field {
            _ if raw.is_empty() || raw == "null" => return None,
            "topic_id" if raw == Uuid::nil().to_string() => Value::atom("nil"),
            "topic_id" => self.topic_ids.get(raw).map_or_else(|| id("topic"), Value::atom),
            "member_id" | "leader" => id("member"),
            "cluster_id" => id("cluster"),
            "producer_id" if number? >= 0 => id("producer"),
            "session_id" if number? != 0 => id("session"),
            "port" => Value::atom(format!(
                "<port {}>",
                self.ports.iter().position(|it| number == Some((*it).into()))?
            )),
            "finalized_features_epoch" if number? >= 0 => Value::atom("<epoch>"),
            "log_dir" => Value::atom("<path>"),
            "total_bytes" | "usable_bytes" if number? > 0 => Value::atom("<bytes>"),
            _ if is_time(field) && number?.abs_diff(now_ms()) < NOW_WITHIN_MS => Value::atom("<now>"),
            _ => return None,
        })
    }

    /// Runs after sorting, so that the numbers do not depend on the order in which a broker lists things.
    fn alias(&mut self, field: &str, value: &mut Value, unordered: bool) {
        match value {
            Value::Id { kind, raw } => {
                let next = self.aliases.keys().filter(|(known, _)| known == kind).count() + 1;
                let number = *self.aliases.entry((kind, raw.clone())).or_insert(next);
                *value = Value::atom(format!("<{kind} {number}>"));
            }
            Value::Fields(fields) => fields.iter_mut().for_each(|(name, v)| self.alias(name, v, unordered)),
            Value::List(items) => {
                let unordered = unordered && !ORDERED.contains(&field);
                items.iter_mut().for_each(|item| self.alias(field, item, unordered));
                if unordered {
                    *value = Value::Keyed(items.drain(..).map(|item| (identity(&item), item)).collect());
                }
            }
            _ => {}
        }
    }
}

fn is_time(field: &str) -> bool {
    field.ends_with("timestamp") || field.ends_with("_time_ms")
}

fn identity(item: &Value) -> String {
    let mut parts: Vec<&str> = Vec::new();
    for &field in IDENTITY {
        match item.field(field) {
            // A topic's id identifies it only where the version has no name.
            Some(_) if field == "topic_id" && !parts.is_empty() => {}
            Some(Value::Text(word) | Value::Atom(word)) if !word.is_empty() && word != "null" => {
                parts.push(word);
            }
            _ => {}
        }
    }
    parts.join(":")
}

/// Cases run side by side, so a listing of the whole cluster holds the others' topics and groups too.
fn drop_other_cases(api: ApiKey, request: &Value, reply: &mut Value) {
    let name_field = match api {
        ApiKey::Metadata | ApiKey::DescribeTopicPartitions | ApiKey::DescribeLogDirs => "name",
        ApiKey::ListGroups => "group_id",
        ApiKey::DescribeUserScramCredentials => "user",
        ApiKey::ListTransactions => "transactional_id",
        ApiKey::ListConfigResources => "resource_name",
        _ => return,
    };
    match reply {
        Value::Fields(fields) => {
            fields.iter_mut().for_each(|field| drop_other_cases(api, request, &mut field.1))
        }
        Value::List(items) => {
            items.retain(|item| match item.field(name_field) {
                Some(Value::Text(name)) => {
                    let is_broker = name.parse::<i32>().is_ok();
                    name.starts_with('~') || is_broker || request.mentions(name)
                }
                _ => true,
            });
            items.iter_mut().for_each(|item| drop_other_cases(api, request, item));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::JoinGroupResponse;
    use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;

    use super::super::batch::Batch;
    use super::*;

    fn joined(leader: &'static str, members: [(&'static str, &'static str); 2]) -> Value {
        let members = members.map(|(id, metadata)| {
            JoinGroupResponseMember::default().with_member_id(id.into()).with_metadata(metadata.into())
        });
        let reply = JoinGroupResponse::default().with_leader(leader.into()).with_members(members.into());
        Normaliser::new("case-", [1, 2]).reply(ApiKey::JoinGroup, &Value::null(), Value::of(&reply))
    }

    #[test]
    fn a_stored_batch_that_cannot_be_read_is_compared_by_its_bytes() {
        let fetched = |junk: &[u8]| {
            let reply = Value::fields([("records", Value::Bytes(Batch::of(1).around(junk)))]);
            Normaliser::new("case-", [1, 2]).reply(ApiKey::Fetch, &Value::null(), reply)
        };
        assert_eq!(fetched(b"junk"), fetched(b"junk"));
        assert_ne!(fetched(b"junk"), fetched(b"other"));
    }

    #[test]
    fn ids_and_order_are_forgiven_but_not_who_leads() {
        let reply = joined("x", [("x", "first"), ("y", "second")]);
        assert_eq!(reply, joined("q", [("p", "second"), ("q", "first")]));
        assert_ne!(reply, joined("p", [("p", "second"), ("q", "first")]));
    }
}
