//! The real file system, behind a bounded pool of open files.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::{fs, thread};

use parking_lot::Mutex;
use rustix::io::Errno;

use super::{Disk, File, Syncable};
use crate::{Error, Result};

/// A device serves several syncs in about the time of one.
const PARALLEL_SYNCS: usize = 8;
/// `IOV_MAX` on Linux and macOS.
const MAX_WRITE_PARTS: usize = 1024;
const SYNC_LOCKS: usize = 4096;

#[derive(Debug)]
pub struct OsDisk {
    pool: Arc<Pool>,
    /// A sync has failed, so a later one could succeed without having written anything.
    failed: AtomicBool,
    /// By handle. Of two syncs of one handle at once, Linux tells only one of a failure.
    syncing: Box<[Mutex<()>]>,
}

/// Closes the files that have gone unused longest, by the second-chance rule.
#[derive(Debug)]
struct Pool {
    open: Mutex<VecDeque<Weak<OsFile>>>,
    capacity: AtomicUsize,
}

#[derive(Debug)]
struct OsFile {
    path: PathBuf,
    pool: Arc<Pool>,
    this: Weak<OsFile>,
    slot: Mutex<Slot>,
}

#[derive(Debug, Default)]
struct Slot {
    handle: Option<Arc<fs::File>>,
    used: bool,
    pinned: bool,
}

impl OsDisk {
    pub fn new(max_open_files: usize) -> Self {
        Self {
            pool: Arc::new(Pool { open: Mutex::default(), capacity: max_open_files.into() }),
            failed: false.into(),
            syncing: std::iter::repeat_with(Mutex::default).take(SYNC_LOCKS).collect(),
        }
    }

    /// Closes files if more than this are open.
    pub fn limit_open_files(&self, count: usize) {
        if self.pool.capacity.swap(count, Ordering::Relaxed) > count {
            self.pool.trim(|_| count);
        }
    }

    /// Closes half of the open files, for a process that has run out of handles.
    pub fn shed_files(&self) {
        self.pool.trim(|open| open / 2);
    }

    fn file(&self, path: &Path) -> Arc<OsFile> {
        Arc::new_cyclic(|this| OsFile {
            path: path.to_owned(),
            pool: self.pool.clone(),
            this: this.clone(),
            slot: Mutex::default(),
        })
    }
}

impl Pool {
    fn admit(&self, file: Weak<OsFile>) {
        self.open.lock().push_back(file);
        self.trim(|_| self.capacity.load(Ordering::Relaxed));
    }

    /// Does something that needs a handle. If there is none to be had, it gives up its own and tries again.
    fn with_room<T>(&self, attempt: impl Fn() -> io::Result<T>) -> io::Result<T> {
        loop {
            match attempt() {
                Err(error)
                    if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE))
                        && !self.open.lock().is_empty() =>
                {
                    self.trim(|open| open / 2)
                }
                outcome => return outcome,
            }
        }
    }

    fn trim(&self, wanted: impl FnOnce(usize) -> usize) {
        let mut open = self.open.lock();
        let (mut chances, wanted) = (open.len(), wanted(open.len()));
        while open.len() > wanted {
            let Some(oldest) = open.pop_front().and_then(|file| file.upgrade()) else { continue };
            let mut slot = oldest.slot.lock();
            if std::mem::take(&mut slot.used) && chances > 0 {
                chances -= 1;
                open.push_back(oldest.this.clone());
            } else if !slot.pinned {
                slot.handle = None;
            }
        }
    }
}

impl OsFile {
    fn handle(&self, create: bool) -> Result<Arc<fs::File>> {
        let mut slot = self.slot.lock();
        slot.used = true;
        if let Some(handle) = &slot.handle {
            return Ok(handle.clone());
        }
        // Making room takes the locks of other files, and perhaps of this one.
        drop(slot);
        let open =
            || fs::File::options().read(true).write(true).create(create).truncate(false).open(&self.path);
        let opened = self.pool.with_room(open);
        let mut slot = self.slot.lock();
        if let Some(handle) = &slot.handle {
            return Ok(handle.clone());
        }
        let handle = Arc::new(opened.map_err(Error::io(&self.path))?);
        slot.handle = Some(handle.clone());
        drop(slot);
        self.pool.admit(self.this.clone());
        Ok(handle)
    }

    fn with<T>(&self, operation: impl FnOnce(&fs::File) -> io::Result<T>) -> Result<T> {
        operation(&*self.handle(false)?).map_err(Error::io(&self.path))
    }
}

impl File for OsFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn size(&self) -> Result<u64> {
        fs::metadata(&self.path).map(|metadata| metadata.len()).map_err(Error::io(&self.path))
    }

    fn read_at(&self, position: u64, buffer: &mut [u8]) -> Result<()> {
        self.with(|file| file.read_exact_at(buffer, position))
    }

    fn write_at(&self, mut position: u64, mut parts: &mut [IoSlice<'_>]) -> Result<()> {
        self.with(|file| {
            IoSlice::advance_slices(&mut parts, 0);
            while !parts.is_empty() {
                let some = &parts[..parts.len().min(MAX_WRITE_PARTS)];
                let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(file, some, position))?;
                if written == 0 {
                    return Err(io::ErrorKind::WriteZero.into());
                }
                position += written as u64;
                IoSlice::advance_slices(&mut parts, written);
            }
            Ok(())
        })
    }

    fn truncate(&self, size: u64) -> Result<()> {
        self.with(|file| file.set_len(size))
    }

    fn pin(&self) {
        self.slot.lock().pinned = true;
        // If it cannot be opened, its readers get the error and ask again.
        let _ = self.handle(false);
    }

    fn is_cached(&self, range: Range<u64>) -> bool {
        self.handle(false).is_ok_and(|handle| tidelog_platform::is_cached(&handle, range))
    }

    fn uncache(&self, range: Range<u64>) {
        if let Ok(handle) = self.handle(false) {
            tidelog_platform::uncache(&handle, range);
        }
    }

    fn os_handle(&self) -> Result<Option<Arc<fs::File>>> {
        self.handle(false).map(Some)
    }
}

