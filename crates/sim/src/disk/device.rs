//! Files and directories, each as the page cache has it and as the device has it.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;

use fastrand::Rng;

/// A place in [`Device::files`] or [`Device::dirs`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inode {
    File(usize),
    Dir(usize),
}

#[derive(Debug)]
pub enum Write {
    Bytes(usize, Vec<u8>),
    Truncate(usize),
}

/// Both halves of a rename happen or neither does.
#[derive(Debug)]
pub struct Relink {
    pub from: Option<String>,
    pub to: Option<String>,
    pub inode: Inode,
}

#[derive(Debug, Default)]
pub struct FileData {
    pub cached: Vec<u8>,
    pub durable: Vec<u8>,
    unsynced: Vec<Write>,
}

#[derive(Debug, Default)]
pub struct DirData {
    pub cached: BTreeMap<String, Inode>,
    durable: BTreeMap<String, Inode>,
    unsynced: Vec<Relink>,
}

#[derive(Debug)]
pub struct Device {
    pub files: Vec<FileData>,
    /// The first is the root.
    pub dirs: Vec<DirData>,
}

/// How much of what was not synced reaches the device anyway, out of 100.
#[derive(Clone, Copy)]
pub struct Luck(pub u8);

impl Luck {
    fn holds(self, rng: &mut Rng) -> bool {
        rng.u8(..100) < self.0
    }
}

fn put(file: &mut Vec<u8>, position: usize, bytes: &[u8]) {
    if !bytes.is_empty() {
        file.resize(file.len().max(position + bytes.len()), 0);
        file[position..][..bytes.len()].copy_from_slice(bytes);
    }
}

impl Write {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::Bytes(position, bytes) => put(file, *position, bytes),
            Self::Truncate(size) => file.resize(*size, 0),
        }
    }

    /// A write that is not whole leaves nothing, its head, its tail, or only the size that it gave the file.
    fn tear(&self, file: &mut Vec<u8>, rng: &mut Rng) {
        let Self::Bytes(position, bytes) = self else { return };
        let split = rng.usize(..=bytes.len());
        match rng.u8(..6) {
            0 => put(file, *position, &bytes[..split]),
            1 => put(file, position + split, &bytes[split..]),
            2 => file.resize(file.len().max(position + bytes.len()), 0),
            _ => {}
        }
    }
}

impl FileData {
    pub fn change(&mut self, write: Write) {
        write.apply(&mut self.cached);
        self.unsynced.push(write);
    }

    pub fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|write| write.apply(&mut self.durable));
        self.durable.resize(self.cached.len(), 0);
    }

    /// Afterwards the cache counts as clean, whatever the device got.
    pub fn write_back_some(&mut self, luck: Luck, rng: &mut Rng) {
        for write in self.unsynced.drain(..) {
            if luck.holds(rng) {
                write.apply(&mut self.durable);
            } else {
                write.tear(&mut self.durable, rng);
            }
        }
    }
}

impl Relink {
    fn apply(&self, names: &mut BTreeMap<String, Inode>) {
        if let Some(from) = self.from.as_ref().filter(|from| names.get(*from) == Some(&self.inode)) {
            names.remove(from);
        }
        names.extend(self.to.clone().map(|to| (to, self.inode)));
    }
}

impl DirData {
    pub fn change(&mut self, relink: Relink) {
        relink.apply(&mut self.cached);
        self.unsynced.push(relink);
    }

    pub fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|relink| relink.apply(&mut self.durable));
    }
}

impl Device {
    pub fn new() -> Self {
        Self { files: Vec::new(), dirs: vec![DirData::default()] }
    }

    pub fn cut_power(&mut self, luck: Luck, rng: &mut Rng) {
        for file in &mut self.files {
            file.write_back_some(luck, rng);
            file.cached.clone_from(&file.durable);
        }
        for dir in &mut self.dirs {
            dir.unsynced.retain(|_| luck.holds(rng));
            dir.sync();
            dir.cached.clone_from(&dir.durable);
        }
    }

    fn walk(&self, path: &str) -> io::Result<usize> {
        path.split('/').filter(|name| !name.is_empty()).try_fold(0, |dir, name| {
            match self.dirs[dir].cached.get(name) {
                Some(Inode::Dir(inner)) => Ok(*inner),
                _ => Err(ErrorKind::NotFound.into()),
            }
        })
    }

    pub fn dir(&self, path: &Path) -> io::Result<usize> {
        self.walk(path.to_str().expect("storage makes its paths from text"))
    }

    /// The directory that `path` lies in, its name there, and what has that name.
    pub fn entry<'a>(&self, path: &'a Path) -> io::Result<(usize, &'a str, Option<Inode>)> {
        let (parent, name) = path.to_str().and_then(|path| path.rsplit_once('/')).expect("an absolute path");
        let dir = self.walk(parent)?;
        Ok((dir, name, self.dirs[dir].cached.get(name).copied()))
    }

    pub fn file(&self, path: &Path) -> io::Result<usize> {
        match self.entry(path)? {
            (.., Some(Inode::File(file))) => Ok(file),
            _ => Err(ErrorKind::NotFound.into()),
        }
    }
}
