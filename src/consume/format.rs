//! A record as one line of output.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tidelog_client::TopicPartition;
use tidelog_wire::batch::Record;

use crate::output::{inert, inert_json};
use crate::time::stamp;

pub enum Format {
    /// A pipe or a file gets the bytes as they are. A terminal gets them as harmless text.
    Plain {
        key_separator: Option<String>,
        for_terminal: bool,
    },
    Json,
}

impl Format {
    pub fn write(&self, partition: &TopicPartition, record: &Record<'_>, out: &mut Vec<u8>) {
        match self {
            Format::Plain { key_separator, for_terminal } => {
                if let Some(separator) = key_separator {
                    write_plain(record.key.unwrap_or_default(), *for_terminal, out);
                    out.extend(separator.as_bytes());
                }
                write_plain(record.value.unwrap_or_default(), *for_terminal, out);
            }
            Format::Json => out.extend(inert_json(&record_json(partition, record).to_string()).as_bytes()),
        }
        out.push(b'\n');
    }
}

fn write_plain(bytes: &[u8], for_terminal: bool, out: &mut Vec<u8>) {
    if !for_terminal {
        return out.extend(bytes);
    }
    for chunk in bytes.utf8_chunks() {
        out.extend(inert(chunk.valid()).as_bytes());
        out.extend(chunk.invalid().escape_ascii());
    }
}

pub fn record_json(partition: &TopicPartition, record: &Record<'_>) -> Value {
    let headers = record.headers().map(|(key, value)| with_bytes(json!({}), Some(key), value));
    let object = json!({
        "topic": partition.topic,
        "partition": partition.index,
        "offset": record.offset,
        "timestamp": stamp(record.timestamp),
        "headers": Value::from_iter(headers),
    });
    with_bytes(object, record.key, record.value)
}

/// Bytes that are not UTF-8 go under another name, so that nobody mistakes base64 for the text.
fn with_bytes(mut object: Value, key: Option<&[u8]>, value: Option<&[u8]>) -> Value {
    for (name, bytes) in [("key", key), ("value", value)] {
        match bytes.map(str::from_utf8).transpose() {
            Ok(text) => object[name] = json!(text),
            Err(_) => object[format!("{name}_base64")] = json!(bytes.map(|bytes| STANDARD.encode(bytes))),
        }
    }
    object
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_terminal_gets_escapes() {
        let written = |for_terminal| {
            let mut out = Vec::new();
            write_plain(b"\x1b[2J\xff\xc3\xa9", for_terminal, &mut out);
            out
        };
        assert_eq!(written(true), r"\u{1b}[2J\xffé".as_bytes());
        assert_eq!(written(false), b"\x1b[2J\xff\xc3\xa9");
    }
}
