//! One process's calls on a [`SimDisk`].

use std::io::{self, ErrorKind, IoSlice};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use tidelog_storage::{Disk, Error, File, Result, Syncable};

use super::device::{Device, Inode, Luck, Relink, Write};
use super::{Machine, SimDisk};

#[derive(Clone, Debug)]
pub struct Mount {
    disk: SimDisk,
    process: u64,
}

#[derive(Debug)]
struct SimFile {
    mount: Mount,
    path: PathBuf,
    /// A real handle may be closed and opened again by its name at any time, unless it is pinned.
    pinned: OnceLock<usize>,
}

impl Mount {
    pub fn new(disk: SimDisk) -> Self {
        let process = disk.0.lock().process;
        Self { disk, process }
    }

    fn call<T>(&self, path: &Path, call: impl FnOnce(&mut Machine) -> io::Result<T>) -> Result<T> {
        let mut machine = self.disk.0.lock();
        let running = machine.process == self.process && !machine.halted;
        if running { call(&mut machine) } else { Err(ErrorKind::Interrupted.into()) }.map_err(Error::io(path))
    }

    fn change<T>(&self, path: &Path, change: impl FnOnce(&mut Device) -> io::Result<T>) -> Result<T> {
        self.call(path, |machine| {
            machine.halted = is_spent(&mut machine.calls_left);
            if machine.halted { Err(ErrorKind::Interrupted.into()) } else { change(&mut machine.device) }
        })
    }

    fn link(&self, path: &Path, make: impl FnOnce(&mut Device) -> Inode) -> Result<()> {
        self.change(path, |device| {
            if let (dir, name, None) = device.entry(path)? {
                let inode = make(device);
                device.dirs[dir].change(Relink { from: None, to: Some(name.into()), inode });
            }
            Ok(())
        })
    }

    fn sync_one(&self, target: &Syncable) -> Result<()> {
        match target {
            Syncable::Dir(path) => {
                self.change(path, |device| device.dir(path).map(|dir| device.dirs[dir].sync()))
            }
            Syncable::File(file) => {
                let path = file.path();
                // Without a name it is either pinned or gone. No power cut can show the difference.
                let named =
                    self.change(path, |device| Ok(device.file(path).map(|it| device.files[it].sync())))?;
                named.or_else(|_| file.read_at(0, &mut []))
            }
        }
    }
}

fn is_spent(left: &mut Option<u32>) -> bool {
    let spent = *left == Some(0);
    *left = left.and_then(|left| left.checked_sub(1));
    spent
}

impl Disk for Mount {
    fn create(&self, path: &Path) -> Result<Arc<dyn File>> {
        self.link(path, |device| {
            device.files.push(Default::default());
            Inode::File(device.files.len() - 1)
        })?;
        Ok(self.open(path))
    }

    fn open(&self, path: &Path) -> Arc<dyn File> {
        Arc::new(SimFile { mount: self.clone(), path: path.to_owned(), pinned: OnceLock::new() })
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.change(from, |device| {
            let ((dir, from, inode), (to_dir, to, _)) = (device.entry(from)?, device.entry(to)?);
            assert_eq!(dir, to_dir, "only a rename within a directory is known to be atomic");
            let inode = inode.ok_or(ErrorKind::NotFound)?;
            device.dirs[dir].change(Relink { from: Some(from.into()), to: Some(to.into()), inode });
            Ok(())
        })
    }

    fn remove(&self, path: &Path) -> Result<()> {
        self.change(path, |device| {
            if let Ok((dir, name, Some(inode))) = device.entry(path) {
                device.dirs[dir].change(Relink { from: Some(name.into()), to: None, inode });
            }
            Ok(())
        })
    }

    fn list(&self, dir: &Path) -> Result<Vec<String>> {
        self.call(dir, |Machine { device, .. }| {
            Ok(device.dirs[device.dir(dir)?].cached.keys().cloned().collect())
        })
    }

    fn create_dir(&self, dir: &Path) -> Result<()> {
        self.link(dir, |device| {
            device.dirs.push(Default::default());
            Inode::Dir(device.dirs.len() - 1)
        })
    }

    fn remove_dir(&self, dir: &Path) -> Result<()> {
        let mut names = self.list(dir).unwrap_or_default();
        self.disk.0.lock().rng.shuffle(&mut names);
        names.iter().try_for_each(|name| self.remove(&dir.join(name)))?;
        self.remove(dir)
    }

    fn sync(&self, targets: &[Syncable]) -> Result<()> {
        if targets.is_empty() {
            return Ok(());
        }
        let mut order: Vec<_> = targets.iter().collect();
        let failed =
            self.call(Path::new("/"), |Machine { device, rng, syncs, syncs_left, halted, .. }| {
                *syncs += 1;
                rng.shuffle(&mut order);
                *halted = is_spent(syncs_left);
                for target in order.iter().filter(|_| *halted) {
                    if let Syncable::File(file) = target
                        && let Ok(file) = device.file(file.path())
                    {
                        device.files[file].write_back_some(Luck(30), rng);
                    }
                }
                Ok(*halted)
            })?;
        if failed {
            return Err(Error::SyncFailed { path: "/".into(), cause: io::Error::other("a simulated fault") });
        }
        order.into_iter().try_for_each(|target| self.sync_one(target))
    }
}

impl SimFile {
    fn inode(&self, device: &Device) -> io::Result<usize> {
        self.pinned.get().map_or_else(|| device.file(&self.path), |pinned| Ok(*pinned))
    }

    fn change(&self, write: Write) -> Result<()> {
        self.mount
            .change(&self.path, |device| self.inode(device).map(|file| device.files[file].change(write)))
    }
}

impl File for SimFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn size(&self) -> Result<u64> {
        let size = |device: &Device| Ok(device.files[device.file(&self.path)?].cached.len() as u64);
        self.mount.call(&self.path, |machine| size(&machine.device))
    }

    fn read_at(&self, position: u64, buffer: &mut [u8]) -> Result<()> {
        self.mount.call(&self.path, |Machine { device, .. }| {
            let range = position as usize..position as usize + buffer.len();
            let bytes =
                device.files[self.inode(device)?].cached.get(range).ok_or(ErrorKind::UnexpectedEof)?;
            buffer.copy_from_slice(bytes);
            Ok(())
        })
    }

    fn write_at(&self, position: u64, parts: &mut [IoSlice<'_>]) -> Result<()> {
        let mut bytes = Vec::with_capacity(parts.iter().map(|part| part.len()).sum());
        parts.iter().for_each(|part| bytes.extend_from_slice(part));
        self.change(Write::Bytes(position as usize, bytes))
    }

    fn truncate(&self, size: u64) -> Result<()> {
        self.change(Write::Truncate(size as usize))
    }

    fn pin(&self) {
        if let Ok(file) = self.mount.call(&self.path, |machine| self.inode(&machine.device)) {
            self.pinned.get_or_init(|| file);
        }
    }

    /// Arbitrary, so that both ways of reading are taken.
    fn is_cached(&self, range: Range<u64>) -> bool {
        range.end.is_multiple_of(2)
    }
}
