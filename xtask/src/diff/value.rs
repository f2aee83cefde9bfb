//! A message as a tree, so that one piece of code can normalise, compare and print every API.

use std::fmt::{self, Debug, Display};

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// A number, a boolean, a UUID, `null`, or a word that stands for something that was normalised.
    Atom(String),
    Text(String),
    Bytes(Vec<u8>),
    /// An id that a broker chose and that has no alias yet.
    Id {
        kind: &'static str,
        raw: String,
    },
    List(Vec<Value>),
    /// A list whose order means nothing, with each element under what identifies it.
    Keyed(Vec<(String, Value)>),
    Fields(Vec<(String, Value)>),
}

impl Value {
    /// `kafka-protocol` offers no reflection but `Debug`, which names every field, those of future
    /// versions too. Reading it back spares a hand-written visitor per message.
    pub fn of(message: &impl Debug) -> Value {
        Parser { rest: &format!("{message:?}") }.value()
    }

    pub fn atom(word: impl Display) -> Value {
        Value::Atom(word.to_string())
    }

    pub fn null() -> Value {
        Value::atom("null")
    }

    pub fn fields(fields: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
        Value::Fields(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
    }

    pub fn field(&self, wanted: &str) -> Option<&Value> {
        let Value::Fields(fields) = self else { return None };
        fields.iter().find(|(name, _)| name == wanted).map(|(_, value)| value)
    }

    pub fn mentions(&self, wanted: &str) -> bool {
        match self {
            Value::Text(text) => text == wanted,
            Value::List(items) => items.iter().any(|item| item.mentions(wanted)),
            Value::Keyed(items) | Value::Fields(items) => items.iter().any(|(_, item)| item.mentions(wanted)),
            Value::Atom(_) | Value::Bytes(_) | Value::Id { .. } => false,
        }
    }

    fn is_empty(&self) -> bool {
        match self {
            Value::List(items) => items.is_empty(),
            Value::Keyed(items) => items.is_empty(),
            _ => false,
        }
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let join = |items: &mut dyn Iterator<Item = String>| items.collect::<Vec<_>>().join(" ");
        match self {
            Value::Atom(word) => f.write_str(word),
            Value::Text(text) if text.len() > 60 => write!(f, "\"{text:.40}…\"({} bytes)", text.len()),
            Value::Text(text) => write!(f, "{text:?}"),
            Value::Bytes(bytes) if bytes.len() > 40 => {
                let crc = crc_fast::crc32_iscsi(bytes);
                write!(f, "b\"{}…\"({} bytes, {crc:08x})", bytes[..12].escape_ascii(), bytes.len())
            }
            Value::Bytes(bytes) => write!(f, "b\"{}\"", bytes.escape_ascii()),
            Value::Id { kind, .. } => write!(f, "<{kind}>"),
            Value::List(items) => write!(f, "[{}]", join(&mut items.iter().map(Value::to_string))),
            Value::Keyed(items) => write!(f, "[{}]", join(&mut items.iter().map(|item| item.1.to_string()))),
            Value::Fields(fields) => {
                let shown = fields.iter().filter(|(_, value)| !value.is_empty());
                write!(f, "{{{}}}", join(&mut shown.map(|(name, value)| format!("{name}={value}"))))
            }
        }
    }
}

/// Reads the output of derived `Debug`. Anything else is a bug here, hence the panics.
struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn value(&mut self) -> Value {
        if self.eat("b\"") {
            return Value::Bytes(self.quoted().chars().map(|byte| byte as u8).collect());
        }
        if self.eat("\"") {
            return Value::Text(self.quoted());
        }
        if self.eat("[") {
            return Value::List(self.until("]", Self::value));
        }
        if self.eat("{") {
            return Value::Keyed(self.until("}", Self::field));
        }
        let word = self.word();
        if self.eat(" { ") {
            Value::Fields(self.until(" }", Self::field))
        } else if self.eat("(") {
            self.until(")", Self::value).swap_remove(0)
        } else if word == "None" {
            Value::null()
        } else {
            Value::atom(word)
        }
    }

    fn field(&mut self) -> (String, Value) {
        let name = self.word().to_owned();
        assert!(self.eat(": "), "no value for {name} at {:.40}", self.rest);
        (name, self.value())
    }

    fn until<T>(&mut self, end: &str, item: fn(&mut Self) -> T) -> Vec<T> {
        let mut items = Vec::new();
        while !self.eat(end) {
            items.push(item(self));
            self.eat(", ");
        }
        items
    }

    fn word(&mut self) -> &'a str {
        let end = self.rest.find(|c: char| !c.is_alphanumeric() && !"-_.".contains(c));
        let word = self.take(end.unwrap_or(self.rest.len()));
        assert!(!word.is_empty(), "no word at {:.40}", self.rest);
        word
    }

    fn quoted(&mut self) -> String {
        let mut text = String::new();
        loop {
            text.push_str(self.take(self.rest.find(['"', '\\']).expect("a closing quote")));
            if self.take(1) == "\"" {
                return text;
            }
            let code = |hex| u32::from_str_radix(hex, 16).ok().and_then(char::from_u32).expect("an escape");
            match self.take(1) {
                "n" => text.push('\n'),
                "r" => text.push('\r'),
                "t" => text.push('\t'),
                "0" => text.push('\0'),
                "x" => text.push(code(self.take(2))),
                "u" => {
                    let braced = self.take(self.rest.find('}').expect("a closing brace") + 1);
                    text.push(code(braced.trim_matches(['{', '}'])));
                }
                itself => text.push_str(itself),
            }
        }
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::SyncGroupRequest;
    use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
    use kafka_protocol::protocol::StrBytes;

    use super::*;

    #[test]
    fn a_message_keeps_every_byte_and_character() {
        let awkward = "a \"b\", } \\ \n\0\u{7f} é";
        let bytes: Vec<u8> = (0..=255).collect();
        let assignment = SyncGroupRequestAssignment::default().with_assignment(bytes.clone().into());
        let tree = Value::of(
            &SyncGroupRequest::default()
                .with_group_id(StrBytes::from(awkward).into())
                .with_generation_id(-1)
                .with_protocol_type(Some("consumer".into()))
                .with_assignments(vec![assignment]),
        );

        assert_eq!(tree.field("group_id"), Some(&Value::Text(awkward.to_owned())));
        assert_eq!(tree.field("generation_id"), Some(&Value::atom(-1)));
        assert_eq!(tree.field("protocol_type"), Some(&Value::Text("consumer".to_owned())));
        assert_eq!(tree.field("protocol_name"), Some(&Value::null()));
        let Some(Value::List(assignments)) = tree.field("assignments") else { panic!("{tree}") };
        assert_eq!(assignments[0].field("assignment"), Some(&Value::Bytes(bytes)));
    }
}
