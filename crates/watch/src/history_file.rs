//! Keeps the history across restarts. Losing it loses only charts, so no fault here stops anything.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use tidelog_lag::{Archive, Watcher};

use crate::now_ms;

const NAME: &str = "lag.history";

#[derive(Debug)]
pub struct HistoryFile {
    path: PathBuf,
    /// The revision that the file holds. It is locked for the length of a write.
    saved: Mutex<u64>,
}

impl HistoryFile {
    pub fn open(dir: &Path) -> (Self, Archive) {
        let path = dir.join(NAME);
        let read = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Archive::default()),
            read => read.and_then(|bytes| Archive::decode(&bytes).map_err(io::Error::other)),
        };
        let archive = read.unwrap_or_else(|error| {
            tracing::warn!(
                "the history of lag starts afresh, because {} cannot be read: {error}",
                path.display()
            );
            Archive::default()
        });
        (Self { path, saved: archive.revision().into() }, archive)
    }

    pub fn save(&self, watcher: &tokio::sync::Mutex<Watcher>, always: bool) {
        let mut saved = self.saved.lock();
        let mut watcher = watcher.blocking_lock();
        watcher.tidy(now_ms());
        let revision = watcher.archive.revision();
        if revision == *saved && (!always || revision == 0) {
            return;
        }
        let bytes = watcher.archive.encode();
        drop(watcher);
        match replace_file(&self.path, &bytes) {
            Ok(()) => *saved = revision,
            Err(error) => {
                tracing::warn!("cannot save the history of lag in {}: {error}", self.path.display())
            }
        }
    }
}

/// After a crash the file holds either its old contents or the new. Only its owner may read it.
pub fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let write = || {
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&draft, path)
    };
    // On a full disk, the part that was written is in the way.
    write().inspect_err(|_| drop(fs::remove_file(&draft)))
}
