//! Why an operation failed, and whether trying again can help.

use std::time::Duration;

use kafka_protocol::protocol::StrBytes;
use tidelog_wire::ErrorCode;

use crate::{Address, TopicPartition};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to {address}: {reason}")]
    Unreachable { address: Address, reason: String },
    #[error("cannot speak TLS with {address}: {reason}")]
    Untrusted { address: Address, reason: String },
    #[error("cannot log in to {address}: {reason}")]
    LoginFailed { address: Address, reason: String },
    #[error("{address} closed the connection without answering")]
    Disconnected { address: Address },
    #[error("{address} did not answer within {waited:.0?}")]
    Silent { address: Address, waited: Duration },
    #[error("{address} does not answer like a Kafka broker: {reason}")]
    BadReply { address: Address, reason: String },
    #[error("{address} does not serve {api} requests in a version that this client speaks")]
    Unsupported { address: Address, api: &'static str },
    #[error("{address} is not a Tidelog broker, and this needs one")]
    NotTidelog { address: Address },
    #[error("cannot encode a {api} request: {reason}")]
    Unencodable { api: &'static str, reason: String },
    #[error("{}", describe(*code, message.as_deref()))]
    Refused { code: ErrorCode, message: Option<String> },
    #[error("the broker's reply leaves out {0}")]
    Omitted(String),
    #[error("topic '{0}' does not exist")]
    UnknownTopic(String),
    #[error("topic '{}' has no partition {}", partition.topic, partition.index)]
    UnknownPartition { partition: TopicPartition, count: usize },
    #[error("group '{}' does not exist", .0.escape_debug())]
    UnknownGroup(String),
    #[error("the cluster has no live broker {0}")]
    UnknownBroker(i32),
    #[error("{partition} holds a damaged batch at or after offset {offset}: {reason}")]
    DamagedBatch { partition: TopicPartition, offset: i64, reason: String },
    #[error("gave up after {patience:.0?}: {last}")]
    GaveUp { patience: Duration, last: Box<Error> },
}

impl Error {
    /// The broker's own code, if it refused.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Error::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub(crate) fn is_retriable(&self) -> bool {
        matches!(self, Error::Unreachable { .. } | Error::Disconnected { .. })
            || self.code().is_some_and(|code| code.is_retriable())
    }
}

impl From<ErrorCode> for Error {
    fn from(code: ErrorCode) -> Error {
        Error::Refused { code, message: None }
    }
}

pub(crate) fn check(code: i16) -> Result<()> {
    check_explained(code, None)
}

pub(crate) fn check_explained(code: i16, message: Option<&StrBytes>) -> Result<()> {
    let Some(code) = ErrorCode::try_from_code(code) else { return Ok(()) };
    Err(Error::Refused { code, message: message.filter(|text| !text.is_empty()).map(StrBytes::to_string) })
}

/// From a leader this code may mean stale metadata. In answer to a request about the topic it is final.
pub(crate) fn final_if_unknown(name: &str) -> impl Fn(Error) -> Error {
    move |error| match error.code() {
        Some(ErrorCode::UnknownTopicOrPartition) => Error::UnknownTopic(name.to_owned()),
        _ => error,
    }
}

/// The answer to a request about one thing.
pub(crate) fn only<T>(answers: Vec<T>, subject: &str) -> Result<T> {
    answers.into_iter().next().ok_or_else(|| Error::Omitted(subject.to_owned()))
}

/// Ends in the code as Kafka's documentation spells it, which is what people search for.
fn describe(code: ErrorCode, message: Option<&str>) -> String {
    let mut name = String::new();
    for c in code.to_string().chars() {
        if c.is_ascii_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(c.to_ascii_uppercase());
    }
    match message {
        Some(message) => format!("{} ({name})", message.trim_end_matches('.')),
        None => format!("the broker answered {name}"),
    }
}
