use std::fmt::Display;

/// Why a broker cannot start or go on, and what its operator can do about that.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    pub cause: String,
    pub help: String,
}

impl Error {
    pub(crate) fn new(cause: impl Display, help: impl Display) -> Self {
        Self { cause: cause.to_string(), help: help.to_string() }
    }

    pub(crate) fn no_thread(cause: std::io::Error) -> Self {
        Self::new(
            format!("cannot start a thread: {cause}"),
            "raise the limit on processes, or free some memory",
        )
    }
}

impl From<tidelog_storage::Error> for Error {
    fn from(error: tidelog_storage::Error) -> Self {
        let help = match error {
            tidelog_storage::Error::Damaged(_) => {
                "restore the data directory from a backup, or move that file away to give up the records in it"
            }
            _ => "check the disk's space, permissions and health, then start the broker again",
        };
        Self::new(error, help)
    }
}

impl From<tidelog_transport::Error> for Error {
    fn from(error: tidelog_transport::Error) -> Self {
        Self { cause: error.cause, help: error.help }
    }
}

impl From<tidelog_quorum::Error> for Error {
    fn from(error: tidelog_quorum::Error) -> Self {
        let help = match error.is_damage {
            true => {
                "restore the data directory from a backup. A node that has two other voters in --peers fetches \
                 the metadata from them instead"
            }
            false => "check the disk's space and health, then start the broker again",
        };
        Self::new(format!("the metadata log failed: {error}"), help)
    }
}
