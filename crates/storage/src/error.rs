use std::io;
use std::path::{Path, PathBuf};

use tidelog_wire::Offset;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nothing was lost, and the operation may be tried again.
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    /// Never retry this: Linux marks the pages clean, so a second sync would succeed without writing them.
    #[error("syncing {} failed: {cause}", path.display())]
    SyncFailed { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Damaged(#[from] Damage),
}

impl Error {
    pub fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Io { path: path.to_owned(), cause }
    }

    pub fn is_out_of_space(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded))
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}

/// Stored bytes that are not what was written.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{} is damaged at byte {position}{}: {cause}", path.display(), offset.map(|at| format!(" (offset {at})")).unwrap_or_default())]
pub struct Damage {
    pub path: PathBuf,
    pub position: u64,
    pub offset: Option<Offset>,
    pub cause: &'static str,
}

impl Damage {
    /// Whether the file follows from the log's batches, so that no record is at stake.
    pub fn is_rebuilt(&self) -> bool {
        self.path.extension().is_some_and(|extension| extension == crate::names::ABORTED)
    }
}
