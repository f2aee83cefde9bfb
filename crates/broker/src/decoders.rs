//! Lets the fuzz targets reach the formats that are private to this crate.

use std::path::Path;

use serde::de::DeserializeOwned;

use crate::connection::guests::Guest;
use crate::peers::{Call, Greeting, Reply};
use crate::{data_dir, groups, queries};

pub(crate) fn is<T: DeserializeOwned>(bytes: &[u8]) -> bool {
    postcard::from_bytes::<T>(bytes).is_ok()
}

/// Tries the bytes as each thing that one node says to another, apart from replication.
pub fn is_peer_message(bytes: &[u8]) -> bool {
    is::<Greeting>(bytes)
        | is::<Guest>(bytes)
        | is::<Call>(bytes)
        | is::<Reply>(bytes)
        | queries::is_question_or_answer(bytes)
}

pub fn is_identity(text: &str) -> bool {
    data_dir::parse_identity(Path::new(""), text).is_ok()
}

pub fn is_loss(line: &str) -> bool {
    groups::losses::parse(line).is_some()
}
