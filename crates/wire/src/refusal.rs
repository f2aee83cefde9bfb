use serde::{Deserialize, Serialize};

use crate::ErrorCode;

/// A request that was turned down: the code for the client's logic and the cause for its user.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(from = "(i16, String)", into = "(i16, String)")]
#[error("{message}")]
pub struct Refusal {
    pub code: ErrorCode,
    pub message: String,
}

impl Refusal {
    /// Messages quote users' text, and the protocol's strings hold at most 32 KiB.
    const MAX_MESSAGE_BYTES: usize = 2048;

    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(Self::MAX_MESSAGE_BYTES));
        Self { code, message }
    }
}

impl From<ErrorCode> for Refusal {
    fn from(code: ErrorCode) -> Self {
        Self::new(code, code.to_string())
    }
}

impl From<(i16, String)> for Refusal {
    fn from((code, message): (i16, String)) -> Self {
        Self::new(ErrorCode::try_from_code(code).unwrap_or(ErrorCode::UnknownServerError), message)
    }
}

impl From<Refusal> for (i16, String) {
    fn from(refusal: Refusal) -> Self {
        (refusal.code.code(), refusal.message)
    }
}
