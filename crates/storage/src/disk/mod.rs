//! The file system as storage sees it, so that a simulated one can take its place.

mod os;
mod overlay;

use std::fmt::Debug;
use std::io::IoSlice;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use os::OsDisk;
pub use overlay::Overlay;

use crate::Result;

/// Until it is synced, a change may be lost in a power cut, in part or whole and in any order.
pub trait Disk: Debug + Send + Sync {
    /// Creates the file unless it exists. Its contents stay.
    fn create(&self, path: &Path) -> Result<Arc<dyn File>>;
    /// Costs nothing: a missing file shows at first use.
    fn open(&self, path: &Path) -> Arc<dyn File>;
    fn rename(&self, from: &Path, to: &Path) -> Result<()>;
    /// Succeeds if there is no such file.
    fn remove(&self, path: &Path) -> Result<()>;
    /// The names in a directory, sorted.
    fn list(&self, dir: &Path) -> Result<Vec<String>>;
    /// Succeeds if the directory exists.
    fn create_dir(&self, dir: &Path) -> Result<()>;
    /// Removes a directory with its files, if there is one.
    fn remove_dir(&self, dir: &Path) -> Result<()>;
    /// Makes all of these durable, in no particular order.
    fn sync(&self, targets: &[Syncable]) -> Result<()>;
}

#[derive(Clone, Debug)]
pub enum Syncable {
    /// Its bytes and size, but not its name.
    File(Arc<dyn File>),
    /// The names in it.
    Dir(PathBuf),
}

pub trait File: Debug + Send + Sync {
    fn path(&self) -> &Path;
    fn size(&self) -> Result<u64>;
    /// Fills all of `buffer`.
    fn read_at(&self, position: u64, buffer: &mut [u8]) -> Result<()>;
    /// Writes all of `parts`, one after another.
    fn write_at(&self, position: u64, parts: &mut [IoSlice<'_>]) -> Result<()>;
    fn truncate(&self, size: u64) -> Result<()>;
    /// Keeps the file readable through this handle after its name is removed.
    fn pin(&self);

    /// Whether reading the range seems not to need the device.
    fn is_cached(&self, _range: Range<u64>) -> bool {
        false
    }

    /// Drops what is synced of the range from the page cache.
    fn uncache(&self, _range: Range<u64>) {}

    /// The operating system's handle, if there is one, for `sendfile`.
    fn os_handle(&self) -> Result<Option<Arc<std::fs::File>>> {
        Ok(None)
    }
}

impl dyn File {
    pub(crate) fn write(&self, position: u64, bytes: &[u8]) -> Result<()> {
        self.write_at(position, &mut [IoSlice::new(bytes)])
    }

    /// Appends a range of the file to `out`.
    pub fn read_into(&self, range: Range<u64>, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        out.resize(start + (range.end - range.start) as usize, 0);
        self.read_at(range.start, &mut out[start..])
    }

    pub(crate) fn read_all(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read_into(0..self.size()?, &mut bytes)?;
        Ok(bytes)
    }
}
