//! The real file system with every change kept in memory, so that a recovery can be run without leaving a trace.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind, IoSlice};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Disk, File, Syncable};
use crate::{Error, Result};

const PAGE_BYTES: u64 = 4096;

/// It opens files only to read them.
#[derive(Clone, Debug, Default)]
pub struct Overlay(Arc<Mutex<Changes>>);

#[derive(Debug, Default)]
struct Changes {
    /// `None` for a file that was removed.
    files: BTreeMap<PathBuf, Option<Shadow>>,
    dirs: BTreeSet<PathBuf>,
}

/// A file's first bytes, under the pages that were written since.
#[derive(Debug, Default)]
struct Shadow {
    origin: PathBuf,
    origin_size: u64,
    size: u64,
    pages: BTreeMap<u64, Vec<u8>>,
}

#[derive(Debug)]
struct OverlayFile {
    overlay: Overlay,
    path: PathBuf,
}

impl Shadow {
    fn read(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        let (real, rest) =
            buffer.split_at_mut(buffer.len().min(self.origin_size.saturating_sub(position) as usize));
        if !real.is_empty() {
            fs::File::open(&self.origin)?.read_exact_at(real, position)?;
        }
        rest.fill(0);
        let end = position + buffer.len() as u64;
        for (start, page) in self.pages.range(position - position % PAGE_BYTES..end) {
            let (from, to) = (position.max(*start), end.min(start + PAGE_BYTES));
            buffer[(from - position) as usize..(to - position) as usize]
                .copy_from_slice(&page[(from - start) as usize..(to - start) as usize]);
        }
        Ok(())
    }

    fn write(&mut self, mut position: u64, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let (start, inside) = (position - position % PAGE_BYTES, (position % PAGE_BYTES) as usize);
            let mut page = vec![0; PAGE_BYTES as usize];
            self.read(start, &mut page)?;
            let (now, later) = bytes.split_at(bytes.len().min(page.len() - inside));
            // Most of what a recovery writes is there already.
            if page[inside..][..now.len()] != *now {
                page[inside..][..now.len()].copy_from_slice(now);
                self.pages.insert(start, page);
            }
            (position, bytes) = (position + now.len() as u64, later);
            self.size = self.size.max(position);
        }
        Ok(())
    }

    fn truncate(&mut self, size: u64) {
        (self.size, self.origin_size) = (size, self.origin_size.min(size));
        self.pages.split_off(&size);
        if let Some(last) = self.pages.get_mut(&(size - size % PAGE_BYTES)) {
            last[(size % PAGE_BYTES) as usize..].fill(0);
        }
    }
}

impl Changes {
    fn slot(&mut self, path: &Path) -> io::Result<&mut Option<Shadow>> {
        if !self.files.contains_key(path) {
            let size = match fs::metadata(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                found => Some(found?.len()),
            };
            let shadow =
                |size| Shadow { origin: path.to_owned(), origin_size: size, size, ..Shadow::default() };
            self.files.insert(path.to_owned(), size.map(shadow));
        }
        Ok(self.files.get_mut(path).expect("inserted above"))
    }
}

impl OverlayFile {
    fn with<T>(&self, action: impl FnOnce(&mut Shadow) -> io::Result<T>) -> Result<T> {
        let mut changes = self.overlay.0.lock();
        let shadow =
            changes.slot(&self.path).and_then(|slot| slot.as_mut().ok_or(ErrorKind::NotFound.into()));
        shadow.and_then(action).map_err(Error::io(&self.path))
    }
}

