//! Why a group cannot be moved, and what to do about it.

use std::fmt::Display;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Client(#[from] tidelog_client::Error),
    #[error("{cause}")]
    Refused { cause: String, help: String },
    /// An error in one row of a file.
    #[error("{file} line {line}: {error}")]
    Row { file: String, line: u64, error: Box<Error> },
}

pub(crate) fn refused(cause: impl Display, help: impl Display) -> Error {
    Error::Refused { cause: cause.to_string(), help: help.to_string() }
}