fn tolerate(kind: io::ErrorKind, result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == kind { Ok(()) } else { Err(error) })
}

impl Disk for OsDisk {
    fn create(&self, path: &Path) -> Result<Arc<dyn File>> {
        let file = self.file(path);
        file.handle(true)?;
        Ok(file)
    }

    fn open(&self, path: &Path) -> Arc<dyn File> {
        self.file(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        fs::rename(from, to).map_err(Error::io(from))
    }

    fn remove(&self, path: &Path) -> Result<()> {
        tolerate(io::ErrorKind::NotFound, fs::remove_file(path)).map_err(Error::io(path))
    }

    fn list(&self, dir: &Path) -> Result<Vec<String>> {
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        let names = self.pool.with_room(|| fs::read_dir(dir)).and_then(|entries| entries.map(name).collect());
        let mut names: Vec<_> = names.map_err(Error::io(dir))?;
        names.sort_unstable();
        Ok(names)
    }

    fn create_dir(&self, dir: &Path) -> Result<()> {
        tolerate(io::ErrorKind::AlreadyExists, fs::create_dir(dir)).map_err(Error::io(dir))
    }

    fn remove_dir(&self, dir: &Path) -> Result<()> {
        tolerate(io::ErrorKind::NotFound, self.pool.with_room(|| fs::remove_dir_all(dir)))
            .map_err(Error::io(dir))
    }

    fn sync(&self, targets: &[Syncable]) -> Result<()> {
        self.judge(self.sync_all(targets))
    }
}

impl OsDisk {
    /// Remembers a failure, and lets no success count after one.
    fn judge(&self, result: Result<()>) -> Result<()> {
        let fails = matches!(result, Err(Error::SyncFailed { .. }));
        if self.failed.fetch_or(fails, Ordering::SeqCst) && !fails {
            return Err(Error::SyncFailed {
                path: "the logs".into(),
                cause: io::Error::other("an earlier sync failed"),
            });
        }
        result
    }

    fn sync_all(&self, targets: &[Syncable]) -> Result<()> {
        if let Some(result) = sync_file_system(targets) {
            return result;
        }
        let sync_each = |share: &[Syncable]| share.iter().try_for_each(|target| self.sync_one(target));
        let mut shares = targets.chunks(targets.len().div_ceil(PARALLEL_SYNCS).max(1));
        let own_share = shares.next().unwrap_or_default();
        thread::scope(|scope| {
            let spawn = |share| (share, thread::Builder::new().spawn_scoped(scope, move || sync_each(share)));
            let helpers: Vec<_> = shares.map(spawn).collect();
            let mut worst = sync_each(own_share);
            for (share, helper) in helpers {
                let result =
                    helper.map_or_else(|_| sync_each(share), |helper| helper.join().expect("no panic"));
                if worst.is_ok() || matches!(result, Err(Error::SyncFailed { .. })) {
                    worst = result;
                }
            }
            worst
        })
    }

    fn sync_one(&self, target: &Syncable) -> Result<()> {
        let failed = |path: &Path, cause| Error::SyncFailed { path: path.to_owned(), cause };
        match target {
            Syncable::File(file) => {
                let handle = file.os_handle()?.expect("a file of this disk");
                let _alone = self.syncing[handle.as_raw_fd() as usize % self.syncing.len()].lock();
                self.judge(handle.sync_data().map_err(|cause| failed(file.path(), cause)))
            }
            Syncable::Dir(dir) => {
                let opened = self.pool.with_room(|| fs::File::open(dir));
                opened.map_err(Error::io(dir))?.sync_all().map_err(|cause| failed(dir, cause))
            }
        }
    }
}

/// Syncs very many files with one call. That also flushes other programs' writes, so it is not for a few.
fn sync_file_system(targets: &[Syncable]) -> Option<Result<()>> {
    const WORTH_IT_FROM: usize = 2048;

    if targets.len() < WORTH_IT_FROM {
        return None;
    }
    let mut devices = Vec::new();
    for target in targets {
        let path = match target {
            Syncable::File(file) => file.path(),
            Syncable::Dir(dir) => dir,
        };
        // Operators link partitions to other disks.
        let device = fs::metadata(path).ok()?.dev();
        if !devices.contains(&device) {
            devices.push(device);
            if let Err(cause) = tidelog_platform::sync_file_system(&fs::File::open(path).ok()?)? {
                return Some(Err(Error::SyncFailed { path: path.to_owned(), cause }));
            }
        }
    }
    Some(Ok(()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_files_than_handles_stay_usable_and_a_pinned_one_outlives_its_name() {
        let dir = tempfile::tempdir().unwrap();
        let disk = OsDisk::new(2);
        let files: Vec<_> = (0..10).map(|n| disk.create(&dir.path().join(n.to_string())).unwrap()).collect();
        files[0].pin();
        disk.remove(files[0].path()).unwrap();

        for (n, file) in files.iter().enumerate() {
            file.write(0, &[n as u8]).unwrap();
        }
        disk.sync(&files.iter().cloned().map(Syncable::File).collect::<Vec<_>>()).unwrap();
        for (n, file) in files.iter().enumerate() {
            let mut byte = [0xff];
            file.read_at(0, &mut byte).unwrap();
            assert_eq!(byte, [n as u8]);
        }
        assert!(disk.pool.open.lock().len() <= 2);
    }
}