impl File for OverlayFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn size(&self) -> Result<u64> {
        self.with(|shadow| Ok(shadow.size))
    }

    fn read_at(&self, position: u64, buffer: &mut [u8]) -> Result<()> {
        self.with(|shadow| match position.checked_add(buffer.len() as u64) {
            Some(end) if end <= shadow.size => shadow.read(position, buffer),
            _ => Err(ErrorKind::UnexpectedEof.into()),
        })
    }

    fn write_at(&self, mut position: u64, parts: &mut [IoSlice<'_>]) -> Result<()> {
        self.with(|shadow| {
            i64::try_from(position).or(Err(ErrorKind::InvalidInput))?;
            for part in parts {
                shadow.write(position, part)?;
                position += part.len() as u64;
            }
            Ok(())
        })
    }

    fn truncate(&self, size: u64) -> Result<()> {
        self.with(|shadow| {
            shadow.truncate(size);
            Ok(())
        })
    }

    fn pin(&self) {}
}

impl Disk for Overlay {
    fn create(&self, path: &Path) -> Result<Arc<dyn File>> {
        self.0.lock().slot(path).map_err(Error::io(path))?.get_or_insert_default();
        Ok(self.open(path))
    }

    fn open(&self, path: &Path) -> Arc<dyn File> {
        Arc::new(OverlayFile { overlay: self.clone(), path: path.to_owned() })
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        let mut changes = self.0.lock();
        let shadow = changes.slot(from).and_then(|slot| slot.take().ok_or(ErrorKind::NotFound.into()));
        changes.files.insert(to.to_owned(), Some(shadow.map_err(Error::io(from))?));
        Ok(())
    }

    fn remove(&self, path: &Path) -> Result<()> {
        self.0.lock().files.insert(path.to_owned(), None);
        Ok(())
    }

    fn list(&self, dir: &Path) -> Result<Vec<String>> {
        let changes = self.0.lock();
        let real = match fs::read_dir(dir) {
            Err(error) if error.kind() == ErrorKind::NotFound && changes.dirs.contains(dir) => Ok(Vec::new()),
            entries => entries.and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()),
        };
        let real: Vec<PathBuf> = real.map_err(Error::io(dir))?;
        let below = |path: &&PathBuf| path.starts_with(dir);
        let files = changes.files.range(dir.to_owned()..).map(|(path, _)| path).take_while(below);
        let dirs = changes.dirs.range(dir.to_owned()..).take_while(below);
        let exists = |path: &&PathBuf| {
            path.parent() == Some(dir) && changes.files.get(*path).is_none_or(Option::is_some)
        };
        let paths = real.iter().chain(files).chain(dirs).filter(exists);
        let names = paths.filter_map(|path| Some(path.file_name()?.to_string_lossy().into_owned()));
        Ok(Vec::from_iter(names.collect::<BTreeSet<_>>()))
    }

    fn create_dir(&self, dir: &Path) -> Result<()> {
        self.0.lock().dirs.insert(dir.to_owned());
        Ok(())
    }

    fn remove_dir(&self, dir: &Path) -> Result<()> {
        self.list(dir).unwrap_or_default().iter().try_for_each(|name| self.remove(&dir.join(name)))?;
        self.remove(dir)
    }

    fn sync(&self, _: &[Syncable]) -> Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_show_through_the_overlay_and_never_reach_the_files() {
        let (dir, disk) = (tempfile::tempdir().unwrap(), Overlay::default());
        let [old, new] = ["old", "new"].map(|name| dir.path().join(name));
        fs::write(&old, [1; 10_000]).unwrap();

        let file = disk.open(&old);
        file.write(4090, &[2; 100]).unwrap();
        file.truncate(4100).unwrap();
        file.write(9000, &[3]).unwrap();
        disk.rename(&old, &new).unwrap();

        let expected = [&[1; 4090][..], &[2; 10], &[0; 4900], &[3]].concat();
        assert_eq!(disk.open(&new).read_all().unwrap(), expected);
        assert!(file.size().unwrap_err().is_not_found());
        assert_eq!(disk.list(dir.path()).unwrap(), ["new"]);
        assert_eq!((fs::read(old).unwrap(), new.exists()), (vec![1; 10_000], false));
    }
}
